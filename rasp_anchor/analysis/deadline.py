"""A time limit that the slow loops of an analysis keep to, without each being handed a clock."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_END: ContextVar[float] = ContextVar("end", default=math.inf)


class OutOfTime(Exception):
    """Whoever set the limit catches this."""


@contextmanager
def until(end: float) -> Iterator[None]:
    """`end` is a reading of `time.monotonic`."""
    token = _END.set(min(end, _END.get()))
    try:
        yield
    finally:
        _END.reset(token)


def check_deadline() -> None:
    if time.monotonic() > _END.get():
        raise OutOfTime
