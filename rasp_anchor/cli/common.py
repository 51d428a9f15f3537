"""Arguments and output that the commands share."""

import ast
import json
from collections.abc import Callable
from typing import Annotated, Any

import typer
from rich.console import Console

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.model.model import Model
from rasp_anchor.names import names_model, resolve
from rasp_anchor.tasks.program import Program

_ANY_NAME = "A catalogue name, file.py, file.py:name, a model file or folder, or a hub name (owner/model)."
ProgramName = Annotated[str, typer.Argument(metavar="PROGRAM", help=_ANY_NAME)]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help=_ANY_NAME)]
TaskName = Annotated[str, typer.Argument(metavar="TASK", help="A catalogue name, file.py or file.py:name.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Parameters = Annotated[
    list[str] | None, typer.Option("--param", "-p", metavar="NAME=VALUE", help="A parameter of the program.")
]
Layout = Annotated[str | None, typer.Option(help="readable or compact. Default: the program's own.")]
Bos = Annotated[
    str | None,
    typer.Option("--bos", metavar="TOKEN", help="For a checkpoint: put this token or id before every input."),
]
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


is_model_file = names_model


def open_model(
    name: str, parameters: list[str] | None = None, layout: str | None = None, bos: str | None = None
) -> tuple[Model, Program | None]:
    """The model behind a PROGRAM or MODEL argument, and the program if the name is a program's.

    The other arguments are the values of `--param`, `--layout` and `--bos`.
    """
    if names_model(name) and (parameters or layout):
        raise RaspAnchorError(
            f"{name} is not a program: it is already compiled or trained. Leave out --param and --layout."
        )
    found = resolve(name, assignments(parameters), bos=bos)
    if isinstance(found, Model):
        return found, None
    return found.compile(layout=layout), found


def finish(record: Any, as_json: bool, view: Callable[[Console], None]) -> None:
    """Print a command's result: `record` as JSON, or whatever `view` draws. Text is never read as markup."""
    if as_json:
        print(json.dumps(record, default=str))
    else:
        view(Console(markup=False, highlight=False, emoji=False, soft_wrap=True))
