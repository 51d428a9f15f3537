"""A sweep file, read into the runs that it asks for."""

import itertools
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.catalogue import load_for_data, program_file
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
    source_text: bytes | None  # of that file, when the sweep began
    parameters: dict[str, Any]
    split: str | None
    recipe: Recipe
    seed: int
    task_label: str
    recipe_label: str
    varied: dict[str, Any]  # the settings that the sweep gives several values
    settings: dict[str, Any]
    name: str  # of its folder; it ends with a hash of the settings

    def task(self) -> Task | PromptTask:
        return load_trainable(self.source, self.parameters)

    def training(self) -> Training:
        training = Training(self.task(), self.recipe, self.seed, self.split)
        if _text_of(self.source) != self.source_text and training.settings != self.settings:
            raise RaspAnchorError(
                f"{self.source} is not what it was when the command began. Leave it alone during a sweep."
            )
        return training


def _text_of(source: str) -> bytes | None:
    file = program_file(source)
    return Path(file).read_bytes() if file else None


def load_trainable(name: str, parameters: Mapping[str, Any]) -> Task | PromptTask:
    program = load_for_data(name, **parameters)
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
    _check_distinct(jobs, path)
    return jobs


def _check_distinct(jobs: Iterable[Job], path: Path) -> None:
    """Two runs that the table would list alike could not be told apart."""
    seen = set()
    for job in jobs:
        listed_as = (job.task_label, job.recipe_label, job.seed, *job.varied.values())
        if listed_as in seen:
            raise RaspAnchorError(
                f"{path} asks twice for {job.task_label}, {job.recipe_label}, seed {job.seed}. "
                "Remove the repeated task, recipe, seed or value, or give the recipes different names."
            )
        seen.add(listed_as)


def _jobs(file: dict[str, Any], folder: Path) -> Iterator[Job]:
    _only("key", file, ("tasks", "recipes", "seeds", "set"))
    if "tasks" not in file:
        raise RaspAnchorError(f"The key `tasks` is missing. Add, above any [table]: {_EXAMPLE}")
    shared = _table("set", file.get("set", {}))
    if misplaced := {"tasks", "recipes", "seeds"} & set(shared):
        raise RaspAnchorError(f"`{min(misplaced)}` stands under [set]. Move it above that line.")
    seeds = _seeds(file.get("seeds", 1))

    for entry in _named("tasks", file["tasks"]):
        _only("key of a task:", entry, ("name", "split", "parameters"))
        source = str(folder / entry["name"]) if program_file(entry["name"]) else entry["name"]
        parameters = _parameters(entry)
        split = _text(entry, "split")
        task = load_trainable(source, parameters)
        first_recipe = next(iter(recipes_of(task)))
        for recipe_entry in _named("recipes", file.get("recipes", first_recipe)):
            variants = _variants(task, recipe_entry, shared)
            for (recipe, varied), seed in itertools.product(variants, seeds):
                training = Training(task, recipe, seed, split)
                yield Job(
                    source=source,
                    source_text=_text_of(source),
                    parameters=parameters,
                    split=split,
                    recipe=recipe,
                    seed=seed,
                    task_label=_task_label(entry["name"], parameters, split),
                    recipe_label=recipe_entry["name"],
                    varied=varied,
                    settings=training.settings,
                    name=run_name(training, recipe_entry["name"]),
                )


def _variants(
    task: Task | PromptTask, entry: Mapping[str, Any], shared: Mapping[str, Any]
) -> Iterator[tuple[Recipe, dict[str, Any]]]:
    """One entry of `recipes` under each combination of the lists in [set], with that combination."""
    own = {key: value for key, value in entry.items() if key not in ("name", "base")}
    axes = {name: _listed(name, values) for name, values in shared.items() if isinstance(values, list)}
    if clash := set(own) & set(axes):
        raise RaspAnchorError(
            f"The recipe {entry['name']!r} fixes {min(clash)}, which [set] varies. Keep one."
        )
    base = _text(entry, "base") or None
    # A new name with settings of its own starts from the task's first recipe. A name alone must exist.
    if base is None and (entry["name"] in recipes_of(task) or not own):
        base = entry["name"]
    for values in itertools.product(*axes.values()):
        combination = dict(zip(axes, values, strict=True))
        recipe = find_recipe(task, base, **{**shared, **combination, **own})
        yield recipe, {name: getattr(recipe, name) for name in axes}


def _parameters(entry: Mapping[str, Any]) -> dict[str, Any]:
    given = _table("parameters", entry.get("parameters", {}))
    return {name.replace("-", "_"): _tuples(value) for name, value in given.items()}


def _task_label(name: str, parameters: Mapping[str, Any], split: str | None) -> str:
    notes = [f"{parameter}={value}" for parameter, value in parameters.items()]
    if split:
        notes.append(split)
    return f"{name} ({', '.join(notes)})" if notes else name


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
    are_seeds = isinstance(seeds, list) and all(type(seed) is int and seed >= 0 for seed in seeds)
    if not are_seeds or not seeds:
        raise RaspAnchorError(f"`seeds` is {value!r}. Give a count, as in 3, or a list, as in [0, 1, 2].")
    return list(seeds)


def _tuples(value: Any) -> Any:
    """TOML's arrays as tuples, which is what --param gives."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
