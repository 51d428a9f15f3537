"""Lowering Aggregate and SelectorWidth to copies, means and counts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rasp_anchor.compiler.front.arithmetic import PYTHON_ROUNDING, shifted
from rasp_anchor.compiler.front.builder import Builder, fingerprint, numbered, whole
from rasp_anchor.compiler.front.numbers import (
    CENTRED,
    SPREAD,
    Groups,
    Number,
    as_number,
    as_view,
    fits_float32,
    holds_numbers,
    list_means,
    mean_types,
    of_node,
    thinned,
)
from rasp_anchor.compiler.front.selections import is_uniform
from rasp_anchor.compiler.graph import (
    NUMBER,
    Check,
    Copy,
    Crowding,
    Input,
    Linear,
    Mean,
    Selection,
    Steps,
    View,
)
from rasp_anchor.compiler.rounding import LARGEST, ROUNDING, SMALLEST, Bounds, mean_bounds
from rasp_anchor.language.limits import CompileProblem, Remedy
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.sameness import identities
from rasp_anchor.language.values import Interner, Value, is_number


def aggregate(
    builder: Builder,
    selection: Selection,
    source: View | Number,
    default: Value,
    origin: Origin,
    *,
    numerical: bool,
    cautious: bool,
) -> View | Number:
    """A copy is exact for any values, and a mean for any number of positions. `cautious` prefers the copy."""
    if selection.most == 0:
        return builder.constant(default)
    if isinstance(source, Number) and cautious and selection.most == 1 and source.list_values:
        source = as_view(builder, source, origin)
    if isinstance(source, View) and not _wants_mean(selection, source, default, numerical, cautious):
        return copy(builder, selection, source, default, origin)
    return _mean(builder, selection, source, default, origin, cautious)


def _wants_mean(selection: Selection, source: View, default: Value, numerical: bool, cautious: bool) -> bool:
    """Whether to average a discrete source. The alternative is a copy, which assumes one selected value."""
    prefers_reals = numerical and not cautious
    if selection.most == 1:  # both are right, and a mean takes one column where a copy takes many
        results = [*source.values, default] if selection.fewest == 0 else source.values
        return prefers_reals and all(map(fits_float32, results))
    if not any(map(is_number, source.values)):
        return False
    if prefers_reals:
        return True
    means_to_average = numerical or selection.wide or selection.promised
    likely_to_average = selection.likely_wide and not cautious
    return (means_to_average or likely_to_average) and not is_uniform(selection, source)


def copy(
    builder: Builder,
    selection: Selection,
    source: View,
    default: Value,
    origin: Origin,
    order: Linear | None = None,
) -> View:
    """A node that takes the source's value from one selected position. An `order` says which."""
    readable = builder.setting.readable
    values = Interner()
    values.codes(source.values)
    default_code = 0  # never used if every row selects something
    if selection.fewest == 0:
        default_code = int(values.codes([default])[0])
    node = Copy(
        origin=origin,
        values=values.values,
        kept=readable,
        selection=selection,
        source=source,
        default=default_code,
        order=order,
    )
    if selection.most > 1 and not order:
        means: dict[int, list[int]] = {}
        # With assigned position IDs nothing can break a tie, and an even blend is not exact.
        if not builder.setting.position_ids:
            means = _means_of_equals(source.values, selection.most, values)
            node.order = numbered(builder.indices(), range(builder.setting.max_len))
        node.crowding = Crowding(means, is_uniform(selection, source))
        node.loose = bool(means)

    key = None  # the readable layout has a head for each Aggregate, and the compact one shares equal ones
    if not readable:
        key = id(selection), fingerprint(source), tuple(identities(node.values)), default_code, order
    node = builder.add(node, key)
    _check_promise(builder, node)
    return whole(node)


def count(builder: Builder, selection: Selection, origin: Origin) -> View:
    """How many positions are selected.

    BOS ties with the n selected positions, so its share of the attention is 1 / (n + 1). A staircase turns
    that into n.
    """
    view = _count(builder, selection, origin)
    builder.counts.append((selection, view))
    return view


def _count(builder: Builder, selection: Selection, origin: Origin) -> View:
    counts = range(selection.fewest, selection.most + 1)
    if len(counts) == 1 and not selection.promised:
        return builder.constant(counts[0])
    points = 1 / (np.array(counts) + 1)
    share = Mean(
        origin=origin,
        part="share",
        bounds=Bounds(points[-1], points[0], relative=2 * ROUNDING),
        selection=selection,
        source=Linear(),
        default=1.0,
        counting=True,
    )
    key = None if builder.setting.readable else (id(selection), "count")
    share = builder.add(share, key)
    _check_promise(builder, share)
    steps = Steps(
        origin=origin, values=counts, source=of_node(share), points=points, codes=np.arange(len(counts))
    )
    steps.kept = builder.setting.readable
    return whole(builder.add(steps, key))


def _mean(
    builder: Builder,
    selection: Selection,
    source: View | Number,
    default: Value,
    origin: Origin,
    cautious: bool,
) -> Number:
    """A node that averages the source over the selected positions."""
    may_be_empty = selection.fewest == 0
    defaults = [default] if may_be_empty and is_number(default) else []  # one number, or none
    source_fits = isinstance(source, Number) or holds_numbers(source)
    if not source_fits or not all(map(fits_float32, defaults)):
        sizes = f"between {SMALLEST:g} and {LARGEST:g} in size unless 0"
        remedy = Remedy(f"Use plain ints and floats, finite and {sizes}", f"Use numbers {sizes}")
        raise CompileProblem(origin, "averages numbers that float32 cannot hold", remedy)
    terms = as_number(source, origin)
    span = terms.linear.bounds()
    if may_be_empty and not defaults:
        defaults = [span.low]  # any number will do where the kind says that it is none

    # Numbers that lie close together far from 0 keep more digits once their centre is taken away.
    low = min([span.low, *defaults])
    high = max([span.high, *defaults])
    is_far_from_zero = abs(low + high) > 4 * (high - low)
    centre = (low + high) / 2 if cautious and is_far_from_zero else 0
    centred_defaults = [number - centre for number in defaults]
    node = _mean_node(selection, shifted(terms.linear, -centre), centred_defaults, origin)
    node.part = CENTRED if centre else ""
    _check_promise(builder, builder.add(node))

    def list_values() -> Groups:
        singles = terms.values(origin)
        groups: list[Sequence[Value]] = []
        if may_be_empty:
            groups.append(defaults)
        if selection.fewest <= 1:
            groups.append(singles)
        if selection.most > 1:
            groups += list_means(singles, selection, builder.limits, origin)
        return groups

    def retype(level: View) -> View:
        return _with_types(builder, level, selection, terms.values(origin), defaults, origin)

    kind_when_empty = NUMBER if is_number(default) else default
    slack = PYTHON_ROUNDING * selection.most * abs(centre)
    return Number(
        origin,
        Linear(reals=((node, 1.0),), constant=centre, slack=slack),
        kind=_kind(builder, selection, terms.kind, kind_when_empty, origin),
        list_values=list_values if terms.list_values else None,
        loose=terms.loose or selection.most > 1,
        selection=selection,
        spread=_spread_of_means(terms.spread, defaults, selection) if terms.spread else (),
        most_values=_most_means(terms, selection),
        when_empty=defaults[0] if defaults else None,
        retype=retype if cautious else None,
    )


def _spread_of_means(
    sources: Sequence[Value], defaults: Sequence[Value], selection: Selection
) -> list[Value]:
    """Some values that the mean takes, with their real types: the ends of its range, and points between."""
    values = [*defaults, *sources] if selection.fewest <= 1 else list(defaults)
    if selection.most > 1:
        width = min(selection.most, SPREAD)
        low, high = min(sources), max(sources)
        values += [sum([value] * width) / width for value in sources]
        values += [sum([low] * lows + [high] * (width - lows)) / width for lows in range(width + 1)]
    return thinned(values)


def _most_means(terms: Number, selection: Selection) -> float:
    """At least as many as the values that the mean takes. It only decides whether listing them is cheap."""
    if selection.most <= 1:
        return terms.most_values + 1
    if terms.view and all(isinstance(value, int) for value in terms.view.values):
        return float((max(terms.spread) - min(terms.spread) + 1) * selection.most**2)
    return terms.most_values ** min(selection.most, 20) if terms.most_values < 1e9 else terms.most_values


def _with_types(
    builder: Builder,
    level: View,
    selection: Selection,
    sources: Sequence[Value],
    defaults: Sequence[Value],
    origin: Origin,
) -> View:
    """Tell 1 from 1.0 by a count: one selected value keeps its type, and the mean of several is a float."""
    source_by_number = {value: value for value in sources}
    mean_type, *other_types = mean_types(sources)
    count_cannot_tell = len(source_by_number) < len(sources) or bool(other_types)
    nothing_to_tell = len(set(level.values)) == len(level.values)
    if count_cannot_tell or nothing_to_tell:
        return level

    def typed(value: Value, width: int) -> Value:
        if width == 0:
            return defaults[0]
        if width == 1:
            return source_by_number.get(value, float(value))
        return mean_type(value + 0.0)  # a sum is never -0.0

    widths = count(builder, selection, replace(origin, name=f"{origin.name}.width"))
    none_one_or_several = builder.apply(lambda width: min(width, 2), widths, origin)
    return builder.combine(typed, level, none_one_or_several, replace(origin, name=f"{origin.name}.value"))


def _mean_node(selection: Selection, source: Linear, defaults: list[float], origin: Origin) -> Mean:
    """The default is what is left at BOS once the source's own value there is taken away, which rounds."""
    default = float(defaults[0]) if defaults else 0.0
    # The sizes of the source's terms at BOS. The embeddings put no input there.
    at_bos = [max(map(abs, view.values)) for view in source.views if not isinstance(view.node, Input)]
    at_bos += [abs(factor * real.at_bos) for real, factor in source.reals]
    at_bos.append(abs(source.constant))
    inherited_doubt = sum(abs(factor) * real.doubt for real, factor in source.reals)
    own_doubt = 2 * (len(at_bos) + 2) * ROUNDING * (sum(at_bos) + abs(default))
    doubt = inherited_doubt + own_doubt
    bounds = mean_bounds(source.bounds(), selection.most)
    if defaults:
        absolute = max(bounds.absolute, doubt - bounds.relative * abs(default))
        bounds = Bounds(min(bounds.low, default), max(bounds.high, default), absolute, bounds.relative)
    return Mean(
        origin=origin,
        bounds=bounds,
        at_bos=default,
        doubt=doubt,
        selection=selection,
        source=source,
        default=default,
    )


def _kind(builder: Builder, selection: Selection, source: View, default: Value, origin: Origin) -> View:
    """Where a mean is no number: it selects nothing, or one position that holds something else."""
    origin = replace(origin, name=f"{origin.name}.kind")
    if not source.constant:
        return copy(builder, selection, source, default, origin)
    if selection.fewest or default is NUMBER:
        return source
    widths = count(builder, selection, origin)
    return builder.apply(lambda width: NUMBER if width else default, widths, origin)


def _means_of_equals(sources: Sequence[Value], most: int, values: Interner) -> dict[int, list[int]]:
    """For each source value's code: the codes, in `values`, of what the mean of several of it may be."""
    owners: list[int] = []
    results: list[Value] = []
    for code, value in enumerate(sources):
        found = _means_of_one_value(value, most)
        owners += [code] * len(found)
        results += found
    means: dict[int, list[int]] = {}
    for owner, result in zip(owners, values.codes(results).tolist(), strict=True):
        means.setdefault(owner, []).append(result)
    return means


def _means_of_one_value(value: Value, most: int) -> list[Value]:
    """In Python the mean of 3 and 3 is 3.0, and that of three times 0.1 is not quite 0.1."""
    if value is NUMBER:
        return [value]
    if not fits_float32(value):
        return []
    if isinstance(value, int):
        return [float(value)]
    counts = np.arange(1, most + 1)
    plain_sums = np.full(most, value).cumsum()  # as before Python 3.12
    exact_sums = value * counts  # almost as since
    means = np.unique(np.stack([plain_sums, exact_sums]) / counts) + 0.0  # a sum is never -0.0
    [mean_type] = mean_types([value])
    return [value, *map(mean_type, means.tolist())]


def _check_promise(builder: Builder, head: Copy | Mean) -> None:
    """Have the head check, when the model runs, the width that `at_most` promised."""
    if head.selection.promised:
        most = head.selection.most
        problem = f"selects more than the {most} that at_most promises. Change the input, or raise the count."
        if head.origin.is_text and most == 1:  # there the promise is seldom the author's own
            problem = (
                "selects several positions here, and can take only one. Change the input, or narrow the "
                "selector. Strings and bools have no mean: to average bools, write indicator(...)."
            )
        builder.checks.append(
            Check(
                kind="width",
                assumption=f"{head.origin.name} selects at most {most} position{'s' * (most > 1)}",
                message=f"{head.origin} {problem}",
                head=head,
                most=most,
            )
        )
