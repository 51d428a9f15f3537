"""Hugging Face's model families: from a config to the layout of its tensors and the design of its network."""

import math
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop import layouts
from rasp_anchor.interop.configs import Config, rotary_positions, sliding_windows
from rasp_anchor.interop.conventions import our_activation
from rasp_anchor.interop.folding import Design, folded
from rasp_anchor.interop.layouts import Layout
from rasp_anchor.language.values import Value
from rasp_anchor.model.architecture import Array

_CLASSIFIERS = ("ForSequenceClassification", "ForTokenClassification")
_ATTENTION_BIASES = ("attn.b_Q", "attn.b_K", "attn.b_V", "attn.b_QKV", "attn.b_O")
_MLP_BIASES = ("mlp.b_in", "mlp.b_gate", "mlp.b_out")


@dataclass(frozen=True)
class Family:
    """A family's network under one config."""

    layout: Layout
    design: Design
    absent: Collection[str] = ()  # our names for those of the layout's tensors that this config leaves out


def family_of(config: Config) -> Family:
    """For a config that `configs.complete` has accepted."""
    return _FAMILIES[config["model_type"]](config)


def count_parameters(config: Config) -> int:
    """Roughly, and from the config alone, so that a model that is too large is never downloaded."""
    width = config["hidden_size"]
    matrices = 3 if "rms_norm_eps" in config and config["model_type"] != "gpt2" else 2  # with a gate or not
    per_block = width * (4 * width + matrices * (config["intermediate_size"] or 4 * width))
    tables = 1 if config["tie_word_embeddings"] else 2
    return int(tables * width * config["vocab_size"] + config["num_hidden_layers"] * per_block)


def checkpoint_weights(
    name: str, config: Config, tensors: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The weights and the options for `from_weights`. Raises KeyError if a tensor is missing."""
    family = family_of(config)
    is_classifier = _is_classifier(config)
    last_layer = {"score|classifier": layouts.OUTPUT} if is_classifier else {"lm_head|embed_out": ("W_U",)}
    layout = family.layout.with_parts(last_layer)
    placed, left_over = layout.place(tensors)

    layers = config["num_hidden_layers"]
    for ours in list(placed):
        is_beyond = ours.startswith("blocks.") and int(ours.split(".")[1]) >= layers
        if is_beyond or ours.endswith(tuple(family.absent)):
            left_over.append(placed.pop(ours))
    if left_over:
        saved_as = " or ".join(config.get("architectures") or [config["model_type"]])
        raise RaspAnchorError(
            f"{name} ({saved_as}) has weights that we know no place for: "
            f"{textwrap.shorten(', '.join(left_over), 200)}. Without them it would give other answers. "
            "If it does not use them, save it again without them."
        )

    stored = layout.read(placed, tensors)
    if config["tie_word_embeddings"] and not is_classifier:  # a file may hold either one or both
        for one, other in ("W_U", "W_E"), ("W_E", "W_U"):
            if other in stored:
                stored.setdefault(one, stored[other].T)
    for ours, theirs in layout.expected(layers).items():
        if ours not in stored and not ours.endswith(tuple(family.absent)):
            raise KeyError(theirs)
    weights, options = folded(stored, replace(family.design, fused_by_head=layout.fused_by_head))
    return weights, options | (_classes(config, weights["W_U"].shape[1]) if is_classifier else {})


def _is_classifier(config: Config) -> bool:
    return any(name.endswith(_CLASSIFIERS) for name in config.get("architectures") or ())


def _classes(config: Config, count: int) -> dict[str, Any]:
    """A classifier's outputs and readout. A label that nobody has named is its number."""
    problem = config.get("problem_type")
    if count == 1 and problem in (None, "regression"):
        return {"outputs": (), "readout": "number"}
    if problem == "regression":
        raise RaspAnchorError(
            f"This model predicts {count} numbers at once. Use one that predicts one, or a class."
        )
    names = {int(index): label for index, label in (config.get("id2label") or {}).items()}
    labels: list[Value] = [names.get(index, f"LABEL_{index}") for index in range(count)]
    if labels == [f"LABEL_{index}" for index in range(count)]:
        labels = list(range(count))
    return {"outputs": labels, "readout": "set" if problem == "multi_label_classification" else "top"}


def _design(config: Config, norm: str, epsilon: float, activation: str, **options: Any) -> Design:
    """What every family says in the same way."""
    causal = config["is_causal"] is None or bool(config["is_causal"])  # the default attention takes null so
    shared = {"causal": causal, "max_len": config["max_position_embeddings"]}
    norms = {"norm": norm, "norm_epsilon": epsilon}
    settings = shared | norms | {"activation": our_activation(activation)} | options
    return Design(options=settings, heads=config["num_attention_heads"])


def _gpt1(config: Config) -> Family:
    activation = "gelu_new" if config["afn"] == "gelu" else config["afn"]
    design = _design(config, "layer", config["layer_norm_epsilon"], activation, norm_first=False, causal=True)
    return Family(layouts.GPT1, design)


def _gpt2(config: Config) -> Family:
    design = _design(config, "layer", config["layer_norm_epsilon"], config["activation_function"])
    d_head = config["hidden_size"] // config["num_attention_heads"]
    divisor = math.sqrt(d_head) if config["scale_attn_weights"] else 1
    by_depth = config["scale_attn_by_inverse_layer_idx"]
    layers = range(config["num_hidden_layers"])
    divisors = {layer: divisor * (layer + 1) if by_depth else divisor for layer in layers}
    return Family(layouts.GPT2, replace(design, score_divisors=divisors))


def _gpt_neo(config: Config) -> Family:
    """Its scores are not scaled at all, and its mask is causal whatever the config says."""
    listed = [kind for pattern, repeats in config["attention_types"] for kind in pattern * repeats]
    kinds = config.get("attention_layers") or listed
    windows = [config["window_size"] if kind == "local" else 0 for kind in kinds]
    epsilon, activation = config["layer_norm_epsilon"], config["activation_function"]
    design = _design(config, "layer", epsilon, activation, windows=windows, causal=True)
    return Family(layouts.GPT_NEO, replace(design, score_divisors=dict.fromkeys(range(len(kinds)), 1)))


def _gpt_neox(config: Config) -> Family:
    parallel = bool(config["use_parallel_residual"])
    design = _design(config, "layer", config["layer_norm_eps"], config["hidden_act"], parallel=parallel)
    rotation = rotary_positions(config, config["hidden_size"] // config["num_attention_heads"])
    absent = () if config["attention_bias"] else _ATTENTION_BIASES
    return Family(layouts.GPT_NEOX, replace(design, rotation=rotation), absent)


def _opt(config: Config) -> Family:
    norm_first = bool(config["do_layer_norm_before"])
    has_final_norm = norm_first and not config["_remove_final_layer_norm"]
    design = _design(config, "layer", 1e-5, config["activation_function"], norm_first=norm_first)
    absent: list[str] = []
    if not config["enable_bias"]:
        absent += [*_ATTENTION_BIASES, *_MLP_BIASES]
    if not config["layer_norm_elementwise_affine"]:
        absent += [*layouts.NORM_1, *layouts.NORM_2, *layouts.FINAL_NORM]
    if not has_final_norm:
        absent += layouts.FINAL_NORM
    if config["word_embed_proj_dim"] in (None, config["hidden_size"]):
        absent += [*layouts.WIDEN, *layouts.NARROW]
    return Family(layouts.OPT, replace(design, unused_positions=2, final_norm=has_final_norm), absent)


def _llama_like(config: Config, layout: Layout, biases: Collection[str]) -> Family:
    windows = sliding_windows(config)
    limits: dict[str, Any] = {"windows": windows}
    # Our windows are causal, and with a null `is_causal` theirs are not. Within it, a window hides nothing.
    if any(windows) and not config["is_causal"]:
        limits = {"max_len": min(config["max_position_embeddings"], max(windows))}
    design = _design(config, "rms", config["rms_norm_eps"], config["hidden_act"], **limits)
    d_head = config["head_dim"] or config["hidden_size"] // config["num_attention_heads"]
    absent = [bias for bias in (*_ATTENTION_BIASES, *_MLP_BIASES) if bias not in biases]
    return Family(layout, replace(design, rotation=rotary_positions(config, d_head)), absent)


def _attention_biases(config: Config) -> tuple[str, ...]:
    return _ATTENTION_BIASES if config["attention_bias"] else ()


def _llama(config: Config) -> Family:
    mlp_biases = _MLP_BIASES if config["mlp_bias"] else ()
    return _llama_like(config, layouts.LLAMA, [*_attention_biases(config), *mlp_biases])


def _gemma(config: Config) -> Family:
    """Llama, with embeddings that are scaled up and gains that are stored less 1."""
    if config.get("use_bidirectional_attention"):
        raise RaspAnchorError(
            "With use_bidirectional_attention, Gemma's mask depends on how transformers runs it. "
            'Take that key out of config.json, and write "is_causal": false.'
        )
    activation = "gelu_new" if config["hidden_act"] == "gelu" else config["hidden_act"]  # as it was trained
    family = _llama_like({**config, "hidden_act": activation}, layouts.LLAMA, _attention_biases(config))
    design = replace(family.design, embedding_scale=math.sqrt(config["hidden_size"]), gain_offset=1.0)
    return replace(family, design=design)


_FAMILIES: Mapping[str, Callable[[Config], Family]] = {
    "openai-gpt": _gpt1,
    "gpt2": _gpt2,
    "gpt_neo": _gpt_neo,
    "gpt_neox": _gpt_neox,
    "opt": _opt,
    "llama": _llama,
    "mistral": lambda config: _llama_like(config, layouts.LLAMA, ()),
    "qwen2": lambda config: _llama_like(config, layouts.LLAMA, _ATTENTION_BIASES[:3]),
    "qwen3": lambda config: _llama_like(config, layouts.QWEN3, _attention_biases(config)),
    "gemma": _gemma,
}
