"""A definition of `.rasp` text on the running example, for a terminal."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from rasp_anchor.language.text.example import on_example
from rasp_anchor.language.text.session import Function
from rasp_anchor.language.text.sops import Selector, SOp
from rasp_anchor.language.values import Value, show
from rasp_anchor.report.trace import aligned, text_of

_LISTED = 40  # items of a list or dict
_DEEPEST = 3


def shown(name: str, value: Any, example: Sequence[Value], *, causal: bool) -> str:
    """An s-op under the example's tokens, a selector as a grid, and anything else as it would be written."""
    tokens = [_cell(token) for token in example]
    if isinstance(value, SOp):
        cells = map(_cell, on_example(value.expr, example, causal=causal))
        return aligned([["", "input", *tokens], ["", name, *cells]])
    if isinstance(value, Selector):
        rows = [["", name, *tokens]]
        for token, selected in zip(tokens, on_example(value.expr, example, causal=causal), strict=True):
            rows.append(["", token, *("1" if is_selected else "." for is_selected in selected)])
        return aligned(rows)
    if isinstance(value, Function):
        return f"  {name}({', '.join(value.parameters)}) is a function"
    return f"  {name} = {_written(value, _DEEPEST)}"


def _cell(value: Value) -> str:
    return text_of(value if isinstance(value, float) else show(value))


def _written(value: Any, depth: int) -> str:
    if isinstance(value, list | dict):
        keys = list(islice(value if isinstance(value, dict) else range(len(value)), _LISTED if depth else 0))
        items = [_written(value[key], depth - 1) for key in keys]
        if isinstance(value, dict):
            items = [f"{_written(key, 0)}: {item}" for key, item in zip(keys, items, strict=True)]
        if len(keys) < len(value):
            items.append("...")
        return ("{%s}" if isinstance(value, dict) else "[%s]") % ", ".join(items)
    if isinstance(value, str):
        return f'"{value}"' if value.isprintable() else repr(value)
    if isinstance(value, int | float):
        return repr(value)
    return {SOp: "<s-op>", Selector: "<selector>"}.get(type(value), "<function>")
