"""Plots and tables of results over seeds, as pictures, in a page and in the terminal."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import rich.table
from rich import box

# Okabe and Ito's colours, darkened to read on white. Markers differ too, so colour is never the only cue.
_COLOURS = ("#0b4f8a", "#b85c00", "#007a5a", "#a8457f", "#566170", "#3b9bd1", "#8a7d00", "#000000")
_MARKERS = "osD^vP*X<"


@dataclass(frozen=True)
class Series:
    """One line of a plot."""

    label: str
    xs: Sequence[float | str]
    ys: Sequence[Sequence[float]]  # for each x, the value of each seed
    paper: bool = False  # a published figure, drawn dashed


@dataclass(frozen=True)
class Plot:
    """A line through each series' means, and a dot for each seed. Where x is text, there is no line."""

    title: str
    x: str
    y: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class Table:
    """A cell may be a list, which holds each seed's value."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def cells(self) -> list[list[str]]:
        return [list(map(_cell, row)) for row in self.rows]

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for column in self.columns:
            table.add_column(column, overflow="fold")
        for row in self.cells():
            table.add_row(*row)
        return table


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.2f}"
    return "-" if value is None else str(value)


def picture(plots: Sequence[Plot], across: int = 3) -> bytes:
    """The plots side by side, as a PNG file."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    across = 2 if len(plots) == 4 else min(len(plots), across)
    down = math.ceil(len(plots) / across)
    legend_lines = max(len(plot.series) for plot in plots)
    with rc_context({"text.parse_math": False, "font.size": 10}):  # a $ in a label is text
        inches = (5.2 * across, (3.7 + 0.2 * legend_lines) * down)
        figure = Figure(inches, dpi=110, layout="constrained")
        for number, plot in enumerate(plots):
            draw_plot(figure.add_subplot(down, across, number + 1), plot)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def draw_plot(axes: Any, plot: Plot) -> None:
    """Text and marks are sized by matplotlib's `font.size`."""
    every_x = list(dict.fromkeys(x for series in plot.series for x in series.xs))
    named = any(isinstance(x, str) for x in every_x)
    lines = []
    for number, series in enumerate(plot.series):
        xs = series.xs
        if named:  # the series stand side by side at each name
            from_middle = number - (len(plot.series) - 1) / 2
            xs = [every_x.index(x) + from_middle * 0.5 / len(plot.series) for x in series.xs]
        lines.append(_draw_series(axes, series, xs, number, named))
    _label_axes(axes, plot, every_x, named)
    labels = [textwrap.shorten(series.label, 54, placeholder="…") for series in plot.series]
    axes.legend(
        lines,
        labels,
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(0, -0.27 if named else -0.2),
        borderaxespad=0,
        fontsize="medium",
    )


def _draw_series(axes: Any, series: Series, xs: Sequence[Any], number: int, named: bool) -> Any:
    """Draws the means at `xs` and a dot for each seed, and returns the line for the legend."""
    points = [(x, seeds) for x, seeds in zip(xs, series.ys, strict=True) if len(seeds)]
    colour = _COLOURS[number % len(_COLOURS)]
    font_size = axes.xaxis.label.get_fontsize()
    crowded = len(points) > 12 and not named
    line_style = "--" if series.paper else "-"
    (line,) = axes.plot(
        [x for x, _ in points],
        [fmean(seeds) for _, seeds in points],
        color=colour,
        linestyle="none" if named else line_style,
        marker=_MARKERS[number % len(_MARKERS)],
        markersize=(0.8 if named else 0.5) * font_size,
        markevery=len(points) // 5 if crowded else 1,
        markerfacecolor="white" if series.paper else colour,
    )
    dots = [(x, y) for x, seeds in points if len(seeds) > 1 for y in seeds]
    dot_xs = [x for x, _ in dots]
    dot_ys = [y for _, y in dots]
    axes.scatter(dot_xs, dot_ys, s=(0.05 if crowded else 0.14) * font_size**2, color=colour, alpha=0.4, lw=0)
    return line


def _label_axes(axes: Any, plot: Plot, every_x: list[Any], named: bool) -> None:
    values = [y for series in plot.series for ys in series.ys for y in ys]
    axes.set(xlabel=plot.x, ylabel=plot.y)
    axes.set_title(textwrap.fill(plot.title, 42), loc="left", fontsize="large", fontweight="bold")
    if named:
        characters = max(52 // len(every_x), 6)  # that fit under one tick
        axes.set_xticks(range(len(every_x)), [textwrap.fill(str(x), characters) for x in every_x])
        axes.set_xlim(-0.5, len(every_x) - 0.5)
    else:
        if plot.log_x:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        if len(every_x) <= 8:
            axes.set_xticks(every_x, [f"{x:g}" for x in every_x])
    if plot.log_y and any(y > 0 for y in values):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
    elif all(0 <= y <= 1 for y in values):
        axes.set_ylim(-0.03, 1.03)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e3e7ec")
    axes.set_axisbelow(True)


def over_training(label: str, curves: Sequence[Sequence[dict[str, float]]], measure: str) -> Series:
    """One measure of several seeds' training curves."""
    by_step: dict[float, list[float]] = {}
    for curve in curves:
        for point in curve:
            by_step.setdefault(point["step"], []).append(point[measure])
    return Series(label, list(by_step), list(by_step.values()))
