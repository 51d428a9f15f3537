"""How models with the symmetric and the inferential solution differ inside, on pairs that both get right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from rasp_anchor.analysis.causal.comparison import compare
from rasp_anchor.analysis.causal.records import Judgement
from rasp_anchor.files.catalogue import load_task
from rasp_anchor.model import sites
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import record
from rasp_anchor.studies.study import Table
from rasp_anchor.tasks.task import Task

_ANCHORS = (1, 2, 3, 4)
_ORDINARY_PAIRS = [pair for pair in product(_ANCHORS, repeat=2) if set(pair) != {3, 4}]
_PATCHES = 500
_NEEDED = 0.5  # a place is needed if patching it changes more of the answers than this


@dataclass(frozen=True)
class Inside:
    solution: str
    verdict: str
    program: str | None  # that the model runs, if any
    logits: float | None  # the share that this program accounts for, or else the nearest one
    changed_by_place: tuple[float, ...]  # as `_changed_by_place` gives them

    @property
    def needs_both_anchors(self) -> bool:
        return min(self.changed_by_place[1:]) > _NEEDED


def look_inside(
    models: Mapping[str, Model], solutions: Mapping[str, str], parameters: Mapping[str, Any]
) -> dict[str, Inside]:
    """`parameters` are those of the task that the models were trained on."""
    task = load_task("composite", **{**parameters, "exception": None, "pairs": _ORDINARY_PAIRS})
    runs = compare(task, models).runs if models else []
    return {
        run.name: _inside(run, solutions[run.name], _changed_by_place(models[run.name], task)) for run in runs
    }


def _inside(run: Judgement, solution: str, changed_by_place: tuple[float, ...]) -> Inside:
    logits = run.grade.logits if run.grade else None
    return Inside(solution, run.label, run.hypothesis, logits, changed_by_place)


def _changed_by_place(model: Model, task: Task) -> tuple[float, ...]:
    """The share of answers that change when the last layer is shown another input at just one place.

    The places are those of the key, the first anchor and the second. The other input has its own key and
    anchors in the same places.
    """
    rng = np.random.default_rng(0)
    drawn = np.asarray(task.sampler(rng, _PATCHES))
    key_place = np.isin(drawn, _ANCHORS).argmax(axis=1) - 1
    others = [rng.choice(np.flatnonzero(key_place == place)) for place in key_place]
    base = record(model, drawn.tolist())
    source = record(model, drawn[others].tolist())

    stream = sites.resid_pre(model.network.blocks - 1)
    answers = base.logits_at(-1).argmax(axis=1)
    shares = []
    for offset in range(3):
        is_patched = np.arange(drawn.shape[1]) == key_place[:, None] + offset
        is_patched[:, -1] = False  # where the answer is read, a patch would always change it
        patched = base.intervene(Intervention(stream, to=source, at=is_patched))
        shares.append(float(np.mean(patched.logits_at(-1).argmax(axis=1) != answers)))
    return tuple(shares)


def differences(models: Sequence[Inside]) -> list[str]:
    groups = {name: [one for one in models if one.solution == name] for name in ("symmetric", "inferential")}
    if not all(groups.values()):
        return ["The two solutions cannot be compared inside, as they do not both appear."]

    def tally(has_trait: Callable[[Inside], bool]) -> str:
        counts = [(sum(map(has_trait, group)), len(group), name) for name, group in groups.items()]
        is_usual = {count > total / 2 for count, total, _ in counts}
        listed = " and ".join(f"{count} of {total} {name}" for count, total, name in counts)
        return (
            f"{listed} models. That {'tells' if len(is_usual) == 2 else 'does not tell'} most of them apart."
        )

    return [
        f"A program holds in {sum(one.program is not None for one in models)} of {len(models)} models.",
        "Each anchor fetches the key, as the paper draws the inferential solution, in "
        + tally(lambda one: one.program == "key-to-anchors"),
        "The last position merges the anchors first, as the paper draws the symmetric one, in "
        + tally(lambda one: one.program == "merged-anchors"),
        "The last layer needs the places of both anchors in " + tally(lambda one: one.needs_both_anchors),
    ]


def inside_table(models: Mapping[str, Inside]) -> Table:
    columns = ["model", "solution", "verdict", "share of the logits"]
    columns += ["answers changed by a patch at the key, first anchor, second anchor"]
    rows = [
        [name, one.solution, one.verdict, one.logits, one.changed_by_place] for name, one in models.items()
    ]
    return Table("Each model against the task's program and its rivals, on the ordinary pairs", columns, rows)
