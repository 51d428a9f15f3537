"""Loading a language model from the Hugging Face hub or a folder, without torch."""

import json
import os
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import safetensors

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning, import_extra
from rasp_anchor.interop.checkpoint_files import CheckpointFiles, NotCachedError
from rasp_anchor.interop.configs import Config, complete
from rasp_anchor.interop.conventions import NEEDS_POSITION_IDS
from rasp_anchor.interop.families import reader_for
from rasp_anchor.interop.memory import require_room
from rasp_anchor.interop.start_token import configured_start, with_start_token
from rasp_anchor.language.values import Value, Vocabulary
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout

_TOKENIZER = "tokenizer"  # its JSON is kept in `model.info`, and so survives `with_weights` and `save`
# What a file that was cut short, or a config with values of the wrong kind, makes the readers raise.
_DAMAGE = (
    safetensors.SafetensorError,
    OSError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    ArithmeticError,
)


def load_pretrained(name: str | os.PathLike[str], *, bos: Value = None) -> Model:
    """A GPT-2 or Llama-family checkpoint.

    Its tokens and outputs are the tokenizer's pieces, or their ids if it has no `tokenizer.json`.

    Args:
        name: a folder that `save_pretrained` wrote, or a hub name such as "openai-community/gpt2".
        bos: a token, or its id, to put before every input. As with a compiled model's BOS, you then neither
            give it nor get an output for it, and `max_len` is one less. By default nothing is put there.
    """
    files = CheckpointFiles(str(name))
    try:
        config = _read_config(files)
        reader = reader_for(config)
        require_room(files.name, reader.parameters, "Choose a smaller model")
        weights = reader.weights(files.tensors(config))
        tokenizer = _read_tokenizer(files)
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RaspAnchorError(
            f"The checkpoint {files.name} is damaged or incomplete ({cause}). Download or save it again."
        ) from error

    tokens = _tokens(tokenizer, len(weights["W_E"]))
    info: dict[str, Any] = {"pretrained": files.name, **configured_start(config, len(tokens))}
    if tokenizer is not None:
        info[_TOKENIZER] = tokenizer
    model = Model(weights, reader.architecture, Vocabulary(tokens), Readout(tokens), info=info)
    return model if bos is None else with_start_token(model, bos)


def tokenizer_of(model: Model) -> Any:
    """The `tokenizers.Tokenizer` of a model that reads text, or None."""
    return _parse_tokenizer(model.info[_TOKENIZER]) if _TOKENIZER in model.info else None


def encode_text(model: Model, text: str) -> Any:
    """The `tokenizers.Encoding` of a text. Its ids are places in `model.vocab`; see also `text_ids`."""
    # A model loaded with `bos=` has its start token already, so the tokenizer must not add a second.
    tokenizer = tokenizer_of(model)
    try:
        encoding = tokenizer.encode(text, add_special_tokens=not model.architecture.bos)
    except Exception as error:  # the library raises nothing narrower
        raise RaspAnchorError(
            f"The tokenizer cannot read {text[:60]!r} ({error}). Give text that is made of its tokens."
        ) from error
    for token, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True):
        if token >= len(model.vocabulary):
            raise RaspAnchorError(
                f"The model has no token for {text[start:stop]!r}. Give text that it can read."
            )
    return encoding


def text_ids(model: Model, text: str) -> list[int]:
    """The ids that the network takes for a text: BOS first, if the model has one."""
    places: list[int] = encode_text(model, text).ids
    if not model.architecture.bos:
        return places
    return [0, *(place + 1 for place in places)]


def text_inputs(model: Model, texts: Sequence[str]) -> tuple[Model, list[list[Value]]]:
    """The tokens of each text, and the model to run them on.

    If the tokenizer puts a start token first, that is the model with this token as its BOS, so that there is
    one output for each token of the text.
    """
    first = encode_text(model, texts[0])
    if first.special_tokens_mask[:1] == [1] and sum(first.special_tokens_mask) == 1:
        model = with_start_token(model, first.ids[0])
    sequences = []
    for text in texts:
        sequences.append([model.vocab[place] for place in encode_text(model, text).ids])
    return model, sequences


def _read_config(files: CheckpointFiles) -> Config:
    path = files.find("config.json")
    if path is None:
        raise RaspAnchorError(f"{files.name} has no config.json. Give a model saved by `save_pretrained`.")
    stored = json.loads(path.read_bytes())
    if "model_type" not in stored and "d_model" in stored:
        raise RaspAnchorError(
            f"{files.name} holds a TransformerLens model. Load it there, copy it with "
            "ra.from_transformer_lens and save that, or export it again with --to huggingface."
        )
    if stored.get(NEEDS_POSITION_IDS):
        message = (
            f"{files.name} was exported from a model whose task assigns position IDs. As a checkpoint it "
            "counts positions, so its answers are not that model's. Use the model file that it came from."
        )
        warnings.warn(message, RaspAnchorWarning, stacklevel=3)
    return complete(stored, files.name)


def _read_tokenizer(files: CheckpointFiles) -> str | None:
    """The text of tokenizer.json. Small checkpoints often have none."""
    where = ""
    try:
        if path := files.find("tokenizer.json"):
            return path.read_text("utf-8")
    except NotCachedError:
        where = " in the cache, and the hub cannot be reached"
    message = f"{files.name} has no tokenizer.json{where}, so it takes token ids in place of text."
    warnings.warn(message, RaspAnchorWarning, stacklevel=3)
    return None


@lru_cache(maxsize=2)
def _parse_tokenizer(description: str) -> Any:
    tokenizers = import_extra("tokenizers", "hub")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(description)
    except Exception as error:  # the library raises nothing narrower
        raise RaspAnchorError(f"tokenizer.json is damaged ({error}). Download or save it again.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _tokens(tokenizer: str | None, count: int) -> tuple[Value, ...]:
    """A different token for each id. An id stands for itself if it has no piece of its own."""
    ids = _parse_tokenizer(tokenizer).get_vocab() if tokenizer else {}
    pieces = {index: piece for piece, index in ids.items()}
    return tuple(pieces.get(index, index) for index in range(count))
