"""A model and its inputs, for the commands that need no program: `circuit` and `decompile`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from tracr.rasp import rasp

from rasp_anchor.analysis.inputs import InputSource
from rasp_anchor.cli.common import assignments, open_model
from rasp_anchor.cli.compare import model_options
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import program_of
from rasp_anchor.files.reading import parse_tokens, read_lines, read_sequences
from rasp_anchor.interop.tokenizer import text_inputs, tokenizer_of
from rasp_anchor.language.fingerprint import fingerprint
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.names import names_model, split_settings
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.plan import load_trainable

InputTask = Annotated[
    str | None, typer.Option("--task", metavar="TASK", help="Draw inputs from it. Default: the model's own.")
]
InputFile = Annotated[
    Path | None, typer.Option("--inputs", metavar="FILE", help="Inputs, one a line, in place of a task.")
]
Scored = Annotated[
    str | None,
    typer.Option(
        metavar="WHERE",
        help="The outputs that are answers: all, or from:TOKEN. Default: the task's, or the last.",
    ),
]
InputSeed = Annotated[int, typer.Option(metavar="N", help="Draws and divides the inputs.")]


@dataclass(frozen=True, eq=False)
class ModelInputs:
    model: Model
    inputs: InputSource
    scored: Expr | None
    title: str  # for a folder
    options: dict[str, Sequence[object]]  # for `command_line`
    digest: str  # of what was read from files. A program is compiled afresh, and a task draws afresh


def open_with_inputs(
    name: str,
    task: str | None,
    file: Path | None,
    scored: str | None,
    parameters: list[str] | None,
    layout: str | None,
    bos: str | None,
    *,
    reads_text: bool = False,
) -> ModelInputs:
    """With `reads_text`, the lines of a file go through the model's tokenizer, if it has one."""
    if task and file:
        raise RaspAnchorError(
            "The inputs come from a task or from a file. Give --task or --inputs, not both."
        )
    model, program = open_model(name, None if task and names_model(name) else parameters, layout, bos)
    inputs: InputSource
    if file and reads_text and tokenizer_of(model):
        inputs = text_inputs(model, read_lines(file))
    elif file:
        inputs = read_sequences(file, model.vocabulary, model.max_len)
    else:
        inputs = load_trainable(task, assignments(parameters)) if task else _own_task(model, program)
    path = Path(split_settings(name)[0])
    return ModelInputs(
        model=model,
        inputs=inputs,
        scored=_marker(scored, model),
        title=path.resolve().parent.name if path.name == "model.safetensors" else path.stem,
        options={
            "--task": [task] if task else [],
            "--inputs": [file] if file else [],
            "--scored": [scored] if scored else [],
            **model_options(parameters, layout, bos),
        },
        digest=fingerprint(None if program else model.weights, inputs if file else None),
    )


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
