"""A patching map, for the terminal and as a page."""

import numpy as np
from markupsafe import Markup
from rich.console import Console

from rasp_anchor.analysis.causal.records import PatchingMap
from rasp_anchor.language.values import show
from rasp_anchor.report.page import heat_map, render

MEANING = (
    "Each cell gives one head, at one position, its output from a source input. "
    "0 leaves the logit difference as it was, and 1 makes it the source's."
)
_LISTED = 8


def figure(found: PatchingMap) -> Markup:
    """The sizes of the effects, whatever their sign."""
    sizes = np.minimum(np.abs(found.effects), 1)
    positions = range(sizes.shape[1])
    return heat_map(
        sizes, found.heads, positions, title="Patching map", row_title="head", column_title="position"
    )


def strongest(found: PatchingMap) -> list[tuple[str, int, float]]:
    """The head, the position and the effect of the largest cells."""
    effects = np.array(found.effects)
    order = np.argsort(-np.abs(effects), axis=None, kind="stable")[:_LISTED]
    cells = zip(*np.unravel_index(order, effects.shape), strict=True)
    return [
        (found.heads[row], int(column), effects[row, column]) for row, column in cells if effects[row, column]
    ]


def page(name: str, found: PatchingMap) -> str:
    context = {"figure": figure(found), "strongest": strongest(found), "meaning": MEANING}
    return str(render("patching_map.html", name=name, found=found, **context))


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
        console.print(f"  {head} at position {position}: {effect:.2f}")


def _mark(effect: float) -> str:
    tenths = round(10 * effect)
    if tenths < 0:
        return "-"
    return str(min(tenths, 9)) if tenths else "."
