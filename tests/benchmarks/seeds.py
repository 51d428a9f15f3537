"""Two savings in training the recipe `standard`: kept compiled programs, and seeds trained together.

Run `python tests/benchmarks/seeds.py [SEEDS]`; it prints JSON. It uses whatever device JAX has.
"""

import json
import os
import sys
import tempfile
import time

import jax
import numpy as np

import rasp_anchor as ra
from rasp_anchor.training import loop
from rasp_anchor.training.feed import CHUNK
from rasp_anchor.training.initial import learning_rates
from rasp_anchor.training.stepping import ActiveRun
from rasp_anchor.training.trainer import Training

TASK = ra.load_program("identity")
CLOCK = time.process_time if jax.default_backend() == "cpu" else time.perf_counter


def seconds(runs, steps):
    recipe = runs[0].recipe
    states = [(run.now.weights, run.now.moments) for run in runs]
    chunks = [run.chunk() for run in runs]
    rates = learning_rates(recipe, np.arange(float(CHUNK)))
    began = CLOCK()
    runs[0].loop.advance(states, chunks, rates, recipe, 0, steps)
    return CLOCK() - began


def until_the_first_step():
    """As in a new command, which has compiled nothing."""
    training = Training(TASK, "standard")
    loop._shared_loop.cache_clear()
    jax.clear_caches()
    began = CLOCK()
    seconds([ActiveRun(training, None)], 1)
    return CLOCK() - began


def measure(count):
    cold = until_the_first_step()
    warm = until_the_first_step()
    runs = [ActiveRun(Training(TASK, "standard", seed), None) for seed in range(count)]
    seconds(runs, 1)  # the JIT
    together = seconds(runs, CHUNK)
    alone = sum(seconds([run], CHUNK) for run in runs)
    return {
        "device": jax.devices()[0].device_kind,
        "first_command_s": cold,
        "second_command_s": warm,
        "cache_ratio": cold / warm,
        "seeds": count,
        "together_ratio": alone / together,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RASP_ANCHOR_CACHE"] = folder
        print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 100)))
