"""Linear probes of the residual stream, and heads that single out a class of tokens."""

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.recording import Recording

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
    varies = np.ptp(vectors[:cut], axis=0) > 0
    centred = vectors[:, varies].astype(np.float64)
    centred -= centred[:cut].mean(axis=0)
    fitted, held_out = centred[:cut], centred[cut:]
    width = fitted.shape[1]

    classes, members, counts = np.unique(labels[:cut], return_inverse=True, return_counts=True)
    means = np.eye(len(classes))[members].T @ fitted / counts[:, None]
    spread = fitted - means[members]
    ridge = _SHRINKAGE * (fitted**2).sum() / max(1, width) * np.eye(width)
    weights = cut * np.linalg.solve(spread.T @ spread + ridge, means.T)
    biases = np.log(counts) - (means.T * weights).sum(axis=0) / 2

    guesses = classes[(held_out @ weights + biases).argmax(axis=1)]
    return float((guesses == labels[cut:]).mean())


def parity_head_scores(run: Recording, odd: Bools) -> list[list[float]]:
    """By layer and head, how reliably the last position's attention tells `odd` tokens from the others.

    An input counts for a class if its tokens get over twice the mean weight of the other's, and the score is
    the difference of the two shares. So a head that goes by position alone scores about 0.
    `odd` is [inputs, length]. Inputs that lack either class are left out.
    """
    network = run.model.network
    mixed = odd.any(axis=1) & ~odd.all(axis=1)
    if not mixed.any():
        raise RaspAnchorError("No input has both odd and even tokens. Give a `parity` that splits them.")
    layers = [layer for layer in range(network.blocks) if network.head_count(layer)]
    run.keep(*map(sites.pattern, layers))

    scores: list[list[float]] = [[] for _ in range(network.blocks)]
    for layer in layers:
        from_last = run[sites.pattern(layer)][mixed, :, -1]
        on_odd = from_last.mean(axis=2, where=odd[mixed, None])
        on_even = from_last.mean(axis=2, where=~odd[mixed, None])
        for_odd = (on_odd > _CLEARLY_MORE * on_even).mean(axis=0)
        for_even = (on_even > _CLEARLY_MORE * on_odd).mean(axis=0)
        scores[layer] = np.abs(for_odd - for_even).tolist()
    return scores
