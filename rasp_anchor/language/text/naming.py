"""Giving s-ops the names that the text has for them, so that the model has a labelled variable for each.

Only a name's last value gets it. A named s-op cannot be folded into its readers, so naming each turn of a
loop would cost a layer a turn.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.language.origin import Expr
from rasp_anchor.language.text.sops import Selector, SOp


class Names:
    """Names expressions in place, since others already refer to them."""

    def __init__(self) -> None:
        self._locals: dict[int, tuple[Expr, str, str]] = {}  # by id: the expression, its function, its name
        self._named: list[Expr] = []

    def give_local(self, function: str, values: Mapping[str, Any]) -> None:
        """Note the names that a call of `function` ends with."""
        for name, expr in reversed(list(_nameable(values))):
            self._locals[id(expr)] = expr, function, name

    def give_top_level(self, values: Mapping[str, Any]) -> None:
        """Name everything afresh. A top-level name wins over a local one, and the first over an alias."""
        for expr in self._named:
            _rename(expr, rasp.default_name(expr))
        named = []
        for expr, function, name in self._locals.values():
            named.append((f"{function}.{name}" if name in values else name, expr))
        named += reversed(list(_nameable(values)))
        for name, expr in named:
            _rename(expr, name)
        self._named = [expr for _, expr in named]


def _nameable(values: Mapping[str, Any]) -> Iterator[tuple[str, Expr]]:
    """Built-in s-ops, such as `indices`, keep their own names."""
    for name, value in values.items():
        if isinstance(value, SOp | Selector) and value.expr.children and value.expr.written_at:
            yield name, value.expr


def _rename(expr: Expr, name: str) -> None:
    expr.annotations = {**expr.annotations, "name": name}
