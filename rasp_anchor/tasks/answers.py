"""Marking a model's logits against a task's labels, by the model's readout."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Bools, Floats, Ints, Value, is_number, is_set
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import NO_PLACE, CandidateRule, Readout, Targets
from rasp_anchor.tasks.examples import Examples, Labels


class AnswerKey:
    """Everywhere here, `logits` has a row for each answer, and `labels` has a label's code for each row.

    A label that is a set stands for its members, unless the set is itself an output. A set readout must then
    give just those members, and the top token may be any of them. A negative code is never given.
    """

    def __init__(self, readout: Readout, labels: Labels, tolerance: float = NUMERICAL_TOLERANCE) -> None:
        """`tolerance` is for a numerical output. It is relative, for numbers above 1."""
        self.readout = readout
        self._labels = labels
        self._tolerance = tolerance
        self._outputs = Labels()
        self._places: dict[int, list[int]] = defaultdict(list)  # several logits may stand for one output
        for place, output in enumerate(self._outputs.codes(readout.values).tolist()):
            self._places[output].append(place)
        self._known: list[tuple[list[int], bool]] = []
        self._table = self._tabulated()

    def targets(self, labels: Ints) -> Targets:
        if new := self._labels.values[len(self._known) :]:  # patched programs give new labels as they go
            self._known += map(self._places_of, new)
            self._table = self._tabulated()
        places, lowest, highest, is_possible = self._table
        return Targets(places[labels], lowest[labels], highest[labels], is_possible[labels])

    def gives(self, logits: Floats, labels: Ints) -> Bools:
        """Whether each answer is its label."""
        return self.readout.gives(logits, self.targets(labels))

    def preference(self, logits: Floats, favoured: Ints, over: Ints) -> Floats:
        """The logit difference between two labels. It shows an effect too small to change the answer."""
        support = self.readout.support
        difference: Floats = support(logits, self.targets(favoured)) - support(logits, self.targets(over))
        return difference

    def margin(self, logits: Floats, labels: Ints) -> Floats:
        """By how much each label leads the best other answer."""
        return self.readout.margin(logits, self.targets(labels))

    def log_odds(self, logits: Floats, labels: Ints) -> Floats:
        """Of each label, against all other answers."""
        return self.readout.log_odds(logits, self.targets(labels))[0]

    def log_odds_slope(self, logits: Floats, labels: Ints) -> Floats:
        """The gradient of `log_odds` with respect to the logits."""
        return self.readout.log_odds(logits, self.targets(labels))[1]

    def chance(self, logits: Floats, labels: Ints) -> Floats:
        """The probability that the logits give each label."""
        return self.readout.chance(logits, self.targets(labels))

    def gives_a_likeliest(self, logits: Floats, examples: Examples) -> Bools:
        """For each scored position, whether the answer is one of its likeliest labels."""
        outcomes, chances = examples.outcomes_with_chances()
        is_given = np.stack([self.gives(logits, outcome) for outcome in outcomes.T], axis=1)
        is_likeliest = np.isclose(chances, chances.max(axis=1, keepdims=True))
        return np.asarray((is_given & is_likeliest).any(axis=1))

    def _places_of(self, label: Value) -> tuple[list[int], bool]:
        """The label's places among the outputs, and whether the readout can give it."""
        is_set_readout = self.readout.kind == "set"
        if not is_set_readout and (places := self._places_of_output(label)):
            return places, True
        if not is_set(label):
            return [], False
        by_member = list(map(self._places_of_output, label))
        places = [place for own in by_member for place in own]
        return places, all(by_member) if is_set_readout else any(by_member)

    def _places_of_output(self, value: Value) -> list[int]:
        [output] = self._outputs.codes([value]).tolist()
        return self._places.get(output, [])

    def _tabulated(self) -> Targets:
        """A row for each label that is known, and a last one, which a negative code picks."""
        rows = [*self._known, ([], False)]
        places = np.full((len(rows), max(1, *(len(own) for own, _ in rows))), NO_PLACE)
        for row, (own, _) in enumerate(rows):
            places[row, : len(own)] = own
        labels = self._labels.values[: len(self._known)]
        numbers = np.full(len(rows), np.nan)
        if self.readout.numerical:
            numbers[:-1] = [float(label) if is_number(label) else np.nan for label in labels]
        slack = self._tolerance * np.maximum(1, abs(numbers))
        return Targets(places, numbers - slack, numbers + slack, np.array([can for _, can in rows]))


def read_as(
    model: Model,
    readout: str,
    candidates: Collection[Value] | CandidateRule | None,
    labels: Iterable[Value] = (),
) -> Model:
    """The model with its logits read as a task's `readout` and `candidates` say. `labels` are the task's."""
    has_a_logit_for_each_set = any(map(is_set, model.readout.values))  # as a compiled model has
    if model.readout.numerical or has_a_logit_for_each_set:
        return model
    if readout == "top" == model.readout.kind and any(map(is_set, labels)):
        raise RaspAnchorError(
            "The task's labels are sets, and this model answers with one output. Give the task "
            'readout="set" if the answer is all outputs whose logit is above 0, or readout="any" if any '
            "member is right."
        )
    if readout == "set" != model.readout.kind:
        model = model.with_readout("set")
    return model if candidates is None else model.with_readout(candidates=candidates)


def members_of(labels: Iterable[Value]) -> list[Value]:
    """Each output that occurs in these sets, once."""
    return Labels(member for label in labels for member in label).values


def membership(labels: Sequence[Value], outputs: Sequence[Value]) -> Bools:
    """[labels, outputs]: which outputs each set holds."""
    known = Labels(outputs)
    table = np.zeros((len(labels), len(outputs)), bool)
    for row, label in enumerate(labels):
        places = known.codes(label)
        table[row, places[places < len(outputs)]] = True
    return table
