"""The start token (BOS) of a checkpoint from elsewhere.

A model that always saw one in training can lose much of its accuracy without it. Many configs name one that
training never used, so it is added only on request, and its absence earns a warning.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model

_CONFIGURED = "bos_token_id"  # the key in config.json, and in `model.info`


def configured_start(config: Mapping[str, Any], vocab_size: int) -> dict[str, int]:
    """What `model.info` keeps of the start token that a config names."""
    token_id = config.get(_CONFIGURED)
    # Small models often keep GPT-2's default of 50256, which is none of their tokens.
    if type(token_id) is int and 0 <= token_id < vocab_size:
        return {_CONFIGURED: token_id}
    return {}


def with_start_token(model: Model, token: Value) -> Model:
    """The checkpoint with `token`, a token or an id, put before every input and hidden from callers."""
    token_id = _find(model, token)
    weights = model.weights
    # Row 0 of the embedding is BOS in such a model. The token keeps its own row, so inputs may still hold it.
    weights["W_E"] = np.concatenate([weights["W_E"][[token_id]], weights["W_E"]])
    architecture = replace(model.architecture, bos=True, max_len=model.max_len - 1)
    info = model.info | {"bos": model.vocab[token_id]}
    return Model(weights, architecture, model.vocabulary, model.readout, info=info)


def warn_if_start_token_is_missing(model: Model, inputs: Iterable[Sequence[Value]]) -> None:
    """Warn if the model's config names a start token, and some of `inputs` (token lists) begin otherwise."""
    if model.architecture.bos or _CONFIGURED not in model.info:
        return
    start = model.vocab[model.info[_CONFIGURED]]
    if any(len(tokens) and tokens[0] != start for tokens in inputs):
        message = (
            f"The config of {model.info['pretrained']} names the start token {start!r}, and the inputs do "
            f"not begin with it. If the model was trained with it, add --bos {start!r} "
            f"(in Python, bos={start!r})."
        )
        warnings.warn(message, RaspAnchorWarning, stacklevel=2)


def _find(model: Model, token: Value) -> int:
    """The id of a token. A number, or digits that are not themselves a token, is an id already."""
    if isinstance(token, str) and token in model.vocab:
        return model.vocab.index(token)
    is_integer = isinstance(token, int | np.integer) and not isinstance(token, bool)
    is_digits = isinstance(token, str) and token.isdecimal()
    if (is_integer or is_digits) and 0 <= int(token) < len(model.vocab):
        return int(token)
    advice = f"Give one of its tokens, or an id from 0 to {len(model.vocab) - 1}."
    if _CONFIGURED in model.info:
        advice += f" Its config names {model.vocab[model.info[_CONFIGURED]]!r}."
    raise RaspAnchorError(f"{model.info['pretrained']} has no token {token!r} to start with. {advice}")
