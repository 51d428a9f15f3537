"""What `.rasp` text is compiled for, as people type it, and the comment in which a file keeps that.

    # rasp-anchor {"input": "5 1 3 7", "vocab": "0..9", "max_len": 12, "causal": true, "output": "key"}

The playground and the REPL write this line. Being a comment, it leaves the file valid for other interpreters.
"""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.reading import parse_tokens
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.text.source import Source
from rasp_anchor.language.values import Value, Vocabulary

_MARK = "# rasp-anchor "
_LINE = re.compile(rf"^{_MARK}(\{{.*)\n?", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """An empty one is not given."""

    input: str = ""
    vocab: str = ""  # as after --vocab. Empty: the input's tokens
    max_len: int = 0
    causal: bool = False
    output: str = ""  # the s-op to compile. Empty: the last

    @classmethod
    def fits(cls, record: Any) -> bool:
        """Whether JSON has only these fields, each of its type."""
        kinds = {field.name: field.type for field in fields(cls)}
        return isinstance(record, dict) and all(type(record[name]) is kinds.get(name) for name in record)

    def line(self) -> str:
        """The comment that keeps them, or nothing if none is given."""
        given = {name: value for name, value in asdict(self).items() if value}
        return f"{_MARK}{json.dumps(given, ensure_ascii=False)}\n" if given else ""

    def tokens(self) -> list[Value] | None:
        """The vocabulary. In the input, spaces separate tokens. With none, each letter is one."""
        if self.vocab.strip():
            return parse_vocab(self.vocab)
        words = self.input.split()
        return sorted(set(words if len(words) > 1 else words[0])) if words else None

    def example(self) -> list[Value]:
        """The tokens of the input."""
        return parse_tokens(self.input.split(), Vocabulary(self.tokens() or ())) if self.input.strip() else []


def settings_in(source: Source) -> Settings:
    """Those in the text's comment, if it has one."""
    found = _LINE.search(source.text)
    if found is None:
        return Settings()
    with suppress(ValueError, RecursionError):
        record = json.loads(found[1])
        if Settings.fits(record):
            return Settings(**record)
    line = source.text.count("\n", 0, found.start()) + 1
    example = Settings(input="a b", vocab="a..z", max_len=12, causal=True).line().strip()
    raise RaspAnchorError(f"{source.path}:{line}: Cannot read these settings. Write them as in: {example}")


def without_settings(text: str) -> str:
    return _LINE.sub("", text, count=1)


def literal_or_text(text: str) -> Any:
    """The value after `NAME=` on a command line: a Python literal (`3`, `1,2`, `None`), or else text."""
    if text in ("true", "false"):
        return text == "true"
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text


def spell_vocab(tokens: Sequence[Value]) -> str:
    """The inverse of `parse_vocab`."""
    return json.dumps(list(tokens), ensure_ascii=False)


def parse_vocab(text: str) -> list[Value]:
    """The tokens that `--vocab` spells: `abc`, `cat dog`, `cat,dog`, `0..9 a..f`, or a JSON list.

    They are strings, as the original interpreter's are, unless JSON says otherwise.
    """
    with suppress(ValueError, RecursionError):
        listed = json.loads(text)
        if (
            listed
            and isinstance(listed, list)
            and all(isinstance(each, str | int | float) for each in listed)
        ):
            return listed
    words = text.split()
    if len(words) > 1:  # a comma is a token only where it stands alone
        words = [word.removesuffix(",") or word for word in words]
    elif words and "," in words[0].strip(","):
        words = [word for word in words[0].split(",") if word]
    elif words and _range(words[0]) is None:
        words = list(words[0])
    tokens: dict[str, None] = {}
    for word in words:
        tokens |= dict.fromkeys(_range(word) or [word])
        _check_count(len(tokens))
    if not tokens:
        raise RaspAnchorError("The vocabulary is empty. List the tokens that inputs may hold, such as abc.")
    return list(tokens)


def _range(word: str) -> list[str] | None:
    """The tokens of `3..9` or `a..f`, both ends included. None for any other word."""
    if numbers := re.fullmatch(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})", word):
        first, last = map(int, numbers.groups())
        _check_count(last - first + 1)
        tokens = [str(number) for number in range(first, last + 1)]
    elif re.fullmatch(r"[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z]", word):
        tokens = [chr(code) for code in range(ord(word[0]), ord(word[-1]) + 1)]
    else:
        return None
    if not tokens:
        raise RaspAnchorError(f"The range {word} is empty. Write its smaller end first.")
    return tokens


def _check_count(count: int) -> None:
    if count > Limits().values:
        raise RaspAnchorError(f"The vocabulary has over {Limits().values:,} tokens. Use a smaller one.")
