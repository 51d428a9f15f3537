"""The lines that a program was written in, which of them make each variable, and what their author says."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import Markup

from rasp_anchor.language.origin import Expr, operands, origins, walk
from rasp_anchor.model.circuit import Variable
from rasp_anchor.report.comments import Comments
from rasp_anchor.report.renaming import with_ids_named
from rasp_anchor.report.statements import Statement, Statements

_LONGEST_WHOLE = 40  # a .rasp file of up to this many lines is shown whole
_LONGEST_GAP = 15  # between two statements of a function, up to this many other lines are shown

_Names = dict[str, None]  # names of variables, as a set that keeps its order


@dataclass(frozen=True)
class SourceLine:
    """One highlighted line of a listing."""

    number: int
    html: Markup
    indent: int = 0
    variables: list[str] = field(default_factory=list)  # those that it helps to make
    defines: list[str] = field(default_factory=list)  # those of them whose own statement it is part of
    after_gap: bool = False  # whether lines before it are left out


@dataclass(frozen=True)
class Listing:
    """The lines of one file that a program was written in."""

    file: str
    lines: list[SourceLine]
    of_helpers: bool = False


class ProgramSource:
    """The statements behind `root`, each marked with the `variables` that it helps to make."""

    def __init__(self, root: Expr, variables: Iterable[Variable] = ()) -> None:
        statements = Statements(root)
        self._makes: dict[Statement, _Names] = defaultdict(dict)
        self._defines: dict[Statement, _Names] = defaultdict(dict)
        self._results: dict[Statement, _Names] = defaultdict(dict)  # of those, the ones that others read
        for expr, own, readers in _variables_of_each(root, variables):
            for place, statement in enumerate(statements.of(expr)):
                self._makes[statement] |= own or readers
                if place == 0:
                    if not readers or readers.keys() - self._defines[statement].keys():
                        self._results[statement] |= own
                    self._defines[statement] |= own
        self._files = statements.files
        self._comments = {path: Comments(file) for path, file in self._files.items()}

    def listings(self) -> list[Listing]:
        """Each file or notebook cell, with the output's last, and then the helpers that those lines call."""
        story, helpers = [], []
        for path, file in reversed(self._files.items()):
            told = self._lines_to_show(path, of_helpers=False)
            if file.is_text and len(file.lines) <= _LONGEST_WHOLE:
                told = {number for number, line in enumerate(file.lines, 1) if line.strip()}
            story.append(self._listing(path, told, of_helpers=False))
            helpers.append(self._listing(path, self._lines_to_show(path, True) - told, of_helpers=True))
        return [listing for listing in story + helpers if listing.lines]

    def remarks(self) -> dict[str, list[str]]:
        """For each variable, the author's comments on its own statement and on those folded into it."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for path, comments in self._comments.items():
            for remark, about in comments.on(self._statements(path, of_helpers=False)):
                results = [name for statement in about for name in self._results[statement]]
                readers = [name for statement in about for name in self._makes[statement]]
                for name in results or readers:
                    found[name][remark] = None
        return {name: list(filter(None, remarks)) for name, remarks in found.items()}

    def _statements(self, path: str, of_helpers: bool) -> list[Statement]:
        return [each for each in self._makes if each.path == path and each.in_helper == of_helpers]

    def _lines_to_show(self, path: str, of_helpers: bool) -> set[int]:
        """The statements, with the first line of their functions and what stands between, if it is short."""
        statements = self._statements(path, of_helpers)
        shown = {number for statement in statements for number in statement.lines}
        unused = {
            number for block in self._files[path].blocks() if shown.isdisjoint(block) for number in block
        }
        for statement in statements:
            if statement.function:
                shown.add(statement.function)
                start = statement.lines[0]
                previous = max((number for number in shown if number < start), default=start)
                gap = set(range(previous, start)) - unused
                shown.update(gap if len(gap) <= _LONGEST_GAP else ())
        return self._comments[path].with_comments(shown)

    def _listing(self, path: str, shown: set[int], of_helpers: bool) -> Listing:
        makes: dict[int, _Names] = defaultdict(dict)
        defines: dict[int, _Names] = defaultdict(dict)
        for statement in self._statements(path, of_helpers):
            for number in statement.lines:
                makes[number] |= self._makes[statement]
                defines[number] |= self._defines[statement]
        text = self._files[path].lines
        html = _highlight("\n".join(line.lstrip(" \t") for line in text)) if shown else []
        lines: list[SourceLine] = []
        for number in sorted(shown):
            spaced = text[number - 1].expandtabs(4)
            indent = len(spaced) - len(spaced.lstrip())
            after_gap = bool(lines) and number - 1 not in shown
            marks = list(makes[number]), list(defines[number])
            lines.append(SourceLine(number, html[number - 1], indent, *marks, after_gap))
        is_notebook_cell = Path(path).stem.isdigit()  # its name is a hash
        return Listing("" if is_notebook_cell else Path(path).name, lines, of_helpers)


def recorded_listing(variables: Iterable[Variable], new_names: dict[str, str]) -> list[Listing]:
    """What a model file remembers of its program: an expression for each of its `variables`."""
    lines = []
    for variable in variables:
        if variable.origin.file:
            expression = with_ids_named(variable.origin.expression, new_names)
            html = _highlight(f"{variable.name} = {expression}".replace("\n", " "))[0]
            lines.append(SourceLine(variable.origin.line, html, 0, [variable.name], [variable.name]))
    return [Listing("as recorded in the model", lines)] if lines else []


def _variables_of_each(root: Expr, variables: Iterable[Variable]) -> list[tuple[Expr, _Names, _Names]]:
    """Each expression from the output back, its own variables, and the nearest ones that read it.

    An expression that has none of its own was folded into those readers.
    """
    variables_by_origin: dict[str, _Names] = defaultdict(dict)
    for variable in variables:
        variables_by_origin[variable.origin.name][variable.name] = None
    origin_of = origins(root)
    readers: dict[int, _Names] = defaultdict(dict)
    found = []
    for expr in reversed(list(walk(root))):
        own = variables_by_origin[origin_of[id(expr)].name]
        found.append((expr, own, readers[id(expr)]))
        for child in operands(expr):
            readers[id(child)] |= own or readers[id(expr)]
    return found


def _highlight(code: str) -> list[Markup]:
    """Each line as HTML, which may wrap before `.named(`."""
    from pygments import formatters, highlight, lexers

    html = highlight(code, lexers.PythonLexer(stripnl=False), formatters.HtmlFormatter(nowrap=True))
    html = html.replace('<span class="o">.</span><span class="n">named<', '<wbr>.<span class="n">named<')
    return [Markup(line) for line in html.split("\n")]
