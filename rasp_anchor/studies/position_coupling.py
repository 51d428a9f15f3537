"""Length generalisation with coupled position IDs, and what the learned adder's heads do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from statistics import median

import numpy as np

from rasp_anchor.analysis.causal.comparison import compare
from rasp_anchor.analysis.causal.patterns import pattern_of
from rasp_anchor.analysis.causal.records import Judgement
from rasp_anchor.model.model import Model
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibit
from rasp_anchor.studies.claims import verdict
from rasp_anchor.studies.plan import Plan, Scale, Setup, at_every_tenth, catalogue_task
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.recordings import record_examples
from rasp_anchor.tasks.scoring import score_model
from rasp_anchor.training.data import TrainingData, training_data, with_room_to_generalise
from rasp_anchor.training.run import Run

FITS = 0.95  # exact match at the longest training size; a median as high counts as generalising
ATTEMPTS = 3  # on a laptop, a run that does not fit starts again with twice the steps
SCHEMES = ("coupled", "random-start", "no-positions")
PAPER_RECIPE = Recipe(
    layers=1,
    heads=4,
    width=512,
    mlp_width=2048,
    activation="geglu",
    norm="rms",
    norm_first=True,
    steps=50_000,
    batch=1000,
    samples=1_000_000,
    rate=1e-4,
    warmup=500,
    cooldown=0.99,
    cosine=True,
    final_rate=1e-5,
    decay=0.0,
    beta2=0.999,
)
_BASELINES = {"random-start": {"coupled_positions": False}, "no-positions": {"learned_positions": False}}
_VALIDATION_PROMPTS = 200


@dataclass(frozen=True)
class Experiment:
    task: str
    unit: str
    train_size: int
    sizes: tuple[int, ...]  # tested, in rising order
    schemes: tuple[str, ...] = SCHEMES
    validation_size: int | None = None  # above those; the checkpoint with the lowest loss there is tested

    @property
    def title(self) -> str:
        return f"{self.task.capitalize()}, trained on 1-{self.train_size} {self.unit}"

    @property
    def load(self) -> Callable[[], PromptTask]:
        largest = self.validation_size or self.sizes[-1]
        return catalogue_task(self.task, train_size=self.train_size, test_size=largest)


# The heads are drawn for the last one. Baselines add only short numbers, where they have a chance to fit.
EXPERIMENTS = (
    Experiment("parity", "bits", 10, (5, 10, 12, 15, 20, 30, 40, 50)),
    Experiment("addition", "digits", 5, (3, 4, 5, 6, 7, 8, 9, 10)),
    Experiment("addition", "digits", 20, (10, 20, 30, 40, 50, 60), SCHEMES[:1]),
)
_PAPER_SIZES = (10, 20, 30, 50, 70, 100, 135, 195)
PAPER_EXPERIMENTS = (
    Experiment("parity", "bits", 20, (10, 20, 30, 50, 100)),
    Experiment("addition", "digits", 10, _PAPER_SIZES, SCHEMES[:1], validation_size=200),
    Experiment("addition", "digits", 20, _PAPER_SIZES, SCHEMES[:1], validation_size=200),
    Experiment("addition", "digits", 30, _PAPER_SIZES, validation_size=200),
)


@dataclass(frozen=True)
class Outcome:
    run: Run
    model: Model | None  # the one that is tested
    fits: bool
    exact: list[float]  # by size


def _experiments(scale: Scale) -> Sequence[Experiment]:
    if scale.small:
        return [Experiment("addition", "digits", 2, (2, 4), SCHEMES[:2], 5 if scale.paper else None)]
    return PAPER_EXPERIMENTS if scale.paper else EXPERIMENTS


def _recipe(scale: Scale, task: PromptTask, scheme: str) -> Recipe:
    if not scale.paper and not scale.small:
        return task.recipes[scheme]
    recipe = PAPER_RECIPE.changed(_BASELINES.get(scheme, {}))
    if scale.small:
        return replace(recipe, heads=2, width=16, mlp_width=16, steps=20, batch=8, samples=200)
    return recipe


def plan(scale: Scale) -> Plan:
    setups = {}
    for experiment in _experiments(scale):
        for scheme in experiment.schemes:
            recipe = _recipe(scale, experiment.load(), scheme)
            setup = Setup(experiment.load, recipe)
            if experiment.validation_size:
                setup = Setup(partial(_without_long_test, experiment, recipe), recipe, at_every_tenth(recipe))
            setups[experiment, scheme] = setup
    return setups


@cache
def _without_long_test(experiment: Experiment, recipe: Recipe) -> TrainingData:
    """Labelling one sum of 200 digits takes a second, so no worker is asked to label a thousand."""
    task = experiment.load()
    data = with_room_to_generalise(training_data(task), task, recipe)
    return replace(data, tests={"seen": data.tests["seen"]})


def _outcome(lab: Lab, experiment: Experiment, run: Run) -> Outcome:
    """Whether to train for longer depends on the training sizes alone."""
    task = experiment.load()
    for _ in range(ATTEMPTS - 1 if lab.scale == Scale() else 0):
        if not (run.model and run.scores["seen"].accuracy >= FITS):
            run = lab.train(task, replace(run.recipe, steps=2 * run.recipe.steps), run.seed)
    model = run.model
    if model is None:
        return Outcome(run, None, False, [0.0] * len(experiment.sizes))
    if experiment.validation_size:
        model = best_on_validation(list(run.checkpoints.values()), task, experiment.validation_size)
    tests = map(task_data(task).of_size, experiment.sizes)
    exact = [score_model(model, examples, "exact match").accuracy for examples in tests]
    return Outcome(run, model, exact[experiment.sizes.index(experiment.train_size)] >= FITS, exact)


def best_on_validation(checkpoints: Sequence[Model], task: PromptTask, size: int) -> Model:
    validation = task_data(task).draw_sizes(np.random.default_rng([0, 9]), _VALIDATION_PROMPTS, size, size)
    return min(checkpoints, key=lambda model: score_model(model, validation).loss)


def reach(experiment: Experiment, exact: Sequence[Sequence[float]]) -> int:
    """The largest tested size up to which the median seed passes `FITS`. `exact` is by seed and size."""
    reached = 0
    for size, seeds in zip(experiment.sizes, zip(*exact, strict=True), strict=True):
        if median(seeds) < FITS:
            break
        reached = size
    return reached


def claim(results: Mapping[Experiment, Mapping[str, Sequence[Sequence[float]]]]) -> str:
    """`results` hold each scheme's exact match, by seed and size. Only a baseline that fits is a control."""
    wins = []
    for experiment, by_scheme in results.items():
        coupled, *baselines = (reach(experiment, exact) for exact in by_scheme.values())
        if controls := [reached for reached in baselines if reached >= experiment.train_size]:
            wins.append(coupled > max(controls))
    statement = "coupled IDs carry a model further past its training sizes than other positions do"
    if not wins:
        return f"The paper finds that {statement}. That is not tested here, as no baseline fits its task."
    return verdict(all(wins), statement)


def _plot(experiment: Experiment, outcomes: dict[str, list[Outcome]]) -> Plot:
    series = []
    for scheme, seeds in outcomes.items():
        unfit = sum(not outcome.fits for outcome in seeds)
        label = scheme + f" ({unfit} of {len(seeds)} seeds do not fit the training sizes)" * bool(unfit)
        series.append(Series(label, experiment.sizes, list(zip(*(o.exact for o in seeds), strict=True))))
    return Plot(experiment.title, x=experiment.unit, y="exact match", series=series)


def _rows(experiment: Experiment, outcomes: dict[str, list[Outcome]]) -> list[list[object]]:
    seen = experiment.sizes.index(experiment.train_size)
    return [
        [
            f"{experiment.task}, {experiment.train_size} to {experiment.sizes[-1]}",
            scheme,
            seeds[0].run.recipe.layers,
            [outcome.model.info["step"] if outcome.model else None for outcome in seeds],
            f"{sum(outcome.fits for outcome in seeds)} of {len(seeds)}",
            [outcome.exact[seen] for outcome in seeds],
            [outcome.exact[-1] for outcome in seeds],
        ]
        for scheme, seeds in outcomes.items()
    ]


def _sentence(experiment: Experiment, outcomes: dict[str, list[Outcome]]) -> str:
    medians = [
        f"{scheme} {median(outcome.exact[-1] for outcome in seeds):.1%}"
        + " (does not fit the training sizes)" * (not any(outcome.fits for outcome in seeds))
        for scheme, seeds in outcomes.items()
    ]
    return f"{experiment.title}: median exact match at {experiment.sizes[-1]} is {', '.join(medians)}."


def _judged(experiment: Experiment, coupled: Sequence[Outcome]) -> list[Judgement]:
    """Just past the training size, so that a model which generalises badly is still looked into."""
    task = experiment.load()
    name = f"{experiment.task} to {experiment.train_size}"
    models = {f"{name}, seed {one.run.seed}": one.model for one in coupled if one.model}
    return compare(replace(task, test_size=task.train_size + 1), models).runs if models else []


def _head_table(runs: Sequence[Judgement]) -> Table:
    rows = [
        [
            run.name,
            run.label,
            run.grade and run.grade.logits,
            variable.name,
            variable.tried or "none",
            str(variable.change),
            str(variable.reading),
        ]
        for run in runs
        for variable in run.evidence[0].variables
        if variable.made_by == "attention"
    ]
    columns = ["model", "verdict", "logits", "compiled head", "learned heads", "interchange", "reading"]
    return Table("The learned heads against the compiled ones", columns, rows)


def _pictures(task: PromptTask, models: dict[str, Model], size: int) -> HeatMaps:
    """Mean attention while the response is written. Digits vary, so tokens are labelled by position ID."""
    transcripts = task_data(task).of_size(size)
    first = len(task.prompt_of_size(size).tokens) - 1
    assert transcripts.positions is not None
    ids = transcripts.positions[0, 0].tolist()
    maps = []
    for name, model in models.items():
        recording = record_examples(model, transcripts)
        for head in model.network.heads:
            mean = recording[pattern_of(head)][:, first:].mean(axis=0)
            maps.append(
                HeatMap(
                    f"{name}, {head}", mean, ids[first:], ids, "reader's ID", "IDs of a, +, b, = and the sum"
                )
            )
    return HeatMaps(f"Mean attention on sums of {size} digits", maps)


def run(lab: Lab) -> Findings:
    summary, plots, rows = [], [], []
    exact = {}
    judged: list[Judgement] = []
    for experiment in _experiments(lab.scale):
        outcomes = {
            scheme: [_outcome(lab, experiment, run) for run in lab.runs[experiment, scheme]]
            for scheme in experiment.schemes
        }
        exact[experiment] = {scheme: [one.exact for one in seeds] for scheme, seeds in outcomes.items()}
        summary.append(_sentence(experiment, outcomes))
        plots.append(_plot(experiment, outcomes))
        rows += _rows(experiment, outcomes)
        if runs := _judged(experiment, outcomes["coupled"]):
            summary.append(f"With coupled IDs, the verdicts are {', '.join(run.label for run in runs)}.")
            judged += runs
    columns = ["task and sizes", "positions", "layers", "steps", "fit", "at training size", "at test size"]
    results = Table("Exact match, by seed", columns, rows)
    summary.insert(0, claim(exact))

    task = experiment.load()
    learned = {f"Learned, seed {one.run.seed}": one.model for one in outcomes["coupled"] if one.model}
    shown = {"Compiled": task.compile(layout="readable")} | dict(list(learned.items())[:1])
    heads = [_head_table(judged)] if judged else []
    sections: list[Exhibit] = [*plots, results, *heads, _pictures(task, shown, 4)]
    return Findings(summary, sections, {"runs": list(map(asdict, judged))})


STUDY = Study(
    title="Position coupling",
    source="Cho et al. 2024, arXiv:2405.20671",
    plan=plan,
    run=run,
    paper=PaperScale(
        "Our blocks normalise only before each sublayer, where the paper's do so after it too. The initial "
        "weights, and the adder's recipe for parity and the baselines, are our choices.",
        seeds=8,
    ),
)
