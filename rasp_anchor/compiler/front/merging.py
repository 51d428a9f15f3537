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
    PairTable,
    Steps,
    View,
)
from rasp_anchor.compiler.rounding import Grid, fit_grid
from rasp_anchor.language.limits import CompileProblem, Remedy, advice
from rasp_anchor.language.sameness import identity
from rasp_anchor.language.tables import group_rows
from rasp_anchor.language.values import Floats, Ints, Value, group_keys


def _nearly(value: Value) -> tuple[object, type]:
    """A key that is equal for values that differ only as Python's means do."""
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return value, float
    if isinstance(value, float):
        value = round(value * 1e11) / 1e11 if abs(value) < 100 else float(f"{value:.13g}")
        return value if value == value else "nan", float
    if isinstance(value, tuple):
        return tuple(map(_nearly, value)), tuple
    return identity(value), type(value)


def alike(values: Sequence[Value], loose: bool) -> tuple[Ints, Ints]:
    """Each value's group and each group's first value. Only `loose` values, from means, are ever grouped."""
    if not loose:
        return np.arange(len(values)), np.arange(len(values))
    return group_keys(list(map(_nearly, values)))


def grid_for(steps: Steps, code: Floats | None) -> Grid | None:
    """The grid on which float32 turns the source exactly into `code[class]`, or into one-hot classes."""
    risers = steps.risers()
    below, above = steps.points[risers], steps.points[risers + 1]
    class_below, class_above = steps.codes[risers], steps.codes[risers + 1]
    bounds = steps.source.bounds()

    def load(activations: Floats) -> float:
        """The most that one output column sums, if the ReLU of each step reaches this activation."""
        if code is None:  # a step takes one class away and adds another
            classes = np.concatenate([class_below, class_above])
            return float(np.bincount(classes, np.tile(activations, 2)).max(initial=0))
        return float((activations @ abs(code[class_above] - code[class_below])).max(initial=0))

    rising_load = load(bounds.high + bounds.worst - below)
    falling_load = load(above - bounds.low + bounds.worst)
    sizes = steps.source.sizes()
    return fit_grid(below, above, (rising_load, falling_load), bounds, reach=sum(sizes), writers=len(sizes))


class Merger:
    """Changes the builder's nodes and their readers' views in place, from the output back to the inputs."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.checks = list(builder.checks)
        self.problems: list[CompileProblem] = []
        self.merged: dict[Node, Ints] = {}  # each node's new class for each of its old ones
        self._readers: dict[Node, dict[int, View]] = defaultdict(dict)

    def run(self, output: View, number: Linear | None) -> list[Node]:
        """The nodes that are needed, operands first. All readers of a node are settled before it is."""
        self._read(output)
        if number:
            self._read_sum(number)
        for check in self.checks:
            for probe in check.probes:
                self._read_sum(probe)
        needed = {self.builder.tokens.node, *(check.head for check in self.checks)}
        alive = []
        for node in reversed(self.builder.nodes):
            if node in self._readers or node.named or node in needed or _is_assumed(node):
                self._settle(node)
                alive.append(node)
        self.checks = [check for check in self.checks if _can_fail(check)]
        return alive[::-1]

    def _read(self, *views: View) -> None:
        """Note that something reads these views."""
        tokens = self.builder.tokens
        for view in views:
            if view.constant and view.node is not tokens.node:  # a constant must not keep its node alive
                view.node = tokens.node
                view.codes = np.zeros_like(tokens.codes)
            self._readers[view.node][id(view)] = view

    def _read_sum(self, linear: Linear) -> None:
        self._read(*linear.views)
        for real, _ in linear.reals:
            self._readers.setdefault(real, {})

    def _settle(self, node: Node) -> None:
        """Give the node its final form, and note what it reads."""
        if isinstance(node, Copy | Mean):
            self._read(*node.selection.views())
        if isinstance(node, Mean | Curve | Steps):
            self._read_sum(node.source)
        if isinstance(node, Approximation):
            for curve in node.curves:
                self._read_sum(curve.source)
        if isinstance(node, Discrete):
            self._merge_classes(node)

    def _merge_classes(self, node: Discrete) -> None:
        """Make one class of those on which all the node's readers agree."""
        views = list(self._readers[node].values())
        value_of_class, _ = alike(node.values, node.loose)
        if node.kept and not node.loose:
            groups = firsts = value_of_class
        else:
            own_distinctions = value_of_class if node.kept else np.zeros_like(value_of_class)
            distinctions = [*(view.codes for view in views), own_distinctions]
            groups, firsts = group_rows(np.array(distinctions).T)
        if isinstance(node, Copy):
            groups, firsts = self._settle_copy(node, groups, firsts)

        self.merged[node] = groups
        for view in views:
            view.codes = view.codes[firsts]
        if len(firsts) < len(value_of_class):
            differs_from_first = value_of_class != value_of_class[firsts][groups]
            can_occur = groups >= 0
            node.mixed = frozenset(groups[differs_from_first & can_occur].tolist())
            node.values = [node.values[first] for first in firsts.tolist()]
        match node:
            case Input():
                node.codes = groups[node.codes]
            case PairTable():
                self._settle_table(node, groups[node.cells])
            case Steps():
                self._settle_steps(node, groups[node.codes])

    def _settle_table(self, node: PairTable, cells: Ints) -> None:
        """Merging results can make rows or columns equal, and then the operands need fewer classes too."""
        rows, row_firsts = group_rows(cells)
        columns, column_firsts = group_rows(cells.T)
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
        self._read(node.source)
        if node.order:
            self._read_sum(node.order)
        return groups, firsts

    def _settle_crowding(self, node: Copy, groups: Ints) -> None:
        """Several equal values may be selected if no reader can tell their mean from one of them."""
        assert node.crowding
        source = node.source
        means = node.crowding.means
        group_of = groups.tolist()
        if source.node.loose:
            equals, firsts = alike(source.values, True)
        else:  # 1, 1.0 and True are equal too, but a copy of the first must do for all
            equals = firsts = np.arange(len(source.values))
        safe = np.ones(len(firsts), bool)  # for each set of equal values, whether several may be selected
        for code, leader in enumerate(firsts[equals].tolist()):
            results = (code, *means.get(code, ()))
            mean_raises = code not in means
            if mean_raises or any(group_of[result] != group_of[leader] for result in results):
                safe[equals[code]] = False
        uniform = node.crowding.uniform
        node.crowding = None
        if not safe.any():
            node.order = None
        if uniform and safe.all():
            return
        probes: tuple[Linear, ...] = ()
        if safe.any():
            # The guard lets several positions pass if this number is the same at all of them, and not 0.
            probe = numbered(source, (equals + 1) * safe[equals])
            self._read_sum(probe)
            probes = (probe,)
        equal = ", or equal numbers" if probes else ""
        to_average = advice(Remedy("mark the Aggregate rasp.numerical", "use tokens_int"), node.origin)
        self.checks.append(
            Check(
                kind="width",
                assumption=f"{node.origin.name} selects at most one position{equal}",
                message=f"{node.origin} selects several positions here, and was compiled to copy one. Change "
                f"the input, narrow the selector, or {to_average} to average numbers.",
                probes=probes,
                head=node,
            )
        )

    def _settle_steps(self, node: Steps, codes: Ints) -> None:
        """Sort the staircase's points, and record a problem if two classes lie too close for float32."""
        order = np.argsort(node.points, kind="stable")
        node.points = node.points[order]
        node.codes = codes[order]
        if grid_for(node, None):
            return
        risers = node.risers()
        closest = risers[np.diff(node.points)[risers].argmin()]
        below, above = (node.points[closest : closest + 2] + node.shift).tolist()
        if below == above:
            cause = f"can be {below!r} in two forms, such as float and int, that a later function tells apart"
            remedy = Remedy("Apply float() to it in that function", "Round it first")
        else:
            cause = f"can be {below!r} or {above!r}, which its readers tell apart and float32 cannot"
            remedy = Remedy(
                "Round it, move the threshold, lower max_len, or mark the output rasp.numerical",
                "Round it, move the threshold, use a shorter length, or count with selector_width",
            )
        self.problems.append(CompileProblem(node.origin, cause, remedy))


def _is_assumed(node: Node) -> bool:
    """Simplifying its readers relied on a copy's assumption, so that is checked even if none is left."""
    return isinstance(node, Copy) and node.crowding is not None


def _can_fail(check: Check) -> bool:
    """False for a check on values that, now that the graph is final, cannot occur."""
    if check.kind != "value":
        return True
    [probe] = check.probes
    if probe.reals or probe.constant:
        return True
    return any(np.array(view.values)[view.codes].any() for view in probe.views)
