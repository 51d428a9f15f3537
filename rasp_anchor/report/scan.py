"""A scan of heads, for the terminal and as a page."""

from collections.abc import Mapping
from dataclasses import astuple, fields

import numpy as np
from rich.console import Console

from rasp_anchor.analysis.scan.heads import HeadScores, Scan
from rasp_anchor.language.values import Floats
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibit, Exhibits
from rasp_anchor.report.explorer import packed
from rasp_anchor.report.findings import Table
from rasp_anchor.report.page import render

MEANINGS = {
    "shift": "weight on one fixed offset",
    "broadcast": "weight that all readers put on one position",
    "sink": "weight on position 0",
    "key": "weight from the last position on the key",
}
_LISTED = 5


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
                console.print(f"  {head.name:<6}{getattr(head, score):.2f}  {_remark(head, score)}".rstrip())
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


def print_head(console: Console, title: str, scan: Scan, head: HeadScores) -> None:
    console.print(f"On {title}, {_caption(head)}", style="bold")
    console.print("Its attention on the first input, in tenths: a row for each reader")
    labels = _labels(scan)
    width = max(map(len, labels))
    for label, weights in zip(labels, scan.patterns[head.layer, head.head], strict=True):
        console.print(f"  {label:>{width}}  {' '.join(map(_digit, weights))}")
    console.print()


def scan_page(name: str, scans: Mapping[str, Scan], command: str, chosen: str | None = None) -> str:
    """`chosen` names the head that the page shows at first. By default that is the best shift."""
    sections = []
    exhibits: list[Exhibit] = []
    for title, scan in scans.items():
        first = scan.find(chosen) if chosen else scan.best("shift")[0]
        maps = {
            score: HeatMap(
                score, grid, range(grid.shape[0]), range(grid.shape[1]), "layer", "head", f"{score} score"
            )
            for score, grid in _maps(scan).items()
        }
        best = {
            score: [
                [head.name, f"{getattr(head, score):.2f}", _remark(head, score)]
                for head in scan.best(score)[:_LISTED]
            ]
            for score in maps
        }
        heads = {
            head.name: {"caption": _caption(head), "pattern": packed(scan.patterns[head.layer, head.head])}
            for head in scan.heads
        }
        data = {"labels": _labels(scan), "heads": heads, "first": first.name}
        sections.append({"title": title, "scan": scan, "maps": maps, "best": best, "data": data})

        caption = f"Head {first.name} on {title}"
        pattern = HeatMap(caption, scan.patterns[first.layer, first.head], _labels(scan), _labels(scan))
        columns = [field.name for field in fields(HeadScores)]
        exhibits += [
            HeatMaps(f"Scores on {title}", list(maps.values())),
            HeatMaps(caption, [pattern]),
            Table(f"Every head on {title}", columns, list(map(astuple, scan.heads))),
        ]
    files = Exhibits(exhibits, embedded=True)
    return render(
        "scan.html", name=name, sections=sections, meanings=MEANINGS, command=command, exhibits=files
    )


def _labels(scan: Scan) -> list[str]:
    return [label.replace("\n", "↵").strip() or "␣" for label in scan.labels]


def _caption(head: HeadScores) -> str:
    role = f"; compiled as {head.role}" if head.role else ""
    shift = f"shift {head.shift:.2f} at offset {head.offset}"
    return f"head {head.name}: {shift}, broadcast {head.broadcast:.2f}, sink {head.sink:.2f}{role}"
