"""Taking runs from their first step, or their saved state, to their last: one alone, or seeds together."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout, SetReadout
from rasp_anchor.tasks.answers import read_as
from rasp_anchor.tasks.examples import PAD, Examples
from rasp_anchor.tasks.scoring import Score, score, score_model
from rasp_anchor.training.feed import CHUNK, Feed, PackedBatch, pack
from rasp_anchor.training.initial import initial_weights, learning_rates
from rasp_anchor.training.progress import progress_bar
from rasp_anchor.training.resume import FilePath, Snapshot, load_snapshot, save_snapshot, warn_of_doubt
from rasp_anchor.training.run import Run
from rasp_anchor.training.trend import trend_of

if TYPE_CHECKING:
    from rasp_anchor.training.trainer import Training

SAVE_EVERY = 20.0  # seconds
_CURVE_POINTS = 20
_CURVE_EXAMPLES = 200
_BLOWN_UP = 10  # a run that ends at this many times its first loss has diverged, though it is finite


class ActiveRun:
    """A run under way. `now` is how far it has come, and `resume` is the file for that state."""

    def __init__(self, training: "Training", resume: FilePath | None) -> None:
        from rasp_anchor.training.loop import loop_for

        self.training = training
        self.recipe = training.recipe
        self._data = training.data
        self._resume = resume
        self._feed = Feed(self._data, self.recipe, training.seed, training.followed)
        self._chunks: dict[int, PackedBatch] = {}
        sizes = len(self._data.vocabulary), len(self._data.outputs)
        self.loop = loop_for(self.recipe, training.architecture, *sizes, self._data.readout)
        kind = SetReadout if self._data.readout == "set" else Readout
        self._readout = kind(self._data.outputs)
        steps = self.recipe.steps
        self._curve_steps = {math.ceil(steps * (point + 1) / _CURVE_POINTS) for point in range(_CURVE_POINTS)}
        stored = None
        if resume is not None and Path(resume).exists():
            stored = load_snapshot(resume, training.settings)
            if stored is None:
                warn_of_doubt(resume)
        self.now = stored or self._first_snapshot()
        self._saved = self.now

    @property
    def stops(self) -> list[int]:
        """The steps at which the run must stop: for new data, a point of the curve or a checkpoint."""
        return sorted({*range(0, self.recipe.steps, CHUNK), *self._curve_steps, *self.training.checkpoints})

    def chunk(self) -> PackedBatch:
        """The batches that the next step is among."""
        number = self.now.step // CHUNK
        if number not in self._chunks:
            self._chunks = {number: self._feed.chunk(number)}
        if self.recipe.network == "mlp" and self._chunks[number].targets.shape[-1] > 1:
            raise RaspAnchorError("The MLP baseline gives one answer an input. Use another network.")
        return self._chunks[number]

    def reach(self, weights: dict[str, Array], moments: list[Array], history: Array) -> None:
        """Move on by the steps of `history`. `now` changes once, so that Ctrl-C finds it whole."""
        whole_history = np.concatenate([self.now.history, history])
        now = replace(self.now, weights=weights, moments=moments, history=whole_history)
        if now.step in self._curve_steps and now.is_finite:
            now = replace(now, curve=(*now.curve, self._curve_point(now)))
        if now.step in self.training.checkpoints and now.is_finite:
            now = replace(now, checkpoints=now.checkpoints | {now.step: now.weights})
        self.now = now

    def save(self) -> None:
        if self._resume is not None and self.now is not self._saved:
            save_snapshot(self._resume, self.now, self.training.settings)
            self._saved = self.now

    def result(self) -> Run:
        end = self.now
        diverged = self._diverged_at(end)
        tests = self._data.tests if diverged is None else {}
        model = None
        if diverged is None and self.recipe.network == "transformer":
            model = self._model(end.weights, end.step)
        if model and self.training.followed:
            model.info["follows"] = self.training.followed.circuit(model, self._data.tests["test"])
        return Run(
            recipe=self.recipe,
            seed=self.training.seed,
            model=model,
            scores={name: self._score(end.weights, examples) for name, examples in tests.items()},
            curve=list(end.curve),
            checkpoints={step: self._model(weights, step) for step, weights in end.checkpoints.items()},
            diverged=diverged,
            weights=end.weights,
            seconds=end.seconds,
            trend=trend_of(end.curve, tests["test"], self._data.accuracy_rule) if "test" in tests else None,
        )

    def _first_snapshot(self) -> Snapshot:
        weights = initial_weights(self.loop.shapes, self.recipe, self.training.seed)
        if self.training.start is not None:
            weights = self._weights_of(self.training.start, fresh=weights)
        weights, moments = self.loop.start(weights)
        kept = {0: weights} if 0 in self.training.checkpoints else {}
        return Snapshot(weights, moments, checkpoints=kept)

    def _weights_of(self, start: Model, fresh: Mapping[str, Array]) -> dict[str, Array]:
        """The weights of the model to go on from. If it has other outputs, its last layer is drawn afresh."""
        weights = start.weights
        if start.readout.values != self._data.outputs:
            weights |= {name: fresh[name] for name in ("W_U", "b_U")}
        shapes = {name: array.shape for name, array in weights.items()}
        given = {"vocabulary": start.vocab, **asdict(start.architecture), **shapes}
        architecture = asdict(self.training.architecture)
        needed = {"vocabulary": self._data.vocabulary.tokens, **architecture, **self.loop.shapes}
        for name in needed | given:
            if needed.get(name) != given.get(name):
                raise RaspAnchorError(
                    f"The model to start from has {name} {given.get(name)}, but this run needs "
                    f"{needed.get(name)}. Use the vocabulary and the recipe that the model was trained with."
                )
        for copy, original in self.loop.ties.items():
            if not np.array_equal(weights[copy], weights[original]):
                raise RaspAnchorError(
                    f"The recipe ties {copy} to {original}, but they differ in the model to start from. "
                    "Use the recipe that the model was trained with."
                )
        return weights

    def _curve_point(self, now: Snapshot) -> dict[str, float]:
        """The mean training loss and accuracy since the last point, and the accuracy on part of each test."""
        since = int(now.curve[-1]["step"]) if now.curve else 0
        loss, accuracy = now.history[since:].mean(axis=0, dtype=float).tolist()
        point = {"step": now.step, "loss": loss, "accuracy": accuracy}
        for name, examples in self._data.tests.items():
            try:
                point[f"{name}_accuracy"] = self._score(now.weights, examples[:_CURVE_EXAMPLES]).accuracy
            except RaspAnchorError:  # the logits overflow, so there is no answer; the run is diverging
                point[f"{name}_accuracy"] = 0.0
        return point

    def _score(self, weights: Mapping[str, Array], examples: Examples) -> Score:
        def predict(some: Examples) -> Array:
            packed = pack(some, self.recipe.bos)
            logits: Array = self.loop.predict(weights, packed)[packed.targets != PAD]
            return logits

        with np.errstate(all="ignore"):  # the weights may be on their way to diverging
            if self.recipe.network == "transformer":
                model = read_as(self._model(weights, 0), self._data.readout, self._data.candidates)
                return score_model(model, examples, self._data.accuracy_rule)
            return score(predict, self._readout, examples, self._data.accuracy_rule)

    def _model(self, weights: Mapping[str, Array], step: int) -> Model:
        recipe = asdict(self.recipe)
        info = {"task": self._data.name, "recipe": recipe, "seed": self.training.seed, "step": step}
        architecture = self.training.architecture
        if self._data.counted:  # without IDs, a model counts from 0
            architecture = replace(architecture, position_ids=())
        return Model(weights, architecture, self._data.vocabulary, self._readout, info=info)

    def _diverged_at(self, end: Snapshot) -> int | None:
        """The first step whose loss was over the ceiling, if the run did not come back from there."""
        guessing_loss = math.log(len(self._data.outputs) + 1)
        ceiling = _BLOWN_UP * max(end.losses[0], guessing_loss)
        if end.is_finite and end.curve[-1]["loss"] <= ceiling:
            return None
        too_high = np.flatnonzero(~(end.losses <= ceiling))  # NaN too
        return int(too_high[0]) + 1 if len(too_high) else end.step


def finish(runs: Sequence[ActiveRun], progress: str | None) -> None:
    """Train to the last step, saving on the way. The runs differ only in their seeds and first weights."""
    saved_at = time.monotonic()
    try:
        with progress_bar(progress, runs[0].recipe.steps) as show:
            show(min(run.now.step for run in runs), "")
            for stop in runs[0].stops:
                # Runs that were saved at different steps join in as the others reach them.
                behind = [run for run in runs if run.now.step < stop and run.now.is_finite]
                if not behind:
                    continue
                _advance(behind, stop)
                show(stop, f"loss {np.mean([run.now.losses[-10:] for run in behind]):.3f}")
                if time.monotonic() - saved_at > SAVE_EVERY:
                    for run in runs:
                        run.save()
                    saved_at = time.monotonic()
    finally:  # after Ctrl-C too
        for run in runs:
            run.save()


def _advance(runs: Sequence[ActiveRun], stop: int) -> None:
    """Take runs that are at one step to `stop`, which lies in the same chunk."""
    began = time.process_time()
    recipe = runs[0].recipe
    chunk_number, first = divmod(runs[0].now.step, CHUNK)
    chunk_start = chunk_number * CHUNK
    rates = learning_rates(recipe, chunk_start + np.arange(float(CHUNK)))

    by_shape = defaultdict(list)
    for run in runs:
        by_shape[run.chunk().shape].append(run)
    for alike in by_shape.values():
        states = [(run.now.weights, run.now.moments) for run in alike]
        chunks = [run.chunk() for run in alike]
        advanced = runs[0].loop.advance(states, chunks, rates, recipe, first, stop - chunk_start)
        for run, ((weights, moments), history) in zip(alike, advanced, strict=True):
            run.reach(weights, moments, history)

    seconds_each = (time.process_time() - began) / len(runs)
    for run in runs:
        run.now = replace(run.now, seconds=run.now.seconds + seconds_each)
