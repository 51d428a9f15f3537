"""Arguments and output that the commands share."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer
from rich.console import Console

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import program_of
from rasp_anchor.files.text_programs import DEFAULT_MAX_LEN
from rasp_anchor.files.text_settings import literal_or_text, parse_vocab
from rasp_anchor.interop.tokenizer import tokenizer_of
from rasp_anchor.language.values import in_order, is_set
from rasp_anchor.model.model import Model
from rasp_anchor.names import names_model, resolve, resolve_model
from rasp_anchor.tasks.program import Program

_ANY_NAME = (
    "A catalogue name, file.py[:name], file.rasp[:name], a model file or folder, file.pt[:SETTINGS], "
    "or owner/hub-model."
)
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
    typer.Option(
        "--bos", metavar="TOKEN", help="For a checkpoint: the token or id to put before every input, or none."
    ),
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="MODEL", help="A model file or folder to use in place of the compiled one."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace output that already exists.")]
Processes = Annotated[
    int | None,
    typer.Option(
        "--workers", min=1, metavar="N", help="Local processes. Default: one a core, or one for a GPU."
    ),
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Together = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Train N seeds as one program. Default: 1, or on a local GPU all that fit."
    ),
]
Vocab = Annotated[
    str | None,
    typer.Option(metavar="TOKENS", help='For a .rasp file: its tokens, as abc, "cat dog" or "0..9 +".'),
]
MaxLen = Annotated[
    int | None, typer.Option(min=1, help=f"For a .rasp file: the longest input. Default: {DEFAULT_MAX_LEN}.")
]
Causal = Annotated[bool, typer.Option("--causal", help="For a .rasp file: hide later positions.")]


def with_settings(
    parameters: list[str] | None, vocab: str | None, max_len: int | None, causal: bool
) -> list[str]:
    """The values of `--param`, and those of `--vocab`, `--max-len` and `--causal` as three more."""
    settings = {"vocab": None if vocab is None else parse_vocab(vocab), "max_len": max_len, "causal": causal}
    return [*(parameters or []), *(f"{name}={value!r}" for name, value in settings.items() if value)]


def assignments(pairs: list[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` arguments. A value is a Python literal (`3`, `1,2`, `None`) or else text."""
    parsed = {}
    for pair in pairs or []:
        name, equals, text = pair.partition("=")
        if not equals:
            raise RaspAnchorError(f"{pair!r} has no value. Write it as NAME=VALUE.")
        parsed[name.replace("-", "_")] = literal_or_text(text)
    return parsed


def open_model(
    name: str, parameters: list[str] | None = None, layout: str | None = None, bos: str | None = None
) -> tuple[Model, Program | None]:
    """The model behind a PROGRAM or MODEL argument, and the program if the name is a program's.

    The other arguments are the values of `--param`, `--layout` and `--bos`.
    """
    if names_model(name) and (parameters or layout):
        raise RaspAnchorError(
            f"{name} is not a program: it is already compiled or trained. "
            "Leave out --param, --vocab, --max-len, --causal and --layout. A PyTorch file's settings follow "
            "its name, as in mine.pt:causal=true,vocab=0..9"
        )
    found = resolve(name, assignments(parameters), bos=bos)
    if isinstance(found, Model):
        return found, None
    return found.compile(layout=layout), found


def model_with_program(
    name: str, model_name: str | None, parameters: list[str] | None, bos: str | None, usage: str
) -> tuple[Model | None, Program]:
    """For a command that needs a program and may be given its model: `PROGRAM [--model MODEL]`, or `MODEL`.

    The model is None if the program is still to be compiled. `usage` starts the command in messages.
    """
    if names_model(name):
        if model_name or parameters:
            raise RaspAnchorError(f"Name the program first: {usage} --model FILE.")
        model = _model_of_values(name, bos)
        return model, program_of(model, remedy=f"Name it: {usage} --model {name}")
    program = resolve(name, assignments(parameters), bos=None if model_name else bos)
    assert isinstance(program, Program)
    if model_name is None:
        return None, program
    return _model_of_values(model_name, bos), program


def _model_of_values(name: str, bos: str | None) -> Model:
    model = resolve_model(name, bos=bos)
    if tokenizer_of(model):
        raise RaspAnchorError(
            f"{name} reads and writes text, where a program has values. Give a model file, or judge this "
            f"checkpoint with: rasp-anchor compare TASK --model {name}"
        )
    return model


def finish(record: Any, as_json: bool, view: Callable[[Console], None]) -> None:
    """Print a command's result: `record` as JSON, or whatever `view` draws. Text is never read as markup."""
    if as_json:
        print(json.dumps(record, default=_as_json))
    else:
        view(Console(markup=False, highlight=False, emoji=False, soft_wrap=True))


def _as_json(value: Any) -> Any:
    """A set as a list, in an order that is the same in every process. Any other strange value as text."""
    return list(in_order(value)) if is_set(value) else str(value)
