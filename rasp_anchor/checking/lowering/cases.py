"""The combinations of values that some views can take at one position."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from rasp_anchor.compiler.graph import Discrete, Input, Linear, Node, PairTable, Steps, View
from rasp_anchor.language.sameness import identities, identity
from rasp_anchor.language.values import Ints, Value, as_objects

_MOST_TABLES_OPENED = 24


class Cases:
    """Nodes are taken to be independent, which can only add combinations that never occur.

    Putting a table's operands in its place removes some of those. So a claim is tried with more and more
    tables opened, the latest first, and it is true if it holds in all the cases of any one try.
    """

    def __init__(self, nodes: Sequence[Node], most: int) -> None:
        self.places = {node: place for place, node in enumerate(nodes)}
        self.most = most

    def of(self, given: Sequence[View], derived: Sequence[View] = ()) -> Iterator[list[Ints]]:
        """For each try, the code of every view in every case. The `derived` must follow from the `given`."""
        opened: set[Node] = set()
        for _ in range(_MOST_TABLES_OPENED):
            given_leaves, derived_leaves = _leaves(given, opened), _leaves(derived, opened)
            leaves = given_leaves + derived_leaves
            can_follow = set(map(_unknown, derived_leaves)) <= set(map(_unknown, given_leaves))
            if can_follow and (codes := self._grid([*given, *derived], leaves, opened)):
                yield codes
            tables = [view.node for view in leaves if isinstance(view.node, PairTable)]
            if not tables:
                return
            opened.add(max(tables, key=self.places.__getitem__))

    def follows(self, view: View, given: Sequence[View], function: Callable[..., Value]) -> bool:
        """Whether the view's value is always this function of the values of the `given` views."""
        for *codes, claimed in self.of(given, [view]):
            firsts, combinations = distinct(codes)
            arguments = [
                picked(operand.values, code[firsts]) for operand, code in zip(given, codes, strict=True)
            ]
            if holds(view, claimed, list(map(function, *arguments)), combinations).all():
                return True
        return False

    def same(self, view: View, other: View) -> bool:
        return view is other or self.follows(view, [other], lambda value: value)

    def _grid(self, views: Sequence[View], leaves: Sequence[View], opened: set[Node]) -> list[Ints] | None:
        """An axis for each unknown, with one of each set of values that the leaves do not tell apart."""
        by_unknown: dict[Hashable, list[Ints]] = {}
        for leaf in leaves:
            by_unknown.setdefault(_unknown(leaf), []).append(_by_row(leaf))
        axes = [distinct(codes)[0] for codes in by_unknown.values()]
        shape = tuple(map(len, axes))
        if math.prod(shape) > self.most or len(shape) > 30:
            return None
        rows = dict(zip(by_unknown, np.ix_(*axes), strict=True))

        def codes_of(view: View) -> Ints:
            if is_constant(view):
                return view.codes[:1]
            if view.node in opened and isinstance(view.node, PairTable):
                return view.codes[view.node.cells[codes_of(view.node.rows), codes_of(view.node.columns)]]
            return _by_row(view)[rows[_unknown(view)]]

        return [np.broadcast_to(codes_of(view), shape or 1).ravel() for view in views]


ANY = object()  # in place of a wanted value: this case cannot occur, or is refused
_ANY_NUMBER = -2


def holds(view: View, codes: Ints, wanted: Sequence[Value], which: Ints) -> np.ndarray:
    """For each case, whether the view's value there is `wanted[which]`."""
    numbers: dict[Hashable, int] = {identity(ANY): _ANY_NUMBER}
    held = np.array([numbers.setdefault(key, len(numbers)) for key in identities(view.values)])
    unheld = itertools.repeat(-1)
    expected = np.fromiter(map(numbers.get, identities(wanted), unheld), np.intp, len(wanted))[which]
    return np.asarray((codes >= 0) & ((held[codes] == expected) | (expected == _ANY_NUMBER)))


def distinct(codes: Sequence[Ints]) -> tuple[Ints, Ints]:
    """One case of each distinct combination of these codes, and which of those each case is."""
    which = np.zeros(len(codes[0]), np.int64)
    for more in codes:
        _, firsts, which = np.unique(
            which * (int(more.max()) + 1) + more, return_index=True, return_inverse=True
        )
    return firsts, which


def picked(values: Sequence[Value], codes: Ints) -> list[Value]:
    chosen: list[Value] = as_objects(values)[codes].tolist()
    return chosen


def is_constant(view: View) -> bool:
    return bool((view.codes == view.codes[0]).all())


def whole(node: Discrete) -> View:
    return View(node, np.arange(len(node.values)), node.values)


def constant(value: Value, like: View) -> View:
    return View(like.node, np.zeros_like(like.codes), [value])


def probed(probe: Linear, like: View) -> View | None:
    """What a check reads, if that is a function of one node."""
    if probe.reals or len(probe.views) + bool(probe.constant) > 1:
        return None
    return probe.views[0] if probe.views else constant(probe.constant, like)


def _leaves(views: Sequence[View], opened: set[Node]) -> list[View]:
    """The views that these are computed from, through the opened tables."""
    leaves = []
    pending = list(views)
    seen = set()
    while pending:
        view = pending.pop()
        if id(view) in seen or is_constant(view):
            continue
        seen.add(id(view))
        if view.node in opened and isinstance(view.node, PairTable):
            pending += [view.node.rows, view.node.columns]
        else:
            leaves.append(view)
    return leaves


def _unknown(view: View) -> Hashable:
    """What the view varies with. A named node may be a twin of another, and read the same input or points."""
    node = view.node
    if isinstance(node, Input):
        return node.source, node.table
    if isinstance(node, Steps):
        return node.source, id(node.points)
    return node


def _by_row(view: View) -> Ints:
    """The view's code for each value of its unknown."""
    return view.codes[view.node.codes] if isinstance(view.node, Input | Steps) else view.codes
