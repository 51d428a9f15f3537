"""From a file's bytes to text, JSON values or arrays. `reading` gives them their meaning."""

import io
import json
import os
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rasp_anchor.errors import RaspAnchorError

FilePath = str | os.PathLike[str]

_BETWEEN_JSON = re.compile(r"(?:[\s,]|(?://|#|```).*)*")  # white space, commas, comments and code fences
_STARTS_A_RECORD = re.compile(r'[\[\s]*\{\s*"')
_ARCHIVE_MARKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # zip and xlsx; xls; gzip


class Located(NamedTuple):
    """A value of a file, and where it stands."""

    place: str  # such as "inputs.json, line 3"
    value: Any


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put `place` before the message of any error raised inside."""
    try:
        yield
    except RaspAnchorError as error:
        raise RaspAnchorError(f"{place}: {error}") from None


def read_bytes(path: FilePath) -> bytes:
    """The content of a file, or of standard input for "-"."""
    try:
        return sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
    except OSError as error:
        raise RaspAnchorError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def decode(data: bytes, path: FilePath) -> str:
    """UTF-8, 16 or 32, with or without a byte-order mark. Every line end becomes a newline."""
    encoding = json.detect_encoding(data)
    if data.startswith(_ARCHIVE_MARKS):
        raise RaspAnchorError(f"{path} is a workbook or an archive, not text. Save it as CSV, or unpack it.")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RaspAnchorError(f"{path}, line {line}: the text is not UTF-8. Save it as UTF-8.") from error
    text = re.sub(r"\r\n?", "\n", text)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise RaspAnchorError(f"{path}, line {line}: a NUL character is not text. Save it as plain text.")
    return re.sub("(?m)^\ufeff", "", text)  # files that were joined keep a mark each


def arrays(data: bytes, path: FilePath) -> Any:
    """The content of a .npy (lists) or .npz file (lists by name), or None for any other file."""
    if not data.startswith(b"\x93NUMPY") and Path(path).suffix.lower() not in (".npy", ".npz"):
        return None
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return np.atleast_2d(loaded).tolist()
        return {name: loaded[name].tolist() for name in loaded}
    except (ValueError, OSError, EOFError, AttributeError, zipfile.BadZipFile) as error:
        raise RaspAnchorError(
            f"{path} is damaged or holds Python objects. Save arrays of numbers or text with numpy.savez."
        ) from error


def json_values(text: str, path: FilePath, *, unwrap: bool = False) -> list[Located]:
    """Each JSON value of a text, with its place. With `unwrap`, the items of the one array that it is."""
    decoder = json.JSONDecoder(object_pairs_hook=_object_without_repeats)
    values: list[Located] = []
    position = _next_value(text, 0)
    if unwrap:
        position = _next_value(text, position + 1)  # past the opening bracket
    line = 1 + text.count("\n", 0, position)
    while position < len(text) and not (unwrap and text[position] == "]"):
        place = f"{path}, line {line}"
        if unwrap:
            place += f", item {len(values) + 1}"
        try:
            with at(place):
                value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large")
            raise RaspAnchorError(
                f"{path}, line {getattr(error, 'lineno', line)}: not valid JSON ({cause}). "
                "Check the brackets, quotes and commas there and on the line before."
            ) from error
        values.append(Located(place, value))
        following = _next_value(text, end)
        line += text.count("\n", position, following)
        position = following
    return values


def json_if_any(text: str, path: FilePath) -> list[Located] | None:
    """`json_values`, or None if the text is not meant as JSON, whatever the file is called."""
    content = text[_next_value(text, 0) :]
    if not content.startswith(("[", "{")):
        return None
    try:
        values = json_values(text, path)
    except RaspAnchorError:
        is_called_json = Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson")
        if is_called_json or _STARTS_A_RECORD.match(content):
            raise
        return None  # such as a printed array, "[1 2]"
    is_a_table = any(not isinstance(value, list | dict) for _, value in values)  # as in "[1, 2], 3"
    return None if is_a_table else values


def _next_value(text: str, position: int) -> int:
    gap = _BETWEEN_JSON.match(text, position)
    assert gap is not None  # it also matches nothing
    return gap.end()


def _object_without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python's reader would keep only the last value of a repeated key."""
    record = dict(items)
    if len(record) < len(items):
        [(key, _)] = Counter(key for key, _ in items).most_common(1)
        raise RaspAnchorError(
            f"The key {key!r} is there twice. Keep one, or give a list in place of the object."
        )
    return record
