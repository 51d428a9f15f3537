"""Edges, and the part of a forward pass that cuts them: path patching.

Every *reader* (a head's queries, keys or values, an MLP, the output) reads the sum of what the earlier
*writers* (the tokens, the positions, each head, each MLP) added to the residual stream. An edge joins one
writer to one reader. Cutting it gives that reader, and no other, something else in place of that term.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.sites import Site

if TYPE_CHECKING:
    from rasp_anchor.model.forward import Network

TOKENS, POSITIONS, OUTPUT = "tokens", "positions", "output"


class Edge(NamedTuple):
    """`Edge(writer, reader)` is the path between the two, for path patching and in circuits.

    Writers are "tokens", "positions", heads such as "L0H1" and MLPs such as "M0". Readers are a head's
    "L1H0.q", "L1H0.k" and "L1H0.v", MLPs, and "output".

    Examples:
        The first head of this model acts through the second head's keys, and not through its values:

        >>> model = ra.load_program("identity").compile()
        >>> base = ra.record(model, [[43, 3, 20, 89, 44]])
        >>> source = ra.record(model, [[43, 50, 20, 3, 99]])
        >>> for reader in "L1H0.k", "L1H0.v":
        ...     patch = ra.Intervention(ra.Edge("L0H0", reader), to=source)
        ...     print(reader, base.intervene(patch).outputs[0][-1])
        L1H0.k 44
        L1H0.v 20

    Note:
        The writer must come before the reader. The names are checked when the edge is used on a model.
    """

    writer: str
    reader: str

    def __str__(self) -> str:
        return f"{self.writer} → {self.reader}"


@dataclass(frozen=True)
class Node:
    """A writer or a reader."""

    name: str
    stage: int  # of the residual stream: the first that holds a writer's term, or the one that a reader reads
    site: Site | None = None  # the output of its head or MLP
    letter: str = ""  # "q", "k" or "v", for a reader of a head

    @property
    def owner(self) -> str:
        """The name of the head or MLP that it is part of, or else its own."""
        return str(self.site) if self.letter else self.name


class Graph:
    """The writers and the readers of one network, each in the order of the forward pass."""

    def __init__(self, network: "Network") -> None:
        self.writers = [Node(TOKENS, 0)]
        if "W_pos" in network.weights:
            self.writers.append(Node(POSITIONS, 0))
        self.readers: list[Node] = []
        for layer in range(network.blocks):
            heads = [head for head in network.heads if head.layer == layer]
            self.readers += [
                Node(f"{head}.{letter}", 2 * layer, head, letter) for letter in "qkv" for head in heads
            ]
            self.writers += [Node(str(head), 2 * layer + 1, head) for head in heads]
            if network.neuron_count(layer):
                self.readers.append(Node(f"M{layer}", network.resumable(2 * layer + 1), sites.mlp(layer)))
                self.writers.append(Node(f"M{layer}", 2 * layer + 2, sites.mlp(layer)))
        self.readers.append(Node(OUTPUT, 2 * network.blocks))

        self.writer_numbers = {writer.name: number for number, writer in enumerate(self.writers)}
        self.reader_numbers = {reader.name: number for number, reader in enumerate(self.readers)}
        self.writer_stages = np.array([writer.stage for writer in self.writers])
        reader_stages = np.array([reader.stage for reader in self.readers])
        self.exists: Bools = (
            self.writer_stages <= reader_stages[:, None]
        )  # [readers, writers], as all masks are

    def mask_of(self, edges: Iterable[Edge]) -> Bools:
        """Raises unless the network has all of these edges."""
        mask = np.zeros_like(self.exists)
        for writer, reader in edges:
            if writer not in self.writer_numbers:
                raise unknown("writer", str(writer), self.writer_numbers)
            if reader not in self.reader_numbers:
                raise unknown("reader", str(reader), self.reader_numbers)
            place = self.reader_numbers[reader], self.writer_numbers[writer]
            if not self.exists[place]:
                raise RaspAnchorError(
                    f"{reader} reads the stream before {writer} writes. Give a later reader."
                )
            mask[place] = True
        return mask

    def edges_in(self, mask: Bools) -> list[Edge]:
        return [
            Edge(self.writers[writer].name, self.readers[reader].name) for reader, writer in np.argwhere(mask)
        ]

    def reaching_output(self, kept: Bools) -> Bools:
        """[readers]: those from which the `kept` edges lead to the output. The rest do not matter."""
        matters = np.zeros(len(self.readers), bool)
        is_read = np.zeros(len(self.writers), bool)
        for number in reversed(range(len(self.readers))):
            reader = self.readers[number]
            matters[number] = reader.name == OUTPUT or is_read[self.writer_numbers[reader.owner]]
            if matters[number]:
                is_read |= kept[number]
        return matters


@dataclass(frozen=True, eq=False)
class Cut:
    """Some edges, and what their readers get in place of each writer's term. Arrays leave out BOS."""

    edges: Bools  # [readers, writers]
    terms: Mapping[int, Array]  # by writer, [inputs, positions, d_model]
    at: Bools  # [inputs, positions]


class Rewiring:
    """Applies cuts in one forward pass, which reports each term as it is written, and asks what is read."""

    def __init__(self, network: "Network", cuts: Sequence[Cut], rows: slice | Ints, stream: Array) -> None:
        """`stream` is that of the inputs `rows` after the embeddings."""
        self._network = network
        self._graph = network.graph
        self._rows = rows
        self._bos = int(network.architecture.bos)
        # Each cut of each writer has a slot, which holds the change that it makes to the writer's term.
        slots = [(writer, cut) for cut in cuts for writer in np.flatnonzero(cut.edges.any(axis=0)).tolist()]
        self._slots = sorted(slots, key=lambda slot: slot[0])
        self._stages = self._graph.writer_stages[[writer for writer, _ in self._slots]]
        self._takes = np.array([cut.edges[:, writer] for writer, cut in self._slots], np.float32).T
        self._changes = np.zeros((len(self._slots), *stream.shape), np.float32)
        self._sums: dict[int, Array] = {}  # by stage, what went into the norm that follows a residual sum

    def embedded(self, terms: Sequence[Array]) -> None:
        """`terms` are those of the tokens and of any positions."""
        for slot in np.flatnonzero(self._stages == 0).tolist():
            self._note(slot, terms[self._slots[slot][0]])

    def wrote(self, stage: int, output: Array, total: Array) -> None:
        """`output` is an MLP's, or the heads' before `W_O`. `total` is the residual sum that it is in."""
        if not self._network.architecture.norm_first:
            self._sums[stage] = total
        for slot in np.flatnonzero(self._stages == stage).tolist():
            site = self._graph.writers[self._slots[slot][0]].site
            assert site
            self._note(
                slot, output if site.index is None else self._network.term_of(site, output[:, site.index])
            )

    def read(self, reader: str, stream: Array) -> Array:
        """What one reader gets in place of `stream`, which may hold only the last positions."""
        [(_, changed)] = self.read_by([reader], stream)
        return changed

    def read_by(self, readers: Sequence[str], stream: Array) -> Iterator[tuple[list[int], Array]]:
        """Readers of one stage, in groups that get the same stream: their places in `readers`, and that."""
        numbers = [self._graph.reader_numbers[reader] for reader in readers]
        groups: dict[bytes, list[int]] = {}
        for place, number in enumerate(numbers):
            groups.setdefault(self._takes[number].tobytes(), []).append(place)
        if uncut := groups.pop(np.zeros_like(self._takes[0]).tobytes(), None):
            yield uncut, stream
        if groups:
            takes = self._takes[[numbers[places[0]] for places in groups.values()]]
            differences = self._differences(takes, self._graph.readers[numbers[0]].stage, stream.shape[1])
            differences += stream
            yield from zip(groups.values(), differences, strict=True)

    def _note(self, slot: int, term: Array) -> None:
        writer, cut = self._slots[slot]
        length = self._changes.shape[2] - self._bos
        count = min(term.shape[1], length)
        positions = slice(length - count, length)
        change = self._changes[slot, :, -count:]
        np.subtract(cut.terms[writer][self._rows, positions], term[:, -count:], out=change)
        if not (is_cut := cut.at[self._rows, positions]).all():
            change[~is_cut] = 0

    def _differences(self, takes: Array, stage: int, count: int) -> Array:
        """How the stream at `stage` changes, at its last `count` positions, for each row of `takes`."""

        def total(slots: Ints) -> Array:
            first, stop = (slots[0], slots[-1] + 1) if len(slots) else (0, 0)
            changes = self._changes[first:stop, :, -count:]
            flat: Array = takes[:, first:stop] @ changes.reshape(stop - first, np.prod(changes.shape[1:]))
            return flat.reshape(len(takes), *changes.shape[1:])

        if self._network.architecture.norm_first:
            return total(np.flatnonzero(self._stages <= stage))
        # With a norm after each sum, a term reaches its reader through all the norms between them.
        differences = total(np.flatnonzero(self._stages == 0))
        for later in sorted(self._sums.keys() & range(stage + 1)):
            before = self._sums[later][:, -count:]
            changed = before + differences + total(np.flatnonzero(self._stages == later))
            differences = self._network.after_sum(later, changed) - self._network.after_sum(later, before)
        return differences
