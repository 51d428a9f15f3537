"""How well a network answers. Random labels are scored against their distribution, not against one draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout
from rasp_anchor.tasks.answers import AnswerKey
from rasp_anchor.tasks.examples import Examples, Labels, by_length
from rasp_anchor.tasks.recordings import record_examples

# "exact match" counts the examples that are right at every scored position. Greedy generation writes the
# whole of a response just when that holds, so one forward pass measures it.
AccuracyRule = Literal["scored positions", "last position", "exact match"]

_ROWS_AT_ONCE = 512
_LOGITS_AT_ONCE = 1 << 22
_LEAST_CHANCE = 1e-30  # keeps the loss finite


@dataclass(frozen=True)
class Score:
    accuracy: float  # how often the answer is a likeliest label
    loss: float  # the cross-entropy, in nats
    distance: float  # the total variation between the answers' and the labels' distributions


def score_model(model: Model, examples: Examples, rule: AccuracyRule = "scored positions") -> Score:
    """The score of any model, whatever its order of tokens and outputs."""
    return score(lambda some: scored_logits(model, some), model.readout, examples, rule)


def score(
    predict: Callable[[Examples], Floats],
    readout: Readout,
    examples: Examples,
    rule: AccuracyRule = "scored positions",
) -> Score:
    """`predict` gives the logits of some equally long examples, as [scored positions, outputs]."""
    if rule == "last position":
        examples = examples.scored_at_last()
    scored = examples.scored
    if not scored.any():
        raise RaspAnchorError("No position of these examples is scored. Give examples that have a label.")
    known = Labels()
    examples = examples.renumbered(known)
    key = AnswerKey(readout, known)

    right = np.ones(scored.shape, bool)
    loss = 0.0
    distance = 0.0
    for rows in _batches(examples, readout.width):
        some = examples[rows]
        logits = predict(some)
        places, positions = np.nonzero(some.scored)
        right[rows[places], positions] = key.gives_a_likeliest(logits, some)

        outcomes, true_chances = some.outcomes_with_chances()
        chances = np.stack([key.chance(logits, outcome) for outcome in outcomes.T], axis=1)
        loss -= (true_chances * np.log(np.maximum(chances, _LEAST_CHANCE))).sum()
        # The total variation between two distributions is what they do not have in common.
        distance += (1 - np.minimum(true_chances, chances).sum(axis=1)).sum()

    counted = right.all(axis=1) if rule == "exact match" else right[scored]
    return Score(float(counted.mean()), float(loss / scored.sum()), float(distance / scored.sum()))


def scored_logits(model: Model, examples: Examples) -> Floats:
    """[scored positions, the model's outputs], in the order of `examples.labels[examples.scored]`."""
    return record_examples(model, examples).logits_at(examples.scored)


def _batches(examples: Examples, outputs: int) -> Iterator[Ints]:
    """The rows that have a label, in groups of one length whose logits fit in memory."""
    label_counts = np.count_nonzero(examples.scored, axis=1)
    logits_per_row = int(label_counts.max()) * outputs
    size = int(np.clip(_LOGITS_AT_ONCE // logits_per_row, 1, _ROWS_AT_ONCE))
    for _, rows in by_length(examples.tokens):
        labelled = rows[label_counts[rows] > 0]
        for start in range(0, len(labelled), size):
            yield labelled[start : start + size]
