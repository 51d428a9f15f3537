"""Folding another library's ways into the weights, wherever that is exact.

Our forward pass knows one way to split heads, to scale scores and to rotate. Whatever a library does
otherwise is a `Design`, and is worked into its weights here, so that the pass stays small.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop.conventions import ROTATED, Block, in_block, split_heads
from rasp_anchor.language.values import Floats
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array, count_blocks

_STILL = 1e30  # a `rotary_stretch` under which a pair of dimensions does not turn, even by a rounding error


@dataclass(frozen=True)
class Rotation:
    """Rotary positions on the first dimensions of each head, which may be fewer than all."""

    base: float
    rates: Floats  # for each pair of dimensions, in radians a position
    adjacent: bool = False  # a pair is two neighbours. Otherwise it takes one from each half

    @classmethod
    def of(cls, base: float, dimensions: int, *, adjacent: bool = False) -> "Rotation":
        return cls(base, base ** (-np.arange(0, dimensions, 2) / dimensions), adjacent)


@dataclass(frozen=True, kw_only=True)
class Design:
    """What a network does that its tensors do not show."""

    options: Mapping[str, Any]  # for `from_weights`
    heads: int | None = None  # needed unless the tensors have an axis for the heads
    fused_by_head: bool = False  # as in `Layout`
    embedding_scale: float = 1.0
    unused_positions: int = 0  # rows at the start of their table
    shortformer: bool = False
    rotation: Rotation | None = None
    score_divisors: Mapping[int, float] = field(default_factory=dict)  # by layer, if not sqrt(d_head)
    gain_offset: float = 0.0  # what a norm adds to its stored gain
    bias_after_gate: bool = False  # a gated MLP adds `b_in` to its product, as a HookedTransformer's does
    final_norm: bool = False  # there is one, even if it has no gain to store


def folded(stored: Mapping[str, Array], design: Design) -> tuple[dict[str, Array], dict[str, Any]]:
    """The weights and the options that `from_weights` takes. `stored` is what `Layout.read` gives."""
    weights = _ends({name: array for name, array in stored.items() if not name.startswith("blocks.")}, design)
    options = dict(design.options)
    for layer in range(count_blocks(stored)):
        prefix = sites.block(layer)
        block = {name.removeprefix(prefix): stored[name] for name in stored if name.startswith(prefix)}
        if design.bias_after_gate and "mlp.W_gate" in block:
            _fold_bias_after_gate(block, options["activation"])
        _fold_inner_norm(block)
        if "attn.W_O" in block and block.keys() & {"attn.W_Q", "attn.W_QKV"}:
            _split_into_heads(block, design)
            d_head = block["attn.W_Q"].shape[-1]
            divisor = design.score_divisors.get(layer, math.sqrt(d_head))
            if design.rotation:
                weights |= _pair_up(block, design.rotation)
                options["rotary_base"] = design.rotation.base
            _scale_queries(block, math.sqrt(block["attn.W_Q"].shape[-1]) / divisor)
        weights |= in_block(layer, block)

    for name, array in weights.items():
        if design.gain_offset and name.endswith(".w"):
            array = array + design.gain_offset
        # Only the unembedding stays a view: it is often the embedding again, and the largest array.
        weights[name] = np.asarray(array, np.float32, order=None if name == "W_U" else "C")
        weights[name].flags.writeable = False  # so that `from_weights` need not copy it
    return weights, options


def _ends(weights: dict[str, Array], design: Design) -> dict[str, Array]:
    """The embeddings and the unembedding."""
    if "W_widen" in weights:
        weights["W_E"] = weights["W_E"] @ weights.pop("W_widen")
    if "W_narrow" in weights:
        weights["W_U"] = weights.pop("W_narrow") @ weights["W_U"]
    if design.embedding_scale != 1:
        weights["W_E"] = weights["W_E"] * np.float32(design.embedding_scale)
    if "W_pos" in weights:
        table = weights.pop("W_pos")[design.unused_positions :]
        weights["W_pos_qk" if design.shortformer else "W_pos"] = table
    if design.final_norm:
        weights.setdefault("ln_final.w", np.ones(weights["W_E"].shape[1], np.float32))
    return weights


def _fold_bias_after_gate(block: Block, activation: str) -> None:
    if activation == "solu_ln":
        raise RaspAnchorError("With solu_ln, this gated MLP never uses W_in. Use a model with a plain MLP.")
    if "mlp.b_in" in block:
        block["mlp.b_out"] = block.get("mlp.b_out", 0) + block.pop("mlp.b_in") @ block["mlp.W_out"]


def _fold_inner_norm(block: Block) -> None:
    """The gain and the bias of the LayerNorm that follows SoLU become part of the MLP's last layer."""
    if "mlp.ln.b" in block:
        block["mlp.b_out"] = block.get("mlp.b_out", 0) + block.pop("mlp.ln.b") @ block["mlp.W_out"]
    if "mlp.ln.w" in block:
        block["mlp.W_out"] = block.pop("mlp.ln.w")[:, None] * block["mlp.W_out"]


def _split_into_heads(block: Block, design: Design) -> None:
    """Give each head its own queries, keys and values, along a first axis."""
    output = block["attn.W_O"]
    if output.ndim == 2 and design.heads:
        heads = design.heads
        if len(output) % heads:
            raise RaspAnchorError(
                f"{heads} heads cannot share a width of {len(output)}. Give one that divides it."
            )
        d_head = len(output) // heads
        block["attn.W_O"] = output.reshape(heads, d_head, -1)
        for kind in "Wb":
            if (fused := block.pop(f"attn.{kind}_QKV", None)) is not None:
                pieces = fused.reshape(*fused.shape[:-1], heads if design.fused_by_head else 1, 3, -1)
                for place, letter in enumerate("QKV"):
                    block[f"attn.{kind}_{letter}"] = pieces[..., place, :].reshape(*fused.shape[:-1], -1)
        for name in block.keys() & {f"attn.{kind}_{letter}" for kind in "Wb" for letter in "QKV"}:
            block[name] = split_heads(block[name], block[name].shape[-1] // d_head)

    heads = len(block["attn.W_Q"])
    for name in block.keys() & {f"attn.{kind}_{letter}" for kind in "Wb" for letter in "KV"}:
        if len(block[name]) < heads:  # each head gets its own copy of what its group shares
            block[name] = block[name].repeat(heads // len(block[name]), axis=0)


def _scale_queries(block: Block, scale: float) -> None:
    """We always divide scores by sqrt(d_head), so any other scaling goes into the queries."""
    scaled = ["attn.q_norm.w"] if "attn.q_norm.w" in block else block.keys() & {"attn.W_Q", "attn.b_Q"}
    for name in scaled if scale != 1 else ():
        block[name] = block[name] * np.float32(scale)


def _pair_up(block: Block, rotation: Rotation) -> dict[str, Array]:
    """Order the dimensions of queries and keys so that j turns with j + d_head / 2. Gives `rotary_stretch`.

    A score is a sum over the dimensions, so their order is free. Those that do not turn form pairs that are
    still, with a dimension of zeros if they are odd in number.
    """
    d_head = block["attn.W_Q"].shape[-1]
    turning = len(rotation.rates)
    half = math.ceil(d_head / 2)
    if 2 * turning > d_head:
        raise RaspAnchorError(
            f"A head of width {d_head} has no {2 * turning} dimensions to rotate. Check its config."
        )
    rotated = np.arange(2 * turning)
    firsts, seconds = (rotated[::2], rotated[1::2]) if rotation.adjacent else np.split(rotated, 2)
    still = np.split(np.arange(2 * turning, 2 * half), 2)
    order = np.concatenate([firsts, still[0], seconds, still[1]])
    for name in block.keys() & {*ROTATED, "attn.q_norm.w", "attn.k_norm.w"}:
        margins = [(0, 0)] * (block[name].ndim - 1) + [(0, 2 * half - d_head)]
        block[name] = np.pad(block[name], margins)[..., order]

    our_rates = Rotation.of(rotation.base, 2 * half).rates
    stretch = np.full(half, _STILL, np.float32)
    stretch[:turning] = our_rates[:turning] / rotation.rates
    return {} if np.allclose(stretch, 1, rtol=1e-6, atol=0) else {"rotary_stretch": stretch}
