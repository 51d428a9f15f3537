"""A checkpoint's config.json, with the meaning that `transformers` 5 gives it.

A config may leave out any key that has its default value, and may hold keys that its class never reads. The
defaults differ by class: a Mistral config without `sliding_window` has a window of 4096.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop.folding import Rotation
from rasp_anchor.language.values import Floats

Config = Mapping[str, Any]

_LLAMA_DEFAULTS: Config = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "head_dim": None,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "rope_theta": 10000.0,
}
_QWEN_DEFAULTS: Config = {
    **_LLAMA_DEFAULTS,
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "max_position_embeddings": 32768,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_GPT_DEFAULTS: Config = {
    "n_embd": 768,
    "n_layer": 12,
    "n_head": 12,
    "n_inner": None,
    "layer_norm_epsilon": 1e-5,
    "tie_word_embeddings": True,
}
_DEFAULTS: Mapping[str, Config] = {
    "openai-gpt": {**_GPT_DEFAULTS, "vocab_size": 40478, "n_positions": 512, "afn": "gelu"},
    "gpt2": {
        **_GPT_DEFAULTS,
        "vocab_size": 50257,
        "n_positions": 1024,
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
    },
    "gpt_neo": {
        "vocab_size": 50257,
        "max_position_embeddings": 2048,
        "hidden_size": 2048,
        "intermediate_size": None,
        "num_layers": 24,
        "num_heads": 16,
        "attention_types": [[["global", "local"], 12]],
        "window_size": 256,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": True,
    },
    "gpt_neox": {
        "vocab_size": 50432,
        "max_position_embeddings": 2048,
        "hidden_size": 6144,
        "intermediate_size": 24576,
        "num_hidden_layers": 44,
        "num_attention_heads": 64,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-5,
        "use_parallel_residual": True,
        "attention_bias": True,
        "rotary_emb_base": 10000.0,
        "rotary_pct": 0.25,
        "tie_word_embeddings": False,
    },
    "opt": {
        "vocab_size": 50272,
        "max_position_embeddings": 2048,
        "hidden_size": 768,
        "ffn_dim": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "activation_function": "relu",
        "do_layer_norm_before": True,
        "_remove_final_layer_norm": False,
        "word_embed_proj_dim": None,
        "enable_bias": True,
        "layer_norm_elementwise_affine": True,
        "tie_word_embeddings": True,
    },
    "llama": {**_LLAMA_DEFAULTS, "attention_bias": False, "mlp_bias": False},
    "mistral": {
        **_LLAMA_DEFAULTS,
        "intermediate_size": 14336,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN_DEFAULTS,
    "qwen3": {**_QWEN_DEFAULTS, "head_dim": 128, "attention_bias": False},
    "gemma": {
        **_LLAMA_DEFAULTS,
        "vocab_size": 256000,
        "hidden_size": 3072,
        "intermediate_size": 24576,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "head_dim": 256,
        "hidden_act": "gelu_pytorch_tanh",
        "max_position_embeddings": 8192,
        "attention_bias": False,
        "tie_word_embeddings": True,
    },
}
# The usual key for a size, and a class's own. Where a config has both, the usual one wins.
_GPT_KEYS = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
    "intermediate_size": "n_inner",
}
_OWN_KEYS: Mapping[str, Mapping[str, str]] = {
    "openai-gpt": _GPT_KEYS,
    "gpt2": _GPT_KEYS,
    "gpt_neo": {"num_attention_heads": "num_heads", "num_hidden_layers": "num_layers"},
    "opt": {"intermediate_size": "ffn_dim"},
}


def complete(stored: Config, name: str) -> Config:
    """The config of the checkpoint `name`, with defaults filled in. Raises unless we can run such a model."""
    kind = str(stored.get("model_type"))
    if kind not in _DEFAULTS:
        raise RaspAnchorError(
            f"{name} has the architecture {kind!r}, which is not supported. "
            f"Choose a model of one of these types: {', '.join(_DEFAULTS)}."
        )
    if stored.get("quantization_config"):
        raise RaspAnchorError(f"{name} is quantised. Use the checkpoint that it was made from.")
    for key in ("per_layer_config", "pruned_heads"):
        if stored.get(key):
            raise RaspAnchorError(f"{name} has {key}, which is not supported. Use a model with equal blocks.")

    config = {**_DEFAULTS[kind], **stored}
    for usual, own in _OWN_KEYS.get(kind, {}).items():
        config.setdefault(usual, config[own])
    config.setdefault("is_causal", True)
    return config


def sliding_windows(config: Config) -> list[int]:
    """For each layer of a Llama-like class, how many positions its attention sees, or 0 for all."""
    kind = config["model_type"]
    layers = range(config["num_hidden_layers"])
    if kind == "mistral":
        slides = [True for _ in layers]
    elif not kind.startswith("qwen") or not config["use_sliding_window"]:
        return []
    elif config.get("layer_types"):
        slides = [layer_type != "full_attention" for layer_type in config["layer_types"]]
    else:
        slides = [layer >= config["max_window_layers"] for layer in layers]
    return [config["sliding_window"] or 0 if is_sliding else 0 for is_sliding in slides]


def rotary_positions(config: Config, d_head: int) -> Rotation:
    settings = config.get("rope_scaling") or config.get("rope_parameters") or {}  # the old key wins
    kind = settings.get("rope_type") or settings.get("type") or "default"
    share: Any
    if config["model_type"] == "gpt_neox":
        base, share = config["rotary_emb_base"], settings.get("partial_rotary_factor", config["rotary_pct"])
    else:
        base, share = config["rope_theta"] or _LLAMA_DEFAULTS["rope_theta"], 1
        if settings.get("partial_rotary_factor", config.get("partial_rotary_factor")) not in (None, 1):
            kind = "partial"
    if any(isinstance(value, dict) for value in settings.values()):
        kind = "by layer"

    plain = Rotation.of(float(settings.get("rope_theta") or base), int(d_head * share))
    if kind in ("default", "dynamic"):  # dynamic scaling starts only past the longest input that we accept
        return plain
    if kind == "linear":
        return replace(plain, rates=plain.rates / settings["factor"])
    if kind == "llama3":
        return replace(plain, rates=plain.rates * _llama3_speeds(config, settings, plain.rates))
    raise RaspAnchorError(
        f"Rotary positions of the kind {kind!r} are not supported. Use a model with plain, linear, "
        "dynamic or llama3 scaling."
    )


def _llama3_speeds(config: Config, settings: Config, rates: Floats) -> Floats:
    """Pairs that turn seldom over the original context are slowed by `factor`, and fast ones not at all."""
    key = "original_max_position_embeddings"
    original_length = config.get(key) or settings.get(key) or config["max_position_embeddings"]
    turns = original_length * rates / math.tau
    seldom_and_often = (settings["low_freq_factor"], settings["high_freq_factor"])
    return np.asarray(np.interp(turns, seldom_and_often, (1 / settings["factor"], 1)))
