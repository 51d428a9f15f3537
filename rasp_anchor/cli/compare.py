"""The commands that ask which program a model runs: `compare`, and `patch` for a first look."""

import re
import shlex
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from rasp_anchor.analysis.causal.advice import Commands, next_step
from rasp_anchor.analysis.causal.comparison import SAMPLES, compare
from rasp_anchor.analysis.causal.patching_map import map_of_pairs, map_of_task
from rasp_anchor.analysis.causal.trained import choose_recipes
from rasp_anchor.analysis.decompile.discovery import DISCOVERED, discover
from rasp_anchor.atomic import write_atomically
from rasp_anchor.cli.common import (
    AsJson,
    Bos,
    Causal,
    Force,
    Layout,
    MaxLen,
    ModelName,
    Parameters,
    TaskName,
    Vocab,
    assignments,
    finish,
    open_model,
    with_settings,
)
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.catalogue import load_beside, program_of
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.reading import read_lines, read_sequences
from rasp_anchor.files.results import check_file, check_folder, result_folder
from rasp_anchor.interop.tokenizer import text_inputs, tokenizer_of
from rasp_anchor.language.fingerprint import fingerprint
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Value
from rasp_anchor.names import names_model, resolve_model, resolve_series, split_settings
from rasp_anchor.report import comparison as views
from rasp_anchor.report import decompilation as decompilation_views
from rasp_anchor.report import patching_map as map_views
from rasp_anchor.report.page import command_into
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import recipe_name
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.plan import load_trainable

PairsFile = Annotated[
    Path | None,
    typer.Option("--pairs", metavar="FILE", help="Inputs of your own, one a line: a base, then its source."),
]


def compare_command(
    name: TaskName,
    recipe: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="May be repeated. Default: the task's own, or else chosen."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train seeds 0 to N - 1. Default: 5.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting of the recipes.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="MODEL", help="Judge this file, folder or hub model, and train nothing."
        ),
    ] = None,
    checkpoints: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SERIES",
            help="A folder of one run's checkpoints, or a pattern in quotes. The last is judged, and the "
            "report shows when its heads formed.",
        ),
    ] = None,
    bos: Bos = None,
    rival: Annotated[
        list[str] | None, typer.Option(metavar="PROGRAM", help="A further program to test. May be repeated.")
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="RULE", help="Default: the task's first.")] = None,
    pairs: PairsFile = None,
    samples: Annotated[int, typer.Option(metavar="N", help="Patches for each agreement.")] = SAMPLES,
    sample_seed: Annotated[int, typer.Option(metavar="N", help="Draws the inputs and the patches.")] = 0,
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Change accuracy, agreement, sharpness or mixed."),
    ] = None,
    decompiles: Annotated[
        bool,
        typer.Option("--discover", help="Decompile each model too, and group them by the program found."),
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: reports/TASK.")] = None,
    parameters: Parameters = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Say whether trained models run a task's program. After Ctrl-C or a kill, the same command goes on."""
    task = _named_for_its_file(load_trainable(name, assignments(parameters)), name)
    added_rivals = _rivals(task, rival or [])
    if isinstance(task, Task) and added_rivals:
        task = replace(task, rivals={**task.rivals, **added_rivals})
    changes = assignments(settings)
    recipes = None
    typed_as: dict[str, tuple[str, Mapping[str, Any]]] = {}  # by name: the --recipe and --set that give it
    if recipe or settings:
        named = choose_recipes(task, recipe)
        typed_as = {recipe_name(base, each, changes): (base, changes) for base, each in named.items()}
        recipes = {label: named[base].changed(changes) for label, (base, _) in typed_as.items()}
    if bos is not None and not model and not checkpoints:
        raise RaspAnchorError("--bos is for a checkpoint. Give one with --model, or leave it out.")
    given_pairs = _in_twos(read_sequences(pairs, task.vocabulary, task.max_len), pairs) if pairs else []
    options: dict[str, Sequence[object]] = {
        "--param": parameters or [],
        "--recipe": recipe or [],
        "--set": settings or [],
        "--seeds": [] if seeds is None else [seeds],
        "--model": model or [],
        "--checkpoints": checkpoints or [],
        "--bos": [] if bos is None else [bos],
        "--rival": rival or [],
        "--split": [split] if split else [],
        "--pairs": [pairs] if pairs else [],
        "--samples": [] if samples == SAMPLES else [samples],
        "--sample-seed": [sample_seed] if sample_seed else [],
        "--threshold": threshold or [],
    }
    command = command_line("compare", name, options)
    labels = _without_settings([*(model or []), *(checkpoints or [])])
    given = {labels[path]: resolve_model(path, bos=bos) for path in model or []}
    series = {labels[pattern]: resolve_series(pattern, bos=bos) for pattern in checkpoints or []}
    read = [*given.values(), *(each for by_step in series.values() for each in by_step.values())]
    source = Source(command, fingerprint([each.weights for each in read], given_pairs))
    out = out or free_folder(task.name, views.FILES, source, force)
    discovering = Source(f"{command} --discover")

    # Adding --discover to a command goes on from its folder, with the models that it has trained.
    with result_folder(out, views.FILES, force=force, source=source) as folder:
        if decompiles:
            for program_folder in sorted(out.glob(f"{DISCOVERED}/*/")):
                check_folder(program_folder, decompilation_views.FILES, force=force, source=discovering)
        comparison = compare(
            task,
            given or None,
            recipes=recipes,
            seeds=seeds,
            split=split,
            progress=True,
            samples=samples,
            sample_seed=sample_seed,
            thresholds=assignments(threshold),
            pairs=given_pairs,
            keep=out / "models",
            checkpoints=series or None,
        )
        tested = {hypothesis.name for hypothesis in comparison.hypotheses}
        for label in added_rivals.keys() - tested:
            message = f"The rival {label} reads later positions, which no causal model can. It is left out."
            warnings.warn(message, RaspAnchorWarning, stacklevel=1)
        groups = discover(comparison, task, progress=True) if decompiles else []
        opened_by = {label: path for path, label in labels.items() if label in given} | dict(
            comparison.attached.files
        )
        typed_as |= {attempt.recipe: (attempt.base, attempt.changes) for attempt in comparison.tried}
        runs = []
        for run in comparison.runs:
            base, own_changes = typed_as.get(str(run.recipe), (str(run.recipe), {}))
            commands = replace(
                _commands(name, options, opened_by.get(run.name), decompiles, out),
                with_recipe=partial(_with_recipe, name, options, base, own_changes),
            )
            advice = next_step(run, samples, commands, comparison.recipes.get(str(run.recipe)))
            runs.append(replace(run, next_step=advice))
        comparison = replace(
            comparison, runs=runs, command=command, discovered=[group for group, _ in groups]
        )
        views.write(comparison, folder)
        for group, found in groups:
            files = decompilation_views.FILES
            with result_folder(out / group.folder, files, force=force, source=discovering) as inner:
                decompilation_views.write(replace(found, command=discovering.command), inner, within=out)
    report = out / "report.html"

    def view(console: Console) -> None:
        views.print_comparison(console, comparison)
        console.print(f"\nReport: {report}")

    finish({**views.record(comparison), "report": str(report)}, as_json, view)


def patch_command(
    name: ModelName,
    task: Annotated[
        str | None,
        typer.Option("--task", metavar="TASK", help="Draw pairs from it. Default: the model's own."),
    ] = None,
    pairs: PairsFile = None,
    samples: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Pairs to average over. Default: by the model's size."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Draw the map on a page too.")] = None,
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    layout: Layout = None,
    bos: Bos = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Draw the head-by-position patching map: which heads carry the answer, and at which positions."""
    parameters = with_settings(parameters, vocab, max_len, causal)
    if out:
        check_file(out, force=force)
    if task and pairs:
        raise RaspAnchorError("The pairs come from a task or from a file. Give --task or --pairs, not both.")
    model, program = open_model(name, None if task and names_model(name) else parameters, layout, bos)
    if pairs and tokenizer_of(model):
        inputs = text_inputs(model, read_lines(pairs))
        found = map_of_pairs(model, _in_twos(inputs, pairs), samples, None)
    elif pairs:
        inputs = read_sequences(pairs, model.vocabulary, model.max_len)
        if program is None and model.architecture.position_ids:
            program = program_of(model, "Its position IDs are unknown, so draw the pairs with --task")
        found = map_of_pairs(model, _in_twos(inputs, pairs), samples, program)
    else:
        source = load_trainable(task, assignments(parameters)) if task else program
        source = source or program_of(model, "Say where the inputs come from, with --task or --pairs")
        if not isinstance(source, Task | PromptTask):
            raise RaspAnchorError(f"{source.name} has no sampler. Give inputs with --task or --pairs.")
        found = map_of_task(model, source, samples)
    if out:
        options: dict[str, Sequence[object]] = {
            "--task": [task] if task else [],
            "--pairs": [pairs] if pairs else [],
            "--samples": [samples] if samples else [],
            **model_options(parameters, layout, bos),
        }
        again = f"{command_line('patch', name, options)} {replacing(out)}"
        write_atomically(out, map_views.page(name, found, again))
    finish({"model": name, **asdict(found)}, as_json, lambda console: map_views.print_map(console, found))


def command_line(command: str, name: str, options: Mapping[str, Sequence[object]]) -> str:
    """What to type to repeat a command. An option with no value is left out."""
    words = [str(word) for flag, values in options.items() for value in values for word in (flag, value)]
    return shlex.join(["rasp-anchor", command, name, *words])


def replacing(out: Path) -> str:
    """The options that write a result again in its place, for a command that keeps no ledger of its files."""
    return shlex.join(["--out", str(out), "--force"])


def model_options(
    parameters: list[str] | None, layout: str | None, bos: str | None
) -> dict[str, Sequence[object]]:
    """For `command_line`: the options that say how a MODEL argument is opened."""
    return {
        "--param": parameters or [],
        "--layout": [layout] if layout else [],
        "--bos": [] if bos is None else [bos],
    }


def free_folder(title: str, names: Collection[str], source: Source, force: bool) -> Path:
    """A folder under reports/ in which nothing would be lost: beside other results, never over them."""
    stem = re.sub(r"[^\w-]+", "-", title)[:100]
    for number in count(1):
        folder = Path("reports", f"{stem}-{number}" if number > 1 else stem)
        if not folder.is_dir():
            break
        with suppress(RaspAnchorError):
            check_folder(folder, names, force=force, source=source)
            break
    return folder


def _commands(
    task: str, options: Mapping[str, Sequence[object]], model: str | None, has_decompiled: bool, out: Path
) -> Commands:
    """The further steps on one model of the comparison that was made with these `options`."""
    again = command_line("compare", task, options)
    with_samples = command_line("compare", task, {**options, "--samples": []})
    model = model or "CHECKPOINT"
    on_task = {"--param": options["--param"], "--bos": options["--bos"]}
    return Commands(
        counterexamples=command_line("verify", task, {"--model": [model], **on_task}),
        circuit=command_line("circuit", model, {"--task": [task], **on_task}),
        decompile=None if has_decompiled else command_into(f"{again} --discover", out),
        with_rival=f"{again} --rival program.py",
        with_pairs=f"{command_line('compare', task, {**options, '--pairs': []})} --pairs FILE",
        with_samples=f"{with_samples} --samples {{samples}}",
    )


def _with_recipe(
    task: str,
    options: Mapping[str, Sequence[object]],
    base: str,
    earlier: Mapping[str, Any],
    further: Mapping[str, Any],
) -> str:
    """The same comparison, of the recipe `base` with its earlier changes and some further ones."""
    settings = [f"{setting}={value}" for setting, value in {**earlier, **further}.items()]
    return command_line("compare", task, {**options, "--recipe": [base], "--set": settings})


def _named_for_its_file(task: Task | PromptTask, name: str) -> Task | PromptTask:
    """In `mine.py:task`, the file says more than the variable."""
    file, _, variable = name.rpartition(":")
    if file.lower().endswith(".py") and task.name == variable:
        is_generic = variable in ("task", "program", "make_task")
        return replace(task, name=Path(file).stem if is_generic else f"{Path(file).stem}-{variable}")
    return task


def _rivals(task: Task | PromptTask, names: Sequence[str]) -> dict[str, Expr]:
    """The programs after --rival, each under a name that the task does not use."""
    rivals: dict[str, Expr] = {}
    for name in names:
        if not isinstance(task, Task):
            raise RaspAnchorError(
                f"{task.name} answers prompts, and such a task has no rivals. Leave out --rival."
            )
        program = load_beside(task, name)
        is_taken = program.name in (task.name, *task.rivals, *rivals)
        rivals[name if is_taken else program.name] = program.expr
    return rivals


def _without_settings(names: Sequence[str]) -> dict[str, str]:
    """What a report calls each model: its path, unless only the settings after it tell two apart."""
    paths = [split_settings(name)[0] for name in names]
    return {name: path if paths.count(path) == 1 else name for name, path in zip(names, paths, strict=True)}


def _in_twos(inputs: Sequence[list[Value]], file: Path) -> list[tuple[list[Value], list[Value]]]:
    if len(inputs) % 2:
        raise RaspAnchorError(
            f"{file} holds {len(inputs)} inputs, an odd number. "
            "Write each base, and then its source on the next line."
        )
    return list(zip(inputs[::2], inputs[1::2], strict=True))
