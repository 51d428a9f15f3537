"""A hypothesis as a record: its compiled heads, and one worked patch for each step."""

from collections.abc import Collection

import numpy as np

from rasp_anchor.analysis.causal.experiment import Experiment
from rasp_anchor.analysis.causal.hypothesis import NO_ANSWER, Hypothesis
from rasp_anchor.analysis.causal.patches import InterchangeTest
from rasp_anchor.analysis.causal.patterns import CompiledPattern
from rasp_anchor.analysis.causal.records import (
    CompiledHead,
    CompiledHypothesis,
    CompiledStep,
    Pattern,
    ShownPatch,
)
from rasp_anchor.analysis.causal.variables import ProgramVariable, name_of
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.blocks import declared
from rasp_anchor.language.values import Floats, Value


def describe(experiment: Experiment, hypothesis: Hypothesis, tested: Collection[str]) -> CompiledHypothesis:
    """`tested` names the steps that some model was tested on. The first two are worked in any case."""
    steps = []
    for number, step in enumerate(hypothesis.steps):
        test = experiment.test(hypothesis, step) if number < 2 or name_of(step) in tested else None
        heads = [_head(experiment, hypothesis, variable) for variable in step]
        patch = _worked(experiment, test) if test and test.has_sources else None
        steps.append(CompiledStep(name=name_of(step), heads=heads, patch=patch))

    sample = experiment.samples.testing
    sample = sample[sample.lengths <= hypothesis.compiled.max_len]
    refusals = hypothesis.compiled.attempt(sample.inputs(), sample.position_ids())[1] if len(sample) else {}
    return CompiledHypothesis(
        name=hypothesis.name,
        idea=str(declared(hypothesis.program.expr, "idea") or ""),
        parameters=hypothesis.compiled.parameters,
        steps=steps,
        refused=Share.of(np.isin(np.arange(len(sample)), list(refusals))),
        refusal=refusals[min(refusals)] if refusals else "",
        edges=_edges(hypothesis),
    )


def label_of(experiment: Experiment, answer: int) -> Value:
    return None if answer == NO_ANSWER else experiment.labels.values[answer]


def as_record(pattern: Floats, length: int) -> Pattern:
    rows: Pattern = pattern[:length, :length].astype(float).round(3).tolist()
    return rows


def _head(experiment: Experiment, hypothesis: Hypothesis, variable: ProgramVariable) -> CompiledHead:
    watched = experiment.live_run(hypothesis, experiment.watched)
    compiled = CompiledPattern.of(variable, watched)
    selected = watched.run.selected[variable][0]
    sharers = selected.sum(axis=1, keepdims=True) + (variable.role == "count")  # a count attends to BOS too
    head = variable.head
    role = f"shift by {head.offset}" if head and head.role == "shift" else variable.role
    return CompiledHead(
        head=f"L{head.layer}H{head.index}" if head else "shared",
        variable=variable.name,
        role=variable.role,
        description=f"{role} → {variable.name}",
        uniform=round(compiled.uniform_similarity(hypothesis.program.causal), 3),
        pattern=as_record(selected / np.maximum(sharers, 1), experiment.watched.lengths[0]),
        rows=np.flatnonzero(compiled.rows[0]).tolist(),
    )


def _worked(experiment: Experiment, test: InterchangeTest) -> ShownPatch:
    patch = test.scoring[:1]
    return ShownPatch(
        base=patch.pairs.base.inputs()[0],
        source=patch.pairs.source.inputs()[0],
        positions=np.flatnonzero(patch.at[0]).tolist(),
        unpatched=label_of(experiment, patch.before[0]),
        predictions={name: label_of(experiment, answer) for name, answer in test.shown.items()},
        target=int(patch.targets[0].argmax()),
    )


def _edges(hypothesis: Hypothesis) -> list[tuple[str, str]]:
    """Between the variables that evidence is given on. Others are skipped over."""
    feeders: dict[ProgramVariable, list[ProgramVariable]] = {}
    edges = []
    for variable in hypothesis.variables:
        operands = (*variable.reads, *variable.keys, *variable.queries)
        sources = list(dict.fromkeys(source for operand in operands for source in feeders[operand]))
        is_listed = variable.named or (variable.by_attention and not variable.optional)
        feeders[variable] = [variable] if is_listed else sources
        if is_listed:
            edges += [(source.name, variable.name) for source in sources]
    return edges
