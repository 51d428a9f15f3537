"""Whether a model needs anything besides a program's variables.

Every head that carries none of them is held at its mean, given the token and the position. The answers must
stay. That is tried once for each step, with the earlier steps' heads replaced by their fitted codes, so that
they can pass on their variables and nothing more, and with the step's own heads unable to hear each other.
A head that serves two steps is held to the earlier one wherever that one's variables matter.

Those trials allow for noise, and so could miss a rare cause. On more inputs, the model's own answers must
then stay too, right or wrong. Any head that 1 in 100 of them needs is named, and so is any MLP.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.codebook import Codebook
from rasp_anchor.analysis.causal.codes import factors_at
from rasp_anchor.analysis.causal.experiment import where_live
from rasp_anchor.analysis.causal.hypothesis import NO_ANSWER, Hypothesis
from rasp_anchor.analysis.causal.interchange import Group, in_order
from rasp_anchor.analysis.causal.samples import Samples
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Bools
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.sites import Site
from rasp_anchor.tasks.examples import PAD, Examples, Labels, distinct

Groups = Mapping[Variables, Group]  # the heads that serve each step
Helpers = Mapping[Site, Variables]  # further heads, and the step that each serves
_ENOUGH = 0.95  # of the answers kept. Under this, further heads are tried
_NEGLIGIBLE = 0.02
_RARE = 0.01  # of the answers. A head or an MLP that decides so many is named
_RAREST = 0.002  # or so many, if nearly all of the model's departures from the program are its doing
_NEARLY_ALL = 0.8
_TOKENS_FOR_RARE = 20_000
_MOST_REASSIGNED = 2  # heads that are tried as helpers of every step
_MOST_PRUNED = 32  # heads. Trying to do without each takes several passes


@dataclass(frozen=True, eq=False)
class _Job:
    head: Site
    step: Variables
    cells: Bools | None  # where the head serves this step, if it serves another too


@dataclass(frozen=True)
class Circuitry:
    """The heads that a model needs, and how much of its behaviour they keep."""

    kept: Share  # of the answers that need attention at all
    helpers: dict[Variables, Group]  # needed besides the groups, by the step whose variables they carry
    unexplained: Group  # needed, but no step accounts for what they do
    overruled: Share | None  # the answers that those heads turn away from the program's, if they do
    mlps: Group  # needed for more than their mean, given the token and the position


def completeness(codebook: Codebook, hypothesis: Hypothesis, groups: Groups) -> Circuitry:
    """`groups` are the heads that passed each step's interchange."""
    samples = codebook.experiment.samples
    choosing = _Ablations(codebook, hypothesis, samples.choosing)
    tested = in_order([head for group in groups.values() for head in group])
    others = [head for head in codebook.model.heads if head not in tested]
    helpers: Helpers = {}
    unexplained: Group = ()
    if others and choosing.kept(groups, {}).value < _ENOUGH:
        helpers, unexplained = _further_heads(choosing, groups, tested, others)

    kept = _Ablations(codebook, hypothesis, samples.testing).kept(groups, helpers)
    by_step = {step: in_order([h for h in helpers if helpers[h] == step]) for step in helpers.values()}

    working = [*tested, *helpers]
    own = _OwnAnswers(_Ablations(codebook, hypothesis, _many_inputs(samples)))
    overruled = own.overruled(working)
    rarest = _RAREST if overruled else _RARE
    unexplained = in_order([*unexplained, *own.needed_beside([*working, *unexplained], rarest)])
    return Circuitry(kept, by_step, unexplained, overruled, own.needed_mlps([*working, *unexplained]))


def _further_heads(
    choosing: "_Ablations", groups: Groups, tested: Group, others: Sequence[Site]
) -> tuple[Helpers, Group]:
    """The other heads that are needed: those that help with a step, and those that do something else."""

    def kept_with(helpers: Helpers) -> float:
        return choosing.kept(groups, helpers).value

    possible = {head: choosing.steps_for(head, groups) for head in others}
    by_need = choosing.by_need(others)
    chosen = _fewest(by_need, lambda heads: kept_with({head: possible[head][0] for head in heads}))
    helpers = {head: possible[head][0] for head in chosen}
    kept = kept_with(helpers)
    if kept >= _ENOUGH:
        return helpers, ()
    needed = _fewest(by_need, lambda heads: choosing.kept_by([*tested, *heads]).value)
    # What a head mostly gives need not be what it is needed for.
    for head in needed if len(needed) <= _MOST_REASSIGNED else ():
        for step in possible[head][1:]:
            if (value := kept_with(helpers | {head: step})) > kept + _NEGLIGIBLE:
                helpers, kept = helpers | {head: step}, value
    return helpers, in_order([head for head in needed if head not in helpers])


def _many_inputs(samples: Samples) -> Examples:
    affordable = int(_TOKENS_FOR_RARE / samples.fitting.lengths.mean())
    return distinct(samples.fitting[: max(len(samples.choosing), affordable)])


def divergences(codebook: Codebook, hypothesis: Hypothesis, groups: Groups) -> tuple[float, float]:
    """The mean KL divergence of two stand-ins from the model's logits.

    In the first, the heads of `groups` give the fitted codes of the program's variables, and all others their
    mean. So its attention passes on the program and nothing else. In the second, every head gives its mean.
    """
    ablations = _Ablations(codebook, hypothesis, codebook.experiment.samples.testing)
    jobs = ablations.jobs(groups)
    coded = list(map(ablations.coded, jobs))
    scored = ablations.examples.scored
    logits = ablations.run.logits_at(scored)

    def divergence(others: Array) -> float:
        return float(codebook.model.readout.divergence(logits, others).mean())

    stand_ins = [[*ablations.silenced([job.head for job in jobs]), *coded], ablations.silenced([])]
    with_program, without = ablations.run.try_each(stand_ins, scored, divergence).tolist()
    return with_program, without


def kept_by(codebook: Codebook, hypothesis: Hypothesis, heads: Sequence[Site]) -> Share:
    """How much of the model's behaviour these heads account for, whatever they compute."""
    return _Ablations(codebook, hypothesis, codebook.experiment.samples.testing).kept_by(heads)


def _fewest(
    ranked: Sequence[Site],
    score: Callable[[Sequence[Site]], float],
    enough: float = _ENOUGH,
    negligible: float = _NEGLIGIBLE,
) -> list[Site]:
    """A few of the heads, the most needed first, that score about as well as any number of them."""
    sizes = sorted({0, len(ranked), *(2**power for power in range(len(ranked).bit_length()))})
    best: list[Site] = []
    highest = -1.0
    for size in sizes:
        if highest < enough and (value := score(ranked[:size])) > highest + negligible:
            best, highest = list(ranked[:size]), value
    for head in best[::-1] if len(best) <= _MOST_PRUNED else ():
        rest = [other for other in best if other != head]
        if score(rest) >= min(highest - negligible, enough):
            best = rest
    return best


class _OwnAnswers:
    """What the model's own answers need, whether or not they are the program's."""

    def __init__(self, ablations: "_Ablations") -> None:
        self._ablations = ablations
        self._scored = ablations.examples.scored
        labels = Labels()
        self._reader = TaskModel(ablations.model.model, labels)
        self._logits = ablations.run.logits_at(self._scored)
        self._answers = labels.codes(self._reader.readout.decode(self._logits))

    def needed_beside(self, working: Sequence[Site], rarest: float) -> list[Site]:
        """A few further heads, if without any the answers clearly change more often than `rarest`."""
        ablations = self._ablations

        def kept_with(heads: Sequence[Site]) -> float:
            return 1 - self._changed(ablations.silenced([*working, *heads])).value

        others = [head for head in ablations.model.heads if head not in working]
        if not others or self._changed(ablations.silenced(working)).low < rarest:
            return []
        by_need = ablations.by_need(others)
        # A head that overrules the program is one that the program's answer needs least.
        with_each = {head: kept_with([head]) for head in (by_need if len(others) <= _MOST_PRUNED else ())}
        ranked = sorted(by_need, key=lambda head: -with_each.get(head, 0))
        return _fewest(ranked, kept_with, enough=1 - rarest, negligible=rarest / 2)

    def overruled(self, working: Sequence[Site]) -> Share | None:
        """The answers that are the program's only with the other heads silenced. None if noise could do that.

        Silencing a head tips near ties either way, and so mends about half of a noisy model's errors.
        """
        ablations = self._ablations
        programs = ablations.truth.run.answers[self._scored]
        departs = ~ablations.model.gives(self._logits, programs) & (programs != NO_ANSWER)
        if not departs.any():
            return None
        alone = ablations.run.intervene(*ablations.silenced(working)).logits_at(self._scored)
        overruled = Share.of(departs & ablations.model.gives(alone, programs))
        is_a_cause = overruled.low >= _RAREST and overruled.count >= _NEARLY_ALL * departs.sum()
        return overruled if is_a_cause else None

    def needed_mlps(self, working: Sequence[Site]) -> Group:
        network = self._reader.model.network
        silenced = self._ablations.silenced(working)
        anyway = self._changed(silenced).value
        mlps = filter(network.has, map(sites.mlp, range(network.blocks)))
        at_mean = {mlp: Intervention(mlp, self._ablations.fitted(mlp, ())) for mlp in mlps}
        return tuple(mlp for mlp in at_mean if self._changed([*silenced, at_mean[mlp]]).low >= anyway + _RARE)

    def _changed(self, interventions: Sequence[Intervention]) -> Share:
        logits = self._ablations.run.intervene(*interventions).logits_at(self._scored)
        return Share.of(~self._reader.gives(logits, self._answers))


class _Ablations:
    """One model on one set of inputs, with some of its heads silenced."""

    def __init__(self, codebook: Codebook, hypothesis: Hypothesis, examples: Examples) -> None:
        self._codebook = codebook
        self.model = codebook.model
        self._hypothesis = hypothesis
        self.examples = examples
        self.truth = codebook.experiment.live_run(hypothesis, examples)
        self.run = self.model.record(examples)
        self.fitted = cache(self._fit)

    @cached_property
    def _targets(self) -> Bools:
        """An answer that survives without any head says nothing about heads."""
        scored = self.examples.scored
        needs_attention = self._is_right([], scored) & ~self._is_right(self.silenced([]), scored)
        return self._codebook.experiment.trials(needs_attention)

    def kept_by(self, working: Sequence[Site]) -> Share:
        """The answers that stay when only these heads work."""
        return self._share(self.silenced(working))

    def kept(self, groups: Groups, helpers: Helpers) -> Share:
        """The answers that stay in the worst of the trials that this module describes."""
        steps = self._hypothesis.steps
        jobs = [*self.jobs(groups), *(_Job(head, step, None) for head, step in helpers.items())]
        shares = []
        for number, step in enumerate(steps):
            own = [job for job in jobs if job.step == step]
            before = self.silenced([job.head for job in jobs])
            before += [self.coded(job) for job in jobs if job.step not in steps[number:]]
            # A helper may repeat what its step's heads found, if the next trial holds it to just that.
            deaf = [job for job in own if step == steps[-1] or job.head not in helpers]
            shares.append(self._share(before + self._deaf_to(own, deaf, before)))
        return min(shares, key=lambda share: share.value, default=self.kept_by([]))

    def jobs(self, groups: Groups) -> list[_Job]:
        jobs = []
        for head in in_order([head for group in groups.values() for head in group]):
            *earlier, last = (step for step, group in groups.items() if head in group)
            free = self.examples.tokens != PAD
            for step in earlier:
                cells = free & where_live(self.truth.live, step, self.examples)
                jobs.append(_Job(head, step, cells))
                free = free & ~cells
            jobs.append(_Job(head, last, free if earlier else None))
        return jobs

    def coded(self, job: _Job) -> Intervention:
        return Intervention(job.head, self.fitted(job.head, job.step), at=job.cells)

    def by_need(self, heads: Sequence[Site]) -> list[Site]:
        """The heads in order of how much the right answer loses when each alone is held at its mean."""
        labels = self.truth.run.answers[self._targets]

        def margin(logits: Array) -> float:
            return float(self.model.margin(logits, labels).mean()) if len(labels) else 0.0

        ablations = [[Intervention(head, self.fitted(head, ()))] for head in heads]
        margins = self.run.try_each(ablations, self._targets, margin)
        return [heads[place] for place in np.argsort(margins, kind="stable")]

    def steps_for(self, head: Site, groups: Groups) -> list[Variables]:
        """The steps and other variables that a head may serve, the one that explains it best first."""
        hypothesis = self._hypothesis

        def may_serve(variable: ProgramVariable) -> bool:
            if variable.by_attention:
                return variable.optional
            # A head can pass on what an MLP made only after the heads that the MLP reads.
            sources = (group for step, group in groups.items() if step[0].depth <= variable.depth)
            is_ready = all(source.layer < head.layer for source in chain(*sources))
            return is_ready and variable.named and variable is not hypothesis.output

        others = filter(may_serve, hypothesis.variables)
        steps: list[Variables] = [(v,) for v in others if hypothesis.live_on_sample[v].any()]
        for step, group in groups.items():
            steps.append(step)
            if not group or head.layer <= group[0].layer:  # it comes too early to serve a later step
                break
        self.run.keep(*{other.whole for other in self.model.heads})

        def explained(step: Variables) -> float:
            cells = where_live(self.truth.live, step, self.examples)
            around_mean = (self.run[head] - self.fitted(head, ()))[cells]
            around_code = (self.run[head] - self.fitted(head, step))[cells]
            return float(((around_mean**2).sum() - (around_code**2).sum()) / max(cells.sum(), 1))

        return sorted(steps, key=explained, reverse=True) or [()]  # a program may have no head that matters

    def _fit(self, head: Site, variables: Variables) -> Array:
        """The head's output by its code where `variables` matter, and by its mean elsewhere."""
        examples = self.examples
        live = where_live(self.truth.live, variables, examples)
        elsewhere = (examples.tokens != PAD) & ~live
        width = self.model.model.network.shape_at(head, 1)[-1]
        fitted = np.zeros((*live.shape, width), np.float32)
        if live.any():
            values = {variable: self.truth.run.values[variable] for variable in variables}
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

    def silenced(self, working: Sequence[Site]) -> list[Intervention]:
        return [Intervention(head, self.fitted(head, ())) for head in self.model.heads if head not in working]

    def _deaf_to(
        self, jobs: Sequence[_Job], deaf: Sequence[_Job], before: list[Intervention]
    ) -> list[Intervention]:
        """The output of each of the `deaf`, as it is when the `jobs` of earlier layers are at their mean."""
        outputs = []
        for layer in sorted({job.head.layer for job in deaf}):
            earlier = [job for job in jobs if job.head.layer < layer]
            if earlier:
                muted = [Intervention(job.head, self.fitted(job.head, ()), at=job.cells) for job in earlier]
                alone = self.run.intervene(*before, *muted)
                outputs += [
                    Intervention(job.head, alone.keep(job.head.whole), at=job.cells)
                    for job in deaf
                    if job.head.layer == layer
                ]
        return outputs

    def _is_right(self, interventions: Sequence[Intervention], at: Bools) -> Bools:
        logits = self.run.intervene(*interventions).logits_at(at)
        is_right = np.zeros(at.shape, bool)
        is_right[at] = self.model.gives(logits, self.truth.run.answers[at])
        return is_right

    def _share(self, interventions: Sequence[Intervention]) -> Share:
        return self._codebook.experiment.share(self._is_right(interventions, self._targets)[self._targets])
