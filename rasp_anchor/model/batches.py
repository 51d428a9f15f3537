"""Inputs in a model's own numbering, and cutting them into batches that one forward pass can take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Bools, Ints, Value
from rasp_anchor.model.model import Model

Rows = slice | Ints  # some of the inputs; a slice saves a copy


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
        """The positions that `at` names, as [inputs, longest]. A negative one counts from an input's end."""
        present: Bools = np.arange(longest) < self.lengths[:, None]
        if at is None:
            return present
        chosen = _as_array(at)
        if chosen.dtype == bool and chosen.shape in (present.shape, present.shape[1:]):
            present &= chosen
            return present
        if chosen.dtype.kind not in "iu" or chosen.ndim > 1:
            raise RaspAnchorError(
                "Cannot read `at`. Give a position, a list of positions, "
                f"or booleans of shape {present.shape}."
            )
        places = chosen.reshape(1, -1) + np.where(chosen < 0, self.lengths[:, None], 0)
        if (places < 0).any() or (places >= self.lengths[:, None]).any():
            raise RaspAnchorError(
                f"`at` is {at!r}, but the shortest input has {self.lengths.min()} tokens. "
                "Positions count from 0, without BOS."
            )
        mask = np.zeros_like(present)
        np.put_along_axis(mask, places, True, axis=1)
        return mask


def _as_array(at: ArrayLike) -> Any:
    try:
        return np.asarray(at)
    except ValueError:  # ragged
        return np.empty(0, object)
