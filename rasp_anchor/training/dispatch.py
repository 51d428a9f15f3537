"""Training many runs: here or on a cluster, and seeds of one recipe together where that is faster."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.training.cluster import on_cluster
from rasp_anchor.training.cost import cost_of, has_accelerator
from rasp_anchor.training.resume import Snapshot
from rasp_anchor.training.run import Run
from rasp_anchor.training.stepping import ActiveRun, finish
from rasp_anchor.training.trainer import Training
from rasp_anchor.training.workers import Call, cores, on_this_machine, share_machine

_MOST_TOGETHER = 100
_FLOATS_TOGETHER = 2**29  # 2 GB of an accelerator's memory


@dataclass(frozen=True)
class Workers:
    """Where runs are trained. What is None is chosen to suit this machine."""

    processes: int | None = None
    scheduler: str | None = None  # the address of a Dask cluster
    together: int | None = None  # seeds in one vectorised program

    def __post_init__(self) -> None:
        if self.processes and self.scheduler:
            raise RaspAnchorError("--workers counts local processes. Leave it out with --scheduler.")

    def each(
        self, calls: Sequence[Call], keep: Callable[[int, Any], None], names: Sequence[str], what: str
    ) -> None:
        """Make the calls, and hand each one's place and result to `keep` as soon as it ends.

        A failure is raised only when the others are done. `names` and `what` are for its message.
        """
        if not calls:
            return
        if self.scheduler:
            outcomes = on_cluster(calls, self.scheduler)
        else:
            outcomes = on_this_machine(calls, self.processes or cores())
        failures = []
        with closing(outcomes):
            for place, outcome in outcomes:
                try:
                    if isinstance(outcome, RaspAnchorError):
                        raise outcome
                    keep(place, outcome)
                except RaspAnchorError as error:
                    failures.append(f"{names[place]}: {error}")
        if failures:
            raise RaspAnchorError(
                f"{len(failures)} of {len(calls)} {what} failed; the others are kept. {failures[0]}"
            )


@dataclass(frozen=True)
class Order:
    """One run, in a form that can be sent to another process."""

    training: Callable[[], Training]  # it must pickle, which a task's functions do not
    settings: dict[str, Any]  # that it must come out with there
    state: Path


class Finished(NamedTuple):
    run: Run
    state: Snapshot


def train_all(
    orders: Sequence[Order], workers: Workers, keep: Callable[[int, Finished], None], names: Sequence[str]
) -> None:
    """`keep` gets each order's place and its result, in the order of finishing."""
    if not orders:
        return
    on_accelerator = workers.scheduler is None and _has_local_accelerator()
    if on_accelerator and workers.processes is None:  # more would only queue for it
        workers = Workers(1, None, workers.together)
    groups = seed_groups(orders, workers.together, on_accelerator)

    def keep_group(number: int, finished: Sequence[Finished]) -> None:
        for place, one in zip(groups[number], finished, strict=True):
            keep(place, one)

    calls = [partial(_train_group, [orders[place] for place in group]) for group in groups]
    what = "runs" if len(groups) == len(orders) else "groups of runs"
    workers.each(calls, keep_group, [names[group[0]] for group in groups], what)


def seed_groups(orders: Sequence[Order], together: int | None, on_accelerator: bool) -> list[list[int]]:
    """The places of the orders that are trained as one program.

    One small network leaves most of an accelerator idle. A CPU gains little from several, and they would
    round differently there, so that a seed's weights would depend on its companions.
    """
    alike = defaultdict(list)
    for place, order in enumerate(orders):
        shared = {name: value for name, value in order.settings.items() if name not in ("seed", "start")}
        alike[repr(shared)].append(place)
    groups = []
    for places in alike.values():
        size = together or (_seeds_that_fit(orders[places[0]]) if on_accelerator else 1)
        groups += [places[start : start + size] for start in range(0, len(places), size)]
    return groups


def _seeds_that_fit(order: Order) -> int:
    count = _FLOATS_TOGETHER // cost_of(order.training()).floats
    return max(min(count, _MOST_TOGETHER), 1)


def _has_local_accelerator() -> bool:
    share_machine()  # asking must not take the memory that workers will need
    return has_accelerator()


def _train_group(orders: Sequence[Order]) -> list[Finished]:
    """A worker that cannot see a run's folder keeps no state."""
    runs = []
    for order in orders:
        training = order.training()
        # Bytecode and caches may differ between processes, so the fingerprint that counts is the sender's.
        training.settings["program"] = order.settings["program"]
        if training.settings != order.settings:
            raise RaspAnchorError(
                f"{training.data.name} is not what it was when the command began. Leave its file alone "
                "during a sweep, draw only from `rng`, and give every worker the same release."
            )
        runs.append(ActiveRun(training, order.state if order.state.parent.is_dir() else None))
    finish(runs, None)
    return [Finished(run.result(), run.now) for run in runs]
