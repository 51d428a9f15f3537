"""A model as the configuration and tensors of a stock `transformers` class.

GPT-2 holds models with no LayerNorm or with LayerNorm first. GPT-1 holds most with LayerNorm after each sum,
and OPT the rest: it is the more general, but TransformerLens hooks it less well.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop.centring import MirroredStream, with_grids_read_alone
from rasp_anchor.interop.conventions import NEEDS_POSITION_IDS, Block, block_weight, their_activation
from rasp_anchor.interop.lexicon import Lexicon
from rasp_anchor.interop.uniform import (
    ConvertedModel,
    UniformSizes,
    WeightAndBias,
    has_weight,
    linear_layers,
    norm_of,
    padded,
    position_table,
    sizes_of,
    uniform_blocks,
)
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model

# A token that is no output gets the mean of the outputs' logits less this, so its probability is under 1e-13.
# A huge constant would do the same, but tools that centre the unembedding would then round the logits away.
_NON_OUTPUT_MARGIN = 30.0
_NEUTRAL_GAIN = 2.0**40  # its square, as epsilon, swamps any variance; powers of two add no rounding
_EPSILON = 1e-5  # OPT has no other
_GPT1_ACTIVATIONS = {"relu": "relu", "silu": "silu", "gelu_tanh": "gelu"}
_OPT_FIRST_POSITION = 2
_OPT_LAYERS = {
    "q": "self_attn.q_proj",
    "k": "self_attn.k_proj",
    "v": "self_attn.v_proj",
    "o": "self_attn.out_proj",
    "in": "fc1",
    "out": "fc2",
}
_RESIDUAL_WRITERS = ("attn.W_O", "attn.b_O", "mlp.W_out", "mlp.b_out")
_RESIDUAL_READERS = (
    *((f"attn.W_{letter}", f"attn.b_{letter}") for letter in "QKV"),
    ("mlp.W_in", "mlp.b_in"),
)
_FOLDED_NOTE = "The last LayerNorm's gain and bias are folded into the unembedding."


def norm_comes_after(model: Model) -> bool:
    """Whether the model normalises after each residual sum, as the original transformer does."""
    return model.architecture.norm != "none" and not model.architecture.norm_first


def to_huggingface(model: Model, lexicon: Lexicon) -> ConvertedModel:
    """The model in the stock class that can hold it, with the ids of `lexicon`. Raises if none can."""
    _check_fits(model)
    if model.architecture.norm == "none":
        converted = _gpt2_without_norms(model, lexicon)
    elif model.architecture.norm_first:
        converted = _gpt2(model, lexicon)
    elif _suits_gpt1(model):
        converted = _gpt1(model, lexicon)
    else:
        converted = _opt(model, lexicon)
    shared = {
        "vocab_size": len(lexicon.words),
        "is_causal": model.causal,
        "use_cache": model.causal,
        "tie_word_embeddings": False,
        "bos_token_id": lexicon.special_id if lexicon.has_bos else None,
        "eos_token_id": None,
        "pad_token_id": None,
        "dtype": "float32",
    }
    if not model.causal and converted.config["model_type"] == "gpt2":
        # TransformerLens's usual adapter for GPT-2 applies a causal mask of its own. This one does not.
        shared["original_architecture"] = "GPT2LMHeadCustomModel"
    if model.architecture.position_ids:
        shared[NEEDS_POSITION_IDS] = True
    return replace(converted, config=shared | converted.config)


def _check_fits(model: Model) -> None:
    architecture = model.architecture
    sizes = sizes_of(model)
    is_normed = architecture.norm != "none"
    norm_is_after = norm_comes_after(model)
    has_final_norm = has_weight(model, "ln_final.w")
    # A real LayerNorm sees every column, so the width cannot be padded to suit the heads.
    heads_fit = sizes.heads * sizes.d_head <= sizes.width and sizes.width % sizes.heads == 0
    all_attend = all(block_weight(layer, "attn.W_Q") in model.weights for layer in range(sizes.layers))
    obstacles = {
        "RMSNorm": architecture.norm == "rms",
        "rotary positions": architecture.rotary_base is not None,
        "a gated MLP": has_weight(model, "W_gate"),
        "heads that do not fit evenly into its width": is_normed and not heads_fit,
        "no final LayerNorm": is_normed and not norm_is_after and not has_final_norm,
        "a final LayerNorm": norm_is_after and has_final_norm,
        "a block without attention": norm_is_after and not all_attend,
        "an epsilon other than 1e-5": norm_is_after and architecture.norm_epsilon != _EPSILON,
    }
    found = " and ".join(obstacle for obstacle, is_present in obstacles.items() if is_present)
    if found and norm_is_after:
        raise RaspAnchorError(
            f"This model normalises after each sum, and no stock class that does so can hold {found}. "
            "Train it with norm_first=true, and export that with --to transformer-lens."
        )
    if found:
        raise RaspAnchorError(
            f"This model is exported as GPT-2, which cannot hold {found}. Use --to transformer-lens."
        )


def _suits_gpt1(model: Model) -> bool:
    sizes = sizes_of(model)
    mlp_fits = sizes.hidden <= 4 * sizes.width
    return model.causal and mlp_fits and model.architecture.activation in _GPT1_ACTIVATIONS


def _gpt2(model: Model, lexicon: Lexicon) -> ConvertedModel:
    sizes = _heads_filling_width(sizes_of(model))
    tokens, positions = _embeddings(model, lexicon, sizes.width)
    tensors = {"wte.weight": tokens, "wpe.weight": positions}
    tensors |= _gpt_blocks(uniform_blocks(model, sizes))
    for layer in range(sizes.layers):
        tensors |= norm_of(model, block_weight(layer, "ln1")).named(f"h.{layer}.ln_1")
        tensors |= norm_of(model, block_weight(layer, "ln2")).named(f"h.{layer}.ln_2")
    unembedding, last_norm = _folded_unembedding(model, lexicon, norm_of(model, "ln_final"))
    tensors |= last_norm.named("ln_f")
    config = _gpt2_config(model, sizes, len(positions))
    return ConvertedModel(config, _with_head("transformer", tensors, unembedding), [_FOLDED_NOTE])


def _gpt2_without_norms(model: Model, lexicon: Lexicon) -> ConvertedModel:
    """GPT-2 must have LayerNorm, so each is made to change nothing that is read.

    An epsilon that swamps the variance, and a gain to match, stop it from scaling. `MirroredStream` undoes
    its centring. The classes with RMSNorm would need no mirrors, but none of them has a table of positions.
    """
    stream = MirroredStream.of(model)
    model = with_grids_read_alone(model)
    sizes = _heads_filling_width(replace(sizes_of(model), width=stream.width))

    tokens, positions = _embeddings(model, lexicon, sizes.width)
    tensors = {"wte.weight": stream.writing(tokens), "wpe.weight": stream.writing(positions)}
    blocks = uniform_blocks(model, sizes)
    for block in blocks:
        for name in _RESIDUAL_WRITERS:
            block[name] = stream.writing(block[name])
        for weights, bias in _RESIDUAL_READERS:
            block[weights], block[bias] = stream.reading(block[weights], block[bias])
    tensors |= _gpt_blocks(blocks)

    norm = WeightAndBias(np.full(sizes.width, _NEUTRAL_GAIN, np.float32), padded(stream.lifts, sizes.width))
    for layer in range(sizes.layers):
        tensors |= norm.named(f"h.{layer}.ln_1") | norm.named(f"h.{layer}.ln_2")

    # GPT-2's unembedding has no bias. The last norm sets a column to 1, whose row then serves as one.
    last_norm = WeightAndBias(norm.weight.copy(), norm.bias.copy())
    last_norm.weight[stream.zero_column] = 0
    last_norm.bias[stream.zero_column] = 1
    tensors |= last_norm.named("ln_f")
    unembedding, unembedding_bias = stream.reading(*_unembedding(model, lexicon, sizes.width))
    unembedding[stream.zero_column] = unembedding_bias

    config = _gpt2_config(model, sizes, len(positions)) | {"layer_norm_epsilon": _NEUTRAL_GAIN**2}
    scaled = {column: scale for column, scale in enumerate(stream.scales.tolist()) if scale != 1}
    notes = [
        "LayerNorm is neutralised: the model has none, so a huge epsilon and gain stop GPT-2's from scaling, "
        f"and column i + {stream.width // 2} holds minus column i, so that it has no mean to subtract. To "
        "change a column, change both. Use float32 or float64."
    ]
    if scaled:
        notes.append(
            "Columns with large numbers are stored scaled down. ground_truth.json gives the factors."
        )
    return ConvertedModel(config, _with_head("transformer", tensors, unembedding), notes, scaled)


def _gpt1(model: Model, lexicon: Lexicon) -> ConvertedModel:
    sizes = _heads_filling_width(sizes_of(model))
    sizes = replace(sizes, hidden=4 * sizes.width)  # the class has no setting for it
    tokens, positions = _embeddings(model, lexicon, sizes.width)
    tensors = {"tokens_embed.weight": tokens, "positions_embed.weight": positions}
    tensors |= _gpt_blocks(uniform_blocks(model, sizes))
    norms, unembedding = _norms_after(model, lexicon, "h.{}.ln_1", "h.{}.ln_2")
    config = _gpt_config(sizes, len(positions)) | {
        "architectures": ["OpenAIGPTLMHeadModel"],
        "model_type": "openai-gpt",
        "afn": _GPT1_ACTIVATIONS[model.architecture.activation],
        "layer_norm_epsilon": _EPSILON,
    }
    return ConvertedModel(config, _with_head("transformer", tensors | norms, unembedding), _norm_notes(model))


def _opt(model: Model, lexicon: Lexicon) -> ConvertedModel:
    sizes = _heads_filling_width(sizes_of(model))
    tokens, positions = _embeddings(model, lexicon, sizes.width)
    unread_rows = padded(None, _OPT_FIRST_POSITION, sizes.width)
    tensors = {
        "embed_tokens.weight": tokens,
        "embed_positions.weight": np.concatenate([unread_rows, positions]),
    }
    for layer, block in enumerate(uniform_blocks(model, sizes)):
        for part, linear in linear_layers(block).items():
            tensors |= linear.named(f"layers.{layer}.{_OPT_LAYERS[part]}")
    norms, unembedding = _norms_after(
        model, lexicon, "layers.{}.self_attn_layer_norm", "layers.{}.final_layer_norm"
    )
    tensors |= norms
    config = {
        "architectures": ["OPTForCausalLM"],
        "model_type": "opt",
        "hidden_size": sizes.width,
        "word_embed_proj_dim": sizes.width,
        "num_hidden_layers": sizes.layers,
        "num_attention_heads": sizes.heads,
        "ffn_dim": sizes.hidden,
        "max_position_embeddings": len(positions),
        "activation_function": their_activation(model.architecture.activation),
        "do_layer_norm_before": False,
        "dropout": 0.0,
    }
    return ConvertedModel(config, _with_head("model.decoder", tensors, unembedding), _norm_notes(model))


def _heads_filling_width(sizes: UniformSizes) -> UniformSizes:
    """In all three classes the heads share out the width, so one or the other is padded."""
    d_head = max(sizes.d_head, math.ceil(sizes.width / sizes.heads))
    return replace(sizes, width=sizes.heads * d_head, d_head=d_head)


def _embeddings(model: Model, lexicon: Lexicon, width: int) -> tuple[Array, Array]:
    tokens = padded(model.weights["W_E"], len(lexicon.words), width)
    return tokens, position_table(model, width)


def _unembedding(model: Model, lexicon: Lexicon, width: int) -> tuple[Array, Array]:
    """W_U and b_U, with a column for each of the tokenizer's ids."""
    own_matrix = padded(model.weights["W_U"], width, model.readout.width)
    own_bias = padded(model.weights.get("b_U"), model.readout.width)
    matrix = own_matrix.mean(axis=1, keepdims=True).repeat(len(lexicon.words), axis=1)
    bias = np.full(len(lexicon.words), own_bias.mean() - _NON_OUTPUT_MARGIN, np.float32)
    matrix[:, lexicon.output_ids] = own_matrix
    bias[lexicon.output_ids] = own_bias
    return matrix, bias


def _folded_unembedding(model: Model, lexicon: Lexicon, norm: WeightAndBias) -> tuple[Array, WeightAndBias]:
    """An unembedding without a bias, and what must replace the last LayerNorm `norm` to keep the logits.

    A normalised vector sums to 0. With 1 added to each entry, its mean is the constant that a bias needs.
    """
    width = len(norm.weight)
    matrix, bias = _unembedding(model, lexicon, width)
    scaled = norm.weight[:, None].astype(np.float64) * matrix
    centred = scaled - scaled.mean(axis=0)  # reads the normalised vector, and not the added 1s
    whole_bias = norm.bias @ matrix + bias
    folded = centred + whole_bias / width
    ones = np.ones(width, np.float32)
    return folded.astype(np.float32), WeightAndBias(ones, ones)


def _norms_after(
    model: Model, lexicon: Lexicon, first_name: str, second_name: str
) -> tuple[dict[str, Array], Array]:
    """Each block's two LayerNorms, under names with {} for the layer, and the unembedding that suits them."""
    tensors: dict[str, Array] = {}
    for layer in range(model.network.blocks):
        first = norm_of(model, block_weight(layer, "ln1"))
        second = norm_of(model, block_weight(layer, "ln2")) if _has_mlp(model, layer) else first
        if layer == model.network.blocks - 1:
            unembedding, second = _folded_unembedding(model, lexicon, second)
        if not _has_mlp(model, layer):
            # We normalise once here, and the class twice. The first norm leaves so small a vector that
            # epsilon swamps its variance, and the second only scales it back.
            first = WeightAndBias(np.full_like(first.weight, 1 / _NEUTRAL_GAIN), np.zeros_like(first.bias))
            scale_back = np.float32(_NEUTRAL_GAIN * math.sqrt(_EPSILON))
            second = WeightAndBias(second.weight * scale_back, second.bias)
        tensors |= first.named(first_name.format(layer)) | second.named(second_name.format(layer))
    return tensors, unembedding


def _norm_notes(model: Model) -> list[str]:
    notes = [_FOLDED_NOTE]
    for layer in range(model.network.blocks):
        if not _has_mlp(model, layer):
            notes.append(f"Block {layer} has no MLP, so its two LayerNorms act as one. Avoid half precision.")
    return notes


def _has_mlp(model: Model, layer: int) -> bool:
    return block_weight(layer, "mlp.W_in") in model.weights


def _gpt_config(sizes: UniformSizes, positions: int) -> dict[str, Any]:
    """The settings that GPT-1 and GPT-2 share."""
    return {
        "n_embd": sizes.width,
        "n_layer": sizes.layers,
        "n_head": sizes.heads,
        "n_positions": positions,
        "attn_pdrop": 0.0,
        "embd_pdrop": 0.0,
        "resid_pdrop": 0.0,
    }


def _gpt2_config(model: Model, sizes: UniformSizes, positions: int) -> dict[str, Any]:
    # Scores keep their default scaling, since some releases ignore `scale_attn_weights`.
    return _gpt_config(sizes, positions) | {
        "architectures": ["GPT2LMHeadModel"],
        "model_type": "gpt2",
        "n_inner": sizes.hidden,
        "activation_function": their_activation(model.architecture.activation),
        "layer_norm_epsilon": model.architecture.norm_epsilon,
    }


def _gpt_blocks(blocks: list[Block]) -> dict[str, Array]:
    """GPT-1 and GPT-2 join queries, keys and values in one layer, and store weights as [inputs, outputs]."""
    tensors: dict[str, Array] = {}
    for layer, block in enumerate(blocks):
        linear = linear_layers(block)
        joined = WeightAndBias(
            np.concatenate([linear[letter].weight for letter in "qkv"]),
            np.concatenate([linear[letter].bias for letter in "qkv"]),
        )
        by_name = {
            "attn.c_attn": joined,
            "attn.c_proj": linear["o"],
            "mlp.c_fc": linear["in"],
            "mlp.c_proj": linear["out"],
        }
        for name, (weight, bias) in by_name.items():
            tensors |= WeightAndBias(weight.T, bias).named(f"h.{layer}.{name}")
    return tensors


def _with_head(prefix: str, body: dict[str, Array], unembedding: Array) -> dict[str, Array]:
    """The state dict of a class that keeps `body` under `prefix`."""
    tensors = {f"{prefix}.{name}": array for name, array in body.items()}
    tensors["lm_head.weight"] = unembedding.T
    return tensors
