"""What the front end claims about a graph, step by step, so that `checking/lowering/` can check it.

The claims are about the *draft*: the graph as it was before unused nodes were dropped and classes merged.
None of this is trusted. A false claim makes the check fail.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rasp_anchor.compiler.graph import Check, Clause, Linear, Node, Preference, Selection, View
from rasp_anchor.language.values import Ints, Value


@dataclass(frozen=True, eq=False)
class Quantity:
    """An S-op that is `linear` where `kind` is `NUMBER`, and elsewhere the value of `kind`."""

    linear: Linear
    kind: View
    weights: tuple[float, ...]  # if it is a linear function: a factor for each operand, and then a constant
    when_empty: Value  # if it is a mean: the number that `linear` is where nothing is selected
    level: View | None  # if a reader needs its exact value: the staircase that finds which number it is
    view: View | None  # and then the S-op as a discrete value


@dataclass(frozen=True, eq=False)
class Digits:
    """The `comparison` of a selector, as one of numbers with these digits, the highest first."""

    comparison: Clause
    keys: Sequence[View]
    queries: Sequence[View]
    inclusive: bool
    counts: Sequence[tuple[Selection, View]]  # for each digit, what is counted and the count


@dataclass(frozen=True, eq=False)
class Claim:
    """What one expression became."""

    made: View | Quantity | Selection | Preference
    kept: View | Quantity | Selection | Preference  # what its readers get. A name may give it its own node
    checks: Sequence[Check]  # those that were added for it
    digits: Digits | None


@dataclass(frozen=True, eq=False)
class Certificate:
    claims: Mapping[int, Claim]  # by the expression's `id`
    counts: Sequence[tuple[Selection, View]]  # every count that was made
    winners: Mapping[Preference, tuple[View, Selection]]  # picks as ordinary selectors, by the winner's index
    # The draft.
    nodes: Sequence[Node]
    checks: Sequence[Check]
    output: View
    number: Linear | None
    # For each node of the final graph: its draft, and the final class of each class of that, or -1.
    drafts: Mapping[Node, Node]
    merged: Mapping[Node, Ints]
