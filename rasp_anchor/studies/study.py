"""What a study is, and running one. A module of this package that defines `STUDY` is a study."""

import importlib
import json
import pkgutil
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import result_folder
from rasp_anchor.report.exhibits import Exhibit, Exhibits
from rasp_anchor.report.findings import Plot, Series, Table, over_training
from rasp_anchor.report.page import command_into, render
from rasp_anchor.report.plots import picture
from rasp_anchor.studies.estimate import Estimate, estimate
from rasp_anchor.studies.lab import Lab
from rasp_anchor.studies.plan import Plan, Scale
from rasp_anchor.training.dispatch import Workers

__all__ = ["Findings", "Lab", "PaperScale", "Plot", "Series", "Study", "Table", "over_training", "reproduce"]

_OUTPUTS = ("result.json", "report.html", "plot.png")


@dataclass(frozen=True)
class Findings:
    summary: Sequence[str]  # sentences, computed from the numbers
    sections: Sequence[Exhibit]
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PaperScale:
    """Says that a study's plan knows the published sizes."""

    ours: str  # what in it is our choice, and not the paper's
    seeds: int = 3


@dataclass(frozen=True, kw_only=True)
class Study:
    title: str
    source: str  # the paper
    run: Callable[[Lab], Findings]
    plan: Callable[[Scale], Plan] | None = None  # trained before `run`, which finds it in `lab.runs`
    paper: PaperScale | None = None
    on_benchmark: Callable[[Path], Findings] | None = None
    seeds: int = 3


def studies() -> dict[str, Study]:
    package = importlib.import_module(__name__.rpartition(".")[0])
    found = {}
    for listed in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{listed.name}")
        if hasattr(module, "STUDY"):
            found[listed.name.replace("_", "-")] = module.STUDY
    return found


def find_study(name: str, scale: Scale) -> Study:
    known = studies()
    if name not in known:
        raise unknown("study", name, known)
    if scale.paper and known[name].paper is None:
        scalable = ", ".join(other for other, study in known.items() if study.paper)
        raise RaspAnchorError(f"{name} has only one scale. Leave out --scale, or choose from: {scalable}.")
    if scale.benchmark and known[name].on_benchmark is None:
        raise RaspAnchorError(f"{name} has no benchmark to score. Leave out --benchmark.")
    return known[name]


def seed_count(study: Study, scale: Scale, asked: int | None) -> int:
    if asked or scale.small:
        return asked or 1
    return study.paper.seeds if scale.paper and study.paper else study.seeds


def estimate_study(name: str, scale: Scale, seeds: int | None, workers: Workers) -> Estimate:
    study = find_study(name, scale)
    if study.plan is None:
        raise RaspAnchorError(f"{name} does not list its runs beforehand. Leave out --dry-run.")
    return estimate(study.plan(scale), range(seed_count(study, scale, seeds)), workers)


def reproduce(
    name: str, folder: Path, scale: Scale, workers: Workers, *, seeds: int | None = None, force: bool = False
) -> tuple[Findings, dict[str, Any]]:
    """Run a study and write its files. Returns its findings, and what `result.json` holds."""
    study = find_study(name, scale)
    if study.plan is None and workers != Workers():
        raise RaspAnchorError(
            f"{name} runs in this process. Leave out --workers, --scheduler and --together."
        )
    if scale.small and not (workers.processes or workers.scheduler):  # a process takes longer than a run
        workers = replace(workers, processes=1)
    count = seed_count(study, scale, seeds)
    command = f"rasp-anchor reproduce {name} --seeds {count}"
    if scale.paper:
        command += " --scale paper"
    if scale.small:
        command += " --small"
    if scale.benchmark:
        command += f" --benchmark {shlex.quote(str(scale.benchmark))}"

    with result_folder(folder, _OUTPUTS, force=force, source=Source(command)) as claimed:
        lab = Lab(folder, range(count), scale, workers, force)
        if study.plan:
            lab.runs = lab.train_plan(study.plan(scale))
        findings = (
            study.on_benchmark(scale.benchmark) if scale.benchmark and study.on_benchmark else study.run(lab)
        )
        if scale.paper and study.paper:
            note = f"The sizes are the paper's. {study.paper.ours}"
            findings = replace(findings, summary=[*findings.summary, note])
        result = {"version": 1, "study": name, "title": study.title, "source": study.source}
        record = result | {"command": command} | _record(findings, lab)
        text = json.dumps(record, default=_as_list)

        exhibits = Exhibits(findings.sections)
        files: dict[str, str | bytes] = {}
        files["report.html"] = render(
            "study.html",
            again=command_into(command, folder),
            study=study,
            result=record,
            sections=findings.sections,
            exhibits=exhibits,
        )
        if plots := _plots(findings):
            files["plot.png"] = picture(plots)
        claimed.write(files | {"result.json": text + "\n"}, exhibits.files | lab.pictures)
    return findings, json.loads(text)


def _record(findings: Findings, lab: Lab) -> dict[str, Any]:
    summary = list(findings.summary)
    if diverged := sum(run["diverged_at"] is not None for run in lab.log):
        summary.append(f"{diverged} of {len(lab.log)} runs diverged.")
    return {
        "small": lab.small,
        "scale": "paper" if lab.scale.paper else "laptop",
        "seeds": list(lab.seeds),
        "seconds": round(sum(run["seconds"] for run in lab.log), 1),
        "summary": summary,
        "plots": [asdict(plot) for plot in _plots(findings)],
        "tables": [asdict(section) for section in findings.sections if isinstance(section, Table)],
        "data": findings.data,
        "runs": lab.log,
    }


def _plots(findings: Findings) -> list[Plot]:
    return [section for section in findings.sections if isinstance(section, Plot)]


def _as_list(value: Any) -> Any:
    """For JSON, which knows neither NumPy's types nor ranges."""
    return value.tolist() if hasattr(value, "tolist") else list(value)
