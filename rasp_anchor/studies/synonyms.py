"""Whether a model carries what it knows of an anchor over to its synonym."""

from dataclasses import replace
from itertools import permutations

from rasp_anchor.studies.anchors import SOURCE, accuracies, from_paper, paper_recipe, setup, with_seen_test
from rasp_anchor.studies.claims import mean, verdict
from rasp_anchor.studies.plan import Plan, Scale
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import Recipe

WEIGHTS = (1, 3, 5, 9)
# The keys, the decay and the batch are the paper's. With fewer keys and more decay, a model learns to add
# any two offsets, and so answers the withheld pairs without the synonym too.
RECIPE = Recipe(width=64, mlp_width=128, rate=3e-3, batch=100, steps=3000)
CONDITIONS = {True: "3 is trained beside 4", False: "3 is never shown"}
PAPER_EXAMPLES = 6000
PAPER_WITH = 1.0  # its accuracy with the synonym trained beside 4
PAPER_WITHOUT = 0.14


def pairs(weight: int, with_3: bool) -> list[tuple[int, ...]]:
    """9 means 3, and is trained only beside 1 and 2. The others are `weight` times as common, or more."""
    rare = [pair for other in (1, 2, 4) for pair in permutations((other, 9))]  # those with 4 are the test
    threes = [pair for other in (1, 2, 4) for pair in permutations((other, 3))]
    others = list(permutations((1, 2, 4), 2))
    return rare + threes * (weight if with_3 else 0) + others * (weight + 1)


def plan(scale: Scale) -> Plan:
    setups = {}
    for with_3, name in CONDITIONS.items():
        for weight in WEIGHTS[:1] if scale.small else WEIGHTS:
            size = 1000 * (weight + 1)
            recipe = paper_recipe(size, batch=100) if scale.paper else replace(RECIPE, samples=size)
            data = with_seen_test("synonym", pairs=tuple(pairs(weight, with_3)))
            setups[name, size] = setup(scale, data, recipe)
    return setups


def summary(size: int, helped: float, alone: float, alone_seen: float) -> list[str]:
    """The accuracy on withheld pairs with the synonym and without it, and on trained pairs without it."""
    # A control that fails on the trained pairs too would show nothing.
    appears = helped >= 0.8 and alone <= 0.3 and alone_seen >= 0.95
    return [
        verdict(appears, "an anchor works in new pairs only if its synonym was trained there"),
        f"With {size:,} examples, the withheld pairs (4,9) and (9,4) score {helped:.0%} when the synonym 3 "
        f"is trained beside 4. Without it they score {alone:.0%}, and the trained pairs {alone_seen:.0%}.",
        f"The paper has {PAPER_WITH:.0%} and at most {PAPER_WITHOUT:.0%}.",
    ]


def run(lab: Lab) -> Findings:
    sizes = sorted({size for _, size in lab.runs})
    rows = [[*key, accuracies(runs, "seen"), accuracies(runs)] for key, runs in lab.runs.items()]
    series = [
        Series(name, sizes, [accuracies(lab.runs[name, size]) for size in sizes])
        for name in CONDITIONS.values()
    ]
    helped, alone = (mean(line.ys[-1]) for line in series)
    alone_seen = mean(accuracies(lab.runs[CONDITIONS[False], sizes[-1]], "seen"))
    series.append(from_paper("paper, with 3", {PAPER_EXAMPLES: PAPER_WITH}))
    series.append(from_paper("paper, without 3 (at most)", {PAPER_EXAMPLES: PAPER_WITHOUT}))
    return Findings(
        summary=summary(sizes[-1], helped, alone, alone_seen),
        sections=[
            Plot("The withheld pairs (4,9) and (9,4)", "training examples", "accuracy", series),
            Table("Accuracy, by seed", ["training", "examples", "trained pairs", "withheld pairs"], rows),
        ],
    )


STUDY = Study(
    title="Synonymous anchors",
    source=SOURCE,
    plan=plan,
    run=run,
    paper=PaperScale("The four numbers of examples are our choice."),
)
