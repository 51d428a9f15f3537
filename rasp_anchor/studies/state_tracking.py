"""Which algorithm small transformers learn for products in S3, and whether pre-training steers them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import chain

import numpy as np

from rasp_anchor.analysis.causal.comparison import compare
from rasp_anchor.analysis.state_tracking.signatures import ACCURACY_GATE, Signature, signature
from rasp_anchor.analysis.state_tracking.states import States
from rasp_anchor.atomic import write_atomically
from rasp_anchor.files.catalogue import load_program, load_task
from rasp_anchor.language.values import Floats
from rasp_anchor.model.model import Model
from rasp_anchor.programs.permutations import is_odd
from rasp_anchor.report.drawings import Picture
from rasp_anchor.report.figures import saved
from rasp_anchor.report.signatures import grids_figure, traits_figure
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.examples import PAD, Examples
from rasp_anchor.tasks.recipe import Recipe, find_recipe
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.data import TrainingData, training_data

_ALGORITHMS = ("sequential", "parallel", "associative", "parity-associative")
_PRETRAINING_STEPS = 1000
_TOPICS, _CONCENTRATION = 4, 0.3
_TEST_INPUTS = 1000
_CHECKPOINTS = 10
_SMALL = {"steps": 20, "layers": 1, "optimizer": "adamw", "curriculum": False}  # one quick JIT for all runs


def parity_problem(products: TrainingData, _seed: int) -> TrainingData:
    """The same inputs, labelled with the parity of each running product: 123 if even, and 132 if odd."""
    spelled = np.array(
        [products.outputs.index("132" if is_odd(state) else "123") for state in products.outputs]
    )

    def draw(rng: np.random.Generator, count: int, done: float) -> Examples:
        batch = products.draw(rng, count, done)
        return replace(batch, labels=spelled[batch.labels])

    return replace(products, name="running parity", source=draw, tests={})


def topic_problem(products: TrainingData, seed: int) -> TrainingData:
    """The next token of documents that mix a few topics. Each seed has topics of its own."""
    words, length = products.vocabulary.tokens, products.tests["test"].tokens.shape[1]
    topics = np.random.default_rng(seed).dirichlet([_CONCENTRATION] * len(words), _TOPICS)

    def draw(rng: np.random.Generator, count: int, _done: float) -> Examples:
        chances = rng.dirichlet([_CONCENTRATION] * _TOPICS, count) @ topics
        tokens = rng.multinomial(1, chances[:, None], (count, length)).argmax(axis=2)
        next_tokens = np.pad(tokens[:, 1:], ((0, 0), (0, 1)), constant_values=PAD)
        return Examples(products.vocabulary, words, tokens, next_tokens)

    return replace(products, name="topic-model text", outputs=words, source=draw, tests={})


_STARTS: Mapping[str, Callable[[TrainingData, int], TrainingData] | None] = {
    "from scratch": None,
    "after parity": parity_problem,
    "after topics": topic_problem,
}


@dataclass(frozen=True, eq=False)
class _Learned:
    seed: int
    accuracy: tuple[Floats, Floats]  # of the state and of its parity, by position
    cutoffs: dict[int, tuple[int, int]]  # likewise, by training step
    signatures: dict[int, Signature]  # by length
    verdict: str  # that of `compare`, with the four algorithms as each other's rivals
    verdict_length: int  # the longest of those that the model masters
    distances: dict[str, float]  # of its signature there from each algorithm's, nearest first


def cutoff(accuracy: Floats) -> int:
    """The most tokens up to which every position passes the accuracy gate."""
    return int(np.cumprod(accuracy >= ACCURACY_GATE).sum())


def run(lab: Lab) -> Findings:
    lengths = (4,) if lab.small else (16, 8)  # that of training comes first
    task = load_task("s3-associative", length=lengths[0], max_len=2 * lengths[0])
    recipe = find_recipe(task, **(_SMALL if lab.small else {}))
    references = {length: _references(length) for length in lengths}
    groups: dict[str, list[_Learned]] = {start: [] for start in _STARTS}
    for seed in lab.seeds:
        for start, group in groups.items():
            if models := _train(lab, task, recipe, start, seed):
                group.append(_measure(task, seed, models, references))
    full = references[lengths[0]]
    return Findings(
        summary=[_sentence(start, group, lengths, len(lab.seeds)) for start, group in groups.items()],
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


def _train(lab: Lab, task: Task, recipe: Recipe, start: str, seed: int) -> dict[int, Model]:
    """Models by step, or none if training diverged."""
    pretrained = None
    if make := _STARTS[start]:
        first = replace(recipe, steps=min(recipe.steps, _PRETRAINING_STEPS), curriculum=False)
        if (pretrained := lab.train(make(training_data(task), seed), first, seed).model) is None:
            return {}
    steps = [recipe.steps * (number + 1) // _CHECKPOINTS for number in range(_CHECKPOINTS)]
    trained = lab.train(task, recipe, seed, start=pretrained, checkpoints=steps)
    return {} if trained.model is None else trained.checkpoints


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
    return _Learned(seed, (state, parity), cutoffs, found, verdict, length, distances)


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
    return [outcomes, *map(traits, references)]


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
        write_atomically(lab.folder / file, saved(picture.draw(), "png"))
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
    run=run,
)
