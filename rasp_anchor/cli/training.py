"""The commands `data`, `train` and `sweep`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.atomic import write_atomically
from rasp_anchor.cli.common import AsJson, Force, Parameters, TaskName, assignments, finish
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.datasets import SIDES, write_dataset
from rasp_anchor.report.findings import Table, picture
from rasp_anchor.report.sweep import sweep_plots, sweep_table
from rasp_anchor.tasks.recipe import find_recipe, recipes_of
from rasp_anchor.tasks.sampled_data import HELD_OUT
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.file_data import file_data
from rasp_anchor.training.folders import RunFolder
from rasp_anchor.training.plan import load_trainable, read_plan, run_name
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
    sizes, folder = (size, test_size or min(size, HELD_OUT)), out or Path("data", Path(task.name).name)
    summary = write_dataset(task, folder, sizes, split=split, seed=seed, file_format=file_format, force=force)

    def view(console: Console) -> None:
        rows = [
            [file, *(f"{count:,}" for count in summary[side].values())]
            for side, file in zip(SIDES, summary["files"], strict=False)
        ]
        console.print(Table("", ["file", "examples", "distinct", "labels"], rows))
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
    if examples and isinstance(task, Task):
        training = Training(file_data(task, split, examples, test), chosen, seed)
    elif examples:
        raise RaspAnchorError(f"{name} is answered token by token, and draws its own data. Leave out --data.")
    elif test:
        raise RaspAnchorError("--test goes with --data. Give both, or neither.")
    else:
        training = Training(task, chosen, seed, split)
    folder = RunFolder(out or Path("runs", run_name(training, recipe)), training.settings)
    record = folder.finished(force)
    reused = record is not None
    if record is None:
        folder.check_writable()
        run = training.run(folder.state, f"{task.name}, {recipe}, seed {seed}")
        record = folder.store(run, name, assignments(parameters))
    model = str(folder.model) if record["has_model"] else None

    def view(console: Console) -> None:
        if record["diverged_at"] is not None:
            console.print(f"The run diverged at step {record['diverged_at']}. Lower the rate: --set rate=...")
            return
        end = record["curve"][-1]
        rows = [["training", f"{end['accuracy']:.1%}", f"{end['loss']:.4f}"]]
        rows += [
            [label, f"{got['accuracy']:.1%}", f"{got['loss']:.4f}"] for label, got in record["scores"].items()
        ]
        console.print(Table("", ["", "accuracy", "loss"], rows))
        console.print(
            f"\n{record['parameters']:,} parameters, {chosen.steps:,} steps" + ", trained earlier" * reused
        )
        console.print(f"Result: {folder.result}" + (f"\nModel: {model}" if model else ""))

    paths = {"model": model, "result": str(folder.result), "reused": reused}
    finish({"task": task.name, "recipe": recipe, **record, **paths}, as_json, view)
    if record["diverged_at"] is not None:
        raise typer.Exit(1)


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="Lists the tasks, recipes and seeds.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: sweeps/FILE.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Local processes. Default: one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file and list its runs.")] = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train every task with every recipe and seed. After Ctrl-C or a kill, the same command goes on."""
    from rasp_anchor.training.sweep import PLOTS, TABLE, run_sweep

    if workers and scheduler:
        raise RaspAnchorError("--workers counts local processes. Leave it out with --scheduler.")
    jobs, folder = read_plan(file), out or Path("sweeps", file.stem)
    if dry_run:
        planned = [
            {
                "task": job.task_label,
                "recipe": job.recipe_label,
                **job.varied,
                "seed": job.seed,
                "name": job.name,
            }
            for job in jobs
        ]
        listing = Table("", list(planned[0]), [list(map(str, run.values())) for run in planned])
        finish({"runs": planned}, as_json, lambda console: console.print(listing))
        return
    runs = run_sweep(jobs, folder, workers=workers, scheduler=scheduler, force=force, progress=file.name)
    write_atomically(folder / PLOTS, picture(sweep_plots(runs), across=2))

    def view(console: Console) -> None:
        console.print(sweep_table(runs))
        reused, diverged = (
            sum(run["reused"] for run in runs),
            sum(run["status"] == "diverged" for run in runs),
        )
        console.print(f"\nRuns: {len(runs)}, of which {reused} were trained earlier and {diverged} diverged.")
        console.print(f"Table: {folder / TABLE}\nPlots: {folder / PLOTS}")

    finish({"runs": runs, "table": str(folder / TABLE), "plots": str(folder / PLOTS)}, as_json, view)


COMMANDS = {"data": data, "train": train, "sweep": sweep}
