"""The start token (BOS) of a checkpoint from elsewhere.

A model that always saw one in training can lose much of its accuracy without it. A tokenizer shows whether
training had one. A config does not, since many name a token that was never used. So with no tokenizer, the
user must say. `Model.for_inputs` sees to it that an input never gets the token twice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import NEEDED_START, START, Model


def with_start_token(
    model: Model, asked: Value, added: Sequence[int] | None, config: Mapping[str, Any]
) -> Model:
    """The checkpoint with its start token settled.

    Args:
        model: the checkpoint, with no BOS.
        asked: the user's choice: a token, its id, False for none, or None to follow the checkpoint.
        added: the ids that the tokenizer puts before a text. None if there is no tokenizer.
        config: its config.json.
    """
    configured: Any = config.get("bos_token_id")
    # Small models often keep GPT-2's default of 50256, which is none of their tokens.
    is_a_token = type(configured) is int and 0 <= configured < len(model.vocab)
    if asked is False:
        return model.with_info({START: None})
    if asked is not None:
        hint = f" Its config names {model.vocab[configured]!r}." if is_a_token else ""
        return _starting_with(model, _find(model, asked, hint))
    if added is None and is_a_token:
        return model.with_info({NEEDED_START: configured})
    if added and len(added) > 1:
        tokens = [model.vocab[token_id] for token_id in added]
        raise RaspAnchorError(
            f"The tokenizer of {model.info['pretrained']} starts a text with several tokens, {tokens}. "
            "Begin each input with them, and add --bos none (in Python, bos=False)."
        )
    return _starting_with(model, added[0]) if added else model


def _starting_with(model: Model, token_id: int) -> Model:
    """The checkpoint with that token put before every input, and hidden from callers."""
    weights = model.weights
    # Row 0 of the embedding is BOS in such a model. The token keeps its own row, so inputs may still hold it.
    weights["W_E"] = np.concatenate([weights["W_E"][[token_id]], weights["W_E"]])
    architecture = replace(model.architecture, bos=True, max_len=model.max_len - 1)
    info = model.info | {START: model.vocab[token_id]}
    return Model(weights, architecture, model.vocabulary, model.readout, info=info)


def _find(model: Model, token: Value, hint: str) -> int:
    """The id of a token. A number, or digits that are not themselves a token, is an id already."""
    if isinstance(token, str) and token in model.vocab:
        return model.vocab.index(token)
    is_integer = isinstance(token, int | np.integer) and not isinstance(token, bool)
    is_digits = isinstance(token, str) and token.isdecimal()
    if (is_integer or is_digits) and 0 <= int(token) < len(model.vocab):
        return int(token)
    raise RaspAnchorError(
        f"{model.info['pretrained']} has no token {token!r} to start with. "
        f"Give one of its tokens, or an id from 0 to {len(model.vocab) - 1}.{hint}"
    )
