"""The command `circuit`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.analysis.circuit.search import find_circuit
from rasp_anchor.cli.common import AsJson, Bos, Force, Layout, ModelName, Parameters, finish
from rasp_anchor.cli.compare import command_line, free_folder
from rasp_anchor.cli.model_inputs import InputFile, InputSeed, InputTask, Scored, open_with_inputs
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import result_folder
from rasp_anchor.report import circuit as views


def circuit_command(
    name: ModelName,
    task: InputTask = None,
    inputs: InputFile = None,
    scored: Scored = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="pruning or attribution. Default: by the model's size.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="What a cut edge carries: mean, or position.")
    ] = None,
    seed: InputSeed = 0,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: reports/MODEL-circuit.")] = None,
    parameters: Parameters = None,
    layout: Layout = None,
    bos: Bos = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Find the edges that a model needs for its answers, and draw them."""
    given = open_with_inputs(name, task, inputs, scored, parameters, layout, bos, reads_text=True)
    options = {
        **given.options,
        "--method": [method] if method else [],
        "--baseline": [baseline] if baseline else [],
        "--seed": [seed] if seed else [],
    }
    source = Source(command_line("circuit", name, options), given.digest)
    out = out or free_folder(f"{given.title}-circuit", views.FILES, source, force)
    with result_folder(out, views.FILES, force=force, source=source) as folder:
        found = find_circuit(
            given.model, given.inputs, scored=given.scored, method=method, baseline=baseline, seed=seed
        )
        found = replace(found, model=name, command=source.command)
        views.write(found, folder)
    report = out / "report.html"

    def view(console: Console) -> None:
        views.print_circuit(console, found)
        console.print(f"\nReport: {report}")

    finish({**views.record(found), "report": str(report)}, as_json, view)
