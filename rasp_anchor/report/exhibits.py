"""`Exhibits`: a result's figures and tables, which leave its page as files or go to Python as objects."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from rasp_anchor.files.rows import csv_text
from rasp_anchor.report.drawings import HeatMaps
from rasp_anchor.report.figures import AnyFigure, matplotlib_figure, saved
from rasp_anchor.report.findings import Table
from rasp_anchor.report.heat_maps import in_pages
from rasp_anchor.report.labels import abridged
from rasp_anchor.report.latex import tabular

Exhibit = AnyFigure | Table
_KINDS = {
    ".svg": ("SVG", "image/svg+xml"),
    ".pdf": ("PDF", "application/pdf"),
    ".csv": ("CSV", "text/csv"),
    ".tex": ("LaTeX", "text/plain"),
}
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Link:
    kind: str
    address: str
    file_name: str


class Exhibits:
    """Each is named after its title. A page that stands alone is `embedded`: its links hold the files."""

    def __init__(self, exhibits: Iterable[Exhibit], *, embedded: bool = False) -> None:
        self._embedded = embedded
        listed = list(exhibits)
        self.by_name: dict[str, Exhibit] = dict(zip(_file_names(listed), listed, strict=True))

    def figures(self) -> dict[str, Any]:
        return {
            name: matplotlib_figure(figure)
            for pages in self._pages.values()
            for name, figure in pages.items()
        }

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        return {
            name: [dict(zip(table.columns, row, strict=True)) for row in table.rows]
            for name, table in self.by_name.items()
            if isinstance(table, Table)
        }

    @cached_property
    def files(self) -> dict[str, bytes]:
        """By their paths in a result folder."""
        files = {}
        for name, drawn in self.figures().items():
            files[f"figures/{name}.svg"] = saved(drawn, "svg")
            files[f"figures/{name}.pdf"] = saved(drawn, "pdf")
        for name, table in self.by_name.items():
            if isinstance(table, Table):
                rows = [list(map(_csv_cell, row)) for row in table.rows]
                files[f"tables/{name}.csv"] = csv_text(table.columns, rows).encode()
                files[f"tables/{name}.tex"] = tabular(table, f"{name}.csv").encode()
        return files

    def name_of(self, exhibit: Exhibit) -> str:
        [name] = (name for name, other in self.by_name.items() if other is exhibit)
        return name

    def links(self, exhibit: Exhibit) -> list[Link]:
        links = []
        for page, path in self._paths(exhibit):
            kind = _KINDS[path.suffix][0]
            address = self._data(path) if self._embedded else str(path)
            links.append(Link(kind if page == 1 else f"{kind} {page}", address, path.name))
        return links

    def image(self, figure: AnyFigure) -> str:
        """The address of a figure that the page itself holds, so that it shows wherever the page is sent."""
        [(_, svg), *_] = self._paths(figure)
        return self._data(svg)

    @cached_property
    def _pages(self) -> dict[str, dict[str, AnyFigure]]:
        """For each figure, its files by name. Heat maps go on in further files where a page is full."""
        pages: dict[str, dict[str, AnyFigure]] = {}
        for name, figure in self.by_name.items():
            if not isinstance(figure, Table):
                first, *later = in_pages(figure) if isinstance(figure, HeatMaps) else [figure]
                # Only these names hold an underscore, so that no title can take one of them.
                pages[name] = {name: first} | {
                    f"{name}_{number}": each for number, each in enumerate(later, 2)
                }
        return pages

    def _paths(self, exhibit: Exhibit) -> list[tuple[int, PurePosixPath]]:
        """Its files, each with the number of its page."""
        name = self.name_of(exhibit)
        stems = self._pages.get(name, [name])
        paths = list(map(PurePosixPath, self.files))
        return [(page, path) for page, stem in enumerate(stems, 1) for path in paths if path.stem == stem]

    def _data(self, path: PurePosixPath) -> str:
        return f"data:{_KINDS[path.suffix][1]};base64,{base64.b64encode(self.files[str(path)]).decode()}"


def _file_names(exhibits: Sequence[Exhibit]) -> list[str]:
    """The start of each title. Titles that start alike lose what they share, and equal ones are numbered."""
    whole = [_slug(exhibit.title) or "untitled" for exhibit in exhibits]
    names: list[str] = []
    for slug in whole:
        start = slug[:_LONGEST_NAME]
        alike = {other for other in whole if other[:_LONGEST_NAME] == start}
        stem = _slug(abridged(sorted(alike), _LONGEST_NAME)[slug] if len(alike) > 1 else start)
        candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
        names.append(next(name for name in candidates if name not in names))
    return names


def _slug(title: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", title.lower()))


def _csv_cell(value: Any) -> Any:
    """Numbers keep all their digits."""
    if isinstance(value, list | tuple | np.ndarray):
        return " ".join(str(_csv_cell(item)) for item in value)
    return "" if value is None else value
