"""Trying a program on a few inputs while compiling, for faults that its tables do not show."""

from collections.abc import Iterator, Sequence

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.origin import Expr, walk
from rasp_anchor.language.values import (
    CATEGORICAL_TOLERANCE,
    NUMERICAL_TOLERANCE,
    Ints,
    Value,
    Vocabulary,
    agree,
    as_objects,
    plain_token,
)
from rasp_anchor.model.model import Model

_RANDOM_INPUTS = 32  # of each length
_MOST_SINGLE_TOKENS = 4096
_MOST_TOKEN_PAIRS = 10_000
_SHORT = 12  # every length up to this is tried, and then the greatest
_PAIRS_OF_POSITIONS = 1 << 20  # in all the inputs of one length


def check_numpy_tokens(expr: Expr, vocabulary: Vocabulary, max_len: int, causal: bool) -> None:
    """A model reads a NumPy scalar as the Python value in it. Refuse a program that tells the two apart."""
    given = vocabulary.given
    if not any(isinstance(token, np.generic) for token in given):
        return
    plain = [plain_token(token) for token in given]
    tolerance = NUMERICAL_TOLERANCE if rasp.is_numerical(expr) else CATEGORICAL_TOLERANCE
    for tokens in _trial_inputs(expr, len(given), max_len):
        with np.errstate(all="ignore"):
            on_numpy = evaluate(expr, given, tokens, causal=causal).tolist()
            on_python = evaluate(expr, plain, tokens, causal=causal).tolist()
        for row, numpy_output, python_output in zip(tokens, on_numpy, on_python, strict=True):
            if numpy_output is None or python_output is None:  # it raises, so there is no second answer
                continue
            if not agree(python_output, _as_python(numpy_output), tolerance):
                witness = [given[place] for place in row]
                raise RaspAnchorError(
                    f"Cannot compile: vocab holds NumPy scalars, and on {witness} the "
                    f"program gives {numpy_output}, but {python_output} on the same tokens as Python values. "
                    "Give Python values, as `array.tolist()` does, and convert them in a Map if you need to."
                )


def _as_python(output: Sequence[Value]) -> list[Value]:
    return [plain_token(value) for value in output]


def refusal_warning(model: Model, expr: Expr) -> str | None:
    """A warning with the cause, if the model refuses every input that is tried."""
    guards = model.circuit.guards if model.circuit else ()
    if all(guard.kind == "width" for guard in guards):
        return None  # an input of one token breaks no such guard

    tried = 0
    cause = ""
    for tokens in _trial_inputs(expr, len(model.vocab), model.max_len):
        length = tokens.shape[1]
        # On one token, an exact model refuses only if the program raises. That is quicker to find out.
        if length == 1 and model.error_bound is None:
            evaluation = evaluate(expr, model.vocab, tokens, causal=model.causal)
            if not evaluation.failed.all():
                return None
        ids = [[place % size for place in range(length)] for size in model.architecture.position_ids]
        inputs = as_objects(model.vocab)[tokens].tolist()
        _, refusals = model.attempt(inputs, [ids] * len(inputs) if ids else None)
        if len(refusals) < len(inputs):
            return None
        tried += len(inputs)
        cause = refusals[0]
    return f"The model refuses all {tried:,} inputs that were tried. {cause}"


def _trial_inputs(expr: Expr, vocab_size: int, max_len: int) -> Iterator[Ints]:
    """Batches of inputs as indices into the vocabulary, shortest first, and the same in every run."""
    yield np.arange(min(vocab_size, _MOST_SINGLE_TOKENS))[:, None]
    if max_len > 1 and vocab_size**2 <= _MOST_TOKEN_PAIRS:
        yield np.column_stack(np.divmod(np.arange(vocab_size**2), vocab_size))

    lengths = {*range(2, _SHORT + 1), max_len}
    for part in walk(expr):
        if isinstance(part, rasp.ConstantSOp | rasp.ConstantSelector):  # it takes only its own length
            lengths.add(len(part.value))
    rng = np.random.default_rng(0)
    for length in sorted(length for length in lengths if 1 < length <= max_len):
        count = max(2, min(_RANDOM_INPUTS, _PAIRS_OF_POSITIONS // length**2))
        tokens = rng.integers(vocab_size, size=(count, length))
        tokens[0] = tokens[0, 0]  # one token, repeated
        tokens[1] = np.arange(length) % vocab_size  # as few repeats as can be
        yield tokens
