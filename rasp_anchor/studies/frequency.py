"""Whether anchors with one meaning are learned before anchors with two."""

from collections.abc import Sequence

from rasp_anchor.studies.anchors import SOURCE, accuracies, from_paper, paper_recipe, setup
from rasp_anchor.studies.claims import verdict
from rasp_anchor.studies.plan import Plan, Scale, catalogue_task
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Study, Table, over_training
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.run import Run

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


def plan(scale: Scale) -> Plan:
    recipe = paper_recipe(SAMPLES) if scale.paper else RECIPE
    tasks = {name: catalogue_task("multi-anchor", offsets=offsets) for name, offsets in OFFSETS.items()}
    return {name: setup(scale, task, recipe) for name, task in tasks.items()}


def summary(low_steps: Sequence[int | None], high_steps: Sequence[int | None]) -> list[str]:
    """The arguments are each seed's `first_learned`."""
    sooner = sum(map(is_sooner, low_steps, high_steps))
    claim = "the low-frequency task is learned before the high-frequency one"
    return [
        verdict(sooner > len(low_steps) / 2, claim),
        f"With {SAMPLES} examples, it hits {LEARNED:.0%} first in {sooner} of {len(low_steps)} seeds.",
    ]


def run(lab: Lab) -> Findings:
    steps = {name: list(map(first_learned, runs)) for name, runs in lab.runs.items()}
    curves = [
        over_training(name, [run.curve for run in runs], "test_accuracy") for name, runs in lab.runs.items()
    ]
    paper = [from_paper(name, figures) for name, figures in PAPER.items()]
    note = "The paper's epoch is 40 steps."
    if not lab.scale.paper:
        note += " Its rate is 50 times lower, so compare only the order."
    return Findings(
        summary=[*summary(*steps.values()), note],
        sections=[
            Plot("Ours", "step", "test accuracy", curves),
            Plot("The paper, read from its plot", "epoch", "test accuracy", paper),
            Table(
                "By seed",
                ["frequency", f"first measured step at {LEARNED:.0%}", "final accuracy"],
                [[name, steps[name], accuracies(runs)] for name, runs in lab.runs.items()],
            ),
        ],
    )


STUDY = Study(
    title="The frequency principle",
    source=SOURCE,
    plan=plan,
    run=run,
    paper=PaperScale("Accuracy is measured only every 200 epochs.", seeds=5),
    seeds=5,
)
