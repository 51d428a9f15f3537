"""Telling apart programs that all hold, and seeing when a model holds parts of several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.alignment import Alignment
from rasp_anchor.analysis.causal.codebook import Codebook
from rasp_anchor.analysis.causal.hypothesis import NO_ANSWER, restricted
from rasp_anchor.analysis.causal.interchange import in_order
from rasp_anchor.analysis.causal.patches import one_each
from rasp_anchor.analysis.causal.variables import Variables
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Value
from rasp_anchor.model import sites

SHOWN_INPUTS = 5


@dataclass(frozen=True)
class TieBreak:
    left: list[Alignment]  # one, unless they tie
    how: str = ""  # a sentence on what told them apart, or failed to
    inputs: Sequence[list[Value]] = ()  # on which those that are left disagree


def break_tie(holders: Sequence[Alignment]) -> TieBreak:
    """Go by what the MLPs compute, then by answers outside the sampler's range, then by patterns."""
    left = list(holders)
    if len(left) == 1:
        return TieBreak(left)
    left = _by_mlps(left)
    if len(left) == 1:
        return TieBreak(left, f"What its MLPs compute rules out {_names(holders, left)}.")

    followed, inputs = _by_unusual_inputs(left)
    if followed:
        [(winner, share)] = followed.items()
        how = f"On inputs that the sampler does not draw, it sides against {_names(left, [winner])}: {share}."
        return TieBreak([winner], how)

    sharp = [alignment for alignment in left if alignment.is_sharp]
    if len(sharp) == 1:
        return TieBreak(
            sharp, f"It also passes the tests of {_names(left, sharp)}, whose heads look different."
        )
    left = sharp or left
    has_own = any(one.hypothesis.own_variables(other.hypothesis) for one in left for other in left)
    if not inputs and not has_own:
        return TieBreak(left[:1], f"The variables of {_names(left, left[:1])} are the same, relabelled.")
    return TieBreak(left, inputs=inputs)


def mixture(leader: Alignment, others: Sequence[Alignment]) -> dict[str, float]:
    """The strength of each program whose own variables the model holds, if there are several such."""
    strengths: dict[str, Share] = {}
    least = leader.thresholds.mixed
    for other in others:
        ours = _first_own_step(leader, other)
        theirs = _first_own_step(other, leader)
        if ours and theirs:
            group = in_order([*leader.groups[ours], *other.groups[theirs]])
            strength = other.strength(theirs, group)
            if strength.low >= least and strength.low >= _least_beside(leader, ours, other, theirs):
                strengths.setdefault(leader.hypothesis.name, leader.strength(ours, group))
                strengths[other.hypothesis.name] = strength
    present = {name: round(share.value, 3) for name, share in strengths.items() if share.low >= least}
    return present if len(present) > 1 else {}


def _least_beside(leader: Alignment, ours: Variables, other: Alignment, theirs: Variables) -> float:
    """One program's variables tell of another's. As much as the compiled leader has of them is no mixture."""
    experiment = leader.codebook.experiment
    thresholds = leader.thresholds
    compiled = TaskModel(experiment.data.read(leader.hypothesis.compiled), experiment.labels)
    heads = in_order([sites.head(each.head.layer, each.head.index) for each in ours if each.head])
    if not compiled.takes(experiment.samples.fitting).all():
        return thresholds.mixed
    control = Alignment(Codebook(experiment, compiled, thresholds.agreement), other.hypothesis, thresholds)
    anyway = control.strength(theirs, in_order([*heads, *control.best_heads(theirs)])).value
    return anyway + thresholds.mixed * (1 - anyway)


def _first_own_step(alignment: Alignment, other: Alignment) -> Variables | None:
    """Its first step that the other program lacks, if that was tested."""
    step = alignment.hypothesis.first_own_step(other.hypothesis)
    return step if step in alignment.groups else None


def _by_mlps(holders: list[Alignment]) -> list[Alignment]:
    """Those with no variable of their own missing, and of these, those with one that is found."""

    def support(alignment: Alignment) -> tuple[bool, bool]:
        hypothesis = alignment.hypothesis
        own = {v for other in holders for v in hypothesis.own_variables(other.hypothesis, alone=True)}
        evidence = [
            alignment.test_variable(v) for v in hypothesis.variables if v in own and not v.by_attention
        ]
        is_whole = all(variable.finding != "fails" for variable in evidence)
        has_its_own_site = any(variable.found and variable.change for variable in evidence)
        return is_whole, is_whole and has_its_own_site

    supports = [support(alignment) for alignment in holders]
    return [alignment for alignment, own in zip(holders, supports, strict=True) if own == max(supports)]


def _by_unusual_inputs(holders: list[Alignment]) -> tuple[dict[Alignment, Share], list[list[Value]]]:
    """The one program, if any, that the model follows where they disagree, and a few such inputs."""
    codebook = holders[0].codebook
    experiment = codebook.experiment
    examples = experiment.unusual[codebook.model.takes(experiment.unusual)]
    if not len(examples):
        return {}, []
    answers = np.stack([alignment.hypothesis.run(examples).answers for alignment in holders])
    disagree = examples.scored & (answers != NO_ANSWER).all(axis=0) & (answers != answers[0]).any(axis=0)
    targets = one_each(disagree, np.random.default_rng(experiment.seed))
    rows = np.flatnonzero(targets.any(axis=1))[: experiment.size]
    if not len(rows):
        return {}, []

    deciding = restricted(examples[rows], answers[0, rows], targets[rows])
    logits = codebook.model.record(deciding).logits_at(deciding.scored)
    followed = {}
    for alignment, own in zip(holders, answers, strict=True):
        share = Share.of(codebook.model.gives(logits, own[rows][deciding.scored]))
        if share.against(alignment.thresholds.agreement) == "holds":
            followed[alignment] = share
    return followed if len(followed) == 1 else {}, deciding[:SHOWN_INPUTS].inputs()


def _names(alignments: Sequence[Alignment], but: Sequence[Alignment]) -> str:
    return " and ".join(alignment.hypothesis.name for alignment in alignments if alignment not in but)
