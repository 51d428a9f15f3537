"""What operators and built-in functions do to each sort of value, and what to say about the wrong sort."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.text.atoms import BINARY, MOST_ITEMS, UNARY, Atom
from rasp_anchor.language.text.example import on_example
from rasp_anchor.language.text.sops import Kind, Operand, Operations, Selector, SOp
from rasp_anchor.language.text.source import Mistake

_CASTS = {
    "tokens_str": (str, Kind.STRING),
    "tokens_int": (int, Kind.NUMBER),
    "tokens_float": (float, Kind.NUMBER),
    "tokens_bool": (bool, Kind.BOOL),
}
_SORTS = {
    SOp: "an s-op",
    Selector: "a selector",
    list: "a list",
    dict: "a dict",
    str: "a string",
    bool: "a bool",
    int: "a whole number",
    float: "a float",
}


@dataclass(frozen=True)
class BuiltIn:
    """A function that is written in Python."""

    name: str
    run: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        signature = inspect.signature(self.run)
        try:
            signature.bind(*arguments)
        except TypeError:
            raise wrong_count(self.name, list(signature.parameters), len(arguments)) from None
        return self.run(*arguments)


def sort_of(value: Any) -> str:
    """What a message calls this sort of value."""
    return _SORTS.get(type(value), "a function")


def wrong_count(name: str, parameters: list[str], given: int) -> Mistake:
    return Mistake(f"{name} got {given} argument{'s' * (given != 1)}. Write {name}({', '.join(parameters)}).")


def expect(value: Any, sorts: Any, wanted: str) -> Any:
    """`value`, if it is of one of the `sorts`. `wanted` starts the message if not."""
    if not isinstance(value, sorts):
        remedy = "Aggregate it, or take its selector_width." if isinstance(value, Selector) else "Give one."
        raise Mistake(f"{wanted}, not {sort_of(value)}. {remedy}")
    return value


def as_input(value: Any) -> list[Atom]:
    """The tokens of a string or a list."""
    tokens = list(expect(value, str | list, "An input is a string or a list"))
    if not 0 < len(tokens) <= 1000:
        raise Mistake(f"The input has {len(tokens)} tokens. Give 1 to 1,000.")
    return [expect(token, Atom, "A token is a number, a string or a bool") for token in tokens]


def _in_python(function: Callable[..., Any], *operands: Any) -> Any:
    try:
        return function(*operands)
    except (ArithmeticError, TypeError, ValueError) as error:
        sorts = " and ".join(map(sort_of, operands))
        raise Mistake(f"This fails on {sorts}: {error}. Change the operands.") from None


def _atoms(values: Any, use: str) -> list[Atom]:
    return [expect(value, Atom, f"{use} must hold numbers, strings or bools") for value in values]


class Meanings:
    """The operators and the built-in names."""

    def __init__(self, operations: Operations) -> None:
        self.operations = operations

    def names(self) -> Mapping[str, Any]:
        tokens = SOp(rasp.tokens, Kind.UNKNOWN, cast=lambda token: token)
        names: dict[str, Any] = {"indices": self.operations.indices, "tokens_asis": tokens}
        for name, (cast, kind) in _CASTS.items():
            names[name] = self.operations.mapped(cast, tokens, kind, name, cast=cast)
        functions: dict[str, Callable[..., Any]] = {
            "aggregate": self._aggregate,
            "at_most": self._at_most,
            "draw": lambda sop, example="": sop,  # the original draws a picture
            "indicator": self._indicator,
            "len": lambda items: len(expect(items, list, "len takes a list (for the input, write length)")),
            "range": self._range,
            "round": self._round,
            "selector_width": self._selector_width,
            "zip": self._zip,
        }
        return names | {name: BuiltIn(name, function) for name, function in functions.items()}

    def unary(self, sign: str, value: Any) -> Any:
        if isinstance(value, Selector) and sign == "not":
            return self.operations.negated(value)
        if isinstance(value, SOp):
            return self.operations.unary(sign, value)
        return _in_python(UNARY[sign], expect(value, Atom, f"{sign} takes an s-op or an atom"))

    def binary(self, sign: str, a: Any, b: Any) -> Any:
        if sign in ("and", "or") and (isinstance(a, Selector) or isinstance(b, Selector)):
            for side in a, b:
                expect(side, Selector, f"`{sign}` joins a selector only to a selector, from select(...)")
            return self.operations.joined(sign, a, b)
        has_sop = isinstance(a, SOp) or isinstance(b, SOp)
        for side in a, b:
            if has_sop or not isinstance(side, list):
                expect(side, Operand, f"{sign} takes an s-op or an atom here")
            elif sign not in "+*":
                _atoms(side, f"A list beside {sign}")
        return self.operations.binary(sign, a, b) if has_sop else _in_python(BINARY[sign], a, b)

    def ternary(self, condition: SOp, yes: Any, no: Any) -> SOp:
        for branch in yes, no:
            expect(branch, Operand, "Under a condition that is an s-op, a branch is an s-op or an atom")
        return self.operations.ternary(condition, yes, no)

    def select(self, keys: Any, queries: Any, sign: str) -> Selector:
        for side in keys, queries:
            expect(side, Operand, "select compares an s-op or an atom")
        return self.operations.select(keys, queries, sign)

    def membership(self, item: Any, container: Any) -> Any:
        operations = self.operations
        if isinstance(container, SOp):
            expect(item, Atom, "What is sought in an s-op is an atom")
            return operations.binary(">", operations.width(operations.select(container, item, "==")), 0)
        expect(item, Operand, "Before `in` stands an s-op or an atom")
        expect(container, list | dict | str, "After `in` stands a list, a dict, a string or an s-op")
        members = container if isinstance(container, str) else _atoms(container, "The list after `in`")
        if isinstance(item, SOp):
            return operations.member(item, members)
        return _in_python(lambda value, members: value in members, item, members)

    def index(self, container: Any, key: Any) -> Any:
        if isinstance(container, SOp):
            if isinstance(key, SOp):
                raise Mistake("An s-op cannot index an s-op. Write load_from_location(seq, where).")
            return self.operations.at_position(container, expect(key, int, "A position is a whole number"))
        expect(container, list | dict | str, "Only a list, a dict, a string or an s-op has an index")
        if isinstance(key, SOp):
            entries = container.values() if isinstance(container, dict) else container
            return self.operations.looked_up(container, _atoms(entries, "A table that an s-op indexes"), key)
        if isinstance(container, dict):
            if expect(key, Atom, "A key is a number, a string or a bool") not in container:
                raise Mistake(f"The dict has no key {key!r}. Use one of: {str(list(container))[1:-1][:200]}.")
        elif not -len(container) <= expect(key, int, "An index is a whole number") < len(container):
            raise Mistake(f"There are only {len(container)} items. Use a smaller index; the first is 0.")
        return container[key]

    def evaluated(self, subject: SOp | Selector, arguments: list[Any]) -> list[Any]:
        """`sop("abc")`."""
        if len(arguments) != 1:
            raise Mistake(f'To run {sort_of(subject)}, give it one input, such as "abc".')
        try:
            return on_example(subject.expr, as_input(arguments[0]))
        except RaspAnchorError as error:
            raise Mistake(str(error)) from None

    def _aggregate(self, selector: Any, values: Any, default: Any = 0) -> SOp:
        return self.operations.aggregate(
            expect(selector, Selector, "aggregate takes a selector first"),
            expect(values, Operand, "aggregate moves an s-op or an atom"),
            expect(default, Atom, "The default is a number, a string or a bool"),
        )

    def _at_most(self, count: Any, selector: Any) -> Selector:
        if type(count) is not int or count < 1:
            raise Mistake("at_most takes a count of 1 or more first. Write at_most(2, selector).")
        return self.operations.promised(count, expect(selector, Selector, "at_most takes a selector"))

    def _selector_width(self, selector: Any) -> SOp:
        return self.operations.width(expect(selector, Selector, "selector_width takes a selector"))

    def _indicator(self, sop: Any) -> SOp:
        return self.operations.indicator(expect(sop, SOp, "indicator takes an s-op"))

    def _round(self, value: Any) -> Any:
        if isinstance(value, SOp):
            return self.operations.rounded(value)
        return _in_python(round, expect(value, int | float, "round takes an s-op or a number"))

    @staticmethod
    def _range(*bounds: Any) -> list[int]:
        if not 1 <= len(bounds) <= 3:
            raise wrong_count("range", ["start", "stop", "step"], len(bounds))
        numbers = _in_python(range, *(expect(bound, int, "range takes a whole number") for bound in bounds))
        if numbers[MOST_ITEMS:]:
            raise Mistake(f"A list has at most {MOST_ITEMS:,} items. Use a smaller range.")
        return list(numbers)

    @staticmethod
    def _zip(*lists: Any) -> list[list[Any]]:
        lengths = [len(expect(items, list, "zip takes a list")) for items in lists]
        if len(set(lengths)) != 1:
            raise Mistake(f"zip got lists of lengths {lengths}. Give lists of one length.")
        return [list(row) for row in zip(*lists, strict=True)]
