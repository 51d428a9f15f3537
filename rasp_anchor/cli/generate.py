"""The command `generate`."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.cli.common import (
    AsJson,
    Bos,
    Layout,
    ModelOption,
    Parameters,
    ProgramName,
    finish,
    model_with_program,
)
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import show
from rasp_anchor.names import names_model
from rasp_anchor.tasks.prompts import END, PromptTask


def generate(
    name: ProgramName,
    prompt: Annotated[list[str], typer.Argument(metavar="PROMPT", help="Text, such as 653+49.")],
    model_file: ModelOption = None,
    with_tokens: Annotated[
        bool, typer.Option("--tokens", help="Also show the tokens and position IDs.")
    ] = False,
    layout: Layout = None,
    parameters: Parameters = None,
    bos: Bos = None,
    as_json: AsJson = False,
) -> None:
    """Answer a prompt token by token. Exits with 1 if the model does not end its response."""
    if layout and (model_file or names_model(name)):
        raise RaspAnchorError("A model file already has its layout. Leave out --layout.")
    model, task = model_with_program(name, model_file, parameters, bos, "rasp-anchor generate PROGRAM PROMPT")
    if not isinstance(task, PromptTask):
        raise RaspAnchorError(
            f"{task.name} does not answer prompts. Use `run`, or a prompt task such as addition."
        )
    text = " ".join(prompt)
    positions = task.prompt(text).positions  # read it before the wait for compiling
    model = model or task.compile(layout=layout)
    reply = task.generate(text, model)
    tokens = [*reply.prompt, *reply.response]
    used_positions = []
    if model.architecture.position_ids:
        used_positions = [list(table[: len(tokens)]) for table in positions]

    def view(console: Console) -> None:
        if with_tokens:
            words = [show(token) for token in tokens]
            _print_tokens(console, [*words, END] if reply.ended else words, used_positions)
        console.print(reply.answer)

    finish({"program": task.name, **asdict(reply), "positions": used_positions}, as_json, view)
    if not reply.ended:
        typer.echo(f"The model did not end its response with {END}, so the answer is cut off.", err=True)
        raise typer.Exit(1)


def _print_tokens(console: Console, words: list[str], positions: list[list[int]]) -> None:
    """The tokens in a row, above a row of IDs for each position table."""
    rows = [("tokens", words)]
    for table in positions:
        rows.append(("IDs", [str(position) for position in table]))
    width = max(len(cell) for _, cells in rows for cell in cells)
    for label, cells in rows:
        console.print(label.ljust(7), *(cell.rjust(width) for cell in cells))
