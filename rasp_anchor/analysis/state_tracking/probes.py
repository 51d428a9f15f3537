"""Linear probes of the residual stream, and heads that single out a class of tokens."""

import numpy as np

from rasp_anchor.analysis.state_tracking.prefixes import watch
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model

_FITTED_SHARE = 0.8
_SHRINKAGE = 1e-4  # of the mean variance: a compiled model's classes have no spread of their own
_CLEARLY_MORE = 2.0  # times the attention


def probe_accuracy(stream: Array, labels: Ints) -> Floats:
    """Held-out accuracy of one linear classifier for each layer and position.

    `stream` is [layers, inputs, positions, width] and `labels` is [inputs, positions].
    """
    return np.array([list(map(_discriminate, layer.swapaxes(0, 1), labels.T)) for layer in stream])


def _discriminate(vectors: Array, labels: Ints) -> float:
    """Linear discriminant analysis, which has a closed form: no seed, rate or stopping rule to choose."""
    cut = int(_FITTED_SHARE * len(labels))
    x = vectors[:, np.ptp(vectors[:cut], axis=0) > 0].astype(np.float64)
    x -= x[:cut].mean(axis=0)
    classes, members, counts = np.unique(labels[:cut], return_inverse=True, return_counts=True)
    means = np.eye(len(classes))[members].T @ x[:cut] / counts[:, None]
    spread = x[:cut] - means[members]
    ridge = _SHRINKAGE * (x[:cut] ** 2).sum() / max(1, x.shape[1]) * np.eye(x.shape[1])
    weights = cut * np.linalg.solve(spread.T @ spread + ridge, means.T)
    scores = x[cut:] @ weights - (means.T * weights).sum(axis=0) / 2 + np.log(counts)
    return float((classes[scores.argmax(axis=1)] == labels[cut:]).mean())


def parity_head_scores(model: Model, ids: Ints, odd: Bools) -> list[list[float]]:
    """By layer and head, how reliably the last position's attention tells `odd` tokens from the others.

    An input counts for a class if its tokens get over twice the mean weight of the other's, and the score is
    the difference of the two shares. So a head that goes by position alone scores about 0.
    `odd` is [inputs, length]. Inputs that lack either class are left out.
    """
    scores: list[list[float]] = [[] for _ in range(model.network.blocks)]
    mixed = odd.any(axis=1) & ~odd.all(axis=1)
    if not mixed.any():
        raise RaspAnchorError("No input has both odd and even tokens. Give a `parity` that splits them.")
    layers = [layer for layer in range(len(scores)) if f"blocks.{layer}.attn.W_Q" in model.weights]
    patterns = watch(model, ids[mixed], [f"blocks.{layer}.attn.pattern" for layer in layers])
    for layer, pattern in zip(layers, patterns, strict=True):
        row = pattern[:, :, -1, int(model.architecture.bos) :]
        on_odd, on_even = (row.mean(axis=2, where=marks[mixed, None]) for marks in (odd, ~odd))
        for_odd, for_even = on_odd > _CLEARLY_MORE * on_even, on_even > _CLEARLY_MORE * on_odd
        scores[layer] = np.abs(for_odd.mean(axis=0) - for_even.mean(axis=0)).tolist()
    return scores
