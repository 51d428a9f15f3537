"""The command `play`."""

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from rasp_anchor.cli.common import Causal, MaxLen, Vocab
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.text_programs import DEFAULT_MAX_LEN, parse_vocab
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
    opening = _draft_of(file, vocab, max_len or DEFAULT_MAX_LEN, causal) if file else None
    with _listening(port, opening) as playground, suppress(KeyboardInterrupt):
        print(f"The playground is at {playground.url} (Ctrl-C stops it)", flush=True)
        if browser:  # in a thread, since a terminal's browser would hold up the server that it waits for
            threading.Thread(target=webbrowser.open, args=[playground.url], daemon=True).start()
        playground.serve_forever()


def _draft_of(file: str, vocab: str | None, max_len: int, causal: bool) -> Draft:
    path, _, name = file.rpartition(":") if ".rasp:" in file else (file, "", "")
    source = Source.read(path)
    session = Session(may_load=False)
    with suppress(RaspAnchorError):  # the page shows it, beside its line
        session.run(source)
    example = session.example or (parse_vocab(vocab)[: min(5, max_len)] if vocab else "hello")
    typed = " ".join(map(str, example))
    return Draft(
        text=source.text, input=typed, vocab=vocab or "", max_len=max_len, causal=causal, output=name
    )


def _listening(port: int | None, opening: Draft | None) -> "Playground":
    from rasp_anchor.playground.server import USUAL_PORT, Playground  # late, to keep `run` quick to start

    if port is None:
        with suppress(OSError):
            return Playground(USUAL_PORT, opening)
    try:
        return Playground(port or 0, opening)
    except OSError as error:
        raise RaspAnchorError(f"Cannot listen on port {port}: {error.strerror}. Choose another.") from error


COMMANDS = {"play": play}
