"""Describing a plan as a `Circuit`: the ground truth that ships with the weights."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from rasp_anchor.compiler.back.heads import PlannedHead
from rasp_anchor.compiler.back.plan import ModelPlan, Watch, holds_only
from rasp_anchor.compiler.back.slots import SumReading, VariableSlot
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.front.builder import Setting
from rasp_anchor.compiler.front.selections import positional
from rasp_anchor.compiler.graph import Clause, Copy, Discrete, Input, Node, Steps, View, nodes_of
from rasp_anchor.language.values import Bools, Floats, Ints, show
from rasp_anchor.model.circuit import MERGED, Circuit, Guard, Head, Probe, Reach, Variable

_MOST_PAIRS = 1 << 20  # of IDs that are compared, to say where a head looks


def describe(plan: ModelPlan, setting: Setting, stream: StreamWriter) -> Circuit:
    """What each column holds, what each head does, and what `run` has to check."""
    labeller = _Labeller(plan, setting)
    heads = []
    for stage in sorted(plan.heads):
        heads += [labeller.head(head, index) for index, head in enumerate(plan.heads[stage])]
    watches = sorted(plan.watches, key=lambda watch: watch.stage)
    output_nodes = plan.graph.number.operands() if plan.graph.number else []
    output_nodes += nodes_of(plan.graph.output)
    return Circuit(
        layout="readable" if setting.readable else "compact",
        variables=tuple(map(labeller.variable, labeller.names)),
        heads=tuple(heads),
        guards=tuple(_guard(watch, plan, stream) for watch in watches),
        output=labeller.names_of(output_nodes),
        error_bound=plan.graph.error_bound,
    )


def _homes(plan: ModelPlan) -> dict[Node, VariableSlot]:
    """Where each node can be read. A number with no column of its own may live in a staircase's."""
    homes = dict(plan.slots)
    for node, outlets in plan.outlets.items():
        for slot, _ in outlets:
            if holds_only(slot, node):
                homes.setdefault(node, slot)
    return homes


def _neuron_spans(plan: ModelPlan) -> dict[Node | None, tuple[int, int]]:
    """The start and stop of the neurons that write each node. Its groups lie side by side in one MLP."""
    spans: dict[Node | None, tuple[int, int]] = {}
    for groups in plan.neurons.values():
        stop = 0
        for group in groups:
            start = spans[group.node][0] if group.node in spans else stop
            stop += group.count
            spans[group.node] = start, stop
    return spans


def _class_labels(node: Discrete) -> tuple[str, ...]:
    labels = [show(value) for value in node.values]
    for code in node.mixed:
        labels[code] += MERGED
    return tuple(labels)


class _Labeller:
    """Turns the plan's slots and heads into the `Variable` and `Head` records of a circuit."""

    def __init__(self, plan: ModelPlan, setting: Setting) -> None:
        self.plan = plan
        self.setting = setting
        self.places = {node: place for place, node in enumerate(plan.graph.nodes)}
        self.homes = _homes(plan)
        self.owners = {slot: node for node, slot in self.homes.items()}
        self.names = self._unique_names()
        self.neurons = _neuron_spans(plan)

    def _unique_names(self) -> dict[VariableSlot, str]:
        names: dict[VariableSlot, str] = {}
        taken: set[str] = set()
        for node in self.plan.graph.nodes:
            for slot in (self.homes.get(node), self.plan.grids.get(node)):
                if slot is None or slot in names:
                    continue
                name = self.owners[slot].name if slot in self.owners else f"{node.name}.input"
                while name in taken:
                    name += "'"
                taken.add(name)
                names[slot] = name
        return names

    def names_of(self, nodes: Iterable[Node]) -> tuple[str, ...]:
        """The names of these nodes, or for one without columns, of those that it reads."""
        held: list[Node] = []
        for node in nodes:
            held += [node] if node in self.homes else node.operands()
        return tuple(dict.fromkeys(self.names[self.homes[node]] for node in held))

    def variable(self, slot: VariableSlot) -> Variable:
        node = self.owners.get(slot, slot.node)
        values: tuple[str, ...] = ()
        operands = self._raw_input(node) if isinstance(node, Input) else node.operands()
        reads = self.names_of(operands)
        if slot.discrete and isinstance(node, Discrete):
            values = _class_labels(node)
            if isinstance(node, Steps):  # its operands reach it through one column
                reads = (self.names[self.plan.grids[node]],)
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
            neurons=self.neurons.get(node) if slot in self.owners else None,
            node=self.places[slot.node],
        )

    def _raw_input(self, node: Input) -> list[Node]:
        """The tokens or positions that a named input is a function of, if they have columns too."""
        if not node.named:
            return []
        inputs = [other for other in self.homes if isinstance(other, Input) and not other.named]
        return [other for other in inputs if (other.source, other.table) == (node.source, node.table)]

    def head(self, head: PlannedHead, index: int) -> Head:
        clauses = head.selection.clauses
        written: list[VariableSlot] = []
        sources: list[Node] = []
        for node in reversed(head.moved):
            if isinstance(node, Copy):
                written.append(self.plan.slots[node])
                sources += nodes_of(node.source)
            else:
                written += [slot for slot, _ in self.plan.outlets[node]]
                sources += node.source.operands()
        role, offset = self._role(head)
        keys = [clause.keys for clause in clauses]
        if head.order and not any(watch.check.head in head.moved for watch in self.plan.watches):
            keys += head.order.linear.views  # it picks by them. A guarded head only breaks ties of equals
        return Head(
            layer=head.stage // 2,
            index=index,
            role=role,
            keys=self.names_of(nodes_of(*keys)),
            queries=self.names_of(nodes_of(*(clause.queries for clause in clauses))),
            values=self.names_of(sources),
            writes=tuple(dict.fromkeys(self.names[slot] for slot in written)),
            offset=offset,
            nodes=tuple(self.places[node] for node in head.moved),
            reaches=tuple(filter(None, map(self._reach, clauses))),
        )

    def _reach(self, clause: Clause) -> Reach | None:
        """The clause as a range of distances between position IDs, if that is all that it asks."""
        keys, queries = clause.keys, clause.queries
        if keys.constant or queries.constant or not _holds_ids(keys.node):
            return None
        ids, key_codes = _numbers(keys)
        origins, query_codes = _numbers(queries)
        if len(ids) * len(origins) > _MOST_PAIRS:
            return None
        band = _band(clause.between(query_codes, key_codes), distances=ids - origins[:, None])
        if band is None:
            return None
        return Reach(self.names[self.homes[keys.node]], self.names[self.homes[queries.node]], *band)

    def _role(
        self, head: PlannedHead
    ) -> tuple[Literal["shift", "broadcast", "lookup", "mean", "count"], int | None]:
        """What kind of head this is, and for a shift its offset."""
        if head.counting:
            return "count", None
        copies = head.selection.most == 1 or all(isinstance(node, Copy) for node in head.moved)
        if not copies:
            return "mean", None
        offset = self._offset(head)
        if offset is not None:
            return "shift", offset
        if all(clause.queries.constant for clause in head.selection.clauses):
            return "broadcast", None
        return "lookup", None

    def _offset(self, head: PlannedHead) -> int | None:
        """How far back the head looks, if that is the same at every position."""
        if len(head.selection.clauses) != 1:
            return None
        length = self.setting.max_len
        selected = positional(head.selection.clauses[0], length)
        if selected is None:
            return None
        if self.setting.causal:
            selected = np.tril(selected)
        queries, keys = np.nonzero(selected)
        distances = queries - keys
        if not len(distances):
            return None
        offset = int(distances[0])
        fills_one_diagonal = len(distances) == length - abs(offset) and (distances == offset).all()
        return offset if fills_one_diagonal else None


def _holds_ids(node: Node) -> bool:
    """Whether the node is a table of assigned position IDs, and not just a named function of one."""
    if not isinstance(node, Input) or node.source != "position_ids":
        return False
    return not node.named or [node.values[code] for code in node.codes] == list(range(len(node.codes)))


def _numbers(view: View) -> tuple[Floats, Ints]:
    """Each whole number that the view's node can hold, and the view's code there. NaN is for other values."""
    node = view.node
    if isinstance(node, Input) and _holds_ids(node):  # each ID counts, even if its class has others
        return np.arange(len(node.codes), dtype=float), view.codes[node.codes]
    numbers = np.array(
        [value if type(value) is int and abs(value) < 2**53 else np.nan for value in node.values]
    )
    return np.where(np.isin(np.arange(len(numbers)), list(node.mixed)), np.nan, numbers), view.codes


def _band(selected: Bools, distances: Floats) -> tuple[int | None, int | None] | None:
    """The least and the most distance, if just the pairs between them are selected. None is for no bound."""
    found = distances[selected]
    if not len(found) or np.isnan(found).any():
        return None
    least, most = int(found.min()), int(found.max())
    if not np.array_equal(selected, (least <= distances) & (distances <= most)):
        return None
    if least == most:
        return least, most
    has_floor = (distances < least).any()
    has_ceiling = (distances > most).any()
    return least if has_floor else None, most if has_ceiling else None


def _guard(watch: Watch, plan: ModelPlan, stream: StreamWriter) -> Guard:
    """A check as the runtime makes it: on columns and a head's number, and no longer on nodes."""
    check = watch.check
    watched_head = 0
    if check.head:
        heads = plan.heads[watch.stage + 1]
        watched_head = next((index for index, head in enumerate(heads) if check.head in head.moved), 0)
    return Guard(
        kind=check.kind,
        assumption=check.assumption,
        message=check.message,
        stage=watch.stage,
        probes=tuple(_probe(total, stream) for total in watch.probes),
        pairs=check.pairs,
        head=watched_head,
        most=check.most,
    )


def _probe(total: SumReading, stream: StreamWriter) -> Probe:
    """The sum as weights on just the columns that it reads."""
    probe = Affine(np.zeros((len(stream.bos), 1)), np.zeros(1))
    stream.read_sum(total, probe, np.ones(1))
    columns = np.flatnonzero(probe.weights)
    weights = probe.weights[columns, 0]
    return Probe(tuple(columns.tolist()), tuple(weights.tolist()), probe.bias.item())
