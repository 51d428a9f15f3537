"""What a study is, and running one. A module of this package that defines `STUDY` is a study."""

import importlib
import json
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.results import result_folder, same_command
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.report.exhibits import Exhibit, Exhibits
from rasp_anchor.report.findings import Plot, Series, Table, over_training, picture
from rasp_anchor.report.page import render
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData
from rasp_anchor.training.resume import load_snapshot
from rasp_anchor.training.trainer import Run, Training

__all__ = ["Findings", "Lab", "Plot", "Series", "Study", "Table", "over_training", "reproduce", "studies"]

_OUTPUTS = ("result.json", "report.html", "plot.png")


@dataclass(frozen=True)
class Findings:
    summary: Sequence[str]  # sentences, computed from the numbers
    sections: Sequence[Exhibit]
    data: dict[str, Any] = field(default_factory=dict)


@dataclass
class Lab:
    """Where a study trains its networks."""

    folder: Path
    seeds: Sequence[int]
    small: bool = False  # only check that the study runs
    force: bool = False  # train a run again if its saved state is damaged
    log: list[dict[str, Any]] = field(default_factory=list)  # of the runs so far

    def train(
        self,
        task: Task | PromptTask | TrainingData,
        recipe: Recipe | str | None,
        seed: int,
        *,
        split: str | None = None,
        checkpoints: Iterable[int] = (),
        start: Model | None = None,
        follow: Expr | None = None,
    ) -> Run:
        """`train`, with its state kept under a hash of its settings, so that no run is done twice."""
        training = Training(task, recipe, seed, split, checkpoints, start, follow)
        label = f"{len(self.log) + 1:3}  {training.data.name}, seed {seed}"
        state = self.folder / "runs" / f"{training.key}.state"
        if state.exists():
            try:
                load_snapshot(state, training.settings, "Add --force to train that run again")
            except RaspAnchorError:
                if not self.force:
                    raise
                state.unlink()
        run = training.run(state, label)
        self.log.append({**run.record(), "settings": training.settings})
        return run


@dataclass(frozen=True, kw_only=True)
class Study:
    title: str
    source: str  # the paper
    run: Callable[[Lab], Findings]
    seeds: int = 3


def studies() -> dict[str, Study]:
    package = importlib.import_module(__name__.rpartition(".")[0])
    found = {}
    for listed in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{listed.name}")
        if hasattr(module, "STUDY"):
            found[listed.name.replace("_", "-")] = module.STUDY
    return found


def reproduce(
    name: str, folder: Path, *, seeds: int | None = None, small: bool = False, force: bool = False
) -> tuple[Findings, dict[str, Any]]:
    """Run a study and write its files. Returns its findings, and what `result.json` holds."""
    if name not in studies():
        raise unknown("study", name, studies())
    study = studies()[name]
    count = seeds or (1 if small else study.seeds)
    command = f"rasp-anchor reproduce {name} --seeds {count}"
    if small:
        command += " --small"

    with result_folder(folder, _OUTPUTS, force=force, is_repeat=same_command(command)) as claimed:
        lab = Lab(folder, range(count), small, force)
        findings = study.run(lab)
        result = {"version": 1, "study": name, "title": study.title, "source": study.source}
        record = result | {"command": command} | _record(findings, lab)
        text = json.dumps(record, default=_as_list)

        exhibits = Exhibits(findings.sections)
        files: dict[str, str | bytes] = {}
        files["report.html"] = render(
            "study.html", study=study, result=record, sections=findings.sections, exhibits=exhibits
        )
        if plots := _plots(findings):
            files["plot.png"] = picture(plots)
        else:
            claimed.remove("plot.png")  # that of a study which `force` replaces
        claimed.write(files | {"result.json": text + "\n"}, exhibits.files)
    return findings, json.loads(text)


def _record(findings: Findings, lab: Lab) -> dict[str, Any]:
    summary = list(findings.summary)
    if diverged := sum(run["diverged_at"] is not None for run in lab.log):
        summary.append(f"{diverged} of {len(lab.log)} runs diverged.")
    return {
        "small": lab.small,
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
