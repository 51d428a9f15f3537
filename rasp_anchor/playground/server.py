"""The playground's web server. It serves one page and compiles drafts, for this machine's browser only."""

import json
import os
import re
import uuid
from contextlib import suppress
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.playground.draft import LONGEST_INPUT, Draft
from rasp_anchor.playground.examples import EXAMPLES
from rasp_anchor.playground.worker import MOST_SECONDS, Worker
from rasp_anchor.report.page import render

USUAL_PORT = 8642  # the browser keeps the text by port, so the same one is tried each time
_LOOPBACK = "127.0.0.1"
# Any port will do, since a tunnel or a container may forward another to ours.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")
_MOST_REQUEST_BYTES = 200_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; form-action 'none'; base-uri 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Playground(ThreadingHTTPServer):
    """Listens on loopback from the moment it is made. Port 0 takes any that is free."""

    # Elsewhere this only lets a restart take the port at once. On Windows it would let two servers share it.
    allow_reuse_address = os.name != "nt"

    def __init__(self, port: int, opening: Draft | None = None, seconds: float = MOST_SECONDS) -> None:
        """The page starts with `opening`, or else with its last text or the first example."""
        self.worker: Worker | None = None
        super().__init__((_LOOPBACK, port), _Handler)
        self.worker = Worker(seconds)
        self.url = f"http://{_LOOPBACK}:{self.server_port}/"
        examples = {title: asdict(draft) for title, draft in EXAMPLES.items()}
        data: dict[str, Any] = {"examples": list(examples.items()), "opening": opening and asdict(opening)}
        data["launch"] = uuid.uuid4().hex  # by which a tab knows a reload from a new `play` command
        self.page = str(render("play.html", data=data, longest=LONGEST_INPUT)).encode()

    def server_close(self) -> None:
        if self.worker:
            self.worker.close()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Playground
    timeout = 30

    def do_GET(self) -> None:
        if not self._is_from_the_page():
            return
        if self.path.partition("?")[0] == "/":
            self._send(HTTPStatus.OK, self.server.page, "text/html")
        else:
            self._refuse(HTTPStatus.NOT_FOUND, f"The playground is at {self.server.url}")

    def do_POST(self) -> None:
        if not self._is_from_the_page():
            return
        size = self.headers.get("Content-Length", "")
        if self.path not in ("/view", "/page", "/model"):
            self._refuse(HTTPStatus.NOT_FOUND, "Post a draft to /view, /page or /model.")
        elif self.headers.get_content_type() != "application/json":  # which no other site's form can send
            self._refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send the draft as application/json.")
        elif not size.isdecimal() or len(size) > 9 or int(size) > _MOST_REQUEST_BYTES:
            message = f"A draft has at most {_MOST_REQUEST_BYTES:,} bytes. Shorten the program."
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        else:
            self._compile(self.rfile.read(int(size)), wanted=self.path[1:])

    def _compile(self, body: bytes, wanted: str) -> None:
        try:
            draft = Draft.from_json(json.loads(body))
        except (ValueError, RecursionError, RaspAnchorError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
            return
        assert self.server.worker
        self._send(HTTPStatus.OK, self.server.worker.answer(draft, wanted), "application/json")

    def _is_from_the_page(self) -> bool:
        """Other sites can make a browser call loopback, even under their own name. That is refused."""
        host = self.headers.get("Host", "")
        origin = self.headers.get("Origin", f"http://{host}")  # a browser sends it with every POST
        if _LOOPBACK_HOST.fullmatch(host) and origin == f"http://{host}":
            return True
        self._refuse(HTTPStatus.FORBIDDEN, f"Open the playground at {self.server.url}")
        return False

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, json.dumps({"error": {"message": message}}).encode(), "application/json")

    def _send(self, status: HTTPStatus, body: bytes, kind: str) -> None:
        headers = _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        with suppress(ConnectionError):  # the page was closed or reloaded meanwhile
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each keystroke would bury the address."""
