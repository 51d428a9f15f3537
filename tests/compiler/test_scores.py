"""Choosing the best of several real-valued scores, as a classifier does."""

import math
import random

import numpy as np
import pytest
from random_programs import count_refusals, some_inputs
from tracr.rasp import rasp
from tracr.rasp.rasp import indices, tokens

import rasp_anchor as ra

VOCAB = range(30)
LIMITS = ra.Limits(values=2000, cells=20_000)  # so that the attempts to list the scores end soon
everything = rasp.Select(indices, indices, rasp.Comparison.TRUE)


def scores(count, draw=lambda rng: rng.gauss(0, 1)):
    rng = random.Random(0)
    tables = [[draw(rng) for _ in VOCAB] for _ in range(count)]
    weights = [rasp.numerical(rasp.Map(table.__getitem__, tokens)) for table in tables]
    return [rasp.numerical(rasp.Aggregate(everything, weight, default=0)) for weight in weights]


def best_so_far(given):
    best = rasp.Full((-math.inf, None))
    for label, score in enumerate(given):
        best = rasp.SequenceMap(
            lambda old, new, label=label: (new, label) if new > old[0] else old, best, score
        )
    return rasp.Map(lambda best: best[1], best)


def of_a_tuple(function):
    def build(given):
        together = rasp.Full(())
        for score in given:
            together = rasp.SequenceMap(lambda earlier, new: (*earlier, new), together, score)
        return rasp.Map(function, together)

    return build


def equal_to_the_top(given):
    a, b, c = given
    top = rasp.SequenceMap(max, rasp.SequenceMap(max, a, b), c)
    is_a, is_b = (rasp.SequenceMap(lambda x, y: x == y, top, score) for score in (a, b))
    return rasp.SequenceMap(lambda x, y: "a" if x else "b" if y else "c", is_a, is_b)


CLASSIFIERS = {
    "best so far": best_so_far,
    "np.argmax": of_a_tuple(lambda row: int(np.argmax(row))),
    "max with a key": of_a_tuple(lambda row: "xyz"[max(range(3), key=lambda label: row[label])]),
    "index": of_a_tuple(lambda row: row.index(min(row))),
    "equal to the top": equal_to_the_top,
    "with a bias": lambda given: rasp.SequenceMap(lambda a, b: a + 0.25 > 2 * b, given[0], given[1]),
    "a sign": lambda given: given[0] - 0.1 > 0,
}


@pytest.mark.parametrize("layout", ["readable", "compact"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_is_right_where_its_scores_are_separated(name, layout):
    expr = CLASSIFIERS[name](scores(3))
    model = ra.compile(expr, VOCAB, 12, layout=layout, limits=LIMITS)
    assert count_refusals(model, expr, some_inputs(VOCAB, 12, 25)) == 0
    assert all("differ by at least" in assumption for assumption in model.circuit.assumptions)
    assert model.circuit.assumptions


def test_a_close_call_is_refused_and_never_wrong():
    gaps = [0, *(sign * 10.0**-power for power in range(1, 9) for sign in (1, -1))]
    a, b = (
        rasp.numerical(rasp.Aggregate(everything, rasp.numerical(rasp.Map(weight, tokens)), default=0))
        for weight in (lambda token: math.sqrt(token + 2), lambda token: math.sqrt(token + 2) + gaps[token])
    )
    expr = rasp.SequenceMap(lambda x, y: x >= y, a, b).named("label")
    model = ra.compile(expr, range(len(gaps)), 12, limits=LIMITS)
    [assumption] = model.circuit.assumptions
    margin = float(assumption.split()[-1])
    inputs = [[token] * 7 for token in range(len(gaps))]
    count_refusals(model, expr, inputs)
    _, refusals = model.attempt(inputs)
    assert 0 in refusals and all(abs(gaps[row]) < margin <= 1e-3 for row in refusals)
    assert "Check it with `verify`" in ra.prove(model, expr, limits=LIMITS).failure


def test_ties_of_whole_numbers_are_exact():
    expr = best_so_far(scores(3, lambda rng: rng.randint(-1, 1)))
    model = ra.compile(expr, VOCAB, 40, layout="compact", limits=LIMITS)
    assert not model.circuit.assumptions
    assert count_refusals(model, expr, some_inputs(VOCAB, 6, 100)) == 0


@pytest.mark.parametrize("kind", [float, np.float64])
def test_comparisons_have_the_type_that_the_scores_give_them(kind):
    votes = of_a_tuple(lambda row: int((row[0] > row[1]) + (row[0] > row[2])))  # NumPy's True + True is True
    expr = votes(scores(3, lambda rng: kind(rng.gauss(0, 1))))
    model = ra.compile(expr, VOCAB, 12, limits=LIMITS)
    assert count_refusals(model, expr, some_inputs(VOCAB, 12, 25)) == 0


def test_a_function_that_could_tell_a_symbol_from_a_number_is_refused():
    with pytest.raises(ra.RaspAnchorError, match="limit"):
        expr = rasp.SequenceMap(lambda a, b: isinstance(a, float) and a > b, *scores(2))
        ra.compile(expr, VOCAB, 12, limits=LIMITS)


def test_a_function_is_linear_only_if_it_is_so_on_its_values(monkeypatch):
    monkeypatch.setattr("rasp_anchor.compiler.front.arithmetic.is_plain", lambda _: True)
    mean = rasp.numerical(rasp.Aggregate(everything, rasp.numerical(tokens), default=0))
    expr = rasp.numerical(rasp.Map(lambda x: -x if isinstance(x, int) else x, mean))
    assert ra.compile(expr, [1, 2], 3).run_batch([[2], [1, 2]]) == [[-2], [1.5, 1.5]]
