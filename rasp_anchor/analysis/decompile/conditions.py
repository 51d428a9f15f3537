"""The tests on a key, or on a key and a query, that the attended positions nearly all pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from rasp_anchor.analysis.decompile import costs
from rasp_anchor.analysis.decompile.columns import Cells, Column, Condition, Levels, Sheet, mismatch
from rasp_anchor.analysis.decompile.membership import membership
from rasp_anchor.language.values import Bools, Floats, Ints

_LEAST_RECALL = 0.3  # of the attention, that a condition lets through. One head may cover several places
_TELLING = 4  # times that a value should have been attended to, before its absence means anything
_MOST_EXCEPTIONS = 2  # query values that stand for another, such as a separator for the start token
_MOST_CELLS = 400  # of a table of pairs
_MOST_PAIRS = 1 << 20  # of values, for two columns to be compared
_PERIODS = (2, 3, 4)
_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "!=": np.not_equal}


def suggested(
    sheet: Sheet, columns: Sequence[Column], cells: Cells, attention: Floats, *, is_sharp: bool
) -> list[Condition]:
    """`attention` is [cells, keys]. If it `is_sharp`, any small table of pairs may be a condition."""
    queries, keys = np.nonzero(attention > 0.25)
    weights = attention[queries, keys]
    visible = sheet.visible(cells)
    found: list[Condition] = []
    if not len(weights):
        return found
    for key in columns:
        attended = key.codes[cells[0][queries], keys]
        size = len(key.values)
        in_view = np.bincount(key.codes[cells[0]][visible], minlength=size)
        found += _on_keys(key, np.bincount(attended, weights, size).astype(float), in_view)
        for query in (query for query in columns if len(query.values) * size <= _MOST_PAIRS):
            pairs = query.codes[cells][queries] * size + attended
            joint = np.bincount(pairs, weights, len(query.values) * size).astype(float).reshape(-1, size)
            conditions = [*_comparisons(key, query, joint), *_by_table(key, query, joint, is_sharp)]
            found += [each for each in conditions if joint[each.holds].sum() >= _LEAST_RECALL * joint.sum()]
    return [sheet.condition(condition) for condition in found if not condition.holds.all()]


def among(sheet: Sheet, keys: Column, codes: Ints | int) -> Condition:
    """The key has one of these values."""
    holds = np.isin(np.arange(len(keys.values)), codes)
    return sheet.condition(_member(keys, holds, ~holds))


def same(sheet: Sheet, column: Column, offset: int = 0) -> Condition:
    """The key has the query's value, plus `offset`."""
    levels = Levels(column.values).of(column.values)
    return sheet.condition(_at_offset(column, column, levels - levels[:, None], offset))


def asked_only_at(sheet: Sheet, column: Column, cells: Cells) -> Condition | None:
    """The query has one of the values that it has in these cells. None if that is no limit."""
    is_in = np.bincount(column.codes[cells], minlength=len(column.values)) > 0
    if is_in.all():
        return None
    text, holds, cost = membership(column.values, is_in, ~is_in)
    return sheet.condition(
        Condition(text("query"), column, column, holds[:, None] & np.ones_like(holds), cost / 3)
    )


def _on_keys(keys: Column, attended: Floats, in_view: Ints) -> Iterator[Condition]:
    rates = attended / np.maximum(in_view, 1)
    overall = attended.sum() / in_view.sum()
    is_top = np.arange(len(rates)) == attended.argmax()
    sets = [(is_top, ~is_top)]
    for bar in (0.1 * overall, 0.4 * np.average(rates, weights=attended)):
        # A rare value is left to whichever side gives the shorter test.
        is_in = (rates >= bar) & (attended > 0)
        is_out = ~is_in & (in_view * overall >= _TELLING)
        sets.append((is_in, is_out))
    for is_in, is_out in sets:
        if is_out.any() and attended[is_in].sum() >= _LEAST_RECALL * attended.sum():
            yield _member(keys, is_in, is_out)


def _member(keys: Column, is_in: Bools, is_out: Bools) -> Condition:
    template, holds, cost = membership(keys.values, is_in, is_out)
    text = template("key")
    if keys.head and keys.head.role == "count" and keys.values == (0, 1) and holds[1]:
        text = "key > 0"  # the same on the sample, and what a person would expect of two
    return Condition(text, keys, None, holds[None], cost)


def _comparisons(keys: Column, queries: Column, joint: Floats) -> Iterator[Condition]:
    """`joint` is the attention by [query value, key value]."""
    levels = Levels([*keys.values, *queries.values])
    key_levels = levels.of(keys.values)
    query_levels = levels.of(queries.values)[:, None]
    differences = key_levels - query_levels
    relations = [_at_offset(keys, queries, differences, 0)]
    are_numbers = keys.is_numeric and queries.is_numeric
    if are_numbers:
        offsets = _commonest(differences, joint, 2)
        relations += [_at_offset(keys, queries, differences, offset) for offset in offsets if offset]
        sums = key_levels + query_levels
        for total in _commonest(sums, joint, 1):
            relations.append(Condition(f"key == {total} - query", keys, queries, sums == total, 1.5))
    is_comparable = are_numbers or (
        keys.is_ordered and queries.is_ordered and keys.nothing == queries.nothing
    )
    for sign, compare in _ORDERS.items():
        if is_comparable or sign == "!=":
            relations.append(Condition(f"key {sign} query", keys, queries, compare(differences, 0), 1.05))
    if are_numbers and keys is queries and joint[differences > 0].sum() == 0:
        reach = int(-differences[joint > 0.01 * joint.max()].min())
        window = (-reach <= differences) & (differences <= 0)
        relations.append(Condition(f"query - {reach} <= key <= query", keys, queries, window, 2.0))
    if are_numbers and keys is queries and keys.unit == "place":
        relations += _periodic(keys, differences, joint)
    for relation in relations:
        relation = replace(relation, cost=relation.cost + mismatch(keys, queries))
        yield relation
        yield from _with_exceptions(relation, joint)


def _periodic(places: Column, differences: Floats, joint: Floats) -> Iterator[Condition]:
    for period in _PERIODS if len(places.values) > 2 * _PERIODS[-1] else []:
        remainders = (-differences % period).astype(int)
        steps = int(np.bincount(remainders.ravel(), joint.ravel()).argmax())
        text = f"(query - key) % {period} == {steps}"
        yield Condition(text, places, places, remainders == steps, 2 * costs.OPERATION)


def _at_offset(keys: Column, queries: Column, differences: Floats, offset: int) -> Condition:
    shifted = f" {'+' if offset > 0 else '-'} {abs(offset)}" if offset else ""
    return Condition(f"key == query{shifted}", keys, queries, differences == offset, 1 + 0.1 * bool(offset))


def _commonest(numbers: Floats, joint: Floats, count: int) -> list[int]:
    is_whole = (joint > 0) & (numbers == numbers.round())
    distinct, which = np.unique(numbers[is_whole], return_inverse=True)
    order = np.argsort(-np.bincount(which, joint[is_whole]), kind="stable")
    return [int(number) for number in distinct[order[:count]]]


def _with_exceptions(relation: Condition, joint: Floats) -> Iterator[Condition]:
    """The relation, mended for the few query values at which it fails."""
    keys, queries = relation.operands
    totals = joint.sum(axis=1)
    missed = totals - (joint * relation.holds).sum(axis=1)
    failing = np.flatnonzero((missed > 0.7 * totals) & (missed > 0.02 * totals.sum()))
    is_mostly_right = missed.sum() < 0.4 * totals.sum()
    if not is_mostly_right or not len(failing) or len(queries.values) <= 2 * _MOST_EXCEPTIONS:
        return
    for size in range(1, _MOST_EXCEPTIONS + 1):
        for chosen in combinations(failing[np.argsort(-missed[failing])][:3], size):
            text = relation.text
            holds = relation.holds.copy()
            for code in chosen:
                special = f"query == {queries.values[code]!r}"
                wanted = joint[code].argmax()
                if joint[code, wanted] > 0.7 * totals[code]:
                    text = f"key == {keys.values[wanted]!r} if {special} else {text}"
                    holds[code] = np.arange(len(keys.values)) == wanted
                else:
                    text = f"{special} or ({text})"
                    holds[code] = True
            yield Condition(text, keys, queries, holds, relation.cost + size)


def _by_table(keys: Column, queries: Column, joint: Floats, is_sharp: bool) -> Iterator[Condition]:
    asked = np.flatnonzero(joint.any(axis=1))
    wanted = joint.argmax(axis=1)[asked]
    is_a_function = joint[asked, wanted].sum() > 0.9 * joint.sum()
    is_a_pattern = keys.unit == queries.unit == "place" and not is_sharp  # a trained head's habits
    if is_a_function and not is_a_pattern and len(set(wanted)) > 1 and joint.sum() > _TELLING * len(asked):
        holds = np.zeros(joint.shape, bool)
        holds[asked, wanted] = True
        table = {queries.values[query]: keys.values[key] for query, key in zip(asked, wanted, strict=True)}
        cost = 2 + costs.ENTRY * len(table)
        yield Condition("key == WANTED.get(query)", keys, queries, holds, cost, {"WANTED": table})
    elif is_sharp and joint.size <= _MOST_CELLS:
        holds = joint > 0
        allowed = {
            queries.values[query]: [keys.values[key] for key in np.flatnonzero(holds[query])]
            for query in asked
        }
        cost = 2.5 + costs.ENTRY * holds.sum()
        yield Condition("key in ALLOWED.get(query, [])", keys, queries, holds, cost, {"ALLOWED": allowed})
