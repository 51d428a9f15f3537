"""Scoring every head of any model for shifting, broadcasting and resting on position 0.

A shift is a diagonal of the attention pattern, and a broadcast is a column. Either scores the mean of its
weights without the largest, because every diagonal crosses every column once. Row and column 0 never count.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.batches import Encoded
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import Recording

SHORTEST = 3  # positions, the first included
_SHOWN_POSITIONS = 100  # a pattern is kept for every head, and grows with the square of this
_SHOWN_INPUTS = 20


@dataclass(frozen=True)
class Sample:
    """One input, ready to run."""

    ids: Sequence[int]
    labels: Sequence[str]  # one for each id
    positions: Ints | None = None  # [1, tables, length]
    key: int | None = None  # the position that holds the answer, if that is known


@dataclass(frozen=True)
class HeadScores:
    layer: int
    head: int
    shift: float
    offset: int  # of that shift: 1 is the previous position, and -1 the next
    broadcast: float
    sink: float  # the mean weight on position 0
    key: float | None  # the last position's mean weight on the key
    role: str | None  # what a compiled model's circuit says

    @property
    def name(self) -> str:
        return str(sites.head(self.layer, self.head))


@dataclass(frozen=True)
class Scan:
    heads: list[HeadScores]
    inputs: int
    length: int  # of the first input, with BOS
    positions: list[int]  # those of it that `labels` and `patterns` cover
    labels: list[str]
    patterns: dict[tuple[int, int], Array]  # by layer and head
    shown: list[str]  # the first inputs

    def best(self, score: str) -> list[HeadScores]:
        scored = [head for head in self.heads if getattr(head, score) is not None]
        return sorted(scored, key=lambda head: -round(getattr(head, score), 6))

    def find(self, name: str) -> HeadScores:
        """The head that `name` stands for: L4H11, or 4.11 as some papers write it."""
        for head in self.heads:
            if name.upper() in (head.name, f"{head.layer}.{head.head}"):
                return head
        span = f"from {self.heads[0].name} to {self.heads[-1].name}"
        raise RaspAnchorError(f"The model has no head {name}. Give one {span}.")

    def record(self) -> dict[str, Any]:
        def ranking(score: str, *details: str) -> list[dict[str, Any]]:
            rows = map(asdict, self.best(score))
            return [
                {key: row[key] for key in ("layer", "head", *details)} | {"score": row[score]} for row in rows
            ]

        rankings = {
            score: ranking(score, "role") for score in ("broadcast", "sink", "key") if self.best(score)
        }
        return {"inputs": self.inputs, "shift": ranking("shift", "role", "offset"), **rankings}


def scan(model: Model, samples: Sequence[Sample]) -> Scan:
    heads = [(head.layer, head.index or 0) for head in model.network.heads]
    samples = [sample for sample in samples if len(sample.ids) >= SHORTEST]
    if not heads:
        raise RaspAnchorError("This model has no attention heads. Scan one that selects or aggregates.")
    if not samples:
        fewest = SHORTEST - model.architecture.bos
        raise RaspAnchorError(f"No input is long enough to show a pattern. Give {fewest} tokens or more.")
    layers = {layer: _Tally(model.causal) for layer, _ in heads}
    for sample in samples:
        length = len(sample.ids) - model.architecture.bos
        encoded = Encoded(np.array([sample.ids]), np.array([length]), sample.positions)
        run = Recording(model, encoded).keep(*map(sites.pattern, layers))
        for layer, tally in layers.items():
            tally.add(sample, run.with_bos(sites.pattern(layer))[0])
    roles = {
        (head.layer, head.index): head.describe() for head in (model.circuit.heads if model.circuit else ())
    }
    scores = [layers[layer].scores(layer, head, roles.get((layer, head))) for layer, head in heads]
    patterns = {(layer, head): layers[layer].example[head] for layer, head in heads}
    shown = [" ".join(sample.labels) for sample in samples[:_SHOWN_INPUTS]]
    length = len(samples[0].ids)
    positions = _shown_positions(length)
    labels = [samples[0].labels[position] for position in positions]
    return Scan(scores, len(samples), length, positions, labels, patterns, shown)


def _shown_positions(length: int) -> list[int]:
    """Of a long input: position 0, which `sink` measures, and the end, where `key` is measured."""
    return [0, *range(max(1, length + 1 - _SHOWN_POSITIONS), length)]


class _Tally:
    """What the heads of one layer did on the inputs so far. The last axis of each array is the head."""

    example: Array

    def __init__(self, causal: bool) -> None:
        self._causal = causal
        self._diagonal_sums: dict[int, Any] = defaultdict(float)
        self._diagonal_sizes: dict[int, int] = defaultdict(int)
        self._columns: list[Floats] = []
        self._sinks: list[Floats] = []
        self._keys: list[Floats] = []

    def add(self, sample: Sample, pattern: Array) -> None:
        if not np.isfinite(pattern).all():
            raise RaspAnchorError(
                "The model's attention is not finite. Check its weights for NaN or overflow."
            )
        if not self._sinks:
            shown = _shown_positions(len(sample.ids))
            self.example = pattern[:, shown][:, :, shown]
        self._sinks.append(pattern[:, 1:, 0].mean(axis=1))
        if sample.key is not None:
            self._keys.append(pattern[:, -1, sample.key].copy())
        inner = pattern[:, 1:, 1:]
        length = inner.shape[1]
        furthest = length - 2  # a diagonal needs two cells, as its largest is left out
        for offset in range(1 if self._causal else -furthest, furthest + 1):
            if offset:
                diagonal = inner.diagonal(-offset, axis1=1, axis2=2)
                self._diagonal_sums[offset] += diagonal.sum(axis=1) - diagonal.max(axis=1)
                self._diagonal_sizes[offset] += diagonal.shape[1] - 1
        # Any head that looks nearby fills the last few columns of a causal pattern, so those are left out.
        readers = length - np.arange(length) if self._causal else np.full(length, length)
        counted = readers >= min(length, max(3, math.ceil(length / 4)))
        without_largest = inner.sum(axis=1) - inner.max(axis=1)
        columns = without_largest[:, counted] / (readers[counted] - 1)
        self._columns.append(columns.max(axis=1))

    def scores(self, layer: int, head: int, role: str | None) -> HeadScores:
        shifts = {
            offset: self._diagonal_sums[offset][head] / size for offset, size in self._diagonal_sizes.items()
        }
        offset = max(shifts, key=lambda offset: (round(shifts[offset], 6), -abs(offset)), default=1)
        return HeadScores(
            layer=layer,
            head=head,
            shift=float(shifts.get(offset, 0)),
            offset=offset,
            broadcast=float(np.median([columns[head] for columns in self._columns])),
            sink=float(np.mean([sinks[head] for sinks in self._sinks])),
            key=float(np.mean([keys[head] for keys in self._keys])) if self._keys else None,
            role=role,
        )
