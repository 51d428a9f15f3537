"""Loading a language model from the Hugging Face hub or a folder. Safetensors files need no torch."""

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import safetensors

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.interop.checkpoint_files import CheckpointFiles, NotCachedError
from rasp_anchor.interop.configs import Config, complete
from rasp_anchor.interop.conventions import GROUND_TRUTH, NEEDS_POSITION_IDS
from rasp_anchor.interop.families import checkpoint_weights, count_parameters, family_of
from rasp_anchor.interop.memory import require_room
from rasp_anchor.interop.tokenizer import TOKENIZER, framing_of, pieces_of
from rasp_anchor.language.values import Value
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.from_weights import labelled
from rasp_anchor.model.model import NEEDED_START, START, Model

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


def load_pretrained(
    name: str | os.PathLike[str],
    *,
    bos: Value = None,
    readout: str | None = None,
    vocab: Iterable[Value] | None = None,
    outputs: Iterable[Value] | None = None,
) -> Model:
    """A language model or a classifier of the GPT, OPT, Llama, Mistral, Qwen or Gemma families.

    Its tokens are the tokenizer's pieces, or their ids if it has no `tokenizer.json`. Its outputs are the
    same, or a classifier's labels.

    Args:
        name: a folder that `save_pretrained` wrote, or a hub name such as "openai-community/gpt2".
        bos: a token, or its id, to put before every input. As with a compiled model's BOS, you then neither
            give it nor get an output for it, and `max_len` is one less. False puts nothing there. The
            default is what the tokenizer puts there. An input that begins with the token never gets another.
        readout: "top" answers with the output of the top logit, and "set" with the frozenset of those whose
            logit is above 0. The default is "top", or what a classifier's config says.
        vocab: the token of each id, in place of the tokenizer's.
        outputs: the value of each logit.

    Examples:
        An export stands in here for a checkpoint of your own:

        >>> _ = ra.export(ra.load_program("identity").compile(), "checkpoint", to="huggingface")
        >>> ra.load_pretrained("checkpoint").run(["43", "3", "20"])[-1]
        '20'

    Note:
        It needs the extra `hub`, and downloads a hub name into the Hugging Face cache. The model runs in
        float32 on the CPU, and needs about 6 bytes of memory a parameter. Quantised weights are refused.
    """
    files = CheckpointFiles(str(name))
    try:
        config = _read_config(files)
        require_room(files.name, count_parameters(config), "Choose a smaller model")
        family_of(config)  # it refuses what we cannot run, before the weights are downloaded
        weights, options = checkpoint_weights(files.name, config, files.tensors(config))
        tokenizer = _read_tokenizer(files) if vocab is None else None
        tokens: Sequence[Value] = pieces_of(tokenizer, len(weights["W_E"]))
        weights, tokens, of_export = _as_exported(files, weights, tokens)
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RaspAnchorError(
            f"The checkpoint {files.name} is damaged or incomplete ({cause}). Download or save it again."
        ) from error

    tokens = tokens if vocab is None else list(vocab)
    start, info = _start_token(files.name, bos, tokenizer, config, tokens)
    model = labelled(weights, options | of_export, vocab=tokens, outputs=outputs, bos=start, readout=readout)
    if tokenizer is not None:
        info[TOKENIZER] = tokenizer
    return model.with_info(info | {"pretrained": files.name})


def _start_token(
    name: str, asked: Value, tokenizer: str | None, config: Config, tokens: Sequence[Value]
) -> tuple[Value, dict[str, Any]]:
    """The token or id to put before every input, if any, and what the model's `info` should say of it.

    A model that always saw a start token in training can lose much of its accuracy without it. A tokenizer
    shows whether training had one. A config does not, since many name a token that was never used. So with no
    tokenizer, the user must say. `Model.for_inputs` sees to it that an input never gets the token twice.
    """
    configured: Any = config.get("bos_token_id")
    # Small models often keep GPT-2's default of 50256, which is none of their tokens.
    is_a_token = type(configured) is int and 0 <= configured < len(tokens)
    if asked is False:
        return None, {START: None}
    if asked is not None:
        is_an_id = str(asked).isdecimal()  # `from_weights` checks its range
        if not is_an_id and (asked is True or asked not in tokens):
            hint = f" Its config names {tokens[configured]!r}." if is_a_token else ""
            raise RaspAnchorError(
                f"{name} has no token {asked!r} to start with. Give a token or its id.{hint}"
            )
        return asked, {}
    if tokenizer is None:
        return None, {NEEDED_START: tokens[configured]} if is_a_token else {}
    added = framing_of(tokenizer).before
    if len(added) > 1:
        raise RaspAnchorError(
            f"The tokenizer of {name} starts a text with several tokens, {[tokens[each] for each in added]}. "
            "Begin each input with them, and add --bos none (in Python, bos=False)."
        )
    return added[0] if added else None, {}


def _as_exported(
    files: CheckpointFiles, weights: dict[str, Array], tokens: Sequence[Value]
) -> tuple[dict[str, Array], Sequence[Value], dict[str, Any]]:
    """The weights, the tokens that inputs may hold, and any options for the outputs.

    In most checkpoints every id is both a token and an output. One of our own exports also has ids that are
    only outputs, whose embeddings are zeros, and may have a logit that is a number.
    """
    truth: dict[str, Any] = {}
    with suppress(NotCachedError):
        path = files.find(GROUND_TRUTH)
        truth = json.loads(path.read_bytes()) if path else {}
    if "number_logit" not in truth:
        return weights, tokens, {}
    inputs = 1 + max(token["id"] for token in truth["tokens"])
    weights = weights | {"W_E": weights["W_E"][:inputs]}
    if truth["number_logit"] is None:
        return weights, tokens[:inputs], {"outputs": tokens}
    others = [output["logit"] for output in truth["outputs"]]
    weights["W_U"] = weights["W_U"].take([truth["number_logit"], *others], axis=1)
    return weights, tokens[:inputs], {"outputs": [tokens[logit] for logit in others], "readout": "number"}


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
