"""A decompilation in the terminal, and as a folder with `program.py`, `result.json` and `report.html`."""

import json
import os
from dataclasses import asdict, astuple, replace
from typing import Any

from rich.console import Console

from rasp_anchor import display
from rasp_anchor.analysis.decompile.program_file import INPUTS_FILE
from rasp_anchor.analysis.decompile.records import Decompilation
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import ResultFolder, result_folder
from rasp_anchor.language.values import show
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.findings import Plot, Series, Table
from rasp_anchor.report.page import render

FILES = ("program.py", INPUTS_FILE, "result.json", "report.html")


def record(found: Decompilation) -> dict[str, Any]:
    blank: Any = None
    fields = asdict(replace(found, program=blank, inputs=blank))
    return {name: value for name, value in fields.items() if name not in ("program", "inputs")}


@display.exhibits.register
def exhibits_of(found: Decompilation) -> Exhibits:
    rows: list[list[Any]] = [
        [variable.name, variable.tried, test, *astuple(share)]
        for variable in found.variables
        for test, share in (
            ("change", variable.change),
            ("control", variable.control),
            ("reading", variable.reading),
        )
        if share
    ]
    tests = Table("Tests", ["variable", "site", "test", "count", "total", "agreement", "low", "high"], rows)
    by_test = [
        Series(test, [row[0] for row in rows if row[2] == test], [[row[5]] for row in rows if row[2] == test])
        for test in dict.fromkeys(row[2] for row in rows)
    ]
    return Exhibits(
        [Plot("The tests of each variable", "variable", "agreement", by_test), tests] if rows else []
    )


def write(found: Decompilation, folder: ResultFolder) -> None:
    exhibits = exhibits_of(found)
    files = {
        "program.py": found.source,
        INPUTS_FILE: json.dumps(found.inputs, default=show) + "\n",
        "report.html": str(
            render("decompilation.html", found=found, verdict=verdict(found), exhibits=exhibits)
        ),
        "result.json": json.dumps(record(found)) + "\n",
    }
    folder.write(files, exhibits.files)


@display.save.register
def save(found: Decompilation, folder: str | os.PathLike[str], force: bool) -> None:
    with result_folder(folder, FILES, force=force, source=Source(found.command)) as claimed:
        write(found, claimed)


def fragment(found: Decompilation) -> str:
    """The program and the verdict, for a notebook."""
    return str(render("decompilation_fragment.html", found=found, verdict=verdict(found)))


def verdict(found: Decompilation) -> list[str]:
    """The finding, in sentences."""
    sentences = [
        f"The program gives {found.agreement:.1%} of the model's answers on inputs new to the search.",
        found.reason,
    ]
    if found.remainder and found.remainder.heads:
        sentences.append(
            f"Not accounted for: {', '.join(found.remainder.heads)}. "
            f"Held at the mean, that changes {found.remainder.share:.0%} of the answers."
        )
    if found.out_of_time:
        sentences.append("The time ran out, so a larger budget may find more.")
    return sentences


def print_decompilation(console: Console, found: Decompilation) -> None:
    console.print(found.listing, end="\n\n")
    console.print("Explained." if found.explained else "Not explained.", style="bold")
    console.print("\n".join(verdict(found)))
    for other in found.others:
        if not other.ruled_out:
            console.print(f"\nThe evidence does not rule this out either:\n{other.statements}")
