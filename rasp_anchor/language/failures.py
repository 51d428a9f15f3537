"""A call of a program's function that raised, and how to tell its author."""

from collections.abc import Sequence
from dataclasses import dataclass

from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import Value

# The author of `.rasp` text wrote no Python, so its exceptions are put in other words.
_REASONS = {
    ZeroDivisionError: "a division by zero",
    LookupError: "there is no such entry",
    TypeError: "a value of the wrong sort",
}


@dataclass(frozen=True)
class Failure:
    """The `error` that a function raised on these `arguments`."""

    error: Exception
    arguments: Sequence[Value]

    def example(self, origin: Origin) -> str:
        """The call in words, to follow "such as" or "as it does with"."""
        arguments = ", ".join(map(repr, self.arguments))
        if not origin.is_text:
            return f"{type(self.error).__name__} ({self.error}) on {arguments}"
        if origin.is_built_in:  # of these, only the casts of tokens can fail
            wanted = "a whole number" if origin.expression == "tokens_int" else "a number"
            return f"{arguments} (it is not {wanted})"
        reasons = (reason for kind, reason in _REASONS.items() if isinstance(self.error, kind))
        return f"{arguments} ({next(reasons, self.error)})"

    @staticmethod
    def remedy(origin: Origin, in_python: str) -> str:
        """What the author can do about it, with no full stop."""
        if origin.is_built_in:
            return "Use other tokens, or write tokens to take them as strings"
        return "Change the expression, or the values that reach it" if origin.is_text else in_python
