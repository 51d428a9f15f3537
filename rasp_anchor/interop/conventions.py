"""How we and other libraries name weights and activations, and lay out heads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array

Block = dict[str, Array]  # one block's weights, by names such as "attn.W_Q"
NEEDS_POSITION_IDS = "needs_position_ids"  # in the config of our export of a task that assigns positions
GROUND_TRUTH = "ground_truth.json"  # in our export: what each id, logit, column and head means
REFUSED = "<refused>"  # what our export answers where an input breaks one of the program's assumptions
ROTATED = ("attn.W_Q", "attn.b_Q", "attn.W_K", "attn.b_K")  # what rotary positions act on

# Both Hugging Face and TransformerLens use these names. The first for each of ours is the one that we write.
_ACTIVATIONS: Mapping[str, Any] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
    "solu": "solu",
    "solu_ln": "solu_ln",
}


def block_weight(layer: int, name: str) -> str:
    """The full name of a block's weight, such as "attn.W_Q". TransformerLens uses the same prefix."""
    return sites.block(layer) + name


def in_block(layer: int, block: Block) -> dict[str, Array]:
    """A block's weights under their full names."""
    return {block_weight(layer, name): array for name, array in block.items()}


def our_activation(name: str) -> Any:
    """What `Architecture` calls the activation that the libraries call `name`."""
    if name not in _ACTIVATIONS:
        raise RaspAnchorError(
            f"The activation {name!r} is not supported. Use one of: {', '.join(_ACTIVATIONS)}."
        )
    return _ACTIVATIONS[name]


def their_activation(ours: str) -> str:
    """The inverse of `our_activation`."""
    return next(name for name, meaning in _ACTIVATIONS.items() if meaning == ours)


def split_heads(joined: Array, heads: int) -> Array:
    """[..., heads * d_head] as [heads, ..., d_head]."""
    by_head = joined.reshape(*joined.shape[:-1], heads, -1)
    return np.ascontiguousarray(np.moveaxis(by_head, -2, 0))


def join_heads(split: Array) -> Array:
    """The inverse of `split_heads`."""
    by_head = np.moveaxis(split, 0, -2)
    return by_head.reshape(*by_head.shape[:-2], -1)


def evens_first(d_head: int) -> Ints:
    """TransformerLens's dimensions in our order: it rotates neighbours together, and we the two halves."""
    return np.concatenate([np.arange(0, d_head, 2), np.arange(1, d_head, 2)])
