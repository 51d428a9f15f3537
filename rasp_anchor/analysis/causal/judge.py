"""Gathering the evidence on one model, and reaching its verdict."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal import wording
from rasp_anchor.analysis.causal.alignment import Alignment, Similarities
from rasp_anchor.analysis.causal.codebook import Codebook
from rasp_anchor.analysis.causal.completeness import divergences
from rasp_anchor.analysis.causal.description import as_record
from rasp_anchor.analysis.causal.experiment import Experiment
from rasp_anchor.analysis.causal.formation import formation
from rasp_anchor.analysis.causal.hypothesis import NO_ANSWER, Hypothesis, restricted
from rasp_anchor.analysis.causal.patching_map import affordable_pairs, minimal_pairs, patching_map
from rasp_anchor.analysis.causal.patterns import CompiledPattern, pattern_of
from rasp_anchor.analysis.causal.records import (
    Difference,
    Evidence,
    Grade,
    Judgement,
    PatternSimilarity,
    StepEvidence,
    Thresholds,
    Verdict,
)
from rasp_anchor.analysis.causal.samples import LARGE_MODEL, with_labels
from rasp_anchor.analysis.causal.ties import SHOWN_INPUTS, TieBreak, break_tie, mixture
from rasp_anchor.analysis.causal.variables import ProgramVariable, name_of
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Bools
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import Recording

_FEWEST_AT_A_POSITION = 30


def judge(
    experiment: Experiment,
    model: Model,
    thresholds: Thresholds,
    checkpoints: Mapping[int, Model] | None = None,
    *,
    may_draw_more: bool = True,
) -> Judgement:
    """`checkpoints` are the same model during training, by step."""
    judged = Judge(experiment, model, thresholds, checkpoints or {})
    judgement = judged.judgement()
    if judgement.verdict == "inconclusive":
        is_near = any(alignment.is_near_threshold for alignment in judged.alignments)
        if any(alignment.untestable for alignment in judged.alignments):
            judgement = _on_wider_inputs(judged, judgement)
        if (
            judgement.verdict == "inconclusive"
            and is_near
            and may_draw_more
            and model.parameters < LARGE_MODEL
        ):
            judgement = _on_more_patches(judged)
    if judgement.verdict == "match":
        return judgement
    count = affordable_pairs(model, int(experiment.watched.lengths[0]))
    return replace(judgement, patching_map=patching_map(model, minimal_pairs(experiment.pairs, count), count))


def _on_more_patches(first: "Judge") -> Judgement:
    """Once, and no more: every further look is another chance for luck to decide."""
    larger = first.experiment.enlarged
    second = Judge(larger, first.model.model, first.thresholds, first.checkpoints)
    return replace(second.judgement(), samples=larger.size)


def _on_wider_inputs(first: "Judge", judgement: Judgement) -> Judgement:
    """Before giving up on a step that the sampler's inputs cannot test, try inputs that it does not draw."""
    wider = first.experiment.widened
    if wider is None or not all(first.model.takes(sample).all() for sample in wider.samples):
        return judgement
    second = Judge(wider, first.model.model, first.thresholds, {})
    retried = second.judgement()
    if retried.verdict not in ("match", "diffuse", "rival"):
        held_out = wider.samples.held_out
        missed = with_labels(held_out.scored_at(~second.is_right))
        reason = judgement.reason + wording.on_unusual_inputs(retried)
        return replace(judgement, reason=reason, deciding_inputs=missed[:SHOWN_INPUTS].inputs())
    # The pictures stay those of the comparison's own example.
    return replace(
        judgement,
        verdict=retried.verdict,
        hypothesis=retried.hypothesis,
        reason=retried.reason + " This rests in part on inputs that the sampler does not draw.",
        differences=retried.differences,
        variables=retried.variables,
        evidence=[
            replace(theirs, steps=ours.steps)
            for ours, theirs in zip(judgement.evidence, retried.evidence, strict=True)
        ],
    )


class Judge:
    def __init__(
        self, experiment: Experiment, model: Model, thresholds: Thresholds, checkpoints: Mapping[int, Model]
    ) -> None:
        self.experiment = experiment
        self.thresholds = thresholds
        self.model = TaskModel(model, experiment.labels)
        self.checkpoints = checkpoints
        self._watched = self.model.record(experiment.watched)
        self.is_right = self.model.is_right(experiment.samples.held_out)
        codebook = Codebook(experiment, self.model, thresholds.agreement)
        self.alignments = [
            Alignment(codebook, hypothesis, thresholds) for hypothesis in experiment.hypotheses
        ]

    def judgement(self) -> Judgement:
        scored = self.experiment.samples.held_out.scored
        accuracy = Share.of(self.is_right[scored])
        same_answers = {}
        tested = []
        for alignment in self.alignments:
            is_same = same_answers[alignment] = self._same_answers(alignment.hypothesis)
            if is_same[scored].mean() >= self.thresholds.accuracy and self._weak_position(is_same) is None:
                alignment.test(self._similarities(alignment.hypothesis, self._watched))
                tested.append(alignment)

        program = self.alignments[0]
        holders = [alignment for alignment in tested if alignment.finding == "holds"]
        tie = break_tie(holders) if holders else TieBreak([])
        winner = tie.left[0] if len(tie.left) == 1 else None
        leader = tie.left[0] if tie.left else program
        mixed = mixture(leader, [alignment for alignment in tested if alignment is not leader])
        followed = winner or program
        variables = [followed.test_variable(v) for v in followed.hypothesis.variables if v.named]
        differences: list[Difference] = winner.differences if winner else []
        if winner and mixed:
            differences.append("mixed")

        evidence = [
            self._evidence(each, float(same_answers[each][scored].mean())) for each in self.alignments
        ]
        by_nearness = {each: _nearness(found) for each, found in zip(self.alignments, evidence, strict=True)}
        graded = winner or max(self.alignments, key=by_nearness.__getitem__)
        judgement = Judgement(
            test_accuracy=accuracy.count / accuracy.total,
            accuracy=accuracy,
            verdict=self._verdict(tested, tie, differences),
            hypothesis=winner.hypothesis.name if winner else None,
            reason="",
            answer=self.model.decode(self._watched.logits_at(self.experiment.example_target)),
            evidence=evidence,
            variables=variables,
            mixed=mixed,
            kept=followed.kept(),
            grade=self._grade(graded, same_answers[graded]),
            differences=differences,
            patterns=self._patterns(evidence),
            formation=formation(followed, self.checkpoints),
            deciding_inputs=list(tie.inputs),
        )
        weak_position = self._weak_position(self.is_right)
        reason = wording.reason(judgement, self.thresholds, tie.how, weak_position)
        return replace(judgement, reason=reason)

    def _verdict(self, tested: list[Alignment], tie: TieBreak, differences: list[Difference]) -> Verdict:
        program = self.alignments[0]
        if tie.left == [program]:
            return "diffuse" if differences else "match"
        if len(tie.left) == 1:
            return "rival"
        if tie.left:
            return "inconclusive"
        if program not in tested:
            return "not-learned"
        is_open = any(alignment.finding == "undecided" for alignment in tested)
        return "inconclusive" if is_open else "unexplained"

    def _same_answers(self, hypothesis: Hypothesis) -> Bools:
        """[inputs, length]: the held-out answers of the model that are the program's."""
        held_out = self.experiment.samples.held_out
        is_same = self.is_right
        if hypothesis is not self.experiment.hypotheses[0]:
            answers = self.experiment.held_out_answers(hypothesis)
            differs = held_out.scored & (
                answers != self.experiment.held_out_answers(self.experiment.hypotheses[0])
            )
            is_same = is_same & ~differs
            theirs = restricted(held_out, answers, differs & (answers != NO_ANSWER))
            if theirs.scored.any():
                is_same |= self.model.is_right(theirs)
        return is_same

    def _grade(self, alignment: Alignment, is_same: Bools) -> Grade:
        scored = self.experiment.samples.held_out.scored
        grade = Grade(
            hypothesis=alignment.hypothesis.name,
            answers=Share.of(is_same[scored]),
            whole_inputs=Share.of(np.asarray((is_same | ~scored).all(axis=1))),
        )
        if not alignment.groups:
            return grade
        left, baseline = divergences(alignment.codebook, alignment.hypothesis, alignment.heads_by_step)
        return replace(
            grade,
            divergence=round(left, 6),
            baseline=round(baseline, 6),
            logits=round(1 - left / baseline, 6) if baseline > 0 else None,
        )

    def _weak_position(self, is_right: Bools) -> tuple[int, Share] | None:
        """A scored position at which the model is clearly unreliable. An average could hide it."""
        scored = self.experiment.samples.held_out.scored
        least = min(self.thresholds.agreement, self.thresholds.accuracy)
        for position in range(scored.shape[1]):
            share = Share.of(is_right[scored[:, position], position])
            if share.total >= _FEWEST_AT_A_POSITION and share.against(least) == "fails":
                return position, share
        return None

    def _similarities(self, hypothesis: Hypothesis, run: Recording) -> Similarities:
        on_watched = self.experiment.live_run(hypothesis, self.experiment.watched)
        heads = [variable for step in hypothesis.steps for variable in step]
        return {variable: CompiledPattern.of(variable, on_watched).similarities(run) for variable in heads}

    @cached_property
    def _untrained(self) -> Recording:
        model = self.checkpoints.get(0) or _with_fresh_weights(self.model.model)
        return TaskModel(model, self.experiment.labels).record(self.experiment.watched)

    def _evidence(self, alignment: Alignment, same_answers: float) -> Evidence:
        hypothesis = alignment.hypothesis
        now = self._similarities(hypothesis, self._watched)
        before = self._similarities(hypothesis, self._untrained)

        def likeness(variable: ProgramVariable, holding: tuple[object, ...]) -> PatternSimilarity:
            scores = now[variable]
            closest = max(scores, key=scores.__getitem__, default=None)
            credited = max((head for head in scores if head in holding), key=scores.__getitem__, default=None)
            return PatternSimilarity(
                variable=variable.name,
                closest=str(closest) if closest else None,
                similarity=round(max(scores.values(), default=0), 3),
                untrained=round(max(before[variable].values(), default=0), 3),
                credited=str(credited) if credited else None,
                credited_similarity=round(scores[credited], 3) if credited else None,
            )

        steps = []
        for step in hypothesis.steps:
            effect = alignment.effects.get(step)
            holding = alignment.groups[step] if effect and effect.holds else ()
            looks = [likeness(variable, holding) for variable in step]
            steps.append(StepEvidence(name=name_of(step), likeness=looks, effect=effect))
        listed = [v for v in hypothesis.variables if v in alignment.variables and (v.named or v.by_attention)]
        return Evidence(
            hypothesis=hypothesis.name,
            same_answers=round(same_answers, 4),
            holds=alignment.finding == "holds",
            sharp=alignment.is_sharp,
            steps=steps,
            finding=alignment.finding,
            variables=[alignment.variables[variable] for variable in listed],
            completeness=alignment.completeness,
            routing_only=hypothesis.is_routing_only,
        )

    def _patterns(self, evidence: list[Evidence]) -> dict[str, list[list[float]]]:
        looks = [look for each in evidence for step in each.steps for look in step.likeness]
        named = {name for look in looks for name in (look.closest, look.credited)}
        length = self.experiment.watched.lengths[0]
        heads = [head for head in self.model.heads if str(head) in named]
        return {str(head): as_record(self._watched[pattern_of(head)][0], length) for head in heads}


def _nearness(evidence: Evidence) -> tuple[float, float]:
    weakest = evidence.weakest
    return weakest.value if weakest else -1, evidence.same_answers


def _with_fresh_weights(model: Model) -> Model:
    """The same network with random matrices, for a model whose own start is unknown."""
    rng = np.random.default_rng(0)
    weights = model.weights
    for name, array in weights.items():
        is_bias = name.rpartition(".")[2].startswith("b_")
        if array.ndim > 1 and not is_bias:
            is_embedding = name.startswith(("W_E", "W_pos"))
            scale = 1 if is_embedding else (3 * array.shape[-2]) ** -0.5
            weights[name] = rng.standard_normal(array.shape, np.float32) * scale
    return model.with_weights(weights)
