"""When, in training, the heads found at the end took up their work."""

from collections.abc import Mapping

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.alignment import Alignment
from rasp_anchor.analysis.causal.interchange import RealInterchange
from rasp_anchor.analysis.causal.patterns import CompiledPattern
from rasp_anchor.analysis.causal.records import Formation
from rasp_anchor.analysis.causal.variables import name_of
from rasp_anchor.model.model import Model

_PATCHES = 64


def formation(alignment: Alignment, checkpoints: Mapping[int, Model]) -> list[Formation]:
    """Agreement is taken over the pairs that the last checkpoint answers rightly; early ones get few."""
    experiment = alignment.codebook.experiment
    hypothesis = alignment.hypothesis
    times = sorted(checkpoints)
    models = [TaskModel(checkpoints[time], experiment.labels) for time in times]
    watched = [model.record(experiment.watched) for model in models]
    on_watched = experiment.live_run(hypothesis, experiment.watched)

    records = []
    for step, group in alignment.groups.items():
        test = alignment.tests[step]
        if not (times and group and test.has_sources):
            continue
        place = {"is_first": step[0].depth == 1, "is_last": test.is_last}
        answered = RealInterchange(models[-1], test.scoring, **place).answered
        patches = test.scoring[np.flatnonzero(answered)[:_PATCHES]] if answered.any() else test.scoring[:1]
        agreement = [
            float(RealInterchange(model, patches, **place).follows(group).mean()) for model in models
        ]

        compiled = [CompiledPattern.of(variable, on_watched) for variable in step]
        similarity = []
        for run in watched:
            by_compiled_head = [pattern.similarities(run) for pattern in compiled]
            similarity.append(min(max(scores[head] for head in group) for scores in by_compiled_head))

        # From where the agreement stays up. An earlier rise that falls back does not count.
        is_up = np.array(agreement) >= alignment.thresholds.agreement
        stays_up = np.logical_and.accumulate(is_up[::-1])[::-1]
        formed_at = times[stays_up.argmax()] if stays_up.any() and alignment.effects[step].holds else None
        records.append(
            Formation(
                name=name_of(step),
                group=list(map(str, group)),
                steps=times,
                similarity=[round(value, 3) for value in similarity],
                agreement=[round(value, 3) for value in agreement],
                formed_at=formed_at,
            )
        )
    return records
