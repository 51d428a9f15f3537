"""The initial scale decides how a withheld pair is answered. Both answers come from compiled programs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model
from rasp_anchor.studies.anchors import accuracies, setup, with_seen_test
from rasp_anchor.studies.claims import verdict
from rasp_anchor.studies.plan import Plan, Scale, catalogue_task
from rasp_anchor.studies.solutions_inside import differences, inside_table, look_inside
from rasp_anchor.studies.study import Findings, Lab, PaperScale, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.recipe import Recipe

GAMMAS = (0.2, 0.5, 0.8)
EXCEPTION = (3, 4, -6)  # the offsets of 3 and 4 add up to -10; symmetry predicts -6 for (4,3) too
KEYS = (20, 51)
# Networks of this size with two layers, or trained by AdamW, did not reach the inferential solution.
RECIPE = Recipe(
    layers=3,
    width=48,
    mlp_width=96,
    bos=False,
    optimizer="muon",
    steps=6000,
    rate=2e-3,
    warmup=500,
    cooldown=0.7,
    decay=0.1,
)
PAPER = {0.5: "symmetric", 0.8: "inferential"}
_PAPER_EPOCH = 900_000 // 2048  # steps
PAPER_RECIPE = Recipe(
    width=400,
    head_width=200,
    mlp_width=1200,
    bos=False,
    samples=900_000,
    batch=2048,
    steps=210 * _PAPER_EPOCH,
    first_rate=1e-5,
    warmup=10 * _PAPER_EPOCH,
    rate=2.5e-4,
    cooldown=200 / 210,
    cosine=True,
    final_rate=1e-5,
    beta2=0.999,
)
_LEARNED = 0.95  # accuracy on the trained pairs


@dataclass(frozen=True)
class Agreement:
    """For each seed, the share of withheld inputs answered as each solution does, and its accuracy."""

    inferential: Sequence[float]
    symmetric: Sequence[float]
    seen: Sequence[float]

    @property
    def solutions(self) -> list[str]:
        """A seed has a solution if it learns the trained pairs and gives most of that solution's answers."""
        found = []
        for inferential, symmetric, seen in zip(self.inferential, self.symmetric, self.seen, strict=True):
            leader = "inferential" if inferential > symmetric else "symmetric"
            found.append(leader if seen >= _LEARNED and max(inferential, symmetric) > 0.5 else "neither")
        return found

    def most_are(self, solution: str) -> bool:
        return self.solutions.count(solution) > len(self.seen) / 2


def _parameters(scale: Scale) -> dict[str, Any]:
    return {"exception": EXCEPTION, "key_first": True, **({} if scale.paper else {"keys": KEYS})}


def plan(scale: Scale) -> Plan:
    data = with_seen_test("composite", **_parameters(scale))
    recipe, gammas = (PAPER_RECIPE, tuple(PAPER)) if scale.paper else (RECIPE, GAMMAS)
    return {gamma: setup(scale, data, replace(recipe, gamma=gamma)) for gamma in gammas}


def summary(by_gamma: Mapping[float, Agreement]) -> list[str]:
    """The gammas rise, and so the weights shrink."""
    switches = any(
        larger.most_are("symmetric") and smaller.most_are("inferential")
        for larger, smaller in combinations(by_gamma.values(), 2)
    )
    as_published = all(gamma in by_gamma and by_gamma[gamma].most_are(name) for gamma, name in PAPER.items())
    claim = "larger initial weights give the symmetric solution, and smaller ones the inferential one"
    counts = [
        f"at {gamma}, {found.solutions.count('symmetric')} are symmetric and "
        f"{found.solutions.count('inferential')} inferential"
        for gamma, found in by_gamma.items()
    ]
    seeds = len(next(iter(by_gamma.values())).seen)
    return [
        verdict(switches, claim),
        f"Weights start with a standard deviation of fan-in to the power -gamma. Of {seeds} seeds, "
        f"{'; '.join(counts)}.",
        "The paper has symmetric at 0.5 and inferential at 0.8, with width 400. "
        f"These seeds {'do' if as_published else 'do not'} switch between those two values.",
    ]


def answers(model: Model, inputs: list[list[Value]]) -> list[Value]:
    return [outputs[-1] for outputs in model.run_batch(inputs)]


def run(lab: Lab) -> Findings:
    task = catalogue_task("composite", **_parameters(lab.scale))()
    inputs = task_data(task).held_out.inputs()
    programs = {"inferential": task, "symmetric": replace(task, expr=task.rivals["symmetric"])}
    predicted = {name: answers(program.compile(), inputs) for name, program in programs.items()}

    by_gamma = {}
    for gamma, runs in lab.runs.items():
        shares: dict[str, list[float]] = {name: [] for name in predicted}
        for trained in runs:
            given = answers(trained.model, inputs) if trained.model else None
            for name, expected in predicted.items():
                shares[name].append(float(np.equal(given, expected).mean()) if given else 0.0)
        by_gamma[gamma] = Agreement(shares["inferential"], shares["symmetric"], accuracies(runs, "seen"))

    models = {}
    solutions = {}
    for gamma, runs in lab.runs.items():
        for trained, solution in zip(runs, by_gamma[gamma].solutions, strict=True):
            if trained.model:
                name = f"gamma {gamma}, seed {trained.seed}"
                models[name] = trained.model
                solutions[name] = solution
    inside = look_inside(models, solutions, _parameters(lab.scale))

    gammas = list(by_gamma)
    series = [
        Series("agrees with the inferential model", gammas, [one.inferential for one in by_gamma.values()]),
        Series("agrees with the symmetric model", gammas, [one.symmetric for one in by_gamma.values()]),
        Series("accuracy on trained pairs", gammas, [one.seen for one in by_gamma.values()]),
    ]
    rows = [
        [gamma, one.seen, one.inferential, one.symmetric, PAPER.get(gamma)] for gamma, one in by_gamma.items()
    ]
    return Findings(
        summary=[*summary(by_gamma), *differences(list(inside.values()))],
        sections=[
            Plot(
                "The withheld pair (4,3)", "gamma (larger means smaller weights)", "share of inputs", series
            ),
            Table(
                "Agreement with each compiled model, by seed",
                ["gamma", "trained pairs", "inferential", "symmetric", "paper"],
                rows,
            ),
            inside_table(inside),
        ],
        data={"inside": {name: asdict(one) for name, one in inside.items()}},
    )


STUDY = Study(
    title="Initial scale decides between the symmetric and the inferential solution",
    source="the anchor-function follow-up, arXiv:2405.05409",
    plan=plan,
    run=run,
    paper=PaperScale("Only the pair is held out; the paper holds out some places of each key too.", seeds=5),
    seeds=5,
)
