"""Copying a TransformerLens model: a `TransformerBridge`, or the `HookedTransformer` of earlier releases."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.interop import layouts
from rasp_anchor.interop.conventions import in_block, our_activation
from rasp_anchor.interop.folding import Design, Rotation, folded
from rasp_anchor.interop.original import Original
from rasp_anchor.interop.torch_files import state_dict_in
from rasp_anchor.interop.unstated import StateDict
from rasp_anchor.language.values import Value
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.from_weights import as_arrays, labelled, network_of
from rasp_anchor.model.model import Model

_OUR_NORMS = {"NONE": "none", "RMS": "rms", "RMSPRE": "rms"}  # any other is a LayerNorm
_SUBLAYER_PARTS = {"attn": ("Q", "K", "V", "O"), "mlp": ("in", "gate", "out")}
_NORMS_IN_A_BLOCK = ("ln1", "ln2", "attn.q_norm", "attn.k_norm", "mlp.ln")
_CAUSES = (
    "So the original has something that its config does not show, such as hooks or scaled rotary positions. "
    "Remove that, or train one without it."
)


def from_transformer_lens(
    bridge: Any,
    *,
    vocab: Iterable[Value] | None = None,
    outputs: Iterable[Value] | None = None,
    bos: int | None = None,
    readout: str = "top",
) -> Model:
    """A copy of a TransformerLens model. Both are run on random inputs, and it raises if their logits differ.

    Args:
        bridge: a `TransformerBridge` or a `HookedTransformer`, in float32.
        vocab: the token of each id but `bos`, in order. By default, the id itself.
        outputs: the value of each logit. By default, the token with its id, or a classifier's class number.
        bos: the id that starts every input, if one does.
        readout: "top", "set" or "number", as in `from_weights`.

    Examples:
        >>> from transformer_lens.model_bridge import TransformerBridge
        >>> sizes = {"n_layers": 1, "n_heads": 1, "d_model": 16, "d_head": 16, "n_ctx": 5, "d_vocab": 3}
        >>> model = ra.from_transformer_lens(TransformerBridge.boot_native(sizes), vocab="abc")
        >>> model.vocab, model.max_len
        (('a', 'b', 'c'), 5)

    Note:
        A feature that cannot be copied, such as ALiBi or a soft cap, is named in an error. For a saved state
        dict, use `ra.from_torch`.
    """
    if not is_transformer_lens(bridge):
        raise RaspAnchorError(
            f"Got a {type(bridge).__name__}. Give a TransformerLens TransformerBridge or HookedTransformer, "
            "or use ra.from_torch."
        )
    weights, options = lens_weights(bridge)
    model = labelled(weights, options, vocab=vocab, outputs=outputs, bos=bos, readout=readout)
    return model.with_info({"imported": "transformer-lens"})


def is_transformer_lens(module: Any) -> bool:
    return hasattr(getattr(module, "cfg", None), "attention_dir") and hasattr(module, "blocks")


def lens_weights(module: Any) -> tuple[dict[str, Array], dict[str, Any]]:
    """The weights and the options for `from_weights`, checked against the module."""
    cfg = module.cfg
    _check_features(cfg)
    is_bridge = hasattr(module, "original_model")
    stored, design = _of_bridge(module) if is_bridge else _of_hooked(module)
    weights, options = folded(stored, design)

    network = network_of(weights, options)
    Original(module, len(weights["W_E"]), min(network.architecture.max_len, 16)).check(network, _CAUSES)
    if any(point.fwd_hooks for point in getattr(module, "hook_dict", {}).values()):
        message = "The original has hooks, which the copy lacks. They changed nothing on the inputs compared."
        warnings.warn(message, RaspAnchorWarning, stacklevel=3)
    return weights, options


def _check_features(cfg: Any) -> None:
    def setting(name: str) -> Any:
        return getattr(cfg, name, None) or 0

    positions = cfg.positional_embedding_type
    features = {
        "a soft cap on its scores (attn_scores_soft_cap)": setting("attn_scores_soft_cap") > 0,
        "a soft cap on its logits (output_logits_soft_cap)": setting("output_logits_soft_cap") > 0,
        f"{positions} positions": positions not in ("standard", "shortformer", "rotary"),
        "RMSNorm at its end alone (final_rms)": setting("final_rms") and _norm_of(cfg) == "layer",
        "a norm on its embeddings (post_embedding_ln)": setting("post_embedding_ln"),
        "norms after its sublayers too": setting("use_normalization_before_and_after"),
        "a mixture of experts": setting("num_experts"),
        "local attention without a causal mask": setting("use_local_attn") and cfg.attention_dir != "causal",
        "half precision": str(setting("dtype")).endswith("float16"),
    }
    if found := [feature for feature, is_present in features.items() if is_present]:
        raise RaspAnchorError(f"A Model cannot copy {' or '.join(found)}. Use a model without that.")


def _norm_of(cfg: Any) -> str:
    return _OUR_NORMS.get(str(cfg.normalization_type).upper(), "layer")


def _design_of(cfg: Any, **options: Any) -> Design:
    """What both kinds of model say in the same way."""
    settings = {
        "max_len": cfg.n_ctx,
        "causal": cfg.attention_dir == "causal",
        "norm": _norm_of(cfg),
        "norm_first": True,
        "norm_epsilon": cfg.eps,
        "activation": "relu" if cfg.attn_only else our_activation(cfg.act_fn),
        "parallel": bool(getattr(cfg, "parallel_attn_mlp", False)),
    } | options
    return Design(
        options=settings,
        shortformer=cfg.positional_embedding_type == "shortformer",
        final_norm=settings["norm"] != "none" and settings["norm_first"],
    )


def _of_hooked(module: Any) -> tuple[dict[str, Array], Design]:
    cfg = module.cfg
    tensors = state_dict_in(module.state_dict(), "This HookedTransformer")
    if left_over := layouts.HOOKED.place(tensors)[1]:
        raise RaspAnchorError(
            f"A Model has no place for {', '.join(left_over[:6])}. Use a model without that."
        )
    state = StateDict(layouts.HOOKED, tensors)
    kinds = cfg.attn_types if cfg.use_local_attn else ()
    design = _design_of(cfg, windows=[cfg.window_size if kind == "local" else 0 for kind in kinds])
    divisors = {layer: float(block.attn.attn_scale) for layer, block in enumerate(module.blocks)}
    return state.weights, replace(
        design, rotation=state.rotation(), score_divisors=divisors, bias_after_gate=True
    )


def _of_bridge(bridge: Any) -> tuple[dict[str, Array], Design]:
    cfg = bridge.cfg
    is_rotary = cfg.positional_embedding_type == "rotary"
    norm_first = cfg.architecture != "OpenAIGPTLMHeadModel" and getattr(cfg, "do_layer_norm_before", True)
    longest = min([cfg.n_ctx, *_windows_of(bridge)])  # within its window, sliding attention is ordinary
    design = _design_of(cfg, max_len=longest, norm_first=norm_first)

    paths = {"W_E": "W_E", "W_U": "W_U", "b_U": "b_U"}
    if not is_rotary:
        paths["W_pos"] = "W_pos"
    if design.final_norm:
        paths |= {"ln_final.w": "ln_final.weight", "ln_final.b": "ln_final.bias"}
    weights = _copies(bridge, paths)
    in_a_block = {
        f"{norm}.{part[0]}": f"{norm}.{part}" for norm in _NORMS_IN_A_BLOCK for part in ("weight", "bias")
    }
    for sublayer, parts in _SUBLAYER_PARTS.items():
        in_a_block |= {
            name: name for name in (f"{sublayer}.{kind}_{part}" for kind in "Wb" for part in parts)
        }
    for layer, block in enumerate(bridge.blocks):
        weights |= in_block(layer, _copies(block, in_a_block))

    if is_rotary:
        adjacent = cfg.architecture == "TransformerLensNative" or cfg.rotary_adjacent_pairs
        # Around a Hugging Face model, only that model's own setting says how much of a head is rotated.
        rotated_share = (getattr(cfg, "rope_parameters", None) or {}).get("partial_rotary_factor", 1.0)
        dimensions = cfg.rotary_dim or int(rotated_share * cfg.d_head)
        rotation = Rotation.of(float(cfg.rotary_base), dimensions, adjacent=adjacent)
        design = replace(design, rotation=rotation)
    if cfg.use_attn_scale and cfg.attn_scale > 0:
        design = replace(design, score_divisors=dict.fromkeys(range(cfg.n_layers), cfg.attn_scale))
    unused = len(weights["W_pos"]) - cfg.n_ctx if "W_pos" in weights else 0  # OPT never reads its first rows
    return weights, replace(design, unused_positions=max(unused, 0))


def _windows_of(bridge: Any) -> list[int]:
    """The attention windows that a wrapped Hugging Face model declares, which `bridge.cfg` leaves out."""
    config = getattr(bridge.original_model, "config", None)
    if set(getattr(config, "layer_types", None) or ()) == {"full_attention"}:
        return []
    windows = [getattr(config, name, None) for name in ("sliding_window", "window_size")]
    return [window for window in windows if isinstance(window, int) and window > 0]


def _copies(owner: Any, paths: dict[str, str]) -> dict[str, Array]:
    """Under each of our names, the tensor at that dotted path of attributes, if there is one."""
    tensors = {}
    for name, path in paths.items():
        tensor = owner
        for attribute in path.split("."):
            tensor = getattr(tensor, attribute, None)
        if tensor is not None:
            tensors[name] = tensor
    return as_arrays(tensors)
