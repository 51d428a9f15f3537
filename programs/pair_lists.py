"""The tasks that `vectors --pairs` knows by name."""

import csv
from importlib import resources

from .in_context import PAIRS


def word_lists() -> dict[str, list[tuple[str, str]]]:
    """The model-written lists in `data/`, for models that read English. Each has a title and a header."""
    folder = resources.files(__package__) / "data"
    lists = {}
    for file in sorted(folder.iterdir(), key=lambda file: file.name):
        rows = csv.reader(file.read_text("utf-8").splitlines()[2:])
        lists[file.name.removesuffix(".csv")] = [(word, label) for word, label in rows]
    return lists


def pair_lists() -> dict[str, list[tuple[str, str]]]:
    return word_lists() | PAIRS
