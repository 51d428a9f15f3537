"""From a file's bytes to rows of cells, and from rows to CSV. `reading` gives the cells their meaning."""

import csv
import io
import json
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from rasp_anchor.atomic import write_atomically
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Value, show

FilePath = str | os.PathLike[str]

_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"  # with leading apostrophes, so that escaping can be undone
_NEEDS_QUOTES = re.compile(r'[\s,;"]|^[#/`(\[{]')
_DECORATION = re.compile(r"```\w*|sep=.")  # a code fence, and Excel's hint
_COMMENT = re.compile(r"//|#(?![A-Z]{1,5}[/!?]|#+[,;\t])")  # but not #N/A, #REF! or ####
_BETWEEN_JSON = re.compile(r"(?:[\s,]|(?://|#|```).*)*")
_BRACKETED = re.compile(r"(?:array)?[\[(]+([^\[\]()]*)[\])]+([^\[\]()]*)[\])]?,?|\[+([^\[\]]*)\]+(.*)")
_QUOTED = re.compile(r'"[^"]*(?:"|$)')


@dataclass(frozen=True)
class Row:
    place: str  # such as "line 3"
    cells: list[str]
    text: str
    comment: bool = False


def read_bytes(path: FilePath) -> bytes:
    try:
        return sys.stdin.buffer.read() if str(path) == "-" else Path(path).read_bytes()
    except OSError as error:
        raise RaspAnchorError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def decode(data: bytes, path: FilePath) -> str:
    """UTF-8, 16 or 32, with or without a byte-order mark. Every line end becomes a newline."""
    encoding = json.detect_encoding(data)
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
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


def json_values(text: str, path: FilePath, *, unwrap: bool = False) -> list[tuple[str, Any]]:
    """Each JSON value of a text, with its place. With `unwrap`, the items of the one array that it is."""

    def skip(position: int) -> int:
        gap = _BETWEEN_JSON.match(text, position)
        assert gap is not None
        return gap.end()

    decoder = json.JSONDecoder()
    values: list[tuple[str, Any]] = []
    position = skip(skip(0) + 1) if unwrap else skip(0)
    line, counted = 1, 0
    while position < len(text) and not (unwrap and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too large")
            raise RaspAnchorError(
                f"{path}, line {getattr(error, 'lineno', line)}: not valid JSON ({cause}). "
                "Check the brackets, quotes and commas there and on the line before."
            ) from error
        values.append((f"line {line}, item {len(values) + 1}" if unwrap else f"line {line}", value))
        position = skip(end)
    return values


def json_if_any(text: str, path: FilePath) -> list[tuple[str, Any]] | None:
    """`json_values`, or None if the text is not meant as JSON, whatever the file is called."""
    content = text[len(_BETWEEN_JSON.findall(text[:10_000])[0]) :]
    if not content.startswith(("[", "{")):
        return None
    try:
        values = json_values(text, path)
    except RaspAnchorError:
        if Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'[\[\s]*\{\s*"', content):
            raise
        return None
    return values if all(isinstance(value, list | dict) for _, value in values) else None  # as in "[1, 2], 3"


def separator(line: str) -> str:
    """What separates a line's cells. Commas come last, since they also stand inside cells."""
    bare = _QUOTED.sub("", line)
    return next((mark for mark in "\t;," if mark in bare), " ")


def split(line: str, mark: str | None = None, following: Iterable[str] = ()) -> list[str]:
    """A line's cells, without empty ones at the end. A quoted cell may run on into the following lines."""
    mark = mark or separator(line)
    if mark == " ":
        line = line.strip() if '"' in line else " ".join(line.split())
    lines = (each + "\n" for each in chain([line], following))
    cells = next(csv.reader(lines, delimiter=mark, skipinitialspace=True))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def split_tokens(line: str, is_token: Callable[[str], bool], following: Iterable[str] = ()) -> list[str]:
    """`split`, where a sequence may be in brackets, and brackets and separators may themselves be tokens."""
    bare = line.strip()
    if "\t" not in line and all(map(is_token, bare.split())):
        return bare.split()
    if bare[:1] and not is_token(bare[0]):
        if bare in ("[", "]", "],"):
            return []
        if (found := _BRACKETED.fullmatch(bare)) and not is_token(bare):
            inside, after = (part for part in found.groups() if part is not None)
            rest = split(after.lstrip(",; \t"))
            # The brackets stay, or an accountant's negative "(1)" among other cells would be read as 1.
            return (
                [f"[{inside}]" if bare[0] == "[" else f"({inside})", *rest]
                if rest
                else split(inside.strip()) or [""]
            )
    return split(line, None, following)


def text_rows(
    text: str, path: FilePath, cells_of: Callable[[str, Iterator[str]], list[str]], *, comments: bool = True
) -> list[Row]:
    """The rows that are not empty, less any empty columns to the left of them all."""
    rows = []
    numbered = enumerate(text.split("\n"), 1)
    for number, line in numbered:
        if not line.strip() or _DECORATION.fullmatch(line.strip()):
            continue
        marker = _COMMENT.match(line.lstrip()) if comments else None
        try:
            if marker:
                cells = split(line.lstrip()[marker.end() :])
            else:
                cells = cells_of(line, (later for _, later in numbered))
        except csv.Error as error:
            raise RaspAnchorError(f"{path}, line {number}: {error}. Check the quotes.") from error
        if cells:
            rows.append(Row(f"line {number}", cells, line.strip(), bool(marker)))
    while rows and all(len(row.cells) > 1 and not row.cells[0] for row in rows):
        for row in rows:
            del row.cells[0]
    return rows


def unescape(cell: str) -> str:
    """The text that `csv_text` was given."""
    return cell[1:] if re.match("'" + _FORMULA, cell) else cell


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Value]]) -> str:
    """CSV in which text that a spreadsheet would take for a formula starts with an apostrophe."""

    def cell(value: Value) -> str:
        if isinstance(value, int | float | np.number):
            return str(value)
        text = show(value)
        text = "'" + text if re.match(_FORMULA, text) else text
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

    return "".join(",".join(map(cell, row)) + "\n" for row in chain([header], rows))


def write_csv(path: FilePath, header: Sequence[str], rows: Iterable[Sequence[Value]]) -> None:
    write_atomically(path, csv_text(header, rows))
