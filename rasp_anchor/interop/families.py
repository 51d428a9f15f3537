"""Hugging Face's GPT-2 and Llama checkpoints, read as an architecture and weights with our names."""

import math
from typing import Protocol

import numpy as np

from rasp_anchor.interop.checkpoint_files import StoredTensors
from rasp_anchor.interop.configs import Config, biased_layers, rotary_positions, sliding_window
from rasp_anchor.interop.conventions import Block, in_block, our_activation, split_heads
from rasp_anchor.model.architecture import Architecture, Array

# Their name for a layer, and ours for its weight and its bias.
_GPT2_LAYERS = (
    ("ln_1", "ln1.w", "ln1.b"),
    ("ln_2", "ln2.w", "ln2.b"),
    ("attn.c_proj", "attn.W_O", "attn.b_O"),
    ("mlp.c_fc", "mlp.W_in", "mlp.b_in"),
    ("mlp.c_proj", "mlp.W_out", "mlp.b_out"),
)
_LLAMA_LAYERS = (
    ("self_attn.q_proj", "attn.W_Q", "attn.b_Q"),
    ("self_attn.k_proj", "attn.W_K", "attn.b_K"),
    ("self_attn.v_proj", "attn.W_V", "attn.b_V"),
    ("self_attn.o_proj", "attn.W_O", "attn.b_O"),
    ("mlp.gate_proj", "mlp.W_gate", "mlp.b_gate"),
    ("mlp.up_proj", "mlp.W_in", "mlp.b_in"),
    ("mlp.down_proj", "mlp.W_out", "mlp.b_out"),
)


class CheckpointReader(Protocol):
    """Knows a model's shape from its config alone, so that one too large is never downloaded."""

    architecture: Architecture
    parameters: int  # roughly

    def weights(self, tensors: StoredTensors) -> dict[str, Array]: ...


def reader_for(config: Config) -> CheckpointReader:
    """The reader for a config that `configs.complete` has accepted."""
    return Gpt2Reader(config) if config["model_type"] == "gpt2" else LlamaReader(config)


def _embeddings(config: Config, tensors: StoredTensors, embedding_name: str) -> dict[str, Array]:
    """W_E and W_U. Of two tied tensors, a file may hold either one or both."""
    head_name = "lm_head.weight"
    is_tied = config["tie_word_embeddings"]
    if is_tied and (head_name not in tensors or embedding_name not in tensors):
        shared = tensors[head_name if head_name in tensors else embedding_name]
        return {"W_E": shared, "W_U": shared.T}
    return {"W_E": tensors[embedding_name], "W_U": tensors[head_name].T}


class Gpt2Reader:
    """GPT-2 stores a linear layer as [inputs, outputs], as we do."""

    def __init__(self, config: Config) -> None:
        self._config = config
        width = config["n_embd"]
        hidden = config["n_inner"] or 4 * width
        per_block = width * (4 * width + 2 * hidden)
        self.parameters = width * config["vocab_size"] + config["n_layer"] * per_block
        self.architecture = Architecture(
            max_len=config["n_positions"],
            causal=bool(config["is_causal"]),
            bos=False,
            norm="layer",
            norm_epsilon=config["layer_norm_epsilon"],
            activation=our_activation(config["activation_function"]),
        )

    def weights(self, tensors: StoredTensors) -> dict[str, Array]:
        weights = _embeddings(self._config, tensors, "wte.weight")
        weights["W_pos"] = tensors["wpe.weight"]
        weights["ln_final.w"] = tensors["ln_f.weight"]
        weights["ln_final.b"] = tensors["ln_f.bias"]
        for layer in range(self._config["n_layer"]):
            weights |= in_block(layer, self._block(tensors, layer))
        return weights

    def _block(self, tensors: StoredTensors, layer: int) -> Block:
        heads = self._config["n_head"]
        block = {}
        for theirs, weight, bias in _GPT2_LAYERS:
            block[weight] = tensors[f"h.{layer}.{theirs}.weight"]
            block[bias] = tensors[f"h.{layer}.{theirs}.bias"]
        width = len(block["attn.W_O"])
        block["attn.W_O"] = block["attn.W_O"].reshape(heads, -1, width)

        query_scale = np.float32(self._query_scale(layer, d_head=width // heads))
        for ours, theirs in (("W", "weight"), ("b", "bias")):
            queries, keys, values = np.split(tensors[f"h.{layer}.attn.c_attn.{theirs}"], 3, axis=-1)
            block[f"attn.{ours}_Q"] = split_heads(queries, heads) * query_scale
            block[f"attn.{ours}_K"] = split_heads(keys, heads)
            block[f"attn.{ours}_V"] = split_heads(values, heads)
        return block

    def _query_scale(self, layer: int, d_head: int) -> float:
        """We always divide scores by sqrt(d_head), so any other scaling goes into the queries."""
        scale = 1.0
        if not self._config["scale_attn_weights"]:
            scale *= math.sqrt(d_head)
        if self._config["scale_attn_by_inverse_layer_idx"]:
            scale /= layer + 1
        return scale


class LlamaReader:
    """Also reads Mistral and Qwen2, which differ only in their biases and a sliding window."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._heads = config["num_attention_heads"]
        self._key_value_heads = config["num_key_value_heads"] or self._heads
        width = config["hidden_size"]
        d_head = config["head_dim"] or width // self._heads

        per_block = width * (4 * self._heads * d_head + 3 * config["intermediate_size"])
        tables = 1 if config["tie_word_embeddings"] else 2
        self.parameters = tables * width * config["vocab_size"] + config["num_hidden_layers"] * per_block

        max_len = config["max_position_embeddings"]
        if window := sliding_window(config):
            max_len = min(max_len, window)  # within the window, sliding attention is ordinary attention
        rotary_base, self._rotary_stretch = rotary_positions(config, pairs=d_head // 2)
        self.architecture = Architecture(
            max_len=max_len,
            causal=bool(config["is_causal"]),
            bos=False,
            norm="rms",
            norm_epsilon=config["rms_norm_eps"],
            activation=our_activation(config["hidden_act"]),
            rotary_base=rotary_base,
        )

    def weights(self, tensors: StoredTensors) -> dict[str, Array]:
        weights = _embeddings(self._config, tensors, "embed_tokens.weight")
        weights["ln_final.w"] = tensors["norm.weight"]
        if self._rotary_stretch is not None:
            weights["rotary_stretch"] = self._rotary_stretch
        for layer in range(self._config["num_hidden_layers"]):
            weights |= in_block(layer, self._block(tensors, layer))
        return weights

    def _block(self, tensors: StoredTensors, layer: int) -> Block:
        prefix = f"layers.{layer}."
        block = {
            "ln1.w": tensors[prefix + "input_layernorm.weight"],
            "ln2.w": tensors[prefix + "post_attention_layernorm.weight"],
        }
        biased = biased_layers(self._config)
        for theirs, weight, bias in _LLAMA_LAYERS:
            block[weight] = tensors[f"{prefix}{theirs}.weight"].T
            # A bias that the class has and the file lacks starts at 0, which is what its absence means to us.
            if theirs.rpartition(".")[2] in biased and f"{prefix}{theirs}.bias" in tensors:
                block[bias] = tensors[f"{prefix}{theirs}.bias"]

        heads_per_group = self._heads // self._key_value_heads
        for name, array in block.items():
            if name.endswith("_Q"):
                block[name] = split_heads(array, self._heads)
            elif name.endswith(("_K", "_V")):  # each head gets its own copy of what its group shares
                block[name] = split_heads(array, self._key_value_heads).repeat(heads_per_group, axis=0)
        output = np.ascontiguousarray(block["attn.W_O"])
        block["attn.W_O"] = output.reshape(self._heads, -1, output.shape[1])
        return block
