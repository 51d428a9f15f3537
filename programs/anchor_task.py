"""What the anchor-function tasks share: their tokens, their example and their splits."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from tracr.rasp import causal_eval, rasp

import rasp_anchor as ra

from .splits import anchor_based, modular_residue

Keys = tuple[int, int]  # the first and the last
KEYS = (20, 99)


def every(keys: Keys) -> range:
    """The keys, which are also the fillers."""
    if not isinstance(keys, tuple | list) or len(keys) != 2 or not 0 <= keys[0] < keys[1]:
        raise ra.RaspAnchorError(f"keys is {keys!r}. Give the first and the last key, such as 20,99.")
    return range(keys[0], keys[1] + 1)


def listed(numbers: int | Iterable[int]) -> list[int]:
    """On the command line, one number is not a tuple."""
    return list(numbers) if isinstance(numbers, Iterable) else [numbers]


def all_different(tokens: Sequence[int]) -> bool:
    """Whether there are some tokens, and none is repeated."""
    return 0 < len(set(tokens)) == len(tokens)


def offsets_of(anchors: Sequence[int], offsets: Sequence[int]) -> Mapping[int, int]:
    anchors = listed(anchors)
    offsets = listed(offsets)
    if not all_different(anchors) or len(anchors) != len(offsets):
        raise ra.RaspAnchorError(
            f"anchors is {anchors} and offsets is {offsets}. Give different anchors, and one offset for each."
        )
    return dict(zip(anchors, offsets, strict=True))


def only(tokens: Iterable[int]) -> Any:
    """The token if it is one of these, and otherwise None."""
    wanted = set(tokens)
    return rasp.Map(lambda token: token if token in wanted else None, rasp.tokens)


def present(sop: Any) -> Any:
    """True wherever `sop` is not None, even if it is 0."""
    return rasp.Map(lambda _: True, sop)


def mixture(samplers: Sequence[Any], shares: Sequence[float] | None = None) -> Any:
    """A sampler that draws each input from one of these."""

    def sample(rng: np.random.Generator, count: int) -> Any:
        drawn = np.stack([sampler(rng, count) for sampler in samplers])
        chosen = rng.choice(len(samplers), count, p=shares)
        return drawn[chosen, np.arange(count)]

    return sample


def residue_split(where: Any, back: int = 0) -> dict[str, Any]:
    """`modular-residue` on the key that `where` finds, with its other parameters left open."""
    return {"modular-residue": partial(modular_residue, where=where, back=back)}


def anchor_split(anchors: Iterable[int], keys: Keys, distance: int = 1) -> dict[str, Any]:
    """`anchor-based` on these anchors, with its other parameters left open."""
    return {"anchor-based": partial(anchor_based, anchors=list(anchors), keys=keys, distance=distance)}


def anchor_task(
    *, anchors: Iterable[int], keys: Keys, length: int, example: Sequence[int], **fields: Any
) -> ra.Task:
    """A causal task on the tokens from 0 to just past the last key. The example is kept if it suits."""
    anchors = set(anchors)
    for anchor in anchors:
        if type(anchor) is not int or anchor < 0 or anchor in every(keys):
            raise ra.RaspAnchorError(
                f"The anchor {anchor!r} is not a whole number outside the keys {keys[0]}..{keys[1]}. "
                "Change the anchor or the keys."
            )
    fields = {"causal": True, **fields}
    evaluate = causal_eval.evaluate if fields["causal"] else rasp.evaluate
    has_the_shape = len(example) == length and tuple(keys) == KEYS
    if not has_the_shape or evaluate(fields["expr"], example)[-1] is None:
        example = fields["sampler"](np.random.default_rng(0), 1)[0].tolist()
    vocab = range(max([keys[1] + 1, *anchors]) + 1)
    return ra.Task(vocab=vocab, max_len=length, example=example, **fields)
