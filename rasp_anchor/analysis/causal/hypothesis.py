"""`Hypothesis`: a program that a model may be running, ready to be run with some of its variables changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.causal.dependence import is_settled, places_of
from rasp_anchor.analysis.causal.exercised import SEVERAL, Exercised, cases_of
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables, steps_of, variables_of
from rasp_anchor.analysis.deadline import check_deadline
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.evaluate import Evaluation, evaluate_all
from rasp_anchor.language.origin import pick_of
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, Labels, by_length
from rasp_anchor.tasks.program import Program

NO_ANSWER = -1
KEEP = -1  # in a change, a position that keeps its value
Changes = Mapping[ProgramVariable, Ints]  # new values as [inputs, length] codes, or KEEP


@dataclass(frozen=True, eq=False)
class ProgramRun:
    """A program on some examples. Arrays are [inputs, length]."""

    examples: Examples
    values: Mapping[ProgramVariable, Ints]  # codes, in the hypothesis's numbering of each variable's values
    selected: Mapping[ProgramVariable, Bools]  # [inputs, queries, keys], for those that attention computes
    undefined: Mapping[ProgramVariable, Bools]  # where the program raises, or a copy has several sources
    answers: Ints  # the task's labels, or NO_ANSWER
    choices: Mapping[
        ProgramVariable, Ints
    ]  # for each head, how many positions it has to choose among, up to 2


class Hypothesis:
    """`labels` numbers the answers of all of a task's hypotheses. `sample` shows what inputs are like."""

    def __init__(self, name: str, program: Program, labels: Labels, sample: Examples) -> None:
        self.name = name
        self.program = program
        self.compiled = compiled_for_judging(program)
        assert self.compiled.circuit
        self.variables = variables_of(program.expr, self.compiled.circuit)
        self.output = self.variables[-1]
        self._numberings = {variable: Labels() for variable in self.variables}
        self._numberings[self.output] = labels

        # By an input's length, the positions that each head ever selects on the way to an answer.
        self._contenders: dict[ProgramVariable, Bools] = {}
        self._own: dict[tuple[Hypothesis, bool], list[ProgramVariable]] = {}
        self._context = [sample.tokens, places_of(sample)]
        self.on_sample = self.run(sample)
        self.live_on_sample = self.live(self.on_sample, sample.scored)
        self._exercised = Exercised()
        for variable, cells in self.live(self.on_sample, sample.scored, all_keys=True).items():
            cases = cases_of(variable, self.on_sample.values, self.on_sample.choices)
            if cases is not None:
                self._exercised.note(variable, cases[cells])

    @cached_property
    def claimed(self) -> list[ProgramVariable]:
        """The variables that matter, and that the token and the position do not settle."""
        return [
            variable
            for variable in self.variables
            if not variable.optional and self.live_on_sample[variable].any() and not self.is_given(variable)
        ]

    @cached_property
    def steps(self) -> list[Variables]:
        return steps_of(self.claimed)

    @cached_property
    def unvaried(self) -> list[ProgramVariable]:
        """The heads that matter, but have nothing to find out on the sample: a length, if it is fixed."""
        heads = (variable for variable in self.variables if variable.by_attention and not variable.optional)
        return [head for head in heads if self.live_on_sample[head].any() and head not in self.claimed]

    @cached_property
    def is_routing_only(self) -> bool:
        """Whether its tests show only what is fetched, while the work is to combine it: a sum modulo p."""
        tested = [variable for variable in self.claimed if variable.by_attention or variable.named]
        on_the_way = [variable for variable in tested if variable is not self.output]
        if self.output.by_attention or not on_the_way or not all(each.copies for each in on_the_way):
            return False
        return not any(self.settles(variable, self, self.output, alone=True) for variable in on_the_way)

    def is_given(self, variable: ProgramVariable) -> bool:
        """Whether, on the sample, the token and the position alone settle the variable where it matters."""
        return is_settled(self.on_sample.values[variable], self._context, self._cells(variable))

    def settles(
        self, variable: ProgramVariable, other: "Hypothesis", theirs: ProgramVariable, *, alone: bool = False
    ) -> bool:
        """Whether `variable` settles `theirs` where that matters: with the token and position, or `alone`."""
        ours = np.where(self._cells(variable), self.on_sample.values[variable], PAD)
        context = [] if alone else self._context
        return is_settled(other.on_sample.values[theirs], [*context, ours], other._cells(theirs))

    def is_relabelling(self, variable: ProgramVariable, of: ProgramVariable) -> bool:
        """Whether, wherever `variable` matters, it and `of` settle each other."""
        values = self.on_sample.values
        settles_it = is_settled(values[of], [*self._context, values[variable]], self._cells(variable))
        return settles_it and self.settles(of, self, variable)

    def is_unfinished(self, variable: ProgramVariable) -> bool:
        """Whether an MLP's variable is a later one but for the token: `a + b` in `a + b + token`.

        A model that holds only the later one has not computed it, so here relabelling earns no credit.
        """
        if variable.by_attention or variable not in self.claimed:
            return False
        later = self.claimed[self.claimed.index(variable) + 1 :]
        return any(self.is_relabelling(variable, other) for other in later)

    def alike_in(self, step: Variables) -> list[Variables]:
        """A step's variables, grouped so that those which are one another relabelled stand together."""
        groups: list[Variables] = []
        for variable in step:
            if not any(variable in group for group in groups):
                alike = (
                    v for v in step if self.is_relabelling(v, variable) and self.is_relabelling(variable, v)
                )
                groups.append(tuple(alike))
        return groups

    def own_variables(self, other: "Hypothesis", *, alone: bool = False) -> list[ProgramVariable]:
        """The claimed variables that no single variable of `other` settles."""
        if (other, alone) not in self._own:
            self._own[other, alone] = [
                variable
                for variable in self.claimed
                if not any(other.settles(theirs, self, variable, alone=alone) for theirs in other.claimed)
            ]
        return self._own[other, alone]

    def first_own_step(self, other: "Hypothesis") -> Variables | None:
        """The first step with a variable that no head of `other` holds. The last is too near the answer."""
        their_heads = [variable for step in other.steps for variable in step]
        for step in self.steps[:-1]:
            for variable in step:
                if not any(other.settles(theirs, self, variable) for theirs in their_heads):
                    return step
        return None

    def values_of(self, variable: ProgramVariable) -> Sequence[object]:
        """What the variable's codes stand for."""
        return self._numberings[variable].values

    def renumbered(self, variable: ProgramVariable, run: ProgramRun, as_of: ProgramVariable) -> Ints:
        """The values of `variable` in a run, in the codes of another. PAD stays PAD."""
        codes = np.append(self._numberings[as_of].codes(list(self.values_of(variable))), PAD)
        return codes[run.values[variable]]

    def run(
        self, examples: Examples, changes: Changes | None = None, *, fair: bool = False, usual: bool = False
    ) -> ProgramRun:
        """Training has taught no model what to do in a case that the task's inputs never reach.

        With `fair`, there is no answer that rests on such a default, tie or cell of a table. With `usual`,
        there is none if a head looks at a position where it never does on the sample.
        """
        check_deadline()
        count, longest = examples.tokens.shape
        values = {variable: np.full((count, longest), PAD, np.int32) for variable in self.variables}
        selected = {v: np.zeros((count, longest, longest), bool) for v in self.variables if v.by_attention}
        choices = {variable: np.zeros((count, longest), np.int8) for variable in selected}
        failed = np.zeros(count, bool)
        for length, rows in by_length(examples.tokens):
            overrides = {
                id(variable.expr): Evaluation(
                    tuple(self.values_of(variable)), codes[rows, :length], failed[rows]
                )
                for variable, codes in (changes or {}).items()
            }
            results = evaluate_all(
                self.program.expr,
                examples.vocabulary.tokens,
                examples.tokens[rows, :length],
                causal=self.program.causal,
                positions=None if examples.positions is None else examples.positions[rows, :, :length],
                overrides=overrides,
            )
            failed[rows] = results.failed
            for variable in self.variables:
                values[variable][rows, :length] = self._numbered(variable, results.sops[id(variable.expr)])
            for variable, matrices in selected.items():
                matrices[rows, :length, :length] = results.selectors[id(variable.expr.selector)]
                pick = pick_of(variable.expr.selector)
                among = results.selectors[id(pick.among if pick else variable.expr.selector)]
                choices[variable][rows, :length] = np.count_nonzero(among, axis=2).clip(max=SEVERAL)

        unreached = {}
        for variable in self.variables if fair else ():
            if (cases := cases_of(variable, values, choices)) is not None:
                unreached[variable] = self._exercised.is_new(variable, cases)
        undefined = self._undefined(examples, values, selected, failed, unreached, changes or {}, usual)
        answers = np.where(undefined[self.output], NO_ANSWER, values[self.output])
        return ProgramRun(examples, values, selected, undefined, answers, choices)

    def live(self, run: ProgramRun, wanted: Bools, *, all_keys: bool = False) -> dict[ProgramVariable, Bools]:
        """For each variable, the positions whose value the answers at `wanted` depend on.

        A key matters by losing too, but only at a position where some input of the sample lets it win.
        With `all_keys`, every key in view counts.
        """
        live = {variable: np.zeros_like(wanted) for variable in self.variables}
        live[self.output] |= wanted
        for variable in reversed(self.variables):
            readers = live[variable]
            if not variable.by_attention:
                for operand in variable.reads:
                    live[operand] |= readers
                continue
            winners = np.asarray((run.selected[variable] & readers[:, :, None]).any(axis=1))
            if variable not in self._contenders:
                self._contenders[variable] = _by_length(winners, run.examples.lengths, self.program.max_len)
            in_view = np.logical_or.accumulate(readers[:, ::-1], axis=1)[:, ::-1]
            if not self.program.causal:
                in_view = in_view[:, :1]
            may_win = run.examples.tokens != PAD if all_keys else self._contending(variable, run.examples)
            contending = winners | (in_view & may_win)
            if variable.optional and not all_keys:  # it ranks the contenders of another head, and no others
                contending &= readers
            for operands, needed in ((variable.queries, readers), (variable.keys, contending)):
                for operand in operands:
                    live[operand] |= needed
            for operand in variable.reads:
                live[operand] |= winners
        return live

    def _cells(self, variable: ProgramVariable) -> Bools:
        cells: Bools = self.live_on_sample[variable] & ~self.on_sample.undefined[variable]
        return cells

    def _numbered(self, variable: ProgramVariable, result: Evaluation) -> Ints:
        occurring = np.flatnonzero(np.bincount(result.codes.ravel()))
        renumbered = np.zeros(len(result.values), np.int32)
        renumbered[occurring] = self._numberings[variable].codes(result.values[code] for code in occurring)
        return renumbered[result.codes]

    def _contending(self, variable: ProgramVariable, examples: Examples) -> Bools:
        present: Bools = examples.tokens != PAD
        if variable not in self._contenders:
            return present
        table = self._contenders[variable]
        lengths = np.minimum(examples.lengths, len(table) - 1)
        positions = np.minimum(np.arange(present.shape[1]), table.shape[1] - 1)
        present &= table[lengths][:, positions]
        return present

    def _undefined(
        self,
        examples: Examples,
        values: Mapping[ProgramVariable, Ints],
        selected: Mapping[ProgramVariable, Bools],
        failed: Bools,
        unreached: Mapping[ProgramVariable, Bools],
        changes: Changes,
        usual: bool,
    ) -> dict[ProgramVariable, Bools]:
        """Where each variable means nothing. That spreads to whatever reads it."""
        nothing_there = (examples.tokens == PAD) | failed[:, None]
        undefined: dict[ProgramVariable, Bools] = {}
        for variable in self.variables:
            here = nothing_there | unreached.get(variable, False)
            if variable.by_attention:
                contending = self._contending(variable, examples)
                bad_if_selected = _any(undefined, (*variable.reads, *variable.keys), here.shape)
                if usual:
                    bad_if_selected |= ~contending
                if (bad_if_selected & ~nothing_there).any():
                    here |= (selected[variable] & bad_if_selected[:, None]).any(axis=2)
                bad_keys = _any(undefined, variable.keys, here.shape) & contending
                in_view = np.logical_or.accumulate(bad_keys, axis=1)
                here |= in_view if self.program.causal else in_view[:, -1:]
                here |= _any(undefined, variable.queries, here.shape)
                if variable.copies:
                    here |= _ambiguous(selected[variable], values[variable.reads[0]])
            else:
                here |= _any(undefined, variable.reads, here.shape)
            if variable in changes:
                here &= (changes[variable] == KEEP) | nothing_there
            undefined[variable] = here
        return undefined


def restricted(examples: Examples, labels: Ints, at: Bools) -> Examples:
    """The same inputs, scored only `at` these positions, where their labels are `labels`."""
    return replace(examples, labels=np.where(at, labels, PAD), outcomes=None, chances=(1.0,))


def compiled_for_judging(program: Program) -> Model:
    """It names the program's heads. The compact layout does so too, if the readable one is too large."""
    try:
        return program.compile(layout="readable")
    except RaspAnchorError:
        return program.compile(layout="compact")


def _any(masks: Mapping[ProgramVariable, Bools], variables: Variables, shape: tuple[int, ...]) -> Bools:
    union = np.zeros(shape, bool)
    for variable in variables:
        union |= masks[variable]
    return union


def _by_length(winners: Bools, lengths: Ints, max_len: int) -> Bools:
    """[length, position]: whether it wins in any input of that length. True for a length that none has."""
    table = np.ones((min(max_len, lengths.max() + 1) + 1, winners.shape[1]), bool)
    for length in np.unique(lengths[lengths < len(table)]):
        table[length] = winners[lengths == length].any(axis=0)
    return table


def _ambiguous(selected: Bools, copied: Ints) -> Bools:
    """Where a copy selects positions that hold different values. A compiled model refuses such an input."""
    ambiguous = np.zeros(copied.shape, bool)
    rows, queries = np.nonzero(np.count_nonzero(selected, axis=2) > 1)
    chosen = selected[rows, queries]
    first = copied[rows, chosen.argmax(axis=1)]
    ambiguous[rows, queries] = (chosen & (copied[rows] != first[:, None])).any(axis=1)
    return ambiguous
