"""One method on three models: a compiled one whose answer is known, a trained one, and GPT-2."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rasp_anchor.analysis.function_vectors.extraction import FunctionVectors, function_vectors
from rasp_anchor.files.catalogue import load_task
from rasp_anchor.interop.pretrained import load_pretrained
from rasp_anchor.model.model import Model
from rasp_anchor.programs.in_context import PAIRS, STYLES
from rasp_anchor.programs.pair_lists import word_lists
from rasp_anchor.report.drawings import HeatMaps
from rasp_anchor.report.exhibits import Exhibit
from rasp_anchor.report.vectors import CONDITIONS, effect_map
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.training.progress import progress_bar

_REAL_MODEL = "openai-community/gpt2"
_TASK_VARIABLES = {"last", "upper", "double"}
_PLOTTED = {
    "zero_shot": "no edit",
    "with_vector": "function vector",
    "layer_mean": "layer mean",
    "random_heads": "random heads",
    "wrong_task": "wrong task",
}


def run(lab: Lab) -> Findings:
    real = None if lab.small else load_pretrained(_REAL_MODEL)  # first, since it may not be reachable
    task = load_task("in-context")
    recipe = task.recipes["in-context"].changed({"steps": 20, "layers": 1} if lab.small else {})
    compiled = function_vectors(task.compile(), PAIRS)
    models = (lab.train(task, recipe, seed).model for seed in lab.seeds)
    trained = [function_vectors(model, PAIRS) for model in models if model]
    found = {"compiled": [compiled], "trained": trained, "GPT-2": [_past_tense(real)] if real else []}
    found = {kind: results for kind, results in found.items() if results}
    composed = {kind: list(map(_composed, found.get(kind, ()))) for kind in ("compiled", "trained")}

    def measured(kind: str, condition: str) -> list[Any]:
        return [getattr(result.mean, condition) for result in found[kind]]

    rows: list[list[Any]] = [
        [label.strip(), *(measured(kind, key) for kind in found)] for key, label in CONDITIONS.items()
    ]
    rows += [
        ["Composed, zero-shot", *(composed.get(kind) for kind in found)],
        ["Heads in the vector", *([len(result.heads) for result in found[kind]] for kind in found)],
        ["Added after block", *([result.layer for result in found[kind]] for kind in found)],
    ]
    zero_shot = [
        Series(
            kind,
            list(_PLOTTED.values()),
            [[y for y in measured(kind, key) if y is not None] for key in _PLOTTED],
        )
        for kind in found
    ]
    sections: list[Exhibit] = [
        Table("Test accuracy (trained: each seed)", ["", *found], rows),
        Plot("Zero-shot accuracy", "added to the last token", "accuracy", zero_shot),
        Plot(
            "Where the vector works",
            "share of the blocks before it",
            "accuracy",
            [*map(_by_depth, found.items())],
        ),
        HeatMaps(
            "Average indirect effect of each head",
            [effect_map(results[0], kind) for kind, results in found.items()],
        ),
    ]
    summary = [recovery(compiled, composed["compiled"][0]), *map(_gain, found.items())]
    records = {kind: [result.record() for result in results] for kind, results in found.items()}
    return Findings(summary, sections, records | {"composed": composed})


def _past_tense(model: Model) -> FunctionVectors:
    tasks, controls = ({name: word_lists()[name]} for name in ("present-past", "country-capital"))
    with progress_bar("GPT-2", 100) as advance:
        return function_vectors(model, tasks, controls=controls, progress=advance)


def _composed(found: FunctionVectors) -> float:
    """last-F = first-F + last-copy - first-copy, over every F but copying."""
    move = found.vectors["last-copy"] - found.vectors["first-copy"]
    styles = [style for style in STYLES if style != "copy"]
    return float(np.mean([found.accuracy(f"last-{f}", found.vectors[f"first-{f}"] + move) for f in styles]))


def _by_depth(entry: tuple[str, Sequence[FunctionVectors]]) -> Series:
    kind, results = entry
    curves = np.array(
        [np.mean([task.by_layer for task in result.tasks.values()], axis=0) for result in results]
    )
    blocks = curves.shape[1]
    return Series(kind, [(block + 1) / blocks for block in range(blocks)], curves.T.tolist())


def recovery(found: FunctionVectors, composed: float) -> str:
    assert found.model.circuit
    known = {
        (head.layer, head.index) for head in found.model.circuit.heads if _TASK_VARIABLES & {*head.writes}
    }
    verdict = "exactly those" if known == set(found.heads) else f"{sorted(found.heads)} instead"
    return (
        f"In the compiled model {len(known)} of {len(found.effects)} heads carry the task, and the "
        f"method picks {verdict}. The vector first-F + last-copy - first-copy gets {composed:.0%} of last-F."
    )


def _gain(entry: tuple[str, Sequence[FunctionVectors]]) -> str:
    kind, results = entry
    before = np.mean([result.mean.zero_shot for result in results])
    after = ", ".join(f"{result.mean.with_vector:.0%}" for result in results)
    return (
        f"{kind[0].upper()}{kind[1:]}: zero-shot accuracy goes from {before:.0%} to {after} with the vector."
    )


STUDY = Study(
    title="Function vectors in a compiled, a trained and a real model",
    source="Todd et al. 2024, arXiv:2310.15213",
    run=run,
)
