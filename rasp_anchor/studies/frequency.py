"""Whether anchors with one meaning are learned before anchors with two."""

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.studies.anchors import SOURCE, accuracies, from_paper, seeded_runs, verdict
from rasp_anchor.studies.study import Findings, Lab, Plot, Study, Table, over_training
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.trainer import Run

SAMPLES = 2000
RECIPE = Recipe(samples=SAMPLES, batch=50, decay=0.3, steps=2000)
OFFSETS = {"low: 3 and 4 both give x": (0, 0), "high: 4 gives x + 1": (0, 1)}
PAPER = {"low": {200: 1.0}, "high": {200: 0.2, 600: 1.0}}  # by epoch, read from its plot
LEARNED = 0.9


def first_learned(run: Run) -> int | None:
    """The first measured step at which the run passes `LEARNED`."""
    for point in run.curve:
        if point["test_accuracy"] >= LEARNED:
            return int(point["step"])
    return None


def is_sooner(step: int | None, other: int | None) -> bool:
    return step is not None and (other is None or step < other)


def run(lab: Lab) -> Findings:
    runs = {}
    steps = {}
    curves = []
    for name, offsets in OFFSETS.items():
        runs[name] = seeded_runs(lab, load_task("multi-anchor", offsets=offsets), RECIPE)
        steps[name] = [first_learned(run) for run in runs[name]]
        curves.append(over_training(name, [run.curve for run in runs[name]], "test_accuracy"))
    low_steps, high_steps = steps.values()
    sooner = sum(map(is_sooner, low_steps, high_steps))
    paper = [from_paper(name, figures) for name, figures in PAPER.items()]
    return Findings(
        summary=[
            verdict(
                sooner > len(lab.seeds) / 2, "the low-frequency task is learned before the high-frequency one"
            ),
            f"With {SAMPLES} examples, it hits {LEARNED:.0%} first in {sooner} of {len(lab.seeds)} seeds.",
            "The paper's rate is 50 times lower, so compare only the order. Its epoch is 40 steps.",
        ],
        sections=[
            Plot("Ours", "step", "test accuracy", curves),
            Plot("The paper, read from its plot", "epoch", "test accuracy", paper),
            Table(
                "By seed",
                ["frequency", f"first measured step at {LEARNED:.0%}", "final accuracy"],
                [[name, steps[name], accuracies(seeds)] for name, seeds in runs.items()],
            ),
        ],
    )


STUDY = Study(title="The frequency principle", source=SOURCE, run=run, seeds=5)
