"""Compiled models made harder to recognise, without any change to the algorithm that gives their answers."""

from collections.abc import Mapping

import numpy as np

from rasp_anchor.language.values import Floats
from rasp_anchor.model import sites
from rasp_anchor.model.model import Model

# Which axis of a weight is the residual stream. A bias of queries, keys, values or neurons has none.
_STREAM_AXIS = {"W_Q": 1, "W_K": 1, "W_V": 1, "W_in": 0, "W_U": 0}
_STREAM_AXIS |= dict.fromkeys(["W_E", "W_pos", "W_O", "b_O", "W_out", "b_out"], -1)
_BY_HEAD = ("W_Q", "W_K", "W_V", "W_O", "b_Q", "b_K", "b_V")


def unlabelled(model: Model, weights: Mapping[str, Floats]) -> Model:
    """A model like this one with other weights, and no record of its circuit."""
    arrays = {name: np.array(array, np.float32) for name, array in weights.items()}
    return Model(arrays, model.architecture, model.vocabulary, model.readout)


def rotated(model: Model, rng: np.random.Generator) -> Model:
    """In a random basis of the residual stream."""
    width = model.network.width
    turn = np.linalg.qr(rng.normal(size=(width, width)))[0]
    return unlabelled(model, _in_basis(model, turn))


def roughened(model: Model, rng: np.random.Generator) -> Model:
    """With its logits on another scale, and a little noise in its embeddings and its unembedding."""
    weights: dict[str, Floats] = dict(model.weights)
    for name, noise in ("W_E", 1e-6), ("W_U", 1e-3):
        weights[name] = weights[name] + rng.normal(0, noise, weights[name].shape)
    scale = np.exp(rng.uniform(np.log(0.3), np.log(30)))
    return unlabelled(
        model, weights | {name: scale * weights[name] for name in ("W_U", "b_U") if name in weights}
    )


def untrained(model: Model, rng: np.random.Generator) -> Model:
    return unlabelled(model, {name: rng.normal(0, 0.3, array.shape) for name, array in model.weights.items()})


def with_duplicated_heads(model: Model, rng: np.random.Generator) -> Model:
    """Each head twice, with its output shared out unevenly, and the heads in random order."""
    weights: dict[str, Floats] = dict(model.weights)
    for layer in range(model.network.blocks):
        count = model.network.head_count(layer)
        order = rng.permutation(2 * count)
        first_shares = rng.choice([0.25, 0.5], count)  # exact in float32
        shares = np.concatenate([first_shares, 1 - first_shares])
        for part in _BY_HEAD:
            name = f"{sites.block(layer)}attn.{part}"
            if name in weights:
                doubled = np.concatenate([weights[name]] * 2)
                weights[name] = (doubled * shares[:, None, None] if part == "W_O" else doubled)[order]
    return unlabelled(model, weights)


def with_decoys(model: Model, other: Model) -> Model:
    """With the first of `other`'s heads beside its own first. They write to columns that nothing reads."""
    width, extra = model.network.width, other.network.width
    columns = np.eye(width + extra)
    weights = _in_basis(model, columns[:width])
    decoys = _in_basis(other, columns[width:])
    for name in ("W_E", "W_pos"):
        weights[name] = weights[name] + decoys[name]

    prefix = _first_attention(model)
    ours, theirs = _heads(weights, prefix), _heads(decoys, _first_attention(other))
    for part in _BY_HEAD:
        axis = 1 if part == "W_O" else -1
        size = max(ours[part].shape[axis], theirs[part].shape[axis])
        both = []
        for heads in (ours, theirs):
            array = heads[part]
            if part in ("W_Q", "b_Q"):  # scores are divided by the root of this width
                array = array * np.sqrt(size / array.shape[axis])
            margins = [(0, 0)] * array.ndim
            margins[axis] = (0, size - array.shape[axis])
            both.append(np.pad(array, margins))
        weights[prefix + part] = np.concatenate(both)
    return unlabelled(model, weights)


def with_idle_heads(model: Model, rng: np.random.Generator) -> Model:
    """With random heads whose output nothing reads."""
    return with_decoys(model, untrained(model, rng))


def _in_basis(model: Model, basis: Floats) -> dict[str, Floats]:
    """The weights when the old stream's directions become the orthonormal rows of `basis`."""
    weights: dict[str, Floats] = dict(model.weights)
    for name, array in weights.items():
        axis = _STREAM_AXIS.get(name.rpartition(".")[2])
        if axis is not None:
            weights[name] = np.moveaxis(np.moveaxis(array, axis, -1) @ basis, -1, axis)
    return weights


def _first_attention(model: Model) -> str:
    return sites.block(model.network.heads[0].layer) + "attn."


def _heads(weights: Mapping[str, Floats], prefix: str) -> dict[str, Floats]:
    """One layer's weights by head, with zeros for any bias that it lacks."""
    heads = {part: weights[prefix + part] for part in _BY_HEAD if prefix + part in weights}
    for letter in "QKV":
        heads.setdefault(f"b_{letter}", np.zeros_like(heads[f"W_{letter}"][:, 0]))
    return heads
