"""Giving each slot its columns, and sizing the model before any weight exists."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from rasp_anchor.compiler.back.neurons import Erasers
from rasp_anchor.compiler.back.plan import Plan
from rasp_anchor.compiler.back.slots import Slot, is_exact
from rasp_anchor.compiler.back.stream import BOS_COLUMN
from rasp_anchor.compiler.front.builder import FEWER_VALUES, Setting
from rasp_anchor.compiler.graph import NUMBER, Node


@dataclass(frozen=True)
class AttentionShape:
    heads: int
    keys: int
    values: int


def attention_shape(plan: Plan, stage: int) -> AttentionShape:
    heads = plan.heads[stage]
    return AttentionShape(
        len(heads), max(h.key_width for h in heads), max(1, *(h.value_width for h in heads))
    )


def output_classes(plan: Plan) -> list[int]:
    """The values of the output that get a logit."""
    return [code for code, value in enumerate(plan.graph.output.values) if value is not NUMBER]


def count_rows(plan: Plan, setting: Setting) -> int:
    """How many parameters one column of the residual stream costs."""
    positions = sum(size + 1 for size in setting.position_ids or [setting.max_len])
    rows = len(setting.vocab) + 1 + positions + len(output_classes(plan)) + bool(plan.number)
    for stage in plan.heads:
        shape = attention_shape(plan, stage)
        rows += 2 * shape.heads * (shape.keys + shape.values)
    return rows + sum(2 * part.count + 1 for parts in plan.neurons.values() for part in parts)


def allocate(plan: Plan, setting: Setting) -> int:
    """Gives the width of the residual stream."""
    in_order = [(plan.grids.get(node), plan.slots.get(node)) for node in plan.graph.nodes]
    slots = sorted((slot for pair in in_order for slot in pair if slot), key=lambda slot: slot.written)
    # Erasing a column takes a neuron, which costs two weights in every column.
    reuse = not setting.readable and count_rows(plan, setting) > 2 * sum(slot.width for slot in slots)
    dying = deque(sorted(filter(_erasable, slots), key=lambda slot: slot.last_read) if reuse else ())
    dead: deque[tuple[Slot, int]] = deque()
    erasers: dict[int, Erasers] = {}
    width = BOS_COLUMN + 1
    for slot in slots:
        stage = slot.written - slot.written % 2  # the last MLP that can make room for it
        while dying and dying[0].last_read <= stage:
            old = dying.popleft()
            dead.extend((old, place) for place in range(old.width))
        columns: list[int] = []
        while dead and slot.discrete and len(columns) < slot.width:
            old, place = dead.popleft()
            columns.append(int(old.columns[place]))
            old.erased = old.erased or stage
            if stage not in erasers:
                erasers[stage] = Erasers()
                plan.neurons[stage].append(erasers[stage])
            erasers[stage].erase(columns[-1], 0 if old.code is None else old.code[:, place].min())
        fresh = slot.width - len(columns)
        slot.columns = np.array([*columns, *range(width, width + fresh)], np.intp)
        width += fresh
    return width


def _erasable(slot: Slot) -> bool:
    return slot.discrete and (slot.code is None or is_exact(slot.code))


def check_size(plan: Plan, setting: Setting, width: int) -> None:
    rows = count_rows(plan, setting)
    if rows * width <= setting.limits.parameters:
        return
    costs: Counter[Node] = Counter({node: slot.width * rows for node, slot in plan.slots.items()})
    for head in (head for heads in plan.heads.values() for head in heads):
        costs[next(iter(head.moved))] += 2 * (head.key_width + head.value_width) * width
    for part in (part for parts in plan.neurons.values() for part in parts):
        if part.node:
            costs[part.node] += 2 * part.count * width
    remedy = (
        f'Use layout="compact", or {FEWER_VALUES[0].lower()}{FEWER_VALUES[1:]}'
        if setting.readable
        else FEWER_VALUES
    )
    blamed = costs.most_common(1)[0][0]
    setting.limits.check(
        "parameters", rows * width, blamed.origin, remedy, "is the largest part of a model that "
    )
