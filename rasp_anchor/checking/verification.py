"""What `verify` finds."""

from dataclasses import dataclass

from rasp_anchor.language.origin import Origin
from rasp_anchor.language.values import (
    Value,
    show,
)


@dataclass(frozen=True)
class Difference:
    """The first variable that the model holds wrongly.

    Attributes:
        origin: the variable's name, expression and source line.
        position: the first position at which it is wrong, counted from 0 without BOS.
        expected: the program's value there.
        found: the value that is read from the model's residual stream.
    """

    origin: Origin
    position: int
    expected: Value
    found: Value

    def __str__(self) -> str:
        return f"{self.origin} is {show(self.found)} at position {self.position}, not {show(self.expected)}"


@dataclass(frozen=True)
class Counterexample:
    """An input on which the model differs from the program, shortened as far as it still does.

    Attributes:
        tokens: the input.
        expected: the program's outputs, or None if it raises.
        found: the model's outputs, or None if they are not finite.
        positions: the input's position IDs, if the model takes assigned ones.
        variable: the first variable that is wrong, if the model's labels let us find one.
    """

    tokens: list[Value]
    expected: list[Value] | None
    found: list[Value] | None
    positions: list[list[int]] | None = None
    variable: Difference | None = None

    def __str__(self) -> str:
        def listed(values: list[Value] | None, otherwise: str = "") -> str:
            return otherwise if values is None else " ".join(map(show, values))

        lines = [
            f"input:   {listed(self.tokens)}",
            *(f"IDs:     {listed(table)}" for table in self.positions or ()),
            f"program: {listed(self.expected, '(raises)')}",
            f"model:   {listed(self.found, '(not finite)')}",
        ]
        if self.variable:
            lines.append(f"First difference: {self.variable}.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Verification:
    """The result of `verify`. It is true if it holds, and prints as a short report.

    Attributes:
        holds: whether no input showed a difference.
        inputs: how many inputs were run.
        exhaustive: whether those are all that there are.
        refusals: for each reason, the number of inputs on which `run` raises. They are not counterexamples.
        counterexample: if it does not hold, an input that shows it.
        error_bound: what an approximate model was held to.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=4)
        >>> result = ra.verify(model, ra.shift(rasp.tokens, 2))  # another program
        >>> result.holds, result.counterexample.tokens, result.counterexample.found
        (False, ['a', 'a'], [None, 'a'])
    """

    holds: bool
    inputs: int
    exhaustive: bool
    refusals: dict[str, int]
    counterexample: Counterexample | None = None
    error_bound: float | None = None

    def __bool__(self) -> bool:
        return self.holds

    def __str__(self) -> str:
        if self.counterexample:
            return f"The model differs from the program.\n{self.counterexample}"
        tried = f"all {self.inputs:,} possible inputs" if self.exhaustive else f"{self.inputs:,} inputs"
        if self.error_bound is not None:
            tried += f" (approximately: to within {self.error_bound:.2g})"
        if not self.refusals:
            return f"The model agrees with the program on {tried}."
        answered = self.inputs - sum(self.refusals.values())
        lines = [f"Of {tried}, the model answers {answered:,} as the program does, and refuses the rest:"]
        lines += [f"- {count:,}: {reason}" for reason, count in self.refusals.items()]
        return "\n".join(lines)
