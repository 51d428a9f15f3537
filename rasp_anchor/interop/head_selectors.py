"""Reading a compiled head's selector back out of its weights.

In the last dimension of such a head every query is the same, and the keys hold the score of BOS and any order
that breaks ties. The other dimensions are the selector. It gives every selected key one score, and all its
scores lie whole steps apart. BOS scores no more than a selected key, and more than any other.
"""

import math
from dataclasses import dataclass

import numpy as np

from rasp_anchor.interop.conventions import block_weight
from rasp_anchor.interop.extension import Sum
from rasp_anchor.interop.ranges import StreamRanges
from rasp_anchor.interop.uniform import common_divisor, padded
from rasp_anchor.language.values import Floats
from rasp_anchor.model.model import Model

# With more values than this and than its dimensions, a variable is matched by the digits or the bits of its
# number. So many of its values show the step as well as all would.
_ENOUGH_VALUES = 128


@dataclass(frozen=True)
class HeadSelector:
    """`queries · keys` is `top` if it selects, and at least `step` less if not. Both are 0 at BOS."""

    queries: list[Sum]
    keys: list[Sum]
    top: float
    step: float


def selector_of(model: Model, layer: int, index: int, ranges: StreamRanges, bos: Floats) -> HeadSelector:
    """`bos` is the residual stream that the head reads at BOS."""
    query_weights, query_bias = _projection(model, layer, index, "Q")
    key_weights, key_bias = _projection(model, layer, index, "K")
    last = np.flatnonzero(query_bias)[-1]  # zeros pad the head to the width of its layer
    bos_score = query_bias[last] * (bos @ key_weights[:, last] + key_bias[last])

    def spanning(weights: Floats, bias: Floats) -> list[Floats]:
        """One vector that this side can be, and for each variable, what its other values add to that."""
        terms = [np.unique(rows, axis=0) for rows in ranges.by_value(2 * layer, weights[:, :last])]
        first = sum((rows[:1] for rows in terms), bias[None, :last])
        return [first, *(rows[1:] - rows[0] for rows in terms)]

    queries, keys = spanning(query_weights, query_bias), spanning(key_weights, key_bias)
    some_score = (queries[0] @ keys[0].T).item()
    enough = max(_ENOUGH_VALUES, last + 1)
    differences = [
        common_divisor(one[:enough] @ other.T)
        for query in queries
        for key in keys
        for one, other in ((query, key), (key, query))
        if query is not queries[0] or key is not keys[0]
    ]
    # If all scores are the same, any step will do that has BOS on the right side.
    step = common_divisor(np.array(differences)) or 2 * abs(some_score - bos_score) or 1
    return HeadSelector(
        queries=list(map(Sum.of_weights, query_weights.T[:last], query_bias)),
        keys=list(map(Sum.of_weights, key_weights.T[:last], key_bias)),
        top=some_score + step * math.ceil((bos_score - some_score) / step),
        step=step,
    )


def _projection(model: Model, layer: int, index: int, letter: str) -> tuple[Floats, Floats]:
    weights = model.network.weight(layer, f"attn.W_{letter}")
    heads, _, size = weights.shape
    bias = padded(model.weights.get(block_weight(layer, f"attn.b_{letter}")), heads, size)
    return weights[index].astype(np.float64), bias[index].astype(np.float64)
