"""`Task`: a program that can also be learned."""

import ast
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.tables import Calls
from rasp_anchor.language.values import Interner
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.samplers import Sampler

_NEGLIGIBLE_CHANCE = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Program):
    """The label of an input is the program's output at its last position.

    A split or a rival is an S-op, a `Program`, or a function of keyword arguments that returns either.
    With random `outcomes`, `expr` gives the likeliest label.
    """

    sampler: Sampler  # sampler(rng, n) draws n inputs
    splits: Mapping[str, Expr] = field(default_factory=dict)  # true at the last position of test inputs
    rivals: Mapping[str, Expr] = field(default_factory=dict)  # other algorithms for the same labels
    recipes: Mapping[str, Recipe] = field(default_factory=dict)  # the first is the default
    outcomes: Sequence[tuple[float, Expr]] = ()  # random labels: (probability, program) for each
    every_position: bool = False  # train on the output at every position; the test is still the last one
    scored: Expr | None = None  # true where the output is a label

    def __post_init__(self) -> None:
        _check_sampler(self.sampler)
        for name, kind in (("splits", "split"), ("rivals", "rival")):
            if not isinstance(getattr(self, name), Expressions):
                object.__setattr__(self, name, Expressions(kind, _by_name(name, getattr(self, name))))
        for name, recipe in _by_name("recipes", self.recipes).items():
            if not isinstance(recipe, Recipe):
                raise RaspAnchorError(f"Recipe {name!r} is a {type(recipe).__name__}. Use ra.Recipe(...).")
        _check_outcomes(self.outcomes)
        _check_scored(self.scored, self.every_position)

    def compile(
        self, *, layout: str | None = None, backend: str = "native", limits: Limits | None = None
    ) -> Model:
        """If random outcomes are maps of `expr`, the readable model's softmax is their distribution."""
        model = super().compile(layout=layout, backend=backend, limits=limits)
        is_one_hot = (layout or self.layout, backend) == (
            "readable",
            "native",
        ) and not model.readout.numerical
        return _with_chances(model, self.expr, self.outcomes) if self.outcomes and is_one_hot else model


def _with_chances(model: Model, likeliest: Expr, outcomes: Sequence[tuple[float, Expr]]) -> Model:
    given, labels, columns = model.readout.values, Interner(), []
    rows = labels.codes(given)
    for _, expr in outcomes:
        is_map = isinstance(expr, rasp.Map) and expr.inner is likeliest
        if not is_map and expr is not likeliest:
            return model
        calls = Calls(expr.f if is_map else lambda value: value)
        codes = calls.codes(given)
        columns.append(np.where(codes < 0, rows, labels.codes(calls.results.values)[codes]))
    chances = np.zeros((len(given), len(labels.values)))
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
        self._kind, self._sources = kind, dict(sources)
        self._made = {
            name: self._expression(name, source) for name, source in sources.items() if not _is_maker(source)
        }

    def __getitem__(self, rule: str) -> Expr:
        if rule not in self._made:
            name, _, arguments = (rule, "", "") if rule in self._sources else rule.partition(":")
            maker = self._sources[name]
            if not _is_maker(maker):
                raise RaspAnchorError(f"The {self._kind} {name!r} has no parameters. Give its name alone.")
            try:
                call: Any = ast.parse(f"f({arguments})", mode="eval").body
                parameters = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
                if call.args:
                    raise ValueError("a value has no name")
                made = maker(**parameters)
            except (SyntaxError, ValueError, TypeError, AttributeError) as error:
                raise RaspAnchorError(
                    f"Cannot make the {self._kind} {rule!r} ({error}). Write {name}:NAME=VALUE,NAME=VALUE."
                ) from error
            self._made[rule] = self._expression(name, made)
        return self._made[rule]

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
    if not valid or (outcomes and not math.isclose(sum(chance for chance, _ in outcomes), 1)):
        raise RaspAnchorError(
            "`outcomes` must pair probabilities, positive and adding up to 1, with RASP expressions: "
            "outcomes=[(0.8, key), (0.2, key + 1)]."
        )
