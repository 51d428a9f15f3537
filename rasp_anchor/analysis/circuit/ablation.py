"""A model with all but some of its edges cut, and how much of its behaviour that leaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.circuit.records import Baseline
from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.edges import Cut
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, Labels


@dataclass(frozen=True)
class Behaviour:
    keeps_answer: Bools  # [scored positions]
    keeps_input: Bools  # [inputs]: every scored answer of it
    log_odds: Floats  # [scored positions]: of the model's own answers


class Ablation:
    """One model on some inputs. An edge that is cut carries its writer's mean."""

    def __init__(self, model: Model, examples: Examples) -> None:
        self.examples = examples
        self.graph = model.network.graph
        labels = Labels()
        self.reader = TaskModel(model, labels)
        self.run = self.reader.record(examples)
        self._logits = self.run.logits_at(examples.scored)
        self.answers = labels.codes(model.readout.decode(self._logits))
        self.means: Mapping[int, Array] = {}  # by writer, [positions, d_model]
        self.rows = np.nonzero(examples.scored)[0]  # the input of each answer
        self._present = examples.tokens != PAD

    def measure_means(self, baseline: Baseline, longest: int) -> dict[int, Array]:
        """Each writer's mean on these inputs, for inputs of up to `longest` tokens."""
        self.run.keep(*{writer.site.whole for writer in self.graph.writers if writer.site})
        counts = self._present.sum(axis=0, dtype=np.float32)[:, None]
        means = {}
        for number, writer in enumerate(self.graph.writers):
            sums = self.run.term_of(writer, summed=True)
            means[number] = np.tile(sums.sum(axis=0) / counts.sum(), (longest, 1))
            if baseline == "position":  # past the longest of these inputs, the mean of all stands in
                seen = np.flatnonzero(counts)
                means[number][seen] = sums[seen] / counts[seen]
        return means

    @cached_property
    def whole(self) -> Behaviour:
        return self._behaviour(self._logits)

    @cached_property
    def empty(self) -> Behaviour:
        return self.keeping(np.zeros_like(self.graph.exists))

    def keeping(self, kept: Bools) -> Behaviour:
        """With every edge cut but these."""
        # Cutting what never reaches the output would change nothing, and take time.
        edges = self.graph.exists & ~kept & self.graph.reaching_output(kept)[:, None]
        if not edges.any():
            return self.whole
        cut = Cut(edges, self._terms, self._present)
        return self._behaviour(self.run.rewired(cut).logits_at(self.examples.scored))

    @cached_property
    def span(self) -> float:
        """The mean log odds that all the edges together add. Effects are shares of this."""
        added = float((self.whole.log_odds - self.empty.log_odds).mean())
        return added if added > 0 else 1.0

    def recovered(self, behaviour: Behaviour) -> float:
        """The share of the log odds that the edges account for."""
        return 1 - float((self.whole.log_odds - behaviour.log_odds).mean()) / self.span

    def nearest_to_a_tie(self) -> Ints:
        """The inputs, in order of the least log odds that any of their answers has."""
        least = np.full(len(self.examples), np.inf)
        np.minimum.at(least, self.rows, self.whole.log_odds)
        return np.argsort(least, kind="stable")

    def on(self, rows: Ints) -> "Ablation":
        """The same on some of the inputs."""
        fewer = Ablation(self.reader.model, self.examples[rows])
        fewer.means = self.means
        return fewer

    @cached_property
    def _terms(self) -> dict[int, Array]:
        count, longest = self._present.shape
        return {
            writer: np.broadcast_to(mean[:longest], (count, longest, mean.shape[1]))
            for writer, mean in self.means.items()
        }

    def _behaviour(self, logits: Array) -> Behaviour:
        keeps_answer = self.reader.gives(logits, self.answers)
        lost = np.bincount(self.rows[~keeps_answer], minlength=len(self.examples))
        return Behaviour(keeps_answer, lost == 0, self.reader.log_odds(logits, self.answers))
