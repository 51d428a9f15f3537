"""Sums of tables: how a proof speaks of every position of every input at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasp_anchor.language.values import Floats, Ints


class Unproved(Exception):
    """A step that could not be shown. It says nothing of whether the step is true."""


def require(holds: Any, otherwise: str) -> None:
    """Fail the proof with the message `otherwise`, unless every entry of `holds` is true."""
    if not np.all(holds):
        raise Unproved(otherwise)


@contextmanager
def step(name: str) -> Iterator[None]:
    """Put `name` before the message of a failure inside the block, to say where the proof stopped."""
    try:
        yield
    except Unproved as error:
        raise Unproved(f"{name}: {error}") from None


@dataclass(frozen=True, eq=False)
class Unknown:
    """Something that depends on the input, and picks one row of each of its tables.

    A real one has a row for its lowest value, for 0 and for its highest, and lies on the line between two.
    """

    name: str
    rows: int
    real: bool = False


ONE = Unknown("a constant", 1)


@dataclass(frozen=True, eq=False)
class TableSum:
    """A vector that is the sum of one row of each table. There is always a table for `ONE`.

    The embedding of a position, for one, is a row of W_E that the token picks plus a row of W_pos that the
    index picks. A linear map acts on each table alone, so the work grows with the tables' rows, not with the
    number of their combinations.
    """

    tables: Mapping[Unknown, Floats]

    @classmethod
    def constant(cls, vector: Any) -> "TableSum":
        return cls({ONE: np.array(vector, np.float64, ndmin=2)})

    @classmethod
    def of(cls, unknown: Unknown, table: Floats) -> "TableSum":
        """The vector that is just one row of `table`."""
        return cls({ONE: np.zeros((1, table.shape[1])), unknown: table.astype(np.float64, copy=False)})

    @classmethod
    def gathered(cls, parts: Sequence[tuple[Ints, "TableSum"]], width: int) -> "TableSum":
        """The sum of the parts, each at its own places in a wider vector."""
        tables: dict[Unknown, Floats] = {ONE: np.zeros((1, width))}
        for places, terms in parts:
            for unknown, table in terms.tables.items():
                if table.any():
                    if unknown not in tables:
                        tables[unknown] = np.zeros((unknown.rows, width))
                    tables[unknown][:, places] += table
        return cls(tables)

    def map(self, function: Callable[[Floats], Floats]) -> "TableSum":
        return TableSum({unknown: function(table) for unknown, table in self.tables.items()})

    def __add__(self, other: "TableSum") -> "TableSum":
        shared = {key: table + self.tables[key] for key, table in other.tables.items() if key in self.tables}
        return TableSum({**self.tables, **other.tables, **shared})

    def __sub__(self, other: "TableSum") -> "TableSum":
        return self + other * -1

    def __mul__(self, factors: Any) -> "TableSum":
        return self.map(lambda table: table * factors)

    def __matmul__(self, matrix: Any) -> "TableSum":
        return self.map(lambda table: table @ matrix)

    def __abs__(self) -> "TableSum":
        """At least the vector's size, and equal to it where no term cancels another."""
        return self.map(np.abs)

    def __getitem__(self, places: Any) -> "TableSum":
        return self.map(lambda table: table[:, places])

    @property
    def high(self) -> Floats:
        """An upper bound on each entry, over all inputs."""
        return sum((table.max(axis=0) for table in self.tables.values()), np.zeros(1))

    @property
    def low(self) -> Floats:
        """A lower bound on each entry, over all inputs."""
        return sum((table.min(axis=0) for table in self.tables.values()), np.zeros(1))

    def high_by_row(self, unknown: Unknown) -> Floats:
        """An upper bound on each entry, for each row of one unknown."""
        others = TableSum({other: table for other, table in self.tables.items() if other is not unknown})
        return self.tables.get(unknown, np.zeros((unknown.rows, 1))) + others.high

    @property
    def unknowns(self) -> list[Unknown]:
        """Those that the vector depends on."""
        return [unknown for unknown, table in self.tables.items() if (table != table[0]).any()]

    def at(self, rows: Mapping[Unknown, Ints]) -> Floats:
        """A vector for each choice of rows. Other unknowns are held at their first."""
        choices = max(map(len, rows.values()), default=1)
        width = self.tables[ONE].shape[1]
        total = np.zeros((choices, width))
        for unknown, table in self.tables.items():
            total += table[rows.get(unknown, 0)]
        return total

    def tidied(self) -> "TableSum":
        """The same vector, with what is constant in each entry moved into one table that the entry needs."""
        varying = {unknown: (table != table[0]).any(axis=0) for unknown, table in self.tables.items()}
        constant: Floats = np.zeros(1)
        for unknown, varies in varying.items():
            constant = constant + self.tables[unknown][:1] * ~varies

        # Inside a table the constant can cancel, which makes `abs` tighter.
        tables = {}
        for unknown, varies in varying.items():
            if varies.any():
                tables[unknown] = (self.tables[unknown] + constant) * varies
                constant = constant * ~varies
        return TableSum({ONE: constant, **tables})
