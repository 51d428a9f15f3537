"""Running calls in processes that save their state and leave when the command stops."""

import _thread
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from rasp_anchor.errors import RaspAnchorError

Call = Callable[[], Any]  # one that pickles, such as a `partial` of a module's function
# The place of each call in the list, and what it returned or its RaspAnchorError, in the order of finishing.
Outcomes = Generator[tuple[int, Any], None, None]

AGAIN = "Run the command again; it goes on where it stopped."
# For processes that share a machine. Otherwise each would take every core for NumPy, and 75% of a GPU's
# memory. A user's own setting wins.
SHARING = {"OPENBLAS_NUM_THREADS": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def share_machine() -> None:
    """Apply `SHARING` to this process, and so to the children that it starts."""
    for name, value in SHARING.items():
        os.environ.setdefault(name, value)


def execute(call: Call) -> Any:
    """Errors are returned, so that other calls go on."""
    try:
        return call()
    except RaspAnchorError as error:
        return error


def on_this_machine(calls: Sequence[Call], workers: int) -> Outcomes:
    workers = min(workers, len(calls))
    if workers <= 1:
        yield from enumerate(map(execute, calls))
        return
    share_machine()
    context = multiprocessing.get_context("spawn")  # JAX does not survive a fork
    lifeline, our_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, initializer=_follow_pipe, initargs=(lifeline,))
    try:
        places = {pool.submit(_execute_in_child, call): place for place, call in enumerate(calls)}
        for future in as_completed(places):
            yield places.pop(future), future.result()
        pool.shutdown()
    except BrokenProcessPool as error:
        raise RaspAnchorError(f"A worker was killed, perhaps for lack of memory. {AGAIN}") from error
    finally:
        our_end.close()
        pool.shutdown()


def execute_piped() -> None:
    """The whole life of a process that a cluster's worker starts for one call.

    The call comes pickled on standard input, and its outcome goes pickled to standard output. If standard
    input closes first, the process saves its run and leaves.
    """
    # Whatever a task or a library prints must stay out of the outcome.
    outcome_file = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    call = pickle.load(sys.stdin.buffer)
    lifeline = sys.stdin.fileno()
    _leave_after(lambda: os.read(lifeline, 1))
    outcome = _execute_in_child(call)
    with outcome_file:
        pickle.dump(outcome, outcome_file)


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _follow_pipe(lifeline: Connection) -> None:
    _leave_after(lifeline.recv)


def _leave_after(wait: Callable[[], Any]) -> None:
    """Raise SystemExit in the main thread, so that its run is saved, once `wait` is over.

    `wait` reads a pipe whose other end the parent holds. The system closes that even if the parent is killed.
    """

    def leave(*_: Any) -> None:
        signal.signal(signal.SIGTERM, lambda *_: None)  # a second signal must not cut the saving short
        raise SystemExit

    def watch() -> None:
        with suppress(EOFError):
            wait()
        _thread.interrupt_main(signal.SIGTERM)
        if hasattr(signal, "pthread_kill"):  # wakes a child that is waiting for work
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, leave)
    threading.Thread(target=watch, daemon=True).start()


def _execute_in_child(call: Call) -> Any:
    try:
        return execute(call)
    except SystemExit:
        os._exit(1)  # a pool would catch it and hand out the next call
