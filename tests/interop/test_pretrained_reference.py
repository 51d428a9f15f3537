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


def random_config(rng):
    """A config as people write them: keys left out, null, under an alias, or meant for another class."""
    kind = rng.choice(["gpt2", "llama", "mistral", "qwen2"])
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
        "rms_norm_eps": [0.1],
        "layer_norm_epsilon": [0.1],
        "scale_attn_weights": [True, False],
        "scale_attn_by_inverse_layer_idx": [True, False],
        "n_inner": [None, 20],
    }
    if kind == "gpt2":
        config = {"vocab_size": 50, rng.choice(["n_embd", "hidden_size"]): 24}
        config[rng.choice(["n_layer", "num_hidden_layers"])] = 2
        choices |= {"n_head": [2, 3], "num_attention_heads": [4], "n_positions": [30]}
        choices |= {"max_position_embeddings": [20]}
    else:
        config = {"vocab_size": 50, "hidden_size": 128, "intermediate_size": 20, "num_hidden_layers": 2}
        llama3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 3.0}
        rotary = [
            {"type": "linear", "factor": 2.0},
            {"rope_type": "dynamic", "factor": 2.0},
            {"rope_type": "default", "rope_theta": 30.0},
            llama3,
            llama3 | {"original_max_position_embeddings": 16},
        ]
        choices |= {"head_dim": [6], "num_key_value_heads": [1, 8], "max_position_embeddings": [30]}
        choices |= {"rope_theta": [50.0], "rope_scaling": [None, *rotary], "rope_parameters": rotary}
    drawn = {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.5}
    return {"model_type": kind, **config, **drawn}


@pytest.mark.filterwarnings("ignore:.*no tokenizer.json")
@pytest.mark.parametrize("seed", range(60))
def test_configs_drawn_at_random(tmp_path, seed):
    import torch
    from safetensors.torch import save_model
    from transformers import AutoConfig, AutoModelForCausalLM

    rng = random.Random(seed)
    config = random_config(rng)
    file = rng.choice(["model.safetensors", "other.safetensors"])
    config |= {} if file == "model.safetensors" else {"transformers_weights": file}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.manual_seed(seed)
    made = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(tmp_path))
    for parameter in made.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    save_model(made, tmp_path / file)

    reference, model = AutoModelForCausalLM.from_pretrained(tmp_path), ra.load_pretrained(tmp_path, bos=False)
    # With `is_causal: null`, transformers turns bidirectional on an input that exactly fills a window.
    length = min(model.max_len, 40) - (config.get("is_causal", True) is None)
    ids = torch.randint(50, (2, length))
    expected = reference(ids).logits.detach()
    np.testing.assert_allclose(logits_of(model, ids), expected, atol=5e-4, err_msg=str(config))
