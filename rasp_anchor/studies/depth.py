"""Whether depth helps with pairs of anchors that training never shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rasp_anchor.studies.anchors import SOURCE, accuracies, from_paper, paper_recipe, setup, with_seen_test
from rasp_anchor.studies.claims import mean, percentages, verdict
from rasp_anchor.studies.plan import Plan, Scale
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import Recipe

DEPTHS = (2, 4, 6)
PAPER = {4: 0.92, 6: 0.99, 8: 0.98, 10: 1.0}
SAMPLES = 20_000
RECIPE = Recipe(width=48, mlp_width=96, bos=False, rate=2e-3, warmup=300, steps=3000, samples=SAMPLES)
# The offsets commute, so with one order withheld a model can copy the other. The paper's plot withholds
# one, and its public script both.
WITHHELD = {"(3,4) withheld": ((3, 4),), "(3,4) and (4,3) withheld": ((3, 4), (4, 3))}
_LEAST_GAIN = 0.05
_SIGNIFICANCE = 0.05

ByDepth = Mapping[int, Sequence[float]]  # each seed's accuracy on the withheld pairs


def plan(scale: Scale) -> Plan:
    recipe = paper_recipe(SAMPLES, batch=100) if scale.paper else RECIPE
    setups = {}
    for name, pairs in WITHHELD.items():
        data = with_seen_test("composite", withheld=pairs, key_first=True)
        for depth in PAPER if scale.paper else DEPTHS:
            setups[name, depth] = setup(scale, data, replace(recipe, layers=depth))
    return setups


def depth_helps(scores: ByDepth) -> bool:
    """Every deeper network must beat the shallowest on average, and by more than the seeds differ."""
    from scipy.stats import mannwhitneyu

    shallowest, *deeper = scores.values()
    gains = min(map(mean, deeper)) > mean(shallowest) + _LEAST_GAIN
    pooled = [accuracy for seeds in deeper for accuracy in seeds]
    return gains and bool(mannwhitneyu(pooled, shallowest, alternative="greater").pvalue < _SIGNIFICANCE)


def summary(scores: Mapping[str, ByDepth]) -> list[str]:
    sentences = []
    for name, by_depth in scores.items():
        claim = verdict(depth_helps(by_depth), "deeper models do better on a withheld pair")
        depths = ", ".join(map(str, by_depth))
        means = percentages(map(mean, by_depth.values()))
        sentences.append(f"{name}: {depths} layers score {means}. {claim}")
    return sentences


def run(lab: Lab) -> Findings:
    scores: dict[str, dict[int, list[float]]] = {name: {} for name in WITHHELD}
    rows = []
    for (name, depth), runs in lab.runs.items():
        scores[name][depth] = accuracies(runs)
        rows.append([name, depth, accuracies(runs, "seen"), accuracies(runs)])
    series = [Series(name, list(row), list(row.values())) for name, row in scores.items()]
    series.append(from_paper("paper, (3,4) withheld", PAPER))
    return Findings(
        summary=summary(scores),
        sections=[
            Plot("Withheld pairs of the composite task", "layers", "accuracy on withheld pairs", series),
            Table("Accuracy, by seed", ["split", "layers", "trained pairs", "withheld pairs"], rows),
        ],
    )


STUDY = Study(
    title="Withheld composite pairs against depth",
    source=SOURCE,
    plan=plan,
    run=run,
    paper=PaperScale("The anchors' offsets are those of its public script; the plotted run's are unknown."),
)
