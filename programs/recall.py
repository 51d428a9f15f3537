"""Anchor functions whose last token is a question about the rest."""

from collections.abc import Sequence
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
    only,
    residue_split,
)

ANCHORS = (1, 2, 3, 4, 5, 6, 7, 8)
NOTHING = -1  # unlike None, a function gets to see it
# With a table of positions, a network learns which keys are never the answer at which place. Those are just
# the held-out ones.
_CLASSIFIER = ra.Recipe(
    heads=2,
    head_width=32,
    learned_positions=False,
    rotary=True,
    embedding_scale=0.3,
    optimizer="muon",
    steps=10_000,
    batch=128,
    rate=3e-3,
    decay=0.1,
    decay_norms=False,
)


def _same(keys: Any, queries: Any) -> Any:
    return rasp.Select(keys, queries, lambda key, query: key is not None and key == query)


def _count_pairs(length: int, anchors: Sequence[int] | None = None) -> int:
    """How many pairs stand before the question. If `anchors` are given, each pair needs its own."""
    if length < 5 or length % 2 == 0:
        raise ra.RaspAnchorError(
            f"length is {length}. Give an odd length of 5 or more: pairs, then a question."
        )
    if anchors is not None and len(set(anchors)) < length // 2:
        raise ra.RaspAnchorError(f"A length of {length} needs {length // 2} different anchors. Add some.")
    return length // 2


def _distinct(rng: np.random.Generator, tokens: Sequence[int], count: int, each: int) -> Any:
    """`count` rows of `each` different tokens."""
    rows = np.tile(np.unique(tokens), (count, 1))
    return rng.permuted(rows, axis=1)[:, :each]


def _ask(rng: np.random.Generator, written: Any, keys: Keys) -> Any:
    """`a1 x1 a2 x2 ... a`, where the last anchor repeats one of those `written`."""
    count, pairs = written.shape
    tokens = rng.choice(every(keys), (count, 2 * pairs + 1))
    asked = rng.integers(pairs, size=count)
    tokens[:, :-1:2] = written
    tokens[:, -1] = written[np.arange(count), asked]
    return tokens


def _after(place: Any) -> Any:
    """The token after the index that `place` holds."""
    key = rasp.Aggregate(_same(rasp.indices - 1, place), rasp.tokens).named("key")
    return key.annotated(
        idea="one head fetches the index of the anchor, and another looks up the key after it"
    )


def reading_comprehension(anchors: Sequence[int] = ANCHORS, keys: Keys = KEYS, length: int = 9) -> ra.Task:
    """`a1 x1 a2 x2 ... a` gives the x after the earlier copy of a."""
    anchors = listed(anchors)
    pairs = _count_pairs(length, anchors)
    anchor = only(anchors)
    asked = _same(ra.shift(anchor).named("previous_anchor"), anchor)
    earlier_copy = _same(anchor, anchor) & rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LT)
    return anchor_task(
        expr=rasp.Aggregate(asked, rasp.tokens).named("key"),
        description="The token after the earlier copy of the last anchor",
        sampler=lambda rng, n: _ask(rng, _distinct(rng, anchors, n, pairs), keys),
        splits=residue_split(asked),
        rivals={"pointer": _after(rasp.Aggregate(earlier_copy, rasp.indices).named("anchor_index"))},
        recipes={"standard": ra.Recipe(rate=3e-3, embedding_scale=0.3)},
        anchors=anchors,
        keys=keys,
        length=length,
        example=(2, 55, 4, 31, 1, 78, 3, 90, 1),
    )


def working_memory(anchors: Sequence[int] = (1, 2), keys: Keys = KEYS, length: int = 9) -> ra.Task:
    """Each `a x` writes x to the slot a. The last token names a slot, and the label is what it holds."""
    anchors = listed(anchors)
    pairs = _count_pairs(length)
    anchor = only(anchors)
    slot = ra.shift(anchor).named("slot")
    key = ra.last(_same(slot, anchor), rasp.tokens).named("key")
    earlier_copy = _same(anchor, anchor) & rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LT)
    return anchor_task(
        expr=key,
        description="The token last written after the anchor that the last token names",
        sampler=lambda rng, n: _ask(rng, rng.choice(anchors, (n, pairs)), keys),
        splits=residue_split(key.selector),
        rivals={"pointer": _after(ra.last(earlier_copy, rasp.indices).named("anchor_index"))},
        recipes={"standard": ra.Recipe(heads=2, optimizer="muon", rate=3e-3, decay=0.3, steps=2000)},
        anchors=anchors,
        keys=keys,
        length=length,
        example=(1, 55, 2, 31, 1, 78, 2, 90, 1),
    )


def classification(anchors: Sequence[int] = ANCHORS, keys: Keys = KEYS, length: int = 9) -> ra.Task:
    """`x1 a1 x2 a2 ... x` gives the anchor after the key that is nearest in value to the last."""
    anchors = listed(anchors)
    pairs = _count_pairs(length, anchors)
    if len(every(keys)) < 4 * pairs:
        raise ra.RaspAnchorError(f"A length of {length} needs at least {4 * pairs} keys. Widen the range.")
    key = ra.shift(only(every(keys))).named("key")
    # A trained head compares each key with its own query. RASP fetches that, and the underscore says so.
    question = ra.broadcast(only(every(keys)), where=rasp.indices == length - 1).named("_question")
    distance = rasp.SequenceMap(lambda a, b: abs(a - b), key, question).named("distance")
    everywhere = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.TRUE)
    answer = ra.least(everywhere, only(anchors), by=distance).named("class")

    def sample(rng: np.random.Generator, count: int) -> Any:
        tokens = np.empty((count, length), int)
        tokens[:, 1::2] = _distinct(rng, anchors, count, pairs)
        tied = np.ones(count, bool)
        while tied.any():  # draw the keys again wherever two are equally near
            tokens[tied, ::2] = rng.choice(every(keys), (tied.sum(), pairs + 1))
            distances = np.sort(abs(tokens[:, :-1:2] - tokens[:, -1:]), axis=1)
            tied = distances[:, 0] == distances[:, 1]
        return tokens

    return anchor_task(
        expr=answer,
        causal=False,  # every key has to see the question
        description="The anchor after the key that is nearest in value to the last token",
        sampler=sample,
        splits=residue_split(answer.selector, back=1),
        recipes={"standard": _CLASSIFIER},
        anchors=anchors,
        keys=keys,
        length=length,
        example=(25, 1, 48, 2, 70, 3, 93, 4, 66),
    )


def recitation(
    anchor: Sequence[int] = (3,), forward_share: float = 0.5, keys: Keys = KEYS, length: int = 9
) -> ra.Task:
    """`u 3 v ... u` gives v, and `u 3 v ... v` gives u. The anchor may have several tokens."""
    tokens = listed(anchor)
    if not all_different(tokens) or not 0 <= forward_share <= 1:
        raise ra.RaspAnchorError("Give an anchor of different tokens, and a forward_share of 0 to 1.")
    at_v = ra.shift(rasp.tokens == tokens[-1]).named("after_anchor")
    u = ra.shift(rasp.tokens, len(tokens) + 1).named("earlier_token")
    marked = rasp.Select(at_v, at_v, lambda key, _: bool(key))
    forward = rasp.Aggregate(marked & _same(u, rasp.tokens), rasp.tokens, NOTHING).named("forward")
    backward = rasp.Aggregate(marked & _same(rasp.tokens, rasp.tokens), u, NOTHING).named("backward")
    plant = ra.planted([every(keys), *tokens, every(keys)], fillers=every(keys), length=length - 1)

    def sample(rng: np.random.Generator, count: int) -> Any:
        story = plant(rng, count)
        place_of_u = (story == tokens[0]).argmax(axis=1) - 1
        place_of_v = place_of_u + len(tokens) + 1
        asked = np.where(rng.random(count) < forward_share, place_of_u, place_of_v)
        return np.column_stack([story, story[np.arange(count), asked]])

    return anchor_task(
        expr=rasp.SequenceMap(_first_found, forward, backward).named("partner"),
        description="The partner, across the anchor, of the last token",
        sampler=sample,
        splits=residue_split(marked) | anchor_split(tokens[-1:], keys),
        recipes={"standard": ra.Recipe(width=64, mlp_width=128, heads=2, rate=3e-3, steps=3000)},
        anchors=tokens,
        keys=keys,
        length=length,
        example=(41, 52, 3, 67, 25, 88, 30, 74, 52),
    )


def _first_found(forward: int, backward: int) -> int | None:
    if forward != NOTHING:
        return forward
    return None if backward == NOTHING else backward


CATALOGUE = {
    "reading-comprehension": reading_comprehension,
    "working-memory": working_memory,
    "classification": classification,
    "recitation": recitation,
}
