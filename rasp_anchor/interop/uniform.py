"""Weights in the shape that other libraries need: every block whole, and all of one size."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rasp_anchor.compiler.rounding import next_power_of_two
from rasp_anchor.interop.conventions import Block, block_weight, join_heads
from rasp_anchor.interop.memory import require_room
from rasp_anchor.language.values import Floats
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import EDITED, Model


@dataclass(frozen=True)
class ConvertedModel:
    """A model in another library's terms."""

    config: dict[str, Any]
    tensors: dict[str, Array]
    notes: list[str]  # how it differs from the model
    scaled_columns: dict[int, float] = field(default_factory=dict)  # and the factor that each is held times


@dataclass(frozen=True)
class UniformSizes:
    """The sizes that all blocks of an export share."""

    width: int
    layers: int
    heads: int
    d_head: int
    hidden: int


class WeightAndBias(NamedTuple):
    """A linear layer or a LayerNorm, as torch holds it."""

    weight: Array
    bias: Array

    def named(self, layer: str) -> dict[str, Array]:
        """Its entries in a state dict."""
        return {f"{layer}.weight": self.weight, f"{layer}.bias": self.bias}


def sizes_of(model: Model) -> UniformSizes:
    """The smallest sizes that hold every block. None is 0, which the libraries take to mean a default."""

    def largest(*endings: str, axis: int) -> int:
        lengths = [array.shape[axis] for name, array in model.weights.items() if name.endswith(endings)]
        return max([1, *lengths])

    return UniformSizes(
        width=model.weights["W_E"].shape[1],
        layers=max(1, model.network.blocks),
        heads=largest("W_Q", axis=0),
        d_head=largest("W_Q", "W_V", axis=2),
        hidden=largest("W_in", axis=1),
    )


def has_weight(model: Model, ending: str) -> bool:
    """Whether the name of some weight has that ending."""
    return any(name.endswith(ending) for name in model.weights)


def is_as_compiled(model: Model) -> bool:
    """Whether the weights are our compiler's, so that the circuit says all that the columns can hold."""
    return model.circuit is not None and model.circuit.layout != "tracr" and not model.info.get(EDITED)


def padded(array: Floats | None, *shape: int) -> Array:
    """Zeros of that shape, with `array` in the first corner."""
    whole = np.zeros(shape, np.float32)
    if array is not None:
        corner = tuple(slice(length) for length in array.shape)
        whole[corner] = array
    return whole


def position_table(model: Model, width: int) -> Array:
    """One table, with a row for each place too, since the libraries take its length as the longest input.

    Two tables become one that has a row for each pair of rows.
    """
    weights = model.weights
    table = weights.get("W_pos", np.zeros((0, width), np.float32))
    if "W_pos2" in weights:
        sums = table[:, None] + weights["W_pos2"]
        table = sums.reshape(-1, table.shape[1])
    places = model.max_len + model.architecture.bos
    return padded(table, max(len(table), places), width)


def norm_of(model: Model, name: str) -> WeightAndBias:
    """The gain and bias of the normalisation `name`, such as "ln_final"."""
    ones = np.ones(model.weights["W_E"].shape[1], np.float32)
    gain = model.weights.get(f"{name}.w", ones)
    bias = model.weights.get(f"{name}.b", np.zeros_like(ones))
    return WeightAndBias(gain, bias)


def uniform_blocks(model: Model, sizes: UniformSizes, *, keep_soft: bool = False) -> list[Block]:
    """Each block's weights, padded to `sizes`.

    Heads, neurons and columns keep their numbers. What is added is all zeros, and so writes nothing. A
    compiled head may become up to twice as sharp. With `keep_soft`, one that counts or averages gains an
    eighth at most, and so keeps its tolerance of noise. That takes four more bits of its scores.
    """
    per_block = sizes.width * (4 * sizes.heads * sizes.d_head + 2 * sizes.hidden)
    copies = 5  # converting and serialising each hold the weights
    require_room(
        "With all its layers of one size, the model",
        copies * sizes.layers * per_block,
        "Export it with --layout compact",
    )
    weights = model.weights
    shapes = _block_shapes(sizes, gated=has_weight(model, "W_gate"))
    blocks = []
    for layer in range(sizes.layers):
        block = {}
        for name, shape in shapes.items():
            block[name] = padded(weights.get(block_weight(layer, name)), *shape)
        if model.network.head_count(layer):
            _keep_scores(block, model, layer, keep_soft)
        blocks.append(block)
    return blocks


def linear_layers(block: Block) -> dict[str, WeightAndBias]:
    """A uniform block as `torch.nn.Linear` layers: q, k, v, o, in, out and perhaps gate."""
    layers = {}
    for letter in "QKV":
        weight = join_heads(block[f"attn.W_{letter}"])
        layers[letter.lower()] = WeightAndBias(weight.T, join_heads(block[f"attn.b_{letter}"]))
    width = len(block["attn.b_O"])
    layers["o"] = WeightAndBias(block["attn.W_O"].reshape(-1, width).T, block["attn.b_O"])
    for part in ("in", "out", "gate"):
        if f"mlp.W_{part}" in block:
            layers[part] = WeightAndBias(block[f"mlp.W_{part}"].T, block[f"mlp.b_{part}"])
    return layers


def _block_shapes(sizes: UniformSizes, gated: bool) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {
        "attn.W_O": (sizes.heads, sizes.d_head, sizes.width),
        "attn.b_O": (sizes.width,),
        "mlp.W_out": (sizes.hidden, sizes.width),
        "mlp.b_out": (sizes.width,),
    }
    for letter in "QKV":
        shapes[f"attn.W_{letter}"] = (sizes.heads, sizes.width, sizes.d_head)
        shapes[f"attn.b_{letter}"] = (sizes.heads, sizes.d_head)
    for part in ("in", "gate") if gated else ("in",):
        shapes[f"mlp.W_{part}"] = (sizes.width, sizes.hidden)
        shapes[f"mlp.b_{part}"] = (sizes.hidden,)
    return shapes


def _keep_scores(block: Block, model: Model, layer: int, keep_soft: bool) -> None:
    """Scores are divided by sqrt(d_head), so a head that padding has widened needs larger queries."""
    heads, _, d_head = block["attn.W_Q"].shape
    exact = math.sqrt(d_head) / math.sqrt(model.network.weight(layer, "attn.W_Q").shape[2])
    factors = np.full(heads, exact, np.float32)
    if model.circuit and is_as_compiled(model):
        # The exact factor would round, and break ties. Sharper scores only bring a head nearer its selector.
        factors[:] = power = next_power_of_two(exact)
        for head in model.circuit.heads:
            if keep_soft and head.layer == layer and head.role in ("count", "mean"):
                factors[head.index] = power * math.ceil(16 * exact / power) / 16
    block["attn.W_Q"] *= factors[:, None, None]
    block["attn.b_Q"] *= factors[:, None]


def common_divisor(numbers: Floats) -> float:
    """The largest number of which all are whole multiples, or 0 if all are 0."""
    ratios = [number.as_integer_ratio() for number in np.unique(numbers).tolist()]
    denominator = max((below for _, below in ratios), default=1)  # each is a power of two
    divisor: int = math.gcd(*(above * denominator // below for above, below in ratios))
    return float(divisor / denominator)
