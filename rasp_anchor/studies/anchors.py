"""What the anchor-function studies share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rasp_anchor.files.datasets import load_data
from rasp_anchor.studies.study import Lab, Series
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.sampled_data import HELD_OUT
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData, training_data
from rasp_anchor.training.trainer import Run

SOURCE = "Zhang et al. 2024, arXiv:2401.08309, whose figures are read from the results stored with its code"


def seeded_runs(lab: Lab, task: Task | TrainingData, recipe: Recipe) -> list[Run]:
    """One run for each seed. In the small mode, a few steps of a network that is quick to JIT."""
    if lab.small:
        layers = min(recipe.layers, 2) if recipe.network == "bare" else 1
        mlp_width = 8 if recipe.network == "mlp" else 0
        recipe = replace(recipe, layers=layers, width=8, mlp_width=mlp_width, norm="none", batch=8, steps=2)
    return [lab.train(task, recipe, seed) for seed in lab.seeds]


def from_paper(label: str, figures: Mapping[Any, float]) -> Series:
    """A paper's figures, by x, as a line of a plot."""
    return Series(label, list(figures), [[y] for y in figures.values()], paper=True)


def with_seen_test(task: Task, split: str | None = None) -> TrainingData:
    """The task with a second test set, `seen`: fresh inputs from the training side of the split."""
    problem = training_data(task, split)
    return replace(problem, tests={**problem.tests, "seen": fresh_training_inputs(task, split)})


def fresh_training_inputs(task: Task, split: str | None = None) -> Examples:
    return load_data(task, split).draw(np.random.default_rng([0, 6, 0]), HELD_OUT, "train")


def accuracies(runs: Iterable[Run], test: str = "test") -> list[float]:
    """A diverged run counts as 0."""
    return [run.scores[test].accuracy if run.scores else 0.0 for run in runs]


def mean(values: Sequence[float]) -> float:
    return sum(values) / max(len(values), 1)


def verdict(appears: bool, claim: str) -> str:
    outcome = "appears" if appears else "does not appear"
    return f"The paper finds that {claim}. That {outcome} at this scale."
