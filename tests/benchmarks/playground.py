"""The time from a key in the playground to the new page on screen, for each example. It needs Chromium."""

import shutil
import statistics
import threading

from playwright.sync_api import sync_playwright

from rasp_anchor.playground.examples import EXAMPLES
from rasp_anchor.playground.server import Playground

EDITS = 7
_TIMED_EDIT = """() => new Promise((done) => {
  const start = performance.now(), text = document.querySelector("[name=text]");
  new MutationObserver((changes, observer) => {
    if (!changes.some(({ removedNodes }) => removedNodes.length)) return; // the old page goes last
    observer.disconnect();
    requestAnimationFrame(() => done(performance.now() - start));
  }).observe(document.querySelector("#frames"), { childList: true });
  text.value += " ";
  text.dispatchEvent(new Event("input", { bubbles: true }));
})"""


def main():
    with Playground(0) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(server.url)
        page.wait_for_selector("iframe:not(.loading)")
        for title in EXAMPLES:
            page.select_option("#examples", label=title)
            page.wait_for_timeout(1000)
            times = [page.evaluate(_TIMED_EDIT) for _ in range(EDITS)]
            print(f"{title:20} median {statistics.median(times):4.0f} ms, slowest {max(times):4.0f} ms")
        server.shutdown()


if __name__ == "__main__":
    main()
