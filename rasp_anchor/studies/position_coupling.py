"""Length generalisation with coupled position IDs, and what the learned adder's heads do."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median

from rasp_anchor.analysis.causal.comparison import compare
from rasp_anchor.analysis.causal.patterns import pattern_of
from rasp_anchor.analysis.causal.records import Comparison
from rasp_anchor.files.catalogue import load_program
from rasp_anchor.model.model import Model
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibit
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recordings import record_examples
from rasp_anchor.tasks.scoring import score_model
from rasp_anchor.training.trainer import Run

FITS = 0.95  # exact match at the longest training size
ATTEMPTS = 3  # a run that does not fit starts again with twice the steps
SCHEMES = ("coupled", "random-start", "no-positions")


@dataclass(frozen=True)
class Experiment:
    task: str
    unit: str
    train_size: int
    sizes: tuple[int, ...]  # tested; the last is the test size
    schemes: tuple[str, ...] = SCHEMES

    @property
    def title(self) -> str:
        return f"{self.task.capitalize()}, trained on 1-{self.train_size} {self.unit}"

    def load(self) -> PromptTask:
        task = load_program(self.task, train_size=self.train_size, test_size=self.sizes[-1])
        assert isinstance(task, PromptTask)
        return task


# The heads are compared in the last one. Baselines add only short numbers, where they have a chance to fit.
EXPERIMENTS = (
    Experiment("parity", "bits", 10, (5, 10, 12, 15, 20, 30, 40, 50)),
    Experiment("addition", "digits", 5, (3, 4, 5, 6, 7, 8, 9, 10)),
    Experiment("addition", "digits", 20, (10, 20, 25, 30, 35, 40), SCHEMES[:1]),
)
SMALL = (Experiment("addition", "digits", 2, (2, 4), SCHEMES[:2]),)


@dataclass(frozen=True)
class Outcome:
    run: Run
    fits: bool
    exact: list[float]  # by size


def _train(lab: Lab, experiment: Experiment, task: PromptTask, scheme: str, seed: int) -> Outcome:
    """Whether to train for longer depends on the training sizes alone."""
    recipe = task.recipes[scheme]
    if lab.small:
        recipe = replace(
            task.recipes[SCHEMES[0]], steps=20, samples=200, coupled_positions=scheme == SCHEMES[0]
        )
    for attempt in range(ATTEMPTS):
        run = lab.train(task, replace(recipe, steps=recipe.steps * 2**attempt), seed)
        if fits := run.model is not None and run.scores["seen"].accuracy >= FITS:
            break
    return Outcome(run, fits, _exact(run.model, task, experiment.sizes))


def _exact(model: Model | None, task: PromptTask, sizes: Sequence[int]) -> list[float]:
    tests = map(task_data(task).of_size, sizes)
    return [score_model(model, examples, "exact match").accuracy if model else 0.0 for examples in tests]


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
            [outcome.run.recipe.steps for outcome in seeds],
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


def _head_table(comparison: Comparison) -> Table:
    rows = [
        [
            run.name,
            run.label,
            variable.name,
            variable.tried or "none",
            str(variable.change),
            str(variable.reading),
        ]
        for run in comparison.runs
        for variable in run.evidence[0].variables
        if variable.made_by == "attention"
    ]
    columns = ["model", "verdict", "compiled head", "learned heads", "interchange", "reading"]
    return Table("The learned adders' heads against the compiled ones", columns, rows)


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
    for experiment in SMALL if lab.small else EXPERIMENTS:
        task = experiment.load()
        outcomes = {
            scheme: [_train(lab, experiment, task, scheme, seed) for seed in lab.seeds]
            for scheme in experiment.schemes
        }
        summary.append(_sentence(experiment, outcomes))
        plots.append(_plot(experiment, outcomes))
        rows += _rows(experiment, outcomes)
    columns = ["task and sizes", "positions", "layers", "steps", "fit", "at training size", "at test size"]
    results = Table("Exact match, by seed", columns, rows)

    runs = [outcome.run for outcome in outcomes["coupled"]]
    learned = {f"Learned, seed {run.seed}": run.model for run in runs if run.model}
    shown = {"Compiled": task.compile(layout="readable")} | dict(list(learned.items())[:1])
    sections: list[Exhibit] = [*plots, results, _pictures(task, shown, 4)]
    heads = {}
    if learned:
        # Judged just past the training size, so that an adder which generalises badly is still looked into.
        comparison = compare(replace(task, test_size=task.train_size + 1), learned)
        summary.append(
            f"Against the compiled adder, the verdicts are {', '.join(r.label for r in comparison.runs)}."
        )
        sections.insert(-1, _head_table(comparison))
        heads = {run.seed: list(map(asdict, run.evidence[0].variables)) for run in comparison.runs}
    return Findings(summary, sections, {"heads": heads})


STUDY = Study(title="Position coupling", source="Cho et al. 2024, arXiv:2405.20671", run=run)
