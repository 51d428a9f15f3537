"""Queries and keys whose dot product says whether one clause of a selector holds."""

from dataclasses import dataclass

import numpy as np

from rasp_anchor.compiler.back.codes import bits, short_code
from rasp_anchor.compiler.back.slots import Reading
from rasp_anchor.compiler.graph import Clause, Ranked
from rasp_anchor.language.values import Bools, Floats, Ints

_DENSE = 8  # columns that one score adds up


@dataclass(frozen=True)
class Side:
    """The keys or the queries of a match: `reading @ matrix + bias`, where no matrix is the identity."""

    reading: Reading
    matrix: Floats | None = None
    bias: Floats | float = 0.0

    @property
    def width(self) -> int:
        return self.reading.width if self.matrix is None else int(self.matrix.shape[1])


@dataclass(frozen=True)
class Match:
    """`gain * keys · queries` is `top` if the clause selects, and at least 2 less if not."""

    keys: Side
    queries: Side
    gain: int
    top: int


def coded_match(clause: Clause, room: float) -> Match | None:
    """If each query has at most one key, as in a test for equality, both can carry that key's short code.

    The terms of a score may add up to `room`.
    """
    partners = _partners(clause)
    if partners is None:
        return None
    key_count = len(clause.keys.values)
    has_partner = partners < key_count
    partners = _with_spare_numbers(partners, has_partner, key_count)
    first = min(0, partners.min())
    count = int(max(key_count, partners.max() + 1) - first)
    code = short_code(count)
    if 2 * code.reach > room:
        code = bits(count)
    columns = code.held.shape[1]
    if max(2, columns) >= np.count_nonzero(has_partner):
        return None

    keys = Reading(clause.keys, code.held[-first : key_count - first])
    queries = Reading(clause.queries, code.held[partners - first])
    if code.is_bits:
        return Match(Side(keys), Side(queries), gain=1, top=columns)
    # The keys are (x, |x|², 1) and the queries (2p, -1, 1 - |p|²), which gives 1 - |x - p|².
    to_keys = np.eye(columns, columns + 1)
    to_queries = 2 * to_keys
    to_queries[-1, -2:] = 0, -1
    key_bias, query_bias = np.zeros((2, columns + 1))
    key_bias[-1] = 1
    query_bias[-2:] = -1, 1
    return Match(Side(keys, to_keys, key_bias), Side(queries, to_queries, query_bias), gain=2, top=2)


def _with_spare_numbers(partners: Ints, has_partner: Bools, key_count: int) -> Ints:
    """Give the queries that match nothing a number that no key has.

    In a shift, the partners count up. If the spare numbers go on counting, the queries need no new columns.
    """
    queries = np.arange(len(partners))
    counting_on = queries + (partners - queries)[has_partner.argmax()]
    is_a_key = (counting_on >= 0) & (counting_on < key_count)
    is_a_shift = np.array_equal(is_a_key, has_partner) and (counting_on == partners)[has_partner].all()
    is_short = len(partners) <= key_count + 1
    return counting_on if is_a_shift and is_short else partners


def _indicators(wanted: Bools) -> Bools:
    """A column for each wanted value."""
    code = np.zeros((len(wanted), wanted.sum()), bool)
    code[np.flatnonzero(wanted), np.arange(code.shape[1])] = True
    return code


def _partners(clause: Clause) -> Ints | None:
    """Each query's one key, or the number of keys if it has none. None if a query selects several."""
    selected = clause.selected
    no_key = len(clause.keys.values)
    if not isinstance(selected, Ranked):
        if selected.sum(axis=1).max() > 1:
            return None
        return np.where(selected.any(axis=1), selected.argmax(axis=1), no_key)
    if not selected.equal:
        return None
    key_by_rank = {rank: key for key, rank in enumerate(selected.keys.tolist())}
    return np.array([key_by_rank.get(rank, no_key) for rank in selected.queries.tolist()])


def tabled_match(clause: Clause, *, balanced: bool) -> Match:
    """The side with fewer values is one-hot, and the other carries its line of the clause's table."""
    selected = clause.table()
    useful_keys = np.asarray(selected.any(axis=0))
    useful_queries = np.asarray(selected.any(axis=1))
    rank = int(min(useful_keys.sum(), useful_queries.sum()))
    keys_are_one_hot = useful_keys.sum() == rank
    if keys_are_one_hot:
        one_hot = Reading(clause.keys, _indicators(useful_keys))
        lines = Reading(clause.queries, selected.compress(useful_keys, axis=1))
    else:
        one_hot = Reading(clause.queries, _indicators(useful_queries))
        lines = Reading(clause.keys, selected[useful_queries].T)
    sides = _balanced(one_hot, lines) if balanced else (Side(one_hot), Side(lines))
    keys, queries = sides if keys_are_one_hot else sides[::-1]
    return Match(keys, queries, gain=2, top=2)


def _balanced(one_hot: Reading, lines: Reading) -> tuple[Side, Side]:
    """Sides with the same dot products, which take in less noise if the table is dense.

    Under `key < query` a score adds up many columns, and the noise of each. But a variable's columns sum
    to 1, so their average weight can go into a bias instead. The lines are centred in that way. The one-hot
    side gets a dimension that holds its columns' sum less 1, which is only noise, and the lines subtract it.
    """
    assert one_hot.code is not None and lines.code is not None
    columns_by_dimension = one_hot.by_class().sum(axis=0)
    columns_read = lines.code @ columns_by_dimension  # for each line
    if columns_read.max(initial=0) < _DENSE:
        return Side(one_hot), Side(lines)

    def in_quarters(shares: Floats) -> Floats:
        return np.round(4 * shares) / 4  # few digits keep the scores exact

    shares_read = in_quarters(columns_read / len(one_hot.view.codes))
    longer_lines = np.column_stack([lines.code, -shares_read])
    centre = in_quarters(longer_lines[lines.view.codes].mean(axis=0))
    with_their_sum = np.column_stack([one_hot.code, np.ones(len(one_hot.code))])
    less_one = -np.eye(1, len(centre), len(centre) - 1)[0]
    one_hot_side = Side(Reading(one_hot.view, with_their_sum), bias=less_one)
    return one_hot_side, Side(Reading(lines.view, longer_lines - centre), bias=centre)
