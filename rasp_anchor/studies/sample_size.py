"""How many examples a transformer, an LSTM and an MLP need for the identity task."""

from dataclasses import replace

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.studies.anchors import SOURCE, accuracies, mean, seeded_runs, verdict
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import RECIPES, Recipe

PAPER = {200: 0.04, 300: 0.25, 400: 0.78, 500: 0.96, 600: 0.99, 800: 1.0}  # the best epoch; mean of 10 seeds
ENOUGH = 0.95
NETWORKS = {
    "transformer": (Recipe(decay=0.3), (*PAPER, 1600)),
    "LSTM": (replace(RECIPES["lstm"], decay=0.3), (*PAPER, 1600)),
    "MLP": (replace(RECIPES["mlp"], decay=0.3), (1600, 12_800, 102_400)),
}


def run(lab: Lab) -> Findings:
    task = load_task("identity")
    scores = {
        name: {size: accuracies(seeded_runs(lab, task, replace(recipe, samples=size))) for size in sizes}
        for name, (recipe, sizes) in NETWORKS.items()
    }
    needed = {
        name: next((size for size, seeds in row.items() if mean(seeds) >= ENOUGH), None)
        for name, row in scores.items()
    }
    ours, *others = (size or float("inf") for size in needed.values())
    series = [Series(name, list(row), list(row.values())) for name, row in scores.items()]
    series.append(Series("transformer in the paper", list(PAPER), [[y] for y in PAPER.values()], paper=True))
    sizes = sorted({size for row in scores.values() for size in row})
    rows = [[size, *(row.get(size) for row in scores.values()), PAPER.get(size)] for size in sizes]
    return Findings(
        summary=[
            verdict(
                ours < min(others), "a transformer generalises from fewer examples than an LSTM or an MLP"
            ),
            *(
                f"The {name} first averages {ENOUGH:.0%} with {size:,} examples."
                if size
                else f"The {name} does not average {ENOUGH:.0%} even with {max(scores[name]):,} examples."
                for name, size in needed.items()
            ),
            "The paper's transformer needs 500. Its figures are the best epoch's; ours are the last step's.",
        ],
        sections=[
            Plot("The identity task", "training examples", "test accuracy", series, log_x=True),
            Table("Test accuracy, by seed", ["examples", *scores, "paper"], rows),
        ],
    )


STUDY = Study(title="Accuracy against sample size: transformer, LSTM and MLP", source=SOURCE, run=run)
