"""From text to the tokens of a checkpoint, by the tokenizer that it came with."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from rasp_anchor.errors import RaspAnchorError, import_extra
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import START, Model

TOKENIZER = "tokenizer"  # its JSON is kept in `model.info`, and so survives `with_weights` and `save`


class Framing(NamedTuple):
    """The ids that a tokenizer puts around every text."""

    before: list[int]
    after: list[int]


def tokenizer_of(model: Model) -> Any:
    """The `tokenizers.Tokenizer` of a model that reads text, or None."""
    return _parse(model.info[TOKENIZER]) if TOKENIZER in model.info else None


def pieces_of(description: str | None, count: int) -> tuple[Value, ...]:
    """A different token for each id. An id stands for itself if it has no piece of its own."""
    ids = _parse(description).get_vocab() if description else {}
    pieces = {index: piece for piece, index in ids.items()}
    return tuple(pieces.get(index, index) for index in range(count))


@lru_cache(maxsize=2)
def framing_of(description: str) -> Framing:
    """Found by trying it on its own pieces, since not every tokenizer can read any text."""
    tokenizer = _parse(description)
    for token_id in range(tokenizer.get_vocab_size()):
        encoding = tokenizer.encode(tokenizer.id_to_token(token_id) or "")
        own = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
        if own:
            return Framing(encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :])
    return Framing([], [])


def encode_text(model: Model, text: str) -> list[int]:
    """The places in `model.vocab` of a text's tokens. It has no BOS, and no end token."""
    try:
        encoding = tokenizer_of(model).encode(text, add_special_tokens=False)
    except Exception as error:  # the library raises nothing narrower
        raise RaspAnchorError(
            f"The tokenizer cannot read {text[:60]!r} ({error}). Give text that is made of its tokens."
        ) from error
    places: list[int] = encoding.ids
    for place, (start, stop) in zip(places, encoding.offsets, strict=True):
        if place >= len(model.vocabulary):
            raise RaspAnchorError(
                f"The model has no token for {text[start:stop]!r}. Use: {model.vocabulary.summary()}."
            )
    before = framing_of(model.info[TOKENIZER]).before
    if START not in model.info and places[: len(before)] != before:  # a model file may leave BOS to the text
        return before + places
    return places


def text_inputs(model: Model, texts: Sequence[str]) -> list[list[Value]]:
    """The tokens of each text.

    An end token is added only where the text's positions can see it. A causal model's last output is then
    the one that follows the text.
    """
    ending = [] if model.causal else framing_of(model.info[TOKENIZER]).after
    inputs = []
    for text in texts:
        places = encode_text(model, text)
        if places[len(places) - len(ending) :] != ending:
            places = places + ending
        inputs.append([model.vocab[place] for place in places])
    return inputs


@lru_cache(maxsize=2)
def _parse(description: str) -> Any:
    tokenizers = import_extra("tokenizers", "hub")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(description)
    except Exception as error:  # the library raises nothing narrower
        raise RaspAnchorError(f"tokenizer.json is damaged ({error}). Download or save it again.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
