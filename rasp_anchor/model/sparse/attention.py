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
_HISTOGRAM_GAIN = 32  # multiplications in a matrix product that take as long as looking up one score
_NARROW = 4  # values of at most this many columns are averaged for all queries at once

WidthWatch = tuple[Guard, Sequence[Floats], Bools]  # a width guard, its readings, and where to mark failures


class CodedAttention(CodedVectors):
    """The mixture of values at each position. It shares the values' table, and adds new mixtures to it."""

    def __init__(
        self, queries: CodedVectors, keys: CodedVectors, values: CodedVectors, scale: float, causal: bool
    ) -> None:
        super().__init__(values.table)
        self.queries = queries
        self.keys = keys
        self.values = values
        self.scale = np.float32(scale)
        self.causal = causal
        self._scores: Array = np.empty((0, 0), np.float32)
        self._scored = (0, 0)  # how many queries and keys `_scores` covers

    @property
    def nbytes(self) -> int:
        return self._scores.nbytes

    def run(self, codes: Codes, watches: Sequence[WidthWatch]) -> Ints:
        """The head's codes, from those of its inputs. It works through a few query positions at a time."""
        queries = codes[self.queries]
        keys = codes[self.keys]
        values = codes[self.values]
        length = len(keys)
        batch = max(queries.shape[1], keys.shape[1], values.shape[1])
        has_table = self._tabulate()
        if has_table and not watches and (counted := self._count(queries, keys, values)) is not None:
            return shared(counted)
        score = self._look_up if has_table else self._multiply
        mixed = np.empty((length, batch), np.intp)
        step = max(1, _SCORES_AT_ONCE // mixed.size)
        for start in range(0, length, step):
            stop = min(start + step, length)
            visible = stop if self.causal else length
            scores = score(queries[start:stop], keys[:visible])
            if self.causal and stop - start > 1:
                scores[~np.tri(stop - start, visible, start, bool)] = -np.inf
            for guard, readings, failed in watches:
                after_bos = scores if start else scores[1:]
                failed |= too_wide(guard, [reading[:visible] for reading in readings], after_bos)
            mixed[start:stop] = self._mix(scores, values[:visible])
        return shared(mixed)

    def _tabulate(self) -> bool:
        """Score every query seen so far against every key, unless there are too many pairs."""
        query_count = self.queries.table.size
        key_count = self.keys.table.size
        if query_count * key_count > _MOST_SCORES:
            return False
        if (query_count, key_count) == self._scored:
            return True

        queries = self.queries.table.rows[:query_count]
        keys = self.keys.table.rows[:key_count]
        old_queries, old_keys = self._scored
        self._scores = with_room(self._scores, (query_count, key_count))
        new_rows = _dot_products(queries[old_queries:], keys)
        self._scores[old_queries:query_count, :key_count] = new_rows / self.scale
        new_columns = _dot_products(queries[:old_queries], keys[old_keys:])
        self._scores[:old_queries, old_keys:key_count] = new_columns / self.scale
        self._scored = query_count, key_count
        return True

    def _count(self, queries: Ints, keys: Ints, values: Ints) -> Ints | None:
        """The codes of a head that only counts, from each input's histogram of keys. None for any other head.

        In such a head no key scores more than the first position, and only that has a value.
        """
        length, batch = keys.shape
        query_count, key_count = self._scored
        if self.causal or values.shape[1] > 1 or query_count * key_count > _HISTOGRAM_GAIN * length**2:
            return None
        if self.table.rows[values[1:, 0]].any() or (keys[0] != keys[0, 0]).any():
            return None
        scores = self._scores[:query_count, :key_count]
        behind = scores[:, keys[0, 0], None] - scores
        if (behind < 0).any():
            return None

        inputs = np.arange(batch)
        histograms = np.bincount((keys + inputs * key_count).ravel(), minlength=batch * key_count)
        histograms = histograms.reshape(batch, key_count).astype(np.float32)
        # Summed in float64 and then rounded, equal totals are equal whichever keys they come from.
        totals = (histograms @ np.exp(-behind.T, dtype=np.float64)).astype(np.float32)
        own_totals = totals.take(queries + inputs * query_count).reshape(-1, 1)
        return self.table.add(self.table.rows[values[0, 0]] / own_totals).reshape(length, -1)

    def _look_up(self, queries: Ints, keys: Ints) -> Array:
        """[queries, keys, batch]."""
        row_starts = queries[:, None] * np.intp(self._scores.shape[1])
        return self._scores.take(row_starts + keys, mode="wrap")  # this mode skips the check of bounds

    def _multiply(self, queries: Ints, keys: Ints) -> Array:
        """The same scores without a table."""
        asking = self.queries.table.rows[queries]
        columns = [np.einsum("qbw,bw->qb", asking, self.keys.table.rows[key]) for key in keys]
        return np.asarray(np.stack(columns, axis=1) / self.scale)

    def _mix(self, scores: Array, values: Ints) -> Ints:
        """The code of softmax(scores) @ values, as [queries, batch]."""
        scores -= scores.max(axis=1, keepdims=True)
        attended = scores > -_NEGLIGIBLE
        keys_attended = attended.view(np.uint8).sum(axis=1, dtype=np.min_scalar_type(len(values)))
        is_mixture = keys_attended != 1
        has_mixtures = is_mixture.any()
        if has_mixtures and self.table.rows.shape[1] <= _NARROW:
            return self._average_all(scores, values)

        codes = self._copied(attended, values)
        if has_mixtures:
            batch = codes.shape[1]
            queries, inputs = np.nonzero(np.broadcast_to(is_mixture, codes.shape))
            their_scores = np.broadcast_to(scores, (*scores.shape[:2], batch))[queries, :, inputs]
            their_values = np.broadcast_to(values, (len(values), batch))[:, inputs]
            codes[queries, inputs] = self.table.add(self._means(np.exp(their_scores.T), their_values))
        return codes

    def _average_all(self, scores: Array, values: Ints) -> Ints:
        """Ordinary attention for every query, which is quickest if the values are narrow."""
        weights = np.exp(scores, out=scores)
        by_dimension = np.ascontiguousarray(self.table.rows.T[:, : self.table.size])
        vectors = by_dimension.take(values, axis=1)
        means = np.einsum("qkb,wkb->qbw", weights, vectors) / weights.sum(axis=1)[..., None]
        queries, batch, width = means.shape
        return self.table.add(means.reshape(queries * batch, width)).reshape(queries, batch)

    def _copied(self, attended: Bools, values: Ints) -> Ints:
        """The attended value's code, where a query attends to one key. Elsewhere it means nothing."""
        if attended.shape[2] == 1:  # every input has the same pattern
            return np.asarray(values[attended[:, :, 0].argmax(axis=1)])
        small = values.astype(np.min_scalar_type(self.table.size))
        sum_of_attended = (attended.view(np.uint8) * small).sum(axis=1, dtype=small.dtype)
        return np.asarray(sum_of_attended.astype(np.intp))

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
    if len(queries) and len(keys) and np.count_nonzero(keys[-1]) < np.count_nonzero(queries[-1]):
        return product(keys, queries.T).T
    return product(queries, keys.T)
