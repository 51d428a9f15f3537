"""Prefix patching: how far an early token's effect has travelled by each layer."""

import numpy as np

from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.forward import Network
from rasp_anchor.model.model import Model, stage_site

_ROWS_AT_ONCE = 2048  # positions in one forward pass


def watch(model: Model, ids: Ints, sites: list[str]) -> list[Array]:
    """What each site of the forward pass holds, for any number of inputs."""
    seen: dict[str, list[Array]] = {site: [] for site in sites}
    hooks = {site: seen[site].append for site in sites}
    size = max(1, _ROWS_AT_ONCE // ids.shape[1])
    for start in range(0, len(ids), size):
        model.network.forward(ids[start : start + size], hooks=hooks)
    return [np.concatenate(seen[site]) for site in sites]


def residuals(model: Model, ids: Ints) -> Array:
    """The residual stream after the embeddings and each block: [layers + 1, inputs, positions, width]."""
    return np.stack(watch(model, ids, [stage_site(2 * layer) for layer in range(model.network.blocks + 1)]))


def prefix_patching(model: Model, clean: Ints, corrupted: Ints, answers: Ints) -> Floats:
    """How much of the clean answer comes back when a prefix of the clean run is put into the corrupted one.

    `clean` and `corrupted` are ids, and `answers` is [pairs, 2]: the logit that is right for each of the two.
    Cell (layer, t) restores tokens 0..t after that many layers and reads the mean difference of those logits
    at the last position, scaled so that the corrupted run gives 0 and the clean run 1.
    """
    start = int(model.architecture.bos)
    sources, targets = residuals(model, clean), residuals(model, corrupted)
    differences = np.empty((len(sources), clean.shape[1] - start))

    def logit_difference(final: Array) -> float:
        logits = np.take_along_axis(model.network.unembed(final[:, -1]), answers, axis=1)
        return float((logits[:, 0] - logits[:, 1]).mean())

    def finish(network: Network, stream: Array) -> Array:
        return network.forward(corrupted, hooks={"embed": lambda _: stream})

    low, high = logit_difference(targets[-1]), logit_difference(sources[-1])
    if high <= low:  # the model does not follow the change, so there is nothing to restore
        return np.zeros_like(differences)
    for layer, (source, patched) in enumerate(zip(sources, targets, strict=True)):
        rest, difference = _without_first(layer, model), low
        for position in range(clean.shape[1]):
            if not np.array_equal(patched[:, position], source[:, position]):
                patched[:, position] = source[:, position]
                difference = logit_difference(finish(rest, patched))
            if position >= start:
                differences[layer, position - start] = difference
    return np.clip((differences - low) / (high - low), 0, 1)


def _without_first(layers: int, model: Model) -> Network:
    done = tuple(f"blocks.{block}." for block in range(layers))
    later = {name: array for name, array in model.weights.items() if not name.startswith(done)}
    return Network(later, model.architecture)
