"""Small tasks that several algorithms solve, each algorithm written in two equivalent ways."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.language.blocks import broadcast, shift
from rasp_anchor.language.origin import Expr
from rasp_anchor.tasks.samplers import Sampler, planted
from rasp_anchor.tasks.task import Task

TOKENS, INDICES = rasp.tokens, rasp.indices
MARKER = 0
FILLERS = range(1, 13)
SLOTS = range(13, 18)


@dataclass(frozen=True)
class Spelling:
    """Blocks that move a value as it is, or under another name. A judge must see no difference."""

    relabels: bool

    def shift(self, sop: Expr, steps: int, name: str) -> Expr:
        return self._moved(lambda values: shift(values, steps), sop, name)

    def broadcast(self, sop: Expr, where: Expr, name: str) -> Expr:
        return self._moved(lambda values: broadcast(values, where), sop, name)

    def fetch(self, sop: Expr, keys: Expr, queries: Expr, name: str) -> Expr:
        """The value at the position whose key equals this position's query."""
        same = rasp.Select(keys, queries, lambda key, query: key is not None and key == query)
        return self._moved(lambda values: rasp.Aggregate(same, values), sop, name)

    def count(self, flag: Expr, name: str) -> Expr:
        """How often `flag` has been true, or else the same worked out from how often it has not."""
        counted = rasp.Select(flag, flag, lambda key, _: bool(key) != self.relabels)
        count = rasp.SelectorWidth(counted).named(name)
        return rasp.SequenceMap(lambda i, others: i + 1 - others, INDICES, count) if self.relabels else count

    def _moved(self, move: Callable[[Expr], Expr], sop: Expr, name: str) -> Expr:
        if not self.relabels:
            return move(sop).named(name)
        boxed = move(rasp.Map(lambda value: ("boxed", value), sop)).named(name)
        return rasp.Map(lambda box: box[1], boxed)


Algorithm = Callable[[Spelling], Expr]


@dataclass(frozen=True)
class Family:
    """The algorithms give the same labels on the sampler's inputs."""

    name: str
    algorithms: Mapping[str, Algorithm]
    vocab: range
    length: int
    sampler: Sampler
    every_position: bool = False
    same_heads: bool = False  # the algorithms differ only in what their MLPs compute

    def task(self, algorithm: str, *, relabelled: bool = False, rivals: tuple[str, ...] = ()) -> Task:
        return Task(
            name=algorithm,
            expr=self.algorithms[algorithm](Spelling(relabelled)),
            rivals={rival: self.algorithms[rival](Spelling(False)) for rival in rivals},
            vocab=self.vocab,
            max_len=self.length,
            causal=True,
            sampler=self.sampler,
            every_position=self.every_position,
        )


def _uniform(tokens: int, length: int) -> Sampler:
    return lambda rng, count: rng.integers(tokens, size=(count, length))


def _beside(s: Spelling, place: Expr, distance: int) -> Expr:
    return s.fetch(TOKENS, INDICES, place + distance, "key")


def _by_pointer(s: Spelling, distance: int) -> Expr:
    return _beside(s, s.broadcast(INDICES, TOKENS == MARKER, "marker_index"), distance)


def _by_mark(s: Spelling) -> Expr:
    return s.broadcast(TOKENS, s.shift(TOKENS == MARKER, 2, "is_key"), "key")


def _by_carrying(s: Spelling) -> Expr:
    return s.broadcast(s.shift(TOKENS, 1, "previous"), TOKENS == MARKER, "key")


def _by_induction(s: Spelling) -> Expr:
    return s.fetch(TOKENS, s.shift(TOKENS, 1, "previous"), TOKENS, "next")


def _repeated(rng: np.random.Generator, count: int) -> Any:
    """Five different tokens, and then the first two again."""
    first = rng.permuted(np.tile(FILLERS, (count, 1)), axis=1)[:, :5]
    return np.hstack([first, first[:, :2]])


def _slot(sop: Expr) -> Expr:
    return rasp.Map(lambda token: token if token in SLOTS else None, sop)


def _recall_by_match(s: Spelling) -> Expr:
    return s.fetch(TOKENS, s.shift(_slot(TOKENS), 1, "slot"), _slot(TOKENS), "key")


def _recall_by_pointer(s: Spelling) -> Expr:
    written = rasp.SequenceMap(lambda token, index: token if index < 6 else None, TOKENS, INDICES)
    return _beside(s, s.fetch(INDICES, written, _slot(TOKENS), "slot_index"), 1)


def _table_and_question(rng: np.random.Generator, count: int) -> Any:
    tokens = rng.choice(FILLERS, (count, 7))
    tokens[:, 0:6:2] = rng.permuted(np.tile(SLOTS, (count, 1)), axis=1)[:, :3]
    tokens[:, 6] = tokens[np.arange(count), 2 * rng.integers(3, size=count)]
    return tokens


def _plus(first: Expr, second: Expr, modulus: int) -> Expr:
    return rasp.SequenceMap(lambda a, b: (a + b) % modulus, first, second)


def _sum_of_three(s: Spelling, last: int) -> Expr:
    """The three tokens before this one, added up. The one that is `last` places back is added last."""
    terms = {back: s.shift(TOKENS, back, f"back_{back}") for back in (1, 2, 3)}
    last_term = terms.pop(last)
    first, second = terms.values()
    return _plus(_plus(first, second, 4).named(f"all_but_{last}"), last_term, 4)


def _depth_by_count(s: Spelling) -> Expr:
    return rasp.SequenceMap(lambda opens, i: 2 * opens - (i + 1), s.count(TOKENS == 1, "opens"), INDICES)


def _depth_by_shifted_count(s: Spelling) -> Expr:
    earlier = s.count(s.shift(TOKENS == 1, 1, "follows_open"), "earlier_opens")
    return rasp.SequenceMap(lambda opens, i: 2 * opens - (i + 1), earlier + TOKENS, INDICES)


def _window_by_doubling(s: Spelling) -> Expr:
    two = _plus(s.shift(TOKENS, 1, "back_1"), TOKENS, 3)
    return _plus(s.shift(two, 2, "earlier_two"), two, 3)


def _window_at_once(s: Spelling) -> Expr:
    total = TOKENS
    for back in (1, 2, 3):
        total = _plus(total, s.shift(TOKENS, back, f"back_{back}"), 3)
    return total


def _in_hops(s: Spelling, *hops: int) -> Expr:
    moved = TOKENS
    for number, hop in enumerate(hops, 1):
        moved = s.shift(moved, hop, f"hop_{number}")
    return moved


def _at_a_named_place(s: Spelling, moves: int) -> Expr:
    """The token one place after that which this token names, once the tokens have been moved on."""
    moved = s.shift(TOKENS, moves, "moved") if moves else TOKENS
    return s.fetch(moved, INDICES, TOKENS + (1 + moves), "key")


def _fetch_then_shift(s: Spelling) -> Expr:
    return s.shift(s.fetch(TOKENS, INDICES, TOKENS, "fetched"), 1, "key")


def _shift_then_fetch(s: Spelling) -> Expr:
    return s.fetch(TOKENS, INDICES, s.shift(TOKENS, 1, "asked"), "key")


def _naming_a_place(length: int, at: int) -> Sampler:
    """Random tokens, of which the one `at` this position is one of the first four positions."""

    def sampler(rng: np.random.Generator, count: int) -> Any:
        tokens = rng.integers(10, size=(count, length))
        tokens[:, at] = rng.integers(4, size=count)
        return tokens

    return sampler


FAMILIES = (
    Family(
        "two after a marker",
        {"mark": _by_mark, "pointer": lambda s: _by_pointer(s, 2)},
        range(13),
        8,
        planted([MARKER, FILLERS, FILLERS], fillers=FILLERS, length=8),
    ),
    Family(
        "before a marker",
        {"carry": _by_carrying, "pointer": lambda s: _by_pointer(s, -1)},
        range(13),
        7,
        planted([FILLERS, MARKER], fillers=FILLERS, length=7),
    ),
    Family(
        "repeat",
        {"induction": _by_induction, "by-place": lambda s: s.shift(TOKENS, 4, "next")},
        range(13),
        7,
        _repeated,
    ),
    Family(
        "recall",
        {"match": _recall_by_match, "pointer": _recall_by_pointer},
        range(18),
        7,
        _table_and_question,
    ),
    Family(
        "sum of three",
        {"nearest-last": lambda s: _sum_of_three(s, 1), "furthest-last": lambda s: _sum_of_three(s, 3)},
        range(4),
        6,
        _uniform(4, 6),
        same_heads=True,
    ),
    Family(
        "bracket depth",
        {"count": _depth_by_count, "shift-then-count": _depth_by_shifted_count},
        range(2),
        8,
        _uniform(2, 8),
        every_position=True,
    ),
    Family(
        "sum of a window",
        {"doubling": _window_by_doubling, "at-once": _window_at_once},
        range(3),
        6,
        _uniform(3, 6),
    ),
    Family(
        "three back",
        {
            "one-hop": lambda s: _in_hops(s, 3),
            "short-then-long": lambda s: _in_hops(s, 1, 2),
            "long-then-short": lambda s: _in_hops(s, 2, 1),
        },
        range(8),
        6,
        _uniform(8, 6),
    ),
    Family(
        "after a named place",
        {"direct": lambda s: _at_a_named_place(s, 0), "shift-first": lambda s: _at_a_named_place(s, 1)},
        range(10),
        7,
        _naming_a_place(7, at=6),
    ),
    Family(
        "a place named earlier",
        {"fetch-then-shift": _fetch_then_shift, "shift-then-fetch": _shift_then_fetch},
        range(10),
        6,
        _naming_a_place(6, at=4),
    ),
)
