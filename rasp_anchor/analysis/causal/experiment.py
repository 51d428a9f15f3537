"""`Experiment`: all that is prepared once for a task, before any model is seen."""

from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from rasp_anchor.analysis.causal.codes import Regression
from rasp_anchor.analysis.causal.hypothesis import NO_ANSWER, Hypothesis, ProgramRun, restricted
from rasp_anchor.analysis.causal.pairs import InputPairs, Pairs, bases_and_sources, edited_pairs
from rasp_anchor.analysis.causal.patches import InterchangeTest, PatchDesigner, one_each
from rasp_anchor.analysis.causal.samples import Samples, unusual_inputs, with_labels
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables
from rasp_anchor.analysis.shares import Share
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.tasks.examples import PAD, Examples, Labels, distinct, joined
from rasp_anchor.tasks.labelling import TaskData
from rasp_anchor.tasks.outputs import outputs_of
from rasp_anchor.tasks.program import Program

_ENLARGEMENT = 4  # which halves an interval
_WATCHED = 128  # inputs on which attention patterns are compared


@dataclass(frozen=True, eq=False)
class LiveRun:
    """A program's run, and where each of its variables matters."""

    run: ProgramRun
    live: dict[ProgramVariable, Bools]


class Experiment:
    """`size` is how many patches, or inputs, each agreement should rest on. `given` are the user's pairs.

    Rivals that need later positions are left out, unless some model `may_look_ahead`. Without
    `may_widen`, no claim is made about inputs that the sampler does not draw.
    """

    def __init__(
        self,
        data: TaskData,
        samples: Samples,
        size: int,
        seed: int,
        given: InputPairs = (),
        *,
        may_look_ahead: bool = False,
        may_widen: bool = True,
    ) -> None:
        self.data = data
        self.size = size
        self.seed = seed
        self.name = data.task.name or "program"
        self.labels = Labels(data.outputs)
        self.samples = samples.renumbered(self.labels)
        self._given = given
        self._may_look_ahead = may_look_ahead
        self._may_widen = may_widen
        self._known_labels = len(self.labels.values)

        self.hypotheses = []
        for name, program in programs_of(data.task).items():
            if name != self.name and _looks_ahead(program, self.samples.choosing):
                if not may_look_ahead:
                    continue
                program = replace(program, causal=False)
            self.hypotheses.append(Hypothesis(name, program, self.labels, self.samples.fitting))
        self.regression = cache(self._regression)
        self.live_run = cache(self._live_run)
        self.held_out_answers = cache(self._held_out_answers)
        self.reading_controls: dict[Hashable, tuple[Ints, Bools]] = {}  # no model affects them
        self._design_patches()
        self.worked_test = self.test  # its first patch is the one that reports show

    def _design_patches(self) -> None:
        rng = np.random.default_rng([self.seed, 1])
        self.pairs = edited_pairs(
            self.samples.bases, rng, self._pairs_of(self._given) if self._given else None
        )
        self._designers = {
            hypothesis: PatchDesigner(
                hypothesis, self.pairs, self._known_labels, self.size, self.seed, self.samples.is_whole
            )
            for hypothesis in self.hypotheses
        }
        self.test = cache(self._test)
        self.rich_in = cache(self._rich_in)

    @cached_property
    def watched(self) -> Examples:
        """Inputs to compare patterns on. The first is the example that reports show."""
        program = self.hypotheses[0]
        others = self.samples.testing[: min(_WATCHED, self.size // 2)]
        tests = (self.test(program, step) for step in program.steps[:1])
        shown = next((test.scoring.pairs.source[:1] for test in tests if test and test.has_sources), None)
        if shown is None:
            return others
        return joined(shown, others)

    @cached_property
    def example_target(self) -> Bools:
        """Where in `watched` the example's answer is read: at its last scored position."""
        target = np.zeros(self.watched.tokens.shape, bool)
        target[0, np.flatnonzero(self.watched.scored[0])[-1]] = True
        return target

    @cached_property
    def unusual(self) -> Examples:
        """Inputs that the sampler would not draw, scored as the task scores them."""
        rng = np.random.default_rng([self.seed, 2])
        return unusual_inputs(self.data, self.samples.fitting, rng).renumbered(self.labels)

    @cached_property
    def widened(self) -> "Experiment | None":
        """The same on the sampler's inputs and unusual ones together, for a step that the sampler hides."""
        if not self._may_widen:
            return None
        # None is longer than the sampler's: a head that only longer inputs need is no part of this task.
        unusual = self.unusual[self.unusual.lengths <= self.samples.fitting.lengths.max()]
        if not len(unusual):
            return None
        answers = self.hypotheses[0].run(unusual).answers
        defined = restricted(unusual, answers, unusual.scored & (answers != NO_ANSWER))
        defined = with_labels(defined)
        if len(defined) < self.size:
            return None
        samples = self.samples.mixed_with(defined)
        looks_ahead = self._may_look_ahead
        return Experiment(
            self.data, samples, self.size, self.seed, self._given, may_look_ahead=looks_ahead, may_widen=False
        )

    @cached_property
    def enlarged(self) -> "Experiment":
        """The same with more patches, for an agreement that lies too near its threshold."""
        larger = copy(self)
        larger.watched = self.watched
        larger.size = _ENLARGEMENT * self.size
        drawn = Samples.draw(self.data, larger.size, self.seed).renumbered(self.labels)
        larger.samples = replace(drawn, fitting=self.samples.fitting, held_out=self.samples.held_out)
        larger._design_patches()
        return larger

    def trials(self, answers: Bools) -> Bools:
        """Which of these answers to count. Those of one input are not independent, so one stands for it."""
        return answers if self.samples.is_whole else one_each(answers, np.random.default_rng(self.seed))

    def share(self, hits: Bools) -> Share:
        """Of `trials` on the testing sample."""
        return Share.of(hits, of_all=self.samples.is_whole)

    def varies_elsewhere(self, hypothesis: Hypothesis, variable: ProgramVariable) -> bool:
        """Whether a head that the sample leaves nothing to find out has work to do on unusual inputs."""
        wider = self.widened
        if wider is None:
            return False
        theirs = wider.hypotheses[self.hypotheses.index(hypothesis)]
        return theirs.variables[hypothesis.variables.index(variable)] in theirs.claimed

    def _held_out_answers(self, hypothesis: Hypothesis) -> Ints:
        return hypothesis.run(self.samples.held_out).answers

    def _test(
        self, hypothesis: Hypothesis, variables: Variables, same_tokens: bool = False
    ) -> InterchangeTest | None:
        rivals = [other for other in self.hypotheses if other is not hypothesis]
        designer = self._designers[hypothesis]
        return (designer.test_on_same_tokens if same_tokens else designer.test)(variables, rivals)

    def _rich_in(self, hypothesis: Hypothesis, variables: Variables) -> Examples:
        """The testing sample, and the sources of the variables' patches, in which a rare value is common."""
        test = self.test(hypothesis, variables)
        if test is None or not test.has_sources:
            return self.samples.testing
        drawable = test.scoring[test.scoring.on_source != NO_ANSWER]
        sources = restricted(drawable.pairs.source, drawable.on_source[:, None], drawable.targets)
        return distinct(joined(self.samples.testing, sources))

    def _regression(self, hypothesis: Hypothesis, variables: Variables, live: bool = True) -> Regression:
        """For the code of `variables` where they matter. Otherwise for a site's mean in all other cells."""
        cells = where_live(hypothesis.live_on_sample, variables, self.samples.fitting)
        if live:
            return Regression(hypothesis, variables, cells)
        return Regression(hypothesis, (), (self.samples.fitting.tokens != PAD) & ~cells)

    def _live_run(self, hypothesis: Hypothesis, examples: Examples) -> LiveRun:
        run = hypothesis.run(examples)
        return LiveRun(run, hypothesis.live(run, examples.scored))

    def _pairs_of(self, given: InputPairs) -> Pairs:
        bases, sources = bases_and_sources(given)
        return Pairs.given(self.data.label(bases).renumbered(self.labels), sources)


def programs_of(task: Program) -> dict[str, Program]:
    """The task's own program and then its rivals, by name."""
    name = task.name or "program"
    rivals = getattr(task, "rivals", {})
    if name in rivals:
        raise RaspAnchorError(f"The task and one of its rivals are both called {name!r}. Rename one.")
    return {label: _with_expr(task, expr) for label, expr in {name: task.expr, **rivals}.items()}


def _looks_ahead(rival: Program, sample: Examples) -> bool:
    """Whether a rival of a causal task gives more of its labels without the mask than with it."""

    def agreement(program: Program) -> int:
        outputs = outputs_of(program, program.expr, sample.tokens, sample.positions, sample.scored)
        codes = np.append(Labels(sample.values).codes(outputs.values), PAD)  # PAD picks the last entry
        return int((codes[outputs.codes] == sample.labels)[sample.scored].sum())

    return rival.causal and agreement(replace(rival, causal=False)) > agreement(rival)


def _with_expr(task: Program, expr: Expr) -> Program:
    """Another program on the task's inputs."""
    return Program(
        expr=expr,
        vocab=task.vocabulary.given,
        max_len=task.max_len,
        causal=task.causal,
        position_ids=task.position_ids,
    )


def where_live(live: dict[ProgramVariable, Bools], variables: Variables, examples: Examples) -> Bools:
    """The cells in which any of `variables` matters."""
    cells = np.zeros(examples.tokens.shape, bool)
    for variable in variables:
        cells |= live[variable]
    return cells
