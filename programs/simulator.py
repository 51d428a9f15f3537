"""The universal attention simulator: one program a shape, which takes a layer's matrices as tokens."""

from collections.abc import Sequence

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra

from . import matrices
from .matrices import Matrix


def attention(n: int = 3, d: int = 3, d_v: int = 3, heads: int = 1, decimals: int = 2) -> ra.Program:
    """softmax(X A Xᵀ) X V. The input is X, each head's A, and each head's V; heads come out side by side.

    Args:
        n: the rows of X, which are the simulated layer's positions.
        d: the columns of X.
        d_v: the columns of each V.
        heads: how many heads are simulated.
        decimals: the entries are the numbers from -1 to 1 with this many decimals.
    """
    _check_sizes(n=n, d=d, d_v=d_v, heads=heads)
    x, a, v = given = matrices.from_tokens((n, d), (heads, d, d), (heads, d, d_v))
    queries = matrices.product(x, a)
    scores = matrices.product(queries, x, transpose_b=True)
    pattern = matrices.softmax(scores)
    values = matrices.product(x, v)
    output = matrices.product(pattern, values)
    if heads > 1:
        output = matrices.gather(output.sop, output.places.swapaxes(0, 1))
    description = "Simulates softmax(X A Xᵀ) X V, with X, A and V as tokens"
    return _program(output, given, heads * n * max(n, d, d_v), decimals, description)


def linear_attention(n: int = 3, d: int = 3, d_v: int = 3, decimals: int = 2) -> ra.Program:
    """φ(Q) φ(K)ᵀ, normalised by rows, times V, where φ(x) = elu(x) + 1. The input is Q, K and V.

    Q and K are `n` x `d`, and V is `n` x `d_v`. Entries lie from -1 to 1, with `decimals` decimals.
    """
    _check_sizes(n=n, d=d, d_v=d_v)
    q, k, v = given = matrices.from_tokens((n, d), (n, d), (n, d_v))
    feature = rasp.numerical(rasp.Map(lambda x: x + 1 if x > 0 else float(np.exp(x)), rasp.tokens))
    scores = matrices.product(Matrix(feature, q.places), Matrix(feature, k.places), transpose_b=True)
    least_row_sum = n * d / np.exp(2) * 0.99  # a row sums n * d products, and each feature is at least 1/e
    pattern = matrices.normalise_rows(scores, least=least_row_sum)
    output = matrices.product(pattern, v)
    return _program(output, given, n * n, decimals, "Simulates linear attention, with Q, K and V as tokens")


def linformer(n: int = 3, d: int = 3, d_v: int = 3, k: int = 2, decimals: int = 2) -> ra.Program:
    """softmax(Q (E K)ᵀ) (F V), where E and F shorten the sequence to k. The input is Q, K, V, E and F.

    Q and K are `n` x `d`, V is `n` x `d_v`, and E and F are `k` x `n`. Entries are as in `attention`.
    """
    _check_sizes(n=n, d=d, d_v=d_v, k=k)
    given = matrices.from_tokens((n, d), (n, d), (n, d_v), (k, n), (k, n))
    queries, keys, values, key_projection, value_projection = given
    short_keys = matrices.product(key_projection, keys)
    pattern = matrices.softmax(matrices.product(queries, short_keys, transpose_b=True))
    short_values = matrices.product(value_projection, values)
    output = matrices.product(pattern, short_values)
    description = "Simulates Linformer attention, with Q, K, V, E and F as tokens"
    return _program(output, given, k * max(d, d_v), decimals, description)


def match2(modulus: int = 19, largest: int = 99, length: int = 8) -> ra.Program:
    """The Match2 task on up to `length` numbers from 0 to `largest`, with sums taken modulo `modulus`."""
    _check_sizes(modulus=modulus, largest=largest, length=length)
    return ra.Program(
        expr=matrices.match2(rasp.tokens, modulus),
        vocab=range(largest + 1),
        max_len=length,
        description=f"1 where another token adds to this one to give 0 modulo {modulus}",
        example=[token % (largest + 1) for token in (63, 70, 77, 94, 67, 39)][:length],
    )


def _program(
    output: Matrix, given: Sequence[Matrix], largest: int, decimals: int, description: str
) -> ra.Program:
    """Zeros pad the input to the size of the largest matrix on the way."""
    if decimals not in (1, 2, 3, 4):
        raise ra.RaspAnchorError(f"decimals is {decimals!r}. Give 1 to 4.")
    entries_given = sum(matrix.places.size for matrix in given)
    length = max(largest, entries_given)
    steps = 10**decimals
    return ra.Program(
        expr=output.sop,
        vocab=[step / steps for step in range(-steps, steps + 1)],
        max_len=length,
        layout="compact",
        description=description,
        example=[(7 * place % 19 - 9) / 10 for place in range(length)],
    )


def _check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if type(size) is not int or size < 1:
            raise ra.RaspAnchorError(f"{name} is {size!r}. Give a positive whole number.")


CATALOGUE = {
    "attention": attention,
    "linear-attention": linear_attention,
    "linformer": linformer,
    "match2": match2,
}
