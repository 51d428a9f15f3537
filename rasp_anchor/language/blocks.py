"""Building blocks. Each returns a plain tracr expression, which tracr's own interpreter runs."""

from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.limits import Misuse
from rasp_anchor.language.origin import Expr, record_place
from rasp_anchor.language.values import Value

NONE_REMEDY = (
    "ra.shift, ra.broadcast and rasp.Aggregate give None where they select nothing. "
    "Give the one before it another value there, as in ra.shift(rasp.tokens, default=0)."
)


def shift(sop: Expr, steps: int = 1, default: Value = None) -> Expr:
    """At each position, the value of `sop` some positions earlier. It compiles to one attention head.

    Args:
        sop: the S-op whose values move.
        steps: how many positions earlier to look. A negative number looks later, which needs `causal=False`.
        default: the value where that position is past the edge of the input.

    Examples:
        >>> previous = ra.shift(rasp.tokens)
        >>> ra.compile(previous, vocab="abc", max_len=4).run(list("abc"))
        [None, 'a', 'b']

    Note:
        Any function of None is None in RASP. If a later step must have a value at the edge, give a `default`.
    """
    back = rasp.Select(rasp.indices, rasp.indices, lambda key, query: query - key == steps)
    return rasp.Aggregate(back, sop, default=default)


def broadcast(sop: Expr, where: Expr, default: Value = None) -> Expr:
    """At every position, the value of `sop` at the one marked position. It compiles to one attention head.

    Args:
        sop: the S-op whose value is copied.
        where: an S-op that is true at the position to copy from.
        default: the value where no position is marked.

    Examples:
        >>> place = ra.broadcast(rasp.indices, where=rasp.tokens == "B")
        >>> ra.compile(place, vocab="aBc", max_len=4).run(list("aBc"))
        [1, 1, 1]
        >>> ra.compile(place, vocab="aBc", max_len=4, causal=True).run(list("aBc"))
        [None, 1, 1]

    Note:
        If several positions are marked and hold different values, `run` raises. To choose among several, use
        `ra.first` or `ra.last`.
    """
    marked = rasp.Select(where, where, lambda key, _: bool(key))
    return rasp.Aggregate(marked, sop, default=default)


def at_most(count: int, selector: Expr) -> Expr:
    """The same selector, with a promise that no query selects more than `count` positions.

    A mean or count over it then has few values however long the input. `run` raises if the promise fails.

    Args:
        count: the most positions that one query selects, 1 or more.
        selector: a tracr selector, such as a `rasp.Select`.

    Examples:
        >>> marked = rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == "x")
        >>> model = ra.compile(rasp.SelectorWidth(ra.at_most(2, marked)), vocab="xo", max_len=50)
        >>> model.run(list("xox"))
        [2, 2, 2]
        >>> model.run(list("xxx"))
        Traceback (most recent call last):
        rasp_anchor.errors.RaspAnchorError: The input (x x x) cannot be run: ...

    Note:
        Only the compiled model checks the promise. tracr's interpreter ignores it.
    """
    if not isinstance(selector, rasp.Selector) or not isinstance(count, int) or count < 1:
        raise RaspAnchorError("at_most takes a positive whole number and a selector: at_most(2, selector).")
    return selector.annotated(at_most=count)


def position_ids(table: int = 0) -> Expr:
    """An S-op with the position IDs that a task assigns, to use in place of `rasp.indices`.

    Compile with `position_ids=` to give the sizes of the tables, and pass `positions=` to `run`.

    Args:
        table: which table of IDs to read: 0 for the first, 1 for the second.

    Examples:
        >>> ids = ra.position_ids()
        >>> sharing = rasp.SelectorWidth(rasp.Select(ids, ids, rasp.Comparison.EQ))
        >>> model = ra.compile(sharing, vocab="abcd", max_len=4, position_ids=[2])
        >>> model.run(list("abcd"), positions=[[0, 1, 0, 0]])
        [3, 1, 3, 3]

    Note:
        `ra.first`, `ra.last`, `ra.least` and `ra.greatest` need ordinary positions. An `ra.PromptTask`
        assigns the IDs for you.
    """
    ids = rasp.indices.annotated(position_table=table, name=f"position_ids_{table}")
    record_place(ids)  # a copy would keep the place of `rasp.indices`
    return ids


def is_plain_position_ids(expr: Expr) -> bool:
    """Whether `expr` came from `position_ids`, and the author has given it no other name."""
    table = declared(expr, "position_table")
    return table is not None and bool(expr.name == f"position_ids_{table}")


def check_constant_selector(selector: Expr) -> None:
    """tracr's interpreter takes any rows for a `ConstantSelector`, but attention needs a square of flags."""
    size = len(selector.value)
    for row in selector.value:
        if not hasattr(row, "__len__") or len(row) != size:
            raise Misuse(
                "has a ConstantSelector that is not square", f"Give each of its {size} rows {size} entries"
            )
        if not all(entry in (False, True) for entry in row):
            raise Misuse("has a ConstantSelector with other entries than True and False", "Use only those")


def declared(expr: Expr, key: str) -> Value:
    """An annotation made by one of the blocks, or None."""
    keys = list(expr.annotations)  # for a key that it lacks, tracr would spend time on wording an error
    return expr.annotations[key] if key in keys else None
