"""The inputs of an analysis that has no program: some to search on, and others to test on.

Of a task, only the inputs, the scored positions and the position IDs get past this module.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.analysis.foreign import in_tokens_of
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Bools, Ints, Value, Vocabulary, show
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.answers import read_as
from rasp_anchor.tasks.data import TaskData, task_data
from rasp_anchor.tasks.examples import (
    PAD,
    Examples,
    TokenLists,
    count_tokens,
    is_every_input,
    last_positions,
    pad,
)
from rasp_anchor.tasks.outputs import failure, outputs_of
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recordings import refusals_on
from rasp_anchor.tasks.splits import RANDOM
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.plan import load_trainable

InputSource = Task | PromptTask | TokenLists
Scoring = Callable[[Ints, Ints | None], Bools]  # from tokens and position IDs to the scored positions

_DRAWN = 8000
_SEARCH_SHARE = 0.45
_MOST_WHOLE = 400  # inputs. If there are no others, all are tried
_FEWEST_WHOLE = 4
_SHORT = 32  # tokens
_FEWEST_SHORT = 100  # inputs
_MOST_UNSEEN = 500  # tokens of a model that a program is written for, although no input has them


@dataclass(frozen=True, eq=False)
class Inputs:
    """The labels of these examples only mark the scored positions."""

    frame: Program  # all of a program but its expression: the vocabulary, the length and the positions
    scoring: Scoring
    search: Examples
    test: Examples  # none of them is among the search's, unless the inputs are whole
    is_whole: bool  # there are so few inputs that the search and the test both have them all


def model_on_inputs(
    model: Model, inputs: InputSource | str, scored: Expr | None, seed: int, fewest: int
) -> tuple[Model, Inputs]:
    """The model in the inputs' tokens, and the inputs. Raises unless `fewest` of them differ."""
    if not isinstance(model, Model):
        raise RaspAnchorError(f"Got a {type(model).__name__}. Give a model, such as ra.load(path).")
    if not isinstance(seed, Integral) or seed < 0:
        raise RaspAnchorError(f"The seed is {seed!r}. Give a whole number, 0 or more.")
    source = load_trainable(inputs, {}) if isinstance(inputs, str) else inputs
    tokens = tokens_in(source)
    if not set(tokens) <= set(model.vocab):
        numerals = [int(piece) for piece in model.vocab if isinstance(piece, str) and piece.isdecimal()]
        model = in_tokens_of(model, tokens, numerals if any(type(token) is int for token in tokens) else ())
    if isinstance(source, Task):
        model = read_as(model, source.readout, source.candidates)
    sample = gather(model, source, scored, seed, fewest)
    _check_not_refused(model, sample)
    return model.for_inputs(sample.search.inputs() + sample.test.inputs()), sample


def _check_not_refused(model: Model, sample: Inputs) -> None:
    """On an input that breaks an assumption, a compiled model has no answer to explain."""
    refused = [
        (examples, row, reason)
        for examples in (sample.search, sample.test)
        for row, reason in refusals_on(model, examples).items()
    ]
    if refused:
        examples, row, reason = refused[0]
        first = " ".join(map(show, examples[row : row + 1].inputs()[0]))
        raise RaspAnchorError(
            f"The model refuses {len(refused):,} of the {len(sample.search) + len(sample.test):,} inputs. "
            f"Give inputs that it can run. One that it cannot is {first}: {reason}"
        )


def tokens_in(source: InputSource) -> tuple[Value, ...]:
    if isinstance(source, Task | PromptTask):
        return source.vocabulary.tokens
    if isinstance(source, Program):
        raise RaspAnchorError("A program has no sampler, and so no inputs. Give a task, or lists of tokens.")
    try:
        if any(isinstance(row, str) or not len(row) for row in source) or not len(source):
            raise TypeError
        return Vocabulary({token for row in source for token in row}).tokens
    except TypeError as error:
        raise RaspAnchorError(
            "Give the inputs as an ra.Task, or as a list of inputs, each a list of one or more tokens."
        ) from error


def gather(model: Model, source: InputSource, scored: Expr | None, seed: int, fewest: int) -> Inputs:
    if scored is not None and not isinstance(scored, rasp.SOp):
        raise RaspAnchorError(
            f"`scored` is a {type(scored).__name__}. Give a RASP expression that is true where the output "
            "is an answer, such as scored=rasp.indices >= 4."
        )
    rng = np.random.default_rng([seed, 15])
    if isinstance(source, Task | PromptTask):
        frame, scoring, tokens, positions = _of_task(model, source, rng)
    else:
        frame, tokens = _of_lists(model, source)
        scoring, positions = _by_expression(frame, None), None
    if scored is not None:
        scoring = _by_expression(frame, scored)

    is_scored = scoring(tokens, positions)
    if not is_scored.any():
        raise RaspAnchorError("`scored` is false at every position. Make it true where the output counts.")
    examples = Examples(frame.vocabulary, (None,), tokens, np.where(is_scored, 0, PAD), positions)
    examples = examples[np.flatnonzero(is_scored.any(axis=1))]
    distinct = np.unique(examples.tokens, axis=0, return_index=True)[1]
    is_whole = _FEWEST_WHOLE <= len(distinct) <= _MOST_WHOLE and _are_all(examples, len(distinct))
    if len(distinct) < fewest and not is_whole:
        raise RaspAnchorError(
            f"There are only {len(distinct)} different inputs with a scored position. Some are searched "
            f"and others are kept for testing, so give at least {fewest}, and a few thousand if you can."
        )
    examples = trimmed(examples[rng.permutation(distinct)])
    if is_whole:
        return Inputs(frame, scoring, examples, examples, is_whole=True)
    count = int(_SEARCH_SHARE * len(examples))
    return Inputs(frame, scoring, trimmed(examples[:count]), trimmed(examples[count:]), is_whole=False)


def _are_all(examples: Examples, different: int) -> bool:
    """Whether they are every sequence of their tokens and lengths, or all that a sampler seems to have."""
    tokens = len(np.unique(examples.tokens[examples.tokens != PAD]))
    possible = sum(tokens**length for length in np.unique(examples.lengths).tolist())
    return different == possible or is_every_input(examples)


def shortest(examples: Examples, *, tokens: int, pairs: int) -> Ints:
    """The rows of the shortest inputs, in their order, with at most so many tokens and pairs of positions."""
    order = np.argsort(examples.lengths, kind="stable")
    lengths = examples.lengths[order]
    # Arrays are padded to the longest input.
    fits = (lengths.cumsum() <= tokens) & (np.arange(1, len(order) + 1) * lengths**2 <= pairs)
    count = max(int(fits.sum()), min(len(order), _FEWEST_SHORT))
    if count < len(order) and lengths[-1] <= _SHORT:  # all lengths are cheap, so leave none out
        return np.arange(int(count * lengths[:count].mean() / lengths.mean()))
    return np.sort(order[:count])


def trimmed(examples: Examples) -> Examples:
    """With no more padding than the longest of them needs."""
    end = int(examples.lengths.max())
    positions = None if examples.positions is None else examples.positions[:, :, :end]
    return replace(
        examples, tokens=examples.tokens[:, :end], labels=examples.labels[:, :end], positions=positions
    )


def _of_lists(model: Model, inputs: TokenLists) -> tuple[Program, Ints]:
    if model.architecture.position_ids:
        raise RaspAnchorError("This model's task assigns position IDs. Give that task in place of the lists.")
    model = model.for_inputs(list(inputs))
    model.rows_by_length(list(inputs))  # it refuses an input that is too long
    occurring = tokens_in(inputs)
    model.vocabulary.indices([occurring])  # and this a token that the model lacks
    vocabulary = model.vocab if len(model.vocab) <= len(occurring) + _MOST_UNSEEN else occurring
    frame = Program(expr=rasp.tokens, vocab=vocabulary, max_len=max(map(len, inputs)), causal=model.causal)
    return frame, pad(frame.vocabulary, inputs)


def _of_task(
    model: Model, task: Task | PromptTask, rng: np.random.Generator
) -> tuple[Program, Scoring, Ints, Ints | None]:
    has_ids = bool(model.architecture.position_ids)
    frame = Program(
        expr=rasp.tokens,
        vocab=task.vocabulary.given,
        max_len=min(task.max_len, model.max_len),
        causal=model.causal,
        position_ids=task.position_ids if has_ids else (),
        assign_positions=task.assign_positions if has_ids else None,
    )
    if isinstance(task, PromptTask):
        prompts = task_data(task)
        drawn = prompts.draw(rng, _DRAWN, "train")
        scoring: Scoring = partial(_responses, prompts)
    else:
        blind = replace(
            task, expr=rasp.tokens, splits={}, rivals={}, outcomes=(), readout="top", candidates=None
        )
        drawn = task_data(blind, RANDOM).draw(rng, _DRAWN, "train")
        scoring = _by_expression(task, rasp.indices >= 0 if task.every_position else task.scored)
    fits = count_tokens(drawn.tokens) <= model.max_len
    if not fits.any():
        raise RaspAnchorError(
            f"The model takes {model.max_len} tokens at most. Give a task with shorter inputs."
        )
    drawn = trimmed(drawn[fits])
    return frame, scoring, drawn.tokens, drawn.positions if has_ids else None


def _responses(prompts: TaskData, tokens: Ints, positions: Ints | None) -> Bools:
    return prompts.try_label(tokens, positions)[0].scored


def _by_expression(program: Program, marker: Expr | None) -> Scoring:
    def scoring(tokens: Ints, positions: Ints | None) -> Bools:
        if marker is None:
            return last_positions(tokens)
        outputs = outputs_of(program, marker, tokens, positions, tokens != PAD)
        if outputs.failed.all():
            raise failure("`scored`", program, marker, tokens, positions, outputs.failed)
        return outputs.as_mask("`scored`", "Make it true where the output is an answer, and false elsewhere")

    return scoring
