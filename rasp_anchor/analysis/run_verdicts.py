"""A verdict on each of many trained runs, reached on the workers that trained them and kept beside each."""

import hashlib
import json
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from rasp_anchor.analysis.causal.comparison import SAMPLES, prepare
from rasp_anchor.analysis.causal.experiment import programs_of
from rasp_anchor.analysis.causal.judge import judge
from rasp_anchor.analysis.causal.records import Thresholds, Verdict
from rasp_anchor.analysis.decompile.decompilation import decompile
from rasp_anchor.atomic import write_atomically
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.fingerprint import fingerprint, is_certain
from rasp_anchor.language.origin import given_name, walk
from rasp_anchor.model.model import Model
from rasp_anchor.release import source_fingerprint
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.dispatch import Workers
from rasp_anchor.training.progress import progress_bar

Judged = Task | PromptTask
_JUDGING_CODE = ("analysis", "compiler", "language", "model", "tasks")


@dataclass(frozen=True, kw_only=True)
class RunVerdict:
    """What `compare` says of one model, and perhaps what `decompile` finds in it."""

    verdict: Verdict | None  # None if the judge cannot test the task
    label: str | None = None  # the verdict in full, such as "rival (prefix), mixed"
    hypothesis: str | None = None  # the program that it follows
    mixed: bool = False
    reason: str
    program: str | None = None  # the statements that `decompile` found
    program_explains: bool | None = None
    source: str | None = None  # the whole Python file of that program


@dataclass(frozen=True)
class RunToJudge:
    name: str
    task: Callable[[], Judged]  # it must pickle
    task_key: str  # equal for runs whose `task` gives the same
    split: str | None
    model: Model
    file: Path  # for its verdict


def judge_runs(
    runs: Sequence[RunToJudge], workers: Workers, *, discover: bool = False, progress: str | None = None
) -> list[RunVerdict]:
    """With `discover`, each accurate model is decompiled too. Kept verdicts serve while nothing changes."""
    _TASKS.clear()  # a task's file may have been edited since the last call
    stamps = [_stamp(run) for run in runs]
    verdicts = {}
    for place, run in enumerate(runs):
        kept = _read(run.file, stamps[place])
        if kept and not (discover and _lacks_program(kept)):
            verdicts[place] = kept
    waiting = [place for place in range(len(runs)) if place not in verdicts]

    with progress_bar(progress if waiting else None, len(runs)) as show:

        def keep(number: int, verdict: RunVerdict) -> None:
            place = waiting[number]
            verdicts[place] = verdict
            record = {"version": 1, "stamp": stamps[place], "found": asdict(verdict)}
            write_atomically(runs[place].file, json.dumps(record, indent=1) + "\n")
            show(len(verdicts), "")

        calls = [partial(_judge_run, runs[place], discover) for place in waiting]
        workers.each(calls, keep, [runs[place].name for place in waiting], "verdicts")

    ordered = [verdicts[place] for place in range(len(runs))]
    if untested := [verdict for verdict in ordered if verdict.verdict is None]:
        message = f"{len(untested)} of {len(runs)} runs have no verdict. {untested[0].reason}"
        warnings.warn(message, RaspAnchorWarning, stacklevel=2)
    return ordered


# The judge remembers its preparations for a task, so one process loads each task once.
_TASKS: dict[str, Judged] = {}


def _task_of(run: RunToJudge) -> Judged:
    if run.task_key not in _TASKS:
        _TASKS[run.task_key] = run.task()
    return _TASKS[run.task_key]


def _judge_run(run: RunToJudge, discover: bool) -> RunVerdict:
    task = _task_of(run)
    try:
        experiment = prepare(task, run.split, SAMPLES, 0, (), [run.model])
        judgement = judge(experiment, experiment.data.read(run.model), Thresholds())
    except RaspAnchorError as error:  # a task can be trained on although it does not compile
        return RunVerdict(verdict=None, reason=str(error))
    verdict = RunVerdict(
        verdict=judgement.verdict,
        label=judgement.label,
        hypothesis=judgement.hypothesis,
        mixed=bool(judgement.mixed),
        reason=judgement.reason,
    )
    if not discover or not _lacks_program(verdict):
        return verdict
    found = decompile(run.model, task)
    return replace(verdict, program=found.statements, program_explains=found.explained, source=found.source)


def _lacks_program(verdict: RunVerdict) -> bool:
    return verdict.verdict not in (None, "not-learned") and verdict.program is None


def _stamp(run: RunToJudge) -> str:
    """Changes with all that a verdict rests on: the model, the programs on offer, and the judge."""
    facts = [source_fingerprint(*_JUDGING_CODE), _programs_stamp(_task_of(run)), run.split]
    return hashlib.sha256(f"{facts} {_weights_stamp(run.model)}".encode()).hexdigest()[:16]


@lru_cache(maxsize=16)
def _programs_stamp(task: Judged) -> str:
    """An edit to a program may leave its labels alone. Its names count too, since a name makes a claim."""
    try:
        exprs = {name: program.expr for name, program in programs_of(task).items()}
    except RaspAnchorError as error:
        return str(error)
    digest = fingerprint(exprs, [list(map(given_name, walk(expr))) for expr in exprs.values()])
    return digest if is_certain(digest) else uuid.uuid4().hex


def _weights_stamp(model: Model) -> str:
    digest = hashlib.sha256()
    for _, array in sorted(model.weights.items()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _read(file: Path, stamp: str) -> RunVerdict | None:
    """None if the file is missing, damaged or out of date. The run is then judged again."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(file.read_bytes())
        if record["stamp"] == stamp:
            return RunVerdict(**record["found"])
    return None
