"""Copying a TransformerLens 4 bridge into a `Model`.

A bridge can do more than a `Model`, and its config does not always say so. So the copy is run beside it.
"""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning, import_extra
from rasp_anchor.interop.conventions import ROTATED, Block, evens_first, in_block, our_activation
from rasp_anchor.language.values import Ints, Value, Vocabulary
from rasp_anchor.model.architecture import Architecture, Array, check_weights
from rasp_anchor.model.forward import Network
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout

_OUR_NORMS: dict[str, Any] = {"NONE": "none", "RMS": "rms", "RMSPRE": "rms"}  # any other is a LayerNorm
_SUBLAYER_PARTS = {"attn": ("Q", "K", "V", "O"), "mlp": ("in", "gate", "out")}
_SHORT_BATCH = (4, 128)  # inputs and positions
_LARGEST_ARRAY = 2**26  # entries in the scores or the logits of the long input that is checked


def from_transformer_lens(
    bridge: Any,
    *,
    vocab: Iterable[Value] | None = None,
    outputs: Iterable[Value] | None = None,
    bos: int | None = None,
) -> Model:
    """A copy of a `TransformerBridge`. Both are run on random inputs, and it raises if their logits differ.

    If the bridge has a sliding attention window, the copy takes only inputs that fit in the window.

    Args:
        bridge: the model to copy, in float32.
        vocab: the token of each id but `bos`, in order. By default, the id itself.
        outputs: the value of each logit. By default, the token with its id.
        bos: the id that starts every input, if one does.
    """
    if not all(hasattr(bridge, name) for name in ("cfg", "blocks", "W_E")):
        raise RaspAnchorError(f"Got a {type(bridge).__name__}. Give a TransformerLens TransformerBridge.")
    architecture = _architecture_of(bridge, has_bos=bos is not None)
    weights = _weights_of(bridge, architecture)
    id_count = len(weights["W_E"])
    logit_count = weights["W_U"].shape[1]
    check_weights(weights, architecture, id_count, logit_count)
    _check_same_logits(bridge, Network(weights, architecture))

    if bos is not None and (isinstance(bos, bool) or bos not in range(id_count)):
        raise RaspAnchorError(
            f"bos is {bos!r}. Give its id, from 0 to {id_count - 1}, or None if there is no BOS."
        )
    token_ids = [index for index in range(id_count) if index != bos]
    vocabulary = Vocabulary(token_ids if vocab is None else vocab)
    if len(vocabulary) != len(token_ids):
        raise RaspAnchorError(
            f"vocab has {len(vocabulary)} different tokens, but the model has {id_count} ids. "
            "List one token for each id, in order, except the id given as `bos`."
        )
    if bos is not None:
        weights["W_E"] = weights["W_E"][[bos, *token_ids]]  # our BOS is id 0

    values = () if outputs is None else tuple(outputs)
    if outputs is None and logit_count == id_count:
        values = vocabulary.tokens
        for name in weights.keys() & {"W_U", "b_U"}:
            weights[name] = weights[name][..., token_ids]  # BOS is no output
    elif len(values) != logit_count:
        raise RaspAnchorError(f"The model has {logit_count} logits. List the value of each as `outputs`.")
    return Model(weights, architecture, vocabulary, Readout(values), info={"imported": "transformer-lens"})


def _architecture_of(bridge: Any, has_bos: bool) -> Architecture:
    cfg = bridge.cfg
    positions = min([cfg.n_ctx, *_windows_of(bridge)])  # within its window, sliding attention is ordinary
    is_rotary = cfg.positional_embedding_type == "rotary"
    is_gpt1 = cfg.architecture == "OpenAIGPTLMHeadModel"
    return Architecture(
        max_len=positions - has_bos,
        causal=cfg.attention_dir == "causal",
        bos=has_bos,
        norm=_OUR_NORMS.get(str(cfg.normalization_type).upper(), "layer"),
        norm_first=not is_gpt1 and getattr(cfg, "do_layer_norm_before", True),
        norm_epsilon=cfg.eps,
        activation="relu" if cfg.attn_only else our_activation(cfg.act_fn),
        rotary_base=float(cfg.rotary_base) if is_rotary else None,
    )


def _windows_of(bridge: Any) -> list[int]:
    """The attention windows that a wrapped Hugging Face model declares, which `bridge.cfg` leaves out."""
    config = getattr(bridge.original_model, "config", None)
    if set(getattr(config, "layer_types", None) or ()) == {"full_attention"}:
        return []
    windows = [getattr(config, name, None) for name in ("sliding_window", "window_size")]
    return [window for window in windows if isinstance(window, int) and window > 0]


def _weights_of(bridge: Any, architecture: Architecture) -> dict[str, Array]:
    cfg = bridge.cfg
    weights = _copies(bridge, {"W_E": "W_E", "W_U": "W_U", "b_U": "b_U"})
    if architecture.rotary_base is None:
        weights |= _copies(bridge, {"W_pos": "W_pos"})
    if "W_pos" in weights:
        table = weights["W_pos"][-cfg.n_ctx :]  # OPT never reads its first rows
        weights["W_pos"] = table[: architecture.max_len + architecture.bos]
    if architecture.norm != "none" and architecture.norm_first:
        weights["ln_final.w"] = np.ones(cfg.d_model, np.float32)  # for a norm that has no gain
        weights |= _copies(bridge, {"ln_final.w": "ln_final.weight", "ln_final.b": "ln_final.bias"})
    for layer, block in enumerate(bridge.blocks):
        weights |= in_block(layer, _block_of(block, cfg, architecture))
    return weights


def _block_of(their_block: Any, cfg: Any, architecture: Architecture) -> Block:
    paths = {"ln1.w": "ln1.weight", "ln1.b": "ln1.bias", "ln2.w": "ln2.weight", "ln2.b": "ln2.bias"}
    for sublayer, parts in _SUBLAYER_PARTS.items():
        same_names = [f"{sublayer}.{kind}_{part}" for kind in "Wb" for part in parts]
        paths |= {name: name for name in same_names}
    block = _copies(their_block, paths)

    is_rotary = architecture.rotary_base is not None
    is_native = cfg.architecture == "TransformerLensNative"
    rotates_neighbours = is_rotary and (is_native or cfg.rotary_adjacent_pairs)
    has_own_scale = cfg.use_attn_scale and cfg.attn_scale > 0
    for name, array in block.items():
        if name.endswith(("_K", "_V")):  # heads may share keys and values
            array = array.repeat(cfg.n_heads // len(array), axis=0)
        if name.endswith("_Q") and has_own_scale:  # we always divide scores by sqrt(d_head)
            array = array * np.float32(math.sqrt(cfg.d_head) / cfg.attn_scale)
        if name in ROTATED and rotates_neighbours:
            array = array[..., evens_first(cfg.d_head)]
        block[name] = array
    return block


def _copies(owner: Any, paths: dict[str, str]) -> dict[str, Array]:
    """Under each of our names, the tensor at that dotted path of attributes, if there is one."""
    arrays = {}
    for name, path in paths.items():
        tensor = owner
        for attribute in path.split("."):
            tensor = getattr(tensor, attribute, None)
        if tensor is not None:
            arrays[name] = np.array(tensor.detach().float().cpu().numpy(), order="C")
    return arrays


def _check_same_logits(bridge: Any, network: Network) -> None:
    """Compare on a few short inputs, and on one as long as the model takes or as memory allows."""
    longest = network.architecture.max_len + network.architecture.bos
    fits_scores = math.isqrt(_LARGEST_ARRAY // bridge.cfg.n_heads)
    fits_logits = _LARGEST_ARRAY // network.weights["W_U"].shape[1]
    long_length = min(longest, fits_scores, fits_logits)
    short_inputs, short_length = _SHORT_BATCH

    rng = np.random.default_rng(0)
    for shape in ((short_inputs, min(short_length, long_length)), (1, long_length)):
        ids = rng.integers(len(network.weights["W_E"]), size=shape)
        _require_close(network.unembed(network.forward(ids)), _logits_of(bridge, ids))

    if long_length < longest:
        _warn(f"The copy takes {longest:,} positions, and was compared with the bridge on {long_length:,}.")
    if any(point.fwd_hooks for point in bridge.hook_dict.values()):
        _warn("The bridge has hooks, which the copy lacks. They changed nothing on the inputs compared.")


def _logits_of(bridge: Any, ids: Ints) -> Array:
    torch = import_extra("torch", "ci")
    was_training = bridge.training
    try:
        bridge.eval()
        with torch.no_grad():
            logits: Array = bridge(torch.as_tensor(ids, device=bridge.W_E.device)).float().cpu().numpy()
    finally:
        bridge.train(was_training)
    return logits


def _require_close(ours: Array, theirs: Array) -> None:
    """The tolerance follows how far the winning logits move, so that no huge constant logit can widen it."""
    winners = np.unique(theirs.argmax(axis=-1))
    movement = np.ptp(theirs, axis=(0, 1))[winners].max()
    rounding = 1e-5 * (1 + np.abs(theirs))
    difference = np.abs(ours - theirs)
    is_wrong = ~(difference <= 1e-3 * movement + rounding)  # true for NaN too
    if is_wrong.any():
        first_position = is_wrong.any(axis=(0, 2)).argmax()
        raise RaspAnchorError(
            f"The copy's logits differ from the bridge's by {difference[is_wrong].max():.2g}, from position "
            f"{first_position} on, so the bridge has something that a Model lacks: hooks, soft caps, local "
            "attention, parallel blocks, other kinds of position, or half precision. Remove its hooks, make "
            "it float32, or train one without that."
        )


def _warn(message: str) -> None:
    warnings.warn(message, RaspAnchorWarning, stacklevel=4)
