"""`Codebook`: one model's fitted codes, and the reading test."""

from functools import cache, cached_property

import numpy as np

from rasp_anchor.analysis.causal.answers import TaskModel
from rasp_anchor.analysis.causal.codes import Code, factors_at, guess
from rasp_anchor.analysis.causal.experiment import Experiment, where_live
from rasp_anchor.analysis.causal.hypothesis import KEEP, NO_ANSWER, Hypothesis
from rasp_anchor.analysis.causal.interchange import Group
from rasp_anchor.analysis.causal.patches import FEWEST, one_each
from rasp_anchor.analysis.causal.shares import Share
from rasp_anchor.analysis.causal.variables import ProgramVariable, Variables
from rasp_anchor.language.values import Bools, Floats, Ints
from rasp_anchor.model.recording import Recording

_RARE = 3  # a value seen less often than this in the sample has no code to speak of
_MOST_RARE = 0.1  # of the cells, or a failure to read says nothing about the model


class Codebook:
    def __init__(self, experiment: Experiment, model: TaskModel) -> None:
        self.experiment = experiment
        self.model = model
        self.code = cache(self._code)
        self.readings = cache(self._readings)

    @cached_property
    def _fitting(self) -> Recording:
        return self.model.record(self.experiment.samples.fitting)

    @cached_property
    def _testing(self) -> Recording:
        return self.model.record(self.experiment.samples.testing)

    def has_codes_for(self, hypothesis: Hypothesis, variable: ProgramVariable) -> bool:
        """Whether the sample is large enough for the number of values that the variable takes."""
        regression = self.experiment.regression(hypothesis, (variable,))
        values = regression.sample[variable]
        is_rare = np.bincount(values)[values] < _RARE
        return regression.is_linear(variable) or bool(is_rare.mean() <= _MOST_RARE)

    def _code(self, hypothesis: Hypothesis, variables: Variables, group: Group, live: bool = True) -> Code:
        """The code of `variables` at the sites side by side. Without `live`, the mean in other cells."""
        regression = self.experiment.regression(hypothesis, variables, live)
        return regression.fit(self._side_by_side(self._fitting, group, regression.cells))

    def _readings(
        self, hypothesis: Hypothesis, variables: Variables, group: Group
    ) -> dict[ProgramVariable, Share]:
        """For each variable, how often the program keeps its answer with the values read from the sites.

        So a misreading that nothing depends on is no fault. Only answers count that the control gets wrong.
        """
        experiment = self.experiment
        examples = experiment.samples.testing
        truth = experiment.live_run(hypothesis, examples)
        cells = where_live(truth.live, variables, examples)
        context = factors_at(examples, {}, cells)
        regression = experiment.regression(hypothesis, variables)
        read = self._read(hypothesis, variables, group, cells)

        def spread(values: Ints) -> Ints:
            grid = np.full(cells.shape, KEEP)
            grid[cells] = values
            return grid

        def is_kept_with(variable: ProgramVariable, values: Ints) -> Bools:
            changes = np.where(truth.live[variable], spread(values), KEEP)
            kept: Bools = hypothesis.run(examples, {variable: changes}).answers == truth.run.answers
            return kept

        shares = {}
        for variable in variables:
            guessed = guess(regression, variable, context)
            needs_reading = (
                examples.scored & (truth.run.answers != NO_ANSWER) & ~is_kept_with(variable, guessed)
            )
            is_right = is_kept_with(variable, read[variable])
            if needs_reading.any(axis=1).sum() < FEWEST:  # the sampler's inputs hardly use it: compare values
                needs_reading = truth.live[variable] & (spread(guessed) != truth.run.values[variable])
                is_right = spread(read[variable]) == truth.run.values[variable]
            counted = one_each(needs_reading, np.random.default_rng(experiment.seed))
            shares[variable] = Share.of(is_right[counted])
        return shares

    def _read(
        self, hypothesis: Hypothesis, variables: Variables, group: Group, cells: Bools
    ) -> dict[ProgramVariable, Ints]:
        """The values that the sites hold in these cells of the testing sample."""
        context = factors_at(self.experiment.samples.testing, {}, cells)
        code = self.code(hypothesis, variables, group)
        # Variables that go together, such as two counts, would keep each other at a wrong first guess.
        start: dict[ProgramVariable, Ints] = {}
        for variable in variables:
            if len(variables) > 1:
                start |= self._read(hypothesis, (variable,), group, cells)
            else:
                start[variable] = guess(code.regression, variable, context)
        reader = code.reader(self._side_by_side(self._fitting, group, code.regression.cells))
        return reader.read(self._side_by_side(self._testing, group, cells), context, start)

    def _side_by_side(self, recording: Recording, group: Group, cells: Bools) -> Floats:
        """[cells, the sites' widths together]."""
        if any(site.in_attention for site in group):
            recording.keep(*{head.whole for head in self.model.heads})
        return np.hstack([recording[site][cells] for site in group])
