"""The fourth stage: what a program gets wrong goes back into the search.

Programs are fitted on short inputs, which is quick, and confirmed on all of the search's. Inputs that fail
there join the short ones, and the earlier stages run again. A variable that fails the judge's patches is
ruled out, and the fit runs again without it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rasp_anchor.analysis.decompile.columns import Column, Selection
from rasp_anchor.analysis.decompile.fitting import Candidate, Claims, ProgramSearch, last_heads
from rasp_anchor.analysis.decompile.program_file import built, program_file
from rasp_anchor.analysis.decompile.prune import PrunedModel, answered
from rasp_anchor.analysis.decompile.source import ANSWER, Listing
from rasp_anchor.analysis.decompile.trial import THRESHOLDS, Answers, Outcome, Trial
from rasp_anchor.analysis.inputs import Inputs, shortest, trimmed
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import Examples

_PAIRS = 2_000_000  # of a query and a key, in the inputs that programs are fitted on
_TOKENS = 30_000
_CONFIRMING_TOKENS = 40_000
_MOST_JOINING = 0.3  # of the short inputs' number
_LEAST_CONFIRMED = 0.88  # of whole inputs, for a program to be worth the judge's time
_TRIES_A_CLAIM = 2  # programs that differ only in how their last head selects


@dataclass(frozen=True, eq=False)
class Attempt:
    """A program as it is printed, and how it has fared."""

    listing: Listing
    search: ProgramSearch
    claims: Claims
    expr: Expr
    confirmed: float = 0.0  # its share of the search's whole inputs
    outcome: Outcome | None = None  # on the test inputs


class Refinement:
    """The search's inputs, and every program that has been tried on them."""

    def __init__(self, model: Model, inputs: Inputs, trial: Trial) -> None:
        self._model = model
        self._inputs = inputs
        self._trial = trial
        search = inputs.search
        short = shortest(search, tokens=_TOKENS, pairs=_PAIRS)
        self._confirmed_count = min(len(search), int(_CONFIRMING_TOKENS / search.lengths.mean()))
        self._rows = np.union1d(short, np.arange(self._confirmed_count))
        self._fitted_rows = np.searchsorted(self._rows, short)
        self._failing = np.zeros(0, int)
        self.attempts: list[Attempt] = []
        self.pruned: PrunedModel | None = None  # these two are of the latest round
        self.latest: ProgramSearch | None = None

    @cached_property
    def _examples(self) -> Examples:
        return answered(self._model, trimmed(self._inputs.search[self._rows]))

    @cached_property
    def _confirming(self) -> Answers:
        return Answers(self._model, self._inputs, self._examples[: self._confirmed_count])

    def examples(self) -> Examples:
        """To fit on, with the model's answers. Those that a program has failed come first."""
        return trimmed(self._examples[self._fitted_rows])

    def attempt(self, search: ProgramSearch, goes_on: Callable[[], bool]) -> None:
        """Try the search's programs, the best first, while `goes_on` says so and there are any left."""
        while goes_on() and (candidate := next(self._untried(search), None)):
            attempt = self.printed(search, candidate)
            is_same = self._confirming.on_whole_inputs(attempt.expr)
            attempt = replace(attempt, confirmed=float(is_same.mean()))
            if attempt.confirmed > max((each.confirmed for each in self.attempts), default=-1):
                self._failing = np.flatnonzero(~is_same)
            self.attempts.append(attempt)
            if candidate.accuracy < _LEAST_CONFIRMED or search.variables.model.is_guessing:
                return
            if attempt.confirmed < _LEAST_CONFIRMED:
                continue
            outcome = self._trial.test(attempt.expr)
            self.attempts[-1] = replace(attempt, outcome=outcome)
            tries = sum(each.claims == attempt.claims for each in self.attempts if each.outcome)
            if suspect := _suspect(candidate, attempt.listing, outcome, is_last_try=tries >= _TRIES_A_CLAIM):
                search.rule_out(suspect)
                search.search()

    def printed(self, search: ProgramSearch, candidate: Candidate) -> Attempt:
        """What is tested from here on is the Python that the user gets."""
        listing = Listing(candidate.output, search.variables.sheet)
        expr = built(program_file("", listing.text({}), self._inputs))
        return Attempt(listing, search, search.claims(candidate), expr)

    def test_further(self, patches: int) -> None:
        """If no program passes, the first that is undecided gets so many times the patches."""
        outcomes = [each.outcome for each in self.attempts]
        undecided = [place for place, outcome in enumerate(outcomes) if outcome and outcome.is_undecided]
        if undecided and not any(outcome and outcome.passes for outcome in outcomes):
            attempt = self.attempts[undecided[0]]
            self.attempts[undecided[0]] = replace(
                attempt, outcome=self._trial.test(attempt.expr, patches=patches)
            )

    def take_in_failures(self) -> bool:
        """Add inputs that the best program fails to those that are fitted on. Says whether there were any."""
        new = np.setdiff1d(self._failing, self._fitted_rows)
        by_length = new[np.argsort(self._examples.lengths[new], kind="stable")]
        joining = by_length[: int(_MOST_JOINING * len(self._fitted_rows))]
        failing = [*joining, *np.intersect1d(self._failing, self._fitted_rows)[: len(joining)]]
        self._fitted_rows = np.array(list(dict.fromkeys([*failing, *self._fitted_rows])))
        return bool(len(joining))

    def _untried(self, search: ProgramSearch) -> Iterator[Candidate]:
        """Those that do not only reword or pad one that has been tried."""
        texts = {each.listing.text({}) for each in self.attempts}
        judged = [each for each in self.attempts if each.outcome and each.search is search]
        # If the last heads do not hold the finished answer, no other selector will make them.
        is_unfinished = any(ANSWER in _unread(each.outcome) for each in judged if each.outcome)
        for candidate in search.found:
            listing = Listing(candidate.output, search.variables.sheet)
            claims = search.claims(candidate)
            if (
                listing.text({}) not in texts
                and not _is_redundant(claims, judged)
                and not (is_unfinished and candidate.output.head)
            ):
                yield candidate


def _is_redundant(claims: Claims, judged: Sequence[Attempt]) -> bool:
    if sum(each.claims == claims for each in judged) >= (1 if claims.last else _TRIES_A_CLAIM):
        return True
    passed = [each.claims for each in judged if each.outcome and each.outcome.passes]
    return any(each == claims or (each.earlier and each.earlier <= claims.earlier) for each in passed)


def _suspect(
    candidate: Candidate, listing: Listing, outcome: Outcome, *, is_last_try: bool
) -> Column | Selection | None:
    """What to do without next."""
    last = last_heads(candidate.output)
    if outcome.passes or outcome.evidence is None or not last:
        return None
    if unread := [name for name in _unread(outcome) if name in listing.heads]:
        return listing.heads[unread[0]]
    # What a patch of an early variable should do depends on the last heads, so those are changed first.
    if len(last) > 1:
        return last[0]
    if last[0].head and not is_last_try:
        return last[0].head.selection
    judged = [each for each in outcome.evidence.variables if each.name in listing.heads]
    doubtful = [each.name for finding in ("fails", "undecided") for each in judged if each.finding == finding]
    return listing.heads[doubtful[0]] if doubtful else last[0]


def _unread(outcome: Outcome) -> list[str]:
    """The variables that fail the reading test. For the answer, which has parts to try, doubt is enough."""
    unread = []
    for variable in outcome.evidence.variables if outcome.evidence else []:
        finding = variable.reading.against(THRESHOLDS.agreement) if variable.reading else "holds"
        if finding == "fails" or (finding == "undecided" and variable.name == ANSWER):
            unread.append(variable.name)
    return unread
