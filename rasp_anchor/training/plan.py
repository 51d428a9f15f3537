"""A sweep file, read into the runs that it asks for."""

import itertools
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.catalogue import load_program
from rasp_anchor.files.reading import read_text
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe, find_recipe, recipes_of
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.trainer import Training

_EXAMPLE = 'tasks = ["identity"]'


@dataclass(frozen=True)
class Job:
    """One run of a sweep, in a form that can be sent to another process."""

    source: str  # a catalogue name, or a file by its whole path
    parameters: dict[str, Any]
    split: str | None
    recipe: Recipe
    seed: int
    task_label: str
    recipe_label: str
    varied: dict[str, Any]  # the settings that the sweep gives several values
    settings: dict[str, Any]
    name: str  # of its folder; it ends with a hash of the settings

    def training(self) -> Training:
        training = Training(load_trainable(self.source, self.parameters), self.recipe, self.seed, self.split)
        if training.settings != self.settings:
            raise RaspAnchorError(
                f"{self.source} is not what it was when the sweep was read. Leave its file alone during a "
                "sweep, draw only from `rng`, and give every worker the same release."
            )
        return training


def load_trainable(name: str, parameters: Mapping[str, Any]) -> Task | PromptTask:
    program = load_program(name, **parameters)
    if not isinstance(program, Task | PromptTask):
        raise RaspAnchorError(
            f"{name} has no sampler, so it has no data. Make it an ra.Task(..., sampler=...)."
        )
    return program


def run_name(training: Training, recipe_label: str) -> str:
    words = re.sub(r"[^\w-]+", "-", f"{training.data.name[:40]}-{recipe_label[:40]}")
    return f"{words}-{training.seed}-{training.key}"


def read_plan(path: Path) -> list[Job]:
    """Every run is checked here, so a mistake anywhere in the file stops the sweep before it starts."""
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        jobs = list(_jobs(tomllib.loads(text), path.resolve().parent))
    except tomllib.TOMLDecodeError as error:
        raise RaspAnchorError(
            f"{path} is not valid TOML: {error}. Use straight quotes and square brackets: {_EXAMPLE}"
        ) from error
    except RaspAnchorError as error:
        raise RaspAnchorError(f"{path}: {error}") from error
    names: dict[tuple[Any, ...], Job] = {}
    for job in jobs:
        if (
            names.setdefault((job.task_label, job.recipe_label, job.seed, *job.varied.values()), job)
            is not job
        ):
            raise RaspAnchorError(
                f"{path} asks twice for {job.task_label}, {job.recipe_label}, seed {job.seed}. "
                "Remove the repeated task, recipe, seed or value, or give the recipes different names."
            )
    return jobs


def _jobs(file: dict[str, Any], folder: Path) -> Iterator[Job]:
    _only("key", file, ("tasks", "recipes", "seeds", "set"))
    if "tasks" not in file:
        raise RaspAnchorError(f"The key `tasks` is missing. Add, above any [table]: {_EXAMPLE}")
    changes = _table("set", file.get("set", {}))
    if misplaced := {"tasks", "recipes", "seeds"} & set(changes):
        raise RaspAnchorError(f"`{min(misplaced)}` stands under [set]. Move it above that line.")
    axes = {name: _listed(name, values) for name, values in changes.items() if isinstance(values, list)}
    grid = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    seeds = _seeds(file.get("seeds", 1))
    for entry in _named("tasks", file["tasks"]):
        _only("key of a task:", entry, ("name", "split", "parameters"))
        source = str(folder / entry["name"]) if re.search(r"\.py(:|$)", entry["name"]) else entry["name"]
        parameters = {
            name.replace("-", "_"): _tuples(value)
            for name, value in _table("parameters", entry.get("parameters", {})).items()
        }
        task, split = load_trainable(source, parameters), _text(entry, "split")
        notes = [*(f"{name}={value}" for name, value in parameters.items()), *([split] if split else [])]
        label = entry["name"] + (f" ({', '.join(notes)})" if notes else "")
        for own in _named("recipes", file.get("recipes", next(iter(recipes_of(task))))):
            name, base = own["name"], _text(own, "base")
            settings = {key: value for key, value in own.items() if key not in ("name", "base")}
            if clash := set(settings) & set(axes):
                raise RaspAnchorError(
                    f"The recipe {name!r} fixes {min(clash)}, which [set] varies. Keep one."
                )
            base = base or (name if name in recipes_of(task) or not settings else None)
            for varied, seed in itertools.product(grid, seeds):
                training = Training(task, find_recipe(task, base, **changes | varied | settings), seed, split)
                values = {key: getattr(training.recipe, key) for key in varied}
                yield Job(
                    *(source, parameters, split, training.recipe, seed, label, name, values),
                    *(training.settings, run_name(training, name)),
                )


def _only(kind: str, table: Mapping[str, Any], known: Iterable[str]) -> None:
    for key in table:
        if key not in known:
            raise unknown(kind, key, known)


def _table(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise RaspAnchorError(f"`{key}` is {value!r}. Give a table: {key} = {{ NAME = VALUE }}")
    return value


def _text(table: Mapping[str, Any], key: str) -> str | None:
    if not isinstance(value := table.get(key), str | None):
        raise RaspAnchorError(f"`{key}` is {value!r}. Give a name in quotes.")
    return value


def _listed(key: str, value: Any) -> list[Any]:
    if value == []:
        raise RaspAnchorError(f"`{key}` is empty, which leaves no runs. List at least one.")
    return value if isinstance(value, list) else [value]


def _named(key: str, value: Any) -> list[dict[str, Any]]:
    entries = [{"name": entry} if isinstance(entry, str) else entry for entry in _listed(key, value)]
    for entry in entries:
        if not isinstance(entry, dict) or not _text(entry, "name"):
            raise RaspAnchorError(f'`{key}` holds {entry!r}. List names, or tables like {{ name = "..." }}.')
    return entries


def _seeds(value: Any) -> list[int]:
    seeds = list(range(value)) if type(value) is int else value
    if not isinstance(seeds, list) or not seeds or any(type(seed) is not int or seed < 0 for seed in seeds):
        raise RaspAnchorError(f"`seeds` is {value!r}. Give a count, as in 3, or a list, as in [0, 1, 2].")
    return seeds


def _tuples(value: Any) -> Any:
    """TOML's arrays as tuples, which is what --param gives."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
