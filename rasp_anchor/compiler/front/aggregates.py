"""Lowering Aggregate and SelectorWidth to copies, means and counts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rasp_anchor.compiler.front.arithmetic import PYTHON_ROUNDING, shifted
from rasp_anchor.compiler.front.builder import Builder, fingerprint, whole
from rasp_anchor.compiler.front.numbers import (
    CENTRED,
    Groups,
    Number,
    as_number,
    as_view,
    fits_float32,
    holds_numbers,
    list_means,
    of_node,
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
from rasp_anchor.language.limits import Problem
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import Interner, Value, identity, is_number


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
    narrow = selection.most == 1
    if isinstance(source, Number) and cautious and narrow and source.list_values:
        source = as_view(builder, source, origin)
    if isinstance(source, View):
        if narrow:
            plain = all(map(fits_float32, [*source.values, *[default] * (selection.fewest == 0)]))
            wants_mean = numerical and plain and not cautious
        else:
            needs_mean = numerical or selection.wide or selection.promised
            wants_mean = any(map(is_number, source.values)) and (
                needs_mean or (selection.reflexive and not cautious)
            )
            wants_mean = wants_mean and ((numerical and not cautious) or not is_uniform(selection, source))
        if not wants_mean:
            return copy(builder, selection, source, default, origin)
    return _mean(builder, selection, source, default, origin, cautious)


def copy(builder: Builder, selection: Selection, source: View, default: Value, origin: Origin) -> View:
    values = Interner()
    values.codes(source.values)
    fallback = int(values.codes([default])[0]) if selection.fewest == 0 else 0
    node = Copy(origin=origin, values=values.values, selection=selection, source=source, default=fallback)
    node.kept = builder.setting.readable
    if selection.most > 1:
        means: dict[int, list[int]] = {}
        # With assigned position IDs nothing can break a tie, and an even blend is not exact.
        if not builder.setting.position_ids:
            means, node.order = _means_of_equals(source.values, selection.most, values), builder.indices()
        node.crowding, node.loose = Crowding(means, is_uniform(selection, source)), bool(means)
    key = id(selection), fingerprint(source), tuple(map(identity, node.values)), fallback
    node = builder.add(node, None if builder.setting.readable else key)
    _check_promise(builder, node)
    return whole(node)


def count(builder: Builder, selection: Selection, origin: Origin) -> View:
    """BOS ties with the n selected positions, so its share is 1 / (n + 1)."""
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
    defaults = [default] if selection.fewest == 0 and is_number(default) else []
    if (isinstance(source, View) and not holds_numbers(source)) or not all(map(fits_float32, defaults)):
        raise Problem(
            origin,
            "averages numbers that float32 cannot hold",
            f"Keep them finite, and between {SMALLEST:g} and {LARGEST:g} in size unless they are 0",
        )
    terms = as_number(source, origin)
    span = terms.linear.bounds()
    if selection.fewest == 0 and not defaults:
        defaults = [span.low]  # any number will do where the kind says that it is none
    low, high = min([span.low, *defaults]), max([span.high, *defaults])
    centre = (low + high) / 2 if cautious and abs(low + high) > 4 * (high - low) else 0
    node = _mean_node(selection, shifted(terms.linear, -centre), [d - centre for d in defaults], origin)
    node.part = CENTRED if centre else ""
    _check_promise(builder, builder.add(node))

    def list_values() -> Groups:
        single = terms.values(origin)
        means = list_means(single, selection, builder.limits, origin) if selection.most > 1 else []
        return [*[defaults, single][selection.fewest :], *means]

    def retype(level: View) -> View:
        """One selected value keeps its type, and the mean of several is a float."""
        sources = terms.values(origin)
        singles = {value: value for value in sources}
        if len(singles) < len(sources) or len(set(level.values)) == len(level.values):
            return level
        widths = count(builder, selection, replace(origin, name=f"{origin.name}.width"))

        def typed(value: Value, width: int) -> Value:
            return float(value) if width > 1 else singles.get(value, float(value)) if width else defaults[0]

        widths = builder.apply(lambda width: min(width, 2), widths, origin)
        return builder.combine(typed, level, widths, replace(origin, name=f"{origin.name}.value"))

    kind = _kind(builder, selection, terms.kind, NUMBER if is_number(default) else default, origin)
    linear = Linear(
        reals=((node, 1.0),), constant=centre, slack=PYTHON_ROUNDING * selection.most * abs(centre)
    )
    listing, loose = terms.list_values and list_values, terms.loose or selection.most > 1
    return Number(
        origin,
        linear,
        kind,
        listing,
        loose,
        selection,
        retype if cautious else None,
    )


def _mean_node(selection: Selection, source: Linear, defaults: list[float], origin: Origin) -> Mean:
    """The default is what is left at BOS once the source's own value there is taken away, which rounds."""
    default = float(defaults[0]) if defaults else 0.0
    held = [max(map(abs, view.values)) for view in source.views if not isinstance(view.node, Input)]
    held += [abs(factor * real.at_bos) for real, factor in source.reals] + [abs(source.constant)]
    doubt = sum(abs(factor) * real.doubt for real, factor in source.reals)
    doubt += 2 * (len(held) + 2) * ROUNDING * (sum(held) + abs(default))
    bounds = mean_bounds(source.bounds(), selection.most)
    if defaults:
        low, high = min(bounds.low, default), max(bounds.high, default)
        bounds = Bounds(
            low, high, max(bounds.absolute, doubt - bounds.relative * abs(default)), bounds.relative
        )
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
    return builder.apply(lambda n: NUMBER if n else default, count(builder, selection, origin), origin)


def _means_of_equals(sources: Sequence[Value], most: int, values: Interner) -> dict[int, list[int]]:
    """In Python the mean of 3 and 3 is 3.0, and that of three times 0.1 is not quite 0.1."""
    owners: list[int] = []
    results: list[Value] = []
    counts = np.arange(1, most + 1)
    for code, value in enumerate(sources):
        if value is NUMBER:
            found: list[Value] = [value]
        elif not fits_float32(value):
            continue
        elif isinstance(value, int):
            found = [float(value)]
        else:  # summed plainly before Python 3.12, and almost exactly since
            sums = np.stack([np.full(most, value).cumsum(), value * counts])
            found = [value, *np.unique(sums / counts).tolist()]
        owners += [code] * len(found)
        results += found
    means: dict[int, list[int]] = {}
    for owner, result in zip(owners, values.codes(results).tolist(), strict=True):
        means.setdefault(owner, []).append(result)
    return means


def _check_promise(builder: Builder, head: Copy | Mean) -> None:
    if head.selection.promised:
        most = head.selection.most
        builder.checks.append(
            Check(
                kind="width",
                assumption=f"{head.origin.name} selects at most {most} position{'s' * (most > 1)}",
                message=f"{head.origin} selects more than the {most} that at_most promises. "
                "Change the input, or raise the count.",
                head=head,
                most=most,
            )
        )
