"""The variables that a head could write. `naming` keeps those that its output really encodes.

A sharp head copies from the position that it selects. A soft one shows little in its attention. But if its
queries, keys and values read variables with few values, its output is a function of the query's value and of
how many positions in view have each value. So those counts are candidates, whatever it attends to.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from rasp_anchor.analysis.decompile import costs
from rasp_anchor.analysis.decompile.columns import (
    Attention,
    Cells,
    Column,
    Condition,
    Formula,
    Selection,
    Sheet,
)
from rasp_anchor.analysis.decompile.conditions import among, same
from rasp_anchor.analysis.decompile.encoding import averaged_numbers
from rasp_anchor.language.values import Floats

_FEW_VALUES = 6  # each of so few may be counted
_SHIFTS = (1, 2, 3, -1, -2)
_MOST_AVERAGED = 64  # values


def under(sheet: Sheet, selection: Selection, sources: Sequence[Column]) -> Iterator[Column]:
    """What a head that selects so might give: a copy of a source, or the number of positions."""
    if selection.pick != "all" or sheet.is_narrow(selection):
        yield from (sheet.copy(selection, source) for source in sources)
    if selection.pick == "all":
        yield sheet.count(*selection.conditions)


def shifts(sheet: Sheet) -> list[Selection]:
    """A head that covers two of these fits no selector well."""
    distances = [steps for steps in _SHIFTS if steps > 0 or not sheet.causal]
    return [Selection((same(sheet, sheet.places[0], -steps),)) for steps in distances]


def counts(sheet: Sheet, within: tuple[Condition, ...], sources: Sequence[Column]) -> Iterator[Column]:
    """Of the positions `within` some conditions that have each kind of value."""
    for kind in _kinds(sheet, sources):
        yield sheet.count(*dict.fromkeys((*within, *kind)))


def ends(sheet: Sheet) -> Iterator[Column]:
    """The first token, and the last but for one kind. A mere leaning towards one end gives a head those."""
    tokens = sheet.tokens
    yield sheet.copy(Selection((), "first"), tokens)
    for passed_over in range(len(tokens.values)) if len(tokens.values) <= _FEW_VALUES else []:
        others = among(sheet, tokens, np.delete(np.arange(len(tokens.values)), passed_over))
        yield sheet.copy(Selection((others,), "last"), tokens)


def means(
    sheet: Sheet, within: tuple[Condition, ...], sources: Sequence[Column], cells: Cells, outputs: Floats
) -> Iterator[Column]:
    """Of a number for each value of a source. Those numbers are found from the head's `outputs`."""
    selected = sheet.selected(within, cells)
    rows = selected.any(axis=1)
    weights = selected[rows] / selected[rows].sum(axis=1, keepdims=True)
    for source in sources:
        if not 1 < len(source.values) <= _MOST_AVERAGED or not rows.any():
            continue
        numbers = averaged_numbers(outputs[rows], weights, source.codes[cells[0][rows]], len(source.values))
        for averaged in _spellings(sheet, source, numbers) if numbers is not None else []:
            yield sheet.made(Attention("mean", Selection(within), averaged))


def _spellings(sheet: Sheet, source: Column, numbers: Floats) -> list[Column]:
    """Columns with these `numbers`, from 0 to 1, for the source's values, but for their scale and sign."""
    if source.is_numeric and len(numbers) > 2 and abs(np.corrcoef(source.values, numbers)[0, 1]) > 0.98:
        return [source]
    is_high = numbers > 0.5
    if abs(numbers - is_high).max() < 0.1:
        tests = (
            among(sheet, source, np.flatnonzero(side))
            for side in sorted((is_high, ~is_high), key=np.count_nonzero)
        )
        return [
            sheet.mapped(Formula(test.text.replace("key", source.symbol, 1), (source,), test.cost))
            for test in tests
        ]
    for steps in range(2, 25):
        if abs(numbers * steps - (whole := (numbers * steps).round())).max() < 0.1:
            table = dict(zip(source.values, whole.astype(int).tolist(), strict=True))
            name = f"NUMBERS_{source.symbol}"
            cost = costs.TABLE + costs.ENTRY * len(table)
            return [sheet.mapped(Formula(f"{name}.get({source.symbol}, 0)", (source,), cost, {name: table}))]
    return []


def _kinds(sheet: Sheet, sources: Sequence[Column]) -> Iterator[tuple[Condition, ...]]:
    """Tests on a key: of its token, of a variable that earlier layers made, and of both at once."""
    tokens = sheet.tokens
    of_tokens = []
    if tokens in sources:
        commonest = np.argsort(-np.bincount(tokens.codes[sheet.cells]), kind="stable")
        of_tokens = [among(sheet, tokens, code) for code in commonest[:_FEW_VALUES]]
    yield from ((test,) for test in of_tokens)

    made = [column for column in sources if column.operands]
    for column in made:
        for test in _tests_of(sheet, column):
            yield (test,)
            if len(tokens.values) <= _FEW_VALUES:
                yield from ((of_token, test) for of_token in of_tokens)
    for first, second in combinations([tokens, *made], 2):
        if first.unit and first.unit == second.unit:
            for sign in ("==",) if first.unit == "token" else ("==", ">", "<"):
                text = f"{first.symbol} {sign} {second.symbol}"
                flag = sheet.mapped(Formula(text, (first, second), costs.TEST))
                yield from ((test,) for test in _tests_of(sheet, flag))


def _tests_of(sheet: Sheet, column: Column) -> list[Condition]:
    size = len(column.values)
    if size < 2:
        return []
    if column.head and column.head.role == "count":  # whether there is any
        return [among(sheet, column, 0), among(sheet, column, np.arange(1, size))]
    return [among(sheet, column, code) for code in range(size if size <= _FEW_VALUES else 0)]
