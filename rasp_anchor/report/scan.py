"""A scan of heads, for the terminal and as a page."""

from collections.abc import Mapping

import numpy as np
from rich.console import Console

from rasp_anchor.analysis.scan.heads import HeadScores, Scan
from rasp_anchor.language.values import Floats
from rasp_anchor.report.page import render

MEANINGS = {
    "shift": "weight on one fixed offset",
    "broadcast": "weight that all readers put on one position",
    "sink": "weight on position 0",
    "key": "weight from the last position on the key",
}
_LISTED, _DRAWN = 5, 2


def head_map(scores: Mapping[tuple[int, int], float]) -> Floats:
    """[layers, heads], with NaN where a layer has fewer heads."""
    grid = np.full(np.max(list(scores), axis=0) + 1, np.nan)
    for place, score in scores.items():
        grid[place] = score
    return grid


def _maps(scan: Scan) -> dict[str, Floats]:
    scores = (score for score in MEANINGS if scan.best(score))
    return {score: head_map({(h.layer, h.head): getattr(h, score) for h in scan.heads}) for score in scores}


def _remark(head: HeadScores, score: str) -> str:
    offset = f"offset {head.offset}" if score == "shift" and head.shift >= 0.005 else None
    return "; ".join(filter(None, [offset, head.role and f"compiled as {head.role}"]))


def print_scans(console: Console, scans: Mapping[str, Scan]) -> None:
    for title, scan in scans.items():
        console.print(f"On {title} ({scan.inputs} in all), heads as layer.head", style="bold")
        maps = _maps(scan)
        for score in maps:
            console.print(f"{score}: {MEANINGS[score]}")
            for head in scan.best(score)[:_LISTED]:
                name = f"{head.layer}.{head.head}"
                console.print(f"  {name:<6}{getattr(head, score):.2f}  {_remark(head, score)}".rstrip())
        layers, heads = maps["shift"].shape
        width = max(heads, len("broadcast")) + 3
        console.print("\nEvery head, in tenths: a row for each layer, a column for each head")
        console.print((" " * 5 + "".join(score.ljust(width) for score in maps)).rstrip())
        for layer in range(layers):
            rows = ("".join(map(_digit, grid[layer])).ljust(width) for grid in maps.values())
            console.print(f"{layer:>3}  {''.join(rows)}".rstrip())
        console.print()


def _digit(score: float) -> str:
    return " " if np.isnan(score) else ".1234567899"[int(score * 10)]


def scan_page(name: str, scans: Mapping[str, Scan]) -> str:
    sections = [
        {
            "title": title,
            "scan": scan,
            "maps": {score: np.nan_to_num(grid) for score, grid in _maps(scan).items()},
            "labels": [label.replace("\n", "↵").strip() or "␣" for label in scan.labels],
        }
        for title, scan in scans.items()
    ]
    return render(
        "scan.html",
        name=name,
        sections=sections,
        meanings=MEANINGS,
        remark=_remark,
        listed=_LISTED,
        drawn=_DRAWN,
    )
