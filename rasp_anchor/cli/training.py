"""The commands `data` and `train`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from rasp_anchor.cli.common import AsJson, Force, Parameters, TaskName, assignments, finish
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import load_beside
from rasp_anchor.files.datasets import SIDES, write_dataset
from rasp_anchor.report.findings import Table
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.recipe import find_recipe, recipes_of
from rasp_anchor.tasks.sampled_data import HELD_OUT
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.file_data import file_data
from rasp_anchor.training.folders import MODEL, RESULT, RunRecord, run_folder
from rasp_anchor.training.plan import load_trainable, run_name
from rasp_anchor.training.trainer import Training

Split = Annotated[
    str | None,
    typer.Option(
        metavar="RULE", help="A split's name, NAME:PARAMETER=VALUE, or A+B. Default: the task's first."
    ),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N")]


def data(
    name: TaskName,
    split: Split = None,
    size: Annotated[int, typer.Option(min=1, metavar="N", help="Training examples.")] = 10_000,
    test_size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help=f"Default: --size, up to {HELD_OUT}.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: data/TASK.")
    ] = None,
    file_format: Annotated[str, typer.Option("--format", help="jsonl, csv or npz.")] = "jsonl",
    seed: Seed = 0,
    parameters: Parameters = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a task's training and test examples."""
    task = load_trainable(name, assignments(parameters))
    sizes = (size, test_size or min(size, HELD_OUT))
    folder = out or Path("data", Path(task.name).name)
    summary = write_dataset(task, folder, sizes, split=split, seed=seed, file_format=file_format, force=force)

    def view(console: Console) -> None:
        counts = ["examples", "distinct", "labels"]
        rows = []
        for side, file in zip(SIDES, summary["files"], strict=False):
            rows.append([file, *(f"{summary[side][count]:,}" for count in counts)])
        console.print(Table("", ["file", *counts], rows))
        console.print(f"\nSplit: {summary['split']}. Inputs on both sides: {summary['overlap']}.")
        console.print(f"Test labels that training never shows: {summary['unseen_labels']}.")

    finish(summary, as_json, view)


def train(
    name: TaskName,
    recipe: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the task's first.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting of the recipe.")
    ] = None,
    seed: Seed = 0,
    split: Split = None,
    examples: Annotated[
        Path | None,
        typer.Option("--data", metavar="PATH", help="Train on this file, or on a folder that `data` wrote."),
    ] = None,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="With --data: test on this file.")] = None,
    follow: Annotated[
        str | None,
        typer.Option(metavar="PROGRAM", help="Train the network to run this rival or program, head by head."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: runs/TASK-RECIPE-SEED-HASH.")
    ] = None,
    parameters: Parameters = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train one network on a task. After Ctrl-C or a kill, the same command goes on."""
    task = load_trainable(name, assignments(parameters))
    recipe = recipe or next(iter(recipes_of(task)))
    chosen = find_recipe(task, recipe, **assignments(settings))
    if out and out.suffix == ".safetensors":
        raise RaspAnchorError(
            f"--out is a folder, which gets model.safetensors. Try --out {out.with_suffix('')}"
        )
    if examples and follow:
        raise RaspAnchorError("--follow needs the task's own labels. Leave out --data.")
    if examples and isinstance(task, Task):
        training = Training(file_data(task, split, examples, test), chosen, seed)
    elif examples:
        raise RaspAnchorError(f"{name} is answered token by token, and draws its own data. Leave out --data.")
    elif test:
        raise RaspAnchorError("--test goes with --data. Give both, or neither.")
    else:
        training = Training(task, chosen, seed, split, follow=_program_to_follow(task, follow))

    folder = out or Path("runs", run_name(training, recipe))
    with run_folder(folder, training.settings, force) as claimed:
        record = claimed.finished()
        reused = record is not None
        if record is None:
            run = training.run(claimed.state, f"{task.name}, {recipe}, seed {seed}")
            record = claimed.store(run, name, assignments(parameters))

    model = str(folder / MODEL) if record["has_model"] else None
    paths = {"model": model, "result": str(folder / RESULT), "reused": reused}
    result = {"task": task.name, "recipe": recipe, **record, **paths}
    finish(result, as_json, lambda console: _print_run(console, result))
    if record["diverged_at"] is not None:
        raise typer.Exit(1)


def _program_to_follow(task: Program, name: str | None) -> Program | str | None:
    """The task's own name and its rivals' come first, since those have the task's parameters."""
    if name is None or name == task.name or (isinstance(task, Task) and name in list(task.rivals)):
        return name
    return load_beside(task, name)


def _circuit_table(follows: dict[str, Any]) -> Table:
    measures = dict(follows["variables"])
    if follows["other_heads"]:
        measures["(none)"] = follows["other_heads"]
    rows = []
    for name, found in measures.items():
        accuracy = None if found["accuracy"] is None else f"{found['accuracy']:.1%}"
        rows.append([name, found["heads"], accuracy, f"{found['patches']:,}"])
    return Table("", ["variable", "heads", "interchange accuracy", "patches"], rows)


def _print_run(console: Console, result: RunRecord) -> None:
    if result["diverged_at"] is not None:
        console.print(f"The run diverged at step {result['diverged_at']}. Lower the rate: --set rate=...")
        return
    scores = {"training": result["curve"][-1], **result["scores"]}
    rows = [[label, f"{score['accuracy']:.1%}", f"{score['loss']:.4f}"] for label, score in scores.items()]
    console.print(Table("", ["", "accuracy", "loss"], rows))
    if "follows" in result:
        console.print("", _circuit_table(result["follows"]))
    note = ", trained earlier" if result["reused"] else ""
    console.print(f"\n{result['parameters']:,} parameters, {result['settings']['steps']:,} steps{note}")
    console.print(f"Result: {result['result']}")
    if result["model"]:
        console.print(f"Model: {result['model']}")


COMMANDS = {"data": data, "train": train}
