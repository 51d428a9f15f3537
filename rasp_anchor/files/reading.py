"""The one place that reads users' files: inputs, labelled data sets and pairs, as people save them.

The content decides the format, and whatever is ambiguous is an error that gives the line and the cause.
Everywhere, the path "-" means standard input.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files import formats, headers, rows
from rasp_anchor.files.formats import FilePath, Located, at
from rasp_anchor.files.pairs import as_pair, json_pairs, text_pairs
from rasp_anchor.files.records import ABSENT, WrittenExample, record_examples
from rasp_anchor.files.spelling import Speller, TextCells
from rasp_anchor.language.values import Value, Vocabulary


def read_text(path: FilePath) -> str:
    """A file's text, in whichever Unicode encoding, with newlines for its line ends."""
    return formats.decode(formats.read_bytes(path), path)


def read_lines(path: FilePath) -> list[str]:
    """The lines that are not empty: the inputs of a model that reads text."""
    lines = [line for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise RaspAnchorError(f"{path} holds no inputs. Write one on each line.")
    return lines


def read_json(path: FilePath) -> Any:
    """The one JSON value that a file holds."""
    values = formats.json_values(read_text(path), path)
    if len(values) != 1:
        raise RaspAnchorError(f"{path} holds {len(values)} JSON values. It must hold one.")
    return values[0].value


def parse_tokens(words: Sequence[str], vocabulary: Vocabulary) -> list[Value]:
    """The input that command-line `words` spell: one token each, or all of them in one.

    Where every token is one character, `hello` is five tokens. Spaces, if there are any, are the separators.
    """
    speller = Speller(vocabulary)
    if all(map(speller.knows, words)):
        return [speller.spelt(word) for word in words]
    letters = " ".join(words).strip()
    if has_only_letters(vocabulary) and set(letters) <= set(vocabulary.tokens):
        return list(letters)
    return speller.sequence(" ".join(words))


def has_only_letters(vocabulary: Vocabulary) -> bool:
    """Whether each token is a string of one visible character, so that an input needs no spaces."""
    return all(isinstance(token, str) and len(token) == 1 and token.strip() for token in vocabulary.tokens)


def read_sequences(path: FilePath, vocabulary: Vocabulary, max_len: int | None = None) -> list[list[Value]]:
    """A file's inputs, each of 1 to `max_len` tokens of `vocabulary`."""
    inputs, _ = _read(path, Speller(vocabulary), None, max_len)
    return inputs


def read_labelled(
    path: FilePath, vocabulary: Vocabulary, labels: Vocabulary, max_len: int | None = None
) -> tuple[list[list[Value]], list[Value]]:
    """The inputs, as from `read_sequences`, and for each a label that is one of `labels`."""
    return _read(path, Speller(vocabulary), Speller(labels), max_len)


def read_pairs(path: FilePath) -> list[tuple[str, str]]:
    """A file's pairs of an input and an output, as text."""
    text = read_text(path)
    values = formats.json_if_any(text, path)
    found = text_pairs(text, path) if values is None else json_pairs(values, text, path)
    pairs = []
    for place, written in found:
        with at(place):
            pairs.append(as_pair(written))
    if not pairs:
        raise RaspAnchorError(f"{path} holds no pairs. Write an input and an output on each line.")
    return pairs


def _read(
    path: FilePath, tokens: Speller, labels: Speller | None, max_len: int | None
) -> tuple[list[list[Value]], list[Value]]:
    inputs = []
    answers = []
    for example in _examples(path, tokens, labels):
        with at(example.place):
            inputs.append(_input(example.tokens, tokens, max_len))
            if labels:
                answers.append(_label(example.label, labels))
    if not inputs:
        raise RaspAnchorError(f"{path} holds no inputs. Write one on each line, with spaces between tokens.")
    return inputs, answers


def _input(written: Any, tokens: Speller, max_len: int | None) -> list[Value]:
    if written is ABSENT:
        raise RaspAnchorError('The record has no "tokens". Give its input that name.')
    sequence = tokens.sequence(written)
    if not sequence:
        raise RaspAnchorError("The input is empty. Give its tokens, or delete the row.")
    if max_len is not None and len(sequence) > max_len:
        raise RaspAnchorError(
            f"The input has {len(sequence)} tokens, but the model takes at most {max_len}. "
            "Shorten it, or name the columns if some are not tokens."
        )
    return sequence


def _label(written: Any, labels: Speller) -> Value:
    if written is ABSENT:
        raise RaspAnchorError("The input has no label. Put it last, or name it `label`.")
    is_text = isinstance(written, TextCells)
    word = written[0] if is_text else written
    try:
        return labels.spelt(word) if is_text else labels.token(word)
    except RaspAnchorError as error:
        raise RaspAnchorError(
            f"Unknown label {word!r}. Use one of: {labels.vocabulary.summary()}."
        ) from error


def _examples(path: FilePath, tokens: Speller, labels: Speller | None) -> Iterator[WrittenExample]:
    labelled = labels is not None
    data = formats.read_bytes(path)
    arrays = formats.arrays(data, path)
    if arrays is not None:
        return record_examples([Located(f"{path}, array", arrays)], "", path, tokens, labelled)
    text = formats.decode(data, path)
    is_only_tokens = all(map(tokens.knows, text.split()))  # "[ ]" is also valid JSON
    if not is_only_tokens and (values := formats.json_if_any(text, path)):
        return record_examples(values, text, path, tokens, labelled)
    return _table_examples(text, path, tokens, labels)


def _table_examples(
    text: str, path: FilePath, tokens: Speller, labels: Speller | None
) -> Iterator[WrittenExample]:
    def is_token_or_label(cell: str) -> bool:
        return tokens.knows(cell) or (labels is not None and labels.knows(cell))

    has_blank = tokens.has_blank or (labels is not None and labels.has_blank)
    some_token_starts_a_comment = any(
        str(token).startswith(("#", "//")) for token in tokens.vocabulary.tokens
    )
    all_rows = rows.text_rows(
        text,
        path,
        lambda line, following: rows.split_tokens(line, tokens.knows, following),
        comments=not some_token_starts_a_comment,
        blank_is_token=has_blank,
    )
    header, data = headers.separate(all_rows, tokens.vocabulary, is_token_or_label)
    if not data:
        return
    columns = headers.columns(header, data[0], tokens.knows, labelled=labels is not None)
    for row in data:
        if header and row.cells == header.cells:  # of files that were joined
            continue
        with at(row.place):
            cells, label = columns.pick(row.cells, tokens.has_blank)
        yield WrittenExample(row.place, TextCells(cells), TextCells([label]) if label else ABSENT)
