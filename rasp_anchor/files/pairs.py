"""Finding pairs of an input and an output in a file. Any word may be data, so no row is dropped silently."""

import re
import unicodedata
from dataclasses import replace
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.formats import FilePath, Located, json_values
from rasp_anchor.files.headers import INDEX_NAMES, INPUT_NAMES, LABEL_NAMES, MOST_HEADINGS, first_of
from rasp_anchor.files.records import ABSENT, input_and_label, numbered
from rasp_anchor.files.rows import Row, separator, split, text_rows, without_padding

_SPACED_COMMENT = re.compile(r"(#+|//+) ")


def as_pair(written: Any) -> tuple[str, str]:
    """The two texts of a row's cells, a JSON list or a JSON record."""
    if isinstance(written, dict):
        written = [side for side in input_and_label(written) if side is not ABSENT]
    sides = written if isinstance(written, list) else [written]
    texts = [str(side).strip() for side in sides if isinstance(side, str | int | float)]
    if len(sides) != 2 or len(texts) != 2 or not all(texts):
        raise RaspAnchorError(
            f"Expected an input and an output, but found {str(sides)[:80]}. Give two columns, "
            "or name two `input` and `output`, and quote text that holds the separator."
        )
    return _as_typed(texts[0]), _as_typed(texts[1])


def _as_typed(text: str) -> str:
    """Pasted text may look like typed text and still be tokenised differently."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def json_pairs(values: list[Located], text: str, path: FilePath) -> list[Located]:
    """What stands for each pair among the `values` of the JSON `text`."""
    if len(values) != 1:
        return values
    only = values[0].value
    if isinstance(only, list):
        is_many = all(isinstance(item, list | dict) for item in only)
        return json_values(text, path, unwrap=True) if is_many else values
    lists = [item for item in only.values() if isinstance(item, list)]
    if len(lists) == 1:  # as in {"pairs": [...]}
        return numbered(lists[0], path)
    # "question" and "answer" name a record's fields only if it has no others. Otherwise they are words.
    fields = [key for key in only if key.strip().lower() not in INDEX_NAMES]
    if len(fields) == 2 and ABSENT not in input_and_label(only):
        return values
    return [Located(f"{path}, key {key!r}", [key, output]) for key, output in only.items()]


def text_pairs(text: str, path: FilePath) -> list[Located]:
    """The cells that stand for each pair in a table. A header must name its columns."""
    lines = [line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    marks = [separator(line) for line in lines]
    mark = max("\t;, ", key=marks.count)
    rows = text_rows(text, path, lambda line, following: split(line, mark, following))
    rows = _without_comments(rows, mark)
    for row in rows:
        if any("\n" in cell and mark in cell.partition("\n")[2] for cell in row.cells):
            row.warn("has a quote that runs over several rows, which are read as one cell")

    start = _header_place(rows)
    if start is not None:
        for title in rows[:start]:
            title.warn("is above the header, so it is skipped as a title")
        return _under_header(rows[start], rows[start + 1 :])
    starts_with_a_phrase = len(rows) > 1 and len(rows[0].cells) == 1 and " " in rows[0].cells[0].strip()
    if starts_with_a_phrase:
        rows.pop(0).warn("is not a pair, so it is skipped as a title")
    return [Located(row.place, row.cells) for row in rows]


def _without_comments(rows: list[Row], mark: str) -> list[Row]:
    """A comment that has the shape of the data may be a pair, such as `#love,love`."""
    widths = {2, *(len(row.cells) for row in rows if not row.is_comment)} - {1}
    kept = []
    for row in rows:
        if not row.is_comment:
            kept.append(row)
            continue
        as_data = replace(row, cells=without_padding(split(row.text.replace('"', ""), mark)))
        if not kept and as_data.names[0] == "#" and mark != " " and _sides(as_data):
            kept.append(as_data)  # a header whose first column numbers the rows
        elif len(as_data.cells) not in widths or (not kept and _sides(row)):
            continue
        elif _SPACED_COMMENT.match(row.text):
            row.warn("is skipped as a comment. If it is a pair, put its first cell in double quotes")
        else:
            raise RaspAnchorError(
                f"{row.place}: {row.text[:60]!r} may be a pair or a comment. Put its first cell in double "
                "quotes, or delete the line."
            )
    return kept


def _sides(row: Row) -> tuple[int, int] | None:
    """The columns of the input and the output, if the row names both."""
    left = first_of(INPUT_NAMES, row.names)
    right = first_of(LABEL_NAMES, row.names)
    return None if left is None or right is None else (left, right)


def _header_place(rows: list[Row]) -> int | None:
    # Among plain pairs, a "question,answer" below the first row is one more pair.
    all_are_pairs = all(len(row.cells) == 2 for row in rows)
    candidates = rows[:1] if all_are_pairs else rows[:MOST_HEADINGS]
    return next((place for place, row in enumerate(candidates) if _sides(row)), None)


def _under_header(header: Row, rows: list[Row]) -> list[Located]:
    sides = _sides(header)
    assert sides is not None
    if len(header.cells) == 2 and not header.names[sides[0]].startswith("input"):
        header.warn("is read as the header. If it is a pair, put the header input,output above it")
    pairs = []
    for row in rows:
        fits_the_header = max(sides) < len(row.cells) <= len(header.cells)
        cells = [row.cells[column] for column in sides] if fits_the_header else [row.text]
        pairs.append(Located(row.place, cells))
    return pairs
