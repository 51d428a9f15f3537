"""Whether a model needs anything besides a program's variables.

Every head that carries none of them is held at its mean, given the token and the position. The answers must
stay. That is tried once for each step, with the earlier steps' heads replaced by their fitted codes, so that
they can pass on their variables and nothing more, and with the step's own heads unable to hear each other.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from rasp_anchor.analysis.causal.codebook import Codebook
from rasp_anchor.analysis.causal.codes import factors_at
from rasp_anchor.analysis.causal.experiment import where_live
from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.interchange import Group, in_order
from rasp_anchor.analysis.causal.patches import one_each
from rasp_anchor.analysis.causal.shares import Share
from rasp_anchor.analysis.causal.variables import Variables
from rasp_anchor.language.values import Bools
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.sites import Site
from rasp_anchor.tasks.examples import PAD, Examples

Jobs = Mapping[Site, Variables]  # for each head that is left working, the step that it serves
_ENOUGH = 0.95  # of the answers kept. Under this, further heads are tried
_NEGLIGIBLE = 0.02
_MOST_PRUNED = 32  # heads. Trying to do without each takes several passes


@dataclass(frozen=True)
class Circuitry:
    """The heads that a model needs, and how much of its behaviour they keep."""

    kept: Share  # of the answers that need attention at all
    helpers: dict[Variables, Group]  # needed besides the groups, by the step whose variables they carry
    unexplained: Group  # needed, but no step accounts for what they do


def completeness(codebook: Codebook, hypothesis: Hypothesis, groups: Mapping[Variables, Group]) -> Circuitry:
    """`groups` are the heads that passed each step's interchange."""
    samples = codebook.experiment.samples
    choosing = _Ablations(codebook, hypothesis, samples.choosing)
    jobs = {head: step for step, group in groups.items() for head in group}
    others = [head for head in codebook.model.heads if head not in jobs]
    helpers: dict[Site, Variables] = {}
    unexplained: Group = ()
    if others and choosing.kept(jobs).value < _ENOUGH:
        likeliest = {head: choosing.likeliest_step(head, groups) for head in others}
        by_need = choosing.by_need(others)
        chosen = _fewest(by_need, lambda heads: choosing.kept(jobs | {h: likeliest[h] for h in heads}).value)
        helpers = {head: likeliest[head] for head in chosen}
        if choosing.kept(jobs | helpers).value < _ENOUGH:
            needed = _fewest(by_need, lambda heads: choosing.kept_by([*jobs, *heads]).value)
            unexplained = in_order([head for head in needed if head not in helpers])

    kept = _Ablations(codebook, hypothesis, samples.testing).kept(jobs | helpers)
    by_step = {step: in_order([h for h in helpers if helpers[h] == step]) for step in helpers.values()}
    return Circuitry(kept, by_step, unexplained)


def kept_by(codebook: Codebook, hypothesis: Hypothesis, heads: Sequence[Site]) -> Share:
    """How much of the model's behaviour these heads account for, whatever they compute."""
    return _Ablations(codebook, hypothesis, codebook.experiment.samples.testing).kept_by(heads)


def _fewest(ranked: Sequence[Site], score: Callable[[Sequence[Site]], float]) -> list[Site]:
    """A few of the heads, the most needed first, that score about as well as any number of them."""
    sizes = sorted({0, len(ranked), *(2**power for power in range(len(ranked).bit_length()))})
    best: list[Site] = []
    highest = -1.0
    for size in sizes:
        if highest < _ENOUGH and (value := score(ranked[:size])) > highest + _NEGLIGIBLE:
            best, highest = list(ranked[:size]), value
    for head in best[::-1] if len(best) <= _MOST_PRUNED else ():
        rest = [other for other in best if other != head]
        if score(rest) >= min(highest - _NEGLIGIBLE, _ENOUGH):
            best = rest
    return best


class _Ablations:
    """One model on one set of inputs, with some of its heads silenced."""

    def __init__(self, codebook: Codebook, hypothesis: Hypothesis, examples: Examples) -> None:
        self._codebook = codebook
        self._model = codebook.model
        self._hypothesis = hypothesis
        self._examples = examples
        self._truth = codebook.experiment.live_run(hypothesis, examples)
        self._run = self._model.record(examples)
        self._fitted = cache(self._fit)

        # An answer that survives without any head says nothing about heads.
        is_right = self._is_right([], examples.scored)
        needs_attention = is_right & ~self._is_right(self._silenced([]), examples.scored)
        self._targets = one_each(needs_attention, np.random.default_rng(codebook.experiment.seed))

    def kept_by(self, working: Sequence[Site]) -> Share:
        """The answers that stay when only these heads work."""
        return self._share(self._silenced(working))

    def kept(self, jobs: Jobs) -> Share:
        """The answers that stay in the worst of the trials that this module describes."""
        steps = self._hypothesis.steps
        shares = []
        for number, step in enumerate(steps):
            own = [head for head, job in jobs.items() if job == step]
            later = [head for head, job in jobs.items() if job in steps[number + 1 :]]
            earlier = [head for head in jobs if head not in own and head not in later]
            before = self._silenced(list(jobs))
            before += [Intervention(head, self._fitted(head, jobs[head])) for head in earlier]
            shares.append(self._share(before + self._deaf_to_each_other(own, before)))
        return min(shares, key=lambda share: share.value, default=self.kept_by([]))

    def by_need(self, heads: Sequence[Site]) -> list[Site]:
        """The heads in order of how much the right answer loses when each alone is held at its mean."""
        labels = self._truth.run.answers[self._targets]

        def margin(logits: Array) -> float:
            return float(self._model.margin(logits, labels).mean()) if len(labels) else 0.0

        ablations = [[Intervention(head, self._fitted(head, ()))] for head in heads]
        margins = self._run.try_each(ablations, self._targets, margin)
        return [heads[place] for place in np.argsort(margins, kind="stable")]

    def likeliest_step(self, head: Site, groups: Mapping[Variables, Group]) -> Variables:
        """The step, or the optional variable, that explains most of the head's output."""
        hypothesis = self._hypothesis
        steps: list[Variables] = [(v,) for v in hypothesis.variables if v.by_attention and v.optional]
        steps = [step for step in steps if hypothesis.live_on_sample[step[0]].any()]
        for step, group in groups.items():
            steps.append(step)
            if not group or head.layer <= group[0].layer:  # it comes too early to serve a later step
                break
        self._run.keep(*{other.whole for other in self._model.heads})

        def explained(step: Variables) -> float:
            cells = where_live(self._truth.live, step, self._examples)
            around_mean = (self._run[head] - self._fitted(head, ()))[cells]
            around_code = (self._run[head] - self._fitted(head, step))[cells]
            return float(((around_mean**2).sum() - (around_code**2).sum()) / max(cells.sum(), 1))

        return max(steps, key=explained, default=())  # a program may have no head that matters

    def _fit(self, head: Site, variables: Variables) -> Array:
        """The head's output by its code where `variables` matter, and by its mean elsewhere."""
        examples = self._examples
        live = where_live(self._truth.live, variables, examples)
        elsewhere = (examples.tokens != PAD) & ~live
        width = self._model.model.network.shape_at(head, 1)[-1]
        fitted = np.zeros((*live.shape, width), np.float32)
        if live.any():
            values = {variable: self._truth.run.values[variable] for variable in variables}
            code = self._codebook.code(self._hypothesis, variables, (head,))
            fitted[live] = code(factors_at(examples, values, live))
        if elsewhere.any():
            sample = self._hypothesis.on_sample.examples
            is_always_live = where_live(self._hypothesis.live_on_sample, variables, sample)[
                sample.tokens != PAD
            ].all()
            mean = self._codebook.code(self._hypothesis, () if is_always_live else variables, (head,), False)
            fitted[elsewhere] = mean(factors_at(examples, {}, elsewhere))
        return fitted

    def _silenced(self, working: Sequence[Site]) -> list[Intervention]:
        return [
            Intervention(head, self._fitted(head, ())) for head in self._model.heads if head not in working
        ]

    def _deaf_to_each_other(self, heads: Sequence[Site], before: list[Intervention]) -> list[Intervention]:
        """Each head's output as it is when those of its own step in earlier layers are at their mean."""
        outputs = []
        for layer in sorted({head.layer for head in heads})[1:]:
            muted = [Intervention(head, self._fitted(head, ())) for head in heads if head.layer < layer]
            alone = self._run.intervene(*before, *muted)
            outputs += [Intervention(h, alone.keep(h.whole)) for h in heads if h.layer == layer]
        return outputs

    def _is_right(self, interventions: Sequence[Intervention], at: Bools) -> Bools:
        logits = self._run.intervene(*interventions).logits_at(at)
        is_right = np.zeros(at.shape, bool)
        is_right[at] = self._model.gives(logits, self._truth.run.answers[at])
        return is_right

    def _share(self, interventions: Sequence[Intervention]) -> Share:
        return Share.of(self._is_right(interventions, self._targets)[self._targets])
