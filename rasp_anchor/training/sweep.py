"""Running a sweep's jobs, each in its own folder, and gathering their results in one table."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.ledger import SWEEP, Source
from rasp_anchor.files.results import ResultFolder, result_folder
from rasp_anchor.files.rows import csv_text, unescape
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.dispatch import Finished, Order, Workers, train_all
from rasp_anchor.training.folders import RESULT, STATE, RunRecord, run_folder
from rasp_anchor.training.plan import Job
from rasp_anchor.training.progress import progress_bar
from rasp_anchor.training.resume import differences

TABLE = "results.csv"
PLOTS = "plots.png"
VERDICTS = "verdicts.csv"
_RUNS = "runs"
_COLUMNS = (
    *("task", "recipe", "seed", "status", "test_accuracy", "test_loss", "train_accuracy", "train_loss"),
    *("diverged_at", "parameters", "seconds", "folder"),
    *(field.name for field in fields(Recipe)),
)


@contextmanager
def sweep_folder(jobs: Sequence[Job], out: Path, force: bool) -> Iterator[ResultFolder]:
    """Lock the sweep's folder. It may hold an earlier sweep that this one only adds to."""
    names = [TABLE, PLOTS, VERDICTS]
    only_grows = partial(_only_grows, jobs)
    with result_folder(out, names, force=force, source=Source(SWEEP), is_repeat=only_grows) as folder:
        yield folder


def train_sweep(
    jobs: Sequence[Job], folder: ResultFolder, workers: Workers, progress: str | None = None
) -> list[RunRecord]:
    """Train what the folder does not hold yet, and return each job's result.

    Jobs with equal settings have one name, and are trained once.
    """
    out = folder.path
    distinct = {job.name: job for job in jobs}
    earlier = _finished_runs(out, distinct, folder.force)
    waiting = [job for name, job in distinct.items() if name not in earlier]
    orders = [Order(job.training, job.settings, _state_file(out, job)) for job in waiting]

    records = dict(earlier)
    with progress_bar(progress, len(distinct)) as show:

        def store(place: int, finished: Finished) -> None:
            job = waiting[place]
            with run_folder(out / _RUNS / job.name, job.settings, folder.force) as own:
                records[job.name] = own.store(finished.run, job.source, job.parameters)
            show(len(records), "")

        show(len(records), "")
        train_all(orders, workers, store, [job.name for job in waiting])
    return [
        {
            "task": job.task_label,
            "recipe": job.recipe_label,
            "varied": job.varied,
            **records[job.name],
            "folder": str(out / _RUNS / job.name),
            "reused": job.name in earlier,
        }
        for job in jobs
    ]


def results_table(runs: Iterable[tuple[Job, RunRecord]]) -> str:
    """The text of `results.csv`."""
    rows = [_cells(job, record) for job, record in runs]
    return csv_text(_COLUMNS, [["" if row[name] is None else row[name] for name in _COLUMNS] for row in rows])


def _finished_runs(out: Path, jobs: Mapping[str, Job], force: bool) -> dict[str, RunRecord]:
    """This also shows, before any training, that each run's folder can be written."""
    records = {}
    for name, job in jobs.items():
        with run_folder(out / _RUNS / name, job.settings, force) as folder:
            if record := folder.finished():
                records[name] = record
    return records


def _state_file(out: Path, job: Job) -> Path:
    """A worker saves its state only if it can see the run's folder, so that is made now."""
    folder = out.resolve() / _RUNS / job.name
    folder.mkdir(parents=True, exist_ok=True)
    return folder / STATE


def _cells(job: Job, record: RunRecord) -> dict[str, Any]:
    end = record["curve"][-1] if record["diverged_at"] is None else {}
    return {
        **record,
        **asdict(job.recipe),
        "task": job.task_label,
        "recipe": job.recipe_label,
        "folder": f"{_RUNS}/{job.name}",
        "train_accuracy": end.get("accuracy"),
        "train_loss": end.get("loss"),
        "test_loss": record["scores"].get("test", {}).get("loss"),
    }


def _only_grows(jobs: Sequence[Job], out: Path) -> bool:
    """Raise unless this sweep has every run that the earlier table in `out` lists."""
    table = out / TABLE
    if not table.exists():
        return True
    with table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    if not all(any(_lists(row, job, out) for job in jobs) for row in rows):
        raise RaspAnchorError(
            f"{table} holds results that this sweep would not write again. Choose another --out, or add "
            "--force to replace the table and the plot; every run's own folder is kept."
        )
    return True


def _lists(row: Mapping[str, str], job: Job, out: Path) -> bool:
    """Whether a line of the table is the job's. A run that did not record its program has another name."""
    labels = [unescape(row.get(column) or "") for column in ("task", "recipe", "seed")]
    if labels != [job.task_label, job.recipe_label, str(job.seed)]:
        return False
    if row.get("folder") == f"{_RUNS}/{job.name}":
        return True
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((out / row["folder"] / RESULT).read_bytes())
        return not differences(stored["settings"], job.settings)
    return False
