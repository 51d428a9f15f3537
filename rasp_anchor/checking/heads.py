"""The proof's step for one attention head: whom it attends to, and what it then writes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rasp_anchor.checking.arithmetic import (
    ALLOWANCE,
    LARGEST,
    ROUNDING,
    SLOPES,
    SMALLEST,
    Numbers,
    deviation,
    value_of,
)
from rasp_anchor.checking.meaning import Meaning, Results
from rasp_anchor.checking.scores import Projection, check_scores
from rasp_anchor.checking.terms import TableSum, Unknown, require, step
from rasp_anchor.compiler.graph import Copy, Mean

_PYTHON_ROUNDING = 2.0**-52


def attend(
    meaning: Meaning, nodes: Sequence[Copy | Mean], widths: Sequence[int], head: Mapping[str, Projection]
) -> Numbers:
    """Show that the head computes these nodes side by side. Gives its mixture of values, except at BOS."""
    parts = []
    start = 0
    patterns_shown = set()  # nodes that share a head mostly want one pattern, which is checked once
    for node, width in zip(nodes, widths, strict=True):
        places = start + np.arange(width)
        start += width
        counts = isinstance(node, Mean) and node.counting
        order = node.order if isinstance(node, Copy) else None
        pattern = node.selection, counts, order
        with step(node.name):
            if pattern not in patterns_shown:
                check_scores(meaning, node, head["Q"], head["K"])
                patterns_shown.add(pattern)
            values = head["V"][places]
            moved = _mean(meaning, node, values) if isinstance(node, Mean) else _copy(meaning, node, values)
        parts.append((places, moved))
    return Numbers.gathered(parts, start)


def _copy(meaning: Meaning, node: Copy, values: Projection) -> Numbers:
    """One position has weight 1 and the others 0, so nothing is rounded."""
    source = meaning.choices(node.source)
    require(values.usual.exact and values.bos.exact, "its values are not exact in float32")
    require(source.decide(values.usual.value), "its values depend on more than what the program copies")
    results = Results(node, len(values.usual.grain))
    results.add(source.codes, source.table(values.usual.value))
    results.add(np.array([node.default]), value_of(values.bos)[None])
    return Numbers.exactly(meaning.conclude(results), np.minimum(values.usual.grain, values.bos.grain))


def _mean(meaning: Meaning, node: Mean, values: Projection) -> Numbers:
    """The exact mean becomes a new unknown. The model and Python each come within a bound of it."""
    source = meaning.number(node.source)
    held = values.usual
    # Only a clearer message: wrong values would otherwise fail at the output, as a large error.
    plausible_error = 4 * (held.error + source.error).high + 1e-4 * abs(source.value).high
    mismatch = abs((held.value - source.value).tidied()).high
    require(mismatch <= plausible_error, "its values are not the program's")
    mean = _ExactMean(node, source.value)
    require(mean.terms * (held.size.high + values.bos.size.high) < LARGEST, "a sum may overflow")

    unknown_grain = np.zeros(1)
    pythons_error = mean.error(source, 0, _PYTHON_ROUNDING)
    meaning.define_number(node, Numbers(mean.value, pythons_error, unknown_grain))
    error_at_bos = (abs(value_of(values.bos) - node.default) + values.bos.error.high).item()
    return Numbers(mean.value, mean.error(held, error_at_bos, ROUNDING), unknown_grain)


class _ExactMean:
    """The true value of a `Mean`, as a real unknown, and how far a computed mean can be from it."""

    def __init__(self, node: Mean, source: TableSum) -> None:
        self.source = source
        self.default = node.default
        self.uses_default = node.counting or not node.selection.fewest
        self.terms = node.selection.most + node.counting

        source_span = [source.low.item(), source.high.item()]
        results = [*source_span, node.default] if self.uses_default else source_span
        low, high = min(results), max(results)
        self.points = np.unique([low, high, np.clip(0, low, high)])[:, None]
        self.unknown = Unknown(node.name, len(self.points), real=True)
        self.value = TableSum.of(self.unknown, self.points)
        self.largest = max(-low, high)
        self.smallest = max(1, low, -high)  # the tolerance is not relative below 1

        # If the terms have one sign, their mean size is the mean's size, so the error can be relative to it.
        averaged = results if node.counting else source_span
        has_one_sign = self.terms == 1 or min(averaged) >= 0 or max(averaged) <= 0
        # For a long mean of small numbers, the absolute bound, which always holds, is the tighter one.
        is_too_long = (self.terms + 1) * ROUNDING > 0.98 * SLOPES[-1] and self.largest < 2
        self.is_relative = has_one_sign and not is_too_long

    def error(self, number: Numbers, error_at_bos: float, rounding: float) -> TableSum:
        """How far the mean of `number` is from the exact mean, if each operation may err by `rounding`."""
        sizes = abs(self.points) if self.is_relative else np.full(self.points.shape, self.largest)
        intercept, slope = self._error_of_a_term(number, error_at_bos)
        inherited = intercept + slope * sizes
        if self.terms == 1:
            return TableSum.of(self.unknown, inherited)

        # 1/n is rounded, then each product, then each partial sum.
        roundings: float
        if not number.size.high:  # a count, where only the term of BOS is not 0
            roundings = 2
        elif self.is_relative:
            roundings = self.terms + 1
        else:  # the k-th partial sum is at most k/n of the largest term
            roundings = self.terms / 2 + 3
        relative_error = roundings * rounding * ALLOWANCE * math.exp(self.terms * rounding)
        underflow = self.terms * SMALLEST
        return TableSum.of(self.unknown, inherited + (sizes + inherited) * relative_error + underflow)

    def _error_of_a_term(self, number: Numbers, error_at_bos: float) -> tuple[float, float]:
        """Each term errs by at most intercept + slope * size. Gives the best such bound for the range."""
        below, above = deviation(number, self.source)
        intercepts = np.maximum(below, above).clip(0)
        if self.uses_default:
            intercepts = np.maximum(intercepts, error_at_bos - SLOPES * abs(self.default))
        small_end = min(self.largest, self.smallest) if self.is_relative else self.largest
        at_large_end = intercepts + SLOPES * self.largest
        at_small_end = intercepts + SLOPES * small_end
        best = np.argmin(at_large_end * at_small_end)
        return intercepts[best], SLOPES[best]
