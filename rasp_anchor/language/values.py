"""RASP values: how they are numbered, compared with the reference and shown, and the vocabulary."""

import difflib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum
from functools import cache
from itertools import chain, count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.sameness import OWN_KEYS, detached, identities
from rasp_anchor.language.sameness import identity as identity

Value = Any
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]

CATEGORICAL_TOLERANCE = 1e-9
NUMERICAL_TOLERANCE = 1e-4

_TOKENS_AT_ONCE = 50_000
_WIDEST_TOKEN_RANGE = 1 << 20  # an array of integers within this range is encoded through a table
_ARITHMETIC = "add radd sub rsub mul rmul truediv neg eq ne lt le gt ge".split()  # noqa: SIM905


class Interner:
    """Numbers distinct values in order of first appearance."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._numbering = _Numbering()

    def codes(self, values: Sequence[Value]) -> Ints:
        """The number of each value. New values are appended to `self.values`."""
        codes, firsts = self._numbering.extend(identities(values))
        self.values += map(values.__getitem__, firsts.tolist())
        return codes


class _Numbering:
    """Numbers keys in order of first appearance, with no loop in Python."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = defaultdict(count().__next__)

    def extend(self, keys: Sequence[Hashable]) -> tuple[Ints, Ints]:
        """The number of each key, and the place where each new number first appears."""
        known = len(self._numbers)
        numbers = np.fromiter(map(self._numbers.__getitem__, keys), np.intp, len(keys))
        highest_so_far = np.maximum.accumulate(numbers)
        return numbers, highest_so_far.searchsorted(np.arange(known, len(self._numbers)))


def group_keys(keys: Sequence[Hashable]) -> tuple[Ints, Ints]:
    """Number the distinct keys in order of appearance. Gives each key's group and each group's start."""
    return _Numbering().extend(keys)


def is_number(value: Value) -> bool:
    """Whether the interpreter can average this value."""
    return isinstance(value, int | float)


def is_set(value: Value) -> bool:
    return isinstance(value, set | frozenset)


def is_ordinary_number(value: Value) -> bool:
    """Whether this is a number that adds and compares as Python's own do. A subclass may do anything."""
    return has_ordinary_arithmetic(type(value))  # type: ignore[arg-type]


@cache
def has_ordinary_arithmetic(kind: type) -> bool:
    """`is_ordinary_number`, for every value of a type."""
    if kind in (int, float, bool, np.float64):
        return True
    for base in (int, float):
        if issubclass(kind, base):
            return all(getattr(kind, f"__{name}__") is getattr(base, f"__{name}__") for name in _ARITHMETIC)
    return False


def agree(ours: Value, reference: Value, tolerance: float = CATEGORICAL_TOLERANCE) -> bool:
    """Whether an output counts as the reference's. Only floats get the tolerance."""
    has_float = isinstance(ours, float) or isinstance(reference, float)
    if has_float and is_number(ours) and is_number(reference):
        if math.isfinite(ours) and math.isfinite(reference):
            return bool(abs(ours - reference) <= tolerance * max(1, abs(reference)))
        return repr(float(ours)) == repr(float(reference))
    if isinstance(ours, tuple | list) and type(ours) is type(reference) and len(ours) == len(reference):
        return all(agree(a, b, tolerance) for a, b in zip(ours, reference, strict=True))
    try:
        return bool(ours == reference)
    except ValueError:  # arrays compare entry by entry
        return bool(identity(ours) == identity(reference))


def show(value: Value) -> str:
    """A value as text, the same in every process."""
    if type(value) in OWN_KEYS:
        return str(value)
    if isinstance(value, float):
        return repr(float(f"{value:.10g}"))
    if is_set(value):
        return "{" + ", ".join(sorted(map(show, value))) + "}"
    text = str(value)
    holds_an_address = " at 0x" in text and not isinstance(value, str)
    return f"<{type(value).__name__}>" if holds_an_address else text


def in_order(values: Iterable[Value]) -> tuple[Value, ...]:
    """Numbers by size, then the rest by spelling."""

    def rank(value: Value) -> tuple[int, float, str]:
        if is_number(value):
            return 0, value, repr(value)
        return 1, 0, show(value) if is_set(value) else repr(value)  # a set's own order varies by process

    return tuple(sorted(values, key=rank))


def as_objects(values: Sequence[Value]) -> NDArray[np.object_]:
    """Values as a flat array, even when they are tuples."""
    return np.fromiter(values, object, len(values))


def plain_token(token: Value) -> Value:
    """A NumPy scalar as the Python value that it holds, so that arrays can be vocabularies and inputs."""
    return token.item() if isinstance(token, np.generic) else token


def _as_stored(token: Value) -> Value:
    """What a model file keeps of a token: a namedtuple is a tuple there, and an IntEnum its number."""
    token = plain_token(token)
    if isinstance(token, tuple):
        return tuple(map(_as_stored, token))
    if type(token) in (list, set, frozenset):
        return type(token)(map(_as_stored, token))
    if isinstance(token, Enum) and isinstance(token, int | float | str):
        return token.value
    return token


def _token_key(token: Value) -> Any:
    """A token's `identity`, except that a set may be written in any order."""
    if type(token) in (set, frozenset):
        return type(token), frozenset(map(_token_key, token))
    if type(token) in (tuple, list):
        return type(token), tuple(map(_token_key, token))
    return identity(token)


def _numbers_first(token: Value) -> tuple[int, Value]:
    """A sort key for tokens of mixed types."""
    token = plain_token(token)
    return (0, token) if is_number(token) else (1, repr(token))


def _distinct_tokens(tokens: Iterable[Value], limits: Limits | None) -> list[Value]:
    """Reads a piece at a time, so that a vast vocabulary is refused before it fills the memory."""

    def check_size(size: int) -> None:
        if limits:
            limits.check("values", size, Origin("tokens", "rasp.tokens", "", 0), "Use a smaller vocab")

    if isinstance(tokens, range) and tokens:
        check_size((tokens[-1] - tokens[0]) // tokens.step + 1)  # `len` overflows on the largest
    if isinstance(tokens, set | frozenset):
        check_size(len(tokens))
        tokens = sorted(tokens, key=_numbers_first)  # a set's own order varies by process
    distinct = Interner()
    remaining = iter(tokens)
    while piece := list(islice(remaining, _TOKENS_AT_ONCE)):
        distinct.codes(piece)
        check_size(len(distinct.values))
    return distinct.values


class Vocabulary:
    """The tokens that a model accepts, numbered from 0."""

    def __init__(
        self, tokens: Iterable[Value], limits: Limits | None = None, *, stored: bool = False
    ) -> None:
        """With `limits`, too many tokens are refused. `stored` says that they were read from a model file."""
        if not isinstance(tokens, Iterable):
            raise RaspAnchorError(f"vocab must be a collection of tokens, such as range(10), not {tokens!r}.")
        self.given = tuple(_distinct_tokens(tokens, limits))  # with NumPy scalars as they came
        if not self.given:
            raise RaspAnchorError("vocab is empty. List the tokens that inputs may hold.")
        self.tokens = self.given
        self._stored = stored
        self._any_order: dict[Hashable, int] = {}
        if not set(map(type, self.given)) <= OWN_KEYS:
            plain = Interner()
            plain.codes([detached(plain_token(token)) for token in self.given])
            self.tokens = tuple(plain.values)
            self._any_order = {_token_key(token): index for index, token in enumerate(self.tokens)}
        self._exact = {key: index for index, key in enumerate(identities(self.tokens))}
        self._kinds = set(map(type, self.tokens))

    def __len__(self) -> int:
        return len(self.tokens)

    def index(self, token: Value) -> int:
        """The token's number. Raises if it is not in the vocabulary."""
        spelling = _as_stored(token) if self._stored else plain_token(token)
        found = self._exact.get(identity(spelling))
        if found is None:
            found = self._any_order.get(_token_key(spelling))
        if found is None:
            raise RaspAnchorError(f"Unknown token {token!r}. {self._advice(token)}")
        return found

    def indices(self, sequences: Sequence[Sequence[Value]] | NDArray[Any]) -> Ints:
        """The index of every token of equally long sequences, as [sequences, length]."""
        if isinstance(sequences, np.ndarray):
            is_integer = sequences.dtype.kind in "iu" and sequences.size > 0
            if is_integer and int(sequences.max()) - int(sequences.min()) < _WIDEST_TOKEN_RANGE:
                return self._indices_of_integers(sequences)
            sequences = sequences.tolist()
        flat = list(chain.from_iterable(sequences))
        # A plain lookup would take True or 1.0 for the token 1; nothing else equals a string.
        are_own_keys = self._kinds == {str} or set(map(type, flat)) <= {int, str}
        look_up = self._exact.__getitem__ if are_own_keys else self.index
        try:
            if len(self) <= 256:  # Python fills bytes several times faster than NumPy fills an array
                found = np.frombuffer(bytes(map(look_up, flat)), np.uint8).astype(np.intp)
            else:
                found = np.fromiter(map(look_up, flat), np.intp, len(flat))
        except (KeyError, TypeError):  # `index` says which token is unknown
            found = np.array([self.index(token) for token in flat])
        return found.reshape(len(sequences), -1)

    def _indices_of_integers(self, tokens: Ints) -> Ints:
        """Looks up each distinct token once."""
        if tokens.dtype.itemsize < 8:
            tokens = tokens.astype(np.int64)  # in int8, 100 - -100 overflows
        lowest = tokens.min()
        offsets = (tokens - lowest).astype(np.intp, copy=False)
        counts = np.bincount(offsets.ravel())
        index_by_offset = np.zeros(len(counts), np.intp)
        for offset in np.flatnonzero(counts).tolist():
            index_by_offset[offset] = self.index(int(lowest) + offset)
        return np.asarray(index_by_offset.take(offsets))

    def parse(self, word: str) -> Value:
        """The token that `word` spells on a command line or in a text file."""
        matches = [token for token in self.tokens if show(token) == word]
        if not matches:
            try:
                number = float(word)
            except ValueError:
                number = math.nan
            matches = [token for token in self.tokens if type(token) in (int, float) and token == number]
        if len(matches) > 1:
            raise RaspAnchorError(f"{word!r} could be any of the tokens {matches}. Give the input as JSON.")
        if not matches:
            raise RaspAnchorError(f"Unknown token {word!r}. {self._advice(word)}")
        return matches[0]

    def summary(self) -> str:
        """The tokens in brief, with runs of integers written like 20..99."""
        runs: list[list[Value]] = []
        for token in self.tokens:
            previous = runs[-1][-1] if runs else None
            if type(token) is int and type(previous) is int and token == previous + 1:
                runs[-1].append(token)
            else:
                runs.append([token])
        parts = []
        for run in runs:
            if len(run) > 2:
                parts.append(f"{run[0]}..{run[-1]}")
            else:
                parts.append(", ".join(map(repr, run)))
        if len(parts) > 30:
            parts = [*parts[:12], f"… ({len(self)} tokens)"]
        return ", ".join(parts)

    def _advice(self, token: Value) -> str:
        if isinstance(token, str) and token.strip("<>[]").lower() in ("bos", "compiler_bos"):
            return (
                "The model adds BOS itself, so leave it out. To run a tracr script unchanged, "
                "write `from rasp_anchor import compiling` (docs/switching.md)."
            )
        words = {show(known): known for known in self.tokens}
        nearest = difflib.get_close_matches(show(token), words, n=1, cutoff=0.85)
        hint = f"Did you mean {words[nearest[0]]!r}? " if nearest else ""
        return f"{hint}Use tokens of the vocabulary: {self.summary()}."
