"""How alike two heads look. This is never evidence that a head is used."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rasp_anchor.analysis.causal.hypothesis import SELECTED
from rasp_anchor.analysis.causal.patching import Place
from rasp_anchor.language.values import Bools, Floats
from rasp_anchor.model.architecture import Array


@dataclass(frozen=True)
class Target:
    """A compiled head's pattern on the rows that reach the answer and select something."""

    rows: Bools  # [inputs, length]
    weights: Floats  # [rows, length]

    @classmethod
    def of(cls, pattern: Array, live: Bools) -> "Target":
        rows = live & (pattern.max(axis=2) > SELECTED)
        return cls(rows, _without_bos(pattern[rows]))

    def similarity(self, pattern: Floats) -> float:
        """The weight that the two heads share: 1 for equal patterns, and 0 for disjoint ones."""
        if not len(self.weights):
            return 0.0
        shared = np.minimum(self.weights, _without_bos(pattern[self.rows]))
        return float(shared.sum(axis=1).mean())

    def similarities(self, patterns: Mapping[Place, Array]) -> dict[Place, float]:
        return {head: self.similarity(pattern) for head, pattern in patterns.items()}

    def uniform_similarity(self, causal: bool) -> float:
        """That of a head which attends evenly to all that it can see."""
        count, length = self.rows.shape
        visible = np.tri(length) if causal else np.ones((length, length))
        return self.similarity(np.broadcast_to(visible, (count, length, length)))


def _without_bos(rows: Floats) -> Floats:
    shares: Floats = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-30)
    return shares
