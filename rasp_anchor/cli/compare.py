"""The command `compare`."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.analysis.causal.comparison import choose_recipes, compare
from rasp_anchor.cli.common import AsJson, Force, Parameters, TaskName, assignments, finish
from rasp_anchor.files.catalogue import load_task
from rasp_anchor.interop.pretrained import load_pretrained
from rasp_anchor.model.model import load


def compare_command(
    name: TaskName,
    recipe: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="May be repeated. Default: the task's own recipes."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train seeds 0 to N - 1. Default: 5.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting of the recipes.")
    ] = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Judge this model file or exported folder, and train nothing."),
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="RULE", help="Default: the task's first.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: reports/TASK.")] = None,
    parameters: Parameters = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train models on a task, and say whether they learned its compiled algorithm."""
    from rasp_anchor.report import comparison as views

    task, changes = load_task(name, **assignments(parameters)), assignments(settings)
    recipes = None
    if recipe or changes:
        recipes = {label: chosen.changed(changes) for label, chosen in choose_recipes(task, recipe).items()}
    models = {str(path): (load_pretrained if path.is_dir() else load)(path) for path in model or []}
    options: dict[str, Sequence[object]] = {
        "--param": parameters or [],
        "--recipe": recipe or [],
        "--set": settings or [],
        "--seeds": [] if seeds is None else [seeds],
        "--model": model or [],
        "--split": [split] if split else [],
    }
    words = [str(word) for flag, values in options.items() for value in values for word in (flag, value)]
    command = shlex.join(["rasp-anchor", "compare", name, *words])
    if out is None:  # beside earlier reports, never over them
        stem = re.sub(r"[^\w-]+", "-", task.name)
        folders = (Path("reports", f"{stem}-{number}" if number > 1 else stem) for number in count(1))
        out = next(
            folder for folder in folders if force or not folder.exists() or views.repeats(folder, command)
        )
    views.check_folder(out, command, force)

    comparison = compare(task, models or None, recipes=recipes, seeds=seeds, split=split, progress=True)
    comparison = replace(comparison, command=command)
    comparison.save(out, force=force)
    report = out / "report.html"

    def view(console: Console) -> None:
        views.print_comparison(console, comparison)
        console.print(f"\nReport: {report}")

    finish({**views.record(comparison), "report": str(report)}, as_json, view)


COMMANDS = {"compare": compare_command}
