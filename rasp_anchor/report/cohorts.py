"""A comparison's runs in groups, and the sentences that sum them up."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rasp_anchor.analysis.causal.records import Comparison, Difference, Formation, Grade, Judgement, Route
from rasp_anchor.report.findings import Table
from rasp_anchor.report.labels import abridged, number, percent
from rasp_anchor.training.run import Attempt

_LONGEST_LABEL = 28
_MEANINGS = {
    "match": "found the compiled algorithm, with heads like the compiled ones",
    "diffuse": "found the compiled algorithm, but {differences}",
    "rival": "found another algorithm, {hypothesis}",
    "inconclusive": "learned the task, but the evidence does not decide how",
    "unexplained": "learned the task in a way that no listed program explains",
    "not-learned": "did not learn the task well enough to be judged",
}
# If the tests show only what the heads fetch, the algorithm is not known.
_ROUTING = {
    "match": "fetched the program's values with heads like the compiled ones",
    "diffuse": "fetched the program's values, but {differences}",
    "rival": "fetched the values of another program, {hypothesis}",
}
_DIFFERENCES: dict[Difference, str] = {
    "soft heads": "with heads that attend otherwise",
    "merged variables": "with some variables merged",
    "more heads": "with further heads",
    "another cause": "with a further head that overrules it on some inputs",
    "a missing variable": "without one of its variables",
    "mixed": "with variables of another program too",
}


@dataclass(frozen=True)
class Cohort:
    """The runs of one recipe, or one given model."""

    name: str
    label: str  # the name, short enough for a figure, a table or a file
    runs: list[Judgement]

    @property
    def by_outcome(self) -> list[list[Judgement]]:
        """The runs with each verdict, the commonest first."""
        labels = Counter(run.label for run in self.runs).most_common()
        return [[run for run in self.runs if run.label == label] for label, _ in labels]

    @property
    def sentence(self) -> str:
        return " ".join(map(self._clause, self.by_outcome))

    def _clause(self, runs: list[Judgement]) -> str:
        who = f"{len(runs)} of {len(self.runs)} seeds" if len(self.runs) > 1 else "The model"
        first = runs[0]
        differences = [
            words for name, words in _DIFFERENCES.items() if any(name in r.differences for r in runs)
        ]
        is_alike = all(run.differences == first.differences for run in runs)
        is_routing = first.hypothesis and first.followed and first.followed.routing_only
        meaning = (_ROUTING if is_routing else _MEANINGS)[first.verdict].format(
            hypothesis=first.hypothesis, differences=_listed(differences, "and" if is_alike else "or")
        )
        if is_routing:
            meaning += " (how it combines them is not shown)"
        if first.mixed and first.verdict != "diffuse":
            meaning += ", and held variables of more than one program"
        return f"{who} {meaning}."


def _listed(phrases: list[str], conjunction: str) -> str:
    return f"{', '.join(phrases[:-1])} {conjunction} {phrases[-1]}" if len(phrases) > 1 else "".join(phrases)


def cohorts(comparison: Comparison) -> list[Cohort]:
    runs = defaultdict(list)
    for run in comparison.runs:
        runs[run.model or str(run.recipe)].append(run)
    labels = abridged(runs, _LONGEST_LABEL)
    return [Cohort(name, labels[name], members) for name, members in runs.items()]


def run_labels(comparison: Comparison) -> dict[str, str]:
    """For each run's name, what a figure or a file calls it."""
    return {
        run.name: cohort.label + run.name.removeprefix(cohort.name)
        for cohort in cohorts(comparison)
        for run in cohort.runs
    }


def recipe_decides(comparison: Comparison) -> bool:
    """Whether most seeds of one recipe follow one program, and most seeds of another follow another."""
    majorities = set()
    for cohort in cohorts(comparison):
        [(followed, count)] = Counter(run.hypothesis for run in cohort.runs).most_common(1)
        if cohort.name in comparison.recipes and followed and 2 * count > len(cohort.runs):
            majorities.add(followed)
    return len(majorities) > 1


def formation_sentence(formed: Formation, threshold: float) -> str:
    passes = [step for step, value in zip(formed.steps, formed.agreement, strict=True) if value >= threshold]
    heads = f"For {formed.name}, the agreement of {' + '.join(formed.group)}"
    if not passes:
        return f"{heads} reaches {threshold} at no checkpoint."
    if formed.formed_at is None:
        return f"{heads} reaches {threshold} at step {passes[0]}, but does not hold at the end."
    if passes[0] < formed.formed_at:
        rise = f"{heads} reaches {threshold} at step {passes[0]}"
        return f"{rise}, dips, and stays up from step {formed.formed_at}."
    return f"{heads} stays at {threshold} or more from step {formed.formed_at}."


def grade_sentence(grade: Grade) -> str:
    sentence = (
        f"{grade.hypothesis} accounts for {percent(grade.answers.value)} of its answers, and for "
        f"{percent(grade.whole_inputs.value)} of whole inputs."
    )
    if grade.logits is None or grade.divergence is None or grade.baseline is None:
        return sentence
    return (
        f"{sentence} Its variables account for {percent(grade.logits)} of the logits: with only those passed "
        f"on by attention, the KL divergence is {number(grade.divergence)} nats, "
        f"against {number(grade.baseline)} with every head at its mean."
    )


def route_sentence(route: Route) -> str:
    parts = " and the ".join(route.in_compiled)
    compiled = f"In the compiled model, {route.writer} reaches the {parts} of the head for {route.reader}."
    if not route.in_model:
        return f"{compiled} This model's circuit has no edge between their heads."
    return f"{compiled} In this model it reaches the {' and the '.join(route.in_model)}."


def tried_table(tried: Sequence[Attempt]) -> Table:
    rows = [
        [attempt.recipe, percent(attempt.validation_accuracy), "chosen" if attempt.chosen else ""]
        for attempt in tried
    ]
    return Table("", ["recipe tried", "validation accuracy", ""], rows)
