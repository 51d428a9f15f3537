"""The text of a `.rasp` program, places in it, and errors that point at one."""

import codecs
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rasp_anchor.errors import RaspAnchorError

MOST_CHARACTERS = 1_000_000
_SHOWN = 100  # characters of a long line that an error shows


@dataclass(frozen=True, eq=False)
class Source:
    """One file's text, with newlines for its line ends."""

    path: str
    text: str
    is_library: bool = False  # errors and pages point at the call, and never into the library

    @classmethod
    def of(cls, text: str, path: str) -> "Source":
        """The source for text that may have a byte-order mark and any kind of line end."""
        if len(text) > MOST_CHARACTERS:
            raise RaspAnchorError(f"{path} has more than {MOST_CHARACTERS:,} characters. Shorten it.")
        return cls(path, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))

    @classmethod
    def read(cls, path: str) -> "Source":
        if not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
            raise RaspAnchorError(f"There is no file {path}. Check the path.")
        try:
            with Path(path).open("rb") as file:
                data = file.read(4 * MOST_CHARACTERS + 8)
            is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            return cls.of(data.decode("utf-16" if is_utf16 else "utf-8"), path)
        except OSError as error:
            raise RaspAnchorError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise RaspAnchorError(f"{path}:{line} is not UTF-8 text. Save the file as UTF-8.") from error

    @cached_property
    def lines(self) -> tuple[str, ...]:
        return tuple(self.text.split("\n"))


@dataclass(frozen=True)
class Span:
    """The characters `start` to `stop` of a source."""

    source: Source
    start: int
    stop: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.stop]

    @cached_property
    def lines(self) -> range:
        """The numbers of its lines, from 1."""
        first = self.source.text.count("\n", 0, self.start) + 1
        return range(first, first + self.text.count("\n") + 1)

    @property
    def column(self) -> int:
        """Of its first character, from 1."""
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def underlined(self) -> str:
        """Its first line, above a line of carets."""
        line = self.source.lines[self.lines[0] - 1]
        skipped = max(0, self.column - _SHOWN // 2) if len(line) > _SHOWN else 0
        shown = "".join(letter if letter.isprintable() else " " for letter in line[skipped:][:_SHOWN])
        indent = self.column - 1 - skipped
        carets = "^" * max(1, min(self.stop - self.start, len(shown) - indent))
        return f"    {shown}\n    {' ' * indent}{carets}"


class Mistake(Exception):
    """A cause and its remedy, from code that does not know the place. The session adds that."""


class TextError(RaspAnchorError):
    """A mistake at one place in `.rasp` text."""

    def __init__(self, span: Span, problem: str, *, is_unfinished: bool = False) -> None:
        super().__init__(f"{span.source.path}:{span.lines[0]}:{span.column}: {problem}\n{span.underlined()}")
        self.span = span
        self.problem = problem
        self.is_unfinished = is_unfinished  # more text may mend it

    def __reduce__(self) -> tuple[type[RaspAnchorError], tuple[str]]:
        return RaspAnchorError, (str(self),)  # so that it can cross between processes
