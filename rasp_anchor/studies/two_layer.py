"""Two attention layers with nothing else, and what their heads do."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, partial

import numpy as np

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout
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
SHARP = 0.5
PAPER_WIDTH = 201  # of the bare model


@dataclass(frozen=True)
class Route:
    """How the key reaches the last position."""

    offset: int  # where layer 1 mostly looks from the last position, counted from the anchor
    weight: float  # how much of its attention goes there
    on_key: float  # layer 0's attention on the key, averaged over the positions that layer 1 reads

    @property
    def is_the_papers(self) -> bool:
        return self.offset == 0 and min(self.weight, self.on_key) > SHARP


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
    architecture = Architecture(max_len=task.max_len, causal=task.causal, bos=False)
    return Model(weights, architecture, task.vocabulary, Readout(task_data(task).outputs))


def route(model: Model, task: Task) -> Route:
    inputs = task_data(task).held_out[:200].inputs()
    anchors = np.array([tokens.index(ANCHOR) for tokens in inputs])
    recording = record(model, inputs)
    read_by_last = recording[sites.pattern(1, 0)][:, -1]
    on_key = recording[sites.pattern(0, 0)][np.arange(len(inputs)), :, anchors + 1]

    from_anchor = np.arange(task.max_len) - anchors[:, None]
    bins = from_anchor + task.max_len  # bincount takes no negative numbers
    by_offset = np.bincount(bins.ravel(), weights=read_by_last.ravel()) / len(inputs)
    return Route(
        offset=int(by_offset.argmax()) - task.max_len,
        weight=float(by_offset.max()),
        on_key=float((read_by_last * on_key).sum(axis=1).mean()),
    )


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


def summary(scores: Mapping[str, Sequence[float]], routes: Sequence[Route]) -> list[str]:
    """Networks are compared only on equally many examples."""
    most, bare, two_full, one_full = (mean(scores[name]) for name in VARIANTS)
    like_paper = sum(found.is_the_papers for found in routes)
    seeds = len(next(iter(scores.values())))
    return [
        verdict(most >= 0.95, "two bare attention layers can learn the identity task"),
        f"With 30,000 examples they average {most:.0%}. With 1000, they average {bare:.0%}, two full layers "
        f"{two_full:.0%}, and one full layer {one_full:.0%}.",
        "In the paper, layer 0 shifts the key back onto the anchor, and layer 1 broadcasts it. "
        f"{like_paper} of {seeds} seeds do so, with over half the weight at each step.",
    ]


def run(lab: Lab) -> Findings:
    runs = lab.runs
    unmasked = _identity(causal=False)
    with_most_examples = next(iter(runs.values()))
    models = {run.seed: as_model(run, unmasked) for run in with_most_examples if run.diverged is None}
    routes = {seed: route(model, unmasked) for seed, model in models.items()}
    pictures = [patterns(models[seed], unmasked, seed) for seed in list(models)[:1]]
    scores = [accuracies(seeds) for seeds in runs.values()]
    papers = [paper for _, paper in VARIANTS.values()]
    series = [
        Series("ours", list(runs), scores),
        Series("paper (middle of its range)", list(runs), papers, paper=True),
    ]
    return Findings(
        summary=summary(dict(zip(runs, scores, strict=True)), list(routes.values())),
        sections=[
            Plot("What the identity task needs", "network", "test accuracy", series),
            *pictures,
            Table(
                "Test accuracy",
                ["network", "by seed", "paper (lowest, highest)"],
                list(zip(runs, scores, papers, strict=True)),
            ),
            Table(
                "The key's route through the bare model",
                ["seed", "layer 1 reads anchor +", "with weight", "layer 0's weight on the key there"],
                [[seed, *astuple(found)] for seed, found in routes.items()],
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
