"""A graph under construction, and the elementwise operations on discrete values."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from rasp_anchor.compiler.graph import (
    FAILED,
    Check,
    Discrete,
    Input,
    Linear,
    Node,
    PairTable,
    Preference,
    Selection,
    Source,
    Steps,
    View,
)
from rasp_anchor.language.failures import Failure
from rasp_anchor.language.limits import CompileProblem, Limits, Remedy
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.tables import Calls, group_rows
from rasp_anchor.language.values import Ints, Value, as_objects

N = TypeVar("N", bound=Node)

_FUSED_CELLS = 1_000_000  # above this, two small tables are better than one large one
FEWER_VALUES = Remedy(
    "Map the operands to fewer values first, or use a smaller vocab or max_len",
    "Give the operands fewer values, or use fewer tokens or a shorter length",
)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """All that lowering needs apart from the expression."""

    vocab: Sequence[Value]
    max_len: int
    causal: bool
    position_ids: tuple[int, ...] = ()
    readable: bool = True
    digits: bool = True  # whether compact may count by digits. Not all model files do
    limits: Limits = field(default_factory=Limits)


def joint(views: Sequence[View]) -> tuple[View, Ints]:
    """The coarsest view from which all these views of one node can be told, and a class for each value."""
    groups, firsts = group_rows(np.array([view.codes for view in views]).T)
    finest = max(views, key=lambda view: len(view.values))
    if len(finest.values) < len(firsts):  # no one view tells all, so the node's own values label the groups
        values = [finest.node.values[first] for first in firsts.tolist()]
    else:
        values = [finest.values[code] for code in finest.codes[firsts].tolist()]
    return View(finest.node, groups, values), firsts


def fingerprint(view: View) -> Hashable:
    """A key that is equal for views that divide one node's classes in the same way."""
    return id(view.node), view.codes.tobytes()


def whole(node: Discrete) -> View:
    """The view that is the node itself."""
    return View(node, np.arange(len(node.values)), node.values)


def numbered(view: View, numbers: Sequence[float] | Ints) -> Linear:
    """A number for each value of the view."""
    distinct, codes = np.unique(np.asarray(numbers, np.float64), return_inverse=True)
    if len(distinct) == 1:
        return Linear(constant=distinct.item())
    return Linear((View(view.node, codes[view.codes], distinct.tolist()),))


@dataclass(frozen=True)
class _OperandGrid:
    """Two operands' codes on every pair of a row and a column. Without `columns` there is one column."""

    rows: View
    columns: View | None
    first: Ints
    second: Ints


class Builder:
    """Collects the nodes, operands first, and the checks and warnings that come with them."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.limits = setting.limits
        self.nodes: list[Node] = []
        self.checks: list[Check] = []
        self.warnings: list[str] = []
        # These two are for the certificate: each count, and each pick that is used as an ordinary selector.
        self.counts: list[tuple[Selection, View]] = []
        self.winners: dict[Preference, tuple[View, Selection]] = {}
        self._made: dict[tuple[type, Hashable], Node] = {}
        self.tokens = self.input("tokens", "tokens", setting.vocab)

    def add(self, node: N, key: Hashable = None) -> N:
        """`node`, or an earlier one with the same key, which computes the same."""
        if key is not None:
            known = self._made.setdefault((type(node), key), node)
            if known is not node and not node.named and isinstance(known, type(node)):
                return known
        if isinstance(node, Discrete):
            node.loose |= any(isinstance(operand, Discrete) and operand.loose for operand in node.operands())
        self.nodes.append(node)
        return node

    def input(self, source: Source, name: str, values: Sequence[Value], table: int = 0) -> View:
        """The tokens, the indices or one table of position IDs."""
        expression = name if source == "position_ids" else f"rasp.{name}"
        origin = Origin(name, expression, "", 0)
        self.limits.check("values", len(values), origin, "Use a smaller vocab or max_len")
        codes = np.arange(len(values))
        node = Input(
            origin=origin, values=values, kept=self.setting.readable, source=source, codes=codes, table=table
        )
        return whole(self.add(node, name))

    def indices(self) -> View:
        return self.input("indices", "indices", range(self.setting.max_len))

    def constant(self, value: Value) -> View:
        return View(self.tokens.node, np.zeros(len(self.setting.vocab), np.intp), [value])

    def apply(self, function: Callable[[Value], Value], view: View, origin: Origin) -> View:
        """A Map. It needs no node: its readers look at the operand through another view."""
        calls = Calls(function)
        codes = calls.codes(view.values)[view.codes]
        return self._without_failures(View(view.node, codes, calls.results.values), calls.failure, origin)

    def combine(self, function: Callable[[Value, Value], Value], a: View, b: View, origin: Origin) -> View:
        """A SequenceMap, as a table over the pairs of values that can meet."""
        grid = self._grid(a, b, origin)
        firsts, seconds, cells = _distinct_pairs(grid, len(a.values), len(b.values))
        calls, codes = self.call(function, a.values, b.values, firsts, seconds, origin)
        results = calls.results.values
        if not calls.failure:
            return self._table(grid, codes[cells], results, origin)

        # The table gets one more class, for the calls that raise, so that a guard can see them.
        failed = len(results)
        codes = np.where(codes < 0, failed, codes)
        view = self._table(grid, codes[cells], [*results, FAILED], origin)
        view = View(view.node, np.where(view.codes == failed, -1, view.codes), results)
        return self._without_failures(view, calls.failure, origin)

    def call(
        self,
        function: Callable[[Value, Value], Value],
        a: Sequence[Value],
        b: Sequence[Value],
        firsts: Ints,
        seconds: Ints,
        origin: Origin,
    ) -> tuple[Calls, Ints]:
        """Call the function on pairs of values, and stop early if it has too many results."""

        def check_count(results: int) -> None:
            self.limits.check("values", results, origin, FEWER_VALUES)

        calls = Calls(function)
        return calls, calls.codes(a, b, at=(firsts, seconds), check_count=check_count)

    def pair(self, a: View, b: View, origin: Origin, part: str) -> tuple[View, Ints, Ints]:
        """A view that tells both operands, with their codes for each of its values."""
        grid = self._grid(a, b, origin)
        firsts, seconds, cells = _distinct_pairs(grid, len(a.values), len(b.values))
        self.limits.check("values", len(firsts), origin, FEWER_VALUES)
        values = list(zip(as_objects(a.values)[firsts], as_objects(b.values)[seconds], strict=True))
        return self._table(grid, cells, values, origin, part), firsts, seconds

    def through_table(self, view: View) -> View:
        """The same values, as a view of one operand of the view's table if they depend on that alone."""
        node = view.node
        if not isinstance(node, PairTable) or node.kept:
            return view
        return _of_one_operand(node.rows, node.columns, view.codes[node.cells], view.values) or view

    def keep(self, view: View, origin: Origin) -> View:
        """Give a named expression a node of its own, through which all its readers go."""
        node = view.node
        own: dict[str, Any] = {"origin": origin, "part": "", "named": True, "kept": True}
        if view.constant:
            view = self.constant(view.values[0])
            node = view.node
        elif node.origin is origin and not node.part:
            node.named = node.kept = True
            return view
        # Where it can, the new node is a twin of the old one with the view folded in, which adds no layer.
        if isinstance(node, Input) or (isinstance(node, Steps) and not node.kept):
            node = replace(node, codes=view.codes[node.codes], values=view.values, **own)
        elif isinstance(node, PairTable) and not node.kept:
            node = replace(node, cells=view.codes[node.cells], values=view.values, **own)
        else:
            one_column = np.arange(len(view.values))[:, None]
            node = PairTable(
                rows=view, columns=self.constant(None), cells=one_column, values=view.values, **own
            )
        return whole(self.add(node))

    def forbid(self, view: View, flags: Ints, assumption: str, message: str) -> None:
        """Have `run` raise `message` on an input where the view takes a value whose flag is set."""
        probes = (numbered(view, flags),)
        self.checks.append(Check(kind="value", assumption=assumption, message=message, probes=probes))

    def _without_failures(self, view: View, failure: Failure | None, origin: Origin) -> View:
        """Code -1 marks calls that raise. The value may never occur, so this is checked at run time."""
        if not failure:
            return view
        example = failure.example(origin)
        if not view.values:
            remedy = failure.remedy(origin, "Fix its function")
            raise CompileProblem(origin, f"raises on every value, such as {example}", remedy)
        remedy = failure.remedy(origin, "Make its function handle such values")
        self.forbid(
            View(view.node, (view.codes < 0).astype(np.intp), [0, 1]),
            np.arange(2),
            f"{origin.name} does not raise",
            f"{origin} raises here, as it does with {example}. {remedy}.",
        )
        return View(view.node, np.maximum(view.codes, 0), view.values)

    def _grid(self, a: View, b: View, origin: Origin) -> _OperandGrid:
        """The smallest grid that holds every pair of the operands' values that can meet."""
        if a.constant or b.constant or a.node is b.node:
            return _grid_of_one_node(a, b)
        # Look through unnamed tables while two nodes remain, so that one table does the work of several.
        for a_parts, b_parts in ((_parts(a), _parts(b)), (_parts(a), [b]), ([a], _parts(b))):
            if fused := _fused_grid(a, a_parts, b, b_parts):
                return fused
        self.limits.check("cells", len(a.values) * len(b.values), origin, FEWER_VALUES)
        a_by_row = np.arange(len(a.values))[:, None]
        b_by_column = np.arange(len(b.values))[None, :]
        return _OperandGrid(a, b, a_by_row, b_by_column)

    def _table(
        self, grid: _OperandGrid, cells: Ints, values: Sequence[Value], origin: Origin, part: str = ""
    ) -> View:
        """The result in each cell. It needs a node only if it depends on both the row and the column."""
        rows, columns = grid.rows, grid.columns
        if view := _of_one_operand(rows, columns, cells, values):
            return view
        assert columns
        table = PairTable(origin=origin, part=part, values=values, rows=rows, columns=columns, cells=cells)
        table = self.add(table, (fingerprint(rows), fingerprint(columns), cells.tobytes()))
        return View(table, np.arange(len(values)), values)


def _of_one_operand(rows: View, columns: View | None, cells: Ints, values: Sequence[Value]) -> View | None:
    """The table as a view of the rows' node or of the columns', if it depends on no more."""
    if columns is None or (cells == cells[:, :1]).all():
        return View(rows.node, cells[:, 0][rows.codes], values)
    if (cells == cells[:1]).all():
        return View(columns.node, cells[0][columns.codes], values)
    return None


def _grid_of_one_node(a: View, b: View) -> _OperandGrid:
    varying = [view for view in (a, b) if not view.constant]
    rows, classes = joint(varying or [a])

    def codes_by_row(view: View) -> Ints:
        codes = np.zeros_like(classes) if view.constant else view.codes[classes]
        return codes[:, None]

    return _OperandGrid(rows, None, codes_by_row(a), codes_by_row(b))


def _fused_grid(a: View, a_parts: list[View], b: View, b_parts: list[View]) -> _OperandGrid | None:
    """A grid over the parts that the operands are computed from, if those are views of just two nodes."""
    parts = a_parts + b_parts
    by_node: dict[Node, list[View]] = {}
    for part in parts:
        by_node.setdefault(part.node, []).append(part)
    if len(by_node) != 2 or len(parts) == 2:
        return None
    row_parts, column_parts = by_node.values()
    rows, row_classes = joint(row_parts)
    columns, column_classes = joint(column_parts)
    if len(row_classes) * len(column_classes) > _FUSED_CELLS:
        return None
    classes = {rows.node: row_classes[:, None], columns.node: column_classes[None, :]}
    return _OperandGrid(rows, columns, _on_grid(a, a_parts, classes), _on_grid(b, b_parts, classes))


def _parts(view: View) -> list[View]:
    """The operands of the view's table, if we may look through that, and otherwise the view itself."""
    node = view.node
    if isinstance(node, PairTable) and not node.kept:
        return [node.rows, node.columns]
    return [view]


def _on_grid(view: View, parts: list[View], classes: dict[Discrete, Ints]) -> Ints:
    """The view's code in each cell of a grid, given the class there of each of the grid's two nodes."""
    codes = [part.codes[classes[part.node]] for part in parts]
    if len(parts) == 1:
        return codes[0]
    assert isinstance(view.node, PairTable)
    row_codes, column_codes = codes
    return view.codes[view.node.cells[row_codes, column_codes]]


def _distinct_pairs(grid: _OperandGrid, firsts: int, seconds: int) -> tuple[Ints, Ints, Ints]:
    """The pairs of codes that occur, and which of them each cell holds."""
    cells = grid.first * seconds + grid.second
    is_outer_product = grid.first.shape[1] == grid.second.shape[0] == 1
    if is_outer_product and cells.size == firsts * seconds:  # every pair occurs, so there is no need to sort
        pairs = np.arange(cells.size)
    else:
        pairs, inverse = np.unique(cells, return_inverse=True)
        cells = inverse.reshape(cells.shape)
    return pairs // seconds, pairs % seconds, cells
