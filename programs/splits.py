"""Train/test splits. Each is true at the last position of a test input, and is a program like any other."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra


def modular_residue(
    where: Any = None,
    back: int = 0,
    anchor: int = 3,
    modulus: int = 8,
    lag: int = 0,
    wrap: bool = True,
    length: int = 9,
) -> ra.Program:
    """Every key is trained on, but not at every position: test iff key ≡ its index - lag (mod modulus).

    `where` is an S-op that marks the key (or the position `back` places after it), or a selector that picks
    it; by default, the token after `anchor`. Without `wrap`, the residue must equal the index itself.
    """
    if modulus < 1:
        raise ra.RaspAnchorError(f"modulus is {modulus}. Give a positive whole number.")
    if where is None:
        where = ra.shift(rasp.tokens == anchor).named("after_anchor")

    def residue_of_index(index: int) -> int:
        return (index - lag) % modulus if wrap else index - lag

    place = rasp.Map(residue_of_index, rasp.indices)
    residue = rasp.Map(lambda token: token % modulus, rasp.tokens)
    held_out = rasp.SequenceMap(lambda a, b: a == b, residue, place).named("residue_is_index")
    if back:
        held_out = ra.shift(held_out, back)
    is_test = (
        rasp.Aggregate(where, held_out) if isinstance(where, rasp.Selector) else ra.broadcast(held_out, where)
    )
    return ra.Program(
        expr=is_test.named("is_test"),
        vocab=range(101),
        max_len=length,
        causal=True,
        description=f"Split: test iff the key's residue modulo {modulus} is that of its index",
        example=[43, 33, 61, anchor, 28, 89, 44, 24, 56][:length],
    )


def anchor_based(
    anchors: Sequence[int] = (3, 4),
    keys: tuple[int, int] = (20, 99),
    unseen: Mapping[int, tuple[int, int]] | None = None,
    parity: bool = False,
    distance: int = 1,
    length: int = 9,
) -> ra.Program:
    """Each anchor is trained on part of the keys, which stand `distance` places after it.

    `unseen` gives each anchor's first and last test key. By default the anchors share out the range (one
    or two: the first is trained on the lower half). With `parity` they take odd and even keys in turn.
    """
    every = range(keys[0], keys[1] + 1)
    if unseen is not None:
        tested = {anchor: range(first, last + 1) for anchor, (first, last) in unseen.items()}
    elif parity:
        tested = {anchor: every[(number + 1) % 2 :: 2] for number, anchor in enumerate(anchors)}
    else:
        tested = dict(zip(anchors, _bands(every, len(anchors)), strict=False))

    # The earlier of the anchor and its key is brought to the later.
    anchor = rasp.Map(lambda token: token if token in tested else None, rasp.tokens)
    key = rasp.tokens
    if distance > 0:
        anchor = ra.shift(anchor, distance)
    else:
        key = ra.shift(key, -distance)
    held_out = rasp.SequenceMap(lambda a, x: x in tested[a], anchor, key).named("key_is_unseen")
    return ra.Program(
        expr=_anywhere(held_out),
        vocab=range(max(101, keys[1] + 1)),
        max_len=length,
        causal=True,
        description="Split: test iff an anchor stands with a key from outside its training range",
        example=[50, anchors[0], 71, 28, 93, 36, 82, 45, 60][:length],
    )


def _bands(keys: range, anchors: int) -> list[range]:
    """The test keys of each anchor, when the anchors share out the range."""
    if anchors <= 2:
        half = len(keys) // 2
        return [keys[half:], keys[:half]]
    edges = [len(keys) * number // anchors for number in range(anchors + 1)]
    return [keys[start:stop] for start, stop in pairwise(edges)]


def composite_anchor(withheld: Sequence[Any] = ((3, 4), (4, 3)), length: int = 9) -> ra.Program:
    """Whole pairs of anchors are kept out of training. `withheld` is one pair or several."""
    pairs = set(as_pairs("withheld", withheld))
    in_pairs = {anchor for pair in pairs for anchor in pair}
    anchor = rasp.Map(lambda token: token if token in in_pairs else None, rasp.tokens)
    previous = ra.shift(anchor).named("previous_anchor")
    held_out = rasp.SequenceMap(lambda a, b: (a, b) in pairs, previous, anchor).named("pair_is_withheld")
    return ra.Program(
        expr=_anywhere(held_out),
        vocab=range(101),
        max_len=length,
        causal=True,
        description="Split: test iff the input holds a withheld pair of anchors",
        example=[40, 3, 4, 57, 88, 23, 91, 35, 62][:length],
    )


def as_pairs(parameter: str, given: Any) -> list[tuple[int, ...]]:
    """One pair of anchors or several, as a list."""
    pairs = np.atleast_2d(np.array(given, object))
    if pairs.shape[1:] != (2,) or not all(type(anchor) is int for anchor in pairs.flat):
        raise ra.RaspAnchorError(f"{parameter} is {given}. Give pairs of anchors, such as (3,4),(4,3).")
    return list(map(tuple, pairs.tolist()))


def _anywhere(flag: Any) -> Any:
    """True from the first position at which `flag` is."""
    count = rasp.SelectorWidth(rasp.Select(flag, flag, lambda key, _: bool(key))).named("held_out_so_far")
    return (count > 0).named("is_test")


CATALOGUE = {
    "modular-residue": modular_residue,
    "anchor-based": anchor_based,
    "composite-anchor": composite_anchor,
}
