"""What other libraries call their tensors, as a table for each library.

A table maps their name for a module to ours for its weight and its bias, or their name for one tensor to
ours. In their names, `#` is a layer's number, a dot is a dot, and the rest is a regular expression. Some of
our names are not a model's: `folding.py` turns those into the ones that are.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rasp_anchor.interop.conventions import block_weight
from rasp_anchor.model.architecture import Array

Part = str | tuple[str, ...]

TOKENS = ("W_E",)
POSITIONS = ("W_pos",)
FINAL_NORM = ("ln_final.w", "ln_final.b")
OUTPUT = ("W_U", "b_U")
NORM_1 = ("ln1.w", "ln1.b")
NORM_2 = ("ln2.w", "ln2.b")
QUERIES, KEYS, VALUES, HEADS_OUT = ((f"attn.W_{letter}", f"attn.b_{letter}") for letter in "QKVO")
FUSED = ("attn.W_QKV", "attn.b_QKV")  # queries, keys and values, side by side
MLP_IN, MLP_GATE, MLP_OUT = ((f"mlp.W_{part}", f"mlp.b_{part}") for part in ("in", "gate", "out"))
WIDEN, NARROW = ("W_widen",), ("W_narrow",)  # between the stream and embeddings of another width

_TABLES = ("W_E", "W_pos")  # which have a row for each id in every library
# These hold masks and rotations, which follow from a model's settings.
_BUFFERS = re.compile(
    r".*\.((attn|attention)\.(bias|masked_bias|mask|IGNORE|rotary_sin|rotary_cos)|rotary_emb\.inv_freq)"
)
_ANY_WRAPPER = r"(?:.+\.)?"  # torch.compile, DataParallel and Lightning each add a prefix
_THEIR_WRAPPERS = r"(?:(?:transformer|model|decoder|gpt_neox)\.)*"  # those of transformers


@dataclass(frozen=True, eq=False)
class Layout:
    """One library's names, and how it stores a linear layer."""

    name: str
    parts: Mapping[str, Part]
    wrappers: str = _ANY_WRAPPER
    conv1d: bool = False  # a block's linear layers are [inputs, outputs], where nn.Linear is the reverse
    fused_by_head: bool = False  # FUSED runs q, k, v for each head in turn, and not all q, all k, all v

    def with_parts(self, parts: Mapping[str, Part]) -> "Layout":
        return replace(self, parts={**self.parts, **parts})

    def place(self, stored: Iterable[str]) -> tuple[dict[str, str], list[str]]:
        """By each of our names, theirs. And those of theirs that have no place, or whose place is taken."""
        placed: dict[str, str] = {}
        left_over = []
        for theirs in stored:
            ours = self._our_name(theirs)
            if ours is not None and ours not in placed:
                placed[ours] = theirs
            elif not _BUFFERS.fullmatch(theirs):
                left_over.append(theirs)
        return placed, left_over

    def read(self, placed: Mapping[str, str], tensors: Mapping[str, Array]) -> dict[str, Array]:
        """The tensors under our names, with every matrix as [inputs, outputs]."""
        weights = {}
        for ours, theirs in placed.items():
            array = tensors[theirs]
            is_module_weight = theirs.endswith("weight") and array.ndim == 2
            is_conv1d = self.conv1d and ours.startswith("blocks.")
            if is_module_weight and ours not in _TABLES and not is_conv1d:
                array = array.T
            if ours == "W_pos" and array.ndim == 3 and 1 in array.shape[:2]:  # with an axis for the batch
                array = np.reshape(array, (-1, array.shape[2]))
            weights[ours] = array
        return weights

    def expected(self, layers: int) -> dict[str, str]:
        """By our name, theirs for each weight of a model with that many layers. Biases are left out."""
        names = {}
        for theirs, part in self.parts.items():
            for layer in range(layers) if "#" in theirs else [None]:
                ours = part[0] if layer is None else block_weight(layer, part[0])
                names[ours] = f"{theirs.replace('#', str(layer))}.weight"
        return names

    def _our_name(self, theirs: str) -> str | None:
        for pattern, ours in self._patterns:
            if found := pattern.fullmatch(theirs):
                layer = found.groupdict().get("layer")
                return ours if layer is None else block_weight(int(layer), ours)
        return None

    @cached_property
    def _patterns(self) -> list[tuple[re.Pattern[str], str]]:
        patterns = []
        for theirs, part in self.parts.items():
            module = theirs.replace(".", r"\.").replace("#", r"(?P<layer>\d+)")
            endings = (
                {part: ""}
                if isinstance(part, str)
                else dict(zip(part, ("[._]weight", "[._]bias"), strict=False))
            )
            patterns += [
                (re.compile(f"{self.wrappers}(?:{module}){end}"), ours) for ours, end in endings.items()
            ]
        return patterns


_GPT_BLOCKS: Mapping[str, Part] = {
    "h.#.ln_1": NORM_1,
    "h.#.attn.c_attn": FUSED,
    "h.#.attn.c_proj": HEADS_OUT,
    "h.#.ln_2": NORM_2,
    "h.#.mlp.c_fc": MLP_IN,
    "h.#.mlp.c_proj": MLP_OUT,
}
_GPT2_ENDS: Mapping[str, Part] = {"wte": TOKENS, "wpe": POSITIONS, "ln_f": FINAL_NORM}

# Hugging Face's classes. Their last layer depends on the task, and `families.py` adds it.

GPT1 = Layout(
    "GPT-1",
    {"tokens_embed": TOKENS, "positions_embed": POSITIONS, **_GPT_BLOCKS},
    _THEIR_WRAPPERS,
    conv1d=True,
)
GPT2 = Layout("GPT-2", {**_GPT2_ENDS, **_GPT_BLOCKS}, _THEIR_WRAPPERS, conv1d=True)
GPT_NEO = Layout(
    "GPT-Neo",
    {
        **_GPT2_ENDS,
        "h.#.ln_1": NORM_1,
        "h.#.attn.attention.q_proj": QUERIES[:1],
        "h.#.attn.attention.k_proj": KEYS[:1],
        "h.#.attn.attention.v_proj": VALUES[:1],
        "h.#.attn.attention.out_proj": HEADS_OUT,
        "h.#.ln_2": NORM_2,
        "h.#.mlp.c_fc": MLP_IN,
        "h.#.mlp.c_proj": MLP_OUT,
    },
    _THEIR_WRAPPERS,
)
GPT_NEOX = Layout(
    "GPT-NeoX",
    {
        "embed_in": TOKENS,
        "final_layer_norm": FINAL_NORM,
        "layers.#.input_layernorm": NORM_1,
        "layers.#.attention.query_key_value": FUSED,
        "layers.#.attention.dense": HEADS_OUT,
        "layers.#.post_attention_layernorm": NORM_2,
        "layers.#.mlp.dense_h_to_4h": MLP_IN,
        "layers.#.mlp.dense_4h_to_h": MLP_OUT,
    },
    _THEIR_WRAPPERS,
    fused_by_head=True,
)
OPT = Layout(
    "OPT",
    {
        "embed_tokens": TOKENS,
        "embed_positions": POSITIONS,
        "project_in": WIDEN,
        "project_out": NARROW,
        "final_layer_norm": FINAL_NORM,
        "layers.#.self_attn_layer_norm": NORM_1,
        "layers.#.self_attn.q_proj": QUERIES,
        "layers.#.self_attn.k_proj": KEYS,
        "layers.#.self_attn.v_proj": VALUES,
        "layers.#.self_attn.out_proj": HEADS_OUT,
        "layers.#.final_layer_norm": NORM_2,
        "layers.#.fc1": MLP_IN,
        "layers.#.fc2": MLP_OUT,
    },
    _THEIR_WRAPPERS,
)
LLAMA = Layout(
    "Llama",
    {
        "embed_tokens": TOKENS,
        "norm": FINAL_NORM[:1],
        "layers.#.input_layernorm": NORM_1[:1],
        "layers.#.self_attn.q_proj": QUERIES,
        "layers.#.self_attn.k_proj": KEYS,
        "layers.#.self_attn.v_proj": VALUES,
        "layers.#.self_attn.o_proj": HEADS_OUT,
        "layers.#.post_attention_layernorm": NORM_2[:1],
        "layers.#.mlp.gate_proj": MLP_GATE,
        "layers.#.mlp.up_proj": MLP_IN,
        "layers.#.mlp.down_proj": MLP_OUT,
    },
    _THEIR_WRAPPERS,
)
QWEN3 = LLAMA.with_parts(
    {"layers.#.self_attn.q_norm": ("attn.q_norm.w",), "layers.#.self_attn.k_norm": ("attn.k_norm.w",)}
)

# PyTorch modules that come without a config.

_AS_OURS = [*NORM_1, *NORM_2, *QUERIES, *KEYS, *VALUES, *HEADS_OUT, *MLP_IN, *MLP_GATE, *MLP_OUT]
_AS_OURS += ["attn.q_norm.w", "attn.k_norm.w", "mlp.ln.w", "mlp.ln.b"]
HOOKED = Layout(
    "TransformerLens's HookedTransformer",
    {
        "embed.W_E": "W_E",
        "pos_embed.W_pos": "W_pos",
        "unembed.W_U": "W_U",
        "unembed.b_U": "b_U",
        **{name: name for name in FINAL_NORM},
        **{f"blocks.#.{name}": name for name in _AS_OURS},
        # Keys and values that several heads share have a leading underscore.
        **{f"blocks.#.{name.replace('.', '._')}": name for name in (*KEYS, *VALUES)},
    },
)
BRIDGE = Layout(
    "TransformerLens's native model",
    {
        "embed": TOKENS,
        "pos_embed": POSITIONS,
        "ln_final": FINAL_NORM,
        "unembed": OUTPUT,
        "blocks.#.ln1": NORM_1,
        "blocks.#.attn.q": QUERIES,
        "blocks.#.attn.k": KEYS,
        "blocks.#.attn.v": VALUES,
        "blocks.#.attn.o": HEADS_OUT,
        "blocks.#.ln2": NORM_2,
        "blocks.#.mlp.in": MLP_IN,
        "blocks.#.mlp.gate": MLP_GATE,
        "blocks.#.mlp.ln": ("mlp.ln.w", "mlp.ln.b"),
        "blocks.#.mlp.out": MLP_OUT,
    },
)
NANOGPT = Layout("nanoGPT or minGPT", {**_GPT2_ENDS, **_GPT_BLOCKS, "lm_head": OUTPUT})
BARE_GPT2 = replace(NANOGPT, name="transformers' GPT-2", conv1d=True)
EARLY_MINGPT = Layout(
    "minGPT of 2020",
    {
        "tok_emb": TOKENS,
        "pos_emb": "W_pos",
        "ln_f": FINAL_NORM,
        "head": OUTPUT,
        "blocks.#.ln1": NORM_1,
        "blocks.#.attn.query": QUERIES,
        "blocks.#.attn.key": KEYS,
        "blocks.#.attn.value": VALUES,
        "blocks.#.attn.proj": HEADS_OUT,
        "blocks.#.ln2": NORM_2,
        "blocks.#.mlp.0": MLP_IN,
        "blocks.#.mlp.2": MLP_OUT,
    },
)
# PyTorch names only the blocks. Their author names what stands around them, mostly in one of these ways.
_POSITION_NAME = r"\w*pos\w*(.\w+)?|w?pe"
_OUTPUT_NAME = r"\w*head|\w*unemb\w*|decoder|classifier|generator|readout|\w*out(put)?(_\w+)?|fc|linear|proj"
ENCODER = Layout(
    "torch.nn.TransformerEncoder",
    {
        "#.self_attn.in_proj": FUSED,
        "#.self_attn.out_proj": HEADS_OUT,
        "#.norm1": NORM_1,
        "#.linear1": MLP_IN,
        "#.linear2": MLP_OUT,
        "#.norm2": NORM_2,
        _POSITION_NAME: "W_pos",
        f"(?:{_POSITION_NAME})": POSITIONS,
        _OUTPUT_NAME: OUTPUT,
        r"\w*emb\w*|\w*tok\w*|wte|encoder": TOKENS,
        r"(final_)?(layer_?)?norm(_f|_final)?|(final_)?ln(_?f|_final)?": FINAL_NORM,
    },
)
TORCH_LAYOUTS = (HOOKED, BRIDGE, NANOGPT, BARE_GPT2, EARLY_MINGPT, ENCODER)
