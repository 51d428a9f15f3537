"""Training on a user's files of examples."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.datasets import load_data
from rasp_anchor.files.reading import read_labelled
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.tasks.data import TaskData
from rasp_anchor.tasks.examples import PAD, Examples, Labels, last_positions
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData, training_data


def file_data(task: Task, split: str | None, train: Path, test: Path | None = None) -> TrainingData:
    """`train` is a file, or a folder with train.* and perhaps test.*. The files' labels are the ones used.

    Without a test file, the test set is the split's. Inputs that are trained on are never tested on.
    """
    if task.scored is not None:
        raise RaspAnchorError(
            f"A file has one label an input, but {task.name or 'the task'} has `scored` positions. "
            "Leave out --data, and the task draws its own examples."
        )
    if train.is_dir():
        train, test = _sides_in(train, test)
    data = load_data(task, split)
    known = Labels(data.outputs)
    taught = _read(train, data, known)
    outputs = tuple(known.values)  # a label that only the test has is none of the network's outputs
    tested = _read(test, data, known) if test else data.held_out.renumbered(known)
    tests = {"test": _never_trained_on(tested, taught, train)}
    return replace(training_data(task, split), outputs=outputs, source=taught, tests=tests)


def _read(path: Path, data: TaskData, known: Labels) -> Examples:
    """The file's examples. They keep the program's distribution of labels if they could come from it."""
    task = data.task
    allowed = Vocabulary([*data.outputs, *task.vocabulary.tokens])
    inputs, answers = read_labelled(path, task.vocabulary, allowed, task.max_len)
    given = known.codes(answers)
    programs = data.label(inputs).renumbered(known)
    last = last_positions(programs.tokens)
    examples = replace(programs, labels=np.where(last, given[:, None], PAD))

    possible = programs.labels[last][:, None] if programs.outcomes is None else programs.outcomes[last]
    disagreeing = np.flatnonzero((possible != given[:, None]).all(axis=1))
    if not disagreeing.size:
        return examples
    _warn(
        f"{path}: {len(disagreeing):,} of {len(examples):,} labels are not the program's, "
        f"first in example {disagreeing[0] + 1}."
    )
    return replace(examples, outcomes=None, chances=(1.0,))


def _never_trained_on(tested: Examples, taught: Examples, train: Path) -> Examples:
    seen = set(taught.spellings())
    is_new = np.array([spelling not in seen for spelling in tested.spellings()])
    if not is_new.any():
        raise RaspAnchorError(f"Every test input is also in {train}. Give other inputs with --test.")
    if repeated := int((~is_new).sum()):
        _warn(
            f"{repeated:,} of {len(tested):,} test inputs are also in {train}, and are left out of the test."
        )
    return tested[is_new]


def _sides_in(folder: Path, test: Path | None) -> tuple[Path, Path | None]:
    train = _side(folder, "train")
    if train is None:
        raise RaspAnchorError(f"{folder} has no file called train.*. Give the file itself.")
    return train, test or _side(folder, "test")


def _side(folder: Path, side: str) -> Path | None:
    found = sorted(folder.glob(f"{side}.*"))
    if len(found) > 1:
        raise RaspAnchorError(f"{folder} has both {found[0].name} and {found[1].name}. Give the file itself.")
    return found[0] if found else None


def _warn(message: str) -> None:
    warnings.warn(message, RaspAnchorWarning, stacklevel=3)
