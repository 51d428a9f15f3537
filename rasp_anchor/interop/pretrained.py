"""Loading a language model from the Hugging Face hub or a folder, without torch."""

import json
import os
import warnings
from contextlib import suppress
from typing import Any

import safetensors

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.interop.checkpoint_files import CheckpointFiles, NotCachedError
from rasp_anchor.interop.configs import Config, complete
from rasp_anchor.interop.conventions import GROUND_TRUTH, NEEDS_POSITION_IDS
from rasp_anchor.interop.families import reader_for
from rasp_anchor.interop.memory import require_room
from rasp_anchor.interop.start_token import with_start_token
from rasp_anchor.interop.tokenizer import TOKENIZER, framing_of, pieces_of
from rasp_anchor.language.values import Value, Vocabulary
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout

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
            give it nor get an output for it, and `max_len` is one less. False puts nothing there. The
            default is what the tokenizer puts there. An input that begins with the token never gets another.
    """
    files = CheckpointFiles(str(name))
    try:
        config = _read_config(files)
        reader = reader_for(config)
        require_room(files.name, reader.parameters, "Choose a smaller model")
        tensors = files.tensors(config)
        weights = reader.weights(tensors)
        tensors.check_all_read(files.name, config)
        tokenizer = _read_tokenizer(files)
        tokens = pieces_of(tokenizer, len(weights["W_E"]))
        weights, tokens, readout = _as_exported(files, weights, tokens)
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RaspAnchorError(
            f"The checkpoint {files.name} is damaged or incomplete ({cause}). Download or save it again."
        ) from error

    info: dict[str, Any] = {"pretrained": files.name}
    if tokenizer is not None:
        info[TOKENIZER] = tokenizer
    model = Model(weights, reader.architecture, Vocabulary(tokens), readout, info=info)
    return with_start_token(model, bos, framing_of(tokenizer).before if tokenizer else None, config)


def _as_exported(
    files: CheckpointFiles, weights: dict[str, Array], tokens: tuple[Value, ...]
) -> tuple[dict[str, Array], tuple[Value, ...], Readout]:
    """The weights, the tokens that inputs may hold, and the readout.

    In most checkpoints every id is both a token and an output. One of our own exports also has ids that are
    only outputs, whose embeddings are zeros, and may have a logit that is a number.
    """
    truth: dict[str, Any] = {}
    with suppress(NotCachedError):
        path = files.find(GROUND_TRUTH)
        truth = json.loads(path.read_bytes()) if path else {}
    if "number_logit" not in truth:
        return weights, tokens, Readout(tokens)
    inputs = 1 + max(token["id"] for token in truth["tokens"])
    weights = weights | {"W_E": weights["W_E"][:inputs]}
    if truth["number_logit"] is None:
        return weights, tokens[:inputs], Readout(tokens)
    others = [output["logit"] for output in truth["outputs"]]
    weights["W_U"] = weights["W_U"].take([truth["number_logit"], *others], axis=1)
    return weights, tokens[:inputs], Readout(tuple(tokens[logit] for logit in others), numerical=True)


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
        raise RaspAnchorError(
            f"{files.name} was exported from a model whose task assigns position IDs. As a checkpoint it "
            "would count positions, and give other answers. Use the model file that it came from."
        )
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
