"""The inputs of a comparison. Whatever is fitted or chosen on one set is scored on another."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache

import numpy as np

from rasp_anchor.tasks.examples import PAD, Examples, Labels, distinct, is_every_input, joined, widen
from rasp_anchor.tasks.labelling import TaskData
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task

FITTED_SIZE = 300  # codes are fitted on as many inputs as this many patches are made from
LARGE_MODEL = 10**7  # parameters. From here each pass takes seconds, so nothing is drawn unasked
_INPUTS_A_PATCH = 8
_TOKENS_A_PATCH = 160  # long inputs have more positions each, so fewer of them are needed


@dataclass(frozen=True, eq=False)
class Samples:
    fitting: Examples  # fits codes and means. Its size is fixed, so that more samples move no estimate
    bases: Examples  # of the pairs
    choosing: Examples  # chooses which further heads a model needs
    testing: Examples  # scores reading and completeness
    held_out: Examples  # scores accuracy. Only these are from the test side of the split
    _: KW_ONLY
    is_whole: bool = False  # the sampler has so few inputs that `testing` holds them all

    @classmethod
    def draw(cls, data: TaskData, size: int, seed: int, fitted_size: int = FITTED_SIZE) -> "Samples":
        """`size` is how many patches, or inputs, each agreement should rest on. A repeat is no new trial."""
        for_fitting, rng = np.random.default_rng([seed, 3]), np.random.default_rng([seed, 0])
        typical_length = data.draw(for_fitting, 100, "train").lengths.mean()
        inputs_a_patch = np.clip(_TOKENS_A_PATCH / typical_length, 3, _INPUTS_A_PATCH)
        fitting = data.draw(for_fitting, int(fitted_size * inputs_a_patch), "train")
        is_whole = is_every_input(fitting)
        testing = distinct(fitting if is_whole else data.draw(rng, 2 * size, "train"))
        choosing = distinct(data.draw(rng, size // 2, "train"))
        bases = data.draw(rng, int(size * inputs_a_patch), "train")
        samples = (fitting, bases, choosing, testing, distinct(data.held_out[: _INPUTS_A_PATCH * size]))
        return cls(*(with_labels(sample) for sample in samples), is_whole=is_whole)

    def __iter__(self) -> Iterator[Examples]:
        return iter((self.fitting, self.bases, self.choosing, self.testing, self.held_out))

    def renumbered(self, labels: Labels) -> "Samples":
        return Samples(*(sample.renumbered(labels) for sample in self), is_whole=self.is_whole)

    def mixed_with(self, others: Examples) -> "Samples":
        """Half of each sample replaced by some of `others`, which accuracy is then scored on."""
        tenth = len(others) // 10
        fitting, choosing, testing = others[4 * tenth :], others[:tenth], others[tenth : 4 * tenth]
        return Samples(
            joined(self.fitting[: len(fitting)], fitting),
            joined(self.bases[: len(fitting)], fitting),
            joined(self.choosing[::2], choosing[: len(self.choosing)]),
            joined(self.testing[::2], testing[: len(self.testing)]),
            testing,
        )


def with_labels(examples: Examples) -> Examples:
    """Those that have a scored position."""
    return examples[np.flatnonzero(examples.scored.any(axis=1))]


@lru_cache(maxsize=2)
def sized_for(task: Task | PromptTask, room: int | None) -> Task | PromptTask:
    """The task on prompts up to its `max_size`, if only those fit in a model of `room` tokens."""
    if not isinstance(task, PromptTask) or room is None or not 1 < task.max_size < task.test_size:
        return task
    if task.prompt_of_size(task.test_size).length <= room:
        return task
    return replace(task, train_size=min(task.train_size, task.max_size - 1), test_size=task.max_size)


def unusual_inputs(data: TaskData, sample: Examples, rng: np.random.Generator) -> Examples:
    """Inputs a little or far outside the sampler's range, less those that the task cannot label."""
    tokens = sample.tokens
    is_token = tokens != PAD
    seen_tokens = rng.choice(np.unique(tokens[is_token]), tokens.shape)
    any_tokens = rng.integers(len(sample.vocabulary), size=tokens.shape)
    at_random = np.where(rng.random((len(tokens), 1)) < 0.5, seen_tokens, any_tokens)
    is_replaced = rng.random(tokens.shape) < rng.choice([0.1, 0.3, 1], (len(tokens), 1))
    edited = np.where(is_token & is_replaced, at_random, tokens)

    longest = min(data.task.max_len, tokens.shape[1] + 2)
    resized = np.full((len(tokens), max(longest, tokens.shape[1])), PAD)
    for row, (given, length) in enumerate(zip(tokens, sample.lengths, strict=True)):
        changed = _resized(given[:length].tolist(), longest, rng)
        resized[row, : len(changed)] = changed

    candidates = np.vstack([widen(edited, resized.shape[1]), resized])
    examples, _ = data.try_label(candidates[rng.permutation(len(candidates))])
    examples = replace(examples, outcomes=None, chances=(1.0,))
    return with_labels(examples)


def _resized(tokens: list[int], longest: int, rng: np.random.Generator) -> list[int]:
    """With a few tokens dropped, or a token or a whole symbol dropped, or one repeated."""
    chosen = tokens[rng.integers(len(tokens))]
    way = rng.integers(3)
    if way == 0 and len(tokens) < longest:
        place = rng.integers(len(tokens) + 1)
        return [*tokens[:place], chosen, *tokens[place:]]
    if way == 1:  # this keeps a repeated sequence repeated
        return [token for token in tokens if token != chosen] or tokens
    dropped = rng.choice(len(tokens), rng.integers(1, 4))
    return [token for place, token in enumerate(tokens) if place not in dropped] or tokens
