"""`run` and `explain`: one model on inputs of the user's."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from rasp_anchor.cli.common import (
    AsJson,
    Bos,
    Causal,
    Force,
    Layout,
    MaxLen,
    Parameters,
    ProgramName,
    Vocab,
    finish,
    model_with_program,
    open_model,
    with_settings,
)
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import program_of
from rasp_anchor.files.reading import parse_tokens, read_lines, read_sequences
from rasp_anchor.files.results import check_file
from rasp_anchor.interop.tokenizer import text_inputs, tokenizer_of
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model
from rasp_anchor.names import names_model
from rasp_anchor.report.trace import cell, text_of, trace, trace_table
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import SEPARATOR, PromptTask

Tokens = Annotated[list[str] | None, typer.Argument(metavar="TOKEN...", help="One input.")]


def run(
    program: ProgramName,
    tokens: Tokens = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="FILE", help="Inputs, one a line: text, CSV or JSON. - is stdin.")
    ] = None,
    traced: Annotated[bool, typer.Option("--trace", help="Show each head and variable on the way.")] = False,
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    layout: Layout = None,
    bos: Bos = None,
    as_json: AsJson = False,
) -> None:
    """Run a program, a model file or a checkpoint, and print one output for each position."""
    parameters = with_settings(parameters, vocab, max_len, causal)
    model, source = open_model(program, parameters, layout, bos)
    if isinstance(source, PromptTask) and tokens and not any(SEPARATOR in word for word in tokens):
        raise RaspAnchorError(
            f"The input has no {SEPARATOR!r}, so its position IDs are unknown. End the prompt with one, "
            f"or have it answered: rasp-anchor generate {program} {shlex.quote(' '.join(tokens))}"
        )
    model, sequences = _inputs(model, tokens or [], inputs)
    positions = _positions(model, source, sequences)
    traces = []
    if traced:
        for row, sequence in enumerate(sequences):
            traces.append(trace(model, sequence, positions[row] if positions else None))
    if traced and not as_json:  # before any refusal, since the table shows what led to it
        print("\n\n".join(trace_table(model, record) for record in traces), flush=True)

    outputs = model.run_batch(sequences, positions=positions)
    record: dict[str, Any] = {"inputs": sequences, "outputs": outputs}
    if traced:
        record["traces"] = traces
    if model.error_bound is not None:
        record["error_bound"] = model.error_bound
        typer.echo(f"This model is approximate: outputs may be off by {model.error_bound:.2g}.", err=True)

    def view(_: Console) -> None:
        if traced:  # the tables end with the outputs
            return
        for row in outputs:
            print(" ".join(text_of(cell(model, output)) for output in row))

    finish(record, as_json, view)


def explain(
    program: ProgramName,
    tokens: Tokens = None,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE.html")] = Path("explain.html"),
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    layout: Layout = None,
    bos: Bos = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write one offline page that steps through a model on an input or a prompt (by default, its example)."""
    from rasp_anchor.report.explain import explain_model, is_explain_page, layout_for  # `run` needs none

    parameters = with_settings(parameters, vocab, max_len, causal)
    check_file(out, force=force, is_repeat=is_explain_page, kind="an unedited explain page")
    source: Program | None
    if names_model(program):
        model, _ = open_model(program, parameters, layout, bos)
        source = _prompt_task_of(model)
    else:
        _, source = model_with_program(program, None, parameters, bos, "rasp-anchor explain PROGRAM")
        model = source.compile(layout=layout or layout_for(source))

    words = tokens or []
    given: Sequence[Value]
    positions = None
    if isinstance(source, PromptTask) and words and not _has_response(words):
        given = " ".join(words)
    else:
        model, [given] = _inputs(model, words, file=None)
        if not given and source:
            given = list(source.example)
        if not given:
            raise RaspAnchorError(f"There is no example to show. Give an input: explain {program} TOKEN...")
        if not isinstance(source, PromptTask):
            assigned = _positions(model, source, [given])
            positions = assigned[0] if assigned else None
    page = explain_model(model, source, given, positions, Path(program).stem)
    page.save(out)
    limit = "" if page.live else " The model is too large for the page to run other inputs."
    record = {"page": str(out), "live": page.live, "refusal": page.refusal}
    finish(record, as_json, lambda console: console.print(f"Wrote {out}. Open it in a browser.{limit}"))
    if page.refusal:
        typer.echo(f"The model refuses this input, and the page shows where: {page.refusal}", err=True)
        raise typer.Exit(1)


def _prompt_task_of(model: Model) -> PromptTask | None:
    """The catalogue's prompt task that a model file was compiled or trained from, if any."""
    with suppress(RaspAnchorError):
        task = program_of(model, "")
        return task if isinstance(task, PromptTask) else None
    return None


def _has_response(words: list[str]) -> bool:
    """Whether tokens follow the prompt's last one."""
    return bool(" ".join(words).partition(SEPARATOR)[2].strip())


def _inputs(model: Model, words: list[str], file: str | None) -> tuple[Model, list[list[Value]]]:
    """The input that was typed, or those of a file, and the model to run them on."""
    for word in words:  # the parser lets unknown options through as tokens, so that -3 can be one
        if re.match("--[a-z]", word) and word not in model.vocab:
            raise RaspAnchorError(f"No such option: {word}. --help lists the options.")
    if words and file is not None:
        raise RaspAnchorError("Got both tokens and --inputs. Give one or the other.")

    if tokenizer_of(model) and file is None:
        sequences = text_inputs(model, [" ".join(words)])
    elif file is None:
        sequences = [parse_tokens(words, model.vocabulary)]
    elif tokenizer_of(model):
        sequences = text_inputs(model, read_lines(file))
    else:
        sequences = read_sequences(file, model.vocabulary, model.max_len)
    return model.for_inputs(sequences), sequences


def _positions(
    model: Model, program: Program | None, sequences: Sequence[Sequence[Value]]
) -> list[PositionIds] | None:
    """The position IDs that the model's program assigns, if the model reads any."""
    if not model.architecture.position_ids or not all(sequences):  # the model refuses an empty input
        return None
    remedy = "Name a program with `assign_positions`, or call model.run(tokens, positions=...) in Python"
    program = program or program_of(model, f"It needs position IDs. {remedy}")
    if program.assign_positions is None:
        raise RaspAnchorError(f"{program.name} reads position IDs, but does not assign them. {remedy}.")
    return [program.assign_positions(sequence) for sequence in sequences]
