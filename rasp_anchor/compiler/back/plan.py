"""Deciding when each node is computed, by which heads or neurons, and in what form it is held."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rasp_anchor.compiler.back.codes import output_code
from rasp_anchor.compiler.back.heads import PlannedHead
from rasp_anchor.compiler.back.leaks import LeakBudget
from rasp_anchor.compiler.back.neurons import CurveNeurons, NeuronGroup
from rasp_anchor.compiler.back.slots import Reading, SumReading, VariableSlot, narrowest, one_hot
from rasp_anchor.compiler.back.staircases import StaircaseNeurons
from rasp_anchor.compiler.back.tables import smallest_neurons, sturdy_neurons
from rasp_anchor.compiler.front.builder import Setting, fingerprint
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
    PairTable,
    Real,
    Steps,
    View,
    is_count,
)


def schedule(graph: Graph) -> dict[Node, int]:
    """Each node's stage, as early as its operands allow: 0 for inputs, odd for attention, even for MLPs."""
    stages: dict[Node, int] = {}
    # The guard on a head's width reads its probe just before the head, so that must be ready too.
    probed: dict[Node | None, list[Node]] = {
        check.head: check.probes[0].operands() for check in graph.checks if check.probes
    }
    for node in graph.nodes:
        if isinstance(node, Input):
            stages[node] = 0
            continue
        operands = node.operands() + probed.get(node, [])
        earliest = 1 + max((stages[operand] for operand in operands), default=0)
        needs_attention = isinstance(node, Copy | Mean)
        is_attention = earliest % 2 == 1
        stages[node] = earliest if is_attention == needs_attention else earliest + 1
    return stages


@dataclass(frozen=True)
class Watch:
    """A check, and where the model looks for it."""

    check: Check
    stage: int
    probes: list[SumReading]


@dataclass
class ModelPlan:
    """All that is decided about a model before its columns are numbered and its weights written."""

    graph: Graph
    stages: dict[Node, int]
    last: int  # the stage that the unembedding reads
    output: Reading
    number: SumReading | None
    slots: dict[Node, VariableSlot] = field(default_factory=dict)
    # For each real node, the slots that it is added to and by what factor.
    outlets: dict[Node, list[tuple[VariableSlot, float]]] = field(default_factory=lambda: defaultdict(list))
    grids: dict[Node, VariableSlot] = field(default_factory=dict)  # the column that each staircase reads
    heads: dict[int, list[PlannedHead]] = field(default_factory=lambda: defaultdict(list))  # by stage
    neurons: dict[int, list[NeuronGroup]] = field(default_factory=lambda: defaultdict(list))
    watches: list[Watch] = field(default_factory=list)


def plan_model(graph: Graph, stages: dict[Node, int], setting: Setting) -> ModelPlan:
    """Go from the output back, so that all that is wanted of a node is known when it is planned."""
    held = None
    if not setting.readable and graph.number is None:
        held = output_code(len(graph.output.values)).held
    output = Reading(graph.output, held)
    number = SumReading(graph.number) if graph.number else None
    plan = ModelPlan(graph, stages, max(stages.values()), output, number)
    planner = _Planner(plan, setting)
    planner.want([output], [], plan.last + 1)
    if number:
        planner.want_sums([number], plan.last + 1)
    for check in graph.checks:
        watch = Watch(check, _stage_of_check(check, stages), [SumReading(probe) for probe in check.probes])
        plan.watches.append(watch)
        planner.want_sums(watch.probes, watch.stage + 1)
    for node in reversed(graph.nodes):
        planner.add(node)

    # They were planned backwards. Put them in the program's order.
    for heads in plan.heads.values():
        heads.reverse()
    for neurons in plan.neurons.values():
        neurons.reverse()
    return plan


def _stage_of_check(check: Check, stages: dict[Node, int]) -> int:
    """Just before its head if it has one, and otherwise as soon as its probes can be read."""
    if check.head:
        return stages[check.head] - 1
    operands = [operand for probe in check.probes for operand in probe.operands()]
    return max((stages[operand] for operand in operands), default=0)


class _Planner:
    """Fills in a `ModelPlan`, and keeps track of what is wanted of the nodes that are not planned yet."""

    def __init__(self, plan: ModelPlan, setting: Setting) -> None:
        self.plan = plan
        self.setting = setting
        self.compact = not setting.readable
        self.budget = LeakBudget(plan.graph, setting.max_len, readable=setting.readable)
        self.readings: dict[Node, dict[Reading, None]] = defaultdict(dict)
        self.last_read: dict[Node, int] = {}
        self.shared: dict[object, PlannedHead] = {}
        self.cells = sum(node.cells.size for node in plan.graph.nodes if isinstance(node, PairTable))
        tokens = plan.graph.nodes[0]
        assert isinstance(tokens, Input)
        self.anything = View(tokens, np.zeros(len(tokens.values), np.intp), [None])

    def want(self, readings: Iterable[Reading], reals: Iterable[Real], stage: int) -> None:
        """Note that these are read at `stage`, which decides their nodes' codes and lifetimes."""
        nodes: list[Node] = list(reals)
        for reading in readings:
            if not reading.view.constant:
                self.readings[reading.view.node][reading] = None
                nodes.append(reading.view.node)
        for node in nodes:
            self.last_read[node] = max(self.last_read.get(node, 0), stage)

    def want_sums(self, totals: Iterable[SumReading], stage: int) -> None:
        for total in totals:
            self.want(total.readings, (real for real, _ in total.linear.reals), stage)

    def add(self, node: Node) -> None:
        """Plan a node whose readers are all planned: its columns, and the head or neurons that write it."""
        plan = self.plan
        stage = plan.stages[node]
        if slot := self._slot(node):
            slot.written = stage
            slot.last_read = self.last_read.get(node, stage + 1)
            plan.slots[node] = slot
        match node:
            case Copy() | Mean():
                leak = self.budget.leak(node) if isinstance(node, Mean) else 0
                readings, reals = self._head(node, stage, soft=leak > 0).move(node, slot, leak)
                self.want(readings, reals, stage)
            case PairTable() if slot:
                for neurons in self._table(node, slot):
                    self.want(neurons.readings, [], stage)
                    plan.neurons[stage].append(neurons)
            case Steps() if slot:
                plan.neurons[stage].append(self._staircase(node, slot))
            case Curve() | Approximation():
                curves = [node] if isinstance(node, Curve) else node.curves
                groups = [CurveNeurons(node, curve) for curve in curves]
                self.want_sums([group.total for group in groups], stage)
                self.budget.read_by_curves(node)
                plan.neurons[stage] += groups

    def _slot(self, node: Node) -> VariableSlot | None:
        """The node's own columns. A number that only staircases read needs none: it is added to theirs."""
        if isinstance(node, Discrete):
            if not self.compact:
                return one_hot(node)
            slot = narrowest(node, list(self.readings[node]))
            too_fine = isinstance(node, Steps) and slot.code is not None and not grid_for(node, slot.code)
            return one_hot(node) if too_fine else slot

        outlets = self.plan.outlets[node]
        has_readers = node in self.last_read
        is_on_show = any(holds_only(slot, node) for slot, _ in outlets)  # the readable layout hides nothing
        if not has_readers and (self.compact or is_on_show):
            return None
        slot = VariableSlot(node)
        outlets.append((slot, 1.0))
        return slot

    def _head(self, node: Copy | Mean, stage: int, *, soft: bool) -> PlannedHead:
        """The head that moves this node. In the compact layout, nodes with the same scores share one."""
        order = node.order.views if isinstance(node, Copy) and node.order else ()
        ranking = tuple((fingerprint(view), tuple(view.values)) for view in order)
        key = (stage, node.selection, is_count(node), ranking) if self.compact else node
        if key not in self.shared:
            self.shared[key] = PlannedHead(node, stage, self.anything, self.setting, soft)
            self.plan.heads[stage].append(self.shared[key])
        return self.shared[key]

    def _table(self, node: PairTable, slot: VariableSlot) -> Sequence[NeuronGroup]:
        if self.compact:
            return smallest_neurons(node, slot, other_cells=self.cells - node.cells.size)
        return sturdy_neurons(node, slot, self._finest_step)

    @cached_property
    def _finest_step(self) -> float:
        """The least difference that any of the model's staircases must tell."""
        staircases = [node for node in self.plan.graph.nodes if isinstance(node, Steps)]
        return min((np.diff(steps.points)[steps.risers()].min(initial=1) for steps in staircases), default=1)

    def _staircase(self, node: Steps, slot: VariableSlot) -> StaircaseNeurons:
        """The terms of the source are written straight into one column, so adding them takes no layer."""
        written = max((self.plan.stages[operand] for operand in node.operands()), default=0)
        column = self.plan.grids[node] = VariableSlot(node, written=written)
        for real, factor in node.source.reals:
            self.plan.outlets[real].append((column, factor))
        only_at_points = not self.plan.graph.compares_scores
        neurons = StaircaseNeurons(node, slot, column, only_at_points=only_at_points, reused=self.compact)
        column.grid = neurons.grid
        self.budget.read_by_stairs(node, neurons)
        return neurons


def holds_only(slot: VariableSlot, real: Node) -> bool:
    """Whether a staircase's column is just this number, and so can stand for it."""
    if not isinstance(slot.node, Steps):
        return False
    source = slot.node.source
    return source.reals == ((real, 1.0),) and not source.views and not source.constant
