"""Inputs in a model's own numbering, and cutting them into batches that one forward pass can take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Bools, Ints, Value
from rasp_anchor.model.model import Model

Rows = slice | Ints  # some of the inputs; a slice saves a copy


class Places(NamedTuple):
    """Some positions of some inputs. The three arrays have an entry for each."""

    rows: Ints
    positions: Ints
    from_end: Bools  # whether it was named by a negative number


@dataclass(frozen=True, eq=False)
class Encoded:
    """Inputs of any lengths. The arrays start with BOS if the model has one, and padding is never read."""

    ids: Ints  # [inputs, BOS + longest]
    lengths: Ints  # [inputs], without BOS
    positions: Ints | None = None  # [inputs, tables, BOS + longest]: rows of the position tables

    @classmethod
    def of(
        cls, model: Model, inputs: Sequence[Sequence[Value]], positions: Sequence[PositionIds] | None = None
    ) -> "Encoded":
        if len(inputs) == 0:
            raise RaspAnchorError("There are no inputs. Give a list of inputs, each a list of tokens.")
        groups = model.rows_by_length(inputs, positions)
        bos = int(model.architecture.bos)
        tables = len(model.architecture.position_ids)
        ids = np.zeros((len(inputs), bos + max(groups)), np.intp)
        table_rows = np.zeros((len(inputs), tables, bos + max(groups)), np.intp)
        lengths = np.zeros(len(inputs), np.intp)
        for length, rows in groups.items():
            lengths[rows] = length
            alike = inputs if len(groups) == 1 else [inputs[row] for row in rows]
            ids[rows, : bos + length] = model.encode_batch(alike)
            assigned = None if positions is None else [positions[row] for row in rows]
            encoded = model.encode_positions(assigned, length)
            if encoded is not None:
                table_rows[rows, :, : bos + length] = encoded
        return cls(ids, lengths, table_rows if tables else None)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows) -> "Encoded":
        positions = None if self.positions is None else self.positions[rows]
        return Encoded(self.ids[rows], self.lengths[rows], positions)

    def batches(self, tokens_at_once: int) -> Iterator[tuple[Rows, int]]:
        """The rows of each batch, and the length that they share."""
        distinct = np.unique(self.lengths).tolist()
        for length in distinct:
            rows = np.flatnonzero(self.lengths == length)
            size = max(1, tokens_at_once // length)
            for start in range(0, len(rows), size):
                batch = slice(start, start + size)
                yield (batch if len(distinct) == 1 else rows[batch]), length

    def mask(self, at: ArrayLike | None, longest: int) -> Bools:
        """The positions that `at` names, as [inputs, longest]."""
        mask = np.zeros((len(self), longest), bool)
        places = self.places(at, longest)
        mask[places.rows, places.positions] = True
        return mask

    def places(self, at: ArrayLike | None, longest: int) -> Places:
        """The positions that `at` names, input by input, and for each input in the order of `at`."""
        present: Bools = np.arange(longest) < self.lengths[:, None]
        chosen = present if at is None else _as_array(at)
        if chosen.dtype == bool and chosen.shape in (present.shape, present.shape[1:]):
            rows, positions = np.nonzero(present & chosen)
            return Places(rows, positions, np.zeros(len(rows), bool))
        if chosen.dtype.kind not in "iu" or chosen.ndim > 1:
            raise RaspAnchorError(
                "Cannot read `at`. Give a position, a list of positions, "
                f"or booleans of shape {present.shape}."
            )
        rows = np.arange(len(self)).repeat(chosen.size)
        given = np.tile(chosen.astype(np.intp), len(self))
        positions = np.where(given < 0, self.lengths[rows] + given, given)
        if (positions < 0).any() or (positions >= self.lengths[rows]).any():
            raise RaspAnchorError(
                f"`at` is {at!r}, but the shortest input has {self.lengths.min()} tokens. "
                "Positions count from 0, without BOS."
            )
        return Places(rows, positions, given < 0)


def _as_array(at: ArrayLike) -> Any:
    try:
        return np.asarray(at)
    except ValueError:  # ragged
        return np.empty(0, object)
