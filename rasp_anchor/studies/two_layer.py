"""Two attention layers with nothing else, and what their heads do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from rasp_anchor.analysis.causal.comparison import SAMPLES, compare
from rasp_anchor.analysis.causal.records import Judgement
from rasp_anchor.files.catalogue import load_task
from rasp_anchor.model import sites
from rasp_anchor.model.from_weights import from_weights
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import record
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.studies.anchors import SOURCE, accuracies, paper_recipe, setup
from rasp_anchor.studies.claims import mean, verdict
from rasp_anchor.studies.plan import Plan, Scale
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.run import Run

ANCHOR = 3
BARE = Recipe(network="bare", bos=False, embedding_scale=0.3, steps=1500, decay=0.1, samples=30_000)
FULL = Recipe(bos=False, samples=1000)
# Each with the lowest and the highest accuracy in the paper.
VARIANTS = {
    "bare, 30,000 examples": (BARE, [1.0]),
    "bare, 1000 examples": (replace(BARE, samples=1000), [0.04, 0.99]),
    "two full layers, 1000": (FULL, [1.0]),
    "one full layer, 1000": (replace(FULL, layers=1), [0.07, 0.13]),
}
PAPERS_FORM = "look-ahead"  # the rival of `identity` in which the anchor fetches the key
PAPER_WIDTH = 201  # of the bare model


def as_model(run: Run, task: Task) -> Model:
    """A bare network as an ordinary one, in which each layer writes to columns of its own."""
    stages = run.recipe.layers + 1
    width = run.recipe.width
    # columns[i] puts a vector into the i-th stretch of a residual stream that is `stages` times as wide.
    columns = np.eye(stages * width, dtype=np.float32).reshape(stages, width, -1)
    weights = {name: run.weights[name] @ columns[0] for name in ("W_E", "W_pos")}
    weights |= {"W_U": columns[-1].T @ run.weights["W_U"], "b_U": run.weights["b_U"]}
    for layer in range(run.recipe.layers):
        block = sites.block(layer)
        for name in ("attn.W_Q", "attn.W_K", "attn.W_V"):
            weights[block + name] = columns[layer].T @ run.weights[block + name]
        weights[block + "attn.W_O"] = run.weights[block + "attn.W_O"] @ columns[layer + 1]
    return from_weights(weights, task.vocabulary.given, causal=task.causal, outputs=task_data(task).outputs)


def as_row(judgement: Judgement) -> list[object]:
    """The verdict, and for each step of the paper's form, the best heads and their agreement."""
    [evidence] = [each for each in judgement.evidence if each.hypothesis == PAPERS_FORM]
    effects = [step.effect for step in evidence.steps]
    figures = [effect and f"{' + '.join(effect.group)}: {effect.worst.value:.2f}" for effect in effects]
    return [judgement.name, judgement.verdict, judgement.hypothesis, *figures]


def patterns(model: Model, task: Task, seed: int) -> HeatMaps:
    recording = record(model, [task.example])
    maps = [
        HeatMap(f"Layer {layer}", recording[sites.pattern(layer, 0)][0], task.example, task.example)
        for layer in (0, 1)
    ]
    return HeatMaps(f"Attention of the bare model, seed {seed}", maps)


@cache
def _identity(causal: bool) -> Task:
    return replace(load_task("identity", anchor=ANCHOR), causal=causal)


def plan(scale: Scale) -> Plan:
    setups = {}
    for name, (recipe, _) in VARIANTS.items():
        is_bare = recipe.network == "bare"
        if scale.paper:
            assert recipe.samples
            bare = {"network": "bare", "width": PAPER_WIDTH, "head_width": None} if is_bare else {}
            recipe = paper_recipe(recipe.samples).changed({"layers": recipe.layers, "heads": 1, **bare})
        setups[name] = setup(scale, partial(_identity, causal=not is_bare), recipe)
    return setups


def summary(scores: Mapping[str, Sequence[float]], followed: Sequence[str | None]) -> list[str]:
    """`followed` names the program that each bare model holds. Only networks on equal data are compared."""
    most, bare, two_full, one_full = (mean(scores[name]) for name in VARIANTS)
    seeds = len(next(iter(scores.values())))
    return [
        verdict(most >= 0.95, "two bare attention layers can learn the identity task"),
        f"With 30,000 examples they average {most:.0%}. With 1000, they average {bare:.0%}, two full layers "
        f"{two_full:.0%}, and one full layer {one_full:.0%}.",
        "In the paper, layer 0 shifts the key back onto the anchor, and layer 1 broadcasts it. "
        f"By patching, {followed.count(PAPERS_FORM)} of {seeds} seeds are shown to do so.",
    ]


def run(lab: Lab) -> Findings:
    runs = lab.runs
    unmasked = _identity(causal=False)
    with_most_examples = next(iter(runs.values()))
    models = {run.seed: as_model(run, unmasked) for run in with_most_examples if run.diverged is None}
    # The task's other programs are written for the mask. A model without one may still run any of them.
    named = {f"seed {seed}": model for seed, model in models.items()}
    samples = SAMPLES // 5 if lab.small else SAMPLES
    judged = compare(_identity(causal=True), named, samples=samples).runs if named else []
    pictures = [patterns(models[seed], unmasked, seed) for seed in list(models)[:1]]
    scores = [accuracies(seeds) for seeds in runs.values()]
    papers = [paper for _, paper in VARIANTS.values()]
    series = [
        Series("ours", list(runs), scores),
        Series("paper (middle of its range)", list(runs), papers, paper=True),
    ]
    return Findings(
        summary=summary(dict(zip(runs, scores, strict=True)), [each.hypothesis for each in judged]),
        sections=[
            Plot("What the identity task needs", "network", "test accuracy", series),
            *pictures,
            Table(
                "Test accuracy",
                ["network", "by seed", "paper (lowest, highest)"],
                list(zip(runs, scores, papers, strict=True)),
            ),
            Table(
                "What the bare model runs",
                ["model", "verdict", "follows", "the anchor fetches the key", "the anchor is read"],
                list(map(as_row, judged)),
            ),
        ],
    )


STUDY = Study(
    title="The simplified two-layer model",
    source=SOURCE,
    plan=plan,
    run=run,
    paper=PaperScale("The bare model's output layer, and its schedule, are our choices.", seeds=5),
    seeds=5,
)
