"""Plots and tables of results over seeds, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import rich.table
from rich import box

from rasp_anchor.report.labels import number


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


@dataclass(frozen=True)
class LongTable(Table):
    """A table with more in it than a paper would print. CSV gets it whole, and LaTeX gets `brief`."""

    brief: Table
    note: str = ""  # what the brief form leaves out, or how to read it


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(_cell, value))
    if isinstance(value, float | np.floating):
        return number(float(value))
    return "-" if value is None else str(value)


def over_training(label: str, curves: Sequence[Sequence[dict[str, float]]], measure: str) -> Series:
    """One measure of several seeds' training curves."""
    by_step: dict[float, list[float]] = {}
    for curve in curves:
        for point in curve:
            by_step.setdefault(point["step"], []).append(point[measure])
    return Series(label, list(by_step), list(by_step.values()))
