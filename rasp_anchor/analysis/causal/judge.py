"""From the evidence on one model to its verdict."""

from collections.abc import Mapping, Sequence

import numpy as np

from rasp_anchor.analysis.causal.bench import Bench, Case, as_record, head_name
from rasp_anchor.analysis.causal.formation import formation
from rasp_anchor.analysis.causal.hypothesis import Step, variable_of
from rasp_anchor.analysis.causal.interchange import Group, Interchange
from rasp_anchor.analysis.causal.patching import Place, Subject
from rasp_anchor.analysis.causal.records import (
    THRESHOLDS,
    Effect,
    Evidence,
    Judgement,
    Likeness,
    StepEvidence,
    Verdict,
)
from rasp_anchor.analysis.causal.trials import family_of
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.scoring import score_model

_HEAD_START = 0.05


def judge(bench: Bench, model: Model, checkpoints: Mapping[int, Model] | None = None) -> Judgement:
    """`checkpoints` are the same model during training, by step."""
    return _Hearing(bench, model, checkpoints or {}).judgement()


class _Hearing:
    def __init__(self, bench: Bench, model: Model, checkpoints: Mapping[int, Model]) -> None:
        self.bench, self.subject, self.checkpoints = bench, Subject(model, bench.terms), checkpoints
        self.watched = self.subject.run(bench.watched)
        self.untrained = Subject(checkpoints.get(0) or _untrained(model), bench.terms).run(bench.watched)
        self.answers = self.subject.run(bench.held_out, watch=False).answers
        self.accuracy = score_model(model, bench.data.held_out, bench.data.accuracy_rule).accuracy
        self.groups: dict[str, dict[Step, Group]] = {case.hypothesis.name: {} for case in bench.cases}

    def judgement(self) -> Judgement:
        evidence = [self._evidence(case) for case in self.bench.cases]
        winner = _best_supported(evidence)
        verdict = self._verdict(evidence, winner)
        likenesses = [like for e in evidence for step in e.steps for like in step.likeness]
        named = {name for like in likenesses for name in (like.closest, like.credited)}
        followed = self.bench.cases[evidence.index(winner) if winner else 0]
        groups = self.groups[followed.hypothesis.name] if self.checkpoints else {}
        return Judgement(
            test_accuracy=self.accuracy,
            verdict=verdict,
            hypothesis=winner.hypothesis if winner else None,
            reason=_reason(verdict, winner or evidence[0], evidence),
            answer=self.bench.terms.label(self.watched.answers[0]),
            evidence=evidence,
            patterns={
                head_name(head): as_record(pattern[0])
                for head, pattern in self.watched.patterns.items()
                if head_name(head) in named
            },
            formation=formation(self.bench, followed, groups, self.checkpoints),
        )

    def _verdict(self, evidence: Sequence[Evidence], winner: Evidence | None) -> Verdict:
        if winner is None:
            return "unexplained" if self.accuracy >= THRESHOLDS.accuracy else "not-learned"
        if winner is not evidence[0]:
            return "rival"
        return "match" if winner.sharp else "diffuse"

    def _evidence(self, case: Case) -> Evidence:
        is_program = case is self.bench.cases[0]
        same = self.accuracy if is_program else float((self.answers == case.answers).mean())
        eligible = same >= THRESHOLDS.accuracy
        steps = [self._step(case, step, eligible and step in case.trials) for step in case.hypothesis.steps]
        effects = [step.effect for step in steps if step.effect]
        groups = list(self.groups[case.hypothesis.name].values())
        by_looks = [
            found
            for step, found in zip(case.hypothesis.steps, steps, strict=True)
            if step in case.unpatchable
        ]
        holds = bool(effects) and all(effect.holds for effect in effects) and _in_order(groups)
        holds = holds and all(map(_looks_alike, by_looks))
        sharp = holds and all(effect.sharp for effect in effects)
        return Evidence(
            hypothesis=case.hypothesis.name,
            same_answers=round(same, 4),
            holds=sharp if case.by_pattern_only else holds,
            sharp=sharp,
            steps=steps,
        )

    def _step(self, case: Case, step: Step, tested: bool) -> StepEvidence:
        similar = [case.targets[place].similarities(self.watched.patterns) for place in step.places]
        effect = self._effect(case, step, similar) if tested else None
        group = self.groups[case.hypothesis.name][step] if effect and effect.holds else ()
        likeness = []
        for head, place, scores in zip(step.heads, step.places, similar, strict=True):
            closest, credited = (
                max(heads, key=scores.__getitem__, default=None) for heads in (scores, group)
            )
            before = case.targets[place].similarities(self.untrained.patterns)
            likeness.append(
                Likeness(
                    variable=variable_of(head),
                    closest=closest and head_name(closest),
                    similarity=round(max(scores.values(), default=0), 3),
                    untrained=round(max(before.values(), default=0), 3),
                    credited=credited and head_name(credited),
                    credited_similarity=credited and round(scores[credited], 3),
                )
            )
        return StepEvidence(name=step.name, likeness=likeness, effect=effect)

    def _effect(self, case: Case, step: Step, similar: Sequence[Mapping[Place, float]]) -> Effect:
        trial = case.trials[step]
        choosing, scoring = (
            Interchange(self.subject, p, step.depth == 0) for p in (trial.choosing, trial.scoring)
        )
        sharp_for = [{head for head, s in scores.items() if s >= THRESHOLDS.sharpness} for scores in similar]
        needed = [
            heads
            for head, heads in zip(step.heads, sharp_for, strict=True)
            if len(step.heads) == 1 or family_of(head) in trial.scoring.families
        ]
        # Sharp heads get credit only if they pass with no help from the others.
        group = choosing.find_group(sorted(set().union(*sharp_for)))
        sharp = (
            all(heads.intersection(group) for heads in needed)
            and min(choosing.agreement(group), scoring.agreement(group)) >= THRESHOLDS.agreement
        )
        if not sharp:
            group = choosing.find_group(self.subject.heads)
        self.groups[case.hypothesis.name][step] = group
        return Effect(
            group=list(map(head_name, group)),
            agreement=round(scoring.agreement(group), 3),
            shares={name: round(share, 3) for name, share in scoring.shares(group).items()},
            patches=int(scoring.answered.sum()),
            holds=scoring.agreement(group) >= THRESHOLDS.agreement,
            sharp=sharp,
            shown_answer=self.bench.terms.label(scoring.patched(group).answers[0]),
        )


def _best_supported(evidence: Sequence[Evidence]) -> Evidence | None:
    """Of several that hold, a sharp one says most. Noise must not lift a rival over the program."""

    def support(candidate: Evidence) -> tuple[bool, float]:
        weakest = min(step.effect.agreement for step in candidate.steps if step.effect)
        return candidate.sharp, weakest + _HEAD_START * (candidate is evidence[0])

    return max((candidate for candidate in evidence if candidate.holds), key=support, default=None)


def _looks_alike(step: StepEvidence) -> bool:
    return all(like.similarity >= THRESHOLDS.sharpness for like in step.likeness)


def _in_order(groups: Sequence[Group]) -> bool:
    """Whether each step has a head in a later layer than one of the step before."""
    reached: float = -1
    for group in groups:
        reached = min((layer for layer, _ in group if layer > reached), default=np.inf)
    return reached < np.inf


def _untrained(model: Model) -> Model:
    """The same network with fresh matrices, for a model whose own start is unknown."""
    rng, weights = np.random.default_rng(0), model.weights
    for name, array in weights.items():
        if array.ndim > 1 and not name.rpartition(".")[2].startswith("b_"):
            scale = 1 if name.startswith(("W_E", "W_pos")) else (3 * array.shape[-2]) ** -0.5
            weights[name] = rng.standard_normal(array.shape, np.float32) * scale
    return model.with_weights(weights)


def _reason(verdict: Verdict, chief: Evidence, evidence: Sequence[Evidence]) -> str:
    if verdict == "not-learned":
        return f"It is under {THRESHOLDS.accuracy:.0%} on held-out inputs, so no claim is made."
    effects = {step.name: step.effect for step in chief.steps if step.effect}
    if verdict == "unexplained":
        if failed := [f"{name} (agreement {e.agreement:.2f})" for name, e in effects.items() if not e.holds]:
            return f"No group of heads follows {' or '.join(failed)}."
        if not effects:
            return "The program has no attention step that a minimal pair can test."
        if absent := [step.name for step in chief.steps if not step.effect and not _looks_alike(step)]:
            return f"No head looks like {' or '.join(absent)}, which no minimal pair tests."
        if len(effects) > 1:
            return "Heads follow every step, but their layers are not in the program's order."
        return "The program's only test is one that any accurate model passes, and the heads are not sharp."
    found = [
        f"{' + '.join(e.group)} for {name} ({e.agreement:.2f}{'' if e.sharp else ', not sharp'})"
        for name, e in effects.items()
    ]
    others = [e.hypothesis for e in evidence if e.holds and e is not chief]
    also = f" It also follows {' and '.join(others)}." if others else ""
    skipped = [step.name for step in chief.steps if not step.effect]
    untested = f" No minimal pair tests {' or '.join(skipped)}." if skipped else ""
    return f"It follows {chief.hypothesis}: {', then '.join(found)}.{untested}{also}"
