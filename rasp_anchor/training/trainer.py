"""`train`: from a task, a recipe and a seed to a `Model`."""

import hashlib
import json
import math
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.architecture import Architecture, Array
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout
from rasp_anchor.tasks.examples import PAD, Examples
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import RECIPES, Recipe, find_recipe
from rasp_anchor.tasks.sampled_data import HELD_OUT
from rasp_anchor.tasks.scoring import Score, score, score_model
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData, training_data, with_room_to_generalise
from rasp_anchor.training.feed import CHUNK, Feed, PackedBatch, pack
from rasp_anchor.training.following import FollowedProgram, expression_to_follow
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
    """What `train` returns."""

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
        """The run as JSON, without its weights."""
        record = {
            "seed": self.seed,
            "status": "finished" if self.diverged is None else "diverged",
            "diverged_at": self.diverged,
            "test_accuracy": self.test_accuracy,
            "scores": {name: asdict(result) for name, result in self.scores.items()},
            "parameters": sum(array.size for array in self.weights.values()),
            "seconds": round(self.seconds, 2),
            "curve": self.curve,
        }
        if self.model and "follows" in self.model.info:
            record["follows"] = self.model.info["follows"]
        return record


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
    """
    return Training(task, recipe, seed, split, checkpoints, start, follow).run(resume, progress)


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
        self._followed: FollowedProgram | None = None
        if follow is not None:
            self._followed = self._to_follow(task, follow)
        self.checkpoints: list[int] = sorted(set(map(int, checkpoints)))
        for step in self.checkpoints:
            if not 0 <= step <= self.recipe.steps:
                raise RaspAnchorError(f"There is no step {step}. Keep checkpoints to 0..{self.recipe.steps}.")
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

    def _to_follow(self, task: Task | PromptTask | TrainingData, follow: Any) -> FollowedProgram:
        if not isinstance(task, Task):
            raise RaspAnchorError(
                "Following a program needs an ra.Task, and this is not one. Leave out `follow`."
            )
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
            "data": self.data.fingerprint,
            "seed": self.seed,
            **asdict(self.recipe),
            "checkpoints": self.checkpoints,
            "start": [zlib.crc32(weights[name].tobytes()) for name in sorted(weights)],
        }
        if self._followed:
            settings["follow"] = self._followed.fingerprint
        return settings

    @property
    def key(self) -> str:
        """A short hash of the settings, which names the run's files."""
        return hashlib.sha256(json.dumps(self.settings).encode()).hexdigest()[:12]

    def run(self, resume: FilePath | None = None, progress: str | None = None) -> Run:
        from rasp_anchor.training.loop import loop_for

        self._loop = loop_for(
            self.recipe, self.architecture, len(self.data.vocabulary), len(self.data.outputs)
        )
        if resume is not None and Path(resume).exists():
            saved = load_snapshot(resume, self.settings)
        else:
            saved = self._first_snapshot()
        now = saved
        saved_at = time.monotonic()
        try:
            with progress_bar(progress, self.recipe.steps) as show:
                show(now.step, "")
                for now in self._stretches(saved):
                    show(now.step, f"loss {now.losses[-10:].mean():.3f}")
                    if resume is not None and time.monotonic() - saved_at > SAVE_EVERY:
                        save_snapshot(resume, now, self.settings)
                        saved = now
                        saved_at = time.monotonic()
        finally:  # after Ctrl-C too
            if resume is not None and now is not saved:
                save_snapshot(resume, now, self.settings)
        return self._result(now)

    def _first_snapshot(self) -> Snapshot:
        weights = initial_weights(self._loop.shapes, self.recipe, self.seed)
        if self.start is not None:
            weights = self._weights_of(self.start, fresh=weights)
        weights, moments = self._loop.start(weights)
        kept = {0: weights} if 0 in self.checkpoints else {}
        return Snapshot(weights, moments, checkpoints=kept)

    def _weights_of(self, start: Model, fresh: Mapping[str, Array]) -> dict[str, Array]:
        """The weights of the model to go on from. If it has other outputs, its last layer is drawn afresh."""
        weights = start.weights
        if start.readout.values != self.data.outputs:
            weights |= {name: fresh[name] for name in ("W_U", "b_U")}
        shapes = {name: array.shape for name, array in weights.items()}
        given = {"vocabulary": start.vocab, **asdict(start.architecture), **shapes}
        needed = {"vocabulary": self.data.vocabulary.tokens, **asdict(self.architecture), **self._loop.shapes}
        for name in needed | given:
            if needed.get(name) != given.get(name):
                raise RaspAnchorError(
                    f"The model to start from has {name} {given.get(name)}, but this run needs "
                    f"{needed.get(name)}. Use the vocabulary and the recipe that the model was trained with."
                )
        return weights

    def _stretches(self, now: Snapshot) -> Iterator[Snapshot]:
        """The run at each step where it must stop: for new data, a point of the curve or a checkpoint."""
        steps = self.recipe.steps
        feed = Feed(self.data, self.recipe, self.seed, self._followed)
        curve_steps = {math.ceil(steps * (point + 1) / _CURVE_POINTS) for point in range(_CURVE_POINTS)}
        stops = sorted({*range(0, steps, CHUNK), *curve_steps, *self.checkpoints})
        began = time.process_time() - now.seconds  # as if the run had never been stopped
        chunk = None
        for stop in stops:
            if stop <= now.step or not now.is_finite:
                continue
            if chunk is None or now.step % CHUNK == 0:
                chunk = feed.chunk(now.step // CHUNK)
            now = self._advanced(now, chunk, stop)
            if stop in curve_steps and now.is_finite:
                now = replace(now, curve=(*now.curve, self._curve_point(now)))
            if stop in self.checkpoints and now.is_finite:
                now = replace(now, checkpoints=now.checkpoints | {stop: now.weights})
            now = replace(now, seconds=time.process_time() - began)
            yield now

    def _advanced(self, now: Snapshot, chunk: PackedBatch, stop: int) -> Snapshot:
        """The run at step `stop`, which lies in the same chunk."""
        if self.recipe.network == "mlp" and chunk.targets.shape[-1] > 1:
            raise RaspAnchorError("The MLP baseline gives one answer an input. Use another network.")
        chunk_start = now.step - now.step % CHUNK
        rates = learning_rates(self.recipe, chunk_start + np.arange(float(CHUNK)))
        (weights, moments), history = self._loop.advance(
            (now.weights, now.moments), chunk, rates, self.recipe, now.step - chunk_start, stop - chunk_start
        )
        return replace(now, weights=weights, moments=moments, history=np.concatenate([now.history, history]))

    def _curve_point(self, now: Snapshot) -> dict[str, float]:
        """The mean training loss and accuracy since the last point, and the accuracy on part of each test."""
        since = int(now.curve[-1]["step"]) if now.curve else 0
        loss, accuracy = now.history[since:].mean(axis=0, dtype=float).tolist()
        point = {"step": now.step, "loss": loss, "accuracy": accuracy}
        for name, examples in self.data.tests.items():
            try:
                point[f"{name}_accuracy"] = self._score(now.weights, examples[:_CURVE_EXAMPLES]).accuracy
            except RaspAnchorError:  # the logits overflow, so there is no answer; the run is diverging
                point[f"{name}_accuracy"] = 0.0
        return point

    def _score(self, weights: Mapping[str, Array], examples: Examples) -> Score:
        def predict(some: Examples) -> Array:
            packed = pack(some, self.recipe.bos)
            logits: Array = self._loop.predict(weights, packed)[packed.targets != PAD]
            return logits

        with np.errstate(all="ignore"):  # the weights may be on their way to diverging
            if self.recipe.network == "transformer":
                return score_model(self._model(weights, 0), examples, self.data.accuracy_rule)
            return score(predict, self.data.outputs, examples, self.data.accuracy_rule)

    def _model(self, weights: Mapping[str, Array], step: int) -> Model:
        info = {"task": self.data.name, "recipe": asdict(self.recipe), "seed": self.seed, "step": step}
        architecture = self.architecture
        if self.data.counted:  # without IDs, a model counts from 0
            architecture = replace(architecture, position_ids=())
        return Model(weights, architecture, self.data.vocabulary, Readout(self.data.outputs), info=info)

    def _diverged_at(self, end: Snapshot) -> int | None:
        """The first step whose loss was over the ceiling, if the run did not come back from there."""
        guessing_loss = math.log(len(self.data.outputs) + 1)
        ceiling = _BLOWN_UP * max(end.losses[0], guessing_loss)
        if end.is_finite and end.curve[-1]["loss"] <= ceiling:
            return None
        too_high = np.flatnonzero(~(end.losses <= ceiling))  # NaN too
        return int(too_high[0]) + 1 if len(too_high) else end.step

    def _result(self, end: Snapshot) -> Run:
        diverged = self._diverged_at(end)
        tests = self.data.tests if diverged is None else {}
        model = None
        if diverged is None and self.recipe.network == "transformer":
            model = self._model(end.weights, end.step)
        if model and self._followed:
            model.info["follows"] = self._followed.circuit(model, self.data.tests["test"])
        return Run(
            recipe=self.recipe,
            seed=self.seed,
            model=model,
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
