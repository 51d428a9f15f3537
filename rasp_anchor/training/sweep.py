"""Running a sweep's jobs, each in its own folder, and gathering their results in one table."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.results import ResultFolder, result_folder
from rasp_anchor.files.rows import csv_text
from rasp_anchor.tasks.recipe import ADDED_SETTINGS, Recipe
from rasp_anchor.training.dispatch import Finished, Order, Workers, train_all
from rasp_anchor.training.folders import STATE, RunRecord, run_folder, stored_record
from rasp_anchor.training.plan import Job
from rasp_anchor.training.progress import progress_bar

TABLE = "results.csv"
PLOTS = "plots.png"
VERDICTS = "verdicts.csv"
_RUNS = "runs"
_COLUMNS = (
    *("task", "recipe", "seed", "status", "test_accuracy", "test_loss", "train_accuracy", "train_loss"),
    *("diverged_at", "parameters", "seconds", "folder"),
    *(field.name for field in fields(Recipe) if field.name not in ADDED_SETTINGS),
)


@contextmanager
def sweep_folder(jobs: Sequence[Job], out: Path, force: bool) -> Iterator[ResultFolder]:
    """Lock the sweep's folder. It may hold an earlier sweep that this one only adds to."""
    names = [TABLE, PLOTS, VERDICTS]
    with result_folder(out, names, force=force, is_repeat=lambda _: _only_grows(out, jobs)) as folder:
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
    """The text of `results.csv`. A setting that the first release lacked has a column if a run sets it."""
    rows = [_cells(job, record) for job, record in runs]
    columns = [*_COLUMNS, *(name for name in ADDED_SETTINGS if any(row[name] for row in rows))]
    return csv_text(columns, [["" if row[name] is None else row[name] for name in columns] for row in rows])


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


def _only_grows(out: Path, jobs: Sequence[Job]) -> bool:
    """Whether the files in `out` are an earlier sweep's, of whose table this one would keep every line."""
    table = out / TABLE
    if not (out / _RUNS).is_dir():
        return False
    if not table.exists():
        return True
    stored = []
    for job in jobs:
        if record := stored_record(out / _RUNS / job.name, job.settings):
            stored.append((job, record))
    try:
        loses_nothing = _findings(table.read_text("utf-8")) <= _findings(results_table(stored))
    except (OSError, ValueError, csv.Error):
        loses_nothing = False
    if not loses_nothing:
        raise RaspAnchorError(
            f"{table} holds results that this sweep would not write again. Choose another --out, or add "
            "--force to replace the table and the plot; every run's own folder is kept."
        )
    return True


def _findings(table: str) -> set[frozenset[tuple[str, str]]]:
    """A table's lines without the seconds, which change when a damaged run is trained again.

    An added setting counts only where it is set, since its column comes and goes.
    """
    unset = {(name, str(getattr(Recipe(), name))) for name in ADDED_SETTINGS}
    header, *rows = csv.reader(io.StringIO(table))
    lines = (set(zip(header, row, strict=True)) - unset for row in rows)
    return {frozenset(cell for cell in line if cell[0] != "seconds") for line in lines}
