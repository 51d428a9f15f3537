"""Whether a model trained on random labels learns their distribution."""

from collections.abc import Callable

import numpy as np

from rasp_anchor.model.forward import softmax
from rasp_anchor.model.model import Model
from rasp_anchor.studies.anchors import SOURCE, from_paper, paper_recipe, setup
from rasp_anchor.studies.claims import mean, verdict
from rasp_anchor.studies.plan import Plan, Scale, catalogue_task
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.scoring import scored_logits
from rasp_anchor.tasks.task import Task

RECIPE = Recipe(steps=2000, decay=0.1)
CHANCES = (0.6, 0.7, 0.8, 0.9)  # of x; otherwise the label is x + 1
PAPER_CHANCE = 0.8
PAPER_ACCURACY = 0.79
PAPER_TOP = 0.99  # how often the top answer is x
PAPER_SAMPLES = 100_000
MEASURES = ("probability of x", "probability of x + 1", "top answer is x", "accuracy on drawn labels")


def measure(model: Model, examples: Examples) -> list[float]:
    """The `MEASURES`, in order."""
    chances = softmax(scored_logits(model, examples).astype(np.float32))
    top = chances.argmax(axis=1)
    assert examples.outcomes is not None
    outcomes = examples.outcomes[examples.scored]  # [inputs, 2]: the labels x and x + 1
    given = np.take_along_axis(chances, outcomes, axis=1).mean(axis=0).tolist()
    return [*given, float(np.mean(top == outcomes[:, 0])), float(np.mean(top == examples.last_labels))]


def _task(chance: float) -> Callable[[], Task]:
    return catalogue_task("statistical-output", chances=(chance, 1 - chance))


def plan(scale: Scale) -> Plan:
    if scale.paper:
        return {PAPER_CHANCE: setup(scale, _task(PAPER_CHANCE), paper_recipe(PAPER_SAMPLES))}
    return {chance: setup(scale, _task(chance), RECIPE) for chance in CHANCES}


def summary(of_x: float, of_next: float, top: float, accuracy: float) -> list[str]:
    """The arguments are the `MEASURES` at the paper's chance."""
    claim = "the model answers the likelier of two random labels, and is right as often as that one is"
    return [
        verdict(top >= 0.95 and abs(accuracy - PAPER_CHANCE) <= 0.05, claim),
        f"When the label is x with chance {PAPER_CHANCE}, the accuracy is {accuracy:.0%} (paper: "
        f"{PAPER_ACCURACY:.0%}) and the top answer is x on {top:.0%} of test inputs "
        f"(paper: {PAPER_TOP:.0%}).",
        f"The model gives x a mean probability of {of_x:.2f}, and x + 1 one of {of_next:.2f}.",
    ]


def run(lab: Lab) -> Findings:
    found = {}
    for chance, runs in lab.runs.items():
        held_out = task_data(_task(chance)()).held_out
        seeds = [measure(run.model, held_out) for run in runs if run.model]
        found[chance] = {name: [row[at] for row in seeds] for at, name in enumerate(MEASURES)}
    series = [Series(name, list(found), [row[name] for row in found.values()]) for name in MEASURES]
    series.append(from_paper("accuracy in the paper", {PAPER_CHANCE: PAPER_ACCURACY}))
    return Findings(
        summary=summary(*map(mean, found[PAPER_CHANCE].values())),
        sections=[
            Plot("Random labels, on test inputs", "chance that the label is x", "share", series),
            Table(
                "By seed",
                ["chance of x", *MEASURES],
                [[chance, *row.values()] for chance, row in found.items()],
            ),
        ],
    )


STUDY = Study(
    title="Statistical output",
    source=SOURCE,
    plan=plan,
    run=run,
    paper=PaperScale(
        "The 100,000 examples are our choice, and are drawn apart; the paper repeats each input."
    ),
)
