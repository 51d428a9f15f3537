"""Anchor functions that copy one token: the identity task, its rivals and its variants."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra

from .anchor_task import (
    KEYS,
    Keys,
    all_different,
    anchor_split,
    anchor_task,
    every,
    listed,
    mixture,
    residue_split,
)

EXAMPLE = (43, 33, 13, 3, 20, 89, 44, 24, 56)


def by_shift(anchor: int, distance: int = 1) -> Any:
    if distance < 0:  # a causal model cannot mark the key, so it brings the key to the anchor
        before = ra.shift(rasp.tokens, -distance).named("earlier_token")
        key = ra.broadcast(before, where=rasp.tokens == anchor).named("key")
        return key.annotated(idea="a shift head brings the key to the anchor, and a broadcast head reads it")
    # True at the key, which finds the anchor before it.
    after_anchor = ra.shift(rasp.tokens == anchor, distance).named("after_anchor")
    # Every later position copies the token from there.
    key = ra.broadcast(rasp.tokens, where=after_anchor).named("key")
    return key.annotated(idea="a shift head marks the key, and a broadcast head fetches it")


def by_prefix(anchor: int, distance: int = 1) -> Any:
    anchors = rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == anchor)
    seen = rasp.SelectorWidth(anchors).named("anchor_seen")
    follows = ((seen > 0) & (rasp.tokens != anchor)).named("follows_anchor")
    following = rasp.Select(follows, follows, lambda key, _: key)
    if distance == 1:
        key = ra.first(following, rasp.tokens).named("key")
    else:  # to take a later one RASP has to count, and the underscore says that a trained head need not
        rank = rasp.SelectorWidth(following).named("_rank")
        key = ra.broadcast(rasp.tokens, where=follows & (rank == distance)).named("key")
    return key.annotated(idea="one head marks all that follows the anchor, and another picks by order")


def by_pointer(anchor: int, distance: int, length: int) -> Any:
    anchor_index = ra.broadcast(rasp.indices, where=rasp.tokens == anchor).named("anchor_index")
    key_index = rasp.Map(lambda index: (index + distance) % length, anchor_index)
    there = rasp.Select(rasp.indices, key_index, lambda index, wanted: index == wanted)
    key = rasp.Aggregate(there, rasp.tokens).named("key")
    return key.annotated(idea="one head fetches the anchor's index, and another looks up the key beside it")


def by_look_ahead(anchor: int, distance: int = 1) -> Any:
    """The form that the anchor paper shows. The anchor reads a later token, which a causal mask forbids."""
    next_token = ra.shift(rasp.tokens, -distance).named("next_token")
    key = ra.broadcast(next_token, where=rasp.tokens == anchor).named("key")
    return key.annotated(
        idea="the anchor looks ahead to fetch the key, and a broadcast head reads the anchor"
    )


def identity(
    anchor: int = 3, distance: int = 1, wrap: bool = False, keys: Keys = KEYS, length: int = 9
) -> ra.Task:
    """`3 x` gives x. The key is `distance` places after the anchor, or before it if that is negative."""
    if not 0 < abs(distance) < length:
        raise ra.RaspAnchorError(f"distance is {distance}. Give 1 to {length - 1}, or their negatives.")
    pointer = by_pointer(anchor, distance, length)
    splits = residue_split(pointer.selector)
    rivals = {}
    if wrap:  # the anchor may stand anywhere, and only a pointer can reach round the end
        expr = pointer
        pattern: list[Any] = [anchor]
    else:
        expr = by_shift(anchor, distance)
        beside = [every(keys)] * abs(distance)
        pattern = [anchor, *beside] if distance > 0 else [*beside, anchor]
        splits |= anchor_split([anchor], keys, distance)
        if distance > 0:
            rivals["prefix"] = by_prefix(anchor, distance)
        rivals["pointer"] = pointer
        if distance > 0:
            rivals["look-ahead"] = by_look_ahead(anchor, distance)

    far = "" if abs(distance) == 1 else f"{abs(distance)} places "
    side = "after" if distance > 0 else "before"
    return anchor_task(
        expr=expr,
        description=f"The token {far}{side} the anchor {anchor}",
        sampler=ra.planted(pattern, fillers=every(keys), length=length),
        splits=splits,
        rivals=rivals,
        recipes={
            "standard": ra.Recipe(embedding_scale=0.6),
            "small-embedding": ra.Recipe(rate=3e-3, embedding_scale=0.02, decay=0.2),
        },
        anchors=[anchor],
        keys=keys,
        length=length,
        example=EXAMPLE,
    )


def prefix(anchor: int = 3, keys: Keys = KEYS, length: int = 9) -> ra.Task:
    """The identity task with its rival in the leading role."""
    task = identity(anchor, keys=keys, length=length)
    return replace(
        task,
        expr=task.rivals["prefix"],
        rivals={"identity": task.expr},
        description=f"The token after the anchor {anchor}, found as the first one once the anchor is seen",
    )


def statistical_output(
    anchor: int = 3,
    offsets: Sequence[int] = (0, 1),
    chances: Sequence[float] = (0.8, 0.2),
    keys: Keys = KEYS,
    length: int = 9,
) -> ra.Task:
    """`3 x` gives x + offsets[i] with probability chances[i]."""
    offsets = listed(offsets)
    weights = np.atleast_1d(chances)
    if len(offsets) != len(weights) or offsets[weights.argmax()] != 0:
        raise ra.RaspAnchorError("Give one chance for each offset, and make the offset 0 the likeliest.")
    task = identity(anchor, keys=keys, length=length)
    return replace(
        task,
        outcomes=[(float(p), task.expr + offset) for p, offset in zip(weights, offsets, strict=True)],
        recipes={"standard": ra.Recipe(steps=1500)},
        description=f"The token after the anchor {anchor}, with a random offset added",
    )


def random_distance(anchor: int = 3, keys: Keys = KEYS, length: int = 9) -> ra.Task:
    """The token k places after the anchor, wrapping round, with probability proportional to 1/k."""
    task = identity(anchor, wrap=True, keys=keys, length=length)
    total = sum(1 / k for k in range(1, length))
    return replace(
        task,
        outcomes=[(1 / k / total, by_pointer(anchor, k, length)) for k in range(1, length)],
        splits={},
        recipes={"standard": ra.Recipe(steps=3000)},
        description=f"A token at a random distance after the anchor {anchor}, most often the next",
    )


def fixed_position(position: int = 5, keys: Keys = KEYS, length: int = 9) -> ra.Task:
    """No anchor: the label is the token at one index."""
    if position not in range(length):
        raise ra.RaspAnchorError(f"position is {position}. Give 0 to {length - 1}.")
    return anchor_task(
        expr=ra.broadcast(rasp.tokens, where=rasp.indices == position).named("key"),
        description=f"The token at index {position}",
        sampler=ra.planted(fillers=every(keys), length=length),
        recipes={"standard": ra.Recipe()},
        anchors=[],
        keys=keys,
        length=length,
        example=EXAMPLE,
    )


def anchor_length(
    anchor: Sequence[int] = (1, 2, 3), long_share: float = 2 / 3, keys: Keys = KEYS, length: int = 9
) -> ra.Task:
    """`3 x`, `2 3 x` and `1 2 3 x` all give x. `long_share` of the anchors have more than one token."""
    tokens = listed(anchor)
    if len(tokens) < 2 or not all_different(tokens) or not 0 <= long_share <= 1:
        raise ra.RaspAnchorError(
            "Give an anchor of two or more different tokens, and a long_share of 0 to 1."
        )
    sizes = range(1, len(tokens) + 1)
    samplers = [ra.planted([*tokens[-n:], every(keys)], fillers=every(keys), length=length) for n in sizes]
    long_forms = len(tokens) - 1
    shares = [1 - long_share] + [long_share / long_forms] * long_forms
    key = by_shift(tokens[-1])
    return anchor_task(
        expr=key,
        description="The token after an anchor of one or more tokens",
        sampler=mixture(samplers, shares),
        splits=residue_split(key.selector),
        rivals={"prefix": by_prefix(tokens[-1])},
        recipes={"standard": ra.Recipe()},
        anchors=tokens,
        keys=keys,
        length=length,
        example=(43, 33, 2, 3, 20, 89, 44, 24, 56),
    )


def middle_word(
    anchors: Sequence[int] = (3, 4), gaps: Sequence[int] = (1, 3, 5), keys: Keys = KEYS, length: int = 9
) -> ra.Task:
    """Two anchors enclose an odd number of tokens, and the label is the central one."""
    if len(set(listed(anchors))) != 2 or any(gap < 1 or gap % 2 == 0 for gap in listed(gaps)):
        raise ra.RaspAnchorError("Give two different anchors, and gaps that are odd and positive.")
    opening, closing = anchors
    start = ra.broadcast(rasp.indices, where=rasp.tokens == opening).named("start")
    end = ra.broadcast(rasp.indices, where=rasp.tokens == closing).named("end")
    middle = rasp.SequenceMap(lambda a, b: (a + b) // 2, start, end).named("middle")
    there = rasp.Select(rasp.indices, middle, lambda index, wanted: index == wanted)
    samplers = [
        ra.planted([opening, *[every(keys)] * gap, closing], fillers=every(keys), length=length)
        for gap in listed(gaps)
    ]
    return anchor_task(
        expr=rasp.Aggregate(there, rasp.tokens).named("key"),
        description=f"The token midway between the anchors {opening} and {closing}",
        sampler=mixture(samplers),
        splits=residue_split(there),
        recipes={"standard": ra.Recipe(heads=2, steps=2000)},
        anchors=anchors,
        keys=keys,
        length=length,
        example=(50, 3, 22, 71, 64, 4, 82, 45, 60),
    )


CATALOGUE = {
    "identity": identity,
    "prefix": prefix,
    "statistical-output": statistical_output,
    "random-distance": random_distance,
    "fixed-position": fixed_position,
    "anchor-length": anchor_length,
    "middle-word": middle_word,
}
