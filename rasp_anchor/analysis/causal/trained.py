"""Training the models of a comparison, and keeping them so that an interrupted one goes on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.model.model import Model, load
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe, find_recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.folders import MODEL, RunRecord, run_folder
from rasp_anchor.training.plan import run_name
from rasp_anchor.training.trainer import Training

Recipes = str | Recipe | Sequence[str] | Mapping[str, Recipe]
_SEEDS = 5
_CHECKPOINTS = 12


@dataclass(frozen=True)
class TrainedModel:
    model: Model | None  # None if training diverged
    checkpoints: dict[int, Model]
    record: RunRecord
    file: Path | None = None  # of the model, if it is kept


def choose_recipes(task: Task | PromptTask, recipes: Recipes | None) -> dict[str, Recipe]:
    if isinstance(recipes, Recipe):
        recipes = {"custom": recipes}
    if recipes is None:
        recipes = [name for name, own in task.recipes.items() if own.network == "transformer"] or ["standard"]
    if not isinstance(recipes, Mapping):
        names = [recipes] if isinstance(recipes, str) else recipes
        recipes = {name: find_recipe(task, name) if isinstance(name, str) else name for name in names}
    if not recipes or not all(isinstance(n, str) and isinstance(r, Recipe) for n, r in recipes.items()):
        raise RaspAnchorError('Give `recipes` as names, or as a dict: {"wide": ra.Recipe(width=64)}.')
    for name, recipe in recipes.items():
        if recipe.network != "transformer":
            raise RaspAnchorError(
                f"The recipe {name!r} trains an {recipe.network.upper()}, which has no heads to compare. "
                "Use `train` for its accuracy."
            )
    return dict(recipes)


def choose_seeds(seeds: int | Iterable[int] | None) -> list[int]:
    numbers: Sequence[int] = ()
    if seeds is None or isinstance(seeds, int):
        numbers = range(_SEEDS if seeds is None else seeds)
    elif isinstance(seeds, Iterable):
        numbers = list(seeds)
    if not numbers or not all(isinstance(seed, Integral) and seed >= 0 for seed in numbers):
        raise RaspAnchorError(f"seeds is {seeds!r}. Give how many to train, 1 or more.")
    return list(dict.fromkeys(map(int, numbers)))


def train_with_checkpoints(
    task: Task | PromptTask,
    name: str,
    recipe: Recipe,
    seed: int,
    split: str | None,
    progress: bool,
    keep: Path | None,
) -> TrainedModel:
    """`name` is the recipe's. Under `keep`, the run has a folder as `train` writes it."""
    label = f"{name}, seed {seed}" if progress else None
    # Heads form early, so the checkpoints crowd towards the start.
    steps = {round(recipe.steps * (point / _CHECKPOINTS) ** 2) for point in range(_CHECKPOINTS + 1)}
    training = Training(task, recipe, seed, split, steps)
    if keep is None:
        run = training.run(None, label)
        return TrainedModel(run.model, run.checkpoints, run.record())

    folder = keep / run_name(training, name)
    files = {step: folder / "checkpoints" / f"step-{step}.safetensors" for step in training.checkpoints}
    with run_folder(folder, training.settings) as claimed:
        record = claimed.finished()
        if record and not record["has_model"]:
            return TrainedModel(None, {}, record)
        if record and (checkpoints := _whole(files)):
            return TrainedModel(load(folder / MODEL), checkpoints, record, folder / MODEL)
        run = training.run(claimed.state, label)
        for step, checkpoint in run.checkpoints.items():
            checkpoint.save(files[step])
        claimed.store(run, task.name, {})
    return TrainedModel(run.model, run.checkpoints, run.record(), folder / MODEL)


def _whole(files: Mapping[int, Path]) -> dict[int, Model]:
    """Every checkpoint, or none if any is missing or damaged: the run is then trained again."""
    try:
        return {step: load(file) for step, file in files.items()}
    except RaspAnchorError:
        return {}
