"""A source file's comments and docstrings, and which statements each is about."""

import inspect
import re
from collections.abc import Iterable, Iterator
from itertools import count, takewhile

from rasp_anchor.report.statements import File, Statement, span

# Notes to tools, and statements of .rasp text that have been put out of use.
_NOT_PROSE = re.compile(r"!|noqa\b|(type|fmt|ruff|mypy|pyright|pylint|pragma):|rasp-anchor \{|\w+ *=.*;$")
_SECTION = re.compile(r"\s*(Args|Returns|Raises|Examples?|Notes?):$")  # of a docstring. Its prose ends there


class Comments:
    """What the author of a Python or `.rasp` file wrote for its readers."""

    def __init__(self, file: File) -> None:
        from pygments import lexers, token

        self.file = file
        self._alone: dict[int, str] = {}  # by line: comments that have the line to themselves
        self._trailing: dict[int, str] = {}
        number = 1
        # Both languages write comments and strings alike, and a lexer passes over a # in a string.
        for kind, text in lexers.PythonLexer(stripnl=False).get_tokens("\n".join(file.lines)):
            if kind in token.Comment:
                is_alone = file.lines[number - 1].lstrip().startswith("#")
                (self._alone if is_alone else self._trailing)[number] = text.lstrip("#").strip()
            number += text.count("\n")

    def with_comments(self, shown: set[int]) -> set[int]:
        """The `shown` lines, with the comments just above them and the prose of their docstrings."""
        lines = set(shown)
        for number in shown:
            lines.update(takewhile(self._alone.__contains__, count(number - 1, -1)))
            if docstring := self.file.docstrings.get(number):
                *body, closing = span(docstring)
                lines.difference_update(body)
                lines.update(takewhile(lambda n: _is_no_section(self.file.lines[n - 1]), body), [closing])
        return {number for number in lines if self.file.lines[number - 1].strip()}

    def on(self, statements: Iterable[Statement]) -> Iterator[tuple[str, list[Statement]]]:
        """Each remark in the file, and those of the `statements` that it is about. Either may be empty."""
        in_order = sorted(statements, key=lambda statement: statement.lines[0])
        for start in self._alone:
            if start - 1 not in self._alone:
                block = list(takewhile(self._alone.__contains__, count(start)))
                covered = set(self._covered_by(block))
                about = [statement for statement in in_order if statement.lines[0] in covered]
                yield _prose(self._alone[number] for number in block), about
        for statement in in_order:
            first, last = statement.lines[0], statement.lines[-1]
            is_function = self.file.lines[first - 1].lstrip().startswith("def ")  # one that a Map applies
            if not is_function:
                yield _prose([self._trailing.get(last, "")]), [statement]
            elif docstring := self.file.docstrings.get(first):
                lines = inspect.cleandoc(str(docstring.value)).splitlines()
                yield " ".join(line for line in takewhile(_is_no_section, lines) if line), [statement]

    def _covered_by(self, block: list[int]) -> list[int]:
        """A comment that opens a paragraph is about all of it, up to another. Any other is about one line."""
        lines = self.file.lines
        before = lines[block[0] - 2].rstrip() if block[0] > 1 else ""
        opens_paragraph = not before or before.endswith((":", "{", '"""'))
        following = range(block[-1] + 1, len(lines) + 1)
        paragraph = list(takewhile(lambda n: lines[n - 1].strip() and n not in self._alone, following))
        return paragraph if opens_paragraph else paragraph[:1]


def _is_no_section(line: str) -> bool:
    return not _SECTION.match(line)


def _prose(comments: Iterable[str]) -> str:
    return " ".join(comment for comment in comments if comment and not _NOT_PROSE.match(comment))
