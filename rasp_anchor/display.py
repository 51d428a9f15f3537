"""How a result is shown or saved, without its module knowing of `report/`, which registers the views here."""

import importlib
import os
from functools import singledispatch
from typing import Any


@singledispatch
def draw(subject: object) -> str | None:
    """HTML for a notebook cell, or None to leave Jupyter to its `repr`."""
    return None


@singledispatch
def save(result: object, folder: str | os.PathLike[str], force: bool) -> None:
    """Write a result's folder."""
    raise TypeError(f"A {type(result).__name__} has no report")


@singledispatch
def exhibits(result: object) -> Any:
    """A result's figures and tables, as a `report.exhibits.Exhibits`."""
    raise TypeError(f"A {type(result).__name__} has no figures")


def save_report(result: object, folder: str | os.PathLike[str], force: bool) -> None:
    """What a result's own `save` calls."""
    _register_views()
    save(result, folder, force)


def _register_views() -> None:
    """Import `report/`, which is left until something is shown, since most scripts show nothing."""
    importlib.import_module("rasp_anchor.report.notebook")


class Exhibited:
    """Gives the figures and tables of its report."""

    def figures(self) -> dict[str, Any]:
        """matplotlib figures by name, one column of a paper wide."""
        _register_views()
        figures: dict[str, Any] = exhibits(self).figures()
        return figures

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """Tables by name. Each is a list of rows, and a row is a dict by column, as pandas takes it."""
        _register_views()
        tables: dict[str, list[dict[str, Any]]] = exhibits(self).tables()
        return tables


class Drawable:
    """Draws itself in Jupyter."""

    def _repr_html_(self) -> str | None:
        _register_views()
        return draw(self)
