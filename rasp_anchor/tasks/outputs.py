"""Running a task's expressions on padded inputs, and saying why one raises."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.blocks import NONE_REMEDY
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.interpreter import PositionIds, interpret
from rasp_anchor.language.origin import Expr, operands, origins
from rasp_anchor.language.values import Bools, Ints, Value, show
from rasp_anchor.tasks.examples import PAD, by_length
from rasp_anchor.tasks.program import Program


@dataclass(frozen=True)
class Outputs:
    """What an expression gives at the wanted positions of some inputs."""

    values: Sequence[Value]  # only those that occur
    codes: Ints  # [inputs, length]: indices into `values`; PAD where not wanted, and in rows that failed
    failed: Bools  # [inputs]: the expression raises

    def as_mask(self, what: str, meaning: str) -> Bools:
        """[inputs, length]: where the output is true. `what` and `meaning` go into the error for a number."""
        for value in self.values:
            if value not in (True, False, None):
                raise RaspAnchorError(f"{what} gives {show(value)}. {meaning}.")
        truths = np.array([*map(bool, self.values), False])  # PAD, as an index, picks the last entry
        mask: Bools = truths[self.codes]
        return mask


def outputs_of(program: Program, expr: Expr, tokens: Ints, positions: Ints | None, wanted: Bools) -> Outputs:
    """Run `expr` on padded rows of `program`'s tokens. `wanted` marks the positions whose outputs matter."""
    values: list[Value] = []
    codes = np.full(tokens.shape, PAD)
    failed = np.zeros(len(tokens), bool)
    for length, rows in by_length(tokens):
        if length == 0:
            failed[rows] = True
            continue
        result = evaluate(
            expr,
            program.vocabulary.tokens,
            tokens[rows, :length],
            causal=program.causal,
            positions=None if positions is None else positions[rows, :, :length],
        )
        failed[rows] = result.failed
        kept = wanted[rows, :length] & ~result.failed[:, None]
        occurring = np.flatnonzero(np.bincount(result.codes[kept]))
        renumbered = np.full(len(result.values), PAD)
        renumbered[occurring] = len(values) + np.arange(len(occurring))
        codes[rows, :length] = np.where(kept, renumbered[result.codes], PAD)
        values += [result.values[code] for code in occurring]
    return Outputs(values, codes, failed)


def tokens_of(program: Program, row: Ints) -> list[Value]:
    """One padded row of indices as tokens."""
    return [program.vocabulary.tokens[index] for index in row.tolist() if index != PAD]


def failure(
    what: str, program: Program, expr: Expr, tokens: Ints, positions: Ints | None, failed: Bools
) -> RaspAnchorError:
    """The error for the first input that `expr` fails on. It names the operation, its line and the cause."""
    row = int(failed.argmax())
    given = tokens_of(program, tokens[row])
    if not given:
        return RaspAnchorError(f"Input {row + 1} is empty. Give 1 to {program.max_len} tokens.")
    ids = None if positions is None else positions[row, :, : len(given)].tolist()
    culprit, error = _first_to_raise(expr, given, program.causal, ids)
    cause = f"{type(error).__name__}: {error}" if error else "an error"
    remedy = NONE_REMEDY if "None" in cause else "Fix it, or keep the sampler from drawing such inputs."
    return RaspAnchorError(
        f"{what} fails on the input {' '.join(map(show, given))}: {origins(expr)[id(culprit)]} raises "
        f"{cause.rstrip('.!')}. {remedy}"
    )


def _first_to_raise(
    root: Expr, tokens: Sequence[Value], causal: bool, positions: PositionIds | None
) -> tuple[Expr, Exception | None]:
    """The expression under `root` that raises although its operands do not, and what it raises."""

    def error_of(expr: Expr) -> Exception | None:
        runnable = rasp.SelectorWidth(expr) if isinstance(expr, rasp.Selector) else expr
        try:
            interpret(runnable, tokens, causal=causal, positions=positions)
        except Exception as error:
            return error
        return None

    culprit = root
    while failing := [child for child in operands(culprit) if error_of(child)]:
        culprit = failing[0]
    return culprit, error_of(culprit)
