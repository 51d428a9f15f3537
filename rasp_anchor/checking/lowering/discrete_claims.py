"""Checking the claim about an S-op whose values can be listed."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.checking.lowering.cases import ANY, constant, distinct, holds, picked, whole
from rasp_anchor.checking.lowering.established import OTHER_PAIRS, OTHER_VALUE, Established
from rasp_anchor.checking.lowering.selectors import predicate_clauses, same_pairs
from rasp_anchor.checking.terms import require
from rasp_anchor.compiler.certificate import Claim, Digits
from rasp_anchor.compiler.graph import Check, Clause, Preference, Ranked, Selection, View
from rasp_anchor.language.origin import Expr, operands
from rasp_anchor.language.values import Bools, Ints, Value

_CASES_AT_ONCE = 30_000  # few enough to stay in the processor's cache
_PLAIN = {int, float, bool, str, type(None)}  # of these types, only None equals None


def is_value(known: Established, expr: Expr, view: View, claim: Claim) -> bool:
    same = known.cases.same
    match expr:
        case rasp.TokensType():
            return same(view, known.tokens)
        case rasp.IndicesType():
            return same(view, known.positions(expr.annotations.get("position_table")))
        case rasp.Full():
            return same(view, constant(expr.fill, known.tokens))
        case rasp.LengthType():
            return any(same(view, length) for length in known.lengths())
        case rasp.ConstantSOp():
            size = known.constant_size(expr, claim.checks)
            return known.cases.follows(
                view, [known.positions(None)], lambda i: expr.value[i] if i < size else ANY
            )
        case rasp.Map() | rasp.SequenceMap():
            return _is_function(known, view, expr.f, list(map(known.view, operands(expr))), claim.checks)
        case rasp.SelectorWidth() if claim.digits:
            return _is_sum_by_digits(known, view, known.selection(expr.selector), claim.digits)
        case rasp.SelectorWidth():
            return known.is_count(view, known.selection(expr.selector))
        case rasp.Aggregate():
            picks = known.results[id(expr.selector)]
            is_plain = known.certificate.winners.get(picks, (None, None))[1] is getattr(
                view.node, "selection", ANY
            )
            if isinstance(picks, Preference) and not is_plain:
                return known.is_copy(view, picks.among, expr.sop, expr.default, picks.order)
            return known.is_copy(view, known.selection(expr.selector), expr.sop, expr.default)
    return False


def _is_function(
    known: Established, view: View, function: Any, given: list[View], checks: Sequence[Check]
) -> bool:
    """The view has the function's result, and the input is refused just where that raises."""
    flags = known.flags(checks)
    is_refused = np.array(flags.values).round() != 0
    is_plain = all(set(map(type, operand.values)) <= _PLAIN for operand in given)

    def holds_in(cases: list[Ints]) -> bool:
        *codes, held, flagged = cases
        firsts, which = distinct(codes)
        arguments = [picked(operand.values, code[firsts]) for operand, code in zip(given, codes, strict=True)]
        results, call_raises = _results(function, arguments, is_plain)
        raises = call_raises[which]
        is_right = raises | holds(view, held, results, which)
        return np.array_equal(raises, is_refused[flagged]) and bool(is_right.all())

    # Each piece goes through the views' values once, so it is no shorter than those.
    at_once = max(_CASES_AT_ONCE, *(len(each.values) for each in [*given, view]))
    for cases in known.cases.of(given, [view, flags]):
        starts = range(0, len(cases[0]), at_once)
        if all(holds_in([codes[start : start + at_once] for codes in cases]) for start in starts):
            return True
    return False


def _results(function: Any, arguments: list[list[Value]], is_plain: bool) -> tuple[list[Value], Bools]:
    """What the interpreter gives for the arguments side by side, and on which of them it raises."""
    raises = np.zeros(len(arguments[0]), bool)
    if is_plain and len(arguments) == 2:  # there may be millions of pairs, and most functions never raise
        with suppress(Exception):
            pairs = zip(*arguments, strict=True)
            return [None if x is None or y is None else function(x, y) for x, y in pairs], raises

    results = []
    for place, case in enumerate(zip(*arguments, strict=True)):
        try:
            has_none = case[0] is None if len(case) == 1 else None in case  # as tracr tests
            results.append(None if has_none else function(*case))
        except Exception:
            results.append(None)
            raises[place] = True
    return results, raises


def _is_sum_by_digits(known: Established, view: View, selection: Selection, digits: Digits) -> bool:
    """One number is less than another if, at one digit, it is less and all before that are equal."""
    comparison = digits.comparison
    require(
        comparison in selection.clauses and _compares_digits(known, digits), "its digits are not its keys'"
    )
    clauses = [clause for clause in selection.clauses if clause is not comparison]
    parts = zip(digits.keys, digits.queries, digits.counts, strict=True)
    for place, (keys, queries, (counted, count)) in enumerate(parts, start=1):
        order = rasp.Comparison.LEQ if digits.inclusive and place == len(digits.keys) else rasp.Comparison.LT
        decides, _ = predicate_clauses(order, keys, queries)
        require(known.selectors.equivalent(counted.clauses, [*clauses, decides]), OTHER_PAIRS)
        require(known.is_count(count, counted), OTHER_VALUE)
        clauses.append(predicate_clauses(rasp.Comparison.EQ, keys, queries)[0])
    fewest, most = known.selectors.widths(selection)
    return _is_total(known, view, [count for _, count in digits.counts], fewest, most)


def _compares_digits(known: Established, digits: Digits) -> bool:
    base = 1 + max(max(view.values) for view in [*digits.keys, *digits.queries])
    ranks = []
    codes = []
    for view, sides in (
        (digits.comparison.queries, digits.queries),
        (digits.comparison.keys, digits.keys),
    ):
        code, *digit_codes = next(known.cases.of([view], sides), [])
        by_digit = [np.array(side.values)[code] for side, code in zip(sides, digit_codes, strict=True)]
        ranks.append(np.ravel_multi_index(by_digit, (base,) * len(sides)))
        codes.append(code)
    queries, keys = ranks
    by_digits = Clause(known.tokens, known.tokens, Ranked(keys, queries + digits.inclusive, equal=False))
    return same_pairs(digits.comparison, codes, by_digits, [np.arange(len(side)) for side in ranks])


def _is_total(known: Established, view: View, counts: list[View], fewest: int, most: int) -> bool:
    """Whether the view is the counts' sum wherever that can occur. Partial sums are found as tables."""
    if len(counts) > 2 and hasattr(view.node, "cells"):
        halves = {}
        middle = len(counts) // 2
        for operand, half in itertools.product(view.node.operands(), (counts[:middle], counts[middle:])):
            if _is_total(known, whole(operand), half, 0, most):  # type: ignore[arg-type]
                halves[id(half[0])] = whole(operand)  # type: ignore[arg-type]
        counts = list(halves.values()) if len(halves) == 2 else counts
    return known.cases.follows(
        view, counts, lambda *parts: sum(parts) if fewest <= sum(parts) <= most else ANY
    )
