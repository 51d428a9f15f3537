"""Running a sweep's jobs, each in its own folder, and gathering their results in one table."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.formats import csv_text, write_csv
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.folders import Record, RunFolder
from rasp_anchor.training.plan import Job
from rasp_anchor.training.progress import progress_bar
from rasp_anchor.training.workers import on_cluster, on_this_machine

TABLE, PLOTS = "results.csv", "plots.png"
_COLUMNS = (
    *("task", "recipe", "seed", "status", "test_accuracy", "test_loss", "train_accuracy", "train_loss"),
    *("diverged_at", "parameters", "seconds", "folder", *(field.name for field in fields(Recipe))),
)


def run_sweep(
    jobs: Sequence[Job],
    out: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: str | None = None,
) -> list[Record]:
    """Train what `out` does not hold yet, write the table, and return each job's result in order."""
    folders = {job.name: RunFolder(out.resolve() / "runs" / job.name, job.settings) for job in jobs}
    records = {name: record for name, folder in folders.items() if (record := folder.finished(force))}
    if not force:
        _check_nothing_is_lost(out, [_row(job, records[job.name]) for job in jobs if job.name in records])
    reused, failures = set(records), []
    work = list(
        {job.name: (job, folders[job.name].state) for job in jobs if job.name not in records}.values()
    )
    for job, _ in work:
        folders[job.name].check_writable()
    outcomes = on_cluster(work, scheduler) if scheduler and work else on_this_machine(work, workers)
    with closing(outcomes), progress_bar(progress, len(folders)) as show:
        show(len(records), "")
        for job, outcome in outcomes:
            if isinstance(outcome, RaspAnchorError):
                failures.append(f"{job.name}: {outcome}")
            else:
                records[job.name] = folders[job.name].store(outcome, job.source, job.parameters)
            show(len(records), "")
    if failures:
        raise RaspAnchorError(
            f"{len(failures)} of {len(folders)} runs failed; the others are kept. {failures[0]}"
        )
    write_csv(out / TABLE, _COLUMNS, [_row(job, records[job.name]) for job in jobs])
    return [
        {"task": job.task_label, "recipe": job.recipe_label, "varied": job.varied, **records[job.name]}
        | {"folder": str(out / "runs" / job.name), "reused": job.name in reused}
        for job in jobs
    ]


def _row(job: Job, record: Record) -> list[Any]:
    end = record["curve"][-1] if record["diverged_at"] is None else {}
    cells = record | asdict(job.recipe)
    cells |= {"task": job.task_label, "recipe": job.recipe_label, "folder": f"runs/{job.name}"}
    cells |= {"train_accuracy": end.get("accuracy"), "train_loss": end.get("loss")}
    cells["test_loss"] = record["scores"].get("test", {}).get("loss")
    return ["" if cells[column] is None else cells[column] for column in _COLUMNS]


def _check_nothing_is_lost(out: Path, rows: list[list[Any]]) -> None:
    """A sweep may grow, but its table may not lose a line."""
    table = out / TABLE
    if (out / PLOTS).exists() and not (out / "runs").exists():
        raise RaspAnchorError(f"{out / PLOTS} is not a sweep's. Choose another --out, or add --force.")
    kept = set(csv_text(_COLUMNS, rows).encode().splitlines())
    if table.is_file() and not kept.issuperset(table.read_bytes().splitlines()):
        raise RaspAnchorError(
            f"{table} holds results that this sweep would not write again. Choose another --out, or add "
            "--force to replace the table and the plot; every run's own folder is kept."
        )
