"""Choosing the interchange interventions that test some variables of a program. No model is involved.

A patch gives the variables, in the run on a base input, the values that they have on a source input. The
program then predicts the answer at one scored position, the target. A patch is of use if that answer is new.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.analysis.causal.hypothesis import KEEP, NO_ANSWER, Hypothesis, ProgramRun, restricted
from rasp_anchor.analysis.causal.pairs import EDITS, MINIMAL_EDITS, Pairs
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables
from rasp_anchor.language.values import Bools, Ints, is_number
from rasp_anchor.tasks.examples import first_of_each

EVERY_PATCH = "all"
FEWEST = 30  # patches that make a test, or a family
_FEWEST_OF_ALL = 8
_FIRST_TRY = 8  # pairs for each patch wanted. Only if they give too few are the rest looked at


@dataclass(frozen=True, eq=False)
class Patches:
    """Arrays have a row for each patch."""

    pairs: Pairs  # a base is scored at its target alone, with the answer before the patch
    at: Bools  # [patches, length]: where the variables differ and can reach the target
    old: Mapping[ProgramVariable, Ints]  # [patches, length]
    new: Mapping[ProgramVariable, Ints]
    predicted: Ints  # the program's answer under the patch
    on_source: Ints  # and its answer on the source, or NO_ANSWER
    families: Mapping[str, Bools]  # a model must agree on each of these sets
    usual: bool  # under these patches, the program's heads look only where they do on the sample
    fair: bool  # and it needs no default, tie or cell of a table that the task's inputs never reach
    are_all: bool = False  # there are no others, so an agreement on them is exact

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Patches":
        return Patches(
            self.pairs[rows],
            self.at[rows],
            {variable: values[rows] for variable, values in self.old.items()},
            {variable: values[rows] for variable, values in self.new.items()},
            self.predicted[rows],
            self.on_source[rows],
            {name: members[rows] for name, members in self.families.items()},
            self.usual,
            self.fair,
            self.are_all,
        )

    @property
    def targets(self) -> Bools:
        return self.pairs.base.scored

    @property
    def before(self) -> Ints:
        return self.pairs.base.labels[self.targets]

    @property
    def hands_over(self) -> Bools:
        """Those that any site would pass if it carried the source's finished answer to the target."""
        passes: Bools = self.at[self.targets] & (self.predicted == self.on_source)
        return passes

    @property
    def same_tokens(self) -> Bools:
        """Those with the same tokens under the patch. A trained head's output tells of its token too."""
        differs = self.pairs.base.tokens != self.pairs.source_tokens
        same: Bools = ~(self.at & differs).any(axis=1)
        return same

    def answers(self, hypothesis: Hypothesis, values: Mapping[ProgramVariable, Ints]) -> Ints:
        """What a program answers at the targets when these of its variables are patched."""
        changes = {variable: np.where(self.at, new, KEEP) for variable, new in values.items()}
        return hypothesis.run(self.pairs.base, changes, usual=self.usual).answers[self.targets]


@dataclass(frozen=True, eq=False)
class InterchangeTest:
    """Sites are picked on `choosing`, and judged on `scoring` alone."""

    variables: Variables
    choosing: Patches
    scoring: Patches  # the first is the one that reports show
    has_sources: bool  # if not, no input gives the new values, so only fitted codes can put them in
    is_last: bool  # no attention comes after, so the sites must hold the source's variables in full
    apart: Patches  # those that lead the program into a case that no input reaches. They count neither way
    shown: Mapping[str, int]  # what each hypothesis answers under the first scoring patch


class PatchDesigner:
    """Makes the tests of one hypothesis. `size` is how many patches a test should score.

    If the bases are the task's every input (`is_whole`), a few patches may be all that there are.
    """

    def __init__(
        self, hypothesis: Hypothesis, pairs: Pairs, labels: int, size: int, seed: int, is_whole: bool
    ) -> None:
        self._hypothesis = hypothesis
        self._labels = labels  # a later code is an answer that the sample never has, so no model can give it
        self._size = size
        self._seed = seed
        self._fewest = _FEWEST_OF_ALL if is_whole else FEWEST
        first_try = int(pairs.made_by(["given"]).sum()) + _FIRST_TRY * size
        self._few = _Pool(hypothesis, pairs[:size], fair=False)
        self._first_try = first_try
        self._pools = {
            fair: [_Pool(hypothesis, pairs[:first_try], fair=fair), _Pool(hypothesis, pairs, fair=fair)]
            for fair in (True, False)
        }

    def test(self, variables: Variables, rivals: Sequence[Hypothesis] = ()) -> InterchangeTest | None:
        """The test of `variables`, changed together. None if too few changes of them give a new answer.

        Only if there is no fair test is it made of other patches. A model may pass that one, but not fail it.
        """
        rng = np.random.default_rng([self._seed, *map(self._hypothesis.variables.index, variables)])
        for pools in self._pools.values():
            telling, has_sources = self._telling(pools, variables, self._is_last(variables), rng)
            if len(telling) >= self._fewest:
                break
        else:
            return None
        return self._test_of(telling, has_sources, variables, rivals, rng)

    def test_on_same_tokens(
        self, variables: Variables, rivals: Sequence[Hypothesis]
    ) -> InterchangeTest | None:
        """The test with every position left unpatched at which the source has another token.

        A head's output tells of its own token too, so a patch there changes more than the variables.
        """
        rng = np.random.default_rng([self._seed, *map(self._hypothesis.variables.index, variables)])
        patches = self._from_pairs(self._pools[True][-1], variables, True, rng, same_tokens=True)
        telling, _ = _most_telling(patches, self._is_last(variables))
        return self._test_of(telling, True, variables, rivals, rng) if len(telling) >= FEWEST else None

    def _is_last(self, variables: Variables) -> bool:
        steps = self._hypothesis.steps
        return not steps or variables == steps[-1] or variables == (self._hypothesis.output,)

    def _test_of(
        self,
        telling: Patches,
        has_sources: bool,
        variables: Variables,
        rivals: Sequence[Hypothesis],
        rng: np.random.Generator,
    ) -> InterchangeTest:
        is_last = self._is_last(variables)
        families, predictions = self._families(telling, variables, rivals if has_sources else (), is_last)
        chosen = self._balanced(telling, families, rng)
        given = telling.pairs.made_by(["given"])[chosen]
        choosing = chosen[~given][: len(chosen) // 4]
        if len(choosing) < FEWEST // 4:  # nearly all that there is, is the user's
            choosing = chosen[: len(chosen) // 4]
        scoring = np.setdiff1d(chosen, choosing, assume_unique=True)
        if len(telling) < FEWEST:  # nothing is left over to generalise to
            choosing = scoring = chosen
            telling = replace(telling, are_all=True)
        clearest = _clarity(telling, families, predictions)[scoring].argmax()
        scoring = np.roll(scoring, -clearest)

        apart = self._unfair(variables, rng)
        telling = replace(telling, families={EVERY_PATCH: np.ones(len(telling), bool), **families})
        shown = {name: int(answers[scoring[0]]) for name, answers in predictions.items()}
        return InterchangeTest(
            variables, telling[choosing], telling[scoring], has_sources, is_last, apart, shown
        )

    def _telling(
        self, pools: Sequence["_Pool"], variables: Variables, is_last: bool, rng: np.random.Generator
    ) -> tuple[Patches, bool]:
        """The best patches to be had, and whether they come from pairs of inputs."""
        # A patch that sends a head where it never looks on the sample is a last resort. Yet if the sampler
        # always puts the answer in one place, only such a patch tells a search from a fixed look.
        for usual, pool in product((True, False), pools):
            telling, lacks_pairs = _most_telling(self._from_pairs(pool, variables, usual, rng), is_last)
            is_enough = len(telling) >= self._size and not lacks_pairs
            if is_enough or (pool is pools[-1] and len(telling) >= FEWEST):
                break
        if len(telling) >= FEWEST:
            return telling, True
        pairs = pools[0].pairs
        if 0 < len(pairs) < self._first_try:  # one of the few bases can take many different changes
            pools = [
                _Pool(self._hypothesis, pairs[np.arange(self._first_try) % len(pairs)], fair=pools[0].fair)
            ]
        telling = self._invented(pools[0], variables, rng, one_donor=True)
        if len(telling) < FEWEST:
            telling = self._invented(pools[-1], variables, rng, one_donor=False)
        return telling, False

    def _unfair(self, variables: Variables, rng: np.random.Generator) -> Patches:
        patches = self._from_pairs(self._few, variables, False, rng)
        changes = {variable: np.where(patches.at, new, KEEP) for variable, new in patches.new.items()}
        answers = self._hypothesis.run(patches.pairs.base, changes, fair=True).answers[patches.targets]
        return patches[(answers == NO_ANSWER) & patches.same_tokens & (patches.on_source != NO_ANSWER)]

    def _from_pairs(
        self,
        pool: "_Pool",
        variables: Variables,
        usual: bool,
        rng: np.random.Generator,
        *,
        same_tokens: bool = False,
    ) -> Patches:
        at = np.zeros(pool.pairs.source_tokens.shape, bool)
        for variable in variables:
            differs = pool.base.values[variable] != pool.source.values[variable]
            at |= differs & pool.live[variable] & pool.live_in_source[variable]
        if same_tokens:
            at &= pool.pairs.base.tokens == pool.pairs.source_tokens
        is_sound = np.ones(len(at), bool)
        for variable in variables:
            is_sound &= ~(at & pool.source.undefined[variable]).any(axis=1)
        new = {variable: pool.source.values[variable] for variable in variables}
        return self._with_new_answers(pool, at & is_sound[:, None], new, pool.source.answers, usual, rng)

    def _invented(
        self, pool: "_Pool", variables: Variables, rng: np.random.Generator, *, one_donor: bool
    ) -> Patches:
        """Changes that no pair need give: one position, or a few, take the values of some other input.

        Without `one_donor` each position has its own, so that a running count, say, can be made to fall.
        """
        live = np.logical_or.reduce([pool.live[variable] for variable in variables])
        count, length = live.shape
        donor_rows = [rng.permutation(count) for _ in range(1 if one_donor else length)]
        donors = np.column_stack(donor_rows), np.arange(length)
        new = {variable: pool.base.values[variable][donors] for variable in variables}
        differs = np.logical_or.reduce([new[v] != pool.base.values[v] for v in variables])
        possible = differs & live & live[donors]
        at = one_each(possible, rng) | (possible & (rng.random(live.shape) < rng.random((len(live), 1))))
        no_source = np.full(live.shape, NO_ANSWER)
        patches = self._with_new_answers(pool, at, new, no_source, True, rng)
        changes = [np.where(patches.at, values, KEEP) for values in patches.new.values()]
        return patches[first_of_each(np.hstack([patches.pairs.base.tokens, patches.targets, *changes]))]

    def _with_new_answers(
        self,
        pool: "_Pool",
        at: Bools,
        new: Mapping[ProgramVariable, Ints],
        on_source: Ints,
        usual: bool,
        rng: np.random.Generator,
    ) -> Patches:
        """The patches that change some answer. Each gets one such position as its target."""
        hypothesis = self._hypothesis
        rows = np.flatnonzero(at.any(axis=1))
        base = pool.pairs.base[rows]
        changes = {variable: np.where(at, values, KEEP)[rows] for variable, values in new.items()}
        patched = hypothesis.run(base, changes, fair=pool.fair, usual=usual)
        before = pool.base.answers[rows]
        is_new = base.scored & self._is_label(before) & self._is_label(patched.answers)
        is_new &= patched.answers != before
        targets = one_each(is_new, rng)

        # Only what can reach the target, before the patch or after it, is patched.
        reaching = [
            hypothesis.live(run, targets, all_keys=True) for run in (_rows_of(pool.base, rows), patched)
        ]
        reaches = np.logical_or.reduce([live[variable] for live in reaching for variable in new])
        kept = targets.any(axis=1)
        rows, targets = rows[kept], targets[kept]
        pairs = pool.pairs[rows]
        return Patches(
            pairs=replace(pairs, base=restricted(pairs.base, before[kept], targets)),
            at=at[rows] & reaches[kept],
            old={variable: pool.base.values[variable][rows] for variable in new},
            new={variable: values[rows] for variable, values in new.items()},
            predicted=patched.answers[kept][targets],
            on_source=on_source[rows][targets],
            families={},
            usual=usual,
            fair=pool.fair,
        )

    def _is_label(self, answers: Ints) -> Bools:
        known = answers < self._labels
        if self._hypothesis.compiled.readout.numerical:
            known |= np.array(list(map(is_number, self._hypothesis.values_of(self._hypothesis.output))))[
                answers
            ]
        is_label: Bools = known & (answers != NO_ANSWER)
        return is_label

    def _families(
        self, patches: Patches, variables: Variables, rivals: Sequence[Hypothesis], is_last: bool
    ) -> tuple[dict[str, Bools], dict[str, Ints]]:
        """The sets of patches that could hide among the rest, and each program's predictions."""
        hypothesis = self._hypothesis
        families = {}
        predictions = {hypothesis.name: patches.predicted}
        for variable in variables if len(variables) > 1 else ():
            the_others = {other: new for other, new in patches.new.items() if other is not variable}
            families[f"needing {variable.name}"] = (
                patches.answers(hypothesis, the_others) != patches.predicted
            )
        # After the last step, all that is left to say is the answer, on which the rivals agree.
        for rival in rivals if variables in hypothesis.steps and not is_last else ():
            if rival.steps:
                their_step = rival.steps[min(hypothesis.steps.index(variables), len(rival.steps) - 1)]
                theirs = rival.run(patches.pairs.source).values
                predictions[rival.name] = patches.answers(rival, {v: theirs[v] for v in their_step})
                families[f"against {rival.name}"] = predictions[rival.name] != patches.predicted
        families["given"] = patches.pairs.made_by(["given"])
        large = {name: members for name, members in families.items() if members.sum() >= 2 * FEWEST}
        if families["given"].any():
            large["given"] = families["given"]
        return large, predictions

    def _balanced(self, patches: Patches, families: Mapping[str, Bools], rng: np.random.Generator) -> Ints:
        """Rows that give each edit an equal say, and each family enough members, in random order."""
        wanted = self._size * 4 // 3
        edits = patches.pairs.edit
        place_in_edit = np.zeros(len(patches), int)
        for edit in range(len(EDITS)):
            place_in_edit[edits == edit] = np.arange((edits == edit).sum())
        order = np.argsort(place_in_edit, kind="stable")
        picks = [order[:wanted], *(order[members[order]][:wanted] for members in families.values())]
        return rng.permutation(np.unique(np.concatenate(picks)))


class _Pool:
    """Pairs, and one program's runs on them."""

    def __init__(self, hypothesis: Hypothesis, pairs: Pairs, *, fair: bool) -> None:
        self._hypothesis = hypothesis
        self.pairs = pairs
        self.fair = fair

    @cached_property
    def base(self) -> ProgramRun:
        return self._hypothesis.run(self.pairs.base)

    @cached_property
    def source(self) -> ProgramRun:
        """A source that reaches a case which no input of the task does is not one that the task can draw."""
        return self._hypothesis.run(self.pairs.source, fair=self.fair)

    @cached_property
    def live(self) -> dict[ProgramVariable, Bools]:
        return self._hypothesis.live(self.base, self.pairs.base.scored, all_keys=True)

    @cached_property
    def live_in_source(self) -> dict[ProgramVariable, Bools]:
        return self._hypothesis.live(self.source, self.pairs.base.scored, all_keys=True)


def one_each(allowed: Bools, rng: np.random.Generator) -> Bools:
    """One of the `allowed` positions in each row that has any, at random."""
    draws = np.where(allowed, rng.random(allowed.shape), -1)
    chosen: Bools = allowed & (np.arange(allowed.shape[1]) == draws.argmax(axis=1)[:, None])
    return chosen


def _rows_of(run: ProgramRun, rows: Ints) -> ProgramRun:
    """As much of a run as `Hypothesis.live` reads."""
    selected = {variable: matrices[rows] for variable, matrices in run.selected.items()}
    return replace(run, examples=run.examples[rows], selected=selected)


def _most_telling(patches: Patches, is_last: bool) -> tuple[Patches, bool]:
    """The patches that meet as many of these wishes as enough can, and whether more pairs might meet more."""
    is_drawable = patches.on_source != NO_ANSWER
    is_fair = is_drawable if is_last else ~patches.hands_over
    # Each with the least share that must meet it: fewer would be a special case, not a test of the variable.
    wishes = [
        (is_fair, 0.0),
        (is_drawable, 0.02),
        (~patches.pairs.made_by(["free"]), 0.1),
        (patches.pairs.made_by(MINIMAL_EDITS), 0.1),
        (patches.same_tokens, 0.02),
    ]
    kept = np.ones(len(patches), bool)
    lacks_pairs = False
    for wish, least_share in wishes:
        count = (kept & wish).sum()
        is_typical = count >= least_share * kept.sum()
        if is_typical and count >= (4 * FEWEST if least_share else FEWEST):
            kept &= wish
        elif is_typical and count < kept.sum():
            lacks_pairs = True
    return patches[kept | (patches.pairs.made_by(["given"]) & is_fair)], lacks_pairs


def _clarity(patches: Patches, families: Mapping[str, Bools], predictions: Mapping[str, Ints]) -> Ints:
    """How good an illustration each patch is."""
    tokens = np.sort(patches.pairs.source_tokens, axis=1)
    has_a_token_twice = (tokens[:, 1:] == tokens[:, :-1]).any(axis=1)
    touches_an_edge = patches.at[patches.targets] | patches.at[:, :2].any(axis=1)
    clarity: Ints = 2 * patches.same_tokens.astype(int) - has_a_token_twice - touches_an_edge
    for tells_apart in families.values():
        clarity += tells_apart
    for answers in predictions.values():
        clarity += answers != NO_ANSWER
    return clarity
