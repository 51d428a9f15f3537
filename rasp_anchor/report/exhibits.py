"""`Exhibits`: a result's figures and tables, which leave its page as files or go to Python as objects."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from rasp_anchor.files.rows import csv_text
from rasp_anchor.report.figures import AnyFigure, matplotlib_figure, saved
from rasp_anchor.report.findings import Table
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
        self.by_name: dict[str, Exhibit] = {}
        for exhibit in exhibits:
            stem = "-".join(re.findall("[a-z0-9]+", exhibit.title.lower()))[:_LONGEST_NAME].strip("-")
            name = stem or "untitled"
            while name in self.by_name:
                name = f"{stem}-{len(self.by_name)}" if name == stem else f"{name}-again"
            self.by_name[name] = exhibit

    def figures(self) -> dict[str, Any]:
        drawable = (
            (name, exhibit) for name, exhibit in self.by_name.items() if not isinstance(exhibit, Table)
        )
        return {name: matplotlib_figure(exhibit) for name, exhibit in drawable}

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
                files[f"tables/{name}.tex"] = tabular(table).encode()
        return files

    def links(self, exhibit: Exhibit) -> list[Link]:
        links = []
        for path in self._paths(exhibit):
            address = self._data(path) if self._embedded else str(path)
            links.append(Link(_KINDS[path.suffix][0], address, path.name))
        return links

    def image(self, figure: AnyFigure) -> str:
        """The address of a figure that the page itself holds, so that it shows wherever the page is sent."""
        return self._data(self._paths(figure)[0])

    def _paths(self, exhibit: Exhibit) -> list[PurePosixPath]:
        [name] = (name for name, other in self.by_name.items() if other is exhibit)
        return [path for path in map(PurePosixPath, self.files) if path.stem == name]

    def _data(self, path: PurePosixPath) -> str:
        return f"data:{_KINDS[path.suffix][1]};base64,{base64.b64encode(self.files[str(path)]).decode()}"


def _csv_cell(value: Any) -> Any:
    """Numbers keep all their digits."""
    if isinstance(value, list | tuple | np.ndarray):
        return " ".join(str(_csv_cell(item)) for item in value)
    return "" if value is None else value
