"""The first stage: which heads a model needs, what each reads, and what they do on the search's inputs."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.dependence import places_of
from rasp_anchor.analysis.circuit.search import circuit_on
from rasp_anchor.analysis.deadline import check_deadline
from rasp_anchor.analysis.decompile.columns import Cells, cells_of
from rasp_anchor.analysis.decompile.encoding import Groups, unexplained
from rasp_anchor.analysis.inputs import trimmed
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Bools, Floats, Value, is_number
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.edges import OUTPUT, POSITIONS
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.model.sites import Site
from rasp_anchor.tasks.examples import PAD, Examples, Labels

_PRUNED_TOKENS = 4000
_TOKENS_AT_ONCE = 4000
_ALIKE = 0.9  # of the median lead
_NEAR_TIE = 0.7  # a lead in logits, at which the answer is twice as likely as the next


def answered(model: Model, examples: Examples) -> Examples:
    """The same inputs, labelled with the model's answers."""
    known = Labels()
    reader = TaskModel(model, known)
    labels = np.full(examples.tokens.shape, PAD)
    size = max(1, _TOKENS_AT_ONCE // examples.tokens.shape[1])
    for start in range(0, len(examples), size):
        check_deadline()
        some = examples[start : start + size]
        answers = model.readout.decode(reader.record(some).logits_at(some.scored)).tolist()
        codes = known.codes(map(_rounded, answers) if model.readout.numerical else answers)
        labels[start : start + size][some.scored] = codes
    return replace(examples, values=tuple(known.values), labels=labels)


def _rounded(answer: Value) -> Value:
    """The simple fraction that a float32 output stands for, if there is one."""
    if not is_number(answer):
        return answer
    fraction = Fraction(answer).limit_denominator(200)
    if abs(fraction - answer) > 1e-5 * max(1, abs(answer)):
        return round(answer, 5)
    return int(fraction) if fraction.denominator == 1 else float(fraction)


class PrunedModel:
    """`examples` are labelled with the model's answers. The circuit is found on the first of them."""

    def __init__(self, model: Model, examples: Examples) -> None:
        self.model = model
        self.examples = examples
        self._reader = TaskModel(model, Labels(examples.values))
        count = max(1, int(_PRUNED_TOKENS / examples.lengths.mean()))
        self._few = trimmed(examples[:count])
        others = examples[count : 2 * count] if len(examples) > count else examples
        self.circuit = circuit_on(model, self._few, others, baseline="mean")
        self.heads = [head for head in model.network.heads if str(head) in self.circuit.nodes]
        layers = {head.layer for head in self.heads}
        wanted = [kind(layer) for layer in layers for kind in (sites.head, sites.pattern)]
        self.run = self._reader.record(examples).keep(*wanted)

    def origins(self, readers: Collection[str] = (OUTPUT,)) -> set[str]:
        """The writers from which the circuit has a path to any of these readers."""
        reached: set[str] = set()
        for edge in reversed(self.circuit.edges):
            if edge.reader in readers or self.circuit.owners[edge.reader] in reached:
                reached.add(edge.writer)
        if POSITIONS not in self.model.network.graph.writer_numbers:  # attention has them in some other way
            reached.add(POSITIONS)
        return reached

    def attention(self, heads: Collection[Site], cells: Cells) -> Floats:
        """[cells, keys]: the heads' attention together, sharpened, with 1 for a query's favourite key."""
        weights = np.mean([self.pattern(head)[cells] for head in heads], axis=0)
        on_bos = 1 - weights.sum(axis=1, keepdims=True)
        highest = np.maximum(weights.max(axis=1, keepdims=True), on_bos)
        sharpened: Floats = (weights / highest) ** 2
        return sharpened

    def pattern(self, head: Site) -> Array:
        return self.run[sites.pattern(head.layer, head.index)]

    def reaching(self, layer: int) -> Floats:
        """[inputs, length]: how much of each position's stream after `layer` attention takes to an answer."""
        reach = self.examples.scored.astype(np.float32)
        for later in sorted({head.layer for head in self.heads if head.layer > layer}, reverse=True):
            patterns = (self.pattern(head) for head in self.heads if head.layer == later)
            reach = reach + sum(np.einsum("nq,nqk->nk", reach, pattern) for pattern in patterns)
        return reach

    @cached_property
    def is_guessing(self) -> bool:
        """Whether its answers are near ties, as in an untrained model. No program runs there."""
        if self.model.readout.numerical:
            return False
        scored = self._few.scored
        leads = self._reader.margin(
            self._reader.record(self._few).logits_at(scored), self._few.labels[scored]
        )
        needs_attention = ~self._stays(self.model.network.heads)
        low, median = np.quantile(
            leads[needs_attention] if needs_attention.sum() >= 10 else leads, [0.1, 0.5]
        )
        # A compiled model's leads may be small too, but they are all alike.
        return bool(median < _NEAR_TIE and low < _ALIKE * median)

    def kept_without(self, heads: Collection[Site]) -> Share:
        """The answers that stay when these heads are held at their mean, given the token and the position."""
        return Share.of(self._stays(heads))

    def _stays(self, heads: Collection[Site]) -> Bools:
        few = self._few
        at_mean = [Intervention(head, self._mean(head)[: len(few), : few.tokens.shape[1]]) for head in heads]
        logits = self._reader.record(few).intervene(*at_mean).logits_at(few.scored)
        return self._reader.gives(logits, few.labels[few.scored])

    def _mean(self, head: Site) -> Array:
        examples = self.examples
        cells = cells_of(examples.tokens != PAD)
        self.run.keep(head.whole)
        outputs = self.run[head][cells]
        means = np.zeros_like(self.run[head])
        factors = [examples.tokens, places_of(examples), examples.scored.astype(int)]
        means[cells] = outputs - unexplained(outputs, [Groups(factor[cells]) for factor in factors])
        return means
