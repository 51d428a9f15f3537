"""Whether an anchor works on keys that only other anchors were trained with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rasp_anchor.studies.anchors import SOURCE, accuracies, paper_recipe, setup, with_seen_test
from rasp_anchor.studies.claims import mean, verdict
from rasp_anchor.studies.plan import Plan, Scale
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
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
PAPER_SAMPLES = 20_000

Scores = Mapping[str, Sequence[float]]  # by setup, each seed's accuracy


def plan(scale: Scale) -> Plan:
    setups = {}
    for name, (parameters, split, steps) in list(SETUPS.items())[: 2 if scale.small else None]:
        recipe = replace(RECIPE, steps=steps)
        if scale.paper:
            size = {"layers": 8, "heads": 6} if "anchors" in parameters else {}
            recipe = paper_recipe(PAPER_SAMPLES, **size)
        setups[name] = setup(scale, with_seen_test("multi-anchor", split, **parameters), recipe)
    return setups


def summary(seen: Scores, unseen: Scores) -> list[str]:
    disjoint, *_, last = seen
    seeds = len(seen[disjoint])
    # Failing on the other anchor's keys means something only in a seed that learned its own.
    learned = [other for own, other in zip(seen[disjoint], unseen[disjoint], strict=True) if own >= 0.95]
    failing = sum(score <= 0.05 for score in learned)
    return [
        verdict(failing > seeds / 2, "two anchors trained on disjoint ranges of keys fail on each other's"),
        f"{len(learned)} of {seeds} seeds reach 95% on their own keys, and {failing} of those score at most "
        "5% on the other's.",
        f"With {last}, unseen keys score {mean(unseen[last]):.0%}. The paper's ten anchors "
        "score from 86% to 99% or more, with 8 layers of width 400.",
    ]


def run(lab: Lab) -> Findings:
    seen = {name: accuracies(runs, "seen") for name, runs in lab.runs.items()}
    unseen = {name: accuracies(runs) for name, runs in lab.runs.items()}
    series = [
        Series("keys trained with the anchor", list(seen), list(seen.values())),
        Series("keys not trained with it", list(unseen), list(unseen.values())),
        Series("the latter in the paper", list(PAPER), list(PAPER.values()), paper=True),
    ]
    return Findings(
        summary=summary(seen, unseen),
        sections=[
            Plot("Anchors on keys they never met", "split", "accuracy", series),
            Table(
                "Accuracy, by seed",
                ["split", "trained keys", "unseen keys", "paper"],
                [[name, seen[name], unseen[name], PAPER.get(name)] for name in seen],
            ),
        ],
    )


STUDY = Study(
    title="Disjoint key ranges",
    source=SOURCE,
    plan=plan,
    run=run,
    paper=PaperScale("Giving two anchors the 20,000 examples that ten have is our choice."),
)
