"""How many examples a transformer, an LSTM and an MLP need for the identity task."""

import math
from dataclasses import replace

from rasp_anchor.studies.anchors import SOURCE, accuracies, from_paper, paper_recipe, setup
from rasp_anchor.studies.claims import mean, verdict
from rasp_anchor.studies.plan import Plan, Scale, catalogue_task
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import RECIPES, Recipe

PAPER = {200: 0.04, 300: 0.25, 400: 0.78, 500: 0.96, 600: 0.99, 800: 1.0}  # the best epoch; mean of 10 seeds
ENOUGH = 0.95
NETWORKS = {
    "transformer": (Recipe(decay=0.3), (*PAPER, 1600)),
    "LSTM": (replace(RECIPES["lstm"], decay=0.3), (*PAPER, 1600)),
    "MLP": (replace(RECIPES["mlp"], decay=0.3), (1600, 12_800, 102_400)),
}


Scores = dict[int, list[float]]  # by the number of examples, each seed's accuracy


def examples_needed(scores: Scores) -> float:
    """The fewest examples with which the mean accuracy is `ENOUGH`; infinity if none tried is."""
    return min((size for size, seeds in scores.items() if mean(seeds) >= ENOUGH), default=math.inf)


def describe(name: str, scores: Scores) -> str:
    needed = examples_needed(scores)
    if needed == math.inf:
        return f"The {name} does not average {ENOUGH:.0%} even with {max(scores):,} examples."
    return f"The {name} first averages {ENOUGH:.0%} with {needed:,} examples."


def plan(scale: Scale) -> Plan:
    setups = {}
    for name, (recipe, sizes) in NETWORKS.items():
        for size in sizes:
            is_published = scale.paper and recipe.network == "transformer"
            chosen = paper_recipe(size) if is_published else replace(recipe, samples=size)
            setups[name, size] = setup(scale, catalogue_task("identity"), chosen)
    return setups


def summary(scores: dict[str, Scores]) -> list[str]:
    """`scores` are by network, the transformer first."""
    transformer, *baselines = map(examples_needed, scores.values())
    claim = "a transformer generalises from fewer examples than an LSTM or an MLP"
    return [
        verdict(transformer < min(baselines), claim),
        *(describe(name, row) for name, row in scores.items()),
        "The paper's transformer needs 500. Its figures are the best epoch's; ours are the last step's.",
    ]


def run(lab: Lab) -> Findings:
    scores: dict[str, Scores] = {name: {} for name in NETWORKS}
    for (name, size), runs in lab.runs.items():
        scores[name][size] = accuracies(runs)

    series = [Series(name, list(row), list(row.values())) for name, row in scores.items()]
    series.append(from_paper("transformer in the paper", PAPER))
    sizes = sorted({size for row in scores.values() for size in row})
    rows = [[size, *(row.get(size) for row in scores.values()), PAPER.get(size)] for size in sizes]
    return Findings(
        summary=summary(scores),
        sections=[
            Plot("The identity task", "training examples", "test accuracy", series, log_x=True),
            Table("Test accuracy, by seed", ["examples", *scores, "paper"], rows),
        ],
    )


STUDY = Study(
    title="Accuracy against sample size: transformer, LSTM and MLP",
    source=SOURCE,
    plan=plan,
    run=run,
    paper=PaperScale("The two baselines are ours, at the laptop's scale.", seeds=10),
)
