"""Whether tasks that name no recipe are learned with no tuning, and at what cost.

Run `python tests/benchmarks/ladder.py [TASK ...]` on one core. The ladder was tuned on `TUNED_ON`, and the
default is the twelve tasks of `NEW`. None is in the catalogue.
"""

import operator
import sys
import time
from functools import reduce

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra

tokens = rasp.tokens
indices = rasp.indices
LEARNED = 0.95


def equal(keys, queries):
    return rasp.Select(keys, queries, rasp.Comparison.EQ)


def flagged(flag):
    return rasp.Select(flag, flag, lambda key, _: bool(key))


def at(index):
    return ra.broadcast(tokens, where=indices == index, default=0)


def combined(function, *sops):
    return reduce(lambda left, right: rasp.SequenceMap(function, left, right), sops)


def modulo(sop, modulus):
    return rasp.Map(lambda value: value % modulus, sop)


def task(expr, vocab, length, sampler=None, causal=True, **settings):
    sampler = sampler or ra.planted(fillers=list(vocab), length=length)
    return ra.Task(expr=expr, vocab=list(vocab), max_len=length, causal=causal, sampler=sampler, **settings)


def row_by_row(draw):
    return lambda rng, n: [draw(rng) for _ in range(n)]


def of_two_residues(function, modulus):
    def sampler(rng, n):
        return np.column_stack([rng.integers(modulus, size=(n, 2)), np.full(n, modulus)])

    expr = combined(lambda a, b: function(a, b) % modulus, at(0), at(1))
    return task(expr, range(modulus + 1), 3, sampler)


def two_hop():
    """Two chains a b, b c in any order, and then an a. The answer is its c."""

    def sampler(rng, n):
        names = rng.permuted(np.tile(np.arange(16), (n, 1)), axis=1)
        links = names[:, [[0, 1], [1, 2], [3, 4], [4, 5]]]
        order = rng.permuted(np.tile(np.arange(4), (n, 1)), axis=1)
        return np.column_stack([links[np.arange(n)[:, None], order].reshape(n, 8), names[:, 0]])

    source = ra.where(modulo(indices, 2) == 1, ra.shift(tokens, default=-1), tokens * 0 - 1)
    middle = ra.last(equal(source, tokens), tokens, default=-2)
    return task(ra.last(equal(source, middle), tokens, default=-2), range(16), 9, sampler)


def second_anchor():
    is_anchor = tokens == 3
    marked = ra.shift(is_anchor & (ra.count(is_anchor) == 2), 2)
    keys = range(20, 60)
    sampler = ra.planted([3], [3, keys, keys], fillers=keys, length=9)
    return task(ra.broadcast(tokens, where=marked), [3, *keys], 9, sampler)


TUNED_ON = {
    "count of equal tokens": lambda: task(ra.histogram(tokens), range(6), 12),
    "sum modulo 23": lambda: of_two_residues(operator.add, 23),
    "product modulo 17": lambda: of_two_residues(operator.mul, 17),
    "two-hop lookup": two_hop,
    "after the second anchor": second_anchor,
    "parity of 12 bits": lambda: task(modulo(ra.count(tokens == 1), 2), range(2), 12),
}


def associative_recall():
    def sampler(rng, n):
        keys = rng.permuted(np.tile(np.arange(20), (n, 1)), axis=1)[:, :8]
        pairs = np.stack([keys, rng.integers(20, 40, size=(n, 8))], axis=2).reshape(n, 16)
        return np.column_stack([pairs, keys[np.arange(n), rng.integers(8, size=n)]])

    return task(ra.last(equal(ra.shift(tokens, default=-1), tokens), tokens), range(40), 17, sampler)


def balanced_brackets():
    def draw(rng):
        word = rng.permutation([0, 1] * 8)
        if rng.random() < 0.5:  # start after the lowest point, which balances it
            word = np.roll(word, -1 - int(np.cumsum(1 - 2 * word).argmin()))
        elif rng.random() < 0.3:
            word[rng.integers(16)] ^= 1
        return word.tolist()

    depth = combined(lambda opened, index: 2 * opened - index - 1, ra.count(tokens == 0), indices)
    return task((ra.count(depth < 0) == 0) & (depth == 0), range(2), 16, row_by_row(draw))


def flip_flop():
    """Pairs of an instruction and a bit: 2 writes, 3 is ignored. The last token, 4, reads."""

    def sampler(rng, n):
        instructions = np.where(rng.random((n, 12)) < 0.2, 2, 3)
        instructions[:, 0] = 2
        pairs = np.stack([instructions, rng.integers(2, size=(n, 12))], axis=2).reshape(n, 24)
        return np.column_stack([pairs, np.full(n, 4)])

    return task(ra.last(flagged(ra.shift(tokens == 2)), tokens), range(5), 25, sampler)


def selective_copy():
    """Four tokens lie among blanks, 0. Each of the four last positions, 9, gives the next of them."""

    def sampler(rng, n):
        padded = np.column_stack([rng.integers(1, 9, size=(n, 4)), np.zeros((n, 8), int)])
        return np.column_stack([rng.permuted(padded, axis=1), np.full((n, 4), 9)])

    is_data = (tokens > 0) & (tokens < 9)
    wanted = equal(ra.count(is_data), indices - 11) & flagged(is_data)
    return task(ra.first(wanted, tokens), range(10), 16, sampler, scored=indices >= 12)


def sorting():
    unique = combined(lambda token, index: 8 * token + index, tokens, indices)
    rank = rasp.SelectorWidth(rasp.Select(unique, unique, rasp.Comparison.LT))
    return task(ra.first(equal(rank, indices), tokens), range(10), 8, causal=False, scored=indices >= 0)


def pointer_value():
    """The first digit points at one of the other ten. The answer is that and its neighbour, modulo 10."""
    pointed = ra.first(equal(indices, at(0) + 1), tokens, default=0)
    following = ra.first(equal(indices, modulo(at(0) + 1, 10) + 1), tokens, default=0)
    return task(combined(lambda a, b: (a + b) % 10, pointed, following), range(10), 11)


def majority():
    def draw(rng):
        while True:
            word = rng.integers(5, size=15)
            second, first = np.sort(np.bincount(word, minlength=2))[-2:]
            if first > second:
                return word.tolist()

    return task(ra.commonest(tokens), range(5), 15, row_by_row(draw))


def cycle_navigation():
    place = combined(lambda ahead, back: (ahead - back) % 5, ra.count(tokens == 1), ra.count(tokens == 2))
    return task(place, range(3), 12)


def palindrome():
    def sampler(rng, n):
        half = rng.integers(6, size=(n, 5))
        words = np.column_stack([half, half[:, ::-1]])
        spoilt = np.flatnonzero(rng.random(n) < 0.5)
        places = rng.integers(10, size=len(spoilt))
        words[spoilt, places] = (words[spoilt, places] + rng.integers(1, 6, size=len(spoilt))) % 6
        return words

    mirrored = ra.first(equal(indices, 9 - indices), tokens)
    differs = combined(operator.ne, tokens, mirrored)
    return task(ra.count(differs) == 0, range(6), 10, sampler, causal=False)


NEW = {
    "associative recall": associative_recall,
    "balanced brackets": balanced_brackets,
    "flip-flop": flip_flop,
    "selective copy": selective_copy,
    "sorting": sorting,
    "pointer value": pointer_value,
    "majority": majority,
    "cycle navigation": cycle_navigation,
    "palindrome": palindrome,
    "sparse parity": lambda: task(combined(operator.xor, at(2), at(7), at(11), at(16)), range(2), 20),
    "distinct tokens": lambda: task(ra.count(ra.histogram(tokens) == 1), range(12), 12),
    "difference modulo 31": lambda: of_two_residues(operator.sub, 31),
}


def main(names):
    learned = 0
    for name in names:
        began = time.process_time()
        run = ra.train((NEW | TUNED_ON)[name]())
        seconds = time.process_time() - began
        learned += run.test_accuracy >= LEARNED
        tried = "; ".join(f"{each.recipe} {each.validation_accuracy:.1%}" for each in run.tried)
        outcome = "learned" if run.test_accuracy >= LEARNED else run.trend
        print(f"{name}: {run.test_accuracy:.1%}, {outcome}, {seconds:.0f} CPU s. {tried}", flush=True)
    print(f"{learned} of {len(names)} learned")


if __name__ == "__main__":
    main(sys.argv[1:] or list(NEW))
