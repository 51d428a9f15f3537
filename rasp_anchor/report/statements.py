"""Which statements of a program's source stand for each of its expressions.

An expression is often built in a helper, such as `at_offset(ids, -1)`, and a reader wants the line that calls
the helper. A *step* is a head, a named S-op or the output. A function that makes steps at two or more places
tells the program's story, and any other is a helper.
"""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tracr.rasp import rasp

from rasp_anchor.language.blocks import is_plain_position_ids
from rasp_anchor.language.origin import Call, Excerpt, Expr, given_name, walk, written_at

_LONGEST = 15  # a statement of up to this many lines is shown whole
_Function = tuple[str, int]  # a path, and the function's first line


@dataclass(frozen=True)
class Statement:
    """Some lines of a file that belong together."""

    path: str
    lines: range
    in_helper: bool = False
    function: int | None = None  # the line of the `def` that it stands in, unless it is one itself


@dataclass
class File:
    """A file's lines, and for Python what its syntax says of them."""

    lines: list[str]
    is_text: bool = False
    nodes: list[ast.stmt | ast.keyword] = field(default_factory=list)  # outer ones first
    docstrings: dict[int, ast.Constant] = field(default_factory=dict)  # by the line of their `def`

    def blocks(self) -> list[range]:
        """The lines of each `def`, `if`, loop or other statement that holds statements."""
        return [span(node) for node in self.nodes if hasattr(node, "body")]


class Statements:
    """The statements behind each expression of one program, and the `files` that hold them."""

    def __init__(self, root: Expr) -> None:
        self.files: dict[str, File] = {}
        self._story = _story_functions(root)

    def of(self, expr: Expr) -> Iterator[Statement]:
        """The statement that stands for `expr`, then the others of its calls, and that of its function."""
        place = written_at(expr)
        if not place or not (expr.children or is_plain_position_ids(expr)):
            return
        path, line = place
        excerpt: Excerpt | None = getattr(expr, "excerpt", None)
        if excerpt:
            if path not in self.files or len(excerpt.file) > len(self.files[path].lines):  # typed text grows
                self.files[path] = File(list(excerpt.file), is_text=True)
            yield from (Statement(path, lines) for lines in (*excerpt.callers[::-1], excerpt.statement))
            return

        calls = _calls(expr) or [Call(path, 0, line, 0)]
        helpers = next((depth for depth, call in enumerate(calls) if _function(call) in self._story), 0)
        yield from self._python(calls[helpers].path, calls[helpers].line, in_helper=False)
        for call in calls[:helpers]:
            yield from self._python(call.path, call.line, in_helper=True)
        for call in calls[helpers + 1 :]:
            if _function(call) in self._story:
                yield from self._python(call.path, call.line, in_helper=False)
        # A Map's or Select's function may be defined on other lines. One of tracr's own is left out.
        function = getattr(expr, "f", None) or getattr(expr, "predicate", None)
        code = getattr(function, "__code__", None)
        if code and code.co_filename == path:
            yield from self._python(path, code.co_firstlineno, in_helper=helpers > 0)

    def _python(self, path: str, line: int, in_helper: bool) -> Iterator[Statement]:
        """The innermost statement around the line, unless the file no longer has one there."""
        if path not in self.files:
            self.files[path] = _python_file(path)
        around = [node for node in self.files[path].nodes if line in span(node)]
        if around:
            *enclosing, innermost = around
            lines = span(innermost) if len(span(innermost)) <= _LONGEST else range(line, line + 1)
            functions = [node.lineno for node in enclosing if isinstance(node, ast.FunctionDef)]
            is_in_function = functions and not isinstance(innermost, ast.FunctionDef)
            yield Statement(path, lines, in_helper, functions[-1] if is_in_function else None)


def span(node: ast.stmt | ast.keyword | ast.expr) -> range:
    """The numbers of the node's lines."""
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _calls(expr: Expr) -> list[Call]:
    """The calls that built a Python expression, the innermost first."""
    return [] if hasattr(expr, "excerpt") else getattr(expr, "calls", [])


def _function(call: Call) -> _Function:
    return call.path, call.function


def _story_functions(root: Expr) -> set[_Function]:
    """The functions that make steps at two or more places."""
    places: dict[_Function, set[Call]] = defaultdict(set)
    for expr in walk(root):
        is_head = isinstance(expr, rasp.Aggregate | rasp.SelectorWidth)
        if expr is root or is_head or (expr.children and given_name(expr)):
            for call in _calls(expr):
                places[_function(call)].add(call)
    story = {function for function, calls in places.items() if len(calls) > 1}
    return story or set(map(_function, _calls(root)[:1]))  # a program of one step is told where that is


def _python_file(path: str) -> File:
    linecache.checkcache(path)
    file = File([line.removesuffix("\n") for line in linecache.getlines(path)])  # which knows notebook cells
    try:
        module = ast.parse("\n".join(file.lines))
    except SyntaxError:  # the file has changed since it was run
        return file
    for node in ast.walk(module):
        # In `ra.Program(expr=..., vocab=...)`, the other arguments make no expression.
        if isinstance(node, ast.stmt) or (isinstance(node, ast.keyword) and node.arg == "expr"):
            file.nodes.append(node)
        if isinstance(node, ast.FunctionDef):
            match node.body[0]:
                case ast.Expr(ast.Constant(str()) as docstring):
                    file.docstrings[node.lineno] = docstring
    return file
