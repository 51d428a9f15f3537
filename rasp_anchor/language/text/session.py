"""Running the statements of `.rasp` text. Loops and calls unroll, and what is left is a graph of s-ops."""

import difflib
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.origin import Excerpt, Expr, walk
from rasp_anchor.language.tables import deep_calls
from rasp_anchor.language.text.atoms import MOST_BITS, Atom
from rasp_anchor.language.text.builtins import BuiltIn, Meanings, as_input, expect, sort_of, wrong_count
from rasp_anchor.language.text.naming import Names
from rasp_anchor.language.text.sops import Operations, Selector, SOp, SoughtToken
from rasp_anchor.language.text.source import Mistake, Source, Span, TextError
from rasp_anchor.language.text.syntax import Node, parse

MOST_STEPS = 300_000  # pieces of text that are evaluated, and items of the lists and strings that they make
MOST_EXPRESSIONS = 20_000
MOST_CALLS = 200  # that are open at once
MOST_NESTING = 3000
_LONGEST_EXCERPT = 80

Scope = ChainMap[str, Any]  # the innermost names first, and the library last


def from_rasp(text: str) -> dict[str, Expr]:
    """The S-ops that `.rasp` text defines, as tracr expressions by their top-level names.

    Args:
        text: a program in the language of the RASP paper. Encodings are chosen for you.

    Raises:
        RaspAnchorError: at the first statement that fails, with its line, a caret and the remedy.

    Examples:
        >>> sops = ra.from_rasp("size = selector_width(select(tokens, tokens, ==));")
        >>> ra.compile(sops["size"], vocab="ehlo", max_len=5).run(list("hello"))
        [1, 1, 2, 2, 1]

    Note:
        In the text, `tokens` holds each token as a string, even if the vocabulary has numbers. `tokens_int`
        holds it as a number.
    """
    if not isinstance(text, str) or re.fullmatch(r"[^\s;#]+\.rasp(:\w+)?", text, re.IGNORECASE):
        raise RaspAnchorError(
            f"from_rasp takes a program's text, not {text!r}. Read the file first, or use ra.load_program."
        )
    session = Session()
    session.run(Source.of(text, "text.rasp"))
    return session.sops()


@dataclass(frozen=True, eq=False)
class Function:
    """A `def`, with the scope that it was written in."""

    name: str
    parameters: list[str]
    body: Node
    result: Node
    scope: Scope


@dataclass(frozen=True)
class _Site:
    """The author's text that is being run. The library's work is put down to the call that started it."""

    span: Span
    statement: Span
    target: str  # the name that the statement gives a value to
    callers: tuple[Span, ...] = ()  # the statements whose calls led here, the innermost first


@cache
def _library() -> tuple[Node, ...]:
    text = Path(__file__).with_name("library.rasp").read_text(encoding="utf-8")
    return parse(Source("library", text, is_library=True))


class Session:
    """The names that statements have defined so far. With `may_load` false, it reads no files."""

    def __init__(self, *, may_load: bool = True) -> None:
        self.may_load = may_load
        self.example: list[Atom] | None = None  # from `set example`
        self.has_exited = False
        self._site: _Site | None = None
        self._steps = self._expressions = self._calls = self._nesting = 0
        self._loading: list[str] = []
        self._names = Names()
        self._meanings = Meanings(Operations(self._placed))
        self._reserved: Mapping[str, Any] = {}
        self._reserved = self._preloaded()
        self.scope = self._top_level()
        self._out_has_no_other_name = False

    def _preloaded(self) -> Mapping[str, Any]:
        scope: Scope = ChainMap(dict(self._meanings.names()))
        for statement in _library():
            self._execute(statement, scope)
        length = scope["length"].expr
        length.excerpt = replace(length.excerpt, name="length", text="length")
        return {name: value for name, value in scope.items() if not name.startswith("_") and name != "out"}

    def _top_level(self) -> Scope:
        return ChainMap({}, {**self._reserved, "tokens": self._reserved["tokens_str"]})

    def run(self, source: Source) -> None:
        """Run all the statements of `source`, or raise at the first that fails."""
        self._loading = [os.path.realpath(source.path)]
        with self.fresh_limits():
            for statement in parse(source):
                if not self.has_exited:
                    self.execute(statement)

    @contextmanager
    def fresh_limits(self) -> Iterator[None]:
        """Count steps and expressions from 0, and name the s-ops afterwards."""
        self._steps = self._expressions = 0
        try:
            with deep_calls():
                yield
        finally:
            self._names.give_top_level(self._defined())

    def execute(self, statement: Node) -> None:
        """Run one top-level statement."""
        self._execute(statement, self.scope)
        if statement.kind in ("assignment", "evaluation"):
            targets = [target.text for target in statement.children[0].children]
            self._out_has_no_other_name = statement.kind == "evaluation" or "out" in targets

    def _defined(self) -> dict[str, Any]:
        defined = dict(self.scope.maps[0])
        if not self._out_has_no_other_name:
            defined.pop("out", None)
        return defined

    def sops(self) -> dict[str, Expr]:
        """The top-level s-ops, in the order of their last assignments."""
        return {name: value.expr for name, value in self._defined().items() if isinstance(value, SOp)}

    def output(self, name: str = "") -> tuple[str, Expr]:
        """The s-op to compile, and its name: the one called `name`, or by default the last one."""
        sops = self.sops()
        if not name and not sops:
            raise RaspAnchorError("The program defines no s-op. Add one, such as: size = length;")
        name = name or list(sops)[-1]
        value = self.scope.get(name)
        if not isinstance(value, SOp):
            cause = f"{name} is {sort_of(value)}" if name in self.scope else f"The program has no {name!r}"
            raise RaspAnchorError(f"{cause}. Name an s-op: {', '.join(sops) or 'it defines none'}.")
        return name, value.expr

    def sought_tokens(self, expr: Expr) -> list[SoughtToken]:
        """The constants that `expr` compares tokens with."""
        used = set(map(id, walk(expr)))
        return [sought for sought in self._meanings.operations.sought if id(sought.by) in used]

    def _placed(self, expr: Expr, word: str) -> Expr:
        """Record on a new expression where it was written."""
        self._expressions += 1
        if self._expressions > MOST_EXPRESSIONS:
            raise Mistake(f"The program unrolls to over {MOST_EXPRESSIONS:,} expressions. Shorten its loops.")
        site = self._site
        if site is None:  # part of the preloaded library
            expr.written_at = None
            expr.excerpt = Excerpt(word, word)
            return expr
        text = " ".join(re.sub(r'("[^"\n]*")|#.*', r"\1", site.span.text[:1000]).split())
        if len(text) > _LONGEST_EXCERPT:
            text = text[: _LONGEST_EXCERPT - 1] + "…"
        source = site.span.source
        expr.written_at = source.path, site.span.lines[0]
        callers = tuple(caller.lines for caller in site.callers if caller.source is source)
        expr.excerpt = Excerpt(f"{site.target}.{word}", text, site.statement.lines, source.lines, callers)
        return expr

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise Mistake(f"The program takes over {MOST_STEPS:,} steps to unroll. Shorten its loops.")

    def _visit(self, node: Node, scope: Scope, target: str | None = None) -> Any:
        """Run a node by the method named after its kind. A `target` says that it is a statement."""
        outer = self._site
        if not node.span.source.is_library:
            if outer is None:
                self._site = _Site(node.span, node.span, target or "out")
            elif target is None:
                self._site = _Site(node.span, outer.statement, outer.target, outer.callers)
            else:
                self._site = _Site(node.span, node.span, target, outer.callers)
        self._nesting += 1
        try:
            self._spend(1)
            if self._nesting > MOST_NESTING:
                raise Mistake(f"The text nests more than {MOST_NESTING:,} deep. Split the expression.")
            return getattr(self, f"_{node.kind}")(node, scope)
        except Mistake as mistake:
            raise TextError(self._site.span if self._site else node.span, str(mistake)) from None
        finally:
            self._nesting -= 1
            self._site = outer

    # Statements

    def _execute(self, statement: Node, scope: Scope) -> None:
        is_assignment = statement.kind == "assignment"
        self._visit(statement, scope, statement.children[0].children[0].text if is_assignment else "out")

    def _block(self, node: Node, scope: Scope) -> None:
        for statement in node.children:
            self._execute(statement, scope)

    def _assignment(self, node: Node, scope: Scope) -> None:
        targets, values = node.children
        value = self._visit(values, scope)
        self._bind(targets, value, scope)
        self._store("out", value, scope)

    def _evaluation(self, node: Node, scope: Scope) -> None:
        self._store("out", self._visit(node.children[0], scope), scope)

    def _definition(self, node: Node, scope: Scope) -> None:
        name, parameters, body, result = node.children
        names = [parameter.text for parameter in parameters.children]
        if len(set(names)) < len(names):
            raise TextError(parameters.span, "Two parameters have the same name. Rename one.")
        self._assign(name, Function(name.text, names, body, result, scope), scope)

    def _loop(self, node: Node, scope: Scope) -> None:
        names, items, body = node.children
        for item in self._items_of(items, scope):
            self._bind(names, item, scope)
            self._visit(body, scope)

    def _load(self, node: Node, scope: Scope) -> None:
        if not self.may_load:
            raise Mistake("load cannot read files here. Paste in the definitions that you need.")
        name = node.children[0].text[1:-1]
        if not name.lower().endswith(".rasp"):
            name += ".rasp"
        beside = str(Path(node.span.source.path).parent / name)
        path = beside if os.path.isfile(beside) and not os.path.isfile(name) else name  # noqa: PTH113
        try:
            source = Source.read(path)
        except RaspAnchorError as error:
            raise Mistake(str(error)) from None
        if os.path.realpath(path) in self._loading:
            raise Mistake(f"{name} is being loaded already, so the files load in a circle. Remove one load.")
        self._spend(len(source.text) // 2 + 100)
        own = self._top_level()
        self._loading.append(os.path.realpath(path))
        try:
            for statement in parse(source):
                if statement.kind == "exit":
                    break
                self._execute(statement, own)
        finally:
            self._loading.pop()
        for exported, value in own.maps[0].items():
            if not exported.startswith("_") and exported != "out":
                self._store(exported, value, scope)

    def _set_example(self, node: Node, scope: Scope) -> None:
        self.example = as_input(self._visit(node.children[1], scope))

    def _display(self, node: Node, scope: Scope) -> None:
        """These tell the original interpreter what to print, and change no value."""

    def _exit(self, node: Node, scope: Scope) -> None:
        self.has_exited = True

    def _bind(self, targets: Node, value: Any, scope: Scope) -> None:
        """Assign one name, or unpack a list into several."""
        names = targets.children
        if len(names) == 1:
            self._assign(names[0], value, scope)
            return
        if not isinstance(value, list) or len(value) != len(names):
            got = f"a list of {len(value)}" if isinstance(value, list) else sort_of(value)
            raise Mistake(f"{len(names)} names cannot unpack {got}. Give a value for each name.")
        for name, item in zip(names, value, strict=True):
            self._assign(name, item, scope)

    def _assign(self, name: Node, value: Any, scope: Scope) -> None:
        is_top_level = len(scope.maps) == 2
        # A table cannot be mistaken for a function, and the paper's reasoner has one called `contains`.
        hides_a_function = isinstance(value, dict) and isinstance(self._reserved.get(name.text), Function)
        if is_top_level and name.text in self._reserved and not hides_a_function:
            raise TextError(name.span, f"{name.text} is reserved: it is built in. Choose another name.")
        self._store(name.text, value, scope)

    @staticmethod
    def _store(name: str, value: Any, scope: Scope) -> None:
        scope.maps[0].pop(name, None)  # so that names stay in the order of their last assignments
        scope[name] = value

    # Expressions

    def _name(self, node: Node, scope: Scope) -> Any:
        name = node.children[0].text
        if name in scope:
            return scope[name]
        if name == "None":
            raise Mistake('There is no None. Use a default such as 0 or "-".')
        nearest = difflib.get_close_matches(name, [*scope, "select", "True", "False"], n=1)
        remedy = f"Did you mean {nearest[0]}?" if nearest else "Define it before it is used."
        raise Mistake(f"Unknown name {name}. {remedy}")

    def _number(self, node: Node, scope: Scope) -> int | float:
        digits = node.children[0].text
        if len(digits) > MOST_BITS // 16:
            raise Mistake(f"A number has at most {MOST_BITS // 16} digits. Shorten it.")
        return float(digits) if "." in digits else int(digits)

    def _string(self, node: Node, scope: Scope) -> str:
        return node.children[0].text[1:-1]

    def _boolean(self, node: Node, scope: Scope) -> bool:
        return node.children[0].text == "True"

    def _items(self, node: Node, scope: Scope) -> list[Any]:
        return [self._visit(child, scope) for child in node.children]

    def _values(self, node: Node, scope: Scope) -> Any:
        values = self._items(node, scope)
        return values[0] if len(values) == 1 else values

    def _list(self, node: Node, scope: Scope) -> list[Any]:
        return self._items(node.children[0], scope)

    def _dict(self, node: Node, scope: Scope) -> dict[Atom, Any]:
        pairs = zip(node.children[::2], node.children[1::2], strict=True)
        return {self._key(key, scope): self._visit(value, scope) for key, value in pairs}

    def _key(self, node: Node, scope: Scope) -> Any:
        return expect(self._visit(node, scope), Atom, "A key is a number, a string or a bool")

    def _items_of(self, node: Node, scope: Scope) -> list[Any]:
        items = self._paid_for(self._visit(node, scope))
        return list(expect(items, list | dict, "`for` walks a list or a dict"))

    def _turns(self, names: Node, items: Node, scope: Scope) -> Iterator[Scope]:
        """A scope for each turn of a comprehension."""
        for item in self._items_of(items, scope):
            inner = scope.new_child()
            self._bind(names, item, inner)
            yield inner

    def _list_comprehension(self, node: Node, scope: Scope) -> list[Any]:
        value, names, items = node.children
        return [self._visit(value, inner) for inner in list(self._turns(names, items, scope))]

    def _dict_comprehension(self, node: Node, scope: Scope) -> dict[Atom, Any]:
        key, value, names, items = node.children
        turns = list(self._turns(names, items, scope))
        return {self._key(key, inner): self._visit(value, inner) for inner in turns}

    def _unary(self, node: Node, scope: Scope) -> Any:
        sign, operand = node.children
        return self._meanings.unary(sign.text, self._visit(operand, scope))

    def _binary(self, node: Node, scope: Scope) -> Any:
        a, sign, b = node.children
        operands = [self._paid_for(self._visit(operand, scope)) for operand in (a, b)]
        return self._paid_for(self._meanings.binary(sign.text, *operands))

    def _ternary(self, node: Node, scope: Scope) -> Any:
        yes, test, no = node.children
        condition = self._visit(test, scope)
        if isinstance(condition, SOp):
            return self._meanings.ternary(condition, self._visit(yes, scope), self._visit(no, scope))
        holds = expect(condition, Atom | list | dict, "A condition is an s-op or an atom")
        return self._visit(yes if holds else no, scope)

    def _membership(self, node: Node, scope: Scope) -> Any:
        item, container = self._items(node, scope)
        return self._meanings.membership(item, self._paid_for(container))

    def _index(self, node: Node, scope: Scope) -> Any:
        container, key = self._items(node, scope)
        return self._meanings.index(self._paid_for(container) if isinstance(key, SOp) else container, key)

    def _select(self, node: Node, scope: Scope) -> Selector:
        keys, queries, sign = node.children
        return self._meanings.select(self._visit(keys, scope), self._visit(queries, scope), sign.text)

    def _call(self, node: Node, scope: Scope) -> Any:
        callee = self._visit(node.children[0], scope)
        arguments = self._items(node.children[1], scope)
        if isinstance(callee, Function):
            return self._apply(callee, arguments)
        if isinstance(callee, BuiltIn):
            return self._paid_for(callee(*map(self._paid_for, arguments)))
        if not isinstance(callee, SOp | Selector):
            raise Mistake(f"This is {sort_of(callee)}, which cannot be called. Put an operator before the (.")
        if len(arguments) == 1 and isinstance(arguments[0], str | list):  # the interpreter visits all pairs
            root = callee.expr if isinstance(callee, SOp) else rasp.SelectorWidth(callee.expr)
            self._spend(len(list(walk(root))) * (1 + min(len(arguments[0]), 1000) ** 2 // 100))
        return self._meanings.evaluated(callee, arguments)

    def _paid_for(self, value: Any) -> Any:
        """Count the work on a long list or string, which takes one step to write."""
        if isinstance(value, str | list | dict):
            self._spend(len(value) // 4)
        return value

    def _apply(self, function: Function, arguments: list[Any]) -> Any:
        if len(arguments) != len(function.parameters):
            raise wrong_count(function.name, function.parameters, len(arguments))
        if self._calls >= MOST_CALLS:
            raise Mistake(
                f"Calls nest more than {MOST_CALLS} deep. End the recursion on a condition without s-ops, "
                "since under an s-op both branches run."
            )
        scope = function.scope.new_child(dict(zip(function.parameters, arguments, strict=True)))
        site = self._site
        if site and not function.result.span.source.is_library:
            self._site = replace(site, callers=(site.statement, *site.callers))
        self._calls += 1
        try:
            self._block(function.body, scope)
            result = self._visit(function.result, scope, self._site.target if self._site else None)
        finally:
            self._calls -= 1
            self._site = site
        if not function.result.span.source.is_library:
            given = {id(argument) for argument in arguments}
            own = {name: value for name, value in scope.maps[0].items() if id(value) not in given}
            own.pop("out", None)
            self._names.give_local(function.name, own)
        return result
