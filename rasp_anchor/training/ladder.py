"""Choosing a recipe for a task that names none: a few are tried in turn, until one learns it."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import RECIPES, Recipe, recipe_name
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.cost import cost_of
from rasp_anchor.training.folders import RunRecord
from rasp_anchor.training.run import Attempt
from rasp_anchor.training.trainer import Training

# Each recipe, with the layers that it gets beyond the compiled program's.
LADDER = {"standard": 0, "wide": 0, "long": 1}
LEARNED = 0.99  # the validation accuracy at which the climb stops
# For all rungs together. Operations and not seconds, so that every machine makes the same choice.
BUDGET = 2.5e12
_VALIDATION = 0.1
_MOST_LAYERS = 4
_HEAD_COUNTS = (1, 2, 4)  # which divide every rung's width


@dataclass(frozen=True)
class Rung:
    base: str  # a recipe that every task has
    changes: dict[str, Any]

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.base].changed(self.changes)

    @property
    def name(self) -> str:
        return recipe_name(self.base, RECIPES[self.base], self.changes)


def rungs_for(task: Task | PromptTask, split: str | None) -> list[Rung]:
    """The ladder, sized for the task's program. The budget may shorten its last rung, or leave some out."""
    layers, heads = _compiled_shape(task)
    rungs: list[Rung] = []
    left = BUDGET
    for base, further_layers in LADDER.items():
        wanted = {
            "layers": layers + further_layers,
            "heads": max(heads, RECIPES[base].heads),
            "validation": _VALIDATION,
        }
        rung = Rung(base, wanted)
        operations = cost_of(Training(task, rung.recipe, 0, split)).operations
        if rungs and operations > left:
            affordable_steps = int(round(rung.recipe.steps * left / operations, -2))
            if affordable_steps >= rungs[0].recipe.steps:
                rungs.append(Rung(base, wanted | {"steps": affordable_steps}))
            break
        rungs.append(rung)
        left -= operations
    return rungs


def climb(rungs: Sequence[Rung], train: Callable[[Rung], RunRecord]) -> tuple[Rung, list[Attempt]]:
    """The first rung that learns the task, or else the best, and all that were tried."""
    accuracies: list[float] = []
    for rung in rungs:
        accuracies.append(_validation_accuracy(train(rung)))
        if accuracies[-1] >= LEARNED:
            break
    chosen = rungs[accuracies.index(max(accuracies))]
    tried = [
        Attempt(rung.name, rung.base, rung.changes, accuracy, chosen=rung is chosen)
        for rung, accuracy in zip(rungs, accuracies, strict=False)
    ]
    return chosen, tried


def _validation_accuracy(record: RunRecord) -> float:
    if record["diverged_at"] is not None:
        return 0.0
    # A task with a handful of inputs may have none to spare. The test set is never looked at.
    score = record["scores"].get("validation", record["curve"][-1])
    return float(score["accuracy"])


def _compiled_shape(task: Task | PromptTask) -> tuple[int, int]:
    """How many layers attend in the compiled model, and the most heads that one of them has."""
    try:
        with warnings.catch_warnings(action="ignore", category=RaspAnchorWarning):  # of a model that we drop
            circuit = task.compile(layout="compact").circuit
    except RaspAnchorError:  # a program need not compile to give labels
        return RECIPES["standard"].layers, RECIPES["standard"].heads
    assert circuit
    heads_by_layer = Counter(head.layer for head in circuit.heads)
    layers = min(max(len(heads_by_layer), 1), _MOST_LAYERS)
    needed = max(heads_by_layer.values(), default=1)
    heads = next((count for count in _HEAD_COUNTS if count >= needed), _HEAD_COUNTS[-1])
    return layers, heads
