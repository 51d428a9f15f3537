"""Building blocks that sum up many positions, and selectors for them. Each is a plain tracr expression."""

from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.picks import greatest


def count(flag: Expr, among: Expr | None = None) -> Expr:
    """How many positions in view have `flag` true. It compiles to one attention head.

    Args:
        flag: an S-op that is true at the positions to count.
        among: a selector, if only the positions that it selects should count.

    Examples:
        >>> opened = ra.count(rasp.tokens == "(")
        >>> ra.compile(opened, vocab="()", max_len=4, causal=True).run(list("(()("))
        [1, 2, 2, 3]

    Note:
        The positions in view are all of them, or in a causal model this one and those before it.
    """
    _check("count", flag, among)
    return rasp.SelectorWidth(_within(rasp.Select(flag, flag, lambda key, _: bool(key)), among))


def histogram(sop: Expr, among: Expr | None = None) -> Expr:
    """How many positions in view have this position's value of `sop`. It compiles to one attention head.

    Args:
        sop: the S-op whose values are counted.
        among: a selector, if only the positions that it selects should count.

    Examples:
        >>> ra.compile(ra.histogram(rasp.tokens), vocab="ab", max_len=4).run(list("aba"))
        [2, 1, 2]

    Note:
        The positions in view are all of them, or in a causal model this one and those before it.
    """
    _check("histogram", sop, among)
    return rasp.SelectorWidth(_within(rasp.Select(sop, sop, rasp.Comparison.EQ), among))


def commonest(sop: Expr, among: Expr | None = None) -> Expr:
    """The value of `sop` that most positions in view have. It compiles to two attention heads.

    A trained head can do this alone, by averaging. So the first head's name starts with an underscore, and
    `compare` does not look for it. Of equally common values, a causal model gives the first to get there, and
    a bidirectional one the first to occur.

    Args:
        sop: the S-op whose values are counted.
        among: a selector that goes by the key alone, if only the positions that it selects may win.

    Examples:
        >>> ra.compile(ra.commonest(rasp.tokens), vocab="ab", max_len=5, causal=True).run(list("abbaa"))
        ['a', 'a', 'b', 'b', 'a']
    """
    _check("commonest", sop, among)
    return greatest(_everywhere() if among is None else among, sop, by=histogram(sop).named("_copies"))


def mean(sop: Expr, among: Expr | None = None) -> Expr:
    """The mean of a number, or the share of a flag, over the positions in view. It compiles to one head.

    Args:
        sop: an S-op of numbers or flags.
        among: a selector, if only the positions that it selects should count. The mean of none is 0.

    Examples:
        >>> model = ra.compile(ra.mean(rasp.tokens), vocab=range(5), max_len=3, causal=True)
        >>> [round(value, 3) for value in model.run([4, 2, 0])]
        [4.0, 3.0, 2.0]

    Note:
        As an output, a mean is right to 1e-4 of max(1, its size). A function of a mean, other than a sum or a
        scaling, makes the compiler list every value that the mean can take, which is costly on long inputs.
    """
    _check("mean", sop, among)
    numbers = rasp.numerical(rasp.Map(float, sop))
    return rasp.numerical(rasp.Aggregate(_everywhere() if among is None else among, numbers, default=0))


def window(size: int) -> Expr:
    """A selector of this position and those just before it, `size` in all.

    Examples:
        >>> recent = ra.count(rasp.tokens == "x", among=ra.window(2))
        >>> ra.compile(recent, vocab="xo", max_len=5).run(list("xxoox"))
        [1, 2, 1, 0, 1]

    Note:
        Near the start of the input, the window holds fewer positions.
    """
    if not isinstance(size, int) or size < 1:
        raise RaspAnchorError(f"The size of a window is {size!r}. Give a whole number, 1 or more.")
    return rasp.Select(rasp.indices, rasp.indices, lambda key, query: 0 <= query - key < size)


def periodic(period: int, steps: int = 0) -> Expr:
    """A selector of the position `steps` before this one, and of every `period`th before that.

    Examples:
        >>> alternate = ra.count(rasp.tokens == "x", among=ra.periodic(2))
        >>> ra.compile(alternate, vocab="xo", max_len=5).run(list("xoxox"))
        [1, 0, 2, 0, 3]

    Note:
        Unless `steps` is negative, it never selects a later position, even in a bidirectional model.
    """
    if not isinstance(period, int) or not isinstance(steps, int) or period < 1:
        raise RaspAnchorError(
            f"Got periodic({period!r}, {steps!r}). Give whole numbers, the first 1 or more."
        )

    def selects(key: int, query: int) -> bool:
        return key <= query - steps and (query - steps - key) % period == 0

    return rasp.Select(rasp.indices, rasp.indices, selects)


def where(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """At each position, `then` if `condition` is true there, and else `otherwise`. It needs no attention.

    Examples:
        >>> filled = ra.where(rasp.tokens == 0, rasp.indices, rasp.tokens)
        >>> ra.compile(filled, vocab=range(10), max_len=4).run([7, 0, 9, 0])
        [7, 1, 9, 3]

    Note:
        As with any RASP function, the result is None wherever one of the three is.
    """
    if not all(isinstance(each, rasp.SOp) for each in (condition, then, otherwise)):
        raise RaspAnchorError("where takes three S-ops. For a constant, use rasp.Map or rasp.SequenceMap.")
    # A RASP function has two operands at most. An empty box says that the condition fails.
    boxed = rasp.SequenceMap(lambda holds, value: (value,) if holds else (), condition, then)
    return rasp.SequenceMap(lambda box, value: box[0] if box else value, boxed, otherwise)


def _everywhere() -> Expr:
    return rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.TRUE)


def _within(selector: Expr, among: Expr | None) -> Expr:
    return selector if among is None else selector & among


def _check(block: str, sop: Expr, among: Expr | None) -> None:
    if not isinstance(sop, rasp.SOp) or not isinstance(among, rasp.Selector | None):
        raise RaspAnchorError(f"{block} takes an S-op, and perhaps a selector: ra.{block}(sop, among).")
