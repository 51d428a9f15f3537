"""Whether float32 can deliver a numerical output to within the tolerance, and what to say if it cannot."""

import numpy as np

from rasp_anchor.compiler.graph import Curve, Linear, Mean, Real, dependencies
from rasp_anchor.compiler.rounding import ROUNDING
from rasp_anchor.language.limits import CompileProblem, Remedy, advice
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import NUMERICAL_TOLERANCE

_SECOND_ORDER = 1.001  # rounding errors are rounded in their turn


def precision_problem(output: Linear, origin: Origin) -> CompileProblem | None:
    """None if the output is within `NUMERICAL_TOLERANCE` of max(1, |value|) on every input."""
    bounds = output.bounds()
    # The tolerance is tightest where the value is nearest to 0.
    smallest = max(1, bounds.low, -bounds.high)
    allowed = NUMERICAL_TOLERANCE * smallest
    if bounds.error(smallest) <= allowed:
        return None

    errors = _absolute_errors(output)
    error = min(bounds.error(smallest), _error_of_sum(output, errors))
    if error <= allowed:
        return None

    work = f"has terms as large as {max(output.sizes(), default=0):.3g}"
    remedy = "Scale them down"
    if bounds.absolute > bounds.relative * smallest:  # the error does not shrink with the value
        work += " that may cancel"
        remedy += ", or give them all one sign"
    longest = max((real.selection.most for real in errors if isinstance(real, Mean)), default=0)
    if longest > 1:
        work = f"averages up to {longest:,} positions and {work}"
        narrower = Remedy(
            "A lower max_len, or a smaller width promised with ra.at_most",
            "A shorter length, or a smaller width promised with at_most",
        )
        remedy += f". {advice(narrower, origin)}, helps too"
    cause = f"{work}. There the precision of float32 runs out: {_off_by(error, allowed)}"
    return CompileProblem(origin, cause, remedy)


def _absolute_errors(output: Linear) -> dict[Real, float]:
    """A bound on the error of each real node behind the output.

    A node's own `Bounds` are relative where they can be, which suits small values. These are absolute, which
    is up to twice as tight for long means and sums.
    """
    import networkx as nx

    reals = [real for real, _ in output.reals]
    errors: dict[Real, float] = {}
    for node in nx.topological_sort(dependencies(reals)):
        if not isinstance(node, Real):
            continue
        error = node.bounds.worst
        if isinstance(node, Mean) and not node.counting:
            # The k-th partial sum of a mean of n terms is at most k/n of the largest term.
            roundings = node.selection.most / 2 + 3
            own_error = _SECOND_ORDER * roundings * ROUNDING * node.source.bounds().magnitude
            error = min(error, max(node.doubt, _error_of_sum(node.source, errors) + own_error))
        elif isinstance(node, Curve):  # it only gives a sum a column of its own
            error = min(error, _error_of_sum(node.source, errors))
        errors[node] = error
    return errors


def _error_of_sum(linear: Linear, errors: dict[Real, float]) -> float:
    """Whatever the order of the additions, the k-th largest partial sum holds at most n + 1 - k terms."""
    inherited = linear.slack + sum(errors[real] * abs(factor) for real, factor in linear.reals)
    largest_first = np.sort(linear.sizes())[::-1]
    partial_sums = np.cumsum(largest_first)[1:]
    products = 2 * largest_first.sum()  # each term has a rounded weight and a rounded product
    return float(inherited + _SECOND_ORDER * ROUNDING * (products + partial_sums.sum()))


def _off_by(error: float, allowed: float) -> str:
    """Both numbers, with enough digits to differ."""
    digits = 2
    while digits < 17 and f"{error:.{digits}g}" == f"{allowed:.{digits}g}":
        digits += 1
    return f"the output may be off by {error:.{digits}g}, and {allowed:.{digits}g} is allowed"
