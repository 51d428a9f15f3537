"""Where an expression was written, and walking a program without recursion."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError

Expr = Any  # a tracr S-op or selector; tracr ships no type information

_LIBRARY = (rasp.__file__, str(Path(__file__).parent))
_file_name = os.path.basename  # making a `Path` for each expression is a measurable part of compiling
_MOST_CALLS = 8  # that are recorded for one expression


@dataclass(frozen=True)
class Origin:
    """An expression as messages and pages name it. `file` has no folder, so model files are portable."""

    name: str
    expression: str
    file: str
    line: int

    def __str__(self) -> str:
        if self.is_built_in:
            return self.expression
        place = f" at {self.file}:{self.line}" if self.file else ""
        return f"{self.name} = {self.expression}{place}"

    @property
    def is_built_in(self) -> bool:
        """Whether it is one that `.rasp` text starts with, such as `tokens_int`."""
        return not self.file and self.expression.isidentifier()

    @property
    def is_text(self) -> bool:
        """Whether it was written in `.rasp` text, whose author has no use for a remedy in Python."""
        return self.is_built_in or self.file.lower().endswith(".rasp")


@dataclass(frozen=True)
class Excerpt:
    """The `.rasp` text behind an expression, which holds it as its attribute `excerpt`."""

    name: str  # for one that the text gives no name, such as "key.aggregate"
    text: str
    statement: range = range(0)  # the numbers of its statement's lines
    file: tuple[str, ...] = field(default=(), repr=False)  # all the lines
    callers: tuple[range, ...] = ()  # the statements of that file whose calls led to it, the innermost first


class Call(NamedTuple):
    """Where a Python function was when it built an expression, or when it called the function that did."""

    path: str
    function: int  # the function's first line
    line: int
    instruction: int  # tells apart two calls on one line


@dataclass(frozen=True)
class SOpComparison:
    """`value <operator> sop`, which tracr turns into a new S-op and not into True or False."""

    operator: str
    sop: Expr


# Python evaluates `value > sop` by calling `sop.__lt__(value)`.
_OPERATOR_OF_METHOD = {
    "__lt__": ">",
    "__le__": ">=",
    "__gt__": "<",
    "__ge__": "<=",
    "__eq__": "==",
    "__ne__": "!=",
}


class _Listener(threading.local):
    """Where each thread collects comparisons, while it is inside `sop_comparisons`."""

    comparisons: list[SOpComparison] | None = None


_listener = _Listener()


@contextmanager
def sop_comparisons() -> Iterator[list[SOpComparison]]:
    """Collect the comparisons with an S-op that this thread makes inside the block."""
    outer = _listener.comparisons
    _listener.comparisons = []
    try:
        yield _listener.comparisons
    finally:
        _listener.comparisons = outer


def record_place(expr: Expr) -> None:
    """Note on `expr` which of the author's lines is building it now, and which calls led there."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_LIBRARY):
        operator = _OPERATOR_OF_METHOD.get(frame.f_code.co_name)
        heard = _listener.comparisons
        if operator and heard is not None and not heard:  # the first is enough for a message
            heard.append(SOpComparison(operator, frame.f_locals["self"]))
        frame = frame.f_back
    calls: list[Call] = []
    while frame and len(calls) < _MOST_CALLS:
        code = frame.f_code
        is_module = code.co_name == "<module>"  # whatever ran a file or a cell is no part of the program
        first_line = 0 if is_module else code.co_firstlineno
        calls.append(Call(code.co_filename, first_line, frame.f_lineno, frame.f_lasti))
        frame = None if is_module else frame.f_back
    expr.calls = calls
    expr.written_at = (calls[0].path, calls[0].line) if calls else None


def _record_construction(construct: Callable[[Expr], None]) -> Callable[[Expr], None]:
    def __init__(self: Expr) -> None:
        construct(self)
        record_place(self)

    return __init__


# tracr keeps no source position and offers no hook: `tokens + 1` leaves only a lambda of tracr's own.
# This adds two attributes to each new expression and changes nothing else.
rasp.RASPExpr.__init__ = _record_construction(rasp.RASPExpr.__init__)


def _user_code(function: Any) -> CodeType | None:
    """The first function of the user's inside `function`, which tracr may have wrapped."""
    pending = [function]
    for _ in range(16):
        if not pending:
            break
        candidate = pending.pop(0)
        code: CodeType | None = getattr(candidate, "__code__", None)
        if code and not code.co_filename.startswith(_LIBRARY):
            return code
        cells = getattr(candidate, "__closure__", None) or ()
        pending += [cell.cell_contents for cell in cells if hasattr(cell.cell_contents, "__code__")]
    return None


def written_at(expr: Expr) -> tuple[str, int] | None:
    """The path and line of `expr`. One built before this package was imported has only its function's."""
    recorded: tuple[str, int] | None = getattr(expr, "written_at", None)
    if recorded:
        return recorded
    holder = getattr(expr, "selector", expr)  # an Aggregate has no function, but its selector has
    function = getattr(holder, "f", None) or getattr(holder, "predicate", None)
    code = _user_code(function)
    if code is None:
        return None
    return code.co_filename, code.co_firstlineno


@dataclass(frozen=True, eq=False)
class Pick:
    """Marks a selector that keeps one position of those that `among` selects: see `picks.py`."""

    name: str
    among: Expr
    by: Expr
    greatest: bool


def pick_of(expr: Expr) -> Pick | None:
    """What the selector picks, if `ra.first`, `ra.last`, `ra.least` or `ra.greatest` made it."""
    pick: Pick | None = expr.annotations.get("pick") if isinstance(expr, rasp.SelectorNot) else None
    return pick


def operands(expr: Expr) -> list[Expr]:
    """The expression's children as its author sees them, without the steps that spell out a pick."""
    pick = pick_of(expr)
    return [pick.among, pick.by] if pick else list(expr.children)


def walk(root: Expr, children_of: Callable[[Expr], list[Expr]] = operands) -> Iterator[Expr]:
    """Every expression under `root` once, children first. S-ops are unhashable, so they go by `id`."""
    if not isinstance(root, rasp.SOp):
        remedy = "Build one from rasp.tokens and rasp.indices"
        if isinstance(root, rasp.Selector):
            remedy = "Aggregate it or take its SelectorWidth"
        raise RaspAnchorError(f"A program is a tracr S-op, not a {type(root).__name__}. {remedy}.")
    seen = {id(root)}
    stack = [(root, iter(children_of(root)))]
    while stack:
        expr, children = stack[-1]
        child = next((child for child in children if id(child) not in seen), None)
        if child is None:
            stack.pop()
            yield expr
        else:
            seen.add(id(child))
            stack.append((child, iter(children_of(child))))


def given_name(expr: Expr) -> str | None:
    """The name from `.named()`, if any."""
    return None if expr.name == rasp.default_name(expr) else str(expr.name)


def origins(root: Expr) -> dict[int, Origin]:
    """An origin with a unique name for every expression, by `id`. tracr's own labels vary by process."""
    found: dict[int, Origin] = {}
    uses: dict[str, int] = {}
    taken: set[str] = set()
    place = ("", 0)
    for expr in walk(root):
        excerpt: Excerpt | None = getattr(expr, "excerpt", None)
        name = stem = excerpt.name if excerpt and not given_name(expr) else str(expr.name)
        while name in taken:
            uses[stem] = uses.get(stem, 1) + 1
            name = f"{stem}_{uses[stem]}"
        taken.add(name)

        place = written_at(expr) or place  # failing that, the expression before it is the best guess
        pick = pick_of(expr)
        kind = pick.name if pick else type(expr).__name__
        if kind.endswith("Type"):  # tokens, indices and length, which tracr itself builds
            found[id(expr)] = Origin(name, f"rasp.{rasp.default_name(expr)}", "", 0)
        elif excerpt:
            path, line = written_at(expr) or ("", 0)
            found[id(expr)] = Origin(name, excerpt.text, _file_name(path), line)
        else:
            path, line = place
            listed = ", ".join(found[id(child)].name for child in operands(expr))
            found[id(expr)] = Origin(name, f"{kind}({listed})", _file_name(path), line)
    return found
