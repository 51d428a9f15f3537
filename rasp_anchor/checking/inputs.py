"""Inputs that are likely to show a fault. They are arrays of indices into the vocabulary."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rasp_anchor.language.evaluate import variable_codes
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Floats, Ints, Value

_ROUNDS = 4  # of breeding from the inputs that gave some variable a rare value
_MOST_LENGTHS = 24
_PAIRS_AT_ONCE = 1 << 22  # of queries and keys, in one round


def every_input(tokens: int, length: int) -> Ints:
    """All inputs of one length: the numbers below `tokens ** length`, written in base `tokens`."""
    places = tokens ** np.arange(length - 1, -1, -1)
    return np.arange(tokens**length)[:, None] // places % tokens


def sampled_inputs(
    expr: Expr, vocab: Sequence[Value], lengths: range, count: int, *, causal: bool, rng: np.random.Generator
) -> Iterator[Ints]:
    """About `count` inputs, shortest first. Half have the greatest length; the others are cut from those."""
    longest = lengths[-1]
    wanted = count if len(lengths) == 1 else (count + 1) // 2
    pool = _varied(len(vocab), longest, max(1, wanted // 2), rng)
    brood = max(1, wanted // 2 // _ROUNDS)
    most_judged = max(2, _PAIRS_AT_ONCE // longest**2)
    for _ in range(_ROUNDS):
        judged = rng.permutation(pool)[:most_judged]
        chances = _rarity(variable_codes(expr, vocab, judged, causal=causal), judged.shape)
        # Each child has two parents, each drawn along with a position where it holds something rare.
        drawn = rng.choice(judged.size, (2, brood), p=chances.ravel())
        rows, rare_positions = np.divmod(drawn, longest)
        pool = np.concatenate([pool, _bred(judged[rows], rare_positions, len(vocab), rng)])
    shorter = np.array(lengths[:-1])
    if len(shorter) > _MOST_LENGTHS:
        spread = np.geomspace(shorter[0], shorter[-1] - 1, _MOST_LENGTHS - 1).round().astype(int)
        shorter = np.unique([*spread, shorter[-1]])
    for length in shorter.tolist():
        rows = rng.choice(pool, max(1, count // 2 // len(shorter)))
        starts = rng.integers(longest - length + 1, size=(len(rows), 1))
        yield np.take_along_axis(rows, starts + np.arange(length), axis=1)
    yield pool


def _varied(tokens: int, length: int, count: int, rng: np.random.Generator) -> Ints:
    """In equal shares: no token twice; any tokens; two or three kinds; sorted; one kind but for a few."""
    share = math.ceil(count / 5)
    shape = share, length

    covering_rows = max(share, math.ceil(tokens / length))  # enough for every token to occur
    covering_size = covering_rows * length
    shuffles = [rng.permutation(tokens) for _ in range(math.ceil(covering_size / tokens))]
    without_repeats = np.concatenate(shuffles)[:covering_size].reshape(covering_rows, length)

    kinds = rng.integers(tokens, size=(share, 3))
    kinds_in_use = rng.integers(2, 4, (share, 1))
    few_kinds = np.take_along_axis(kinds, rng.integers(kinds_in_use, size=shape), axis=1)

    ordered = np.sort(rng.integers(tokens, size=shape), axis=1)
    ordered[::2] = ordered[::2, ::-1]  # half of them fall

    # The first two rows are the first and the last token alone, which often give extreme sums.
    repeated = np.resize([0, tokens - 1, *rng.permutation(tokens)], share)[:, None]
    draws = rng.random(shape)
    expected_exceptions = rng.random((share, 1)) * 3
    expected_exceptions[:2] = 0
    is_exception = draws < expected_exceptions / length

    uniform = rng.integers(tokens, size=shape)
    nearly_constant = np.where(is_exception, rng.integers(tokens, size=shape), repeated)
    return np.concatenate([without_repeats, uniform, few_kinds, ordered, nearly_constant])


def _rarity(variables: list[Ints], shape: tuple[int, ...]) -> Floats:
    """A probability for each position of each input. Within a variable, every value has the same total."""
    chances = np.full(shape, 1 / np.prod(shape))
    for codes in variables:
        counts = np.bincount(codes.ravel())
        distinct_values = np.count_nonzero(counts)
        chances += 1 / (counts.take(codes.T) * distinct_values)
    chances /= chances.sum()
    return chances


def _bred(parents: Ints, rare: Ints, tokens: int, rng: np.random.Generator) -> Ints:
    """Splice pairs of inputs so that their `rare` positions lie close. Then change a token in half."""
    _, count, length = parents.shape
    cuts = np.where(rng.random(count) < 0.5, rare[0], rng.integers(length, size=count))
    # Rotate the parents, so that the first's rare position is at the cut and the second's soon after it.
    turns = rare - [cuts, cuts + rng.geometric(0.4, count)]
    rotated_positions = (np.arange(length) + turns[..., None]) % length
    first, second = np.take_along_axis(parents, rotated_positions, axis=2)
    children: Ints = np.where(np.arange(length) <= cuts[:, None], first, second)

    # The changed token is a copy of another in the same input, or any token.
    rows = np.arange(0, count, 2)
    source, target = rng.integers(length, size=(2, len(rows)))
    new = rng.integers(tokens, size=len(rows))
    is_copy = rng.random(len(rows)) < 0.5
    children[rows, target] = np.where(is_copy, children[rows, source], new)
    return children
