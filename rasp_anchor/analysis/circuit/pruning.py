"""The circuit of a small model: cut each edge, last reader first, and keep the cut if the answers stay.

This is ACDC (arXiv:2304.14997), with whole inputs as the measure, so that a rare answer counts as much as a
common one. Edges are tried in groups, since most are not needed.
"""

import numpy as np

from rasp_anchor.analysis.circuit.ablation import Ablation
from rasp_anchor.language.values import Bools, Floats, Ints

# Shares of the inputs that may lose an answer. A trained model has near ties, which any change can tip.
_LOST_BY_A_CUT = 0.005  # so a cause that decides 1 input in 100 is kept
_LOST_IN_ALL = 0.02


class Pruning:
    def __init__(self, ablation: Ablation) -> None:
        self._ablation = ablation
        self._graph = ablation.graph
        self.kept = self._graph.exists.copy()
        self._now = ablation.whole

    def prune(self) -> tuple[Bools, Floats]:
        """The needed edges, and as [readers, writers] the share of the log odds that rests on each."""
        effects = np.zeros(self.kept.shape)
        for reader in reversed(range(len(self._graph.readers))):
            if self._graph.reaching_output(self.kept)[reader]:
                self._cut_among(reader, np.flatnonzero(self.kept[reader]), effects)
            else:
                self.kept[reader] = False
        return self.kept, effects

    def _cut_among(self, reader: int, writers: Ints, effects: Floats) -> None:
        """Cut these edges of one reader together, or failing that as many as can go, the latest first."""
        trial = self.kept.copy()
        trial[reader, writers] = False
        after = self._ablation.keeping(trial)
        lost = 1 - after.keeps_input.mean()
        lost_before = 1 - self._now.keeps_input.mean()
        if lost <= min(lost_before + _LOST_BY_A_CUT, _LOST_IN_ALL):
            self.kept, self._now = trial, after
        elif len(writers) == 1:
            effects[reader, writers] = self._ablation.recovered(self._now) - self._ablation.recovered(after)
        else:
            half = len(writers) // 2
            self._cut_among(reader, writers[half:], effects)
            self._cut_among(reader, writers[:half], effects)
