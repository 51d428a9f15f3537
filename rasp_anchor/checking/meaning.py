"""The program's side of a proof: the nodes met so far, in the same unknowns as the weights."""

from dataclasses import dataclass

import numpy as np

from rasp_anchor.checking.arithmetic import Numbers
from rasp_anchor.checking.terms import TableSum, Unknown, Unproved, require
from rasp_anchor.compiler.graph import Curve, Discrete, Linear, Node, Real, View
from rasp_anchor.language.values import Bools, Floats, Ints


class Choices:
    """The values that a view can take, as a function of one unknown."""

    def __init__(self, unknown: Unknown, by_row: Ints) -> None:
        self.unknown = unknown
        self.by_row = by_row  # the view's code for each row of the unknown
        # The codes that occur, and the first row that has each.
        self.codes, self.rows, places = np.unique(by_row, return_index=True, return_inverse=True)
        self._leaders = self.rows[places]  # for each row, the first with the same code

    def decide(self, terms: TableSum, *others: Unknown) -> Bools:
        """Which entries depend on nothing but this view and the `others`."""
        decided = np.ones(len(terms.low), bool)
        for unknown, table in terms.tables.items():
            if unknown in others:
                continue
            # Rows with the same code must be equal. The table of any other unknown must be constant.
            expected = table[self._leaders] if unknown is self.unknown else table[0]
            decided &= (table == expected).all(axis=0)
        return decided

    def table(self, terms: TableSum) -> Floats:
        """A row for each of `codes`."""
        return terms.at({self.unknown: self.rows})


@dataclass
class Results:
    """Evidence that what is written for a node depends on its class alone."""

    node: Discrete
    width: int

    def __post_init__(self) -> None:
        self.seen = np.zeros(len(self.node.values), bool)
        self.table = np.zeros((len(self.seen), self.width))

    def add(self, classes: Ints, vectors: Floats) -> None:
        """Record what is written in some cases. Fails if an earlier case of one class wrote otherwise."""
        fresh = ~self.seen[classes]
        self.table[classes[fresh]] = vectors[fresh]
        self.seen[classes] = True
        require(self.table[classes] == vectors, "it writes different things for one and the same value")


class Meaning:
    """The program's value of each node that the model has been shown to compute."""

    def __init__(self) -> None:
        self._classes: dict[Node, tuple[Unknown, Ints]] = {}  # the node's class for each row
        self._numbers: dict[Node, Numbers] = {}

    def define(self, node: Discrete, unknown: Unknown, classes: Ints) -> None:
        require(node not in self._classes, "the labels say that it is computed twice")
        self._classes[node] = unknown, classes

    def conclude(self, results: Results) -> TableSum:
        """Make the node an unknown of its own. Gives what is written for it."""
        classes = np.flatnonzero(results.seen)
        unknown = Unknown(results.node.name, len(classes))
        self.define(results.node, unknown, classes)
        return TableSum.of(unknown, results.table[classes])

    def define_number(self, node: Real, number: Numbers) -> None:
        require(node not in self._numbers, "the labels say that it is computed twice")
        self._numbers[node] = number

    def choices(self, view: View) -> Choices:
        require(view.node in self._classes, f"it needs {view.node.name}, which the model has not computed")
        unknown, classes = self._classes[view.node]
        return Choices(unknown, view.codes[classes])

    def number(self, linear: Linear) -> Numbers:
        """The exact sum. Its error is how far Python's rounding may take the program from that."""
        value = TableSum.constant(linear.constant)
        error = TableSum.constant(linear.slack)
        for view in linear.views:
            choices = self.choices(view)
            number_by_row = np.array(view.values, np.float64)[choices.by_row]
            value += TableSum.of(choices.unknown, number_by_row[:, None])
        for real, factor in linear.reals:
            number = self._real(real)
            value += number.value * factor
            error += number.error * abs(factor)
        return Numbers(value, error, np.zeros(1))

    def _real(self, node: Real) -> Numbers:
        if node not in self._numbers:
            if not isinstance(node, Curve) or not _is_identity(node):
                raise Unproved(f"it needs {node.name}, which the model has not computed exactly")
            self._numbers[node] = self.number(node.source)
        return self._numbers[node]


def _is_identity(curve: Curve) -> bool:
    """Whether the curve is relu(x) - relu(-x), which only gives a sum a column of its own."""
    bends = curve.signs.tolist() == curve.slopes.tolist() == [1, -1]
    return bends and not curve.knots.any() and not curve.level
