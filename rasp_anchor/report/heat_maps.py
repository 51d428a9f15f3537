"""Heat maps for files and notebooks. Pages draw theirs with `heat_map.js`, since they change as one clicks.

They are laid out by hand, in inches: matplotlib's own layout takes seconds for a few dozen labels a panel.
"""

import math
import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from rasp_anchor.language.values import Value, show
from rasp_anchor.report.drawings import BLUE, COLUMN, ORANGE, TALLEST, HeatMap, HeatMaps
from rasp_anchor.report.labels import abridged, shorten

_TICK_POINTS = 5.3
_TICK = 0.062  # the least distance between two labels on an axis
_CHARACTER = 0.05  # of such a label
_TITLE_CHARACTER = 0.054
_LINE = 0.11
_AXIS_TITLE = 0.19
_HEADING = 0.17
_SCALE = 0.42
_GAP = 0.07
_NARROWEST = 0.75  # of a panel that has others beside it
_LONGEST_LABEL = 12


class _Layout:
    """Panels of one size, in rows. Each group starts a row, and labels that all panels share stand once."""

    def __init__(self, maps: HeatMaps) -> None:
        panels = maps.panels
        self.title = textwrap.wrap(maps.title, 50)
        self.shares_rows = len({(p.row_title, *_labels(p.rows)) for p in panels}) == 1
        self.shares_columns = len({(p.column_title, *_labels(p.columns)) for p in panels}) == 1
        self.shares_scale = len({(p.top, p.scale_title) for p in panels}) == 1
        self.left = _AXIS_TITLE + _CHARACTER * max(len(label) for p in panels for label in _labels(p.rows))

        groups = _groups(panels)
        column_count = max(len(p.columns) for p in panels)
        across = self._across(max(map(len, groups)), column_count)
        self.rows = [
            group[start : start + across] for group in groups for start in range(0, len(group), across)
        ]
        self.step = self._room(across) + _GAP + (0 if self.shares_rows else self.left)
        self.width, self.height = _panel_size(panels, self._room(across))

        longest = max(len(label) for p in panels for label in _labels(p.columns))
        self.turns_labels = (longest + 0.5) * _CHARACTER > self.width / column_count
        self.labels_below = _AXIS_TITLE + _CHARACTER * (longest if self.turns_labels else 1.5)

        title_characters = int(self._room(across) / _TITLE_CHARACTER)
        titles = abridged((p.title for p in panels if p.title != maps.title), 3 * title_characters - 8)
        self.panel_titles = {title: textwrap.wrap(short, title_characters) for title, short in titles.items()}
        self.tops, self.total = self._stacked()

    def _room(self, across: int) -> float:
        margins = self.left * (1 if self.shares_rows else across)
        return (COLUMN - margins) / across - _GAP

    def _across(self, largest_group: int, column_count: int) -> int:
        """Three if each column can have its label. Two if at least every other one can."""
        if largest_group not in (1, 2, 4) and self._room(3) >= max(_NARROWEST, column_count * _TICK):
            return 3
        if largest_group > 1 and self._room(2) >= max(_NARROWEST, column_count * _TICK / 2):
            return 2
        return 1

    def _stacked(self) -> tuple[list[float], float]:
        """Where each row's maps start, and the height of the whole figure."""
        tops = []
        y = 0.08 + _LINE * len(self.title)
        for number, row in enumerate(self.rows):
            if self.heading(number):
                y += _HEADING
            y += _GAP + self.title_height(row)
            tops.append(y)
            y += self.height
            is_last = number == len(self.rows) - 1
            if is_last or not (self.shares_columns and self.shares_scale):
                y += self.labels_below
            if is_last or not self.shares_scale:
                y += _SCALE
        return tops, y

    def heading(self, number: int) -> str:
        """The name of the group that a row starts, if it starts one."""
        group = self.rows[number][0].group
        return "" if number and self.rows[number - 1][0].group == group else group

    def title_height(self, row: Sequence[HeatMap]) -> float:
        return _LINE * max(len(self.panel_titles.get(panel.title, ())) for panel in row)


def in_pages(maps: HeatMaps) -> list[HeatMaps]:
    """As few figures as fit a page each. A group is split only if it is too tall by itself."""

    def fits(panels: list[HeatMap]) -> bool:
        return _Layout(HeatMaps(maps.title, panels)).total <= TALLEST

    pages: list[list[HeatMap]] = []
    for group in _groups(maps.panels):
        for unit in [group] if fits(group) else [[panel] for panel in group]:
            if pages and fits(pages[-1] + unit):
                pages[-1] += unit
            else:
                pages.append(unit)
    return [HeatMaps(maps.title, panels) for panels in pages]


def heat_map_figure(maps: HeatMaps) -> Any:
    from matplotlib.figure import Figure

    layout = _Layout(maps)
    figure = Figure((COLUMN, layout.total))

    def axes_at(x: float, top: float, width: float, height: float) -> Any:
        bottom = 1 - (top + height) / layout.total
        return figure.add_axes((x / COLUMN, bottom, width / COLUMN, height / layout.total))

    def write(text: str, top: float, **style: Any) -> None:
        figure.text(0.01, 1 - top / layout.total, text, va="top", **style)

    write("\n".join(layout.title), 0.04, fontweight="bold")
    is_signed = any(panel.is_signed for panel in maps.panels)
    for number, (row, top) in enumerate(zip(layout.rows, layout.tops, strict=True)):
        if heading := layout.heading(number):
            write(shorten(heading, 52), top - layout.title_height(row) - _HEADING, fontstyle="italic")
        is_last_row = number == len(layout.rows) - 1
        for place, panel in enumerate(row):
            x = layout.left + place * layout.step
            axes = axes_at(x, top, layout.width, layout.height)
            image = draw_cells(axes, panel, is_signed=is_signed)
            title = "\n".join(layout.panel_titles.get(panel.title, ()))
            axes.set_title(title, loc="left", fontsize=6.3, pad=2.5, y=1)
            if place == 0 or not layout.shares_rows:
                axes.set_yticks(*_ticks(panel.rows, layout.height))
                axes.set_ylabel(panel.row_title, labelpad=1.5)

            is_lowest = all(len(later) <= place for later in layout.rows[number + 1 :])
            if is_lowest or not (layout.shares_columns and layout.shares_scale):
                axes.set_xticks(
                    *_ticks(panel.columns, layout.width), rotation=90 if layout.turns_labels else 0
                )
                axes.set_xlabel(panel.column_title, labelpad=1.5)
            if not layout.shares_scale or (is_last_row and place == 0):
                scale_width = 1.2 if layout.shares_scale else min(1.2, layout.step - layout.left - 0.1)
                scale = axes_at(x, top + layout.height + layout.labels_below + 0.04, scale_width, 0.07)
                bar = figure.colorbar(image, cax=scale, orientation="horizontal", label=panel.scale_title)
                ends = sorted({0, *image.get_clim()})
                bar.set_ticks(ends, labels=[f"{end:.2g}" for end in ends])
                scale.tick_params(length=1.5, pad=1.5, labelsize=_TICK_POINTS)
    return figure


def draw_cells(axes: Any, panel: HeatMap, *, is_signed: bool = False) -> Any:
    """The map without its labels. Returns the image, for a colour bar."""
    from matplotlib.colors import LinearSegmentedColormap

    stops = [ORANGE, "white", BLUE] if is_signed else ["white", BLUE]
    colours = LinearSegmentedColormap.from_list("scale", stops)
    lowest = -panel.top if is_signed else 0
    axes.tick_params(length=1.5, pad=1.5, labelsize=_TICK_POINTS)
    axes.set(xticks=[], yticks=[])
    return axes.imshow(panel.grid, colours, aspect="auto", interpolation="none", vmin=lowest, vmax=panel.top)


def _panel_size(panels: Sequence[HeatMap], room: float) -> tuple[float, float]:
    """Cells are square where that fits. Several panels are kept low, so that a page holds four rows."""
    row_count = max(len(panel.rows) for panel in panels)
    column_count = max(len(panel.columns) for panel in panels)
    largest_cell, preferred, tallest = (0.3, 3.0, 5.5) if len(panels) == 1 else (0.2, 1.2, 2.4)
    width = min(room, max(0.5, largest_cell * column_count))
    with_square_cells = width * row_count / column_count
    with_every_label = _TICK * row_count
    height = max(0.3, with_every_label, min(with_square_cells, preferred))
    return width, min(height, tallest)


def _groups(panels: Sequence[HeatMap]) -> list[list[HeatMap]]:
    return [list(members) for _, members in groupby(panels, lambda panel: panel.group)]


def _labels(names: Sequence[Value]) -> list[str]:
    texts = list(map(show, names))
    short = abridged(texts, _LONGEST_LABEL)
    return [short[text] for text in texts]


def _ticks(names: Sequence[Value], inches: float) -> tuple[range, list[str]]:
    """The places and the labels of as many as can be read on an axis of that length."""
    every = math.ceil(len(names) * _TICK / inches - 1e-6)
    return range(0, len(names), every), _labels(names)[::every]
