"""Finding the heads that do one step of a hypothesis, and measuring how well they follow it."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from rasp_anchor.analysis.causal.patching import Patch, Place, Subject, Trace
from rasp_anchor.analysis.causal.trials import EVERY_PATCH, Patches
from rasp_anchor.language.values import Bools

Group = tuple[Place, ...]
_FEWEST = 10  # patches that a share may be taken of
_NEGLIGIBLE = 0.02  # a head that adds no more to the agreement is left out of a group


class Interchange:
    """One set of patches, ready to be put into any group of a model's heads."""

    def __init__(self, subject: Subject, patches: Patches, from_tokens: bool) -> None:
        """A step `from_tokens` has no attention before it, so no head may pass the source on to the group."""
        self.subject, self.patches = subject, patches
        base, self.source = subject.run(patches.pairs.base), subject.run(patches.pairs.source)
        self.answered = (base.answers == patches.before) & (self.source.answers == patches.elsewhere)
        if from_tokens and len({layer for layer, _ in subject.heads}) > 1:
            self.source = subject.run(
                patches.pairs.source, Patch(base, subject.heads, np.ones_like(patches.at))
            )
        self.patched = cache(self._patched)

    def follows(self, group: Group) -> Bools:
        """On which patches the model gives the predicted answer."""
        follows: Bools = self.patched(group).answers == self.patches.predicted
        return follows

    def shares(self, group: Group) -> dict[str, float]:
        """The agreement in each family, over the pairs that the model answers rightly when left alone."""
        follows = self.follows(group)
        families = {name: members & self.answered for name, members in self.patches.families.items()}
        shares = {
            name: float(follows[rows].mean()) for name, rows in families.items() if rows.sum() >= _FEWEST
        }
        return shares or {EVERY_PATCH: 0.0}

    def agreement(self, group: Group) -> float:
        return min(self.shares(group).values())

    def find_group(self, candidates: Sequence[Place]) -> Group:
        """A small group with the best agreement. It takes about three passes a candidate."""
        if not candidates:
            return ()
        ranked = sorted(candidates, key=lambda head: -self._pull((head,)))
        layers = sorted({layer for layer, _ in candidates})
        # Heads that work only together pull nothing alone, so whole layers are tried as well.
        groups = [ranked[: count + 1] for count in range(len(ranked))]
        groups += [[head for head in ranked if head[0] == layer] for layer in layers]
        groups += [[head for head in ranked if head[0] <= layer] for layer in layers]
        group = max((tuple(sorted(heads)) for heads in groups), key=lambda g: (self.agreement(g), -len(g)))
        highest = self.agreement(group)
        for head in ranked[::-1]:
            rest = tuple(other for other in group if other != head)
            if rest and self.agreement(rest) >= highest - _NEGLIGIBLE:
                group, highest = rest, max(highest, self.agreement(rest))
        return group

    def _patched(self, group: Group) -> Trace:
        return self.subject.run(
            self.patches.pairs.base, Patch(self.source, group, self.patches.at), watch=False
        )

    def _pull(self, group: Group) -> float:
        """How far the patch favours the predicted answer over the old one, even if it does not flip it."""
        scores, rows = self.patched(group).scores, np.arange(len(self.patches))
        return float((scores[rows, self.patches.predicted] - scores[rows, self.patches.before]).mean())
