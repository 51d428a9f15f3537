"""A task's data: inputs from its sampler, with labels and sides from its programs."""

import re
import sys
from collections.abc import Hashable, Iterable, Sequence
from contextlib import redirect_stdout
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.catalogue import catalogue, load_program
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Bools, Ints, Value, identity, is_number, show
from rasp_anchor.tasks.examples import PAD, Examples, by_length, count_tokens, pad, stack
from rasp_anchor.tasks.task import Expressions, Task

Side = Literal["train", "test"]
RANDOM = "random"  # the split that every task has: one input in eight, chosen by a hash
HELD_OUT = 2000
_SURVEY = 20_000  # inputs drawn once, to learn the labels, the lengths and the size of each side
_MOST_AT_ONCE = 200_000


class TaskData:
    """Draws labelled examples from either side of a split. An input's side depends on the input alone."""

    def __init__(self, task: Task, split: str | None = None) -> None:
        self.task = task
        self.split = split or next(iter(task.splits), RANDOM)
        names = [self.split] if self.split in list(task.splits) else self.split.split("+")
        self._rules = {name.strip(): _rule(task, name.strip()) for name in names}
        self._outcomes = list(task.outcomes) or [(1.0, task.expr)]
        self._survey = self._sample(np.random.default_rng(0), _SURVEY)
        self.longest = self._survey.shape[1]
        self.test_share = float(self._is_test(self._survey).mean())
        if self.test_share in (0, 1):
            side = "training" if self.test_share else "test"
            remedy = (
                "Sample more varied inputs" if self.split == RANDOM else "Change the split or the sampler"
            )
            raise RaspAnchorError(
                f"The split {self.split!r} leaves no {side} inputs among {_SURVEY:,} drawn from "
                f"{task.name or 'the task'}. {remedy}."
            )
        self.outputs: tuple[Value, ...] = ()
        self.outputs = in_order(self._label(self._survey, None).values)

    def draw(self, rng: np.random.Generator, count: int, side: Side) -> Examples:
        """`count` independent examples of one side."""
        share = self.test_share if side == "test" else 1 - self.test_share
        kept, missing, misses = [], count, 0
        while missing > 0:
            size = min(int(missing / share * 1.05) + 32, _MOST_AT_ONCE)
            tokens = self._sample(rng, size)
            kept.append(tokens[self._is_test(tokens) == (side == "test")][:missing])
            missing -= len(kept[-1])
            misses = 0 if len(kept[-1]) else misses + size
            if misses > 50 * _SURVEY:
                raise RaspAnchorError(
                    f"The sampler has stopped giving {side} inputs. Make it draw from `rng` alone."
                )
        return self._label(stack(kept), rng)

    def label(
        self, inputs: Sequence[Sequence[Value]] | NDArray[Any], rng: np.random.Generator | None = None
    ) -> Examples:
        """Any inputs with their labels. Without `rng`, a random label is its likeliest outcome."""
        return self._label(pad(self.task.vocabulary, inputs), rng)

    @cached_property
    def held_out(self) -> Examples:
        """The test examples that every run is scored on."""
        return self.draw(np.random.default_rng([0, 4, 0]), HELD_OUT, "test")

    def _sample(self, rng: np.random.Generator, count: int) -> Ints:
        sampler = f"The sampler of {self.task.name or 'the task'}"
        try:
            with redirect_stdout(sys.stderr):
                inputs = self.task.sampler(rng, count)
        except Exception as error:
            raise RaspAnchorError(
                f"{sampler} raised {type(error).__name__}: {error}. Fix sampler(rng, n)."
            ) from error
        try:
            tokens = pad(self.task.vocabulary, inputs)
        except RaspAnchorError as error:
            raise RaspAnchorError(f"{sampler} drew a token outside the vocabulary. {error}") from error
        except (TypeError, ValueError):
            tokens = np.empty((0, 0), int)
        if len(tokens) != count:
            raise RaspAnchorError(f"{sampler} must return n lists of tokens when called as sampler(rng, n).")
        if count_tokens(tokens).min() == 0 or tokens.shape[1] > self.task.max_len:
            length = tokens.shape[1] if tokens.shape[1] > self.task.max_len else 0
            raise RaspAnchorError(
                f"{sampler} drew an input of {length} tokens. Keep to 1..{self.task.max_len}, the max_len."
            )
        return tokens

    def _positions(self, tokens: Ints) -> Ints | None:
        if self.task.assign_positions is None:
            return None
        positions = np.full((len(tokens), len(self.task.position_ids), tokens.shape[1]), PAD)
        for row, length in enumerate(count_tokens(tokens).tolist()):
            positions[row, :, :length] = self.task.assign_positions(self._input(tokens[row]))
        return positions

    def _input(self, row: Ints) -> list[Value]:
        return [self.task.vocabulary.tokens[index] for index in row.tolist() if index != PAD]

    def _outputs(
        self, expr: Expr, tokens: Ints, what: str, everywhere: bool = False
    ) -> tuple[list[Value], Ints]:
        """The outputs of `expr` that occur, and which one each row has at its last position, or at each."""
        values: list[Value] = []
        codes, positions = (
            np.full(tokens.shape if everywhere else (len(tokens), 1), PAD),
            self._positions(tokens),
        )
        for length, rows in by_length(tokens):
            result = evaluate(
                expr,
                self.task.vocabulary.tokens,
                tokens[rows, :length],
                causal=self.task.causal,
                positions=None if positions is None else positions[rows, :, :length],
            )
            if result.failed.any():
                shown = " ".join(map(show, self._input(tokens[rows[result.failed.argmax()]])))
                raise RaspAnchorError(
                    f"{what} raises an error on the input {shown}. Fix it, or keep the sampler from "
                    "drawing such inputs."
                )
            wanted = result.codes if everywhere else result.codes[:, -1:]
            present = np.bincount(wanted.ravel()) > 0
            codes[rows, : wanted.shape[1]] = (np.cumsum(present) - 1 + len(values))[wanted]
            values += [result.values[code] for code in np.flatnonzero(present)]
        return values, codes

    def _is_test(self, tokens: Ints) -> Bools:
        held = np.zeros(len(tokens), bool)
        for name, rule in self._rules.items():
            if rule is None:
                held |= _hash(tokens) % 8 == 0
            else:
                values, codes = self._outputs(rule, tokens, f"The split {name!r}")
                if strays := [value for value in values if value not in (True, False, None)]:
                    raise RaspAnchorError(
                        f"The split {name!r} gives {show(strays[0])}. A split is true for test inputs and "
                        "false for the rest."
                    )
                held |= np.array([bool(value) for value in values])[codes[:, 0]]
        return held

    def _label(self, tokens: Ints, rng: np.random.Generator | None) -> Examples:
        known, everywhere, tables = Labels(self.outputs), self.task.every_position, []
        for _, expr in self._outcomes:
            values, codes = self._outputs(expr, tokens, "The program", everywhere)
            tables.append(np.append(known.codes(values), PAD)[codes])
        chances = np.array([chance for chance, _ in self._outcomes], float)
        if rng is None or len(chances) == 1:
            drawn = np.full(len(tokens), chances.argmax())
        else:
            drawn = rng.choice(len(chances), len(tokens), p=chances / chances.sum())
        table, rows = np.stack(tables, axis=1), np.arange(len(tokens))
        outcomes = table[rows, :, count_tokens(tokens) - 1 if everywhere else 0]
        return Examples(
            vocabulary=self.task.vocabulary,
            values=tuple(known.values),
            tokens=tokens,
            labels=outcomes[rows, drawn],
            outcomes=outcomes,
            chances=chances,
            positions=self._positions(tokens),
            running=table[rows, drawn] if everywhere else None,
        )


class Labels:
    """Numbers labels, adding new ones at the end. Floats that differ only by rounding are one label."""

    def __init__(self, values: Iterable[Value] = ()) -> None:
        self.values: list[Value] = []
        self._codes: dict[Hashable, int] = {}
        self.codes(values)

    def codes(self, values: Iterable[Value]) -> Ints:
        codes = []
        for value in values:
            key = identity(float(show(value)) + 0.0 if isinstance(value, float) else value)
            codes.append(self._codes.setdefault(key, len(self.values)))
            if codes[-1] == len(self.values):
                self.values.append(value)
        return np.array(codes, int)


def in_order(values: Iterable[Value]) -> tuple[Value, ...]:
    """Numbers by size, then the rest by spelling."""
    return tuple(sorted(values, key=lambda v: (0, v, repr(v)) if is_number(v) else (1, 0, repr(v))))


def _rule(task: Task, name: str) -> Expr | None:
    """A split of the task's own, or any program of the catalogue or of a file. None stands for `random`."""
    if name in task.splits:
        return task.splits[name]
    if name == RANDOM:
        return None
    if re.search(r"\.py(:|$)", name):
        return load_program(name).expr
    program = name.partition(":")[0]
    if program not in catalogue():
        raise unknown("split", name, {*task.splits, RANDOM})
    return Expressions("split", {program: catalogue()[program]})[name]


def _hash(tokens: Ints) -> NDArray[np.uint64]:
    """SplitMix64, chained over a row's tokens, so that no simple rule tells the sides apart."""
    state = np.zeros(len(tokens), np.uint64)
    for column in tokens.T:
        mixed = state + column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
        state = np.where(column == PAD, state, mixed)
    return state


_cached = lru_cache(maxsize=16)(TaskData)


def task_data(task: Task, split: str | None = None) -> TaskData:
    """The data of `task` under a split: one of its own (by default the first), `random`, or `a+b`.

    With several, an input is for testing if any of them says so.
    """
    return _cached(task, split or next(iter(task.splits), RANDOM))
