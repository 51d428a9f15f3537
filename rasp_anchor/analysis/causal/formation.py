"""When, in training, the heads found at the end took up their work."""

from collections.abc import Mapping

import numpy as np

from rasp_anchor.analysis.causal.bench import Bench, Case, head_name
from rasp_anchor.analysis.causal.hypothesis import Step
from rasp_anchor.analysis.causal.interchange import Group, Interchange
from rasp_anchor.analysis.causal.patching import Subject
from rasp_anchor.analysis.causal.records import THRESHOLDS, Formation
from rasp_anchor.model.model import Model

_PATCHES = 64


def formation(
    bench: Bench, case: Case, groups: Mapping[Step, Group], checkpoints: Mapping[int, Model]
) -> list[Formation]:
    """Agreement is taken over the pairs that the last checkpoint answers rightly; early ones get few."""
    times = sorted(checkpoints)
    subjects = [Subject(checkpoints[time], bench.terms) for time in times]
    patterns = [subject.run(bench.watched).patterns for subject in subjects]
    records = []
    for step, group in groups.items():
        patches, targets = case.trials[step].scoring, [case.targets[place] for place in step.places]
        last = Interchange(subjects[-1], patches, step.depth == 0)
        some = patches[np.argsort(~last.answered, kind="stable")[: np.clip(last.answered.sum(), 1, _PATCHES)]]
        agreement = [float(Interchange(s, some, step.depth == 0).follows(group).mean()) for s in subjects]
        similarity = [
            min(max(t.similarity(seen[head]) for head in group) for t in targets) for seen in patterns
        ]
        stays = np.minimum.accumulate(agreement[::-1])[::-1] >= THRESHOLDS.agreement
        holds = last.agreement(group) >= THRESHOLDS.agreement  # on all patches, as in the verdict
        stays[-1] = True
        records.append(
            Formation(
                name=step.name,
                group=list(map(head_name, group)),
                steps=times,
                similarity=[round(value, 3) for value in similarity],
                agreement=[round(value, 3) for value in agreement],
                formed_at=times[stays.argmax()] if holds else None,
            )
        )
    return records
