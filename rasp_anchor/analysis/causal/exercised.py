"""Which of a program's cases the task's inputs reach.

Two spellings of one algorithm may differ in what a head gives when it finds nothing, in how it breaks a tie,
or in a cell of a table. If no input reaches such a case, training has taught no model what to do there. A
patch that leads the program into one is no test.
"""

from collections.abc import Mapping

import numpy as np

from rasp_anchor.analysis.causal.dependence import combined
from rasp_anchor.analysis.causal.variables import ProgramVariable
from rasp_anchor.language.values import Bools, Ints

NOTHING, ONE, SEVERAL = 0, 1, 2  # how many positions a head has to choose among
# If a larger share of the sample's cases than this occurs only once, many others were missed by chance.
_MOST_SEEN_ONCE = 0.005


def cases_of(
    variable: ProgramVariable, values: Mapping[ProgramVariable, Ints], choices: Mapping[ProgramVariable, Ints]
) -> Ints | None:
    """[inputs, length]: which case of its definition gives each value. None if it has only one."""
    if variable.by_attention:
        return choices[variable] if variable.copies else None
    return combined([values[operand] for operand in variable.reads]) if variable.reads else None


class Exercised:
    def __init__(self) -> None:
        self._seen: dict[ProgramVariable, Ints] = {}

    def note(self, variable: ProgramVariable, cases: Ints) -> None:
        """`cases` are the variable's on the sample, wherever it can reach an answer."""
        seen, counts = np.unique(cases, return_counts=True)
        if len(seen) and (counts == 1).sum() <= _MOST_SEEN_ONCE * len(cases):
            self._seen[variable] = seen

    def is_new(self, variable: ProgramVariable, cases: Ints) -> Bools:
        if variable not in self._seen:
            return np.zeros(cases.shape, bool)
        return ~np.isin(cases, self._seen[variable])
