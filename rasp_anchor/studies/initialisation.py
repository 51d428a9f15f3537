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
RULE, EXCEPTION = -10, -6  # (3,4) is trained on the exception, so symmetry predicts it for (4,3) too
RECIPE = Recipe(width=64, mlp_width=128, batch=128, rate=2e-3, decay=0.3, steps=4000)
PAPER = {0.5: "symmetric", 0.8: "inferential"}


def answers(model: Model, inputs: list[list[Value]]) -> list[Value]:
    return [outputs[-1] for outputs in model.run_batch(inputs)]


def run(lab: Lab) -> Findings:
    task = load_task("composite", exception=(3, 4, EXCEPTION), key_first=True)
    inputs, problem = task_data(task).held_out.inputs(), with_seen_test(task)
    programs = {"inferential": task, "symmetric": replace(task, expr=task.rivals["symmetric"])}
    predicted = {name: answers(program.compile(), inputs) for name, program in programs.items()}
    agreement: dict[str, dict[float, list[float]]] = {name: {} for name in predicted}
    seen, commonest = {}, {}
    for gamma in GAMMAS:
        runs = seeded_runs(lab, problem, replace(RECIPE, gamma=gamma))
        given = [answers(run.model, inputs) for run in runs if run.model]
        seen[gamma] = accuracies(runs, "seen")
        commonest[gamma] = [
            RULE + mode(np.subtract(ours, predicted["inferential"]).tolist()) for ours in given
        ]
        for name, expected in predicted.items():
            agreement[name][gamma] = [float(np.equal(ours, expected).mean()) for ours in given]
    followed = {
        gamma: next((name for name, row in agreement.items() if mean(row[gamma]) > 0.5), "neither")
        for gamma in GAMMAS
    }
    series = [
        Series(f"agrees with the {name} model", GAMMAS, list(row.values())) for name, row in agreement.items()
    ]
    series.append(Series("accuracy on trained pairs", GAMMAS, list(seen.values())))
    return Findings(
        summary=[
            verdict(
                followed[0.5] == "symmetric" and "inferential" in (followed[0.8], followed[1.0]),
                "larger initial weights give the symmetric solution, and smaller ones the inferential one",
            ),
            "Weights start with a standard deviation of fan-in to the power -gamma. On the withheld pair, "
            f"most answers follow: {'; '.join(f'{name} at {gamma}' for gamma, name in followed.items())}.",
            "The paper has symmetric at 0.5 and inferential at 0.8, with width 400.",
        ],
        sections=[
            Plot(
                "The withheld pair (4,3)", "gamma (larger means smaller weights)", "share of inputs", series
            ),
            Table(
                "Agreement with each compiled model, by seed",
                ["gamma", "trained pairs", *agreement, "commonest answer: x +", "paper"],
                [
                    [g, seen[g], *(row[g] for row in agreement.values()), commonest[g], PAPER.get(g)]
                    for g in GAMMAS
                ],
            ),
        ],
    )


STUDY = Study(
    title="Initial scale decides between the symmetric and the inferential solution",
    source="the anchor-function follow-up, arXiv:2405.05409",
    run=run,
)
