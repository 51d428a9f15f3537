"""A model as the configuration and state dict of TransformerLens 4's native model. This needs no torch."""

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop.conventions import ROTATED, block_weight, evens_first, their_activation
from rasp_anchor.interop.uniform import (
    ConvertedModel,
    UniformSizes,
    has_weight,
    linear_layers,
    norm_of,
    padded,
    position_table,
    sizes_of,
    uniform_blocks,
)
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model

_THEIR_NORMS = {"none": None, "layer": "LN", "rms": "RMS"}


def to_native(model: Model) -> ConvertedModel:
    """For `TransformerBridge.boot_native`, which has no place for a norm after the sum."""
    _check_fits(model)
    architecture = model.architecture
    sizes = sizes_of(model)
    positions = position_table(model, sizes.width)
    tensors = {
        "embed.weight": model.weights["W_E"],
        "unembed.weight": model.weights["W_U"].T,
        "unembed.bias": padded(model.weights.get("b_U"), model.readout.width),
        **_linear_tensors(model, sizes),
        **_norm_tensors(model, sizes),
    }
    config = {
        "d_model": sizes.width,
        "n_layers": sizes.layers,
        "n_heads": sizes.heads,
        "d_head": sizes.d_head,
        "d_mlp": sizes.hidden,
        "n_ctx": len(positions),
        "d_vocab": len(model.weights["W_E"]),
        "d_vocab_out": model.readout.width,
        "act_fn": their_activation(architecture.activation),
        "gated_mlp": has_weight(model, "W_gate"),
        "normalization_type": _THEIR_NORMS[architecture.norm],
        "eps": architecture.norm_epsilon,
        "attention_dir": "causal" if model.causal else "bidirectional",
    }
    if architecture.rotary_base is None:
        tensors["pos_embed.weight"] = positions
    else:
        config |= {"positional_embedding_type": "rotary", "rotary_base": architecture.rotary_base}
    return ConvertedModel(config, tensors, notes=[])


def _linear_tensors(model: Model, sizes: UniformSizes) -> dict[str, Array]:
    is_gated = has_weight(model, "W_gate")
    their_order = np.argsort(evens_first(sizes.d_head))
    tensors = {}
    for layer, block in enumerate(uniform_blocks(model, sizes)):
        if model.architecture.rotary_base is not None:
            for name in ROTATED:
                block[name] = block[name][..., their_order]
        for part, linear in linear_layers(block).items():
            sublayer = "attn" if part in ("q", "k", "v", "o") else "mlp"
            name = block_weight(layer, f"{sublayer}.{part}")
            tensors[f"{name}.weight"] = linear.weight
            if sublayer == "attn" or not is_gated:  # their gated MLP has no biases
                tensors[f"{name}.bias"] = linear.bias
    return tensors


def _norm_tensors(model: Model, sizes: UniformSizes) -> dict[str, Array]:
    if model.architecture.norm == "none":
        return {}
    names = [block_weight(layer, norm) for layer in range(sizes.layers) for norm in ("ln1", "ln2")]
    tensors = {}
    for name in [*names, "ln_final"]:
        norm = norm_of(model, name)
        tensors[f"{name}.weight"] = norm.weight
        if model.architecture.norm == "layer":
            tensors[f"{name}.bias"] = norm.bias
    return tensors


def _check_fits(model: Model) -> None:
    def ending_in(*endings: str) -> list[Array]:
        return [array for name, array in model.weights.items() if name.endswith(endings)]

    def uses(*endings: str) -> bool:
        return any(array.any() for array in ending_in(*endings))

    norm = model.architecture.norm
    is_rotary = model.architecture.rotary_base is not None
    head_widths = {array.shape[2] for array in ending_in("W_Q", "W_V")}
    gated_mlps = len(ending_in("W_gate"))
    obstacles = {
        "both rotary and learned positions": is_rotary and uses("W_pos"),
        "stretched rotary positions": has_weight(model, "rotary_stretch"),
        "rotary heads of several widths": is_rotary and len(head_widths) > 1,
        "biases in a gated MLP": gated_mlps > 0 and uses("b_in", "b_gate", "b_out"),
        "both gated and plain MLPs": 0 < gated_mlps < len(ending_in("W_in")),
        "biases in RMSNorm": norm == "rms" and uses("ln1.b", "ln2.b", "ln_final.b"),
        "norms in the blocks but no final one": norm != "none" and not has_weight(model, "ln_final.w"),
    }
    if found := " or ".join(obstacle for obstacle, is_present in obstacles.items() if is_present):
        raise RaspAnchorError(f"TransformerLens cannot hold {found}. Train the model with another recipe.")
