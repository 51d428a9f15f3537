"""The ground truth of a compiled model: what each column holds and what each head does.

A stage is a point in the forward pass: 0 after the embeddings, 2i + 1 after block i's attention, and
2i + 2 after its MLP.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import Floats, Value

BOS_COLUMN = 0  # of a compiled model: 1 at BOS and 0 elsewhere
MERGED = "…"  # ends the label of several values that no reader tells apart
UNREADABLE = "?"
SELECTED_WITHIN = 1  # a head selects the positions whose score is no more than this below that of BOS


@dataclass(frozen=True)
class Variable:
    """One variable's place in the residual stream. At BOS these columns mean nothing.

    With `values` it is categorical: row i of `code` stands for `values[i]`, and no `code` means one-hot.
    Without, it is a number: its one column holds `number + offset`.

    Stage 0 is the embedding, 2i + 1 follows block i's attention, and 2i + 2 its MLP.

    Attributes:
        name: The name that the author gave it, or one made up by the compiler.
        origin: Its expression and source line.
        named: Whether the author named it, with `.named()`.
        reads: The variables that it is computed from.
        columns: Its columns of the residual stream.
        written: The first stage that holds it.
        erased: The first stage that no longer does, in the compact layout. Otherwise None.
        neurons: The start and the stop of its neurons, if an MLP writes it.
    """

    name: str
    origin: Origin
    named: bool
    reads: tuple[str, ...]
    columns: tuple[int, ...]
    written: int
    erased: int | None = None
    values: tuple[str, ...] = ()
    code: tuple[tuple[float, ...], ...] | None = None
    offset: float = 0.0
    neurons: tuple[int, int] | None = None
    node: int = -1  # its place in the lowered program: a hint for `prove`

    def held_at(self, stage: int) -> bool:
        return self.written <= stage and (self.erased is None or stage < self.erased)

    def read(self, residual: Floats) -> list[Value]:
        """Decode a [positions, d_model] residual: a label or a number for each position."""
        held = residual[:, self.columns].astype(np.float64)
        if not self.values:
            return list((held[:, 0] - self.offset).tolist())
        distances = (held**2).sum(axis=1)[:, None]
        if self.code is None:
            distances = distances - 2 * held + 1
        else:
            code = np.array(self.code)
            distances = distances - 2 * held @ code.T + (code**2).sum(axis=1)
        return [self.values[row.argmin()] if row.min() < 0.1 else UNREADABLE for row in distances]


@dataclass(frozen=True)
class Reach:
    """A head selects only positions whose ID, less the query's value, is from `least` to `most`.

    None is for no bound.
    """

    ids: str  # the variable that holds assigned position IDs
    query: str  # the same variable, or another that holds an ID
    least: int | None
    most: int | None

    def words(self, query: str) -> str:
        """Where the head looks, such as "one ID on". `query` is how to write that variable's name."""
        is_own = self.query == self.ids
        origin = "its own" if is_own else f"its {query}"
        match self.least, self.most:
            case 0, 0:
                return "at its own ID" if is_own else f"at the ID in {origin}"
            case None, int(most):
                return f"at IDs up to {origin}{_plus(most)}"
            case int(least), None:
                return f"at IDs from {origin}{_plus(least)} up"
            case int(least), int(most) if least == most:
                distance = f"{_count_of_ids(abs(least))} {'back' if least < 0 else 'on'}"
                return distance if is_own else f"{distance} from {origin}"
            case int(least), int(most) if least == -most:
                return f"within {_count_of_ids(most)} of {origin}"
            case int(least), int(most):
                return f"at IDs from {origin}{_plus(least)} to {origin}{_plus(most)}"
        return "at any ID"


def _count_of_ids(count: int) -> str:
    return "one ID" if count == 1 else f"{count} IDs"


def _plus(offset: int) -> str:
    return f" {'minus' if offset < 0 else 'plus'} {abs(offset)}" if offset else ""


@dataclass(frozen=True)
class Head:
    """One attention head. Where nothing is selected it attends to BOS; a `count` head always does.

    Attributes:
        layer: Its layer, from 0.
        index: Its place in the layer.
        role: `shift` copies from `offset` positions earlier. `broadcast` copies from a position that is
            marked whatever the query. `lookup` is any other copy. The others are `mean` and `count`.
        keys: The names of the variables that its keys read.
        queries: Those that its queries read.
        values: Those that its values read.
        writes: Those that it writes.
    """

    layer: int
    index: int
    role: Literal["shift", "broadcast", "lookup", "mean", "count"]
    keys: tuple[str, ...]
    queries: tuple[str, ...]
    values: tuple[str, ...]
    writes: tuple[str, ...]
    offset: int | None = None
    nodes: tuple[int, ...] = ()  # what it moves, in the order of its value dimensions: a hint for `prove`
    reaches: tuple[Reach, ...] = ()  # where it looks, if it selects by assigned position IDs

    def action(self) -> str:
        """Its role, with where it looks if that is a fixed distance or a range of IDs."""
        if self.role == "shift":
            return f"shift by {self.offset}"
        places = " and ".join(reach.words(reach.query) for reach in self.reaches)
        return f"{self.role} {places}".rstrip()

    def describe(self) -> str:
        """Its role, and what it moves where, in one line."""
        moved = f" {', '.join(self.values)}" if self.values else ""
        return f"{self.action()}:{moved} → {', '.join(self.writes)}"


@dataclass(frozen=True)
class Probe:
    """A whole number read off the residual stream: `residual[columns] @ weights + bias`."""

    columns: tuple[int, ...]
    weights: tuple[float, ...]
    bias: float = 0.0

    def read(self, residual: Floats) -> Floats:
        total: Floats = residual[..., self.columns] @ np.array(self.weights, np.float32) + self.bias
        return total.round()


@dataclass(frozen=True)
class Guard:
    """An assumption, and how `run` sees it fail in the residual stream at `stage`. BOS is never looked at.

    value: `probes[0]` is not 0 at some position.
    pair: `probes[0]` at one position and `probes[1]` at any position form one of the `pairs`.
    width: in the attention that follows, a row of `head` selects more than `most` positions, and these
    do not all have the same non-zero `probes[0]` (if there is one). A position is selected if it scores
    no more than `SELECTED_WITHIN` below BOS.
    """

    kind: Literal["value", "pair", "width"]
    assumption: str
    message: str
    stage: int
    probes: tuple[Probe, ...]
    pairs: tuple[tuple[int, int], ...] = ()
    head: int = 0
    most: int = 1


@dataclass(frozen=True)
class Circuit:
    """The ground truth of a compiled model: what each column holds, and what each head does.

    Attributes:
        layout: "readable" or "compact".
        variables: Each variable's place in the residual stream.
        heads: Each head's role, and the variables that it reads and writes.
        output: The variables that the unembedding reads.
        error_bound: None, unless the program declares approximate operations.

    Examples:
        >>> circuit = ra.load_program("identity").compile().circuit
        >>> [head.describe() for head in circuit.heads]
        ['shift by 1: tokens → after_anchor', 'broadcast: tokens → key']
        >>> [variable.name for variable in circuit.variables if variable.named]
        ['after_anchor', 'key']
    """

    layout: str
    variables: tuple[Variable, ...]
    heads: tuple[Head, ...]
    guards: tuple[Guard, ...]
    output: tuple[str, ...]
    error_bound: float | None = None

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What an input must satisfy, in words. `run` raises on one that does not."""
        return tuple(dict.fromkeys(guard.assumption for guard in self.guards))

    def edges(self) -> list[tuple[str, str]]:
        """Which variable feeds which."""
        return [(source, variable.name) for variable in self.variables for source in variable.reads]

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Circuit":
        """The inverse of `dataclasses.asdict`."""
        variables = [Variable(**_fields(v, origin=Origin(**v["origin"]))) for v in record["variables"]]
        heads = [
            Head(**_fields(head, reaches=[Reach(**reach) for reach in head.get("reaches", ())]))
            for head in record["heads"]
        ]
        guards = [
            Guard(**_fields(guard, probes=[Probe(**_fields(probe)) for probe in guard["probes"]]))
            for guard in record["guards"]
        ]
        return cls(**_fields(record, variables=variables, heads=heads, guards=guards))


def _fields(record: dict[str, Any], **replaced: Any) -> dict[str, Any]:
    return {name: _frozen(value) for name, value in (record | replaced).items()}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
