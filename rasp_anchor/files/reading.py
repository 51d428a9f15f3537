"""The one place that reads users' files: inputs, labelled data sets and pairs, as people save them."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files import formats, headers
from rasp_anchor.files.formats import FilePath
from rasp_anchor.files.headers import INPUT_NAMES, LABEL_NAMES, first_of
from rasp_anchor.files.spelling import Cells, Speller
from rasp_anchor.language.values import Value, Vocabulary

_ABSENT = object()  # None may be a label
_Example = tuple[str, Any, Any]  # a place in the file, an input and a label, as they stand there


def read_text(path: FilePath) -> str:
    return formats.decode(formats.read_bytes(path), path)


def read_json(path: FilePath) -> Any:
    values = formats.json_values(read_text(path), path)
    if len(values) != 1:
        raise RaspAnchorError(f"{path} holds {len(values)} JSON values. It must hold one.")
    return values[0][1]


def parse_tokens(words: Sequence[str], vocabulary: Vocabulary) -> list[Value]:
    """The input that command-line words spell: one token each, or all of them in one."""
    speller = Speller(vocabulary)
    return speller.sequence(Cells(words) if all(map(speller.knows, words)) else " ".join(words))


def read_sequences(path: FilePath, vocabulary: Vocabulary, max_len: int | None = None) -> list[list[Value]]:
    return _read(path, Speller(vocabulary), None, max_len)[0]


def read_labelled(
    path: FilePath, vocabulary: Vocabulary, labels: Vocabulary, max_len: int | None = None
) -> tuple[list[list[Value]], list[Value]]:
    """Inputs, and for each a label that is one of `labels`."""
    return _read(path, Speller(vocabulary), Speller(labels), max_len)


def read_pairs(path: FilePath) -> list[tuple[str, str]]:
    """Pairs of an input and an output, as text."""
    text = read_text(path)
    values = formats.json_if_any(text, path)
    pairs = []
    for place, pair in _text_pairs(text, path) if values is None else _json_pairs(values, text, path):
        with _at(path, place):
            if isinstance(pair, dict):
                pair = [part for part in _fields(pair) if part is not _ABSENT]
            sides = pair if isinstance(pair, list) else [pair]
            texts = [str(side).strip() for side in sides if isinstance(side, str | int | float)]
            if len(sides) != 2 or len(texts) != 2 or not all(texts):
                raise RaspAnchorError(
                    f"Expected an input and an output, but found {str(sides)[:80]}. Give two columns, "
                    "or name two `input` and `output`, and quote text that holds the separator."
                )
            pairs.append((unicodedata.normalize("NFC", texts[0]), unicodedata.normalize("NFC", texts[1])))
    if not pairs:
        raise RaspAnchorError(f"{path} holds no pairs. Write an input and an output on each line.")
    return pairs


@contextmanager
def _at(path: FilePath, place: str) -> Iterator[None]:
    try:
        yield
    except RaspAnchorError as error:
        raise RaspAnchorError(f"{path}, {place}: {error}") from None


def _read(
    path: FilePath, tokens: Speller, labels: Speller | None, max_len: int | None
) -> tuple[list[list[Value]], list[Value]]:
    inputs, answers = [], []
    for place, written, label in _examples(path, tokens, labels):
        with _at(path, place):
            if written is _ABSENT:
                raise RaspAnchorError('The record has no "tokens". Give its input that name.')
            inputs.append(tokens.sequence(written))
            if not inputs[-1]:
                raise RaspAnchorError("The input is empty. Give its tokens, or delete the row.")
            if max_len is not None and len(inputs[-1]) > max_len:
                raise RaspAnchorError(
                    f"The input has {len(inputs[-1])} tokens, but the model takes at most {max_len}. "
                    "Shorten it, or name the columns if some are not tokens."
                )
            if labels:
                answers.append(_label(label, labels))
    if not inputs:
        raise RaspAnchorError(f"{path} holds no inputs. Write one on each line, with spaces between tokens.")
    return inputs, answers


def _label(written: Any, labels: Speller) -> Value:
    if written is _ABSENT:
        raise RaspAnchorError("The input has no label. Put it last, or name it `label`.")
    try:
        return labels.spelt(written[0]) if isinstance(written, Cells) else labels.token(written)
    except RaspAnchorError as error:
        word = written[0] if isinstance(written, Cells) else written
        raise RaspAnchorError(
            f"Unknown label {word!r}. Use one of: {labels.vocabulary.summary()}."
        ) from error


def _examples(path: FilePath, tokens: Speller, labels: Speller | None) -> Iterator[_Example]:
    data = formats.read_bytes(path)
    text = ""
    if (arrays := formats.arrays(data, path)) is not None:
        values = [("array", arrays)]
    else:
        text = formats.decode(data, path)
        only_tokens = all(map(tokens.knows, text.split()))  # "[ ]" is also valid JSON
        values = (not only_tokens and formats.json_if_any(text, path)) or []
        if not values:
            yield from _table_examples(text, path, tokens, labels)
            return
    if len(values) == 1:
        values = _items(*values[0], text, path, tokens, labels is not None)
    for place, value in values:
        if isinstance(value, dict):
            with _at(path, place):
                fields = _fields(value)
            yield place, *fields
        elif labels and isinstance(value, list) and len(value) > 1:
            paired = len(value) == 2 and not tokens.holds(value[0])
            yield place, value[0] if paired else value[:-1], value[-1]
        else:
            yield place, value, _ABSENT


def _items(
    place: str, value: Any, text: str, path: FilePath, tokens: Speller, labelled: bool
) -> list[tuple[str, Any]]:
    """The examples in a file's only value, which may be one example, a list of them, or columns by name."""

    def is_many(items: Any) -> bool:
        return (
            isinstance(items, list)
            and all(
                isinstance(item, list | dict) or (isinstance(item, str) and tokens.looks_like_sequence(item))
                for item in items
            )
            and not (items and all(map(tokens.holds, items)))
        )

    if isinstance(value, list):
        if not is_many(value):
            return [(place, value)]
        return formats.json_values(text, path, unwrap=True) if text else _numbered(value)
    with _at(path, place):
        inputs, answers = _fields(value)
        if inputs is _ABSENT and len(lists := [*filter(is_many, value.values())]) == 1:
            inputs = lists[0]
        if not is_many(inputs):
            return [(place, value)]
        if answers is _ABSENT or not labelled:
            return _numbered(inputs)
        if not isinstance(answers, list) or len(answers) != len(inputs):
            raise RaspAnchorError(f"There are {len(inputs)} inputs. Give a list of as many labels.")
    return _numbered([{"tokens": row, "label": label} for row, label in zip(inputs, answers, strict=True)])


def _numbered(items: list[Any]) -> list[tuple[str, Any]]:
    return [(f"item {number}", item) for number, item in enumerate(items, 1)]


def _fields(record: dict[str, Any]) -> tuple[Any, Any]:
    """A record's input and label."""
    names, values = [name.strip().lower() for name in record], list(record.values())
    found = first_of((*INPUT_NAMES, "x"), names), first_of((*LABEL_NAMES, "y"), names)
    for column in found:
        if column is not None and names.count(names[column]) > 1:
            raise RaspAnchorError(f"The record has {names[column]!r} twice. Keep one.")
    written, label = (_ABSENT if column is None else values[column] for column in found)
    return written, label


def _table_examples(text: str, path: FilePath, tokens: Speller, labels: Speller | None) -> Iterator[_Example]:
    def is_known(cell: str) -> bool:
        return tokens.knows(cell) or (labels is not None and labels.knows(cell))

    rows = formats.text_rows(
        text,
        path,
        lambda line, following: formats.split_tokens(line, tokens.knows, following),
        comments=not any(str(token).startswith(("#", "//")) for token in tokens.vocabulary.tokens),
    )
    header, data = headers.separate(path, rows, tokens.vocabulary, is_known)
    if not data:
        return
    columns = headers.columns(path, header, data[0], tokens.knows, labels is not None)
    for row in data:
        if header and row.cells == header.cells:  # of files that were joined
            continue
        with _at(path, row.place):
            cells, label = columns.pick(row.cells)
        yield row.place, Cells(cells or [""]), Cells([label]) if label and cells else _ABSENT


def _text_pairs(text: str, path: FilePath) -> list[tuple[str, Any]]:
    """Any word may be data here, so a header must name its columns, and a title must have one cell."""
    lines = [line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    marks = [formats.separator(line) for line in lines]
    mark = max("\t;, ", key=marks.count)
    rows = formats.text_rows(text, path, lambda line, following: formats.split(line, mark, following))
    rows = [row for row in rows if not row.comment]
    for start, header in enumerate(rows[: headers.MOST_HEADINGS]):
        names = headers.names_of(header)
        left, right = first_of(INPUT_NAMES, names), first_of(LABEL_NAMES, names)
        if left is None or right is None or (start and all(len(row.cells) == 2 for row in rows)):
            continue  # among plain pairs, "question, answer" is one more
        for title in rows[:start]:
            headers.warn(path, title, "is above the header, so it is skipped as a title")
        return [
            (
                row.place,
                [row.cells[left], row.cells[right]]
                if max(left, right) < len(row.cells) <= len(names)
                else [row.text],
            )
            for row in rows[start + 1 :]
        ]
    if len(rows) > 1 and len(rows[0].cells) == 1 and " " in rows[0].cells[0].strip():
        headers.warn(path, rows.pop(0), "is not a pair, so it is skipped as a title")
    return [(row.place, row.cells) for row in rows]


def _json_pairs(values: list[tuple[str, Any]], text: str, path: FilePath) -> list[tuple[str, Any]]:
    if len(values) != 1:
        return values
    value = values[0][1]
    if isinstance(value, list):
        many = all(isinstance(item, list | dict) for item in value)
        return formats.json_values(text, path, unwrap=True) if many else values
    if len(lists := [item for item in value.values() if isinstance(item, list)]) == 1:
        return _numbered(lists[0])
    if _ABSENT in _fields(value):
        return [(f"key {key!r}", [key, item]) for key, item in value.items()]
    return values
