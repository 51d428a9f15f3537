"""Writing a plan out as weights."""

import numpy as np

from rasp_anchor.compiler.back.allocate import attention_shape, output_classes
from rasp_anchor.compiler.back.plan import Plan
from rasp_anchor.compiler.back.stream import BOS_COLUMN, Affine, Stream
from rasp_anchor.compiler.front.builder import Setting
from rasp_anchor.compiler.graph import Input, Steps
from rasp_anchor.model.architecture import Array


def _zeros(*shape: int) -> Array:
    return np.zeros(shape, np.float32)


def emit(plan: Plan, setting: Setting, stream: Stream) -> dict[str, Array]:
    weights = _embeddings(plan, setting, stream)
    for stage in range(1, plan.last + 1):
        if stage in plan.heads:
            layer = _attention(plan, stage, stream)
        elif stage in plan.neurons:
            layer = _mlp(plan, stage, stream)
        else:
            continue
        weights |= {f"blocks.{(stage - 1) // 2}.{name}": array for name, array in layer.items()}
    weights |= _unembedding(plan, stream)
    return {name: array for name, array in weights.items() if "W_" in name or array.any()}


def _embeddings(plan: Plan, setting: Setting, stream: Stream) -> dict[str, Array]:
    width = len(stream.bos)
    tokens = _zeros(len(setting.vocab) + 1, width)
    positions = [_zeros(size + 1, width) for size in setting.position_ids or [setting.max_len]]

    def table(node: object) -> Array:
        assert isinstance(node, Input)
        return (tokens if node.source == "tokens" else positions[node.table])[1:]

    tokens[0, BOS_COLUMN] = 1
    for node, slot in plan.slots.items():
        if isinstance(node, Input) and slot.code is None:
            table(node)[np.arange(len(node.codes)), slot.columns[node.codes]] = 1
        elif isinstance(node, Input) and slot.code is not None:
            table(node)[:, slot.columns] = slot.code[node.codes]
    for steps, slot in plan.grids.items():
        assert isinstance(steps, Steps)
        tokens[:, slot.columns[0]] = slot.offset + steps.source.constant
        for view in steps.source.views:
            assert isinstance(view.node, Input)
            table(view.node)[:, slot.columns[0]] += np.array(view.values)[view.codes[view.node.codes]]
    stream.bos += tokens[0]
    return {"W_E": tokens} | dict(zip(("W_pos", "W_pos2"), positions, strict=False))


def _attention(plan: Plan, stage: int, stream: Stream) -> dict[str, Array]:
    shape, width = attention_shape(plan, stage), len(stream.bos)
    sizes = {"Q": shape.keys, "K": shape.keys, "V": shape.values}
    layer = {f"attn.W_{letter}": _zeros(shape.heads, width, size) for letter, size in sizes.items()}
    layer |= {f"attn.b_{letter}": _zeros(shape.heads, size) for letter, size in sizes.items()}
    out = layer["attn.W_O"] = _zeros(shape.heads, shape.values, width)
    added = np.zeros(width)
    for index, head in enumerate(plan.heads[stage]):
        queries, keys, values = (
            Affine(layer[f"attn.W_{x}"][index], layer[f"attn.b_{x}"][index]) for x in sizes
        )
        head.write_scores(stream, queries, keys)
        added += head.write_values(stream, values, out[index])
    stream.bos += added
    return layer


def _mlp(plan: Plan, stage: int, stream: Stream) -> dict[str, Array]:
    parts, width = plan.neurons[stage], len(stream.bos)
    hidden = max(1, sum(part.count for part in parts))
    layer = {
        "W_in": _zeros(width, hidden),
        "b_in": _zeros(hidden),
        "W_out": _zeros(hidden, width),
        "b_out": _zeros(width),
    }
    start, added = 0, np.zeros(width)
    for part in parts:
        inputs = Affine(layer["W_in"], layer["b_in"]).part(start, part.count)
        outputs = Affine(layer["W_out"][start : start + part.count], layer["b_out"])
        part.write(stream, inputs, outputs)
        if part.doubt is None:
            added += stream.at_bos(inputs) @ outputs.weights
        else:
            inputs.weights[BOS_COLUMN] = -np.maximum(stream.at_bos(inputs) + part.doubt, 0)
        start += part.count
    stream.bos += added + layer["b_out"]
    return {f"mlp.{name}": array for name, array in layer.items()}


def _unembedding(plan: Plan, stream: Stream) -> dict[str, Array]:
    classes, first = output_classes(plan), int(plan.number is not None)
    weights, bias = _zeros(len(stream.bos), first + len(classes)), _zeros(first + len(classes))
    logits, code = Affine(weights, bias), plan.output.code
    matrix = None if code is None else code.T
    if plan.number:
        stream.read_sum(plan.number, logits.part(0, 1), np.ones(1))
        matrix = np.eye(plan.output.width)[:, classes]
    stream.read(plan.output, logits.part(first, len(classes)), matrix)
    return {"W_U": weights, "b_U": bias}
