"""A comparison's figures and tables."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

from rasp_anchor import display
from rasp_anchor.analysis.causal.records import (
    Comparison,
    CompiledHypothesis,
    Evidence,
    Judgement,
    Pattern,
    Survey,
)
from rasp_anchor.analysis.shares import Share
from rasp_anchor.report import circuit, patching_map
from rasp_anchor.report.alignment import alignment_diagram
from rasp_anchor.report.cohorts import cohorts
from rasp_anchor.report.drawings import Diagram, HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibit, Exhibits
from rasp_anchor.report.findings import Plot, Series, Table, over_training

_MOST_TYPICAL = 6  # runs whose figures are written out. The page has every run's


@dataclass(frozen=True)
class Panel:
    """One model's heads on the example."""

    run: Judgement | None  # None for a compiled model
    maps: HeatMaps


@display.exhibits.register
def exhibits_of(comparison: Comparison) -> Exhibits:
    typical = typical_runs(comparison)
    exhibits: list[Exhibit] = [*_agreement_plot(comparison)]
    exhibits += filter(None, (diagram(comparison, run) for run in typical))
    for name, survey in surveys(comparison).items():
        if survey.circuit:
            exhibits.append(circuit.diagram(survey.circuit, f"Circuit: {name}"))
    attention = [panel.maps for panel in panels(comparison)]
    if maps := [m for figure in attention for m in _titled(figure)]:
        exhibits.append(HeatMaps("Attention", maps))
    for run in typical:
        if run.patching_map:
            exhibits.append(patching_map.figure(run.patching_map, f"Patching map: {run.name}"))
    exhibits += training_plots(comparison)
    exhibits += (table(comparison) for table in (verdicts_table, grades_table, tests_table, similarity_table))
    return Exhibits(exhibits)


def typical_runs(comparison: Comparison) -> list[Judgement]:
    """The first run of each recipe with each verdict."""
    return [runs[0] for cohort in cohorts(comparison) for runs in cohort.by_outcome][:_MOST_TYPICAL]


def surveys(comparison: Comparison) -> dict[str, Survey]:
    """Of the typical runs, by name. Each takes a second or two."""
    return {run.name: survey for run in typical_runs(comparison) if (survey := comparison.survey(run))}


def hypothesis_of(comparison: Comparison, run: Judgement) -> CompiledHypothesis:
    """The program that a run follows, or else the task's."""
    named = (hypothesis for hypothesis in comparison.hypotheses if hypothesis.name == run.hypothesis)
    return next(named, comparison.hypotheses[0])


def diagram(comparison: Comparison, run: Judgement) -> Diagram | None:
    if not run.followed or not run.followed.variables or run.name not in comparison.models:
        return None
    network = comparison.models[run.name].network
    edges = hypothesis_of(comparison, run).edges
    return alignment_diagram(f"Variables: {run.name}", network, run.followed.variables, edges)


def panels(comparison: Comparison) -> Iterator[Panel]:
    """Each program that matters, followed by the typical runs that are nearest to it."""
    for hypothesis in comparison.hypotheses:
        near = [
            r for r in typical_runs(comparison) if r.followed and hypothesis_of(comparison, r) is hypothesis
        ]
        if near or hypothesis is comparison.hypotheses[0]:
            heads = [head for step in hypothesis.steps for head in step.heads]
            maps = [_attention(comparison, f"{h.head}: {h.description}", h.pattern, h.rows) for h in heads]
            yield Panel(None, HeatMaps(f"Compiled: {hypothesis.name}", maps))
            for run in near:
                yield Panel(run, HeatMaps(run.name, list(_learned_heads(comparison, run, hypothesis))))


def training_plots(comparison: Comparison) -> list[Plot]:
    trained = [cohort for cohort in cohorts(comparison) if any(run.curve for run in cohort.runs)]
    if not trained:
        return []
    accuracies = [over_training(c.name, [run.curve for run in c.runs], "test_accuracy") for c in trained]
    agreements = []
    for cohort in trained:
        by_step: dict[str, list[list[dict[str, float]]]] = {}
        for run in cohort.runs:
            for formed in run.formation:
                curve = [{"step": s, "value": a} for s, a in zip(formed.steps, formed.agreement, strict=True)]
                by_step.setdefault(formed.name, []).append(curve)
        agreements += [over_training(f"{cohort.name}: {name}", c, "value") for name, c in by_step.items()]
    plots = [Plot("Accuracy during training", "training step", "held-out accuracy", accuracies)]
    if agreements:
        plots.append(Plot("When the heads form", "training step", "agreement under patches", agreements))
    return plots


def verdicts_table(comparison: Comparison) -> Table:
    rows = [
        [run.name, run.test_accuracy, run.verdict, run.hypothesis, ", ".join(run.mixed) or None]
        for run in comparison.runs
    ]
    return Table("Verdicts", ["run", "held-out accuracy", "verdict", "follows", "mixed"], rows)


def grades_table(comparison: Comparison) -> Table:
    rows = [
        [run.name, grade.hypothesis, grade.answers.value, grade.whole_inputs.value, grade.logits]
        for run in comparison.runs
        if (grade := run.grade)
    ]
    return Table("Grades", ["run", "program", "answers", "whole inputs", "logits"], rows)


def tests_table(comparison: Comparison) -> Table:
    rows = [
        [run.name, evidence.hypothesis, *test, *astuple(share)]
        for run in comparison.runs
        for evidence in run.evidence
        for *test, share in _tests(evidence)
    ]
    columns = ["run", "program", "test", "variable", "site", "count", "total", "agreement", "low", "high"]
    return Table("Tests", columns, rows)


def similarity_table(comparison: Comparison) -> Table:
    compiled = [head for step in comparison.hypotheses[0].steps for head in step.heads]
    rows = []
    for run in comparison.runs:
        looks = [look for evidence in run.evidence[:1] for step in evidence.steps for look in step.likeness]
        for head, look in zip(compiled, looks, strict=False):
            credit = "yes" if look.closest and look.closest == look.credited else "no"
            rows.append(
                [run.name, head.variable, look.closest, credit, look.similarity, look.untrained, head.uniform]
            )
    columns = ["run", "compiled head", "closest head", "credited", "similarity", "untrained", "uniform"]
    return Table("Pattern similarity", columns, rows)


def credit(variable: str, head: str, group: list[str], agreement: float, similarity: float) -> str:
    """An agreement is measured on a whole group, so it is never said of one of its heads."""
    if len(group) == 1:
        return f"{head} carries {variable}: agreement {agreement:.2f}, similarity {similarity:.2f}"
    return (
        f"{head}, similarity {similarity:.2f}. {' + '.join(group)} together carry {variable}: "
        f"agreement {agreement:.2f}"
    )


def _agreement_plot(comparison: Comparison) -> list[Plot]:
    groups = cohorts(comparison)[: 2 * _MOST_TYPICAL]
    series = []
    for number, hypothesis in enumerate(comparison.hypotheses):
        shares = [[run.evidence[number].weakest for run in c.runs if run.evidence] for c in groups]
        values = [[share.value for share in of_cohort if share] for of_cohort in shares]
        if any(values):
            series.append(Series(hypothesis.name, [cohort.name for cohort in groups], values))
    return (
        [Plot("Agreement with each program", "", "agreement in its weakest test", series)] if series else []
    )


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


def _learned_heads(
    comparison: Comparison, run: Judgement, hypothesis: CompiledHypothesis
) -> Iterator[HeatMap]:
    assert run.followed is not None
    for step, evidence in zip(hypothesis.steps, run.followed.steps, strict=True):
        for compiled, look in zip(step.heads, evidence.likeness, strict=True):
            caption = f"{look.closest} looks closest ({look.similarity:.2f}), but gets no credit"
            if look.credited and (effect := evidence.effect):
                similarity = look.credited_similarity or 0.0
                caption = credit(look.variable, look.credited, effect.group, effect.worst.value, similarity)
            if head := look.credited or look.closest:
                yield _attention(comparison, caption, run.patterns[head], compiled.rows)


def _attention(comparison: Comparison, title: str, pattern: Pattern, rows: list[int]) -> HeatMap:
    with_bos = [[max(0, 1 - sum(row)), *row] for row in pattern]
    return HeatMap(title, with_bos, comparison.example, ["BOS", *comparison.example], marked_rows=rows)


def _titled(figure: HeatMaps) -> list[HeatMap]:
    """A model's first few panels, with short titles that name it."""
    heads = (panel.title.split()[0].rstrip(",:") for panel in figure.panels)
    return [
        replace(panel, title=f"{figure.title}, {head}")
        for panel, head in zip(figure.panels[:4], heads, strict=False)
    ]
