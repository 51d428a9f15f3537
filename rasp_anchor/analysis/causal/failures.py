"""Why a model fails a test: what the patches that it does not follow have in common."""

import numpy as np

from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.interchange import Group, Interchange
from rasp_anchor.analysis.causal.pairs import EDITS
from rasp_anchor.analysis.causal.patches import Patches
from rasp_anchor.analysis.causal.records import FailedPatch, Failures
from rasp_anchor.analysis.shares import Share
from rasp_anchor.analysis.traits import by_value, telling_traits
from rasp_anchor.language.values import Bools, show

_SHOWN = 3


def failures_of(scoring: Interchange, group: Group, hypothesis: Hypothesis) -> Failures | None:
    counted = np.flatnonzero(scoring.answered)
    fails = ~scoring.follows(group)[counted]
    if not fails.any():
        return None
    patches = scoring.patches[counted]
    logits = scoring.logits(group)[counted]
    conditions = _conditions(patches, hypothesis, fails)
    traits = telling_traits(conditions, fails)

    typical = fails & conditions[traits[0].condition] if traits else fails
    labels = hypothesis.values_of(hypothesis.output)
    shown = []
    for row in np.flatnonzero(typical)[:_SHOWN]:
        patch = patches[row : row + 1]
        shown.append(
            FailedPatch(
                base=patch.pairs.base.inputs()[0],
                source=patch.pairs.source.inputs()[0],
                positions=np.flatnonzero(patch.at[0]).tolist(),
                predicted=labels[patch.predicted[0]],
                answer=scoring.model.decode(logits[row:]),
            )
        )
    return Failures(
        unmoved=Share.of(scoring.model.gives(logits, patches.before)[fails]), traits=traits, shown=shown
    )


def _conditions(patches: Patches, hypothesis: Hypothesis, fails: Bools) -> dict[str, Bools]:
    labels = hypothesis.values_of(hypothesis.output)
    first = patches.at.argmax(axis=1)
    target = patches.targets.argmax(axis=1)
    conditions = {
        "the source has another token at a patched position": ~patches.same_tokens,
        "one position is patched": patches.at.sum(axis=1) == 1,
        "several positions are patched": patches.at.sum(axis=1) > 1,
        "the answer's own position is patched": patches.at[patches.targets],
        **by_value(patches.pairs.edit, fails, lambda edit: f'the source is made by the edit "{EDITS[edit]}"'),
        **by_value(first, fails, lambda position: f"the patch starts at position {position}"),
        **by_value(patches.predicted, fails, lambda label: f"the program predicts {show(labels[label])}"),
        **{
            f"the answer is at position {place} or later": target >= place
            for place in np.unique(target[fails])
        },
    }
    rows = np.arange(len(patches))
    for variable, new in patches.new.items():
        values = hypothesis.values_of(variable)
        for code, holds in by_value(new[rows, first], fails, str).items():
            conditions[f"{variable.name} first becomes {show(values[int(code)])}"] = holds
    return conditions
