"""The command `reproduce`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rasp_anchor.cli.common import AsJson, Force, Processes, Scheduler, Together, finish
from rasp_anchor.errors import unknown
from rasp_anchor.report.findings import Table

_SCALES = ("laptop", "paper")


def reproduce_command(
    name: Annotated[str | None, typer.Argument(metavar="[STUDY]", help="Leave it out to list them.")] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Train seeds 0 to N - 1. Default: the study's.")
    ] = None,
    scale_name: Annotated[
        str, typer.Option("--scale", metavar="NAME", help="laptop, or paper for the published sizes.")
    ] = "laptop",
    small: Annotated[bool, typer.Option("--small", help="Only check that the study runs.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the cost of training.")] = False,
    benchmark: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For decompile: score the published checkpoints in this folder."),
    ] = None,
    processes: Processes = None,
    scheduler: Scheduler = None,
    together: Together = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="Default: studies/STUDY.")
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run a published experiment, or one of ours. After Ctrl-C or a kill, the same command goes on."""
    from rasp_anchor.studies.plan import Scale
    from rasp_anchor.studies.study import estimate_study, reproduce
    from rasp_anchor.training.dispatch import Workers

    if scale_name not in _SCALES:
        raise unknown("scale", scale_name, _SCALES)
    if name is None:
        _list_studies(as_json)
        return
    scale = Scale(paper=scale_name == "paper", small=small, benchmark=benchmark)
    workers = Workers(processes, scheduler, together)
    if dry_run or scale.paper:
        cost = estimate_study(name, scale, seeds, workers)
        if dry_run:
            finish(asdict(cost), as_json, lambda console: console.print(str(cost), soft_wrap=False))
            return
        print(cost, file=sys.stderr)

    suffixes = {"-paper": scale.paper, "-small": small, "-benchmark": benchmark, f"-{seeds}-seeds": seeds}
    folder = out or Path("studies", name + "".join(suffix for suffix, given in suffixes.items() if given))
    findings, result = reproduce(name, folder, scale, workers, seeds=seeds, force=force)

    def view(console: Console) -> None:
        for section in findings.sections:
            if isinstance(section, Table):
                console.print(section.title, section, "")
        console.print("\n".join(result["summary"]), soft_wrap=False)
        if small:
            console.print("These numbers mean nothing: --small only checks that the study runs.")
        console.print(f"\nReport: {folder / 'report.html'}")

    finish({**result, "report": str(folder / "report.html")}, as_json, view)


def _list_studies(as_json: bool) -> None:
    from rasp_anchor.studies.study import studies

    listed = []
    rows = []
    for name, study in studies().items():
        scales = _SCALES if study.paper else _SCALES[:1]
        listed.append({"name": name, "title": study.title, "source": study.source, "scales": scales})
        rows.append([name, study.title, ", ".join(scales)])
    table = Table("", ["study", "title", "scales"], rows)
    finish({"studies": listed}, as_json, lambda console: console.print(table))
