"""How often the judge is right: verdicts on models whose algorithm is known."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import get_args

import numpy as np

from rasp_anchor.analysis.causal.comparison import compare
from rasp_anchor.analysis.causal.records import Verdict
from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.model.model import Model
from rasp_anchor.studies.calibration import circuits, disguises
from rasp_anchor.studies.calibration.families import FAMILIES, Family
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.task import Task

TRUE = "its own program"
EQUIVALENT = "an equivalent program"
LISTED = "a wrong program, with its own as a rival"
UNLISTED = "a wrong program alone"
WRONG_MLPS = "a program with its heads but other MLPs, alone"
UNTRAINED = "any program, if the model is untrained"
_MEETINGS = (TRUE, EQUIVALENT, LISTED, UNLISTED, WRONG_MLPS, UNTRAINED)
_ON_OFFER = (TRUE, EQUIVALENT, LISTED)

STEERED = "steered"
# Chosen on seed 100, by steering's own check.
_STEERING = Recipe(
    heads=3,
    width=48,
    mlp_width=96,
    norm_first=True,
    embedding_scale=0.3,
    optimizer="muon",
    rate=5e-3,
    decay=0.1,
    steps=2000,
)
_FURTHER_STEERED = 1  # seed, beyond the study's own
_SMALL_FAMILY = "repeat"


@dataclass(frozen=True)
class Meeting:
    """One model against one program."""

    family: str
    algorithm: str  # the model's
    model: str  # how it was made
    against: str  # one of `_MEETINGS`
    verdict: Verdict
    named: str | None  # the program that the verdict says it follows

    @property
    def kind(self) -> str:
        return self.model.partition(",")[0]

    @property
    def is_trained(self) -> bool:
        return self.kind == STEERED

    @property
    def is_recognised(self) -> bool:
        return self.named == self.algorithm


def steered_model(lab: Lab, task: Task, seed: int) -> Model | None:
    """A dense network trained to run the task's program, or None if it is not shown to."""
    with warnings.catch_warnings(action="ignore", category=RaspAnchorWarning):
        run = lab.train(task, _STEERING, seed, follow=task.expr)
    is_accurate = (run.test_accuracy or 0) >= 0.99
    return run.model if run.model and run.model.info["follows"]["holds"] and is_accurate else None


def known_models(lab: Lab, family: Family, algorithm: str) -> tuple[dict[str, Model], int]:
    """Models that run this algorithm, and how many more were made but turned out not to."""
    task = family.task(algorithm)
    readable, compact = task.compile(layout="readable"), task.compile(layout="compact")
    models = {"readable": readable, "compact": compact}
    for other in family.algorithms.keys() - {algorithm}:
        models[f"decoy heads, of {other}"] = disguises.with_decoys(readable, family.task(other).compile())
    for seed in lab.seeds:
        rng = np.random.default_rng(seed)
        models[f"rotated, seed {seed}"] = disguises.rotated(readable, rng)
        models[f"idle heads, seed {seed}"] = disguises.with_idle_heads(readable, rng)
        models[f"duplicated heads, seed {seed}"] = disguises.with_duplicated_heads(readable, rng)

    # A disguise may change the answers, as float32 rounds otherwise. That is seen without the judge.
    inputs = np.asarray(task.sampler(np.random.default_rng(0), 500))
    answers = readable.run_batch(inputs)
    if task.every_position:
        sound = {name: model for name, model in models.items() if model.run_batch(inputs) == answers}
    else:
        last = [row[-1] for row in answers]
        sound = {
            n: model for n, model in models.items() if [row[-1] for row in model.run_batch(inputs)] == last
        }
    dropped = len(models) - len(sound)

    if not lab.small and not family.same_heads:  # steering says nothing of MLPs
        for seed in range(len(lab.seeds) + _FURTHER_STEERED):
            if steered := steered_model(lab, task, seed):
                sound[f"{STEERED}, seed {seed}"] = steered
            else:
                dropped += 1
    return sound, dropped


def meetings(
    family: Family, algorithm: str, models: dict[str, Model], seeds: Sequence[int]
) -> Iterator[Meeting]:
    wrong = tuple(name for name in family.algorithms if name != algorithm)
    tasks: list[tuple[str, Task]] = [
        (TRUE, family.task(algorithm, rivals=wrong)),
        (EQUIVALENT, family.task(algorithm, relabelled=True)),
    ]
    for name in wrong:
        tasks.append((LISTED, family.task(name, rivals=(algorithm,))))
        tasks.append((WRONG_MLPS if family.same_heads else UNLISTED, family.task(name)))
    rngs = {f"untrained, seed {seed}": np.random.default_rng(seed) for seed in seeds}
    random = {name: disguises.untrained(models["readable"], rng) for name, rng in rngs.items()}
    for against, task in tasks:
        for run in compare(task, models | random).runs:
            row = UNTRAINED if run.name in random else against
            yield Meeting(family.name, algorithm, run.name, row, run.verdict, run.hypothesis)


def summary(results: Sequence[Meeting], dropped: int) -> list[str]:
    sentences = [f"{dropped} models were left out, as rotation changed their answers or steering failed."]
    for name, own in _by_origin(results).items():
        true = [meeting for meeting in own if meeting.against in _ON_OFFER]
        wrong = [meeting for meeting in own if meeting.against not in (TRUE, EQUIVALENT)]
        recognised = sum(meeting.is_recognised for meeting in true)
        matches = sum(meeting.verdict == "match" for meeting in wrong)
        wrong_heads = sum(meeting.verdict == "diffuse" and meeting.against != WRONG_MLPS for meeting in wrong)
        models = {(meeting.family, meeting.algorithm, meeting.model) for meeting in own}
        sentences.append(
            f"{name}: {len(models)} models of {len({meeting.family for meeting in own})} tasks. Where the "
            f"model's algorithm was on offer, it was named in {recognised} of {len(true)} verdicts "
            f"({recognised / len(true):.1%}). Against a wrong program, {matches} of {len(wrong)} verdicts "
            f"were match. {wrong_heads} were diffuse although the program's heads were wrong."
        )
    return sentences


def _by_origin(results: Sequence[Meeting]) -> dict[str, list[Meeting]]:
    """Compiled models are far cleaner than trained ones, so the two are never added up."""
    groups = {
        "Trained": [meeting for meeting in results if meeting.is_trained],
        "Compiled and untrained": [meeting for meeting in results if not meeting.is_trained],
    }
    return {name: own for name, own in groups.items() if own}


def _confusion(title: str, results: Sequence[Meeting]) -> Table:
    verdicts = get_args(Verdict)
    counts = Counter((meeting.against, meeting.verdict) for meeting in results)
    rows = [[against, *(counts[against, verdict] for verdict in verdicts)] for against in _MEETINGS]
    return Table(title, ["the model meets", *verdicts], [row for row in rows if any(row[1:])])


def run(lab: Lab) -> Findings:
    results: list[Meeting] = []
    recoveries = []
    dropped = 0
    for family in FAMILIES:
        for algorithm in family.algorithms if not lab.small or family.name == _SMALL_FAMILY else ():
            models, unsound = known_models(lab, family, algorithm)
            dropped += unsound
            results += meetings(family, algorithm, models, lab.seeds)
            task = family.task(algorithm)
            recoveries.append(circuits.of_compiled(models["readable"], task))
            recoveries += [
                circuits.of_steered(models[name], task) for name in models if name.startswith(STEERED)
            ]

    on_offer = [meeting for meeting in results if meeting.against in _ON_OFFER]
    kinds = list(dict.fromkeys(meeting.kind for meeting in on_offer))
    shares = [[float(np.mean([m.is_recognised for m in on_offer if m.kind == kind]))] for kind in kinds]
    mistakes = [meeting for meeting in on_offer if not meeting.is_recognised]
    mistakes += [meeting for meeting in results if meeting.against == UNLISTED and meeting.named]
    sections: list[Plot | Table] = [
        *(_confusion(f"{name} models", own) for name, own in _by_origin(results).items()),
        circuits.table(recoveries),
        Plot(
            "Its algorithm is named", "kind of model", "share of verdicts", [Series("judge", kinds, shares)]
        ),
    ]
    if mistakes:
        columns = ["task", "algorithm", "model", "meets", "verdict", "follows"]
        sections.append(Table("Every mistake", columns, [list(asdict(m).values()) for m in mistakes]))
    return Findings(summary(results, dropped), sections, {"meetings": list(map(asdict, results))})


STUDY = Study(title="Calibration: how often is the judge right?", source="rasp_anchor's own", run=run)
