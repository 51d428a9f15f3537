"""Minimal pairs: inputs that the task could have drawn and that differ as little as possible."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from rasp_anchor.language.values import Ints
from rasp_anchor.tasks.data import TaskData
from rasp_anchor.tasks.examples import Examples

EDITS = ("moved", "replaced", "swapped", "mixed")  # only the last is not minimal
_DRAWN = 8000
_MOST_TOKENS = 2000  # beyond this, so few inputs say nothing about which counts are fixed


@dataclass(frozen=True)
class Pairs:
    """Activations are taken from `source` and put into the run on `base`. Both index the vocabulary."""

    base: Ints
    source: Ints
    edit: Ints  # an index into EDITS

    def __len__(self) -> int:
        return len(self.base)

    def __getitem__(self, rows: Ints) -> "Pairs":
        return Pairs(self.base[rows], self.source[rows], self.edit[rows])


def alike(data: TaskData, rng: np.random.Generator) -> Examples:
    """Fresh inputs like those of training, all of one length and with the same position IDs."""
    drawn = data.draw(rng, _DRAWN, "train")
    lengths = drawn.lengths.tolist()
    positions = [b""] * len(drawn) if drawn.positions is None else [row.tobytes() for row in drawn.positions]
    shapes = list(zip(lengths, positions, strict=True))
    counts = Counter(shapes)
    common = max(counts.values()) / 2
    shape = max(shape for shape, count in counts.items() if count >= common)
    return drawn[np.array([other == shape for other in shapes])]


def token_kinds(tokens: Ints) -> Ints:
    """A number for each token in `tokens`, equal for tokens that can stand in for each other.

    "Exactly one 3" or "two anchors" is a direction in which the inputs' token counts never vary. Replacing
    a token keeps every such count just when both tokens lie equally far along all those directions.
    """
    present, places = np.unique(tokens, return_inverse=True)
    if len(present) > min(_MOST_TOKENS, len(tokens) // 2):
        return np.zeros_like(tokens)
    counts = np.zeros((len(tokens), len(present)))
    np.add.at(counts, (np.arange(len(tokens))[:, None], places.reshape(tokens.shape)), 1)
    counts -= counts[0]  # whole numbers, so the product below is exact
    spreads, directions = np.linalg.eigh(counts.T @ counts)
    fixed = directions[:, spreads < 1e-6]
    overlaps = fixed @ fixed.T
    gaps = overlaps.diagonal()[:, None] + overlaps.diagonal() - 2 * overlaps
    kinds: Ints = (gaps < 1e-9).argmax(axis=1)[places.reshape(tokens.shape)]
    return kinds


def edited_pairs(tokens: Ints, rng: np.random.Generator) -> Pairs:
    """Each input with each edit. Whatever an edit brings in comes from another of the inputs."""
    count, length = tokens.shape
    kinds, rows = token_kinds(tokens), np.arange(count)
    other = np.roll(rows, 1)
    unlike = kinds != kinds[other]
    here, there = rng.integers(length, size=(2, count))

    moved = np.where(unlike, tokens[other], tokens)
    mixed = np.where(rng.random(tokens.shape) < 0.5, tokens[other], moved)
    mixed[:, -1] = moved[:, -1]  # the answer is read there

    replaced, by_kind = tokens.copy(), rng.permutation(tokens.size)
    by_kind = by_kind[kinds.ravel()[by_kind].argsort(kind="stable")]
    first, last = (kinds.ravel()[by_kind].searchsorted(kinds[rows, here], side) for side in ("left", "right"))
    replaced[rows, here] = tokens.ravel()[by_kind[rng.integers(first, last)]]

    swapped, there = tokens.copy(), np.where(kinds[rows, here] == kinds[rows, there], there, here)
    swapped[rows, here], swapped[rows, there] = tokens[rows, there], tokens[rows, here]

    sources = np.concatenate([moved, replaced, swapped, mixed])
    pairs = Pairs(np.tile(tokens, (len(EDITS), 1)), sources, np.repeat(np.arange(len(EDITS)), count))
    return pairs[np.flatnonzero((pairs.base != pairs.source).any(axis=1))]
