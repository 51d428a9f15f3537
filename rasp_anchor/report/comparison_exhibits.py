"""A comparison's figures, and the captions under its heads."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rasp_anchor import display
from rasp_anchor.analysis.causal.records import (
    Comparison,
    CompiledHypothesis,
    Evidence,
    Judgement,
    Pattern,
    Survey,
)
from rasp_anchor.report import circuit, patching_map
from rasp_anchor.report.alignment import alignment_diagram
from rasp_anchor.report.cohorts import cohorts, run_labels
from rasp_anchor.report.comparison_tables import (
    grades_table,
    is_found,
    similarity_table,
    tests_table,
    verdicts_table,
)
from rasp_anchor.report.drawings import Diagram, HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibit, Exhibits
from rasp_anchor.report.findings import Plot, Series, over_training

_MOST_TYPICAL = 6  # runs whose figures are written out. The page has every run's


@dataclass(frozen=True)
class Panel:
    """One model's heads on the example."""

    run: Judgement | None  # None for a compiled model
    maps: HeatMaps


@display.exhibits.register
def exhibits_of(comparison: Comparison) -> Exhibits:
    typical = typical_runs(comparison)
    labels = run_labels(comparison)
    exhibits: list[Exhibit] = [*_agreement_plot(comparison)]
    exhibits += filter(None, (diagram(comparison, run) for run in typical))
    for name, survey in surveys(comparison).items():
        if survey.circuit:
            exhibits.append(circuit.diagram(survey.circuit, f"Circuit: {labels[name]}"))
    exhibits += filter(None, [attention_figure(comparison)])
    for run in typical:
        if run.patching_map:
            exhibits.append(patching_map.figure(run.patching_map, f"Patching map: {labels[run.name]}"))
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
    title = f"Variables: {run_labels(comparison)[run.name]}"
    return alignment_diagram(title, network, run.followed.variables, edges)


def panels(comparison: Comparison) -> Iterator[Panel]:
    """Each program that matters, followed by the typical runs that are nearest to it."""
    for hypothesis in comparison.hypotheses:
        near = [
            r for r in typical_runs(comparison) if r.followed and hypothesis_of(comparison, r) is hypothesis
        ]
        if near or hypothesis is comparison.hypotheses[0]:
            title = f"Compiled: {hypothesis.name}"
            maps = [
                _attention(comparison, f"{head.head}: {head.description}", head.pattern, head.rows)
                for step in hypothesis.steps
                for head in step.heads
            ]
            yield Panel(None, HeatMaps(title, maps))
            for run in near:
                yield Panel(run, HeatMaps(run.name, list(_learned_heads(comparison, run, hypothesis))))


def attention_figure(comparison: Comparison) -> HeatMaps | None:
    """All the `panels` in one, with each model's heads under its name."""
    labels = run_labels(comparison)
    maps = [
        replace(each, group=labels[panel.run.name] if panel.run else panel.maps.title)
        for panel in panels(comparison)
        for each in panel.maps.panels
    ]
    return HeatMaps("Attention", maps) if maps else None


def training_plots(comparison: Comparison) -> list[Plot]:
    trained = [cohort for cohort in cohorts(comparison) if any(run.curve for run in cohort.runs)]
    if not trained:
        return []
    accuracies = [over_training(c.label, [run.curve for run in c.runs], "test_accuracy") for c in trained]
    agreements = []
    for cohort in trained:
        by_step: dict[str, list[list[dict[str, float]]]] = {}
        for run in cohort.runs:
            for formed in run.formation:
                curve = [{"step": s, "value": a} for s, a in zip(formed.steps, formed.agreement, strict=True)]
                by_step.setdefault(formed.name, []).append(curve)
        agreements += [over_training(f"{cohort.label}: {name}", c, "value") for name, c in by_step.items()]
    plots = [Plot("Accuracy during training", "training step", "held-out accuracy", accuracies)]
    if agreements:
        plots.append(Plot("When the heads form", "training step", "agreement under patches", agreements))
    return plots


def claims(evidence: Evidence) -> dict[str, str]:
    """For each head whose patches work, what the tests allow to be said of it.

    It carries a variable only if that can be read there too. An agreement is measured on a whole group, so
    it is never said of one of its heads.
    """
    sentences = defaultdict(list)
    for step in evidence.steps:
        if not (step.effect and step.effect.holds):
            continue
        names = [look.variable for look in step.likeness]
        found = [name for name in names if is_found(evidence, name)]
        unconfirmed = [name for name in names if name not in found]
        is_merged = any(each.form == "merged" for each in evidence.variables if each.name in found)
        group = " + ".join(step.effect.group)
        carry = "carries" if len(step.effect.group) == 1 else "together carry"
        agreement = f"agreement {step.effect.worst.value:.2f}"
        for head in step.effect.group:
            if found:
                form = ", merged" if is_merged else ""
                sentences[head].append(f"{group} {carry} {' and '.join(found)}{form}: {agreement}.")
            if unconfirmed:
                sentences[head].append(
                    f"Patching {group} acts like changing {' and '.join(unconfirmed)}: {agreement}. "
                    "But reading does not confirm it."
                )
    return {head: _led_by(head, " ".join(said)) for head, said in sentences.items()}


def _led_by(head: str, claim: str) -> str:
    """So that a caption starts with the one head that is drawn above it."""
    return claim if claim.startswith(f"{head} carries") else f"{head}. {claim}"


def _agreement_plot(comparison: Comparison) -> list[Plot]:
    groups = cohorts(comparison)
    series = []
    for number, hypothesis in enumerate(comparison.hypotheses):
        shares = [[run.evidence[number].weakest for run in c.runs if run.evidence] for c in groups]
        values = [[share.value for share in of_cohort if share] for of_cohort in shares]
        if any(values):
            series.append(Series(hypothesis.name, [cohort.label for cohort in groups], values))
    return (
        [Plot("Agreement with each program", "", "agreement in its weakest test", series)] if series else []
    )


def _learned_heads(
    comparison: Comparison, run: Judgement, hypothesis: CompiledHypothesis
) -> Iterator[HeatMap]:
    """The head that stands for each compiled one. A head that stands for several is drawn once."""
    assert run.followed is not None
    likenesses: dict[str, dict[str, float]] = defaultdict(dict)
    rows = defaultdict(set)
    for step, evidence in zip(hypothesis.steps, run.followed.steps, strict=True):
        for compiled, look in zip(step.heads, evidence.likeness, strict=True):
            similarity = look.credited_similarity if look.credited else look.similarity
            if head := look.credited or look.closest:
                likenesses[head][look.variable] = similarity or 0.0
                rows[head].update(compiled.rows)

    said = claims(run.followed)
    for head, similarities in likenesses.items():
        by_variable = ", ".join(f"{value:.2f} for {name}" for name, value in similarities.items())
        if head not in said:
            caption = f"{head} looks closest ({by_variable}), but gets no credit."
        elif len(similarities) > 1:
            caption = f"{said[head]} Similarity {by_variable}."
        else:
            caption = f"{said[head]} Similarity {max(similarities.values()):.2f}."
        yield replace(_attention(comparison, head, run.patterns[head], sorted(rows[head])), caption=caption)


def _attention(comparison: Comparison, title: str, pattern: Pattern, rows: list[int]) -> HeatMap:
    with_bos = [[max(0, 1 - sum(row)), *row] for row in pattern]
    return HeatMap(title, with_bos, comparison.example, ["BOS", *comparison.example], marked_rows=rows)
