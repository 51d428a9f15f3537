"""A comparison as a terminal table, as `result.json` and as `report.html`."""

import json
import os
from dataclasses import asdict
from functools import partial
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rasp_anchor import display
from rasp_anchor.analysis.causal.records import Comparison, CompiledHypothesis, Judgement
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import ResultFolder, result_folder
from rasp_anchor.language.values import show
from rasp_anchor.report import alignment, circuit, patching_map
from rasp_anchor.report.cohorts import (
    cohorts,
    formation_sentence,
    grade_sentence,
    recipe_decides,
    route_sentence,
    tried_table,
)
from rasp_anchor.report.comparison_exhibits import (
    attention_figure,
    claims,
    diagram,
    exhibits_of,
    hypothesis_of,
    panels,
    surveys,
)
from rasp_anchor.report.comparison_tables import similarity_table
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.explorer import broken_assumption, explorer_data
from rasp_anchor.report.figures import image_address
from rasp_anchor.report.findings import Plot
from rasp_anchor.report.heat_maps import in_pages
from rasp_anchor.report.labels import percent
from rasp_anchor.report.page import command_into, render

FILES = ("result.json", "report.html")
_BADGES = {"match": "good", "diffuse": "partial", "rival": "other"}
_STYLES = {"match": "bold blue", "diffuse": "blue", "rival": "bold dark_orange3"}


def record(comparison: Comparison) -> dict[str, Any]:
    """As JSON. A token or label that JSON cannot hold becomes its text."""
    fields = asdict(comparison) | {
        "surveys": {name: asdict(each) for name, each in surveys(comparison).items()}
    }
    plain: dict[str, Any] = json.loads(json.dumps(fields, default=show), parse_constant=str)
    return plain


def write(comparison: Comparison, folder: ResultFolder) -> None:
    exhibits = exhibits_of(comparison)
    command = comparison.command
    if command and comparison.discovered:
        command += " --discover"
    html = page(comparison, exhibits, command_into(command, folder.path))
    files = {"report.html": html, "result.json": json.dumps(record(comparison)) + "\n"}
    folder.write(files, exhibits.files)


@display.save.register
def save(comparison: Comparison, folder: str | os.PathLike[str], force: bool) -> None:
    with result_folder(folder, FILES, force=force, source=Source(comparison.command)) as claimed:
        write(comparison, claimed)


def page(comparison: Comparison, exhibits: Exhibits, again: str | None) -> str:
    # The compiled models come first, so that they are the last to lose their weights for lack of room.
    attached = comparison.attached
    shown = dict.fromkeys(hypothesis_of(comparison, run).name for run in comparison.runs)
    models = {f"compiled {name}": attached.compiled[name] for name in shown if name in attached.compiled}
    models |= {
        _model_key(run): comparison.models[run.name]
        for run in comparison.runs
        if run.name in comparison.models
    }
    anchors = {id(run): f"run-{number}" for number, run in enumerate(comparison.runs, 1)}
    html = render(
        "comparison.html",
        **_context(comparison),
        exhibits=exhibits,
        again=again,
        panels=list(panels(comparison)),
        plots=[exhibit for exhibit in exhibits.by_name.values() if isinstance(exhibit, Plot)],
        similarity=similarity_table(comparison),
        tried=tried_table(comparison.tried),
        recipe_decides=recipe_decides(comparison),
        explorer=explorer_data(models, attached.shown) if attached.shown else {"models": {}},
        anchor=lambda run: anchors[id(run)],
        diagram=partial(diagram, comparison),
        diagram_meaning=alignment.MEANING,
        hypothesis_of=partial(hypothesis_of, comparison),
        formation_sentence=formation_sentence,
        grade_sentence=grade_sentence,
        route_sentence=route_sentence,
        surveys=surveys(comparison),
        circuit=circuit,
        patching_map=patching_map,
        model_key=_model_key,
        notes=_notes,
        why_refused=partial(_why_refused, comparison),
    )
    return str(html)


def fragment(comparison: Comparison) -> str:
    """The verdicts and the attention, for a notebook."""
    attention = attention_figure(comparison)
    images = [image_address(part) for part in in_pages(attention)] if attention else []
    return str(render("comparison_fragment.html", **_context(comparison), images=images))


def _context(comparison: Comparison) -> dict[str, Any]:
    return {
        "c": comparison,
        "cohorts": cohorts(comparison),
        "badges": _BADGES,
    }


def _model_key(subject: Judgement | CompiledHypothesis) -> str:
    return f"run {subject.name}" if isinstance(subject, Judgement) else f"compiled {subject.name}"


def _why_refused(comparison: Comparison, hypothesis: CompiledHypothesis) -> str:
    model = comparison.attached.compiled.get(hypothesis.name)
    return broken_assumption(model, hypothesis.refusal) if model else hypothesis.refusal


def _notes(subject: Judgement | CompiledHypothesis) -> dict[str, str]:
    """The caption of each head that has a job."""
    if isinstance(subject, CompiledHypothesis):
        return {
            head.head: f"{head.head}: {head.description}" for step in subject.steps for head in step.heads
        }
    return claims(subject.followed) if subject.followed else {}


def print_comparison(console: Console, comparison: Comparison) -> None:
    if comparison.tried:
        console.print(tried_table(comparison.tried), "")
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
        tested = [(evidence, share) for evidence in run.evidence if (share := evidence.weakest)]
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
                if run.grade and run.verdict != "not-learned":
                    console.print(f"  {grade_sentence(run.grade)}")
            if is_open and run.next_step:
                console.print(f"  Next: {run.next_step}")
    for group in comparison.discovered:
        gives = f"This program gives {percent(group.agreement)} of the answers, but does not explain"
        finding = "This program explains" if group.explained else gives
        console.print(f"\n{finding} {'; '.join(group.runs)} ({group.folder}/program.py):", style="bold")
        console.print(group.statements)
