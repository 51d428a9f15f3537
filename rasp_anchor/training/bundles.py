"""Weights gathered into a few arrays for the optimiser, which halves the JIT and shortens each step."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

REST = "rest"
_SUBLAYERS = ("attn", "mlp", "lstm")


class Bundles:
    """One vector, `REST`, and for Muon a stack [matrices, inputs, outputs] for each size of block matrix.

    The methods take NumPy or JAX arrays.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], stack_matrices: bool) -> None:
        self._shapes = shapes
        self._members: dict[str, list[str]] = defaultdict(list)
        for name, shape in shapes.items():
            is_block_matrix = any(f".{sublayer}.W_" in name for sublayer in _SUBLAYERS)
            if stack_matrices and is_block_matrix:
                bundle = str(_as_matrix(name, np.empty(shape)).shape)
            else:
                bundle = REST
            self._members[bundle].append(name)

    def gather(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        library = weights["W_E"].__array_namespace__()
        bundles = {}
        for bundle, names in self._members.items():
            if bundle == REST:
                bundles[bundle] = library.concatenate([weights[name].ravel() for name in names])
            else:
                bundles[bundle] = library.stack([_as_matrix(name, weights[name]) for name in names])
        return bundles

    def scatter(self, bundles: Mapping[str, Any]) -> dict[str, Any]:
        """The inverse of `gather`."""
        weights = {}
        for bundle, names in self._members.items():
            flat = bundles[bundle].ravel()
            start = 0
            for name in names:
                shape = self._shapes[name]
                part = flat[start : start + math.prod(shape)]
                start += math.prod(shape)
                if bundle != REST and _reads_into_heads(name):
                    heads, width, d_head = shape
                    weights[name] = part.reshape(width, heads, d_head).swapaxes(0, 1)
                else:
                    weights[name] = part.reshape(shape)
        return weights


def _reads_into_heads(name: str) -> bool:
    return name.endswith(("W_Q", "W_K", "W_V"))


def _as_matrix(name: str, weight: Any) -> Any:
    """A layer's heads count as one matrix."""
    if _reads_into_heads(name):
        return weight.swapaxes(0, 1).reshape(weight.shape[1], -1)
    return weight.reshape(-1, weight.shape[-1])
