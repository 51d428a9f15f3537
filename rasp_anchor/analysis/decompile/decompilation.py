"""`decompile`: search for a model's program on some inputs, and judge it on others."""

import ast
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from numbers import Real

from rasp_anchor.analysis.deadline import OutOfTime, until
from rasp_anchor.analysis.decompile.fitting import ProgramSearch
from rasp_anchor.analysis.decompile.naming import name_variables
from rasp_anchor.analysis.decompile.prune import PrunedModel
from rasp_anchor.analysis.decompile.records import Decompilation
from rasp_anchor.analysis.decompile.refining import Refinement
from rasp_anchor.analysis.decompile.summary import summarised
from rasp_anchor.analysis.decompile.trial import Trial
from rasp_anchor.analysis.decompile.variables import Variables
from rasp_anchor.analysis.inputs import Inputs, InputSource, model_on_inputs
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.training.progress import progress_bar

BUDGET = 300.0
_SEARCH_SHARE = 0.8  # of the budget. The rest is for the step under way, and for grading the best program
_FEWEST_INPUTS = 40
_ROUNDS = 3  # of the stages, each with the inputs that the last one's program failed
_MOST_JUDGED = 6  # programs
_MOST_TRIED = 8  # programs in a round
_MOST_OTHERS = 1  # judged after one has passed
_OTHERS_SECONDS = 10  # after this, a program that has passed is given no rivals
_MORE_PATCHES = 4  # times as many, for a program that is undecided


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
    never saw, the program gives every answer of 90% of the inputs, and passes the tests of `compare`.

    Args:
        model: A trained, pretrained or compiled model.
        inputs: Lists of tokens, of any lengths. Or a task, or its name, of which only the inputs are used.
        scored: An S-op that is true where the output is an answer. The default is the task's, or the last.
        budget: Seconds for the whole call. If they run short, the best program so far is returned.
        seed: Draws the inputs, and divides them between the search and the tests.
        progress: Show progress on standard error.

    Examples:
        >>> task = ra.load_program("identity", keys=(20, 29))
        >>> found = ra.decompile(task.compile(), task)
        >>> print(found.statements)
        after_3 = ra.shift(rasp.tokens == 3).named("after_3")
        answer = ra.broadcast(rasp.tokens, where=after_3).named("answer")

    Note:
        It returns its best program even if that fails the tests, so check `explained`. An explanation holds
        only for inputs like those given, of which a few thousand different ones are best.

        It is meant for models of a few layers. It does not find a carry that passes through several digits.
    """
    if not isinstance(budget, Real) or not budget > 0:
        raise RaspAnchorError(f"The budget is {budget!r}. Give a number of seconds above 0.")
    started, started_cpu = time.monotonic(), time.process_time()
    model, sample = model_on_inputs(model, inputs, scored, seed, _FEWEST_INPUTS)
    _check_spelling(model, sample)
    # The search must not see the labels that a compiled model has.
    model = Model(model.weights, model.architecture, model.vocabulary, model.readout, info=model.info)

    trial = Trial(model, sample, seed)
    refinement = Refinement(model, sample, trial)
    is_finished = False
    with (
        progress_bar("decompile" if progress else None, 4) as show,
        suppress(OutOfTime),
        until(started + _SEARCH_SHARE * budget),
    ):
        _search(model, refinement, seed, show, lambda: time.monotonic() - started < _OTHERS_SECONDS)
        is_finished = True
        show(4, "")
    found = summarised(refinement, sample, trial, out_of_time=not is_finished)
    return replace(found, seed=seed, seconds=round(time.process_time() - started_cpu, 1))


def _search(
    model: Model,
    refinement: Refinement,
    seed: int,
    show: Callable[[int, str], None],
    is_early: Callable[[], bool],
) -> None:
    def goes_on() -> bool:
        judged = [each.outcome for each in refinement.attempts if each.outcome]
        passes = [outcome.passes for outcome in judged]
        if any(passes):
            return is_early() and len(passes) - passes.index(True) <= _MOST_OTHERS
        return (
            len(judged) < _MOST_JUDGED
            and sum(each.search is search for each in refinement.attempts) < _MOST_TRIED
        )

    for _ in range(_ROUNDS):
        show(0, "pruning")
        refinement.pruned = PrunedModel(model, refinement.examples())
        show(1, "naming variables")
        variables = Variables(refinement.pruned, seed)
        name_variables(variables)
        show(2, "fitting programs")
        search = ProgramSearch(variables)
        refinement.latest = search
        search.search()
        show(3, "testing programs")
        refinement.attempt(search, goes_on)
        has_been_judged = any(
            each.outcome and each.outcome.agreement.suffices for each in refinement.attempts
        )
        if has_been_judged or refinement.pruned.is_guessing or not refinement.take_in_failures():
            break
    refinement.test_further(_MORE_PATCHES)


def _check_spelling(model: Model, sample: Inputs) -> None:
    for value in (*sample.frame.vocabulary.tokens, *model.readout.values):
        try:
            ast.literal_eval(repr(tuple(value) if isinstance(value, frozenset) else value))
        except (ValueError, SyntaxError) as error:
            raise RaspAnchorError(
                f"A program cannot spell the value {value!r}. "
                "Use a model of numbers, text, or tuples or frozensets of them."
            ) from error
