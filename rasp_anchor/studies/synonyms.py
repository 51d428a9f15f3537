"""Whether a model carries what it knows of an anchor over to its synonym."""

from dataclasses import replace
from itertools import permutations

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.studies.anchors import (
    SOURCE,
    accuracies,
    from_paper,
    mean,
    seeded_runs,
    verdict,
    with_seen_test,
)
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import Recipe

WEIGHTS = (1, 3, 5, 9)
KEYS = (20, 51)
RECIPE = Recipe(decay=0.3, rate=5e-3, steps=3000)
PAPER_EXAMPLES = 6000
PAPER_WITH = 1.0  # its accuracy with the synonym trained beside 4
PAPER_WITHOUT = 0.14


def pairs(weight: int, with_3: bool) -> list[tuple[int, ...]]:
    """9 means 3, and is trained only beside 1 and 2. The others are `weight` times as common, or more."""
    rare = [pair for other in (1, 2, 4) for pair in permutations((other, 9))]  # those with 4 are the test
    threes = [pair for other in (1, 2, 4) for pair in permutations((other, 3))]
    others = list(permutations((1, 2, 4), 2))
    return rare + threes * (weight if with_3 else 0) + others * (weight + 1)


def run(lab: Lab) -> Findings:
    weights = WEIGHTS[:1] if lab.small else WEIGHTS
    sizes = [1000 * (weight + 1) for weight in weights]
    series = []
    rows = []
    for name, with_3 in (("3 is trained beside 4", True), ("3 is never shown", False)):
        scores = []
        for weight, size in zip(weights, sizes, strict=True):
            task = load_task("synonym", pairs=pairs(weight, with_3), keys=KEYS)
            runs = seeded_runs(lab, with_seen_test(task), replace(RECIPE, samples=size))
            scores.append(accuracies(runs))
            rows.append([name, size, accuracies(runs, "seen"), scores[-1]])
        series.append(Series(name, sizes, scores))
    helped, alone = (mean(line.ys[-1]) for line in series)
    series.append(from_paper("paper, with 3", {PAPER_EXAMPLES: PAPER_WITH}))
    series.append(from_paper("paper, without 3 (at most)", {PAPER_EXAMPLES: PAPER_WITHOUT}))
    return Findings(
        summary=[
            verdict(
                helped >= 0.8 and alone <= 0.3,
                "an anchor works in new pairs only if its synonym was trained there",
            ),
            f"With {sizes[-1]:,} examples, the withheld pairs (4,9) and (9,4) score {helped:.0%} when the "
            f"synonym 3 is trained beside 4, and {alone:.0%} without it.",
            f"The paper has {PAPER_WITH:.0%} and at most {PAPER_WITHOUT:.0%}.",
            f"Our keys are {KEYS[0]}..{KEYS[1]}; the paper's are 20..99.",
        ],
        sections=[
            Plot("The withheld pairs (4,9) and (9,4)", "training examples", "accuracy", series),
            Table("Accuracy, by seed", ["training", "examples", "trained pairs", "withheld pairs"], rows),
        ],
    )


STUDY = Study(title="Synonymous anchors", source=SOURCE, run=run)
