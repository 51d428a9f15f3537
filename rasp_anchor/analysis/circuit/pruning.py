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
_GLANCED = 32  # the inputs nearest to a tie. A cut is tried on these first, and most that fail do so there


class Pruning:
    def __init__(self, ablation: Ablation) -> None:
        self._ablation = ablation
        self._glanced = np.sort(ablation.nearest_to_a_tie()[:_GLANCED])
        self._glance = ablation.on(self._glanced)
        self._graph = ablation.graph
        self._kept = self._graph.exists.copy()
        self._now = ablation.whole

    def prune(self) -> tuple[Bools, Floats]:
        """The needed edges, and as [readers, writers] the share of the log odds that rests on each."""
        effects = np.zeros(self._kept.shape)
        for reader in reversed(range(len(self._graph.readers))):
            if self._graph.reaching_output(self._kept)[reader]:
                self._cut_among(reader, np.flatnonzero(self._kept[reader]), effects)
            else:
                self._kept[reader] = False
        return self._kept, effects

    def _cut_among(self, reader: int, writers: Ints, effects: Floats) -> None:
        """Cut these edges of one reader together, or failing that as many as can go, the latest first."""
        trial = self._kept.copy()
        trial[reader, writers] = False
        most_lost = self._most_lost()
        glanced = self._glance.keeping(trial)
        lost_elsewhere = (~self._now.keeps_input).sum() - (~self._now.keeps_input[self._glanced]).sum()
        if (~glanced.keeps_input).sum() + lost_elsewhere <= most_lost:
            after = self._ablation.keeping(trial)
            if (~after.keeps_input).sum() <= most_lost:
                self._kept, self._now = trial, after
                return
        if len(writers) == 1:
            before = self._now.log_odds[np.isin(self._ablation.rows, self._glanced)]
            effects[reader, writers] = (before - glanced.log_odds).mean() / self._ablation.span
        else:
            half = len(writers) // 2
            self._cut_among(reader, writers[half:], effects)
            self._cut_among(reader, writers[:half], effects)

    def _most_lost(self) -> float:
        """How many inputs may lack an answer after the next cut."""
        keeps_input = self._now.keeps_input
        return len(keeps_input) * min(1 - float(keeps_input.mean()) + _LOST_BY_A_CUT, _LOST_IN_ALL)
