"""How often `decompile` finds a model's program, from the model and its inputs alone."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import count

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.analysis.causal.dependence import is_settled, places_of
from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.trained import train_with_checkpoints
from rasp_anchor.analysis.decompile.decompilation import decompile
from rasp_anchor.analysis.decompile.records import Decompilation
from rasp_anchor.files.catalogue import load_task
from rasp_anchor.language.origin import Expr
from rasp_anchor.model.model import Model
from rasp_anchor.studies.calibration import disguises, steered_model
from rasp_anchor.studies.calibration.families import FAMILIES
from rasp_anchor.studies.decompile import checkpoints
from rasp_anchor.studies.decompile.benchmark import score_folder
from rasp_anchor.studies.decompile.questions import questions
from rasp_anchor.studies.decompile.random_programs import random_inputs, random_program
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.examples import Labels
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.recipe import recipes_of
from rasp_anchor.tasks.scoring import score_model
from rasp_anchor.tasks.task import Task

_CATALOGUE = (
    "identity",
    "reading-comprehension",
    "classification",
    "composite",
    "working-memory",
    "synonym",
    "recitation",
    "multi-anchor",
    "statistical-output",
)
_IDENTITY_ALGORITHMS = {"standard": None, "small-embedding": "prefix"}  # the rival that each recipe learns
_PROGRAMS_A_SEED = 20
_FIRST_PROGRAM = 3000  # the search was developed on programs with lower seeds
_ACCURATE = 0.95


@dataclass(frozen=True)
class Attempt:
    group: str  # the target that it counts towards
    task: str
    model: str
    success: bool  # by that target's measure
    explained: bool
    agreement: float
    seconds: float
    statements: str
    reason: str


def _attempt(group: str, task: str, model: str, found: Decompilation, success: bool) -> Attempt:
    print(f"{group}: {task}, {model}: {found!r}, {found.seconds} s, success {success}", file=sys.stderr)
    figures = (found.explained, round(found.agreement, 4), found.seconds)
    return Attempt(group, task, model, success, *figures, found.statements, found.reason)


def has_the_heads_of(found: Decompilation, task: Task, expr: Expr) -> bool:
    """Whether it is explained in the steps of `expr`: each but the last settles what that one holds."""
    sample = task_data(task).held_out
    programs = (
        Program(expr=e, vocab=task.vocab, max_len=task.max_len, causal=task.causal)
        for e in (found.expr, expr)
    )
    ours, theirs = (Hypothesis("", program, Labels(sample.values), sample) for program in programs)
    if not found.explained or len(ours.steps) != len(theirs.steps):
        return False
    for step, their_step in zip(ours.steps[:-1], theirs.steps[:-1], strict=True):
        for variable in their_step:
            cells = theirs.live_on_sample[variable] & ~theirs.on_sample.undefined[variable]
            given = [sample.tokens, places_of(sample)]
            options = ([*given, ours.on_sample.values[own]] for own in step)
            if not any(is_settled(theirs.on_sample.values[variable], by, cells) for by in options):
                return False
    return True


def _kept_model(lab: Lab, task: Task, recipe: str, seed: int) -> Model | None:
    """As `compare` trains and keeps it, so that its folders can be copied into `models`."""
    settings = recipes_of(task)[recipe]
    return train_with_checkpoints(task, recipe, settings, seed, None, True, lab.folder / "models").model


def catalogue_models(lab: Lab) -> Iterator[Attempt]:
    for name in _CATALOGUE[: 1 if lab.small else None]:
        task = load_task(name)
        is_identity = name == "identity"
        for recipe in _IDENTITY_ALGORITHMS if is_identity else ["standard"]:
            for seed in range(len(lab.seeds) * (1 + is_identity)):
                model = _kept_model(lab, task, recipe, seed)
                if not model or score_model(model, task_data(task).held_out).accuracy < _ACCURATE:
                    continue
                found = decompile(model, task)
                if is_identity:
                    rival = _IDENTITY_ALGORITHMS[recipe]
                    is_right = has_the_heads_of(found, task, task.rivals[rival] if rival else task.expr)
                    yield _attempt("identity", recipe, f"seed {seed}", found, is_right)
                if recipe == "standard" and seed in lab.seeds:
                    yield _attempt("catalogue", name, f"seed {seed}", found, found.explained)


def round_trips(lab: Lab) -> Iterator[Attempt]:
    """A program is drawn again if its answers hardly need attention, or the disguise changes them."""
    wanted = 2 if lab.small else _PROGRAMS_A_SEED * len(lab.seeds)
    for seed in count(_FIRST_PROGRAM):
        rng = np.random.default_rng(seed)
        program, heads = random_program(rng)
        compiled = program.compile()
        model = disguises.roughened(disguises.rotated(compiled, rng), rng)
        inputs = random_inputs(rng, 2000)
        outputs = compiled.run_batch(inputs)
        if model.run_batch(inputs) != outputs or _share_without_attention(inputs, outputs) > 0.9:
            continue
        found = decompile(model, inputs, scored=rasp.indices >= 0, budget=60)
        yield _attempt("round trip", f"{heads} head(s)", f"program {seed}", found, found.agreement == 1)
        wanted -= 1
        if not wanted:
            return


def _share_without_attention(inputs: Sequence[Sequence[int]], outputs: Sequence[Sequence[object]]) -> float:
    """Of the answers, by the best guess from the token and the position."""
    answers = defaultdict(list)
    for tokens, row in zip(inputs, outputs, strict=True):
        for index, token in enumerate(tokens):
            answers[index, token].append(row[index])
    right = sum(max(map(given.count, set(given))) for given in answers.values())
    return right / sum(map(len, inputs))


def steered_models(lab: Lab) -> Iterator[Attempt]:
    """Those of the calibration."""
    for family in () if lab.small else FAMILIES:
        for algorithm in () if family.same_heads else family.algorithms:
            task = family.task(algorithm)
            if model := steered_model(lab, task, lab.seeds[0]):
                found = decompile(model, task)
                yield _attempt(
                    "steered", family.name, algorithm, found, has_the_heads_of(found, task, task.expr)
                )


def gpt2_checkpoints(lab: Lab) -> Iterator[Attempt]:
    for name in ["sort"] if lab.small else checkpoints.CHECKPOINTS:
        model = checkpoints.trained(name, lab.seeds[0], lab.folder / "runs", 20 if lab.small else None)
        inputs = checkpoints.inputs_of(name, 300 if lab.small else 6000, np.random.default_rng(1000))
        found = decompile(model, inputs, scored=checkpoints.SCORED)
        yield _attempt("GPT-2", name, f"seed {lab.seeds[0]}", found, found.explained)


def untrained_models(lab: Lab) -> Iterator[Attempt]:
    """Success is not to be explained."""
    for task, recipe in questions()[: 1 if lab.small else None]:
        model = lab.train(task, recipe.changed({"steps": 1, "rate": 1e-9}), lab.seeds[0]).model
        assert model
        found = decompile(model, task, budget=20)
        yield _attempt("untrained", task.name, f"seed {lab.seeds[0]}", found, not found.explained)


def open_questions(lab: Lab) -> Iterator[Attempt]:
    for task, recipe in () if lab.small else questions():
        for seed in lab.seeds[:2]:
            run = lab.train(task, recipe, seed)
            if run.model and (run.test_accuracy or 0) >= _ACCURATE:
                found = decompile(run.model, task)
                yield _attempt("open questions", task.name, f"seed {seed}", found, found.explained)


_PARTS: tuple[Callable[[Lab], Iterator[Attempt]], ...] = (
    catalogue_models,
    gpt2_checkpoints,
    open_questions,
    untrained_models,
    round_trips,
    steered_models,
)
_MEASURES = {
    "identity": "are explained by the shift (standard) or the prefix algorithm (small-embedding)",
    "catalogue": "accurate models are explained",
    "GPT-2": "checkpoints are explained",
    "open questions": "accurate models are explained",
    "untrained": "models are not explained",
    "round trip": "programs come back with every answer the same, on inputs new to the search",
    "steered": "models are explained, by the heads that they were steered to",
}


def _by_group(attempts: Sequence[Attempt]) -> dict[str, list[Attempt]]:
    by_group = defaultdict(list)
    for attempt in attempts:
        by_group[attempt.group].append(attempt)
    return by_group


def summary(attempts: Sequence[Attempt]) -> list[str]:
    return [
        f"{group}: {sum(each.success for each in own)} of {len(own)} {_MEASURES[group]}. "
        f"The slowest took {max(each.seconds for each in own):.0f} CPU seconds."
        for group, own in _by_group(attempts).items()
    ]


def run(lab: Lab) -> Findings:
    attempts = [attempt for part in _PARTS for attempt in part(lab)]
    by_group = _by_group(attempts)
    by_task = defaultdict(list)
    for attempt in attempts:
        by_task[attempt.group, attempt.task].append(attempt)

    rows = [[*key, len(own), *_totals(own)] for key, own in by_task.items()]
    columns = ["target", "task", "models", "successes", "explained", "lowest agreement", "most CPU seconds"]
    shares = [[float(np.mean([each.success for each in own]))] for own in by_group.values()]
    plot = Plot("Successes", "target", "share of models", [Series("decompile", list(by_group), shares)])
    return Findings(
        summary(attempts), [Table("By task", columns, rows), plot], {"attempts": list(map(asdict, attempts))}
    )


def _totals(attempts: Sequence[Attempt]) -> list[float]:
    successes = sum(each.success for each in attempts)
    explained = sum(each.explained for each in attempts)
    return [
        successes,
        explained,
        min(each.agreement for each in attempts),
        max(each.seconds for each in attempts),
    ]


STUDY = Study(
    title="Decompiling: how often is the program found?",
    source="rasp_anchor's own",
    run=run,
    on_benchmark=score_folder,
    seeds=5,
)
