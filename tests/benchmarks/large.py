"""Programs at a language model's scale, in the compact layout: their size, time and memory."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tracr.compiler import lib
from tracr.rasp import rasp
from tracr.rasp.rasp import Comparison, tokens

import rasp_anchor as ra
from rasp_anchor import prove  # here, so that its import is not timed


class Large(NamedTuple):
    build: Callable[[], rasp.SOp]
    vocab: int
    max_len: int
    most_parameters: int
    causal: bool = False


def with_previous(function):
    return Large(lambda: rasp.SequenceMap(function, tokens, ra.shift(tokens)), 1000, 16, 10**6)


def count_of(predicate):
    return Large(lambda: rasp.SelectorWidth(rasp.Select(tokens, tokens, predicate)), 2000, 64, 10**6)


def induction():
    return rasp.Aggregate(rasp.Select(ra.shift(tokens, default=-1), tokens, Comparison.EQ), tokens)


LARGE = {
    "tokens + shift(tokens)": with_previous(lambda token, previous: token + previous),
    "max(tokens, shift(tokens))": with_previous(max),
    "tokens < shift(tokens)": with_previous(lambda token, previous: token < previous),
    "count by Comparison.GEQ": count_of(Comparison.GEQ),
    "count by a lambda": count_of(lambda key, query: key < query),
    "make_sort_unique": Large(lambda: lib.make_sort_unique(tokens, tokens), 1000, 256, 10**6),
    "make_sort": Large(lambda: lib.make_sort(tokens, tokens, max_seq_len=64, min_key=1), 100, 64, 3 * 10**6),
    "induction": Large(induction, 50_000, 1024, 10**7, causal=True),
    "recitation": Large(lambda: ra.load_program("recitation").expr, 101, 9, 60_000, causal=True),
}


def measure(name):
    """CPU seconds, and the peak memory of this process up to the end of compiling."""
    large = LARGE[name]
    expr = large.build()
    start = time.process_time()
    model = ra.compile(expr, range(large.vocab), large.max_len, causal=large.causal, layout="compact")
    compiled = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    proof = prove(model, expr)
    proved = time.process_time()
    inputs = np.random.default_rng(0).integers(large.vocab, size=(4, large.max_len)).tolist()
    return {
        "vocab": large.vocab,
        "max_len": large.max_len,
        "parameters": model.parameters,
        "compile": compiled - start,
        "peak_bytes": peak,
        "prove": proved - compiled,
        "right": proof.holds and ra.verify(model, expr, inputs).holds,
        "failure": proof.failure,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
