"""Training on a user's files of examples."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.reading import read_labelled
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.tasks.data import Labels, task_data
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.problem import Batch, Problem, task_problem


def file_problem(task: Task, split: str | None, train: Path, test: Path | None = None) -> Problem:
    """`train` is a file, or a folder with train.* and perhaps test.*. The files' labels are the ones used.

    Without a test file, the test set is the split's. Inputs that are trained on are never tested on.
    """
    if train.is_dir():
        folder, train, test = train, _side(train, "train") or train, test or _side(train, "test")
        if train == folder:
            raise RaspAnchorError(f"{folder} has no file called train.*. Give the file itself.")
    data = task_data(task, split)
    known, allowed = Labels(data.outputs), Vocabulary([*data.outputs, *task.vocabulary.tokens])

    def read(path: Path) -> Examples:
        inputs, answers = read_labelled(path, task.vocabulary, allowed, task.max_len)
        labels, programs = known.codes(answers), data.label(inputs)
        outcomes = known.codes(programs.values)[programs.outcomes]
        given = replace(programs, values=tuple(known.values), labels=labels, outcomes=outcomes, running=None)
        if not (other := np.flatnonzero((outcomes != labels[:, None]).all(axis=1))).size:
            return given
        _warn(
            f"{path}: {len(other):,} of {len(given):,} labels are not the program's, "
            f"first in example {other[0] + 1}."
        )
        return replace(given, outcomes=labels[:, None], chances=np.ones(1))

    taught = read(train)
    outputs = tuple(known.values)
    tested = read(test) if test else data.held_out
    if not test:
        codes = known.codes(tested.values)
        tested = replace(
            tested, values=tuple(known.values), labels=codes[tested.labels], outcomes=codes[tested.outcomes]
        )
    seen = set(taught.spellings())
    new = np.array([key not in seen for key in tested.spellings()])
    if not new.any():
        raise RaspAnchorError(f"Every test input is also in {train}. Give other inputs with --test.")
    if not new.all():
        _warn(
            f"{(~new).sum():,} of {len(new):,} test inputs are also in {train}, and are left out of the test."
        )
    return replace(
        task_problem(task, split), outputs=outputs, data=Batch.of(taught), tests={"test": tested[new]}
    )


def _side(folder: Path, side: str) -> Path | None:
    found = sorted(folder.glob(f"{side}.*"))
    if len(found) > 1:
        raise RaspAnchorError(f"{folder} has both {found[0].name} and {found[1].name}. Give the file itself.")
    return found[0] if found else None


def _warn(message: str) -> None:
    warnings.warn(message, RaspAnchorWarning, stacklevel=3)
