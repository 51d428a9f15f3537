"""The commands `list`, `compile` and `verify`."""

import inspect
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from rasp_anchor.analysis.breaking.counterexamples import counterexamples
from rasp_anchor.checking.prove import prove
from rasp_anchor.checking.verify import verify_program
from rasp_anchor.cli.common import (
    AsJson,
    Bos,
    Causal,
    Force,
    Layout,
    MaxLen,
    ModelOption,
    Parameters,
    ProgramName,
    Vocab,
    assignments,
    finish,
    model_with_program,
    with_settings,
)
from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.catalogue import catalogue, compile_program, load_program
from rasp_anchor.files.results import check_file
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.values import show
from rasp_anchor.model.model import EDITED, Model, load
from rasp_anchor.names import names_model
from rasp_anchor.report.layers import describe_layers, show_layers
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task

SourceName = Annotated[
    str, typer.Argument(metavar="PROGRAM", help="A catalogue name, file.py[:name] or file.rasp[:name].")
]
Backend = Annotated[str, typer.Option(help="native, or tracr for tracr's own weights.")]
Raised = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="NAME=VALUE", help="Raise a size limit: values, cells or parameters."),
]


_QUICK_TO_PROVE = 2_000_000  # parameters

# The word for each kind of program and its heading in the list. A task is a program too, so it comes first.
_KINDS = {
    Task: ("task", "Tasks, which also have data to train on"),
    PromptTask: ("prompt task", "Prompt tasks, which also train and generate"),
    Program: ("program", "Other programs"),
}


def list_programs(
    name: Annotated[
        str | None, typer.Argument(metavar="[PROGRAM]", help="Describe this one in full.")
    ] = None,
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    as_json: AsJson = False,
) -> None:
    """List the catalogue, or describe one program."""
    parameters = with_settings(parameters, vocab, max_len, causal)
    if parameters and not name:
        raise RaspAnchorError("Those options are for one program. Name it: rasp-anchor list PROGRAM")
    names = [name] if name else sorted(catalogue())
    rows = [_entry(each, assignments(parameters)) for each in names]

    def grid(console: Console, pairs: list[tuple[str, str]]) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True, min_width=max(len(row["name"]) for row in rows))
        table.add_column(overflow="fold")
        for pair in pairs:
            table.add_row(*pair)
        console.print(table, soft_wrap=False)

    def view(console: Console) -> None:
        if name:
            worded = {field: _worded(value) for field, value in rows[0].items()}
            grid(console, [(field, text) for field, text in worded.items() if text])
            return
        for kind, heading in _KINDS.values():
            console.print(heading, style="bold")
            grid(console, [(row["name"], row["description"]) for row in rows if row["kind"] == kind])
            console.print()
        console.print("For a program's vocabulary, parameters, splits and recipes: rasp-anchor list PROGRAM")

    finish({"programs": rows}, as_json, view)


def _entry(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    if names_model(name):
        raise RaspAnchorError(
            f"{name} is a model, not a program. To see inside it: rasp-anchor explain {name}"
        )
    program = load_program(name, **parameters)
    kind = next(word for cls, (word, _) in _KINDS.items() if isinstance(program, cls))
    accepted = inspect.signature(catalogue()[name]).parameters if name in catalogue() else {}
    return {
        "name": program.name,
        "kind": kind,
        "description": program.description,
        "vocab": program.vocabulary.summary(),
        "max_len": program.max_len,
        "causal": program.causal,
        "layout": program.layout,
        "example": list(program.example),
        "parameters": {key: parameter.default for key, parameter in accepted.items()},
        **{field: list(getattr(program, field, ())) for field in ("splits", "rivals", "recipes")},
    }


def _worded(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{key}={default!r}" for key, default in value.items())
    return " ".join(map(show, value)) if isinstance(value, list) else str(value)


def compile_command(
    name: SourceName,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The model file to write.")] = None,
    layout: Layout = None,
    backend: Backend = "native",
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    limits: Raised = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Compile a program, and show what each layer holds and what costs most."""
    parameters = with_settings(parameters, vocab, max_len, causal)
    if names_model(name):
        raise RaspAnchorError(f"{name} is already a model file. Give a catalogue name or a program's file.")
    if out:
        check_file(out, force=force, is_repeat=_is_replaceable, kind="an unedited compiled model")
    model, program = compile_program(
        name, assignments(parameters), layout=layout, backend=backend, limits=_limits(limits)
    )
    if out:
        model.save(out)
    assert model.circuit
    record: dict[str, Any] = {"program": program.name, "file": str(out) if out else None}
    record |= describe_layers(model, model.circuit)
    record["noise"], tolerance = _proved_noise(model, program, _limits(limits))

    def view(console: Console) -> None:
        show_layers(record, console)
        if tolerance:
            console.print(tolerance)
        console.print(f"Wrote {out}" if out else "Add -o FILE.safetensors to save it.")

    finish(record, as_json, view)


def _proved_noise(model: Model, program: Program, limits: Limits) -> tuple[float | None, str]:
    """The noise that a model is proved to tolerate, and a sentence on it. Neither, if it is not proved."""
    if model.circuit is None:
        return None, ""
    if model.parameters > _QUICK_TO_PROVE:
        return None, "For the noise that a model this large tolerates, use: rasp-anchor verify --prove"
    proof = prove(model, program.expr, limits=limits)
    return (proof.noise, proof.tolerance()) if proof else (None, "")


def _is_replaceable(path: Path) -> bool:
    """Whether writing over this file loses nothing that compiling again would not bring back."""
    try:
        if path.stat().st_size == 0:
            return True
        model = load(path)
    except (RaspAnchorError, OSError):
        return False
    return model.circuit is not None and EDITED not in model.info


def _limits(limits: list[str] | None) -> Limits:
    raised = assignments(limits)
    known = [field.name for field in fields(Limits)]
    for limit, value in raised.items():
        if limit not in known:
            raise unknown("limit", limit, known)
        if type(value) not in (int, float) or not 1 <= value < 1e30:
            raise RaspAnchorError(f"The limit {limit} is {value!r}. Give a positive number: {limit}=2e9.")
    return Limits(**{limit: int(value) for limit, value in raised.items()})


def verify_command(
    name: ProgramName,
    by_proof: Annotated[
        bool, typer.Option("--prove", help="Prove it from the weights, for every input.")
    ] = False,
    model_file: ModelOption = None,
    samples: Annotated[int | None, typer.Option(min=1, help="Inputs to draw if not all can be run.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the samples.")] = 0,
    layout: Layout = None,
    backend: Backend = "native",
    parameters: Parameters = None,
    vocab: Vocab = None,
    max_len: MaxLen = None,
    causal: Causal = False,
    limits: Raised = None,
    bos: Bos = None,
    as_json: AsJson = False,
) -> None:
    """Check that a model gives its program's outputs. Exits with 1 if it does not."""
    parameters = with_settings(parameters, vocab, max_len, causal)
    if (model_file or names_model(name)) and (layout or backend != "native"):
        raise RaspAnchorError("A model file is already compiled. Leave out --layout and --backend.")
    model, program = model_with_program(name, model_file, parameters, bos, "rasp-anchor verify PROGRAM")
    if model is None:
        model = program.compile(layout=layout, backend=backend, limits=_limits(limits))

    details: dict[str, Any]
    if by_proof:
        proof = prove(model, program.expr, limits=_limits(limits))
        holds = proof.holds
        text = str(proof)
        details = {"assumptions": list(proof.assumptions), "failure": proof.failure and str(proof.failure)}
        details["noise"] = proof.noise if proof else None
    else:
        verification = verify_program(model, program, samples=samples, seed=seed)
        holds = verification.holds
        text = str(verification)
        details = asdict(verification)
        details["noise"], tolerance = _proved_noise(model, program, _limits(limits)) if holds else (None, "")
        text = f"{text}\n{tolerance}".rstrip()
    # A trained model owes nothing on inputs that its task never draws, so those are searched apart.
    if not by_proof and model.circuit is None and isinstance(program, Task | PromptTask):
        found = counterexamples(model, program, budget=samples and max(samples, 100), seed=seed)
        holds = holds and not found
        text += f"\n\nOn the task's own inputs: {found}"
        details["on_task"] = {
            "counterexamples": list(map(asdict, found)),
            "search": asdict(found.search),
            "beyond": asdict(found.beyond),
        }
    record = {"program": program.name, "method": "proof" if by_proof else "inputs", "holds": holds} | details
    finish(record, as_json, lambda console: console.print(f"{program.name}: {text}"))
    if not holds:
        raise typer.Exit(1)
