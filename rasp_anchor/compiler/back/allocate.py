"""Giving each slot its columns, and sizing the model before any weight exists."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rasp_anchor.compiler.back.neurons import EraserNeurons
from rasp_anchor.compiler.back.plan import ModelPlan
from rasp_anchor.compiler.back.slots import VariableSlot, is_exact
from rasp_anchor.compiler.back.staircases import LARGEST_ERASED
from rasp_anchor.compiler.front.builder import FEWER_VALUES, Setting
from rasp_anchor.compiler.graph import NUMBER, Node, Steps
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.limits import Remedy, advice
from rasp_anchor.model.circuit import BOS_COLUMN


@dataclass(frozen=True)
class AttentionShape:
    """All heads of a layer share one array, so each is as wide as the widest."""

    heads: int
    keys: int
    values: int


def attention_shape(plan: ModelPlan, stage: int) -> AttentionShape:
    heads = plan.heads[stage]
    key_width = max(head.key_width for head in heads)
    value_width = max(head.value_width for head in heads)
    return AttentionShape(len(heads), key_width, max(1, value_width))


def output_classes(plan: ModelPlan) -> list[int]:
    """The values of the output that get a logit."""
    return [code for code, value in enumerate(plan.graph.output.values) if value is not NUMBER]


def count_rows(plan: ModelPlan, setting: Setting) -> int:
    """How many parameters one column of the residual stream costs."""
    table_sizes = [len(setting.vocab), *(setting.position_ids or [setting.max_len])]
    rows = sum(size + 1 for size in table_sizes)  # each embedding table has a row for BOS
    rows += len(output_classes(plan)) + bool(plan.number)
    for stage in plan.heads:
        shape = attention_shape(plan, stage)
        rows += 2 * shape.heads * (shape.keys + shape.values)
    for groups in plan.neurons.values():
        rows += sum(2 * group.count + 1 for group in groups)
    return rows


def allocate(plan: ModelPlan, setting: Setting) -> int:
    """Give each slot its columns. Returns the width of the residual stream."""
    slots = _in_order_of_writing(plan)
    # Erasing a column takes a neuron, which costs two weights in every column.
    reuse_pays = count_rows(plan, setting) > 2 * sum(slot.width for slot in slots)
    reusable = filter(_erasable, slots) if reuse_pays and not setting.readable else ()
    recycler = _Recycler(plan, reusable)
    width = BOS_COLUMN + 1
    for slot in slots:
        stage = slot.written - slot.written % 2  # the last MLP that can make room for it
        widest = LARGEST_ERASED if isinstance(slot.node, Steps) else math.inf
        # A number gets a fresh column, where nothing else is summed with it and rounds it.
        reused = recycler.take(slot.width if slot.discrete else 0, stage, widest)
        fresh = slot.width - len(reused)
        slot.columns = np.array([*reused, *range(width, width + fresh)], np.intp)
        width += fresh
    return width


def _in_order_of_writing(plan: ModelPlan) -> list[VariableSlot]:
    slots: list[VariableSlot] = []
    for node in plan.graph.nodes:
        slots += filter(None, [plan.grids.get(node), plan.slots.get(node)])
    return sorted(slots, key=lambda slot: slot.written)


class _Recycler:
    """Hands out the columns of variables that are no longer read, and plans the neurons that clear them."""

    def __init__(self, plan: ModelPlan, slots: Iterable[VariableSlot]) -> None:
        self._plan = plan
        self._alive = deque(sorted(slots, key=lambda slot: slot.last_read))
        self._dead: deque[tuple[VariableSlot, int]] = deque()  # a slot, and which of its columns
        self._erasers: dict[int, EraserNeurons] = {}  # by stage

    def take(self, count: int, stage: int, widest: float) -> list[int]:
        """Up to `count` columns that the MLP at `stage` sets to 0, whose range was at most `widest`.

        Stages must come in order.
        """
        while self._alive and self._alive[0].last_read <= stage:
            old = self._alive.popleft()
            self._dead.extend((old, place) for place in range(old.width))
        columns: list[int] = []
        passed_over = []
        while self._dead and len(columns) < count:
            old, place = self._dead.popleft()
            held = np.arange(2) if old.code is None else np.append(old.code[:, place], 0)  # 0 at BOS
            if np.ptp(held) > widest:
                passed_over.append((old, place))
                continue
            column = int(old.columns[place])
            self._eraser(stage).erase(column, held.min())
            old.erased = old.erased or stage
            columns.append(column)
        self._dead.extend(passed_over)
        return columns

    def _eraser(self, stage: int) -> EraserNeurons:
        if stage not in self._erasers:
            self._erasers[stage] = EraserNeurons()
            self._plan.neurons[stage].append(self._erasers[stage])
        return self._erasers[stage]


def _erasable(slot: VariableSlot) -> bool:
    """Whether taking a column's content away leaves exactly 0."""
    return slot.discrete and (slot.code is None or is_exact(slot.code))


def check_size(plan: ModelPlan, setting: Setting, width: int) -> None:
    """Refuse a model with too many parameters, and blame the expression that costs the most."""
    rows = count_rows(plan, setting)
    parameters = rows * width
    if parameters <= setting.limits.parameters:
        return
    if plan.graph.lost_precision:
        raise RaspAnchorError(
            f"Cannot compile: {plan.graph.lost_precision} Exact tables in place of the numbers would take "
            f"{parameters:,} parameters, and the limit is {setting.limits.parameters:,}."
        )

    costs: Counter[Node] = Counter({node: slot.width * rows for node, slot in plan.slots.items()})
    for heads in plan.heads.values():
        for head in heads:
            first_moved = next(iter(head.moved))
            costs[first_moved] += 2 * (head.key_width + head.value_width) * width
    for groups in plan.neurons.values():
        for group in groups:
            if group.node:
                costs[group.node] += 2 * group.count * width
    [(blamed, _)] = costs.most_common(1)

    remedy = advice(FEWER_VALUES, blamed.origin)
    if setting.readable:
        remedy += ", or use " + advice(Remedy('layout="compact"', "--layout compact"), blamed.origin)
    role = "is the largest part of a model that "
    setting.limits.check("parameters", parameters, blamed.origin, remedy, role)
