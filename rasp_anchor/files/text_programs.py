"""`.rasp` text as a `Program`. The language has no vocabulary, length or mask, so its user gives them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.text_settings import settings_in
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.origin import Expr, origins
from rasp_anchor.language.text.session import Session
from rasp_anchor.language.text.sops import SoughtToken
from rasp_anchor.language.text.source import Source
from rasp_anchor.language.values import Value, Vocabulary, identity
from rasp_anchor.tasks.program import Program

DEFAULT_MAX_LEN = 16


def file_program(
    source: Source,
    name: str = "",
    *,
    vocab: Iterable[Value] | None = None,
    max_len: int | None = None,
    causal: bool | None = None,
) -> Program:
    """`text_program` for a whole file. What is not given comes from its comment of settings."""
    settings = settings_in(source)
    session = Session()
    session.run(source)
    session.example = settings.example() or session.example
    return text_program(
        session,
        name or settings.output,
        vocab=settings.tokens() if vocab is None else vocab,
        max_len=(settings.max_len or None) if max_len is None else max_len,
        causal=settings.causal if causal is None else causal,
    )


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
    _check_sorts(session, expr, tokens)
    if max_len is None:
        max_len = max(DEFAULT_MAX_LEN, len(example))
    is_in_vocab = set(map(identity, example)) <= set(map(identity, tokens))
    if not (is_in_vocab and isinstance(max_len, int) and len(example) <= max_len):
        example = []
    return Program(expr=expr, vocab=tokens, max_len=max_len, causal=causal, name=name, example=example)


def absent_tokens(session: Session, program: Program) -> list[str]:
    """A sentence on each constant that the program looks for, and that none of its tokens equals."""
    sentences = []
    for sought in session.sought_tokens(program.expr):
        if sought.constant not in _cast_tokens(sought, program.vocabulary.tokens):
            line = sought.by.written_at[1]
            sentences.append(f"Line {line}: {_spelt(sought)} is not among the tokens, so it is never found.")
    return list(dict.fromkeys(sentences))


def _check_sorts(session: Session, expr: Expr, tokens: Sequence[Value]) -> None:
    """Whether `tokens_asis` holds strings or numbers is known only once the vocabulary is."""
    for sought in session.sought_tokens(expr):
        are_strings = {isinstance(token, str) for token in _cast_tokens(sought, tokens)}
        is_string = isinstance(sought.constant, str)
        if are_strings == {not is_string}:
            sort, remedy = ("numbers", "tokens") if is_string else ("strings", "tokens_int")
            raise RaspAnchorError(
                f"{origins(expr)[id(sought.by)]} cannot compare strings with numbers. These tokens are "
                f"{sort}: to find {_spelt(sought)}, write {remedy} in place of tokens_asis."
            )


def _cast_tokens(sought: SoughtToken, tokens: Sequence[Value]) -> list[Value]:
    """The tokens as the comparison sees them, without those that the cast fails on."""
    values = []
    for token in tokens:
        with suppress(ValueError, TypeError, OverflowError):
            values.append(sought.cast(token))
    return values


def _spelt(sought: SoughtToken) -> str:
    return f'"{sought.constant}"' if isinstance(sought.constant, str) else str(sought.constant)
