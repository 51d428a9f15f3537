"""Whether depth helps with pairs of anchors that training never shows."""

from dataclasses import replace

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.studies.anchors import SOURCE, accuracies, mean, seeded_runs, verdict, with_seen_test
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import Recipe

DEPTHS = (2, 4, 6)
PAPER = {4: 0.92, 6: 0.99, 8: 0.98, 10: 1.0}
KEYS = (20, 51)
RECIPE = Recipe(decay=0.3, rate=5e-3, steps=2000)
# The offsets commute, so with one order withheld a model can copy the other.
WITHHELD = {"(3,4) withheld": ((3, 4),), "(3,4) and (4,3) withheld": ((3, 4), (4, 3))}


def run(lab: Lab) -> Findings:
    series, rows = [], []
    for name, pairs in WITHHELD.items():
        problem = with_seen_test(load_task("composite", withheld=pairs, keys=KEYS))
        runs = [seeded_runs(lab, problem, replace(RECIPE, layers=depth)) for depth in DEPTHS]
        series.append(Series(name, DEPTHS, [accuracies(seeds) for seeds in runs]))
        rows += [
            [name, depth, accuracies(seeds, "seen"), accuracies(seeds)]
            for depth, seeds in zip(DEPTHS, runs, strict=True)
        ]
    one, both = ([mean(seeds) for seeds in line.ys] for line in series)
    series.append(Series("paper, (3,4) withheld", list(PAPER), [[y] for y in PAPER.values()], paper=True))
    one_text, both_text = (", ".join(f"{y:.0%}" for y in row) for row in (one, both))
    depths = ", ".join(map(str, DEPTHS))
    return Findings(
        summary=[
            verdict(one[-1] >= 0.9 and one[-1] > one[0] + 0.05, "deeper models do better on a withheld pair"),
            f"With {depths} layers, (3,4) scores {one_text} when (4,3) is trained.",
            f"With both orders withheld, so that neither can be copied: {both_text}.",
            f"Our keys are {KEYS[0]}..{KEYS[1]} and follow the pair; the paper's are 20..99 and precede it.",
        ],
        sections=[
            Plot("Withheld pairs of the composite task", "layers", "accuracy on withheld pairs", series),
            Table("Accuracy, by seed", ["split", "layers", "trained pairs", "withheld pairs"], rows),
        ],
    )


STUDY = Study(title="Withheld composite pairs against depth", source=SOURCE, run=run)
