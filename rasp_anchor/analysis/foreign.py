"""Making a checkpoint from elsewhere speak a task's tokens."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.interop.tokenizer import tokenizer_of
from rasp_anchor.language.values import Value, Vocabulary, is_set, show
from rasp_anchor.model.model import START, Model
from rasp_anchor.tasks.answers import members_of


def in_tokens_of(model: Model, tokens: Sequence[Value], labels: Sequence[Value] = ()) -> Model:
    """A checkpoint's tokens and outputs are text. Give it those of the task that they spell."""
    if not tokenizer_of(model):
        return model
    labels = [*labels, *members_of(filter(is_set, labels))]
    # A token and a label may be spelt alike, as the text "1" and the number 1 are.
    inputs = _respelt(model.vocab, [*labels, *tokens])
    outputs = _respelt(model.readout.values, [*tokens, *labels])
    are_ids = all(type(token) is int and 0 <= token < len(inputs) for token in tokens)
    if are_ids and not set(map(show, tokens)) <= set(model.vocab):
        warnings.warn(
            "The task's tokens are numbers that the model's tokenizer does not all have as text, so they are "
            "taken as token ids.",
            RaspAnchorWarning,
            stacklevel=2,
        )
        if model.readout.values == model.vocab:  # a classifier's outputs are no tokens
            outputs = tuple(range(len(outputs)))
        inputs = tuple(range(len(inputs)))
    info = dict(model.info)
    if info.get(START) is not None:
        info[START] = inputs[model.vocab.index(info[START])]
    readout = replace(model.readout, values=outputs)
    return Model(model.weights, model.architecture, Vocabulary(inputs), readout, info=info)


def _respelt(pieces: Sequence[Value], values: Sequence[Value]) -> tuple[Value, ...]:
    """Each piece as the last of the `values` that it spells, if it spells any."""
    spelt = {show(value): value for value in values}
    return tuple(spelt.get(piece, piece) for piece in pieces)
