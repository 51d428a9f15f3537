"""The backward pass: drop what nothing reads, and merge the values that no reader tells apart."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from rasp_anchor.compiler.front.builder import Builder, numbered
from rasp_anchor.compiler.graph import (
    Approximation,
    Check,
    Copy,
    Curve,
    Discrete,
    Input,
    Linear,
    Mean,
    Node,
    Steps,
    Table,
    View,
)
from rasp_anchor.compiler.rounding import Grid, fit_grid
from rasp_anchor.language.limits import Problem
from rasp_anchor.language.tables import group_rows
from rasp_anchor.language.values import Floats, Ints, Value


def _nearly(value: Value) -> tuple[object, type]:
    """A key that is equal for values that differ only as Python's means do."""
    if isinstance(value, float):
        if abs(value) < 100:
            value = round(value * 1e11) / 1e11
        elif not value.is_integer():
            value = float(f"{value:.13g}")
        return value if value == value else "nan", float
    if isinstance(value, tuple):
        return tuple(map(_nearly, value)), tuple
    return (value, float) if isinstance(value, int) else (repr(value), type(value))


def alike(values: Sequence[Value], loose: bool) -> tuple[Ints, Ints]:
    """Each value's group and each group's first value."""
    if not loose:
        return np.arange(len(values)), np.arange(len(values))
    first: dict[object, int] = {}
    leaders = [first.setdefault(key, place) for place, key in enumerate(map(_nearly, values))]
    starts = np.array(list(first.values()))
    return np.searchsorted(starts, leaders), starts


def grid_for(steps: Steps, code: Floats | None) -> Grid | None:
    """The grid on which float32 turns the source exactly into `code[class]`, or into one-hot classes."""
    risers, source = steps.risers(), steps.source
    below, above = steps.points[risers], steps.points[risers + 1]
    old, new = steps.codes[risers], steps.codes[risers + 1]
    bounds, loads = source.bounds(), []
    for span in (bounds.high + bounds.worst - below, above - bounds.low + bounds.worst):
        load: Floats = (
            np.bincount(np.concatenate([old, new]), np.concatenate([span, span])).astype(float)
            if code is None
            else span @ abs(code[new] - code[old])
        )
        loads.append(float(load.max(initial=0)))
    sizes = source.sizes()
    return fit_grid(below, above, (loads[0], loads[1]), bounds, sum(sizes), len(sizes))


class Merger:
    """Changes the builder's nodes and their readers' views in place, from the output back to the inputs."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.checks = list(builder.checks)
        self.problems: list[Problem] = []
        self._readers: dict[Node, dict[int, View]] = defaultdict(dict)

    def run(self, output: View, number: Linear | None) -> list[Node]:
        self._read(output)
        for linear in [number or Linear(), *(probe for check in self.checks for probe in check.probes)]:
            self._read_sum(linear)
        needed = {self.builder.tokens.node, *(check.head for check in self.checks)}
        alive = []
        for node in reversed(self.builder.nodes):
            if node in self._readers or node.named or node in needed or _is_assumed(node):
                self._settle(node)
                alive.append(node)
        self.checks = [check for check in self.checks if _can_fail(check)]
        return alive[::-1]

    def _read(self, *views: View) -> None:
        for view in views:
            if view.constant and view.node is not self.builder.tokens.node:
                view.node, view.codes = self.builder.tokens.node, np.zeros_like(self.builder.tokens.codes)
            self._readers[view.node][id(view)] = view

    def _read_sum(self, linear: Linear) -> None:
        self._read(*linear.views)
        for real, _ in linear.reals:
            self._readers.setdefault(real, {})

    def _settle(self, node: Node) -> None:
        if isinstance(node, Copy | Mean):
            self._read(*node.selection.views())
        if isinstance(node, Mean | Curve | Steps):
            self._read_sum(node.source)
        for curve in node.curves if isinstance(node, Approximation) else ():
            self._read_sum(curve.source)
        if not isinstance(node, Discrete):
            return
        views = list(self._readers[node].values())
        values = alike(node.values, node.loose)[0]
        told = [view.codes for view in views] + [values if node.kept else 0 * values]
        if node.kept and not node.loose:
            groups = firsts = values
        else:
            groups, firsts = group_rows(np.array(told).T)
        if isinstance(node, Copy):
            groups, firsts = self._settle_copy(node, groups, firsts)
        for view in views:
            view.codes = view.codes[firsts]
        if len(firsts) < len(values):
            node.mixed = frozenset(groups[(values != values[firsts][groups]) & (groups >= 0)].tolist())
            node.values = [node.values[first] for first in firsts.tolist()]
        match node:
            case Input():
                node.codes = groups[node.codes]
            case Table():
                self._settle_table(node, groups[node.cells])
            case Steps():
                self._settle_steps(node, groups[node.codes])

    def _settle_table(self, node: Table, cells: Ints) -> None:
        (rows, row_firsts), (columns, column_firsts) = group_rows(cells), group_rows(cells.T)
        node.rows = node.rows.coarsened(rows, row_firsts)
        node.columns = node.columns.coarsened(columns, column_firsts)
        node.cells = cells[row_firsts][:, column_firsts]
        self._read(node.rows, node.columns)

    def _settle_copy(self, node: Copy, groups: Ints, firsts: Ints) -> tuple[Ints, Ints]:
        source = node.source
        if node.crowding:
            self._settle_crowding(node, groups)
        # The means of equal values come last, and now are either merged or ruled out.
        firsts = firsts[firsts < max(len(source.values), node.default + 1)]
        groups = np.where(groups < len(firsts), groups, -1)
        values = [node.values[first] for first in firsts.tolist()]
        node.source = View(source.node, groups[source.codes], values)
        node.default = int(groups[node.default])
        self._read(node.source, *filter(None, [node.order]))
        return groups, firsts

    def _settle_crowding(self, node: Copy, groups: Ints) -> None:
        """Several equal values may be selected if no reader can tell their mean from one of them."""
        assert node.crowding
        source, means, group = node.source, node.crowding.means, groups.tolist()
        if source.node.loose:
            equals, firsts = alike(source.values, True)
        else:  # 1, 1.0 and True are equal too, but a copy of the first must do for all
            equals = firsts = np.arange(len(source.values))
        safe = np.ones(len(firsts), bool)
        for code, leader in enumerate(firsts[equals].tolist()):
            if code not in means or any(group[other] != group[leader] for other in (code, *means[code])):
                safe[equals[code]] = False
        uniform, node.crowding = node.crowding.uniform, None
        if not safe.any():
            node.order = None
        if uniform and safe.all():
            return
        probes = (numbered(source, (equals + 1) * safe[equals]),) if safe.any() else ()
        for probe in probes:
            self._read_sum(probe)
        equal = ", or equal numbers" if probes else ""
        self.checks.append(
            Check(
                kind="width",
                assumption=f"{node.origin.name} selects at most one position{equal}",
                message=f"{node.origin} selects several positions here, and was compiled to copy one. Change "
                "the input, narrow the selector, or mark the Aggregate rasp.numerical to average numbers.",
                probes=probes,
                head=node,
            )
        )

    def _settle_steps(self, node: Steps, codes: Ints) -> None:
        order = np.argsort(node.points, kind="stable")
        node.points, node.codes = node.points[order], codes[order]
        if grid_for(node, None):
            return
        risers = node.risers()
        closest = risers[np.diff(node.points)[risers].argmin()]
        below, above = (node.points[closest : closest + 2] + node.shift).tolist()
        if below == above:
            cause = (
                f"can be {below!r} as a float or as a whole number, and a later function tells these apart"
            )
            remedy = "Apply float() to it in that function"
        else:
            cause = f"can be {below!r} or {above!r}, which its readers tell apart and float32 cannot"
            remedy = "Round it, move the threshold, lower max_len, or mark the output rasp.numerical"
        self.problems.append(Problem(node.origin, cause, remedy))


def _is_assumed(node: Node) -> bool:
    """Simplifying its readers relied on a copy's assumption, so that is checked even if none is left."""
    return isinstance(node, Copy) and node.crowding is not None


def _can_fail(check: Check) -> bool:
    if check.kind != "value" or check.probes[0].reals or check.probes[0].constant:
        return True
    return any(np.array(view.values)[view.codes].any() for view in check.probes[0].views)
