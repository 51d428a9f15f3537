"""Cutting sparse weights into lookups, each of which reads only the columns that it uses.

The plan follows the zeros of the weights and nothing else, so it is right for any weights.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from rasp_anchor.language.tables import group_rows
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import Guard, Probe
from rasp_anchor.model.forward import Network
from rasp_anchor.model.sparse.attention import CodedAttention
from rasp_anchor.model.sparse.lookup import CodedVectors, Lookup, Part, VectorTable, product

Written = tuple[
    CodedVectors, Ints, Ints
]  # a node, some of its entries, and the columns that they are added to
_NOTHING = np.zeros(0, np.intp)


class LookupPlan:
    """The forward pass of a ReLU network without normalisation, as `steps` from `inputs` to `logits`."""

    def __init__(self, network: Network, guards: Sequence[Guard]) -> None:
        self._weights, self._causal, self._guards = network.weights, network.architecture.causal, guards
        self.constant = CodedVectors(VectorTable(np.zeros((1, 0), np.float32)))
        tables = [self._weights[name] for name in ("W_E", "W_pos", "W_pos2") if name in self._weights]
        self.inputs = [CodedVectors(VectorTable(rows)) for rows in tables]
        self.steps: list[Lookup | CodedAttention] = []
        self.probes: dict[int, list[Lookup]] = {}  # by the guard's place
        self.watched: dict[CodedVectors, list[int]] = {}  # the width guards of each head
        # Residual column c is now entry `_entry[c]` of `_holders[_holder[c]]`. Holder 0 stands for zeros.
        self._holders = [self.constant]
        self._holder, self._entry = np.zeros((2, tables[0].shape[1]), np.intp)
        self._views: dict[tuple[CodedVectors, bytes], CodedVectors] = {}

        used = [np.flatnonzero(rows.any(axis=0)) for rows in tables]
        self._write(list(zip(self.inputs, used, used, strict=True)), None, stage=0)
        for block in range(network.blocks):
            prefix = f"blocks.{block}."
            self._write(self._heads(block), self._weights.get(prefix + "attn.b_O"), 2 * block + 1)
            self._write(self._mlp(prefix + "mlp."), self._weights.get(prefix + "mlp.b_out"), 2 * block + 2)
        unembed = self._weights["W_U"]
        self.logits = self._affine(unembed, self._bias("b_U", unembed.shape[1]), np.arange(unembed.shape[1]))

    def _bias(self, name: str, *shape: int) -> Array:
        return self._weights.get(name, np.zeros(shape, np.float32))

    def _lookup(
        self, parts: Sequence[Part], function: Callable[[Array], Array], width: int, scratch: int = 0
    ) -> Lookup:
        if len(parts) > 1:  # entries that are not read would multiply the combinations
            parts = [(self._view(node, entries), np.arange(len(entries))) for node, entries in parts]
        lookup = Lookup(parts or [(self.constant, _NOTHING)], function, width, scratch)
        self.steps.append(lookup)
        return lookup

    def _view(self, node: CodedVectors, entries: Ints) -> CodedVectors:
        if np.array_equal(entries, np.arange(node.table.rows.shape[1])):
            return node
        key = node, entries.tobytes()
        if key not in self._views:
            self._views[key] = self._lookup([(node, entries)], lambda rows: rows, len(entries))
        return self._views[key]

    def _read(self, columns: Ints) -> tuple[list[Part], Ints]:
        """The parts that hold `columns`, and the columns in their order. Those still zero are left out."""
        holders = self._holder[columns]
        groups = {holder: columns[holders == holder] for holder in sorted(set(holders.tolist()) - {0})}
        parts = [(self._holders[holder], self._entry[group]) for holder, group in groups.items()]
        return parts, np.concatenate([_NOTHING, *groups.values()])

    def _affine(self, matrix: Array, bias: Array, outputs: Ints) -> Lookup:
        """Some of the `outputs` of `residual @ matrix + bias`."""
        rows = np.flatnonzero(matrix.any(axis=1))
        parts, columns = self._read(rows)
        cut, bias = matrix[columns].take(outputs, axis=1), bias[outputs]
        return self._lookup(parts, lambda x: product(x, cut) + bias, len(outputs))

    def _heads(self, block: int) -> list[Written]:
        prefix = f"blocks.{block}.attn."
        written: list[Written] = []
        for head in range(len(self._weights.get(prefix + "W_Q", ()))):
            guards = [
                place
                for place, guard in enumerate(self._guards)
                if (guard.kind, guard.stage, guard.head) == ("width", 2 * block, head)
            ]
            out = self._weights[prefix + "W_O"][head]
            columns = np.flatnonzero(out.any(axis=0))
            if not len(columns) and not guards:
                continue
            maps: dict[str, tuple[Array, Array]] = {}
            for letter in "QKV":
                heads, _, width = (matrices := self._weights[f"{prefix}W_{letter}"]).shape
                maps[letter] = matrices[head], self._bias(f"{prefix}b_{letter}", heads, width)[head]
            filled = {letter: matrix.any(axis=0) | (bias != 0) for letter, (matrix, bias) in maps.items()}
            scored = np.flatnonzero(filled["Q"] & filled["K"])
            moved = np.flatnonzero(filled["V"] & out.any(axis=1))
            attention = CodedAttention(
                self._affine(*maps["Q"], scored),
                self._affine(*maps["K"], scored),
                self._affine(*maps["V"], moved),
                math.sqrt(len(filled["Q"])),
                self._causal,
            )
            self.steps.append(attention)
            self.watched[attention] = guards
            project = _times(out[moved].take(columns, axis=1))
            projected = self._lookup([(attention, np.arange(len(moved)))], project, len(columns))
            written.append((projected, np.arange(len(columns)), columns))
        return written

    def _mlp(self, prefix: str) -> list[Written]:
        """One lookup for each group of neurons that read the same holders."""
        if prefix + "W_in" not in self._weights:
            return []
        into, out = self._weights[prefix + "W_in"], self._weights[prefix + "W_out"]
        bias = self._bias(prefix + "b_in", len(out))
        reads: Bools = into != 0
        holders = np.unique(self._holder[reads.any(axis=1)])
        by_holder = np.array([reads[self._holder == holder].any(axis=0) for holder in holders], bool)
        groups, starts = group_rows(by_holder.reshape(len(holders), len(out)).T)
        written: list[Written] = []
        for group in range(len(starts)):
            neurons = np.flatnonzero(groups == group)
            writes = out[neurons]
            columns = np.flatnonzero(writes.any(axis=0))
            if len(columns):
                parts, rows = self._read(np.flatnonzero(reads.take(neurons, axis=1).any(axis=1)))
                function = _relu(
                    into[rows].take(neurons, axis=1), bias[neurons], writes.take(columns, axis=1)
                )
                lookup = self._lookup(parts, function, len(columns), len(neurons))
                written.append((lookup, np.arange(len(columns)), columns))
        return written

    def _write(self, written: Sequence[Written], bias: Array | None, stage: int) -> None:
        """Add a sublayer's outputs to the residual stream, then read the probes of the stage after it."""
        bias = np.zeros(len(self._holder), np.float32) if bias is None else bias
        writers: dict[int, tuple[int, ...]] = dict.fromkeys(np.flatnonzero(bias).tolist(), ())
        for place, (_, _, columns) in enumerate(written):
            for column in columns.tolist():
                writers[column] = (*writers.get(column, ()), place)
        alike = defaultdict(list)
        for column, places in sorted(writers.items()):
            alike[places].append(column)
        for places, listed in alike.items():
            columns = np.array(listed)
            news = [
                (node, entries[at.searchsorted(columns)])
                for node, entries, at in (written[p] for p in places)
            ]
            olds, held = self._read(columns)
            if len(news) == 1 and not olds and not bias[columns].any():
                [(holder, entries)] = news
            else:
                total = _sum(len(news), bias[columns], columns.searchsorted(held))
                holder, entries = self._lookup(news + olds, total, len(columns)), np.arange(len(columns))
            self._holder[columns], self._entry[columns] = len(self._holders), entries
            self._holders.append(holder)
        for place, guard in enumerate(self._guards):
            if guard.stage == stage:
                self.probes[place] = [self._probe(probe) for probe in guard.probes]

    def _probe(self, probe: Probe) -> Lookup:
        weights = np.zeros((len(self._holder), 1), np.float32)
        np.add.at(weights[:, 0], np.array(probe.columns, np.intp), probe.weights)
        return self._affine(weights, np.array([probe.bias], np.float32), np.arange(1))


def _times(matrix: Array) -> Callable[[Array], Array]:
    return lambda x: product(x, matrix)


def _relu(into: Array, bias: Array, out: Array) -> Callable[[Array], Array]:
    def mlp(x: Array) -> Array:
        hidden = product(x, into)
        hidden += bias
        return product(np.maximum(hidden, 0, out=hidden), out)

    return mlp


def _sum(terms: int, bias: Array, held: Ints) -> Callable[[Array], Array]:
    """Adds up `terms` vectors, the bias, and then what the entries `held` had before."""

    def add(x: Array) -> Array:
        new, old = np.split(x, [terms * len(bias)], axis=1)
        total: Array = new.reshape(len(x), terms, len(bias)).sum(axis=1) + bias
        total[:, held] += old
        return total

    return add
