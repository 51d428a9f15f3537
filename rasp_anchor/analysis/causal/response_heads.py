"""Whether a trained model's heads do the jobs of a compiled model's while both write a response."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.forward import Hooks
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.encoding import model_inputs
from rasp_anchor.tasks.examples import PAD, Examples, Labels

Place = tuple[int, int]  # a head's layer and index


@dataclass(frozen=True)
class HeadMatch:
    compiled: Place
    learned: tuple[Place, ...]  # the heads that attend more to this one's keys than to any other's
    attention: float  # the share of their attention that falls on those keys
    interchange: float | None  # how often both models answer alike once these heads read another input
    trials: int  # the patches behind that figure


def patterns(model: Model, transcripts: Examples) -> dict[Place, Floats]:
    """Each head's attention, as [transcripts, queries, keys], leaving out BOS."""
    length = transcripts.tokens.shape[1]
    return {
        (layer, head): pattern[:, head, -length:, -length:]
        for layer, pattern in _record(model, transcripts, "pattern").items()
        for head in range(pattern.shape[1])
    }


def match_heads(learned: Model, compiled: Model, transcripts: Examples, seed: int = 0) -> list[HeadMatch]:
    """One match for each compiled head. Half the transcripts choose the groups, and half score them.

    Attention alone can mislead, as a head's output may go unused. So at one step of each response, the
    group is also given its output from another transcript, and the compiled head likewise.
    """
    if (transcripts.tokens == PAD).any() or len(transcripts) < 2:
        raise RaspAnchorError("Heads are compared on several transcripts of one size. Draw them so.")
    choosing, scoring = transcripts[::2], transcripts[1::2]
    chosen, scored = _shares(learned, compiled, choosing), _shares(learned, compiled, scoring)
    steps, donors = _pair_up(scoring, np.random.default_rng(seed))
    unpatched = _answers(compiled, scoring, steps), _answers(compiled, scoring[donors], steps)
    matches = []
    for target in patterns(compiled, scoring[:1]):
        group = tuple(
            head for head, shares in chosen.items() if max(shares, key=shares.__getitem__) == target
        )
        expected = _answers(compiled, scoring, steps, _patch(compiled, [target], scoring[donors], steps))
        got = _answers(learned, scoring, steps, _patch(learned, group, scoring[donors], steps))
        # Ignoring the patch, or taking over the donor's whole answer, must not count as agreement.
        telling = (expected != unpatched[0]) & (expected != unpatched[1])
        attention = float(np.mean([scored[head][target] for head in group])) if group else 0.0
        agreement = float((got == expected)[telling].mean()) if telling.any() else None
        matches.append(HeadMatch(target, group, attention, agreement, int(telling.sum())))
    return matches


def _record(model: Model, transcripts: Examples, site: str) -> dict[int, Array]:
    seen: dict[int, Array] = {}
    layers = range(model.network.blocks)
    model.network.forward(
        *model_inputs(model, transcripts),
        {f"blocks.{i}.attn.{site}": partial(seen.__setitem__, i) for i in layers},
    )
    return seen


def _shares(learned: Model, compiled: Model, transcripts: Examples) -> dict[Place, dict[Place, float]]:
    """Each learned head's attention on each compiled head's keys, over the response rows that have any."""
    in_response = (transcripts.labels != PAD)[:, :, None]
    keys = {head: (pattern > 1e-3) & in_response for head, pattern in patterns(compiled, transcripts).items()}
    return {
        head: {
            target: float(pattern[selected].sum() / max(selected.any(axis=2).sum(), 1))
            for target, selected in keys.items()
        }
        for head, pattern in patterns(learned, transcripts).items()
    }


def _pair_up(transcripts: Examples, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """A step of each response, and a donor with the same token there, so that the two could have met."""
    steps = np.array([rng.choice(np.flatnonzero(targets != PAD)) for targets in transcripts.labels])
    tokens = transcripts.tokens
    donors = [
        rng.choice(np.flatnonzero(tokens[:, step] == tokens[row, step])) for row, step in enumerate(steps)
    ]
    return steps, np.array(donors)


def _patch(model: Model, heads: Sequence[Place], donors: Examples, steps: Ints) -> Hooks:
    given, rows, places = _record(model, donors, "z"), np.arange(len(steps)), steps + model.architecture.bos

    def swap(layer: int, z: Array) -> None:
        for index in (index for at, index in heads if at == layer):
            z[rows, index, places] = given[layer][rows, index, places]

    return {f"blocks.{layer}.attn.z": partial(swap, layer) for layer in given}


def _answers(model: Model, transcripts: Examples, steps: Ints, hooks: Hooks | None = None) -> Ints:
    residual = model.network.forward(*model_inputs(model, transcripts), hooks)
    logits = model.network.unembed(residual[np.arange(len(steps)), steps + model.architecture.bos])
    answers: Ints = Labels(transcripts.values).codes(model.readout.values)[logits.argmax(axis=1)]
    return answers
