"""Writing a plan out as weights."""

import numpy as np

from rasp_anchor.compiler.back.allocate import attention_shape, output_classes
from rasp_anchor.compiler.back.codes import output_code
from rasp_anchor.compiler.back.plan import ModelPlan
from rasp_anchor.compiler.back.stream import Affine, StreamWriter
from rasp_anchor.compiler.front.builder import Setting
from rasp_anchor.compiler.graph import Input, Steps
from rasp_anchor.language.values import Floats
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import BOS_COLUMN


def _zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def emit(plan: ModelPlan, setting: Setting, stream: StreamWriter) -> dict[str, Array]:
    """The model's weights by name. Layers are written in order, since each corrects for BOS as it is then."""
    weights = _embeddings(plan, setting, stream)
    for stage in range(1, plan.last + 1):
        if stage in plan.heads:
            layer = _attention(plan, stage, stream)
        elif stage in plan.neurons:
            layer = _mlp(plan, stage, stream)
        else:
            continue
        block = (stage - 1) // 2
        weights |= {f"blocks.{block}.{name}": array for name, array in layer.items()}
    weights |= _unembedding(plan, stream)
    # A bias that is all zeros is left out.
    return {name: array for name, array in weights.items() if "W_" in name or array.any()}


def _embeddings(plan: ModelPlan, setting: Setting, stream: StreamWriter) -> dict[str, Array]:
    """The token and position tables. They write every variable that depends on one of those alone."""
    width = len(stream.bos)
    tokens = _zeros(len(setting.vocab) + 1, width)
    positions = [_zeros(size + 1, width) for size in setting.position_ids or [setting.max_len]]

    def table(node: object) -> Array:
        assert isinstance(node, Input)
        rows = tokens if node.source == "tokens" else positions[node.table]
        return rows[1:]  # row 0 is for BOS

    tokens[0, BOS_COLUMN] = 1
    for node, slot in plan.slots.items():
        if not isinstance(node, Input):
            continue
        if slot.code is None:
            table(node)[np.arange(len(node.codes)), slot.columns[node.codes]] = 1
        else:
            table(node)[:, slot.columns] = slot.code[node.codes]

    # A staircase's column starts with its grid's offset, and with the terms that depend on the input alone.
    for steps, slot in plan.grids.items():
        assert isinstance(steps, Steps) and slot.grid
        [column] = slot.columns
        if slot.written:
            tokens[:, column] = slot.grid.offset
        for view in steps.source.views:
            assert isinstance(view.node, Input)
            code_by_row = view.codes[view.node.codes]
            table(view.node)[:, column] += slot.grid.rounded(np.array(view.values))[code_by_row]
    stream.bos += tokens[0]
    return {"W_E": tokens} | dict(zip(("W_pos", "W_pos2"), positions, strict=False))


def _offsets_taken_back(plan: ModelPlan, stage: int, width: int) -> Array:
    """The output bias of a sublayer that writes the last term of some staircases' sources."""
    bias = _zeros(width)
    for slot in plan.grids.values():
        if slot.grid and slot.written == stage:
            bias[slot.columns] = -slot.grid.offset
    return bias


def _attention(plan: ModelPlan, stage: int, stream: StreamWriter) -> dict[str, Array]:
    """The weights of the heads at one stage."""
    shape = attention_shape(plan, stage)
    width = len(stream.bos)
    sizes = {"Q": shape.keys, "K": shape.keys, "V": shape.values}
    layer = {f"attn.W_{letter}": _zeros(shape.heads, width, size) for letter, size in sizes.items()}
    layer |= {f"attn.b_{letter}": _zeros(shape.heads, size) for letter, size in sizes.items()}
    out = layer["attn.W_O"] = _zeros(shape.heads, shape.values, width)

    def projection(letter: str, index: int) -> Affine:
        return Affine(layer[f"attn.W_{letter}"][index], layer[f"attn.b_{letter}"][index])

    added_at_bos = np.zeros(width)  # kept aside, since all heads of the layer read the stream before it
    for index, head in enumerate(plan.heads[stage]):
        head.write_scores(stream, projection("Q", index), projection("K", index))
        added_at_bos += head.write_values(stream, projection("V", index), out[index])
    bias = layer["attn.b_O"] = _offsets_taken_back(plan, stage, width)
    stream.bos += added_at_bos + bias
    return layer


def _mlp(plan: ModelPlan, stage: int, stream: StreamWriter) -> dict[str, Array]:
    """The weights of the neurons at one stage."""
    groups = plan.neurons[stage]
    width = len(stream.bos)
    hidden = max(1, sum(group.count for group in groups))
    layer = {
        "W_in": _zeros(width, hidden),
        "b_in": _zeros(hidden),
        "W_out": _zeros(hidden, width),
        "b_out": _offsets_taken_back(plan, stage, width),
    }
    start = 0
    added_at_bos = np.zeros(width)
    for group in groups:
        inputs = Affine(layer["W_in"], layer["b_in"]).part(start, group.count)
        outputs = Affine(layer["W_out"][start : start + group.count], layer["b_out"])
        group.write(stream, inputs, outputs)
        inputs_at_bos = stream.at_bos(inputs)
        if group.doubt is None:
            added_at_bos += inputs_at_bos @ outputs.weights
        else:  # keep them silent at BOS, so that its vector stays known
            inputs.weights[BOS_COLUMN] = -np.maximum(inputs_at_bos + group.doubt, 0)
        start += group.count
    stream.bos += added_at_bos + layer["b_out"]
    return {f"mlp.{name}": array for name, array in layer.items()}


def _unembedding(plan: ModelPlan, stream: StreamWriter) -> dict[str, Array]:
    """A logit for each value of the output. If the output is numerical, the number comes before those."""
    classes = output_classes(plan)
    first_class = 1 if plan.number else 0
    logit_count = first_class + len(classes)
    weights = _zeros(len(stream.bos), logit_count)
    bias = _zeros(logit_count)
    logits = Affine(weights, bias)

    to_logits: Floats | None = None  # a one-hot output is its own logits
    if plan.number:
        stream.read_sum(plan.number, logits.part(0, 1), np.ones(1))
        to_logits = np.eye(plan.output.width)[:, classes]
    elif plan.output.code is not None:
        code = output_code(logit_count)
        to_logits = code.weights.T
        bias += code.biases
    stream.read(plan.output, logits.part(first_class, len(classes)), to_logits)
    return {"W_U": weights, "b_U": bias}
