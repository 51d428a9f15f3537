"""The pages work in Firefox too. Playwright drives only its own build, so this speaks WebDriver BiDi."""

import json
import re
import shutil
import subprocess
import time
from itertools import count
from pathlib import Path

import pytest

import rasp_anchor as ra

pytestmark = pytest.mark.integration


class Firefox:
    """One tab. Any script error fails the test."""

    def __init__(self, socket):
        self._socket = socket
        self._numbers = count()
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def open(self, path, width=1280):
        self._send("browsingContext.setViewport", context=self._tab, viewport={"width": width, "height": 720})
        self._send(
            "browsingContext.navigate", context=self._tab, url=path.resolve().as_uri(), wait="complete"
        )

    def run(self, script):
        """The value of an expression, once the events that it causes have been handled."""
        settled = f"new Promise(done => setTimeout(done, 100, JSON.stringify({script})))"
        reply = self._send(
            "script.evaluate", expression=settled, target={"context": self._tab}, awaitPromise=True
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"].get("value", "null"))

    def click(self, selector):
        event = "new MouseEvent('click', { bubbles: true, cancelable: true })"
        self.run(f"document.querySelector({selector!r}).dispatchEvent({event})")

    def texts(self, selector):
        return self.run(f"[...document.querySelectorAll({selector!r})].map(each => each.textContent)")

    def _send(self, method, **parameters):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while True:
            message = json.loads(self._socket.recv(timeout=120))
            assert message["type"] != "error" and message.get("params", {}).get("level") != "error", message
            if message.get("id") == number:
                return message["result"]


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    from websockets.sync.client import connect

    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "These tests need Firefox on PATH."
    profile = tmp_path_factory.mktemp("firefox")
    log = profile / "log"
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with log.open("w") as errors:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
    try:
        deadline = time.monotonic() + 120
        while not (address := re.search(r"listening on (ws://\S+)\n", log.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        with connect(f"{address[1]}/session", proxy=None) as socket:
            yield Firefox(socket)
    finally:
        process.terminate()
        process.wait()


@pytest.fixture(scope="module")
def comparison_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    task = ra.load_program("identity")
    ra.compare(task, {"compiled": task.compile()}, samples=30).save(folder)
    return folder / "report.html"


@pytest.mark.parametrize("width", [380, 1280])
def test_a_comparison(firefox, comparison_page, width):
    firefox.open(comparison_page, width)
    assert len(firefox.texts(".panels .heat-map")) == 4
    for _ in range(2):
        firefox.run("document.querySelector('#run-1').open = false")
        firefox.click(".outcomes a")
        assert firefox.run("document.querySelector('#run-1').open")

    firefox.run("document.querySelector('[name=typed]').value = '50 3 77 21'")
    firefox.click(".inputs button")
    assert firefox.texts(".answer") == ["At position 3 it answers 77."] * 2
    assert firefox.texts("option:checked") == ["50 3 77 21"]
    assert firefox.run("[...document.querySelectorAll('.table')].every(t => t.scrollWidth <= t.clientWidth)")
    assert firefox.run("document.documentElement.scrollWidth") <= width


def test_a_scan(firefox, cli):
    cli("scan", "identity", "--out", "scan.html")
    firefox.open(Path("scan.html"))
    firefox.click("[data-cell='1.0']")
    assert firefox.texts(".chosen figcaption")[0].startswith("head L1H0")
    assert firefox.texts("pre.command") == ["rasp-anchor scan identity --head L1H0 --out scan.html --force"]


def test_a_step_through_page(firefox, cli):
    cli("explain", "identity", 50, 3, 77, 21, "--out", "page.html")
    firefox.open(Path("page.html"))
    assert "77" in firefox.texts("td")
