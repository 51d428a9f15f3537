"""Deciding when each node is computed, by which heads or neurons, and in what form it is held."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from rasp_anchor.compiler.back.heads import Head
from rasp_anchor.compiler.back.neurons import Bends, Levels, Neurons, table_neurons
from rasp_anchor.compiler.back.slots import Reading, Slot, Sum, binary, narrowest, one_hot
from rasp_anchor.compiler.front.merging import grid_for
from rasp_anchor.compiler.graph import (
    Approximation,
    Check,
    Copy,
    Curve,
    Discrete,
    Graph,
    Input,
    Mean,
    Node,
    Real,
    Steps,
    Table,
    View,
)


def schedule(graph: Graph) -> dict[Node, int]:
    """Each node's stage, as early as its operands allow: 0 for inputs, odd for attention, even for MLPs."""
    stages: dict[Node, int] = {}
    probed: dict[Node | None, list[Node]] = {
        check.head: check.probes[0].operands() for check in graph.checks if check.probes
    }
    for node in graph.nodes:
        operands = node.operands() + probed.get(node, [])
        ready = max((stages[operand] for operand in operands), default=0)
        odd = isinstance(node, Copy | Mean)
        stages[node] = 0 if isinstance(node, Input) else ready + 1 + (ready % 2 == odd)
    return stages


@dataclass(frozen=True)
class Watch:
    """A check, and where the model looks for it."""

    check: Check
    stage: int
    probes: list[Sum]


@dataclass
class Plan:
    graph: Graph
    stages: dict[Node, int]
    last: int  # the stage that the unembedding reads
    output: Reading
    number: Sum | None
    slots: dict[Node, Slot] = field(default_factory=dict)
    grids: dict[Node, Slot] = field(default_factory=dict)  # the column that each staircase reads
    outlets: dict[Node, list[tuple[Slot, float]]] = field(default_factory=lambda: defaultdict(list))
    heads: dict[int, list[Head]] = field(default_factory=lambda: defaultdict(list))  # by stage
    neurons: dict[int, list[Neurons]] = field(default_factory=lambda: defaultdict(list))
    watches: list[Watch] = field(default_factory=list)


def plan_model(graph: Graph, stages: dict[Node, int], compact: bool) -> Plan:
    """Go from the output back, so that all that is wanted of a node is known when it is planned."""
    coded = compact and graph.number is None
    output = Reading(graph.output, binary(len(graph.output.values)) if coded else None)
    plan = Plan(graph, stages, max(stages.values()), output, Sum(graph.number) if graph.number else None)
    planner = _Planner(plan, compact)
    planner.want([output], [], plan.last + 1)
    planner.want_sums(filter(None, [plan.number]), plan.last + 1)
    for check in graph.checks:
        operands = [operand for probe in check.probes for operand in probe.operands()]
        stage = stages[check.head] - 1 if check.head else max((stages[node] for node in operands), default=0)
        plan.watches.append(Watch(check, stage, [Sum(probe) for probe in check.probes]))
        planner.want_sums(plan.watches[-1].probes, stage + 1)
    for node in reversed(graph.nodes):
        planner.add(node)
    for heads in plan.heads.values():
        heads.reverse()
    for neurons in plan.neurons.values():
        neurons.reverse()
    return plan


class _Planner:
    def __init__(self, plan: Plan, compact: bool) -> None:
        self.plan, self.compact = plan, compact
        self.readings: dict[Node, dict[Reading, None]] = defaultdict(dict)
        self.last_read: dict[Node, int] = {}
        self.shared: dict[object, Head] = {}
        self.cells = sum(node.cells.size for node in plan.graph.nodes if isinstance(node, Table))
        tokens = plan.graph.nodes[0]
        assert isinstance(tokens, Input)
        self.anything = View(tokens, np.zeros(len(tokens.values), np.intp), [None])

    def want(self, readings: Iterable[Reading], reals: Iterable[Real], stage: int) -> None:
        nodes: list[Node] = list(reals)
        for reading in readings:
            if not reading.view.constant:
                self.readings[reading.view.node][reading] = None
                nodes.append(reading.view.node)
        for node in nodes:
            self.last_read[node] = max(self.last_read.get(node, 0), stage)

    def want_sums(self, totals: Iterable[Sum], stage: int) -> None:
        for total in totals:
            self.want(total.readings, (real for real, _ in total.linear.reals), stage)

    def add(self, node: Node) -> None:
        plan, stage = self.plan, self.plan.stages[node]
        if slot := self._slot(node):
            slot.written, slot.last_read = stage, self.last_read.get(node, stage + 1)
            plan.slots[node] = slot
        match node:
            case Copy() | Mean():
                self.want(*self._head(node, stage).move(node, slot), stage)
            case Table() if slot:
                neurons = table_neurons(node, slot, self.cells - node.cells.size if self.compact else None)
                self.want(neurons.readings, [], stage)
                plan.neurons[stage].append(neurons)
            case Steps() if slot:
                plan.neurons[stage].append(self._levels(node, slot))
            case Curve() | Approximation():
                bends = [Bends(node, curve) for curve in ([node] if isinstance(node, Curve) else node.curves)]
                self.want_sums([part.total for part in bends], stage)
                plan.neurons[stage] += bends

    def _slot(self, node: Node) -> Slot | None:
        if isinstance(node, Discrete):
            slot = narrowest(node, list(self.readings[node])) if self.compact else one_hot(node)
            too_fine = isinstance(node, Steps) and slot.code is not None and not grid_for(node, slot.code)
            return one_hot(node) if too_fine else slot
        outlets = self.plan.outlets[node]
        if node not in self.last_read and (
            self.compact or any(holds_only(slot, node) for slot, _ in outlets)
        ):
            return None
        outlets.append((Slot(node), 1.0))
        return outlets[-1][0]

    def _head(self, node: Copy | Mean, stage: int) -> Head:
        manner = node.counting if isinstance(node, Mean) else node.order and "first"
        key = (stage, node.selection, manner or None) if self.compact else node
        if key not in self.shared:
            self.shared[key] = Head(node, stage, self.anything, self.compact)
            self.plan.heads[stage].append(self.shared[key])
        return self.shared[key]

    def _levels(self, node: Steps, slot: Slot) -> Levels:
        """The terms of the source are written straight into one column, so adding them takes no layer."""
        grid = grid_for(node, slot.code)
        assert grid
        written = max((self.plan.stages[operand] for operand in node.operands()), default=0)
        column = self.plan.grids[node] = Slot(node, offset=grid.offset, written=written)
        for real, factor in node.source.reals:
            self.plan.outlets[real].append((column, factor))
        return Levels(node, grid, column)


def holds_only(slot: Slot, real: Node) -> bool:
    """Whether a staircase's column is just this number, and so can stand for it."""
    source = slot.node.source if isinstance(slot.node, Steps) else None
    return source is not None and source.reals == ((real, 1.0),) and not source.views and not source.constant
