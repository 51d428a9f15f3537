"""Running an expression of `.rasp` text on one input, by the interpreter."""

from collections.abc import Sequence
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.blocks import declared
from rasp_anchor.language.interpreter import interpret
from rasp_anchor.language.origin import Expr, origins, walk
from rasp_anchor.language.values import Value


def on_example(expr: Expr, tokens: Sequence[Value], *, causal: bool = False) -> list[Any]:
    """An s-op's value at each position, or a selector's rows."""
    root = rasp.SelectorWidth(expr) if isinstance(expr, rasp.Selector) else expr
    results: dict[int, Any] = {}
    failure = None
    try:
        interpret(root, tokens, causal=causal, results=results)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        failure = error

    for part in walk(root):
        if isinstance(part, rasp.Aggregate | rasp.SelectorWidth):
            most = declared(part.selector, "at_most")
            widths = [sum(row) for row in results[id(part.selector)]]
            if most and max(widths) > most:
                raise RaspAnchorError(
                    f"{origins(root)[id(part)]} selects {max(widths)} positions at position "
                    f"{widths.index(max(widths))}, and can take only {most}. Narrow the selector. "
                    "Strings and bools have no mean: to average bools, write indicator(...)."
                )
        if id(part) not in results:
            raise RaspAnchorError(
                f"{origins(root)[id(part)]} fails on this input ({type(failure).__name__}: {failure}). "
                "Change the input or the expression."
            ) from failure
    return list(results[id(expr)])
