"""How programs, models and results draw themselves in Jupyter."""

from markupsafe import Markup

from rasp_anchor.analysis.causal.records import Comparison
from rasp_anchor.analysis.decompile.records import Decompilation
from rasp_anchor.analysis.state_tracking.signatures import Signature
from rasp_anchor.display import draw
from rasp_anchor.language.interpreter import interpret
from rasp_anchor.language.origin import given_name, origins, walk
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model
from rasp_anchor.report import circuit as _circuit  # noqa: F401 (it registers its views)
from rasp_anchor.report import comparison, decompilation, signatures
from rasp_anchor.report import vectors as _vectors  # noqa: F401 (it registers its figures)
from rasp_anchor.report.diagram import diagram
from rasp_anchor.report.explain import Explanation
from rasp_anchor.report.page import render
from rasp_anchor.report.source import ProgramSource
from rasp_anchor.tasks.program import Program

draw.register(Comparison, comparison.fragment)
draw.register(Decompilation, decompilation.fragment)
draw.register(Signature, signatures.fragment)


@draw.register
def _program(program: Program) -> str:
    rows: list[tuple[str, list[Value]]] = []
    failure = None
    try:
        rows = _worked_example(program) if len(program.example) else []
    except Exception as error:  # the author's own functions may raise anything
        failure = f"{type(error).__name__}: {error}"
    source = ProgramSource(program.expr).listings()
    return str(render("program.html", program=program, source=source, rows=rows, failure=failure))


@draw.register
def _model(model: Model) -> str:
    return str(render("model.html", model=model, diagram=model.circuit and diagram(model.circuit)))


@draw.register
def _explanation(page: Explanation) -> str:
    frame = Markup(
        '<iframe title="Explanation" sandbox="allow-scripts allow-forms" style="{}" srcdoc="{}"></iframe>'
    )
    return str(frame.format("width: 100%; height: 46rem; border: 0", page.html))


def _worked_example(program: Program) -> list[tuple[str, list[Value]]]:
    """The named variables and the output, by the interpreter: a program need not compile to be seen."""
    tokens = list(program.example)
    positions = program.assign_positions(tokens) if program.assign_positions else None
    values = interpret(program.expr, tokens, causal=program.causal, positions=positions)
    names = origins(program.expr)
    rows = [("tokens", tokens)]
    for expr in walk(program.expr):
        if given_name(expr) and not isinstance(values[id(expr)][0], list):  # selectors are matrices
            rows.append((names[id(expr)].name, values[id(expr)]))
    return rows if given_name(program.expr) else [*rows, ("output", values[id(program.expr)])]
