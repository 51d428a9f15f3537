"""What a study's training will cost, said before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rasp_anchor.studies.plan import Plan
from rasp_anchor.training.cost import Device, cost_of, timed_device
from rasp_anchor.training.dispatch import Workers

_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_BYTES_A_FLOAT = 4


@dataclass(frozen=True)
class Estimate:
    runs: int
    steps: int
    operations: float  # floating-point
    memory: int  # bytes, for the largest run
    device: str
    seconds: float  # on one such device

    def __str__(self) -> str:
        return (
            f"Estimated cost: {self.runs:,} runs, {self.steps:,} steps and {self.operations:.1e} operations. "
            f"That is roughly {duration(self.seconds)} on one device like this one ({self.device}), and "
            f"{self.memory / 2**20:,.0f} MB for the largest run. Runs that are already kept take nothing."
        )


def estimate(plan: Plan, seeds: Sequence[int], workers: Workers) -> Estimate:
    """The time is for the device of this machine or, on a cluster, of one of its workers."""
    setups = list(plan.values())
    setups += [setup.pretraining(seeds[0]) for setup in plan.values() if setup.pretraining]
    costs = [cost_of(setup.training(seeds[0])) for setup in setups]
    operations = len(seeds) * sum(cost.operations for cost in costs)

    devices: list[Device] = []

    def keep(_: int, device: Any) -> None:
        devices.append(device)

    workers.each([timed_device], keep, ["the device"], "timings")
    return Estimate(
        runs=len(seeds) * len(setups),
        steps=len(seeds) * sum(setup.recipe.steps for setup in setups),
        operations=operations,
        memory=_BYTES_A_FLOAT * max(cost.floats for cost in costs),
        device=devices[0].name,
        seconds=operations / devices[0].operations_a_second,
    )


def duration(seconds: float) -> str:
    """In the largest unit of which there are two or more."""
    unit, length = next(((unit, length) for unit, length in _UNITS if seconds >= 2 * length), _UNITS[-1])
    return f"{max(seconds / length, 2):,.0f} {unit}"
