"""S-ops and selectors of `.rasp` text as tracr expressions, with the encodings that the author never marks.

Each carries what is known of it whatever the input. That decides what an `aggregate` becomes:

    a copy        if its selector picks at most one position, or its values have no mean (strings, bools)
    two counts    if it averages a few known whole numbers, and is multiplied by an s-op or divided by
    a real mean   otherwise

A mean of n zeros and ones has about n * n / 3 values. Its two counts have n each, and give the same float.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache, reduce
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.language.blocks import at_most
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.text.atoms import BINARY, COMPARISONS, UNARY, Atom
from rasp_anchor.language.text.source import Mistake
from rasp_anchor.language.values import Value

_MOST_COUNTED = 4  # a mean of more different numbers than this is not taken as counts, which cost a head each
_EQUALITIES = ("==", "!=", "in")
_LINEAR = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Kind(Enum):
    """What an s-op holds."""

    BOOL = "bools"
    NUMBER = "numbers"
    STRING = "strings"
    UNKNOWN = "values"  # of any sort, or of several


_NUMERIC = (Kind.BOOL, Kind.NUMBER)


@dataclass(frozen=True, eq=False)
class SOp:
    """An s-op, and what is known of it."""

    expr: Expr
    kind: Kind
    is_real: bool = False  # a mean, or a sum of such, held as one float
    is_uniform: bool = False  # it has one value at all positions
    is_distinct: bool = False  # no two positions have the same value
    integers: frozenset[int] | None = None  # all its values, if they are a few known whole numbers
    from_counts: Callable[[], "SOp"] | None = field(default=None, repr=False)  # the same mean, as counts
    defaults: frozenset[Atom] = frozenset()  # of the aggregates that made it, whatever its `kind`
    cast: Callable[[Value], Value] | None = None  # if its other values are tokens: how they are cast


@dataclass(frozen=True, eq=False)
class SoughtToken:
    """A constant that tokens are compared with. Whether any can equal it depends on the vocabulary."""

    constant: Atom
    cast: Callable[[Value], Value]
    by: Expr  # the comparison


@dataclass(frozen=True, eq=False)
class Selector:
    """A selector, and what is known of it."""

    expr: Expr
    is_narrow: bool = False  # no row selects two positions
    is_uniform: bool = False  # all rows are equal
    selects_all: bool = False
    width_past_index: int | None = None  # for a prefix: how many more positions a row selects than its index


Operand = SOp | Atom


class _Otherwise(Enum):
    """What the first half of a ternary holds where the condition is false."""

    ELSE = "else"

    def __str__(self) -> str:
        return "(else)"


def kind_of(operand: Operand) -> Kind:
    if isinstance(operand, SOp):
        return operand.kind
    if isinstance(operand, str):
        return Kind.STRING
    return Kind.BOOL if isinstance(operand, bool) else Kind.NUMBER


def _common_kind(operands: Iterable[Operand]) -> Kind:
    kinds = set(map(kind_of, operands))
    if len(kinds) == 1:
        return kinds.pop()
    return Kind.NUMBER if kinds.issubset(_NUMERIC) else Kind.UNKNOWN


def _defaults(*operands: Operand) -> frozenset[Atom]:
    return frozenset().union(*(operand.defaults for operand in operands if isinstance(operand, SOp)))


def _is_uniform(operand: Operand) -> bool:
    return operand.is_uniform if isinstance(operand, SOp) else True


def _is_distinct(operand: Operand) -> bool:
    return isinstance(operand, SOp) and operand.is_distinct


def _is_real(operand: Operand) -> bool:
    return isinstance(operand, SOp) and operand.is_real


def _integers(operand: Operand) -> frozenset[int] | None:
    if isinstance(operand, SOp):
        return operand.integers
    return frozenset([operand]) if type(operand) is int else None


def _few(integers: Iterable[int]) -> frozenset[int] | None:
    distinct = frozenset(integers)
    return distinct if len(distinct - {0}) <= _MOST_COUNTED else None


def _integers_of_any(operands: Iterable[Operand]) -> frozenset[int] | None:
    found: set[int] = set()
    for integers in map(_integers, operands):
        if integers is None:
            return None
        found |= integers
    return _few(found)


def _counted(operand: Operand) -> Operand:
    return operand.from_counts() if isinstance(operand, SOp) and operand.from_counts else operand


def _arithmetic_kind(sign: str, a: Operand, b: Operand) -> Kind:
    kinds = kind_of(a), kind_of(b)
    if Kind.UNKNOWN in kinds:
        return Kind.UNKNOWN
    if Kind.STRING not in kinds:
        return Kind.NUMBER
    joins = sign == "+" and kinds[0] == kinds[1]
    repeats = sign == "*" and kinds[0] != kinds[1]
    if not (joins or repeats):
        raise _needs_numbers(f"{sign} cannot take {kinds[0].value} and {kinds[1].value}")
    return Kind.STRING


def _check_comparable(sign: str, a: Operand, b: Operand) -> None:
    """A string has no order with a number, and never equals one. Such a test is a slip, not a question."""
    kinds = {kind_of(a), kind_of(b)}
    if Kind.STRING not in kinds or not kinds.intersection(_NUMERIC):
        return
    if sign in _EQUALITIES and (_may_default_to(a, b) or _may_default_to(b, a)):
        return
    raise _needs_numbers(f"{sign} cannot compare strings with numbers")


def _may_default_to(operand: Operand, other: Operand) -> bool:
    """Whether one of its defaults may equal `other`, as the 0 of an aggregate of strings may."""
    if not isinstance(other, SOp):
        return other in _defaults(operand)
    return any(isinstance(default, str) == (other.kind is Kind.STRING) for default in _defaults(operand))


def _needs_numbers(cause: str) -> Mistake:
    return Mistake(f"{cause}. `tokens` holds strings: for their numbers, write tokens_int.")


class Operations:
    """Builds s-ops and selectors. `placed(expr, word)` tells each new expression where it was written."""

    def __init__(self, placed: Callable[[Expr, str], Expr]) -> None:
        self.placed = placed
        self.indices = SOp(rasp.indices, Kind.NUMBER, is_distinct=True)
        self.sought: list[SoughtToken] = []
        self._length: SOp | None = None

    def _note_sought(self, sign: str, a: Operand, b: Operand, comparison: Expr) -> None:
        for sop, constant in (a, b), (b, a):
            if not isinstance(sop, SOp) or isinstance(constant, SOp):
                continue
            if sign in _EQUALITIES and sop.cast and constant not in sop.defaults:
                self.sought.append(SoughtToken(constant, sop.cast, comparison))

    def mapped(
        self, function: Callable[[Value], Value], sop: SOp, kind: Kind, word: str, **known: Any
    ) -> SOp:
        """`function` at each position."""
        expr = self.placed(rasp.Map(function, sop.expr, simplify=False), word)
        return self._sop(expr, kind, is_uniform=sop.is_uniform, **known)

    def _combined(
        self,
        function: Callable[[Any, Any], Value],
        a: Operand,
        b: Operand,
        kind: Kind,
        word: str,
        **known: Any,
    ) -> SOp:
        """`function` at each position, of two operands of which at least one is an s-op."""
        if not isinstance(b, SOp):
            return self.mapped(lambda x: function(x, b), self._as_sop(a), kind, word, **known)
        if not isinstance(a, SOp):
            return self.mapped(lambda y: function(a, y), b, kind, word, **known)
        if a.expr is b.expr:
            return self.mapped(lambda x: function(x, x), a, kind, word, **known)
        expr = self.placed(rasp.SequenceMap(function, a.expr, b.expr), word)
        return self._sop(expr, kind, is_uniform=a.is_uniform and b.is_uniform, **known)

    @staticmethod
    def _sop(expr: Expr, kind: Kind, *, is_real: bool = False, **known: Any) -> SOp:
        return SOp(rasp.numerical(expr) if is_real else expr, kind, is_real, **known)

    def _as_sop(self, operand: Operand) -> SOp:
        if isinstance(operand, SOp):
            return operand
        expr = self.placed(rasp.Full(operand), "constant")
        return SOp(expr, kind_of(operand), is_uniform=True, integers=_integers(operand))

    def unary(self, sign: str, sop: SOp) -> SOp:
        if sign == "not":
            return self.mapped(operator.not_, sop, Kind.BOOL, "not")
        if sop.kind is Kind.STRING:
            raise _needs_numbers(f"{sign} cannot take strings")
        if sign == "+" and sop.kind is Kind.NUMBER:
            return sop
        known = {"is_real": sop.is_real, "is_distinct": sop.is_distinct}
        return self.mapped(UNARY[sign], sop, Kind.NUMBER, "sign", **known)

    def binary(self, sign: str, a: Operand, b: Operand) -> SOp:
        function = BINARY[sign]
        if sign in ("and", "or"):
            return self._combined(lambda x, y: bool(function(x, y)), a, b, Kind.BOOL, sign)
        if sign in COMPARISONS:
            _check_comparable(sign, a, b)
            test = self._combined(function, a, b, Kind.BOOL, "test")
            self._note_sought(sign, a, b, test.expr)
            return test

        kind = _arithmetic_kind(sign, a, b)
        by_atom = not isinstance(b, SOp)
        scales = (sign == "*" and (by_atom or not isinstance(a, SOp))) or (sign == "/" and by_atom)
        if kind is Kind.NUMBER and (sign in "+-" or scales):
            return self._linear(sign, a, b)
        if sign in "*/":
            a = _counted(a) if sign == "*" else a
            b = _counted(b)
        word = {"+": "sum", "-": "difference", "*": "product", "/": "ratio", "%": "remainder", "^": "power"}
        return self._combined(function, a, b, kind, word[sign])

    def _linear(self, sign: str, a: Operand, b: Operand) -> SOp:
        """A sum or a scaling. The compiler recognises the bare operators, and keeps a mean as one float."""
        function = _LINEAR[sign]
        integers = None
        firsts, seconds = _integers(a), _integers(b)
        if firsts and seconds and sign != "/":
            integers = _few(function(first, second) for first in firsts for second in seconds)
        is_offset = (_is_distinct(a) and _is_uniform(b)) or (_is_uniform(a) and _is_distinct(b))
        return self._combined(
            function,
            a,
            b,
            Kind.NUMBER,
            "sum" if sign in "+-" else "scaled",
            is_real=_is_real(a) or _is_real(b),
            is_distinct=sign in "+-" and is_offset,
            integers=integers,
        )

    def ternary(self, condition: SOp, yes: Operand, no: Operand) -> SOp:
        """tracr's functions take two s-ops at most, so three need two steps."""
        kind = _common_kind([yes, no])
        known = {"integers": _integers_of_any([yes, no]), "defaults": _defaults(yes, no)}
        if not isinstance(no, SOp):
            return self._combined(lambda holds, x: x if holds else no, condition, yes, kind, "if", **known)
        if not isinstance(yes, SOp):
            return self._combined(lambda holds, y: yes if holds else y, condition, no, kind, "if", **known)
        unset = _Otherwise.ELSE
        first = self._combined(lambda holds, x: x if holds else unset, condition, yes, Kind.UNKNOWN, "then")
        return self._combined(lambda x, y: y if x is unset else x, first, no, kind, "if", **known)

    def looked_up(self, table: Any, entries: Sequence[Atom], keys: SOp) -> SOp:
        """`table[key]` at each position. `entries` are all that it holds."""
        kind = _common_kind(entries)
        return self.mapped(lambda key: table[key], keys, kind, "lookup", integers=_integers_of_any(entries))

    def member(self, sop: SOp, members: Sequence[Atom] | str) -> SOp:
        """`sop in members` at each position."""
        test = self.mapped(lambda value: value in members, sop, Kind.BOOL, "in")
        for member in members:
            _check_comparable("in", sop, member)
            self._note_sought("in", sop, member, test.expr)
        return test

    def indicator(self, sop: SOp) -> SOp:
        return self.mapped(lambda x: int(bool(x)), sop, Kind.NUMBER, "indicator", integers=frozenset([0, 1]))

    def rounded(self, sop: SOp) -> SOp:
        if sop.kind is Kind.STRING:
            raise _needs_numbers("round cannot take strings")
        return self.mapped(round, sop, Kind.NUMBER, "round")

    def at_position(self, sop: SOp, place: int) -> SOp:
        """The value at one position, everywhere. A negative `place` counts from the end."""
        where = place if place >= 0 else self.binary("+", self.width(self.select(0, 0, "==")), place)
        # Every input has a first and a last position. A 0 that never occurs would still need a guard.
        default: Atom = "" if place in (0, -1) and sop.kind is Kind.STRING else 0
        return self.aggregate(self.select(self.indices, where, "=="), sop, default)

    def select(self, keys: Operand, queries: Operand, sign: str) -> Selector:
        _check_comparable(sign, keys, queries)
        comparison = rasp.Comparison(sign)
        expr = rasp.Select(self._as_sop(keys).expr, self._as_sop(queries).expr, comparison)
        has_only_atoms = not isinstance(keys, SOp) and not isinstance(queries, SOp)
        expr = self.placed(expr, "select")
        self._note_sought(sign, keys, queries, expr)
        is_by_index = keys is self.indices and queries is self.indices
        return Selector(
            expr,
            is_narrow=sign == "==" and _is_distinct(keys),
            is_uniform=_is_uniform(queries),
            selects_all=has_only_atoms and comparison(keys, queries),
            width_past_index={"<": 0, "<=": 1}.get(sign) if is_by_index else None,
        )

    def joined(self, sign: str, a: Selector, b: Selector) -> Selector:
        """`and` or `or` of two selectors."""
        join = rasp.SelectorAnd if sign == "and" else rasp.SelectorOr
        return Selector(
            self.placed(join(a.expr, b.expr), "select"),
            is_narrow=sign == "and" and (a.is_narrow or b.is_narrow),
            is_uniform=a.is_uniform and b.is_uniform,
        )

    def negated(self, selector: Selector) -> Selector:
        return Selector(
            self.placed(rasp.SelectorNot(selector.expr), "select"), is_uniform=selector.is_uniform
        )

    def promised(self, most: int, selector: Selector) -> Selector:
        expr = self.placed(at_most(most, selector.expr), "select")
        return replace(selector, expr=expr, is_narrow=selector.is_narrow or most == 1)

    def width(self, selector: Selector) -> SOp:
        """How many positions each row selects. A prefix needs no head, and the length only one in all."""
        if selector.width_past_index is not None:
            return self.binary("+", self.indices, selector.width_past_index)
        if selector.selects_all and self._length:
            return self._length
        expr = self.placed(rasp.SelectorWidth(selector.expr), "count")
        width = SOp(expr, Kind.NUMBER, is_uniform=selector.is_uniform)
        if selector.selects_all:
            self._length = width
        return width

    def aggregate(self, selector: Selector, values: Operand, default: Atom) -> SOp:
        source = self._as_sop(values)
        # tracr would average bools, which this language refuses. The promise has `run` refuse them too.
        copies = selector.is_narrow or source.kind in (Kind.BOOL, Kind.STRING)
        chosen = at_most(1, selector.expr) if copies else selector.expr
        expr = self.placed(rasp.Aggregate(chosen, source.expr, default), "aggregate")
        if copies or source.kind is Kind.UNKNOWN:
            return self._sop(
                expr,
                source.kind,
                is_real=source.is_real,
                is_uniform=selector.is_uniform,
                integers=_integers_of_any([source, default]) if copies else None,
                defaults=source.defaults | {default},
                cast=source.cast if copies else None,
            )
        from_counts = None
        if source.integers and source.integers != {0}:
            from_counts = cache(lambda: self._mean_from_counts(selector, source, default))
        known = {
            "is_uniform": selector.is_uniform,
            "from_counts": from_counts,
            "defaults": source.defaults | {default},
        }
        return self._sop(expr, Kind.NUMBER, is_real=True, **known)

    def _mean_from_counts(self, selector: Selector, source: SOp, default: Atom) -> SOp:
        assert source.integers
        terms = []
        for number in sorted(source.integers - {0}):
            holders = self.joined("and", selector, self.select(source, number, "=="))
            terms.append(self.binary("*", self.width(holders), number))
        total = reduce(lambda a, b: self.binary("+", a, b), terms)

        def mean(total: int, width: int) -> Value:
            if width == 0:
                return default
            return total if width == 1 else total / width

        return self._combined(mean, total, self.width(selector), Kind.NUMBER, "mean")
