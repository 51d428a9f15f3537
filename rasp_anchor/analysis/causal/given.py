"""The models that a user brings to a comparison, and their checkpoints."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.experiment import Experiment
from rasp_anchor.analysis.causal.judge import judge
from rasp_anchor.analysis.causal.records import Judgement, Thresholds
from rasp_anchor.analysis.foreign import in_tokens_of
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import recipes_of, with_defaults
from rasp_anchor.tasks.recordings import refusals_on
from rasp_anchor.tasks.task import Task

Series = Mapping[int, Model]  # one model during its training, by step
_UNNAMED = "the model"
_CURVE_EXAMPLES = 200  # held-out inputs on which each checkpoint is scored


def given_models(
    models: Model | Mapping[str, Model] | None, checkpoints: Series | Mapping[str, Series] | None
) -> tuple[dict[str, Model], dict[str, dict[int, Model]]]:
    """By name, the models to judge, and the checkpoints of those that have any."""
    named = {_UNNAMED: models} if isinstance(models, Model) else models
    if named is not None and not _holds_models(named):
        raise RaspAnchorError(
            "Give a model, such as ra.load(path) or ra.train(task).model, or a dict of models by name."
        )
    given = dict(named or {})
    by_name: Any = {} if checkpoints is None else checkpoints
    if checkpoints is not None and (_holds_models(checkpoints) or not isinstance(checkpoints, Mapping)):
        if len(given) > 1:
            raise RaspAnchorError("There are several models. Give `checkpoints` as a dict by their names.")
        by_name = {next(iter(given), _UNNAMED): checkpoints}

    series = {}
    for name, by_step in by_name.items():
        if not _holds_models(by_step) or not all(isinstance(step, Integral) for step in by_step):
            raise RaspAnchorError("Give `checkpoints` as models by step, such as {0: first, 100: later}.")
        series[name] = {int(step): by_step[step] for step in sorted(by_step)}
        given.setdefault(name, by_step[max(by_step)])
        _check_one_network(name, given[name], series[name])
    return given, series


def _holds_models(given: object) -> bool:
    return isinstance(given, Mapping) and bool(given) and all(isinstance(m, Model) for m in given.values())


def _check_one_network(name: str, model: Model, series: Series) -> None:
    def form(each: Model) -> object:
        return each.architecture, each.vocab, {name: array.shape for name, array in each.weights.items()}

    for step, checkpoint in series.items():
        if form(checkpoint) != form(model):
            raise RaspAnchorError(
                f"The checkpoint of step {step} has other sizes, settings or tokens than {name}. "
                "Give the checkpoints of one run."
            )


def suited(experiment: Experiment, name: str, model: Model) -> Model:
    """A model in the task's tokens, read as the task says. Raises if it refuses the task's inputs."""
    sample = experiment.samples.choosing
    model = in_tokens_of(model, sample.vocabulary.tokens, experiment.data.outputs)
    if refused := refusals_on(model, sample):
        also_refused = refusals_on(experiment.hypotheses[0].compiled, sample)
        if rows := sorted(refused.keys() - also_refused.keys()):
            raise RaspAnchorError(
                f"The compiled model {name!r} refuses {len(rows):,} of {len(sample):,} inputs of this task, "
                f"so it cannot be judged on it. {refused[rows[0]]}"
            )
    return experiment.data.read(model.for_inputs(sample.inputs()))


def judge_given(
    experiment: Experiment, name: str, model: Model, series: Series, thresholds: Thresholds
) -> Judgement:
    """For a model, and checkpoints, that are `suited`."""
    task = experiment.data.task
    known = recipes_of(task).items() if isinstance(task, Task | PromptTask) else ()
    trained_with = with_defaults(model.info["recipe"]) if "recipe" in model.info else None
    recipe = next((label for label, own in known if asdict(own) == trained_with), None)

    examples = experiment.samples.held_out[:_CURVE_EXAMPLES]
    curve = []
    for step, checkpoint in series.items():
        is_right = TaskModel(checkpoint, experiment.labels).is_right(examples)
        curve.append({"step": step, "test_accuracy": float(is_right[examples.scored].mean())})
    judgement = judge(experiment, model, thresholds, series)
    return replace(judgement, model=name, recipe=recipe, seed=model.info.get("seed"), curve=curve)
