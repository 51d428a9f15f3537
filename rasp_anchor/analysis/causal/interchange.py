"""Putting patches into sites of a model, and searching for the heads that follow them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.codes import Code, factors_at
from rasp_anchor.analysis.causal.hypothesis import NO_ANSWER
from rasp_anchor.analysis.causal.patches import EVERY_PATCH, Patches
from rasp_anchor.analysis.causal.variables import ProgramVariable
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.recording import Recording
from rasp_anchor.model.sites import Site

Group = tuple[Site, ...]
_FEWEST = 10  # patches that a family's share may be taken of
_NEGLIGIBLE = 0.02  # a head that adds no more to the agreement is left out of a group
_FEW_SITES = 8
_GROUP_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64)


class Interchange:
    """Patches, ready to be put into any group of sites. Subclasses supply the new activations."""

    def __init__(self, model: TaskModel, patches: Patches) -> None:
        self.model = model
        self.patches = patches
        self.base = model.record_for_patching(patches.pairs.base, patches.predicted)
        self._results: dict[Group, tuple[Bools, float]] = {}
        self.control = cache(self._control)

    @cached_property
    def answered(self) -> Bools:
        """The patches that count: those whose base the model answers rightly when left alone.

        Where several answers are right, the model's may be right under the patch too. That tests nothing.
        """
        logits = self.base.logits_at(self.patches.targets)
        return self.model.gives(logits, self.patches.before) & ~self.model.gives(
            logits, self.patches.predicted
        )

    def change(self, site: Site) -> Array:
        """What the patches add to the site, as [patches, length, width]."""
        raise NotImplementedError

    def interventions(self, group: Group) -> list[Intervention]:
        return [Intervention(site, add=self.change(site), at=self.patches.at) for site in group]

    def logits(self, group: Group) -> Array:
        return self.base.intervene(*self.interventions(group)).logits_at(self.patches.targets)

    def follows(self, group: Group) -> Bools:
        """On which patches the model gives the predicted answer."""
        self._try([group])
        return self._results[group][0]

    def shares(self, group: Group) -> dict[str, Share]:
        """The interchange intervention accuracy in each family."""
        follows = self.follows(group)
        shares = {
            name: Share.of(follows[rows & self.answered], of_all=self.patches.are_all)
            for name, rows in self.patches.families.items()
        }
        return {
            name: share for name, share in shares.items() if name == EVERY_PATCH or share.total >= _FEWEST
        }

    def agreement(self, group: Group) -> Share:
        """That of the worst family."""
        return min(self.shares(group).values(), key=lambda share: (share.value, share.total))

    def _control(self, group: Group) -> Share:
        """How often a change of the same size, in a random direction, gives the predicted answer."""
        rng = np.random.default_rng(0)
        noise = []
        for site in group:
            change = self.change(site)
            direction = rng.standard_normal(change.shape, np.float32)
            scale = np.linalg.norm(change, axis=-1) / np.linalg.norm(direction, axis=-1)
            noise.append(Intervention(site, add=direction * scale[..., None], at=self.patches.at))
        logits = self.base.intervene(*noise).logits_at(self.patches.targets)
        return Share.of(self.model.gives(logits, self.patches.predicted)[self.answered])

    def find_group(self, candidates: Sequence[Site]) -> Group:
        """A small group of the candidates with the best agreement."""
        if not candidates:
            return ()
        self._try([(site,) for site in candidates])
        ranked = sorted(candidates, key=lambda site: -self._results[site,][1])
        # Heads that work only together pull nothing alone, so whole layers are tried as well.
        layers = sorted({site.layer for site in candidates})
        options = [ranked[:size] for size in _GROUP_SIZES]
        options += [[site for site in ranked if site.layer == layer] for layer in layers]
        options += [[site for site in ranked if site.layer <= layer] for layer in layers]
        if 2 < len(ranked) <= _FEW_SITES:  # one head with another job can spoil all of those
            options += [[site for site in ranked if site != left_out] for left_out in ranked]
        groups = sorted(dict.fromkeys(map(in_order, options)), key=len)

        best = groups[0]
        for group in groups[1:]:
            if self.agreement(best).value > 1 - _NEGLIGIBLE:
                break
            if self.agreement(group).value > self.agreement(best).value + _NEGLIGIBLE:
                best = group
        highest = self.agreement(best).value
        for site in reversed(ranked):
            rest = tuple(other for other in best if other != site)
            if rest and rest != best and self.agreement(rest).value >= highest - _NEGLIGIBLE:
                best = rest
                highest = max(highest, self.agreement(rest).value)
        return best

    def _try(self, groups: Sequence[Group]) -> None:
        """Find whether the model follows each group, and how far it is pulled towards the prediction."""
        patches = self.patches
        for group in groups:
            if group not in self._results:
                logits = self.logits(group)
                pull = self.model.preference(logits, patches.predicted, patches.before).mean()
                self._results[group] = self.model.gives(logits, patches.predicted), float(pull)


class RealInterchange(Interchange):
    """The new activations are those of the source input.

    With `is_first`, the variables are read straight off the tokens. Earlier heads are then frozen while the
    source is recorded, so that a head gets no credit for passing on what another found.
    """

    def __init__(self, model: TaskModel, patches: Patches, *, is_first: bool, is_last: bool) -> None:
        super().__init__(model, patches)
        self._is_first = is_first
        self._is_last = is_last
        self._source = model.record(patches.pairs.source)
        self._sources: dict[int, Recording] = {}

    @cached_property
    def answered(self) -> Bools:
        """In a last step, the model must be right on the source too, or it has nothing right to pass on."""
        answered = super().answered
        if self._is_last:
            on_source = self.patches.on_source
            is_right = self.model.gives(self._source.logits_at(self.patches.targets), on_source)
            answered = answered & (is_right | (on_source == NO_ANSWER))
        return answered

    def change(self, site: Site) -> Array:
        self.base.keep(site.whole)
        return self._source_for(site)[site] - self.base[site]

    def interventions(self, group: Group) -> list[Intervention]:
        return [Intervention(site, self._source_for(site), at=self.patches.at) for site in group]

    def _source_for(self, site: Site) -> Recording:
        layer = site.layer if self._is_first else 0
        if layer not in self._sources:
            earlier = {head.whole for head in self.model.heads if head.layer < layer}
            if earlier:
                self.base.keep(*{head.whole for head in self.model.heads})
            elif not self._is_first:
                self._source.keep(*{head.whole for head in self.model.heads})
            frozen = [Intervention(heads, self.base) for heads in earlier]
            self._sources[layer] = self._source.intervene(*frozen) if frozen else self._source
        return self._sources[layer].keep(site.whole)


class CodedInterchange(Interchange):
    """The patches add the fitted code of the new values, less that of the old. `code_at` fits a site."""

    def __init__(
        self,
        model: TaskModel,
        patches: Patches,
        code_at: Callable[[Site], Code],
        beside: Mapping[ProgramVariable, Ints],
    ) -> None:
        """`beside` holds the values of other variables in the code, which stay as they are."""
        super().__init__(model, patches)
        self._code_at = code_at
        self._old = factors_at(patches.pairs.base, {**beside, **patches.old}, patches.at)
        self._new = factors_at(patches.pairs.base, {**beside, **patches.new}, patches.at)

    def change(self, site: Site) -> Array:
        code = self._code_at(site)
        difference = code(self._new) - code(self._old)
        change = np.zeros((*self.patches.at.shape, difference.shape[1]), np.float32)
        change[self.patches.at] = difference
        return change


def in_order(sites: Sequence[Site]) -> Group:
    return tuple(sorted(set(sites), key=lambda site: (site.layer, site.index or 0)))
