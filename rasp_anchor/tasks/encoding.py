"""Examples as a given model reads them: its token ids, and position IDs in its own convention."""

from dataclasses import replace
from typing import Literal

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Ints
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples

PositionConvention = Literal["assigned", "counted", "none"]


def position_convention(model: Model) -> PositionConvention:
    """Whether a model reads the task's own (coupled) IDs, counts tokens itself, or has no position table."""
    if model.architecture.position_ids:
        return "assigned"
    return "counted" if "W_pos" in model.weights else "none"


def as_read_by(model: Model, examples: Examples) -> Examples:
    """The same examples, with the position IDs that `model` sees: the task's, a count from 0, or none."""
    convention = position_convention(model)
    if convention == "assigned":
        return examples
    return counted(examples) if convention == "counted" else replace(examples, positions=None)


def counted(examples: Examples) -> Examples:
    """The same examples with one table of IDs, which counts their tokens from 0."""
    is_token = examples.tokens != PAD
    return replace(examples, positions=is_token.cumsum(axis=1)[:, None] - 1)


def with_random_starts(examples: Examples, tables: tuple[int, ...], rng: np.random.Generator) -> Examples:
    """Each example's IDs moved up together, by any amount that keeps them in tables of these sizes."""
    assert examples.positions is not None
    room = np.array(tables) - examples.positions.max(axis=2)
    starts = rng.integers(np.maximum(room, 1))
    return replace(examples, positions=examples.positions + starts[:, :, None])


def with_even_starts(examples: Examples, tables: tuple[int, ...], rng: np.random.Generator) -> Examples:
    """Like `with_random_starts`, but the rows at each end of a table are not neglected.

    Only one uniform start in many reaches the first row, which every test uses. So an example may hang
    over an end by up to half its span, and is then pushed back in.
    """
    assert examples.positions is not None
    span = examples.positions.max(axis=2)
    last_start = np.maximum(np.array(tables) - span - 1, 0)
    overhang = (span + 1) // 2
    starts = rng.integers(-overhang, last_start + overhang + 1).clip(0, last_start)
    return replace(examples, positions=examples.positions + starts[:, :, None])


def model_inputs(model: Model, examples: Examples) -> tuple[Ints, Ints | None]:
    """The ids [examples, BOS + length] and the position rows, if any, that `model`'s forward pass takes.

    `length` is that of the longest input. A shorter one is filled up with some token, which a causal model
    cannot be misled by. A model that is not causal must be given inputs of one length.
    """
    lengths = examples.lengths
    length = int(lengths.max())
    if not model.causal and lengths.min() < length:
        raise RaspAnchorError("This model would attend to padding. Give it inputs of one length at a time.")
    longest = examples[lengths == length][:1].inputs()
    start = model.encode_batch(longest)[0, :-length]  # BOS or nothing; this checks the length too

    tokens = examples.tokens[:, :length]
    is_token = tokens != PAD
    occurring = np.flatnonzero(np.bincount(tokens[is_token]))
    alone = [[examples.vocabulary.tokens[index]] for index in occurring]
    id_of = np.zeros(len(examples.vocabulary), np.intp)
    id_of[occurring] = model.encode_batch(alone)[:, -1]
    ids = np.hstack([np.tile(start, (len(examples), 1)), id_of[tokens]])

    assigned = None
    if examples.positions is not None and position_convention(model) == "assigned":
        assigned = np.where(is_token[:, None], examples.positions[:, :, :length], 0)
    return ids, model.encode_positions(assigned, length)
