"""Checking the claim about a selector: which pairs it selects, and for a pick, which position wins."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.checking.lowering.cases import constant, probed
from rasp_anchor.checking.lowering.established import OTHER_PAIRS, Established
from rasp_anchor.checking.lowering.selectors import predicate_clauses
from rasp_anchor.checking.terms import require
from rasp_anchor.compiler.graph import Check, Clause, Preference, View
from rasp_anchor.language.origin import Expr, Pick, operands, pick_of

_CONNECTIVES = {
    rasp.SelectorAnd: np.logical_and,
    rasp.SelectorOr: np.logical_or,
    rasp.SelectorNot: np.logical_not,
}


def check_selector(known: Established, expr: Expr, claimed: Any, checks: Sequence[Check]) -> None:
    selectors = known.selectors
    if pick := pick_of(expr):
        _check_pick(known, pick, claimed)
    elif isinstance(expr, rasp.Select):
        selected, raises = predicate_clauses(expr.predicate, known.view(expr.keys), known.view(expr.queries))
        require(selectors.equivalent(claimed.clauses, [selected]), OTHER_PAIRS)
        if raises:
            require(any(_refuses(known, check, raises) for check in checks), "nothing checks where it raises")
    elif isinstance(expr, rasp.ConstantSelector):
        size = known.constant_size(expr, checks)
        indices = known.positions(None)
        places = View(indices.node, indices.codes.clip(max=size - 1), range(size))
        require(
            selectors.equivalent(claimed.clauses, [Clause(places, places, np.array(expr.value, bool))]),
            OTHER_PAIRS,
        )
    else:
        given = list(map(known.selection, operands(expr)))
        clauses = [selection.clauses for selection in given]
        connective = _CONNECTIVES[type(expr)]
        if connective is np.logical_and:
            require(selectors.is_conjunction(claimed.clauses, *clauses), OTHER_PAIRS)
        else:
            require(selectors.combines(claimed.clauses, clauses, connective), OTHER_PAIRS)
        selectors.learn(claimed, given, connective)


def _refuses(known: Established, check: Check, raises: Clause) -> bool:
    """Whether the check refuses just the inputs that hold a pair on which the predicate raises."""
    if check.kind != "pair":
        return False
    keys, queries = (probed(probe, known.tokens) for probe in check.probes)
    if keys is None or queries is None:
        return False
    pairs = set(check.pairs)
    refused = np.array(
        [[(round(key), round(query)) in pairs for key in keys.values] for query in queries.values]
    )
    return known.selectors.same_clause(Clause(keys, queries, refused), raises)


def _check_pick(known: Established, pick: Pick, claimed: Preference) -> None:
    """The order must rise as `by` gets worse, and among equals as the index grows."""
    by = known.view(pick.by)
    has_a_value = Clause(by, constant(None, by), np.array([[value is not None for value in by.values]]))
    among = known.selection(pick.among)
    require(known.selectors.is_conjunction(claimed.among.clauses, among.clauses, [has_a_value]), OTHER_PAIRS)
    if all(value is not None for value in by.values):
        known.selectors.learn(claimed.among, [among], lambda selected: selected)
    if claimed.order is None:
        require(claimed.among.most <= 1, "nothing makes one of several positions win")
        return
    present = [value for value in by.values if value is not None]
    best_first = sorted(set(present), reverse=pick.greatest)
    require([a < b or b < a for a, b in itertools.pairwise(best_first)], "its values have no order")
    rank = {value: place for place, value in enumerate(best_first)}
    terms = claimed.order.views
    codes, indices, *term_codes = next(known.cases.of([by, known.indices], terms), [])
    ranks = np.array([-1 if value is None else rank[value] for value in by.values])[codes]
    order = sum(np.array(term.values)[code] for term, code in zip(terms, term_codes, strict=True))
    places = ranks * len(known.indices.values) + indices
    by_place = np.unique(np.column_stack([places, order])[ranks >= 0], axis=0)
    require((np.diff(by_place, axis=0) > 0).all() and not claimed.order.reals, "it prefers another position")
