"""Random programs of one to three heads, for the round trip. Every head feeds the output."""

from collections.abc import Callable

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.language.blocks import shift
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.picks import first, greatest, last, least
from rasp_anchor.tasks.program import Program

TOKENS = 6
LENGTHS = range(5, 9)
_OF_ONE: list[Callable[[int], int]] = [lambda x: x + 5, lambda x: x % 3, lambda x: x // 2, lambda x: x > 2]
_OF_TWO: list[Callable[[int, int], int]] = [
    lambda a, b: a + b,
    lambda a, b: (a + b) % TOKENS,
    lambda a, b: abs(a - b),
    lambda a, b: max(a, b),
    lambda a, b: a == b,
    lambda a, b: a > b,
]
_PICKS: list[Callable[..., Expr]] = [first, last, least, greatest]
_RELATIONS = [rasp.Comparison.EQ, rasp.Comparison.EQ, rasp.Comparison.LT, rasp.Comparison.GT]


def random_program(rng: np.random.Generator) -> tuple[Program, int]:
    """A program, and how many heads it has."""
    heads = int(rng.integers(1, 4))
    value = _head(rng, rasp.tokens)
    for _ in range(heads - 1):
        if rng.random() < 0.3:  # side by side
            value = rasp.SequenceMap(_OF_TWO[rng.integers(len(_OF_TWO))], value, _head(rng, rasp.tokens))
        else:
            value = _head(rng, _perhaps_mapped(rng, value))
    causal = bool(rng.integers(2))
    return Program(
        expr=_perhaps_mapped(rng, value), vocab=range(TOKENS), max_len=LENGTHS[-1], causal=causal
    ), heads


def random_inputs(rng: np.random.Generator, count: int) -> list[list[int]]:
    return [rng.integers(TOKENS, size=length).tolist() for length in rng.choice(LENGTHS, count).tolist()]


def _perhaps_mapped(rng: np.random.Generator, value: Expr) -> Expr:
    way = rng.random()
    if way < 0.2:
        return rasp.Map(_OF_ONE[rng.integers(len(_OF_ONE))], value)
    if way < 0.5:
        return rasp.SequenceMap(_OF_TWO[rng.integers(len(_OF_TWO))], value, rasp.tokens)
    return value


def _head(rng: np.random.Generator, operand: Expr) -> Expr:
    """A shift, a count or a pick. `operand` is its keys, its queries or its values."""
    kind = rng.integers(6)
    if kind < 2:
        return shift(operand, int(rng.integers(1, 3)), default=0)
    if kind == 2:
        marked = int(rng.integers(2))
        return rasp.SelectorWidth(rasp.Select(operand, operand, lambda key, _: key % 5 == marked))
    keys, queries, values = (operand if role == 0 else rasp.tokens for role in rng.permutation(3))
    relation = _RELATIONS[rng.integers(len(_RELATIONS))]
    if kind == 3:
        return rasp.SelectorWidth(rasp.Select(operand, queries, relation))
    if relation is rasp.Comparison.EQ and values is keys:  # that would only give back the query
        values = rasp.indices
    return _PICKS[rng.integers(len(_PICKS))](rasp.Select(keys, queries, relation), values, default=0)
