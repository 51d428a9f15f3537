"""The forms in which a site may hold a program's variables. Each featuriser reads them back from it.

A featuriser is fitted on one sample and reads another. The reading test, and its control, are the same for
all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from rasp_anchor.analysis.causal.codes import PLACE, TOKEN, Code, Factors, Readings, guess
from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.needs import stand_ins
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables
from rasp_anchor.language.values import Bools, Floats, Ints, is_number

Form = Literal["codes", "a number", "a histogram", "merged", "a learned subspace"]
_RIDGE = 1e-6  # of the activations' variance. A compiled model has no noise of its own
_CELLS_A_VALUE = 4  # on average, for a merged variable's codes to be fitted
_MOST_BINS = 256
_SWEEPS = 6


@dataclass(frozen=True, eq=False)
class Fitting:
    """What a featuriser is fitted to: some variables, and a site's activations where they matter."""

    hypothesis: Hypothesis
    variables: Variables
    cells: Bools  # of the hypothesis's sample
    sample: Factors  # in those cells
    activations: Floats
    code_of: Callable[[Variables], Code]  # for those variables, or some of them
    activations_for: Callable[[Code], Floats]  # those that it was fitted to


class Featuriser(ABC):
    form: ClassVar[Form]
    reads_together: ClassVar[bool] = False  # whether only the variables' joint effect can be right

    def __init__(self, fitting: Fitting) -> None:
        self._fitting = fitting

    @abstractmethod
    def read(self, activations: Floats, context: Factors) -> Readings:
        """The values of the variables that can have this form. `context` has each cell's token and place."""


class Codes(Featuriser):
    """A vector for each value, which may depend on the token and the position. See `codes.py`."""

    form = "codes"

    def read(self, activations: Floats, context: Factors) -> Readings:
        variables = self._fitting.variables
        start: dict[ProgramVariable, Ints] = {}
        for variable in variables:
            first_guess = {variable: guess(self._fitting.code_of(variables).regression, variable, context)}
            # Variables that go together, such as two counts, would keep each other at a wrong first guess.
            start |= (
                self._read((variable,), activations, context, first_guess)
                if len(variables) > 1
                else first_guess
            )
        return self._read(variables, activations, context, start)

    def _read(
        self, variables: Variables, activations: Floats, context: Factors, start: Readings
    ) -> dict[ProgramVariable, Ints]:
        code = self._fitting.code_of(variables)
        return code.reader(self._fitting.activations_for(code)).read(activations, context, start)


class Number(Featuriser):
    """A direction, along which the site moves in step with a number. It needs no value to be seen twice."""

    form = "a number"

    def read(self, activations: Floats, context: Factors) -> Readings:
        fitting = self._fitting
        readings = {}
        for variable in fitting.variables:
            occurring, which = np.unique(fitting.sample[variable], return_inverse=True)
            values = [fitting.hypothesis.values_of(variable)[code] for code in occurring]
            if variable.copies or not all(map(is_number, values)):
                continue
            numbers = np.array(values, float)
            # Attention averages, so a head holds a count as a share of the positions that it sees.
            is_a_share = variable.role == "count" and fitting.hypothesis.program.causal
            scale, new_scale = ((each[PLACE] + 1.0) ** is_a_share for each in (fitting.sample, context))
            estimates = _decoded(fitting, (numbers[which] / scale)[:, None], activations, context)
            readings[variable] = occurring[abs(estimates * new_scale[:, None] - numbers).argmin(axis=1)]
        return readings


class Histogram(Featuriser):
    """The share of each value among the positions in view. The variable is the commonest of them."""

    form = "a histogram"

    def read(self, activations: Floats, context: Factors) -> Readings:
        fitting = self._fitting
        hypothesis = fitting.hypothesis
        readings = {}
        for variable in filter(lambda each: each.copies, fitting.variables):
            bins = np.unique(fitting.sample[variable])
            if len(bins) > _MOST_BINS:
                continue
            moved = hypothesis.renumbered(variable.reads[0], hypothesis.on_sample, variable)
            is_in_bin = moved[..., None] == bins
            counts = (
                is_in_bin.cumsum(axis=1)
                if hypothesis.program.causal
                else is_in_bin.sum(axis=1, keepdims=True)
            )
            in_cells = np.broadcast_to(counts, is_in_bin.shape)[fitting.cells]
            shares = in_cells / np.maximum(in_cells.sum(axis=1, keepdims=True), 1)
            readings[variable] = bins[_decoded(fitting, shares, activations, context).argmax(axis=1)]
        return readings


class Merged(Featuriser):
    """One code for each combination of several variables' values, as far as later steps tell them apart.

    A head that keeps only the sum of two numbers gives (1, 2) and (2, 1) the same code. Either reading is
    then right, as long as the program answers the same with it.
    """

    form = "merged"
    reads_together = True

    def read(self, activations: Floats, context: Factors) -> Readings:
        fitting = self._fitting
        if len(fitting.variables) < 2:
            return {}
        values = np.column_stack(
            [stand_ins(fitting.hypothesis, each)[fitting.sample[each]] for each in fitting.variables]
        )
        combinations, which = np.unique(values, axis=0, return_inverse=True)
        if len(combinations) * _CELLS_A_VALUE > len(values):
            return {}
        nearest = _nearest_class(fitting, which.ravel(), activations, context)
        return dict(zip(fitting.variables, combinations[nearest].T, strict=True))


class Subspace(Featuriser):
    """Codes within a subspace, which `subspace.py` learns. All else at the site is left out."""

    form = "a learned subspace"

    def __init__(self, fitting: Fitting, basis: Floats) -> None:
        super().__init__(fitting)
        self._basis = basis

    def read(self, activations: Floats, context: Factors) -> Readings:
        fitting = self._fitting
        regression = fitting.code_of(fitting.variables).regression
        projected = fitting.activations @ self._basis
        start = {variable: guess(regression, variable, context) for variable in fitting.variables}
        return regression.fit(projected).reader(projected).read(activations @ self._basis, context, start)


FEATURISERS: tuple[type[Featuriser], ...] = (Codes, Number, Histogram, Merged)  # the plainest first


def _decoded(fitting: Fitting, features: Floats, activations: Floats, context: Factors) -> Floats:
    """The features of new cells, by least squares on the activations and the token."""
    tokens = np.unique(fitting.sample[TOKEN])[:_MOST_BINS]

    def design(own: Floats, cells: Factors) -> Floats:
        return np.hstack([own, cells[TOKEN][:, None] == tokens, np.ones((len(own), 1))], dtype=float)

    known = design(fitting.activations, fitting.sample)
    normal = known.T @ known
    ridge = _RIDGE * np.diag(normal.diagonal() + normal.diagonal().mean())
    return np.asarray(design(activations, context) @ np.linalg.solve(normal + ridge, known.T @ features))


def _nearest_class(fitting: Fitting, classes: Ints, activations: Floats, context: Factors) -> Ints:
    """The likeliest class, if an activation is a vector for its class, token and place, plus noise.

    A head weighs what it merges differently at each place, so each class has a further vector for each place.
    """
    tokens, token_of = np.unique(fitting.sample[TOKEN], return_inverse=True)
    places, place_of = np.unique(fitting.sample[PLACE], return_inverse=True)
    count = classes.max() + 1
    factors = [classes, token_of, place_of, place_of * count + classes]
    sizes = [count, len(tokens), len(places), len(places) * count]
    errors = fitting.activations.astype(float)
    vectors = [np.zeros((size, errors.shape[1])) for size in sizes]
    for _ in range(_SWEEPS):  # each factor in turn takes the mean of what the others leave
        for which, own, shrinkage in zip(factors, vectors, (0, 0, 0, _CELLS_A_VALUE), strict=True):
            step = np.zeros_like(own)
            np.add.at(step, which, errors)
            step /= np.bincount(which, minlength=len(own))[:, None] + shrinkage
            own += step
            errors -= step[which]

    def found(seen: Ints, factor: str) -> tuple[Ints, Bools]:
        where = seen.searchsorted(context[factor]).clip(max=len(seen) - 1)
        return where, seen[where] == context[factor]

    by_class, by_token, by_place, by_both = vectors
    (token, has_token), (place, has_place) = found(tokens, TOKEN), found(places, PLACE)
    rest = activations - by_token[token] * has_token[:, None] - by_place[place] * has_place[:, None]
    noise, directions = np.linalg.eigh(errors.T @ errors / len(errors))
    whitening = directions / np.sqrt(noise.clip(0) + _RIDGE * fitting.activations.var(axis=0).mean() + 1e-30)
    scores = np.tile(np.log(np.bincount(classes)), (len(rest), 1))
    for number, further in enumerate(by_both.reshape(len(places), count, -1)):
        codes = (by_class + further) @ whitening
        scores[place == number] += rest[place == number] @ whitening @ codes.T - (codes**2).sum(axis=1) / 2
    return np.asarray(scores.argmax(axis=1))
