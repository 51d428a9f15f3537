"""Where a run was heading when it ended, which says what to try if it has not learned its task."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.scoring import AccuracyRule

Trend = Literal["rising", "at chance", "on a plateau", "overfitting"]

_FITTED = 0.99  # a training accuracy that leaves nothing to learn from the training side
_GAP = 0.15  # between the training and the held-out accuracy
_NOISE = 0.05  # a smaller gain in accuracy is none
_FEWER_ERRORS = 0.7  # near 100%, a rise shows in the share of the errors that remain

MEANINGS: dict[Trend, str] = {
    "rising": "Its accuracy was still rising when training ended.",
    "at chance": "It stayed at chance, no better than always giving the commonest label.",
    "on a plateau": "Its accuracy rose above chance, and then stood still.",
    "overfitting": "It overfits: it does much better on its training inputs than on held-out ones.",
}
_REMEDIES: dict[Trend, str] = {
    "rising": "Train for longer",
    "at chance": "Make the sampler draw short or easy inputs too, score more positions, or lower the rate",
    "on a plateau": "Make the sampler draw inputs on which a partial rule fails, or add a layer",
    "overfitting": "Draw more varied inputs, hold out fewer, or raise the weight decay",
}


def trend_of(curve: Sequence[dict[str, float]], held_out: Examples, rule: AccuracyRule) -> Trend:
    last, middle = curve[-1], curve[(len(curve) - 1) // 2]
    # Under the other rules, the training accuracy counts other things than the held-out one.
    is_comparable = rule == "scored positions"
    gap = last["accuracy"] - last["test_accuracy"]
    if last["accuracy"] >= _FITTED or (is_comparable and gap >= _GAP):
        return "overfitting"
    # The held-out inputs stay the same, so their accuracy does not move with the luck of a batch.
    measure = "test_accuracy" if is_comparable else "accuracy"
    accuracy, halfway = last[measure], middle[measure]
    if accuracy - halfway >= _NOISE or 1 - accuracy <= _FEWER_ERRORS * (1 - halfway):
        return "rising"
    labels = held_out.labels[held_out.scored]
    chance = np.bincount(labels).max() / len(labels)
    return "at chance" if accuracy < chance + _NOISE else "on a plateau"


def remedy(trend: Trend, settings: Mapping[str, Any]) -> tuple[str, dict[str, float]]:
    """What to try in words, and as a change to the recipe that has these settings."""
    changes: dict[Trend, dict[str, float]] = {
        "rising": {"steps": 4 * settings["steps"]},
        "at chance": {"rate": float(f"{settings['rate'] / 3:.1g}"), "steps": 4 * settings["steps"]},
        "on a plateau": {"layers": settings["layers"] + 1, "steps": 2 * settings["steps"]},
        "overfitting": {"decay": max(round(3 * settings["decay"], 2), 0.3), "steps": 2 * settings["steps"]},
    }
    return _REMEDIES[trend], changes[trend]
