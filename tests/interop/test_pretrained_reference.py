"""Loaded checkpoints against the `transformers` library."""

import json
import random

import numpy as np
import pytest
from interop.models import logits_of

import rasp_anchor as ra
from rasp_anchor.interop.tokenizer import tokenizer_of

pytestmark = pytest.mark.integration

LLAMA = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
GPT2 = {"vocab_size": 50, "n_embd": 24, "n_layer": 3, "n_head": 2, "n_positions": 64}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


def rotary(kind, **settings):
    return LLAMA | {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **settings}}


@pytest.mark.parametrize(
    ("kind", "settings", "dtype"),
    [
        ("llama", LLAMA, "float32"),
        ("llama", LLAMA | {"head_dim": 6, "attention_bias": True, "mlp_bias": True}, "bfloat16"),
        ("llama", rotary("llama3", **LLAMA3) | {"tie_word_embeddings": True}, "float16"),
        ("llama", rotary("linear", factor=3.0), "float32"),
        ("llama", rotary("dynamic", factor=3.0), "float32"),
        ("mistral", LLAMA | {"sliding_window": 40}, "float32"),
        ("qwen2", LLAMA, "float32"),
        ("gpt2", GPT2 | {"activation_function": "gelu", "tie_word_embeddings": False}, "float32"),
        ("gpt2", GPT2 | {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}, "float32"),
    ],
)
def test_tiny_random_checkpoints_in_shards(tmp_path, kind, settings, dtype):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    made = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings))
    for parameter in made.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    made.to(getattr(torch, dtype)).save_pretrained(tmp_path, max_shard_size="20KB")
    reference = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)

    with pytest.warns(match="no tokenizer.json"):
        model = ra.load_pretrained(tmp_path, bos=False)
    ids = torch.randint(50, (3, model.max_len))
    np.testing.assert_allclose(logits_of(model, ids), reference(ids).logits.detach(), atol=2e-4)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_checkpoints(name):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text = "The capital of France is Paris, and the capital of Italy is"
    model = ra.load_pretrained(name)
    encoded = tokenizer_of(model).encode(text)
    assert encoded.ids == AutoTokenizer.from_pretrained(name)(text).input_ids
    with torch.no_grad():
        reference = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        expected = reference(torch.tensor([encoded.ids])).logits.numpy()
    logits = logits_of(model, [encoded.ids])
    np.testing.assert_allclose(logits, expected, atol=1e-3)
    assert model.run(encoded.tokens)[-1] == "ĠRome"


FAMILIES = ["gpt2", "openai-gpt", "gpt_neo", "gpt_neox", "opt", "llama", "mistral", "qwen2", "qwen3", "gemma"]
NO_TOKEN_CLASSIFIER = ("openai-gpt", "opt")


def random_config(kind, rng):
    """A config as people write them: keys left out, null, under an alias, or meant for another class."""
    choices = {
        "is_causal": [True, False, None],
        "tie_word_embeddings": [True, False],
        "sliding_window": [None, 5, 100],
        "use_sliding_window": [True, False],
        "max_window_layers": [0, 1, 9],
        "attention_bias": [True, False],
        "mlp_bias": [True, False],
        "hidden_act": ["relu", "gelu", "gelu_new", "swish", "gelu_python", "gelu_accurate"],
        "activation_function": ["relu", "gelu", "gelu_fast", "silu"],
        "afn": ["relu", "gelu", "silu"],
        "rms_norm_eps": [0.1],
        "layer_norm_epsilon": [0.1],
        "layer_norm_eps": [0.1],
        "scale_attn_weights": [True, False],
        "scale_attn_by_inverse_layer_idx": [True, False],
        "n_inner": [None, 20],
        "max_position_embeddings": [30],
    }
    llama3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 3.0}
    rotary = [
        {"type": "linear", "factor": 2.0},
        {"rope_type": "dynamic", "factor": 2.0},
        {"rope_type": "default", "rope_theta": 30.0},
        llama3,
        llama3 | {"original_max_position_embeddings": 16},
    ]
    config = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": rng.choice([2, 3])}
    if kind in ("gpt2", "openai-gpt"):
        config = {rng.choice(["n_embd", "hidden_size"]): 24, rng.choice(["n_layer", "num_hidden_layers"]): 2}
        choices |= {"n_head": [2, 3], "num_attention_heads": [4], "n_positions": [20]}
    elif kind == "gpt_neo":
        kinds = rng.choice([[[["global", "local"], 1]], [[["local"], 2]], [[["local"], 1], [["global"], 1]]])
        config = {"hidden_size": 24, "num_layers": 2, "attention_types": kinds, "num_heads": 3}
        choices |= {"window_size": [1, 4], "intermediate_size": [None, 20], "num_attention_heads": [2]}
    elif kind == "gpt_neox":
        config |= {"hidden_size": rng.choice([48, 54]), "intermediate_size": 20}
        partial = {"rope_type": "default", "partial_rotary_factor": 0.5}
        choices |= {
            "rotary_pct": [0.25, 0.5],
            "rotary_emb_base": [50],
            "use_parallel_residual": [True, False],
        }
        choices |= {"rope_parameters": [partial, *rotary[::2]]}
    elif kind == "opt":
        flags = [
            "do_layer_norm_before",
            "_remove_final_layer_norm",
            "enable_bias",
            "layer_norm_elementwise_affine",
        ]
        config |= {"ffn_dim": 20}
        choices |= {flag: [True, False] for flag in flags} | {"word_embed_proj_dim": [10, 24]}
    else:
        config = {"hidden_size": 128, "intermediate_size": 20, "num_hidden_layers": 2}
        choices |= {"head_dim": [6], "num_key_value_heads": [1, 8]}
        choices |= {"rope_theta": [50.0], "rope_scaling": [None, *rotary], "rope_parameters": rotary}
    drawn = {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.5}
    return {"model_type": kind, "vocab_size": 50, **config, **drawn}


def saved(tmp_path, auto_class, config, seed, file="model.safetensors"):
    """The checkpoint as transformers loads it, and as we do."""
    import torch
    from safetensors.torch import save_model
    from transformers import AutoConfig

    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.manual_seed(seed)
    made = auto_class.from_config(AutoConfig.from_pretrained(tmp_path))
    for parameter in made.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    save_model(made, tmp_path / file)
    (tmp_path / "config.json").write_text(json.dumps(config | {"architectures": [type(made).__name__]}))
    return auto_class.from_pretrained(tmp_path), ra.load_pretrained(tmp_path, bos=False, vocab=range(50))


def random_ids(model, config):
    import torch

    # With `is_causal: null`, transformers turns bidirectional on an input that exactly fills a window.
    length = min(model.max_len, 40) - (config.get("is_causal", True) is None)
    return torch.randint(2, 50, (2, length))  # 0 and 1 may be padding, which a sequence classifier skips


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize("seed", range(12))
def test_configs_drawn_at_random(tmp_path, kind, seed):
    from transformers import AutoModelForCausalLM

    rng = random.Random(f"{kind} {seed}")
    config = random_config(kind, rng)
    file = rng.choice(["model.safetensors", "other.safetensors"])
    config |= {} if file == "model.safetensors" else {"transformers_weights": file}
    reference, model = saved(tmp_path, AutoModelForCausalLM, config, seed, file)
    ids = random_ids(model, config)
    expected = reference(ids).logits.detach()
    np.testing.assert_allclose(logits_of(model, ids), expected, atol=5e-4, err_msg=str(config))


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize("seed", range(2))
def test_classifiers_drawn_at_random(tmp_path, kind, seed):
    from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification

    config = random_config(kind, random.Random(f"{kind} {seed}")) | {"pad_token_id": 0}
    reference, model = saved(tmp_path, AutoModelForSequenceClassification, config | {"num_labels": 3}, seed)
    ids = random_ids(model, config)
    np.testing.assert_allclose(logits_of(model, ids)[:, -1], reference(ids).logits.detach(), atol=5e-4)
    assert model.readout.values == (0, 1, 2)
    if kind not in NO_TOKEN_CLASSIFIER:
        labels = {"id2label": {0: "odd", 1: "even"}}
        reference, model = saved(tmp_path, AutoModelForTokenClassification, config | labels, seed)
        expected = reference(ids).logits.detach()
        np.testing.assert_allclose(logits_of(model, ids), expected, atol=5e-4)
        assert model.run(ids[0].tolist()) == [["odd", "even"][index] for index in expected[0].argmax(-1)]


def test_a_classifier_of_several_labels_gives_a_set_and_one_of_a_number_gives_that(tmp_path):
    import torch
    from transformers import AutoModelForSequenceClassification

    config = {"model_type": "gpt2", **GPT2, "problem_type": "multi_label_classification", "num_labels": 6}
    reference, model = saved(tmp_path, AutoModelForSequenceClassification, config, 0)
    logits = reference(torch.tensor([[3, 4, 5]])).logits[0].detach()
    assert model.run([3, 4, 5])[-1] == frozenset(np.flatnonzero(logits > 0).tolist())

    config |= {"problem_type": "regression", "num_labels": 1}
    reference, model = saved(tmp_path, AutoModelForSequenceClassification, config, 0)
    assert model.run([3, 4, 5])[-1] == pytest.approx(
        reference(torch.tensor([[3, 4, 5]])).logits.item(), abs=1e-5
    )
