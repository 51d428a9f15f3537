"""The initial scale decides how a withheld pair is answered. Both answers come from compiled programs."""

from dataclasses import replace
from statistics import mode

import numpy as np

from rasp_anchor.files.catalogue import load_task
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model
from rasp_anchor.studies.anchors import accuracies, mean, seeded_runs, verdict, with_seen_test
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.recipe import Recipe

GAMMAS = (0.5, 0.8, 1.0)
RULE = -10  # the sum of the offsets of 3 and 4
EXCEPTION = -6  # (3,4) is trained on this, so symmetry predicts it for (4,3) too
RECIPE = Recipe(width=64, mlp_width=128, batch=128, rate=2e-3, decay=0.3, steps=4000)
PAPER = {0.5: "symmetric", 0.8: "inferential"}


def answers(model: Model, inputs: list[list[Value]]) -> list[Value]:
    return [outputs[-1] for outputs in model.run_batch(inputs)]


def commonest_offset(given: list[Value], by_rule: list[Value]) -> Value:
    """What a model most often adds to the key."""
    return RULE + mode(np.subtract(given, by_rule).tolist())


def run(lab: Lab) -> Findings:
    task = load_task("composite", exception=(3, 4, EXCEPTION), key_first=True)
    inputs = task_data(task).held_out.inputs()
    data = with_seen_test(task)
    programs = {"inferential": task, "symmetric": replace(task, expr=task.rivals["symmetric"])}
    predicted = {name: answers(program.compile(), inputs) for name, program in programs.items()}

    agreement: dict[str, dict[float, list[float]]] = {name: {} for name in predicted}
    seen = {}
    commonest = {}
    followed = dict.fromkeys(GAMMAS, "neither")
    for gamma in GAMMAS:
        runs = seeded_runs(lab, data, replace(RECIPE, gamma=gamma))
        by_seed = [answers(run.model, inputs) for run in runs if run.model]
        seen[gamma] = accuracies(runs, "seen")
        commonest[gamma] = [commonest_offset(given, predicted["inferential"]) for given in by_seed]
        for name, expected in predicted.items():
            agreement[name][gamma] = [float(np.equal(given, expected).mean()) for given in by_seed]
            if mean(agreement[name][gamma]) > 0.5:
                followed[gamma] = name

    as_in_paper = followed[0.5] == "symmetric" and "inferential" in (followed[0.8], followed[1.0])
    listing = "; ".join(f"{name} at {gamma}" for gamma, name in followed.items())
    rows = []
    for gamma in GAMMAS:
        agreements = [row[gamma] for row in agreement.values()]
        rows.append([gamma, seen[gamma], *agreements, commonest[gamma], PAPER.get(gamma)])
    series = [
        Series(f"agrees with the {name} model", GAMMAS, list(row.values())) for name, row in agreement.items()
    ]
    series.append(Series("accuracy on trained pairs", GAMMAS, list(seen.values())))
    return Findings(
        summary=[
            verdict(
                as_in_paper,
                "larger initial weights give the symmetric solution, and smaller ones the inferential one",
            ),
            "Weights start with a standard deviation of fan-in to the power -gamma. On the withheld pair, "
            f"most answers follow: {listing}.",
            "The paper has symmetric at 0.5 and inferential at 0.8, with width 400.",
        ],
        sections=[
            Plot(
                "The withheld pair (4,3)", "gamma (larger means smaller weights)", "share of inputs", series
            ),
            Table(
                "Agreement with each compiled model, by seed",
                ["gamma", "trained pairs", *agreement, "commonest answer: x +", "paper"],
                rows,
            ),
        ],
    )


STUDY = Study(
    title="Initial scale decides between the symmetric and the inferential solution",
    source="the anchor-function follow-up, arXiv:2405.05409",
    run=run,
)
