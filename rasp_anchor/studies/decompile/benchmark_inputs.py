"""Inputs for the checkpoints of the published decompiler (arXiv:2602.08857), drawn as they were in training.

A task with n symbols numbers them from 0. Then n is the start token and n + 1 the separator. The end token is
left off, since nothing was trained after it. There are two kinds of task:

- `start PROMPT separator RESPONSE`, whose answers are the top logits from the separator on.
- `start WORD`, for a formal language. The answer at every position is the set of tokens that may come next.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

Word = list[int]
LONGEST = 150  # symbols in a prompt or a word


def _size(rng: Generator, least: int = 1, step: int = 1, longest: int = LONGEST) -> int:
    return step * int(rng.integers(-(-least // step), longest // step + 1))


def _mixture(rng: Generator, size: int, first: int, second: int) -> Word:
    count = int(rng.integers(size + 1))
    return [(first, second)[int(place >= count)] for place in rng.permutation(size)]


def _rearranged(arrange: Callable[[Word], Word]) -> Callable[[Generator], tuple[Word, Word]]:
    def draw(rng: Generator) -> tuple[Word, Word]:
        symbols = rng.choice(150, _size(rng), replace=False).tolist()
        return symbols, arrange(symbols)

    return draw


def _decided_bits(rng: Generator, size: int) -> Word:
    while True:
        bits = _mixture(rng, size, 0, 1)
        if 2 * sum(bits) != size:
            return bits


def _three_majorities(rng: Generator) -> tuple[Word, Word]:
    size = _size(rng, longest=LONGEST // 3)
    streams = [_decided_bits(rng, size) for _ in range(3)]
    return np.array(streams).T.ravel().tolist(), [int(2 * sum(bits) > size) for bits in streams]


def _majority(rng: Generator) -> tuple[Word, Word]:
    size = _size(rng)
    while True:
        letters = rng.integers(26, size=size)
        second, first = np.sort(np.bincount(letters, minlength=26))[-2:]
        if first > second:
            return letters.tolist(), []


def _counting(rng: Generator) -> tuple[Word, Word]:
    size = _size(rng, 2)
    start = int(rng.integers(151 - size))
    return [start, start + size - 1], list(range(start, start + size))


def _new_bigrams(rng: Generator) -> tuple[Word, Word]:
    size = _size(rng)
    word = [int(rng.integers(16))]
    is_used = np.zeros((16, 16), bool)
    while len(word) < size:
        free = np.flatnonzero(~is_used[word[-1]])
        if len(word) >= 16:  # go to the symbols with most successors left, so as not to get stuck
            used = is_used[free].sum(axis=1)
            free = free[used == used.min()]
        word.append(int(rng.choice(free)))
        is_used[word[-2], word[-1]] = True
    return word, word


def _brackets(deepest: int) -> Callable[[Generator], Word]:
    def draw(rng: Generator) -> Word:
        size = _size(rng, 2, 2)
        word: Word = []
        depth = 0
        while len(word) + depth < size:
            opened = int(rng.integers(1, min(deepest - depth, (size - len(word) - depth) // 2) + 1))
            closed = int(rng.integers(1, depth + opened + 1))
            word += [0] * opened + [1] * closed
            depth += opened - closed
        return word + [1] * depth

    return draw


def _no_three_zeros(rng: Generator) -> Word:
    word: Word = []
    for _ in range(_size(rng)):
        word.append(1 if word[-2:] == [0, 0] else int(rng.integers(2)))
    return word


def _odd_ones_then_even_zeros(rng: Generator) -> Word:
    size = _size(rng)
    word: Word = []
    ones = 0  # in the latest run of them
    while len(word) < size:
        room = size - len(word)
        run = int(np.ceil(room * (1 - np.sqrt(rng.random()))))
        if rng.random() < 0.5 or (ones % 2 and room < 2):
            ones = run + (ones if word[-1:] == [1] else 0)
            word += [1] * run
        else:
            word += [0] * (max(2, run - run % 2) if ones % 2 else run)
    return word


def _even_counts(rng: Generator) -> Word:
    size = _size(rng, 2, 2)
    zeros = 2 * int(rng.integers(size // 2 + 1))
    return [int(place >= zeros) for place in rng.permutation(size)]


def _runs(symbols: Sequence[int], least: int) -> Callable[[Generator], Word]:
    def draw(rng: Generator) -> Word:
        spare = _size(rng, max(1, least * len(symbols))) - least * len(symbols)
        sizes: list[int] = []
        for _ in symbols[1:]:
            sizes.append(int(rng.integers(spare - sum(sizes) + 1)))
        lengths = least + rng.permutation([*sizes, spare - sum(sizes)])
        return list(map(int, np.repeat(symbols, lengths)))

    return draw


def _around_d(rng: Generator) -> Word:
    size = _size(rng)
    before = int(rng.integers(size))
    return [*_mixture(rng, before, 0, 1), 3, *_mixture(rng, size - 1 - before, 1, 2)]


def _zero_then_twos(rng: Generator) -> Word:
    size = _size(rng)
    before = int(rng.integers(size))
    return [*rng.integers(3, size=before).tolist(), 0, *[2] * (size - 1 - before)]


def _repeated(unit: Word) -> Callable[[Generator], Word]:
    return lambda rng: unit * _size(rng, longest=LONGEST // len(unit))


# By the start of a checkpoint's name: the number of symbols, and the sampler.
PROMPTS: dict[str, tuple[int, Callable[[Generator], tuple[Word, Word]]]] = {
    "unique_copy": (150, _rearranged(list)),
    "unique_reverse": (150, _rearranged(lambda symbols: symbols[::-1])),
    "sort": (150, _rearranged(sorted)),
    "count": (150, _counting),
    "unique_bigram_copy": (16, _new_bigrams),
    "majority": (26, _majority),
    "bin_majority": (2, lambda rng: (_decided_bits(rng, _size(rng)), [])),
    "bin_majority_interleave": (2, _three_majorities),
}
LANGUAGES: dict[str, tuple[int, Callable[[Generator], Word]]] = {
    "bce_D2": (2, _brackets(2)),
    "bce_D3": (2, _brackets(3)),
    "bce_D4": (2, _brackets(4)),
    "bce_tomita1": (2, _repeated([1])),
    "bce_tomita2": (2, _repeated([1, 0])),
    "bce_tomita3": (2, _odd_ones_then_even_zeros),
    "bce_tomita4": (2, _no_three_zeros),
    "bce_tomita5": (2, _even_counts),
    "bce_tomita7": (2, _runs([0, 1, 0, 1], 0)),
    "bce_aastar": (1, _repeated([0, 0])),
    "bce_aaaastar": (1, _repeated([0, 0, 0, 0])),
    "bce_ababstar": (2, _repeated([0, 1, 0, 1])),
    "bce_abcde": (5, _runs([0, 1, 2, 3, 4], 1)),
    "bce_ab_d_bc": (4, _around_d),
    "bce_012_0_2": (3, _zero_then_twos),
}


def draw(task: str, rng: Generator) -> Word:
    if task in LANGUAGES:
        start, word = LANGUAGES[task]
        return [start, *word(rng)]
    start, pair = PROMPTS[task]
    prompt, response = pair(rng)
    return [start, *prompt, start + 1, *response]
