"""`Bench`: all that is prepared once for a task, before any trained model is seen."""

from dataclasses import dataclass, replace

import numpy as np

from rasp_anchor.analysis.causal.hypothesis import Hypothesis, Step, place_of, variable_of
from rasp_anchor.analysis.causal.pairs import alike, edited_pairs
from rasp_anchor.analysis.causal.patching import Place, Terms
from rasp_anchor.analysis.causal.patterns import Target
from rasp_anchor.analysis.causal.records import (
    CompiledHead,
    CompiledHypothesis,
    CompiledStep,
    Pattern,
    ShownPatch,
)
from rasp_anchor.analysis.causal.trials import Trial, design_trials
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.datasets import load_data
from rasp_anchor.language.blocks import declared
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.circuit import Head
from rasp_anchor.tasks.task import Task

_WATCHED = 128  # inputs on which patterns are compared


@dataclass(frozen=True)
class Case:
    """One hypothesis, with its tests."""

    hypothesis: Hypothesis
    trials: dict[Step, Trial]
    unpatchable: list[Step]  # their variables depend on the input, but no patch of them predicts a new label
    targets: dict[Place, Target]
    answers: Ints  # on the bench's held-out inputs

    @property
    def by_pattern_only(self) -> bool:
        """Whether all that interchange can show is that the answer reaches the last position."""
        return all(trial.scoring.hand_over.mean() > 0.5 for trial in self.trials.values())


class Bench:
    def __init__(self, task: Task, split: str | None = None) -> None:
        self.task = task
        self.data, rng = load_data(task, split), np.random.default_rng(0)
        self.name, self.causal = task.name or "program", task.causal
        if self.name in task.rivals:
            raise RaspAnchorError(
                f"The task and one of its rivals are both called {self.name!r}. Rename one."
            )
        examples = alike(self.data, rng)
        length = int(examples.lengths[0])
        inputs = examples.tokens[:, :length]
        positions = None if examples.positions is None else examples.positions[0, :, :length]
        self.terms = Terms(task.vocabulary, examples.values, positions)
        held_out = self.data.held_out.tokens[self.data.held_out.lengths == length, :length]
        self.held_out = held_out if len(held_out) and positions is None else inputs[:_WATCHED]

        self._programs = {
            name: replace(task, expr=expr, outcomes=())
            for name, expr in {self.name: task.expr, **task.rivals}.items()
        }
        hypotheses = [
            Hypothesis(name, p.compile(layout="readable"), self.terms) for name, p in self._programs.items()
        ]
        pairs = edited_pairs(inputs, rng)
        trials = [design_trials(h, [o for o in hypotheses if o is not h], pairs, rng) for h in hypotheses]
        self.example = trials[0][0].scoring.pairs.source[0] if trials[0] else inputs[0]
        self.watched = np.vstack([self.example, inputs[:_WATCHED]])
        self.cases = [self._case(hypothesis, own) for hypothesis, own in zip(hypotheses, trials, strict=True)]

    def describe(self, case: Case) -> CompiledHypothesis:
        hypothesis = case.hypothesis
        patterns = hypothesis.run(self.example[None]).patterns
        steps = []
        for step in hypothesis.steps:
            heads = [
                CompiledHead(
                    head=head_name(place),
                    variable=variable_of(head),
                    role=head.role,
                    description=f"{role_of(head)} → {variable_of(head)}",
                    uniform=round(case.targets[place].uniform_similarity(self.causal), 3),
                    pattern=as_record(patterns[place][0]),
                    rows=np.flatnonzero(case.targets[place].rows[0]).tolist(),
                )
                for head, place in zip(step.heads, step.places, strict=True)
            ]
            patch = self._shown(case.trials[step]) if step in case.trials else None
            steps.append(CompiledStep(name=step.name, heads=heads, patch=patch))
        return CompiledHypothesis(
            name=hypothesis.name,
            idea=str(declared(self._programs[hypothesis.name].expr, "idea") or ""),
            parameters=hypothesis.model.parameters,
            steps=steps,
            by_pattern_only=case.by_pattern_only,
        )

    def _case(self, hypothesis: Hypothesis, trials: list[Trial]) -> Case:
        trace = hypothesis.run(self.watched)
        live = hypothesis.live_rows(trace, contenders=True) if hypothesis.steps else {}
        places = map(place_of, hypothesis.circuit.heads)
        targets = {place: Target.of(trace.patterns[place], live[place]) for place in places if live}
        by_step = {trial.step: trial for trial in trials}
        varying = {
            place
            for place in live
            if (np.ptp(trace.outputs[place][:, live[place].any(axis=0)], axis=0) > 1e-5).any()
        }
        unpatchable = [
            step for step in hypothesis.steps if step not in by_step and varying & set(step.places)
        ]
        return Case(hypothesis, by_step, unpatchable, targets, hypothesis.answers(self.held_out))

    def _shown(self, trial: Trial) -> ShownPatch:
        patches = trial.scoring
        return ShownPatch(
            base=self.terms.tokens(patches.pairs.base[0]),
            source=self.terms.tokens(patches.pairs.source[0]),
            positions=np.flatnonzero(patches.at[0]).tolist(),
            unpatched=self.terms.label(patches.before[0]),
            predictions={name: self.terms.label(answer) for name, answer in trial.shown.items()},
        )


def role_of(head: Head) -> str:
    return f"shift by {head.offset}" if head.role == "shift" else head.role


def head_name(place: Place) -> str:
    return f"L{place[0]}H{place[1]}"


def as_record(pattern: Floats) -> Pattern:
    rows: Pattern = pattern.astype(float).round(3).tolist()
    return rows
