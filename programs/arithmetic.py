"""Addition and multiplication with position coupling: digits of one significance share a position ID.

IDs fall as significance rises, and the result is written lowest digit first. Neither program follows a chain
of carries: the digit just written, which is the current token, gives the carry away.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra

from .coupled import DIGITS, RECIPE, Layout, at_offset, parts, random_digits, with_baselines

# With two heads, both often settle on the next column, and the carry is learned late or never. The width
# leaves room for orthogonal IDs up to three times the training size.
_ADDER = replace(
    RECIPE,
    heads=3,
    width=96,
    mlp_width=128,
    steps=5000,
    samples=30_000,
    rate=3e-3,
    cooldown=0.5,
    growth=0.5,
    even_starts=True,
)
# One block tells the two numbers apart and one fetches their digits. The arithmetic takes the rest.
_MULTIPLIER = replace(
    _ADDER,
    layers=4,
    heads=6,
    width=64,
    head_width=16,
    embedding_scale=0.3,
    steps=14_000,
    batch=64,
    samples=60_000,
    rate=3.5e-3,
    decay=0.1,
    decay_norms=False,
    growth=0.7,
)


def _weighted_sum(*terms: tuple[int, Any]) -> Any:
    """Linear, so the compact layout needs no neurons for it."""
    factor, total = terms[0]
    for weight, term in terms[1:]:
        total = rasp.numerical(rasp.LinearSequenceMap(total, term, factor, weight))
        factor = 1  # the first weight is in the total now
    return total


def _digit_value() -> Any:
    return rasp.numerical(rasp.Map(lambda token: token if token in DIGITS else 0, rasp.tokens)).named("digit")


def _number(rng: np.random.Generator, smallest: int, largest: int) -> str:
    """Uniform in its length, and then among the numbers of that length."""
    digits = random_digits(rng, smallest, largest)
    if digits[0] == "0" and len(digits) > 1:
        return f"{rng.integers(1, 10)}{digits[1:]}"
    return digits


def _write_number(_: str, response: Sequence[Any]) -> str:
    digits = "".join(map(str, reversed(response)))
    return digits.lstrip("0") or digits[:1]


def add() -> Any:
    """Two heads and a staircase, after theorem 5.1 of Cho et al. (2024).

    The digits of one column share an ID, which falls by 1 from each column to the next higher one.
    """
    ids = ra.position_ids()
    # Each digit as a number. The signs count as 0.
    digit = _digit_value()
    # The mean of the two digits to add next.
    next_column = rasp.Aggregate(ra.at_most(2, at_offset(ids, -1)), digit, default=0)
    # The mean of the digits a and b just added and the digit c just written. It gives the carry away.
    this_column = rasp.Aggregate(ra.at_most(3, at_offset(ids, 0)), digit, default=0)
    # The sum's highest digit has the ID 0, and nothing comes after it.
    at_top_digit = rasp.numerical(rasp.Map(lambda place: int(place == 0), ids)).named("at_top_digit")
    # The next two digits and the carry, in tenths. The carry is near enough a + b - c, which is 9 or 10 if
    # this column carried, and -1 or 0 if not. And a + b - c is 3 * this_column - 2 * digit.
    tenths = _weighted_sum(
        (20, rasp.numerical(next_column).named("next_column")),
        (3, rasp.numerical(this_column).named("this_column")),
        (-2, digit),
        (400, at_top_digit),
    ).named("column_sum_in_tenths")

    def next_digit(total: float) -> Any:
        """Rounding the tenths makes the carry exactly 0 or 1. The result's last digit is written."""
        if total > 300:  # only the top digit's 400 gets it so high
            return "$"
        return int((total + 5.25) // 10) % 10

    return rasp.Map(next_digit, tenths).named("sum")


def _read_sum(text: str) -> Layout:
    first, second = parts(r"([0-9]+)\+([0-9]+)", text, "two whole numbers with + between, such as 653+49")
    size = max(len(first), len(second))
    operand = range(1, size + 2)  # its digits, and the sign after it
    tokens = [*map(int, first.zfill(size)), "+", *map(int, second.zfill(size)), "="]
    response = range(size, -1, -1)
    return tokens, [[*operand, *operand, *response]]


def addition(max_size: int = 200, train_size: int = 20, test_size: int = 40) -> ra.PromptTask:
    return ra.PromptTask(
        expr=add(),
        description="The sum of two whole numbers, with two heads and no chain of carries",
        vocab=[*DIGITS, "+", "="],
        read=_read_sum,
        write=_write_number,
        sampler=lambda rng, *sizes: f"{_number(rng, *sizes)}+{_number(rng, *sizes)}",
        example=[6, 5, 3, "+", 0, 4, 9, "=", 2, 0, 7, 0],
        layout="compact",
        max_size=max_size,
        train_size=train_size,
        test_size=test_size,
        recipes=with_baselines(_ADDER),
    )


def multiply() -> Any:
    """Long multiplication of a number with digits a[k] by a two-digit one.

    Column k sums to s[k] = a[k] * units + a[k - 1] * tens, and takes a carry of at most 17. Once its digit c
    is written, its carry out is within 0.3 of (s[k] + s[k - 1] / 10 - c) / 10, so rounding finds it.
    """
    ids = ra.position_ids()
    absent = -1  # unlike None, a function gets to see it
    # The ID of the *. The second number's digits have the two IDs below it.
    sign_id = rasp.Aggregate(_marked(rasp.tokens == "*"), ids, default=absent).named("sign_id")
    # It is absent until the prompt ends.
    separator = rasp.Aggregate(_marked(rasp.tokens == "="), rasp.tokens, default=absent).named("separator")
    in_first = _marked(sign_id == absent)
    in_second = _marked(sign_id != absent) & _marked(separator == absent)

    def fetch(selector: Any, name: str) -> Any:
        return rasp.Aggregate(selector, rasp.tokens, default=absent).named(name)

    def times(first: Any, second: Any) -> Any:
        def product(a: Any, b: Any) -> Any:
            return a * b if a in DIGITS and b in DIGITS else 0

        return rasp.numerical(rasp.SequenceMap(product, first, second))

    units = fetch(at_offset(ids, -1, sign_id) & in_second, "units")
    tens = fetch(at_offset(ids, -2, sign_id) & in_second, "tens")
    names = {-1: "next_digit", 0: "this_digit", 1: "one_back", 2: "two_back"}
    # The first number's digits for the next column, for this one and for the two before.
    a = [fetch(at_offset(ids, offset) & in_first, name) for offset, name in names.items()]
    # The product is complete once the top digit of the first number lies two columns back.
    past_top = rasp.SequenceMap(lambda one, two: int(one == absent and two != absent), a[2], a[3])
    # The next column's sum and the carry out of this one, in hundredths.
    hundredths = _weighted_sum(
        *((weight, times(digit, units)) for weight, digit in zip((100, 10, 1), a[:3], strict=True)),
        *((weight, times(digit, tens)) for weight, digit in zip((100, 10, 1), a[1:], strict=True)),
        (-10, _digit_value()),
        (-1000, rasp.numerical(past_top).named("past_top")),
    ).named("column_sum_in_hundredths")

    def next_digit(total: float) -> Any:
        """Rounding the hundredths makes the carry whole. The result's last digit is written."""
        if total < -500:  # only the 1000 past the top gets it so low
            return "$"
        return int((total + 50) // 100) % 10

    return rasp.Map(next_digit, hundredths).named("product")


def _marked(flag: Any) -> Any:
    return rasp.Select(flag, flag, lambda key, _: key)


def _read_product(text: str) -> Layout:
    expected = "two whole numbers with * or x between, such as 7595x79"
    first, second = parts("([0-9]+)[*x\N{MULTIPLICATION SIGN}]([0-9]+)", text, expected)
    if len(second) > 2:
        first, second = second, first
    if len(second) > 2:
        raise ra.RaspAnchorError("Both numbers have more than two digits. Make one of them 99 or less.")
    sign = len(first) + 2
    tokens = [*map(int, first), "*", *map(int, second.zfill(2)), "="]
    first_ids = range(2, sign + 1)  # its digits, and the sign after it
    second_ids = range(sign - 2, sign + 1)
    response_ids = range(sign - 1, -1, -1)
    return tokens, [[*first_ids, *second_ids, *response_ids]]


def multiplication(max_size: int = 100, train_size: int = 10, test_size: int = 20) -> ra.PromptTask:
    return ra.PromptTask(
        expr=multiply(),
        description="The product of a whole number and one of two digits",
        vocab=[*DIGITS, "*", "="],
        read=_read_product,
        write=_write_number,
        sampler=lambda rng, *sizes: f"{_number(rng, *sizes)}*{rng.integers(100)}",
        example=[7, 5, 9, 5, "*", 7, 9, "=", 5, 0, 0, 0, 0, 6],
        layout="compact",
        max_size=max_size,
        train_size=train_size,
        test_size=test_size,
        recipes=with_baselines(_MULTIPLIER),
    )


CATALOGUE = {"addition": addition, "multiplication": multiplication}
