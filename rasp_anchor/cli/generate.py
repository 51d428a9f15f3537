"""The command `generate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.cli.common import AsJson, Layout, Parameters, ProgramName, assignments, finish, is_model_file
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import load_program, program_of
from rasp_anchor.language.values import show
from rasp_anchor.model.model import Model, load
from rasp_anchor.tasks.prompts import END, PromptTask


def generate(
    name: ProgramName,
    prompt: Annotated[list[str], typer.Argument(metavar="PROMPT", help="Text, such as 653+49.")],
    model_file: Annotated[
        Path | None, typer.Option("--model", help="A model file to use in place of the compiled program.")
    ] = None,
    with_tokens: Annotated[
        bool, typer.Option("--tokens", help="Also show the tokens and position IDs.")
    ] = False,
    layout: Layout = None,
    parameters: Parameters = None,
    as_json: AsJson = False,
) -> None:
    """Answer a prompt token by token. Exits with 1 if the model does not end its response."""
    model: Model | None
    if layout and (model_file or is_model_file(name)):
        raise RaspAnchorError("A model file already has its layout. Leave out --layout.")
    if not is_model_file(name):
        task, model = load_program(name, **assignments(parameters)), load(model_file) if model_file else None
    elif model_file or parameters:
        raise RaspAnchorError("Name the program first: rasp-anchor generate PROGRAM PROMPT --model FILE.")
    else:
        model = load(name)
        task = program_of(model, remedy=f"Name it: rasp-anchor generate PROGRAM PROMPT --model {name}")
    if not isinstance(task, PromptTask):
        raise RaspAnchorError(
            f"{task.name} does not answer prompts. Use `run`, or a prompt task such as addition."
        )
    text = " ".join(prompt)
    positions = task.prompt(text).positions  # read it before the wait for compiling
    model = model or task.compile(layout=layout)
    reply = task.generate(text, model)
    tokens = [*reply.prompt, *reply.response]
    used = [list(table[: len(tokens)]) for table in positions] if model.architecture.position_ids else []

    def view(console: Console) -> None:
        if with_tokens:
            rows = [("tokens", [*map(show, tokens), *[END] * reply.ended])]
            rows += [("IDs", list(map(str, table))) for table in used]
            width = max(len(cell) for _, cells in rows for cell in cells)
            for label, cells in rows:
                console.print(label.ljust(7), *(cell.rjust(width) for cell in cells))
        console.print(reply.answer)

    finish({"program": task.name, **asdict(reply), "positions": used}, as_json, view)
    if not reply.ended:
        typer.echo(f"The model did not end its response with {END}, so the answer is cut off.", err=True)
        raise typer.Exit(1)


generate.takes_tokens = True  # type: ignore[attr-defined]
COMMANDS = {"generate": generate}
