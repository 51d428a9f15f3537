"""Whether a model trained on random labels learns their distribution."""

import numpy as np

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.model.forward import softmax
from rasp_anchor.model.model import Model
from rasp_anchor.studies.anchors import SOURCE, from_paper, mean, seeded_runs, verdict
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.scoring import scored_logits

RECIPE = Recipe(steps=2000, decay=0.1)
CHANCES = (0.6, 0.7, 0.8, 0.9)  # of x; otherwise the label is x + 1
PAPER_CHANCE = 0.8
PAPER_ACCURACY = 0.79
PAPER_TOP = 0.99  # how often the top answer is x
MEASURES = ("probability of x", "probability of x + 1", "top answer is x", "accuracy on drawn labels")


def measure(model: Model, examples: Examples) -> list[float]:
    """The `MEASURES`, in order."""
    chances = softmax(scored_logits(model, examples).astype(np.float32))
    top = chances.argmax(axis=1)
    assert examples.outcomes is not None
    outcomes = examples.outcomes[examples.scored]  # [inputs, 2]: the labels x and x + 1
    given = np.take_along_axis(chances, outcomes, axis=1).mean(axis=0).tolist()
    return [*given, float(np.mean(top == outcomes[:, 0])), float(np.mean(top == examples.last_labels))]


def run(lab: Lab) -> Findings:
    found = {}
    for chance in CHANCES:
        task = load_task("statistical-output", chances=(chance, 1 - chance))
        models = [run.model for run in seeded_runs(lab, task, RECIPE) if run.model]
        seeds = [measure(model, task_data(task).held_out) for model in models]
        found[chance] = {name: [row[at] for row in seeds] for at, name in enumerate(MEASURES)}
    of_x, of_next, top, accuracy = map(mean, found[PAPER_CHANCE].values())
    series = [Series(name, CHANCES, [row[name] for row in found.values()]) for name in MEASURES]
    series.append(from_paper("accuracy in the paper", {PAPER_CHANCE: PAPER_ACCURACY}))
    return Findings(
        summary=[
            verdict(
                top >= 0.95 and abs(accuracy - PAPER_CHANCE) <= 0.05,
                "the model answers the likelier of two random labels, and is right as often as that one is",
            ),
            f"When the label is x with chance {PAPER_CHANCE}, the accuracy is {accuracy:.0%} (paper: "
            f"{PAPER_ACCURACY:.0%}) and the top answer is x on {top:.0%} of test inputs "
            f"(paper: {PAPER_TOP:.0%}).",
            f"The model gives x a mean probability of {of_x:.2f}, and x + 1 one of {of_next:.2f}.",
        ],
        sections=[
            Plot("Random labels, on test inputs", "chance that the label is x", "share", series),
            Table(
                "By seed",
                ["chance of x", *MEASURES],
                [[chance, *row.values()] for chance, row in found.items()],
            ),
        ],
    )


STUDY = Study(title="Statistical output", source=SOURCE, run=run)
