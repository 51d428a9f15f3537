"""Finding the regular part of a table of two operands.

Give each row and each column a whole number, and look at their sum. A *staircase* gives one result for each
sum, which suits `x + y`, `abs(x - y)` and `x < y`. In a *region*, at the high or the low end of the sums, the
result is a function of one operand alone, which suits `max(x, y)` and `x if x else y`. A fit need not be
right in every cell.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.compiler.graph import PairTable, View
from rasp_anchor.language.tables import ranks
from rasp_anchor.language.values import Bools, Ints, is_number

_LARGEST_TERM = 2**13


@dataclass(frozen=True)
class Sum:
    """A whole number for each row, and one for each column."""

    rows: Ints
    columns: Ints

    @property
    def highest(self) -> int:
        return int(self.rows.max() + self.columns.max())

    def cells(self) -> Ints:
        return self.rows[:, None] + self.columns


@dataclass(frozen=True)
class Stairs:
    """The class goes from `classes[i]` to the next where the sum passes `starts[i]`."""

    sum: Sum
    starts: Ints
    classes: Ints  # the first is the default, which also stands wherever a region takes over


@dataclass(frozen=True)
class Region:
    """Where the sum is `edge` or more, the class is `classes[row]`, or `classes[column]` if `axis` is 1."""

    sum: Sum
    edge: int
    axis: int
    classes: Ints


@dataclass(frozen=True)
class Fit:
    stairs: Stairs
    regions: list[Region]
    cells: Ints  # what they give together


@dataclass(frozen=True)
class _Operand:
    """A number for each of an operand's values. Those that are not `regular`, such as None, have none."""

    numbers: Ints  # of the regular values only
    regular: Bools

    def __neg__(self) -> "_Operand":
        return _Operand(-self.numbers, self.regular)

    def terms(self, other: "_Operand") -> Ints:
        """A number for every value. Sums with one that is not regular lie below all others."""
        far = self.numbers.min() - np.ptp(other.numbers) - 1
        terms = np.full(len(self.regular), far)
        terms[self.regular] = self.numbers
        return terms


def fits(table: PairTable, region_cost: int | None) -> Iterator[Fit]:
    """Some fits to the table. A region is used only if it saves more than `region_cost` neurons."""
    cells = table.cells
    usual = _usual_results(cells) if region_cost else []
    for rows, columns in _numberings(table):
        fit = _Fitter(cells, rows, columns).fit(usual, region_cost or 0)
        yield fit
        if np.array_equal(fit.cells, cells):
            return
    everywhere = Sum(*(np.zeros(size, np.intp) for size in cells.shape))
    for axis, classes in enumerate(usual):
        no_steps = Stairs(everywhere, starts=np.zeros(0, np.intp), classes=classes[:1])
        fitted = np.broadcast_to(np.expand_dims(classes, 1 - axis), cells.shape)
        yield Fit(no_steps, [Region(everywhere, 0, axis, classes)], fitted)


def _numberings(table: PairTable) -> Iterator[tuple[_Operand, _Operand]]:
    """The sum and the difference of the operands, or if they are not whole numbers, of their ranks."""
    rows = _whole_numbers(table.rows)
    columns = _whole_numbers(table.columns)
    if rows and columns:
        yield rows, columns
        yield rows, -columns
        return
    present = [[value for value in view.values if value is not None] for view in (table.rows, table.columns)]
    ranked = ranks(rasp.Comparison.LT, *present) if all(present) else None
    if ranked and max(side.max() for side in ranked) < _LARGEST_TERM:
        row_ranks, column_ranks = (side.astype(np.intp) for side in ranked)
        yield _Operand(row_ranks, _not_none(table.rows)), -_Operand(column_ranks, _not_none(table.columns))


def _not_none(view: View) -> Bools:
    return np.array([value is not None for value in view.values])


def _whole_numbers(view: View) -> _Operand | None:
    """The view's values as numbers, if at least half of them are small and whole."""
    regular = [is_number(value) and abs(value) < _LARGEST_TERM and value % 1 == 0 for value in view.values]
    numbers = [int(value) for value, is_whole in zip(view.values, regular, strict=True) if is_whole]
    return _Operand(np.array(numbers), np.array(regular)) if 2 * len(numbers) >= len(regular) else None


def _commonest(groups: Ints, classes: Ints, last_resort: int = -1) -> Ints:
    """The commonest class in each group, from group 0 up. `last_resort` loses to any that occurs twice."""
    base = classes.max() + 1
    keys = groups * base + classes
    pairs, counts = np.unique(keys.astype(np.min_scalar_type(keys.max())), return_counts=True)  # sorts faster
    group_of_pair, class_of_pair = np.divmod(pairs.astype(np.intp), base)
    merits = np.where(class_of_pair == last_resort, 3, 2 * counts)
    best = np.zeros(group_of_pair[-1] + 1, np.intp)
    np.maximum.at(best, group_of_pair, merits * base + class_of_pair)  # of equals, the highest class wins
    commonest: Ints = best % base
    return commonest


def _usual_results(cells: Ints) -> list[Ints]:
    """The result that each row gives most often, and that each column does."""
    background = int(np.bincount(cells.ravel()).argmax())
    rows, columns = np.ogrid[: cells.shape[0], : cells.shape[1]]
    return [_commonest(rows, cells, background), _commonest(columns, cells, background)]


def _best_ends(savings: Ints, cost: int) -> list[tuple[bool, int, slice]]:
    """The regions that save most together, given the saving by axis and diagonal.

    Each is given by whether it is at the high end, its axis, and the diagonals that it takes.
    """
    count = savings.shape[1]
    no_region = np.zeros((len(savings), 1))
    low = np.hstack([no_region, savings.cumsum(axis=1) - cost])  # by axis, and how many diagonals it takes
    high = np.hstack([no_region, savings[:, ::-1].cumsum(axis=1) - cost])
    best_low_within = np.maximum.accumulate(low.max(axis=0))
    high_count = int((high.max(axis=0) + best_low_within[::-1]).argmax())
    low_count = int(low.max(axis=0)[: count - high_count + 1].argmax())
    ends = []
    if low_count:
        ends.append((False, int(low[:, low_count].argmax()), slice(low_count)))
    if high_count:
        ends.append((True, int(high[:, high_count].argmax()), slice(count - high_count, count)))
    return ends


class _Fitter:
    """Fits a staircase and up to two regions for one way to number the rows and the columns."""

    def __init__(self, cells: Ints, rows: _Operand, columns: _Operand) -> None:
        self.cells = cells
        self.rows = rows
        self.columns = columns
        self.sum = Sum(rows.terms(columns), columns.terms(rows))
        self.regular = rows.regular[:, None] & columns.regular
        self.lowest = int(rows.numbers.min() + columns.numbers.min())
        # The sums that occur are numbered from 0 up, and each is called a diagonal.
        offsets = self.sum.cells()[self.regular] - self.lowest
        occurs = np.bincount(offsets) > 0
        self.sums = np.flatnonzero(occurs) + self.lowest
        self.diagonals = (occurs.cumsum() - 1)[offsets]

    def fit(self, usual: list[Ints], region_cost: int) -> Fit:
        results = self.cells[self.regular]
        classes = _commonest(self.diagonals, results)
        others = self.cells[~self.regular]
        default = np.bincount(others).argmax() if others.size else classes[0]

        # What each diagonal costs in neurons: its wrong cells, and on the staircase its step too.
        stair_costs = self._count(classes[self.diagonals] != results) + (
            np.diff(classes, prepend=default) != 0
        )
        savings = []
        for axis, line_classes in enumerate(usual):
            is_wrong = np.expand_dims(line_classes, 1 - axis) != self.cells
            savings.append(stair_costs - self._count(is_wrong[self.regular]))

        regions = []
        ends = _best_ends(np.array(savings), region_cost) if savings else []
        for is_high_end, axis, taken in ends:
            edge = int(self.sums[taken][0 if is_high_end else -1])
            regions.append(Region(*self._beyond(edge, is_high_end), axis, usual[axis]))
            classes[taken] = default

        fitted = np.full(self.cells.shape, default)
        fitted[self.regular] = classes[self.diagonals]
        for region in regions:
            is_inside = region.sum.cells() >= region.edge
            fitted = np.where(is_inside, np.expand_dims(region.classes, 1 - region.axis), fitted)
        classes = np.append(default, classes)
        sums = np.append(self.lowest - 1, self.sums)
        risers = np.flatnonzero(np.diff(classes))
        return Fit(Stairs(self.sum, sums[risers], classes[np.append(risers, -1)]), regions, fitted)

    def _count(self, flags: Bools) -> Ints:
        """How many of the regular cells on each diagonal are flagged."""
        return np.bincount(self.diagonals[flags], minlength=len(self.sums))

    def _beyond(self, edge: int, is_high_end: bool) -> tuple[Sum, int]:
        """A sum, and a number that it reaches on just the regular cells from `edge` to one end."""
        if is_high_end:
            return self.sum, edge
        rows, columns = -self.rows, -self.columns
        return Sum(rows.terms(columns), columns.terms(rows)), -edge
