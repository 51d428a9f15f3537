"""In-context learning with a known answer: three heads carry the task.

An input is some demonstrations, each two letters and a label, and then two letters more:

    a b _BB   c d _DD   e f   gives   _FF

A task keeps the first letter (`a_`) or the last (`_b`), may write it in upper case, and may double it.
Until a demonstration shows otherwise, the task is to copy the first.
"""

from itertools import permutations, product
from typing import Any

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra

LETTERS = tuple("abcdefghij")
NO_QUERY = "-"
# Whether each style is in upper case, and whether it doubles the letter.
STYLES = {
    "copy": (False, False),
    "upper": (True, False),
    "double": (False, True),
    "upper-double": (True, True),
}


def placed(two: tuple[str, str], last: bool) -> str:
    return f"_{two[1]}" if last else f"{two[0]}_"


def restyled(label: str, upper: bool = False, double: bool = False) -> str:
    letter = label.strip("_" + NO_QUERY)
    written = letter.upper() if upper else letter
    return label.replace(letter, written * 2 if double else written)


def _pairs(last: bool, style: tuple[bool, bool]) -> list[tuple[str, str]]:
    """Every two letters, with their label under one task."""
    return [(" ".join(two), restyled(placed(two, last), *style)) for two in permutations(LETTERS, 2)]


PAIRS = {
    f"{place}-{style}": _pairs(place == "last", STYLES[style])
    for place, style in product(("first", "last"), STYLES)
}


def seen(flag: Any, name: str) -> Any:
    """One head: 0 until `flag` has been true, and then 1. Without demonstrations it writes nothing."""
    flag = flag.named(f"shows_{name}")
    marked = rasp.Select(flag, flag, lambda key, _: bool(key))
    one = rasp.numerical(rasp.Map(lambda _: 1, rasp.tokens))
    return rasp.numerical(rasp.Aggregate(marked, one, default=0)).named(name)


def program() -> Any:
    letter = rasp.Map(lambda token: token if token in LETTERS else None, rasp.tokens)
    previous = ra.shift(letter, 1).named("previous")
    before_that = ra.shift(letter, 2).named("before_that")

    # Only a label that has the right letter for its place says anything about the task.
    from_last = rasp.SequenceMap(lambda y, x: y[:2].lower() == f"_{x}", rasp.tokens, previous)
    from_first = rasp.SequenceMap(lambda y, x: y[-2:].lower() == f"{x}_", rasp.tokens, before_that)
    fits = (from_first | from_last).named("fits")

    last = seen(from_last, "last")
    upper = seen(fits & rasp.Map(str.isupper, rasp.tokens), "upper")
    double = seen(fits & rasp.Map(lambda y: len(y) == 3, rasp.tokens), "double")

    query = rasp.SequenceMap(lambda x, y: x and y and (x, y), previous, letter).named("query")

    def keep(two: Any, is_last: float) -> str:
        return placed(two, is_last > 0.5) if two else NO_QUERY

    kept = rasp.SequenceMap(keep, query, last).named("kept")
    cased = rasp.SequenceMap(lambda y, on: restyled(y, upper=on > 0.5), kept, upper).named("cased")
    return rasp.SequenceMap(lambda y, on: restyled(y, double=on > 0.5), cased, double).named("answer")


def guessing(answer: Any, last: bool, style: tuple[bool, bool]) -> Any:
    """`answer`, except that the first two letters, which no demonstration precedes, get this task's label."""
    two = rasp.SequenceMap(lambda x, y: (x, y), ra.shift(rasp.tokens, 1), rasp.tokens)

    def first_label(letters: tuple[str, str], index: int) -> str | bool:
        return restyled(placed(letters, last), *style) if index == 1 else False

    guess = rasp.SequenceMap(first_label, two, rasp.indices)
    return rasp.SequenceMap(lambda guessed, known: guessed or known, guess, answer)


def in_context(shots: int = 3) -> ra.Task:
    """Each input has up to `shots` demonstrations of one task."""
    if not isinstance(shots, int) or shots < 1:
        raise ra.RaspAnchorError(f"shots is {shots!r}. Give a whole number, 1 or more.")
    # [tasks, pairs, 3]: two letters and their label
    table = np.array([[[*two.split(), label] for two, label in pairs] for pairs in PAIRS.values()], object)

    def sampler(rng: np.random.Generator, count: int) -> Any:
        tasks = rng.integers(len(table), size=(count, 1))
        pairs = rng.integers(table.shape[1], size=(count, shots + 1))
        demonstrations = table[tasks, pairs].reshape(count, -1)
        return demonstrations[:, :-1]  # the last one loses its label, and is the question

    recipe = ra.Recipe(
        layers=3,
        heads=4,
        width=64,
        mlp_width=128,
        norm_first=True,
        rotary=True,
        learned_positions=False,
        optimizer="muon",
        steps=500,
        rate=3e-3,
    )
    answer = program()
    guesses = [guessing(answer, last, style) for last, style in product((False, True), STYLES.values())]
    return ra.Task(
        expr=answer,
        vocab=[*LETTERS, *sorted({label for pairs in PAIRS.values() for _, label in pairs})],
        max_len=3 * shots + 2,
        causal=True,
        description="Infer one of eight tasks from demonstrations, and apply it to the last two letters",
        example=["a", "b", "_BB", "e", "f"],
        sampler=sampler,
        every_position=True,
        # As in next-token prediction, nothing tells the first label. A model taught a default clings to it.
        outcomes=[(1 / len(guesses), guess) for guess in guesses],
        recipes={"in-context": recipe},
    )


CATALOGUE = {"in-context": in_context}
