"""`Training`: all that decides one run, checked before it starts."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import RECIPES, Recipe, find_recipe
from rasp_anchor.tasks.sampled_data import HELD_OUT
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData, training_data, with_room_to_generalise
from rasp_anchor.training.feed import GROWTH_STAGES
from rasp_anchor.training.following import FollowedProgram, expression_to_follow
from rasp_anchor.training.resume import FilePath
from rasp_anchor.training.run import Run
from rasp_anchor.training.stepping import ActiveRun, finish
from rasp_anchor.training.validation import with_validation

TRAINER_VERSION = 2  # raise it when the same settings come to mean another run, so that none is reused
_TRIED = 100  # examples


class Training:
    """One run's settings, checked. Nothing is trained, and JAX is not imported, until `run`."""

    def __init__(
        self,
        task: Task | PromptTask | TrainingData,
        recipe: Recipe | str | None = None,
        seed: int = 0,
        split: str | None = None,
        checkpoints: Iterable[int] = (),
        start: Model | None = None,
        follow: Expr | Program | str | None = None,
    ) -> None:
        if not isinstance(task, Task | PromptTask | TrainingData):
            raise RaspAnchorError(
                f"Cannot train on a {type(task).__name__}. Give an ra.Task, as ra.load_program does."
            )
        if not isinstance(seed, Integral) or seed < 0:
            raise RaspAnchorError(f"The seed is {seed!r}. Give a whole number, 0 or more.")
        self.recipe: Recipe = _chosen(task, recipe)
        self.seed: int = int(seed)
        self.start: Model | None = start
        self.data: TrainingData = task if isinstance(task, TrainingData) else training_data(task, split)
        if isinstance(task, PromptTask):
            self.data = with_room_to_generalise(self.data, task, self.recipe)
        if self.recipe.validation:
            self.data = with_validation(self.data, self.recipe.validation)
        if self.recipe.growth:  # a task that cannot be shortened is refused now, and not in a worker
            self.data.shrunk(GROWTH_STAGES[0]).draw(np.random.default_rng(0), _TRIED, 0.0)
        self.followed: FollowedProgram | None = None
        if follow is not None:
            self.followed = self._to_follow(task, follow)
        self.checkpoints: list[int] = sorted(set(map(int, checkpoints)))
        for step in self.checkpoints:
            if not 0 <= step <= self.recipe.steps:
                raise RaspAnchorError(f"There is no step {step}. Keep checkpoints to 0..{self.recipe.steps}.")
        if self.recipe.network != "transformer" and (self.checkpoints or start):
            raise RaspAnchorError("A baseline is not a Model. Leave out `checkpoints` and `start`.")
        if self.recipe.network != "transformer" and self.data.candidates is not None:
            raise RaspAnchorError("A baseline is scored on all its outputs. Leave out the task's candidates.")
        self.architecture: Architecture = Architecture(
            max_len=self.data.max_len,
            causal=self.data.causal,
            bos=self.recipe.bos,
            norm=self.recipe.norm,
            norm_first=self.recipe.norm_first,
            activation="relu" if self.recipe.activation == "relu" else "gelu_tanh",
            rotary_base=10_000.0 if self.recipe.rotary else None,
            position_ids=self.data.position_ids,
        )

    def _to_follow(self, task: Task | PromptTask | TrainingData, follow: Any) -> FollowedProgram:
        if not isinstance(task, Task):
            raise RaspAnchorError(
                "Following a program needs an ra.Task, and this is not one. Leave out `follow`."
            )
        if task.readout != "top":
            raise RaspAnchorError('Following a program needs a task with readout="top". Leave out `follow`.')
        sample = self.data.draw(np.random.default_rng(0), HELD_OUT, 0.0)
        sample = replace(sample, values=self.data.outputs)
        return FollowedProgram(task, expression_to_follow(task, follow), self.recipe, sample)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the result, as flat JSON."""
        weights = self.start.weights if self.start else {}
        settings = {
            "trainer": TRAINER_VERSION,
            "task": self.data.name,
            "program": self.data.program,
            "data": self.data.fingerprint,
            "seed": self.seed,
            **asdict(self.recipe),
            "checkpoints": self.checkpoints,
            "start": [zlib.crc32(weights[name].tobytes()) for name in sorted(weights)],
        }
        if self.followed:
            settings["program"] = f"{self.data.program} following {self.followed.program}"
            settings["follow"] = self.followed.fingerprint
        return settings

    @property
    def key(self) -> str:
        """A short hash of the settings, which names the run's files."""
        return hashlib.sha256(json.dumps(self.settings).encode()).hexdigest()[:12]

    def run(self, resume: FilePath | None = None, progress: str | None = None) -> Run:
        active = ActiveRun(self, resume)
        finish([active], progress)
        return active.result()


def _chosen(task: Task | PromptTask | TrainingData, recipe: Recipe | str | None) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    if recipe is not None and not isinstance(recipe, str):
        raise RaspAnchorError(f"The recipe is {recipe!r}. Give a recipe's name, or ra.Recipe(...).")
    if not isinstance(task, TrainingData):
        return find_recipe(task, recipe)
    if recipe is not None and recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    return RECIPES[recipe or "standard"]
