"""What holds for the report of every command, with names that are long, and full of signs."""

import shlex
from pathlib import Path
from urllib.request import urlopen

import pytest

import rasp_anchor as ra
from rasp_anchor.programs.permutations import is_odd
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.signatures import exhibits_of
from rasp_anchor.report.sweep import sweep_table, verdict_tables

pytestmark = pytest.mark.integration

TASK = """
import rasp_anchor as ra
from tracr.rasp import rasp

fillers = ["▁the", "λ", "≤", "50%_$", "中"]
marked = ra.shift(rasp.tokens == "§").named("λ_≤_" + "whether_the_previous_token_is_the_anchor" * 2)
task = ra.Task(
    expr=ra.broadcast(rasp.tokens, marked).named("▁key"),
    vocab=["§", *fillers],
    max_len=5,
    causal=True,
    sampler=ra.planted(["§", fillers], fillers=fillers, length=5),
)
"""
MODELS = [
    f"a-sweep-over-initial-scales/λ=0.001_and_no_decay/seed-{seed}/model.safetensors" for seed in (0, 1)
]
ON_TASK = [MODELS[0], "--task", "mine.py:task"]
COMMANDS = {
    "compare": ["mine.py:task", "--model", MODELS[0], "--model", MODELS[1], "--samples", 30, "--out", "a b"],
    "circuit": [*ON_TASK, "--out", "a b"],
    "decompile": [*ON_TASK, "--budget", 20, "--out", "a b"],
    "scan": [*ON_TASK, "--out", "a b/report.html"],
    "patch": [*ON_TASK, "--samples", 4, "--out", "a b/report.html"],
    "vectors": ["in-context", "--pairs", "first-copy", "--pairs", "last-upper", "--out", "a b"],
}
IS_CLIPPED = "all => all.filter(table => table.scrollWidth > table.clientWidth).map(table => table.innerText)"


def latex_of(page):
    """Every table that the page offers, whether it holds the file or links to it."""
    links = page.get_by_role("link", name="LaTeX").evaluate_all("all => all.map(link => link.href)")
    return [urlopen(link).read().decode() for link in links]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_report_fits_window_and_paper_and_its_command_writes_it_again(cli, open_page, typeset, command):
    Path("mine.py").write_text(TASK)
    for path in map(Path, MODELS):
        path.parent.mkdir(parents=True)
        assert cli("compile", "mine.py:task", "-o", path).status == 0
    assert cli(command, *COMMANDS[command]).status == 0

    report = Path("a b/report.html")
    page = open_page(report)
    page.evaluate("document.querySelectorAll('details').forEach(section => { section.open = true; })")
    for width in (1920, 1280, 1024, 768, 380):
        page.set_viewport_size({"width": width, "height": 720})
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        assert page.locator("table").count() == page.locator(".table").count() > 0
        assert not page.locator(".table").evaluate_all(IS_CLIPPED), width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("[data-heat-map]:not(:has(.scale))").count() == 0

    tables = latex_of(page)
    assert tables and not any("Only the first" in table for table in tables)
    typeset(tables)

    again = shlex.split(page.locator("pre.command").inner_text())
    report.unlink()
    assert cli(*again[1:]).status == 0 and report.exists()
    if command == "compare":
        assert {path.name for path in Path("a b/figures").glob("variables*.pdf")} == {
            f"variables-seed-{seed}-model-safetensors.pdf" for seed in (0, 1)
        }


def test_the_tables_of_a_sweep_and_of_a_signature_fit(typeset):
    found = {"verdict": "rival", "verdict_label": "rival (λ)", "program": TASK, "program_explains": True}
    trained = {"task": MODELS[0], "recipe": "standard", "test_accuracy": 0.004, "diverged_at": None}
    runs = [found | trained | {"varied": {"rate": rate}} for rate in range(60) for _ in range(20)]
    files = Exhibits([sweep_table(runs), *verdict_tables(runs)]).files
    tables = [content.decode() for name, content in files.items() if name.endswith(".tex")]

    program = ra.load_program("s3-associative", max_len=4)
    signature = ra.signature(program.compile(), program, parity=is_odd, length=4)
    tables.append(exhibits_of(signature).files["tables/traits.tex"].decode())
    assert len(tables) == 4
    typeset(tables)
