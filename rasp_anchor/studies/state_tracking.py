"""Which algorithm small transformers learn for products in S3, and whether pre-training steers them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import chain

import numpy as np

from rasp_anchor.analysis.causal.comparison import compare
from rasp_anchor.analysis.causal.records import Grade
from rasp_anchor.analysis.state_tracking.signatures import ACCURACY_GATE, Signature, signature
from rasp_anchor.analysis.state_tracking.states import States
from rasp_anchor.files.catalogue import load_program, load_task
from rasp_anchor.language.values import Floats
from rasp_anchor.model.model import Model
from rasp_anchor.programs.permutations import is_odd
from rasp_anchor.report.drawings import Picture
from rasp_anchor.report.figures import saved
from rasp_anchor.report.signatures import grids_figure, traits_figure
from rasp_anchor.studies.plan import Plan, Scale, Setup, at_every_tenth, catalogue_task
from rasp_anchor.studies.pretraining import parity_problem, topic_problem
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import Recipe, find_recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData, training_data

_ALGORITHMS = ("sequential", "parallel", "associative", "parity-associative")
_PRETRAINING_STEPS = 1000
_TEST_INPUTS = 1000
# One quick JIT for all runs.
_SMALL = {"steps": 20, "layers": 1, "optimizer": "adamw", "curriculum": False, "growth": 0}
_SMALL_PAPER = {"width": 24, "mlp_width": 16, "batch": 8, "samples": 200}
_SIGNIFICANCE = 0.05  # three seeds a side cannot go below it
# The shape of GPT-2, for 20 epochs on a million sequences.
PAPER_RECIPE = Recipe(
    layers=12,
    heads=12,
    width=768,
    mlp_width=3072,
    activation="gelu",
    norm_first=True,
    biases=True,
    embedding_scale=0.02,
    weight_scale=0.02,
    steps=20 * 1_000_000 // 256,
    batch=256,
    samples=1_000_000,
    rate=5e-5,
    warmup=0,
    cooldown=1.0,
    decay=0.0,
    beta2=0.999,
)
_PAPER_LENGTH = 100
_STARTS: Mapping[str, Callable[[TrainingData, int], TrainingData] | None] = {
    "from scratch": None,
    "after parity": parity_problem,
    "after topics": topic_problem,
}
_STEERS_TO = {"after parity": "parity-associative", "after topics": "associative"}  # in the paper


@dataclass(frozen=True, eq=False)
class _Learned:
    seed: int
    accuracy: tuple[Floats, Floats]  # of the state and of its parity, by position
    cutoffs: dict[int, tuple[int, int]]  # likewise, by training step
    signatures: dict[int, Signature]  # by length
    verdict: str  # that of `compare`, with the four algorithms as each other's rivals
    verdict_length: int  # the longest of those that the model masters
    grade: Grade | None  # of the algorithm that it follows, or else of the nearest
    reason: str  # for the verdict: which tests fail, and at which heads
    distances: dict[str, float]  # of its signature there from each algorithm's, nearest first

    @property
    def masters(self) -> bool:
        return self.signatures[self.verdict_length].accuracy >= ACCURACY_GATE

    @property
    def nearest(self) -> str:
        return next(iter(self.distances))


def cutoff(accuracy: Floats) -> int:
    """The most tokens up to which every position passes the accuracy gate."""
    return int(np.cumprod(accuracy >= ACCURACY_GATE).sum())


def _lengths(scale: Scale) -> tuple[int, ...]:
    """Those at which models are measured, longest first. On a laptop, that is the length of training."""
    if scale.small:
        return (4,)
    return (32, 16, 8) if scale.paper else (16, 8)


def _task(scale: Scale) -> Callable[[], Task]:
    """Only rotary positions let a model read inputs longer than those that it was trained on."""
    length = _PAPER_LENGTH if scale == Scale(paper=True) else _lengths(scale)[0]
    return catalogue_task("s3-associative", length=length, max_len=length if scale.paper else 2 * length)


def plan(scale: Scale) -> Plan:
    recipe = PAPER_RECIPE if scale.paper else find_recipe(_task(scale)())
    if scale.small:
        recipe = recipe.changed(_SMALL | _SMALL_PAPER if scale.paper else _SMALL)
    checkpoints = at_every_tenth(recipe)
    first_recipe = replace(recipe, steps=min(recipe.steps, _PRETRAINING_STEPS), curriculum=False, growth=0)

    def pretraining(start: str, seed: int) -> Setup:
        return Setup(partial(_pretraining_data, scale, start, seed), first_recipe)

    return {
        start: Setup(_task(scale), recipe, checkpoints, partial(pretraining, start) if problem else None)
        for start, problem in _STARTS.items()
    }


def _pretraining_data(scale: Scale, start: str, seed: int) -> TrainingData:
    problem = _STARTS[start]
    assert problem
    return problem(training_data(_task(scale)()), seed)


def run(lab: Lab) -> Findings:
    lengths = _lengths(lab.scale)
    task = _task(lab.scale)()
    references = {length: _references(length) for length in lengths}
    groups = {
        start: [_measure(task, run.seed, run.checkpoints, references) for run in runs if run.model]
        for start, runs in lab.runs.items()
    }
    nearest = {start: [one.nearest for one in group if one.masters] for start, group in groups.items()}
    full = references[lengths[0]]
    return Findings(
        summary=[
            *(_sentence(start, group, lengths, len(lab.seeds)) for start, group in groups.items()),
            *(steering_claim(start, nearest[start], nearest["from scratch"]) for start in _STEERS_TO),
        ],
        sections=[*_tables(references, groups), *_pictures(lab, full, groups), *_plots(groups, lengths[0])],
        data={
            "compiled": {name: [asdict(references[n][name]) for n in lengths] for name in _ALGORITHMS},
            "trained": {start: list(map(asdict, group)) for start, group in groups.items()},
        },
    )


def _references(length: int) -> dict[str, Signature]:
    programs = {name: load_program(f"s3-{name}", max_len=length) for name in _ALGORITHMS}
    return {
        name: signature(program.compile(), program, parity=is_odd, length=length)
        for name, program in programs.items()
    }


def _measure(
    task: Task, seed: int, models: Mapping[int, Model], references: Mapping[int, Mapping[str, Signature]]
) -> _Learned:
    def accuracy(model: Model, length: int) -> tuple[Floats, Floats]:
        states = States(model, task, is_odd)
        return states.accuracy(states.draw(np.random.default_rng(1), _TEST_INPUTS, length))

    final = models[max(models)]
    cutoffs = {}
    found = {length: signature(final, task, parity=is_odd, length=length) for length in references}
    length = max((n for n in found if found[n].accuracy >= ACCURACY_GATE), default=min(found))
    for step, model in sorted(models.items()):
        state, parity = accuracy(model, task.max_len if model is final else max(references))
        cutoffs[step] = cutoff(state), cutoff(parity)
    [judged] = compare(_task_at(length), final).runs
    verdict = (judged.hypothesis or judged.verdict).removeprefix("s3-")
    distances = found[length].classify(references[length]).distances
    return _Learned(
        seed, (state, parity), cutoffs, found, verdict, length, judged.grade, judged.reason, distances
    )


@cache
def _task_at(length: int) -> Task:
    return load_task("s3-associative", length=length, max_len=length)


def _sentence(start: str, group: Sequence[_Learned], lengths: Sequence[int], seeds: int) -> str:
    reached = [f"{sum(cutoff(one.accuracy[0]) >= n for one in group)} at length {n}" for n in sorted(lengths)]
    counts = Counter(one.verdict for one in group) + Counter(diverged=seeds - len(group))
    return (
        f"{start.capitalize()}, seeds of {seeds} that reach {ACCURACY_GATE:.0%}: {', '.join(reached)}. "
        f"Verdicts: {', '.join(f'{count} {name}' for name, count in counts.most_common())}."
    )


def steering_claim(start: str, steered: Sequence[str], from_scratch: Sequence[str]) -> str:
    """The sequences hold the algorithm whose signature is nearest to each model's."""
    from scipy.stats import fisher_exact

    target = _STEERS_TO[start]
    table = [[group.count(target), len(group) - group.count(target)] for group in (steered, from_scratch)]
    chance = fisher_exact(table, alternative="greater").pvalue
    finding = "That appears" if round(chance, 6) < _SIGNIFICANCE else "These seeds do not show that"
    return (
        f"The paper finds that training {start} steers a model to the {target} algorithm. {finding}: it has "
        f"the nearest signature in {table[0][0]} of {len(steered)} accurate models, against {table[1][0]} of "
        f"{len(from_scratch)} from scratch (p = {chance:.2f})."
    )


def _tables(
    references: Mapping[int, Mapping[str, Signature]], groups: Mapping[str, Sequence[_Learned]]
) -> list[Table]:
    def outcome(one: _Learned) -> list[object]:
        nearest, distance = next(iter(one.distances.items()))
        cutoffs = " / ".join(str(cutoff(kind)) for kind in one.accuracy)
        return [cutoffs, f"{one.verdict} at {one.verdict_length}", f"{nearest}, {distance:.2f}"]

    def traits(length: int) -> Table:
        models = {**references[length], **{name: one.signatures[length] for name, one in trained.items()}}
        rows = [
            [name, found.accuracy, found.stages, found.parity_lead, max(chain(*found.parity_heads))]
            for name, found in models.items()
        ]
        columns = ["model", "accuracy", "stages", "parity lead", "best parity head"]
        return Table(f"Compiled and trained models at length {length}", columns, rows)

    trained = {f"{start}, {one.seed}": one for start, group in groups.items() for one in group}
    outcomes = Table(
        "Cutoff lengths of the state / of its parity, and the verdict at a mastered length",
        ["start, seed", "cutoffs", "verdict", "nearest signature, distance"],
        [[name, *outcome(one)] for name, one in trained.items()],
    )
    grades = Table(
        "How much of each model the nearest program accounts for, and what is left",
        ["start, seed", "program", "answers", "logits", "what the tests show"],
        [
            [name, one.grade.hypothesis, one.grade.answers.value, one.grade.logits, one.reason]
            for name, one in trained.items()
            if one.grade
        ],
    )
    return [outcomes, grades, *map(traits, references)]


def _pictures(
    lab: Lab, references: Mapping[str, Signature], groups: Mapping[str, Sequence[_Learned]]
) -> list[Picture]:
    def labelled(seeds: Sequence[int]) -> dict[str, Signature]:
        signatures = {}
        for start, group in groups.items():
            for one in group:
                if one.seed in seeds:
                    found = one.signatures[length]
                    signatures[f"{start}, seed {one.seed}:\naccuracy {found.accuracy:.2f}"] = found
        return signatures

    length = next(iter(references.values())).length
    trained = {start: [one.signatures[length] for one in group] for start, group in groups.items()}
    compiled = {f"compiled:\n{name}": reference for name, reference in references.items()}
    pictures = {
        "traits.png": Picture(f"Traits at length {length}", partial(traits_figure, references, trained)),
        "signatures.png": Picture("Signatures", partial(grids_figure, compiled | labelled(lab.seeds[:1]))),
    }
    for file, picture in pictures.items():
        lab.pictures[file] = saved(picture.draw(), "png")
    others = labelled(lab.seeds[1:])
    later = [Picture("Signatures of the other seeds", partial(grids_figure, others))] if others else []
    return [*pictures.values(), *later]


def _plots(groups: Mapping[str, Sequence[_Learned]], trained: int) -> list[Plot]:
    by_length, by_step = [], []
    for start, group in groups.items():
        if not group:
            continue
        lengths, steps = list(range(1, len(group[0].accuracy[0]) + 1)), list(group[0].cutoffs)
        accuracies, cutoffs = [], []
        for kind, name in enumerate(("state", "parity")):
            accuracies.append(
                Series(name, lengths, np.array([one.accuracy[kind] for one in group]).T.tolist())
            )
            reached = [[min(one.cutoffs[step][kind], trained) for one in group] for step in steps]
            cutoffs.append(Series(name, steps, reached))
        title = start.capitalize()
        by_length.append(Plot(f"{title}: trained on length {trained}", "length", "accuracy", accuracies))
        by_step.append(Plot(f"{title}: during training", "step", "cutoff length", cutoffs))
    return by_length + by_step


STUDY = Study(
    title="State tracking: which algorithm is learned, and can pre-training steer it?",
    source="Li, Guo and Andreas 2025, arXiv:2503.02854",
    plan=plan,
    run=run,
    paper=PaperScale(
        "The network has GPT-2's shape and starts from random weights. The optimiser's settings, the length "
        "of pre-training and the lengths at which models are measured are our choices."
    ),
)
