"""A map of which algorithm the identity task ends in, over a grid of recipes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from rasp_anchor.analysis.run_verdicts import RunToJudge, RunVerdict, judge_runs
from rasp_anchor.report.drawings import Picture
from rasp_anchor.report.figures import saved
from rasp_anchor.report.phase_map import Panel, phase_figure
from rasp_anchor.studies.plan import Plan, Scale, Setup, catalogue_task
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table
from rasp_anchor.tasks.recipe import Recipe

IDENTITY = catalogue_task("identity")
EMBEDDING_SCALES = (0.03, 0.1, 0.3, 1.0, 3.0)
DECAYS = (0.0, 0.03, 0.1, 0.3, 1.0)
RATES = (0.01, 0.003)  # the default, and that of the recipe `small-embedding`
DEPTHS = (2, 3, 4)
HEADS = (1, 2, 4)
ALGORITHMS = ("shift", "prefix", "pointer")
OUTCOMES = (*ALGORITHMS, "mixed", "inconclusive", "unexplained", "not learned")
_SHUFFLES = 2000
_SIGNIFICANCE = 0.01


class Cell(NamedTuple):
    """The settings that differ from `Recipe()`. The defaults are the middle of the map."""

    embedding_scale: float = EMBEDDING_SCALES[2]
    decay: float = DECAYS[2]
    rate: float = RATES[0]
    layers: int = DEPTHS[0]
    heads: int = HEADS[0]


Outcomes = Mapping[Cell, Sequence[str]]  # each seed's
_WORDS = {
    "embedding_scale": "embedding scale",
    "decay": "weight decay",
    "rate": "learning rate",
    "layers": "layers",
    "heads": "heads",
}


def plan(scale: Scale) -> Plan:
    cells = [Cell(*settings) for settings in product(EMBEDDING_SCALES, DECAYS, RATES)]
    cells += [Cell(layers=layers, heads=heads) for layers, heads in product(DEPTHS, HEADS)]
    recipe = Recipe()
    if scale.small:
        cells = [Cell(), Cell(embedding_scale=1.0), Cell(rate=RATES[1])]
        recipe = Recipe(steps=2)
    return {cell: Setup(IDENTITY, replace(recipe, **cell._asdict())) for cell in cells}


def outcome(found: RunVerdict) -> str:
    """The task's own program is the shift. A model that holds two programs' variables counts as neither."""
    if found.verdict == "not-learned":
        return "not learned"
    if found.mixed:
        return "mixed"
    if found.verdict in ("match", "diffuse"):
        return "shift"
    return str(found.hypothesis if found.verdict == "rival" else found.verdict)


def run(lab: Lab) -> Findings:
    outcomes = _judged(lab)
    on_map, on_slice = _parts(outcomes)
    panels = []
    for rate in RATES:
        at_rate = {cell: seeds for cell, seeds in on_map.items() if cell.rate == rate}
        panels.append(_panel(f"Rate {rate}\n2 layers, 1 head", at_rate, "embedding_scale", "decay"))
    middle = Cell()
    title = f"Rate {middle.rate}\nscale {middle.embedding_scale}, decay {middle.decay}"
    panels.append(_panel(title, on_slice, "heads", "layers"))
    picture = Picture("Which algorithm the identity task ends in", partial(phase_figure, panels, OUTCOMES))
    lab.pictures["map.png"] = saved(picture.draw(), "png")
    return Findings(
        summary=summary(outcomes),
        sections=[
            picture,
            _shares(on_map, "embedding_scale"),
            _shares(on_map, "decay"),
            _table(outcomes),
        ],
        data={"cells": [{**cell._asdict(), "outcomes": seeds} for cell, seeds in outcomes.items()]},
    )


def _judged(lab: Lab) -> dict[Cell, list[str]]:
    to_judge = {}
    for cell, runs in lab.runs.items():
        for trained in runs:
            name = "-".join(map(str, [*cell, trained.seed]))
            file = lab.folder / "verdicts" / f"{name}.json"
            if trained.model:
                to_judge[cell, trained.seed] = RunToJudge(
                    name, IDENTITY, "identity", None, trained.model, file
                )
    verdicts = judge_runs(list(to_judge.values()), lab.workers, progress="verdicts")
    found = dict(zip(to_judge, map(outcome, verdicts), strict=True))
    return {cell: [found.get((cell, seed), "not learned") for seed in lab.seeds] for cell in lab.runs}


def _parts(outcomes: Outcomes) -> tuple[Outcomes, Outcomes]:
    """The map over scale, decay and rate, and the slice over depth and heads. The middle cell is in both."""
    on_map = {}
    on_slice = {}
    for cell, seeds in outcomes.items():
        if cell == Cell(cell.embedding_scale, cell.decay, cell.rate):
            on_map[cell] = seeds
        if cell == Cell(layers=cell.layers, heads=cell.heads):
            on_slice[cell] = seeds
    return on_map, on_slice


def summary(outcomes: Outcomes) -> list[str]:
    on_map, on_slice = _parts(outcomes)
    leaders = Counter(_majority(seeds) for seeds in on_map.values())
    leading = [name for name in ALGORITHMS if leaders[name]]
    if len(leading) > 1:
        claim = f"The recipe decides the algorithm: {' and '.join(leading)} each have cells of their own."
    else:
        claim = (
            "This map does not show that the recipe decides the algorithm: no two have cells of their own."
        )
    cells = ", ".join(f"{name} in {leaders[name]}" for name in OUTCOMES if leaders[name]) or "alike in none"
    return [
        claim,
        f"Over scale, decay and rate, {_tally(on_map)}. Of the {len(on_map)} cells, most seeds are {cells}.",
        _dependence(on_map, "embedding_scale"),
        _dependence(on_map, "decay"),
        _dependence(on_map, "rate"),
        f"Over depth and heads, {_tally(on_slice)}.",
        _dependence(on_slice, "layers"),
        _dependence(on_slice, "heads"),
    ]


def _majority(seeds: Sequence[str]) -> str | None:
    name, count = Counter(seeds).most_common(1)[0]
    return name if count > len(seeds) / 2 else None


def _tally(outcomes: Outcomes) -> str:
    every = [name for seeds in outcomes.values() for name in seeds]
    return f"{len(every)} models are {_counted(every)}"


def _counted(found: Sequence[str]) -> str:
    return ", ".join(f"{found.count(name)} {name}" for name in OUTCOMES if name in found)


def _dependence(outcomes: Outcomes, setting: str) -> str:
    chance = p_value(outcomes, setting)
    finding = "depends on" if chance < _SIGNIFICANCE else "is not shown to depend on"
    return (
        f"Among models that learn the task, the outcome {finding} the {_WORDS[setting]} (p = {chance:.2g})."
    )


def p_value(outcomes: Outcomes, setting: str) -> float:
    """A permutation test of whether one setting bears on the outcomes of the models that learn the task.

    Its values are shuffled only among runs that share a seed and all other settings.
    """
    values = sorted({getattr(cell, setting) for cell in outcomes})
    blocks = defaultdict(list)
    for cell, seeds in outcomes.items():
        others = cell._replace(**{setting: 0})
        for seed, name in enumerate(seeds):
            if name != "not learned":
                blocks[others, seed].append((values.index(getattr(cell, setting)), OUTCOMES.index(name)))

    rng = np.random.default_rng(0)
    # Table 0 is that of the runs as they are, and the rest are shuffled.
    tables = np.zeros((1 + _SHUFFLES, len(values), len(OUTCOMES)))
    for block in blocks.values():
        places, found = np.array(block).T
        shuffled = rng.permuted(np.tile(found, (_SHUFFLES, 1)), axis=1)
        tables[np.arange(len(tables))[:, None], places, np.vstack([found, shuffled])] += 1
    observed = tables[0]
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / max(observed.sum(), 1)
    chi_squares = ((tables - expected) ** 2 / np.maximum(expected, 1e-9)).sum(axis=(1, 2))
    return float(np.mean(chi_squares >= chi_squares[0] - 1e-9))


def _table(outcomes: Outcomes) -> Table:
    rows = []
    for cell, seeds in outcomes.items():
        settings = [f"{value:g}" for value in cell]
        rows.append([*settings, _counted(seeds)])
    return Table("Seeds by outcome", ["scale", "decay", "rate", "layers", "heads", "outcomes"], rows)


def _panel(title: str, outcomes: Outcomes, across: str, up: str) -> Panel:
    cells = {(getattr(cell, across), getattr(cell, up)): seeds for cell, seeds in outcomes.items()}
    return Panel(title, _WORDS[across], _WORDS[up], cells)


def _shares(outcomes: Outcomes, setting: str) -> Plot:
    """Each outcome's share against one setting, with the others pooled."""
    pooled: dict[float, list[str]] = defaultdict(list)
    for cell, seeds in sorted(outcomes.items()):
        pooled[getattr(cell, setting)] += seeds
    values = sorted(pooled)
    series = []
    for name in OUTCOMES:
        shares = [[pooled[value].count(name) / len(pooled[value])] for value in values]
        if np.any(shares):
            series.append(Series(name, [f"{value:g}" for value in values], shares))
    return Plot(f"Outcomes by {_WORDS[setting]}", _WORDS[setting], "share of models", series)


STUDY = Study(
    title="Phases: which algorithm the identity task ends in",
    source="rasp_anchor's own",
    plan=plan,
    run=run,
    seeds=10,
)
