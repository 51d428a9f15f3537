"""`train`: from a task, a recipe and a seed to a `Model`."""

import hashlib
import json
import math
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.model.architecture import Architecture, Array
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout
from rasp_anchor.tasks.examples import PAD, Examples
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import RECIPES, Recipe, find_recipe
from rasp_anchor.tasks.scoring import Score, score, score_model
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData, training_data, with_room_to_generalise
from rasp_anchor.training.feed import CHUNK, Feed, pack
from rasp_anchor.training.initial import initial_weights, learning_rates
from rasp_anchor.training.progress import progress_bar
from rasp_anchor.training.resume import FilePath, Snapshot, load_snapshot, save_snapshot

TRAINER_VERSION = 2  # raise it when the same settings come to mean another run, so that none is reused
SAVE_EVERY = 20.0  # seconds
_CURVE_POINTS = 20
_CURVE_EXAMPLES = 200
_BLOWN_UP = 10  # a run that ends at this many times its first loss has diverged, though it is finite


@dataclass(frozen=True, eq=False)
class Run:
    recipe: Recipe
    seed: int
    model: Model | None  # None for the baselines, which are not transformers, and after divergence
    weights: dict[str, Array]  # a baseline's too
    scores: dict[str, Score]  # by test set; empty after divergence
    curve: list[dict[str, float]]  # step, loss, accuracy, and NAME_accuracy for each test set
    checkpoints: dict[int, Model]
    diverged: int | None  # the step at which the loss blew up
    seconds: float  # of CPU

    @property
    def test_accuracy(self) -> float | None:
        return self.scores["test"].accuracy if "test" in self.scores else None

    def record(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "status": "finished" if self.diverged is None else "diverged",
            "diverged_at": self.diverged,
            "test_accuracy": self.test_accuracy,
            "scores": {name: asdict(result) for name, result in self.scores.items()},
            "parameters": sum(array.size for array in self.weights.values()),
            "seconds": round(self.seconds, 2),
            "curve": self.curve,
        }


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
) -> Run:
    """Train one network. The same arguments give the same weights.

    `checkpoints` are steps at which to keep a model. `start` is a model to go on from. `resume` is a file
    that holds the run's state: a call that finds it goes on from there. `progress` labels a progress bar.
    """
    return Training(task, recipe, seed, split, checkpoints, start).run(resume, progress)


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
        self.checkpoints: list[int] = sorted(set(map(int, checkpoints)))
        if outside := [step for step in self.checkpoints if not 0 <= step <= self.recipe.steps]:
            raise RaspAnchorError(
                f"There is no step {outside[0]}. Keep checkpoints to 0..{self.recipe.steps}."
            )
        if self.recipe.network != "transformer" and (self.checkpoints or start):
            raise RaspAnchorError("A baseline is not a Model. Leave out `checkpoints` and `start`.")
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

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the result, as flat JSON."""
        weights = self.start.weights if self.start else {}
        return {
            "trainer": TRAINER_VERSION,
            "task": self.data.name,
            "data": self.data.fingerprint,
            "seed": self.seed,
            **asdict(self.recipe),
            "checkpoints": self.checkpoints,
            "start": [zlib.crc32(weights[name].tobytes()) for name in sorted(weights)],
        }

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.settings).encode()).hexdigest()[:12]

    def run(self, resume: FilePath | None = None, progress: str | None = None) -> Run:
        from rasp_anchor.training.engine import engine_for

        self._engine = engine_for(
            self.recipe, self.architecture, len(self.data.vocabulary), len(self.data.outputs)
        )
        if resume is not None and Path(resume).exists():
            now = saved = load_snapshot(resume, self.settings)
        else:
            weights, moments = self._engine.start(self._first_weights())
            now = saved = Snapshot(
                weights, moments, checkpoints={0: weights} if 0 in self.checkpoints else {}
            )
        saved_at = time.monotonic()
        try:
            with progress_bar(progress, self.recipe.steps) as show:
                show(now.step, "")
                for now in self._stretches(saved):
                    show(now.step, f"loss {now.history[-10:, 0].mean():.3f}")
                    if resume is not None and time.monotonic() - saved_at > SAVE_EVERY:
                        save_snapshot(resume, now, self.settings)
                        saved, saved_at = now, time.monotonic()
        finally:  # after Ctrl-C too
            if resume is not None and now is not saved:
                save_snapshot(resume, now, self.settings)
        return self._result(now)

    def _first_weights(self) -> dict[str, Array]:
        weights = initial_weights(self._engine.shapes, self.recipe, self.seed)
        if self.start is None:
            return weights
        given = self.start.weights
        if self.start.readout.values != self.data.outputs:
            given |= {name: weights[name] for name in ("W_U", "b_U")}
        ours = {
            "vocabulary": self.data.vocabulary.tokens,
            **asdict(self.architecture),
            **self._engine.shapes,
        }
        theirs = {"vocabulary": self.start.vocab, **asdict(self.start.architecture)}
        theirs |= {name: array.shape for name, array in given.items()}
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                raise RaspAnchorError(
                    f"The model to start from has {name} {theirs.get(name)}, but this run needs "
                    f"{ours.get(name)}. Use the vocabulary and the recipe that the model was trained with."
                )
        return given

    def _stretches(self, now: Snapshot) -> Iterator[Snapshot]:
        """The run at each step where it must stop: for new data, a point of the curve or a checkpoint."""
        steps, feed = self.recipe.steps, Feed(self.data, self.recipe, self.seed)
        points = {math.ceil(steps * (point + 1) / _CURVE_POINTS) for point in range(_CURVE_POINTS)}
        stops = sorted({*range(0, steps, CHUNK), *points, *self.checkpoints})
        clock, chunk = time.process_time() - now.seconds, None
        for stop in stops:
            if stop <= now.step or not _finite(now):
                continue
            number, first = divmod(now.step, CHUNK)
            chunk = feed.chunk(number) if chunk is None or not first else chunk
            if self.recipe.network == "mlp" and chunk.targets.shape[-1] > 1:
                raise RaspAnchorError("The MLP baseline gives one answer an input. Use another network.")
            rates = learning_rates(self.recipe, number * CHUNK + np.arange(float(CHUNK)))
            (weights, moments), history = self._engine.advance(
                (now.weights, now.moments), chunk, rates, self.recipe, first, stop - number * CHUNK
            )
            now = replace(
                now, weights=weights, moments=moments, history=np.concatenate([now.history, history])
            )
            if stop in points and _finite(now):
                now = replace(now, curve=(*now.curve, self._point(now)))
            if stop in self.checkpoints and _finite(now):
                now = replace(now, checkpoints=now.checkpoints | {stop: weights})
            now = replace(now, seconds=time.process_time() - clock)
            yield now

    def _point(self, now: Snapshot) -> dict[str, float]:
        since = int(now.curve[-1]["step"]) if now.curve else 0
        loss, accuracy = now.history[since:].mean(axis=0, dtype=float).tolist()
        tested = {
            f"{name}_accuracy": self._score(now.weights, examples[:_CURVE_EXAMPLES]).accuracy
            for name, examples in self.data.tests.items()
        }
        return {"step": now.step, "loss": loss, "accuracy": accuracy, **tested}

    def _score(self, weights: Mapping[str, Array], examples: Examples) -> Score:
        def predict(some: Examples) -> Array:
            packed = pack(some, self.recipe.bos)
            logits: Array = self._engine.predict(weights, packed)[packed.targets != PAD]
            return logits

        with np.errstate(all="ignore"):  # the weights may be on their way to diverging
            if self.recipe.network == "transformer":
                return score_model(self._model(weights, 0), examples, self.data.accuracy_rule)
            return score(predict, self.data.outputs, examples, self.data.accuracy_rule)

    def _model(self, weights: Mapping[str, Array], step: int) -> Model:
        info = {"task": self.data.name, "recipe": asdict(self.recipe), "seed": self.seed, "step": step}
        architecture = replace(self.architecture, position_ids=()) if self.data.counted else self.architecture
        return Model(weights, architecture, self.data.vocabulary, Readout(self.data.outputs), info=info)

    def _result(self, end: Snapshot) -> Run:
        losses, diverged = end.history[:, 0], None
        ceiling = _BLOWN_UP * max(losses[0], math.log(len(self.data.outputs) + 1))
        if not _finite(end) or end.curve[-1]["loss"] > ceiling:
            diverged = int(min(np.flatnonzero(~(losses <= ceiling)), default=end.step - 1)) + 1
        tests = self.data.tests if diverged is None else {}
        is_model = diverged is None and self.recipe.network == "transformer"
        return Run(
            recipe=self.recipe,
            seed=self.seed,
            model=self._model(end.weights, end.step) if is_model else None,
            scores={name: self._score(end.weights, examples) for name, examples in tests.items()},
            curve=list(end.curve),
            checkpoints={step: self._model(weights, step) for step, weights in end.checkpoints.items()},
            diverged=diverged,
            weights=end.weights,
            seconds=end.seconds,
        )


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


def _finite(now: Snapshot) -> bool:
    return all(np.isfinite(array).all() for array in (now.history[-CHUNK:], *now.weights.values()))
