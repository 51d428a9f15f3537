"""`Share`: how often something happened, with the count and the interval that a reader needs to trust it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from rasp_anchor.language.values import Bools

Finding = Literal["holds", "fails", "undecided"]
_Z = 1.96  # for 95% intervals


@dataclass(frozen=True)
class Share:
    """A proportion, with its count and Wilson's 95% interval.

    Attributes:
        count: The cases that hit.
        total: All cases.
        value: Their ratio, or 0 if there was nothing to count.
        low: The interval's lower end.
        high: Its upper end.
    """

    count: int
    total: int
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: Bools, *, of_all: bool = False) -> "Share":
        """With `of_all`, these are all the cases that there are, so the share is exact."""
        count = int(hits.sum())
        total = hits.size
        if not total:
            return cls(0, 0, 0.0, 0.0, 1.0)
        value = round(count / total, 4)
        if of_all:
            return cls(count, total, value, value, value)
        padded_total = total + _Z**2
        centre = (count + _Z**2 / 2) / padded_total
        margin = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / padded_total
        low = max(0.0, centre - margin)
        high = min(1.0, centre + margin)
        return cls(count, total, value, round(low, 4), round(high, 4))

    def against(self, threshold: float) -> Finding:
        """A test is decided only if the whole interval lies on one side of its threshold."""
        if self.low >= threshold:
            return "holds"
        return "fails" if self.high < threshold else "undecided"

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.count}/{self.total}, {self.low:.2f}-{self.high:.2f})"


def weakest(findings: Iterable[Finding]) -> Finding:
    """The finding of several tests that must all hold."""
    order: list[Finding] = ["fails", "undecided", "holds"]
    return min(findings, key=order.index, default="holds")
