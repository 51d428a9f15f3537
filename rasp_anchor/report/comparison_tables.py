"""A comparison's tables. Each lists every run, and has a brief form in which seeds that agree are one row."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from statistics import fmean
from typing import Any

from rasp_anchor.analysis.causal.records import Comparison, Evidence, Judgement, VariableEvidence
from rasp_anchor.analysis.shares import Finding, Share
from rasp_anchor.report.cohorts import cohorts
from rasp_anchor.report.findings import LongTable, Table

_PASSES: dict[Finding, str] = {"holds": "yes", "fails": "no", "undecided": "undecided"}
_NOTHING_ELSE = "nothing else"


def verdicts_table(comparison: Comparison) -> Table:
    rows = [
        [run.name, run.test_accuracy, run.verdict, run.hypothesis, ", ".join(run.mixed) or None]
        for run in comparison.runs
    ]
    return _by_run(comparison, "Verdicts", ["run", "held-out accuracy", "verdict", "follows", "mixed"], rows)


def grades_table(comparison: Comparison) -> Table:
    rows = [
        [run.name, grade.hypothesis, grade.answers.value, grade.whole_inputs.value, grade.logits]
        for run in comparison.runs
        if (grade := run.grade)
    ]
    return _by_run(comparison, "Grades", ["run", "program", "answers", "whole inputs", "logits"], rows)


def similarity_table(comparison: Comparison) -> Table:
    compiled = [head for step in comparison.hypotheses[0].steps for head in step.heads]
    rows = []
    for run in comparison.runs:
        looks = [look for evidence in run.evidence[:1] for step in evidence.steps for look in step.likeness]
        for head, look in zip(compiled, looks, strict=False):
            is_credited = (
                look.closest and look.closest == look.credited and is_found(run.evidence[0], head.variable)
            )
            figures = [look.similarity, look.untrained, head.uniform]
            rows.append([run.name, head.variable, look.closest, "yes" if is_credited else "no", *figures])
    columns = ["run", "compiled head", "closest head", "credited", "similarity", "untrained", "uniform"]
    return _by_run(comparison, "Pattern similarity", columns, rows)


def tests_table(comparison: Comparison) -> Table:
    rows = [
        [run.name, evidence.hypothesis, *test, *astuple(share)]
        for run in comparison.runs
        for evidence in run.evidence
        for *test, share in _tests(evidence)
    ]
    columns = ["run", "program", "test", "variable", "site", "count", "total", "agreement", "low", "high"]

    deciding = [[run.name, *row] for run in comparison.runs for row in _deciding_tests(run)]
    brief_columns = ["run", "program", "variable", "site", "passes", "change", "control", "reading"]
    by_run = _by_run(comparison, "Tests", brief_columns, deciding)
    note = (
        "Of each run's other programs, only the weakest variable is shown. "
        f"For “{_NOTHING_ELSE}”, all other heads are held at their mean. {by_run.note}"
    )
    return LongTable("Tests", columns, rows, by_run.brief, note.strip())


def is_found(evidence: Evidence, name: str) -> bool:
    """Whether a variable passed both its tests. Its step's `effect` says only that changing it works."""
    return any(variable.found for variable in evidence.variables if variable.name == name)


def _tests(evidence: Evidence) -> Iterator[tuple[str, str | None, str | None, Share]]:
    for step in evidence.steps:
        if effect := step.effect:
            for family, share in effect.families.items():
                yield f"interchange, {family}", step.name, " + ".join(effect.group), share
    for variable in evidence.variables:
        tests = {"change": variable.change, "control": variable.control, "reading": variable.reading}
        yield from ((test, variable.name, variable.tried, share) for test, share in tests.items() if share)
    if evidence.completeness:
        yield "nothing else is needed", None, None, evidence.completeness.kept


def _deciding_tests(run: Judgement) -> Iterator[list[Any]]:
    """What the verdict rests on: the nearest program's variables, and the weakest of each other program."""
    nearest_first = sorted(run.evidence, key=lambda evidence: evidence is not run.followed)
    for evidence in nearest_first:
        tested = [variable for variable in evidence.variables if variable.change or variable.reading]
        if evidence is not run.followed:
            tested = sorted(tested, key=_strength)[:1]
        for variable in tested:
            yield [evidence.hypothesis, *variable_row(variable)]
        if evidence is run.followed and (rest := evidence.completeness):
            yield [
                evidence.hypothesis,
                _NOTHING_ELSE,
                None,
                _PASSES[rest.finding],
                rest.kept.value,
                None,
                None,
            ]


def variable_row(variable: VariableEvidence) -> list[Any]:
    """Its name, its site, whether it passes, and the agreements on change, control and reading."""
    shares = [variable.change, variable.control, variable.reading]
    values = [share.value if share else None for share in shares]
    return [variable.name, variable.site or variable.tried, _PASSES[variable.finding], *values]


def _strength(variable: VariableEvidence) -> float:
    return min(share.value for share in (variable.change, variable.reading) if share)


def _by_run(comparison: Comparison, title: str, columns: list[str], rows: list[list[Any]]) -> LongTable:
    """The first cell of each row names a run. Seeds of a recipe whose rows have the same words are merged."""
    groups = cohorts(comparison)
    cohort_of = {run.name: cohort for cohort in groups for run in cohort.runs}
    if all(len(cohort.runs) == 1 for cohort in groups):
        brief_rows = [[cohort_of[name].label, *cells] for name, *cells in rows]
        return LongTable(title, columns, rows, Table(title, columns, brief_rows))

    alike: dict[tuple[Any, ...], list[list[Any]]] = {}
    for name, *cells in rows:
        words = [float if isinstance(cell, float) else cell for cell in cells]
        alike.setdefault((cohort_of[name].label, *words), []).append(cells)
    merged = [
        [key[0], *map(_mean, zip(*alike[key], strict=True)), len(alike[key])]
        for key in _gathered(list(alike))
    ]
    brief = Table(title, ["recipe", *columns[1:], "seeds"], merged)
    return LongTable(title, columns, rows, brief, "Figures are means over a row's seeds.")


def _gathered(keys: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Keys that start alike stand together. Otherwise they keep their order."""
    first_seen: dict[tuple[Any, ...], int] = {}
    for key in keys:
        for length in range(len(key)):
            first_seen.setdefault(key[:length], len(first_seen))
    return sorted(keys, key=lambda key: [first_seen[key[:length]] for length in range(len(key))])


def _mean(cells: Sequence[Any]) -> Any:
    return fmean(cells) if isinstance(cells[0], float) else cells[0]
