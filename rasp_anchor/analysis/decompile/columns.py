"""Candidate variables. A column is one S-op of a program to be, with its values on the search's inputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Literal

import numpy as np

from rasp_anchor.analysis.deadline import check_deadline
from rasp_anchor.analysis.decompile import costs
from rasp_anchor.language.values import Bools, Floats, Ints, Value, as_objects
from rasp_anchor.tasks.examples import PAD, Examples, Labels

Cells = tuple[Ints, Ints]  # rows and positions. A cell is one position of one input
Lookups = Mapping[str, Mapping[Value, Value]]  # the tables that a piece of Python names
Pick = Literal["all", "first", "last", "least", "greatest"]

NOT_A_NUMBER = 1e12  # the levels of text, flags and None start here


@dataclass(frozen=True, eq=False)
class Formula:
    """A Python expression, in which each operand stands as its `symbol`."""

    text: str
    operands: tuple["Column", ...] = ()
    cost: float = 0.0
    lookups: Lookups = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Condition:
    """One `Select`. Its text is about `key`, and about `query` if it has queries."""

    text: str
    keys: "Column"
    queries: "Column | None"
    holds: Bools  # [values of the queries, or 1; values of the keys]
    cost: float = 1.0
    lookups: Lookups = field(default_factory=dict)

    @property
    def operands(self) -> tuple["Column", ...]:
        return (self.keys,) if self.queries is None else (self.keys, self.queries)

    def at(self, cells: Cells) -> Bools:
        """[cells, keys], with each cell as the query."""
        keys = self.keys.codes[cells[0]]
        if self.queries is None:
            return np.asarray(self.holds[0].take(keys))
        row_starts = self.queries.codes[cells] * self.holds.shape[1]
        return np.asarray(self.holds.take(row_starts[:, None] + keys))


@dataclass(frozen=True)
class Selection:
    """The positions that meet all the conditions, or one of them."""

    conditions: tuple[Condition, ...] = ()
    pick: Pick = "all"
    by: "Column | None" = None  # for the least and the greatest

    @property
    def operands(self) -> tuple["Column", ...]:
        compared = tuple(column for condition in self.conditions for column in condition.operands)
        return compared if self.by is None else (*compared, self.by)

    @property
    def cost(self) -> float:
        picking = costs.PICK * ((self.pick != "all") + (self.by is not None))
        return sum(condition.cost for condition in self.conditions) + picking


@dataclass(frozen=True)
class Attention:
    """A head. A copy gives `default` where nothing is selected."""

    role: Literal["copy", "count", "mean"]
    selection: Selection
    source: "Column | None" = None
    default: Value = None

    @property
    def operands(self) -> tuple["Column", ...]:
        return self.selection.operands if self.source is None else (*self.selection.operands, self.source)

    @property
    def cost(self) -> float:
        return costs.HEAD + self.selection.cost + costs.MEAN * (self.role == "mean")


@dataclass(frozen=True, eq=False)
class Column:
    made_by: Formula | Attention | str  # or the Python for an input, such as `rasp.tokens`
    values: tuple[Value, ...]
    codes: Ints  # [inputs, length]: indices into `values`. Past an input's end they mean nothing
    optional: bool = False  # RASP needs it to say something that a trained head does in one step

    @property
    def symbol(self) -> str:
        return f"column_{id(self)}"

    @property
    def as_formula(self) -> Formula:
        return Formula(self.symbol, (self,))

    @property
    def head(self) -> Attention | None:
        return self.made_by if isinstance(self.made_by, Attention) else None

    @property
    def operands(self) -> tuple["Column", ...]:
        return () if isinstance(self.made_by, str) else self.made_by.operands

    @cached_property
    def program(self) -> tuple["Column", ...]:
        """It and all that it is made from, each after its operands."""
        return (*needed_by(self.operands), self)

    @cached_property
    def length(self) -> float:
        return length_of([self])

    @cached_property
    def is_numeric(self) -> bool:
        return all(map(is_quantity, self.values))

    @cached_property
    def is_ordered(self) -> bool:
        return self.is_numeric or all(isinstance(value, str) for value in self.values)

    @cached_property
    def unit(self) -> str | None:
        """Whether its values are tokens or places, if that is plain."""
        if isinstance(self.made_by, str):
            return "token" if self.made_by == "rasp.tokens" else "place"
        if isinstance(self.made_by, Formula):
            return None
        return self.made_by.source.unit if self.made_by.source else "place"

    @property
    def nothing(self) -> Value:
        """What a copy of it gives where nothing is selected. Unlike None, a function gets to see this."""
        if self.is_numeric:
            return -1 if min(self.values) >= 0 else int(min(self.values)) - 1
        return "" if self.is_ordered else -1


def needed_by(columns: Iterable[Column]) -> tuple[Column, ...]:
    return tuple(dict.fromkeys(part for column in columns for part in column.program))


def length_of(columns: Iterable[Column]) -> float:
    """The length of the program that makes these columns."""
    return sum(part.made_by.cost for part in needed_by(columns) if not isinstance(part.made_by, str))


def mismatch(first: Column, second: Column) -> float:
    """The further cost of comparing a token with a place."""
    return costs.MISMATCH * ({first.unit, second.unit} == {"token", "place"})


def can_be_default(value: Value) -> bool:
    """tracr allows no other kind where a head selects nothing."""
    return isinstance(value, str | float | int)


def is_quantity(value: Value) -> bool:
    """A number that the search can calculate with. One too large or too fine for that is a mere label."""
    return type(value) in (int, float) and (value == 0 or 1e-4 <= abs(value) < NOT_A_NUMBER / 1000)


class Levels:
    """Values as floats, so that NumPy can compare and add them. Text keeps its order, above all numbers."""

    def __init__(self, values: Iterable[Value]) -> None:
        values = list(values)
        self._numbers = {self._level(value): value for value in reversed(values) if is_quantity(value)}
        others = Labels(value for value in values if not is_quantity(value)).values
        self._others = Labels(sorted(others, key=lambda value: (type(value).__name__, str(value))))

    def of(self, values: Sequence[Value]) -> Floats:
        return np.array([self._level(value) for value in values], float)

    def value(self, level: float) -> Value:
        if level >= NOT_A_NUMBER:
            return self._others.values[int(level - NOT_A_NUMBER)]
        return self._numbers.get(level, int(level) if level == int(level) else float(level))

    def _level(self, value: Value) -> float:
        if is_quantity(value):
            return float(round(value, 9))
        return NOT_A_NUMBER + int(self._others.codes([value])[0])


class Sheet:
    """Makes columns on one set of inputs. Equal requests give the same column."""

    def __init__(self, examples: Examples, causal: bool) -> None:
        self.causal = causal
        self.present: Bools = examples.tokens != PAD
        self.cells = cells_of(self.present)
        self.tokens = self._column("rasp.tokens", examples.vocabulary.tokens, examples.tokens[self.cells])
        self.indices = self._column("rasp.indices", range(self.present.shape[1]), self.cells[1])
        self.places = [self.indices]
        if examples.positions is not None:
            tables = (ids[self.cells] for ids in examples.positions.swapaxes(0, 1))
            self.places = [
                self._column(f"ra.position_ids({table})", range(ids.max() + 1), ids)
                for table, ids in enumerate(tables)
            ]
        self._conditions: dict[object, Condition] = {}
        self.made = cache(self._made)
        self.chosen = cache(self._chosen)

    def condition(self, condition: Condition) -> Condition:
        """The one object for all equal conditions, so that equal selections compare equal."""
        key = (condition.keys, condition.queries, condition.text, condition.holds.tobytes())
        return self._conditions.setdefault(key, condition)

    def visible(self, cells: Cells) -> Bools:
        """[cells, keys]."""
        rows, positions = cells
        in_view = self.present[rows]
        if self.causal:
            in_view &= np.arange(in_view.shape[1]) <= positions[:, None]
        return in_view

    def selected(self, conditions: Iterable[Condition], cells: Cells) -> Bools:
        selected = self.visible(cells)
        for condition in conditions:
            selected &= condition.at(cells)
        return selected

    def copy(self, selection: Selection, source: Column) -> Column:
        return self.made(Attention("copy", selection, source, source.nothing))

    def count(self, *conditions: Condition) -> Column:
        return self.made(Attention("count", Selection(conditions)))

    def mapped(self, formula: Formula) -> Column:
        """The column of a formula of up to three operands. Python computes it, as it will in the program."""
        operands = formula.operands or (self.tokens,)
        if formula.text == operands[0].symbol:
            return operands[0]
        arguments = ", ".join(operand.symbol for operand in operands)
        function = eval(f"lambda {arguments}: {formula.text}", dict(formula.lookups))
        sizes = [len(operand.values) for operand in operands]
        combined = np.ravel_multi_index([operand.codes[self.cells] for operand in operands], sizes)
        occurring, which = np.unique(combined, return_inverse=True)
        by_operand = zip(operands, np.unravel_index(occurring, sizes), strict=True)
        calls = zip(*(as_objects(operand.values)[codes] for operand, codes in by_operand), strict=True)
        results = Labels()
        codes = results.codes(None if None in call else function(*call) for call in calls)
        whole = Formula(formula.text, operands, formula.cost, formula.lookups)
        return self._column(whole, results.values, codes[which])

    def is_narrow(self, selection: Selection) -> bool:
        """Whether no query has more than one position to choose from."""
        return max(self.count(*selection.conditions).values) <= 1  # type: ignore[no-any-return]

    def _chosen(self, selection: Selection) -> Ints:
        """[inputs, length]: the position that each query picks, or -1."""
        selected = self.selected(selection.conditions, self.cells)
        ranks = preference(selection, self.cells[0], selected.shape[1])
        chosen = np.full(self.present.shape, -1)
        chosen[self.cells] = np.where(selected.any(axis=1), (selected * ranks).argmax(axis=1), -1)
        return chosen

    def _made(self, head: Attention) -> Column:
        check_deadline()
        rows = self.cells[0]
        source = head.source
        if source is not None and head.role == "copy":
            chosen = self.chosen(head.selection)[self.cells]
            values = Labels(source.values)
            [default] = values.codes([head.default])
            return self._column(
                head, values.values, np.where(chosen < 0, default, source.codes[rows, chosen])
            )
        counts = self._totals(head.selection.conditions, self.present).astype(int)
        if source is None:
            return self._column(head, range(counts.max() + 1), counts)
        numbers = np.array(source.values, float)[source.codes]
        means = self._totals(head.selection.conditions, numbers) / np.maximum(counts, 1)
        distinct, codes = np.unique(means.round(9), return_inverse=True)
        return self._column(head, distinct.tolist(), codes)

    def _totals(self, conditions: Sequence[Condition], numbers: Floats | Bools) -> Floats:
        """For each cell, the sum of the `numbers` at the positions that it selects."""
        if any(condition.queries for condition in conditions):
            selected = self.selected(conditions, self.cells)
            if numbers is self.present:
                return np.asarray(np.count_nonzero(selected, axis=1), float)
            return np.asarray(np.einsum("ck,ck->c", selected, numbers[self.cells[0]]))
        # Tests on the key alone select the same for every query, so a running sum will do.
        terms = np.where(self.present, numbers, 0).astype(float)
        for condition in conditions:
            terms *= condition.holds[0][condition.keys.codes]
        return np.asarray(
            terms.cumsum(axis=1)[self.cells] if self.causal else terms.sum(axis=1)[self.cells[0]]
        )

    def _column(self, made_by: Formula | Attention | str, values: Sequence[Value], codes: Ints) -> Column:
        """`codes` has an entry for each cell. Only values that occur are kept, in order if they have one."""
        occurring = np.flatnonzero(np.bincount(codes))
        kept = [values[code] for code in occurring.tolist()]
        order = np.argsort(Levels(kept).of(kept), kind="stable")
        renumbered = np.zeros(len(values), np.int32)
        renumbered[occurring[order]] = np.arange(len(order))
        grid = np.zeros(self.present.shape, np.int32)
        grid[self.cells] = renumbered[codes]
        return Column(made_by, tuple(kept[place] for place in order), grid)


def preference(selection: Selection, rows: Ints, length: int) -> Ints:
    """[rows or 1, keys]: positive, and highest for the key that is picked. The first wins a tie."""
    if selection.by is None:
        earliest = np.arange(length, 0, -1, dtype=np.int16)[None]
        return earliest[:, ::-1] if selection.pick == "last" else earliest
    codes = selection.by.codes[rows]
    return codes + 1 if selection.pick == "greatest" else len(selection.by.values) - codes


def cells_of(mask: Bools) -> Cells:
    rows, positions = np.nonzero(mask)
    return rows, positions


def some_of(cells: Cells, kept: slice | Ints | Bools) -> Cells:
    return cells[0][kept], cells[1][kept]
