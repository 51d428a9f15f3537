"""The outputs that may be the answer to an input, such as the two names in a prompt.

Any other output has its logit lowered to `RULED_OUT`, so whatever reads the logits sees only the candidates.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.interpreter import interpret
from rasp_anchor.language.values import Ints, Value, Vocabulary, identity, plain_token, show
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.readout import RULED_OUT, CandidateRule

_REMEMBERED_INPUTS = 1 << 15
_FORMS = "Give a list of outputs, a function from an input's tokens to such a list, or an S-op of such lists"


def candidates_of(
    rule: CandidateRule | Collection[Value], tokens: list[Value], causal: bool
) -> list[Collection[Value]]:
    """At each position of one input. Only an S-op tells the positions apart."""
    try:
        if isinstance(rule, rasp.SOp):
            found = interpret(rule, tokens, causal=causal)[id(rule)]
        else:
            found = [rule(tokens) if callable(rule) else rule] * len(tokens)
    except Exception as error:
        shown = " ".join(map(show, tokens))
        raise RaspAnchorError(
            f"`candidates` fails on the input {shown} ({type(error).__name__}: {error}). {_FORMS}."
        ) from error
    return [() if each is None else checked_collection(each) for each in found]


def checked_collection(candidates: object) -> Collection[Value]:
    if isinstance(candidates, str) or not isinstance(candidates, Collection):
        raise RaspAnchorError(f"`candidates` gives {candidates!r}. {_FORMS}.")
    return candidates


class OutputPlaces:
    """Finds candidates among a model's outputs."""

    def __init__(self, outputs: Sequence[Value], vocabulary: Vocabulary) -> None:
        self._places = {identity(output): place for place, output in enumerate(outputs)}
        self._tokens = set(map(identity, vocabulary.tokens))

    def of(self, candidates: Iterable[Value]) -> list[int]:
        """A token that the model has no logit for is left out. Anything else that it lacks is a slip."""
        places = set()
        for candidate in candidates:
            key = identity(plain_token(candidate))
            if key in self._places:
                places.add(self._places[key])
            elif key not in self._tokens:
                raise RaspAnchorError(
                    f"The candidate {candidate!r} is none of the model's outputs. "
                    "Spell it as in `model.readout.values`."
                )
        return sorted(places)


class Candidates:
    """A rule that depends on the input, applied for one model."""

    def __init__(
        self, rule: CandidateRule, outputs: Sequence[Value], vocabulary: Vocabulary, causal: bool
    ) -> None:
        self._rule = rule
        self._outputs = OutputPlaces(outputs, vocabulary)
        self._tokens = vocabulary.tokens
        self._causal = causal
        self._remembered = lru_cache(_REMEMBERED_INPUTS)(self._places)

    def places(self, indices: Ints) -> list[list[int]]:
        """At each position of one input, given as indices into the vocabulary, the logits that count."""
        return self._remembered(tuple(indices.tolist()))

    def _places(self, indices: tuple[int, ...]) -> list[list[int]]:
        tokens = [self._tokens[index] for index in indices]
        return list(map(self._outputs.of, candidates_of(self._rule, tokens, self._causal)))


def restricted_to(places: Sequence[Sequence[int]], logits: Array) -> Array:
    """Logits of shape [..., rows, outputs], with all but each row's `places` ruled out."""
    is_candidate = np.zeros(logits.shape[-2:], bool)
    for row, own in enumerate(places):
        is_candidate[row, own] = True
    return np.where(is_candidate, logits, np.float32(RULED_OUT))
