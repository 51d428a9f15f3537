"""Copy, reverse and parity with position coupling: a response token shares its ID with its source."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra

Layout = tuple[list[Any], list[list[int]]]  # a prompt's tokens; the IDs of the prompt and the response
DIGITS = range(10)

# Training never sees two IDs far apart, so their score must stay near 0 by itself. Orthogonal rows and Muon
# keep it there; weight decay does not, as it favours a low-rank table in which distant IDs look alike.
RECIPE = ra.Recipe(
    layers=1,
    heads=2,
    width=80,
    head_width=64,
    activation="geglu",
    norm="rms",
    norm_first=True,
    orthogonal_embeddings=True,
    optimizer="muon",
    steps=1200,
    batch=32,
    samples=5000,
    rate=1e-3,
    warmup=100,
    cooldown=1.0,
    decay=0.0,
)
# Without coupled IDs, a network needs more layers even to fit the training sizes.
DEEP = replace(
    RECIPE,
    layers=3,
    heads=4,
    width=48,
    head_width=None,
    steps=2000,
    samples=10_000,
    rate=5e-3,
    cooldown=0.3,
    decay=0.1,
)


def with_baselines(recipe: ra.Recipe) -> dict[str, ra.Recipe]:
    return {
        "coupled": recipe,
        "random-start": replace(DEEP, coupled_positions=False),
        "no-positions": replace(DEEP, learned_positions=False),
    }


def at_offset(ids: Any, offset: int, origin: Any = None) -> Any:
    """Selects the tokens whose ID is `offset` more than the query's own, or than its value of `origin`."""
    return rasp.Select(ids, ids if origin is None else origin, lambda key, query: key == query + offset)


def parts(pattern: str, text: str, expected: str) -> tuple[str, ...]:
    """The groups of `pattern` in a prompt, whatever its spacing."""
    found = re.fullmatch(pattern, "".join(text.split()))
    if not found:
        raise ra.RaspAnchorError(f"Cannot read the prompt {text[:60]!r}. Write {expected}.")
    return found.groups()


def random_digits(rng: np.random.Generator, smallest: int, largest: int, base: int = 10) -> str:
    size = rng.integers(smallest, largest + 1)
    return "".join(map(str, rng.integers(base, size=size).tolist()))


def _in_order(digits: str) -> Layout:
    ids = list(range(1, len(digits) + 1))
    return [*map(int, digits), "="], [[*ids, 0, *ids]]


def _mirrored(digits: str) -> Layout:
    ids = list(range(len(digits)))
    return [*map(int, digits), "="], [[*ids, len(digits), *reversed(ids)]]


def _digit_reader(lay_out: Callable[[str], Layout]) -> Callable[[str], Layout]:
    return lambda text: lay_out(*parts("([0-9]+)", text, "digits, such as 479"))


def _next_item(offset: int) -> Any:
    # The prompt's next token. The response has not reached that ID yet, so no other token has it.
    return rasp.Aggregate(at_offset(ra.position_ids(), offset), rasp.tokens, default="$").named("next_item")


def coupled_copy(max_size: int = 300, train_size: int = 10, test_size: int = 30) -> ra.PromptTask:
    return ra.PromptTask(
        expr=_next_item(1),
        description="Repeats the digits of the prompt",
        vocab=[*DIGITS, "="],
        read=_digit_reader(_in_order),
        sampler=random_digits,
        example=[4, 7, 7, "=", 4, 7, 7],
        layout="compact",
        max_size=max_size,
        train_size=train_size,
        test_size=test_size,
        recipes=with_baselines(RECIPE),
    )


def coupled_reverse(max_size: int = 300, train_size: int = 10, test_size: int = 30) -> ra.PromptTask:
    return replace(
        coupled_copy(max_size, train_size, test_size),
        expr=_next_item(-1),
        description="Repeats the digits of the prompt, last first",
        read=_digit_reader(_mirrored),
        example=[4, 7, 9, "=", 9, 7, 4],
    )


def parity(max_size: int = 200, train_size: int = 10, test_size: int = 50) -> ra.PromptTask:
    def extend(bit: Any, so_far: Any) -> Any:
        """The token just written is the parity so far, and a next bit of 1 flips it."""
        if bit == "$":
            return "$"
        return int((bit == 1) != (so_far == 1))  # at first, `so_far` is the "="

    def last_bit(_: str, response: Sequence[Any]) -> str:
        return "".join(map(str, response[-1:]))

    # The next bit of the prompt. Each parity has the ID of the last bit that it covers.
    next_bit = _next_item(1)

    running_parity = rasp.SequenceMap(extend, next_bit, rasp.tokens).named("running_parity")
    return ra.PromptTask(
        expr=running_parity,
        description="The parity of some bits, by way of a scratchpad of running parities",
        vocab=[0, 1, "="],
        read=lambda text: _in_order(*parts("([01]+)", text, "bits, such as 010011")),
        write=last_bit,
        sampler=lambda rng, smallest, largest: random_digits(rng, smallest, largest, base=2),
        example=[0, 1, 0, 0, 1, 1, "=", 0, 1, 1, 1, 0, 1],
        layout="compact",
        max_size=max_size,
        train_size=train_size,
        test_size=test_size,
        recipes=with_baselines(RECIPE),
    )


CATALOGUE = {"coupled-copy": coupled_copy, "coupled-reverse": coupled_reverse, "parity": parity}
