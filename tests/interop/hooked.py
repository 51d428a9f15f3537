"""Copies of `HookedTransformer`s. `test_from_torch.py` runs these, with TransformerLens 3 on the path."""

import random

import numpy as np
import pytest
import torch
from interop.torch_models import randomised
from transformer_lens import HookedTransformer, HookedTransformerConfig

import rasp_anchor as ra

IDS = np.random.default_rng(1).integers(11, size=(5, 9))
SIZES = {"n_layers": 2, "d_model": 12, "n_heads": 4, "d_head": 6, "d_mlp": 10, "n_ctx": 9, "d_vocab": 11}


def hooked(seed=0, **settings):
    config = HookedTransformerConfig(**SIZES | {"act_fn": "relu", "device": "cpu"} | settings)
    return randomised(HookedTransformer(config), seed)


def assert_copies(model, module):
    np.testing.assert_allclose(ra.record(model, IDS).logits, module(torch.tensor(IDS)).detach(), atol=1e-4)


def drawn(rng, choices):
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.6}


SEEN_IN_WEIGHTS = {
    "attention_dir": ["causal", "bidirectional"],
    "act_fn": ["relu", "gelu", "gelu_new", "silu", "solu_ln"],
    "attn_only": [True, False],
    "gated_mlp": [True, False],
    "normalization_type": ["LN", "RMS", "LNPre", "RMSPre", None],
    "positional_embedding_type": ["standard", "shortformer", "rotary"],
    "rotary_dim": [2, 4, 6],
    "rotary_base": [100, 10_000],
    "rotary_adjacent_pairs": [True, False],
    "n_key_value_heads": [1, 2],
    "d_head": [6, 7],
    "d_vocab_out": [3],
}
ONLY_IN_THE_CONFIG = {
    "parallel_attn_mlp": [True, False],
    "use_attn_scale": [True, False],
    "scale_attn_by_inverse_layer_idx": [True, False],
    "eps": [1e-2],
}


def valid(settings):
    """Without the combinations that TransformerLens cannot run, or in which it ignores a weight."""
    settings = {"rotary_dim": 6} | settings
    if settings.get("attn_only"):
        settings["parallel_attn_mlp"] = False
    if settings.get("act_fn") == "solu_ln":
        settings["gated_mlp"] = False
    return settings


@pytest.mark.parametrize("seed", range(40))
def test_a_module_drawn_at_random(seed):
    rng = random.Random(seed)
    settings = valid(drawn(rng, SEEN_IN_WEIGHTS | ONLY_IN_THE_CONFIG))
    if settings.get("attention_dir") != "bidirectional" and rng.random() < 0.3:
        settings |= {"use_local_attn": True, "window_size": 3, "attn_types": ["local", "global"]}
    module = hooked(seed, **settings)
    assert_copies(ra.from_transformer_lens(module), module)
    assert_copies(ra.from_torch(module), module)


@pytest.mark.parametrize("seed", range(30))
def test_a_state_dict_drawn_at_random(seed):
    module = hooked(seed, **valid(drawn(random.Random(seed), SEEN_IN_WEIGHTS)))
    cfg = module.cfg
    stated = {"causal": cfg.attention_dir == "causal"}
    if not cfg.attn_only:
        stated["activation"] = cfg.act_fn.replace("new", "tanh")
    if cfg.normalization_type not in ("LN", "RMS"):
        stated["norm"] = {"LNPre": "layer", "RMSPre": "rms", None: "none"}[cfg.normalization_type]
    if cfg.positional_embedding_type == "shortformer":
        stated["positions"] = "shortformer"
    assert_copies(ra.from_torch(module.state_dict(), **stated), module)


def test_a_folded_norm_is_not_taken_for_none():
    module = hooked()
    module.process_weights_(fold_ln=True)
    with pytest.raises(ra.RaspAnchorError, match="leaves open: norm"):
        ra.from_torch(module.state_dict(), causal=True, activation="relu")
    assert_copies(ra.from_torch(module.state_dict(), causal=True, activation="relu", norm="layer"), module)


@pytest.mark.parametrize(
    ("settings", "feature"),
    [
        ({"attn_scores_soft_cap": 50.0}, "soft cap on its scores"),
        ({"output_logits_soft_cap": 50.0}, "soft cap on its logits"),
        ({"positional_embedding_type": "alibi"}, "alibi positions"),
        ({"final_rms": True}, "final_rms"),
        ({"post_embedding_ln": True}, "norm on its embeddings"),
        ({"use_normalization_before_and_after": True, "normalization_type": "RMS"}, "norms after"),
        ({"num_experts": 2, "experts_per_token": 1, "gated_mlp": True}, "experts"),
        ({"dtype": torch.bfloat16}, "half precision"),
    ],
)
def test_a_feature_that_cannot_be_copied_is_named(settings, feature):
    with pytest.raises(ra.RaspAnchorError, match=feature):
        ra.from_transformer_lens(hooked(**settings))
