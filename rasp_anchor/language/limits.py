"""How large a program may be, and the problems that stop it from compiling."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import NamedTuple

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Origin

OPERAND = "<operand>"  # in a remedy, stands for the name of the expression's first operand


class Remedy(NamedTuple):
    """Advice that is put differently to the author of Python and to the author of `.rasp` text."""

    python: str
    text: str


def advice(remedy: str | Remedy, origin: Origin) -> str:
    """The remedy in the language that `origin` was written in."""
    if isinstance(remedy, str):
        return remedy
    return remedy.text if origin.is_text else remedy.python


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How large a program may grow before `compile` refuses it, so that it cannot exhaust time or memory.

    Args:
        values: the most distinct values of one variable, or tokens of the vocabulary.
        cells: the most calls of one Python function. A built-in comparison may have 16 times as many.
        parameters: the most weights in the model. The default is 2 GB of float32.

    Examples:
        >>> try:
        ...     ra.compile(rasp.tokens, vocab=range(100), max_len=4, limits=ra.Limits(values=10))
        ... except ra.RaspAnchorError as error:
        ...     print(error)
        tokens = rasp.tokens needs at least 100 values, and the limit is 10. ...

    Note:
        Try `layout="compact"` before you raise a limit. If a model needed higher limits, give `ra.prove` the
        same ones.
    """

    values: int = 500_000
    cells: int = 16_000_000
    parameters: int = 500_000_000

    def __post_init__(self) -> None:
        for field in fields(self):
            limit = getattr(self, field.name)
            if not isinstance(limit, Real) or limit != limit:
                raise RaspAnchorError(f"The limit on {field.name} is {limit!r}. Give a number.")

    def check(self, limit: str, needed: int, origin: Origin, remedy: str | Remedy, role: str = "") -> None:
        """Refuse the expression at `origin` if it needs more than the field named `limit` allows."""
        allowed = getattr(self, limit)
        if needed > allowed:
            option = f"--limit {limit}=..."
            raising = Remedy(f"limits=ra.Limits({limit}=...) or {option}", option)
            raise TooLarge(
                origin,
                f"{role}needs at least {needed:,} {limit}, and the limit is {allowed:,}",
                f"{advice(remedy, origin)}, or raise the limit: {advice(raising, origin)}",
            )


def checked_limits(limits: Limits | None) -> Limits:
    """A caller's `limits` argument, or the defaults."""
    if limits and not isinstance(limits, Limits):
        raise RaspAnchorError(f"limits is {limits!r}. Give an ra.Limits, such as ra.Limits(cells=1_000_000).")
    return limits or Limits()


class CompileProblem(RaspAnchorError):
    """One expression that cannot be compiled."""

    def __init__(self, origin: Origin, cause: str, remedy: str | Remedy) -> None:
        remedy = advice(remedy, origin)
        full_stop = "" if remedy.endswith(".") else "."
        super().__init__(f"{origin} {cause}. {remedy}{full_stop}")

    def __reduce__(self) -> tuple[type[RaspAnchorError], tuple[str]]:
        return RaspAnchorError, (str(self),)  # so that it can cross between processes


class TooLarge(CompileProblem):
    """An expression that passes one of the `Limits`."""


class Misuse(RaspAnchorError):
    """A fault that shows in a function or a value, where it is not known which expression that belongs to."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"The program {self.cause}. {self.remedy}."

    def at(self, origin: Origin) -> CompileProblem:
        """The same fault, blamed on an expression."""
        operands = origin.expression.partition("(")[2].removesuffix(")")
        first_operand = operands.split(", ")[0]
        return CompileProblem(origin, self.cause, self.remedy.replace(OPERAND, first_operand))


def report(problems: Sequence[CompileProblem]) -> None:
    """Raise one error for all of a program's problems, if it has any."""
    messages = list(dict.fromkeys(map(str, problems)))
    if len(messages) == 1:
        raise RaspAnchorError(f"Cannot compile: {messages[0]}")
    if messages:
        heading = f"Cannot compile: the program has {len(messages)} problems."
        raise RaspAnchorError("\n- ".join([heading, *messages]))
