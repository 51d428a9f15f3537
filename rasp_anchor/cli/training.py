"""The commands `data` and `train`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from rasp_anchor.analysis.causal.records import Thresholds
from rasp_anchor.cli.common import AsJson, Force, Parameters, TaskName, assignments, finish
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import load_beside
from rasp_anchor.files.datasets import SIDES, write_dataset
from rasp_anchor.model.model import load
from rasp_anchor.report.cohorts import tried_table
from rasp_anchor.report.findings import Table
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.recipe import find_recipe, recipe_name, recipes_of
from rasp_anchor.tasks.sampled_data import HELD_OUT
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.file_data import file_data
from rasp_anchor.training.folders import MODEL, RESULT, RunRecord, check_run_folder, run_folder
from rasp_anchor.training.ladder import Rung, climb, rungs_for
from rasp_anchor.training.plan import load_trainable, run_name
from rasp_anchor.training.run import Attempt
from rasp_anchor.training.trainer import Training
from rasp_anchor.training.trend import MEANINGS, remedy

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
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the task's, or chosen.")
    ] = None,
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
    if out and out.suffix == ".safetensors":
        raise RaspAnchorError(
            f"--out is a folder, which gets model.safetensors. Try --out {out.with_suffix('')}"
        )
    if examples and follow:
        raise RaspAnchorError("--follow needs the task's own labels. Leave out --data.")
    if examples and not isinstance(task, Task):
        raise RaspAnchorError(f"{name} is answered token by token, and draws its own data. Leave out --data.")
    if test and not examples:
        raise RaspAnchorError("--test goes with --data. Give both, or neither.")

    keeper = _Keeper(name, assignments(parameters), force)
    if task.recipes or recipe or settings or examples or follow:
        base = recipe or next(iter(recipes_of(task)))
        changes = assignments(settings)
        label = recipe_name(base, find_recipe(task, base), changes)
        chosen = find_recipe(task, base, **changes)
        if examples and isinstance(task, Task):
            training = Training(file_data(task, split, examples, test), chosen, seed)
        else:
            training = Training(task, chosen, seed, split, follow=_program_to_follow(task, follow))
        folder = out or Path("runs", run_name(training, label))
        record = keeper.train(training, label, folder)
    else:
        rungs = rungs_for(task, split)
        trainings = {rung.name: Training(task, rung.recipe, seed, split) for rung in rungs}
        folder = out or Path("runs", run_name(trainings[rungs[0].name], "chosen"))
        label, record = keeper.climb(rungs, trainings, folder)

    model = str(folder / MODEL) if record["has_model"] else None
    paths = {"model": model, "result": str(folder / RESULT), "reused": not keeper.has_trained}
    result = {"task": task.name, "recipe": label, **record, **paths}
    finish(result, as_json, lambda console: _print_run(console, result))
    if record["diverged_at"] is not None:
        raise typer.Exit(1)


@dataclass
class _Keeper:
    """Trains runs in their folders, unless they are there already."""

    source: str
    parameters: dict[str, Any]
    force: bool
    has_trained: bool = False

    def train(self, training: Training, label: str, folder: Path) -> RunRecord:
        with run_folder(folder, training.settings, self.force) as claimed:
            record = claimed.finished()
            if record is None:
                run = training.run(claimed.state, f"{training.data.name}, {label}, seed {training.seed}")
                record = claimed.store(run, self.source, self.parameters)
                self.has_trained = True
        return record

    def climb(self, rungs: list[Rung], trainings: dict[str, Training], folder: Path) -> tuple[str, RunRecord]:
        """Each rung has a folder under `tried`, and `folder` gets a copy of the chosen one."""
        check_run_folder(folder, [training.settings for training in trainings.values()], self.force)
        records = {}

        def attempt(rung: Rung) -> RunRecord:
            records[rung.name] = self.train(trainings[rung.name], rung.name, folder / "tried" / rung.base)
            return records[rung.name]

        chosen, tried = climb(rungs, attempt)
        record = records[chosen.name] | {"tried": [asdict(each) for each in tried]}
        model = load(folder / "tried" / chosen.base / MODEL) if record["has_model"] else None
        with run_folder(folder, trainings[chosen.name].settings, self.force) as claimed:
            claimed.hold(model, record)
        return chosen.name, record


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


def _advice(result: RunRecord) -> str:
    advice, changes = remedy(result["trend"], result["settings"])
    options = []
    if chosen := next((attempt for attempt in result.get("tried", ()) if attempt["chosen"]), None):
        options.append(f"--recipe {chosen['base']}")
        changes = chosen["changes"] | changes
    options += [f"--set {setting}={value}" for setting, value in changes.items()]
    return f"{MEANINGS[result['trend']]}\n{advice}: {' '.join(options)}"


def _print_run(console: Console, result: RunRecord) -> None:
    if result["diverged_at"] is not None:
        console.print(f"The run diverged at step {result['diverged_at']}. Lower the rate: --set rate=...")
        return
    if "tried" in result:
        console.print(tried_table([Attempt(**attempt) for attempt in result["tried"]]), "")
    scores = {"training": result["curve"][-1], **result["scores"]}
    rows = [[label, f"{score['accuracy']:.1%}", f"{score['loss']:.4f}"] for label, score in scores.items()]
    console.print(Table("", ["", "accuracy", "loss"], rows))
    if "follows" in result:
        console.print("", _circuit_table(result["follows"]))
    if result["trend"] and result["test_accuracy"] < Thresholds.accuracy:
        if "seen" in scores and scores["seen"]["accuracy"] >= Thresholds.accuracy:
            console.print("\nIt has learned the training sizes, and does not carry over to the test size.")
        else:
            console.print(f"\nIt has not learned the task. {_advice(result)}")
    note = ", trained earlier" if result["reused"] else ""
    console.print(f"\n{result['parameters']:,} parameters, {result['settings']['steps']:,} steps{note}")
    console.print(f"Result: {result['result']}")
    if result["model"]:
        console.print(f"Model: {result['model']}")
