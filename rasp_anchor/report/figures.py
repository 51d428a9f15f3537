"""Figures for a paper: at the width of one column, and with text that stays text."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from rasp_anchor.report.drawings import COLUMN, TALLEST, Diagram, HeatMaps, Picture
from rasp_anchor.report.findings import Plot
from rasp_anchor.report.heat_maps import heat_map_figure
from rasp_anchor.report.plots import draw_plot, height_in_lines

AnyFigure = Plot | HeatMaps | Diagram | Picture
_STYLE = {
    "font.size": 7,
    "text.parse_math": False,  # a $ in a label is text
    "svg.fonttype": "none",
    "svg.hashsalt": "rasp_anchor",
    "pdf.fonttype": 42,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
}
_LINE = 0.14  # inches for a line of text
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


def matplotlib_figure(figure: AnyFigure) -> Any:
    with _style():
        if isinstance(figure, Plot):
            return _plot(figure)
        if isinstance(figure, HeatMaps):
            return heat_map_figure(figure)
        return _diagram(figure) if isinstance(figure, Diagram) else figure.draw()


def saved(drawn: Any, kind: Literal["svg", "pdf", "png"]) -> bytes:
    """A matplotlib figure as a file. It holds no date, so the same result gives the same bytes."""
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}
    buffer = io.BytesIO()
    with _style():
        drawn.savefig(buffer, format=kind, metadata=undated[kind])
    drawn.set_layout_engine("none")  # laying it out is most of the work, and is now done
    return buffer.getvalue()


def image_address(figure: AnyFigure) -> str:
    """For an `img` in a notebook, where no script may run."""
    svg = saved(matplotlib_figure(figure), "svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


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
    figure = _blank(min(_LINE * height_in_lines(plot), TALLEST))
    draw_plot(figure, plot)
    return figure


def _diagram(diagram: Diagram) -> Any:
    from matplotlib.patches import FancyArrowPatch, Rectangle
    from matplotlib.path import Path

    inches_a_pixel = min(COLUMN / diagram.width, TALLEST / diagram.height)
    points_a_pixel = 72 * inches_a_pixel
    figure = _blank(inches_a_pixel * diagram.height, None)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, COLUMN / inches_a_pixel), ylim=(diagram.height, 0))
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
