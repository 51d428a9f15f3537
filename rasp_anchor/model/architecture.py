"""What a network is, apart from its weights, and which weights it may have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.errors import RaspAnchorError, unknown

Array = NDArray[np.float32]
Weights = Mapping[str, Array]
Norm = Literal["none", "layer", "rms"]
# SoLU is x * softmax(x) over the neurons. With "solu_ln", a LayerNorm without gain or bias follows it.
Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "solu", "solu_ln"]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The defaults describe a compiled model."""

    max_len: int  # tokens, not counting BOS
    causal: bool
    bos: bool = True  # if so, id 0 is BOS and the vocabulary's token i has id i + 1
    norm: Norm = "none"
    norm_first: bool = True  # on each sublayer's input; otherwise after each residual sum
    norm_epsilon: float = 1e-5
    activation: Activation = "relu"
    rotary_base: float | None = None  # rotates dimension j of a head with dimension j + d_head / 2
    position_ids: tuple[int, ...] = ()  # how many IDs each table has, if the task assigns positions
    parallel: bool = False  # a block's MLP reads the block's input, and so not what its attention wrote
    windows: tuple[int, ...] = ()  # by layer, how many positions a head sees, its own included. 0 is all

    def window(self, layer: int) -> int:
        return self.windows[layer] if self.windows else 0


# Axes with the same name must agree in size: those of `_SHARED` across the model, the others within a block.
_SHARED = ("ids", "d_model", "outputs", "positions", "positions2", "pairs")
_AXES = {
    "W_E": ("ids", "d_model"),
    "W_pos": ("positions", "d_model"),
    "W_pos2": ("positions2", "d_model"),
    "W_pos_qk": ("positions", "d_model"),  # shortformer positions: added to what queries and keys read
    "W_U": ("d_model", "outputs"),
    "b_U": ("outputs",),
    "ln_final.w": ("d_model",),
    "ln_final.b": ("d_model",),
    "rotary_stretch": ("pairs",),  # if present, divides each pair of dimensions' rate of rotation
}
_BLOCK_AXES = {
    "attn.W_Q": ("heads", "d_model", "d_key"),
    "attn.W_K": ("heads", "d_model", "d_key"),
    "attn.W_V": ("heads", "d_model", "d_value"),
    "attn.W_O": ("heads", "d_value", "d_model"),
    "attn.b_Q": ("heads", "d_key"),
    "attn.b_K": ("heads", "d_key"),
    "attn.b_V": ("heads", "d_value"),
    "attn.b_O": ("d_model",),
    "attn.q_norm.w": ("d_key",),  # if present, the gain of an RMSNorm on each query, before any rotation
    "attn.k_norm.w": ("d_key",),
    "mlp.W_in": ("d_model", "d_mlp"),
    "mlp.W_gate": ("d_model", "d_mlp"),  # if present: activation(x @ W_gate + b_gate) * (x @ W_in + b_in)
    "mlp.W_out": ("d_mlp", "d_model"),
    "mlp.b_in": ("d_mlp",),
    "mlp.b_gate": ("d_mlp",),
    "mlp.b_out": ("d_model",),
    **{f"ln{number}.{part}": ("d_model",) for number in "12" for part in "wb"},
}
_REQUIRED = {"attn": ("W_Q", "W_K", "W_V", "W_O"), "mlp": ("W_in", "W_out")}
# A weight, and the one without which the forward pass would never read it.
_READ_WITH = {
    "ln_final.b": "ln_final.w",
    "mlp.b_gate": "mlp.W_gate",
    **{f"ln1.{part}": "attn.W_Q" for part in "wb"},
    **{f"ln2.{part}": "mlp.W_in" for part in "wb"},
}
_IN_BLOCK = re.compile(r"(blocks\.(0|[1-9]\d*)\.)(.+)")


def count_blocks(weights: Weights) -> int:
    return max((int(found[2]) + 1 for found in map(_IN_BLOCK.fullmatch, weights) if found), default=0)


def rare_features(weights: Weights, architecture: Architecture) -> list[str]:
    """What only imported models have, by name. Neither the compiler nor the trainer makes any of it."""
    features = {
        "parallel attention and MLPs": architecture.parallel,
        "attention windows": any(architecture.windows),
        "SoLU": architecture.activation.startswith("solu"),
        "shortformer positions": "W_pos_qk" in weights,
        "norms on queries and keys": any(name.endswith("_norm.w") for name in weights),
    }
    return [feature for feature, is_present in features.items() if is_present]


def is_plain(weights: Weights, architecture: Architecture) -> bool:
    """Whether this is a transformer of the compiler's kind: attention and ReLU, and nothing else."""
    form = architecture.norm, architecture.activation, architecture.rotary_base
    is_gated = any(name.endswith("W_gate") for name in weights)
    return form == ("none", "relu", None) and not is_gated and not rare_features(weights, architecture)


def check_weights(weights: Weights, sizes: Mapping[str, int] | None = None) -> None:
    """Raise unless every weight has a known name, and a shape that fits the others and any known `sizes`."""
    sizes = dict(sizes or {})
    required = {"W_E", "W_U"}
    # The embedding and the matrices come first, so that it is a stray bias that gets the blame.
    for name in sorted(weights, key=lambda name: (name != "W_E", "W_" not in name, name)):
        prefix, own_name = _split(name)
        axes = (_BLOCK_AXES if prefix else _AXES).get(own_name)
        if axes is None:
            in_a_block = [f"{prefix or 'blocks.0.'}{known}" for known in _BLOCK_AXES]
            raise unknown("weight", name, [*_AXES, *in_a_block])
        sublayer = own_name.partition(".")[0]
        required |= {f"{prefix}{sublayer}.{part}" for part in _REQUIRED.get(sublayer, ())}

        keys = [axis if axis in _SHARED else prefix + axis for axis in axes]
        shape = weights[name].shape
        if len(shape) != len(axes) or any(
            sizes.get(key, size) != size for key, size in zip(keys, shape, strict=True)
        ):
            wanted = ", ".join(
                f"{axis} = {sizes[key]}" if key in sizes else axis
                for axis, key in zip(axes, keys, strict=True)
            )
            raise RaspAnchorError(f"Weight {name} has shape {shape}, but the model needs [{wanted}].")
        sizes |= dict(zip(keys, shape, strict=True))
    if missing := sorted(required - set(weights)):
        raise RaspAnchorError(
            f"Missing weights: {', '.join(missing)}. Add them, named as in `model.weights`."
        )


def check_all_used(weights: Weights, architecture: Architecture) -> None:
    """Raise if the forward pass would pass over a weight or a setting, or could not apply one."""
    for name in weights:
        prefix, own_name = _split(name)
        lack = None
        if own_name.startswith("ln") and architecture.norm == "none":
            lack = 'norm="layer" or norm="rms"'
        elif own_name in _READ_WITH and prefix + _READ_WITH[own_name] not in weights:
            lack = prefix + _READ_WITH[own_name]
        elif name == "rotary_stretch" and architecture.rotary_base is None:
            lack = "rotary_base"
        elif name == "W_pos2" and len(architecture.position_ids) < 2:
            lack = "two sizes as position_ids"
        if lack:
            raise RaspAnchorError(f"Weight {name} would never be used. Give {lack} too, or leave it out.")

    key_widths = {array.shape[-1] for name, array in weights.items() if name.endswith("W_K")}
    pairs = {len(weights["rotary_stretch"])} if "rotary_stretch" in weights else {w // 2 for w in key_widths}
    if architecture.rotary_base is not None and not key_widths <= {2 * count for count in pairs}:
        raise RaspAnchorError(
            "Rotary positions turn a head's dimensions in pairs. Give keys of an even width, and if there "
            "is a rotary_stretch, one entry for each pair."
        )
    if architecture.parallel and not architecture.norm_first:
        raise RaspAnchorError("A parallel block has one sum, and two norms. Give norm_first=True.")
    windows = architecture.windows
    if windows and (len(windows) != count_blocks(weights) or min(windows) < 0 or not architecture.causal):
        raise RaspAnchorError(
            "`windows` is for a causal model. Give a size for each layer, or 0 for no limit."
        )


def _split(name: str) -> tuple[str, str]:
    """The prefix of a weight's block, which is empty outside the blocks, and the rest of its name."""
    inside = _IN_BLOCK.fullmatch(name)
    return (inside[1], inside[3]) if inside else ("", name)
