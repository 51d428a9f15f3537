"""`Codebook`: one model's fitted codes, and the reading test."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.codes import Code, Readings, factors_at, guess
from rasp_anchor.analysis.causal.experiment import Experiment, where_live
from rasp_anchor.analysis.causal.featurisers import FEATURISERS, Featuriser, Fitting, Form, Subspace
from rasp_anchor.analysis.causal.hypothesis import KEEP, NO_ANSWER, Hypothesis
from rasp_anchor.analysis.causal.interchange import Group
from rasp_anchor.analysis.causal.patches import FEWEST
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.tasks.examples import Examples

_RARE = 3  # a value seen less often than this in the sample has no code to speak of
_FEWEST_TRIALS = 2 * FEWEST
_MOST_RARE = 0.1  # of the cells, or a failure to read says nothing about the model


@dataclass(frozen=True)
class Reading:
    share: Share
    form: Form


class Codebook:
    def __init__(self, experiment: Experiment, model: TaskModel, threshold: float) -> None:
        """A variable that is read as often as `threshold` by its codes is looked for in no other form."""
        self._threshold = threshold
        self.experiment = experiment
        self.model = model
        self._recording = cache(model.record)
        self.code = cache(self._code)
        self.readings = cache(self._readings)

    def has_codes_for(self, hypothesis: Hypothesis, variable: ProgramVariable) -> bool:
        """Whether the sample is large enough for the number of values that the variable takes."""
        regression = self.experiment.regression(hypothesis, (variable,))
        values = regression.sample[variable]
        is_rare = np.bincount(values)[values] < _RARE
        return regression.is_linear(variable) or bool(is_rare.mean() <= _MOST_RARE)

    def _code(self, hypothesis: Hypothesis, variables: Variables, group: Group, live: bool = True) -> Code:
        """The code of `variables` at the sites side by side. Without `live`, the mean in other cells."""
        regression = self.experiment.regression(hypothesis, variables, live)
        return regression.fit(self._side_by_side(self.experiment.samples.fitting, group, regression.cells))

    def reading_within(
        self, hypothesis: Hypothesis, variable: ProgramVariable, group: Group, basis: Floats
    ) -> Reading:
        """The reading test on a subspace of the sites alone."""
        fitting = self._fitting(hypothesis, (variable,), group)
        shares = self._tested(fitting, group, Subspace(fitting, basis), self.experiment.samples.testing)
        return Reading(shares[variable], Subspace.form)

    def _readings(
        self, hypothesis: Hypothesis, variables: Variables, group: Group
    ) -> dict[ProgramVariable, Reading]:
        """The reading test of each variable. Its form is chosen on other inputs than it is scored on."""
        samples = self.experiment.samples
        fitting = self._fitting(hypothesis, variables, group)
        plainest, *others = (kind(fitting) for kind in FEATURISERS)
        scored = cache(partial(self._tested, fitting, group))
        readings = {}
        for variable in variables:
            testing = samples.testing
            seldom_matters = self._control(fitting, variable, testing)[1].any(axis=1).sum() < _FEWEST_TRIALS
            if seldom_matters and not samples.is_whole:
                testing = self.experiment.rich_in(hypothesis, variables)
            chosen = plainest
            if scored(plainest, testing)[variable].against(self._threshold) != "holds":
                fitted = [each for each in (plainest, *others) if variable in scored(each, samples.choosing)]
                chosen = max(fitted, key=lambda each: scored(each, samples.choosing)[variable].value)
            readings[variable] = Reading(scored(chosen, testing)[variable], chosen.form)
        return readings

    def _fitting(self, hypothesis: Hypothesis, variables: Variables, group: Group) -> Fitting:
        sample = self.experiment.samples.fitting
        regression = self.experiment.regression(hypothesis, variables)
        return Fitting(
            hypothesis=hypothesis,
            variables=variables,
            cells=regression.cells,
            sample=regression.sample,
            activations=self._side_by_side(sample, group, regression.cells),
            code_of=lambda some: self.code(hypothesis, some, group),
            activations_for=lambda code: self._side_by_side(sample, group, code.regression.cells),
        )

    def _tested(
        self, fitting: Fitting, group: Group, featuriser: Featuriser, examples: Examples
    ) -> dict[ProgramVariable, Share]:
        """For each variable, how often the program keeps its answer with the values read from the sites.

        So a misreading that nothing depends on is no fault. Only answers count that the control gets wrong,
        which is a guess from the token and the position.
        """
        truth = self.experiment.live_run(fitting.hypothesis, examples)
        cells = where_live(truth.live, fitting.variables, examples)
        flat = featuriser.read(self._side_by_side(examples, group, cells), factors_at(examples, {}, cells))
        read = {variable: _spread(values, cells) for variable, values in flat.items()}
        together = self._is_kept(fitting, examples, read) if read and featuriser.reads_together else None
        shares = {}
        for variable, values in read.items():
            guessed, needs_reading = self._control(fitting, variable, examples)
            if needs_reading.any(axis=1).sum() < min(FEWEST, len(examples) // 20):
                # It is hardly used on these inputs, so compare the values themselves.
                needs_reading = truth.live[variable] & (guessed != truth.run.values[variable])
                is_right = values == truth.run.values[variable]
            else:
                is_right = (
                    self._is_kept(fitting, examples, {variable: values}) if together is None else together
                )
            shares[variable] = self.experiment.share(is_right[self.experiment.trials(needs_reading)])
        return shares

    def _control(self, fitting: Fitting, variable: ProgramVariable, examples: Examples) -> tuple[Ints, Bools]:
        """A guess of the variable from the token and the position, and the answers that go wrong with it."""
        key = fitting.hypothesis, fitting.variables, variable, examples
        if key not in self.experiment.reading_controls:
            truth = self.experiment.live_run(fitting.hypothesis, examples)
            cells = where_live(truth.live, fitting.variables, examples)
            regression = self.experiment.regression(fitting.hypothesis, fitting.variables)
            guessed = _spread(guess(regression, variable, factors_at(examples, {}, cells)), cells)
            has_answer = examples.scored & (truth.run.answers != NO_ANSWER)
            goes_wrong = has_answer & ~self._is_kept(fitting, examples, {variable: guessed})
            self.experiment.reading_controls[key] = guessed, goes_wrong
        return self.experiment.reading_controls[key]

    def _is_kept(self, fitting: Fitting, examples: Examples, values: Readings) -> Bools:
        """Where the program keeps its answer with these values, each [inputs, length]."""
        truth = self.experiment.live_run(fitting.hypothesis, examples)
        changes = {each: np.where(truth.live[each], values[each], KEEP) for each in values}
        if all((new == truth.run.values[each])[new != KEEP].all() for each, new in changes.items()):
            return np.ones(examples.tokens.shape, bool)
        kept: Bools = fitting.hypothesis.run(examples, changes).answers == truth.run.answers
        return kept

    def _side_by_side(self, examples: Examples, group: Group, cells: Bools) -> Floats:
        """[cells, the sites' widths together]."""
        recording = self._recording(examples)
        if any(site.in_attention for site in group):
            recording.keep(*{head.whole for head in self.model.heads})
        return np.hstack([recording[site][cells] for site in group])


def _spread(values: Ints, cells: Bools) -> Ints:
    grid = np.full(cells.shape, KEEP)
    grid[cells] = values
    return grid
