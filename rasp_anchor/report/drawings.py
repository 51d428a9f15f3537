"""Kinds of figure besides `Plot`, as plain data. Pages draw them as SVG, and `figures.py` with matplotlib."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike

from rasp_anchor.language.values import Value

# Blue against orange is safe for every kind of colour blindness.
BLUE = "#0b4f8a"
ORANGE = "#b85c00"
GREEN = "#007a5a"
INK = "#1b2430"
GREY = "#566170"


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
    marked_rows: Collection[int] = ()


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
