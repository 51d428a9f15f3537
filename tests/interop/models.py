"""Small models of every shape that training makes, with random weights."""

import numpy as np

import rasp_anchor as ra
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.readout import Readout


def random_model(
    *,
    vocab="abcde",
    outputs=("a", "c", 7),
    heads=2,
    d_head=4,
    mlp="plain",
    learned=True,
    extras=(),
    **settings,
):
    architecture = Architecture(**{"max_len": 6, "causal": True, "norm": "layer", **settings})
    width, bos = 12, architecture.bos
    shapes = {"W_E": (len(vocab) + bos, width), "W_U": (width, len(outputs)), "b_U": (len(outputs),)}
    tables = (architecture.position_ids or (architecture.max_len,)) * learned
    shapes |= {name: (rows + bos, width) for name, rows in zip(("W_pos", "W_pos2"), tables, strict=False)}
    if "shortformer" in extras:
        shapes["W_pos_qk"] = (architecture.max_len + bos, width)
    norms = ["ln_final"] * architecture.norm_first
    for layer in range(2):
        block = {"attn.W_O": (heads, d_head, width), "attn.b_O": (width,)}
        for letter in "QKV":
            block |= {f"attn.W_{letter}": (heads, width, d_head), f"attn.b_{letter}": (heads, d_head)}
        if mlp:
            block |= {"mlp.W_in": (width, 9), "mlp.W_out": (9, width)}
            block |= (
                {"mlp.W_gate": (width, 9)} if mlp == "gated" else {"mlp.b_in": (9,), "mlp.b_out": (width,)}
            )
        if "head norms" in extras:
            block |= {"attn.q_norm.w": (d_head,), "attn.k_norm.w": (d_head,)}
        shapes |= {f"blocks.{layer}.{name}": shape for name, shape in block.items()}
        norms += [f"blocks.{layer}.ln1", *[f"blocks.{layer}.ln2"] * bool(mlp)]
    parts = {"none": "", "rms": "w", "layer": "wb"}[architecture.norm]
    shapes |= {f"{name}.{part}": (width,) for name in norms for part in parts}
    rng = np.random.default_rng(0)
    weights = {
        name: rng.normal(name.endswith(".w"), 0.4, shape).astype(np.float32) for name, shape in shapes.items()
    }
    return ra.Model(weights, architecture, Vocabulary(vocab), Readout(tuple(outputs)))


# Between them, these have all that only imported models have.
IMPORTED = {
    "like Pythia": {"parallel": True, "rotary_base": 50.0, "learned": False, "activation": "gelu"},
    "like Qwen3": {
        "extras": ["head norms"],
        "norm": "rms",
        "mlp": "gated",
        "windows": (0, 2),
        "rotary_base": 9.0,
    },
    "a SoLU toy": {"extras": ["shortformer"], "learned": False, "activation": "solu_ln", "bos": False},
}


def logits_of(model, ids, positions=None):
    return model.network.unembed(model.network.forward(np.asarray(ids), positions))


def inputs_for(model, count=40, length=None):
    rows = np.random.default_rng(0).integers(len(model.vocab), size=(count, length or model.max_len))
    return [[model.vocab[index] for index in row] for row in rows.tolist()]
