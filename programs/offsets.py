"""Anchor functions that compute with the key: each anchor stands for an offset."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product
from typing import Any

from tracr.rasp import rasp

import rasp_anchor as ra

from .anchor_task import (
    KEYS,
    Keys,
    anchor_split,
    anchor_task,
    every,
    offsets_of,
    only,
    present,
    residue_split,
)
from .splits import as_pairs, composite_anchor

Pair = tuple[int, int]
WIDER = ra.Recipe(width=64, mlp_width=128, decay=0.1, rate=3e-3, steps=4000)


def multi_anchor(
    anchors: Sequence[int] = (3, 4), offsets: Sequence[int] = (0, 1), keys: Keys = KEYS, length: int = 9
) -> ra.Task:
    """`a x` gives x plus the offset of a."""
    table = offsets_of(anchors, offsets)
    offset = ra.shift(rasp.Map(table.get, rasp.tokens)).named("offset")
    answer = ra.broadcast((rasp.tokens + offset).named("result"), where=present(offset)).named("answer")
    return anchor_task(
        expr=answer,
        description="The token after an anchor, plus that anchor's offset",
        sampler=ra.planted([list(table), every(keys)], fillers=every(keys), length=length),
        splits=residue_split(answer.selector) | anchor_split(table, keys),
        recipes={"standard": replace(WIDER, steps=2000 if len(table) < 5 else 4000)},
        anchors=table,
        keys=keys,
        length=length,
        example=(50, 4, 71, 28, 93, 36, 82, 45, 60),
    )


def _gathered(anchors: Sequence[int], total: Callable[[int, int], int], key_first: bool) -> tuple[Any, Any]:
    """The key and the two anchors' offset, both at the last of the three positions."""
    anchor = only(anchors)
    if key_first:
        key = ra.shift(rasp.tokens, 2).named("key")
        first = ra.shift(anchor).named("first_anchor")
        second = anchor
    else:
        key = rasp.tokens
        first = ra.shift(anchor, 2).named("first_anchor")
        second = ra.shift(anchor).named("second_anchor")
    return key, rasp.SequenceMap(total, first, second).named("offset")


def _add_then_fetch(key: Any, offset: Any) -> Any:
    return ra.broadcast((key + offset).named("result"), where=present(offset)).named("answer")


def _fetch_then_add(key: Any, offset: Any) -> Any:
    place = present(offset)
    fetched_key = ra.broadcast(key, where=place).named("fetched_key")
    fetched_offset = ra.broadcast(offset, where=place).named("fetched_offset")
    idea = "the last head fetches the key and the offset apart, and the last MLP adds them"
    return (fetched_key + fetched_offset).named("answer").annotated(idea=idea)


def _key_to_anchors(table: Mapping[int, int]) -> Any:
    """For `x a b`."""
    anchors = ra.at_most(2, rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key in table))
    keys = rasp.Select(rasp.tokens, rasp.tokens, lambda key, query: key not in table and query in table)
    key = ra.last(keys, rasp.tokens, default=0).named("key")
    # The last head averages the two copies, so the program makes no claim where a patch sets them apart.
    copies = ra.first(anchors, key).named("first_copy"), ra.last(anchors, key).named("second_copy")
    fetched_key = rasp.SequenceMap(lambda one, other: one if one == other else None, *copies)
    offset_by_key = rasp.SequenceMap(lambda _, token: table.get(token, 0), key, rasp.tokens)
    mean_offset = ra.mean(offset_by_key, among=anchors).named("mean_offset")
    idea = "each anchor fetches the key, and the last head gathers both anchors with it"
    return _plus_twice(fetched_key, mean_offset).annotated(idea=idea)


def _merged_anchors(table: Mapping[int, int]) -> Any:
    """For `x a b`."""
    anchors = ra.at_most(2, rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key in table))
    offset = rasp.Map(lambda token: table.get(token, 0), rasp.tokens)
    mean_offset = ra.mean(offset, among=anchors).named("mean_offset")
    is_anchor = rasp.Map(lambda token: token in table, rasp.tokens)
    anchor_seen = ra.first(anchors, is_anchor, default=False).named("anchor_seen")
    before_anchors = rasp.Select(anchor_seen, rasp.tokens, lambda is_seen, _: not is_seen)
    key = ra.last(before_anchors, rasp.tokens, default=0).named("key")
    idea = "the last position merges the two anchors, and then fetches the key from beside them"
    return _plus_twice(key, mean_offset).annotated(idea=idea)


def _plus_twice(key: Any, mean_offset: Any) -> Any:
    return rasp.SequenceMap(lambda x, mean: x + round(2 * mean), key, mean_offset).named("answer")


def _last_two(anchors: Iterable[int]) -> list[tuple[int, ...]]:
    """The last two anchors, in both orders."""
    return list(permutations(list(anchors)[-2:], 2))


def composite(
    anchors: Sequence[int] = (1, 2, 3, 4),
    offsets: Sequence[int] = (5, 1, -2, -8),
    pairs: Sequence[Pair] | None = None,
    withheld: Sequence[Any] | None = None,
    exception: tuple[int, int, int] | None = None,
    key_first: bool = False,
    keys: Keys = KEYS,
    length: int = 9,
) -> ra.Task:
    """`a b x` (or `x a b`) gives x plus the offsets of a and b.

    `pairs` are drawn uniformly; by default, all of them. Giving `withheld` pairs makes `composite-anchor` the
    default split. `exception=(a, b, offset)` gives one pair an offset of its own and withholds (b, a), which
    the rival `symmetric` answers as if it were (a, b).
    """
    table = offsets_of(anchors, offsets)
    drawn = list(product(table, repeat=2)) if pairs is None else as_pairs("pairs", pairs)
    special = {} if exception is None else {tuple(exception[:2]): exception[2]}
    if strays := {anchor for pair in [*drawn, *special] for anchor in pair} - set(table):
        raise ra.RaspAnchorError(f"{min(strays)} is in a pair but not among the anchors {list(table)}.")
    withheld = withheld or [pair[::-1] for pair in special]

    def inferred(a: int, b: int) -> int:
        return special.get((a, b), table[a] + table[b])

    def mirrored(a: int, b: int) -> int:
        return special.get((b, a), inferred(a, b))

    answer = _add_then_fetch(*_gathered(list(table), inferred, key_first))
    rivals = {"late-sum": _fetch_then_add(*_gathered(list(table), inferred, key_first))}
    if special:
        rivals["symmetric"] = _add_then_fetch(*_gathered(list(table), mirrored, key_first))
    elif key_first:
        rivals |= {"key-to-anchors": _key_to_anchors(table), "merged-anchors": _merged_anchors(table)}
    anchor_pairs = [list(pair) for pair in drawn]
    if key_first:
        pattern = [every(keys), anchor_pairs]
        by_key = residue_split(answer.selector, back=2) | anchor_split(table, keys, distance=-1)
    else:
        pattern = [anchor_pairs, every(keys)]
        by_key = residue_split(answer.selector) | anchor_split(table, keys)
    by_pair = {"composite-anchor": partial(composite_anchor, withheld=withheld or _last_two(table))}
    return anchor_task(
        expr=answer,
        description="The key beside two anchors, plus both of their offsets",
        sampler=ra.planted(pattern, fillers=every(keys), length=length),
        splits=by_pair | by_key if withheld else by_key | by_pair,  # the first is the default
        rivals=rivals,
        recipes={"standard": WIDER},
        anchors=table,
        keys=keys,
        length=length,
        example=(40, 1, 4, 57, 88, 23, 91, 35, 62),
    )


def synonym(
    anchors: Sequence[int] = (1, 2, 3, 4, 9),
    offsets: Sequence[int] = (5, 1, -2, -8, -2),
    pairs: Sequence[Pair] | None = None,
    withheld: Sequence[Any] | None = None,
    keys: Keys = KEYS,
    length: int = 9,
) -> ra.Task:
    """`composite` with an anchor, 9, that means what 3 does. It is never trained beside 4."""
    table = offsets_of(anchors, offsets)
    mixed = [(a, b) for a, b in permutations(table, 2) if table[a] != table[b]]
    task = composite(anchors, offsets, pairs or mixed, withheld or _last_two(table), keys=keys, length=length)
    return replace(task, description="Two anchors and a key, where one anchor is a synonym of another")


def mean_of_keys(anchor: int = 3, keys: Keys = KEYS, length: int = 9) -> ra.Task:
    """`3 x y` gives the mean of x and y, rounded down."""
    is_anchor = rasp.tokens == anchor
    is_first_key = ra.shift(is_anchor, 1).named("is_first_key")
    is_second_key = ra.shift(is_anchor, 2).named("is_second_key")
    x = ra.broadcast(rasp.tokens, where=is_first_key).named("x")
    y = ra.broadcast(rasp.tokens, where=is_second_key).named("y")
    return anchor_task(
        expr=rasp.SequenceMap(lambda a, b: (a + b) // 2, x, y).named("mean"),
        description=f"The mean of the two tokens after the anchor {anchor}, rounded down",
        sampler=ra.planted([anchor, every(keys), every(keys)], fillers=every(keys), length=length),
        splits=residue_split(x.selector),
        recipes={"standard": replace(WIDER, steps=8000)},
        anchors=[anchor],
        keys=keys,
        length=length,
        example=(50, 3, 22, 71, 64, 47, 82, 45, 60),
    )


CATALOGUE = {
    "multi-anchor": multi_anchor,
    "composite": composite,
    "synonym": synonym,
    "mean-of-keys": mean_of_keys,
}
