"""The command `decompile`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from tracr.rasp import rasp

from rasp_anchor.analysis.decompile.decompilation import BUDGET, decompile
from rasp_anchor.analysis.inputs import InputSource
from rasp_anchor.cli.common import (
    AsJson,
    Bos,
    Force,
    Layout,
    ModelName,
    Parameters,
    assignments,
    finish,
    open_model,
)
from rasp_anchor.cli.compare import command_line, free_folder, model_options
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import program_of
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.reading import parse_tokens, read_sequences
from rasp_anchor.files.results import result_folder
from rasp_anchor.language.fingerprint import fingerprint
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.names import names_model, split_settings
from rasp_anchor.report import decompilation as views
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.plan import load_trainable


def decompile_command(
    name: ModelName,
    task: Annotated[
        str | None,
        typer.Option("--task", metavar="TASK", help="Draw inputs from it. Default: the model's own."),
    ] = None,
    inputs: Annotated[
        Path | None, typer.Option("--inputs", metavar="FILE", help="Inputs, one a line, in place of a task.")
    ] = None,
    scored: Annotated[
        str | None,
        typer.Option(
            metavar="WHERE",
            help="The outputs that are answers: all, or from:TOKEN. Default: the task's, or the last.",
        ),
    ] = None,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="Begin nothing new after this.")] = BUDGET,
    seed: Annotated[int, typer.Option(metavar="N", help="Draws and divides the inputs.")] = 0,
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
    if task and inputs:
        raise RaspAnchorError(
            "The inputs come from a task or from a file. Give --task or --inputs, not both."
        )
    model, program = open_model(name, None if task and names_model(name) else parameters, layout, bos)
    source: InputSource
    if inputs:
        source = read_sequences(inputs, model.vocabulary, model.max_len)
    else:
        source = load_trainable(task, assignments(parameters)) if task else _own_task(model, program)
    marker = _marker(scored, model)
    options: dict[str, Sequence[object]] = {
        "--task": [task] if task else [],
        "--inputs": [inputs] if inputs else [],
        "--scored": [scored] if scored else [],
        **model_options(parameters, layout, bos),
        "--budget": [] if budget == BUDGET else [f"{budget:g}"],
        "--seed": [seed] if seed else [],
    }
    command = command_line("decompile", name, options)
    path = Path(split_settings(name)[0])
    title = path.resolve().parent.name if path.name == "model.safetensors" else path.stem
    # A program is compiled afresh, and a task draws afresh, so only what was read from files counts.
    made_from = Source(command, fingerprint(None if program else model.weights, source if inputs else None))
    out = out or free_folder(f"{title}-decompiled", views.FILES, made_from, force)

    with result_folder(out, views.FILES, force=force, source=made_from) as folder:
        found = decompile(model, source, scored=marker, budget=budget, seed=seed, progress=True)
        found = replace(found, model=name, command=command)
        views.write(found, folder)
    written = {"program": str(out / "program.py"), "report": str(out / "report.html")}

    def view(console: Console) -> None:
        views.print_decompilation(console, found)
        console.print(f"\nProgram: {written['program']}\nReport: {written['report']}")

    finish(views.record(found) | written, as_json, view)


def _own_task(model: Model, program: Program | None) -> Task | PromptTask:
    program = program or program_of(model, "Say where the inputs come from, with --task or --inputs")
    if not isinstance(program, Task | PromptTask):
        raise RaspAnchorError(f"{program.name} has no sampler. Give inputs with --task or --inputs.")
    return program


def _marker(where: str | None, model: Model) -> Expr | None:
    """The S-op for `--scored`."""
    if where is None:
        return None
    if where == "all":
        return rasp.indices >= 0
    word = where.removeprefix("from:")
    tokens = parse_tokens([word], model.vocabulary) if word and word != where else []
    if len(tokens) != 1:
        raise RaspAnchorError(f"--scored is {where!r}. Give all, or from:TOKEN, such as from:SEP.")
    is_separator = rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == tokens[0])
    so_far = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LEQ)
    return rasp.SelectorWidth(is_separator & so_far) > 0


COMMANDS = {"decompile": decompile_command}
