"""The anchor tasks against their definitions, written here in plain Python."""

from dataclasses import replace

import numpy as np
import pytest

import rasp_anchor as ra
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.scoring import score_model

OFFSETS = {1: 5, 2: 1, 3: -2, 4: -8, 9: -2}
TEN = tuple(range(1, 11))


def first_anchor(t):
    return next(i for i, token in enumerate(t) if token < 20)


def after(distance):
    return lambda t: t[(t.index(3) + distance) % len(t)]


def plus(offsets):
    return lambda t: t[first_anchor(t) + 1] + offsets[t[first_anchor(t)]]


def composite(t, key=2):
    at = first_anchor(t)
    return t[at + key] + OFFSETS[t[at]] + OFFSETS[t[at + 1]]


def with_exception(t):
    at = first_anchor(t)
    return t[at - 1] - 6 if t[at : at + 2] == [3, 4] else composite(t, -1)


def recite(width):
    def label(t):
        u, v = t[first_anchor(t) - 1], t[first_anchor(t) + width]
        return {u: v, v: u}[t[-1]]

    return label


def recall(t):
    return dict(zip(t[:-1:2], t[1::2], strict=True))[t[-1]]


DEFINITIONS = [
    ("identity", {}, after(1)),
    ("identity", {"distance": -1}, after(-1)),
    ("identity", {"distance": 2, "length": 12, "keys": (30, 49)}, after(2)),
    ("identity", {"distance": 4, "wrap": True}, after(4)),
    ("identity", {"anchor": 7}, lambda t: t[t.index(7) + 1]),
    ("prefix", {}, after(1)),
    ("reading-comprehension", {}, recall),
    ("working-memory", {}, recall),
    ("classification", {}, lambda t: t[min(range(0, 8, 2), key=lambda i: abs(t[i] - t[8])) + 1]),
    ("composite", {}, composite),
    ("composite", {"key_first": True, "exception": (3, 4, -6)}, with_exception),
    ("synonym", {}, composite),
    ("recitation", {}, recite(1)),
    ("recitation", {"anchor": (3, 4, 5)}, recite(3)),
    ("multi-anchor", {}, plus({3: 0, 4: 1})),
    ("multi-anchor", {"anchors": TEN, "offsets": TEN}, plus(range(11))),
    ("statistical-output", {}, after(1)),
    ("random-distance", {}, after(1)),
    ("fixed-position", {}, lambda t: t[5]),
    ("anchor-length", {}, after(1)),
    ("middle-word", {}, lambda t: t[(t.index(3) + t.index(4)) // 2]),
    ("mean-of-keys", {}, lambda t: (after(1)(t) + after(2)(t)) // 2),
]
every_task = pytest.mark.parametrize(
    ("name", "parameters", "label"),
    DEFINITIONS,
    ids=[f"{name}{given or ''}" for name, given, _ in DEFINITIONS],
)


def draw(task, count=200):
    return task.sampler(np.random.default_rng(1), count).tolist()


@every_task
def test_the_compiled_program_and_its_rivals_give_the_label(name, parameters, label):
    task = ra.load_program(name, **parameters)
    inputs = [list(task.example), *draw(task)]
    expected = list(map(label, inputs))
    assert [output[-1] for output in task.compile().run_batch(inputs)] == expected
    for rival in set(task.rivals) - {"symmetric"}:
        model = replace(task, expr=task.rivals[rival], outcomes=(), causal=rival != "look-ahead").compile()
        assert [output[-1] for output in model.run_batch(inputs)] == expected


@pytest.mark.parametrize("name", dict.fromkeys(name for name, _, _ in DEFINITIONS))
def test_the_weights_are_proved(name):
    task = ra.load_program(name)
    assert ra.prove(task.compile(), task.expr).holds


def test_the_symmetric_rival_differs_only_on_the_withheld_pair():
    task = ra.load_program("composite", exception=(3, 4, -6))
    symmetric = replace(task, expr=task.rivals["symmetric"]).compile()
    inputs = draw(task)
    differs = [
        a[-1] - b[-1]
        for a, b in zip(*(m.run_batch(inputs) for m in (symmetric, task.compile())), strict=True)
    ]
    assert differs == [4 * (t[first_anchor(t) :][:2] == [4, 3]) for t in inputs]


def residue(back, lag=0, modulus=8):
    return lambda t: t[first_anchor(t) + back] % modulus == (first_anchor(t) + back - lag) % modulus


def pair_in(*pairs):
    return lambda t: tuple(t[first_anchor(t) :][:2]) in pairs


@pytest.mark.parametrize(
    ("name", "parameters", "rule", "is_test"),
    [
        ("identity", {}, "modular-residue", residue(1)),
        ("identity", {}, "modular-residue:lag=1", residue(1, lag=1)),
        ("identity", {}, "modular-residue:modulus=7", residue(1, modulus=7)),
        ("identity", {"distance": -1}, "modular-residue", residue(-1)),
        ("composite", {}, "modular-residue", residue(2)),
        ("composite", {"key_first": True}, "modular-residue", residue(-1)),
        ("composite", {}, "composite-anchor", pair_in((3, 4), (4, 3))),
        ("composite", {}, "composite-anchor:withheld=(1,2)", pair_in((1, 2))),
        ("synonym", {}, "composite-anchor", pair_in((4, 9), (9, 4))),
        ("multi-anchor", {}, "anchor-based", lambda t: (t[first_anchor(t) + 1] >= 60) == (3 in t)),
        ("multi-anchor", {}, "anchor-based:parity=True", lambda t: t[first_anchor(t) + 1] % 2 == (3 in t)),
        (
            "multi-anchor",
            {"anchors": TEN, "offsets": TEN},
            "anchor-based",
            lambda t: (t[first_anchor(t) + 1] - 20) // 8 == t[first_anchor(t)] - 1,
        ),
    ],
)
def test_a_split_compiles_and_follows_its_rule(name, parameters, rule, is_test):
    task = ra.load_program(name, **parameters)
    inputs = draw(task)
    outputs = replace(task, expr=task.splits[rule]).compile().run_batch(inputs)
    assert [bool(output[-1]) for output in outputs] == list(map(is_test, inputs))
    assert any(map(is_test, inputs)) and not all(map(is_test, inputs))


def test_the_compiled_logits_give_the_distribution_of_random_labels():
    task = ra.load_program("statistical-output", offsets=(0, 1, 5), chances=(0.6, 0.3, 0.1))
    score = score_model(task.compile(), task_data(task).held_out[:100])
    assert score.accuracy == 1 and score.distance < 1e-5


@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("identity", {"anchor": 50}, "outside the keys"),
        ("identity", {"keys": 20}, "first and the last key"),
        ("identity", {"distance": 9}, "distance is 9"),
        ("composite", {"offsets": (1, 2)}, "one offset for each"),
        ("composite", {"pairs": (1, 7)}, "7 is in a pair"),
        ("composite", {"length": 2}, "Raise the length"),
        ("reading-comprehension", {"length": 8}, "odd length"),
        ("reading-comprehension", {"length": 21}, "10 different anchors"),
        ("middle-word", {"gaps": 2}, "odd and positive"),
        ("statistical-output", {"chances": (0.8, 0.1)}, "adding up to 1"),
    ],
)
def test_a_bad_parameter_is_explained(name, parameters, words):
    with pytest.raises(ra.RaspAnchorError, match=words):
        ra.load_program(name, **parameters)
