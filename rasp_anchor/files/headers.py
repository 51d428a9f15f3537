"""Telling a table's title and header from its data, and which columns hold what."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.formats import FilePath, Row, separator
from rasp_anchor.language.values import Vocabulary

INPUT_NAMES = ("tokens", "input", "inputs", "sequence", "sequences", "seq", "prompt", "source", "question")
LABEL_NAMES = ("label", "labels", "output", "outputs", "target", "targets", "answer", "answers")
_INDEX_NAMES = ("", "id", "index", "row", "unnamed: 0")
_NUMBERED = re.compile(r"(\D*?)[ _]?(\d+)")
MOST_HEADINGS = 12


def warn(path: FilePath, row: Row, what: str) -> None:
    warnings.warn(f"{path}, {row.place}: {row.text[:60]!r} {what}.", RaspAnchorWarning, stacklevel=2)


def names_of(row: Row) -> list[str]:
    return [cell.strip().lower() for cell in row.cells]


def first_of(wanted: Iterable[str], names: Sequence[str]) -> int | None:
    return next((names.index(name) for name in wanted if name in names), None)


def _numbered_columns(names: Sequence[str]) -> list[int]:
    """Columns such as t0, t1, t2, in the order of their numbers."""
    found = {column: match for column, name in enumerate(names) if (match := _NUMBERED.fullmatch(name))}
    if len({match[1] for match in found.values()}) != 1:
        return []
    return sorted(found, key=lambda column: int(found[column][2]))


def _counts_columns(row: Row) -> bool:
    """Whether this could be the header that pandas gives to columns without names."""
    names = [name for name in names_of(row) if name not in ("", *LABEL_NAMES)]
    return len(names) > 2 and names == [str(number) for number in range(len(names))]


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _names_columns(row: Row) -> bool:
    names = names_of(row)
    lettered = [column for column in _numbered_columns(names) if not _is_number(names[column])]
    known = first_of(INPUT_NAMES + LABEL_NAMES, names) is not None
    if separator(row.text) == " ":  # "My inputs for Monday" is a title
        known = known and all(name in INPUT_NAMES + LABEL_NAMES + _INDEX_NAMES for name in names)
    return known or _counts_columns(row) or len(lettered) > len(names) / 2


def _is_prose(row: Row, below: Row, vocabulary: Vocabulary, is_token: Callable[[str], bool]) -> bool:
    """Whether a row is plainly not a mistyped input."""
    words = " ".join(row.cells).split()
    strange = [word for word in words if not is_token(word) and not _is_number(word)]
    if len(row.cells) == len(below.cells) and any(is_token(cell) for cell in row.cells):
        return False
    longest = max((len(token) for token in vocabulary.tokens if isinstance(token, str)), default=0)
    unlike_tokens = [word for word in strange if len(word) > longest and not all(map(is_token, word))]
    return 2 * sum(map(is_token, words)) <= len(words) and any(
        re.search(r"[^\W\d]", w) for w in unlike_tokens
    )


def separate(
    path: FilePath, rows: list[Row], vocabulary: Vocabulary, is_token: Callable[[str], bool]
) -> tuple[Row | None, list[Row]]:
    """The row that names the columns, if any, and the data. Any other row left out gets a warning."""
    header, skipped = None, []
    start = 0
    for row in rows:
        if row.comment:
            header = row if _names_columns(row) else header
        elif all(map(is_token, row.cells)):
            if _counts_columns(row) and "," in row.text and start == 0 and len(rows) > 1:
                warn(path, row, "is read as an input. If it numbers the columns, delete it")
            break
        elif _names_columns(row) and header is None:
            header = row
        elif _names_columns(row) and header is not None and len(row.cells) >= len(header.cells):
            skipped += [] if header.comment else [header]
            header = row
        elif len(skipped) < MOST_HEADINGS and _is_prose(row, rows[-1], vocabulary, is_token):
            skipped.append(row)
        else:
            break
        start += 1
    data = [row for row in rows[start:] if not row.comment]
    if not data and skipped:
        return header, skipped[-1:]  # so that the message says what is wrong with it
    for row in skipped:
        warn(path, row, "is not made of tokens, so it is skipped as a title or header")
    if header is None and skipped and data and len(skipped[-1].cells) == len(data[0].cells):
        header = skipped[-1]
    return header, data


@dataclass(frozen=True)
class Columns:
    """Where a row keeps its input and its label. `tokens` is None for every column but the label."""

    tokens: list[int] | None = None
    label: int | None = None
    count: int = 0

    def pick(self, cells: Sequence[str]) -> tuple[list[str], str]:
        if self.tokens is None:
            label = None if self.label is None else self.label % len(cells)
            picked = [cell for column, cell in enumerate(cells) if column != label]
        elif len(cells) > self.count:
            raise RaspAnchorError(
                f"The row has {len(cells)} cells and the header {self.count}. "
                "Quote a sequence that holds the separator, or name every column."
            )
        else:
            cells, label = [*cells, *[""] * (self.count - len(cells))], self.label
            picked = [cells[column] for column in self.tokens]
        while picked and not picked[-1]:
            picked.pop()
        return picked, "" if label is None else cells[label]


def columns(
    path: FilePath, header: Row | None, first: Row, is_token: Callable[[str], bool], labelled: bool
) -> Columns:
    if header is None:
        return Columns(label=-1 if labelled else None)
    names = names_of(header)
    label = first_of(LABEL_NAMES, names)
    if label is None and names[-1] == "y":
        label = len(names) - 1
    others = [column for column, name in enumerate(names) if column != label and name not in _INDEX_NAMES]
    whole = first_of(INPUT_NAMES, names)
    tokens = [whole] if whole is not None else _numbered_columns(names) or others
    if label is None and labelled:
        if (
            others
            and others[-1] in tokens
            and (whole is not None or tokens != others or _names_columns(header))
        ):
            raise RaspAnchorError(f"{path}, {header.place}: no column holds labels. Name one `label`.")
        label = len(names) - 1
        tokens = [column for column in tokens if column != label]
    unused = [column for column in others if column != label and column not in tokens]
    one_token_a_cell = whole is None or all(map(is_token, first.cells[whole : whole + 1]))
    for column in unused:
        if one_token_a_cell and column < len(first.cells) and is_token(first.cells[column]):
            raise RaspAnchorError(
                f"{path}, {header.place}: the column {names[column]!r} may or may not be part of the input. "
                "Number it like the others, or delete it."
            )
    if unused := unused + ([label] if label is not None and not labelled else []):
        warn(path, header, f"has columns that are not read: {', '.join(names[column] for column in unused)}")
    alone = len(names) == len(tokens) + (label is not None)
    if alone and tokens == sorted(tokens) and label is None:
        return Columns()
    if alone and whole is not None and not header.comment and len(first.cells) > len(names):
        return Columns(label=0 if label == 0 else -1)  # "tokens label" above one token a cell
    if header.comment and len(names) != len(first.cells):
        return Columns(label=(0 if label == 0 else -1) if label is not None else None)
    return Columns(tokens, label, len(names))
