"""A decompilation in the terminal, and as a folder with `program.py`, `result.json` and `report.html`."""

import json
import os
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from rasp_anchor import display
from rasp_anchor.analysis.decompile.program_file import INPUTS_FILE
from rasp_anchor.analysis.decompile.records import Decompilation, HeadLine
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import ResultFolder, result_folder
from rasp_anchor.language.values import show
from rasp_anchor.report import circuit
from rasp_anchor.report.comparison_tables import variable_row
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibit, Exhibits
from rasp_anchor.report.findings import LongTable, Plot, Series, Table
from rasp_anchor.report.labels import percent
from rasp_anchor.report.page import command_into, render

FILES = ("program.py", INPUTS_FILE, "result.json", "report.html")
_MOST_HEADS = 4  # drawn for one line


def record(found: Decompilation) -> dict[str, Any]:
    blank: Any = None
    fields = asdict(replace(found, program=blank, inputs=blank))
    stored = {name: value for name, value in fields.items() if name not in ("program", "inputs")}
    plain: dict[str, Any] = json.loads(json.dumps(stored, default=show))
    return plain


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
    brief_columns = ["variable", "site", "passes", "change", "control", "reading"]
    brief = Table("Tests", brief_columns, list(map(variable_row, found.variables)))
    note = "Counts and intervals are left out."
    tests = LongTable(
        "Tests", ["variable", "site", "test", "count", "total", "agreement", "low", "high"], rows, brief, note
    )
    by_test = [
        Series(test, [row[0] for row in rows if row[2] == test], [[row[5]] for row in rows if row[2] == test])
        for test in dict.fromkeys(row[2] for row in rows)
    ]
    exhibits: list[Exhibit] = [circuit.diagram(found.circuit)] if found.circuit else []
    if rows:
        exhibits += [Plot("The tests of each variable", "variable", "agreement", by_test), tests]
    return Exhibits(exhibits)


def write(found: Decompilation, folder: ResultFolder, within: Path | None = None) -> None:
    """`within` is the folder of the comparison that found the program, if one did."""
    exhibits = exhibits_of(found)
    page = render(
        "decompilation.html",
        found=found,
        verdict=verdict(found),
        next_step=next_step(found, by_itself=within is None),
        circuit=circuit,
        attention=lambda line: _attention(found, line),
        line_caption=lambda line: line_caption(found, line),
        exhibits=exhibits,
        again=command_into(found.command, within or folder.path),
    )
    files = {
        "program.py": found.source,
        INPUTS_FILE: json.dumps(found.inputs, default=show) + "\n",
        "report.html": str(page),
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
    inputs = "all that there are" if found.is_whole else "new to the search"
    sentences = [
        f"The program gives {percent(found.agreement)} of the model's answers, and every answer of "
        f"{found.whole_inputs.count:,} of {found.whole_inputs.total:,} inputs, which are {inputs}.",
        found.reason,
    ]
    if found.grade and found.grade.logits is not None:
        sentences.append(f"Its variables account for {percent(found.grade.logits)} of the logits.")
    if found.remainder and found.remainder.heads:
        sentences.append(
            f"Not accounted for: {', '.join(found.remainder.heads)}. "
            f"Held at the mean, that changes {found.remainder.share:.0%} of the answers."
        )
    if found.out_of_time:
        sentences.append("The time ran out, so a larger budget may find more.")
    return sentences


def next_step(found: Decompilation, *, by_itself: bool = True) -> str:
    """Unless it was found `by_itself`, its command is a `compare`, which takes no budget."""
    if found.explained:
        return "Compile the program and step through it: rasp-anchor explain program.py TOKEN..."
    is_repeatable = by_itself and found.command
    if found.out_of_time and is_repeatable:
        return f"Give the search longer: {found.command} --budget {max(4 * found.seconds, 240):.0f}"
    model = found.model if is_repeatable else "MODEL"
    return f"Correct the program, and test it: rasp-anchor compare program.py --model {model}"


def line_caption(found: Decompilation, line: HeadLine) -> str:
    """It claims no more than the line's row in the table of evidence."""
    forms = [each.form for each in found.variables if each.name == line.variable and each.found]
    if "merged" in forms:
        caption = "Patching confirms that these heads carry it, merged with the other variables of its step."
    elif forms:
        caption = "Patching confirms that these heads carry it."
    elif line.confirmed:
        caption = (
            "Patching confirms these heads for its step as a whole. They are not shown to hold it by itself."
        )
    elif line.patterns:
        caption = "These heads suggested it, but it is not confirmed."
    else:
        caption = "No head was shown to carry it."
    if len(line.patterns) > _MOST_HEADS:
        caption += f" The first {_MOST_HEADS} are drawn, of {', '.join(line.patterns)}."
    return caption


def _attention(found: Decompilation, line: HeadLine) -> HeatMaps:
    shown = list(line.patterns.items())[:_MOST_HEADS]
    return HeatMaps(
        line.variable, [HeatMap(head, pattern, found.example, found.example) for head, pattern in shown]
    )


def print_decompilation(console: Console, found: Decompilation) -> None:
    console.print(found.listing, end="\n\n")
    console.print("Explained." if found.explained else "Not explained.", style="bold")
    console.print("\n".join(verdict(found)))
    if not found.explained:
        for each in found.counterexamples[:1]:
            console.print(f"They differ on {each}")
        console.print(f"Next: {next_step(found)}")
    for other in found.others:
        if not other.ruled_out:
            console.print(f"\nThe evidence does not rule this out either:\n{other.statements}")
