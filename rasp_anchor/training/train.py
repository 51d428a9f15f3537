"""`train`: from a task, a recipe and a seed to a `Model`."""

import os
from collections.abc import Iterable
from dataclasses import replace

from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData
from rasp_anchor.training.folders import RunRecord
from rasp_anchor.training.ladder import Rung, climb, rungs_for
from rasp_anchor.training.resume import FilePath
from rasp_anchor.training.run import Run
from rasp_anchor.training.trainer import Training


def train(
    task: Task | PromptTask | TrainingData,
    recipe: Recipe | str | None = None,
    seed: int = 0,
    *,
    split: str | None = None,
    checkpoints: Iterable[int] = (),
    start: Model | None = None,
    resume: FilePath | None = None,
    progress: str | None = None,
    follow: Expr | Program | str | None = None,
) -> Run:
    """Train one network on a task. On one machine, the same arguments give the same weights.

    Args:
        task: An `ra.Task` or an `ra.PromptTask`, such as `ra.load_program("identity")`.
        recipe: The network and its schedule: an `ra.Recipe`, a recipe's name, or None for the task's first.
            If the task has none, a ladder of recipes is tried, and the run's `tried` lists them.
        seed: Decides the first weights and the training data.
        split: Which inputs are held out: one of the task's splits (by default its first), `random`, a
            program of the catalogue or of a `file.py`, or several of these joined by `+`.
        checkpoints: Steps at which to keep a model. They do not change the run.
        start: A model of the same shape to go on from, with a fresh optimiser.
        resume: A file for the run's state. A call that finds it goes on from there.
        progress: A label, which turns on a progress bar.
        follow: A program with the task's labels, which the network is trained to run head by head: an S-op,
            an `ra.Program`, or a rival's name. The model's `info["follows"]` says which head does what.

    Returns:
        The run, with its `model`, `test_accuracy`, `scores`, `curve` and `checkpoints`.

    Examples:
        >>> run = ra.train(ra.load_program("identity"), "standard", seed=0)
        >>> run.test_accuracy > 0.99
        True
        >>> run.model.run([43, 33, 61, 3, 20, 89, 44, 24, 56])[-1]
        20

    Note:
        Only the outputs at scored positions are trained, which by default is the last. Another processor may
        round differently, and that can change what a seed learns. `model` is None for a baseline such as
        `lstm`, and if the loss diverged.
    """
    kept_steps = list(checkpoints)
    # A model to start from fixes the shape, and steering is judged by its heads and not by its accuracy.
    is_open = recipe is None and start is None and follow is None
    if not is_open or not isinstance(task, Task | PromptTask) or task.recipes:
        return Training(task, recipe, seed, split, kept_steps, start, follow).run(resume, progress)

    runs: dict[str, Run] = {}

    def attempt(rung: Rung) -> RunRecord:
        state = f"{os.fspath(resume)}.{rung.base}" if resume and runs else resume
        label = progress and f"{progress}, {rung.name}"
        runs[rung.name] = Training(task, rung.recipe, seed, split, kept_steps).run(state, label)
        return runs[rung.name].record()

    chosen, tried = climb(rungs_for(task, split), attempt)
    return replace(runs[chosen.name], tried=tried)
