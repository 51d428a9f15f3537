"""What later steps need of a variable: which of its values they treat alike."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.variables import ProgramVariable
from rasp_anchor.language.origin import Expr, pick_of
from rasp_anchor.language.values import Ints, Value

_MOST_CALLS = 100_000
Use = tuple[
    Callable[[Value, Value], Value], Sequence[Value]
]  # a function of a value and another, and those others


def stand_ins(hypothesis: Hypothesis, variable: ProgramVariable) -> Ints:
    """For each code of the variable, the first whose value gives every later step the same result."""
    values = hypothesis.values_of(variable)
    uses = list(_uses(hypothesis, variable))
    if variable is hypothesis.output or None in uses:
        return np.arange(len(values))
    calls = [(function, other) for function, others in filter(None, uses) for other in others]
    if len(calls) * len(values) > _MOST_CALLS:
        return np.arange(len(values))
    firsts: dict[Hashable, int] = {}
    results = (tuple(_result(function, value, other) for function, other in calls) for value in values)
    return np.array([firsts.setdefault(result, code) for code, result in enumerate(results)])


def _result(function: Callable[[Value, Value], Value], value: Value, other: Value) -> str:
    try:
        return repr(function(value, other))
    except Exception as error:  # the author's function, on a pair that may never reach it
        return type(error).__name__


def _uses(hypothesis: Hypothesis, variable: ProgramVariable) -> Iterator[Use | None]:
    """None stands for a use that needs the value itself."""
    by_expr = {id(each.expr): hypothesis.values_of(each) for each in hypothesis.variables}

    def of_two(function: Callable[[Value, Value], Value], first: Expr, second: Expr) -> Iterator[Use]:
        if first is variable.expr:
            yield function, by_expr[id(second)]
        if second is variable.expr:
            yield (lambda value, other: function(other, value)), by_expr[id(first)]

    for reader in hypothesis.variables:
        expr = reader.expr
        if variable in reader.reads and isinstance(expr, rasp.SequenceMap):
            yield from of_two(expr.f, expr.fst, expr.snd)
        elif variable in reader.reads and isinstance(expr, rasp.Map):
            yield (lambda value, _, function=expr.f: function(value)), [None]  # type: ignore[misc]
        elif variable in reader.reads:
            yield None
        pending = [child for child in expr.children if isinstance(child, rasp.Selector)]
        while pending:
            selector = pending.pop()
            if isinstance(selector, rasp.Select):
                yield from of_two(selector.predicate, selector.keys, selector.queries)
            elif pick := pick_of(selector):
                pending.append(pick.among)
                if pick.by is variable.expr:
                    yield None
            else:
                pending += selector.children
