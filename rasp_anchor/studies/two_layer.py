"""Two attention layers with nothing else, and what their heads do."""

from dataclasses import replace

import numpy as np
from markupsafe import Markup

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.language.values import Floats
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout
from rasp_anchor.report.page import heat_map
from rasp_anchor.studies.anchors import SOURCE, accuracies, mean, seeded_runs, verdict
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.trainer import Run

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


def as_model(run: Run, task: Task) -> Model:
    """A bare network as an ordinary one, in which each layer writes to columns of its own."""
    stages, width = run.recipe.layers + 1, run.recipe.width
    columns = np.eye(stages * width, dtype=np.float32).reshape(stages, width, -1)
    weights = {name: run.weights[name] @ columns[0] for name in ("W_E", "W_pos")}
    weights |= {"W_U": columns[-1].T @ run.weights["W_U"], "b_U": run.weights["b_U"]}
    for layer in range(run.recipe.layers):
        stem = f"blocks.{layer}.attn.W_"
        weights |= {stem + letter: columns[layer].T @ run.weights[stem + letter] for letter in "QKV"}
        weights[stem + "O"] = run.weights[stem + "O"] @ columns[layer + 1]
    architecture = Architecture(max_len=task.max_len, causal=task.causal, bos=False)
    return Model(weights, architecture, task.vocabulary, Readout(task_data(task).outputs))


def route(model: Model, task: Task) -> tuple[int, float, float]:
    """Where layer 2 mostly looks from the last position, counted from the anchor, and with what weight;
    and the weight that layer 1 puts on the key, averaged over the rows that layer 2 reads."""
    inputs = task_data(task).held_out[:200].inputs()
    anchors, rows = np.array([tokens.index(ANCHOR) for tokens in inputs]), np.arange(len(inputs))
    stages = [model.stages(tokens) for tokens in inputs]
    first, second = (
        np.stack([seen[f"blocks.{layer}.attn.pattern"][0] for seen in stages]) for layer in (0, 1)
    )
    read: Floats = second[:, -1]
    offsets = np.arange(task.max_len) - anchors[:, None] + task.max_len
    by_offset = np.bincount(offsets.ravel(), read.ravel()) / len(inputs)
    on_key = (read * first[rows, :, anchors + 1]).sum(axis=1).mean()
    return int(by_offset.argmax()) - task.max_len, float(by_offset.max()), float(on_key)


def patterns(model: Model, task: Task, seed: int) -> Markup:
    stages = model.stages(task.example)
    maps = [
        Markup("<figure>{}<figcaption>Layer {}</figcaption></figure>").format(
            heat_map(stages[f"blocks.{layer}.attn.pattern"][0], task.example, title=f"Layer {layer + 1}"),
            layer + 1,
        )
        for layer in (0, 1)
    ]
    text = '<h2>Attention of the bare model, seed {}</h2><div class="row">{}</div>'
    return Markup(text).format(seed, Markup().join(maps))


def run(lab: Lab) -> Findings:
    causal = load_task("identity", anchor=ANCHOR)
    unmasked = replace(causal, causal=False)
    runs = {
        name: seeded_runs(lab, unmasked if recipe.network == "bare" else causal, recipe)
        for name, (recipe, _) in VARIANTS.items()
    }
    bare = [run for run in next(iter(runs.values())) if run.diverged is None]
    models = [as_model(run, unmasked) for run in bare]
    routes = [route(model, unmasked) for model in models]
    like_paper = sum(offset == 0 and min(weights) > SHARP for offset, *weights in routes)
    scores, papers = [accuracies(seeds) for seeds in runs.values()], [paper for _, paper in VARIANTS.values()]
    series = [
        Series("ours", list(runs), scores),
        Series("paper (middle of its range)", list(runs), papers, paper=True),
    ]
    return Findings(
        summary=[
            verdict(mean(scores[0]) >= 0.95, "two bare attention layers can learn the identity task"),
            f"They average {mean(scores[0]):.0%}; one full layer averages {mean(scores[-1]):.0%}.",
            "In the paper, layer 1 shifts the key back onto the anchor, and layer 2 broadcasts it. "
            f"{like_paper} of {len(lab.seeds)} seeds do so, with over half the weight at each step.",
        ],
        sections=[
            Plot("What the identity task needs", "network", "test accuracy", series),
            *(patterns(model, unmasked, run.seed) for run, model in zip(bare[:1], models, strict=False)),
            Table(
                "Test accuracy",
                ["network", "by seed", "paper (lowest, highest)"],
                list(zip(runs, scores, papers, strict=True)),
            ),
            Table(
                "The key's route through the bare model",
                ["seed", "layer 2 reads anchor +", "with weight", "layer 1's weight on the key there"],
                [[run.seed, *found] for run, found in zip(bare, routes, strict=True)],
            ),
        ],
    )


STUDY = Study(title="The simplified two-layer model", source=SOURCE, run=run, seeds=5)
