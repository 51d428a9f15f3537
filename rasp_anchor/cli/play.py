"""The command `play`."""

import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rasp_anchor.cli.common import Causal, MaxLen, Vocab
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.catalogue import program_file
from rasp_anchor.files.text_settings import spell_vocab
from rasp_anchor.language.text.session import Session
from rasp_anchor.language.text.source import Source
from rasp_anchor.playground.draft import Draft

if TYPE_CHECKING:
    from rasp_anchor.playground.server import Playground


def play(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE.rasp]", help="Start with a copy of this text.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8642, or any if taken.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
) -> None:
    """Write RASP in the browser, and watch its compiled weights run as you type."""
    import webbrowser

    if not file and (vocab or max_len or causal):
        raise RaspAnchorError("--vocab, --max-len and --causal go with a file. Name one, or leave them out.")
    opening = _draft_of(file, vocab, max_len, causal) if file else None
    with _listening(port, opening) as playground, suppress(KeyboardInterrupt):
        print(f"The playground is at {playground.url} (Ctrl-C stops it)", flush=True)
        if browser:  # in a thread, since a terminal's browser would hold up the server that it waits for
            threading.Thread(target=webbrowser.open, args=[playground.url], daemon=True).start()
        playground.serve_forever()


def _draft_of(file: str, vocab: str | None, max_len: int | None, causal: bool) -> Draft:
    """The file's text and settings. Those of the command line come first."""
    path = program_file(file) or file
    options: dict[str, Any] = {
        "vocab": vocab,
        "max_len": max_len,
        "causal": causal,
        "output": file[len(path) + 1 :],
    }
    draft = Draft(text=Source.read(path).text).with_own_settings(path)
    draft = replace(draft, **{name: value for name, value in options.items() if value})
    if draft.input:
        return draft

    session = Session(may_load=False)
    with suppress(RaspAnchorError):  # the page shows it, beside its line
        session.run(Source.of(draft.text, path))
    example = session.example or (draft.tokens() or list("hello"))[: min(5, draft.max_len)]
    draft = replace(
        draft, input=" ".join(map(str, example)), max_len=max_len or max(draft.max_len, len(example))
    )
    if any(str(token).split() != [str(token)] for token in example):
        message = f"Spaces separate the playground's tokens, so those in the example of {path} are left out."
        warnings.warn(message, RaspAnchorWarning, stacklevel=1)
        return draft
    if not draft.vocab and draft.example() != example:  # its tokens are numbers, or it is one long word
        return replace(draft, vocab=spell_vocab(sorted(set(example), key=str)))
    return draft


def _listening(port: int | None, opening: Draft | None) -> "Playground":
    from rasp_anchor.playground.server import USUAL_PORT, Playground  # late, to keep `run` quick to start

    if port is None:
        with suppress(OSError):
            return Playground(USUAL_PORT, opening)
    try:
        return Playground(port or 0, opening)
    except OSError as error:
        raise RaspAnchorError(f"Cannot listen on port {port}: {error.strerror}. Choose another.") from error
