"""S-ops that are held as real numbers, and passing between those and discrete values."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rasp_anchor.compiler.front.arithmetic import as_linear
from rasp_anchor.compiler.front.builder import FEWER_VALUES, Builder, numbered, whole
from rasp_anchor.compiler.graph import NUMBER, Curve, Input, Linear, Real, Selection, Steps, View
from rasp_anchor.compiler.rounding import LARGEST, SMALLEST
from rasp_anchor.language.limits import Limits, Problem
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.tables import Calls
from rasp_anchor.language.values import Interner, Value, is_number

# From 3.12 Python's sum corrects its own rounding, so it may land beside any plain sum.
_SUM_ULPS = (0,) if sys.version_info < (3, 12) else (0, -1, 1, -2, 2)


Groups = Sequence[Sequence[Value]]

CENTRED = "centred"  # the part name of a mean that leaves out a large constant


@dataclass(eq=False)
class Number:
    """`linear` where `kind` is `NUMBER`, and elsewhere the value of `kind`, such as None."""

    origin: Origin
    linear: Linear
    kind: View
    list_values: Callable[[], Groups] | None  # all that `linear` can be; None if it is approximate
    loose: bool = True
    selection: Selection | None = None  # if set, there is a group of values for each width that it can have
    retype: Callable[[View], View] | None = None  # tells 1 from 1.0, which are one point on a staircase
    _groups: Groups | None = None
    _view: View | None = None

    def groups(self, reader: Origin) -> Groups:
        """Listed only when a reader needs them, since a mean has very many values."""
        if self.list_values is None:
            raise Problem(
                reader,
                f"needs the exact value of {self.origin.name}, which is approximate",
                "Use only sums, means and approximate operations on it, and mark the output rasp.numerical",
            )
        if self._groups is None:
            self._groups = self.list_values()
        return self._groups

    def values(self, reader: Origin) -> Sequence[Value]:
        """Means come before the values that they average, so that 1.0 and not True stands for both."""
        distinct = Interner()
        for group in self.groups(reader)[::-1]:
            distinct.codes(group)
        return distinct.values


def fits_float32(value: Value) -> bool:
    return is_number(value) and (value == 0 or SMALLEST < abs(value) < LARGEST)


def holds_numbers(view: View) -> bool:
    numbers = [value for value in view.values if is_number(value)]
    return bool(numbers) and all(map(fits_float32, numbers))


def as_number(operand: View | Number, origin: Origin) -> Number:
    if isinstance(operand, Number):
        return operand
    numbers, kinds = [value for value in operand.values if is_number(value)], Interner()
    codes = kinds.codes([NUMBER if is_number(value) else value for value in operand.values])
    linear = numbered(operand, [value if is_number(value) else numbers[0] for value in operand.values])
    kind = View(operand.node, codes[operand.codes], kinds.values)
    return Number(origin, linear, kind, lambda: [numbers], operand.node.loose, _view=operand)


def as_view(builder: Builder, operand: View | Number, reader: Origin) -> View:
    if isinstance(operand, View):
        return operand
    if operand._view is None:
        values, shift = operand.values(reader), operand.linear.constant
        source = replace(operand.linear, constant=0.0)
        if not all(isinstance(view.node, Input) for view in source.views):
            source = materialised(builder, source, operand.origin, part="sum")
        points, codes = np.array(values, np.float64) - shift, np.arange(len(values))
        steps = Steps(
            origin=operand.origin, part="level", values=values, source=source, points=points, codes=codes
        )
        steps.loose, steps.shift = operand.loose, shift
        view = whole(builder.add(steps))
        if operand.retype:
            view = operand.retype(view)
            values = view.values
        if not operand.kind.constant:
            view, levels, kinds = builder.pair(view, operand.kind, operand.origin, "value")
            chosen, others = Interner(), operand.kind.values
            pairs = zip(levels.tolist(), kinds.tolist(), strict=True)
            places = chosen.codes([values[level] if others[k] is NUMBER else others[k] for level, k in pairs])
            view = View(view.node, places[view.codes], chosen.values)
        operand._view = view
    return operand._view


def materialised(builder: Builder, linear: Linear, origin: Origin, part: str = "") -> Linear:
    """The sum as a node of its own: relu(x) - relu(-x)."""
    signs = np.array([1.0, -1.0])
    node = Curve(
        origin=origin,
        part=part,
        bounds=linear.bounds(),
        source=linear,
        knots=0 * signs,
        signs=signs,
        slopes=signs,
    )
    return of_node(builder.add(node))


def of_node(node: Real) -> Linear:
    return Linear(reals=((node, 1.0),))


def keep_number(builder: Builder, number: Number, origin: Origin) -> View | Number:
    """Give a named expression a node of its own, through which all its readers go."""
    linear = number.linear
    if any(real.part == CENTRED for real, _ in linear.reals):  # one float32 would lose what centring won
        return builder.keep(as_view(builder, number, origin), origin)
    if not any(real.origin is origin for real, _ in linear.reals[:1]):
        linear = materialised(builder, linear, origin)
    linear.reals[0][0].named = True
    return replace(number, origin=origin, linear=linear, _view=None)


def as_numbers(operands: Sequence[View | Number], origin: Origin) -> list[Number] | None:
    """The operands as real numbers, if all that they hold is numbers and None."""
    if not all(isinstance(operand, Number) or holds_numbers(operand) for operand in operands):
        return None
    numbers = [as_number(operand, origin) for operand in operands]
    return (
        numbers if all(kind in (NUMBER, None) for number in numbers for kind in number.kind.values) else None
    )


def either_none(builder: Builder, numbers: Sequence[Number], origin: Origin) -> View:
    """The kind of a function's result: None where an operand is."""
    origin = replace(origin, name=f"{origin.name}.kind")
    return builder.combine(lambda *_: NUMBER, numbers[0].kind, numbers[-1].kind, origin)


def linear_map(
    builder: Builder, function: Any, operands: Sequence[View | Number], origin: Origin
) -> Number | None:
    """A Map or SequenceMap as a sum of its operands, if it is one."""
    numbers = as_numbers(operands, origin)
    linear = numbers and as_linear(function, [number.linear for number in numbers])
    if not numbers or not linear:
        return None
    if not all(map(fits_float32, [*linear.sizes(), *(factor for _, factor in linear.reals)])):
        return None
    first, last, kind = numbers[0], numbers[-1], either_none(builder, numbers, origin)

    selection = first.selection if first.selection is last.selection else None

    def list_values() -> Groups:
        """Means under one selector share their number of terms, which rules out most pairs."""
        firsts, lasts = (n.groups(origin) if selection else [n.values(origin)] for n in (first, last))
        if first is not last:
            cells = sum(len(a) * len(b) for a, b in zip(firsts, lasts, strict=True))
            builder.limits.check("cells", cells, origin, FEWER_VALUES)
        groups = []
        for a, b in zip(firsts, lasts, strict=True):
            if first is last:
                calls = Calls(function)
                calls.codes(*[a] * len(numbers))
            else:
                pairs = np.divmod(np.arange(len(a) * len(b)), len(b))
                calls, _ = builder.call(function, a, b, *pairs, origin)
            groups.append(calls.results.values)
        return groups

    exact = all(number.list_values for number in numbers)
    return Number(origin, linear, kind, list_values if exact else None, first.loose or last.loose, selection)


def list_means(values: Sequence[Value], selection: Selection, limits: Limits, origin: Origin) -> Groups:
    """For each width from 2 that the selection can have, every mean of `values` as Python rounds it."""
    remedy = "Keep it numerical, promise a smaller width with ra.at_most, or average fewer distinct values"
    terms = np.unique(np.array(values, np.float64))
    if np.abs(terms).max() * selection.most >= 2**53 and any(isinstance(value, int) for value in values):
        raise Problem(origin, "averages whole numbers that are too large to list exactly", "Scale them down")
    ulps = np.array((0,) if (terms * 2**20 % 1 == 0).all() else _SUM_ULPS)
    sums, means, listed, work = terms, [], 0, 0
    for count in range(2, selection.most + 1):
        work += len(sums) * len(terms)
        limits.check("cells", work // 4, origin, remedy)  # NumPy adds and sorts faster than Python calls
        sums = np.unique(sums[:, None] + terms)
        if count >= selection.fewest:
            means.append((sums[:, None] + np.spacing(sums)[:, None] * ulps * (count > 2)).ravel() / count)
            listed += len(sums)
            limits.check("values", listed, origin, remedy)
    return [np.unique(group).tolist() for group in means]
