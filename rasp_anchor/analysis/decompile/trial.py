"""Running a found program's Python, and putting it to the tests of `compare` on the test inputs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.comparison import SAMPLES
from rasp_anchor.analysis.causal.experiment import Experiment
from rasp_anchor.analysis.causal.judge import judge
from rasp_anchor.analysis.causal.records import Judgement, Thresholds
from rasp_anchor.analysis.causal.samples import Samples, with_labels
from rasp_anchor.analysis.decompile.observation import answered
from rasp_anchor.analysis.decompile.source import ANSWER
from rasp_anchor.analysis.inputs import Inputs, trimmed
from rasp_anchor.analysis.shares import Share
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Bools, Ints, Value
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import Examples, Labels
from rasp_anchor.tasks.labelling import Side, TaskData

THRESHOLDS = Thresholds()
_HELD_OUT_TOKENS = 40_000
_FITTING_TOKENS = 50_000
_FITTING_INPUTS = 2400


def built(source: str) -> Expr:
    """The S-op that the text of a `program.py` builds."""
    names: dict[str, Expr] = {"__name__": "program"}
    exec(compile(source, "program.py", "exec"), names)
    return names[ANSWER]


@dataclass(frozen=True)
class Outcome:
    agreement: Share  # the model's answers that the program gives
    judgement: Judgement | None = None  # None if the agreement is too low, or the program cannot be tested
    refusal: str = ""  # why it cannot

    @property
    def passes(self) -> bool:
        if self.judgement is None or "another cause" in self.judgement.differences:
            return False
        return self.judgement.verdict in ("match", "diffuse")

    @property
    def unread(self) -> list[str]:
        """The variables that their heads do not hold."""
        variables = self.judgement.evidence[0].variables if self.judgement else []
        return [v.name for v in variables if v.reading and v.reading.against(THRESHOLDS.agreement) == "fails"]

    @property
    def is_undecided(self) -> bool:
        return self.judgement is not None and self.judgement.verdict == "inconclusive"


class Trial:
    """One model on the test inputs."""

    def __init__(self, model: Model, inputs: Inputs, seed: int) -> None:
        self._model = model
        self._inputs = inputs
        self._seed = seed
        self._mean_length = inputs.test.lengths.mean()
        self._held_out = trimmed(inputs.test[: int(_HELD_OUT_TOKENS / self._mean_length)])
        self._answers = answered(model, self._held_out)

    def agreement(self, expr: Expr) -> Share:
        """Where the program raises, it does not agree."""
        labelled = self._data(expr).labelled(self._held_out)
        scored = self._answers.scored
        known = Labels(self._answers.values)
        ours = labelled.renumbered(known).labels[scored]
        if self._model.readout.numerical:
            reader = TaskModel(self._model, known)
            return Share.of(reader.gives(reader.record(self._held_out).logits_at(scored), ours))
        return Share.of(ours == self._answers.labels[scored])

    def test(self, expr: Expr, size: int = SAMPLES) -> Outcome:
        """`size` is how many patches, or inputs, each agreement should rest on."""
        agreement = self.agreement(expr)
        if agreement.count < THRESHOLDS.accuracy * agreement.total:
            return Outcome(agreement)
        data = self._data(expr)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RaspAnchorWarning)  # about a program that nobody wrote
                experiment = Experiment(data, self._samples(data, size), size, self._seed)
                return Outcome(agreement, judge(experiment, self._model, THRESHOLDS, may_draw_more=False))
        except RaspAnchorError as error:
            return Outcome(agreement, refusal=str(error))

    def _data(self, expr: Expr) -> "_FoundData":
        return _FoundData(expr, self._inputs, self._held_out, self._answers.values)

    def _samples(self, data: "_FoundData", size: int) -> Samples:
        """The judge fits, chooses and scores on different inputs."""
        test = self._inputs.test
        testing = min(2 * size, len(test) // 3)
        choosing = testing + testing // 4
        fitting = choosing + min(_FITTING_INPUTS, int(_FITTING_TOKENS / self._mean_length))
        parts = (test[choosing:fitting], test[testing:choosing], test[:testing], self._held_out)
        fitted, *others = (trimmed(with_labels(data.labelled(part))) for part in parts)
        return Samples(fitted, fitted, *others)


class _FoundData(TaskData):
    """The test inputs, with a found program's labels. The judge's accuracy is then agreement with it."""

    def __init__(self, expr: Expr, inputs: Inputs, held_out: Examples, answers: tuple[Value, ...]) -> None:
        self.task = replace(inputs.frame, expr=expr, name="the program")
        self.split = "unseen by the search"
        self.outputs = answers
        self.longest = inputs.frame.max_len
        self.accuracy_rule = "scored positions"
        self._outcomes = [(1.0, expr)]
        self._inputs = inputs
        self._held_out = held_out

    def labelled(self, examples: Examples) -> Examples:
        return self.try_label(examples.tokens, examples.positions)[0]

    def draw(self, rng: np.random.Generator, count: int, side: Side) -> Examples:
        return self.labelled(self._inputs.test[rng.integers(len(self._inputs.test), size=count)])

    def draw_any(self, rng: np.random.Generator, count: int) -> Examples:
        return self.draw(rng, count, "test")

    def draw_one(self, rng: np.random.Generator) -> int:
        return int(rng.integers(len(self._inputs.test)))

    def examples_of(self, drawn: Sequence[int]) -> Examples:
        return self.labelled(self._inputs.test[np.array(drawn)])

    @property
    def held_out(self) -> Examples:
        return self.labelled(self._held_out)

    def _scored(self, tokens: Ints, positions: Ints | None, *, strict: bool) -> tuple[Bools, Bools]:
        return self._inputs.scoring(tokens, positions), np.zeros(len(tokens), bool)
