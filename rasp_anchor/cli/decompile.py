"""The command `decompile`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.analysis.decompile.decompilation import BUDGET, decompile
from rasp_anchor.cli.common import (
    AsJson,
    Bos,
    Force,
    Layout,
    ModelName,
    Parameters,
    finish,
)
from rasp_anchor.cli.compare import command_line, free_folder
from rasp_anchor.cli.model_inputs import InputFile, InputSeed, InputTask, Scored, open_with_inputs
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import result_folder
from rasp_anchor.report import decompilation as views


def decompile_command(
    name: ModelName,
    task: InputTask = None,
    inputs: InputFile = None,
    scored: Scored = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="Finish within this time.")] = BUDGET,
    seed: InputSeed = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: reports/MODEL-decompiled.")
    ] = None,
    parameters: Parameters = None,
    layout: Layout = None,
    bos: Bos = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Find the RASP program that a model runs, and write it as program.py."""
    given = open_with_inputs(name, task, inputs, scored, parameters, layout, bos)
    options = {
        **given.options,
        "--budget": [] if budget == BUDGET else [f"{budget:g}"],
        "--seed": [seed] if seed else [],
    }
    command = command_line("decompile", name, options)
    made_from = Source(command, given.digest)
    out = out or free_folder(f"{given.title}-decompiled", views.FILES, made_from, force)

    with result_folder(out, views.FILES, force=force, source=made_from) as folder:
        found = decompile(
            given.model, given.inputs, scored=given.scored, budget=budget, seed=seed, progress=True
        )
        found = replace(found, model=name, command=command)
        views.write(found, folder)
    written = {"program": str(out / "program.py"), "report": str(out / "report.html")}

    def view(console: Console) -> None:
        views.print_decompilation(console, found)
        console.print(f"\nProgram: {written['program']}\nReport: {written['report']}")

    finish(views.record(found) | written, as_json, view)
