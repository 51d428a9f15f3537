"""Lowering approximate operations to ReLUs, with their ranges and errors.

An operation's error is what its operands' errors become, plus the gap between the function and its chords,
plus float32's rounding in the neurons.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rasp_anchor.compiler.front.arithmetic import added, scaled
from rasp_anchor.compiler.front.builder import Builder
from rasp_anchor.compiler.front.numbers import Number, as_numbers, either_none, fits_float32, of_node
from rasp_anchor.compiler.graph import Approximation, Check, Curve, Linear, View
from rasp_anchor.compiler.rounding import LARGEST, ROUNDING, Bounds
from rasp_anchor.language.approx import Declaration
from rasp_anchor.language.limits import CompileProblem
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import Floats

_PRODUCT_TOLERANCE = 6e-6  # of the half-ranges' product; with more neurons, rounding outgrows the gain
_MORE_TOLERANCE = "Ask for a larger tolerance, or narrow the operand's range"


def approximate(
    builder: Builder, declaration: Declaration, f: Any, operands: Sequence[View | Number], origin: Origin
) -> Number:
    """The declared operation on its operands. `f` is the function that the interpreter calls."""
    numbers = as_numbers(operands, origin)
    if numbers is None:
        raise CompileProblem(
            origin, "is approximate, and takes only finite numbers and None", "Map its operands first"
        )
    a, b = (number.linear for number in numbers)
    fitter = _Fitter(builder, declaration, origin)
    try:
        match declaration.kind:
            case "product":
                linear = fitter.product(a, b)
            case "maximum":
                linear = fitter.maximum(a, b)
            case "exp":
                linear = fitter.exp(a)
            case "reciprocal":
                linear = fitter.reciprocal(a)
            case "function":
                linear = fitter.function(lambda x: f(x, 0), a)
    except OverflowError:
        raise CompileProblem(origin, "can be too large for float32", "Narrow the operand's range") from None
    return Number(origin, linear, either_none(builder, numbers, origin), None)


class _Fitter:
    """Fits ReLUs to one declared operation. In its methods, `x` and `y` are the bounds of the operands."""

    def __init__(self, builder: Builder, declaration: Declaration, origin: Origin) -> None:
        self.builder = builder
        self.declaration = declaration
        self.origin = origin
        self.tolerance = declaration.tolerance

    def product(self, a: Linear, b: Linear) -> Linear:
        """ab = ((a + b)² - (a - b)²) / 4, with both scaled to ranges of width 2."""
        x, y = a.bounds(), b.bounds()
        if x.low == x.high and not a.reals:
            return scaled(b, x.low)
        if y.low == y.high and not b.reals:
            return scaled(a, y.low)
        x_radius = (x.high - x.low) / 2 + x.worst
        y_radius = (y.high - y.low) / 2 + y.worst
        size = x_radius * y_radius
        tolerance = self.tolerance or _PRODUCT_TOLERANCE * size
        count = 2 * math.ceil(math.sqrt(size / tolerance) / 2)  # a chord of x²/4 over h is off by h²/16
        self._check_count(count)

        x_centre = (x.low + x.high) / 2 / x_radius
        y_centre = (y.low + y.high) / 2 / y_radius
        # The scaled operands, less their centres, at the four corners of their ranges.
        x_at_corners = np.array([1, 1, -1, -1])
        y_at_corners = np.array([1, -1, 1, -1])
        curves = []
        ends = []
        for sign in (1, -1):
            source = added(scaled(a, 1 / x_radius), scaled(b, sign / y_radius))
            centre = x_centre + sign * y_centre
            knots = centre + np.linspace(-2, 2, count + 1)
            squares = sign * size * knots**2 / 4
            curves.append(self._curve(source, knots, squares, anchor=count // 2))
            ends.append(centre + (x_at_corners + sign * y_at_corners))
        corners = [p * q for p in (x.low, x.high) for q in (y.low, y.high)]
        absolute = x.absolute * (y.magnitude + y.worst) + y.absolute * (x.magnitude + x.worst)
        relative = x.relative + y.relative + x.relative * y.relative
        return self._node(curves, ends, Bounds(min(corners), max(corners), absolute + tolerance, relative))

    def maximum(self, a: Linear, b: Linear) -> Linear:
        """max(a, b) = b + relu(a - b), which is never further off than the worse of the two."""
        x, y = a.bounds(), b.bounds()
        difference = added(a, scaled(b, -1))
        excess = Curve(
            source=difference, knots=np.zeros(1), signs=np.ones(1), slopes=np.ones(1), **self._labels()
        )
        diagonal = np.array([-1.0, 0, 1])
        b_itself = self._curve(b, knots=diagonal, heights=diagonal, anchor=1)
        curves = [excess, b_itself]
        reach = x.magnitude + x.worst + y.magnitude + y.worst
        bounds = Bounds(max(x.low, y.low), max(x.high, y.high), max(x.worst, y.worst))
        return self._node(curves, [np.array([-reach, reach])] * 2, bounds)

    def exp(self, source: Linear) -> Linear:
        """Knots are placed from the top down, further apart as the curve flattens."""
        x = self._promised(source)
        lowest, highest = x.low - x.worst, x.high + x.worst
        self._check_count(math.exp(highest / 2) / math.sqrt(4 * self.tolerance))
        last_knot = min(lowest, highest - 1e-3)  # even a constant operand needs two knots
        knots = [highest]
        while len(knots) < 2 or knots[-1] > lowest:
            # A chord over h is above the curve by at most f'' h² / 8; lowering it by half of that centres it.
            flatness = math.exp(min(-knots[-1] / 2, 300))  # 1 / sqrt(f''), kept from overflowing
            step = 4 * math.sqrt(self.tolerance) * flatness
            knots.append(max(knots[-1] - step, last_knot))
        points = np.array(knots[::-1])
        bounds = Bounds(math.exp(x.low), math.exp(x.high), self.tolerance, math.expm1(x.worst))
        return self._unary(source, points, np.exp(points) - self.tolerance, 0, bounds)

    def reciprocal(self, source: Linear) -> Linear:
        x = self._promised(source)
        drift = x.error(x.low) / x.low if x.low > 0 else math.inf  # the operand's largest relative error
        if drift > 0.5:
            cause = f"divides by a number as small as {self.declaration.least:g}, known to {x.worst:.2g} only"
            raise CompileProblem(self.origin, cause, "Raise `least`, or lower the tolerances before it")
        lowest, highest = x.low * (1 - drift), x.high + x.worst
        self._check_count(1 / math.sqrt(2 * self.tolerance * lowest))
        last_knot = max(highest, lowest * 1.001)  # even a constant operand needs two knots
        knots = [lowest]
        while len(knots) < 2 or knots[-1] < highest:
            step = math.sqrt(8 * self.tolerance * knots[-1] ** 3)  # as for exp, with f'' = 2 / x³
            knots.append(min(knots[-1] + step, last_knot))
        points = np.array(knots)
        bounds = Bounds(1 / x.high, 1 / x.low, self.tolerance, drift / (1 - drift))
        return self._unary(source, points, 1 / points - self.tolerance, len(points) - 1, bounds)

    def function(self, f: Callable[[float], Any], source: Linear) -> Linear:
        """Half of the tolerance goes to sampling the function, and half to leaving samples out."""
        x = source.bounds()
        slope = self.declaration.lipschitz
        count = max(1, math.ceil(slope * (x.high - x.low) / self.tolerance))
        self._check_count(count)
        points = np.linspace(x.low, x.high, count + 1)
        try:
            heights = np.array([f(point) for point in points.tolist()], np.float64)
        except Exception as error:
            cause = f"raises {type(error).__name__} ({error}) between {x.low:g} and {x.high:g}"
            raise CompileProblem(self.origin, cause, "Define its function on that whole range") from error
        allowed_rise = slope * np.diff(points) * (1 + 1e-6) + 1e-12 * abs(
            heights[1:]
        )  # with float64's rounding
        if not (abs(np.diff(heights)) <= allowed_rise).all():
            cause = f"is steeper than lipschitz={slope:g} between {x.low:g} and {x.high:g}"
            raise CompileProblem(self.origin, cause, "Give its true largest slope")
        if x.low == x.high:
            return Linear(constant=float(heights[0]))
        kept = _thinned(points, heights, self.tolerance / 2)
        between_samples = self.tolerance / 2
        inherited = slope * x.worst * (1 + 1e-6)
        bounds = Bounds(
            heights.min() - between_samples, heights.max() + between_samples, self.tolerance + inherited
        )
        return self._unary(source, points[kept], heights[kept], len(kept) // 2, bounds)

    def _promised(self, source: Linear) -> Bounds:
        """The operand's range, cut to the promised one. A check passes values up to two errors beyond it."""
        x = source.bounds()
        least, most = self.declaration.least, self.declaration.most
        if least <= x.low and x.high <= most:
            return x
        promise = f"at least {least:g}" if least > x.low else f"at most {most:g}"
        low, high = max(x.low, least), min(x.high, most)
        if low > high:
            raise CompileProblem(
                self.origin, f"has an operand that is never {promise}", "Correct the promise"
            )
        spare = 16 * ROUNDING * x.magnitude  # for the rounding of the probe itself
        low = low - x.error(low) - spare
        high = high + x.error(high) + spare
        # The probe maps this range to -1/2..1/2, so it rounds to 0 exactly when the promise is kept.
        centred = added(source, Linear(constant=-(low + high) / 2))
        probe = scaled(centred, 1 / (high - low))
        self.builder.checks.append(
            Check(
                kind="value",
                assumption=f"the operand of {self.origin.name} is {promise}",
                message=f"{self.origin} was promised an operand of {promise}. Change the input or promise.",
                probes=(probe,),
            )
        )
        # A computed value that passes may stand for a true one a little further out.
        low -= (x.error(low) + spare) / (1 - x.relative)
        high += (x.error(high) + spare) / (1 - x.relative)
        return replace(x, low=max(x.low, low), high=min(x.high, high))

    def _unary(self, source: Linear, knots: Floats, heights: Floats, anchor: int, bounds: Bounds) -> Linear:
        """A node of one curve."""
        overshoot = source.bounds().worst
        ends = np.array([knots[0] - overshoot, knots[-1] + overshoot])
        return self._node([self._curve(source, knots, heights, anchor)], [ends], bounds)

    def _curve(self, source: Linear, knots: Floats, heights: Floats, anchor: int) -> Curve:
        """The chords through the points. ReLUs open away from the anchor, which keeps their sum small."""
        chords = np.diff(heights) / np.diff(knots)
        # Going outwards from the anchor, each ReLU adds the change of slope at its knot.
        right = np.diff(chords[anchor:], prepend=0)
        left = np.diff(-chords[:anchor][::-1], prepend=0)
        right_knots = knots[anchor:-1]
        left_knots = knots[1 : anchor + 1][::-1]
        return Curve(
            source=source,
            knots=np.concatenate([right_knots, left_knots]),
            signs=np.repeat([1.0, -1.0], [len(right), len(left)]),
            slopes=np.concatenate([right, left]),
            level=float(heights[anchor]),
            **self._labels(),
        )

    def _node(self, curves: Sequence[Curve], ends: Sequence[Floats], bounds: Bounds) -> Linear:
        """`ends` gives each curve's input at each extreme, where the most neurons fire and sum the most."""
        # A sum errs by at most its number of terms, times its size, times ROUNDING.
        output_terms = np.zeros(len(ends[0]))
        output_size = np.zeros(len(ends[0]))
        input_roundings = 0.0
        for curve, points in zip(curves, ends, strict=True):
            hidden = np.maximum(curve.signs * (points[:, None] - curve.knots), 0)
            output_terms += (hidden > 0).sum(axis=1) + 2
            output_size += hidden @ abs(curve.slopes) + abs(curve.level)
            sizes = curve.source.sizes()
            input_sizes = sum(sizes) + abs(curve.knots)
            input_roundings += (len(sizes) + 2) * float(abs(curve.slopes) @ input_sizes)
        roundings = float(output_terms.max() * output_size.max() + input_roundings)
        bounds = bounds.widened(1.01 * ROUNDING * roundings)
        if not fits_float32(bounds.magnitude) or bounds.worst > LARGEST:
            raise OverflowError
        level = sum(curve.level for curve in curves)
        node = Approximation(origin=self.origin, bounds=bounds, curves=tuple(curves), at_bos=level)
        node.doubt = 2 * ROUNDING * sum(abs(curve.level) for curve in curves)
        return of_node(self.builder.add(node))

    def _labels(self) -> dict[str, Any]:
        return {"origin": self.origin, "bounds": Bounds(0, 0)}  # only the whole approximation has bounds

    def _check_count(self, count: float) -> None:
        self.builder.limits.check("values", math.ceil(count), self.origin, _MORE_TOLERANCE)


def _thinned(points: Floats, heights: Floats, tolerance: float) -> list[int]:
    """Some of the points, such that their chords pass within `tolerance` of all."""
    kept = [0]
    pending = [len(points) - 1]
    while pending:
        start, stop = kept[-1], pending[-1]
        span = slice(start, stop + 1)
        chord = np.interp(points[span], points[[start, stop]], heights[[start, stop]])
        gaps = abs(chord - heights[span])
        if gaps.max() <= tolerance or stop - start < 2:
            kept.append(pending.pop())
        else:
            worst = start + int(gaps.argmax())  # split the chord where it is furthest off
            pending.append(min(max(worst, start + 1), stop - 1))
    return kept
