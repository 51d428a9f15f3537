"""Arguments and output that the commands share."""

import ast
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import load_program
from rasp_anchor.model.model import Model, load
from rasp_anchor.tasks.program import Program

ProgramName = Annotated[
    str, typer.Argument(metavar="PROGRAM", help="A catalogue name, file.py, file.py:name or a model file.")
]
TaskName = Annotated[str, typer.Argument(metavar="TASK", help="A catalogue name, file.py or file.py:name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Parameters = Annotated[
    list[str] | None, typer.Option("--param", "-p", metavar="NAME=VALUE", help="A parameter of the program.")
]
Layout = Annotated[str | None, typer.Option(help="readable or compact. Default: the program's own.")]
Force = Annotated[bool, typer.Option("--force", help="Replace output that already exists.")]


def assignments(pairs: list[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` arguments. A value is a Python literal (`3`, `1,2`, `None`) or else text."""
    parsed = {}
    for pair in pairs or []:
        name, equals, text = pair.partition("=")
        if not equals:
            raise RaspAnchorError(f"{pair!r} has no value. Write it as NAME=VALUE.")
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            value = text
        parsed[name.replace("-", "_")] = value
    return parsed


def is_model_file(name: str) -> bool:
    return name.endswith(".safetensors") or (Path(name).is_file() and not name.endswith(".py"))


def open_model(
    name: str, parameters: list[str] | None = None, layout: str | None = None
) -> tuple[Model, Program | None]:
    """The model behind a PROGRAM argument, and its program unless it is a model file."""
    if is_model_file(name):
        if parameters or layout:
            raise RaspAnchorError(f"{name} is already compiled. Leave out --param and --layout.")
        return load(name), None
    program = load_program(name, **assignments(parameters))
    return program.compile(layout=layout), program


def finish(record: Any, as_json: bool, view: Callable[[Console], None]) -> None:
    """Print a command's result: `record` as JSON, or whatever `view` draws. Text is never read as markup."""
    if as_json:
        print(json.dumps(record, default=str))
    else:
        view(Console(markup=False, highlight=False, emoji=False, soft_wrap=True))
