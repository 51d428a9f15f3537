"""Whether an anchor works on keys that only other anchors were trained with."""

from dataclasses import replace

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.studies.anchors import SOURCE, accuracies, mean, seeded_runs, with_seen_test
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import Recipe

RECIPE = Recipe(decay=0.3, rate=5e-3)
TEN = tuple(range(1, 11))
# The task's parameters, the split, and the steps.
SETUPS = {
    "2 anchors, disjoint": ({}, "anchor-based", 3000),
    "2 anchors, overlapping": ({}, "anchor-based:unseen={3:(70,99),4:(20,49)}", 3000),
    "2 anchors, odd and even": ({}, "anchor-based:parity=True", 3000),
    "10 anchors, a tenth unseen": ({"anchors": TEN, "offsets": TEN}, "anchor-based", 8000),
}
# The paper's accuracy for its worst and its best anchor.
PAPER = {"2 anchors, disjoint": [0.0], "10 anchors, a tenth unseen": [0.86, 0.99]}


def run(lab: Lab) -> Findings:
    names = list(SETUPS)[:2] if lab.small else list(SETUPS)
    seen = {}
    unseen = {}
    for name in names:
        parameters, split, steps = SETUPS[name]
        data = with_seen_test(load_task("multi-anchor", **parameters), split)
        runs = seeded_runs(lab, data, replace(RECIPE, steps=steps))
        seen[name] = accuracies(runs, "seen")
        unseen[name] = accuracies(runs)

    disjoint = names[0]
    last = names[-1]
    # Failing on the other anchor's keys means something only in a seed that learned its own.
    learned = [other for own, other in zip(seen[disjoint], unseen[disjoint], strict=True) if own >= 0.95]
    failing = sum(score <= 0.05 for score in learned)
    series = [
        Series("keys trained with the anchor", list(seen), list(seen.values())),
        Series("keys not trained with it", list(unseen), list(unseen.values())),
        Series("the latter in the paper", list(PAPER), list(PAPER.values()), paper=True),
    ]
    return Findings(
        summary=[
            "The paper finds that two anchors trained on disjoint ranges of keys fail on each other's. "
            f"That appears in {failing} of {len(lab.seeds)} seeds.",
            f"{len(learned)} reach 95% on their own keys, and score {mean(learned):.0%} on the other's.",
            f"With {last}, unseen keys score {mean(unseen[last]):.0%}. The paper's ten anchors "
            "score from 86% to 99% or more, with 8 layers of width 400.",
        ],
        sections=[
            Plot("Anchors on keys they never met", "split", "accuracy", series),
            Table(
                "Accuracy, by seed",
                ["split", "trained keys", "unseen keys", "paper"],
                [[name, seen[name], unseen[name], PAPER.get(name)] for name in seen],
            ),
        ],
    )


STUDY = Study(title="Disjoint key ranges", source=SOURCE, run=run)
