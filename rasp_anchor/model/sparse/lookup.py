"""Vectors held as numbers, and functions of them that are computed once for each distinct input.

In a compiled model a group of columns takes few distinct values, however many inputs run. So a `CodedVectors`
keeps those values in a table, and a batch is only an array of codes, [positions, batch]. Its last axis has
size 1 wherever all inputs agree.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rasp_anchor.language.values import Ints
from rasp_anchor.model.architecture import Array

_MOST_CELLS = 1 << 21  # combinations of inputs that one lookup remembers
_MOST_AXES = 16  # a lookup with more parts remembers no combinations
_FLOATS_AT_ONCE = 1 << 19
_GATHER_COST = 32  # multiplications in a matrix product that take as long as adding one gathered number


def product(left: Array, right: Array) -> Array:
    """`left @ right`. Where `left` is nearly one-hot, that is a sum of a few rows of `right`."""
    if min(right.shape) <= _GATHER_COST:
        return left @ right
    filled = left != 0
    if np.count_nonzero(filled) * _GATHER_COST >= left.size:
        return left @ right
    rows, columns = np.divmod(np.flatnonzero(filled), left.shape[1])
    rank_in_row = np.arange(len(rows)) - rows.searchsorted(rows)  # 0 for the first of each row, and so on
    if len(rows) > len(right):  # rows are gathered often enough to pay for a copy
        right = np.ascontiguousarray(right)
    total = np.zeros((len(left), right.shape[1]), np.float32)
    for rank in range(rank_in_row.max(initial=-1) + 1):
        row = rows[rank_in_row == rank]
        column = columns[rank_in_row == rank]
        targets = slice(None) if len(row) == len(left) else row  # a slice is faster
        total[targets] += left[row, column, None] * right[column]
    return total


def with_room(array: Array, shape: tuple[int, int]) -> Array:
    """`array`, or if it is smaller than `shape` a copy with room to grow further."""
    room = [
        held if held >= wanted else wanted * 3 // 2 for held, wanted in zip(array.shape, shape, strict=True)
    ]
    if tuple(room) == array.shape:
        return array
    larger = np.empty(room, np.float32)
    larger[: array.shape[0], : array.shape[1]] = array
    return larger


def _distinct(numbers: Ints) -> Ints:
    """Several times faster than `np.unique`, which hashes."""
    ordered = np.sort(numbers)
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    return ordered.compress(is_new)


def _distinct_rows(words: Ints) -> tuple[Ints, Ints]:
    """Some of the rows of a matrix of 32-bit words, and for every row which of those equals it."""
    every = np.arange(len(words))
    if len(words) < 64 or not words.shape[1]:  # too few to be worth it: each row stands for itself
        return every, every
    hashes = words[:, 0]
    if words.shape[1] > 1:
        multipliers = np.random.default_rng(0).integers(1 << 63, size=words.shape[1])
        hashes = np.einsum("rw,w->r", words, multipliers)
    distinct = _distinct(hashes)
    places = distinct.searchsorted(hashes)
    chosen = np.empty(len(distinct), np.intp)
    chosen[places] = every
    if words.shape[1] > 1 and (words[chosen[places]] != words).any():  # two rows share a hash
        return every, every
    return chosen, places


class VectorTable:
    """Vectors, numbered as they are first seen."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows  # those from `size` on are spare
        self.size = len(rows)
        self._codes: dict[bytes, int] = {}

    @classmethod
    def empty(cls, width: int) -> "VectorTable":
        return cls(np.empty((0, width), np.float32))

    @property
    def nbytes(self) -> int:
        """About: each vector is held as a row and as a key, and has an entry in a dict."""
        return len(self._codes) * (8 * int(self.rows.shape[1]) + 100)

    def add(self, vectors: Array) -> Ints:
        """The code of each vector."""
        vectors = np.add(vectors, np.float32(0), order="C")  # -0.0 becomes 0.0
        chosen, places = _distinct_rows(vectors.view(np.uint32))
        known = self._codes
        codes = np.array([known.setdefault(vectors[row].tobytes(), len(known)) for row in chosen.tolist()])
        self.size = len(known)
        self.rows = with_room(self.rows, (self.size, vectors.shape[1]))
        self.rows[codes] = vectors[chosen]
        return codes.take(places)


class CodedVectors:
    """One vector at each position of each input. An input is given its codes; subclasses compute theirs."""

    def __init__(self, table: VectorTable) -> None:
        self.table = table

    @property
    def nbytes(self) -> int:
        """The memory that grows with the inputs seen."""
        return self.table.nbytes


Codes = Mapping[CodedVectors, Ints]
Part = tuple[CodedVectors, Ints]  # some entries of a node's vector


class Lookup(CodedVectors):
    """`function` of the parts laid side by side. It works on rows, and needs `scratch` floats for each."""

    def __init__(
        self, parts: Sequence[Part], function: Callable[[Array], Array], width: int, scratch: int = 0
    ) -> None:
        super().__init__(VectorTable.empty(width))
        self.parts = parts
        self.function = function
        input_width = sum(len(entries) for _, entries in parts)
        self._at_once = max(1, _FLOATS_AT_ONCE // max(1, width, scratch, input_width))
        # The result's code for each combination of the parts' codes, with an axis a part; -1 if unseen.
        self._known: Ints = np.empty((0,) * min(len(parts), _MOST_AXES), np.intp)

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + self._known.nbytes

    def run(self, codes: Codes) -> Ints:
        """This lookup's codes, from those of its parts."""
        inputs = [codes[node] for node, _ in self.parts]
        sizes = tuple(node.table.size for node, _ in self.parts)
        if len(sizes) == self._known.ndim and math.prod(sizes) <= _MOST_CELLS:
            return shared(self._recall(inputs, sizes))

        # There are too many combinations to remember, so compute those that this batch has.
        stacked = np.stack(np.broadcast_arrays(*inputs), axis=-1)
        combinations = stacked.reshape(-1, len(inputs)).astype(np.uint32)
        chosen, places = _distinct_rows(combinations)
        results = self._compute(list(combinations[chosen].T))
        return shared(results.take(places).reshape(stacked.shape[:2]))

    def _recall(self, inputs: list[Ints], sizes: tuple[int, ...]) -> Ints:
        """Look each combination up, after computing those that are new."""
        if sizes != self._known.shape:  # a part's table has grown
            smaller = self._known
            self._known = np.full(sizes, -1, np.intp)
            self._known[tuple(map(slice, smaller.shape))] = smaller
        cells = inputs[0]
        for more, size in zip(inputs[1:], sizes[1:], strict=True):
            cells = cells * size + more
        found = self._known.take(cells)
        if found.min() < 0:
            unseen = _distinct(cells[found < 0])
            self._known.put(unseen, self._compute(np.unravel_index(unseen, sizes)))
            found = self._known.take(cells)
        return found

    def _compute(self, inputs: Sequence[Ints]) -> Ints:
        """Apply the function to combinations of codes, one array a part. Gives the results' codes."""
        found = []
        for start in range(0, len(inputs[0]), self._at_once):
            pieces = []
            for (node, entries), part_codes in zip(self.parts, inputs, strict=True):
                vectors = node.table.rows[part_codes[start : start + self._at_once]]
                pieces.append(vectors.take(entries, axis=1))
            results = self.function(np.concatenate(pieces, axis=1))
            found.append(self.table.add(results))
        return np.concatenate(found)


def shared(codes: Ints) -> Ints:
    """One column of codes if all inputs have the same, so that what follows is computed once."""
    first = codes[:, :1]
    # The last position is tested first, since it usually settles the matter.
    all_agree = codes.shape[1] > 1 and (codes[-1] == first[-1]).all() and (codes == first).all()
    return first if all_agree else codes
