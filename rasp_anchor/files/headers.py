"""Telling a table's title and header from its data, and which columns hold what."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.rows import IsToken, Row, separator, without_padding
from rasp_anchor.language.values import Vocabulary

INPUT_NAMES = ("tokens", "input", "inputs", "sequence", "sequences", "seq", "prompt", "source", "question")
LABEL_NAMES = ("label", "labels", "output", "outputs", "target", "targets", "answer", "answers")
INDEX_NAMES = ("", "#", "id", "index", "row", "unnamed: 0")
MOST_HEADINGS = 12  # titles and headers above the data
_NUMBERED = re.compile(r"(?P<stem>\D*?)[ _]?(?P<number>\d+)")
_LETTER = re.compile(r"[^\W\d]")
_ROW_NUMBER_HEADING = re.compile(r"#[,;\t]")  # as in "#,first,second"


def first_of(wanted: Iterable[str], names: Sequence[str]) -> int | None:
    """The column of the first of the `wanted` names that is among `names`."""
    return next((names.index(name) for name in wanted if name in names), None)


def separate(rows: list[Row], vocabulary: Vocabulary, is_token: IsToken) -> tuple[Row | None, list[Row]]:
    """The row that names the columns, if any, and the data. Any other row left out gets a warning."""
    header: Row | None = None
    titles: list[Row] = []
    start = 0
    for row in rows:
        if row.is_comment:
            if _names_columns(row) or _ROW_NUMBER_HEADING.match(row.text):
                header = row
        elif all(map(is_token, row.cells)):
            break
        elif _names_columns(row) and (header is None or len(row.cells) >= len(header.cells)):
            if header and not header.is_comment:
                titles.append(header)  # it only looked like a header
            header = row
        elif len(titles) < MOST_HEADINGS and _is_prose(row, rows[-1], vocabulary, is_token):
            titles.append(row)
        else:
            break
        start += 1

    data = [row for row in rows[start:] if not row.is_comment]
    if not data:
        return header, titles[-1:]  # read as an input, so that the message says what is wrong with it
    if header is None and len(data) > 1 and _counts_columns(data[0], at_least=2):
        _check_for_row_numbers(data[0], data[1:])
        data[0].warn("is read as an input. If it numbers the columns, delete it")
    elif start > 0:
        _check_for_row_numbers(header or rows[start - 1], data)
    for title in titles:
        title.warn("is not made of tokens, so it is skipped as a title or header")
    if header is None and titles and len(titles[-1].cells) == len(data[0].cells):
        header = titles[-1]
    return header, data


def _check_for_row_numbers(heading: Row, data: list[Row]) -> None:
    """A printed table has no name above its row numbers, which would then be read as tokens."""
    names = heading.names
    first_cells = [row.cells[0].split(" ")[0] for row in data]
    if names[0] in INDEX_NAMES or not all(cell.isdecimal() and len(cell) < 10 for cell in first_cells):
        return
    numbers = [int(cell) for cell in first_cells]
    counts_rows = numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    lacks_one_name = len(names) > 1 and all(len(row.cells) == len(names) + 1 for row in data)
    is_indented = heading.indent > data[0].indent and len(data[0].cells) > len(names)

    # Each sign alone is common in files that have no row numbers.
    signs = [counts_rows, lacks_one_name, is_indented].count(True)
    if signs >= 2 and not heading.is_comment:
        raise RaspAnchorError(
            f"{heading.place}: the rows have more cells than {heading.text[:60]!r} has names, so their first "
            "may be a row number. Name that column `id`, or delete this line if the numbers are tokens."
        )
    may_name_the_numbers = len(names) == len(data[0].cells) and not _names_columns(heading)
    if counts_rows and len(data) > 1 and (lacks_one_name or may_name_the_numbers):
        heading.warn(
            "is above a column that counts the rows, which is read as tokens. If wrong, name it `id`"
        )


def _numbered_columns(names: Sequence[str]) -> list[int]:
    """Columns such as t0, t1, t2, in the order of their numbers."""
    matches = {column: match for column, name in enumerate(names) if (match := _NUMBERED.fullmatch(name))}
    stems = {match["stem"] for match in matches.values()}
    if len(stems) != 1:
        return []
    return sorted(matches, key=lambda column: int(matches[column]["number"]))


def _counts_columns(row: Row, at_least: int = 3) -> bool:
    """Whether this could be the header that pandas gives to columns without names."""
    names = [name for name in row.names if name not in ("", *LABEL_NAMES)]
    return len(names) >= at_least and names == [str(number) for number in range(len(names))]


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _names_columns(row: Row) -> bool:
    names = row.names
    has_known_name = first_of(INPUT_NAMES + LABEL_NAMES, names) is not None
    if separator(row.text) == " ":  # "My inputs for Monday" is a title
        has_known_name &= all(name in INPUT_NAMES + LABEL_NAMES + INDEX_NAMES for name in names)
    like_t0 = [column for column in _numbered_columns(names) if not _is_number(names[column])]
    return has_known_name or _counts_columns(row) or len(like_t0) > len(names) / 2


def _is_prose(row: Row, last_row: Row, vocabulary: Vocabulary, is_token: IsToken) -> bool:
    """Whether a row is plainly not a mistyped input."""
    is_shaped_like_data = len(row.cells) == len(last_row.cells)
    if is_shaped_like_data and any(map(is_token, row.cells)):
        return False
    words = " ".join(row.cells).split()
    if sum(map(is_token, words)) > len(words) / 2:
        return False
    longest_token = max((len(token) for token in vocabulary.tokens if isinstance(token, str)), default=0)

    def is_unlike_any_token(word: str) -> bool:
        if is_token(word) or _is_number(word) or not _LETTER.search(word):
            return False
        is_tokens_run_together = all(map(is_token, word))
        return len(word) > longest_token and not is_tokens_run_together

    return any(map(is_unlike_any_token, words))


@dataclass(frozen=True)
class Columns:
    """Where a row keeps its input and its label."""

    tokens: list[int] | None = None  # None: every cell but the label, however many the row has
    label: int | None = None  # -1: the row's last cell
    count: int = 0  # how many names the header has

    def pick(self, cells: Sequence[str], blank_is_token: bool) -> tuple[list[str], str]:
        """A row's cells of tokens, and its label or "". For `blank_is_token`, see `text_rows`."""
        if self.tokens is None:
            picked = list(cells)
            label = "" if self.label is None else picked.pop(self.label)
            return without_padding(picked, blank_is_token), label
        if len(cells) > self.count:
            raise RaspAnchorError(
                f"The row has {len(cells)} cells and the header {self.count}. Name every column (a row "
                "number as `id`), or quote a sequence that holds the separator."
            )
        picked = [cells[column] for column in self.tokens if column < len(cells)]
        label = ""
        if self.label is not None and self.label < len(cells):
            label = cells[self.label]
        return without_padding(picked, blank_is_token), label


def columns(header: Row | None, first: Row, is_token: IsToken, labelled: bool) -> Columns:
    """What the `header` says of the rows, of which `first` is one. `labelled` rows must have a label."""
    if header is None:
        return Columns(label=-1 if labelled else None)
    names = header.names
    tokens, label = _named_columns(header, labelled)
    _check_unread_columns(header, first, tokens, label, is_token, labelled)

    # A header need not have a name for each cell: "tokens label" may stand above one token a cell.
    names_nothing_else = len(names) == len(tokens) + (label is not None)
    has_one_input_name = first_of(INPUT_NAMES, names) is not None
    numbers_the_tokens = len(tokens) > 1 and tokens == _numbered_columns(names)
    cell_count_differs = len(first.cells) != len(names)
    has_more_cells = len(first.cells) > len(names)
    if numbers_the_tokens or _ROW_NUMBER_HEADING.match(header.text):
        is_loose = header.is_comment and cell_count_differs and not has_more_cells and names[0] != ""
    else:
        is_loose = (
            (names_nothing_else and label is None)
            or (names_nothing_else and has_one_input_name and has_more_cells)
            or (header.is_comment and cell_count_differs)
        )
    if not is_loose:
        return Columns(tokens, label, len(names))
    if label is None:
        return Columns()
    return Columns(label=0 if label == 0 else -1)


def _named_columns(header: Row, labelled: bool) -> tuple[list[int], int | None]:
    """The columns of the tokens, and that of the label."""
    names = header.names
    last = len(names) - 1
    label = first_of(LABEL_NAMES, names)
    if label is None and names[last] == "y":
        label = last
    candidates = [column for column, name in enumerate(names) if column != label and name not in INDEX_NAMES]
    whole_input = first_of(INPUT_NAMES, names)
    tokens = [whole_input] if whole_input is not None else _numbered_columns(names) or candidates
    if label is not None or not labelled:
        return tokens, label

    # No name says "label", so it is the last column, unless the header says that this holds tokens.
    names_the_tokens = whole_input is not None or tokens != candidates or _names_columns(header)
    if names_the_tokens and candidates and candidates[-1] in tokens:
        raise RaspAnchorError(f"{header.place}: no column holds labels. Name one `label`.")
    return [column for column in tokens if column != last], last


def _check_unread_columns(
    header: Row, first: Row, tokens: list[int], label: int | None, is_token: IsToken, labelled: bool
) -> None:
    """Warn of the columns that are not read. One that could be part of the input is an error."""
    names = header.names
    unread = [
        column
        for column, name in enumerate(names)
        if column != label and column not in tokens and name not in INDEX_NAMES
    ]
    holds_a_token = {column for column, cell in enumerate(first.cells) if is_token(cell)}
    whole_input = first_of(INPUT_NAMES, names)
    has_one_token_a_cell = whole_input is None or whole_input in holds_a_token
    for column in unread:
        if has_one_token_a_cell and column in holds_a_token:
            raise RaspAnchorError(
                f"{header.place}: the column {names[column]!r} may or may not be part of the input. "
                "Number it like the others, or delete it."
            )
    if label is not None and not labelled:
        unread.append(label)
    if unread:
        header.warn(f"has columns that are not read: {', '.join(names[column] for column in unread)}")
