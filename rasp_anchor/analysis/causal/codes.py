"""How a site encodes some variables, fitted by regression on the variables, the token and the position.

    activation = sum of one vector for each of: the token, the position, each variable's value,
                 and each combination of these that the sample has often enough

The sum is the *code* of those values. A variable is read as the value with the nearest code, and changed by
adding the new code less the old one. The combinations let a code depend on the token and the position, so
that a count of "(" can be read from a head that counts ")".
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasp_anchor.analysis.causal.dependence import combined, places_of
from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables
from rasp_anchor.language.values import Bools, Floats, Ints, is_number
from rasp_anchor.tasks.examples import Examples

Factor = ProgramVariable | str  # a variable, TOKEN or PLACE
Factors = Mapping[Factor, Ints]  # each one's value in some cells. A cell is one position of one input
Readings = Mapping[ProgramVariable, Ints]
TOKEN, PLACE = "token", "place"

_RIDGE = 1e-6
_CELLS_A_COMBINATION = 6  # on average, or that kind of combination is left out
_SHRINKAGE = 2  # a combination seen this often gets half of its mean in a sweep
_SWEEPS = 3
_MOST_CODED_MEANS = 64  # a mean with more values than this is coded along one direction
_NOISE_FLOOR = 1e-7  # of the variance: a compiled model has no noise of its own


def factors_at(
    examples: Examples, values: Mapping[ProgramVariable, Ints], cells: Bools
) -> dict[Factor, Ints]:
    factors: dict[Factor, Ints] = {TOKEN: examples.tokens[cells], PLACE: places_of(examples)[cells]}
    return factors | {variable: codes[cells] for variable, codes in values.items()}


@dataclass(frozen=True, eq=False)
class _Term:
    """One kind of vector in the sum: there is one for each combination of these factors' values."""

    factors: tuple[Factor, ...]
    seen: Ints  # the combinations in the sample, in order
    numbers: Floats | None = None  # if given, there is one vector, scaled by the factor's value

    @classmethod
    def of(cls, factors: tuple[Factor, ...], sample: Factors) -> "_Term":
        return cls(factors, np.unique(combined([sample[factor] for factor in factors])))

    def matrix(self, cells: Factors) -> Any:
        """Sparse, [cells, vectors]. A combination that the sample lacks has an empty row."""
        from scipy import sparse

        if self.numbers is not None:
            return sparse.csr_array(self.numbers[cells[self.factors[0]], None])
        combinations = combined([cells[factor] for factor in self.factors])
        columns = np.minimum(self.seen.searchsorted(combinations), len(self.seen) - 1)
        is_seen = self.seen[columns] == combinations
        row_starts = np.arange(len(columns) + 1)
        return sparse.csr_array((is_seen.astype(float), columns, row_starts), (len(columns), len(self.seen)))


class Regression:
    """All of the fit that no model affects: the cells of the sample, and the terms."""

    def __init__(self, hypothesis: Hypothesis, variables: Variables, cells: Bools) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        self.hypothesis = hypothesis
        self.cells = cells
        run = hypothesis.on_sample
        self.sample = factors_at(run.examples, {v: run.values[v] for v in variables}, cells)
        self._linear = [v for v in variables if _is_fine_grained(hypothesis, v, self.sample[v])]
        coded = [variable for variable in variables if variable not in self._linear]

        singles: list[Factor] = [TOKEN, PLACE, *coded]
        self._main = [_Term.of((factor,), self.sample) for factor in singles]
        contexts = [(PLACE,), (TOKEN,), (TOKEN, PLACE)]
        if any(map(hypothesis.is_unfinished, variables)):
            contexts = [(PLACE,)]
        candidates: list[tuple[Factor, ...]] = [(TOKEN, PLACE)]
        candidates += [(variable, *context) for variable in coded for context in contexts]
        terms = (_Term.of(factors, self.sample) for factors in candidates)
        self._combinations = [term for term in terms if len(term.seen) * _CELLS_A_COMBINATION <= cells.sum()]

        main_terms = self.terms[: -len(self._combinations) or None]
        blocks = [term.matrix(self.sample) for term in main_terms]
        self._splits = np.cumsum([block.shape[1] for block in blocks])[:-1]
        self._design = sparse.hstack(blocks, format="csr")
        normal = self._design.T @ self._design + _RIDGE * sparse.eye_array(self._design.shape[1])
        self._solver = splu(normal.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
        self._members = [term.matrix(self.sample) for term in self._combinations]

    @property
    def terms(self) -> list[_Term]:
        """Made afresh, as the hypothesis meets new numbers while it runs."""
        linear = [_Term((v,), np.empty(0, int), _numbers(self.hypothesis, v)) for v in self._linear]
        return [*self._main, *linear, *self._combinations]

    def is_linear(self, variable: ProgramVariable) -> bool:
        return variable in self._linear

    def fit(self, activations: Floats) -> "Code":
        """`activations` is [cells, width]. Single factors are solved for, and combinations mend the rest."""
        mean = activations.mean(axis=0, dtype=np.float64)
        errors = activations - mean
        variance = float((errors**2).mean())
        solution = self._solver.solve(self._design.T @ errors)
        errors -= self._design @ solution
        mends = [np.zeros((members.shape[1], len(mean))) for members in self._members]
        for _ in range(_SWEEPS):
            for members, mend in zip(self._members, mends, strict=True):
                step = (members.T @ errors) / (members.sum(axis=0)[:, None] + _SHRINKAGE)
                mend += step
                errors -= members @ step
        return Code(self, mean, [*np.split(solution, self._splits), *mends], variance)


@dataclass(frozen=True, eq=False)
class Code:
    regression: Regression
    mean: Floats
    vectors: Sequence[Floats]  # for each term, [vectors, width]
    variance: float  # of the activations

    def __call__(self, cells: Factors) -> Floats:
        """[cells, width]: the activation that these values would have."""
        total: Floats = self.mean + self._sum(cells, zip(self.regression.terms, self.vectors, strict=True))
        return total

    def reader(self, activations: Floats) -> "CodeReader":
        """`activations` are those that the code was fitted to."""
        errors = activations - self(self.regression.sample)
        floor = _NOISE_FLOOR * self.variance + 1e-30
        noise, directions = np.linalg.eigh(errors.T @ errors / len(errors))
        return CodeReader(self, directions / np.sqrt(np.maximum(noise, 0) + floor))

    def part_of(self, variable: ProgramVariable, cells: Factors) -> Floats:
        """The terms of the code that `variable` is in."""
        pairs = zip(self.regression.terms, self.vectors, strict=True)
        return self._sum(cells, ((term, vectors) for term, vectors in pairs if variable in term.factors))

    @staticmethod
    def _sum(cells: Factors, terms: Iterable[tuple[_Term, Floats]]) -> Floats:
        total: Any = sum(term.matrix(cells) @ vectors for term, vectors in terms)
        return np.asarray(total)


@dataclass(frozen=True, eq=False)
class CodeReader:
    """Reads the likeliest value, taking what the code leaves unexplained to be Gaussian noise."""

    code: Code
    whitening: Floats

    def read(self, activations: Floats, context: Factors, start: Readings) -> dict[ProgramVariable, Ints]:
        """Each variable in each cell. `context` holds the tokens and places, and `start` a first reading.

        Variables that share a site are read in turn, each with the others' present readings taken out.
        """
        values = dict(start)
        for _ in range(1 if len(values) == 1 else _SWEEPS):
            for variable in values:
                cells = dict(context)
                cells.update(values.items())
                own_part = activations - self.code(cells) + self.code.part_of(variable, cells)
                values[variable] = self._nearest(variable, own_part @ self.whitening, context)
        return values

    def _nearest(self, variable: ProgramVariable, whitened: Floats, context: Factors) -> Ints:
        regression = self.code.regression
        candidates = _candidates(regression, variable)
        varies_with = {f for term in regression.terms if variable in term.factors for f in term.factors}
        shared = [context[factor] for factor in (TOKEN, PLACE) if factor in varies_with]
        situations = combined(shared) if shared else np.zeros(len(whitened), int)
        _, examples_of, situation = np.unique(situations, return_index=True, return_inverse=True)

        cells = {factor: values[examples_of].repeat(len(candidates)) for factor, values in context.items()}
        cells[variable] = np.tile(candidates, len(examples_of))
        codes = self.code.part_of(variable, cells) @ self.whitening
        scores = _log_priors(regression, variable, context)
        for number, options in enumerate(codes.reshape(len(examples_of), len(candidates), -1)):
            rows = situation == number
            scores[rows] += whitened[rows] @ options.T - (options**2).sum(axis=1) / 2
        return np.asarray(candidates[scores.argmax(axis=1)])


def guess(regression: Regression, variable: ProgramVariable, context: Factors) -> Ints:
    """The control for reading: the likeliest value given only the token and the position."""
    likeliest = _log_priors(regression, variable, context).argmax(axis=1)
    return np.asarray(_candidates(regression, variable)[likeliest])


def _candidates(regression: Regression, variable: ProgramVariable) -> Ints:
    if regression.is_linear(variable):
        return np.arange(len(regression.hypothesis.values_of(variable)))
    return np.unique(regression.sample[variable])


def _log_priors(regression: Regression, variable: ProgramVariable, context: Factors) -> Floats:
    """[cells, candidates], by naive Bayes on the token and the position."""
    candidates = _candidates(regression, variable)
    columns = candidates.searchsorted(regression.sample[variable])
    overall = (np.bincount(columns, minlength=len(candidates)) + 0.5) / (len(columns) + len(candidates) / 2)
    log_priors = np.tile(np.log(overall), (len(context[TOKEN]), 1))
    for factor in () if regression.is_linear(variable) else (TOKEN, PLACE):
        term = _Term.of((factor,), regression.sample)
        counts = np.zeros((len(term.seen), len(candidates)))
        np.add.at(counts, (term.matrix(regression.sample).indices, columns), 1)
        # Smoothed towards the overall share, by one sighting for each value.
        smoothed = (counts + len(candidates) * overall) / (
            counts.sum(axis=1, keepdims=True) + len(candidates)
        )
        log_priors += term.matrix(context) @ np.log(smoothed / overall)
    return log_priors


def _is_fine_grained(hypothesis: Hypothesis, variable: ProgramVariable, codes: Ints) -> bool:
    is_a_mean = variable.by_attention and variable.role == "mean"
    has_many_values = len(np.unique(codes)) > _MOST_CODED_MEANS
    return is_a_mean and has_many_values and all(map(is_number, hypothesis.values_of(variable)))


def _numbers(hypothesis: Hypothesis, variable: ProgramVariable) -> Floats:
    return np.array([value if is_number(value) else 0 for value in hypothesis.values_of(variable)], float)
