"""Calling a program's Python functions once for each value, so that the rest is array work."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.language.failures import Failure
from rasp_anchor.language.limits import OPERAND, Misuse
from rasp_anchor.language.origin import sop_comparisons
from rasp_anchor.language.sameness import identity, is_mutable
from rasp_anchor.language.values import (
    Bools,
    Interner,
    Ints,
    Value,
    as_objects,
    group_keys,
    has_ordinary_arithmetic,
)

_CALLS_AT_ONCE = 20_000  # few enough that their arguments and results stay in the processor's cache
_SCALARS = {int, float, bool, str, type(None)}
ORDERINGS: dict[Any, Callable[[Any, Any], Any]] = {
    rasp.Comparison.EQ: operator.eq,
    rasp.Comparison.NEQ: operator.ne,
    rasp.Comparison.LT: operator.lt,
    rasp.Comparison.LEQ: operator.le,
    rasp.Comparison.GT: operator.gt,
    rasp.Comparison.GEQ: operator.ge,
}


@contextmanager
def deep_calls() -> Iterator[None]:
    """tracr fuses a chain of Maps into as many nested lambdas, so calling one needs that much stack."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 100_000))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@contextmanager
def _watched(*operands: Sequence[Value]) -> Iterator[None]:
    """Refuse a function, called on these operands inside the block, whose results a table cannot hold."""
    mutable: dict[int, Value] = {}
    for operand in operands:
        kinds = set(map(type, operand))
        if any(issubclass(kind, Iterator) for kind in kinds):
            raise Misuse("reads an iterator, which only its first call can do", "Make that value a tuple")
        if not kinds <= _SCALARS and is_mutable(tuple(operand)):
            mutable |= {id(value): value for value in operand}
    before = [identity(value) for value in mutable.values()]
    with sop_comparisons() as comparisons:
        try:
            yield
        except Misuse:
            if not comparisons:  # which would be its cause, and say more
                raise
    if comparisons:
        symbol = comparisons[0].operator
        other = comparisons[0].sop.name
        raise Misuse(
            f"compares a value with the whole S-op {other}, which gives an S-op and so is always true",
            f"Compare position by position: rasp.SequenceMap(lambda x, y: x {symbol} y, {OPERAND}, {other})",
        )
    if before != [identity(value) for value in mutable.values()]:
        raise Misuse("has a function that changes its argument in place", "Return a changed copy instead")


@dataclass
class Calls:
    """The distinct results of calling one function. A call that raises gets the code -1."""

    function: Callable[..., Value]
    results: Interner = field(default_factory=Interner)
    failure: Failure | None = None  # the first

    def codes(
        self,
        *operands: Sequence[Value],
        at: Sequence[Ints] | None = None,
        check_count: Callable[[int], None] | None = None,
    ) -> Ints:
        """Call the function on one operand, or two side by side. As in the interpreter, None gives None.

        With `at`, call i takes `operands[0][at[0][i]]`, and so on. `check_count` is told from time to time
        how many distinct results there are, and may raise.
        """
        # The interpreter finds None by `==`, which a value of another type may define as it likes.
        is_plain = all(set(map(type, operand)) <= {*_SCALARS, tuple} for operand in operands)
        pieces = []
        with _watched(*operands):
            for arguments in [operands] if at is None else _picked(operands, at):
                outputs = self._call_all(*arguments) if is_plain else None
                if outputs is None:
                    pieces.append(self._codes_one_by_one(arguments))
                else:
                    pieces.append(self.results.codes(outputs))
                if check_count:
                    check_count(len(self.results.values))
        return np.concatenate(pieces)

    def _call_all(
        self, firsts: Sequence[Value], seconds: Sequence[Value] | None = None
    ) -> list[Value] | None:
        """The quick way, which gives up if a call raises."""
        function = self.function
        try:
            if seconds is None:
                return [None if x is None else function(x) for x in firsts]
            pairs = zip(firsts, seconds, strict=True)
            return [None if x is None or y is None else function(x, y) for x, y in pairs]
        except Exception:
            return None

    def _codes_one_by_one(self, operands: Sequence[Sequence[Value]]) -> Ints:
        outputs = []
        raised = []
        for place, arguments in enumerate(zip(*operands, strict=True)):
            try:
                # These are the interpreter's two tests. The second raises on an array.
                has_none = arguments[0] is None if len(arguments) == 1 else None in arguments
                outputs.append(None if has_none else self.function(*arguments))
            except Exception as error:
                self.failure = self.failure or Failure(error, arguments)
                raised.append(place)
        codes = np.full(len(operands[0]), -1)
        succeeded = np.delete(np.arange(len(codes)), raised)
        codes[succeeded] = self.results.codes(outputs)
        return codes


def _picked(operands: Sequence[Sequence[Value]], at: Sequence[Ints]) -> Iterator[Sequence[Sequence[Value]]]:
    """Each operand's values at its places, a piece at a time."""
    arrays = [as_objects(operand) for operand in operands]
    for start in range(0, max(1, len(at[0])), _CALLS_AT_ONCE):
        piece = slice(start, start + _CALLS_AT_ONCE)
        yield [array[places[piece]].tolist() for array, places in zip(arrays, at, strict=True)]


def ranks(predicate: Any, keys: Sequence[Value], queries: Sequence[Value]) -> tuple[Ints, Ints] | None:
    """Small integers that compare as the keys and queries do, if `predicate` is such a comparison."""
    if not isinstance(predicate, rasp.Comparison) or predicate not in ORDERINGS:
        return None
    values = [*keys, *queries]
    if not all(kind is str or has_ordinary_arithmetic(kind) for kind in set(map(type, values))):
        return None
    distinct = set(values)
    texts = {value for value in distinct if type(value) is str}
    numbers = distinct - texts
    has_nan = any(number != number for number in numbers)
    needs_an_order = predicate not in (rasp.Comparison.EQ, rasp.Comparison.NEQ)
    if has_nan or (needs_an_order and numbers and texts):
        return None
    rank = {value: place for place, value in enumerate([*sorted(numbers), *sorted(texts)])}
    found = np.array([rank[value] for value in values], np.min_scalar_type(len(rank)))
    return found[: len(keys)], found[len(keys) :]


@dataclass(frozen=True)
class Matches:
    """A predicate on every pair, as [queries, keys]. `raises` is None if no call does."""

    selected: Bools
    raises: Bools | None = None
    failure: Failure | None = None


def match(predicate: Any, keys: Sequence[Value], queries: Sequence[Value]) -> Matches:
    """Apply a selector's predicate to every key and query."""
    if ranked := ranks(predicate, keys, queries):
        key_ranks, query_ranks = ranked
        return Matches(ORDERINGS[predicate](key_ranks[None, :], query_ranks[:, None]))
    is_constant = predicate is rasp.Comparison.TRUE or predicate is rasp.Comparison.FALSE
    has_none = any(value is None for value in [*keys, *queries])  # tracr's comparisons raise on it
    if is_constant and not has_none:
        return Matches(np.full((len(queries), len(keys)), predicate is rasp.Comparison.TRUE))
    with _watched(keys, queries):
        return _call_predicate(predicate, keys, queries)


def _call_predicate(predicate: Any, keys: Sequence[Value], queries: Sequence[Value]) -> Matches:
    selected = np.zeros((len(queries), len(keys)), bool)
    raises = np.zeros_like(selected)
    failure = None
    for row, query in enumerate(queries):
        try:
            selected[row] = [bool(predicate(key, query)) for key in keys]
        except Exception:  # go through the row again, to find the calls that raise
            for column, key in enumerate(keys):
                try:
                    selected[row, column] = bool(predicate(key, query))
                except Exception as error:
                    raises[row, column] = True
                    failure = failure or Failure(error, (key, query))
    return Matches(selected, raises if failure else None, failure)


def group_rows(table: np.ndarray[Any, Any]) -> tuple[Ints, Ints]:
    """Number the distinct rows in order of appearance. Gives each row's group and each group's first row."""
    rows = np.ascontiguousarray(np.packbits(table, axis=1) if table.dtype == bool else table)
    if not rows.shape[1]:
        return np.zeros(len(rows), np.intp), np.zeros(1, np.intp)
    bytes_in_a_row = rows.shape[1] * rows.itemsize
    return group_keys(rows.view(f"V{bytes_in_a_row}").ravel().tolist())
