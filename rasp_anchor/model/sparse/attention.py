"""One attention head on coded vectors: its scores come from a table, and a plain copy moves only a code."""

from collections.abc import Sequence

import numpy as np

from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import Guard
from rasp_anchor.model.sparse.guards import too_wide
from rasp_anchor.model.sparse.lookup import CodedVectors, Codes, product, shared, with_room

_NEGLIGIBLE = 104  # exp(-104) is 0 in float32
_SCORES_AT_ONCE = 1 << 17  # so that they stay in the processor's cache
_MOST_SCORES = 1 << 24
_NARROW = 4  # values of at most this many columns are averaged for all queries at once

WidthWatch = tuple[Guard, Sequence[Floats], Bools]  # a width guard, its readings, and where to mark failures


class CodedAttention(CodedVectors):
    """The mixture of values at each position. It shares the values' table, and adds new mixtures to it."""

    def __init__(
        self, queries: CodedVectors, keys: CodedVectors, values: CodedVectors, scale: float, causal: bool
    ) -> None:
        super().__init__(values.table)
        self.queries, self.keys, self.values = queries, keys, values
        self.scale, self.causal = np.float32(scale), causal
        self._scores: Array = np.empty((0, 0), np.float32)
        self._scored = (0, 0)  # how many queries and keys `_scores` covers

    @property
    def nbytes(self) -> int:
        return self._scores.nbytes

    def run(self, codes: Codes, watches: Sequence[WidthWatch]) -> Ints:
        queries, keys, values = codes[self.queries], codes[self.keys], codes[self.values]
        length, batch = len(keys), max(queries.shape[1], keys.shape[1])
        tabulated = self._tabulate()
        mixed = np.empty((length, max(batch, values.shape[1])), np.intp)
        step = max(1, _SCORES_AT_ONCE // mixed.size)
        for start in range(0, length, step):
            stop = min(start + step, length)
            visible = stop if self.causal else length
            scores = (self._look_up if tabulated else self._multiply)(queries[start:stop], keys[:visible])
            if self.causal and stop - start > 1:
                scores[~np.tri(stop - start, visible, start, bool)] = -np.inf
            for guard, readings, failed in watches:
                after_bos = scores if start else scores[1:]
                failed |= too_wide(guard, [reading[:visible] for reading in readings], after_bos)
            mixed[start:stop] = self._mix(scores, values[:visible])
        return shared(mixed)

    def _tabulate(self) -> bool:
        """Score every query seen so far against every key, unless there are too many pairs."""
        sizes = self.queries.table.size, self.keys.table.size
        if sizes[0] * sizes[1] > _MOST_SCORES:
            return False
        if sizes != self._scored:
            queries, keys = self.queries.table.rows[: sizes[0]], self.keys.table.rows[: sizes[1]]
            rows, columns = self._scored
            self._scores = with_room(self._scores, sizes)
            self._scores[rows : sizes[0], : sizes[1]] = _dot_products(queries[rows:], keys) / self.scale
            self._scores[:rows, columns : sizes[1]] = (
                _dot_products(queries[:rows], keys[columns:]) / self.scale
            )
            self._scored = sizes
        return True

    def _look_up(self, queries: Ints, keys: Ints) -> Array:
        """[queries, keys, batch]."""
        return self._scores.take(queries[:, None] * np.intp(self._scores.shape[1]) + keys, mode="wrap")

    def _multiply(self, queries: Ints, keys: Ints) -> Array:
        asking = self.queries.table.rows[queries]
        columns = [np.einsum("qbw,bw->qb", asking, self.keys.table.rows[key]) for key in keys]
        return np.asarray(np.stack(columns, axis=1) / self.scale)

    def _mix(self, scores: Array, values: Ints) -> Ints:
        """The code of softmax(scores) @ values, as [queries, batch]."""
        scores -= scores.max(axis=1, keepdims=True)
        attended = scores > -_NEGLIGIBLE
        mixing = attended.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(len(values))) != 1
        several = mixing.any()
        if several and self.table.rows.shape[1] <= _NARROW:
            weights = np.exp(scores, out=scores)
            vectors = np.ascontiguousarray(self.table.rows.T[:, : self.table.size]).take(values, axis=1)
            means = np.einsum("qkb,wkb->qbw", weights, vectors) / weights.sum(axis=1)[..., None]
            rows, batch, width = means.shape
            return self.table.add(means.reshape(rows * batch, width)).reshape(rows, batch)
        if scores.shape[2] == 1:
            codes: Ints = values[attended[:, :, 0].argmax(axis=1)]
        else:  # the sum is the one attended code wherever that matters
            small = values.astype(np.min_scalar_type(self.table.size))
            codes = (attended.view(np.uint8) * small).sum(axis=1, dtype=small.dtype).astype(np.intp)
        if several:
            queries, inputs = np.nonzero(np.broadcast_to(mixing, codes.shape))
            rows_of_scores = np.broadcast_to(scores, (*scores.shape[:2], codes.shape[1]))[queries, :, inputs]
            sources = np.broadcast_to(values, (len(values), codes.shape[1]))[:, inputs]
            codes[queries, inputs] = self.table.add(self._means(np.exp(rows_of_scores.T), sources))
        return codes

    def _means(self, weights: Array, values: Ints) -> Array:
        """Weighted means over the first axis of two [keys, rows] arrays."""
        totals = np.zeros((weights.shape[1], self.table.rows.shape[1]), np.float32)
        for weight, value in zip(weights, values, strict=True):
            rows = np.flatnonzero(weight)
            totals[rows] += weight[rows, None] * self.table.rows[value[rows]]
        means: Array = totals / weights.sum(axis=0)[:, None]
        return means


def _dot_products(queries: Array, keys: Array) -> Array:
    """One side is often one-hot, and `product` wants that on the left."""
    if not len(queries) or not len(keys) or np.count_nonzero(queries[-1]) <= np.count_nonzero(keys[-1]):
        return product(queries, keys.T)
    return product(keys, queries.T).T
