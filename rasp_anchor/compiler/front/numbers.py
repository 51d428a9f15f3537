"""S-ops that are held as real numbers, and passing between those and discrete values."""

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rasp_anchor.compiler.front.arithmetic import PYTHON_ROUNDING, as_linear
from rasp_anchor.compiler.front.builder import FEWER_VALUES, Builder, numbered, whole
from rasp_anchor.compiler.graph import NUMBER, Curve, Input, Linear, Real, Selection, Steps, View
from rasp_anchor.compiler.rounding import LARGEST, SMALLEST
from rasp_anchor.language.limits import CompileProblem, Limits, Remedy
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.tables import Calls
from rasp_anchor.language.values import Interner, Value, is_number, is_ordinary_number

# From 3.12 Python's sum corrects its own rounding, so it may land beside any plain sum.
_SUM_ULPS = (0,) if sys.version_info < (3, 12) else (0, -1, 1, -2, 2)


Groups = Sequence[Sequence[Value]]  # a number's values, in one list for each width of its selector

SPREAD = 8  # values that stand for a number with too many to try
_CHEAP_TO_TRY = 2000  # calls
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
    spread: Sequence[Value] = ()  # a few of its values, from the least to the greatest
    most_values: float = math.inf  # it has no more than this many
    level: View | None = None  # these two are made when a reader needs a discrete value
    view: View | None = None
    # For the certificate: as in `Quantity`.
    weights: tuple[float, ...] = ()
    when_empty: Value = None

    def groups(self, reader: Origin) -> Groups:
        """Listed only when a reader needs them, since a mean has very many values."""
        if self.list_values is None:
            raise CompileProblem(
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
    """Whether a column of the residual stream can stand for this value."""
    return is_ordinary_number(value) and (value == 0 or SMALLEST < abs(value) < LARGEST)


def thinned(numbers: Sequence[Value]) -> list[Value]:
    """The least, the greatest and a few between, and one of each type."""
    ordered = sorted(numbers)
    one_of_each_type = {type(number): number for number in ordered}
    return [*ordered[:: math.ceil(len(ordered) / SPREAD) or 1], *ordered[-1:], *one_of_each_type.values()]


def mean_types(values: Sequence[Value]) -> list[type]:
    """The types that a mean of several of these numbers can have. One NumPy float makes the sum NumPy's."""
    from_numpy = [type(value) is np.float64 for value in values]
    types: list[type] = [] if all(from_numpy) else [float]
    if any(from_numpy):
        types.append(np.float64)
    return types


def holds_numbers(view: View) -> bool:
    """Whether the view has numbers among its values, and float32 can hold them all."""
    numbers = [value for value in view.values if is_number(value)]
    return bool(numbers) and all(map(fits_float32, numbers))


def as_number(operand: View | Number, origin: Origin) -> Number:
    """The operand as a real number, which costs nothing: its readers weigh each class by its value."""
    if isinstance(operand, Number):
        return operand
    numbers = [value for value in operand.values if is_number(value)]
    filler = numbers[0]  # any number will do where the kind says that it is none
    linear = numbered(operand, [value if is_number(value) else filler for value in operand.values])

    kinds = Interner()
    kind_codes = kinds.codes([NUMBER if is_number(value) else value for value in operand.values])
    kind = View(operand.node, kind_codes[operand.codes], kinds.values)
    return Number(
        origin,
        linear,
        kind,
        lambda: [numbers],
        operand.node.loose,
        spread=thinned(numbers),
        most_values=len(numbers),
        view=operand,
    )


def as_view(builder: Builder, operand: View | Number, reader: Origin) -> View:
    """The operand as a discrete value. For a real number that takes a staircase, which is built once."""
    if isinstance(operand, View):
        return operand
    if operand.view is None:
        steps = staircase(builder, operand.linear, operand.values(reader), operand.origin)
        steps.loose = operand.loose
        level = operand.level = whole(builder.add(steps))
        if operand.retype:
            level = operand.retype(level)
        operand.view = level if operand.kind.constant else _level_or_kind(builder, level, operand)
    return operand.view


def staircase(builder: Builder, linear: Linear, values: Sequence[Value], origin: Origin) -> Steps:
    """A node, not yet added, that says which of `values` the sum is."""
    shift = linear.constant  # left out, so that it costs no precision
    source = replace(linear, constant=0.0)
    # The embeddings can add an input's term to the staircase's column. Other views need neurons for that.
    if not all(isinstance(view.node, Input) for view in source.views):
        source = materialised(builder, source, origin, part="sum")
    return Steps(
        origin=origin,
        part="level",
        values=values,
        source=source,
        points=np.array(values, np.float64) - shift,
        codes=np.arange(len(values)),
        shift=shift,
    )


def _level_or_kind(builder: Builder, level: View, number: Number) -> View:
    """The staircase's value where the kind says that there is a number, and elsewhere the kind itself."""
    both, level_codes, kind_codes = builder.pair(level, number.kind, number.origin, "value")
    values = []
    for level_code, kind_code in zip(level_codes.tolist(), kind_codes.tolist(), strict=True):
        kind = number.kind.values[kind_code]
        values.append(level.values[level_code] if kind is NUMBER else kind)
    distinct = Interner()
    return View(both.node, distinct.codes(values)[both.codes], distinct.values)


def materialised(builder: Builder, linear: Linear, origin: Origin, part: str = "") -> Linear:
    """The sum as a node of its own: relu(x) - relu(-x)."""
    signs = np.array([1.0, -1.0])
    node = Curve(
        origin=origin,
        part=part,
        bounds=linear.bounds(),
        source=linear,
        knots=np.zeros(2),
        signs=signs,
        slopes=signs,
    )
    return of_node(builder.add(node))


def of_node(node: Real) -> Linear:
    """The sum whose only term is this node."""
    return Linear(reals=((node, 1.0),))


def keep_number(builder: Builder, number: Number, origin: Origin) -> View | Number:
    """Give a named expression a node of its own, through which all its readers go."""
    linear = number.linear
    if any(real.part == CENTRED for real, _ in linear.reals):  # one float32 would lose what centring won
        return builder.keep(as_view(builder, number, origin), origin)
    has_own_node = bool(linear.reals) and linear.reals[0][0].origin is origin
    if not has_own_node:
        linear = materialised(builder, linear, origin)
    own_node, _ = linear.reals[0]
    own_node.named = True
    return replace(number, origin=origin, linear=linear, level=None, view=None)


def as_numbers(operands: Sequence[View | Number], origin: Origin) -> list[Number] | None:
    """The operands as real numbers, if all that they hold is numbers and None."""
    if not all(isinstance(operand, Number) or holds_numbers(operand) for operand in operands):
        return None
    numbers = [as_number(operand, origin) for operand in operands]
    for number in numbers:
        if not all(kind is NUMBER or kind is None for kind in number.kind.values):
            return None
    return numbers


def either_none(builder: Builder, numbers: Sequence[Number], origin: Origin) -> View:
    """The kind of a function's result: None where an operand is."""
    origin = replace(origin, name=f"{origin.name}.kind")
    return builder.combine(lambda *_: NUMBER, numbers[0].kind, numbers[-1].kind, origin)


def linear_map(
    builder: Builder, function: Any, operands: Sequence[View | Number], origin: Origin
) -> Number | None:
    """A Map or SequenceMap as a sum of its operands, if it is one."""
    numbers = as_numbers(operands, origin)
    if not numbers:
        return None
    found = as_linear(function, [number.linear for number in numbers])
    if not found:
        return None
    linear, weights = found
    factors = [factor for _, factor in linear.reals]
    if not all(map(fits_float32, linear.sizes() + factors)):
        return None

    results = _results_if_linear(function, numbers, weights, linear.slack, origin)
    if results is None:
        return None

    first, last = numbers[0], numbers[-1]  # for a Map, these are one
    kind = either_none(builder, numbers, origin)
    # Means under one selector share their number of terms, which rules out most pairs of their values.
    selection = first.selection if first.selection is last.selection else None

    def groups_of(number: Number) -> Groups:
        return number.groups(origin) if selection else [number.values(origin)]

    def list_values() -> Groups:
        if first is last:
            return [_results_on_one(function, group, len(numbers)) for group in groups_of(first)]
        return _results_on_pairs(builder, function, groups_of(first), groups_of(last), origin)

    is_exact = all(number.list_values for number in numbers)
    loose = first.loose or last.loose
    return Number(
        origin,
        linear,
        kind,
        list_values if is_exact else None,
        loose,
        selection,
        spread=thinned(results),
        most_values=math.prod(number.most_values for number in numbers),
        weights=weights,
    )


def _results_if_linear(
    function: Any, numbers: Sequence[Number], weights: tuple[float, ...], slack: float, origin: Origin
) -> list[Value] | None:
    """Call the function on the values that reach it, or on a spread. None if it is not linear there."""
    operands = []
    for number in numbers:
        is_cheap = number.most_values <= _CHEAP_TO_TRY or number.view is not None
        operands.append(_listed(number, origin) if is_cheap else _spread(number))
    if math.prod(map(len, operands)) <= _CHEAP_TO_TRY or len(numbers) == 1:
        cases = list(itertools.product(*operands))
    else:  # each value is still tried, with the ends of the other operand's range
        first, second = operands
        cases = [
            *itertools.product(first, (min(second), max(second))),
            *itertools.product((min(first), max(first)), second),
        ]
    try:
        results = [function(*case) for case in cases]
    except Exception:
        return None
    if not all(map(is_ordinary_number, results)):
        return None
    terms = np.column_stack([np.array(cases, np.float64), np.ones(len(cases))]) * weights
    error = abs(terms.sum(axis=1) - np.array(results, np.float64))
    return results if (error <= slack + 4 * PYTHON_ROUNDING * abs(terms).sum(axis=1)).all() else None


def _listed(number: Number, origin: Origin) -> Sequence[Value]:
    try:
        return number.values(origin)
    except CompileProblem:
        return _spread(number)


def _spread(number: Number) -> Sequence[Value]:
    """Only the range of an approximate number is known."""
    bounds = number.linear.bounds()
    return number.spread or np.linspace(bounds.low, bounds.high, SPREAD).tolist()


def _results_on_one(function: Any, values: Sequence[Value], arity: int) -> Sequence[Value]:
    """The distinct results when each value is every argument."""
    calls = Calls(function)
    calls.codes(*[values] * arity)
    return calls.results.values


def _results_on_pairs(
    builder: Builder, function: Any, firsts: Groups, seconds: Groups, origin: Origin
) -> Groups:
    """For each two matching groups, the distinct results on every pair of their values."""
    matching = list(zip(firsts, seconds, strict=True))
    cells = sum(len(a) * len(b) for a, b in matching)
    builder.limits.check("cells", cells, origin, FEWER_VALUES)
    groups = []
    for a, b in matching:
        a_codes, b_codes = np.divmod(np.arange(len(a) * len(b)), len(b))
        calls, _ = builder.call(function, a, b, a_codes, b_codes, origin)
        groups.append(calls.results.values)
    return groups


def list_means(values: Sequence[Value], selection: Selection, limits: Limits, origin: Origin) -> Groups:
    """For each width from 2 that the selection can have, every mean of `values` as Python rounds it."""
    remedy = Remedy(
        "Keep it numerical, promise a smaller width with ra.at_most, or average fewer distinct values",
        "Only add and scale it, promise a smaller width with at_most, or average fewer distinct values",
    )
    terms = np.unique(np.array(values, np.float64)) + 0.0  # Python's sum starts at 0, so it is never -0.0
    largest_sum = np.abs(terms).max() * selection.most
    if largest_sum >= 2**53 and any(isinstance(value, int) for value in values):
        cause = "averages whole numbers that are too large to list exactly"
        raise CompileProblem(origin, cause, "Scale them down")
    add_exactly = (terms * 2**20 % 1 == 0).all()
    ulps = np.array((0,) if add_exactly else _SUM_ULPS)

    sums = terms
    means_by_width = []
    listed = 0
    additions = 0
    for width in range(2, selection.most + 1):
        additions += len(sums) * len(terms)
        limits.check("cells", additions // 4, origin, remedy)  # NumPy adds and sorts faster than Python calls
        sums = np.unique(sums[:, None] + terms)
        if width >= selection.fewest:
            # A sum of two terms is rounded once, so there is nothing for Python to correct.
            corrections = np.spacing(sums)[:, None] * ulps * (width > 2)
            means_by_width.append((sums[:, None] + corrections).ravel() / width)
            listed += len(sums)
            limits.check("values", listed, origin, remedy)

    types = mean_types(values)
    groups = []
    for means in means_by_width:
        distinct = np.unique(means).tolist()
        groups.append([mean for mean_type in types for mean in map(mean_type, distinct)])
    return groups
