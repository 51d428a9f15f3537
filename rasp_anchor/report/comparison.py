"""A comparison as a terminal table, as `result.json` and as `report.html`."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rasp_anchor import display
from rasp_anchor.analysis.causal.records import Comparison, CompiledHypothesis, Evidence, Judgement, Pattern
from rasp_anchor.analysis.causal.shares import Share
from rasp_anchor.files.results import result_folder, same_command
from rasp_anchor.language.values import show
from rasp_anchor.report import patching_map
from rasp_anchor.report.page import render

FILES = ("result.json", "report.html")
_BADGES = {"match": "good", "diffuse": "partial", "rival": "other"}
_STYLES = {"match": "bold blue", "diffuse": "blue", "rival": "bold dark_orange3"}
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
    def typical(self) -> Judgement:
        return self.by_outcome[0][0]

    @property
    def sentence(self) -> str:
        def clause(runs: list[Judgement]) -> str:
            who = f"{len(runs)} of {len(self.runs)} seeds" if len(self.runs) > 1 else "The model"
            mixed = f", and held parts of {' and '.join(runs[0].mixed)}" if runs[0].mixed else ""
            return f"{who} {_MEANINGS[runs[0].verdict].format(runs[0].hypothesis)}{mixed}."

        return " ".join(map(clause, self.by_outcome))


@dataclass(frozen=True)
class Panel:
    """One model's heads on the example: a caption, a pattern with BOS first, and the rows to outline."""

    title: str
    run: Judgement | None
    heads: list[tuple[str, Pattern, list[int]]]


def cohorts(comparison: Comparison) -> list[Cohort]:
    runs = defaultdict(list)
    for run in comparison.runs:
        runs[run.model or str(run.recipe)].append(run)
    return [Cohort(name, members) for name, members in runs.items()]


def record(comparison: Comparison) -> dict[str, Any]:
    """As JSON. A token or label that JSON cannot hold becomes its text."""
    plain: dict[str, Any] = json.loads(json.dumps(asdict(comparison), default=show), parse_constant=str)
    return plain


def files(comparison: Comparison) -> dict[str, str]:
    return {"report.html": page(comparison), "result.json": json.dumps(record(comparison)) + "\n"}


@display.save.register
def save(comparison: Comparison, folder: str | os.PathLike[str], force: bool) -> None:
    with result_folder(folder, FILES, force=force, is_repeat=same_command(comparison.command)) as claimed:
        claimed.write(files(comparison))


def page(comparison: Comparison, template: str = "comparison.html") -> str:
    groups = cohorts(comparison)
    return str(
        render(
            template,
            c=comparison,
            cohorts=groups,
            panels=list(_panels(comparison, [runs[0] for cohort in groups for runs in cohort.by_outcome])),
            charts=_charts,
            badges=_BADGES,
            patching_map=patching_map,
        )
    )


def fragment(comparison: Comparison) -> str:
    """The verdicts and the attention, for a notebook."""
    return page(comparison, "comparison_fragment.html")


def print_comparison(console: Console, comparison: Comparison) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("run", overflow="fold")
    table.add_column("accuracy", justify="right")
    table.add_column("verdict", overflow="fold")
    table.add_column("program", overflow="fold")
    table.add_column("weakest test", no_wrap=True)
    for run in comparison.runs:
        cells = [
            Text(run.model or f"{run.recipe} {run.seed}"),
            Text("diverged" if run.test_accuracy is None else f"{run.test_accuracy:.1%}"),
            Text(run.label, _STYLES.get(run.verdict, "")),
        ]
        tested = [(evidence, share) for evidence in run.evidence if (share := weakest_share(evidence))]
        names = [Text(evidence.hypothesis, "bold" if evidence.holds else "dim") for evidence, _ in tested]
        shares = [Text(str(share), "bold" if evidence.holds else "dim") for evidence, share in tested]
        table.add_row(*cells, Text("\n").join(names), Text("\n").join(shares))
    console.print(table, soft_wrap=False)
    console.print("\nweakest test: the lowest agreement with that program, its count, and a 95% interval.\n")
    for cohort in cohorts(comparison):
        console.print(f"{cohort.name}: {cohort.sentence}")
        for run, *_ in cohort.by_outcome:
            is_open = run.verdict not in ("match", "rival")
            if is_open or len(cohort.runs) == 1:
                console.print(f"  {f'Seed {run.seed}: ' if len(cohort.runs) > 1 else ''}{run.reason}")
            if is_open and run.next_step:
                console.print(f"  Next: {run.next_step}")


def weakest_share(evidence: Evidence) -> Share | None:
    """The lowest agreement among the tests that decide whether a program holds."""
    shares = [step.effect.worst for step in evidence.steps if step.effect]
    shares += [v.reading for v in evidence.variables if v.reading and v.made_by == "attention"]
    if evidence.completeness:
        shares.append(evidence.completeness.kept)
    return min(shares, key=lambda share: share.value, default=None)


def _panels(comparison: Comparison, runs: Sequence[Judgement]) -> Iterator[Panel]:
    """Each hypothesis that matters, followed by the runs that are nearest to it."""
    for hypothesis in comparison.hypotheses:
        near = [run for run in runs if run.followed and run.followed.hypothesis == hypothesis.name]
        if near or hypothesis is comparison.hypotheses[0]:
            heads = [head for step in hypothesis.steps for head in step.heads]
            figures = [(f"{h.head}: {h.description}", _with_bos(h.pattern), h.rows) for h in heads]
            yield Panel(f"Compiled: {hypothesis.name}", None, figures)
            yield from (Panel(run.name, run, list(_learned_heads(run, hypothesis))) for run in near)


def _learned_heads(
    run: Judgement, hypothesis: CompiledHypothesis
) -> Iterator[tuple[str, Pattern, list[int]]]:
    assert run.followed is not None
    for step, evidence in zip(hypothesis.steps, run.followed.steps, strict=True):
        for compiled, like in zip(step.heads, evidence.likeness, strict=True):
            if like.credited and evidence.effect:
                caption = (
                    f"{like.credited} carries {like.variable}: agreement {evidence.effect.agreement:.2f}, "
                    f"similarity {like.credited_similarity:.2f}"
                )
            else:
                caption = f"{like.closest} looks closest ({like.similarity:.2f}), but gets no credit"
            if head := like.credited or like.closest:
                yield caption, _with_bos(run.patterns[head]), compiled.rows


def _with_bos(pattern: Pattern) -> Pattern:
    return [[max(0, 1 - sum(row)), *row] for row in pattern]


def _charts(cohort: Cohort) -> dict[str, list[tuple[str, list[tuple[float, float]], bool]]]:
    """By title, the lines: each has a name, points, and whether it is dashed."""
    charts = defaultdict(list)
    for run in cohort.runs:
        if run.curve:
            for title, field in (("Training loss", "loss"), ("Held-out accuracy", "test_accuracy")):
                points = [(point["step"], point[field]) for point in run.curve]
                charts[title].append((run.name, points, False))
        for step in run.formation:
            for values in (step.similarity, step.agreement):
                points = list(zip(map(float, step.steps), values, strict=True))
                charts[f"Heads for {step.name}"].append((run.name, points, values is step.similarity))
    return charts
