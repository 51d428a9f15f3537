"""What the anchor-function studies share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.files.datasets import load_data
from rasp_anchor.studies.plan import Scale, Setup, Trainable
from rasp_anchor.studies.study import Series
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.recipe import RECIPES, Recipe
from rasp_anchor.tasks.sampled_data import HELD_OUT
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData, training_data
from rasp_anchor.training.run import Run

SOURCE = "Zhang et al. 2024, arXiv:2401.08309, whose figures are read from the results stored with its code"
_EPOCHS = 4000
_WARMUP_EPOCHS = 400
_SMALL_SAMPLES = 10_000  # the most that the small mode draws


def paper_recipe(samples: int, batch: int = 50, **changes: Any) -> Recipe:
    """The network and the schedule of the paper's code, for a training set of this size."""
    steps_an_epoch = samples // batch
    schedule = {
        "steps": _EPOCHS * steps_an_epoch,
        "warmup": _WARMUP_EPOCHS * steps_an_epoch,
        "cooldown": 1 - _WARMUP_EPOCHS / _EPOCHS,
        "first_rate": RECIPES["paper"].final_rate,
        "cosine": True,
    }
    return RECIPES["paper"].changed({"samples": samples, "batch": batch, "bos": False, **schedule, **changes})


def setup(scale: Scale, data: Callable[[], Trainable], recipe: Recipe) -> Setup:
    """In the small mode, a few steps of a network that is quick to JIT."""
    if not scale.small:
        return Setup(data, recipe)
    tiny = replace(
        recipe,
        layers=min(recipe.layers, 2) if recipe.network == "bare" else 1,
        heads=1,
        width=8,
        head_width=None,
        mlp_width=8 if recipe.network == "mlp" else 0,
        norm="none",
        optimizer="adamw",
        batch=8,
        steps=2,
        samples=recipe.samples and min(recipe.samples, _SMALL_SAMPLES),
    )
    return Setup(data, tiny)


def with_seen_test(name: str, split: str | None = None, **parameters: Any) -> Callable[[], TrainingData]:
    """A catalogue task with a second test set, `seen`: fresh inputs from the training side of the split."""
    return partial(_with_seen_test, name, split, **parameters)


@cache
def _with_seen_test(name: str, split: str | None, **parameters: Any) -> TrainingData:
    task = load_task(name, **parameters)
    data = training_data(task, split)
    return replace(data, tests={**data.tests, "seen": fresh_training_inputs(task, split)})


def fresh_training_inputs(task: Task, split: str | None = None) -> Examples:
    return load_data(task, split).draw(np.random.default_rng([0, 6, 0]), HELD_OUT, "train")


def from_paper(label: str, figures: Mapping[Any, float]) -> Series:
    """A paper's figures, by x, as a line of a plot."""
    return Series(label, list(figures), [[y] for y in figures.values()], paper=True)


def accuracies(runs: Iterable[Run], test: str = "test") -> list[float]:
    """A diverged run counts as 0."""
    return [run.scores[test].accuracy if run.scores else 0.0 for run in runs]
