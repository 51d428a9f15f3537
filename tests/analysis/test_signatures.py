"""Prefix patching, probes and parity heads, on compiled models whose answers are known in advance."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.analysis.state_tracking.probes import parity_head_scores, probe_accuracy
from rasp_anchor.analysis.state_tracking.states import States
from rasp_anchor.programs.permutations import is_odd

ALGORITHMS = ("sequential", "parallel", "associative", "parity-associative")


@cache
def measured(algorithm, length=8, layout=None, seed=0, size=3):
    program = ra.load_program(f"s{size}-{algorithm}", max_len=length)
    return ra.signature(program.compile(layout=layout), program, parity=is_odd, length=length, seed=seed)


def references(length=8):
    return {algorithm: measured(algorithm, length) for algorithm in ALGORITHMS}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("length", "layout"), [(8, "readable"), (8, "compact"), (16, "compact")])
def test_each_compiled_model_is_classified_as_itself(algorithm, length, layout):
    """On other inputs than the references saw, and in a layout with other layers and codes."""
    assert measured(algorithm, length, layout, seed=1).classify(references(length)).algorithm == algorithm


@pytest.mark.integration
@pytest.mark.parametrize("algorithm", ["sequential", "associative", "parity-associative"])
def test_s5_models_are_classified_by_the_references_of_s3(algorithm):
    assert measured(algorithm, size=5).classify(references()).algorithm == algorithm


@pytest.mark.parametrize(("algorithm", "reach"), [("sequential", range(8)), ("associative", [0, 1, 3, 7])])
def test_grids_are_the_diagonal_and_the_staircase(algorithm, reach):
    found, positions, reach = measured(algorithm), np.arange(8), np.array(reach)[:, None]
    np.testing.assert_allclose(found.same_parity, positions >= reach, atol=1e-5)
    np.testing.assert_allclose(found.opposite_parity, positions >= reach, atol=1e-5)
    assert np.array_equal(found.state_probe > 0.9, positions <= reach)
    assert found.state_probe[positions > reach].max() < 0.2


def test_the_parallel_algorithm_makes_an_l_shape():
    grid = measured("parallel").same_parity.round(4)
    assert {tuple(row) for row in grid} == {(1,) * 8, (0,) * 7 + (1,)}
    assert measured("parallel").stages == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_only_counting_models_have_a_parity_head_and_early_parity(algorithm):
    found, counts = measured(algorithm), algorithm in ("parallel", "parity-associative")
    assert (max(found.parity_heads[0]) == 1) == counts
    assert (max(np.concatenate(found.parity_heads)) < 0.15) != counts
    assert (found.parity_probe[1].min() > 0.95) == counts  # a count too rare to be fitted may be missed


def test_a_head_on_the_even_tokens_is_a_parity_head_too():
    program = ra.load_program("s3-parallel", max_len=8)
    states = States(program.compile(), program, is_odd)
    tokens = states.draw(np.random.default_rng(0), 50, 8)
    even = ~np.array(list(map(is_odd, program.vocab)))[tokens]
    assert parity_head_scores(states.record(tokens), even)[0] == [1.0]


@cache
def running_sum(modulus=4):
    total = rasp.tokens
    for _ in range(7):
        total = rasp.SequenceMap(lambda a, b: (a + b) % modulus, ra.shift(total, default=0), rasp.tokens)
    return ra.Program(expr=total, vocab=range(modulus), max_len=8, causal=True)


def test_another_task_is_classified_by_the_same_references():
    found = ra.signature(running_sum().compile(), running_sum(), parity=lambda n: n % 2 == 1, length=8)
    assert found.classify(references()).algorithm == "sequential"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_algorithm_that_is_not_among_the_references_is_unexplained(algorithm):
    others = {name: reference for name, reference in references().items() if name != algorithm}
    assert measured(algorithm).classify(others).algorithm == "unexplained"


def test_a_model_that_fails_is_not_classified():
    program = ra.load_program("s3-associative", max_len=8)
    model = program.compile()
    broken = model.with_weights({k: w * (k != "blocks.2.attn.W_O") for k, w in model.weights.items()})
    found = ra.signature(broken, program, parity=is_odd, length=8)
    assert found.classify(references()).algorithm == "not-learned"
    assert (found.stages, found.same_parity.max()) == (0, 0)
    with pytest.raises(ra.RaspAnchorError, match="does not compute"):
        measured("associative").classify({"broken": found})


def test_idle_layers_do_not_change_the_stages():
    found = measured("associative")
    assert replace(found, same_parity=found.same_parity.repeat(2, axis=0)).stages == found.stages


def test_accuracy_tells_the_state_from_its_parity():
    program = ra.load_program("s3-parity-associative", max_len=4)
    parity_only = rasp.Map(lambda state: "213" if is_odd(state) else "123", program.expr)
    first_is_right = rasp.SequenceMap(
        lambda guess, pair: pair[0] if pair[1] else guess,
        parity_only,
        rasp.SequenceMap(lambda token, index: (token, index == 0), rasp.tokens, rasp.indices),
    )
    states = States(replace(program, expr=first_is_right).compile(), program, is_odd)
    state, parity = states.accuracy(states.draw(np.random.default_rng(0), 1000, 4))
    np.testing.assert_allclose(state, [1, 1 / 3, 1 / 3, 1 / 3], atol=0.05)
    assert parity.tolist() == [1] * 4


@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([1e-3, 1, 1e3]))
def test_probes_read_what_is_linear_and_nothing_else(seed, scale):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(2, size=(2, 1000))
    noise = rng.normal(size=(1000, 60))
    vectors = np.column_stack([a, b, noise]) @ np.linalg.qr(rng.normal(size=(62, 62)))[0] * scale + scale
    stream = np.stack([vectors, vectors, np.ones_like(vectors)], axis=1)[None].astype(np.float32)
    linear, xor, constant = probe_accuracy(stream, np.column_stack([a, a ^ b, a]))[0]
    assert linear == 1
    assert max(xor, constant) < 0.65


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"length": 9}, "up to 8 tokens"),
        ({"length": 4.0}, "whole number"),
        ({"length": 3}, "4 or more"),
        ({"parity": lambda _: True}, "splits its states"),
        ({"parity": None}, "a function from a state"),
        ({"model": "s3-associative"}, "Give a Model"),
        ({"program": replace(running_sum(), expr=running_sum().expr + 9)}, "not among the model's outputs"),
    ],
)
def test_bad_arguments(changes, message):
    program = running_sum()
    arguments = {"model": program.compile(), "program": program, "parity": lambda n: n % 2, "length": 8}
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.signature(**arguments | changes)


def test_bad_references():
    with pytest.raises(ra.RaspAnchorError, match="lengths 8 and 5"):
        measured("sequential").classify({"short": measured("sequential", 5)})
    with pytest.raises(ra.RaspAnchorError, match="look alike at length 5"):
        measured("sequential", 5).classify(references(5))
    with pytest.raises(ra.RaspAnchorError, match="by name"):
        measured("sequential").classify([measured("sequential")])
