"""Running a sweep's jobs, each in its own folder, and gathering their results in one table."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.results import result_folder
from rasp_anchor.files.rows import csv_text
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.cluster import on_cluster
from rasp_anchor.training.folders import STATE, RunRecord, run_folder, stored_record
from rasp_anchor.training.plan import Job
from rasp_anchor.training.progress import progress_bar
from rasp_anchor.training.workers import Outcomes, on_this_machine

TABLE = "results.csv"
PLOTS = "plots.png"
_RUNS = "runs"
_COLUMNS = (
    *("task", "recipe", "seed", "status", "test_accuracy", "test_loss", "train_accuracy", "train_loss"),
    *("diverged_at", "parameters", "seconds", "folder"),
    *(field.name for field in fields(Recipe)),
)


def run_sweep(
    jobs: Sequence[Job],
    out: Path,
    draw: Callable[[Sequence[RunRecord]], tuple[bytes, Mapping[str, bytes]]],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: str | None = None,
) -> list[RunRecord]:
    """Train what `out` does not hold yet, write the table and the plots, and return each job's result.

    `draw` turns those results into one picture, and into figures and tables by path. Jobs with equal
    settings have one name, and are trained once.
    """
    with result_folder(
        out, [TABLE, PLOTS], force=force, is_repeat=lambda _: _only_grows(out, jobs)
    ) as folder:
        distinct = {job.name: job for job in jobs}
        earlier = _finished_runs(out, distinct, force)
        work = [(job, _state_file(out, job)) for name, job in distinct.items() if name not in earlier]
        outcomes = on_cluster(work, scheduler) if scheduler and work else on_this_machine(work, workers)
        with closing(outcomes), progress_bar(progress, len(distinct)) as show:
            records = _store(outcomes, out, earlier, force, lambda done: show(done, ""))

        results = [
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
        rows = [_row(job, records[job.name]) for job in jobs]
        picture, exhibits = draw(results)
        folder.write({PLOTS: picture, TABLE: csv_text(_COLUMNS, rows)}, exhibits)
    return results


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


def _store(
    outcomes: Outcomes, out: Path, earlier: Mapping[str, RunRecord], force: bool, show: Callable[[int], None]
) -> dict[str, RunRecord]:
    """Store each run as it finishes. A failure is raised only when the others are done."""
    records = dict(earlier)
    failures = []
    show(len(records))
    for job, outcome in outcomes:
        try:
            if isinstance(outcome, RaspAnchorError):
                raise outcome
            with run_folder(out / _RUNS / job.name, job.settings, force) as folder:
                records[job.name] = folder.store(outcome, job.source, job.parameters)
        except RaspAnchorError as error:
            failures.append(f"{job.name}: {error}")
        show(len(records))
    if failures:
        total = len(records) + len(failures)
        raise RaspAnchorError(f"{len(failures)} of {total} runs failed; the others are kept. {failures[0]}")
    return records


def _row(job: Job, record: RunRecord) -> list[Any]:
    end = record["curve"][-1] if record["diverged_at"] is None else {}
    cells = {
        **record,
        **asdict(job.recipe),
        "task": job.task_label,
        "recipe": job.recipe_label,
        "folder": f"{_RUNS}/{job.name}",
        "train_accuracy": end.get("accuracy"),
        "train_loss": end.get("loss"),
        "test_loss": record["scores"].get("test", {}).get("loss"),
    }
    return ["" if cells[column] is None else cells[column] for column in _COLUMNS]


def _only_grows(out: Path, jobs: Sequence[Job]) -> bool:
    """Whether the files in `out` are an earlier sweep's, of whose table this one would keep every line."""
    table = out / TABLE
    if not (out / _RUNS).is_dir():
        return False
    if not table.exists():
        return True
    rows = []
    for job in jobs:
        if record := stored_record(out / _RUNS / job.name, job.settings):
            rows.append(_row(job, record))
    try:
        loses_nothing = _findings(table.read_text("utf-8")) <= _findings(csv_text(_COLUMNS, rows))
    except (OSError, ValueError, csv.Error):
        loses_nothing = False
    if not loses_nothing:
        raise RaspAnchorError(
            f"{table} holds results that this sweep would not write again. Choose another --out, or add "
            "--force to replace the table and the plot; every run's own folder is kept."
        )
    return True


def _findings(table: str) -> set[tuple[str, ...]]:
    """A table's lines without the seconds, which change when a damaged run is trained again."""
    seconds = _COLUMNS.index("seconds")
    return {(*row[:seconds], *row[seconds + 1 :]) for row in csv.reader(io.StringIO(table))}
