"""From lines of text to rows of cells, and from rows to CSV."""

import csv
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.values import Value, show

IsToken = Callable[[str], bool]

_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"  # with leading apostrophes, so that escaping can be undone
_NEEDS_QUOTES = re.compile(r'[\s,;"]|^[#/`(\[{]')
_DECORATION = re.compile(r"```\w*|sep=.")  # a code fence, and Excel's hint
_COMMENT = re.compile(r"//|#(?![A-Z]{1,5}[/!?]|#+[,;\t])")  # but not #N/A, #REF! or ####
_QUOTED = re.compile(r'"[^"]*(?:"|$)')
# Each alternative captures what is inside the brackets and what follows them, such as a label.
_BRACKETED = re.compile(
    r"""(?:array)? [\[(]+ ([^\[\]()]*) [\])]+ ([^\[\]()]*) [\])]? ,?   # (1, 2) or array([[1, 2],
      | \[+ ([^\[\]]*) \]+ (.*)                                        # [(, )], where ( and ) are tokens
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Row:
    """One line of a text file, or more if a quoted cell runs on."""

    place: str  # such as "inputs.csv, line 3"
    cells: list[str]  # of a comment: those after its marker
    text: str
    indent: int
    is_comment: bool

    @property
    def names(self) -> list[str]:
        """The cells as a header's names are compared."""
        return [cell.strip().lower() for cell in self.cells]

    def warn(self, what: str) -> None:
        """Warn that this row `what`, such as "is skipped as a title"."""
        warnings.warn(f"{self.place}: {self.text[:60]!r} {what}.", RaspAnchorWarning, stacklevel=2)


def separator(line: str) -> str:
    """What separates a line's cells. Commas come last, since they also stand inside cells."""
    unquoted = _QUOTED.sub("", line)
    return next((mark for mark in "\t;," if mark in unquoted), " ")


def split(line: str, mark: str | None = None, following: Iterable[str] = ()) -> list[str]:
    """The cells of `line` between `mark`s. A quoted cell may run on into the `following` lines."""
    mark = mark or separator(line)
    if mark == " ":
        line = line.strip() if '"' in line else " ".join(line.split())
    consumed = []

    def lines() -> Iterator[str]:
        for each in chain([line], following, [""]):
            consumed.append(each + "\n")
            yield each + "\n"

    try:
        cells = next(csv.reader(lines(), delimiter=mark, skipinitialspace=True))
        if len(consumed) > 1:  # a quote ran on, and must have been closed at the end of a cell
            next(csv.reader(consumed, delimiter=mark, skipinitialspace=True, strict=True))
    except csv.Error as error:
        cause = "A quote is never closed" if len(consumed) > 1 else f"The row cannot be read ({error})"
        raise RaspAnchorError(f'{cause}. Check the quotes; inside quotes, write one as "".') from error
    return cells


def split_tokens(line: str, is_token: IsToken, following: Iterable[str] = ()) -> list[str]:
    """`split`, where a sequence may be in brackets, and brackets and separators may themselves be tokens."""
    bare = line.strip()
    if "\t" not in line and all(map(is_token, bare.split())):
        return bare.split()
    if not bare or is_token(bare[0]):
        return split(line, None, following)
    if bare in ("[", "]", "],"):  # the first or last line of a printed list
        return []
    bracketed = _BRACKETED.fullmatch(bare)
    if bracketed is None or is_token(bare):
        return split(line, None, following)

    inside, after = (part for part in bracketed.groups() if part is not None)
    cells_after = split(after.lstrip(",; \t"))
    if not any(cells_after):
        return split(inside.strip())
    # The brackets stay, or an accountant's negative "(1)" among other cells would be read as 1.
    sequence = f"[{inside}]" if bare[0] == "[" else f"({inside})"
    return [sequence, *cells_after]


def without_padding(cells: Sequence[str], blank_is_token: bool = False) -> list[str]:
    """The cells up to the last that is not empty: spreadsheets pad short rows."""
    kept = list(cells)
    while kept and not kept[-1]:
        if blank_is_token:
            raise _blank_is_ambiguous("end")
        kept.pop()
    return kept


def text_rows(
    text: str,
    path: object,
    cells_of: Callable[[str, Iterator[str]], list[str]],
    *,
    comments: bool = True,
    blank_is_token: bool = False,
) -> list[Row]:
    """The rows that are not empty, less any empty columns to the left of them all.

    Args:
        text: a whole file.
        path: its name, for messages.
        cells_of: splits a line, and may take more from the lines that follow.
        comments: whether # and // start comments.
        blank_is_token: whether an empty cell may be a value, so that none can be dropped.
    """
    rows = []
    numbered_lines = enumerate(text.split("\n"), start=1)
    for number, line in numbered_lines:
        bare = line.strip()
        if not bare or _DECORATION.fullmatch(bare):
            continue
        place = f"{path}, line {number}"
        marker = _COMMENT.match(bare) if comments else None
        try:
            if marker:
                cells = without_padding(split(bare[marker.end() :].replace('"', "")))
            else:
                following = (later for _, later in numbered_lines)
                cells = without_padding(cells_of(line, following), blank_is_token)
        except RaspAnchorError as error:
            raise RaspAnchorError(f"{place}: {error}") from None
        if cells:
            indent = len(line) - len(line.lstrip())
            rows.append(Row(place, cells, bare, indent, is_comment=marker is not None))

    while rows and all(len(row.cells) > 1 and not row.cells[0] for row in rows):
        if blank_is_token:
            raise RaspAnchorError(f"{rows[0].place}: {_blank_is_ambiguous('start')}")
        for row in rows:
            del row.cells[0]
    return rows


def _blank_is_ambiguous(side: str) -> RaspAnchorError:
    return RaspAnchorError(
        f"The empty cell at the row's {side} may be padding, or the blank value that the vocabulary has. "
        "Give the file as JSON."
    )


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Value]]) -> str:
    """CSV in which text that a spreadsheet would take for a formula starts with an apostrophe."""
    lines = [",".join(map(_csv_cell, row)) + "\n" for row in chain([header], rows)]
    return "".join(lines)


def _csv_cell(value: Value) -> str:
    if isinstance(value, int | float | np.number):
        return str(value)
    text = show(value)
    if re.match(_FORMULA, text):
        text = "'" + text
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text


def unescape(cell: str) -> str:
    """The text that `csv_text` was given."""
    return cell[1:] if re.match("'" + _FORMULA, cell) else cell
