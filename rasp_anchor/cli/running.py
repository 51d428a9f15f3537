"""`run` and `explain`: one model on inputs of the user's."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from rasp_anchor.cli.common import AsJson, Force, Layout, Parameters, ProgramName, finish, open_model
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import program_of
from rasp_anchor.files.reading import parse_tokens, read_sequences
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model
from rasp_anchor.report.explain import explain_model, is_explain_page
from rasp_anchor.report.trace import cell, text_of, trace, trace_table
from rasp_anchor.tasks.program import Program

Tokens = Annotated[list[str] | None, typer.Argument(metavar="TOKEN...", help="One input.")]


def run(
    program: ProgramName,
    tokens: Tokens = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="FILE", help="Inputs, one a line: text, CSV or JSON. - is stdin.")
    ] = None,
    traced: Annotated[bool, typer.Option("--trace", help="Show each head and variable on the way.")] = False,
    parameters: Parameters = None,
    layout: Layout = None,
    as_json: AsJson = False,
) -> None:
    """Run a compiled program or a model file, and print one output for each position."""
    model, source = open_model(program, parameters, layout)
    typed = _typed(tokens, model)
    if typed and inputs is not None:
        raise RaspAnchorError("Got both tokens and --inputs. Give one or the other.")
    sequences = [typed] if inputs is None else read_sequences(inputs, model.vocabulary, model.max_len)
    positions = _positions(model, source, sequences)
    traces = [
        trace(model, row, positions[i] if positions else None) for i, row in enumerate(sequences) if traced
    ]
    if traced and not as_json:  # before any refusal, since the table shows what led to it
        print("\n\n".join(trace_table(model, record) for record in traces), flush=True)
    outputs = model.run_batch(sequences, positions=positions)
    record: dict[str, Any] = {"inputs": sequences, "outputs": outputs} | (
        {"traces": traces} if traced else {}
    )
    if model.error_bound is not None:
        record["error_bound"] = model.error_bound
        typer.echo(f"This model is approximate: outputs may be off by {model.error_bound:.2g}.", err=True)

    def view(_: Console) -> None:
        for row in () if traced else outputs:
            print(" ".join(text_of(cell(model, output)) for output in row))

    finish(record, as_json, view)


def explain(
    program: ProgramName,
    tokens: Tokens = None,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE.html")] = Path("explain.html"),
    parameters: Parameters = None,
    layout: Layout = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write one offline page that steps through a model on an input (by default, the program's example)."""
    if out.exists() and not force and not is_explain_page(out):
        raise RaspAnchorError(
            f"{out} exists and is not an explain page. Choose another path, or add --force."
        )
    model, source = open_model(program, parameters, layout)
    typed = _typed(tokens, model) or list(source.example if source else ())
    positions = _positions(model, source, [typed])
    page = explain_model(model, source, typed, positions[0] if positions else None, Path(program).stem)
    page.save(out)
    limit = "" if page.live else " The model is too large for the page to run other inputs."
    record = {"page": str(out), "live": page.live, "refusal": page.refusal}
    finish(record, as_json, lambda console: console.print(f"Wrote {out}. Open it in a browser.{limit}"))
    if page.refusal:
        typer.echo(f"The model refuses this input, and the page shows where: {page.refusal}", err=True)
        raise typer.Exit(1)


def _typed(words: list[str] | None, model: Model) -> list[Value]:
    """The parser lets unknown options through as tokens, so that -3 can be one."""
    for word in words or ():
        if re.match("--[a-z]", word) and word not in model.vocab:
            raise RaspAnchorError(f"No such option: {word}. --help lists the options.")
    return parse_tokens(words or [], model.vocabulary)


def _positions(
    model: Model, program: Program | None, sequences: Sequence[Sequence[Value]]
) -> list[PositionIds] | None:
    if not model.architecture.position_ids or not all(sequences):  # the model refuses an empty input
        return None
    remedy = "Name a program with `assign_positions`, or call model.run(tokens, positions=...) in Python"
    program = program or program_of(model, f"It needs position IDs. {remedy}")
    if program.assign_positions is None:
        raise RaspAnchorError(f"{program.name} reads position IDs, but does not assign them. {remedy}.")
    return [program.assign_positions(sequence) for sequence in sequences]


run.takes_tokens = explain.takes_tokens = True  # type: ignore[attr-defined]
COMMANDS = {"run": run, "explain": explain}
