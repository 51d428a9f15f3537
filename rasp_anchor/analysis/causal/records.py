"""What a comparison found, as plain records. `result.json` holds exactly these fields.

A head is named like L0H1, for layer 0 and index 1. Positions count from 0 and leave out BOS.
"""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

from rasp_anchor.display import Drawable, save
from rasp_anchor.language.values import Value

Verdict = Literal["match", "diffuse", "rival", "unexplained", "not-learned"]
Pattern = list[list[float]]  # [reader][position], on the comparison's example


@dataclass(frozen=True)
class Thresholds:
    accuracy: float = 0.95
    agreement: float = 0.8
    sharpness: float = 0.7


THRESHOLDS = Thresholds()


@dataclass(frozen=True, kw_only=True)
class CompiledHead:
    head: str
    variable: str
    role: str  # shift, broadcast, lookup, mean or count
    description: str
    uniform: float  # the similarity of a head that attends evenly
    pattern: Pattern
    rows: list[int]  # those of the example that are scored


@dataclass(frozen=True, kw_only=True)
class ShownPatch:
    base: list[Value]
    source: list[Value]
    positions: list[int]
    unpatched: Value
    predictions: dict[str, Value]  # by hypothesis; None if it gives no label


@dataclass(frozen=True, kw_only=True)
class CompiledStep:
    name: str
    heads: list[CompiledHead]
    patch: ShownPatch | None  # None if no minimal pair tests the step


@dataclass(frozen=True, kw_only=True)
class CompiledHypothesis:
    name: str
    idea: str  # in the author's words, from `.annotated(idea=...)`
    parameters: int
    steps: list[CompiledStep]
    by_pattern_only: bool  # any accurate model would pass its interchange, so its patterns must be sharp


@dataclass(frozen=True, kw_only=True)
class Likeness:
    """Pattern evidence about one compiled head."""

    variable: str
    closest: str | None  # the model's most similar head, whether or not it is used
    similarity: float
    untrained: float  # that of the closest head before training
    credited: str | None  # the most similar head of the group, if the step holds
    credited_similarity: float | None


@dataclass(frozen=True, kw_only=True)
class Effect:
    """Causal evidence about one step."""

    group: list[str]
    agreement: float  # the lowest of `shares`
    shares: dict[str, float]  # by family of patches
    patches: int
    holds: bool
    sharp: bool  # it holds with sharp heads alone
    shown_answer: Value  # under the step's shown patch


@dataclass(frozen=True, kw_only=True)
class StepEvidence:
    name: str
    likeness: list[Likeness]
    effect: Effect | None  # None if it was not tested


@dataclass(frozen=True, kw_only=True)
class Evidence:
    hypothesis: str
    same_answers: float  # the share of held-out inputs that the model answers as the hypothesis does
    holds: bool
    sharp: bool
    steps: list[StepEvidence]


@dataclass(frozen=True, kw_only=True)
class Formation:
    """How one step's final group did at each checkpoint."""

    name: str
    group: list[str]
    steps: list[int]
    similarity: list[float]
    agreement: list[float]
    formed_at: int | None  # the checkpoint from which the agreement stays over the threshold


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """The verdict on one model: one that was trained for the comparison, or the given `model`."""

    recipe: str | None = None
    seed: int | None = None
    model: str | None = None
    test_accuracy: float | None  # None if training diverged
    verdict: Verdict
    hypothesis: str | None = None  # the one that it follows
    reason: str
    answer: Value = None  # on the example
    evidence: list[Evidence] = field(default_factory=list)
    patterns: dict[str, Pattern] = field(default_factory=dict)  # of the heads that the evidence names
    formation: list[Formation] = field(default_factory=list)
    curve: list[dict[str, float]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.model or f"{self.recipe}, seed {self.seed}"

    @property
    def label(self) -> str:
        return f"rival ({self.hypothesis})" if self.verdict == "rival" else self.verdict

    @property
    def followed(self) -> Evidence | None:
        """The evidence on the hypothesis that it follows, or else on the task's program."""
        named = (evidence for evidence in self.evidence if evidence.hypothesis == self.hypothesis)
        return next(named, self.evidence[0] if self.evidence else None)


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Drawable):
    format: int = 1
    task: str
    description: str
    split: str
    runs: list[Judgement]
    hypotheses: list[CompiledHypothesis]  # the task's program, then its rivals
    example: list[Value]
    answer: Value
    thresholds: Thresholds
    recipes: dict[str, dict[str, Any]]
    command: str | None = None  # that repeats it
    versions: dict[str, str]

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write `result.json` and `report.html` there. `force` replaces those of another comparison."""
        save(self, folder, force)

    def __repr__(self) -> str:
        return f"<Comparison on {self.task}: {', '.join(run.label for run in self.runs)}>"
