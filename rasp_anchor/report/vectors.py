"""Function vectors, for the terminal and as a page."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from rasp_anchor import display
from rasp_anchor.analysis.function_vectors.extraction import FunctionVectors
from rasp_anchor.model import sites
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.findings import LongTable
from rasp_anchor.report.findings import Table as ResultTable
from rasp_anchor.report.page import render
from rasp_anchor.report.scan import head_map

CONDITIONS = {
    "few_shot": "Few-shot",
    "zero_shot": "Zero-shot",
    "with_vector": "  + function vector",
    "layer_mean": "  + layer mean",
    "random_heads": "  + random heads",
    "wrong_task": "  + another task's vector",
    "shuffled": "Shuffled labels",
    "shuffled_with_vector": "  + function vector",
    "shuffled_layer_mean": "  + layer mean",
}
_LISTED = 10  # heads


def percent(accuracy: float | None) -> str:
    return "-" if accuracy is None else f"{accuracy:.0%}"


def effect_map(found: FunctionVectors, title: str) -> HeatMap:
    """Each head's average indirect effect."""
    grid = head_map(found.effects)
    layers, heads = map(range, grid.shape)
    largest = float(np.nanmax(np.abs(grid))) or 1.0
    return HeatMap(title, grid, layers, heads, "layer", "head", "indirect effect", largest)


@display.exhibits.register
def exhibits_of(found: FunctionVectors) -> Exhibits:
    by_layer = [task.by_layer for task in found.tasks.values()]
    blocks = range(len(by_layer[0]))
    maps = [
        effect_map(found, "Indirect effect of each head"),
        HeatMap(
            "Where the vector works",
            by_layer,
            list(found.tasks),
            blocks,
            "task",
            "block",
            "zero-shot accuracy",
        ),
    ]
    accuracies = [[name, *values.values()] for name, values in _columns(found)]
    effects = [[*head, effect, head in found.heads] for head, effect in found.effects.items()]
    tables = [
        LongTable("Test accuracy", ["task", *asdict(found.mean)], accuracies, _by_condition(found)),
        LongTable(
            "Effects",
            ["layer", "head", "indirect effect", "in the vector"],
            effects,
            _strongest(found),
            "These are the largest.",
        ),
    ]
    return Exhibits([*(HeatMaps(panel.title, [panel]) for panel in maps), *tables])


def _by_condition(found: FunctionVectors) -> ResultTable:
    """The mean comes first, since a page may have no room for every task."""
    *tasks, mean = _columns(found)
    columns = [mean, *tasks]
    rows = [[label, *(accuracies[key] for _, accuracies in columns)] for key, label in CONDITIONS.items()]
    return ResultTable("Test accuracy", ["prompt", *(name for name, _ in columns)], rows)


def _strongest(found: FunctionVectors) -> ResultTable:
    largest = sorted(found.effects, key=lambda head: -found.effects[head])[:_LISTED]
    columns = ["head", "indirect effect", "in the vector"]
    rows: list[list[object]] = [
        [str(sites.head(*head)), found.effects[head], "yes" if head in found.heads else "no"]
        for head in largest
    ]
    if circuit := found.model.circuit:
        roles = {(head.layer, head.index): head.describe() for head in circuit.heads}
        columns.append("compiled as")
        rows = [[*row, roles.get(head)] for row, head in zip(rows, largest, strict=True)]
    return ResultTable("Effects", columns, rows)


def _columns(found: FunctionVectors) -> list[tuple[str, dict[str, float | None]]]:
    columns = [(name, asdict(task.accuracies)) for name, task in found.tasks.items()]
    return columns if len(columns) == 1 else [*columns, ("mean", asdict(found.mean))]


def _summary(found: FunctionVectors) -> list[str]:
    heads = ", ".join(str(sites.head(*head)) for head in found.heads)
    tested = sum(task.pairs["test"] for task in found.tasks.values())
    return [
        f"Zero-shot accuracy goes from {percent(found.mean.zero_shot)} to {percent(found.mean.with_vector)} "
        f"with the function vector, on {tested} test pairs.",
        f"It sums {len(found.heads)} of {len(found.effects)} heads ({heads}) and is added after block "
        f"{found.layer}. Few-shot prompts have {found.prompter.shots} demonstrations.",
    ]


def print_vectors(console: Console, found: FunctionVectors, compositions: Mapping[str, float]) -> None:
    console.print("\n".join(_summary(found)))
    columns = _columns(found)
    table = Table("Test accuracy", box=box.SIMPLE_HEAD)
    table.columns[0].no_wrap = True
    for name, _ in columns:
        table.add_column(name, justify="right", overflow="fold")
    for key, label in CONDITIONS.items():
        table.add_row(label, *(percent(accuracies[key]) for _, accuracies in columns))
    console.print(table)
    for name, task in found.tasks.items():
        console.print(f"{name}, added after each block: {' '.join(map(percent, task.by_layer))}")
        if task.decoded:
            console.print(f"{name}, decoded: {', '.join(map(repr, task.decoded))}")
    for formula, accuracy in compositions.items():
        console.print(f"{formula}: {percent(accuracy)} zero-shot")


def vectors_page(
    name: str, found: FunctionVectors, compositions: Mapping[str, float], exhibits: Exhibits, again: str
) -> str:
    return render(
        "vectors.html",
        name=name,
        found=found,
        summary=_summary(found),
        accuracies=_by_condition(found),
        with_vector=[row for row, key in enumerate(CONDITIONS) if key.endswith("with_vector")],
        strongest=_strongest(found),
        compositions=compositions,
        whole_percent=percent,
        exhibits=exhibits,
        again=again,
    )
