"""Cutting sparse weights into lookups, each of which reads only the columns that it uses.

The plan follows the zeros of the weights and nothing else, so it is right for any weights.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class _HeadMap:
    """The weights that make one head's queries, keys or values."""

    matrix: Array
    bias: Array

    @property
    def filled(self) -> Bools:
        """The dimensions that are not always 0."""
        return np.asarray(self.matrix.any(axis=0) | (self.bias != 0))


class LookupPlan:
    """The forward pass of a ReLU network without normalisation, as `steps` from `inputs` to `logits`."""

    def __init__(self, network: Network, guards: Sequence[Guard]) -> None:
        self._weights = network.weights
        self._causal = network.architecture.causal
        self._guards = guards
        self.constant = CodedVectors(VectorTable(np.zeros((1, 0), np.float32)))
        tables = [self._weights[name] for name in ("W_E", "W_pos", "W_pos2") if name in self._weights]
        self.inputs = [CodedVectors(VectorTable(rows)) for rows in tables]
        self.steps: list[Lookup | CodedAttention] = []
        self.probes: dict[int, list[Lookup]] = {}  # by the guard's place
        self.watched: dict[CodedVectors, list[int]] = {}  # the width guards of each head
        # Residual column c is now entry `_entry[c]` of `_holders[_holder[c]]`. Holder 0 stands for zeros.
        self._holders = [self.constant]
        self._holder = np.zeros(tables[0].shape[1], np.intp)
        self._entry = np.zeros_like(self._holder)
        self._views: dict[tuple[CodedVectors, bytes], CodedVectors] = {}

        used = [np.flatnonzero(rows.any(axis=0)) for rows in tables]
        self._write(list(zip(self.inputs, used, used, strict=True)), None, stage=0)
        for block in range(network.blocks):
            prefix = f"blocks.{block}."
            from_heads = self._heads(block)
            self._write(from_heads, self._weights.get(prefix + "attn.b_O"), stage=2 * block + 1)
            from_neurons = self._mlp(prefix + "mlp.")
            self._write(from_neurons, self._weights.get(prefix + "mlp.b_out"), stage=2 * block + 2)
        unembed = self._weights["W_U"]
        logit_count = unembed.shape[1]
        self.logits = self._affine(unembed, self._bias("b_U", logit_count), np.arange(logit_count))

    def _bias(self, name: str, *shape: int) -> Array:
        return self._weights.get(name, np.zeros(shape, np.float32))

    def _lookup(
        self, parts: Sequence[Part], function: Callable[[Array], Array], width: int, scratch: int = 0
    ) -> Lookup:
        """Add a step that applies `function` to the parts."""
        if len(parts) > 1:  # entries that are not read would multiply the combinations
            parts = [(self._view(node, entries), np.arange(len(entries))) for node, entries in parts]
        lookup = Lookup(parts or [(self.constant, _NOTHING)], function, width, scratch)
        self.steps.append(lookup)
        return lookup

    def _view(self, node: CodedVectors, entries: Ints) -> CodedVectors:
        """Some entries of a node's vector, with codes of their own, of which there may be far fewer."""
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
        cut_matrix = matrix[columns].take(outputs, axis=1)
        cut_bias = bias[outputs]
        return self._lookup(parts, lambda x: product(x, cut_matrix) + cut_bias, len(outputs))

    def _heads(self, block: int) -> list[Written]:
        """The steps of one attention layer. Gives what its heads add to the stream."""
        prefix = f"blocks.{block}.attn."
        written: list[Written] = []
        for head, out in enumerate(self._weights.get(prefix + "W_O", ())):
            guards = [
                place
                for place, guard in enumerate(self._guards)
                if guard.kind == "width" and guard.stage == 2 * block and guard.head == head
            ]
            columns = np.flatnonzero(out.any(axis=0))
            if not len(columns) and not guards:
                continue

            # Heads are padded to one width, so keep only the dimensions that can have an effect.
            query, key, value = (self._projection(prefix, letter, head) for letter in "QKV")
            scored = np.flatnonzero(query.filled & key.filled)
            moved = np.flatnonzero(value.filled & out.any(axis=1))
            attention = CodedAttention(
                self._affine(query.matrix, query.bias, scored),
                self._affine(key.matrix, key.bias, scored),
                self._affine(value.matrix, value.bias, moved),
                scale=math.sqrt(len(query.bias)),
                causal=self._causal,
            )
            self.steps.append(attention)
            self.watched[attention] = guards

            project = _times(out[moved].take(columns, axis=1))
            projected = self._lookup([(attention, np.arange(len(moved)))], project, len(columns))
            written.append((projected, np.arange(len(columns)), columns))
        return written

    def _projection(self, prefix: str, letter: str, head: int) -> _HeadMap:
        matrices = self._weights[f"{prefix}W_{letter}"]
        heads, _, width = matrices.shape
        return _HeadMap(matrices[head], self._bias(f"{prefix}b_{letter}", heads, width)[head])

    def _mlp(self, prefix: str) -> list[Written]:
        """One lookup for each group of neurons that read the same holders."""
        if prefix + "W_in" not in self._weights:
            return []
        into = self._weights[prefix + "W_in"]
        out = self._weights[prefix + "W_out"]
        bias = self._bias(prefix + "b_in", len(out))

        reads: Bools = into != 0  # [columns, neurons]
        holders = np.unique(self._holder[reads.any(axis=1)])
        reads_holder = np.zeros((len(out), len(holders)), bool)
        for place, holder in enumerate(holders):
            reads_holder[:, place] = reads[self._holder == holder].any(axis=0)
        group_of_neuron, first_neurons = group_rows(reads_holder)

        written: list[Written] = []
        for group in range(len(first_neurons)):
            neurons = np.flatnonzero(group_of_neuron == group)
            writes = out[neurons]
            columns_written = np.flatnonzero(writes.any(axis=0))
            if not len(columns_written):
                continue
            is_read = reads.take(neurons, axis=1).any(axis=1)
            parts, columns_read = self._read(np.flatnonzero(is_read))
            cut_into = into[columns_read].take(neurons, axis=1)
            cut_out = writes.take(columns_written, axis=1)
            width = len(columns_written)
            lookup = self._lookup(parts, _relu(cut_into, bias[neurons], cut_out), width, scratch=len(neurons))
            written.append((lookup, np.arange(width), columns_written))
        return written

    def _write(self, written: Sequence[Written], bias: Array | None, stage: int) -> None:
        """Add a sublayer's outputs to the residual stream, then read the probes of the stage after it."""
        if bias is None:
            bias = np.zeros(len(self._holder), np.float32)
        for writers, columns in _columns_by_writers(written, bias).items():
            self._add_to_columns(np.array(columns), [written[writer] for writer in writers], bias)
        for place, guard in enumerate(self._guards):
            if guard.stage == stage:
                self.probes[place] = [self._probe(probe) for probe in guard.probes]

    def _add_to_columns(self, columns: Ints, written: Sequence[Written], bias: Array) -> None:
        """Give a new holder to columns that all have these writers."""
        new_parts = [(node, entries[targets.searchsorted(columns)]) for node, entries, targets in written]
        old_parts, old_columns = self._read(columns)
        if len(new_parts) == 1 and not old_parts and not bias[columns].any():  # there is nothing to add up
            [(holder, entries)] = new_parts
        else:
            total = _sum(len(new_parts), bias[columns], columns.searchsorted(old_columns))
            holder = self._lookup(new_parts + old_parts, total, len(columns))
            entries = np.arange(len(columns))
        self._holder[columns] = len(self._holders)
        self._entry[columns] = entries
        self._holders.append(holder)

    def _probe(self, probe: Probe) -> Lookup:
        weights = np.zeros((len(self._holder), 1), np.float32)
        np.add.at(weights[:, 0], np.array(probe.columns, np.intp), probe.weights)
        return self._affine(weights, np.array([probe.bias], np.float32), np.arange(1))


def _columns_by_writers(written: Sequence[Written], bias: Array) -> dict[tuple[int, ...], list[int]]:
    """The columns that change, grouped by which of `written` add to them. The bias alone is no writer."""
    writers_of: dict[int, tuple[int, ...]] = dict.fromkeys(np.flatnonzero(bias).tolist(), ())
    for writer, (_, _, columns) in enumerate(written):
        for column in columns.tolist():
            writers_of[column] = (*writers_of.get(column, ()), writer)
    groups = defaultdict(list)
    for column, writers in sorted(writers_of.items()):
        groups[writers].append(column)
    return groups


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
