"""The command `sweep`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.cli.common import AsJson, Force, Processes, Scheduler, Together, finish
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.findings import Table
from rasp_anchor.report.plots import picture
from rasp_anchor.report.sweep import PROGRAMS, sweep_plots, sweep_table, verdict_tables, verdicts_csv
from rasp_anchor.training.plan import Job, read_plan


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="Lists the tasks, recipes and seeds.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: sweeps/FILE.")
    ] = None,
    processes: Processes = None,
    scheduler: Scheduler = None,
    together: Together = None,
    judges: Annotated[
        bool, typer.Option("--verdicts/--no-verdicts", help="Say which program each model runs.")
    ] = True,
    discover: Annotated[bool, typer.Option("--discover", help="Decompile each accurate model too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file and list its runs.")] = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Train and judge every task, recipe and seed. After Ctrl-C or a kill, the same command goes on."""
    from rasp_anchor.analysis.sweep_verdicts import with_verdicts
    from rasp_anchor.training.dispatch import Workers
    from rasp_anchor.training.sweep import PLOTS, TABLE, VERDICTS, results_table, sweep_folder, train_sweep

    workers = Workers(processes, scheduler, together)
    if discover and not judges:
        raise RaspAnchorError("--discover decompiles the models that were judged. Leave out --no-verdicts.")
    jobs = read_plan(file)
    if dry_run:
        _list(jobs, as_json)
        return

    out = out or Path("sweeps", file.stem)
    with sweep_folder(jobs, out, force) as folder:
        runs = train_sweep(jobs, folder, workers, progress=file.name)
        plots = sweep_plots(runs)
        tables = [sweep_table(runs)]
        files: dict[str, str | bytes] = {PLOTS: picture(plots, across=2)}
        if judges:
            runs = with_verdicts(jobs, runs, workers, discover=discover, progress="verdicts")
            tables += verdict_tables(runs)
            files[VERDICTS] = verdicts_csv(runs)
        else:
            folder.remove(VERDICTS)  # it would not list these runs. Each run's folder keeps its verdict
        files[TABLE] = results_table(zip(jobs, runs, strict=True))
        folder.write(files, Exhibits([*plots, *tables]).files)

    def view(console: Console) -> None:
        for table in tables:
            if table.title == PROGRAMS:
                _print_programs(console, table)
            else:
                console.print(table, "")
        reused = sum(run["reused"] for run in runs)
        diverged = sum(run["status"] == "diverged" for run in runs)
        console.print(f"Runs: {len(runs)}, of which {reused} were trained earlier and {diverged} diverged.")
        console.print(f"Table: {out / TABLE}\nPlots: {out / PLOTS}")
        if judges:
            console.print(f"Verdicts: {out / VERDICTS}")

    paths = {"table": str(out / TABLE), "plots": str(out / PLOTS)}
    finish({"runs": runs, **paths, "verdicts": str(out / VERDICTS) if judges else None}, as_json, view)


def _print_programs(console: Console, table: Table) -> None:
    """A column would fold their lines."""
    for task, recipe, seeds, explains, statements in table.rows:
        extent = "" if explains == "yes" else ", which it explains only in part"
        console.print(f"# {task}, {recipe}: found in {seeds} of the seeds{extent}\n{statements}\n")


def _list(jobs: Sequence[Job], as_json: bool) -> None:
    planned = [
        {"task": job.task_label, "recipe": job.recipe_label, **job.varied, "seed": job.seed, "name": job.name}
        for job in jobs
    ]
    listing = Table("", list(planned[0]), [list(map(str, run.values())) for run in planned])
    finish({"runs": planned}, as_json, lambda console: console.print(listing))
