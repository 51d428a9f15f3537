"""Watching and patching the heads of any model, in the terms of a task. BOS is hidden from callers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import (
    NUMERICAL_TOLERANCE,
    Bools,
    Floats,
    Ints,
    Value,
    Vocabulary,
    identity,
    is_number,
)
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.forward import Hooks
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import Labels

Place = tuple[int, int]  # a head's layer and index
NO_LABEL = -1  # an answer that is none of the task's labels
_FLOATS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Terms:
    """What inputs index and what answers are."""

    vocabulary: Vocabulary
    labels: tuple[Value, ...]
    positions: Ints | None = None  # [tables, length]: the position IDs of every input, if the task has any

    def tokens(self, row: Ints) -> list[Value]:
        return [self.vocabulary.tokens[index] for index in row.tolist()]

    def label(self, answer: int) -> Value:
        return None if answer == NO_LABEL else self.labels[answer]


@dataclass(frozen=True)
class Trace:
    """One run. Each head has an output [inputs, length, width] and a pattern [inputs, length, length]."""

    scores: Floats  # [inputs, labels + 1]: how much the model favours each label, and last, any other answer
    outputs: Mapping[Place, Array]  # before any patch
    patterns: Mapping[Place, Array]  # a row falls short of 1 by its weight on BOS

    @property
    def answers(self) -> Ints:
        answers = self.scores.argmax(axis=1)
        return np.where(answers == self.scores.shape[1] - 1, NO_LABEL, answers)

    def __getitem__(self, rows: Ints) -> "Trace":
        outputs = {head: output[rows] for head, output in self.outputs.items()}
        return Trace(self.scores[rows], outputs, {head: p[rows] for head, p in self.patterns.items()})


@dataclass(frozen=True)
class Patch:
    """Give the heads of `group` their outputs in `source`, at the positions `at` [inputs, length]."""

    source: Trace
    group: Collection[Place]
    at: Bools


class Subject:
    """A model that is asked for the task's label at the last position."""

    def __init__(self, model: Model, terms: Terms) -> None:
        self.model, self.terms = model, terms
        weights, self._bos = model.weights, int(model.architecture.bos)
        self.heads: list[Place] = [
            (layer, index)
            for layer in range(model.network.blocks)
            for index in range(len(weights.get(f"blocks.{layer}.attn.W_Q", ())))
        ]
        self._widest = max(array.shape[-1] for array in weights.values())
        ids = {identity(token): index + self._bos for index, token in enumerate(model.vocab)}
        self._ids = np.array([ids.get(identity(token), -1) for token in terms.vocabulary.tokens])
        self._columns = np.minimum(Labels(terms.labels).codes(model.readout.values), len(terms.labels))

    def run(
        self, tokens: Ints, patch: Patch | None = None, *, watch: bool = True, also: Hooks | None = None
    ) -> Trace:
        """Without `watch`, the trace holds only the scores. The hooks `also` see the inputs in batches."""
        outputs: dict[Place, list[Array]] = defaultdict(list)
        patterns: dict[Place, list[Array]] = defaultdict(list)

        def on_pattern(layer: int, pattern: Array) -> None:
            for index in range(pattern.shape[1] if watch else 0):
                patterns[layer, index].append(pattern[:, index, self._bos :, self._bos :])

        def on_output(layer: int, rows: slice, z: Array) -> None:
            for index, output in enumerate(z[:, :, self._bos :].swapaxes(0, 1)):
                if watch:
                    outputs[layer, index].append(output.copy())
                if patch and (layer, index) in patch.group:
                    np.copyto(output, patch.source.outputs[layer, index][rows], where=patch.at[rows, :, None])

        network, ids, length = self.model.network, self._encode(tokens), tokens.shape[1]
        assigned = self.terms.positions if self.model.architecture.position_ids else None
        positions = self.model.encode_positions(None if assigned is None else assigned[None], length)
        size, logits = max(1, _FLOATS_AT_ONCE // (length * max(self._widest, length))), []
        for rows in (slice(start, start + size) for start in range(0, len(tokens), size)):
            hooks: dict[str, Callable[[Array], Array | None]] = {}
            hooks |= {f"blocks.{layer}.attn.pattern": partial(on_pattern, layer) for layer, _ in self.heads}
            hooks |= {f"blocks.{layer}.attn.z": partial(on_output, layer, rows) for layer, _ in self.heads}
            hooks |= also or {}
            with np.errstate(all="ignore"):  # refused below
                logits.append(network.unembed(network.forward(ids[rows], positions, hooks)[:, -1]))
        return Trace(self._by_label(np.concatenate(logits)), _joined(outputs), _joined(patterns))

    def _encode(self, tokens: Ints) -> Ints:
        ids = self._ids[tokens]
        if (ids < 0).any():
            raise RaspAnchorError(
                f"The task uses the token {self.terms.tokens(tokens[ids < 0])[0]!r}, but the model's "
                f"vocabulary is {self.model.vocabulary.summary()}. Compare it on its own task."
            )
        if tokens.shape[1] > self.model.max_len:
            raise RaspAnchorError(
                f"The task's inputs have {tokens.shape[1]} tokens, but the model takes at most "
                f"{self.model.max_len}. Compare it on its own task."
            )
        return np.pad(ids, ((0, 0), (self._bos, 0)))

    def _by_label(self, logits: Array) -> Floats:
        if not np.isfinite(logits).all():
            raise RaspAnchorError("The model's output is not finite. Check its weights for NaN or overflow.")
        labels = self.terms.labels
        scores = np.full((len(logits), len(labels) + 1), np.minimum(logits.min(), 0) - 1)
        if not self.model.readout.numerical:
            np.maximum.at(scores.T, self._columns, logits.T)
            return scores
        numbers = np.array([label if is_number(label) else np.inf for label in labels], float)
        scores[:, :-1] = -np.minimum(abs(logits[:, :1] - numbers) / np.maximum(1, abs(logits[:, :1])), 1)
        scores[:, -1] = -NUMERICAL_TOLERANCE
        np.maximum.at(scores.T, self._columns, np.where(logits[:, 1:] > 0.5, 1, -1).T)
        return scores


def _joined(parts: Mapping[Place, list[Array]]) -> dict[Place, Array]:
    return {head: np.concatenate(arrays) for head, arrays in parts.items()}
