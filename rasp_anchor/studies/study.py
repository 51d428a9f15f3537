"""What a study is, and running one. A module of this package that defines `STUDY` is a study."""

import base64
import importlib
import json
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from markupsafe import Markup

from rasp_anchor.atomic import write_atomically
from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.model.model import Model
from rasp_anchor.report.findings import Plot, Series, Table, over_training, picture
from rasp_anchor.report.page import render
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData
from rasp_anchor.training.trainer import Run, Training

__all__ = ["Findings", "Lab", "Plot", "Series", "Study", "Table", "over_training", "reproduce", "studies"]

_OUTPUTS = ("result.json", "report.html", "plot.png")


@dataclass(frozen=True)
class Findings:
    summary: Sequence[str]  # sentences, computed from the numbers
    sections: Sequence[Plot | Table | Markup]
    data: dict[str, Any] = field(default_factory=dict)


@dataclass
class Lab:
    folder: Path
    seeds: Sequence[int]
    small: bool = False  # only check that the study runs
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
    ) -> Run:
        """`train`, with its state kept under a hash of its settings, so that no run is done twice."""
        training = Training(task, recipe, seed, split, checkpoints, start)
        label = f"{len(self.log) + 1:3}  {training.data.name}, seed {seed}"
        run = training.run(self.folder / "runs" / f"{training.key}.state", label)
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
    modules = {
        module.name.replace("_", "-"): importlib.import_module(f"{package.__name__}.{module.name}")
        for module in pkgutil.iter_modules(package.__path__)
    }
    return {name: module.STUDY for name, module in modules.items() if hasattr(module, "STUDY")}


def reproduce(
    name: str, folder: Path, *, seeds: int | None = None, small: bool = False, force: bool = False
) -> tuple[Findings, dict[str, Any]]:
    """Run a study and write its files. Returns its findings, and what `result.json` holds."""
    if name not in studies():
        raise unknown("study", name, studies())
    study = studies()[name]
    count = seeds or (1 if small else study.seeds)
    command = f"rasp-anchor reproduce {name} --seeds {count}" + " --small" * small
    if not force:
        _check_folder(folder, command)
    lab = Lab(folder, range(count), small)
    findings = study.run(lab)
    summary = list(findings.summary)
    if diverged := sum(run["diverged_at"] is not None for run in lab.log):
        summary.append(f"{diverged} of {len(lab.log)} runs diverged.")
    plots = [section for section in findings.sections if isinstance(section, Plot)]
    result = {
        "version": 1,
        "study": name,
        "title": study.title,
        "source": study.source,
        "command": command,
        "small": small,
        "seeds": list(lab.seeds),
        "seconds": round(sum(run["seconds"] for run in lab.log), 1),
        "summary": summary,
        "plots": list(map(asdict, plots)),
        "tables": [asdict(section) for section in findings.sections if isinstance(section, Table)],
        "data": findings.data,
        "runs": lab.log,
    }
    text = json.dumps(
        result, default=lambda value: value.tolist() if hasattr(value, "tolist") else list(value)
    )
    write_atomically(folder / "result.json", text + "\n")
    if plots:
        write_atomically(folder / "plot.png", picture(plots))
    sections = [_for_page(section) for section in findings.sections]
    write_atomically(
        folder / "report.html", render("study.html", study=study, result=result, sections=sections)
    )
    return findings, json.loads(text)


def _for_page(section: Plot | Table | Markup) -> tuple[str, Any, str]:
    if isinstance(section, Plot):
        return "plot", section, base64.b64encode(picture([section])).decode()
    return "table" if isinstance(section, Table) else "html", section, ""


def _check_folder(folder: Path, command: str) -> None:
    """Only the same command's output may be replaced unasked."""
    if existing := [name for name in _OUTPUTS if (folder / name).exists()]:
        try:
            same = json.loads((folder / "result.json").read_bytes())["command"] == command
        except (OSError, ValueError, KeyError, TypeError):
            same = False
        if not same:
            raise RaspAnchorError(
                f"{folder / existing[0]} comes from another command. Choose another --out, or add --force."
            )
