"""The first programs of every RASP course."""

from string import ascii_lowercase

from tracr.rasp.rasp import Aggregate, Comparison, Select, SelectorWidth, indices, tokens

import rasp_anchor as ra


def reverse(length: int = 12) -> ra.Program:
    """Reverse up to `length` letters. Each position works out its mirror image, and copies from there."""
    size = SelectorWidth(Select(tokens, tokens, Comparison.TRUE)).named("size")
    mirror = (size - 1 - indices).named("mirror")
    flipped = Aggregate(Select(indices, mirror, Comparison.EQ), tokens).named("flipped")
    return ra.Program(
        expr=flipped,
        vocab=ascii_lowercase,
        max_len=length,
        example=list("stressed")[:length],
        description="The letters in the opposite order",
    )


def sort(length: int = 12, values: int = 10) -> ra.Program:
    """Sort up to `length` numbers below `values`. A number's rank is the count of smaller ones."""
    key = (tokens * length + indices).named("key")  # the index breaks ties
    rank = SelectorWidth(Select(key, key, Comparison.LT)).named("rank")
    in_order = Aggregate(Select(rank, indices, Comparison.EQ), tokens).named("in_order")
    return ra.Program(
        expr=in_order,
        vocab=range(values),
        max_len=length,
        example=[digit for digit in (3, 1, 4, 1, 5, 9, 0, 6) if digit < values][:length],
        description="The numbers in rising order",
    )


def histogram(length: int = 12) -> ra.Program:
    """For each of up to `length` letters, count the positions that hold the same one."""
    same_letter = Select(tokens, tokens, Comparison.EQ)
    count = SelectorWidth(same_letter).named("count")
    return ra.Program(
        expr=count,
        vocab=ascii_lowercase,
        max_len=length,
        example=list("banana")[:length],
        description="How often each position's letter occurs",
    )


def dyck(length: int = 12) -> ra.Program:
    """Whether each prefix of up to `length` parentheses is balanced: its depth is 0, and never was less."""
    opened = SelectorWidth(Select(tokens, tokens, lambda key, _: key == "(")).named("opened")
    depth = (2 * opened - (indices + 1)).named("depth")
    dips = SelectorWidth(Select(depth, depth, lambda key, _: key < 0)).named("dips")
    balanced = ((depth == 0) & (dips == 0)).named("balanced")
    return ra.Program(
        expr=balanced,
        vocab="()",
        max_len=length,
        causal=True,
        example=list("(())())(")[:length],
        description="Whether the parentheses so far are balanced",
    )


def induction(length: int = 12, values: int = 10) -> ra.Program:
    """On up to `length` numbers below `values`, predict what followed the current one when it came before."""
    previous = ra.shift(tokens).named("previous")
    after_twin = Select(previous, tokens, lambda key, query: key == query)
    prediction = Aggregate(after_twin, tokens).named("prediction")
    return ra.Program(
        expr=prediction,
        vocab=range(values),
        max_len=length,
        causal=True,
        example=[digit for digit in (7, 2, 5, 0, 7, 2, 5) if digit < values][:length],
        description="The token that followed this one before: a b ... a gives b",
    )


CATALOGUE = {"reverse": reverse, "sort": sort, "histogram": histogram, "dyck": dyck, "induction": induction}
