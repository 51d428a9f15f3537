"""State tracking: the running product of a sequence of permutations, by four algorithms.

Digit i of a token says where object i goes, and earlier tokens act first: 42315 then 12534 gives 32514.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tracr.rasp import rasp

import rasp_anchor as ra

SOp = Any


def group(size: int) -> list[str]:
    """Every permutation of `size` objects, the identity first."""
    return ["".join(order) for order in itertools.permutations("123456789"[:size])]


def compose(first: str, then: str) -> str:
    """The permutation that does `first`, and after it `then`."""
    return "".join(then[int(place) - 1] for place in first)


def is_odd(permutation: str) -> bool:
    """Whether a permutation, written as digits such as "213", takes an odd number of swaps.

    Examples:
        >>> from rasp_anchor.programs.permutations import is_odd
        >>> is_odd("213"), is_odd("231")
        (True, False)
    """
    inversions = sum(a > b for a, b in itertools.combinations(permutation, 2))
    return inversions % 2 == 1


def _swap_if(odd: bool, permutation: str) -> str:
    """The permutation, followed by a swap of places 1 and 2 if `odd`."""
    return permutation.translate(str.maketrans("12", "21")) if odd else permutation


def _count(sop: SOp, where: Callable[[Any], bool]) -> SOp:
    """How many positions so far hold a value that passes `where`."""
    return rasp.SelectorWidth(rasp.Select(sop, sop, lambda key, _: where(key)))


def _scan(steps: SOp, identity: str, max_len: int) -> SOp:
    """Running products by doubling: each level joins two windows of the level below."""
    for level in range((max_len - 1).bit_length()):
        earlier = ra.shift(steps, 2**level, default=identity).named(f"earlier_{2**level}")
        steps = rasp.SequenceMap(compose, earlier, steps).named(f"window_{2 ** (level + 1)}")
    return steps


def _split_off_parity() -> tuple[SOp, SOp]:
    """The state's parity, and an even step a position. The steps so far, then a swap if odd, give the state.

    A step is its token between two optional swaps, one for the parity before it and one for the parity
    after. In a product the swaps between neighbours cancel, and only the last one is left.
    """

    def even_step(token: str, odd_after: bool) -> str:
        odd_before = odd_after != is_odd(token)
        after_first_swap = token[1] + token[0] + token[2:] if odd_before else token
        return _swap_if(odd_after, after_first_swap)

    odd_tokens = _count(rasp.tokens, is_odd).named("odd_tokens")
    odd = rasp.Map(lambda count: count % 2 == 1, odd_tokens).named("odd")
    return odd, rasp.SequenceMap(even_step, rasp.tokens, odd).named("even_step")


def sequential(identity: str, max_len: int) -> SOp:
    """Each layer puts one more token into the product."""
    product = rasp.tokens
    for width in range(1, max_len):
        earlier = ra.shift(product, 1, default=identity).named(f"earlier_{width}")
        product = rasp.SequenceMap(compose, earlier, rasp.tokens).named(f"window_{width + 1}")
    return product


def associative(identity: str, max_len: int) -> SOp:
    """Each layer doubles the number of tokens in the product."""
    return _scan(rasp.tokens, identity, max_len)


def parity_associative(identity: str, max_len: int) -> SOp:
    """The parity by counting odd tokens, and the rest by doubling."""
    odd, steps = _split_off_parity()
    return rasp.SequenceMap(_swap_if, odd, _scan(steps, identity, max_len)).named("state")


def parallel(identity: str, max_len: int) -> SOp:
    """All by counting, so the depth does not grow with the length. For three objects only."""
    # The even permutations of three objects are rotations, which commute: their order does not matter.
    rotations = (identity, "231", "312")
    odd, steps = _split_off_parity()
    forward = _count(steps, lambda step: step == rotations[1]).named("forward")
    backward = _count(steps, lambda step: step == rotations[2]).named("backward")
    rotation = rasp.SequenceMap(lambda f, b: rotations[(f - b) % 3], forward, backward).named("rotation")
    return rasp.SequenceMap(_swap_if, odd, rotation).named("state")


_ALGORITHMS = {
    sequential: "s3-sequential",
    parallel: "s3-parallel",
    associative: "s3-associative",
    parity_associative: "s3-parity-associative",
}


def _task(
    size: int, algorithm: Callable[[str, int], SOp], how: str, /, max_len: int, length: int | None = None
) -> ra.Task:
    """The compiled model takes `max_len` tokens. Training inputs have `length`."""
    for name, value in (("max_len", max_len), ("length", max_len if length is None else length)):
        if type(value) is not int or value < 1:
            raise ra.RaspAnchorError(f"{name} is {value!r}. Give a whole number, 1 or more.")
    length = length or min(max_len, _TRAINING_LENGTH[size])
    if length > max_len:
        raise ra.RaspAnchorError(f"length is {length}, but max_len is {max_len}. Raise max_len too.")
    vocab = group(size)
    # In S5 a product is a table of 14,400 neurons, so the other algorithms are too large to be rivals.
    others = [other for other in _ALGORITHMS if other is not algorithm] if size == 3 else []
    return ra.Task(
        expr=algorithm(vocab[0], max_len),
        vocab=vocab,
        max_len=max_len,
        causal=True,
        description=f"Running product in S{size}: {how}",
        example=_EXAMPLE[size][:max_len],
        layout="readable" if size == 3 else "compact",
        sampler=lambda rng, count: rng.choice(vocab, size=(count, length)),
        every_position=True,
        rivals={_ALGORITHMS[other]: partial(other, vocab[0], length) for other in others},
        recipes={"curriculum": _recipe(size, length)},
    )


_EXAMPLE = {3: ("213", "231", "132", "312"), 5: ("42315", "12534", "21345", "23451")}
_TRAINING_LENGTH = {3: 16, 5: 4}
# Rotary positions alone, so that a product learned at the start of the input works all along it.
# Tied blocks likewise: a product learned at one depth works at all of them.
_FOR_S3 = ra.Recipe(
    layers=12,
    tied_layers=True,
    heads=3,
    width=48,
    mlp_width=96,
    activation="geglu",
    norm="rms",
    norm_first=True,
    learned_positions=False,
    rotary=True,
    embedding_scale=0.05,
    weight_scale=0.036,
    optimizer="muon",
    steps=4500,
    batch=32,
    rate=3e-3,
    cooldown=0.7,
    decay=0.1,
    decay_norms=False,
    curriculum=True,
    growth=0.2,
)
# In S5 a product is a table of 14,400 entries, which is cheapest to learn on short inputs.
_FOR_S5 = replace(
    _FOR_S3, layers=7, heads=2, width=96, mlp_width=128, batch=128, rate=2.5e-3, cooldown=0.4, growth=0.75
)


def _recipe(size: int, length: int) -> ra.Recipe:
    if size == 3:
        return _FOR_S3
    # Up to length 4, both stages of growth are pairs, and one stage's worth of those is enough.
    return _FOR_S5 if length > 4 else replace(_FOR_S5, growth=0.4)


_ONE_BY_ONE = "one more token each layer"
_DOUBLING = "windows that double each layer"
_PARITY_FIRST = "parity by counting, the rest by doubling"

CATALOGUE = {
    "s3-sequential": partial(_task, 3, sequential, _ONE_BY_ONE, max_len=16),
    "s3-parallel": partial(_task, 3, parallel, "by counting, at constant depth", max_len=32),
    "s3-associative": partial(_task, 3, associative, _DOUBLING, max_len=32),
    "s3-parity-associative": partial(_task, 3, parity_associative, _PARITY_FIRST, max_len=32),
    # Each product in S5 is a table of 14,400 neurons, and this algorithm needs one for every token.
    "s5-sequential": partial(_task, 5, sequential, _ONE_BY_ONE, max_len=8),
    "s5-associative": partial(_task, 5, associative, _DOUBLING, max_len=32),
    "s5-parity-associative": partial(_task, 5, parity_associative, _PARITY_FIRST, max_len=32),
}
