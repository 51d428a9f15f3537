"""What every HTML view shares: the templates, the stylesheet and the heat map."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from rasp_anchor.language.values import show
from rasp_anchor.report.drawings import Diagram, HeatMap

if TYPE_CHECKING:
    import jinja2

CHARACTER_WIDTH = 7.9  # of the 13px monospace font that labels drawings
_CELL = 26
_LONGEST_LABEL = 12


@cache
def environment() -> "jinja2.Environment":
    """Escapes everything. Templates also get `heat_map`, `shapes`, `asset` and the filter `show`."""
    import jinja2  # late, to keep `run` quick to start

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rasp_anchor.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"heat_map": heat_map, "shapes": shapes, "asset": asset}
    templates.filters |= {"show": show}
    return templates


def render(template: str, /, **context: Any) -> Markup:
    """A file of `templates/`, filled in. A whole page extends `base.html`."""
    return Markup(environment().get_template(template).render(context))


def asset(name: str) -> Markup:
    """A stylesheet or script of `templates/` as it is, to be inlined so that pages work offline."""
    loader = environment().loader
    assert loader is not None
    return Markup(loader.get_source(environment(), name)[0])


def shorten(text: str, longest: int) -> str:
    """Cut in the middle, since related names differ at their ends."""
    tail = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[: longest - 1 - tail]}…{text[len(text) - tail :]}"


def heat_map(drawn: HeatMap, *, buttons: bool = False) -> Markup:
    """An SVG with its colour scale. With `buttons`, a script can tell which cell was clicked."""
    row_labels = list(map(show, drawn.rows))
    column_labels = list(map(show, drawn.columns))
    values = np.asarray(drawn.values, float).reshape(len(row_labels), len(column_labels))
    is_drawn = ~np.isnan(values) if buttons else abs(values) >= 0.005 * drawn.top

    def room(labels: list[str]) -> int:
        return round(CHARACTER_WIDTH * min(max(map(len, labels), default=0), _LONGEST_LABEL))

    upright = room(column_labels) < _CELL
    return render(
        "heat_map.svg",
        map=drawn,
        cells=[(row, column, values[row, column]) for row, column in np.argwhere(is_drawn).tolist()],
        rows=row_labels,
        columns=column_labels,
        brief=lambda label: shorten(label, _LONGEST_LABEL),
        left=room(row_labels) + 28,
        top=40 if upright else room(column_labels) + 28,
        upright=upright,
        size=_CELL,
        is_signed=bool((values[is_drawn] < 0).any()),
        buttons=buttons,
    )


def shapes(diagram: Diagram) -> Markup:
    return render("shapes.svg", diagram=diagram)
