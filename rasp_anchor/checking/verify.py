"""Checking a model against its program by running both."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rasp_anchor.checking.inputs import every_input, sampled_inputs
from rasp_anchor.checking.verification import Counterexample, Difference, Verification
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.interpreter import PositionIds, interpret
from rasp_anchor.language.origin import Expr, origins, walk
from rasp_anchor.language.values import (
    CATEGORICAL_TOLERANCE,
    NUMERICAL_TOLERANCE,
    Ints,
    Value,
    agree,
    as_objects,
    is_number,
    show,
)
from rasp_anchor.model import sites
from rasp_anchor.model.circuit import MERGED, UNREADABLE, Variable
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompt_data import sample_inputs
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task

InputBatch = tuple[Ints, Ints | None]  # equally long inputs as vocabulary indices, and their position IDs

_SAMPLES = 20_000
_APPROXIMATE_SAMPLES = 1000  # their numbers seldom repeat, so the reference calls Python for each
_SAMPLED_PAIRS = 50_000_000  # long inputs get fewer samples, since each costs length² query-key pairs
_TRANSCRIPTS = 50  # each is generated token by token
_FEW = 100_000  # up to this many inputs, all are run
_INTERPRETED_PAIRS = 100_000  # a batch's share for tracr's own interpreter, over all expressions


def verify(
    model: Model,
    expr: Expr,
    inputs: Iterable[Sequence[Value]] | None = None,
    positions: Sequence[PositionIds] | None = None,
    *,
    samples: int | None = None,
    seed: int = 0,
) -> Verification:
    """Run a model and its program on the same inputs, and say whether the model is right or refuses on each.

    Args:
        model: any model: compiled, edited, trained or made by tracr.
        expr: the program, as a tracr S-op.
        inputs: lists of tokens, of any lengths. By default it is every input if there are few, and else a
            sample that favours the rare values of the program's variables.
        positions: for each of `inputs`, its lists of position IDs, if the model takes assigned ones.
        samples: about how many inputs to draw when `inputs` is not given. The default is up to 20,000.
        seed: the seed of that draw.

    Returns:
        A `Verification`, with a short `counterexample` if the model differs.

    Examples:
        >>> previous = ra.shift(rasp.tokens)
        >>> model = ra.compile(previous, vocab="abc", max_len=4)
        >>> result = ra.verify(model, previous)
        >>> result.holds, result.inputs, result.exhaustive
        (True, 120, True)

    Note:
        Unless `exhaustive` is true, this is a test and no guarantee: `ra.prove` gives one. A trained model
        soon fails on inputs that its task never draws, so use `ra.counterexamples` for that.
    """
    if not isinstance(model, Model):
        raise RaspAnchorError(f"verify takes a model, then its expression, not a {type(model).__name__}.")
    if inputs is not None:
        return _Checker(model, expr).check(_given(model, list(inputs), positions), exhaustive=False)
    if positions is not None:
        raise RaspAnchorError("`positions` belong to `inputs`. Pass both or neither.")
    samples = _default_samples(model) if samples is None else samples
    if samples < 1 or seed < 0:
        raise RaspAnchorError("verify needs at least 1 sample, and a seed of at least 0.")
    tables = model.architecture.position_ids
    listed = _longest_listed(len(model.vocab), model.max_len, budget=max(_FEW, samples))
    rng = np.random.default_rng(seed)

    def token_batches() -> Iterator[Ints]:
        for length in range(1, listed + 1):
            yield every_input(len(model.vocab), length)
        if longer := range(listed + 1, model.max_len + 1):
            yield from sampled_inputs(expr, model.vocab, longer, samples, causal=model.causal, rng=rng)

    def with_ids(tokens: Ints) -> InputBatch:
        return tokens, _drawn_ids(tables, tokens, rng) if tables else None

    exhaustive = listed == model.max_len and not tables
    return _Checker(model, expr).check(map(with_ids, token_batches()), exhaustive)


def _longest_listed(vocab_size: int, max_len: int, budget: int) -> int:
    """The greatest length such that all inputs up to it number at most `budget`."""
    total = 0
    for length in range(1, max_len + 1):
        total += vocab_size**length
        if total > budget:
            return length - 1
    return max_len


def verify_program(
    model: Model, program: Program, *, samples: int | None = None, seed: int = 0
) -> Verification:
    """`verify`, and then on a task's own inputs, which blind sampling may never hit."""
    if model.causal != program.causal or model.architecture.position_ids != program.position_ids:
        raise RaspAnchorError(
            f"The model and {program.name} differ in `causal` or `position_ids`. Compile the model again."
        )
    general = verify(model, program.expr, samples=samples, seed=seed)
    if general.exhaustive or not general.holds:
        return general
    rng = np.random.default_rng(seed)
    count = max(1, (samples or _default_samples(model)) // 10)
    if isinstance(program, PromptTask):
        own = verify(model, program.expr, *sample_inputs(program, rng, min(count, _TRANSCRIPTS)))
    elif isinstance(program, Task):
        own = verify(model, program.expr, program.sampler(rng, count))
    else:
        return general
    refusals = Counter(general.refusals) + Counter(own.refusals)
    return replace(own, inputs=general.inputs + own.inputs, refusals=dict(refusals))


def _default_samples(model: Model) -> int:
    most = _SAMPLES if model.error_bound is None else _APPROXIMATE_SAMPLES
    return min(most, max(200, _SAMPLED_PAIRS // model.max_len**2))


def _given(
    model: Model, inputs: list[Sequence[Value]], positions: Sequence[PositionIds] | None
) -> list[InputBatch]:
    """The caller's inputs, in a batch for each length."""
    if not inputs:
        raise RaspAnchorError("There are no inputs to verify on. Give some, or leave `inputs` out.")
    bos = int(model.architecture.bos)
    batches: list[InputBatch] = []
    for length, rows in sorted(model.rows_by_length(inputs, positions).items()):
        assigned = None if positions is None else [positions[row] for row in rows]
        ids = model.encode_positions(assigned, length)  # checks them, and adds BOS
        if ids is not None:
            ids = ids[..., bos:] - bos
        tokens = model.vocabulary.indices([inputs[row] for row in rows])
        batches.append((tokens, ids))
    return batches


def _drawn_ids(tables: tuple[int, ...], tokens: Ints, rng: np.random.Generator) -> Ints:
    """IDs that count up, or that wander in a narrow range so that some coincide."""
    count, length = tokens.shape
    sizes = np.array(tables)[:, None]
    wandering = rng.integers(length, size=(count, len(tables), length))
    counts_up = rng.random((count, 1, 1)) < 0.5
    steps = np.where(counts_up, np.arange(length), wandering)
    starts = rng.integers(sizes, size=(count, len(tables), 1))
    return np.asarray((starts + steps) % sizes)


class _Checker:
    """Compares one model with one program, and turns the first difference into a short counterexample."""

    def __init__(self, model: Model, expr: Expr) -> None:
        self.model = model
        self.expr = expr
        self.nodes = list(walk(expr))
        self.tokens = as_objects(model.vocab)

    def check(self, batches: Iterable[InputBatch], exhaustive: bool) -> Verification:
        count = 0
        refusals: Counter[str] = Counter()
        for tokens, ids in batches:
            fault, reasons = self._first_fault(tokens, ids)
            count += len(tokens)
            refusals.update(reasons)
            if fault:
                example = self._explain(self._shrink(fault))
                return Verification(
                    holds=False,
                    inputs=count,
                    exhaustive=False,
                    refusals=dict(refusals),
                    counterexample=example,
                )
        bound = self.model.error_bound
        return Verification(
            holds=True, inputs=count, exhaustive=exhaustive, refusals=dict(refusals), error_bound=bound
        )

    def _first_fault(self, tokens: Ints, ids: Ints | None) -> tuple[InputBatch | None, list[str]]:
        """The first input on which the model is wrong, as a batch of one, or else why some are refused.

        The batched evaluator gives the reference. The interpreter judges a sample, and every suspect.
        """
        inputs = self.tokens[tokens].tolist()
        assigned = None if ids is None else ids.tolist()
        evaluation = evaluate(self.expr, self.model.vocab, tokens, causal=self.model.causal, positions=ids)
        outputs, refusals = self._attempt(inputs, assigned)
        pairs_in_an_input = len(self.nodes) * max(tokens.shape[1], 8) ** 2
        stride = max(1, len(inputs) * pairs_in_an_input // _INTERPRETED_PAIRS)
        for row, (output, reference) in enumerate(zip(outputs, evaluation.tolist(), strict=True)):
            if row in refusals:
                continue
            is_sampled = row % stride == 0
            if not is_sampled and self._same(output, reference):
                continue
            results = self._interpret(inputs[row], assigned and assigned[row])
            if results is None or not self._same(output, list(results[id(self.expr)])):
                its_ids = None if ids is None else ids[row : row + 1]
                return (tokens[row : row + 1], its_ids), []
        return None, list(refusals.values())

    def _attempt(
        self, inputs: list[list[Value]], assigned: list[PositionIds] | None
    ) -> tuple[Sequence[list[Value] | None], dict[int, str]]:
        """`Model.attempt`, with None for the first output that is not finite and for all after it."""
        try:
            return self.model.attempt(inputs, assigned)
        except RaspAnchorError:  # some output is not finite: halve the batch to find which
            if len(inputs) == 1:
                return [None], {}
        half = len(inputs) // 2
        first, refusals = self._attempt(inputs[:half], assigned and assigned[:half])
        if None in first:
            return [*first, *[None] * (len(inputs) - half)], refusals
        second, more = self._attempt(inputs[half:], assigned and assigned[half:])
        return [*first, *second], refusals | {half + row: reason for row, reason in more.items()}

    def _interpret(self, tokens: list[Value], ids: PositionIds | None) -> dict[int, Value] | None:
        try:
            return interpret(self.expr, tokens, causal=self.model.causal, positions=ids)
        except Exception:  # whatever the program's own functions raise
            return None

    def _same(self, output: list[Value] | None, reference: list[Value] | None) -> bool:
        if output is None or reference is None:
            return False
        with suppress(ValueError):  # arrays cannot be compared so
            if output == reference:
                return True
        numerical = self.model.readout.numerical
        return all(self._close(a, b, numerical) for a, b in zip(output, reference, strict=True))

    def _close(self, found: Value, expected: Value, numerical: bool) -> bool:
        if agree(found, expected, NUMERICAL_TOLERANCE if numerical else CATEGORICAL_TOLERANCE):
            return True
        bound = self.model.error_bound
        if bound is None or not (is_number(found) and is_number(expected)):
            return False
        return bool(abs(found - expected) <= bound)

    def _shrink(self, fault: InputBatch) -> InputBatch:
        """Drop runs of tokens, long runs first, for as long as the fault stays."""
        tokens, ids = fault
        run = tokens.shape[1] // 2
        while run:
            length = tokens.shape[1]
            starts = sorted({*range(0, length - run, run), length - run})
            kept = np.array([np.delete(np.arange(length), slice(start, start + run)) for start in starts])
            kept_ids = None if ids is None else ids[0][:, kept].swapaxes(0, 1)
            shorter, _ = self._first_fault(tokens[0, kept], kept_ids)
            if shorter:
                tokens, ids = shorter
                run = min(run, (length - run) // 2)
            else:
                run //= 2
        return tokens, ids

    def _explain(self, fault: InputBatch) -> Counterexample:
        batch_tokens, batch_ids = fault
        tokens = self.tokens[batch_tokens[0]].tolist()
        ids = None if batch_ids is None else batch_ids[0].tolist()
        results = self._interpret(tokens, ids)
        [found], _ = self._attempt([tokens], ids and [ids])
        if results is None:
            return Counterexample(tokens, None, found, ids)
        difference = self._first_difference(tokens, ids, results)
        return Counterexample(tokens, list(results[id(self.expr)]), found, ids, difference)

    def _first_difference(
        self, tokens: list[Value], ids: PositionIds | None, results: dict[int, Value]
    ) -> Difference | None:
        """Read each labelled variable where it is written, earliest first, and compare with the program."""
        with np.errstate(all="ignore"):
            stages = self.model.unchecked_stages(tokens, ids)
        by_name = {origin.name: (origin, results[key]) for key, origin in origins(self.expr).items()}
        variables = self.model.circuit.variables if self.model.circuit else ()
        for variable in sorted(variables, key=lambda variable: variable.written):
            residual = stages.get(sites.residual(variable.written).name)
            if variable.name not in by_name:  # a helper of the compiler's, or another program's variable
                continue
            if residual is None or max(variable.columns, default=0) >= residual.shape[1]:
                continue  # the weights were edited, and the label no longer fits them
            origin, values = by_name[variable.name]
            held = variable.read(residual[1:])
            for position, (found, expected) in enumerate(zip(held, values, strict=True)):
                if not self._may_hold(variable, found, expected):
                    return Difference(origin, position, expected, found)
        return None

    def _may_hold(self, variable: Variable, found: Value, expected: Value) -> bool:
        if not variable.values:  # a column of numbers cannot show None
            return not is_number(expected) or self._close(found, expected, numerical=True)
        stands_for_several = found.endswith(MERGED)
        is_tracrs_none = found == UNREADABLE and expected is None  # tracr holds None as all zeros
        if found == show(expected) or stands_for_several or is_tracrs_none:
            return True
        return self._close(_literal(found), expected, numerical=False)


def _literal(label: str) -> Value:
    try:
        return ast.literal_eval(label)
    except (ValueError, SyntaxError):
        return label
