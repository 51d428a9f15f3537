"""The command `export`."""

from pathlib import Path
from typing import Annotated

import typer

from rasp_anchor.cli.common import (
    AsJson,
    Causal,
    Force,
    Layout,
    MaxLen,
    Parameters,
    ProgramName,
    Vocab,
    finish,
    open_model,
    with_settings,
)
from rasp_anchor.interop.export import TARGETS, export_when_ready
from rasp_anchor.model.model import Model


def export_command(
    program: ProgramName,
    to: Annotated[str, typer.Option(metavar="|".join(TARGETS), help="The library that will load it.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write.")],
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    layout: Layout = None,
    guards: Annotated[
        bool, typer.Option(help="Answer <refused> where an input breaks one of the program's assumptions.")
    ] = True,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a model, with its ground truth, for Hugging Face or TransformerLens."""
    parameters = with_settings(parameters, vocab, max_len, causal)

    def make_model() -> Model:
        model, _ = open_model(program, parameters, layout)
        return model

    record = export_when_ready(make_model, out, to=to, guards=guards, force=force)
    lines = [f"Wrote {out}: {', '.join(record['files'])}", *record["notes"], "", record["load"]]
    finish(record, as_json, lambda console: console.print("\n".join(lines)))
