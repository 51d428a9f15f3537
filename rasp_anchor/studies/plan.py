"""The networks that a study trains, listed beforehand so that they can be costed and shared among workers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from rasp_anchor.model.model import Model
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData
from rasp_anchor.training.plan import load_trainable
from rasp_anchor.training.trainer import Training

Trainable = Task | PromptTask | TrainingData


@dataclass(frozen=True)
class Scale:
    paper: bool = False  # the published sizes, and not a laptop's
    small: bool = False  # either of those cut down, only to check that the study runs
    benchmark: Path | None = None  # other people's checkpoints, to score in place of the study's own models


@dataclass(frozen=True)
class Setup:
    """One condition of a study, which is trained once for each seed."""

    data: Callable[[], Trainable]  # it must pickle: a `partial` of a module's function does
    recipe: Recipe
    checkpoints: Sequence[int] = ()
    pretraining: Callable[[int], "Setup"] | None = None  # given the seed, what to train on first

    def training(self, seed: int, start: Model | None = None) -> Training:
        return self.remaker(seed, start)()

    def remaker(self, seed: int, start: Model | None = None) -> Callable[[], Training]:
        """Gives the same `training` in another process."""
        return partial(_training, self.data, self.recipe, seed, self.checkpoints, start)


Plan = Mapping[Any, Setup]


def catalogue_task(name: str, **parameters: Any) -> Callable[[], Any]:
    """A `Setup`'s data. Each process loads the task once."""
    return partial(_loaded, name, **parameters)


def at_every_tenth(recipe: Recipe) -> list[int]:
    """A `Setup`'s checkpoints. The last is the trained model."""
    return [recipe.steps * tenths // 10 for tenths in range(1, 11)]


def _training(
    data: Callable[[], Trainable], recipe: Recipe, seed: int, checkpoints: Sequence[int], start: Model | None
) -> Training:
    return Training(data(), recipe, seed, None, checkpoints, start)


@cache
def _loaded(name: str, **parameters: Any) -> Task | PromptTask:
    return load_trainable(name, parameters)
