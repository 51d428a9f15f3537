"""Wording for a study's claims, each of which is computed from its figures."""

from collections.abc import Iterable, Sequence


def verdict(appears: bool, claim: str) -> str:
    outcome = "appears" if appears else "does not appear"
    return f"The paper finds that {claim}. That {outcome} at this scale."


def mean(values: Sequence[float]) -> float:
    return sum(values) / max(len(values), 1)


def percentages(shares: Iterable[float]) -> str:
    return ", ".join(f"{share:.0%}" for share in shares)
