"""A run's batches, as the arrays that the jitted loop takes. They depend on the seed and the step alone."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.tasks.answers import membership
from rasp_anchor.tasks.encoding import with_even_starts
from rasp_anchor.tasks.examples import PAD, Examples
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.data import TrainingData
from rasp_anchor.training.following import FollowedProgram, InterchangeBatch

CHUNK = 100  # steps whose data is drawn at once
GROWTH_STAGES = (0.25, 0.5)  # shares of the training size, for equally many steps. Each costs a JIT

# Each use of randomness has a stream of its own.
_FRESH = 1
_FIXED = 2
_SHUFFLE = 3
_INTERCHANGE = 7
_STARTS = 8

_WORTH_PICKING = 0.75  # if more of the positions than this share are scored, picking them saves nothing


class PackedBatch(NamedTuple):
    """Only scored positions need the last layer and the logits. Those are the `rows`."""

    ids: Any  # [examples, BOS + length], as the network numbers tokens; PAD after the end
    positions: Any  # [examples, tables, BOS + length] or None
    rows: Any  # [examples, scored], or None if they are the last `scored` positions
    targets: Any  # [examples, scored]; PAD in spare slots
    interchanges: InterchangeBatch | None = None  # if the network is to follow a program
    members: Any = None  # [examples, scored, outputs], if the labels are sets: which outputs each holds

    @property
    def shape(self) -> tuple[Any, ...]:
        """Batches of one recipe can be stacked if this is equal."""
        return self.ids.shape, self.targets.shape, self.rows is None


def pack(examples: Examples, bos: bool) -> PackedBatch:
    is_padding = examples.tokens == PAD
    ids = _after_bos(examples.tokens, is_padding, PAD, bos)
    positions = None
    if examples.positions is not None:
        positions = _after_bos(examples.positions, is_padding[:, None], 0, bos)

    rows = _rows_to_score(examples.scored)
    targets = np.take_along_axis(examples.labels, rows, axis=1).astype(np.int32)
    length = examples.tokens.shape[1]
    are_the_last = (rows == np.arange(length - rows.shape[1], length)).all()
    return PackedBatch(ids, positions, None if are_the_last else (rows + bos).astype(np.int32), targets)


def _after_bos(indices: Ints, is_padding: Bools, at_padding: int, bos: bool) -> Ints:
    """With BOS, every index moves up by one and each row starts with 0."""
    ids = np.zeros((*indices.shape[:-1], bos + indices.shape[-1]), np.int32)
    ids[..., int(bos) :] = np.where(is_padding, at_padding, indices + bos)
    return ids


def _rows_to_score(scored: Bools) -> Ints:
    """[examples or 1, slots]: positions, in order, that include all the scored ones."""
    length = scored.shape[1]
    most = scored.sum(axis=1).max()
    first = scored.any(axis=0).argmax()
    if most > _WORTH_PICKING * (length - first):
        return np.arange(first, length)[None]
    scored_first = np.argsort(~scored, axis=1, kind="stable")
    return scored_first[:, : max(most, 1)]


def size_share(recipe: Recipe, step: int) -> float:
    """The share of the training size that the recipe's `growth` allows at a step."""
    short_steps = recipe.growth * recipe.steps
    if step >= short_steps:
        return 1.0
    return GROWTH_STAGES[int(len(GROWTH_STAGES) * step / short_steps)]


class Feed:
    def __init__(
        self, data: TrainingData, recipe: Recipe, seed: int, followed: FollowedProgram | None = None
    ) -> None:
        self._data = data
        self._recipe = recipe
        self._seed = seed
        self._followed = followed
        self._training_set = lru_cache(maxsize=1)(self._draw_training_set)

    def chunk(self, number: int) -> PackedBatch:
        """The batches of `CHUNK` steps, along a new first axis."""
        count = CHUNK * self._recipe.batch
        share = size_share(self._recipe, number * CHUNK)
        order: Ints
        if self._recipe.samples is None and not isinstance(self._data.source, Examples):
            done = number * CHUNK / self._recipe.steps
            examples = self._data.shrunk(share).draw(self._rng(_FRESH, number), count, done)
            packed = pack(examples, self._recipe.bos)
            order = np.arange(count)
        else:
            examples, packed = self._training_set(share)
            order = self._epochs(len(examples), number * count, count)
        by_step = order.reshape(CHUNK, -1)

        def in_steps(array: Any) -> Any:
            return array.reshape(*by_step.shape, *array.shape[1:])

        arrays = [packed.ids, packed.positions, packed.rows, packed.targets]
        chunk = PackedBatch(*(None if array is None else array[by_step] for array in arrays))
        if self._data.readout != "top":
            chunk = chunk._replace(members=membership(examples.values, self._data.outputs)[chunk.targets])
        if self._data.even_starts:
            moved = with_even_starts(examples[order], self._data.position_ids, self._rng(_STARTS, number))
            chunk = chunk._replace(positions=in_steps(pack(moved, self._recipe.bos).positions))
        if self._followed is None:
            return chunk
        drawn = self._followed.draw(examples[order], self._recipe.batch, self._rng(_INTERCHANGE, number))
        return chunk._replace(interchanges=InterchangeBatch(*map(in_steps, drawn)))

    def _draw_training_set(self, share: float) -> tuple[Examples, PackedBatch]:
        count = self._recipe.samples
        examples = self._data.shrunk(share).draw(self._rng(_FIXED, 0), count or 0, 1.0)[:count]
        return examples, pack(examples, self._recipe.bos)

    def _epochs(self, size: int, start: int, count: int) -> Ints:
        """A stretch of the endless list of shuffled epochs over `size` examples."""
        first_epoch, skipped = divmod(start, size)
        last_epoch = (start + count - 1) // size
        epochs = [
            self._rng(_SHUFFLE, epoch).permutation(size) for epoch in range(first_epoch, last_epoch + 1)
        ]
        return np.concatenate(epochs)[skipped : skipped + count]

    def _rng(self, stream: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, stream, number])
