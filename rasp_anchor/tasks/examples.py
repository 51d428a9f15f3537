"""`Examples`: the one view of a task's data, which training, scoring and the analysis all read."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import (
    Bools,
    Floats,
    Ints,
    Value,
    Vocabulary,
    as_objects,
    identity,
    is_set,
    show,
)

PAD = -1  # in `tokens`, past the end of an input; in `labels`, wherever a position is not scored

TokenLists = Sequence[Sequence[Value]] | NDArray[Any]


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs, their position IDs, and a label at each scored position. No axis has a place for BOS."""

    vocabulary: Vocabulary
    values: tuple[Value, ...]  # what `labels` and `outcomes` point into
    tokens: Ints  # [examples, length]: indices into the vocabulary, then PAD
    labels: Ints  # [examples, length]: indices into `values`, or PAD. A random label is one draw
    positions: Ints | None = None  # [examples, tables, length]; past an input's end they mean nothing
    outcomes: Ints | None = None  # [examples, length, outcomes]: the labels that could have been drawn
    chances: tuple[float, ...] = (1.0,)  # how likely each outcome is

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Examples":
        return replace(
            self,
            tokens=self.tokens[rows],
            labels=self.labels[rows],
            positions=None if self.positions is None else self.positions[rows],
            outcomes=None if self.outcomes is None else self.outcomes[rows],
        )

    @property
    def lengths(self) -> Ints:
        return count_tokens(self.tokens)

    @property
    def scored(self) -> Bools:
        """[examples, length]: the positions that have a label."""
        mask: Bools = self.labels != PAD
        return mask

    @property
    def last_labels(self) -> Ints:
        """[examples]: the label at each input's last position."""
        return self.labels[np.arange(len(self)), self.lengths - 1]

    def inputs(self) -> list[list[Value]]:
        """The tokens as values, as `Model.run_batch` takes them."""
        rows = as_objects(self.vocabulary.tokens)[self.tokens].tolist()
        return [row[:length] for row, length in zip(rows, self.lengths.tolist(), strict=True)]

    def position_ids(self) -> list[PositionIds] | None:
        """The position IDs, as `Model.run_batch` takes them."""
        if self.positions is None:
            return None
        rows = zip(self.positions, self.lengths.tolist(), strict=True)
        return [tables[:, :length].tolist() for tables, length in rows]

    def answers(self) -> list[list[Value]]:
        """Each example's labels as values, one for each scored position."""
        values = as_objects(self.values)
        return [values[row[row != PAD]].tolist() for row in self.labels]

    def distribution(self) -> Floats:
        """[scored positions, values]: the probability of each label, in the order of `labels[scored]`."""
        outcomes = self.labels[:, :, None] if self.outcomes is None else self.outcomes
        possible = outcomes[self.scored]
        rows = np.arange(len(possible))
        table = np.zeros((len(possible), len(self.values)))
        for outcome, chance in enumerate(self.chances):
            table[rows, possible[:, outcome]] += chance
        return table

    def outcomes_with_chances(self) -> tuple[Ints, Floats]:
        """Two arrays of [scored positions, outcomes]: the labels that could be drawn, and their chances.

        Where several outcomes are one label, the first has the chance of them all and the others none.
        """
        outcomes = (self.labels[:, :, None] if self.outcomes is None else self.outcomes)[self.scored]
        is_same = outcomes[:, :, None] == outcomes[:, None]
        is_first = is_same.argmax(axis=2) == np.arange(outcomes.shape[1])
        return outcomes, np.where(is_first, is_same @ np.array(self.chances), 0)

    def spellings(self) -> list[tuple[int, ...]]:
        """The inputs, in a form that compares between sets with one vocabulary."""
        rows = zip(self.tokens.tolist(), self.lengths.tolist(), strict=True)
        return [tuple(row[:length]) for row, length in rows]

    def scored_at(self, kept: Bools) -> "Examples":
        """The same examples with labels only where `kept`, an [examples, length] mask, is true."""
        return replace(self, labels=np.where(kept, self.labels, PAD))

    def scored_at_last(self) -> "Examples":
        return self.scored_at(last_positions(self.tokens))

    def renumbered(self, known: "Labels") -> "Examples":
        """The same examples with their labels numbered by `known`, which learns those that it lacks."""
        codes = np.append(known.codes(self.values), PAD)  # PAD, as an index, picks the last entry
        return replace(
            self,
            values=tuple(known.values),
            labels=codes[self.labels],
            outcomes=None if self.outcomes is None else codes[self.outcomes],
        )

    def cut(self, length: int) -> "Examples":
        """The first `length` positions of each example."""
        return replace(
            self,
            tokens=self.tokens[:, :length],
            labels=self.labels[:, :length],
            positions=None if self.positions is None else self.positions[:, :, :length],
            outcomes=None if self.outcomes is None else self.outcomes[:, :length],
        )

    def widened(self, length: int) -> "Examples":
        """The same examples, padded to at least `length`."""
        return replace(
            self,
            tokens=widen(self.tokens, length),
            labels=widen(self.labels, length),
            positions=None if self.positions is None else widen(self.positions, length),
            outcomes=None if self.outcomes is None else widen(self.outcomes, length, axis=1),
        )


class Labels:
    """Numbers labels, adding new ones at the end. Floats that differ only by rounding are one label.

    So are sets with the same members, in whatever order they hold them.
    """

    def __init__(self, values: Iterable[Value] = ()) -> None:
        self.values: list[Value] = []
        self._codes: dict[Hashable, int] = {}
        self.codes(values)

    def codes(self, values: Iterable[Value]) -> Ints:
        return np.array([self._code(value) for value in values], int)

    def _code(self, value: Value) -> int:
        key = _key_of(value)
        if key not in self._codes:
            self._codes[key] = len(self.values)
            self.values.append(value)
        return self._codes[key]


def _key_of(label: Value) -> Hashable:
    if is_set(label):
        return frozenset, frozenset(map(_key_of, label))
    # Adding 0.0 turns -0.0 into 0.0.
    key: Hashable = identity(float(show(label)) + 0.0 if isinstance(label, float) else label)
    return key


def count_tokens(tokens: Ints) -> Ints:
    lengths: Ints = np.count_nonzero(tokens != PAD, axis=1)
    return lengths


def last_positions(tokens: Ints) -> Bools:
    """[examples, length]: true at each input's last token."""
    mask: Bools = np.arange(tokens.shape[1]) == count_tokens(tokens)[:, None] - 1
    return mask


def by_length(tokens: Ints) -> Iterator[tuple[int, Ints]]:
    """Each length that occurs in padded rows, and the rows that have it."""
    lengths = count_tokens(tokens)
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        yield length, np.flatnonzero(lengths == length)


def pad(vocabulary: Vocabulary, inputs: TokenLists) -> Ints:
    """Inputs of any lengths as one array of indices into the vocabulary."""
    if isinstance(inputs, np.ndarray) and inputs.ndim == 2:
        return vocabulary.indices(inputs)
    lengths = np.array([len(row) for row in inputs])
    tokens = np.full((len(inputs), lengths.max()), PAD)
    is_token = np.arange(tokens.shape[1]) < lengths[:, None]
    flat = [token for row in inputs for token in row]
    tokens[is_token] = vocabulary.indices([flat])[0]
    return tokens


def widen(array: Ints, length: int, axis: int = -1) -> Ints:
    """`array` with one axis padded to at least `length`."""
    missing = length - array.shape[axis]
    if missing <= 0:
        return array
    margins = [(0, 0)] * array.ndim
    margins[axis] = (0, missing)
    return np.pad(array, margins, constant_values=PAD)


def stack(arrays: Sequence[Ints]) -> Ints:
    """Padded arrays, one under the other."""
    longest = max(array.shape[-1] for array in arrays)
    return np.concatenate([widen(array, longest) for array in arrays])


def joined(first: Examples, second: Examples) -> Examples:
    """Both sets of examples, whose labels are numbered alike. Random labels stay so if both have them."""
    longest = max(first.tokens.shape[1], second.tokens.shape[1])
    first, second = first.widened(longest), second.widened(longest)

    def both(name: str) -> Any:
        arrays = getattr(first, name), getattr(second, name)
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    outcomes = both("outcomes")
    values = max(first.values, second.values, key=len)
    chances = (1.0,) if outcomes is None else first.chances
    return Examples(
        first.vocabulary, values, both("tokens"), both("labels"), both("positions"), outcomes, chances
    )


def distinct(examples: Examples) -> Examples:
    """Each input once, in the order in which they first come."""
    return examples[first_of_each(examples.tokens)]


def is_every_input(drawn: Examples) -> bool:
    """Whether a sampler has hardly any inputs but these: whether none came only once (Good and Turing)."""
    return bool(np.unique(drawn.tokens, axis=0, return_counts=True)[1].min() > 1)


def first_of_each(rows: Ints) -> Ints:
    """In order, the numbers of the rows that no earlier row equals."""
    whole_rows = np.ascontiguousarray(rows).view(np.dtype((np.void, rows.itemsize * rows.shape[1])))
    return np.sort(np.unique(whole_rows, return_index=True)[1])
