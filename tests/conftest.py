import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass

# The tests run in several processes, which would fight over the cores if each had a thread pool.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

from rasp_anchor.cli import main

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """All processes of one test run share their compiled programs, and leave the user's cache alone."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["RASP_ANCHOR_CACHE"] = cache.name


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `rasp-anchor` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    system = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=system)


@pytest.fixture
def open_page(browser):
    """Opens an HTML file in headless Chromium. Any script error, dialog or request fails the test."""
    faults = []
    page = browser.new_page()
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.is_navigation_request() or faults.append(sent.url))

    def open_file(path, width=1280, height=720):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.resolve().as_uri())
        return page

    yield open_file
    page.close()
    assert not faults


@pytest.fixture
def typeset(tmp_path_factory):
    """Sets LaTeX tables with pdflatex and no package. Each must fit the page, with room for a caption."""

    def check(sources, points=10):
        folder = tmp_path_factory.mktemp("typeset")
        lines = [rf"\documentclass[{points}pt]{{article}}", r"\tracinglostchars=3", r"\begin{document}"]
        for number, source in enumerate(sources):
            (folder / f"table-{number}.tex").write_text(source, encoding="ascii")
            lines += [
                rf"\sbox0{{\input{{table-{number}}}\unskip}}",
                r"\typeout{SPARE \the\dimexpr\textwidth-\wd0\relax"
                r"\space\the\dimexpr\textheight-\ht0-\dp0-3\baselineskip\relax}",
                r"\noindent\usebox0\newpage",
            ]
        (folder / "all.tex").write_text("\n".join([*lines, r"\end{document}"]))
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "all.tex"]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=120
        )
        assert done.returncode == 0, done.stdout[-2000:]
        spares = re.findall(r"SPARE (\S+)pt (\S+)pt", done.stdout)
        for source, (width, height) in zip(sources, spares, strict=True):
            assert float(width) >= 0 and float(height) >= 0, f"{width}pt and {height}pt to spare:\n{source}"
        return folder / "all.pdf"

    return check
