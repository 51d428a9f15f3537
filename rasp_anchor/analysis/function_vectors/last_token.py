"""Reading and editing what a model does at the last token of prompts.

A causal model runs all but the last token once, so each further edit costs one token a prompt.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rasp_anchor.analysis.function_vectors.prompts import Prompt
from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.forward import Hooks, KeyValueCache, softmax
from rasp_anchor.model.model import Model

HeadId = tuple[int, int]  # layer and index
Insertion = tuple[int, Array]  # a vector to add to the output of a block
_TOKENS_AT_ONCE = 1024
_HEADS_AT_ONCE = 256


@dataclass(frozen=True)
class Answers:
    right: Bools  # whether the answer has the top logit; a tie is not right
    chance: Floats  # the probability of the answer


@dataclass(frozen=True)
class MeanOutputs:
    heads: dict[HeadId, Array]  # each head's z, which W_O has yet to project
    blocks: Array  # [layers, d_model]: each block's output
    solved: int  # how many of the prompts the model answered correctly


def heads_of(model: Model) -> list[HeadId]:
    weights = model.network.weights
    layers = range(model.network.blocks)
    return [
        (layer, head) for layer in layers for head in range(len(weights.get(f"blocks.{layer}.attn.W_O", ())))
    ]


def answer(model: Model, prompts: Sequence[Prompt], insertions: Sequence[Insertion | None]) -> Answers:
    """[insertions, prompts]. None inserts nothing."""
    shape = len(insertions), len(prompts)
    answers = Answers(np.empty(shape, bool), np.empty(shape))
    for rows, batch in _batches(model, prompts):
        for number, insertion in enumerate(insertions):
            hooks = {} if insertion is None else {_block_site(insertion[0]): partial(_add, insertion[1])}
            found = batch.answer(hooks)
            answers.right[number, rows], answers.chance[number, rows] = found.right, found.chance
    return answers


def mean_outputs(model: Model, prompts: Sequence[Prompt]) -> MeanOutputs:
    """Averaged over the prompts that the model answers correctly, or over all if there are none."""
    heads, layers = heads_of(model), range(model.network.blocks)
    seen: dict[str, list[Array]] = defaultdict(list)

    def keep(site: str) -> Callable[[Array], None]:
        return lambda array: seen[site].append(array[..., -1, :].copy())

    hooks = {site(layer): keep(site(layer)) for layer in layers for site in (_block_site, _heads_site)}
    right = np.concatenate([batch.answer(hooks).right for _, batch in _batches(model, prompts)])
    mean = {site: np.concatenate(parts)[right | ~right.any()].mean(axis=0) for site, parts in seen.items()}
    return MeanOutputs(
        heads={(layer, head): mean[_heads_site(layer)][head] for layer, head in heads},
        blocks=np.array([mean[_block_site(layer)] for layer in layers]),
        solved=int(right.sum()),
    )


def indirect_effects(model: Model, prompt: Prompt, means: MeanOutputs) -> Floats:
    """For each of `heads_of(model)`: how much likelier the answer gets when its output is its mean."""
    batch, heads = _Batch(model, [prompt]), list(means.heads)

    def patch(layer: int, patched: Sequence[HeadId], z: Array) -> None:
        for row, head in enumerate(patched, 1):  # row 0 is left alone
            if head[0] == layer:
                z[row, head[1], -1] = means.heads[head]

    effects = []
    for start in range(0, len(heads), _HEADS_AT_ONCE):
        some = heads[start : start + _HEADS_AT_ONCE]
        hooks = {_heads_site(layer): partial(patch, layer, some) for layer, _ in some}
        chance = batch.answer(hooks, copies=1 + len(some)).chance
        effects.append(chance[1:] - chance[0])
    return np.concatenate(effects)


class _Batch:
    """Equally long prompts, run up to their last token."""

    def __init__(self, model: Model, prompts: Sequence[Prompt]) -> None:
        self._network = model.network
        self._answers = np.array([prompt.answer for prompt in prompts])
        self._ids: Ints = np.array([prompt.ids for prompt in prompts])
        self._cache: KeyValueCache = {}
        if model.causal and self._ids.shape[1] > 1:
            self._network.forward(self._ids[:, :-1], cache=self._cache)
            self._ids = self._ids[:, -1:]

    def answer(self, hooks: Hooks, copies: int = 1) -> Answers:
        """`copies` is for a batch of one prompt."""
        ids, answers = self._ids.repeat(copies, axis=0), self._answers.repeat(copies)
        final = self._network.forward(ids, hooks=hooks, cache=self._cache, extend=False)
        logits, rows = self._network.unembed(final[:, -1]), np.arange(len(ids))
        at_least_as_high = (logits >= logits[rows, answers, None]).sum(axis=1)
        return Answers(at_least_as_high == 1, softmax(logits)[rows, answers])


def _batches(model: Model, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], _Batch]]:
    by_length = defaultdict(list)
    for row, prompt in enumerate(prompts):
        by_length[len(prompt.ids)].append(row)
    for length, rows in by_length.items():
        size = max(1, _TOKENS_AT_ONCE // length)
        for start in range(0, len(rows), size):
            yield (
                rows[start : start + size],
                _Batch(model, [prompts[row] for row in rows[start : start + size]]),
            )


def _block_site(layer: int) -> str:
    return f"blocks.{layer}.resid_post"


def _heads_site(layer: int) -> str:
    return f"blocks.{layer}.attn.z"


def _add(vector: Array, residual: Array) -> None:
    residual[:, -1] += vector
