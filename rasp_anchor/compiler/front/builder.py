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
    Source,
    Steps,
    Table,
    View,
)
from rasp_anchor.language.limits import Limits, Problem
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.tables import Calls, group_rows
from rasp_anchor.language.values import Ints, Value, as_objects

N = TypeVar("N", bound=Node)

_CALLS_AT_ONCE = 250_000
_FUSED_CELLS = 1_000_000  # above this, two small tables are better than one large one
FEWER_VALUES = "Map the operands to fewer values first, or use a smaller vocab or max_len"


@dataclass(frozen=True, kw_only=True)
class Setting:
    """All that lowering needs apart from the expression."""

    vocab: Sequence[Value]
    max_len: int
    causal: bool
    position_ids: tuple[int, ...] = ()
    readable: bool = True
    limits: Limits = field(default_factory=Limits)


def joint(views: Sequence[View]) -> tuple[View, Ints]:
    """The coarsest view that tells all these views of one node, and a class of the node for each value."""
    groups, firsts = group_rows(np.array([view.codes for view in views]).T)
    finest = max(views, key=lambda view: len(view.values))
    values, places = finest.values, finest.codes[firsts]
    if len(values) < len(firsts):
        values, places = finest.node.values, firsts
    return View(finest.node, groups, [values[place] for place in places.tolist()]), firsts


def fingerprint(view: View) -> Hashable:
    return id(view.node), view.codes.tobytes()


def whole(node: Discrete) -> View:
    return View(node, np.arange(len(node.values)), node.values)


def numbered(view: View, numbers: Sequence[float] | Ints) -> Linear:
    """A number for each value of the view."""
    distinct, codes = np.unique(np.asarray(numbers, np.float64), return_inverse=True)
    if len(distinct) == 1:
        return Linear(constant=distinct.item())
    return Linear((View(view.node, codes[view.codes], distinct.tolist()),))


@dataclass(frozen=True)
class _Grid:
    """Two operands' codes on every pair of a row and a column. Without `columns` there is one column."""

    rows: View
    columns: View | None
    first: Ints
    second: Ints


class Builder:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.limits = setting, setting.limits
        self.nodes: list[Node] = []
        self.checks: list[Check] = []
        self.warnings: list[str] = []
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
        origin = Origin(name, name if source == "position_ids" else f"rasp.{name}", "", 0)
        self.limits.check("values", len(values), origin, "Use a smaller vocab or max_len")
        codes, kept = np.arange(len(values)), self.setting.readable
        node = Input(origin=origin, values=values, kept=kept, source=source, codes=codes, table=table)
        return whole(self.add(node, name))

    def indices(self) -> View:
        return self.input("indices", "indices", range(self.setting.max_len))

    def constant(self, value: Value) -> View:
        return View(self.tokens.node, np.zeros(len(self.setting.vocab), np.intp), [value])

    def apply(self, function: Callable[[Value], Value], view: View, origin: Origin) -> View:
        calls = Calls(function)
        codes = calls.codes(view.values)[view.codes]
        return self._without_failures(View(view.node, codes, calls.results.values), calls.failure, origin)

    def combine(self, function: Callable[[Value, Value], Value], a: View, b: View, origin: Origin) -> View:
        grid = self._grid(a, b, origin)
        firsts, seconds, cells = _distinct_pairs(grid, len(a.values), len(b.values))
        calls, codes = self.call(function, a.values, b.values, firsts, seconds, origin)
        results = calls.results.values
        if not calls.failure:
            return self._table(grid, codes[cells], results, origin)
        view = self._table(grid, (codes % (len(results) + 1))[cells], [*results, FAILED], origin)
        view = View(view.node, np.where(view.codes == len(results), -1, view.codes), results)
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
        calls, codes, a_values, b_values = Calls(function), [], as_objects(a), as_objects(b)
        for start in range(0, len(firsts), _CALLS_AT_ONCE):
            part = slice(start, start + _CALLS_AT_ONCE)
            codes.append(calls.codes(a_values[firsts[part]].tolist(), b_values[seconds[part]].tolist()))
            self.limits.check("values", len(calls.results.values), origin, FEWER_VALUES)
        return calls, np.concatenate(codes)

    def pair(self, a: View, b: View, origin: Origin, part: str) -> tuple[View, Ints, Ints]:
        """A view that tells both operands, with their codes for each of its values."""
        grid = self._grid(a, b, origin)
        firsts, seconds, cells = _distinct_pairs(grid, len(a.values), len(b.values))
        self.limits.check("values", len(firsts), origin, FEWER_VALUES)
        values = list(zip(as_objects(a.values)[firsts], as_objects(b.values)[seconds], strict=True))
        return self._table(grid, cells, values, origin, part), firsts, seconds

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
        if isinstance(node, Input) or (isinstance(node, Steps) and not node.kept):
            node = replace(node, codes=view.codes[node.codes], values=view.values, **own)
        elif isinstance(node, Table) and not node.kept:
            node = replace(node, cells=view.codes[node.cells], values=view.values, **own)
        else:
            cells, columns = np.arange(len(view.values))[:, None], self.constant(None)
            node = Table(rows=view, columns=columns, cells=cells, values=view.values, **own)
        return whole(self.add(node))

    def forbid(self, view: View, flags: Ints, assumption: str, message: str) -> None:
        probes = (numbered(view, flags),)
        self.checks.append(Check(kind="value", assumption=assumption, message=message, probes=probes))

    def _without_failures(self, view: View, failure: str, origin: Origin) -> View:
        """Code -1 marks calls that raise. The value may never occur, so this is checked at run time."""
        if not failure:
            return view
        if not view.values:
            raise Problem(origin, f"raises on every value, such as {failure}", "Fix its function")
        self.forbid(
            View(view.node, (view.codes < 0).astype(np.intp), [0, 1]),
            np.arange(2),
            f"{origin.name} does not raise",
            f"{origin} raises here, as it does with {failure}. Make its function handle such values.",
        )
        return View(view.node, np.maximum(view.codes, 0), view.values)

    def _grid(self, a: View, b: View, origin: Origin) -> _Grid:
        """Look through unnamed tables while two nodes remain, so that one table does the work of several."""
        if a.constant or b.constant or a.node is b.node:
            rows, firsts = joint([view for view in (a, b) if not view.constant] or [a])
            codes = [np.zeros_like(firsts) if view.constant else view.codes[firsts] for view in (a, b)]
            return _Grid(rows, None, codes[0][:, None], codes[1][:, None])
        for opened in ((True, True), (True, False), (False, True)):
            sides = [
                _parts(view) if is_open else [view] for view, is_open in zip((a, b), opened, strict=True)
            ]
            by_node: dict[int, list[View]] = {}
            for view in sides[0] + sides[1]:
                by_node.setdefault(id(view.node), []).append(view)
            if len(by_node) == 2 and len(sides[0] + sides[1]) > 2:
                (rows, row_firsts), (columns, column_firsts) = map(joint, by_node.values())
                if len(row_firsts) * len(column_firsts) <= _FUSED_CELLS:
                    at = {id(rows.node): row_firsts[:, None], id(columns.node): column_firsts[None, :]}
                    return _Grid(rows, columns, _on_grid(a, sides[0], at), _on_grid(b, sides[1], at))
        self.limits.check("cells", len(a.values) * len(b.values), origin, FEWER_VALUES)
        return _Grid(a, b, np.arange(len(a.values))[:, None], np.arange(len(b.values))[None, :])

    def _table(
        self, grid: _Grid, cells: Ints, values: Sequence[Value], origin: Origin, part: str = ""
    ) -> View:
        rows, columns = grid.rows, grid.columns
        if columns is None or (cells == cells[:, :1]).all():
            return View(rows.node, cells[:, 0][rows.codes], values)
        if (cells == cells[:1]).all():
            return View(columns.node, cells[0][columns.codes], values)
        table = Table(origin=origin, part=part, values=values, rows=rows, columns=columns, cells=cells)
        table = self.add(table, (fingerprint(rows), fingerprint(columns), cells.tobytes()))
        return View(table, np.arange(len(values)), values)


def _parts(view: View) -> list[View]:
    node = view.node
    return [node.rows, node.columns] if isinstance(node, Table) and not node.kept else [view]


def _on_grid(view: View, parts: list[View], at: dict[int, Ints]) -> Ints:
    codes = [part.codes[at[id(part.node)]] for part in parts]
    if len(parts) == 1:
        return codes[0]
    assert isinstance(view.node, Table)
    return view.codes[view.node.cells[codes[0], codes[1]]]


def _distinct_pairs(grid: _Grid, firsts: int, seconds: int) -> tuple[Ints, Ints, Ints]:
    """The pairs of codes that occur, and which of them each cell holds."""
    cells = grid.first * seconds + grid.second
    if cells.size == firsts * seconds and grid.first.shape[1] == grid.second.shape[0] == 1:
        pairs = np.arange(cells.size)
    else:
        pairs, inverse = np.unique(cells, return_inverse=True)
        cells = inverse.reshape(cells.shape)
    return pairs // seconds, pairs % seconds, cells
