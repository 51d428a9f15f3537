"""What do the failures have in common? The conditions under which they are far more frequent."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Bools, Ints

_MOST = 3
# The log of a likelihood ratio. Among hundreds of conditions, chance alone gives about 6.
_LEAST_EVIDENCE = 10.0
_MOST_VALUES = 200  # of one feature, the commonest among the failures


@dataclass(frozen=True)
class Trait:
    condition: str
    within: Share  # the cases with it that fail
    elsewhere: Share  # and those without

    def __str__(self) -> str:
        return (
            f"where {self.condition}, {self.within.count:,} of {self.within.total:,} fail, against "
            f"{self.elsewhere.count:,} of {self.elsewhere.total:,} elsewhere"
        )


def by_value(values: Ints, fails: Bools, condition: Callable[[int], str]) -> dict[str, Bools]:
    """A condition for each value that a feature has among the failures."""
    occurring, counts = np.unique(values[fails], return_counts=True)
    commonest = occurring[np.argsort(-counts, kind="stable")[:_MOST_VALUES]]
    return {condition(value): values == value for value in commonest.tolist()}


def telling_traits(conditions: Mapping[str, Bools], fails: Bools) -> list[Trait]:
    """The condition that best parts the failures from the rest, then the best among the cases left."""
    traits: list[Trait] = []
    left = np.ones(len(fails), bool)
    while conditions and len(traits) < _MOST:
        evidence = {name: _evidence(holds[left], fails[left]) for name, holds in conditions.items()}
        best = max(evidence, key=evidence.__getitem__)
        if evidence[best] < _LEAST_EVIDENCE:
            break
        holds = conditions[best]
        traits.append(Trait(best, Share.of(fails[holds]), Share.of(fails[~holds])))
        left &= ~holds
    return traits


def _evidence(holds: Bools, fails: Bools) -> float:
    """How much likelier the failures are with one rate under the condition, and a lower one elsewhere."""
    within, elsewhere = fails[holds], fails[~holds]
    if not len(within) or not len(elsewhere) or within.mean() <= elsewhere.mean():
        return 0.0
    return _log_likelihood(within) + _log_likelihood(elsewhere) - _log_likelihood(fails)


def _log_likelihood(fails: Bools) -> float:
    counts = int(fails.sum()), int((~fails).sum())
    return sum(count * math.log(count / len(fails)) for count in counts if count)
