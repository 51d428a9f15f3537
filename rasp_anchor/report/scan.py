"""A scan of heads, for the terminal and as a page."""

from collections.abc import Mapping
from dataclasses import astuple, fields
from typing import Any

import numpy as np
from rich.console import Console

from rasp_anchor.analysis.scan.heads import HeadScores, Scan
from rasp_anchor.language.values import Floats
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.explorer import packed
from rasp_anchor.report.findings import LongTable, Table
from rasp_anchor.report.page import render

MEANINGS = {
    "shift": "weight on one fixed offset",
    "broadcast": "weight that all readers put on one position",
    "sink": "weight on position 0",
    "key": "weight from the last position on the key",
}
_LISTED = 5
_MOST_SPACED = 32  # a longer pattern would not fit a terminal with spaces between its digits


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
        console.print(f"On {title} ({scan.inputs} in all)", style="bold")
        maps = _maps(scan)
        for score in maps:
            console.print(f"{score}: {MEANINGS[score]}")
            for head in scan.best(score)[:_LISTED]:
                console.print(f"  {head.name:<8}{getattr(head, score):.2f}  {_remark(head, score)}".rstrip())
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
    console.print(f"{_extent(scan)} It is in tenths, with a row for each reader.")
    labels = _labels(scan)
    width = max(map(len, labels))
    between = " " if len(labels) <= _MOST_SPACED else ""
    for label, weights in zip(labels, scan.patterns[head.layer, head.head], strict=True):
        console.print(f"  {label:>{width}}  {between.join(map(_digit, weights))}")
    console.print()


def scan_page(name: str, scans: Mapping[str, Scan], command: str, output: str, chosen: str | None) -> str:
    """`chosen` names the head that the page shows at first.

    `command` repeats the scan, and `output` is its options that write this page. The page puts the head that
    the reader chooses between the two.
    """
    sections = [_section(title, scan, chosen) for title, scan in scans.items()]
    exhibits = Exhibits((exhibit for section in sections for exhibit in section["exhibits"]), embedded=True)
    for section in sections:
        section["data"]["exhibit"] = exhibits.name_of(section["pattern"])
    head_option = [f"--head {sections[0]['data']['first']}"] if chosen else []
    return render(
        "scan.html",
        name=name,
        sections=sections,
        meanings=MEANINGS,
        again=" ".join([command, *head_option, output]),
        command_parts={"before": command, "after": output},
        exhibits=exhibits,
    )


def _section(title: str, scan: Scan, chosen: str | None) -> dict[str, Any]:
    """What the page shows of one set of inputs. Its first head is the best at what those inputs are for."""
    has_key = bool(scan.best("key"))
    first = scan.find(chosen) if chosen else scan.best("key" if has_key else "shift")[0]
    labels = _labels(scan)
    maps = {
        score: HeatMap(score, grid, range(grid.shape[0]), range(grid.shape[1]), "layer", "head", "score")
        for score, grid in _maps(scan).items()
    }
    best = {
        score: [
            [head.name, getattr(head, score), _remark(head, score)] for head in scan.best(score)[:_LISTED]
        ]
        for score in maps
    }
    heads = {
        head.name: {"caption": _caption(head), "pattern": packed(scan.patterns[head.layer, head.head])}
        for head in scan.heads
    }

    caption = f"Head {first.name} on {title}"
    is_whole = len(scan.positions) == scan.length
    drawn = HeatMap(
        caption if is_whole else _extent(scan), scan.patterns[first.layer, first.head], labels, labels
    )
    pattern = HeatMaps(caption, [drawn])
    best_rows = [[score, *row] for score, rows in best.items() for row in rows]
    table = LongTable(
        f"Every head on {title}",
        [field.name for field in fields(HeadScores)],
        list(map(astuple, scan.heads)),
        Table(f"The best heads on {title}", ["pattern", "head", "score", "remark"], best_rows),
        f"These are up to {_LISTED} of the {len(scan.heads)} heads for each pattern.",
    )
    return {
        "title": title,
        "scan": scan,
        "extent": _extent(scan),
        "maps": maps,
        "best": {score: Table(score, ["head", "score", "remark"], rows) for score, rows in best.items()},
        "pattern": pattern,
        "exhibits": [HeatMaps(f"Scores on {title}", list(maps.values())), pattern, table],
        "data": {
            "title": title,
            "labels": labels,
            "heads": heads,
            "first": first.name,
            "markedRows": [len(labels) - 1] if has_key else [],
        },
    }


def _extent(scan: Scan) -> str:
    """How much of the input a pattern shows."""
    if len(scan.positions) == scan.length:
        return f"The pattern is on the first input, at all its {scan.length} positions."
    return f"Positions 1 to {scan.positions[1] - 1} of the first input's {scan.length} are not drawn."


def _labels(scan: Scan) -> list[str]:
    return [label.replace("\n", "↵").strip() or "␣" for label in scan.labels]


def _caption(head: HeadScores) -> str:
    role = f"; compiled as {head.role}" if head.role else ""
    key = "" if head.key is None else f", key {head.key:.2f}"
    shift = f"shift {head.shift:.2f} at offset {head.offset}"
    return f"head {head.name}: {shift}, broadcast {head.broadcast:.2f}, sink {head.sink:.2f}{key}{role}"
