"""Finding the tokens that the words and cells of a file stand for."""

import ast
import unicodedata
from contextlib import suppress
from functools import lru_cache
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.rows import split_tokens, unescape, without_padding
from rasp_anchor.language.values import Value, Vocabulary, identity, show
from rasp_anchor.model.storage import from_json


class TextCells(list[str]):
    """TextCells of a text file. Unlike JSON's strings, they say nothing of a token's type."""


class Speller:
    """Looks words and JSON values up in one vocabulary, allowing for how files spell numbers and text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._exact = {identity(token): token for token in vocabulary.tokens}
        self._words = set(map(show, vocabulary.tokens))
        self.has_blank = any(not word.strip() for word in self._words)  # as "" or " "
        self._numbers = {token for token in vocabulary.tokens if type(token) in (int, float)}
        self._spelling = lru_cache(1 << 16)(self._known_spelling)
        self._parse = lru_cache(1 << 16)(vocabulary.parse)

    def knows(self, word: str) -> bool:
        """Whether `word` spells a token."""
        return self._spelling(word) is not None

    def holds(self, item: Any) -> bool:
        """Whether a JSON value is a token."""
        return self._key(item) in self._exact or self.knows(str(item))

    def looks_like_sequence(self, text: str) -> bool:
        """Whether `text` is several words, and not one token."""
        return not self.knows(text) and any(mark in text.strip() for mark in " ,;\t")

    def token(self, item: Any) -> Value:
        """The token that a JSON value is, or else spells."""
        key = self._key(item)
        return self._exact[key] if key in self._exact else self.spelt(str(item))

    def spelt(self, word: str) -> Value:
        """The token that `word` spells. Raises if there is none, or several."""
        if (spelling := self._spelling(word)) is not None:
            return self._parse(spelling)
        if not word.strip():
            raise RaspAnchorError("A value is missing. Fill it in, or remove the extra separator.")
        if all(letter in self._exact for letter in word):
            raise RaspAnchorError(f"Unknown token {word!r}. Put spaces between tokens: {' '.join(word[:40])}")
        return self.vocabulary.parse(word.strip()[:200])  # raises, with advice

    def sequence(self, written: Any) -> list[Value]:
        """The tokens of a list of values, or of text that spells them."""
        if isinstance(written, list | tuple) and not isinstance(written, TextCells):
            return [self.token(item) for item in written]
        cells: list[str] = written if isinstance(written, TextCells) else [str(written)]
        for _ in range(2):  # a quoted sequence in brackets takes two rounds
            is_whole_sequence = len(cells) == 1 and not self.knows(cells[0])
            if not is_whole_sequence:
                break
            if (items := self._python_list(cells[0])) is not None:
                return self.sequence(items)
            cells = without_padding(split_tokens(cells[0], self.knows), self.has_blank)
        return [self.spelt(cell) for cell in cells]

    def _python_list(self, text: str) -> list[Any] | None:
        """The list that `text` is in Python, as when pandas saves a column of lists."""
        if text.startswith("[") and not self.knows("["):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(literal := ast.literal_eval(text), list):
                    return literal
        return None

    @staticmethod
    def _key(item: Any) -> Any:
        with suppress(ValueError, KeyError, TypeError, ZeroDivisionError):
            item = from_json(item)
        return identity(item)

    def _known_spelling(self, word: str) -> str | None:
        """The form of `word` that the vocabulary reads."""
        tidy = unicodedata.normalize("NFC", word.strip()).replace("\N{MINUS SIGN}", "-")
        spellings = [word, unescape(word), tidy, unescape(tidy)]
        if len(tidy) > 2 and tidy[0] == tidy[-1] == "'":
            spellings.append(tidy[1:-1])
        if tidy.lower() in ("true", "false"):
            spellings.append(tidy.title())
        for spelling in spellings:
            if spelling in self._words:
                return spelling
        for spelling in spellings:  # 4.3e+01 for 43
            with suppress(ValueError):
                if float(spelling) in self._numbers:
                    return spelling
        return None
