"""Prefix patching: how far an early token's effect has travelled by each layer."""

import numpy as np

from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import Recording
from rasp_anchor.model.sites import Site


def residual_sites(model: Model) -> list[Site]:
    """The residual stream after the embeddings, and after each layer."""
    return [sites.resid_pre(layer) for layer in range(model.network.blocks + 1)]


def prefix_patching(clean: Recording, corrupted: Recording, answers: Ints) -> Floats:
    """How much of the clean answer comes back when a prefix of the clean run is put into the corrupted one.

    `answers` is [pairs, 2]: the logit that is right for the clean input, and for the corrupted one.
    Cell (layer, t) restores tokens 0..t after that many layers and reads the mean difference of those logits
    at the last position, scaled so that the corrupted run gives 0 and the clean run 1.
    """
    streams = residual_sites(clean.model)
    clean.keep(*streams)
    corrupted.keep(*streams)
    length = int(clean.lengths.max())

    def logit_difference(logits: Array) -> float:
        for_clean, for_corrupted = np.take_along_axis(logits, answers, axis=1).T
        return float((for_clean - for_corrupted).mean())

    low = logit_difference(corrupted.logits_at(-1))
    high = logit_difference(clean.logits_at(-1))
    restored = np.zeros((len(streams), length))
    if high <= low:  # the model does not follow the change, so there is nothing to restore
        return restored
    for row, stream in zip(restored, streams, strict=True):
        # Where the two runs are equal, a longer prefix changes nothing, so it needs no pass.
        differs = (clean[stream] != corrupted[stream]).any(axis=(0, 2))
        ends = np.flatnonzero(differs)
        patches = [[Intervention(stream, clean, at=range(end + 1))] for end in ends]
        for end, difference in zip(ends, corrupted.try_each(patches, metric=logit_difference), strict=True):
            row[end:] = (difference - low) / (high - low)
    return np.clip(restored, 0, 1)
