"""Pairs of inputs for activation patching: a base from the sampler, and a source made by editing it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Ints, Value
from rasp_anchor.tasks.examples import PAD, Examples, first_of_each, joined, pad, stack

InputPairs = Sequence[tuple[Sequence[Value], Sequence[Value]]]  # each a base and a source
# Edits within kinds of token keep an input like those of the sampler.
MINIMAL_EDITS = ("moved", "replaced", "swapped", "renamed")
EDITS = (*MINIMAL_EDITS, "mixed", "free", "given")
_MOST_TOKENS = 2000  # beyond this, so few inputs say nothing about which counts are fixed


@dataclass(frozen=True, eq=False)
class Pairs:
    """Activations are taken from a source and put into the run on its base. Both have the same shape."""

    base: Examples
    source_tokens: Ints
    edit: Ints  # an index into EDITS

    @classmethod
    def given(cls, bases: Examples, sources: Sequence[Sequence[Value]]) -> "Pairs":
        """The user's own."""
        return cls(bases, pad(bases.vocabulary, sources), np.full(len(bases), EDITS.index("given")))

    def __len__(self) -> int:
        return len(self.base)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Pairs":
        return Pairs(self.base[rows], self.source_tokens[rows], self.edit[rows])

    @property
    def source(self) -> Examples:
        """The sources. They are scored where their bases are, and have no labels of their own."""
        return replace(self.base, tokens=self.source_tokens)

    def made_by(self, edits: Sequence[str]) -> NDArray[np.bool_]:
        return np.isin(self.edit, [EDITS.index(edit) for edit in edits])


def bases_and_sources(given: InputPairs) -> tuple[list[list[Value]], list[list[Value]]]:
    """The two sides of a user's pairs, checked."""
    try:
        bases = [list(base) for base, _ in given]
        sources = [list(source) for _, source in given]
    except (TypeError, ValueError) as error:
        raise RaspAnchorError("Give `pairs` as a list of (base, source), each a list of tokens.") from error
    for number, (base, source) in enumerate(zip(bases, sources, strict=True), 1):
        if len(base) != len(source):
            raise RaspAnchorError(
                f"Pair {number} has {len(base)} and {len(source)} tokens. A patch goes from a position to "
                "the same position, so make both equally long."
            )
    return bases, sources


def token_kinds(tokens: Ints) -> Ints:
    """A number for each token in `tokens`, equal for tokens that can stand in for each other.

    "Exactly one 3" or "two anchors" is a direction in which the inputs' token counts never vary. Replacing
    a token keeps every such count just when both tokens lie equally far along all those directions.
    """
    present, places = np.unique(tokens, return_inverse=True)
    places = places.reshape(tokens.shape)
    if len(present) > min(_MOST_TOKENS, len(tokens) // 2):
        return np.where(tokens == PAD, PAD, 0)
    counts = np.zeros((len(tokens), len(present)))
    np.add.at(counts, (np.arange(len(tokens))[:, None], places), 1)
    counts[:, present == PAD] = 0
    counts -= counts[0]  # whole numbers, so the product below is exact
    spreads, directions = np.linalg.eigh(counts.T @ counts)
    fixed = directions[:, spreads < 1e-6]
    overlaps = fixed @ fixed.T
    gaps = overlaps.diagonal()[:, None] + overlaps.diagonal() - 2 * overlaps
    first_alike = (gaps < 1e-9).argmax(axis=1)
    return np.where(tokens == PAD, PAD, first_alike[places])


def edited_pairs(sample: Examples, rng: np.random.Generator, given: Pairs | None = None) -> Pairs:
    """Each input with each edit, in random order. What an edit brings in comes from the other inputs."""
    tokens = sample.tokens
    kinds = token_kinds(tokens)
    no_kinds = np.minimum(kinds, 0)
    partner = _partners(sample)

    moved = np.where(kinds != kinds[partner], tokens[partner], tokens)
    mixed = np.where(rng.random(tokens.shape) < 0.5, tokens[partner], moved)
    rows = np.arange(len(tokens))
    mixed[rows, sample.lengths - 1] = moved[rows, sample.lengths - 1]  # an answer is most often read there
    either = rng.random((len(tokens), 1)) < 0.5
    sources = {
        "moved": moved,
        "replaced": _replaced(sample, kinds, rng),
        "swapped": _swapped(sample, kinds, rng, everywhere=False),
        "renamed": _swapped(sample, kinds, rng, everywhere=True),
        "mixed": mixed,
        "free": np.where(
            either, _replaced(sample, no_kinds, rng), _swapped(sample, no_kinds, rng, everywhere=False)
        ),
    }
    edits = np.repeat([EDITS.index(edit) for edit in sources], len(sample))
    pairs = Pairs(sample[np.tile(rows, len(sources))], np.concatenate(list(sources.values())), edits)
    differ = (pairs.base.tokens != pairs.source_tokens).any(axis=1)
    # A pair that comes twice is one trial. The first edit that makes it, and so the smallest, gets it.
    firsts = first_of_each(np.hstack([pairs.base.tokens, pairs.source_tokens]))
    pairs = pairs[rng.permutation(firsts[differ[firsts]])]
    if given is None:
        return pairs
    source_tokens = stack([given.source_tokens, pairs.source_tokens])
    return Pairs(joined(given.base, pairs.base), source_tokens, np.concatenate([given.edit, pairs.edit]))


def _partners(sample: Examples) -> Ints:
    """For each input, another of the same length and with the same position IDs, if there is one."""
    shapes = sample.lengths[:, None]
    if sample.positions is not None:
        shapes = np.hstack([shapes, sample.positions.reshape(len(sample), -1)])
    _, groups = np.unique(shapes, axis=0, return_inverse=True)
    partners = np.arange(len(sample))
    for group in range(groups.max() + 1):
        members = np.flatnonzero(groups.ravel() == group)
        partners[members] = np.roll(members, 1)
    return partners


def _replaced(sample: Examples, kinds: Ints, rng: np.random.Generator) -> Ints:
    """One token of each input replaced by a token of the same kind, as often as the sample has that."""
    rows = np.arange(len(sample))
    places = rng.integers(sample.lengths)
    replaced = sample.tokens.copy()
    for kind in np.unique(kinds[rows, places]):
        chosen = kinds[rows, places] == kind
        replaced[rows[chosen], places[chosen]] = rng.choice(sample.tokens[kinds == kind], chosen.sum())
    return replaced


def _swapped(sample: Examples, kinds: Ints, rng: np.random.Generator, *, everywhere: bool) -> Ints:
    """Two tokens of one kind exchanged: at one place each, or wherever they occur."""
    tokens = sample.tokens
    rows = np.arange(len(sample))
    here = rng.integers(sample.lengths)
    there = rng.integers(sample.lengths)
    there = np.where(kinds[rows, here] == kinds[rows, there], there, here)
    first = tokens[rows, here, None]
    second = tokens[rows, there, None]
    if everywhere:
        at_first, at_second = tokens == first, tokens == second
    else:
        positions = np.arange(tokens.shape[1])
        at_first, at_second = positions == here[:, None], positions == there[:, None]
    return np.select([at_first, at_second], [second, first], tokens)
