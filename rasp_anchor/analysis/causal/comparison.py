"""`compare`: train or take models, and say which of a task's programs each one runs."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, fields, replace
from functools import cache, lru_cache
from importlib.metadata import version
from numbers import Integral, Real
from pathlib import Path

from rasp_anchor.analysis.causal.advice import Commands, next_step
from rasp_anchor.analysis.causal.description import describe, label_of
from rasp_anchor.analysis.causal.experiment import Experiment
from rasp_anchor.analysis.causal.given import Series, given_models, judge_given, suited
from rasp_anchor.analysis.causal.judge import judge
from rasp_anchor.analysis.causal.pairs import InputPairs
from rasp_anchor.analysis.causal.records import Attachments, Comparison, Judgement, Thresholds
from rasp_anchor.analysis.causal.samples import FITTED_SIZE, LARGE_MODEL, Samples, sized_for
from rasp_anchor.analysis.causal.survey import Surveyor
from rasp_anchor.analysis.causal.trained import (
    Recipes,
    TrainedModel,
    choose_recipes,
    choose_seeds,
    train_with_checkpoints,
)
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning, unknown
from rasp_anchor.files.datasets import load_data
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.folders import RunRecord
from rasp_anchor.training.ladder import climb, rungs_for
from rasp_anchor.training.plan import load_trainable
from rasp_anchor.training.run import Attempt
from rasp_anchor.training.trend import MEANINGS

SAMPLES = 300
_SHOWN = 5  # inputs that a report offers
_SAMPLE_RANGE = range(10, 20_001)


def compare(
    task: Task | PromptTask | str,
    models: Model | Mapping[str, Model] | None = None,
    *,
    recipes: Recipes | None = None,
    seeds: int | Iterable[int] | None = None,
    split: str | None = None,
    progress: bool = False,
    samples: int = SAMPLES,
    sample_seed: int = 0,
    thresholds: Mapping[str, float] | None = None,
    pairs: InputPairs = (),
    keep: str | os.PathLike[str] | None = None,
    checkpoints: Series | Mapping[str, Series] | None = None,
) -> Comparison:
    """Say of each model whether it runs the task's program, one of its rivals, or neither.

    A program holds in a model if each of its variables can be read at some heads, changing it there changes
    the answer as the program predicts, and no other head is needed. The result has a verdict for each model
    in `runs`.

    Args:
        task: A task, or its name in the catalogue.
        models: A model, or a dict of models by name. Without it, one is trained for each recipe and seed.
        recipes: Names of recipes, or a dict of `ra.Recipe`. The default is the task's own. If it has
            none, the first seed climbs a ladder of recipes, and the others take the one that it chose.
        seeds: How many seeds to train, or a list of them. The default is 0 to 4.
        split: Which inputs are held out. The default is the task's first split.
        progress: Show progress on standard error.
        samples: How many patches, or inputs, each agreement should rest on.
        sample_seed: Draws them.
        thresholds: Changes to `accuracy`, `agreement`, `sharpness` or `mixed`, each from 0 to 1.
        pairs: Pairs of a base and a source input of your own, patched beside those that are found.
        keep: A folder for the trained models and their checkpoints. A call that finds them there goes on.
        checkpoints: Your own model during its training, as a dict by step, to show when its heads formed.
            For several models, a dict of those by name. The last checkpoint is judged, unless `models` has
            a model of that name.

    Examples:
        Two compiled models give the same answers, and only one runs the task's program:

        >>> task = ra.load_program("identity", keys=(20, 29))
        >>> other = ra.compile(task.rivals["prefix"], task.vocab, task.max_len, causal=True)
        >>> comparison = ra.compare(task, {"own": task.compile(), "other": other})
        >>> [(run.verdict, run.hypothesis) for run in comparison.runs]
        [('match', 'identity'), ('rival', 'prefix')]

    Note:
        A verdict is about one model and the listed programs. It does not rule out an unlisted program with
        the same variables, and another seed or recipe may get another verdict.

        For a model of your own, name the `split` that it was trained under, or its held-out accuracy means
        little.
    """
    task = load_trainable(task, {}) if isinstance(task, str) else task
    if not isinstance(task, Task | PromptTask):
        raise RaspAnchorError(
            f"Cannot compare on a {type(task).__name__}. Give an ra.Task, or a task's name."
        )
    given, series = given_models(models, checkpoints)
    if given and (recipes is not None or seeds is not None):
        raise RaspAnchorError("A given model is already trained. Leave out the recipes and the seeds.")
    limits = _thresholds(thresholds or {})
    chosen = {} if given else choose_recipes(task, recipes)
    numbers = choose_seeds(seeds)
    experiment = prepare(task, split, samples, sample_seed, pairs, given.values())

    judged = {name: suited(experiment, name, model) for name, model in given.items()}
    series = {
        name: {step: suited(experiment, name, model) for step, model in by_step.items()}
        for name, by_step in series.items()
    }
    runs = []
    for name, model in judged.items():
        run = judge_given(experiment, name, model, series.get(name, {}), limits)
        runs.append(replace(run, next_step=next_step(run, samples, Commands())))

    @cache
    def trained_with(name: str, recipe: Recipe, seed: int) -> TrainedModel:
        folder = None if keep is None else Path(keep)
        return train_with_checkpoints(task, name, recipe, seed, split, progress, folder)

    tried: list[Attempt] = []
    if not given and recipes is None and not task.recipes:
        rungs = rungs_for(task, split)
        rung, tried = climb(rungs, lambda each: trained_with(each.name, each.recipe, numbers[0]).record)
        chosen = {rung.name: rung.recipe}

    files = {}
    for name, recipe in chosen.items():
        for seed in numbers:
            label = f"{name}, seed {seed}"
            trained = trained_with(name, recipe, seed)
            if trained.model is None:
                reason = f"Training diverged at step {trained.record['diverged_at']}. Lower the rate."
                run = Judgement(test_accuracy=None, verdict="not-learned", reason=reason)
            else:
                judged[label] = experiment.data.read(trained.model)
                series[label] = {
                    step: experiment.data.read(each) for step, each in trained.checkpoints.items()
                }
                run = _with_training(judge(experiment, judged[label], limits, series[label]), trained.record)
            if trained.file:
                files[label] = str(trained.file)
            advice = next_step(run, samples, Commands(), asdict(recipe))
            runs.append(replace(run, recipe=name, seed=seed, next_step=advice))

    tested = {step.name for run in runs for each in run.evidence for step in each.steps if step.effect}
    hypotheses = [describe(experiment, hypothesis, tested) for hypothesis in experiment.hypotheses]
    if (program := hypotheses[0]).refused.count:
        warnings.warn(
            f"The compiled {program.name} refuses {program.refused.count} of {program.refused.total} sampled "
            f"inputs, so no patch is made of such inputs. {program.refusal}",
            RaspAnchorWarning,
            stacklevel=2,
        )
    compiled = {hypothesis.name: hypothesis.compiled for hypothesis in experiment.hypotheses}
    on_watched = experiment.live_run(experiment.hypotheses[0], experiment.watched).run
    # The example comes from a patch, which scores one position. A report shows all that the task scores.
    watched = experiment.watched[:_SHOWN]
    shown, _ = experiment.data.try_label(watched.tokens, watched.positions)
    return Comparison(
        task=experiment.name,
        description=task.description,
        split=experiment.data.split,
        runs=runs,
        hypotheses=hypotheses,
        example=experiment.watched[:1].inputs()[0],
        answer=label_of(experiment, on_watched.answers[experiment.example_target][0]),
        answer_position=int(experiment.example_target[0].argmax()),
        thresholds=limits,
        recipes={name: asdict(recipe) for name, recipe in chosen.items()},
        tried=tried,
        versions={package: version(package) for package in ("rasp-anchor", "jax", "numpy")},
        samples=samples,
        seed=sample_seed,
        attachments=Attachments(judged, series, compiled, files, Surveyor(experiment, judged).survey, shown),
    )


def _with_training(run: Judgement, record: RunRecord) -> Judgement:
    run = replace(run, curve=record["curve"])
    if run.verdict != "not-learned":
        return run
    return replace(run, trend=record["trend"], reason=f"{run.reason} {MEANINGS[record['trend']]}")


def prepare(
    task: Task | PromptTask,
    split: str | None,
    size: int,
    seed: int,
    pairs: InputPairs,
    models: Collection[Model],
) -> Experiment:
    """The experiment for these settings. Without `pairs` it is remembered, so the next model is quick."""
    if not isinstance(size, Integral) or size not in _SAMPLE_RANGE:
        raise RaspAnchorError(f"samples is {size!r}. Give a whole number from 10 to {_SAMPLE_RANGE[-1]:,}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise RaspAnchorError(f"The sample seed is {seed!r}. Give a whole number, 0 or more.")
    task = sized_for(task, min((model.max_len for model in models), default=None))
    may_look_ahead = not all(model.causal for model in models)
    is_large = any(model.parameters >= LARGE_MODEL for model in models)
    fitted_size = FITTED_SIZE // 3 if is_large else FITTED_SIZE
    if len(pairs):
        return _experiment(task, split, int(size), int(seed), fitted_size, may_look_ahead, pairs)
    return _remembered(task, split, int(size), int(seed), fitted_size, may_look_ahead)


def _experiment(
    task: Task | PromptTask,
    split: str | None,
    size: int,
    seed: int,
    fitted_size: int,
    may_look_ahead: bool,
    pairs: InputPairs = (),
) -> Experiment:
    data = load_data(task, split)
    return Experiment(
        data, Samples.draw(data, size, seed, fitted_size), size, seed, pairs, may_look_ahead=may_look_ahead
    )


_remembered = lru_cache(maxsize=2)(_experiment)


def _thresholds(changes: Mapping[str, float]) -> Thresholds:
    known = [field.name for field in fields(Thresholds)]
    for name, value in changes.items():
        if name not in known:
            raise unknown("threshold", name, known)
        if not isinstance(value, Real) or not 0 < value <= 1:
            raise RaspAnchorError(f"The threshold {name} is {value!r}. Give a number above 0, and up to 1.")
    return Thresholds(**changes)
