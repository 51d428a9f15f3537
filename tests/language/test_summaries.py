"""The blocks that sum up positions: each against its definition, compiled and proved."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import causal_eval, rasp

import rasp_anchor as ra

T = rasp.tokens


def first_to_lead(seen):
    most = max(Counter(seen).values())
    return next(token for place, token in enumerate(seen) if seen[: place + 1].count(token) == most)


# Each with what it gives at the last of some tokens.
BLOCKS = {
    "count": (ra.count(T == 1), lambda seen: seen.count(1)),
    "window": (ra.count(T > 0, ra.window(3)), lambda seen: sum(token > 0 for token in seen[-3:])),
    "periodic": (ra.count(T == 2, ra.periodic(2, 1)), lambda seen: seen[:-1][::-2].count(2)),
    "histogram": (ra.histogram(T), lambda seen: seen.count(seen[-1])),
    "commonest": (ra.commonest(T), first_to_lead),
    "mean": (ra.mean(T), lambda seen: sum(seen) / len(seen)),
    "where": (ra.where(T == 0, rasp.indices, T), lambda seen: seen[-1] or len(seen) - 1),
}
MODELS = {
    name: ra.compile(expr, vocab=range(3), max_len=6, causal=True) for name, (expr, _) in BLOCKS.items()
}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(list(BLOCKS)), st.lists(st.integers(0, 2), min_size=1, max_size=6))
def test_a_block_does_what_it_says(name, tokens):
    expr, definition = BLOCKS[name]
    expected = pytest.approx([definition(tokens[:end]) for end in range(1, len(tokens) + 1)], abs=1e-4)
    assert causal_eval.evaluate(expr, tokens) == expected and MODELS[name].run(tokens) == expected


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_is_proved(name):
    assert ra.prove(MODELS[name], BLOCKS[name][0]).holds


@pytest.mark.parametrize(
    "misuse", [lambda: ra.count(3), lambda: ra.mean(T, T), lambda: ra.window(0), lambda: ra.where(T, 1, 0)]
)
def test_a_misuse_is_named(misuse):
    with pytest.raises(ra.RaspAnchorError):
        misuse()
