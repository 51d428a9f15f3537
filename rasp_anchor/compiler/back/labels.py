"""Describing a plan as a `Circuit`: the ground truth that ships with the weights."""

from collections.abc import Iterable

import numpy as np

from rasp_anchor.compiler.back import heads
from rasp_anchor.compiler.back.plan import Plan, Watch, holds_only
from rasp_anchor.compiler.back.slots import Slot, Sum
from rasp_anchor.compiler.back.stream import Affine, Stream
from rasp_anchor.compiler.front.builder import Setting
from rasp_anchor.compiler.front.selections import positional
from rasp_anchor.compiler.graph import Copy, Discrete, Input, Node, Steps, nodes_of
from rasp_anchor.language.values import show
from rasp_anchor.model.circuit import MERGED, Circuit, Guard, Head, Probe, Variable


def describe(plan: Plan, setting: Setting, stream: Stream) -> Circuit:
    labels = _Labels(plan, setting)
    output = [*(plan.graph.number.operands() if plan.graph.number else ()), *nodes_of(plan.graph.output)]
    return Circuit(
        layout="readable" if setting.readable else "compact",
        variables=tuple(map(labels.variable, labels.names)),
        heads=tuple(
            labels.head(head, index)
            for stage in sorted(plan.heads)
            for index, head in enumerate(plan.heads[stage])
        ),
        guards=tuple(
            _guard(watch, plan, stream) for watch in sorted(plan.watches, key=lambda watch: watch.stage)
        ),
        output=labels.of(output),
        error_bound=plan.graph.error_bound,
    )


class _Labels:
    def __init__(self, plan: Plan, setting: Setting) -> None:
        self.plan, self.setting = plan, setting
        self.places = {node: place for place, node in enumerate(plan.graph.nodes)}
        self.homes = dict(plan.slots)  # a number with no column of its own lives in a staircase's
        for node, outlets in plan.outlets.items():
            for slot, _ in outlets:
                if holds_only(slot, node):
                    self.homes.setdefault(node, slot)
        self.owners = {slot: node for node, slot in self.homes.items()}
        self.names: dict[Slot, str] = {}
        taken: set[str] = set()
        for node in plan.graph.nodes:
            for slot in filter(None, (self.homes.get(node), plan.grids.get(node))):
                if slot not in self.names:
                    name = self.owners[slot].name if slot in self.owners else f"{node.name}.input"
                    while name in taken:
                        name += "'"
                    taken.add(name)
                    self.names[slot] = name
        self.neurons: dict[Node | None, tuple[int, int]] = {}
        for parts in plan.neurons.values():
            stop = 0
            for part in parts:
                start, stop = self.neurons.get(part.node, (stop,))[0], stop + part.count
                self.neurons[part.node] = start, stop

    def of(self, nodes: Iterable[Node]) -> tuple[str, ...]:
        """The names of these nodes, or for one without columns, of those that it reads."""
        held = [other for node in nodes for other in ([node] if node in self.homes else node.operands())]
        return tuple(dict.fromkeys(self.names[self.homes[node]] for node in held))

    def variable(self, slot: Slot) -> Variable:
        node = self.owners.get(slot, slot.node)
        values: tuple[str, ...] = ()
        reads = self.of(self._raw_input(node) if isinstance(node, Input) else node.operands())
        if slot.discrete and isinstance(node, Discrete):
            values = tuple(
                show(value) + MERGED * (code in node.mixed) for code, value in enumerate(node.values)
            )
            reads = (self.names[self.plan.grids[node]],) if isinstance(node, Steps) else reads
        return Variable(
            name=self.names[slot],
            origin=node.origin,
            named=node.named and slot in self.owners,
            reads=reads,
            columns=tuple(slot.columns.tolist()),
            written=slot.written,
            erased=slot.erased,
            values=values,
            code=None if slot.code is None else tuple(map(tuple, slot.code.tolist())),
            offset=slot.offset,
            neurons=self.neurons.get(node) if slot in self.owners else None,
            node=self.places[slot.node],
        )

    def _raw_input(self, node: Input) -> list[Node]:
        """The tokens or positions that a named input is a function of, if they have columns too."""
        inputs = (
            other for other in self.homes if isinstance(other, Input) and node.named and not other.named
        )
        return [other for other in inputs if (other.source, other.table) == (node.source, node.table)]

    def head(self, head: heads.Head, index: int) -> Head:
        clauses, nodes = head.selection.clauses, list(head.moved)[::-1]
        slots, values = [], []
        for node in nodes:
            is_copy = isinstance(node, Copy)
            slots += [self.plan.slots[node]] if is_copy else [slot for slot, _ in self.plan.outlets[node]]
            values += nodes_of(node.source) if isinstance(node, Copy) else node.source.operands()
        copies = head.selection.most == 1 or all(isinstance(node, Copy) for node in nodes)
        offset = self._offset(head) if copies and not head.counting else None
        marked = all(clause.queries.constant for clause in clauses)
        kind = "shift" if offset is not None else "broadcast" if marked else "lookup"
        return Head(
            layer=head.stage // 2,
            index=index,
            role="count" if head.counting else kind if copies else "mean",  # type: ignore[arg-type]
            keys=self.of(nodes_of(*(clause.keys for clause in clauses))),
            queries=self.of(nodes_of(*(clause.queries for clause in clauses))),
            values=self.of(values),
            writes=tuple(dict.fromkeys(self.names[slot] for slot in slots)),
            offset=offset,
            nodes=tuple(self.places[node] for node in head.moved),
        )

    def _offset(self, head: heads.Head) -> int | None:
        """How far back the head looks, if that is the same at every position."""
        if len(head.selection.clauses) != 1:
            return None
        length = self.setting.max_len
        selected = positional(head.selection.clauses[0], length)
        if selected is None:
            return None
        distances = np.subtract(*np.nonzero(np.tril(selected) if self.setting.causal else selected))
        offset = int(distances[0]) if len(distances) else 0
        return offset if len(distances) == length - abs(offset) and (distances == offset).all() else None


def _guard(watch: Watch, plan: Plan, stream: Stream) -> Guard:
    check = watch.check
    heads = plan.heads[watch.stage + 1] if check.head else []
    return Guard(
        kind=check.kind,
        assumption=check.assumption,
        message=check.message,
        stage=watch.stage,
        probes=tuple(_probe(total, stream) for total in watch.probes),
        pairs=check.pairs,
        head=next((index for index, head in enumerate(heads) if check.head in head.moved), 0),
        most=check.most,
    )


def _probe(total: Sum, stream: Stream) -> Probe:
    probe = Affine(np.zeros((len(stream.bos), 1)), np.zeros(1))
    stream.read_sum(total, probe, np.ones(1))
    columns = np.flatnonzero(probe.weights)
    return Probe(tuple(columns.tolist()), tuple(probe.weights[columns, 0].tolist()), probe.bias.item())
