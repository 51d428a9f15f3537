"""The commands that study the heads of any model: `scan` and `vectors`."""

import importlib
import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
import safetensors.numpy
import typer
from rich.console import Console

from rasp_anchor.analysis.function_vectors.extraction import function_vectors, parse_composition
from rasp_anchor.analysis.function_vectors.prompts import Pair
from rasp_anchor.analysis.scan import inputs as scan_inputs
from rasp_anchor.analysis.scan.heads import Sample, scan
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
    Vocab,
    finish,
    open_model,
    with_settings,
)
from rasp_anchor.cli.compare import command_line, model_options, replacing
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import load_program, program_of
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.reading import parse_tokens, read_lines, read_pairs, read_sequences
from rasp_anchor.files.results import check_file, result_folder
from rasp_anchor.interop.tokenizer import tokenizer_of
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.program import Program
from rasp_anchor.training.progress import progress_bar

_VECTOR_FILES = ("report.html", "result.json", "vectors.safetensors")


def scan_command(
    name: ModelName,
    text: Annotated[list[str] | None, typer.Option(help="An input to scan on. May be repeated.")] = None,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Inputs to scan on, one a line.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="For a model file: the task to draw inputs from.")] = None,
    head: Annotated[
        str | None, typer.Option(metavar="L0H1", help="Show this head's scores and pattern.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write maps and patterns here.")
    ] = None,
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    layout: Layout = None,
    bos: Bos = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Score every head for shift and broadcast."""
    from rasp_anchor.report.scan import print_head, print_scans, scan_page

    parameters = with_settings(parameters, vocab, max_len, causal)
    if out:
        check_file(out, force=force)
    model, program = open_model(name, parameters, layout, bos)
    if tokenizer_of(model):
        if task:
            raise RaspAnchorError(f"{name} reads text, so it has no task. Leave out --task.")
        lines = read_lines(inputs) if inputs else []
        texts = [*(text or []), *lines] if text or inputs else scan_inputs.SENTENCES
        sets = {"text": scan_inputs.text_samples(model, texts)}
        if anchors := scan_inputs.anchor_samples(model, np.random.default_rng(0)):
            sets["anchor prompts"] = anchors
    else:
        sets = _token_inputs(model, load_program(task) if task else program or _origin(model), text, inputs)
    scans = {title: scan(model, samples) for title, samples in sets.items()}
    chosen = {title: found.find(head) for title, found in scans.items() if head}
    if out:
        options: dict[str, Sequence[object]] = {
            "--text": text or [],
            "--inputs": [inputs] if inputs else [],
            "--task": [task] if task else [],
            **model_options(parameters, layout, bos),
        }
        write_atomically(
            out, scan_page(name, scans, command_line("scan", name, options), replacing(out), head)
        )
    (title, first), *others = scans.items()
    record = {
        "model": name,
        "on": title,
        **first.record(),
        "anchor": others[0][1].record() if others else None,
    }
    if head:
        pattern = first.patterns[chosen[title].layer, chosen[title].head]
        record["head"] = {
            **asdict(chosen[title]),
            "positions": first.positions,
            "tokens": first.labels,
            "pattern": pattern.tolist(),
        }

    def view(console: Console) -> None:
        for on, scores in chosen.items():
            print_head(console, on, scans[on], scores)
        if not head:
            print_scans(console, scans)

    finish(record, as_json, view)


def vectors_command(
    name: ModelName,
    pairs: Annotated[
        list[str],
        typer.Option(
            metavar="FILE",
            help="One task's inputs and outputs, as JSON or CSV, or a shipped list such as present-past. "
            "Repeat it for tasks that share heads.",
        ),
    ],
    compose: Annotated[
        list[str] | None, typer.Option(metavar="'D = A + B - C'", help="Try a sum of vectors on a task.")
    ] = None,
    shots: Annotated[int | None, typer.Option(help="Demonstrations a prompt. Default: up to 10.")] = None,
    heads: Annotated[int | None, typer.Option(help="How many heads to sum. Default: by validation.")] = None,
    layer: Annotated[int | None, typer.Option(help="The block to add it after. Default: likewise.")] = None,
    seed: Annotated[int, typer.Option(help="Draws the split of the pairs, and the prompts.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a report and the vectors here.")
    ] = None,
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    layout: Layout = None,
    bos: Bos = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Find the heads that carry a task, and test their function vector."""
    from rasp_anchor.report.vectors import exhibits_of, print_vectors, vectors_page

    parameters = with_settings(parameters, vocab, max_len, causal)
    shipped = importlib.import_module("rasp_anchor.programs.pair_lists")
    claim = result_folder(out, _VECTOR_FILES, force=force, source=Source(None)) if out else nullcontext()
    with claim as folder:
        tasks = _read_tasks(pairs, shipped.pair_lists())
        formulas = {formula: parse_composition(formula, tasks) for formula in compose or []}
        model, _ = open_model(name, parameters, layout, bos)
        needs_a_wrong_task = len(tasks) == 1 and tokenizer_of(model)
        controls = _unrelated(tasks, shipped.word_lists()) if needs_a_wrong_task else {}
        with progress_bar("vectors", 100) as advance:
            found = function_vectors(
                model,
                tasks,
                controls=controls,
                shots=shots,
                heads=heads,
                layer=layer,
                seed=seed,
                progress=advance,
            )
        composed = {
            formula: found.accuracy(target, sum(sign * found.vectors[task] for sign, task in terms))
            for formula, (target, terms) in formulas.items()
        }
        record = {"model": name, **found.record(), "controls": list(controls), "compositions": composed}
        if folder:
            exhibits = exhibits_of(found)
            options: dict[str, Sequence[object]] = {
                "--pairs": pairs,
                "--compose": compose or [],
                "--shots": [] if shots is None else [shots],
                "--heads": [] if heads is None else [heads],
                "--layer": [] if layer is None else [layer],
                "--seed": [seed] if seed else [],
                **model_options(parameters, layout, bos),
            }
            again = f"{command_line('vectors', name, options)} {replacing(folder.path)}"
            files: dict[str, str | bytes] = {
                "report.html": vectors_page(name, found, composed, exhibits, again),
                "vectors.safetensors": safetensors.numpy.save(found.vectors),
                "result.json": json.dumps(record),
            }
            folder.write(files, exhibits.files)
    finish(record, as_json, lambda console: print_vectors(console, found, composed))


def _origin(model: Model) -> Program | None:
    """The catalogue program that a model file names, if it still fits."""
    try:
        program = program_of(model, "")
    except RaspAnchorError:
        return None
    return program if (program.vocabulary.tokens, program.max_len) == (model.vocab, model.max_len) else None


def _token_inputs(
    model: Model, program: Program | None, texts: list[str] | None, file: Path | None
) -> dict[str, list[Sample]]:
    given = [parse_tokens([text], model.vocabulary) for text in texts or []]
    given += read_sequences(file, model.vocabulary, model.max_len) if file else []
    if given:
        return {"the given inputs": scan_inputs.token_samples(model, given, program)}
    title, drawn = scan_inputs.drawn_samples(model, program, np.random.default_rng(0))
    return {title: drawn}


def _read_tasks(sources: Sequence[str], shipped: Mapping[str, list[Pair]]) -> dict[str, list[Pair]]:
    tasks = {}
    for source in sources:
        name = "pairs" if source == "-" else Path(source).stem
        if name in tasks:
            raise RaspAnchorError(f"Two sets of pairs are called {name}. Rename one of the files.")
        if source == "-" or (Path(source).exists() and not Path(source).is_dir()):
            tasks[name] = read_pairs(source)
        elif source in shipped:
            tasks[name] = shipped[source]
        else:
            raise RaspAnchorError(
                f"There is no file {source}. Check the path, or give one of: {', '.join(shipped)}."
            )
    return tasks


def _unrelated(tasks: Mapping[str, list[Pair]], lists: Mapping[str, list[Pair]]) -> dict[str, list[Pair]]:
    """The word list that has the fewest pairs in common with the tasks, to serve as the wrong task."""
    given = {pair for pairs in tasks.values() for pair in pairs}
    name = min((name for name in lists if name not in tasks), key=lambda name: len(given & {*lists[name]}))
    return {name: lists[name]}
