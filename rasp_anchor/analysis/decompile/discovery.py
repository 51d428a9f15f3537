"""Decompiling the models of a comparison, and grouping them by the program found."""

from collections import defaultdict
from dataclasses import replace

from rasp_anchor.analysis.causal.records import Comparison, Discovery
from rasp_anchor.analysis.decompile.decompilation import decompile
from rasp_anchor.analysis.decompile.records import Decompilation
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task

DISCOVERED = "discovered"  # the folder, within a comparison's, that has a numbered one for each program


def discover(
    comparison: Comparison, task: Task | PromptTask, *, progress: bool = False
) -> list[tuple[Discovery, Decompilation]]:
    """Each program that the accurate models run, the commonest first, with one model's result in full."""
    alike = defaultdict(list)
    for run in comparison.runs:
        if run.verdict != "not-learned":
            found = decompile(comparison.models[run.name], task, seed=comparison.seed, progress=progress)
            alike[found.statements, found.explained].append(replace(found, model=run.name))
    groups = sorted(alike.values(), key=lambda group: (not group[0].explained, -len(group)))
    return [(_summary(group, f"{DISCOVERED}/{number}"), group[0]) for number, group in enumerate(groups, 1)]


def _summary(group: list[Decompilation], folder: str) -> Discovery:
    return Discovery(
        statements=group[0].statements,
        explained=group[0].explained,
        runs=[str(found.model) for found in group],
        agreement=min(found.agreement for found in group),
        folder=folder,
    )
