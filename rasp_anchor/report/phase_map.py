"""Grids of settings, in which each cell shows the share of its seeds that had each outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rasp_anchor.report.drawings import BLUE, GREY, INK, ORANGE

# The fill, the hatching and the colour of the count, in the order of the outcomes. Dark fills are for the
# named algorithms; hatching tells apart those that colour alone would not.
_STYLES = (
    (BLUE, None, "white"),
    (ORANGE, None, "white"),
    ("#007a5a", None, "white"),
    ("#d9b8e0", None, INK),
    ("#c9ced6", "....", INK),
    (GREY, None, "white"),
    ("#f1f3f5", "////", INK),
)
_CELL_WIDTH = 0.94  # as shares of the distance between cells
_CELL_HEIGHT = 0.84
_LEAST_LABELLED = 0.09  # a narrower share has no room for its count


@dataclass(frozen=True)
class Panel:
    title: str
    across: str
    up: str
    cells: Mapping[tuple[float, float], Sequence[str]]  # by its two settings, each seed's outcome

    @property
    def columns(self) -> list[float]:
        return sorted({across for across, _ in self.cells})

    @property
    def rows(self) -> list[float]:
        return sorted({up for _, up in self.cells})


def phase_figure(panels: Sequence[Panel], outcomes: Sequence[str]) -> Any:
    """The panels side by side, over a legend of the outcomes that occur."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    styles = dict(zip(outcomes, _STYLES, strict=True))
    figure = Figure((12.4, 3.7), dpi=120, layout="constrained")
    widths = [len(panel.columns) for panel in panels]
    [row_of_axes] = figure.subplots(1, len(panels), width_ratios=widths, squeeze=False)
    for axes, panel in zip(row_of_axes, panels, strict=True):
        _draw_panel(axes, panel, styles)

    occurring = {name for panel in panels for seeds in panel.cells.values() for name in seeds}
    keys = [
        Patch(facecolor=fill, hatch=hatch, edgecolor="#aab1bb", linewidth=0, label=name)
        for name, (fill, hatch, _) in styles.items()
        if name in occurring
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=10)
    return figure


def _draw_panel(axes: Any, panel: Panel, styles: Mapping[str, tuple[str, str | None, str]]) -> None:
    for (across, up), seeds in panel.cells.items():
        left = panel.columns.index(across) - _CELL_WIDTH / 2
        row = panel.rows.index(up)
        for name, (fill, hatch, ink) in styles.items():
            count = seeds.count(name)
            width = _CELL_WIDTH * count / len(seeds)
            if count:
                axes.barh(row, width, _CELL_HEIGHT, left, color=fill, hatch=hatch, edgecolor="#aab1bb", lw=0)
            if count / len(seeds) >= _LEAST_LABELLED:
                axes.text(left + width / 2, row, count, ha="center", va="center", color=ink, fontsize=8)
            left += width
    axes.set_xticks(range(len(panel.columns)), [f"{value:g}" for value in panel.columns])
    axes.set_yticks(range(len(panel.rows)), [f"{value:g}" for value in panel.rows])
    axes.set(xlim=(-0.5, len(panel.columns) - 0.5), ylim=(-0.5, len(panel.rows) - 0.5))
    axes.set_xlabel(panel.across, fontsize=10)
    axes.set_ylabel(panel.up, fontsize=10)
    axes.set_title(panel.title, loc="left", fontsize=10.5, fontweight="bold")
    axes.tick_params(length=0, labelsize=9.5)
    axes.spines[:].set_visible(False)
