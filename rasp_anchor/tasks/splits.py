"""Which inputs of a task are held out for testing. An input's side depends on the input alone."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.errors import unknown
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.tasks.examples import PAD, last_positions
from rasp_anchor.tasks.outputs import failure, outputs_of
from rasp_anchor.tasks.task import Task

RANDOM = "random"  # the split that every task has: one input in eight, chosen by a hash
_RANDOM_ONE_IN = 8

SplitFinder = Callable[[str], Expr | None]  # finds a split that is not the task's own, by its name


class SplitRules:
    """One rule, or several joined by `+`. With several, an input is for testing if any of them says so."""

    def __init__(self, task: Task, name: str, find: SplitFinder | None) -> None:
        self._task = task
        self.rules = {part: _rule(task, part, find) for part in parts_of(task, name)}

    def is_test(self, tokens: Ints, positions: Ints | None) -> Bools:
        held_out = np.zeros(len(tokens), bool)
        for name, rule in self.rules.items():
            if rule is None:
                held_out |= input_hashes(tokens) % _RANDOM_ONE_IN == 0
                continue
            what = f"The split {name!r}"
            last = last_positions(tokens)
            outputs = outputs_of(self._task, rule, tokens, positions, last)
            if outputs.failed.any():
                raise failure(what, self._task, rule, tokens, positions, outputs.failed)
            held_out |= outputs.as_mask(what, "A split is true for test inputs and false for the rest")[last]
        return held_out


def parts_of(task: Task, name: str) -> list[str]:
    """The rules that a split's name joins. A name of the task's own may itself hold a `+`."""
    if name in list(task.splits):
        return [name]
    return [part.strip() for part in name.split("+")]


def is_own(task: Task, name: str) -> bool:
    return name == RANDOM or name in task.splits


def _rule(task: Task, name: str, find: SplitFinder | None) -> Expr | None:
    """The expression that marks test inputs. None stands for `random`."""
    if name in task.splits:
        return task.splits[name]
    if name == RANDOM:
        return None
    found = find(name) if find else None
    if found is None:
        raise unknown("split", name, {*task.splits, RANDOM})
    return found


def input_hashes(tokens: Ints) -> NDArray[np.uint64]:
    """SplitMix64, chained over a row's tokens, so that no simple rule tells the sides apart."""
    state = np.zeros(len(tokens), np.uint64)
    for column in tokens.T:
        mixed = state + column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        state = np.where(column == PAD, state, mixed)
    return state
