"""Compiling drafts in a process of its own, so that each has a bound on its time and memory."""

import json
import os
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from rasp_anchor.playground.draft import ELSEWHERE, Draft, answer
from rasp_anchor.playground.examples import EXAMPLES

MOST_SECONDS = 10.0
MOST_BYTES = 2 << 30
_SMALLER = f"Use fewer tokens or a shorter length, or {ELSEWHERE}."


def _failure(message: str) -> dict[str, Any]:
    return {"error": {"message": message, "field": "text"}}


class Worker:
    """The process, which stays up between drafts. One that takes too long is ended, and another started."""

    def __init__(self, seconds: float = MOST_SECONDS) -> None:
        self.seconds = seconds
        self._lock = threading.Lock()
        self._is_closed = False
        self._start()

    def _start(self) -> None:
        # -P keeps the working folder's files from being imported. More threads would only reserve memory.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __spec__.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the server, which then ends this process
        )
        self._is_ready = False

    def answer(self, draft: Draft, wanted: str) -> bytes:
        """`draft.answer` as JSON."""
        with self._lock:
            process = self._process
            assert process.stdin and process.stdout
            reply = b""
            timer = threading.Timer(self.seconds, process.kill)
            with suppress(OSError, ValueError):  # it has been ended
                if not self._is_ready:  # starting does not count against the draft's time
                    self._is_ready = bool(process.stdout.readline())
                timer.start()
                process.stdin.write(json.dumps([asdict(draft), wanted]).encode() + b"\n")
                process.stdin.flush()
                reply = process.stdout.readline()
            is_late = timer.finished.is_set()
            timer.cancel()
            if reply.endswith(b"\n") and not is_late:
                return reply
            self._stop()
            if not self._is_closed:
                self._start()
        cause = f"took over {self.seconds:g} seconds" if is_late else "stopped, perhaps for lack of memory"
        return json.dumps(_failure(f"Compiling {cause}. {_SMALLER}")).encode()

    def _stop(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:  # closes its pipes, and waits for it
            pass

    def close(self) -> None:
        self._is_closed = True
        self._stop()


def _limit_memory() -> None:
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit, and macOS may refuse it
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))


def _serve() -> None:
    """Answer a line of JSON with another, until the server has gone."""
    answer(next(iter(EXAMPLES.values())), "page")  # loads the parser and the templates before anyone waits
    _limit_memory()
    print("ready", flush=True)
    for line in sys.stdin.buffer:
        record, wanted = json.loads(line)
        try:
            reply = answer(Draft(**record), wanted)
        except MemoryError:
            reply = _failure(f"Compiling needs over {MOST_BYTES >> 30} GB of memory. {_SMALLER}")
        except Exception as error:  # a fault of ours must not end the lesson
            traceback.print_exc()
            reply = _failure(f"rasp_anchor failed with {type(error).__name__}. Its terminal has the details.")
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _serve()
