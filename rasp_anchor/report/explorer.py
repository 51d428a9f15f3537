"""What a page's script needs to show any head of any model: its patterns, and weights to run it."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Floats, Value, show
from rasp_anchor.model import sites
from rasp_anchor.model.model import Model
from rasp_anchor.report.explain import script_data
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.recordings import record_examples, refusals_on

# So that a page opens quickly. Later models, or larger ones, do without the weights.
_PATTERN_BYTES = 1_000_000
_WEIGHT_BYTES = 2_000_000
_BYTES_A_MODEL = 400_000


def packed(weights: Floats) -> str:
    """Numbers from 0 to 1 as base64, a byte each."""
    return base64.b64encode(np.rint(255 * np.clip(weights, 0, 1)).astype(np.uint8).tobytes()).decode()


def explorer_data(models: Mapping[str, Model], examples: Examples) -> dict[str, Any]:
    """The patterns of each model on as many of `examples` as there is room for."""
    heads = sum(len(model.network.heads) for model in models.values())
    sizes = np.cumsum(heads * examples.lengths * (examples.lengths + 1))
    examples = examples[: max(1, int((sizes <= _PATTERN_BYTES).sum()))]
    room = _WEIGHT_BYTES
    described = {}
    for name, model in models.items():
        described[name] = {"heads": list(map(str, model.network.heads)), "stored": _stored(model, examples)}
        size = sum(min(4 * array.size, 8 * int(np.count_nonzero(array))) for array in model.weights.values())
        # Position IDs and candidates come from the task's Python, which the page cannot run.
        if size <= min(room, _BYTES_A_MODEL) and examples.positions is None and not model.candidates:
            described[name]["live"] = _runnable(model)
            room -= size
    inputs = [
        {"tokens": list(map(show, tokens)), "scored": np.flatnonzero(is_scored).tolist()}
        for tokens, is_scored in zip(examples.inputs(), examples.scored, strict=True)
    ]
    return {"inputs": inputs, "models": described}


def broken_assumption(model: Model, refusal: str) -> str:
    """A refusal tells the program's author what to edit. This says what is wrong with the input."""
    guards = model.circuit.guards if model.circuit else ()
    broken = next((guard for guard in guards if guard.message in refusal), None)
    return f"It has no answer unless {broken.assumption}." if broken else refusal


def _stored(model: Model, examples: Examples) -> list[dict[str, Any]]:
    """For each input: every output, and all patterns as [heads, positions, BOS + positions]."""
    try:
        run = record_examples(model, examples)
    except RaspAnchorError:  # a compiled program may have less room than the models that it is compared with
        return []
    patterns = [sites.pattern(head.layer, head.index) for head in model.network.heads]
    run.keep(*{site.whole for site in patterns})
    refusals = refusals_on(model, examples)
    stored: list[dict[str, Any]] = []
    for row, (length, outputs) in enumerate(zip(examples.lengths, run.outputs, strict=True)):
        if row in refusals:
            stored.append({"refusal": broken_assumption(model, refusals[row])})
            continue
        weights = np.array([run[site][row, :length, :length] for site in patterns]).reshape(
            -1, length, length
        )
        on_bos = 1 - weights.sum(axis=2, keepdims=True)
        stored.append(
            {
                "outputs": [_output(output) for output in outputs],
                "patterns": packed(np.concatenate([on_bos, weights], axis=2)),
            }
        )
    return stored


def _output(value: Value) -> str | float:
    """A number stays one, as in the page's own forward pass, so that the page rounds both alike."""
    return value if isinstance(value, float) and math.isfinite(value) else show(value)


def _runnable(model: Model) -> dict[str, Any]:
    """As the step-through page holds a model, but a dense array needs no list of places."""
    data = script_data(model)
    for name, array in model.weights.items():
        if 2 * np.count_nonzero(array) > array.size:
            values = base64.b64encode(np.ascontiguousarray(array, "<f4").data).decode()
            data["weights"][name] = {"shape": array.shape, "places": None, "values": values}
    return data
