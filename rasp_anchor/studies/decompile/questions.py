"""Three tasks whose textbook programs a trained model need not follow."""

from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.language.picks import first, greatest
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task

_NAMES = 12
_EVERYTHING = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.TRUE)
_SAME = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ)


def _running_maximum() -> Task:
    return Task(
        name="running maximum",
        expr=greatest(_EVERYTHING, rasp.tokens),
        vocab=range(20),
        max_len=10,
        causal=True,
        sampler=lambda rng, count: rng.integers(20, size=(count, 10)),
        every_position=True,
    )


def _bracket_depth() -> Task:
    opened = rasp.SelectorWidth(rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == "("))
    return Task(
        name="bracket depth",
        expr=rasp.SequenceMap(lambda opened, index: 2 * opened - (index + 1), opened, rasp.indices),
        vocab="()",
        max_len=12,
        causal=True,
        sampler=lambda rng, count: rng.choice(["(", ")"], (count, 12)).tolist(),
        every_position=True,
    )


def _three_names(rng: np.random.Generator, count: int) -> Any:
    """Two names, one of them again, and a prompt."""
    names = rng.permuted(np.tile(range(_NAMES), (count, 1)), axis=1)[:, :2]
    repeated = names[np.arange(count), rng.integers(2, size=count)]
    fillers = rng.integers(_NAMES, _NAMES + 6, size=(count, 2))
    return np.column_stack(
        [names[:, 0], fillers[:, 0], names[:, 1], fillers[:, 1], repeated, [_NAMES + 6] * count]
    )


def _name_that_occurs_once() -> Task:
    copies = rasp.SelectorWidth(_SAME)
    is_name = rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key < _NAMES)
    repeated = first(is_name & rasp.Select(copies, copies, lambda key, _: key == 2), rasp.tokens, default=-1)
    return Task(
        name="the name that occurs once",
        expr=first(is_name & rasp.Select(rasp.tokens, repeated, rasp.Comparison.NEQ), rasp.tokens),
        vocab=range(_NAMES + 7),
        max_len=6,
        causal=True,
        sampler=_three_names,
    )


def questions() -> list[tuple[Task, Recipe]]:
    one_layer = Recipe(layers=1, steps=1500)
    return [
        (_running_maximum(), one_layer),
        (_bracket_depth(), one_layer),
        (_name_that_occurs_once(), Recipe()),
    ]
