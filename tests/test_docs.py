"""Runs every code block of the README and the docs, page by page, each page in an empty folder.

`python` blocks of a page share one process. `sh` blocks run in bash. A block with title="NAME" is written to
that file, and `text` is sample output. A comment on the line before a block may hold these marks:

    integration   slow or needs an extra, so only .ci/run runs it
    setup         installs or tests the checkout, as .ci/run itself does
    exit N        the shell block ends with this status
    raises        the Python block raises RaspAnchorError
    output        each line of this text is in what the block before printed; "..." skips text
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import rasp_anchor as ra

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

_FENCE = re.compile(r"^(?:<!--([^\n]*)-->\n)?```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_MARK = re.compile(r"integration|setup|raises|output|exit \d+")
_SETUP = re.compile(r"(git|cd|make|\S*pip|source|\.|export|\S*python3? -m (venv|pip))( |$)")

# Runs one block for each line of its input, and answers with the status and what was printed.
_PYTHON = """
import contextlib, io, json, linecache, sys, traceback
from rasp_anchor import RaspAnchorError
names = {"__name__": "__main__"}
for request in sys.stdin:
    name, code = json.loads(request)
    linecache.cache[name] = len(code), None, code.splitlines(True), name
    status, printed = 0, io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            exec(compile(code, name, "exec"), names)
        except BaseException as error:
            status = 2 if isinstance(error, RaspAnchorError) else 1
            traceback.print_exc()
    print("\\nANSWER", json.dumps([status, printed.getvalue()]), flush=True)
"""


@dataclass(frozen=True)
class Block:
    line: int
    marks: frozenset[str]
    language: str
    title: str | None
    code: str

    @property
    def status(self):
        return next(
            (int(mark[5:]) for mark in self.marks if mark.startswith("exit")), 2 * ("raises" in self.marks)
        )


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    blocks = []
    for found in _FENCE.finditer(text):
        line = text.count("\n", 0, found.start(2)) + 1
        marks = frozenset(mark.strip() for mark in (found[1] or "").split(",") if mark.strip())
        title = re.search(r'title="([^"]+)"', found[3])
        assert all(map(_MARK.fullmatch, marks)), f"{page.name}:{line} has an unknown mark: {found[1]}"
        assert title or found[2] in ("python", "sh", "text"), f"{page.name}:{line} is neither run nor saved"
        blocks.append(Block(line, marks, found[2], title and title[1], found[4]))
    assert "```" not in _FENCE.sub("", text), f"{page.name} has a block that is indented or not closed"
    return blocks


def check_setup(block):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for command in filter(None, map(str.strip, re.split(r"\n|&&", re.sub("#.*", "", block.code)))):
        assert _SETUP.match(command), f"{command!r} is not set-up, so it must be run"
        if command.startswith("make "):
            assert {word for word in command.split()[1:] if "=" not in word} <= set(targets), command


def check_output(block, printed, place):
    squeezed = re.sub(r"\s+", " ", printed)
    for line in block.code.splitlines():
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
        assert re.search(pattern, squeezed), f"{place} shows {line!r}, but the output is:\n{printed}"


def run_page(page, folder, *, integration):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path, "COLUMNS": "120"}, "encoding": "utf-8"}
    python, printed = None, None
    try:
        for block in blocks_of(page):
            place = f"{page.name}:{block.line}"
            if block.title:
                (folder / block.title).parent.mkdir(parents=True, exist_ok=True)
                (folder / block.title).write_text(block.code, encoding="utf-8")
            elif block.language == "text":
                if "output" in block.marks and printed is not None:
                    check_output(block, printed, place)
            elif "setup" in block.marks:
                check_setup(block)
                printed = None
            elif "integration" in block.marks and not integration:
                printed = None
            else:
                if block.language == "sh":
                    command = ["bash", "-eo", "pipefail", "-c", "exec 2>&1\n" + block.code]
                    done = subprocess.run(
                        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options
                    )
                    status, printed = done.returncode, done.stdout
                else:
                    python = python or subprocess.Popen(
                        [sys.executable, "-c", _PYTHON],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        **options,
                    )
                    print(json.dumps([place, block.code]), file=python.stdin, flush=True)
                    answers = (json.loads(line[7:]) for line in python.stdout if line.startswith("ANSWER "))
                    status, printed = next(answers, (None, "Python stopped."))
                assert status == block.status, f"{place} ended with status {status}:\n{printed}"
    finally:
        if python:
            python.communicate()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_blocks(page, tmp_path):
    run_page(page, tmp_path, integration=False)


@pytest.mark.integration
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("<!--.*integration", page.read_text(encoding="utf-8"))],
    ids=name_of,
)
def test_slow_blocks(page, tmp_path):
    run_page(page, tmp_path, integration=True)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", _FENCE.sub("", page.read_text(encoding="utf-8")))
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), f"{page.name} links to {target}, which does not exist"
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], (
                target
            )


def test_the_readme_leads_to_every_page():
    """It links to the pages and lessons of docs/, and each folder's own README to those of the folder."""
    for path in [*ROOT.glob("docs/**/*.md"), *ROOT.glob("docs/*.ipynb")]:
        in_folder = path.parent != ROOT / "docs" and path.name != "README.md"
        index = (path.parent if in_folder else ROOT) / "README.md"
        assert f"]({path.relative_to(index.parent).as_posix()})" in index.read_text(encoding="utf-8"), path


def test_the_pages_that_the_source_cites_exist():
    sources = (path.read_text(encoding="utf-8") for path in ROOT.glob("rasp_anchor/**/*.py"))
    cited = {page for source in sources for page in re.findall(r"docs/[\w/-]+\.md", source)}
    assert cited and not [page for page in cited if not (ROOT / page).exists()]


@pytest.mark.integration
def test_the_sizes_are_those_that_compile_gives():
    page = (ROOT / "docs/results/sizes.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(.+)` \| (\w+) \| (.+) \|$", page, re.MULTILINE)
    assert len(rows) == page.count("\n| `") > 0
    for program, layout, sizes in rows:
        name, _, max_size = program.partition(" -p max_size=")
        parameters = {"max_size": int(max_size)} if max_size else {}
        model = ra.load_program(name, **parameters).compile(layout=layout)
        found = model.network.blocks, len(model.circuit.heads), model.network.width, f"{model.parameters:,}"
        assert sizes == " | ".join(map(str, found)), program


@pytest.mark.integration
def test_the_site_has_the_docstrings_and_the_lessons_and_fetches_nothing(browser, tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    tab, fetched = browser.new_page(), []
    tab.on("request", lambda request: fetched.append(request.url))

    def shown(page):
        tab.goto((tmp_path / page).as_uri())
        return tab.inner_text("article")

    assert "make demo" in shown("index.html")
    assert "rasp.SelectorWidth(" in shown("lesson-1-first-program.html")
    for page in ROOT.glob("docs/api/[a-z]*.md"):
        names = re.findall(r"^\| \[`(.+?)`\]", page.read_text(encoding="utf-8"), re.MULTILINE)
        assert ">>>" in shown(f"api/{page.stem}.html")
        assert [heading.split()[0].rstrip("¶") for heading in tab.locator("h2").all_inner_texts()] == names
    tab.close()
    assert fetched and not [url for url in fetched if not url.startswith(("file:", "data:"))]


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse\ntrue\n```\n",
        "<!-- exit 2 -->\n```sh\ntrue\n```\n",
        "<!-- raises -->\n```python\n1 / 0\n```\n",
        "```sh\necho 1 2\n```\n\n<!-- output -->\n```text\n1 3\n```\n",
        "<!-- setup -->\n```sh\nrasp-anchor list\n```\n",
        "```bash\ntrue\n```\n",
    ],
)
def test_a_wrong_page_fails(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        run_page(tmp_path / "page.md", tmp_path, integration=False)
