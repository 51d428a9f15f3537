"""Finding the examples in JSON values and NumPy arrays."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.formats import FilePath, Located, at, json_values
from rasp_anchor.files.headers import INPUT_NAMES, LABEL_NAMES, first_of
from rasp_anchor.files.spelling import Speller

ABSENT = object()  # stands for a missing input or label, since None may be one


class WrittenExample(NamedTuple):
    """An input and a label as they stand in a file, before they are looked up in a vocabulary."""

    place: str
    tokens: Any
    label: Any


def record_examples(
    values: list[Located], text: str, path: FilePath, speller: Speller, labelled: bool
) -> Iterator[WrittenExample]:
    """The examples in a file's `values`. `text` is its JSON, or empty for a NumPy file."""
    if len(values) == 1:
        values = _examples_in_only_value(values[0], text, path, speller, labelled)
    for place, value in values:
        if isinstance(value, dict):
            with at(place):
                tokens, label = input_and_label(value)
            yield WrittenExample(place, tokens, label)
        elif labelled and isinstance(value, list) and len(value) > 1:
            is_input_then_label = len(value) == 2 and not speller.holds(value[0])  # as in [[1, 2], 3]
            tokens = value[0] if is_input_then_label else value[:-1]
            yield WrittenExample(place, tokens, value[-1])
        else:
            yield WrittenExample(place, value, ABSENT)


def input_and_label(record: dict[str, Any]) -> tuple[Any, Any]:
    """The two fields of a record, found by their names. Either may be `ABSENT`."""
    names = [name.strip().lower() for name in record]
    values = list(record.values())

    def field(*wanted: str) -> Any:
        column = first_of(wanted, names)
        if column is None:
            return ABSENT
        if names.count(names[column]) > 1:
            raise RaspAnchorError(f"The record has {names[column]!r} twice. Keep one.")
        return values[column]

    return field(*INPUT_NAMES, "x"), field(*LABEL_NAMES, "y")


def numbered(items: list[Any], path: FilePath) -> list[Located]:
    """Items with places, where no line numbers are known."""
    return [Located(f"{path}, item {number}", item) for number, item in enumerate(items, start=1)]


def _examples_in_only_value(
    only: Located, text: str, path: FilePath, speller: Speller, labelled: bool
) -> list[Located]:
    """A file's only value may be one example, a list of them, or columns by name."""
    if isinstance(only.value, list):
        if not _is_many_inputs(only.value, speller):
            return [only]
        return json_values(text, path, unwrap=True) if text else numbered(only.value, path)

    with at(only.place):
        inputs, labels = input_and_label(only.value)
        if inputs is ABSENT:  # as in {"data": [...]}
            lists = [value for value in only.value.values() if _is_many_inputs(value, speller)]
            inputs = lists[0] if len(lists) == 1 else ABSENT
        if not _is_many_inputs(inputs, speller):
            return [only]
        if labels is ABSENT or not labelled:
            return numbered(inputs, path)
        if not isinstance(labels, list) or len(labels) != len(inputs):
            raise RaspAnchorError(f"There are {len(inputs)} inputs. Give a list of as many labels.")
    records = [{"tokens": tokens, "label": label} for tokens, label in zip(inputs, labels, strict=True)]
    return numbered(records, path)


def _is_many_inputs(items: Any, speller: Speller) -> bool:
    if not isinstance(items, list):
        return False
    if items and all(map(speller.holds, items)):  # one input, whose tokens may themselves be tuples
        return False

    def is_input(item: Any) -> bool:
        if isinstance(item, str):
            return speller.looks_like_sequence(item)
        return isinstance(item, list | dict)

    return all(map(is_input, items))
