"""Making a checkpoint from elsewhere speak a task's tokens."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.interop.pretrained import tokenizer_of
from rasp_anchor.language.values import Value, Vocabulary, show
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout

_EXPORTED_BOS = "<bos>"


def in_tokens_of(model: Model, tokens: Sequence[Value], labels: Sequence[Value] = ()) -> Model:
    """A checkpoint's tokens are text. Give it those of the task that they spell, and BOS if `export` did."""
    if not tokenizer_of(model):
        return model
    spelt = {show(value): value for value in (*labels, *tokens)}
    values = tuple(spelt.get(piece, piece) for piece in model.vocab)
    are_ids = all(type(token) is int and 0 <= token < len(values) for token in tokens)
    if are_ids and not set(map(show, tokens)) <= set(model.vocab):
        warnings.warn(
            "The task's tokens are numbers that the model's tokenizer does not all have as text, so they are "
            "taken as token ids.",
            RaspAnchorWarning,
            stacklevel=2,
        )
        values = tuple(range(len(values)))
    architecture = model.architecture
    inputs = values
    if model.vocab[0] == _EXPORTED_BOS and not architecture.bos:
        architecture = replace(architecture, bos=True, max_len=model.max_len - 1)
        inputs = values[1:]
    return Model(model.weights, architecture, Vocabulary(inputs), Readout(values), info=model.info)
