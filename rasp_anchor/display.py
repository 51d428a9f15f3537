"""How a result is shown or saved, without its module knowing of `report/`, which registers the views here."""

import os
from functools import singledispatch


@singledispatch
def draw(subject: object) -> str | None:
    """HTML for a notebook cell, or None to leave Jupyter to its `repr`."""
    return None


@singledispatch
def save(result: object, folder: str | os.PathLike[str], force: bool) -> None:
    """Write a result's folder."""
    raise TypeError(f"A {type(result).__name__} has no report")


class Drawable:
    """Draws itself in Jupyter."""

    def _repr_html_(self) -> str | None:
        return draw(self)
