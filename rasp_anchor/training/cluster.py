"""Running calls on a Dask cluster.

A Dask worker lives long, keeps what it has imported, and cannot stop a task. So it trains nothing itself:
it starts a fresh process for each call, which reads the task's files as they are now and can be stopped.
"""

import pickle
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from rasp_anchor.errors import RaspAnchorError, import_extra
from rasp_anchor.training.workers import AGAIN, SHARING, Call, Outcomes

_CONNECT_SECONDS = 10
_CHILD = "from rasp_anchor.training.workers import execute_piped; execute_piped()"


def on_cluster(calls: Sequence[Call], address: str) -> Outcomes:
    distributed = import_extra("distributed", "cluster")
    with _connect(distributed, address) as client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
        launch = _launcher()
        places = {}
        for place, call in enumerate(calls):
            places[client.submit(launch, _CHILD, pickle.dumps(call), SHARING, pure=False)] = place
        for future in distributed.as_completed(places, loop=client.loop):
            try:
                outcome = _outcome(**future.result())
            except distributed.KilledWorker:
                outcome = RaspAnchorError("Every worker that took this run died. Check their memory.")
            except (CancelledError, OSError) as error:
                raise RaspAnchorError(f"The cluster at {address} failed ({error}). {AGAIN}") from error
            yield places.pop(future), outcome


def _connect(distributed: Any, address: str) -> Any:
    try:  # a client that fails on its address hangs Python's exit
        distributed.comm.get_address_host_port(address)
    except (ValueError, NotImplementedError) as error:
        raise RaspAnchorError(f"{address!r} is not an address. Write it as tcp://HOST:PORT.") from error
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RaspAnchorError(
            f"No Dask scheduler answers at {address}. Check the address, or start one with: dask scheduler"
        ) from error


def _launcher() -> Callable[..., dict[str, Any]]:
    """The function that a worker runs.

    Dask sends a nested function whole, and any other by name. This one uses nothing from our package, so
    that a worker or a scheduler which lacks the package can still run it, and report the lack.
    """

    def launch(code: str, request: bytes, defaults: dict[str, str]) -> dict[str, Any]:
        import contextlib
        import os
        import subprocess
        import sys
        import tempfile

        import distributed

        worker: Any = distributed.get_worker()
        key = worker.get_current_task()

        def is_wanted() -> bool:
            """The scheduler cancels the tasks of a command that has stopped, or was killed."""
            task = worker.state.tasks.get(key)
            return task is not None and task.state != "cancelled"

        environment = {**defaults, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            command = [sys.executable, "-P", "-c", code]
            child = subprocess.Popen(
                command, bufsize=0, stdin=subprocess.PIPE, stdout=output, stderr=errors, env=environment
            )
            with child:  # leaving closes the child's input, on which it saves its run, and waits for it
                assert child.stdin
                with contextlib.suppress(OSError):  # it has failed already, and `errors` says why
                    child.stdin.write(request)
                while child.poll() is None and is_wanted():
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(timeout=0.2)
            output.seek(0)
            errors.seek(0)
            log = errors.read().decode(errors="replace")
            sys.stderr.write(log)
            return {"worker": worker.address, "status": child.returncode, "output": output.read(), "log": log}

    return launch


def _outcome(worker: str, status: int, output: bytes, log: str) -> Any:
    if status == 0:
        return pickle.loads(output)
    if status < 0:
        return RaspAnchorError(f"Its process on {worker} was killed, perhaps for lack of memory. {AGAIN}")
    last_line = log.strip().rpartition("\n")[2] or f"exit status {status}"
    return RaspAnchorError(
        f"The worker {worker} cannot run it ({last_line}). Install the same release of rasp_anchor on "
        "every worker."
    )
