"""A patching map, for the terminal and as a page."""

import numpy as np
from rich.console import Console

from rasp_anchor.analysis.causal.records import PatchingMap
from rasp_anchor.language.values import show
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.findings import LongTable, Table
from rasp_anchor.report.labels import number
from rasp_anchor.report.page import render

MEANING = (
    "Each cell gives one head, at one position, its output from a source input. "
    "0 leaves the logit difference as it was, and 1 makes it the source's."
)
_LISTED = 8


def figure(found: PatchingMap, title: str = "Patching map") -> HeatMaps:
    positions = range(len(found.effects[0]))
    return HeatMaps(
        title, [HeatMap(title, found.effects, found.heads, positions, "head", "position", "effect")]
    )


def strongest(found: PatchingMap) -> list[tuple[str, int, float]]:
    """The head, the position and the effect of the largest cells."""
    effects = np.array(found.effects)
    order = np.argsort(-np.abs(effects), axis=None, kind="stable")[:_LISTED]
    cells = zip(*np.unravel_index(order, effects.shape), strict=True)
    return [
        (found.heads[row], int(column), effects[row, column]) for row, column in cells if effects[row, column]
    ]


def page(name: str, found: PatchingMap, again: str) -> str:
    drawn = figure(found)
    columns = ["head", "position", "effect"]
    cells = [
        [head, position, effect]
        for head, effects in zip(found.heads, found.effects, strict=True)
        for position, effect in enumerate(effects)
    ]
    largest = Table("The largest effects", columns, strongest(found))
    table = LongTable("Effects", columns, cells, largest, "These are the largest.")
    html = render(
        "patching_map.html",
        name=name,
        found=found,
        figure=drawn,
        strongest=largest,
        meaning=MEANING,
        again=again,
        exhibits=Exhibits([drawn, table], embedded=True),
    )
    return str(html)


def print_map(console: Console, found: PatchingMap) -> None:
    console.print(f"{MEANING}\nIt is the mean over {found.pairs} pair(s), such as:")
    console.print(f"  base    {' '.join(map(show, found.base))}")
    console.print(f"  source  {' '.join(map(show, found.source))}\n")
    console.print("In tenths, with a column for each position and - for a negative effect:")
    digits = "".join(str(position % 10) for position in range(len(found.effects[0])))
    console.print(f"{'':8}{' '.join(digits)}", style="dim")
    quiet = 0
    for head, effects in zip(found.heads, found.effects, strict=True):
        marks = list(map(_mark, effects))
        if set(marks) == {"."} and len(found.heads) > 2 * _LISTED:
            quiet += 1
        else:
            console.print(f"{head:8}{' '.join(marks)}")
    if quiet:
        console.print(f"{quiet} more heads have no effect of 0.05 or more.")
    console.print("\nThe largest effects:")
    for head, position, effect in strongest(found):
        console.print(f"  {head} at position {position}: {number(effect)}")


def _mark(effect: float) -> str:
    tenths = round(10 * effect)
    if tenths < 0:
        return "-"
    return str(min(tenths, 9)) if tenths else "."
