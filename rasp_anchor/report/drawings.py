"""Kinds of figure besides `Plot`, as plain data. Pages draw them as SVG, and files are matplotlib's."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rasp_anchor.language.values import Floats, Value

# Blue against orange is safe for every kind of colour blindness.
BLUE = "#0b4f8a"
ORANGE = "#b85c00"
GREEN = "#007a5a"
INK = "#1b2430"
GREY = "#566170"

# In inches: a column of a paper, and what a page holds above a caption.
COLUMN = 3.3
TALLEST = 7.5


@dataclass(frozen=True)
class HeatMap:
    """White is 0, and full blue is `top`. A negative value is orange."""

    title: str
    values: ArrayLike
    rows: Sequence[Value]
    columns: Sequence[Value]
    row_title: str = "reader"
    column_title: str = "attends to"
    scale_title: str = "attention"
    top: float = 1.0
    marked_rows: Collection[int] = ()  # outlined on a page
    caption: str = ""  # what a page, which has more room, says in place of the title
    group: str = ""  # in a figure, a heading over the panels that share it

    @property
    def grid(self) -> Floats:
        return np.asarray(self.values, float).reshape(len(self.rows), len(self.columns))

    @property
    def is_signed(self) -> bool:
        """Whether some value is far enough below 0 to be seen."""
        return bool(np.nanmin(self.grid, initial=0) < -0.005 * self.top)


@dataclass(frozen=True)
class HeatMaps:
    """One figure, with a panel for each map."""

    title: str
    panels: Sequence[HeatMap]


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    width: float
    height: float
    fill: str
    outline: str = "none"


@dataclass(frozen=True)
class Label:
    x: float
    y: float  # of its middle
    text: str
    colour: str = INK
    anchor: Literal["start", "middle", "end"] = "middle"


@dataclass(frozen=True)
class Curve:
    points: Sequence[tuple[float, float]]  # a cubic Bézier curve's four
    colour: str
    width: float
    dashed: bool = False
    arrow: bool = False


@dataclass(frozen=True)
class Diagram:
    """Shapes in pixels from the top left, for text of 12 pixels. They are drawn in this order."""

    title: str
    width: float
    height: float
    backdrop: Sequence[Box]
    curves: Sequence[Curve]
    boxes: Sequence[Box]
    labels: Sequence[Label]


@dataclass(frozen=True)
class Picture:
    """A figure of a kind of its own."""

    title: str
    draw: Callable[[], Any]  # gives a matplotlib figure
