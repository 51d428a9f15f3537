"""What a model does on the search's inputs: its answers, the heads that they need, and their activations."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.dependence import places_of
from rasp_anchor.analysis.decompile.columns import Cells, cells_of
from rasp_anchor.analysis.decompile.encoding import Groups, unexplained
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Bools, Floats, Value, is_number
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.model.sites import Site
from rasp_anchor.tasks.examples import PAD, Examples, Labels

_ABLATED_TOKENS = 6000
_KEPT = 0.985  # of the answers, without the heads that are not needed
_NEAR_TIE = 0.7  # a lead in logits, at which the answer is twice as likely as the next


def answered(model: Model, examples: Examples) -> Examples:
    """The same inputs, labelled with the model's answers."""
    logits = TaskModel(model, Labels()).record(examples).logits_at(examples.scored)
    answers = model.readout.decode(logits).tolist()
    known = Labels()
    labels = np.full(examples.tokens.shape, PAD)
    labels[examples.scored] = known.codes(map(_rounded, answers) if model.readout.numerical else answers)
    return replace(examples, values=tuple(known.values), labels=labels)


def _rounded(answer: Value) -> Value:
    """The simple fraction that a float32 output stands for, if there is one."""
    if not is_number(answer):
        return answer
    fraction = Fraction(answer).limit_denominator(200)
    if abs(fraction - answer) > 1e-5 * max(1, abs(answer)):
        return round(answer, 5)
    return int(fraction) if fraction.denominator == 1 else float(fraction)


class Observation:
    def __init__(self, model: Model, examples: Examples) -> None:
        self.model = model
        self.examples = answered(model, examples)
        self._reader = TaskModel(model, Labels(self.examples.values))
        layers = {head.layer for head in model.network.heads}
        wanted = [kind(layer) for layer in layers for kind in (sites.head, sites.pattern)]
        self.run = self._reader.record(self.examples).keep(*wanted)

        self._few = self.examples[: max(1, int(_ABLATED_TOKENS / examples.lengths.mean()))]
        self._on_few = self._reader.record(self._few)
        self._at_mean = {head: Intervention(head, self._mean(head)) for head in model.network.heads}

    @cached_property
    def needed(self) -> list[Site]:
        """The heads that are left when as many as possible are held at their mean, the least missed first."""
        heads = self.model.network.heads
        alone = {head: self.kept_without([head]).value for head in heads}
        least = 1.0 if self.is_exact else _KEPT
        idle: list[Site] = []
        for head in sorted(heads, key=alone.__getitem__, reverse=True):
            if alone[head] >= least and (not idle or self.kept_without([*idle, head]).value >= least):
                idle.append(head)
        return [head for head in heads if head not in idle]

    @cached_property
    def is_exact(self) -> bool:
        """Whether every answer leads by the same amount, as if compiled. No error is then just noise."""
        if self.model.architecture.norm != "none":
            return False
        if self.model.readout.numerical:
            return True
        low, high = np.quantile(self._leads, [0.25, 0.75])
        # One-hot logits lead by 1, give or take what rounding does to a count. Trained leads are larger.
        return bool(high - low < (0.2 if high < 2 else 0.02) * high)

    @cached_property
    def _leads(self) -> Floats:
        scored = self._few.scored
        return self._reader.margin(self._on_few.logits_at(scored), self._few.labels[scored])

    @cached_property
    def is_guessing(self) -> bool:
        """Whether attention only tips near ties, as in an untrained model. No program runs there."""
        if self.model.readout.numerical:
            return False
        leads = self._leads[~self._stays(self.model.network.heads)]
        if not len(leads):
            return False
        low, median = np.quantile(leads, [0.1, 0.5])
        # A compiled model's leads are small too, but all alike.
        return bool(median < _NEAR_TIE and low < 0.4 * median)

    def kept_without(self, heads: Collection[Site]) -> Share:
        """The answers that stay when these heads are held at their mean, given the token and the position."""
        return Share.of(self._stays(heads))

    def attention(self, heads: Collection[Site], cells: Cells) -> Floats:
        """[cells, keys]: the heads' attention together, sharpened, with 1 for a query's favourite key."""
        weights = np.mean([self._pattern(head)[cells] for head in heads], axis=0)
        on_bos = 1 - weights.sum(axis=1, keepdims=True)
        highest = np.maximum(weights.max(axis=1, keepdims=True), on_bos)
        sharpened: Floats = (weights / highest) ** 2
        return sharpened

    def reaching(self, layer: int) -> Floats:
        """[inputs, length]: how much of each position's stream after `layer` attention takes to an answer."""
        reach = self.examples.scored.astype(np.float32)
        for later in sorted({head.layer for head in self.needed if head.layer > layer}, reverse=True):
            patterns = (self._pattern(head) for head in self.needed if head.layer == later)
            reach = reach + sum(np.einsum("nq,nqk->nk", reach, pattern) for pattern in patterns)
        return reach

    def _pattern(self, head: Site) -> Array:
        return self.run[sites.pattern(head.layer, head.index)]

    def _stays(self, heads: Collection[Site]) -> Bools:
        scored = self._few.scored
        logits = self._on_few.intervene(*(self._at_mean[head] for head in heads)).logits_at(scored)
        return self._reader.gives(logits, self._few.labels[scored])

    def _mean(self, head: Site) -> Array:
        examples = self.examples
        cells = cells_of(examples.tokens != PAD)
        outputs = self.run[head][cells]
        means = np.zeros_like(self.run[head])
        factors = [examples.tokens, places_of(examples), examples.scored.astype(int)]
        means[cells] = outputs - unexplained(outputs, [Groups(factor[cells]) for factor in factors])
        return means[: len(self._few)]
