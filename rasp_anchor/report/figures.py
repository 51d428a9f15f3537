"""Figures for a paper: at the width of one column, and with text that stays text."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from rasp_anchor.language.values import show
from rasp_anchor.report.drawings import BLUE, ORANGE, Diagram, HeatMap, HeatMaps, Picture
from rasp_anchor.report.findings import Plot, draw_plot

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
_MOST_TICKS = 24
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
    from matplotlib.colors import LinearSegmentedColormap

    is_small = all(len(panel.columns) <= 12 for panel in maps.panels)
    across = 2 if is_small and len(maps.panels) > 1 else 1
    down = math.ceil(len(maps.panels) / across)
    shape = max(len(panel.rows) / len(panel.columns) for panel in maps.panels)
    each = float(np.clip(shape * COLUMN / across * 0.7, 0.4, 6)) + 0.9
    figure = _blank(each * down + 0.2)
    figure.suptitle(textwrap.fill(maps.title, 50), x=0.02, ha="left", fontweight="bold")
    signed = LinearSegmentedColormap.from_list("signed", [ORANGE, "white", BLUE])
    unsigned = LinearSegmentedColormap.from_list("unsigned", ["white", BLUE])
    has_one_scale = len({(panel.top, panel.scale_title) for panel in maps.panels}) == 1
    is_signed = any(np.nanmin(panel.values, initial=0) < 0 for panel in maps.panels)

    for number, panel in enumerate(maps.panels, 1):
        axes = figure.add_subplot(down, across, number)
        values = np.asarray(panel.values, float).reshape(len(panel.rows), len(panel.columns))
        scale = {"cmap": signed if is_signed else unsigned, "vmin": -panel.top * is_signed, "vmax": panel.top}
        image = axes.imshow(values, aspect="auto", interpolation="none", **scale)
        _label_heat_map(axes, panel, across, has_title=panel.title != maps.title)
        if not has_one_scale:
            figure.colorbar(image, ax=axes, label=panel.scale_title)
    if has_one_scale:
        figure.colorbar(image, ax=figure.axes, label=panel.scale_title, aspect=12 * each * down, pad=0.03)
    return figure


def _label_heat_map(axes: Any, panel: HeatMap, across: int, *, has_title: bool) -> None:
    for axis, names, most in (
        (axes.xaxis, panel.columns, _MOST_TICKS),
        (axes.yaxis, panel.rows, 2 * _MOST_TICKS),
    ):
        places = range(0, len(names), math.ceil(len(names) / most))
        axis.set_ticks(places, [show(names[place])[:14] for place in places], fontsize="small")
    are_long = max(len(show(name)) for name in panel.columns) * len(panel.columns) * across > 36
    axes.tick_params(length=1.5, pad=1.5)
    axes.tick_params(axis="x", labelrotation=90 * are_long)
    axes.set(xlabel=panel.column_title, ylabel=panel.row_title)
    if has_title:
        axes.set_title(textwrap.fill(panel.title, 46 // across), loc="left", fontsize="medium")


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
