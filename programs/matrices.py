"""Matrix operations as RASP building blocks. A matrix is a numerical S-op with one entry a position.

Every block takes stacks of matrices too, as NumPy does. A result fills the positions from 0, row by row, and
then repeats, so the input must be at least as long as the largest matrix.

Examples:
    >>> from rasp_anchor.programs import matrices
    >>> a, b = matrices.from_tokens((1, 2), (2, 1))
    >>> both = matrices.product(a, b)
    >>> model = ra.compile(both.sop, vocab=range(5), max_len=4, layout="compact")
    >>> both.read(model.run([1, 2, 3, 4])).round(2).tolist()
    [[11.0]]

Note:
    Only `from_tokens`, `transpose` and `match2` are exact. The other blocks are made of `ra.approx`, so
    their models have an `error_bound`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tracr.rasp import rasp

import rasp_anchor as ra

Places = NDArray[np.intp]


@dataclass(frozen=True)
class Matrix:
    """A matrix, or a stack of them, inside a RASP program.

    Attributes:
        sop: the numerical S-op that holds the entries. Pass it to `ra.compile`.
        places: an array of the matrix's shape, with the position of each entry.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> [matrix] = matrices.from_tokens((2, 2))
        >>> matrix.read([1, 2, 3, 4]).tolist()
        [[1.0, 2.0], [3.0, 4.0]]
    """

    sop: Any
    places: Places

    def read(self, outputs: Sequence[float]) -> NDArray[np.float64]:
        """The matrix as an array, from the `outputs` that a model of `sop` gives on one input."""
        return np.array(outputs, np.float64)[self.places]


def from_tokens(*shapes: Sequence[int]) -> list[Matrix]:
    """Matrices that are given as the input, one after another and each row by row.

    Args:
        shapes: the shape of each matrix, such as `(3, 3)`.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> a, b = matrices.from_tokens((1, 2), (2, 1))
        >>> a.places.tolist(), b.places.tolist()
        ([[0, 1]], [[2], [3]])
    """
    given = []
    start = 0
    for shape in shapes:
        places = start + _in_order(shape)
        given.append(Matrix(rasp.tokens, places))
        start += places.size
    return given


def gather(sop: Any, places: Places) -> Matrix:
    """One head that lays some entries out in order, from position 0.

    Args:
        sop: an S-op of numbers.
        places: for each entry of the result, the position of `sop` to take it from. -1 gives 0.
    """
    sources = places.ravel().tolist()
    fetch = rasp.Select(rasp.indices, rasp.indices, lambda key, query: key == sources[query % len(sources)])
    return Matrix(rasp.numerical(rasp.Aggregate(fetch, sop, default=0)), _in_order(places.shape))


def transpose(matrix: Matrix) -> Matrix:
    """`matrix` with its last two axes swapped. It takes one head, and is exact.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> result = matrices.transpose(*matrices.from_tokens((2, 2)))
        >>> model = ra.compile(result.sop, vocab=range(5), max_len=4, layout="compact")
        >>> (result.read(model.run([1, 2, 3, 4])).round(2) + 0).tolist()
        [[1.0, 3.0], [2.0, 4.0]]
    """
    return gather(matrix.sop, matrix.places.swapaxes(-1, -2))


def product(a: Matrix, b: Matrix, *, transpose_b: bool = False) -> Matrix:
    """The matrix product. For each inner index, two heads bring a pair of factors to their entry's place.

    Args:
        a: the left factor.
        b: the right factor.
        transpose_b: whether to multiply by the transpose of `b`, which costs nothing more.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> result = matrices.product(*matrices.from_tokens((1, 2), (2, 1)))
        >>> model = ra.compile(result.sop, vocab=range(5), max_len=4, layout="compact")
        >>> (result.read(model.run([1, 2, 3, 4])).round(2) + 0).tolist()
        [[11.0]]
    """
    b_by_column = b.places if transpose_b else b.places.swapaxes(-1, -2)
    inner_size = a.places.shape[-1]
    if inner_size != b_by_column.shape[-1]:
        raise ra.RaspAnchorError(
            f"Cannot multiply {inner_size} columns by {b_by_column.shape[-1]} rows. Check the shapes."
        )
    # Both are [..., row, column, inner index].
    left_places, right_places = np.broadcast_arrays(a.places[..., :, None, :], b_by_column[..., None, :, :])
    terms = []
    for inner in range(inner_size):
        left = gather(a.sop, left_places[..., inner])
        right = gather(b.sop, right_places[..., inner])
        terms.append(ra.approx.product(left.sop, right.sop))
    return Matrix(reduce(_plus, terms), _in_order(left_places.shape[:-1]))


def relu(matrix: Matrix) -> Matrix:
    """`matrix` with its negative entries set to 0.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> result = matrices.relu(*matrices.from_tokens((1, 2)))
        >>> model = ra.compile(result.sop, vocab=[-1, 2], max_len=2, layout="compact")
        >>> (result.read(model.run([-1, 2])).round(2) + 0).tolist()
        [[0.0, 2.0]]
    """
    return Matrix(ra.approx.maximum(matrix.sop, 0), matrix.places)


def max_min(matrix: Matrix) -> Matrix:
    """The MaxMin activation: each pair of neighbours in a row of `matrix`, with the larger first.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> result = matrices.max_min(*matrices.from_tokens((1, 4)))
        >>> model = ra.compile(result.sop, vocab=range(5), max_len=4, layout="compact")
        >>> (result.read(model.run([1, 2, 4, 3])).round(2) + 0).tolist()
        [[2.0, 1.0, 4.0, 3.0]]
    """
    if matrix.places.shape[-1] % 2:
        raise ra.RaspAnchorError(
            f"MaxMin sorts pairs, and a row has {matrix.places.shape[-1]} entries. Pad it."
        )
    # Both places of a pair get its first entry, and its second.
    first = gather(matrix.sop, np.repeat(matrix.places[..., 0::2], 2, axis=-1))
    second = gather(matrix.sop, np.repeat(matrix.places[..., 1::2], 2, axis=-1))
    larger = ra.approx.maximum(first.sop, second.sop)
    smaller = _plus(_plus(first.sop, second.sop), larger, -1)
    # Each is fetched to every other position; elsewhere nothing is selected, and the default is 0.
    places = first.places
    at_even_places = gather(larger, np.where(places % 2 == 0, places, -1))
    at_odd_places = gather(smaller, np.where(places % 2 == 1, places, -1))
    return Matrix(_plus(at_even_places.sop, at_odd_places.sop), places)


def normalise_rows(matrix: Matrix, *, least: float) -> Matrix:
    """Each row divided by its sum.

    Args:
        matrix: a matrix that is laid out in order from position 0, as the result of `gather` or `product` is.
        least: a positive number, and a promise that no row's sum is smaller. `run` raises if it is broken.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> result = matrices.normalise_rows(*matrices.from_tokens((1, 2)), least=2)
        >>> model = ra.compile(result.sop, vocab=[1, 2, 3], max_len=2, layout="compact")
        >>> (result.read(model.run([1, 3])).round(2) + 0).tolist()
        [[0.25, 0.75]]
    """
    size = matrix.places.size
    columns = matrix.places.shape[-1]

    def in_one_row(key: int, query: int) -> bool:
        entry = query % size  # past the matrix's end, the result repeats
        return bool(key // columns == entry // columns)

    same_row = rasp.Select(rasp.indices, rasp.indices, in_one_row)
    mean = rasp.numerical(rasp.Aggregate(same_row, matrix.sop, default=0))
    share = ra.approx.reciprocal(_scaled(mean, columns), least=least, tolerance=1e-5 / least)
    return Matrix(ra.approx.product(matrix.sop, share), matrix.places)


def softmax(matrix: Matrix) -> Matrix:
    """The softmax of each row of `matrix`.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> result = matrices.softmax(*matrices.from_tokens((1, 2)))
        >>> model = ra.compile(result.sop, vocab=[0, 1], max_len=2, layout="compact")
        >>> (result.read(model.run([0, 1])).round(2) + 0).tolist()
        [[0.27, 0.73]]
    """
    shape = matrix.places.shape
    row_entries = []  # the k-th holds, at every place of a row, that row's k-th entry
    for column in range(shape[-1]):
        places = np.broadcast_to(matrix.places[..., column, None], shape)
        row_entries.append(gather(matrix.sop, places).sop)
    row_maximum = _tournament(ra.approx.maximum, row_entries)

    # Taking the maximum away keeps each exponential at most 1, and their sum at least 1.
    entries = gather(matrix.sop, matrix.places).sop
    exponentials = ra.approx.exp(_plus(entries, row_maximum, -1), most=0)
    return normalise_rows(Matrix(exponentials, _in_order(shape)), least=1)


def inverse(matrix: Matrix, *, least_determinant: float) -> Matrix:
    """The inverse, as the adjugate divided by the determinant.

    Args:
        matrix: a 3 x 3 matrix.
        least_determinant: a promise that the determinant is at least this far from 0. `run` checks it.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> result = matrices.inverse(*matrices.from_tokens((3, 3)), least_determinant=0.1)
        >>> model = ra.compile(result.sop, vocab=[0, 0.5, 1], max_len=9, layout="compact")
        >>> (result.read(model.run([0.5, 0, 0, 0, 1, 0.5, 0, 0, 1])).round(2) + 0).tolist()
        [[2.0, 0.0, 0.0], [0.0, 1.0, -0.5], [0.0, 0.0, 1.0]]
    """
    if matrix.places.shape != (3, 3):
        raise ra.RaspAnchorError(f"The inverse takes a 3 x 3 matrix, not one of shape {matrix.places.shape}.")

    def across(rows: int, columns: int) -> Any:
        """At place (j, i), the entry (i + rows, j + columns), counted round the edges."""
        return gather(matrix.sop, np.roll(matrix.places, (-rows, -columns), (0, 1)).T).sop

    diagonal = ra.approx.product(across(1, 1), across(2, 2))
    antidiagonal = ra.approx.product(across(1, 2), across(2, 1))
    adjugate = Matrix(_plus(diagonal, antidiagonal, -1), _in_order((3, 3)))
    first_row = Matrix(matrix.sop, matrix.places[:1])
    first_column = Matrix(adjugate.sop, adjugate.places[:, :1])
    determinant = product(first_row, first_column).sop

    # `reciprocal` takes positive numbers, so split the determinant into its size and its sign. The sign is
    # the determinant, scaled up and then clipped to -1..1.
    size = ra.approx.maximum(determinant, _scaled(determinant, -1))
    at_least_minus_one = ra.approx.maximum(_scaled(determinant, 2 / least_determinant), -1)
    sign = _scaled(ra.approx.maximum(_scaled(at_least_minus_one, -1), -1), -1)
    share = ra.approx.reciprocal(size, least=least_determinant, tolerance=1e-5 / least_determinant)
    return Matrix(ra.approx.product(ra.approx.product(sign, adjugate.sop), share), adjugate.places)


def match2(sop: Any, modulus: int) -> Any:
    """An S-op that is 1 where the value at some other position adds to this one to give 0. It is exact.

    Args:
        sop: an S-op of whole numbers.
        modulus: sums are taken modulo this.

    Examples:
        >>> from rasp_anchor.programs import matrices
        >>> ra.compile(matrices.match2(rasp.tokens, 5), vocab=range(5), max_len=3).run([2, 3, 0])
        [1, 1, 0]
    """
    cancels = rasp.Select(sop, sop, lambda key, query: (key + query) % modulus == 0)
    partners = rasp.SelectorWidth(cancels & rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.NEQ))
    return rasp.Map(lambda count: int(count > 0), partners.named("partners"))


def _in_order(shape: Sequence[int]) -> Places:
    return np.arange(np.prod(shape), dtype=np.intp).reshape(shape)


def _plus(a: Any, b: Any, sign: int = 1) -> Any:
    return rasp.numerical(rasp.LinearSequenceMap(a, b, 1, sign))


def _scaled(sop: Any, factor: float) -> Any:
    return rasp.numerical(sop * factor)


def _tournament(play: Callable[[Any, Any], Any], players: Sequence[Any]) -> Any:
    """Combine the players two at a time, which takes only log2 of their number in layers."""
    half = len(players) // 2
    if not half:
        return players[0]
    return play(_tournament(play, players[:half]), _tournament(play, players[half:]))
