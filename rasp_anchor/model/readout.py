"""How logits become an answer: the top token, a set of tokens, or a number.

Scores and analyses never look at logits in any other way. They ask a readout whether the logits give an
answer, by what margin, and with what probability.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.sameness import detached, is_mutable
from rasp_anchor.language.values import Bools, Floats, Ints, Value, as_objects

# A function of an input's tokens, or an S-op, that gives the outputs which may be the answer.
CandidateRule = Callable[[Any], Collection[Value]]
RULED_OUT = -1e9  # the logit of an output that is no candidate
NO_PLACE = -1


class Targets(NamedTuple):
    """An answer for each row of logits, in the terms of one readout."""

    places: Ints  # [rows, most]: where its outputs are in `values`, and then NO_PLACE
    lowest: Floats  # [rows]: the range of the numbers that count as it. NaN if it is no number
    highest: Floats
    is_possible: Bools  # whether any logits would give it


@dataclass(frozen=True)
class Readout:
    """The top logit picks one of `values`. A target with several places is given by any of them."""

    values: tuple[Value, ...]
    candidates: CandidateRule | None = None
    kind: ClassVar[str] = "top"

    @property
    def numerical(self) -> bool:
        return self.kind == "number"

    @property
    def width(self) -> int:
        """How many logits it reads."""
        return len(self.values) + self.numerical

    @cached_property
    def objects(self) -> NDArray[np.object_]:
        return as_objects(self.values)

    @cached_property
    def has_mutable_values(self) -> bool:
        return is_mutable(self.values)

    def decode(self, logits: Floats) -> NDArray[np.object_]:
        """One answer for each row of logits, whatever the leading axes."""
        if not np.isfinite(logits).all():
            raise RaspAnchorError("The model's output is not finite. Check its weights for NaN or overflow.")
        return self._answers(logits)

    def gives(self, logits: Floats, targets: Targets) -> Bools:
        """Whether each row's answer is its target."""
        return np.asarray((targets.places == logits.argmax(axis=1)[:, None]).any(axis=1))

    def support(self, logits: Floats, targets: Targets) -> Floats:
        """How much each row favours its target. The difference between two is their logit difference."""
        best = _own_logits(logits, targets).max(axis=1, where=targets.places != NO_PLACE, initial=-np.inf)
        return np.asarray(np.where(targets.is_possible, best, logits.min(axis=1)))

    def margin(self, logits: Floats, targets: Targets) -> Floats:
        """By how much each target leads the best other answer."""
        is_other = ~_marked(targets, logits.shape[1])
        lead: Floats = self.support(logits, targets) - logits.max(
            axis=1, where=is_other, initial=logits.min()
        )
        return lead

    def chance(self, logits: Floats, targets: Targets) -> Floats:
        """The probability that each row gives its target, if the answer is sampled."""
        weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=float)
        own = _own_logits(weights, targets).sum(axis=1, where=targets.places != NO_PLACE)
        return np.asarray(own / weights.sum(axis=1))

    def log_odds(self, logits: Floats, targets: Targets) -> tuple[Floats, Floats]:
        """Of each target against all other answers, and its gradient. For two, the logit difference."""
        is_own = _marked(targets, logits.shape[1])
        own, own_shares = _pooled(np.where(is_own, logits, RULED_OUT))
        others, other_shares = _pooled(np.where(is_own, RULED_OUT, logits))
        has_a_choice = (own > RULED_OUT / 2) & (others > RULED_OUT / 2)
        return (own - others) * has_a_choice, (own_shares - other_shares) * has_a_choice[:, None]

    def divergence(self, logits: Floats, others: Floats) -> Floats:
        """The KL divergence, in nats, from the answers that each row of `logits` would sample to `others`."""
        total, shares = _pooled(logits)
        other_total, _ = _pooled(others)
        return np.asarray((shares * (logits - others)).sum(axis=1) - total + other_total)

    def _answers(self, logits: Floats) -> NDArray[np.object_]:
        answers = self._values_at(logits.argmax(axis=-1))
        if self.candidates is not None:
            answers[logits.max(axis=-1) == RULED_OUT] = None
        return answers

    def _values_at(self, places: Ints) -> NDArray[np.object_]:
        chosen: NDArray[np.object_] = self.objects[places]
        if not self.has_mutable_values:
            return chosen
        # The caller may change a list that it is given, and that must not change other answers.
        copies = [detached(self.values[place]) for place in places.ravel().tolist()]
        return as_objects(copies).reshape(places.shape)


class SetReadout(Readout):
    """The frozenset of the `values` whose logit is above 0, as training with binary cross-entropy means."""

    kind = "set"

    def gives(self, logits: Floats, targets: Targets) -> Bools:
        same_members = ((logits > 0) == _marked(targets, logits.shape[1])).all(axis=1)
        return np.asarray(same_members & targets.is_possible)

    def support(self, logits: Floats, targets: Targets) -> Floats:
        return np.asarray(_own_logits(logits, targets).sum(axis=1, where=targets.places != NO_PLACE))

    def margin(self, logits: Floats, targets: Targets) -> Floats:
        return np.asarray(self._on_the_right_side(logits, targets).min(axis=1))

    def chance(self, logits: Floats, targets: Targets) -> Floats:
        surprise = np.logaddexp(0, -self._on_the_right_side(logits, targets), dtype=float).sum(axis=1)
        return np.where(targets.is_possible, np.exp(-surprise), 0)

    def log_odds(self, logits: Floats, targets: Targets) -> tuple[Floats, Floats]:
        """Against the sets that differ in one member."""
        against, shares = _pooled(-self._on_the_right_side(logits, targets))
        return -against, np.where(_marked(targets, logits.shape[1]), shares, -shares)

    def divergence(self, logits: Floats, others: Floats) -> Floats:
        logits, others = logits.astype(float), others.astype(float)
        chances = (1 + np.tanh(logits / 2)) / 2
        each = chances * (logits - others) - np.logaddexp(0, logits) + np.logaddexp(0, others)
        return np.asarray(each.sum(axis=1))

    def _on_the_right_side(self, logits: Floats, targets: Targets) -> Floats:
        """How far each member's logit is above 0, and each other logit below it."""
        return np.where(_marked(targets, logits.shape[1]), logits, -logits)

    def _answers(self, logits: Floats) -> NDArray[np.object_]:
        is_member = (logits > 0).reshape(-1, self.width)
        distinct, which = np.unique(np.packbits(is_member, axis=1), axis=0, return_inverse=True)
        members = np.unpackbits(distinct, axis=1, count=self.width).astype(bool)
        sets = as_objects([frozenset(self.objects[row]) for row in members])
        return sets[which].reshape(logits.shape[:-1])


class NumberReadout(Readout):
    """Logit 0 is the number, unless logit 1 + i is above a half, which means `values[i]` (say, None)."""

    kind = "number"

    def gives(self, logits: Floats, targets: Targets) -> Bools:
        number, flags = logits[:, 0], logits[:, 1:]
        is_close = (targets.lowest <= number) & (number <= targets.highest)
        if not self.values:
            return is_close
        return np.where(flags.max(axis=1) > 0.5, super().gives(flags, targets), is_close)

    def support(self, logits: Floats, targets: Targets) -> Floats:
        wanted = (targets.lowest + targets.highest) / 2
        distance: Floats = np.nan_to_num(abs(logits[:, 0] - wanted))
        return -distance

    def margin(self, logits: Floats, targets: Targets) -> Floats:
        return self.support(logits, targets)

    def chance(self, logits: Floats, targets: Targets) -> Floats:
        return self.gives(logits, targets).astype(float)

    def log_odds(self, logits: Floats, targets: Targets) -> tuple[Floats, Floats]:
        """A number has no odds. How near it is stands in for them."""
        slopes = np.zeros(logits.shape)
        slopes[:, 0] = np.nan_to_num(np.sign((targets.lowest + targets.highest) / 2 - logits[:, 0]))
        return self.support(logits, targets), slopes

    def divergence(self, logits: Floats, others: Floats) -> Floats:
        """As between normal distributions of variance 1 around them."""
        return np.asarray(((logits - others).astype(float) ** 2).sum(axis=1) / 2)

    def _answers(self, logits: Floats) -> NDArray[np.object_]:
        answers = logits[..., 0].astype(np.float64).astype(object)
        if self.values:
            flags = logits[..., 1:]
            is_no_number = flags.max(axis=-1) > 0.5
            answers[is_no_number] = self._values_at(flags.argmax(axis=-1)[is_no_number])
        return answers


READOUTS: Mapping[str, type[Readout]] = {each.kind: each for each in (Readout, SetReadout, NumberReadout)}


def _pooled(logits: Floats) -> tuple[Floats, Floats]:
    """The log of each row's sum of exponentials, and each entry's share of that sum."""
    top = logits.max(axis=1, keepdims=True)
    weights = np.exp(logits - top)
    totals = weights.sum(axis=1, keepdims=True)
    return (top + np.log(totals, dtype=float))[:, 0], weights / totals


def _own_logits(logits: Floats, targets: Targets) -> Floats:
    """[rows, most]. An entry at NO_PLACE means nothing."""
    return np.take_along_axis(logits, targets.places, axis=1)


def _marked(targets: Targets, width: int) -> Bools:
    """[rows, width]: true at each target's own outputs."""
    marked = np.zeros((len(targets.places), width + 1), bool)  # NO_PLACE, as an index, is the spare last one
    np.put_along_axis(marked, targets.places, True, axis=1)
    return marked[:, :-1]
