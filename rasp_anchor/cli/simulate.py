"""The command `simulate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.cli.common import AsJson, finish
from rasp_anchor.files.reading import read_json
from rasp_anchor.studies import simulation


def simulate(
    file: Annotated[Path, typer.Argument(metavar="FILE.json", help="The matrices X, A and V, by rows.")],
    decimals: Annotated[int, typer.Option(help="How many decimals an entry may have, 1 to 4.")] = 2,
    as_json: AsJson = False,
) -> None:
    """Compute an attention layer with the compiled simulator. Exits with 1 if its error is over the bound."""
    result, model = simulation.simulate(read_json(file), decimals)

    def view(console: Console) -> None:
        console.print(f"{result.form}, in one pass over {model.max_len} tokens: {model!r}")
        for title, matrix in (("Simulated", result.output), ("Computed directly", result.direct)):
            console.print(title)
            for row in matrix:
                console.print("".join(f"{entry:11.6f}" for entry in row))
        console.print(
            f"Largest error {result.error:.1e}; the bound for any input is {result.error_bound:.1e}"
        )

    finish(asdict(result), as_json, view)
    if result.error > result.error_bound:
        raise typer.Exit(1)
