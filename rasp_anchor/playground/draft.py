"""What the playground's page sends, and what is made of it. Nothing here reads a file or runs its Python."""

import base64
import re
import tempfile
import warnings
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.text_programs import DEFAULT_MAX_LEN, absent_tokens, text_program
from rasp_anchor.files.text_settings import Settings, settings_in, without_settings
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.text.session import Session
from rasp_anchor.language.text.source import Source, TextError
from rasp_anchor.model.model import Model
from rasp_anchor.report.explain import explain_model

LIMITS = Limits(values=20_000, cells=2_000_000, parameters=30_000_000)
LONGEST_INPUT = 64
ELSEWHERE = "download the text and compile it with `rasp-anchor compile`"
_FILE = "program.rasp"
_PLACE = re.compile(rf"(?: at |^){re.escape(_FILE)}:(\d+):? ")


@dataclass(frozen=True, kw_only=True)
class Draft(Settings):
    """The page's fields. An `output` that the text no longer defines stands for the last s-op."""

    text: str
    max_len: int = DEFAULT_MAX_LEN

    @classmethod
    def from_json(cls, record: Any) -> "Draft":
        if not cls.fits(record) or not {"text", "input"} <= record.keys():
            names = ", ".join(field.name for field in fields(cls))
            raise RaspAnchorError(f"A draft has the fields {names}. Reload the page.")
        return cls(**record)

    def with_own_settings(self, path: str = _FILE) -> "Draft":
        """If the text has a comment of settings, as a download has, they move from there into the fields."""
        source = Source.of(self.text, path)
        text = without_settings(source.text)
        if text == source.text:
            return self
        settings = settings_in(source)
        given = {name: value for name, value in asdict(settings).items() if value}
        return replace(Draft(text=text, input=self.input), **given)


def answer(draft: Draft, wanted: str) -> dict[str, Any]:
    """The `view` to embed, the offline `page` or the `model` file; or else an `error` and its place.

    If the text holds settings, the answer is only the `draft` that the page should show instead.
    """
    result: dict[str, Any] = {}
    field = "text"  # the one to blame if the next step fails
    try:
        if (settled := draft.with_own_settings()) != draft:
            return {"draft": asdict(settled)}
        session = Session(may_load=False)
        session.run(Source.of(draft.text, _FILE))
        result["names"] = list(session.sops())
        name, _ = session.output(draft.output if draft.output in result["names"] else "")

        field = "max_len"
        if not 1 <= draft.max_len <= LONGEST_INPUT:
            raise RaspAnchorError(f"Give a length from 1 to {LONGEST_INPUT}.")
        field = "input"
        if not draft.input.strip():
            raise RaspAnchorError("The input is empty. Type some tokens.")
        field = "vocab"
        vocab = draft.tokens()
        if vocab and len(vocab) > LIMITS.values:
            raise RaspAnchorError(f"There are {len(vocab):,} tokens. Give {LIMITS.values:,} at most.")
        field = "input"
        tokens = draft.example()
        if len(tokens) > draft.max_len:
            raise RaspAnchorError(f"The input has {len(tokens)} tokens. Shorten it, or raise the length.")

        field = "text"
        program = text_program(session, name, vocab=vocab, max_len=draft.max_len, causal=draft.causal)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RaspAnchorWarning)
            model = program.compile(limits=LIMITS)
        of_compiler = [str(each.message) for each in caught if each.category is RaspAnchorWarning]
        placed = [f"Line {line}: {text}" if line else text for line, text in map(_for_the_page, of_compiler)]
        result["warnings"] = [*absent_tokens(session, program), *placed]
        result["name"] = name
        if wanted == "model":
            return result | {"model": _as_base64(model)}
        return result | {"html": explain_model(model, program, tokens, embedded=wanted == "view").html}
    except TextError as error:
        span = error.span
        place = {"line": span.lines[0], "column": span.column, "width": span.stop - span.start}
        return result | {"error": {"message": error.problem, "field": "text", **place}}
    except RaspAnchorError as error:
        line, message = _for_the_page(str(error))
        return result | {"error": {"message": message, "field": field, "line": line}}


def _for_the_page(message: str) -> tuple[int | None, str]:
    """The first line that a message names, and its words without the file and options that a page lacks."""
    message = re.sub(r", or (use --layout|raise the limit).*", f", or {ELSEWHERE}.", message)
    first = _PLACE.search(message)
    message = _PLACE.sub(r" on line \1 ", _PLACE.sub(" ", message, count=1))
    return first and int(first[1]), message.strip()


def _as_base64(model: Model) -> str:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.safetensors")
        model.save(file)
        return base64.b64encode(file.read_bytes()).decode()
