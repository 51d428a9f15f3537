"""Figures for a paper: at the width of one column, and with text that stays text."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from rasp_anchor.language.values import Value, show
from rasp_anchor.report.drawings import BLUE, ORANGE, Diagram, HeatMap, HeatMaps, Picture
from rasp_anchor.report.findings import Plot, draw_plot
from rasp_anchor.report.page import shorten

AnyFigure = Plot | HeatMaps | Diagram | Picture
COLUMN = 3.3  # inches
_STYLE = {
    "font.size": 7,
    "text.parse_math": False,  # a $ in a label is text
    "svg.fonttype": "none",
    "svg.hashsalt": "rasp_anchor",
    "pdf.fonttype": 42,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
}
_MOST_TICKS = 28
_CHARACTER = 0.055  # inches, for a tick's label
_TITLE = 0.2
_SCALE = 0.42
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def matplotlib_figure(figure: AnyFigure) -> Any:
    with _style():
        if isinstance(figure, Plot):
            return _plot(figure)
        if isinstance(figure, HeatMaps):
            return _heat_maps(figure)
        return _diagram(figure) if isinstance(figure, Diagram) else figure.draw()


def saved(drawn: Any, kind: Literal["svg", "pdf", "png"]) -> bytes:
    """A matplotlib figure as a file. It holds no date, so the same result gives the same bytes."""
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
    buffer = io.BytesIO()
    with _style():
        drawn.savefig(buffer, format=kind, metadata=undated[kind])
    drawn.set_layout_engine("none")  # laying it out is most of the work, and is now done
    return buffer.getvalue()


@contextmanager
def _style() -> Iterator[None]:
    from matplotlib import rc_context

    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def _blank(height: float, layout: str | None = "constrained") -> Any:
    from matplotlib.figure import Figure

    return Figure((COLUMN, height), layout=layout)  # type: ignore[arg-type]


def _plot(plot: Plot) -> Any:
    figure = _blank(2.5 + 0.15 * len(plot.series))
    draw_plot(figure.add_subplot(), plot)
    return figure


def _heat_maps(maps: HeatMaps) -> Any:
    """Laid out by hand, in inches: matplotlib's own layout takes seconds for a few dozen labels a panel."""
    is_small = all(len(panel.columns) <= 12 for panel in maps.panels)
    across = 2 if is_small and len(maps.panels) > 1 else 1
    down = math.ceil(len(maps.panels) / across)
    left = 0.2 + _CHARACTER * max(len(label) for panel in maps.panels for label in _ticks(panel.rows)[1])
    width = COLUMN / across - left - 0.06
    longest = max(len(label) for panel in maps.panels for label in _ticks(panel.columns)[1])
    most_ticks = max(len(_ticks(panel.columns)[1]) for panel in maps.panels)
    are_turned = longest * _CHARACTER > width / most_ticks
    height = float(np.clip(width * max(len(p.rows) / len(p.columns) for p in maps.panels), 0.3, 6))

    has_one_scale = len({(panel.top, panel.scale_title) for panel in maps.panels}) == 1
    above = 0.3 if any(panel.title != maps.title for panel in maps.panels) else 0.05
    below = 0.2 + _CHARACTER * (longest if are_turned else 2)
    row_height = above + height + below + (0 if has_one_scale else _SCALE)
    total = _TITLE + down * row_height + (_SCALE if has_one_scale else 0)
    figure = _blank(total, None)
    figure.text(0.01, 1 - 0.04 / total, textwrap.shorten(maps.title, 54), va="top", fontweight="bold")

    def axes_at(x: float, top: float, wide: float, high: float) -> Any:
        return figure.add_axes((x / COLUMN, 1 - (top + high) / total, wide / COLUMN, high / total))

    is_signed = any(np.nanmin(panel.values, initial=0) < -0.005 * panel.top for panel in maps.panels)
    for number, panel in enumerate(maps.panels):
        row, column = divmod(number, across)
        x = left + column * COLUMN / across
        top = _TITLE + row * row_height + above
        axes = axes_at(x, top, width, height)
        image = _draw_heat_map(axes, panel, is_signed=is_signed, are_turned=are_turned)
        if panel.title != maps.title:
            axes.set_title(
                textwrap.fill(panel.title, 48 // across), loc="left", fontsize="medium", pad=3, y=1
            )
        if not has_one_scale or number == len(maps.panels) - 1:
            scale = axes_at(x, top + height + below + 0.04, min(width, 1.4) - 0.05, 0.07)
            figure.colorbar(image, cax=scale, orientation="horizontal", label=panel.scale_title)
            scale.tick_params(length=1.5, pad=1.5, labelsize="small")
    return figure


def _draw_heat_map(axes: Any, panel: HeatMap, *, is_signed: bool, are_turned: bool) -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    colours = LinearSegmentedColormap.from_list(
        "scale", [ORANGE, "white", BLUE] if is_signed else ["white", BLUE]
    )
    values = np.asarray(panel.values, float).reshape(len(panel.rows), len(panel.columns))
    lowest = -panel.top if is_signed else 0
    image = axes.imshow(values, colours, aspect="auto", interpolation="none", vmin=lowest, vmax=panel.top)
    axes.tick_params(length=1.5, pad=1.5, labelsize="small")
    axes.set_xticks(*_ticks(panel.columns), rotation=90 if are_turned else 0)
    axes.set_yticks(*_ticks(panel.rows))
    axes.set_xlabel(panel.column_title, labelpad=1.5)
    axes.set_ylabel(panel.row_title, labelpad=1.5)
    return image


def _ticks(names: Sequence[Value]) -> tuple[range, list[str]]:
    """The places and the labels of as many as can be read."""
    places = range(0, len(names), math.ceil(len(names) / _MOST_TICKS))
    return places, [shorten(show(names[place]), 12) for place in places]


def _diagram(diagram: Diagram) -> Any:
    from matplotlib.patches import FancyArrowPatch, Rectangle
    from matplotlib.path import Path

    points_a_pixel = 72 * COLUMN / diagram.width
    figure = _blank(COLUMN * diagram.height / diagram.width, None)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, diagram.width), ylim=(diagram.height, 0))
    axes.set_axis_off()
    for order, boxes in ((0, diagram.backdrop), (2, diagram.boxes)):
        for box in boxes:
            colours: dict[str, Any] = {
                "facecolor": box.fill,
                "edgecolor": box.outline,
                "linewidth": points_a_pixel,
            }
            axes.add_patch(Rectangle((box.left, box.top), box.width, box.height, zorder=order, **colours))
    for curve in diagram.curves:
        line = FancyArrowPatch(
            path=Path(curve.points, [Path.MOVETO, *[Path.CURVE4] * 3]),
            arrowstyle="-|>" if curve.arrow else "-",
            mutation_scale=12 * points_a_pixel,
            color=curve.colour,
            linewidth=curve.width * points_a_pixel,
            linestyle="--" if curve.dashed else "-",
        )
        axes.add_patch(line)
    for label in diagram.labels:
        place = {"ha": _ALIGNMENTS[label.anchor], "va": "center_baseline"}
        axes.text(label.x, label.y, label.text, color=label.colour, fontsize=11.5 * points_a_pixel, **place)
    return figure
