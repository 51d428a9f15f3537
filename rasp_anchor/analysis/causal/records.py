"""What a comparison found, as plain records. `result.json` holds exactly these fields.

A head is named like L0H1, for layer 0 and index 1. Positions count from 0 and leave out BOS.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import InitVar, dataclass, field
from typing import Any, Literal

from rasp_anchor.analysis.breaking.beyond import Generalisation
from rasp_anchor.analysis.breaking.counterexamples import Counterexample, Search
from rasp_anchor.analysis.causal.featurisers import Form
from rasp_anchor.analysis.circuit.records import FoundCircuit
from rasp_anchor.analysis.shares import Finding, Share
from rasp_anchor.analysis.traits import Trait
from rasp_anchor.display import Drawable, Exhibited, save_report
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.training.run import Attempt
from rasp_anchor.training.trend import Trend

Verdict = Literal["match", "diffuse", "rival", "inconclusive", "unexplained", "not-learned"]
Method = Literal["real activations", "fitted codes", "a learned subspace"]
# The ways in which a model that runs a program can differ from the compiled one.
Difference = Literal[
    "soft heads", "merged variables", "more heads", "another cause", "a missing variable", "mixed"
]
Pattern = list[list[float]]  # [reader][position], on the comparison's example


@dataclass(frozen=True)
class Thresholds:
    accuracy: float = 0.95  # on held-out inputs, for a model to be judged
    agreement: float = 0.8  # for changing a variable, reading it, and keeping the answers without the rest
    sharpness: float = 0.7  # the similarity at which a head looks like a compiled one
    mixed: float = 0.2  # the strength at which a program's own variables count as present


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
    target: int  # where the answer is read


@dataclass(frozen=True, kw_only=True)
class CompiledStep:
    name: str
    heads: list[CompiledHead]
    patch: ShownPatch | None  # None if no pair of inputs tests the step, or no model got that far


@dataclass(frozen=True, kw_only=True)
class CompiledHypothesis:
    name: str
    idea: str  # in the author's words, from `.annotated(idea=...)`
    parameters: int
    steps: list[CompiledStep]
    refused: Share  # the sampled inputs that break an assumption of the compiled model
    refusal: str  # why the first of them does
    edges: list[tuple[str, str]]  # which of its heads and named variables feeds which


@dataclass(frozen=True, kw_only=True)
class PatternSimilarity:
    """Pattern evidence about one compiled head."""

    variable: str
    closest: str | None  # the model's most similar head, whether or not it is used
    similarity: float
    untrained: float  # that of the closest head before training
    credited: str | None  # the most similar head of the group, if the step holds
    credited_similarity: float | None


@dataclass(frozen=True, kw_only=True)
class FailedPatch:
    base: list[Value]
    source: list[Value]
    positions: list[int]
    predicted: Value
    answer: Value  # the model's


@dataclass(frozen=True, kw_only=True)
class Failures:
    """The patches of one test that a model does not follow."""

    unmoved: Share  # those of them under which it keeps the base's answer
    traits: list[Trait]  # none if they are spread evenly
    shown: list[FailedPatch]


@dataclass(frozen=True, kw_only=True)
class Effect:
    """The interchange interventions on one step."""

    group: list[str]
    sharp: bool  # it holds with sharp heads alone
    shown_answer: Value  # under the step's shown patch
    finding: Finding
    method: Method
    families: dict[str, Share]  # the agreement in each family of patches
    worst: Share  # the lowest of those
    control: Share  # how often a random change of the same size gives the predicted answer
    fair: bool  # if not, every patch that could be made needs a case which no input reaches
    apart: Share | None  # on patches that need a case which no input reaches. It counts neither way
    shown_agrees: bool  # whether `shown_answer` is the predicted one
    failures: Failures | None = None  # unless it holds

    @property
    def holds(self) -> bool:
        return self.finding == "holds"


@dataclass(frozen=True, kw_only=True)
class StepEvidence:
    name: str
    likeness: list[PatternSimilarity]
    effect: Effect | None  # None if it was not tested


@dataclass(frozen=True, kw_only=True)
class VariableEvidence:
    """Whether a model holds one of a program's variables, and where.

    Attributes:
        name: The variable.
        found: Whether it can be read at `site`, and changing it there has the predicted effect.
        site: Where it is, such as "L0H0". It is None unless the variable is found.
        tried: The site that the figures are for.
        change: How often changing it gives the answer that the program predicts.
        control: How often a random change of the same size does.
        reading: How often the program keeps its answer with the values that are read there.
        form: The form in which it was read, such as "codes" or "a number".
        note: Why it has no figures, if it has none.
    """

    name: str
    found: bool
    site: str | None = None
    made_by: Literal["attention", "mlp", "embedding"]  # in the program
    finding: Finding
    note: str = ""
    tried: str | None = None
    method: Method | None = None
    change: Share | None = None
    control: Share | None = None
    reading: Share | None = None
    form: Form | None = None


@dataclass(frozen=True, kw_only=True)
class Completeness:
    """Whether the model needs anything but the program's variables."""

    kept: Share  # the answers that stay when every other head is held at its mean
    finding: Finding
    helpers: dict[str, list[str]]  # by step, further heads that are needed, and carry that step's variables
    unexplained: list[str]  # heads that are needed, but that no step accounts for
    overruled: Share | None  # the answers that such heads turn away from the program's, if they do
    mlps: list[str]  # those that are needed for more than their mean, given the token and the position


@dataclass(frozen=True, kw_only=True)
class Evidence:
    hypothesis: str
    same_answers: float  # the share of held-out labels that the model answers as the hypothesis does
    holds: bool
    sharp: bool
    steps: list[StepEvidence]
    finding: Finding
    variables: list[VariableEvidence]  # its heads, and its other named variables
    completeness: Completeness | None  # None if an earlier test fails
    routing_only: bool  # the program's heads fetch values, and nothing that is tested says how they combine

    @property
    def weakest(self) -> Share | None:
        """The lowest agreement among the tests that decide whether the program holds."""
        shares = [step.effect.worst for step in self.steps if step.effect]
        shares += [v.reading for v in self.variables if v.reading and v.made_by == "attention"]
        if self.completeness:
            shares.append(self.completeness.kept)
        return min(shares, key=lambda share: share.value, default=None)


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
class PatchingMap:
    """How far one head's output at one position, taken from a source, moves the answer to the source's."""

    heads: list[str]
    effects: list[list[float]]  # [head][position]: 0 leaves the logit difference, and 1 makes it the source's
    pairs: int
    base: list[Value]  # the first pair
    source: list[Value]


@dataclass(frozen=True, kw_only=True)
class Grade:
    """How much of a model's behaviour one program accounts for.

    The last three are None if the program's heads were not looked for.

    Attributes:
        hypothesis: The program's name.
        answers: The share of the model's answers, on held-out inputs, that are the program's.
        whole_inputs: The share of those inputs on which every answer is.
        divergence: The KL divergence, in nats, from the model's logits to those that it gives with its heads
            replaced by the program's variables.
        baseline: The same with every head at its mean, given the token and the position.
        logits: The share of the baseline that the variables remove.
    """

    hypothesis: str
    answers: Share
    whole_inputs: Share
    # KL divergences from the model's logits, in nats. None if the program's heads were not looked for.
    divergence: float | None = None
    baseline: float | None = None
    logits: float | None = None


@dataclass(frozen=True)
class Route:
    """Through which of a head's query, key and value it reads another head's variable."""

    writer: str
    reader: str
    in_compiled: list[str]  # directly or through MLPs
    in_model: list[str]


@dataclass(frozen=True, kw_only=True)
class Survey:
    """A closer look at one model. None of it bears on the verdict."""

    circuit: FoundCircuit | None  # None if the model has too many edges to try, or has not learned the task
    compiled_circuit: FoundCircuit | None
    routes: list[Route]
    counterexamples: list[Counterexample]
    search: Search
    beyond: Generalisation | None


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """The verdict on one model: one that was trained for the comparison, or one that was given.

    Attributes:
        recipe: The name of its recipe, if it was trained here.
        seed: Its seed, if it was trained here.
        model: Its name, if it was given.
        test_accuracy: On held-out inputs, over every scored position. It is None if training diverged.
        verdict: `match`, `diffuse`, `rival`, `inconclusive`, `unexplained` or `not-learned`.
        hypothesis: The name of the program that it follows, or None.
        reason: The verdict's grounds, in words.
        next_step: What to try, unless the verdict is `match`.
        differences: How it differs from the compiled form of the program that holds.
        mixed: If it holds the variables of several programs, the strength of each.
        variables: The evidence on each named variable of the program that it follows, or else of the task's.
        grade: How much of its behaviour that program accounts for. If no program holds, it is the nearest's.
        evidence: For each program, the tests of its `steps`, `variables` and `completeness`.
        deciding_inputs: Inputs that would settle an `inconclusive` verdict.
        patching_map: The effect of each head at each position, unless the verdict is `match`.
        trend: Where training was heading, if it was trained here and has not learned the task.
    """

    recipe: str | None = None
    seed: int | None = None
    model: str | None = None
    test_accuracy: float | None
    verdict: Verdict
    hypothesis: str | None = None
    reason: str
    answer: Value = None  # on the example
    evidence: list[Evidence] = field(default_factory=list)
    patterns: dict[str, Pattern] = field(default_factory=dict)  # of the heads that the evidence names
    formation: list[Formation] = field(default_factory=list)
    curve: list[dict[str, float]] = field(default_factory=list)
    trend: Trend | None = None
    accuracy: Share | None = None  # `test_accuracy`, with its count and interval
    variables: list[VariableEvidence] = field(default_factory=list)
    mixed: dict[str, float] = field(default_factory=dict)
    kept: Share | None = None  # the answers that stay with only the heads found for `followed` working
    grade: Grade | None = None
    differences: list[Difference] = field(default_factory=list)
    samples: int | None = None  # if the comparison's own were too few to decide, how many were then drawn
    next_step: str = ""
    deciding_inputs: list[list[Value]] = field(default_factory=list)
    patching_map: PatchingMap | None = None

    @property
    def name(self) -> str:
        return self.model or f"{self.recipe}, seed {self.seed}"

    @property
    def label(self) -> str:
        label = f"rival ({self.hypothesis})" if self.verdict == "rival" else self.verdict
        return f"{label}, mixed" if self.mixed else label

    @property
    def followed(self) -> Evidence | None:
        """The evidence on the hypothesis that it follows, or else on the task's program."""
        named = (evidence for evidence in self.evidence if evidence.hypothesis == self.hypothesis)
        return next(named, self.evidence[0] if self.evidence else None)


@dataclass(frozen=True, eq=False)
class Attachments:
    """What a comparison keeps that `result.json` cannot hold."""

    models: Mapping[str, Model] = field(default_factory=dict)  # by run
    checkpoints: Mapping[str, Mapping[int, Model]] = field(default_factory=dict)
    compiled: Mapping[str, Model] = field(default_factory=dict)  # by hypothesis
    files: Mapping[str, str] = field(default_factory=dict)  # by run, where a trained model is kept
    survey: Callable[[Judgement], Survey | None] = lambda _: None
    shown: Examples | None = None  # inputs for a report to draw heads on; the first is the `example`


@dataclass(frozen=True, kw_only=True)
class Discovery:
    """A program that `decompile` found in some of the models."""

    statements: str
    explained: bool  # if not, it is the best that was found
    runs: list[str]  # by name
    agreement: float  # the lowest among them
    folder: str  # inside the comparison's: that of the first run's program and report


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Drawable, Exhibited):
    """The result of `compare`. In Jupyter it draws itself.

    Attributes:
        runs: A `Judgement` for each model.
        hypotheses: The task's program and then its rivals, each with its compiled heads and worked patches.
        example: The input on which attention patterns are recorded.
        answer: The program's output on the example, at `answer_position`.
        thresholds: What the tests had to reach.
        recipes: The settings of each recipe that was trained, by name.
        tried: The recipes that were tried, if one was chosen for the task.
        samples: How many patches, or inputs, each agreement was meant to rest on.
        seed: The seed that drew them.

    Examples:
        >>> task = ra.load_program("identity", keys=(20, 29))
        >>> comparison = ra.compare(task, {"compiled": task.compile()})
        >>> print(comparison.runs[0].reason)
        It follows identity: L0H0 for after_anchor (1.00), then L1H0 for key (1.00).
        >>> [(variable.name, variable.site) for variable in comparison.runs[0].variables]
        [('after_anchor', 'L0H0'), ('key', 'L1H0')]
    """

    format: int = 1
    task: str
    description: str
    split: str
    runs: list[Judgement]
    hypotheses: list[CompiledHypothesis]
    example: list[Value]
    answer: Value
    answer_position: int
    thresholds: Thresholds
    recipes: dict[str, dict[str, Any]]
    tried: list[Attempt] = field(default_factory=list)
    command: str | None = None  # that repeats it
    versions: dict[str, str]
    samples: int
    seed: int
    discovered: list[Discovery] = field(default_factory=list)  # with `--discover`
    attachments: InitVar[Attachments | None] = None  # weights and arrays, and so not a field

    def __post_init__(self, attachments: Attachments | None) -> None:
        object.__setattr__(self, "attachments", attachments)

    @property
    def attached(self) -> Attachments:
        attachments: Attachments = vars(self)["attachments"] or Attachments()
        return attachments

    @property
    def models(self) -> Mapping[str, Model]:
        """The models that were judged, each under the `name` of its run."""
        return self.attached.models

    @property
    def checkpoints(self) -> Mapping[str, Mapping[int, Model]]:
        """For each model that was trained here, what it was at some steps of its training."""
        return self.attached.checkpoints

    def survey(self, run: Judgement) -> Survey | None:
        """One run's circuit, and where it breaks. It is worked out when first asked for."""
        return self.attached.survey(run)

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the record, the page, figures and tables in `folder`. `force` replaces another's."""
        save_report(self, folder, force)

    def __repr__(self) -> str:
        return f"<Comparison on {self.task}: {', '.join(run.label for run in self.runs)}>"
