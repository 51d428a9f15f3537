"""Counting under an order comparison with a few narrow heads, in place of one as wide as the vocabulary.

A counting head needs all selected keys to tie, and for `key < query` that takes a dimension for each value.
But one number is less than another if, for exactly one digit, that digit is less and all before it are equal.
So each digit gets a head of its own, and the counts add up.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rasp_anchor.compiler.certificate import Digits
from rasp_anchor.compiler.front.aggregates import count
from rasp_anchor.compiler.front.builder import Builder, Setting
from rasp_anchor.compiler.front.selections import Selections, grouped, on_own_position
from rasp_anchor.compiler.graph import Clause, PairTable, Ranked, Selection, View
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import Ints

DIGIT = ".digit_"  # in the name of each partial count
_FEW_KEYS = 32
_MOST_DIGITS = 4
_USUAL_WIDTH = 16  # a stand-in for the rest of the model


@dataclass(frozen=True)
class _Comparison:
    """A clause that selects the keys whose rank is less than the query's, or if `inclusive`, no greater."""

    clause: Clause
    keys: Ints
    queries: Ints
    inclusive: bool

    @property
    def size(self) -> int:
        return int(max(self.keys.max(), self.queries.max())) + 1


def width(selections: Selections, selection: Selection, origin: Origin) -> tuple[View, Digits | None]:
    """A SelectorWidth, and its digits if it has any: they are used if that makes the model smaller."""
    builder = selections.builder
    setting = builder.setting
    comparisons = []
    if setting.digits and not setting.readable and not selection.promised:
        comparisons = list(filter(None, map(_as_comparison, selection.clauses)))
    comparison = max(comparisons, key=lambda comparison: comparison.size, default=None)
    bases = _best_bases(comparison, selection, setting) if comparison else ()
    if not comparison or len(bases) < 2:
        selections.check_head(selection, origin)
        return count(builder, selection, origin), None

    clauses = [clause for clause in selection.clauses if clause is not comparison.clause]
    key_digits = _digits(builder, comparison.clause.keys, comparison.keys, bases)
    query_digits = _digits(builder, comparison.clause.queries, comparison.queries, bases)
    counts = []
    for place, (keys, queries) in enumerate(zip(key_digits, query_digits, strict=True)):
        differences = np.subtract.outer(queries.values, keys.values)
        takes_equals = comparison.inclusive and place == len(bases) - 1
        decides = grouped(keys, queries, differences >= 0 if takes_equals else differences > 0)
        part = selections.of([*clauses, decides])
        if part.most == setting.max_len and not on_own_position(decides).any():
            part = replace(part, most=part.most - 1)
        selections.check_head(part, origin)
        counts.append((part, count(builder, part, replace(origin, name=f"{origin.name}{DIGIT}{place}"))))
        clauses.append(grouped(keys, queries, differences == 0))
    total = _total(builder, [view for _, view in counts], selection, origin)
    return total, Digits(comparison.clause, key_digits, query_digits, comparison.inclusive, counts)


def _as_comparison(clause: Clause) -> _Comparison | None:
    """The clause by ranks, if it has many keys and what each query selects contains what a lower one does."""
    selected = clause.selected
    if len(clause.keys.values) <= _FEW_KEYS:
        return None
    if isinstance(selected, Ranked):
        if selected.equal:
            return None
        key_ranks, widths = selected.keys, selected.queries
    else:
        key_ranks = (-selected.sum(axis=0)).argsort().argsort()
        widths = selected.sum(axis=1)
        if not np.array_equal(key_ranks < widths[:, None], selected):
            return None
    inclusive = bool(widths.min() > 0)  # then a value has one rank as key and query, and shares its columns
    return _Comparison(clause, key_ranks, widths - inclusive, inclusive)


def _best_bases(comparison: _Comparison, selection: Selection, setting: Setting) -> tuple[int, ...]:
    """The base of each digit, the highest first."""

    def parameters(bases: tuple[int, ...]) -> int:
        """A guess. Each digit has a head, a staircase and a sum, and a column for each of its values."""
        sums = len(bases) - 1
        neurons = selection.most * (2 * len(bases) + sums)
        rows = 2 * (len(setting.vocab) + setting.max_len + neurons + len(bases) * (max(bases) + 3 * sums))
        return rows * (_USUAL_WIDTH + sum(bases) + sums)

    sizes = _natural_digits(comparison)
    options = []
    for counts in itertools.product(range(1, _MOST_DIGITS + 1), repeat=len(sizes)):
        bases = [_bases(size, digits) for size, digits in zip(sizes, counts, strict=True)]
        is_exact = all(math.prod(lower) == size for lower, size in zip(bases[1:], sizes[1:], strict=True))
        if is_exact:
            options.append(tuple(itertools.chain(*bases)))
    return min(options, key=parameters)


def _bases(size: int, digits: int) -> list[int]:
    """Nearly equal bases for the numbers below `size`."""
    bases = []
    for left in range(digits, 0, -1):
        bases.append(math.ceil(size ** (1 / left) - 1e-9))
        size = math.ceil(size / bases[-1])
    return bases


def _natural_digits(comparison: _Comparison) -> list[int]:
    """Keys such as `token + index / n` have two digits already, and then their table is not needed."""
    keys = comparison.clause.keys
    if isinstance(keys.node, PairTable):
        ranks = comparison.keys[keys.codes][keys.node.cells]
        for table in (ranks, ranks.T):
            base = table.shape[1]
            high, low = np.divmod(table, base)
            if (high == high[:, :1]).all() and (low == low[:1]).all():
                return [math.ceil(comparison.size / base), base]
    return [comparison.size]


def _digits(builder: Builder, view: View, ranks: Ints, bases: tuple[int, ...]) -> list[View]:
    """Each digit of the ranks of the view's values, as a view of the earliest node that tells it."""
    views = []
    for digits in np.unravel_index(ranks, bases):
        values, codes = np.unique(digits, return_inverse=True)
        views.append(builder.through_table(View(view.node, codes[view.codes], values.tolist())))
    return views


def _total(builder: Builder, counts: Sequence[View], selection: Selection, origin: Origin) -> View:
    """The sum of the counts, two at a time. Totals that the selector cannot have take no class."""

    def add(parts: Sequence[View], fewest: int, origin: Origin) -> View:
        if len(parts) == 1:
            return parts[0]
        middle = len(parts) // 2
        high = add(parts[:middle], 0, replace(origin, name=f"{origin.name}.high"))
        low = add(parts[middle:], 0, replace(origin, name=f"{origin.name}.low"))
        return builder.combine(lambda a, b: min(max(a + b, fewest), selection.most), high, low, origin)

    return add(counts, selection.fewest, origin)
