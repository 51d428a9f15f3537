"""The lines that a program was written in, and which of them make each variable."""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import Markup

from rasp_anchor.language.origin import Excerpt, Expr, operands, origins, walk, written_at
from rasp_anchor.model.circuit import Variable

_LONGEST = 15  # a statement of up to this many lines is shown whole
_LONGEST_WHOLE = 40  # and so is a .rasp file of up to this many

_Names = dict[str, None]  # names of variables, as a set that keeps its order


@dataclass(frozen=True)
class SourceLine:
    """One highlighted line of a listing."""

    number: int
    html: Markup
    indent: int = 0
    variables: list[str] = field(default_factory=list)  # those that it helps to make
    after_gap: bool = False  # whether lines before it are left out


@dataclass(frozen=True)
class Listing:
    """The lines of one file that a program was written in."""

    file: str
    lines: list[SourceLine]


def listings(root: Expr, variables: Iterable[Variable] = ()) -> list[Listing]:
    """The statements behind `root`, file by file, each marked with the `variables` that it helps to make."""
    marks_by_file: dict[str, dict[int, list[str]]] = defaultdict(dict)
    rasp_files: dict[str, tuple[str, ...]] = {}
    for expr, owners in _owners(root, variables):
        place = written_at(expr)
        excerpt: Excerpt | None = getattr(expr, "excerpt", None)
        if not expr.children or not place:
            continue
        path, line = place
        marks = marks_by_file[path]
        if excerpt:
            rasp_files[path] = max(rasp_files.get(path, ()), excerpt.file, key=len)  # typed text grows
            for number in excerpt.statement:
                marks.setdefault(number, []).extend(owners)
            continue
        marks.setdefault(line, []).extend(owners)
        # A Map's or Select's function may be defined on other lines. One of tracr's own is left out.
        function = getattr(expr, "f", None) or getattr(expr, "predicate", None)
        code = getattr(function, "__code__", None)
        if code and code.co_filename == path:
            marks.setdefault(code.co_firstlineno, []).extend(owners)
    found = (
        _rasp_listing(path, rasp_files[path], marks) if path in rasp_files else _python_listing(path, marks)
        for path, marks in marks_by_file.items()
    )
    return [listing for listing in found if listing]


def recorded_listing(variables: Iterable[Variable]) -> list[Listing]:
    """What a model file remembers of its program: an expression for each of its `variables`."""
    lines = []
    for variable in variables:
        if variable.origin.file:
            statement = f"{variable.name} = {variable.origin.expression}".replace("\n", " ")
            html = _highlight(statement)[0]
            lines.append(SourceLine(variable.origin.line, html, variables=[variable.name]))
    return [Listing("as recorded in the model", lines)] if lines else []


def _owners(root: Expr, variables: Iterable[Variable]) -> list[tuple[Expr, list[str]]]:
    """Each expression, with the names of its own variables or else of those that it was folded into."""
    variables_by_origin: dict[str, _Names] = defaultdict(dict)
    for variable in variables:
        variables_by_origin[variable.origin.name][variable.name] = None
    origin_of = origins(root)
    children_first = list(walk(root))
    owners: dict[int, _Names] = defaultdict(dict)
    for expr in reversed(children_first):
        origin = origin_of[id(expr)].name
        if origin in variables_by_origin:
            owners[id(expr)] = variables_by_origin[origin]
        for child in operands(expr):
            owners[id(child)] |= owners[id(expr)]
    return [(expr, list(owners[id(expr)])) for expr in children_first]


def _highlight(code: str) -> list[Markup]:
    """Each line as HTML, which may wrap before `.named(`."""
    from pygments import formatters, highlight, lexers

    html = highlight(code, lexers.PythonLexer(stripnl=False), formatters.HtmlFormatter(nowrap=True))
    html = html.replace('<span class="o">.</span><span class="n">named<', '<wbr>.<span class="n">named<')
    return [Markup(line) for line in html.split("\n")]


def _rasp_listing(path: str, text: Sequence[str], marks: dict[int, list[str]]) -> Listing:
    """A short `.rasp` file whole, and of a long one the marked statements."""
    shown = {number: dict.fromkeys(owners) for number, owners in marks.items()}
    if len(text) <= _LONGEST_WHOLE:
        shown = {number: {} for number, line in enumerate(text, 1) if line.strip()} | shown
    return _listing(path, [line + "\n" for line in text], shown)


def _python_listing(path: str, marks: dict[int, list[str]]) -> Listing | None:
    """`marks` gives the variables that each marked line helps to make."""
    linecache.checkcache(path)
    text = linecache.getlines(path)  # which also knows notebook cells
    try:
        shown = _lines_to_show(ast.parse("".join(text)), marks)
    except SyntaxError:  # the file has changed since it was run
        return None
    return _listing(path, text, shown) if shown else None


def _listing(path: str, text: Sequence[str], shown: dict[int, _Names]) -> Listing:
    html = _highlight("".join(line.lstrip(" \t") for line in text))
    lines: list[SourceLine] = []
    for number in sorted(shown):
        spaced = text[number - 1].expandtabs(4)
        indent = len(spaced) - len(spaced.lstrip())
        after_gap = bool(lines) and number - 1 not in shown
        lines.append(SourceLine(number, html[number - 1], indent, list(shown[number]), after_gap))
    is_notebook_cell = Path(path).stem.isdigit()  # its name is a hash
    return Listing("" if is_notebook_cell else Path(path).name, lines)


def _lines_to_show(module: ast.Module, marks: dict[int, list[str]]) -> dict[int, _Names]:
    """Each marked line's whole statement, and the first line of each `def` or loop around it."""
    statements = [node for node in ast.walk(module) if isinstance(node, ast.stmt)]
    shown: dict[int, _Names] = defaultdict(dict)
    for number, owners in marks.items():
        around = [statement for statement in statements if number in _span(statement)]
        if not around:
            continue
        *enclosing, innermost = around
        for statement in enclosing:
            shown.setdefault(statement.lineno, {})
        is_short = len(_span(innermost)) <= _LONGEST
        for line in _span(innermost) if is_short else [number]:
            shown[line] |= dict.fromkeys(owners)
    return shown


def _span(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
