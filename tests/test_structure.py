"""The order of imports, and what is imported late."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import rasp_anchor as ra
from rasp_anchor.cli import build_app

ROOT = Path(__file__).parent.parent
ROWS = [
    {"errors"},
    {"atomic", "display", "release"},
    {"language"},
    {"model"},
    {"compiler"},
    {"tasks"},
    {"files"},
    {"checking", "training", "interop"},
    {"names", "compiling"},
    {"programs", "compiled"},
    {"analysis"},
    {"report"},
    {"studies", "playground"},
    {"cli"},
]
RANK = {name: rank for rank, row in enumerate(ROWS) for name in row}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_row_imports_only_from_rows_above_it():
    upward = []
    for path in (ROOT / "rasp_anchor").rglob("*.py"):
        place = path.relative_to(ROOT / "rasp_anchor").parts[0].removesuffix(".py")
        for name in imported(path) if place != "__init__" else ():
            package, target = [*name.split("."), ""][:2]
            if (
                package == "rasp_anchor"
                and target != place
                and RANK.get(target, RANK["programs"]) >= RANK[place]
            ):
                upward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not upward


def test_the_catalogue_uses_only_public_names():
    for path in (ROOT / "programs").glob("*.py"):
        private = [
            n for n in imported(path) if n.startswith("rasp_anchor.") and n.split(".")[1] != "programs"
        ]
        attributes = (
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)
        )
        used = {node.attr for node in attributes if getattr(node.value, "id", "") == "ra"}
        assert not private and used <= set(ra.__all__), path.name


def modules_after(script, *arguments, folder=None):
    """The names of all modules that a new process has imported when it ends."""
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    command = [sys.executable, "-c", listing + script, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        ("--help", "analysis checking files interop programs report studies training"),
        ("run identity 3 20", "analysis checking interop.pretrained report.explain studies training"),
        ("compile identity", "studies"),
    ],
)
def test_light_commands_import_nothing_heavy(arguments, unused, tmp_path):
    modules = modules_after("from rasp_anchor.cli import main; main()", *arguments.split(), folder=tmp_path)
    assert "rasp_anchor.cli" in modules
    assert not modules & {"jax", "torch", "matplotlib", "haiku", "lark", "scipy", "networkx", "jinja2"}
    assert not modules & {f"rasp_anchor.{name}" for name in unused.split()}


def test_names_and_views_that_are_imported_late_are_there_in_a_new_process():
    script = """if True:
        import rasp_anchor as ra
        from tracr.rasp import rasp
        assert set(ra.__all__) <= set(dir(ra)) and not hasattr(ra, "proof")

        before = set(sys.modules)
        model = ra.compile(ra.shift(rasp.tokens), "abc", 4)
        assert set(sys.modules) == before, "compiling imports nothing more"
        assert "<svg" in model._repr_html_()
        from rasp_anchor import *
    """
    assert "rasp_anchor.training.train" in modules_after(script)


def test_the_reference_lists_every_command():
    page = (ROOT / "docs/reference.md").read_text()
    assert all(f"`{command.name} " in page for command in build_app().registered_commands)
