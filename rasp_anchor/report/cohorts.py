"""A comparison's runs in groups, and the sentences that sum them up."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from rasp_anchor.analysis.causal.records import Comparison, Formation, Judgement

_MEANINGS = {
    "match": "found the compiled algorithm, with heads like the compiled ones",
    "diffuse": "found the compiled algorithm, but not in the compiled form",
    "rival": "found another algorithm, {}",
    "inconclusive": "learned the task, but the evidence does not decide how",
    "unexplained": "learned the task in a way that no listed program explains",
    "not-learned": "did not learn the task well enough to be judged",
}


@dataclass(frozen=True)
class Cohort:
    """The runs of one recipe, or one given model."""

    name: str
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
        mixed = ", and held variables of more than one program" if runs[0].mixed else ""
        return f"{who} {_MEANINGS[runs[0].verdict].format(runs[0].hypothesis)}{mixed}."


def cohorts(comparison: Comparison) -> list[Cohort]:
    runs = defaultdict(list)
    for run in comparison.runs:
        runs[run.model or str(run.recipe)].append(run)
    return [Cohort(name, members) for name, members in runs.items()]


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
