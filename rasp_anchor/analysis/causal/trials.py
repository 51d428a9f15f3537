"""Choosing the patches that put each step of each hypothesis to the test. No trained model is involved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rasp_anchor.analysis.causal.hypothesis import SELECTED, Hypothesis, Step, variable_of
from rasp_anchor.analysis.causal.pairs import EDITS, Pairs
from rasp_anchor.analysis.causal.patching import NO_LABEL, Patch, Trace
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.model.circuit import Head

EVERY_PATCH = "all"
_POOL = 400  # pairs of each edit
_FAMILY = 120  # patches taken of each edit, for each head and against each rival
_ENOUGH = 45


@dataclass(frozen=True)
class Patches:
    pairs: Pairs
    at: Bools  # [patches, length]: where the step's variables differ and matter
    before: Ints  # the hypothesis's answer on the base
    elsewhere: Ints  # and on the source
    predicted: Ints  # and on the base once it is patched
    families: Mapping[str, Bools]  # a model must agree on each of these sets

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def hand_over(self) -> Bools:
        """Those that any head would pass if it carried the finished answer to the last position."""
        passed: Bools = self.at[:, -1] & (self.predicted == self.elsewhere)
        return passed

    def __getitem__(self, rows: Ints) -> "Patches":
        before, elsewhere, predicted = self.before[rows], self.elsewhere[rows], self.predicted[rows]
        families = {name: members[rows] for name, members in self.families.items()}
        return Patches(self.pairs[rows], self.at[rows], before, elsewhere, predicted, families)


@dataclass(frozen=True)
class Trial:
    """One step's test. A group of heads is picked on `choosing`, and judged on `scoring` alone."""

    step: Step
    choosing: Patches
    scoring: Patches  # the first is the one that reports show
    shown: Mapping[str, int]  # what each hypothesis answers under that patch


def design_trials(
    hypothesis: Hypothesis, rivals: Sequence[Hypothesis], pairs: Pairs, rng: np.random.Generator
) -> list[Trial]:
    """A trial for each step, except those that no pair can show to matter."""
    pairs = _changing_the_answer(hypothesis, pairs, rng)
    if not len(pairs) or not hypothesis.steps:
        return []
    base, source = hypothesis.run(pairs.base), hypothesis.run(pairs.source)
    live = [hypothesis.live_rows(trace) for trace in (base, source)]
    usual = {head: base.patterns[head][:, -1].max(axis=0) > SELECTED for head in hypothesis.steps[-1].places}
    trials = []
    for step in hypothesis.steps:
        at = np.zeros(pairs.base.shape, bool)
        for head in step.places:
            differs = (abs(base.outputs[head] - source.outputs[head]) > 1e-5).any(axis=2)
            at |= differs & live[0][head] & live[1][head]
        predicted = hypothesis.predict(pairs.base, Patch(source, step.places, at), usual)
        patches = Patches(pairs, at, base.answers, source.answers, predicted, {})
        telling = _telling(patches, step)
        if len(telling) >= _ENOUGH:
            trials.append(_trial(hypothesis, rivals, step, patches[telling], source[telling], rng))
    return trials


def _changing_the_answer(hypothesis: Hypothesis, pairs: Pairs, rng: np.random.Generator) -> Pairs:
    """A few hundred pairs of each edit whose two inputs are both valid and have different answers."""
    kept = [np.empty(0, int)]
    for edit in range(len(EDITS)):
        if len(rows := rng.permutation(np.flatnonzero(pairs.edit == edit))[: 10 * _POOL]):
            before, after = hypothesis.answers(pairs.base[rows]), hypothesis.answers(pairs.source[rows])
            kept.append(rows[(before != after) & (before != NO_LABEL) & (after != NO_LABEL)][:_POOL])
    return pairs[np.concatenate(kept)]


def _telling(patches: Patches, step: Step) -> Ints:
    """The patches that say most, among those that change the answer."""
    changes = (patches.predicted != NO_LABEL) & (patches.predicted != patches.before)
    strict = changes & (step.final | ~patches.hand_over)
    minimal = strict & (patches.pairs.edit < len(EDITS) - 1)
    return np.flatnonzero(next((choice for choice in (minimal, strict) if choice.sum() >= _ENOUGH), changes))


def _trial(
    hypothesis: Hypothesis,
    rivals: Sequence[Hypothesis],
    step: Step,
    patches: Patches,
    source: Trace,
    rng: np.random.Generator,
) -> Trial:
    pairs, at, predicted = patches.pairs, patches.at, patches.predicted
    families, answers = {}, {hypothesis.name: predicted}
    for head, place in zip(step.heads, step.places, strict=True):
        if others := [other for other in step.places if other != place]:
            families[family_of(head)] = hypothesis.predict(pairs.base, Patch(source, others, at)) != predicted
    for rival in rivals:
        if rival.steps and not step.final:  # after the last step, all that is left to say is the answer
            theirs = rival.run(pairs.source)
            said = np.array(
                [rival.predict(pairs.base, Patch(theirs, other.places, at)) for other in rival.steps]
            )
            families[f"against {rival.name}"], answers[rival.name] = (said != predicted).all(axis=0), said[0]
    families = {name: members for name, members in families.items() if members.sum() >= _ENOUGH}

    # A trained head's output also tells of the token under it, so that had better be the same in both.
    clean = ~(at & (pairs.base != pairs.source)).any(axis=1)
    wanted = [*families.values(), *(pairs.edit == edit for edit in range(len(EDITS)))]
    picks = []
    for members in wanted:
        typical = (members & clean).sum() >= max(_ENOUGH, members.sum() / 2)  # a few would be a special case
        picks.append(rng.permutation(np.flatnonzero(members & clean if typical else members))[:_FAMILY])
    chosen = rng.permutation(np.unique(np.concatenate(picks)))
    choosing, scoring = chosen[: len(chosen) // 3], chosen[len(chosen) // 3 :]

    # The patch to show is one that the rivals disagree on, away from the edges and with no token twice.
    clarity = sum(families.values(), 2 * clean) + sum(said != NO_LABEL for said in answers.values())
    repeats = (np.diff(np.sort(pairs.source, axis=1), axis=1) == 0).any(axis=1)
    scoring = np.roll(scoring, -(clarity - repeats - at[:, -1] - at[:, :2].any(axis=1))[scoring].argmax())
    families = {EVERY_PATCH: np.ones(len(patches), bool), **families}
    patches = Patches(pairs, at, patches.before, patches.elsewhere, predicted, families)
    shown = {name: int(said[scoring[0]]) for name, said in answers.items()}
    return Trial(step, patches[choosing], patches[scoring], shown)


def family_of(head: Head) -> str:
    """The name of the patches whose answer depends on this head."""
    return f"needing {variable_of(head)}"
