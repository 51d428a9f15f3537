"""A table as LaTeX that needs no package, and that fits a page.

A table that is too large is set smaller, and then its cells are wrapped. What still does not fit is left to
the CSV file, and a note under the table says so. Lines are broken here, since TeX can be told the width of a
cell but never the height of a table.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from rasp_anchor.report.findings import LongTable, Table
from rasp_anchor.report.tex_text import escaped, width


@dataclass(frozen=True)
class _Size:
    """What the page of a standard class holds at 10, 11 or 12 points, with room left for a caption."""

    command: str
    width: float  # in ems
    lines: int
    padding: float  # in ems, on each side of a cell


_NORMAL = _Size("", width=32.5, lines=33, padding=0.6)
_SMALL = _Size(r"\footnotesize\setlength{\tabcolsep}{.35em}", width=38.5, lines=40, padding=0.35)
_LONGEST_WORD = 7.0  # ems. A longer word is broken sooner than a column is left out
_MOST_LINES = 12  # of one cell
_NARROWEST_NOTE = 16.0
_WORDS = re.compile(r".+?(?:[ _]+|/(?!\d)|(?<=[a-z])[-.](?=[a-z])|$)")  # a line may end after each


def tabular(table: Table, csv_name: str) -> str:
    """`csv_name` is the file that has the whole table."""
    note = ""
    if isinstance(table, LongTable):
        note = table.note
        table = table.brief
    header, body = list(table.columns), _body(table)

    size = _NORMAL if _fits_unwrapped(header, body, _remark(note, csv_name, {})) else _SMALL
    widths = _column_widths(header, body, size)
    rows = [
        [_wrapped(text, room) for text, room in zip(row, widths, strict=False)] for row in [header, *body]
    ]
    note_width = max(_NARROWEST_NOTE, sum(widths) + 2 * size.padding * (len(widths) - 1))

    def note_lines() -> list[str]:
        kept = {"rows": (len(rows) - 1, len(body)), "columns": (len(widths), len(header))}
        remark = _remark(note, csv_name, kept)
        return _wrapped(remark, note_width) if remark else []

    del rows[size.lines :]
    while sum(map(_height, rows)) + len(note_lines()) > size.lines:
        rows.pop()

    remarks = note_lines()
    alignments = [_alignment(table, place) for place in range(len(widths))]
    lines = [
        rf"\begin{{tabular}}{{{''.join(alignments)}}}",
        r"\hline",
        _row(rows[0], alignments, "b"),
        r"\hline",
        *(_row(row, alignments, "t") for row in rows[1:]),
        r"\hline\noalign{\smallskip}" if remarks else r"\hline",
        *(rf"\multicolumn{{{len(widths)}}}{{l}}{{{escaped(line)}}} \\" for line in remarks),
        r"\end{tabular}",
    ]
    source = "\n".join(lines)
    if size.command:
        source = f"{{{size.command}%\n{source}}}"
    return f"% {escaped(table.title)}\n{source}\n"


def _remark(note: str, csv_name: str, kept: dict[str, tuple[int, int]]) -> str:
    """What stands under a table. `kept` has how many rows, and columns, are printed out of how many."""
    cuts = [f"{count} of {total:,} {what}" for what, (count, total) in kept.items() if count < total]
    sentences = [f"Only the first {' and '.join(cuts)} fit."] if cuts else []
    if note:
        sentences.append(note)
    return " ".join([*sentences, f"The full table is {csv_name}."]) if sentences else ""


def _alignment(table: Table, place: int) -> str:
    return "r" if all(isinstance(row[place], Real | None) for row in table.rows) else "l"


def _body(table: Table) -> list[list[str]]:
    """The cells as text. A name that leads several rows stands once, and a number has a true minus."""
    body = table.cells()
    for number, row in enumerate(table.rows):
        is_repeat = number > 0
        for place, value in enumerate(row):
            may_lead = isinstance(value, str) and place < min(2, len(row) - 1)
            is_repeat = is_repeat and may_lead and value == table.rows[number - 1][place]
            if is_repeat:
                body[number][place] = ""
            elif isinstance(value, Real):
                body[number][place] = re.sub("^-", "\N{MINUS SIGN}", body[number][place])
    return body


def _fits_unwrapped(header: list[str], body: list[list[str]], note: str) -> bool:
    columns = list(zip(header, *body, strict=True))
    total = sum(_widest_line(column) + 2 * _NORMAL.padding for column in columns)
    lines = sum(max(text.count("\n") for text in row) + 1 for row in [header, *body])
    return total <= _NORMAL.width and lines + len(_wrapped(note, _NARROWEST_NOTE)) <= _NORMAL.lines


def _column_widths(header: list[str], body: list[list[str]], size: _Size) -> list[float]:
    """For as many columns as fit. Each gets its longest word, and the body comes before the header."""
    columns = list(zip(header, *body[: size.lines], strict=True))
    widths: list[float] = []
    for column in columns:
        words = (word.rstrip(" ") for text in column for word in _WORDS.findall(text.replace("\n", " ")))
        least = min(max(map(width, words), default=0), _LONGEST_WORD)
        if sum(widths) + least + 2 * size.padding * (len(widths) + 1) > size.width:
            break
        widths.append(least)

    room = size.width - 2 * size.padding * len(widths)
    kept = columns[: len(widths)]
    widths = _widened(widths, [_widest_line(column[1:]) for column in kept], room)
    return _widened(widths, [_widest_line(column) for column in kept], room)


def _widened(widths: list[float], wanted: list[float], room: float) -> list[float]:
    """Columns that lack least are served first, so that few columns wrap. The others share what is left."""
    widths = list(widths)
    lacks = sorted((want - has, place) for place, (want, has) in enumerate(zip(wanted, widths, strict=True)))
    for served, (lack, place) in enumerate(lacks):
        spare = room - sum(widths)
        fair_share = spare / (len(lacks) - served)
        widths[place] += max(0, lack if lack <= spare else fair_share)
    return widths


def _widest_line(texts: Sequence[str]) -> float:
    return max((width(line) for text in texts for line in text.split("\n")), default=0)


def _wrapped(text: str, room: float) -> list[str]:
    """The lines of a cell that is `room` ems wide."""
    room += 1e-6  # sums of widths round differently
    lines = []
    for paragraph in text.split("\n"):
        line = ""
        for word in _WORDS.findall(paragraph):
            pieces = [word] if width(word.rstrip(" ")) <= room else list(word)
            for piece in pieces:
                if line and width((line + piece).rstrip(" ")) > room:
                    lines.append(line.rstrip(" "))
                    line = ""
                line += piece
        lines.append(line.rstrip(" "))
    return lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 1], "…"]


def _height(row: list[list[str]]) -> int:
    return max(map(len, row))


def _row(row: list[list[str]], alignments: list[str], edge: str) -> str:
    """Cells of several lines are lined up at their `edge`: t for the top, or b for the bottom."""
    cells = []
    for lines, alignment in zip(row, alignments, strict=True):
        cell = r"\\".join(map(escaped, lines))
        if len(lines) > 1:
            cell = rf"\begin{{tabular}}[{edge}]{{@{{}}{alignment}@{{}}}}{cell}\end{{tabular}}"
        cells.append(cell)
    return " & ".join(cells) + r" \\"
