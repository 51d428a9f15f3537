"""The three measurements behind function vectors, all at the last token of prompts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.forward import softmax
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import Recording
from rasp_anchor.model.sites import Site
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.recordings import record_examples

Insertion = tuple[int, Array]  # a layer, and a vector to add to its output
_TOKENS_AT_ONCE = 2048  # a recording holds every layer's keys and values


@dataclass(frozen=True)
class Answers:
    right: Bools  # whether the answer has the top logit; a tie is not right
    chance: Floats  # the probability of the answer


@dataclass(frozen=True)
class MeanOutputs:
    heads: dict[Site, Array]  # each head's z, which W_O has yet to project
    blocks: Array  # [layers, d_model]: each block's output
    solved: int  # how many of the prompts the model answered correctly


def answer(model: Model, prompts: Examples, insertions: Sequence[Insertion | None]) -> Answers:
    """How the model answers under each insertion, as [insertions, prompts]. None inserts nothing."""
    alternatives = [[] if insertion is None else [_inserting(*insertion)] for insertion in insertions]
    parts = [
        run.try_each(alternatives, metric=partial(_judged, labels)) for run, labels in _runs(model, prompts)
    ]
    right, chance = np.concatenate(parts, axis=2).swapaxes(0, 1)
    return Answers(right.astype(bool), chance.astype(float))


def mean_outputs(model: Model, prompts: Examples) -> MeanOutputs:
    """Averaged over the prompts that the model answers correctly, or over all if there are none."""
    network = model.network
    blocks = [sites.resid_post(layer) for layer in range(network.blocks)]
    seen: dict[Site, list[Array]] = {site: [] for site in (*network.heads, *blocks)}
    is_right = []
    for run, labels in _runs(model, prompts):
        run.keep(*{site.whole for site in seen})
        for site, parts in seen.items():
            parts.append(run[site][np.arange(len(run)), run.lengths - 1])
        is_right.append(_judged(labels, network.unembed(seen[blocks[-1]][-1]))[0])

    right = np.concatenate(is_right).astype(bool)
    counted = right if right.any() else ~right
    means = {site: np.concatenate(parts)[counted].mean(axis=0) for site, parts in seen.items()}
    return MeanOutputs(
        heads={head: means[head] for head in network.heads},
        blocks=np.array([means[block] for block in blocks]),
        solved=int(right.sum()),
    )


def indirect_effects(model: Model, prompts: Examples, means: MeanOutputs) -> Floats:
    """For each head, how much likelier the answer gets when its output is its mean: [prompts, heads]."""
    patches = [[Intervention(head, mean, at=-1)] for head, mean in means.heads.items()]
    effects = []
    for run, labels in _runs(model, prompts):
        chances = run.try_each([[], *patches], metric=partial(_judged, labels))[:, 1]
        effects.append((chances[1:] - chances[0]).T)
    return np.concatenate(effects)


def _inserting(layer: int, vector: Array) -> Intervention:
    return Intervention(sites.resid_post(layer), add=vector, at=-1)


def _judged(labels: Ints, logits: Array) -> Array:
    """Two rows: whether each label has the top logit alone, and its probability."""
    rows = np.arange(len(labels))
    at_least_as_high = (logits >= logits[rows, labels, None]).sum(axis=1)
    return np.array([at_least_as_high == 1, softmax(logits)[rows, labels]], np.float32)


def _runs(model: Model, prompts: Examples) -> Iterator[tuple[Recording, Ints]]:
    """The prompts a few at a time, with their answers."""
    size = max(1, _TOKENS_AT_ONCE // prompts.tokens.shape[1])
    for start in range(0, len(prompts), size):
        some = prompts[start : start + size]
        yield record_examples(model, some), some.last_labels
