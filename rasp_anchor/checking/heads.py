"""The proof's step for one attention head: whom it attends to, and what it then writes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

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
from rasp_anchor.checking.scores import Pattern, Projection, check_scores
from rasp_anchor.checking.terms import TableSum, Unknown, require, step
from rasp_anchor.compiler.graph import Copy, Mean
from rasp_anchor.model.architecture import Architecture

_PYTHON_ROUNDING = 2.0**-52


@dataclass(frozen=True)
class Mixture:
    """What a head makes of its values."""

    usual: Numbers  # at any position but BOS
    bos: Numbers
    can_be_guarded: bool  # as in `Pattern`


def attend(
    meaning: Meaning,
    nodes: Sequence[Copy | Mean],
    widths: Sequence[int],
    head: Mapping[str, Projection],
    architecture: Architecture,
) -> Mixture:
    """Show that the head computes these nodes side by side."""
    parts = []
    start = 0
    patterns: dict[object, Pattern] = {}  # nodes that share a head mostly want one, which is checked once
    for node, width in zip(nodes, widths, strict=True):
        places = start + np.arange(width)
        start += width
        counts = isinstance(node, Mean) and node.counting
        order = node.order if isinstance(node, Copy) else None
        wanted = node.selection, type(node), counts, order
        with step(node.name):
            if wanted not in patterns:
                patterns[wanted] = check_scores(meaning, node, head["Q"], head["K"], architecture)
            pattern = patterns[wanted]
            values = head["V"][places]
            if isinstance(node, Copy):
                moved = _copy(meaning, node, values, pattern)
            else:
                moved = (_count if counts else _mean)(meaning, node, values, pattern)
        parts.append((places, moved))

    values = head["V"][np.arange(start)]
    at_bos = _one_position(values.bos, values, pattern.leak_at_bos, pattern)
    can_be_guarded = all(each.can_be_guarded for each in patterns.values())
    return Mixture(Numbers.gathered(parts, start), at_bos, can_be_guarded)


def _copy(meaning: Meaning, node: Copy, values: Projection, pattern: Pattern) -> Numbers:
    """One position is right. If the others have a weight of 0, nothing is rounded."""
    source = meaning.choices(node.source)
    require(source.decide(values.usual.value), "its values depend on more than what the program copies")
    results = Results(node, len(values.usual.grain))
    results.add(source.codes, source.table(values.usual.value))
    results.add(np.array([node.default]), value_of(values.bos)[None])
    error = TableSum.constant(np.maximum(values.usual.error.high, values.bos.error.high))
    copied = Numbers(meaning.conclude(results), error, np.minimum(values.usual.grain, values.bos.grain))
    return _one_position(copied, values, pattern.leak, pattern)


def _one_position(right: Numbers, values: Projection, leak: float, pattern: Pattern) -> Numbers:
    """The mixture of the one right position's values with what leaks in from the others."""
    if not leak:
        return right
    blended = right.widened(_error_of_misplacing(leak, values, pattern))
    return replace(blended, grain=np.zeros_like(right.grain))


def _error_of_misplacing(share: float, values: Projection, pattern: Pattern) -> TableSum:
    """How far a mixture moves if this share of the attention goes to other positions, rounding included."""
    sides = values.usual, values.bos
    low = np.minimum(*((side.value - side.error).low for side in sides))
    high = np.maximum(*((side.value + side.error).high for side in sides))
    size = np.maximum(-low, high)
    require(size < LARGEST / 2, "a sum may overflow")
    rounding = pattern.rounding(share) * size + pattern.length * SMALLEST
    return TableSum.constant(share * (high - low) + rounding)


def _count(meaning: Meaning, node: Mean, values: Projection, pattern: Pattern) -> Numbers:
    """The count n becomes a new unknown, since the error of 1 / (n + 1) must shrink as fast as its steps."""
    is_a_share = node.default == 1 and meaning.number(node.source).size.high == 0
    stray = values.usual.size.high.item()  # the values of other positions, which should be 0
    error_at_bos = (abs(value_of(values.bos) - 1) + values.bos.error.high).item()
    require(is_a_share and max(stray, error_at_bos, pattern.skew) < 1, "its values are not the program's")

    counts = np.arange(node.selection.fewest, node.selection.most + 1)[:, None]
    shares = 1 / (counts + 1)
    lowest = 1 / (1 + counts * math.exp(pattern.skew) + pattern.leak)
    highest = 1 / (1 + counts * math.exp(-pattern.skew))
    error = np.maximum(shares - lowest, highest - shares) + highest * error_at_bos + stray
    # An exact pattern only rounds 1/n and its product with the value of BOS.
    rounding = pattern.rounding(pattern.leak or stray) or 2 * ROUNDING
    error += rounding * (highest * (1 + error_at_bos) + stray) + pattern.length * SMALLEST

    unknown = Unknown(node.name, len(counts))
    share = Numbers.exactly(TableSum.of(unknown, shares), grain=np.zeros(1))
    meaning.define_number(node, share)
    return share.widened(TableSum.of(unknown, error))


def _mean(meaning: Meaning, node: Mean, values: Projection, pattern: Pattern) -> Numbers:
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
    even = Numbers(mean.value, mean.error(held, error_at_bos, ROUNDING), unknown_grain)

    # Scores that differ by up to `skew` move at most a quarter of that much attention between positions.
    misplaced = pattern.leak + pattern.skew / 4
    if not misplaced:
        return even
    return even.widened(_error_of_misplacing(misplaced, values, pattern))


class _ExactMean:
    """The true value of a `Mean`, as a real unknown, and how far a computed mean can be from it."""

    def __init__(self, node: Mean, source: TableSum) -> None:
        self.source = source
        self.default = node.default
        self.uses_default = not node.selection.fewest
        self.terms = node.selection.most

        source_span = [source.low.item(), source.high.item()]
        results = [*source_span, node.default] if self.uses_default else source_span
        low, high = min(results), max(results)
        self.points = np.unique([low, high, np.clip(0, low, high)])[:, None]
        self.unknown = Unknown(node.name, len(self.points), real=True)
        self.value = TableSum.of(self.unknown, self.points)
        self.largest = max(-low, high)
        self.smallest = max(1, low, -high)  # the tolerance is not relative below 1

        # If the terms have one sign, their mean size is the mean's size, so the error can be relative to it.
        has_one_sign = self.terms == 1 or min(source_span) >= 0 or max(source_span) <= 0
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
        # In the absolute bound, the k-th partial sum is at most k/n of the largest term.
        roundings = self.terms + 1 if self.is_relative else self.terms / 2 + 3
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
