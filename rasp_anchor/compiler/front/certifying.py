"""Writing down what lowering has done, as a `Certificate`."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from rasp_anchor.compiler.certificate import Certificate, Claim, Digits, Quantity
from rasp_anchor.compiler.front.builder import Builder
from rasp_anchor.compiler.front.numbers import Number
from rasp_anchor.compiler.graph import Check, Linear, Node, View
from rasp_anchor.language.values import Ints

_PLAIN_DATA = ("values", "origin", "bounds", "pairs", "crowding", "outcomes")


@dataclass(frozen=True)
class Lowered:
    """One expression's results: a `Claim`, but for `Number`s, which later readers still change."""

    made: Any
    kept: Any
    checks: list[Check]
    digits: Digits | None


def certificate(
    builder: Builder,
    lowered: Mapping[int, Lowered],
    output: View,
    number: Linear | None,
    merged: Mapping[Node, Ints],
) -> Certificate:
    """Call this before merging, which changes nodes and views in place, and fills in `merged`."""
    draft = _Copier()
    nodes = draft(builder.nodes)  # operands first, so copying never goes deep
    return Certificate(
        claims={
            key: Claim(draft(step.made), draft(step.kept), draft(step.checks), draft(step.digits))
            for key, step in lowered.items()
        },
        counts=draft(builder.counts),
        winners={draft(picked): draft(winner) for picked, winner in builder.winners.items()},
        nodes=nodes,
        checks=draft(builder.checks),
        output=draft(output),
        number=draft(number),
        drafts=dict(zip(builder.nodes, nodes, strict=True)),
        merged=merged,
    )


class _Copier:
    """Copies parts of a graph, each once. Arrays and values are shared, since nothing changes them."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def __call__(self, part: Any) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(map(self, part))
        if not is_dataclass(part):
            return part
        if id(part) not in self._copies:
            self._copies[id(part)] = self._quantity(part) if isinstance(part, Number) else self._record(part)
        return self._copies[id(part)]

    def _record(self, part: Any) -> Any:
        duplicate = copy.copy(part)
        for field in fields(part):
            if field.name not in _PLAIN_DATA:
                vars(duplicate)[field.name] = self(getattr(part, field.name))
        return duplicate

    def _quantity(self, number: Number) -> Quantity:
        linear, kind, level, view = self((number.linear, number.kind, number.level, number.view))
        return Quantity(linear, kind, number.weights, number.when_empty, level, view)
