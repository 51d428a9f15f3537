"""tracr's interpreter, the reference for every check."""

from collections.abc import Sequence
from typing import Any

from tracr.rasp import causal_eval, rasp

from rasp_anchor.language.blocks import declared
from rasp_anchor.language.origin import Expr, walk
from rasp_anchor.language.tables import deep_calls
from rasp_anchor.language.values import Value

PositionIds = Sequence[Sequence[int]]  # one list of IDs a table


def interpret(
    root: Expr,
    tokens: Sequence[Value],
    *,
    causal: bool,
    positions: PositionIds | None = None,
    results: dict[int, Any] | None = None,
) -> dict[int, Any]:
    """The value of every expression under `root`, by `id`. Raises whatever the program raises.

    tracr evaluates each node. It is handed the children's results, since alone it would recurse,
    and recompute a shared child once for every path to it. A caller who gives the dict of `results` can
    see how far a program got before it raised.
    """
    results = {} if results is None else results
    evaluator = causal_eval.CausalEvaluator() if causal else rasp.DefaultRASPEvaluator()
    evaluate_one = evaluator.evaluate
    evaluator.evaluate = lambda child, _: results[id(child)]
    with deep_calls():
        for expr in walk(root, lambda expr: expr.children):  # a pick too is run as it is spelled out
            table = declared(expr, "position_table")
            if table is not None and positions is not None:
                results[id(expr)] = list(positions[table])
            else:
                results[id(expr)] = evaluate_one(expr, tokens)
    return results
