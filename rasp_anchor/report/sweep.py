"""A sweep's results as a table and as plots."""

from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import Any

from rasp_anchor.files.rows import csv_text
from rasp_anchor.report.findings import Plot, Series, Table, over_training
from rasp_anchor.training.folders import RunRecord

PROGRAMS = "Programs found"


def sweep_table(runs: Sequence[RunRecord]) -> Table:
    rows = []
    for task, of_task in _groups(runs, lambda run: run["task"]).items():
        for label, seeds in _groups(of_task, _label).items():
            accuracies = _accuracies(seeds)
            mean = fmean(accuracies) if accuracies else None
            rows.append([task, label, mean, [_outcome(run) for run in seeds]])
    return Table("Test accuracy", ["task", "recipe", "test accuracy", "by seed"], rows)


def verdict_tables(runs: Sequence[RunRecord]) -> list[Table]:
    """How many seeds of each recipe got each verdict and, if they were decompiled, each program."""
    verdicts = []
    programs = []
    for task, of_task in _groups([run for run in runs if run["verdict"]], lambda run: run["task"]).items():
        for label, seeds in _groups(of_task, _label).items():
            counts = Counter(run["verdict_label"] for run in seeds).most_common()
            verdicts.append([task, label, "; ".join(f"{count} {verdict}" for verdict, count in counts)])
            found = Counter((run["program"], run["program_explains"]) for run in seeds if run["program"])
            for (statements, explains), count in found.most_common():
                programs.append([task, label, count, "yes" if explains else "in part", statements.strip()])
    tables = [
        Table("Verdicts", ["task", "recipe", "verdicts"], verdicts),
        Table(PROGRAMS, ["task", "recipe", "seeds", "explains", "program"], programs),
    ]
    return [table for table in tables if table.rows]


def verdicts_csv(runs: Sequence[RunRecord]) -> str:
    """A row for each run, with the settings that the sweep varies."""
    found = ["test_accuracy", "verdict", "hypothesis", "mixed", "reason", "program", "program_explains"]
    columns = ["task", "recipe", *runs[0]["varied"], "seed", *found]
    rows = []
    for run in runs:
        cells = run | run["varied"]
        folder = "/".join(Path(run["folder"]).parts[-2:])
        rows.append([*("" if cells[name] is None else cells[name] for name in columns), folder])
    return csv_text([*columns, "folder"], rows)


def sweep_plots(runs: Sequence[RunRecord]) -> list[Plot]:
    """For each task: the final accuracy, against the first varied setting if any, and the curves."""
    setting = next(iter(runs[0]["varied"]), None)
    plots = []
    for task, of_task in _groups(runs, lambda run: run["task"]).items():
        plots.append(_final_accuracy(task, of_task, setting))
        plots.append(_curves(task, of_task))
    return plots


def _final_accuracy(task: str, runs: Sequence[RunRecord], setting: str | None) -> Plot:
    """Against `setting`, with a line for each recipe; or, if nothing varies, against the recipe."""
    values = [run["varied"][setting] if setting else run["recipe"] for run in runs]
    is_numeric = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    placed = [run | {"x": x if is_numeric else str(x)} for run, x in zip(runs, values, strict=True)]
    if is_numeric:
        placed.sort(key=lambda run: run["x"])

    series = []
    lines = _groups(placed, lambda run: _label(run, without=setting) if setting else "mean")
    for label, line in lines.items():
        points = _groups(line, lambda run: run["x"])
        series.append(Series(label, list(points), [_accuracies(seeds) for seeds in points.values()]))
    spans_widely = is_numeric and 0 < min(values) <= max(values) / 8
    return Plot(f"{task}: at the end", setting or "recipe", "test accuracy", series, log_x=spans_widely)


def _curves(task: str, runs: Sequence[RunRecord]) -> Plot:
    series = []
    for label, seeds in _groups(runs, _label).items():
        series.append(over_training(label, [run["curve"] for run in seeds], "test_accuracy"))
    return Plot(f"{task}: during training", "step", "test accuracy", series)


def _groups(runs: Sequence[RunRecord], key: Callable[[RunRecord], Any]) -> dict[Any, list[RunRecord]]:
    groups: dict[Any, list[RunRecord]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def _label(run: RunRecord, without: str | None = None) -> str:
    settings = [f"{name}={value}" for name, value in run["varied"].items() if name != without]
    return ", ".join([run["recipe"], *settings])


def _accuracies(runs: Sequence[RunRecord]) -> list[float]:
    return [run["test_accuracy"] for run in runs if run["diverged_at"] is None]


def _outcome(run: RunRecord) -> Any:
    return run["test_accuracy"] if run["diverged_at"] is None else "diverged"
