"""Putting a found program to the test, on inputs that the search never saw.

It must give the model's answers on whole inputs, and each rare answer too. Then it must pass the tests of
`compare`, for the right answers alone explain nothing.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.breaking.counterexamples import Counterexample
from rasp_anchor.analysis.causal.comparison import SAMPLES
from rasp_anchor.analysis.causal.experiment import Experiment
from rasp_anchor.analysis.causal.judge import judge
from rasp_anchor.analysis.causal.records import Evidence, Judgement, Thresholds
from rasp_anchor.analysis.causal.samples import Samples, with_labels
from rasp_anchor.analysis.deadline import check_deadline
from rasp_anchor.analysis.decompile.prune import answered
from rasp_anchor.analysis.inputs import Inputs, shortest, trimmed
from rasp_anchor.analysis.shares import Share
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Bools, Ints, Value, is_number, show
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, Labels
from rasp_anchor.tasks.labelling import Side, TaskData

THRESHOLDS = Thresholds()
WHOLE_INPUTS = 0.9  # the share that a program must give in full. Its whole interval must lie above this
_HELD_OUT_TOKENS = 60_000
_JUDGED_TOKENS = 60_000
_MOST_FITTED = 2400  # inputs
_JUDGED_PAIRS = 6_000_000
_PATCHED_TOKENS = 6000  # in the bases of one test, so that long inputs get fewer patches
_FEWEST_PATCHES = 100
_BASES_A_PATCH = 4
_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """Between a program's answers and the model's."""

    answers: Share
    whole_inputs: Share
    missed: str  # a sentence on a rare answer that it clearly fails to give, if there is one
    counterexamples: list[Counterexample]  # the shortest

    @property
    def suffices(self) -> bool:
        is_accurate = self.answers.value >= THRESHOLDS.accuracy
        return is_accurate and self.whole_inputs.low >= WHOLE_INPUTS and not self.missed


@dataclass(frozen=True)
class Outcome:
    agreement: Agreement
    judgement: Judgement | None = None  # None if the agreement is too low, or the program cannot be tested
    refusal: str = ""  # why it cannot
    is_settled: bool = False  # by the token and the position, so that a patch has nothing to change

    @property
    def passes(self) -> bool:
        if self.judgement is None:
            return self.is_settled
        return (
            self.judgement.verdict in ("match", "diffuse")
            and "another cause" not in self.judgement.differences
        )

    @property
    def is_undecided(self) -> bool:
        return self.judgement is not None and self.judgement.verdict == "inconclusive"

    @property
    def evidence(self) -> Evidence | None:
        return self.judgement.evidence[0] if self.judgement else None


class Answers:
    """A model's answers on some inputs, for programs to be compared with. `examples` have them as labels."""

    def __init__(self, model: Model, inputs: Inputs, examples: Examples) -> None:
        self._model = model
        self._inputs = inputs
        self.examples = trimmed(examples)

    def on_whole_inputs(self, expr: Expr) -> Bools:
        return np.asarray((self._compared(expr)[1] == self.examples.scored).all(axis=1))

    def agreement(self, expr: Expr) -> Agreement:
        examples = self.examples
        ours, is_same = self._compared(expr)
        is_wrong = examples.scored & ~is_same
        failing = np.flatnonzero(is_wrong.any(axis=1))
        counterexamples = []
        for row in failing[np.argsort(examples.lengths[failing], kind="stable")][:_SHOWN]:
            position = int(is_wrong[row].argmax())
            expected = None if ours.labels[row, position] == PAD else ours.values[ours.labels[row, position]]
            found = examples.values[examples.labels[row, position]]
            counterexamples.append(
                Counterexample(examples[row : row + 1].inputs()[0], position, expected, found)
            )
        is_whole = self._inputs.is_whole
        return Agreement(
            answers=Share.of(is_same[examples.scored], of_all=is_whole),
            whole_inputs=Share.of(np.asarray(~is_wrong.any(axis=1)), of_all=is_whole),
            missed=self._missed(is_same),
            counterexamples=counterexamples,
        )

    def _missed(self, is_same: Bools) -> str:
        examples = self.examples
        for label in np.unique(examples.labels[examples.scored & ~is_same]):
            given = Share.of(is_same[examples.labels == label], of_all=self._inputs.is_whole)
            # A slip or two of the model's own is no answer of its kind.
            if given.total >= 5 and given.against(THRESHOLDS.agreement) == "fails":
                answer = show(examples.values[label])
                return f"It gives only {given.count:,} of the model's {given.total:,} answers of {answer}."
        return ""

    def _compared(self, expr: Expr) -> tuple[Examples, Bools]:
        """The program's answers, and where they are the model's. Where it raises, they are not."""
        check_deadline()
        examples = self.examples
        known = Labels(examples.values)
        ours = _FoundData(expr, self._inputs, examples).held_out.renumbered(known)
        is_same = ours.labels == examples.labels
        if self._model.readout.numerical:
            numbers = np.array([*(value if is_number(value) else np.nan for value in known.values), np.nan])
            tolerance = max(NUMERICAL_TOLERANCE, self._model.error_bound or 0)
            is_same |= np.isclose(numbers[ours.labels], numbers[examples.labels], tolerance, tolerance)
        return ours, is_same & examples.scored


class Trial:
    """One model on the test inputs."""

    def __init__(self, model: Model, inputs: Inputs, seed: int) -> None:
        self.model = model
        self._inputs = inputs
        self._seed = seed

    @cached_property
    def held_out(self) -> Answers:
        return self._answers_on(_HELD_OUT_TOKENS)

    @property
    def glimpse(self) -> Answers:
        """What there is time for once the budget is spent."""
        return self.held_out if "held_out" in vars(self) else self._answers_on(_HELD_OUT_TOKENS // 30)

    def _answers_on(self, tokens: int) -> Answers:
        test = self._inputs.test
        examples = trimmed(test[: max(1, int(tokens / test.lengths.mean()))])
        return Answers(self.model, self._inputs, answered(self.model, examples))

    @cached_property
    def _judged(self) -> Examples:
        """Patches take many passes, so they are made of the shorter inputs."""
        test = self._inputs.test
        return trimmed(test[shortest(test, tokens=_JUDGED_TOKENS, pairs=_JUDGED_PAIRS)])

    def test(self, expr: Expr, *, patches: int = 1) -> Outcome:
        """`patches` is how many times the usual number each test should rest on."""
        agreement = self.held_out.agreement(expr)
        if not agreement.suffices:
            return Outcome(agreement)
        size = patches * int(np.clip(_PATCHED_TOKENS / self._judged.lengths.mean(), _FEWEST_PATCHES, SAMPLES))
        data = _FoundData(expr, self._inputs, self._judged, self.held_out.examples.values)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RaspAnchorWarning)  # about a program that nobody wrote
                experiment = Experiment(data, self._samples(data, size), size, self._seed, may_widen=False)
                if not experiment.hypotheses[0].steps:
                    return Outcome(agreement, is_settled=True)
                return Outcome(agreement, judge(experiment, self.model, THRESHOLDS, may_draw_more=False))
        except RaspAnchorError as error:
            return Outcome(agreement, refusal=str(error))

    def _samples(self, data: "_FoundData", size: int) -> Samples:
        """The judge fits, chooses and scores on different inputs, unless it has all that there are."""
        labelled = trimmed(with_labels(data.held_out))

        def repeated(examples: Examples) -> Examples:
            """Each copy of a base is edited differently."""
            return examples[np.arange(max(len(examples), _BASES_A_PATCH * size)) % len(examples)]

        if self._inputs.is_whole:
            return Samples(
                repeated(labelled), repeated(labelled), labelled, labelled, labelled, is_whole=True
            )
        testing = min(2 * size, len(labelled) // 3)
        choosing = testing + testing // 4
        fitting = labelled[choosing : choosing + _MOST_FITTED]
        held_out = labelled[: 4 * testing]
        return Samples(fitting, repeated(fitting), labelled[testing:choosing], labelled[:testing], held_out)


class _FoundData(TaskData):
    """Some inputs, with a found program's labels. The judge's accuracy is then agreement with it."""

    def __init__(
        self, expr: Expr, inputs: Inputs, held_out: Examples, answers: tuple[Value, ...] = ()
    ) -> None:
        self.longest = held_out.tokens.shape[1]
        self.task = replace(inputs.frame, expr=expr, name="the program", max_len=self.longest)
        self.split = "unseen by the search"
        self.outputs = answers
        self.accuracy_rule = "scored positions"
        self._outcomes = [(1.0, expr)]
        self._inputs = inputs
        self._held_out = held_out

    def labelled(self, examples: Examples) -> Examples:
        return self.try_label(examples.tokens, examples.positions)[0]

    def draw(self, rng: np.random.Generator, count: int, side: Side) -> Examples:
        return self.labelled(self._held_out[rng.integers(len(self._held_out), size=count)])

    def draw_any(self, rng: np.random.Generator, count: int) -> Examples:
        return self.draw(rng, count, "test")

    def draw_one(self, rng: np.random.Generator) -> int:
        return int(rng.integers(len(self._held_out)))

    def examples_of(self, drawn: Sequence[int]) -> Examples:
        return self.labelled(self._held_out[np.array(drawn)])

    @property
    def held_out(self) -> Examples:
        return self.labelled(self._held_out)

    def _scored(self, tokens: Ints, positions: Ints | None, *, strict: bool) -> tuple[Bools, Bools]:
        return self._inputs.scoring(tokens, positions), np.zeros(len(tokens), bool)
