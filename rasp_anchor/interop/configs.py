"""A checkpoint's config.json, with the meaning that `transformers` 5 gives it.

A config may leave out any key that has its default value, and may hold keys that its class never reads. The
defaults differ by class: a Mistral config without `sliding_window` has a window of 4096.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.model.architecture import Array

Config = Mapping[str, Any]

_LLAMA_DEFAULTS: Config = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": None,
    "head_dim": None,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "rope_theta": 10000.0,
}
_DEFAULTS: Mapping[str, Config] = {
    "gpt2": {
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "n_inner": None,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    },
    "llama": {**_LLAMA_DEFAULTS, "attention_bias": False, "mlp_bias": False},
    "mistral": {
        **_LLAMA_DEFAULTS,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    },
    "qwen2": {
        **_LLAMA_DEFAULTS,
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "num_key_value_heads": 32,
        "max_position_embeddings": 32768,
        "use_sliding_window": False,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
}
# Where a GPT-2 config has both keys, the alias wins.
_GPT2_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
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
    if kind == "gpt2":
        config |= {key: stored[alias] for alias, key in _GPT2_ALIASES.items() if alias in stored}
    if config.get("is_causal") is None:  # transformers' default attention takes null as causal too
        config["is_causal"] = True
    return config


def sliding_window(config: Config) -> int | None:
    """How many positions some layer's attention is limited to, if any. Llama's class has no window."""
    kind = config["model_type"]
    if kind == "llama" or (kind == "qwen2" and not config["use_sliding_window"]):
        return None
    if config.get("layer_types"):
        some_layer_slides = set(config["layer_types"]) != {"full_attention"}
    else:
        some_layer_slides = kind == "mistral" or config["max_window_layers"] < config["num_hidden_layers"]
    return config["sliding_window"] if some_layer_slides else None


def biased_layers(config: Config) -> set[str]:
    """The linear layers that have a bias in a Llama-family class."""
    if config["model_type"] == "qwen2":
        return {"q_proj", "k_proj", "v_proj"}
    layers = set()
    if config["model_type"] == "llama" and config["attention_bias"]:
        layers |= {"q_proj", "k_proj", "v_proj", "o_proj"}
    if config["model_type"] == "llama" and config["mlp_bias"]:
        layers |= {"gate_proj", "up_proj", "down_proj"}
    return layers


def rotary_positions(config: Config, pairs: int) -> tuple[float, Array | None]:
    """The rotary base, and how much slower than plain each of a head's `pairs` of dimensions turns."""
    settings = config.get("rope_scaling") or config.get("rope_parameters") or {}  # the old key wins
    base = float(settings.get("rope_theta") or config["rope_theta"] or _LLAMA_DEFAULTS["rope_theta"])
    kind = settings.get("rope_type") or settings.get("type") or "default"
    if settings.get("partial_rotary_factor", config.get("partial_rotary_factor")) not in (None, 1):
        kind = "partial"
    if any(isinstance(value, dict) for value in settings.values()):
        kind = "by layer"

    if kind in ("default", "dynamic"):  # dynamic scaling starts only past the longest input that we accept
        return base, None
    if kind == "linear":
        return base, np.full(pairs, settings["factor"], np.float32)
    if kind == "llama3":
        return base, _llama3_stretch(config, settings, base, pairs)
    raise RaspAnchorError(
        f"Rotary positions of the kind {kind!r} are not supported. Use a model with plain, linear, "
        "dynamic or llama3 scaling."
    )


def _llama3_stretch(config: Config, settings: Config, base: float, pairs: int) -> Array:
    """Pairs that turn seldom over the original context are slowed by `factor`, and fast ones not at all."""
    key = "original_max_position_embeddings"
    original_length = config.get(key) or settings.get(key) or config["max_position_embeddings"]
    radians_per_position = base ** (-np.arange(pairs) / pairs)
    turns = original_length * radians_per_position / math.tau
    seldom_and_often = (settings["low_freq_factor"], settings["high_freq_factor"])
    speed = np.interp(turns, seldom_and_often, (1 / settings["factor"], 1))
    return np.asarray(1 / speed, np.float32)
