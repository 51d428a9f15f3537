"""Checking the claim about an S-op that is a real number: a mean, or a linear function of others."""

from tracr.rasp import rasp

from rasp_anchor.checking.lowering import numbers
from rasp_anchor.checking.lowering.cases import constant
from rasp_anchor.checking.lowering.established import OTHER_PAIRS, OTHER_VALUE, Established
from rasp_anchor.checking.lowering.numbers import Values, same_sum
from rasp_anchor.checking.terms import require
from rasp_anchor.compiler.certificate import Quantity
from rasp_anchor.compiler.graph import NUMBER, Linear, Mean, Selection, View
from rasp_anchor.language.origin import Expr, operands
from rasp_anchor.language.sameness import identity
from rasp_anchor.language.values import Value, is_number, is_ordinary_number


def check_quantity(known: Established, expr: Expr, claimed: Quantity) -> Values:
    if isinstance(expr, rasp.Aggregate):
        return _check_mean(known, expr, claimed)
    require(isinstance(expr, rasp.Map | rasp.SequenceMap), OTHER_VALUE)
    reals = {id(operand): known.real(operand) for operand in operands(expr)}
    linears, kinds, values = zip(*(reals[id(operand)] for operand in operands(expr)), strict=True)
    require(
        [value is NUMBER or value is None for kind in kinds for value in kind.values],
        "an operand is no number",
    )
    is_kind = known.cases.follows(claimed.kind, kinds, lambda *given: None if None in given else NUMBER)
    require(is_kind, "it is None in other places than the program")
    *factors, shift = claimed.weights
    slack = same_sum(claimed.linear, list(zip(linears, factors, strict=True)), shift)
    return numbers.of_linear_function(expr.f, values, claimed.weights, slack)


def _check_mean(known: Established, expr: Expr, claimed: Quantity) -> Values:
    """The node may leave out a constant, which its readers add."""
    selection = known.selection(expr.selector)
    source, kind, values = known.real(expr.sop)
    [(node, factor)] = claimed.linear.reals
    centre = claimed.linear.constant
    require(isinstance(node, Mean) and factor == 1 and not claimed.linear.views, OTHER_VALUE)
    assert isinstance(node, Mean)
    require(node.selection is selection and selection.most > 0 and not node.counting, OTHER_PAIRS)
    same_sum(node.source, [(source, 1)], -centre)
    require(claimed.linear.slack >= 2.0**-52 * selection.most * abs(centre), "it forgets how Python rounds")
    default_kind = NUMBER if is_number(expr.default) else expr.default
    if selection.fewest == 0:
        is_default = default_kind is not NUMBER or identity(claimed.when_empty) == identity(expr.default)
        require(is_default and is_ordinary_number(claimed.when_empty), "its default is not the program's")
        same_sum(Linear(constant=node.default), [(Linear(constant=claimed.when_empty), 1)], -centre)
    require(_is_kind(known, claimed.kind, selection, kind, default_kind), "it is no number in other places")
    return numbers.of_means(values, selection, claimed.when_empty)


def _is_kind(known: Established, view: View, selection: Selection, source: View, default: Value) -> bool:
    """Where a mean is a number. If its source always is one, only an empty row can be something else."""
    always_number = constant(NUMBER, known.tokens)
    if known.cases.same(source, always_number):
        never_other = default is NUMBER or known.selectors.widths(selection)[0] > 0
        if never_other and known.cases.same(view, always_number):
            return True
        for count in known.counts(selection):
            if known.cases.follows(view, [count], lambda width: NUMBER if width else default):
                return True
    return known.is_copy(view, selection, source, default)
