"""`.rasp` text as a `Program`. The text declares no vocabulary, length or mask, so its user gives them."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.text.session import Session
from rasp_anchor.language.values import Value, Vocabulary, identity
from rasp_anchor.tasks.program import Program

DEFAULT_MAX_LEN = 16


def text_program(
    session: Session,
    name: str = "",
    *,
    vocab: Iterable[Value] | None = None,
    max_len: int | None = None,
    causal: bool = False,
) -> Program:
    """The s-op called `name`, or else the last one. Without a `vocab`, it takes its example's tokens."""
    name, expr = session.output(name)
    example = session.example or []
    if vocab is None and not example:
        raise RaspAnchorError(
            'A .rasp file does not say which tokens it takes. Give them: --vocab abc, or --vocab "0..9 +".'
        )
    tokens = Vocabulary(sorted(example, key=str) if vocab is None else vocab, Limits()).given
    if max_len is None:
        max_len = max(DEFAULT_MAX_LEN, len(example))
    is_in_vocab = set(map(identity, example)) <= set(map(identity, tokens))
    if not (is_in_vocab and isinstance(max_len, int) and len(example) <= max_len):
        example = []
    return Program(expr=expr, vocab=tokens, max_len=max_len, causal=causal, name=name, example=example)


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
