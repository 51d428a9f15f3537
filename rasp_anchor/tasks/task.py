"""`Task`: a program that can also be learned."""

import ast
import inspect
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.tables import Calls
from rasp_anchor.language.values import Interner, Value
from rasp_anchor.model.candidates import checked_collection
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import CandidateRule, Readout
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.samplers import Sampler

_READOUTS = ("top", "set", "any")
_NEGLIGIBLE_CHANCE = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Program):
    """A program that can also be learned: a sampler draws its inputs, and its outputs are their labels.

    It takes the arguments of `ra.Program`, and these.

    Args:
        sampler: `sampler(rng, n)` draws n inputs, as lists of tokens or an array. See `ra.planted`.
        splits: Ways to hold out test inputs, by name. Each is true at the last position of a test input.
            The first is the default; without any, one input in eight is held out.
        rivals: Other algorithms for the same labels, by name, for `ra.compare` to test.
        recipes: `ra.Recipe`s that suit the task, by name. The first is the default.
        outcomes: For random labels, pairs of a probability and an S-op. `expr` then gives the likeliest.
        every_position: Train on the output at every position. The test is still the last one.
        scored: An S-op that is true where the output is a label. The loss and the accuracy cover all those
            positions. By default, only the last position is scored.
        readout: How a network answers. With "top", the label is the output of its top logit. The other two
            take labels that are frozensets: with "set", the label is all outputs whose logit is above 0, and
            with "any", the top logit may be that of any member.
        candidates: The only outputs that an answer is chosen among, as in `Model.with_readout`.

    A split or a rival is an S-op, a `Program`, or a function of keyword arguments that returns either.

    Examples:
        The label is the token after the 3:

        >>> task = ra.Task(
        ...     expr=ra.broadcast(rasp.tokens, where=ra.shift(rasp.tokens == 3)).named("key"),
        ...     vocab=range(3, 10),
        ...     max_len=5,
        ...     causal=True,
        ...     sampler=ra.planted([3, range(4, 10)], fillers=range(4, 10), length=5),
        ... )
        >>> task.compile().run([5, 3, 8, 4, 6])[-1]
        8

    Note:
        The sampler must take all its randomness from `rng`, or runs cannot be repeated. Give `.named()` to
        each variable that `ra.compare` should look for and report.
    """

    sampler: Sampler
    splits: Mapping[str, Expr] = field(default_factory=dict)
    rivals: Mapping[str, Expr] = field(default_factory=dict)
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    outcomes: Sequence[tuple[float, Expr]] = ()
    every_position: bool = False
    scored: Expr | None = None
    readout: str = "top"
    candidates: Collection[Value] | CandidateRule | None = None

    def __post_init__(self) -> None:
        _check_sampler(self.sampler)
        for name, kind in (("splits", "split"), ("rivals", "rival")):
            given = getattr(self, name)
            if not isinstance(given, Expressions):
                object.__setattr__(self, name, Expressions(kind, _by_name(name, given)))
        for name, recipe in _by_name("recipes", self.recipes).items():
            if not isinstance(recipe, Recipe):
                raise RaspAnchorError(f"Recipe {name!r} is a {type(recipe).__name__}. Use ra.Recipe(...).")
        _check_outcomes(self.outcomes)
        _check_scored(self.scored, self.every_position)
        if self.readout not in _READOUTS:
            raise unknown("readout", str(self.readout), _READOUTS)
        if self.candidates is not None and not callable(self.candidates):
            checked_collection(self.candidates)

    def compile(
        self, *, layout: str | None = None, backend: str = "native", limits: Limits | None = None
    ) -> Model:
        """As for a `Program`. If random outcomes are maps of `expr`, a readable model gives their chances."""
        model = super().compile(layout=layout, backend=backend, limits=limits)
        is_readable = (layout or self.layout) == "readable" and backend == "native"
        has_one_hot_logits = is_readable and not model.readout.numerical
        if self.outcomes and has_one_hot_logits:
            return _with_chances(model, self.expr, self.outcomes)
        return model


def _with_chances(model: Model, likeliest: Expr, outcomes: Sequence[tuple[float, Expr]]) -> Model:
    """The model with an unembedding whose softmax is the outcomes' distribution, where that is possible."""
    answers = model.readout.values
    labels = Interner()
    rows = labels.codes(answers)
    columns = []  # for each outcome, the label that it makes of each answer
    for _, expr in outcomes:
        if expr is likeliest:
            columns.append(rows)
        elif isinstance(expr, rasp.Map) and expr.inner is likeliest:
            calls = Calls(expr.f)
            codes = calls.codes(answers)
            mapped = labels.codes(calls.results.values)[codes]
            columns.append(np.where(codes < 0, rows, mapped))  # where the map raises, the answer stays
        else:
            return model

    chances = np.zeros((len(answers), len(labels.values)))
    for (chance, _), column in zip(outcomes, columns, strict=True):
        chances[rows, column] += chance
    # The compiled logits are one-hot, so they pick a row. Impossible labels keep a logit of 0.
    table = np.log(np.maximum(chances / _NEGLIGIBLE_CHANCE, 1)).astype(np.float32)
    weights = model.weights
    weights |= {name: weights[name] @ table for name in ("W_U", "b_U") if name in weights}
    return Model(weights, model.architecture, model.vocabulary, Readout(tuple(labels.values)), model.circuit)


class Expressions(Mapping[str, Expr]):
    """S-ops by name. One that a function makes also answers to `name:parameter=value,...`."""

    def __init__(self, kind: str, sources: Mapping[str, Any]) -> None:
        self._kind = kind
        self._sources = dict(sources)
        self._made = {}
        for name, source in sources.items():
            if not _is_maker(source):
                self._made[name] = self._expression(name, source)

    def __getitem__(self, rule: str) -> Expr:
        if rule not in self._made:
            self._made[rule] = self._make(rule)
        return self._made[rule]

    def _make(self, rule: str) -> Expr:
        name = rule if rule in self._sources else rule.partition(":")[0]
        maker = self._sources[name]
        if not _is_maker(maker):
            raise RaspAnchorError(f"The {self._kind} {name!r} has no parameters. Give its name alone.")
        try:
            made = maker(**_keywords(rule.removeprefix(name).removeprefix(":")))
        except (SyntaxError, ValueError, TypeError, AttributeError) as error:
            raise RaspAnchorError(
                f"Cannot make the {self._kind} {rule!r} ({error}). Write {name}:NAME=VALUE,NAME=VALUE."
            ) from error
        return self._expression(name, made)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def _expression(self, name: str, source: Any) -> Expr:
        expr = source.expr if isinstance(source, Program) else source
        if not isinstance(expr, rasp.SOp):
            raise RaspAnchorError(
                f"The {self._kind} {name!r} is a {type(expr).__name__}. "
                "Give a RASP expression, such as `key % 5 == 0`, or a program."
            )
        return expr


def _keywords(text: str) -> dict[str, Any]:
    """`a=1,b=(2,3)` as a dict. It is parsed as a call, and never run."""
    call: Any = ast.parse(f"f({text})", mode="eval").body
    if call.args:
        raise ValueError("a value has no name")
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}


def _is_maker(source: Any) -> bool:
    return callable(source) and not isinstance(source, rasp.RASPExpr)


def _by_name(label: str, given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise RaspAnchorError(f'`{label}` must be a dict by name: {label}={{"my-name": ...}}.')
    return given


def _check_sampler(sampler: Any) -> None:
    try:
        inspect.signature(sampler).bind("rng", "n")
    except TypeError as error:
        raise RaspAnchorError(
            "`sampler` must be a function of a NumPy generator and a count that returns that many inputs: "
            "sampler=lambda rng, n: rng.integers(0, 10, size=(n, 9)), or sampler=ra.planted(...)."
        ) from error


def _check_scored(scored: Any, every_position: bool) -> None:
    if scored is None:
        return
    if not isinstance(scored, rasp.SOp):
        raise RaspAnchorError(
            f"`scored` is a {type(scored).__name__}. Give a RASP expression that is true where the output "
            "is a label, such as scored=rasp.indices >= 4."
        )
    if every_position:
        raise RaspAnchorError("`scored` and `every_position` both say which outputs are labels. Keep one.")


def _check_outcomes(outcomes: Any) -> None:
    try:
        valid = all(chance > 0 and isinstance(expr, rasp.SOp) for chance, expr in outcomes)
    except (TypeError, ValueError):
        valid = False
    if valid and outcomes:
        valid = math.isclose(sum(chance for chance, _ in outcomes), 1)
    if not valid:
        raise RaspAnchorError(
            "`outcomes` must pair probabilities, positive and adding up to 1, with RASP expressions: "
            "outcomes=[(0.8, key), (0.2, key + 1)]."
        )
