"""Giving each run of a sweep its verdict."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rasp_anchor.analysis.run_verdicts import RunToJudge, RunVerdict, judge_runs
from rasp_anchor.atomic import write_atomically
from rasp_anchor.model.model import load
from rasp_anchor.training.dispatch import Workers
from rasp_anchor.training.folders import MODEL, RunRecord
from rasp_anchor.training.plan import Job

VERDICT = "verdict.json"
PROGRAM = "program.py"


def with_verdicts(
    jobs: Sequence[Job], runs: Sequence[RunRecord], workers: Workers, *, discover: bool, progress: str | None
) -> list[RunRecord]:
    """Each job's record with its verdict added. The folder of a run that is decompiled gets its program."""
    to_judge = {}
    for job, run in zip(jobs, runs, strict=True):
        if run["has_model"]:
            folder = Path(run["folder"])
            model = load(folder / MODEL)
            to_judge[job.name] = RunToJudge(
                job.name, job.task, job.task_label, job.split, model, folder / VERDICT
            )
    found = judge_runs(list(to_judge.values()), workers, discover=discover, progress=progress)
    verdicts = dict(zip(to_judge, found, strict=True))
    for name, verdict in verdicts.items():
        program_file = to_judge[name].file.with_name(PROGRAM)
        if verdict.source and not program_file.exists():  # one that is there may hold the user's edits
            write_atomically(program_file, verdict.source)
    return [
        run | _fields(verdicts.get(job.name) or _without_model(run))
        for job, run in zip(jobs, runs, strict=True)
    ]


def _without_model(run: RunRecord) -> RunVerdict:
    if run["diverged_at"] is None:
        return RunVerdict(verdict=None, reason="A baseline has no heads to compare.")
    reason = f"Training diverged at step {run['diverged_at']}. Lower the rate."
    return RunVerdict(verdict="not-learned", label="not-learned", reason=reason)


def _fields(verdict: RunVerdict) -> dict[str, Any]:
    return {
        "verdict": verdict.verdict,
        "verdict_label": verdict.label,
        "hypothesis": verdict.hypothesis,
        "mixed": verdict.mixed,
        "reason": verdict.reason,
        "program": verdict.program,
        "program_explains": verdict.program_explains,
    }
