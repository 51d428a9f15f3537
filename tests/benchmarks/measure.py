"""One measurement in a fresh process: `measure.py WORKLOAD SUBJECT [SECONDS]`.

The subject is readable, compact, compiling, tracr or labels.
It prints one JSON record. Times are CPU seconds on one core, after the imports, unless they say `wall`.
"""

import gc
import json
import os
import resource
import signal
import sys
import time
from contextlib import contextmanager
from functools import wraps
from unittest import mock

if __name__ == "__main__" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # before any library sizes its thread pool

import noise
import numpy as np
from tracr.rasp import causal_eval, rasp
from workloads import WORKLOADS

import rasp_anchor as ra
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.values import Vocabulary, agree
from rasp_anchor.model.sparse.runtime import DenseRuntime

CHECKED = 2000  # inputs; tracr's model gets as many as one timed batch holds
NOISY_PARAMETERS = 2e7
TRACR_BYTES = 8 << 30


def timed(work):
    """The result, CPU seconds and wall seconds."""
    gc.collect()  # what the imports left is neither side's cost
    cpu, wall = time.process_time(), time.perf_counter()
    result = work()
    return result, time.process_time() - cpu, time.perf_counter() - wall


def batch_size(workload):
    return 2_000_000 // workload.max_len**2


def reference(workload, expr, inputs):
    places = Vocabulary(workload.vocab).indices(inputs)
    return evaluate(expr, workload.vocab, places, causal=workload.causal).tolist()


def share_right(outputs, expected):
    """Positions where the program gives None are not held against tracr, which cannot express it."""
    rows = zip(outputs, expected, strict=True)
    return float(np.mean([all(b is None or agree(a, b) for a, b in zip(*row, strict=True)) for row in rows]))


def dense_rate(workload, model, inputs):
    """The plain forward pass in NumPy, from ids to logits, which remembers nothing."""
    size = min(len(inputs), DenseRuntime(model.network, model.readout).batch_size(workload.max_len))
    size = int(np.clip(2e9 / (model.parameters * workload.max_len), 1, size))
    places = Vocabulary(workload.vocab).indices(inputs[:size])
    ids = np.pad(places + 1, ((0, 0), (1, 0)))  # BOS comes first
    runs = [timed(lambda: model.network.unembed(model.network.forward(ids, None))) for _ in range(3)]
    return size / min(spent for _, spent, _ in runs)


def sturdiness(workload, expr, model):
    """Both sides get the same inputs. A model too large to be compared is left out."""
    if model.parameters > NOISY_PARAMETERS:
        return {}
    inputs = workload.sample(np.random.default_rng(1), noise.MOST_INPUTS).tolist()
    expected = reference(workload, expr, inputs)
    figures = {f"noise_{kind}": noise.tolerance(model, inputs, expected, kind) for kind in noise.KINDS}
    return figures | {"largest_weight": max(float(abs(array).max()) for array in model.weights.values())}


def ours(workload, layout):
    expr, rng = workload.build(), np.random.default_rng(0)
    model, seconds, wall = timed(lambda: workload.compile(expr, layout))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    size, rates = batch_size(workload), []
    for _ in range(4):  # new inputs each time; the first batch also fills the runtime's tables
        inputs = workload.sample(rng, size).tolist()
        outputs, spent, _ = timed(lambda inputs=inputs: model.run_batch(inputs))
        rates.append(size / spent)
    expected = reference(workload, expr, inputs[:CHECKED])
    return {
        "dense_rate": dense_rate(workload, model, inputs),
        "compile": seconds,
        "compile_wall": wall,
        "peak_bytes": peak,
        "parameters": model.parameters,
        "layers": model.network.blocks,
        "first_rate": rates[0],
        "rate": max(rates[1:]),
        "right": float(np.mean([agree(*pair) for pair in zip(outputs[:CHECKED], expected, strict=True)])),
        **sturdiness(workload, expr, model),
    }


def stand_in(workload):
    """The sturdiness of the Haiku model that a tracr script gets by changing one line."""
    from rasp_anchor import compiling

    expr = workload.build()
    model = compiling.compile_rasp_to_model(expr, set(workload.vocab), workload.max_len, workload.causal)
    return sturdiness(workload, expr, ra.from_tracr(model))


@contextmanager
def timing_haiku_init():
    """Collects the CPU seconds of Haiku's `init` calls. tracr draws random weights, then overwrites them."""
    import haiku as hk

    seconds = []
    transform = hk.transform

    def timed_transform(function):
        transformed = transform(function)

        def init(*arguments):
            start = time.process_time()
            params = transformed.init(*arguments)
            seconds.append(time.process_time() - start)
            return params

        return hk.Transformed(wraps(transformed.init)(init), transformed.apply)

    with mock.patch.object(hk, "transform", timed_transform):
        yield seconds


def theirs(workload, limit):
    """tracr's forward pass is timed alone: jitted, warm, on encoded ids, at the better of two batches."""
    import jax
    from tracr.compiler import compiling

    expr, rng = workload.build(), np.random.default_rng(0)
    resource.setrlimit(resource.RLIMIT_DATA, (TRACR_BYTES, TRACR_BYTES))
    signal.setitimer(signal.ITIMER_PROF, limit)  # ends this process after that much CPU time
    try:
        with timing_haiku_init() as init_seconds:
            model, seconds, wall = timed(
                lambda: compiling.compile_rasp_to_model(
                    expr, set(workload.vocab), workload.max_len, causal=workload.causal, mlp_exactness=1e4
                )
            )
    except MemoryError:
        return {"failure": f"over {TRACR_BYTES >> 30} GB"}
    except Exception as error:
        return {"failure": "crashes", "error": repr(error)[:200]}
    signal.setitimer(signal.ITIMER_PROF, 0)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(model.params))
    forward = jax.jit(lambda params, ids: model.forward(params, ids).unembedded_output)
    largest = int(np.clip(2e10 / (parameters * workload.max_len), 32, 2048))
    inputs = workload.sample(rng, largest).tolist()
    ids = jax.numpy.array([model.input_encoder.encode([compiling.COMPILER_BOS, *row]) for row in inputs])
    rates = []
    for size in largest // 8, largest:
        batch = ids[:size]
        runs = [timed(lambda batch=batch: forward(model.params, batch).block_until_ready()) for _ in range(3)]
        rates += [size / spent for _, spent, _ in runs]
    outputs = [model.output_encoder.decode(row[1:]) for row in runs[-1][0].tolist()]
    return {
        "compile": seconds,
        "compile_wall": wall,
        "haiku_init": sum(init_seconds),
        "parameters": parameters,
        "layers": model.model_config.num_layers,
        "rate": max(rates),
        "right": share_right(outputs, reference(workload, expr, inputs)),
        **sturdiness(workload, expr, ra.from_tracr(model)),
    }


def labels(workload):
    """From an array of token numbers to an array of value numbers, against the interpreter's loop."""
    expr, rng = workload.build(), np.random.default_rng(0)
    inputs = workload.sample(rng, 4 * batch_size(workload))
    places = Vocabulary(workload.vocab).indices(inputs)
    runs = [timed(lambda: evaluate(expr, workload.vocab, places, causal=workload.causal)) for _ in range(3)]
    interpreter = causal_eval.evaluate if workload.causal else rasp.evaluate
    few = inputs[:40].tolist()
    slow = [timed(lambda: [interpreter(expr, row) for row in few]) for _ in range(2)]
    return {
        "rate": len(inputs) / min(spent for _, spent, _ in runs),
        "interpreter_rate": len(few) / min(spent for _, spent, _ in slow),
        "right": float(agree(runs[0][0].tolist()[: len(few)], slow[0][0])),
    }


def main(name, subject, limit="0"):
    workload = WORKLOADS[name]
    if subject == "tracr":
        return theirs(workload, float(limit))
    if subject == "compiling":
        return stand_in(workload)
    return labels(workload) if subject == "labels" else ours(workload, subject)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
