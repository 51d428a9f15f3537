"""`decompile`: search for a model's program on some inputs, and judge it on others."""

import ast
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from rasp_anchor.analysis.causal.comparison import SAMPLES
from rasp_anchor.analysis.causal.records import Evidence
from rasp_anchor.analysis.decompile.columns import Attention
from rasp_anchor.analysis.decompile.observation import Observation
from rasp_anchor.analysis.decompile.pool import Pool
from rasp_anchor.analysis.decompile.program_file import program_file
from rasp_anchor.analysis.decompile.records import Decompilation, OtherProgram, Remainder
from rasp_anchor.analysis.decompile.search import Claims, Search
from rasp_anchor.analysis.decompile.source import ANSWER, Listing
from rasp_anchor.analysis.decompile.trial import THRESHOLDS, Outcome, Trial, built
from rasp_anchor.analysis.inputs import Inputs, InputSource, model_on_inputs
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.training.progress import progress_bar

BUDGET = 300.0
_FEWEST_INPUTS = 40
_SEARCH_SHARE = 0.6  # of the budget
_OTHERS_SHARE = 0.2  # after this, a program that has passed is given no more rivals
_MOST_TESTED = 6  # programs
_TRIES_A_CLAIM = 2  # programs that differ only in their last head
_MOST_OTHERS = 2  # tested after one has passed
_LEAST_ACCURACY = THRESHOLDS.accuracy - 0.02  # on the search's inputs, for a program to be worth testing


@dataclass(frozen=True, eq=False)
class _Tested:
    listing: Listing
    claims: Claims
    expr: Expr
    outcome: Outcome

    @property
    def evidence(self) -> Evidence | None:
        return self.outcome.judgement.evidence[0] if self.outcome.judgement else None


def decompile(
    model: Model,
    inputs: InputSource | str,
    *,
    scored: Expr | None = None,
    budget: float = BUDGET,
    seed: int = 0,
    progress: bool = False,
) -> Decompilation:
    """Find the RASP program that a model runs, from its activations and answers alone.

    The result has `expr` and `source`, and says whether the model is `explained`: on inputs that the search
    never saw, the program gives 95% of the model's answers and passes the tests of `compare`.

    Args:
        model: A trained, pretrained or compiled model.
        inputs: Lists of tokens, of any lengths. Or a task, or its name, of which only the inputs are used.
        scored: An S-op that is true where the output is an answer. The default is the task's, or the last.
        budget: Seconds after which nothing new is begun. The best program so far is still tested.
        seed: Draws the inputs, and divides them between the search and the tests.
        progress: Show progress on standard error.
    """
    if not isinstance(budget, Real) or not budget > 0:
        raise RaspAnchorError(f"The budget is {budget!r}. Give a number of seconds above 0.")
    started = time.process_time()
    model, sample = model_on_inputs(model, inputs, scored, seed, _FEWEST_INPUTS)
    _check_spelling(model, sample)
    # The search must not see the labels that a compiled model has.
    model = Model(model.weights, model.architecture, model.vocabulary, model.readout, info=model.info)

    with progress_bar("decompile" if progress else None, 3) as show:
        clock = _Clock(budget, show)
        show(0, "recording activations")
        observation = Observation(model, sample.search)
        pool = Pool(observation, seed, lambda doing: clock.allows(1, f"searching {doing}", _SEARCH_SHARE))
        tested = _test(pool, Trial(model, sample, seed), sample, clock)
        show(3, "")

    best = max(tested, key=lambda each: (each.outcome.passes, each.outcome.is_undecided))
    outcome = best.outcome
    remainder = None if outcome.passes else _remainder(best, observation)
    reason = _reason(best, observation)
    status = "It passes" if outcome.passes else "It does NOT explain the model, as it did not pass"
    summary = (
        f"Decompiled by rasp_anchor. It gives {outcome.agreement.value:.1%} of the model's answers on inputs "
        f"that the search never saw. {status} the tests of `compare`."
    )
    listing = best.listing.text(_comments(best, pool))
    text = program_file(summary, listing, sample)
    evidence = best.evidence
    return Decompilation(
        explained=outcome.passes,
        agreement=outcome.agreement.count / outcome.agreement.total,
        answers=outcome.agreement,
        reason=reason,
        source=text,
        listing=listing,
        statements=best.listing.text({}),
        variables=evidence.variables if evidence else [],
        completeness=evidence.completeness if evidence else None,
        others=[_other(each, observation) for each in tested if each is not best],
        remainder=remainder,
        needed_heads=list(map(str, observation.needed)),
        searched=len(sample.search),
        tested=len(sample.test),
        out_of_time=clock.ran_out,
        seconds=round(time.process_time() - started, 1),
        seed=seed,
        program=replace(sample.frame, expr=built(text), name="decompiled"),
        inputs=sample.search.inputs() + sample.test.inputs(),
    )


def _check_spelling(model: Model, sample: Inputs) -> None:
    for value in (*sample.frame.vocabulary.tokens, *model.readout.values):
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError) as error:
            raise RaspAnchorError(
                f"A program cannot spell the value {value!r}. Use a model of numbers, text or tuples of them."
            ) from error


class _Clock:
    def __init__(self, budget: float, show: Callable[[int, str], None]) -> None:
        self._start = time.monotonic()
        self._budget = budget
        self._show = show
        self.ran_out = False

    def has_left(self, share: float) -> bool:
        """Whether less than this share of the budget is spent."""
        return time.monotonic() - self._start < share * self._budget

    def allows(self, stage: int, doing: str, share: float = 1.0) -> bool:
        self._show(stage, doing)
        is_in_time = self.has_left(share)
        self.ran_out |= not is_in_time
        return is_in_time


def _test(pool: Pool, trial: Trial, inputs: Inputs, clock: _Clock) -> list[_Tested]:
    """The programs in order of merit, until one passes, and then a few that claim something else."""
    tested: list[_Tested] = []
    most = _MOST_TESTED
    search = Search(pool)
    for candidate in search.candidates():
        claims = search.claims(candidate)
        listing = Listing(candidate.output, pool.sheet)
        if tested and (candidate.accuracy < _LEAST_ACCURACY or _is_redundant(listing, claims, tested)):
            continue
        has_passed = any(each.outcome.passes for each in tested)
        if len(tested) >= most or (has_passed and not clock.has_left(_OTHERS_SHARE)):
            break
        if not clock.allows(2, f"testing program {len(tested) + 1}") and tested:
            break
        expr = built(program_file("", listing.text({}), inputs))
        if pool.observation.is_guessing or (not listing.heads and not tested):
            return [_Tested(listing, claims, expr, Outcome(trial.agreement(expr)))]
        tested.append(_Tested(listing, claims, expr, trial.test(expr)))
        if tested[-1].outcome.passes:
            most = min(most, len(tested) + _MOST_OTHERS)

    undecided = next((each for each in tested if each.outcome.is_undecided), None)
    if undecided and not any(each.outcome.passes for each in tested) and clock.allows(2, "testing further"):
        tested[tested.index(undecided)] = replace(undecided, outcome=trial.test(undecided.expr, 4 * SAMPLES))
    return tested


def _is_redundant(listing: Listing, claims: Claims, tested: Sequence[_Tested]) -> bool:
    """Whether a program only rewords or pads one that was tested."""
    alike = [each for each in tested if each.claims == claims]
    if len(alike) >= _TRIES_A_CLAIM or any(each.listing.text({}) == listing.text({}) for each in alike):
        return True
    for each in tested:
        # A variable that could not be read in one program cannot be in another.
        unread = [each.listing.heads.get(name) for name in each.outcome.unread]
        if any(column in listing.heads.values() for column in unread):
            return True
        if ANSWER in each.outcome.unread and ANSWER in listing.heads:
            return True
        if each.outcome.passes and (
            each in alike or (each.claims.earlier and each.claims.earlier <= claims.earlier)
        ):
            return True
        if (
            each.outcome.agreement.value > 0.99
            and each.claims.earlier
            and each.claims.earlier < claims.earlier
        ):
            return True
    return False


def _reason(tested: _Tested, observation: Observation) -> str:
    outcome = tested.outcome
    if observation.is_guessing:
        return "Its attention only tips near ties, as in an untrained model, so no claim is made."
    if outcome.judgement:
        return outcome.judgement.reason
    if outcome.refusal:
        return f"The program could not be tested. {outcome.refusal}"
    if outcome.agreement.count < THRESHOLDS.accuracy * outcome.agreement.total:
        return f"It is not tested further, as it gives under {THRESHOLDS.accuracy:.0%} of the answers."
    return "The token and the position settle nearly all of its answers, so there is no attention to explain."


def _other(tested: _Tested, observation: Observation) -> OtherProgram:
    outcome = tested.outcome
    return OtherProgram(
        statements=tested.listing.text({}),
        agreement=outcome.agreement.value,
        ruled_out=not (outcome.passes or outcome.is_undecided or outcome.refusal),
        reason=_reason(tested, observation),
    )


def _remainder(tested: _Tested, observation: Observation) -> Remainder:
    sites = [variable.site or "" for variable in tested.evidence.variables] if tested.evidence else []
    carrying = {head for site in sites for head in site.split(" + ")}
    if tested.evidence and tested.evidence.completeness:
        carrying -= set(tested.evidence.completeness.unexplained)
    heads = [head for head in observation.needed if str(head) not in carrying]
    return Remainder(heads=list(map(str, heads)), share=round(1 - observation.kept_without(heads).value, 4))


def _comments(tested: _Tested, pool: Pool) -> dict[str, str]:
    """For each of the program's heads, which of the model's carry it."""
    evidence = tested.evidence
    judged = {variable.name: variable for variable in evidence.variables} if evidence else {}
    helpers = evidence.completeness.helpers if evidence and evidence.completeness else {}
    comments = {}
    for name, column in tested.listing.heads.items():
        assert isinstance(column.made_by, Attention)
        suggesting = pool.heads.get(column) or pool.heads.get(column.made_by.selection, [])
        if column.optional:
            comments[name] = (
                "RASP needs a head for this. The model need not have one, and the underscore says so."
            )
        elif name in judged and judged[name].found:
            helping = [head for step, heads in helpers.items() if name in step.split(" + ") for head in heads]
            comments[name] = (
                f"Carried by {judged[name].site}" + f", with help from {' + '.join(helping)}" * bool(helping)
            )
        elif suggesting:
            comments[name] = f"Suggested by {' + '.join(map(str, suggesting))}, but not confirmed"
        else:
            comments[name] = "No head was shown to carry this"
    return comments
