"""Drawing a `Plot` with matplotlib."""

import io
import math
import textwrap
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import Any

from rasp_anchor.report.findings import Plot
from rasp_anchor.report.labels import abridged

# Okabe and Ito's colours, darkened to read on white. Markers differ too, so colour is never the only cue.
_COLOURS = ("#0b4f8a", "#b85c00", "#007a5a", "#a8457f", "#566170", "#3b9bd1", "#8a7d00", "#000000")
_MARKERS = "osD^vP*X<"
_LONGEST_NAME = 28  # on an axis
_LONGEST_KEY = 80  # in the legend
_CHARACTERS_ACROSS = 42
# A page has no room for more.
_MOST_NAMES = 30
_MOST_KEYS = 24  # lines of the legend


def height_in_lines(plot: Plot) -> float:
    """How tall the plot is with its title and its legend, in lines of its text."""
    names = _names(plot)
    lines_a_name = min(max(1.6, 0.7 * len(plot.series)), 4)  # the series stand one under another
    axes = min(max(5, lines_a_name * len(names)), _MOST_NAMES) if names else 13
    legend = "\n".join(_keys(plot))
    return 4 + len(_title(plot)) + axes + 0.9 * len(legend.splitlines())


def picture(plots: Sequence[Plot], across: int = 3) -> bytes:
    """The plots side by side, as a PNG file."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    across = 2 if len(plots) == 4 else min(len(plots), across)
    down = math.ceil(len(plots) / across)
    with rc_context({"text.parse_math": False, "font.size": 10}):  # a $ in a label is text
        inches = (5.2 * across, 0.21 * max(map(height_in_lines, plots)) * down)
        figure = Figure(inches, dpi=110, layout="constrained")
        for plot, part in zip(plots, figure.subfigures(down, across, squeeze=False).flat, strict=False):
            draw_plot(part, plot)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def draw_plot(figure: Any, plot: Plot) -> None:
    """Text and marks are sized by matplotlib's `font.size`.

    Where x is text, the plot lies on its side: down the left edge there is room for names of any length.
    """
    axes = figure.add_subplot()
    names = _names(plot)
    lines = [_draw_series(axes, plot, number, names) for number in range(len(plot.series))]
    if names:
        _label_names(axes, plot, names)
    else:
        _label_numbers(axes, plot)
    _label_values(axes, plot, "x" if names else "y")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    figure.suptitle("\n".join(_title(plot)), x=0.015, ha="left", fontsize="large", fontweight="bold")

    if keys := _keys(plot):
        if len(keys) < len(plot.series):
            lines[len(keys) :] = axes.plot([], [], linestyle="none")
            keys.append(f"and {len(plot.series) - len(keys)} more")
        figure.legend(lines, keys, frameon=False, loc="outside lower left", labelspacing=0.3)


def _keys(plot: Plot) -> list[str]:
    """The labels of as many series as the legend has room for."""
    short = abridged((series.label for series in plot.series), _LONGEST_KEY)
    keys = [textwrap.fill(short[series.label], _CHARACTERS_ACROSS + 6) for series in plot.series]
    line_counts = accumulate(key.count("\n") + 1 for key in keys)
    return [key for key, lines in zip(keys, line_counts, strict=True) if lines <= _MOST_KEYS]


def _names(plot: Plot) -> list[float | str]:
    """Every x, if they are text."""
    every_x = list(dict.fromkeys(x for series in plot.series for x in series.xs))
    return every_x if any(isinstance(x, str) for x in every_x) else []


def _title(plot: Plot) -> list[str]:
    count = len(_names(plot))
    cut = f" (the first {_MOST_NAMES} of {count})" if count > _MOST_NAMES else ""
    return textwrap.wrap(abridged([plot.title], 110)[plot.title] + cut, _CHARACTERS_ACROSS)


def _draw_series(axes: Any, plot: Plot, number: int, names: list[float | str]) -> Any:
    """Draws the means and a dot for each seed, and returns the line for the legend."""
    series = plot.series[number]
    points: list[Any] = [(x, seeds) for x, seeds in zip(series.xs, series.ys, strict=True) if len(seeds)]
    if names:
        from_middle = number - (len(plot.series) - 1) / 2
        points = [(names.index(x) + from_middle * 0.7 / len(plot.series), seeds) for x, seeds in points]

    def coordinates(pairs: list[tuple[float, float]]) -> tuple[list[float], list[float]]:
        places = [place for place, _ in pairs]
        values = [value for _, value in pairs]
        return (values, places) if names else (places, values)

    colour = _COLOURS[number % len(_COLOURS)]
    font_size = axes.xaxis.label.get_fontsize()
    crowded = len(points) > 12 and not names
    line_style = "--" if series.paper else "-"
    (line,) = axes.plot(
        *coordinates([(x, fmean(seeds)) for x, seeds in points]),
        color=colour,
        linestyle="none" if names else line_style,
        marker=_MARKERS[number % len(_MARKERS)],
        markersize=(0.65 if names else 0.5) * font_size,
        markevery=len(points) // 5 if crowded else 1,
        markerfacecolor="white" if series.paper else colour,
    )
    dots = coordinates([(x, y) for x, seeds in points if len(seeds) > 1 for y in seeds])
    axes.scatter(*dots, s=(0.05 if crowded else 0.14) * font_size**2, color=colour, alpha=0.4, lw=0)
    return line


def _label_names(axes: Any, plot: Plot, names: list[float | str]) -> None:
    shown = list(map(str, names[:_MOST_NAMES]))
    labels = abridged(shown, _LONGEST_NAME)
    axes.set_yticks(range(len(shown)), [labels[name] for name in shown])
    axes.tick_params(axis="y", length=0)
    axes.set(ylabel=textwrap.fill(plot.x, 18), ylim=(len(shown) - 0.5, -0.5))
    for place in range(1, len(shown), 2):  # so that each mark is seen to belong to one name
        axes.axhspan(place - 0.5, place + 0.5, color="#f1f3f5", linewidth=0, zorder=0)


def _label_numbers(axes: Any, plot: Plot) -> None:
    axes.set_xlabel(plot.x)
    if plot.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")

    # A few measured values are the ticks, unless their labels would run together.
    every_x = sorted({float(x) for series in plot.series for x in series.xs})
    labels = [f"{x:.3g}" if abs(x) < 1 else f"{x:g}" for x in every_x]
    places = [math.log(x) for x in every_x] if plot.log_x else every_x
    if 0 < len(every_x) <= 8:
        label_width = max(map(len, labels)) * (places[-1] - places[0]) / _CHARACTERS_ACROSS
        if all(right - left >= label_width for left, right in pairwise(places)):
            axes.set_xticks(every_x, labels)


def _label_values(axes: Any, plot: Plot, axis: str) -> None:
    values = [y for series in plot.series for ys in series.ys for y in ys]
    axes.set(**{f"{axis}label": plot.y})
    if plot.log_y and any(y > 0 for y in values):
        axes.set(**{f"{axis}scale": "log"})
        getattr(axes, f"{axis}axis").set_major_formatter("{x:g}")
    elif all(0 <= y <= 1 for y in values):
        axes.set(**{f"{axis}lim": (-0.03, 1.03)})
    axes.grid(axis=axis, color="#dde2e8")
