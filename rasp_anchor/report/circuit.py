"""A circuit as a picture, in the terminal, and as a folder with `result.json` and `report.html`."""

import json
import os
from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

from rich.console import Console

from rasp_anchor import display
from rasp_anchor.analysis.circuit.records import FoundCircuit
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import ResultFolder, result_folder
from rasp_anchor.model.edges import OUTPUT, Edge
from rasp_anchor.report.drawings import BLUE, GREEN, GREY, INK, ORANGE, Box, Curve, Diagram, Label
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.findings import LongTable, Table
from rasp_anchor.report.page import command_into, render

FILES = ("result.json", "report.html")
MEANING = (
    "A line leaves what writes it from below, and enters what reads it from the left: a head's query (q), "
    "key (k) or value (v), an MLP (M), or the output. A thicker line has more of the answer resting on it."
)
_MOST_DRAWN = 40  # edges
_MOST_PRINTED = 25
_COLOURS = {"q": ORANGE, "k": GREEN, "v": BLUE}
_STEP = 22  # pixels by which each box stands further right, so that no line passes under a box
_BOX_WIDTH = 74
_PORT = 13  # pixels for each of q, k and v
_GAP = 9


def strongest(circuit: FoundCircuit) -> dict[Edge, float]:
    """As many edges as a picture has room for, with their effects."""
    by_size = sorted(zip(circuit.edges, circuit.effects, strict=True), key=lambda pair: -abs(pair[1]))
    return dict(by_size[:_MOST_DRAWN])


def diagram(circuit: FoundCircuit, title: str = "Circuit") -> Diagram:
    edges = strongest(circuit)
    drawn = {OUTPUT, *(edge.writer for edge in edges), *(circuit.owners[edge.reader] for edge in edges)}
    heads = {owner for reader, owner in circuit.owners.items() if owner != reader}
    boxes, labels = [], []
    exits, entries = {}, {}
    top = 2.0
    for number, name in enumerate(name for name in circuit.nodes if name in drawn):
        left = 2.0 + _STEP * number
        height = 3 * _PORT + 2 if name in heads else 24
        boxes.append(Box(left, top, _BOX_WIDTH, height, "#e1eefa" if name in heads else "#ffffff", GREY))
        indent = 6 if name in heads else 0
        labels.append(Label(left + _BOX_WIDTH / 2 + indent, top + height / 2, name, INK))
        exits[name] = left + 8, top + height
        entries[name] = left, top + height / 2
        for place, letter in enumerate(_COLOURS if name in heads else ""):
            y = top + 1 + _PORT * (place + 0.5)
            labels.append(Label(left + 8, y - 1, letter, _COLOURS[letter]))
            entries[f"{name}.{letter}"] = left, y
        top += height + _GAP

    largest = max(map(abs, edges.values()), default=0) or 1
    curves = []
    for edge, effect in edges.items():
        start, end = exits[edge.writer], entries[edge.reader]
        corner = start[0], end[1]
        colour = _COLOURS[edge.reader[-1]] if circuit.owners[edge.reader] != edge.reader else GREY
        curves.append(Curve([start, corner, corner, end], colour, 0.8 + 2 * abs(effect) / largest))
    width = max(boxes[-1].left + _BOX_WIDTH + 2, 220)
    return Diagram(title, width, top - _GAP + 2, [], curves, boxes, labels)


def sentences(circuit: FoundCircuit) -> list[str]:
    """The finding, and what it rests on."""
    count = len(circuit.edges)
    stand_in = "its mean at each position" if circuit.baseline == "position" else "its mean"
    return [
        f"It needs {count:,} of its {circuit.total_edges:,} edges ({count / circuit.total_edges:.1%}).",
        f"When every other edge carries {stand_in}, it keeps its answers on {circuit.whole_inputs.count:,} "
        f"of {circuit.whole_inputs.total:,} whole inputs, and {circuit.recovered:.0%} of their log odds.",
        f"The edges were found by {circuit.method}, on {circuit.searched:,} other inputs.",
    ]


def caption(circuit: FoundCircuit) -> str:
    is_cut = len(circuit.edges) > _MOST_DRAWN
    return f"The {_MOST_DRAWN} strongest of {len(circuit.edges):,} edges." if is_cut else ""


def record(circuit: FoundCircuit) -> dict[str, Any]:
    return {"format": 1, **asdict(circuit), "edges": [edge._asdict() for edge in circuit.edges]}


@display.exhibits.register
def exhibits_of(circuit: FoundCircuit) -> Exhibits:
    return Exhibits([diagram(circuit), _edge_table(circuit)])


def write(circuit: FoundCircuit, folder: ResultFolder) -> None:
    exhibits = exhibits_of(circuit)
    again = command_into(circuit.command, folder.path)
    page = render(
        "circuit.html", **_context(circuit), table=_edge_table(circuit), exhibits=exhibits, again=again
    )
    folder.write(
        {"report.html": str(page), "result.json": json.dumps(record(circuit)) + "\n"}, exhibits.files
    )


@display.save.register
def save(circuit: FoundCircuit, folder: str | os.PathLike[str], force: bool) -> None:
    with result_folder(folder, FILES, force=force, source=Source(circuit.command)) as claimed:
        write(circuit, claimed)


@display.draw.register
def fragment(circuit: FoundCircuit) -> str:
    return str(render("circuit_fragment.html", **_context(circuit)))


def print_circuit(console: Console, circuit: FoundCircuit) -> None:
    shown = strongest(circuit)
    writers = defaultdict(list)
    for edge in filter(shown.__contains__, circuit.edges):
        writers[edge.reader].append(edge.writer)
    width = max(map(len, writers), default=0)
    for reader, names in writers.items():
        console.print(f"{reader:{width}} reads {', '.join(names)}")
    console.print("\n".join([caption(circuit), *sentences(circuit)]))


def _context(circuit: FoundCircuit) -> dict[str, Any]:
    return {
        "circuit": circuit,
        "diagram": diagram(circuit),
        "sentences": sentences(circuit),
        "caption": f"{caption(circuit)} {MEANING}",
    }


def _edge_table(circuit: FoundCircuit) -> Table:
    rows = [[*edge, effect] for edge, effect in zip(circuit.edges, circuit.effects, strict=True)]
    table = Table("Edges", ["writer", "reader", "effect"], rows)
    if len(rows) <= _MOST_PRINTED:
        return table
    largest = [[*edge, effect] for edge, effect in strongest(circuit).items()][:_MOST_PRINTED]
    note = f"These are the {_MOST_PRINTED} strongest of {len(rows):,} edges."
    return LongTable(table.title, table.columns, rows, replace(table, rows=largest), note)
