"""One input followed through a model, step by step, as a plain record and as a text table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from rich.cells import cell_len

from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Floats, Value, show
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import SELECTED_WITHIN, Guard, Head, Variable
from rasp_anchor.model.model import Model
from rasp_anchor.report.renaming import new_names

NOTICEABLE = 0.005  # the least attention that is shown
_LISTED = 3  # firing neurons or attended positions that are named; more are only counted
_LABEL_COLUMNS = 2  # of the table: the step and the row's name. The rest are positions


@dataclass(frozen=True)
class TraceStep:
    """The embedding or one sublayer, with what the circuit says of it."""

    kind: Literal["embedding", "attention", "mlp"]
    stage: int
    writes: tuple[Variable, ...]
    heads: tuple[Head | None, ...] = ()  # None where a head has no known role

    @property
    def layer(self) -> int:
        return (self.stage - 1) // 2  # -1 for the embedding

    @property
    def title(self) -> str:
        return stage_title(self.stage)


def stage_title(stage: int) -> str:
    """What pages call the step that ends at `stage`."""
    if stage == 0:
        return "Embedding"
    site = sites.residual(stage)
    sublayer = "Attention" if site.kind == "resid_mid" else "MLP"
    return f"{sublayer} {site.layer}"


def variables_of(model: Model) -> tuple[Variable, ...]:
    """A compiled model's variables, in the order in which they are written. Other models have none."""
    if model.circuit is None:
        return ()
    return tuple(sorted(model.circuit.variables, key=lambda variable: variable.written))


def steps_of(model: Model) -> list[TraceStep]:
    """The embedding, and each sublayer that the model has."""

    def written_at(stage: int) -> tuple[Variable, ...]:
        return tuple(variable for variable in variables_of(model) if variable.written == stage)

    network = model.network
    known_heads = {(head.layer, head.index): head for head in model.circuit.heads} if model.circuit else {}
    steps = [TraceStep("embedding", 0, written_at(0))]
    for layer in range(network.blocks):
        if network.head_count(layer):
            stage = sites.resid_mid(layer).stage
            heads = tuple(known_heads.get((layer, index)) for index in range(network.head_count(layer)))
            steps.append(TraceStep("attention", stage, written_at(stage), heads))
        if network.neuron_count(layer):
            stage = sites.resid_post(layer).stage
            steps.append(TraceStep("mlp", stage, written_at(stage)))
    return steps


def trace(model: Model, tokens: Sequence[Value], positions: PositionIds | None = None) -> dict[str, Any]:
    """What the model holds after each step on `tokens`. forward.js makes the same record in the browser.

    If the input breaks an assumption, `refusal` says which, and the steps end where it broke.
    """
    [outputs], refusals = model.attempt([tokens], None if positions is None else [positions])
    refusal = refusals.get(0)
    guards = model.circuit.guards if model.circuit else ()
    broken = next((guard for guard in guards if guard.message == refusal), None)

    # Variables written after the broken guard's stage mean nothing. A guard on how many positions a head
    # selects is about the attention that follows its stage, so that step is shown too.
    last_sound_stage = broken.stage if broken else np.inf
    crowded = broken if broken and broken.kind == "width" else None
    last_shown_stage = last_sound_stage + 1 if crowded else last_sound_stage
    sound_variables = [variable for variable in variables_of(model) if variable.written <= last_sound_stage]

    activations = model.unchecked_stages(tokens, positions)
    records = []
    for step in steps_of(model):
        if step.stage <= last_shown_stage:
            records.append(_step_record(step, activations, sound_variables, model.architecture.bos))
        if crowded and step.stage == last_shown_stage:
            records[-1]["crowded"] = _selections(model, crowded, tokens, positions)
    return {
        "tokens": list(map(show, tokens)),
        "steps": records,
        "outputs": None if refusal else [cell(model, output) for output in outputs],
        "refusal": refusal,
    }


def _step_record(
    step: TraceStep, activations: dict[str, Array], variables: list[Variable], has_bos: bool
) -> dict[str, Any]:
    after_bos = slice(int(has_bos), None)
    residual = activations[sites.residual(step.stage).name][after_bos]
    held = {variable.name: variable.read(residual) for variable in variables if variable.held_at(step.stage)}
    record: dict[str, Any] = {"step": step.title, "variables": held}
    if step.kind == "attention":
        patterns = activations[sites.pattern(step.layer).name][:, after_bos]
        record["attention"] = patterns.astype(float).round(3).tolist()
    if step.kind == "mlp":
        hidden = activations[sites.neurons(step.layer).name][after_bos]
        record["neurons"] = {
            variable.name: _firing(hidden, *variable.neurons) for variable in step.writes if variable.neurons
        }
    return record


def _selections(
    model: Model, guard: Guard, tokens: Sequence[Value], positions: PositionIds | None
) -> dict[str, Any]:
    """The positions that each row of a head selects: those that score about as much as BOS, or more.

    The pattern would not show that they are too many, since the head gives all its weight to the first.
    """
    compiled = model.guardian or model  # assumptions are checked with the weights as they were compiled
    layer = sites.residual(guard.stage + 1).layer
    scores = compiled.unchecked_stages(tokens, positions)[sites.scores(layer).name][guard.head]
    selected = [np.flatnonzero(row[1:] >= row[0] - SELECTED_WITHIN).tolist() for row in scores[1:]]
    return {"head": guard.head, "most": guard.most, "selected": selected}


def cell(model: Model, output: Value) -> float | str:
    """An output as records hold it: a measured number, or the label of an exact value."""
    return output if model.readout.numerical and isinstance(output, float) else show(output)


def _firing(hidden: Floats, start: int, stop: int) -> list[str]:
    """For each position, which of the neurons `start` to `stop` fire."""
    texts = []
    for activations in hidden[:, start:stop]:
        neurons = start + np.flatnonzero(activations > NOTICEABLE)
        if len(neurons) > _LISTED:
            texts.append(f"{len(neurons)} fire")
        else:
            texts.append(" ".join(f"#{neuron}" for neuron in neurons) or "-")
    return texts


def text_of(held: float | str) -> str:
    """A cell of a record for a terminal: float32's noise rounded away, control characters spelt out."""
    if isinstance(held, float):
        rounded = round(held, 5) + 0.0  # adding 0.0 turns -0.0 into 0.0
        return f"{rounded:.6g}"
    return held if held.isprintable() and held.strip() else repr(held)


def trace_table(model: Model, record: dict[str, Any]) -> str:
    """A `trace` as text: a row for each head and each new variable, and a column for each position."""
    rows = [
        ["", "position", *map(str, range(len(record["tokens"])))],
        ["Input", "", *map(text_of, record["tokens"])],
    ]
    names = new_names(model, None)
    # The record stops early if the input was refused.
    for step, step_record in zip(steps_of(model), record["steps"], strict=False):
        title = step.title
        for name, cells in _table_lines(step, step_record, model.architecture.bos):
            rows.append([title, text_of(names.get(name, name)), *map(text_of, cells)])
            title = ""
    if record["outputs"]:
        rows.append(["Output", "", *map(text_of, record["outputs"])])
    return aligned(rows)


def _table_lines(step: TraceStep, record: dict[str, Any], has_bos: bool) -> list[tuple[str, list[Any]]]:
    """The name and the cells of each of a step's lines."""
    lines = []
    for index, head in enumerate(step.heads):
        role = f" ({head.action() if head.reaches else head.role})" if head else ""
        attended = [_attended(row, has_bos) for row in record["attention"][index]]
        lines.append((f"head {index}{role} reads", attended))
    if crowded := record.get("crowded"):
        selected = [_places(row) or "-" for row in crowded["selected"]]
        lines.append((f"head {crowded['head']} selects", selected))
    for variable in step.writes:
        if variable.name in record["variables"]:
            lines.append((variable.name, record["variables"][variable.name]))
    return lines


def _attended(row: Sequence[float], has_bos: bool) -> str:
    """The positions that get a good share of a row's attention."""
    good_share = max(row) / 4
    weights_of_tokens = row[1:] if has_bos else row
    positions = [position for position, weight in enumerate(weights_of_tokens) if weight >= good_share]
    return _places(positions) or "BOS"


def _places(places: Sequence[int]) -> str:
    """Ascending positions in brief: `2..5` for a run, `(6)` for six scattered ones, or `1,3`."""
    is_run = len(places) > 2 and places[-1] - places[0] == len(places) - 1
    if is_run:
        return f"{places[0]}..{places[-1]}"
    if len(places) > _LISTED:
        return f"({len(places)})"
    return ",".join(map(str, places))


def aligned(rows: list[list[str]]) -> str:
    """Labels to the left and values to the right, by the width that a terminal gives each character."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for column, text in enumerate(row):
            gap = " " * (widths[column] - cell_len(text))
            cells.append(text + gap if column < _LABEL_COLUMNS else gap + text)
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
