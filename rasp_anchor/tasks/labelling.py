"""`TaskData`: what every kind of task offers as data, and how its program labels any input."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.fingerprint import fingerprint
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Bools, Ints, Value
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, Labels, TokenLists, count_tokens, pad
from rasp_anchor.tasks.outputs import failure, outputs_of, tokens_of
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.scoring import AccuracyRule

Side = Literal["train", "test"]
# A task's fields that decide no example. Of its splits, only the one in use does.
_NOT_DATA = {"name", "description", "example", "layout", "recipes", "rivals", "splits", "vocab"}


def fingerprint_of(task: Program, split_rules: Sequence[Expr | None] = ()) -> str:
    """Of the code that draws and labels examples. Take it before any is drawn, which may fill a cache."""
    parts = [getattr(task, field.name) for field in fields(task) if field.name not in _NOT_DATA]
    return fingerprint(parts, task.vocabulary.given, split_rules)


class TaskData(ABC):
    """Draws labelled examples from either side of a split, and labels any others. See `task_data`."""

    task: Program
    split: str  # its name
    fingerprint: str  # see `fingerprint_of`
    outputs: tuple[
        Value, ...
    ]  # the labels that a network can learn. The `values` of all examples start with these
    longest: int  # the most tokens in a training example
    accuracy_rule: AccuracyRule  # what the task's test accuracy counts
    _outcomes: Sequence[tuple[float, Expr]]  # the chance and the expression of each way to label

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int, side: Side) -> Examples:
        """`count` independent examples of one side."""

    @abstractmethod
    def draw_any(self, rng: np.random.Generator, count: int) -> Examples:
        """Examples of the size that training sees, whatever their side. A random label is its likeliest."""

    @abstractmethod
    def draw_one(self, rng: np.random.Generator) -> Any:
        """What the task's sampler makes for one input, which `examples_of` labels."""

    @abstractmethod
    def examples_of(self, drawn: Sequence[Any]) -> Examples: ...

    @property
    @abstractmethod
    def held_out(self) -> Examples:
        """The test examples that every run is scored on."""

    @property
    def tests(self) -> Mapping[str, Examples]:
        """The test sets that training reports on, by name."""
        return {"test": self.held_out}

    def read(self, model: Model) -> Model:
        """The model with its logits read as this task's answers are."""
        return model

    @abstractmethod
    def _scored(self, tokens: Ints, positions: Ints | None, *, strict: bool) -> tuple[Bools, Bools]:
        """The positions that get a label, and the rows for which that cannot be said."""

    def label(self, inputs: TokenLists, positions: Sequence[PositionIds] | None = None) -> Examples:
        """Any inputs with their labels. A random label is its likeliest outcome.

        `positions` replaces the IDs that the task would assign. An input that the program fails on raises.
        """
        tokens = pad(self.task.vocabulary, inputs)
        ids = None if positions is None else self._padded_ids(tokens, positions)
        return self._label(tokens, ids, strict=True)[0]

    def try_label(self, tokens: Ints, positions: Ints | None = None) -> tuple[Examples, Bools]:
        """`label` for arrays as `Examples` holds them, and a mask of the rows that the program fails on.

        Those rows have no scored position.
        """
        return self._label(tokens, positions, strict=False)

    def _label(self, tokens: Ints, positions: Ints | None, *, strict: bool) -> tuple[Examples, Bools]:
        unassigned = np.zeros(len(tokens), bool)
        if positions is None:
            positions, unassigned = self._assign_positions(tokens, strict=strict)
        scored, failed = self._scored(tokens, positions, strict=strict)
        failed = failed | unassigned

        known = Labels()
        columns = []
        for _, expr in self._outcomes:
            outputs = outputs_of(self.task, expr, tokens, positions, scored & ~failed[:, None])
            if strict and outputs.failed.any():
                raise failure("The program", self.task, expr, tokens, positions, outputs.failed)
            failed |= outputs.failed
            columns.append(np.append(known.codes(outputs.values), PAD)[outputs.codes])
        codes, values = self._after_outputs(known.values)
        outcomes = codes[np.stack(columns, axis=2)]
        outcomes[failed] = PAD

        chances = tuple(float(chance) for chance, _ in self._outcomes)
        likeliest = outcomes[:, :, np.argmax(chances)]
        examples = Examples(self.task.vocabulary, values, tokens, likeliest, positions)
        if len(chances) > 1:
            examples = replace(examples, outcomes=outcomes, chances=chances)
        return examples, failed

    def _after_outputs(self, labels: Sequence[Value]) -> tuple[Ints, tuple[Value, ...]]:
        """`self.outputs` followed by the other labels, and where each label is in that. PAD stays PAD."""
        known = Labels()
        # If two outputs are one label (the end token may also be a token), the later one stands for it.
        places = {code: place for place, code in enumerate(known.codes(self.outputs).tolist())}
        values = list(self.outputs)
        codes = []
        for label, code in zip(labels, known.codes(labels).tolist(), strict=True):
            if code not in places:
                places[code] = len(values)
                values.append(label)
            codes.append(places[code])
        return np.array([*codes, PAD]), tuple(values)

    def _assign_positions(self, tokens: Ints, *, strict: bool) -> tuple[Ints | None, Bools]:
        """The task's own position IDs, and the rows that it has none for."""
        failed = np.zeros(len(tokens), bool)
        if self.task.assign_positions is None:
            return None, failed
        positions = np.full((len(tokens), len(self.task.position_ids), tokens.shape[1]), PAD)
        for row, length in enumerate(count_tokens(tokens).tolist()):
            given = tokens_of(self.task, tokens[row])
            try:
                positions[row, :, :length] = self.task.assign_positions(given)
            except Exception as error:
                if strict and isinstance(error, RaspAnchorError):
                    raise
                if strict:
                    raise RaspAnchorError(
                        f"`assign_positions` fails on the input {given} ({type(error).__name__}: {error}). "
                        f"It must return {len(self.task.position_ids)} list(s) of IDs as long as the input."
                    ) from error
                positions[row, :, :length] = 0
                failed[row] = True
        return positions, failed

    def _padded_ids(self, tokens: Ints, positions: Sequence[PositionIds]) -> Ints:
        tables = len(self.task.position_ids)
        lengths = count_tokens(tokens).tolist()
        shapes = [list(map(len, ids)) for ids in positions]
        if not tables or shapes != [[length] * tables for length in lengths]:
            raise RaspAnchorError(
                f"`positions` must hold, for each input, {tables} list(s) of IDs as long as the input."
            )
        padded = np.full((len(tokens), tables, tokens.shape[1]), PAD)
        for row, length in enumerate(lengths):
            padded[row, :, :length] = positions[row]
        return padded
