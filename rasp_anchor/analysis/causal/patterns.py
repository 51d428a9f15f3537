"""How alike a compiled head and a learned one look. This is never evidence that a head is used."""

from dataclasses import dataclass

import numpy as np

from rasp_anchor.analysis.causal.experiment import LiveRun
from rasp_anchor.analysis.causal.variables import ProgramVariable
from rasp_anchor.language.values import Bools, Floats
from rasp_anchor.model import sites
from rasp_anchor.model.recording import Recording
from rasp_anchor.model.sites import Site
from rasp_anchor.tasks.examples import PAD


@dataclass(frozen=True)
class CompiledPattern:
    """A compiled head's attention on the rows that reach an answer and select something."""

    rows: Bools  # [inputs, length]
    weights: Floats  # [rows, length]
    present: Bools  # [inputs, length]

    @classmethod
    def of(cls, variable: ProgramVariable, watched: LiveRun) -> "CompiledPattern":
        selected = watched.run.selected[variable]
        rows = watched.live[variable] & selected.any(axis=2)
        return cls(rows, _without_bos(selected[rows].astype(float)), watched.run.examples.tokens != PAD)

    def similarity(self, pattern: Floats) -> float:
        """The weight that the two heads share: 1 for equal patterns, and 0 for disjoint ones."""
        if not len(self.weights):
            return 0.0
        shared = np.minimum(self.weights, _without_bos(pattern[self.rows]))
        return float(shared.sum(axis=1).mean())

    def similarities(self, run: Recording) -> dict[Site, float]:
        """That of each head of a model, recorded on the same inputs."""
        heads = run.model.network.heads
        run.keep(*{sites.pattern(head.layer) for head in heads})
        return {head: self.similarity(run[pattern_of(head)]) for head in heads}

    def uniform_similarity(self, causal: bool) -> float:
        """That of a head which attends evenly to all that it can see."""
        length = self.rows.shape[1]
        visible = np.tri(length) if causal else np.ones((length, length))
        return self.similarity(visible * self.present[:, None])


def pattern_of(head: Site) -> Site:
    return sites.pattern(head.layer, head.index)


def _without_bos(rows: Floats) -> Floats:
    shares: Floats = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-30)
    return shares
