"""Aligning a program with a model: finding the site of each variable, and testing it there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from rasp_anchor.analysis.causal.codebook import Codebook, Reading
from rasp_anchor.analysis.causal.completeness import completeness, kept_by
from rasp_anchor.analysis.causal.experiment import where_live
from rasp_anchor.analysis.causal.failures import failures_of
from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.interchange import (
    CodedInterchange,
    Group,
    Interchange,
    RealInterchange,
    in_order,
)
from rasp_anchor.analysis.causal.patches import FEWEST, InterchangeTest, Patches
from rasp_anchor.analysis.causal.records import (
    Completeness,
    Difference,
    Effect,
    Method,
    Thresholds,
    VariableEvidence,
)
from rasp_anchor.analysis.causal.samples import LARGE_MODEL
from rasp_anchor.analysis.causal.subspace import SubspaceInterchange, learned_basis
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables, name_of
from rasp_anchor.analysis.shares import Finding, Share, weakest
from rasp_anchor.language.values import Floats
from rasp_anchor.model import sites
from rasp_anchor.model.sites import Site

Similarities = Mapping[ProgramVariable, Mapping[Site, float]]  # of each compiled head to each of the model's
_MOST_FAILED_STEPS = 2  # later steps build on these, so testing them would say nothing more
_MOST_BUSY = 0.5  # of a step's patched positions, at which an earlier step's variables matter
_STAGES_TRIED = 4  # of the residual stream, for a variable that no MLP's output holds
_NO_TEST = "no change of it alone gives a new answer"


@dataclass(frozen=True)
class _Located:
    """The sites that follow a test best, and how well."""

    group: Group
    method: Method
    scoring: Interchange
    basis: Floats | None = None  # if only a subspace of the site is meant

    @property
    def agreement(self) -> float:
        return self.scoring.agreement(self.group).value


class Alignment:
    """One model against one program. `test` fills in the attributes."""

    def __init__(self, codebook: Codebook, hypothesis: Hypothesis, thresholds: Thresholds) -> None:
        self.codebook = codebook
        self.hypothesis = hypothesis
        self.thresholds = thresholds
        self.groups: dict[Variables, Group] = {}
        self.tests: dict[Variables, InterchangeTest] = {}
        self.effects: dict[Variables, Effect] = {}
        self.variables: dict[ProgramVariable, VariableEvidence] = {}
        self.untestable: list[ProgramVariable] = []  # heads that the sampler's inputs give no causal test
        self.completeness: Completeness | None = None
        self.finding: Finding = "fails"
        self._helpers: Mapping[Variables, Group] = {}

    @property
    def is_sharp(self) -> bool:
        """Whether heads that look like the compiled ones do all the work."""
        in_its_heads = {"soft heads", "merged variables", "more heads", "another cause"}
        return self.finding == "holds" and not in_its_heads.intersection(self.differences)

    @property
    def differences(self) -> list[Difference]:
        """How the model differs from the compiled form of a program that holds."""
        needs = self.completeness
        if needs is None:
            return []
        has_helpers = any(not step.startswith("_") for step in needs.helpers)
        applies: dict[Difference, bool] = {
            "soft heads": not all(effect.sharp for effect in self.effects.values()),
            "merged variables": any(each.form == "merged" for each in self.variables.values()),
            "more heads": has_helpers or (bool(needs.unexplained) and not needs.overruled),
            "another cause": needs.overruled is not None,
            "a missing variable": bool(self.missing),
        }
        return [difference for difference in applies if applies[difference]]

    @property
    def is_near_threshold(self) -> bool:
        """Whether nothing fails, and more patches might settle what is left."""
        shares = [share for effect in self.effects.values() for share in effect.families.values()]
        for variable in self.variables.values():
            if variable.made_by == "attention":
                shares += filter(None, [variable.change, variable.reading])
        if self.completeness:
            shares.append(self.completeness.kept)
        straddles = any(share.against(self.thresholds.agreement) == "undecided" for share in shares)
        return self.finding == "undecided" and straddles and not self.untestable

    @property
    def heads_by_step(self) -> dict[Variables, Group]:
        """The heads that were found for each step, and their helpers."""
        steps = {**self.groups, **self._helpers}
        return {step: (*self.groups.get(step, ()), *self._helpers.get(step, ())) for step in steps}

    @property
    def missing(self) -> list[ProgramVariable]:
        """The program's heads and named variables that were looked for, and are not there."""
        claimed = (variable for variable in self.variables if variable.named or variable.by_attention)
        return [variable for variable in claimed if self.variables[variable].finding == "fails"]

    def test(self, similarities: Similarities) -> None:
        hypothesis = self.hypothesis
        findings: list[Finding] = []
        for step in hypothesis.steps:
            if findings.count("fails") < _MOST_FAILED_STEPS:
                findings.append(self._test_step(step, similarities))
        for variable in hypothesis.unvaried:
            if self.codebook.experiment.varies_elsewhere(hypothesis, variable):
                self._leave_untested(variable, "it is the same on all of the sampler's inputs")
        if self.untestable or not hypothesis.steps:
            findings.append("undecided")
        if "fails" not in findings and not self.untestable:
            findings.append(self._test_completeness())
        self.finding = weakest(findings)
        for variable in hypothesis.variables:
            if variable.named and variable not in self.variables:
                self.test_variable(variable)

    def test_variable(self, variable: ProgramVariable) -> VariableEvidence:
        """The evidence on a variable that no step has covered: mostly, one that an MLP computes."""
        if variable not in self.variables:
            self.variables[variable] = self._outside_steps(variable)
        return self.variables[variable]

    def kept(self) -> Share | None:
        """The answers that stay when only the heads that were found work, even if they fail their tests."""
        if self.completeness:
            return self.completeness.kept
        heads = [head for group in self.groups.values() for head in group]
        return kept_by(self.codebook, self.hypothesis, heads) if heads else None

    def strength(self, step: Variables, group: Group) -> Share:
        """How far the sites hold a step's variables: the lesser of reading and of changing them."""
        test = self.codebook.experiment.test(self.hypothesis, step)
        if test is None or not group:
            return Share.of(np.zeros(0, bool))
        shares = [self._coded(test.scoring, step).agreement(group)]
        if shares[0].low >= self.thresholds.mixed:
            shares += [each.share for each in self.codebook.readings(self.hypothesis, step, group).values()]
        return min(shares, key=lambda share: share.value)

    def best_heads(self, step: Variables) -> Group:
        """Among all heads, whatever they look like."""
        test = self.codebook.experiment.test(self.hypothesis, step)
        if test is None:
            return ()
        choosing, _ = self._interchanges(test, step, real=test.has_sources)
        return choosing.find_group(self.codebook.model.heads)

    def _test_step(self, step: Variables, similarities: Similarities) -> Finding:
        test = self.codebook.experiment.test(self.hypothesis, step)
        if test is None:
            for variable in step:
                self._leave_untested(variable, _NO_TEST)
            return "undecided"
        candidates = self._heads_after_earlier_steps()
        test, whole, is_sharp = self._find_heads_fairly(test, step, candidates, similarities)
        if self._change(whole) != "holds" and (shared := self._with_earlier_heads(test, step, candidates)):
            whole, is_sharp = shared, False
        self.tests[step] = test
        effect = self._effect(test, whole, is_sharp)
        findings = [effect.finding]

        own_sites = dict.fromkeys(step, whole)
        for alike in self.hypothesis.alike_in(step) if effect.holds else ():
            if alike == step:
                continue
            own_test = self.codebook.experiment.test(self.hypothesis, alike)
            if any(f"needing {variable.name}" in test.scoring.families for variable in alike):
                # It may resist change alone, if it shares a head. The step's patches have tested it, though.
                own = self._within(own_test, step, whole) if own_test else whole
                if own_test and not own_test.has_sources and self._change(own) != "holds":
                    own = whole  # no input has such values, so the model owes them nothing
            elif own_test:
                _, own, is_sharp = self._find_heads_fairly(own_test, step, candidates, similarities)
                findings.append(self._change(own))
                effect = replace(effect, sharp=effect.sharp and is_sharp)
            else:
                for variable in alike:
                    self._leave_untested(variable, _NO_TEST)
                    del own_sites[variable]
                continue
            own_sites |= dict.fromkeys(alike, own)

        group = in_order([*whole.group, *(head for own in own_sites.values() for head in own.group)])
        self.groups[step] = group
        self.effects[step] = replace(effect, group=list(map(str, group)))
        for variable, own in own_sites.items():
            # Until the step holds, heads are sought only for the variables that its patches need.
            is_sought = effect.holds or variable in _exercised(test)
            is_read = effect.finding != "fails" and bool(own.group) and is_sought
            self.variables[variable] = self._evidence(variable, own, step, is_read=is_read)
            if is_read:
                findings.append(self._reading(variable, own, step)[1])
        return weakest(findings)

    def _find_heads_fairly(
        self, test: InterchangeTest, step: Variables, candidates: Sequence[Site], similarities: Similarities
    ) -> tuple[InterchangeTest, _Located, bool]:
        """As `_find_heads`, but a test that may fail for patching other tokens is made again without them."""
        located, is_sharp = self._find_heads(test, step, candidates, similarities)
        if self._change(located) == "holds" or not test.has_sources or test.scoring.same_tokens.all():
            return test, located, is_sharp
        if stricter := self.codebook.experiment.test(self.hypothesis, test.variables, same_tokens=True):
            retried, is_retried_sharp = self._find_heads(stricter, step, candidates, similarities)
            if self._change(retried) != "fails" and retried.agreement > located.agreement:
                return stricter, retried, is_retried_sharp
        return test, located, is_sharp

    def _with_earlier_heads(
        self, test: InterchangeTest, step: Variables, candidates: Sequence[Site]
    ) -> _Located | None:
        """A head of an earlier step may share in this one too, at positions where it has no other job."""
        earlier = [head for group in self.groups.values() for head in group if head not in candidates]
        patches = test.choosing
        live = self.hypothesis.live(self.hypothesis.run(patches.pairs.base), patches.targets)
        is_busy = where_live(live, tuple(chain(*self.groups)), patches.pairs.base)
        if not earlier or not candidates or is_busy[patches.at].mean() > _MOST_BUSY:
            return None
        choosing, scoring = self._interchanges(test, step, real=test.has_sources)
        located = _Located(choosing.find_group([*earlier, *candidates]), _method(test), scoring)
        has_its_own = not set(located.group).isdisjoint(candidates)
        return located if has_its_own and self._change(located) == "holds" else None

    def _heads_after_earlier_steps(self) -> list[Site]:
        passed = [group for step, group in self.groups.items() if self.effects[step].holds]
        after = max((group[0].layer for group in passed), default=-1)
        return [head for head in self.codebook.model.heads if head.layer > after]

    def _find_heads(
        self, test: InterchangeTest, step: Variables, candidates: Sequence[Site], similarities: Similarities
    ) -> tuple[_Located, bool]:
        """The heads that follow a test, and whether they are sharp. Sharp ones must pass with no help."""
        choosing, scoring = self._interchanges(test, step, real=test.has_sources)
        least = self.thresholds.sharpness
        look_alikes = {
            variable: {head for head in candidates if similarities[variable][head] >= least}
            for variable in test.variables
        }
        sharp_heads = in_order([head for heads in look_alikes.values() for head in heads])

        def is_sharp(group: Group) -> bool:
            has_each = all(look_alikes[variable].intersection(group) for variable in _exercised(test))
            return has_each and set(group) <= set(sharp_heads)

        group = choosing.find_group(sharp_heads) if is_sharp(sharp_heads) else ()
        if not is_sharp(group) or choosing.agreement(group).against(self.thresholds.agreement) != "holds":
            group = choosing.find_group(candidates)
        return _Located(group, _method(test), scoring), is_sharp(group)

    def _within(self, test: InterchangeTest, step: Variables, whole: _Located) -> _Located:
        """Where some of a step's variables are, among its heads: in heads of their own, or in a subspace."""
        if len(whole.group) > 1 or test.has_sources:
            choosing, scoring = self._interchanges(test, test.variables, real=test.has_sources)
            group = choosing.find_group(whole.group)
            if choosing.agreement(group).value >= self.thresholds.agreement:
                return _Located(group, _method(test), scoring)
        return _Located(whole.group, "fitted codes", self._coded(test.scoring, step))

    def _outside_steps(self, variable: ProgramVariable) -> VariableEvidence:
        hypothesis = self.hypothesis
        if not hypothesis.live_on_sample[variable].any():
            return _plain(variable, "undecided", note="it never reaches a scored answer")
        if hypothesis.is_given(variable):
            given = _plain(variable, "holds", "embeddings", "the token and the position settle it")
            return replace(given, made_by="embedding")
        if variable.by_attention or self.finding == "fails":
            return _plain(variable, "undecided", note="not tested, as an earlier test fails")
        if variable is hypothesis.output:
            return _plain(variable, "holds", "logits", "it is the answer")
        for other, evidence in self.variables.items():
            if evidence.found and evidence.reading and hypothesis.is_relabelling(variable, other):
                return _plain(variable, "holds", evidence.site, f"it is {other.name}, relabelled")
        test = self.codebook.experiment.test(hypothesis, (variable,))
        if test is None:
            return _plain(variable, "undecided", note=_NO_TEST)
        tried = [
            self._evidence(variable, located, (variable,), is_read=self._change(located) != "fails")
            for located in self._beyond_heads(test)
        ]
        if not tried:
            return _plain(variable, "fails", note="the model has no layer for it")
        return max(tried, key=lambda evidence: (evidence.found, evidence.change and evidence.change.value))

    def _beyond_heads(self, test: InterchangeTest) -> list[_Located]:
        """The MLP output that follows a test best, and if need be, a subspace of the residual stream."""
        [variable] = test.variables
        network = self.codebook.model.model.network
        inputs = [group for step, group in self.groups.items() if group and step[0].depth <= variable.depth]
        first_layer = inputs[-1][0].layer if inputs else 0
        mlps = [sites.mlp(layer) for layer in range(first_layer, network.blocks)]
        stages = range(2 * first_layer + 1, 2 * network.blocks + 1)[:_STAGES_TRIED]
        options: dict[Method, list[Site]] = {
            "real activations": list(filter(network.has, mlps)) if test.has_sources else [],
            "fitted codes": list(map(sites.residual, stages)),
        }
        found = []
        for method, candidates in options.items():
            if candidates:
                choosing, scoring = self._interchanges(
                    test, test.variables, real=method == "real activations"
                )
                best, passes = self._first_to_pass(choosing, candidates)
                found.append(_Located((best,), method, scoring))
                if passes and self._reading(variable, found[-1], test.variables)[1] == "holds":
                    return found
        return [*found, *self._in_a_subspace(test, stages)]

    def _in_a_subspace(self, test: InterchangeTest, stages: Sequence[int]) -> list[_Located]:
        """At the first stage where the variable can be read, though its codes do not change it."""
        [variable] = test.variables
        model = self.codebook.model
        network = model.model.network
        if not test.has_sources or model.model.parameters >= LARGE_MODEL or model.readout.numerical:
            return []
        values = len(
            np.unique(self.codebook.experiment.regression(self.hypothesis, test.variables).sample[variable])
        )
        for stage in stages:
            group = (sites.residual(stage),)
            reading = self.codebook.readings(self.hypothesis, test.variables, group)[variable]
            if (
                network.resumable(stage) == stage
                and reading.share.against(self.thresholds.agreement) == "holds"
            ):
                basis = learned_basis(model, test.choosing, *group, stage, min(values, network.width // 2))
                return [
                    _Located(
                        group, "a learned subspace", SubspaceInterchange(model, test.scoring, basis), basis
                    )
                ]
        return []

    def _first_to_pass(self, choosing: Interchange, candidates: Sequence[Site]) -> tuple[Site, bool]:
        for site in candidates:
            if choosing.agreement((site,)).against(self.thresholds.agreement) == "holds":
                return site, True
        return max(candidates, key=lambda site: choosing.agreement((site,)).value), False

    def _test_completeness(self) -> Finding:
        needs = completeness(self.codebook, self.hypothesis, self.groups)
        self._helpers = needs.helpers
        self.completeness = Completeness(
            kept=needs.kept,
            finding=needs.kept.against(self.thresholds.agreement),
            helpers={name_of(step): list(map(str, heads)) for step, heads in needs.helpers.items()},
            unexplained=list(map(str, needs.unexplained)),
            overruled=needs.overruled,
            mlps=[f"M{mlp.layer}" for mlp in needs.mlps],
        )
        return self.completeness.finding

    def _interchanges(self, test: InterchangeTest, step: Variables, *, real: bool) -> list[Interchange]:
        """For choosing and for scoring. `step` holds the tested variables, and any that share their site."""
        make = self._real if real else self._coded
        return [make(patches, step) for patches in (test.choosing, test.scoring)]

    def _real(self, patches: Patches, step: Variables) -> Interchange:
        is_first = all(variable.by_attention and variable.depth == 1 for variable in step)
        is_last = set(step) <= set(self.hypothesis.steps[-1])
        return RealInterchange(self.codebook.model, patches, is_first=is_first, is_last=is_last)

    def _coded(self, patches: Patches, step: Variables) -> Interchange:
        beside = {}
        if others := [variable for variable in step if variable not in patches.new]:
            values = self.hypothesis.run(patches.pairs.base).values
            beside = {variable: values[variable] for variable in others}
        return CodedInterchange(
            self.codebook.model,
            patches,
            lambda site: self.codebook.code(self.hypothesis, step, (site,)),
            beside,
        )

    def _effect(self, test: InterchangeTest, located: _Located, is_sharp: bool) -> Effect:
        group, scoring = located.group, located.scoring
        finding = self._change(located)
        apart = None
        if group and finding != "fails" and test.scoring.fair and len(test.apart):
            unfair = self._real(test.apart, test.variables)
            apart = Share.of(unfair.follows(group)[unfair.answered])
        worked = self.codebook.experiment.worked_test(self.hypothesis, test.variables) or test
        shown = (self._real if worked.has_sources else self._coded)(worked.scoring[:1], test.variables)
        return Effect(
            group=list(map(str, group)),
            sharp=is_sharp and finding == "holds",
            shown_answer=shown.model.decode(shown.logits(group)),
            finding=finding,
            method=located.method,
            worst=scoring.agreement(group),
            families=scoring.shares(group),
            control=scoring.control(group),
            fair=test.scoring.fair,
            apart=apart,
            shown_agrees=bool(shown.follows(group)[0]),
            failures=None if finding == "holds" else failures_of(scoring, group, self.hypothesis),
        )

    def _change(self, located: _Located) -> Finding:
        """A test that any disturbance of the site would pass decides nothing, nor does an unfair failure."""
        threshold = self.thresholds.agreement
        shares = located.scoring.shares(located.group).values()
        finding = weakest(share.against(threshold) for share in shares)
        too_few = located.scoring.answered.sum() < min(FEWEST, len(located.scoring.patches)) // 2
        is_excused = finding == "fails" and not located.scoring.patches.fair
        if (
            too_few
            or is_excused
            or (finding == "holds" and located.scoring.control(located.group).value >= threshold)
        ):
            return "undecided"
        return finding

    def _reading(
        self, variable: ProgramVariable, located: _Located, coded_with: Variables
    ) -> tuple[Reading, Finding]:
        if located.basis is None:
            reading = self.codebook.readings(self.hypothesis, coded_with, located.group)[variable]
        else:
            reading = self.codebook.reading_within(self.hypothesis, variable, located.group, located.basis)
        finding = reading.share.against(self.thresholds.agreement)
        if finding == "fails" and not self.codebook.has_codes_for(self.hypothesis, variable):
            return reading, "undecided"
        return reading, finding

    def _evidence(
        self, variable: ProgramVariable, located: _Located, coded_with: Variables, *, is_read: bool
    ) -> VariableEvidence:
        findings = [self._change(located)]
        reading = None
        if is_read:
            reading, finding = self._reading(variable, located, coded_with)
            findings.append(finding)
        finding = weakest(findings)
        where = site_name(located.group)
        return replace(
            _plain(variable, finding, where),
            tried=where,
            method=located.method,
            change=located.scoring.agreement(located.group),
            control=located.scoring.control(located.group),
            reading=reading.share if reading else None,
            form=reading.form if reading else None,
        )

    def _leave_untested(self, variable: ProgramVariable, why: str) -> None:
        self.untestable.append(variable)
        self.variables[variable] = _plain(variable, "undecided", note=why)


def _exercised(test: InterchangeTest) -> Variables:
    """Those of the tested variables that enough patches need."""
    needed = tuple(v for v in test.variables if f"needing {v.name}" in test.scoring.families)
    return needed or test.variables


def _method(test: InterchangeTest) -> Method:
    return "real activations" if test.has_sources else "fitted codes"


def site_name(group: Group) -> str | None:
    return " + ".join(map(str, group)) or None


def _plain(
    variable: ProgramVariable, finding: Finding, site: str | None = None, note: str = ""
) -> VariableEvidence:
    """A record with no figures."""
    found = finding == "holds"
    return VariableEvidence(
        name=variable.name,
        found=found,
        site=site if found else None,
        made_by="attention" if variable.by_attention else "mlp",
        finding=finding,
        note=note,
    )
