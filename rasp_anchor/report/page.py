"""What every HTML view shares: the templates, their assets, and the data that scripts draw."""

import re
import shlex
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from rasp_anchor.language.values import show
from rasp_anchor.report.drawings import Diagram, HeatMap
from rasp_anchor.report.labels import percent

if TYPE_CHECKING:
    import jinja2

CHARACTER_WIDTH = 7.9  # of the 13px monospace font that labels drawings


@cache
def environment() -> "jinja2.Environment":
    """Escapes everything. Templates also get the functions and the filters below."""
    import jinja2  # late, to keep `run` quick to start

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rasp_anchor.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"heat_map_data": heat_map_data, "shapes": shapes, "asset": asset}
    templates.filters |= {"show": show, "breakable": breakable, "percent": percent}
    return templates


def render(template: str, /, **context: Any) -> Markup:
    """A file of `templates/`, filled in. A whole page extends `base.html`."""
    return Markup(environment().get_template(template).render(context))


def asset(name: str) -> Markup:
    """A stylesheet or script of `templates/` as it is, to be inlined so that pages work offline."""
    loader = environment().loader
    assert loader is not None
    return Markup(loader.get_source(environment(), name)[0])


def breakable(text: object) -> Markup:
    """With a chance of a line break after each part of a path or a name, but none inside a number."""
    return Markup("<wbr>").join(re.split(r"(?<=[/_])|(?<=\.)(?=[^\W\d])", str(text)))


def command_into(command: str | None, out: Path) -> str | None:
    """The command that writes a result again where it is now, and so finds the models that it has trained."""
    return command and f"{command} --out {shlex.quote(str(out))}"


def heat_map_data(drawn: HeatMap) -> dict[str, Any]:
    """What `heatMap` of `heat_map.js` takes. A cell that does not exist is null."""
    return {
        "title": drawn.caption or drawn.title,
        "values": [
            [None if np.isnan(value) else float(f"{value:.3g}") for value in row] for row in drawn.grid
        ],
        "rows": list(map(show, drawn.rows)),
        "columns": list(map(show, drawn.columns)),
        "rowTitle": drawn.row_title,
        "columnTitle": drawn.column_title,
        "scaleTitle": drawn.scale_title,
        "top": drawn.top,
        "markedRows": list(drawn.marked_rows),
    }


def shapes(diagram: Diagram) -> Markup:
    return render("shapes.svg", diagram=diagram)
