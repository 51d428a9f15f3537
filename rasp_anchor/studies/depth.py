"""Whether depth helps with pairs of anchors that training never shows."""

from dataclasses import replace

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

DEPTHS = (2, 4, 6)
PAPER = {4: 0.92, 6: 0.99, 8: 0.98, 10: 1.0}
KEYS = (20, 51)
RECIPE = Recipe(decay=0.3, rate=5e-3, steps=2000)
# The offsets commute, so with one order withheld a model can copy the other.
WITHHELD = {"(3,4) withheld": ((3, 4),), "(3,4) and (4,3) withheld": ((3, 4), (4, 3))}


def _percentages(shares: list[float]) -> str:
    return ", ".join(f"{share:.0%}" for share in shares)


def run(lab: Lab) -> Findings:
    series = []
    rows = []
    for name, pairs in WITHHELD.items():
        data = with_seen_test(load_task("composite", withheld=pairs, keys=KEYS))
        by_depth = []
        for depth in DEPTHS:
            runs = seeded_runs(lab, data, replace(RECIPE, layers=depth))
            by_depth.append(accuracies(runs))
            rows.append([name, depth, accuracies(runs, "seen"), accuracies(runs)])
        series.append(Series(name, DEPTHS, by_depth))

    one_order = [mean(seeds) for seeds in series[0].ys]
    both_orders = [mean(seeds) for seeds in series[1].ys]
    depth_helps = one_order[-1] >= 0.9 and one_order[-1] > one_order[0] + 0.05
    series.append(from_paper("paper, (3,4) withheld", PAPER))
    depths = ", ".join(map(str, DEPTHS))
    return Findings(
        summary=[
            verdict(depth_helps, "deeper models do better on a withheld pair"),
            f"With {depths} layers, (3,4) scores {_percentages(one_order)} when (4,3) is trained.",
            f"With both orders withheld, so that neither can be copied: {_percentages(both_orders)}.",
            f"Our keys are {KEYS[0]}..{KEYS[1]} and follow the pair; the paper's are 20..99 and precede it.",
        ],
        sections=[
            Plot("Withheld pairs of the composite task", "layers", "accuracy on withheld pairs", series),
            Table("Accuracy, by seed", ["split", "layers", "trained pairs", "withheld pairs"], rows),
        ],
    )


STUDY = Study(title="Withheld composite pairs against depth", source=SOURCE, run=run)
