"""The graph that a program is lowered to. The compiler builds it in weights, and `prove` checks them by it.

Each node has one value a position. A `Discrete` node holds a class, numbered from 0; a `Real` node holds a
number. Python functions are gone: what is left of them is tables. On every input that passes all the
`checks`, the graph's output is the program's.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rasp_anchor.compiler.rounding import Bounds, add_bounds
from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import Bools, Floats, Ints, Value

Source = Literal["tokens", "indices", "position_ids"]


@dataclass(eq=False, kw_only=True)
class Node:
    """One variable of the lowered program. Nodes are compared and hashed by identity."""

    origin: Origin
    part: str = ""  # set if the node is only a step on the way to its expression
    named: bool = False  # by the author, and so given its own columns by the readable layout

    @property
    def name(self) -> str:
        return f"{self.origin.name}.{self.part}" if self.part else self.origin.name

    def operands(self) -> list["Node"]:
        return []


@dataclass(eq=False, kw_only=True)
class Discrete(Node):
    """A variable with finitely many values. Those that no reader tells apart end up in one class."""

    values: Sequence[Value]  # one of each class
    kept: bool = False  # if so, values stay apart even when no reader tells them apart
    loose: bool = False  # comes from a mean, where 1, 1.0 and 1.0000000000000002 may be one number
    mixed: frozenset[int] = frozenset()  # the classes that stand for several values


@dataclass(eq=False, kw_only=True)
class Real(Node):
    """A variable that is held as one float32."""

    bounds: Bounds
    at_bos: float = 0.0  # its value at BOS, which its readers have to cancel
    doubt: float = 0.0  # how far float32 may take it from `at_bos` there


@dataclass(eq=False)
class View:
    """A function of one discrete node, which costs nothing: `values[codes[the node's class]]`."""

    node: Discrete
    codes: Ints
    values: Sequence[Value]

    @property
    def constant(self) -> bool:
        return len(self.values) == 1

    def coarsened(self, groups: Ints, firsts: Ints) -> "View":
        """The view in which each group of values is its first."""
        return View(self.node, groups[self.codes], [self.values[first] for first in firsts.tolist()])


@dataclass(frozen=True, eq=False)
class Linear:
    """The sum of `views` whose values are numbers, `reals` times their factors, and `constant`."""

    views: tuple[View, ...] = ()
    reals: tuple[tuple[Real, float], ...] = ()
    constant: float = 0.0
    slack: float = 0.0  # how far Python's own rounding may take the program from this sum

    def bounds(self) -> Bounds:
        terms = [Bounds(min(view.values), max(view.values)) for view in self.views]
        terms += [real.bounds.times(factor) for real, factor in self.reals]
        if self.constant:
            terms.append(Bounds(self.constant, self.constant))
        return add_bounds(terms).widened(self.slack)

    def sizes(self) -> list[float]:
        """How large each term can be."""
        sizes = [max(map(abs, view.values)) for view in self.views]
        sizes += [(real.bounds.magnitude + real.bounds.worst) * abs(factor) for real, factor in self.reals]
        if self.constant:
            sizes.append(abs(self.constant))
        return sizes

    def operands(self) -> list[Node]:
        return [*nodes_of(*self.views), *(real for real, _ in self.reals)]


@dataclass(frozen=True, eq=False)
class Ranked:
    """Stands for a large table: a query selects the keys whose rank is `equal` to its own, or less."""

    keys: Ints  # no two have the same rank
    queries: Ints
    equal: bool

    def __getitem__(self, places: tuple[Ints, Ints]) -> Bools:
        queries, keys = places
        compare = np.equal if self.equal else np.less
        selected: Bools = compare(self.keys[keys], self.queries[queries])
        return selected


@dataclass(frozen=True, eq=False)
class Clause:
    """One condition of a selector, as a table over the values of the keys and of the queries."""

    keys: View
    queries: View
    selected: Bools | Ranked  # [queries, keys]

    def between(self, queries: Ints, keys: Ints) -> Bools:
        """The part of the table for these codes."""
        if isinstance(self.selected, Ranked):
            return self.selected[queries[:, None], keys]
        return self.selected[queries].take(keys, axis=1)

    def table(self) -> Bools:
        """The whole table, which may be large."""
        if isinstance(self.selected, Ranked):
            return self.between(np.arange(len(self.queries.values)), np.arange(len(self.keys.values)))
        return self.selected


@dataclass(frozen=True, eq=False)
class Selection:
    """A query selects the keys that it can see and that every clause selects."""

    clauses: tuple[Clause, ...]
    fewest: int  # no row selects fewer
    most: int  # nor more, unless it breaks a check
    promised: bool = False  # `most` is the author's word, so heads check it
    wide: bool = False  # some row selects several, whatever the tokens
    # Some row selects one position whatever the tokens (say, its own), so any match makes it several.
    likely_wide: bool = False

    def views(self) -> list[View]:
        return [view for clause in self.clauses for view in (clause.keys, clause.queries)]


@dataclass(frozen=True, eq=False)
class Preference:
    """A selector that keeps one position of `among`: that with the least `order`, as in a `Copy`."""

    among: Selection
    order: Linear | None  # none is needed if no row selects several


@dataclass(eq=False, kw_only=True)
class Input(Discrete):
    """The class is `codes[the token's place in the vocabulary, the index, or the assigned position ID]`."""

    source: Source
    codes: Ints
    table: int = 0  # which position IDs


@dataclass(eq=False, kw_only=True)
class PairTable(Discrete):
    """The class is `cells[rows, columns]`."""

    rows: View
    columns: View
    cells: Ints

    def operands(self) -> list[Node]:
        return nodes_of(self.rows, self.columns)


@dataclass(eq=False, kw_only=True)
class Copy(Discrete):
    """The class is the code of `source` at one selected position, or `default` if there is none.

    That is the position with the least `order`, a number from 0 up that no two positions share. Without one,
    at most one position is selected unless a check is broken.
    """

    selection: Selection
    source: View
    default: int
    order: Linear | None = None
    crowding: "Crowding | None" = None  # gone once the graph is final

    def operands(self) -> list[Node]:
        order_views = self.order.views if self.order else ()
        return nodes_of(*self.selection.views(), self.source, *order_views)


@dataclass(frozen=True)
class Crowding:
    """What a copy should give if it selects several positions. Its readers decide whether it can."""

    means: dict[int, list[int]]  # by class: what the mean of several of them may be. Absent if that raises
    uniform: bool  # the selected values are always equal


@dataclass(eq=False, kw_only=True)
class Steps(Discrete):
    """`source` is one of the `points`, and the class is that point's code. Its views are all of inputs."""

    source: Linear
    points: Floats  # in order, once the graph is final
    codes: Ints
    shift: float = 0.0  # the program's own number is the point plus this

    def operands(self) -> list[Node]:
        return self.source.operands()

    def risers(self) -> Ints:
        """The points after which the class changes."""
        return np.flatnonzero(self.codes[1:] != self.codes[:-1])


@dataclass(eq=False, kw_only=True)
class Mean(Real):
    """The mean of `source` at the selected positions, or `default` if there are none.

    If `counting`, the default is always one of the terms: a source of 0 and a default of 1 give 1 / (n + 1).
    """

    selection: Selection
    source: Linear
    default: float
    counting: bool = False

    def operands(self) -> list[Node]:
        return [*nodes_of(*self.selection.views()), *self.source.operands()]


@dataclass(eq=False, kw_only=True)
class Curve(Real):
    """The sum of `slopes[i] * relu(signs[i] * (source - knots[i]))`, and `level`."""

    source: Linear
    knots: Floats
    signs: Floats
    slopes: Floats
    level: float = 0.0

    def operands(self) -> list[Node]:
        return self.source.operands()


@dataclass(eq=False, kw_only=True)
class Approximation(Real):
    """The sum of `curves`, which are not nodes themselves. It is within its bounds of a declared function."""

    curves: tuple[Curve, ...]

    def operands(self) -> list[Node]:
        return [operand for curve in self.curves for operand in curve.operands()]


@dataclass(frozen=True, eq=False, kw_only=True)
class Check:
    """Something that the input must not do. `model.circuit.Guard` defines the kinds; probes are rounded."""

    kind: Literal["value", "pair", "width"]
    assumption: str
    message: str
    probes: tuple[Linear, ...] = ()
    pairs: tuple[tuple[int, int], ...] = ()
    head: Copy | Mean | None = None
    most: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Graph:
    """The output is `output`'s value. If there is a `number`, it stands in where that value is `NUMBER`."""

    nodes: list[Node]  # operands first
    output: View
    number: Linear | None
    checks: list[Check]
    error_bound: float | None = None  # of the number, if the program declares approximate operations
    warnings: list[str] = field(default_factory=list)
    # Set if real numbers were too coarse and tables took their place. Then this is why the model is large.
    lost_precision: str | None = None
    compares_scores: bool = False  # by staircases whose source is not only at their points


class Marker:
    """A value that no program can make."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


NUMBER = Marker("a number")
FAILED = Marker("an error")


def is_count(node: Node) -> bool:
    """Whether the node is the 1 / (n + 1) behind a count."""
    return isinstance(node, Mean) and node.counting


def nodes_of(*views: View) -> list[Node]:
    """The nodes that these views depend on."""
    return [view.node for view in views if not view.constant]


def dependencies(nodes: Iterable[Node]) -> Any:
    """A networkx digraph of these nodes and all behind them, with an edge from each operand to its reader.

    Importing networkx takes many times as long as a usual compile, so only unusual programs may come here.
    """
    import networkx as nx

    graph = nx.DiGraph()
    pending = list(nodes)
    graph.add_nodes_from(pending)
    while pending:
        reader = pending.pop()
        for operand in reader.operands():
            if operand not in graph:
                pending.append(operand)
            graph.add_edge(operand, reader)
    return graph
