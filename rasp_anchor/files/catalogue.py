"""Finding a program by catalogue name or in a user's file."""

import importlib
import inspect
import os
import pkgutil
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.text_programs import file_program
from rasp_anchor.language.text.source import Source
from rasp_anchor.model.model import Model
from rasp_anchor.model.storage import from_json, to_json
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task

Factory = Callable[..., Program]

_PROGRAM_FILE = re.compile(r"(.*\.(?:py|rasp))(?::([^:]*))?", re.DOTALL | re.IGNORECASE)
_SETTINGS = ("vocab", "max_len", "causal")  # what a .rasp file takes, and a plain `Program` lets one change


@cache
def catalogue() -> Mapping[str, Factory]:
    """The `CATALOGUE` of every family in `programs/`: functions whose keyword arguments are parameters."""
    try:
        package = importlib.import_module("rasp_anchor.programs")
    except ModuleNotFoundError as error:
        raise RaspAnchorError(
            "The catalogue is hidden, because Python found the checkout's rasp_anchor folder before the "
            "installed package. Start Python in another folder, or install with: pip install -e ."
        ) from error
    factories: dict[str, Factory] = {}
    for module in pkgutil.iter_modules(package.__path__):
        family = importlib.import_module(f"{package.__name__}.{module.name}")
        factories |= getattr(family, "CATALOGUE", {})
    return factories


def program_file(name: str) -> str | None:
    """The file, if `name` has the form `file.py` or `file.rasp`, with or without `:member`."""
    found = _PROGRAM_FILE.fullmatch(name)
    return found[1] if found else None


def names_text_file(name: str) -> bool:
    """Whether `name` has the form `file.rasp` or `file.rasp:name`."""
    return (program_file(name) or "").lower().endswith(".rasp")


def load_program(name: str, /, **parameters: Any) -> Program:
    """The program or task called `name`.

    Args:
        name: a name of the catalogue; `file.py`, if that defines one program; `file.py:member`;
            `file.rasp`, for its last s-op; or `file.rasp:name`.
        parameters: keyword arguments, if the name is that of a function that makes the program. A program
            that is not a task, and any `.rasp` file, takes `vocab`, `max_len` and `causal`.

    Examples:
        >>> task = ra.load_program("identity", anchor=5)
        >>> task.compile().run([43, 5, 20, 89])
        [None, None, 20, 20]

    Note:
        A Python file is run as it is loaded, so load only files that you trust. `rasp-anchor list` shows the
        catalogue, and `rasp-anchor list NAME` the parameters of one program.
    """
    in_file = _PROGRAM_FILE.fullmatch(name)
    path, member = in_file.groups("") if in_file else (name, "")
    source: Any
    if names_text_file(name):
        source = partial(file_program, Source.read(path), member)
        label = Path(path).name
    elif in_file:
        source = _from_file(Path(path), member)
        label = member or Path(path).stem
    elif name in catalogue():
        source = catalogue()[name]
        label = name
    else:
        raise unknown("program", name, catalogue())

    # An S-op is callable too, but it is a mistake to report and not a factory.
    is_factory = callable(source) and not isinstance(source, rasp.RASPExpr)
    accepted = inspect.signature(source).parameters if is_factory else {}
    settings = {key: parameters.pop(key) for key in _SETTINGS if key in parameters and key not in accepted}
    for parameter in parameters:
        if parameter not in accepted:
            raise unknown(f"parameter of {label}:", parameter, accepted)
    program = _call(lambda: source(**parameters), path) if is_factory else source
    if not isinstance(program, Program):
        raise RaspAnchorError(
            f"{name} is a {type(program).__name__}, not a program. "
            "Wrap the expression: ra.Program(expr=..., vocab=..., max_len=...)."
        )
    if settings:
        if type(program) is not Program:  # its sampler draws inputs of its own tokens and length
            raise unknown(f"parameter of {label}:", next(iter(settings)), accepted)
        program = replace(program, **settings)
    return program if program.name else replace(program, name=label)


def load_beside(task: Program, name: str) -> Program:
    """A program to run on `task`'s inputs, such as a rival. A `.rasp` file gets its tokens and length."""
    if not names_text_file(name):
        return load_program(name)
    return load_program(name, vocab=task.vocabulary.given, max_len=task.max_len, causal=task.causal)


def load_for_data(name: str, /, **parameters: Any) -> Program:
    """`load_program`, for a caller that will draw inputs, which a `.rasp` file cannot."""
    if names_text_file(name):
        raise RaspAnchorError(
            f"{name} has no sampler, so it has no data. In a .py file, make it a task: "
            "ra.Task(expr=ra.from_rasp(text)[name], vocab=..., max_len=..., sampler=...)."
        )
    return load_program(name, **parameters)


def load_task(name: str, /, **parameters: Any) -> Task:
    """`load_program`, for a caller that needs a task with a sampler."""
    program = load_for_data(name, **parameters)
    if isinstance(program, PromptTask):
        raise RaspAnchorError(
            f"{name} answers token by token, and this needs a task with one label an input. "
            "To compare an adder's heads, run: rasp-anchor reproduce position-coupling"
        )
    if not isinstance(program, Task):
        raise RaspAnchorError(
            f"{name} has no sampler, so it has no data. Make it an ra.Task(..., sampler=...)."
        )
    return program


def compile_program(name: str, parameters: Mapping[str, Any], **options: Any) -> tuple[Model, Program]:
    """Load a program, and compile it with `options`, which are those of `Program.compile`.

    The model's `info` records the `name`, without the folder of a file, and the `parameters`.
    """
    program = load_program(name, **parameters)
    model = program.compile(**options)
    model.info["program"] = Path(name).name
    model.info["parameters"] = {key: to_json(value) for key, value in parameters.items()}
    return model, program


def program_of(model: Model, remedy: str) -> Program:
    """The catalogue program that a model file names, or else an error that ends with `remedy`.

    A model that names a .py file gets the error too: opening a model must never run anyone's code.
    """
    name = str(model.info.get("program", ""))
    if name not in catalogue():
        source = f"comes from {name}, which is not in the catalogue" if name else "does not name its program"
        raise RaspAnchorError(f"The model {source}. {remedy}.")
    parameters = model.info.get("parameters", {})
    return load_program(name, **{key: from_json(value) for key, value in parameters.items()})


def _call(users_code: Callable[[], Any], path: str) -> Any:
    """Run a program's own code. What it prints goes to standard error, and what it raises is one message."""
    try:
        with redirect_stdout(sys.stderr):
            return users_code()
    except RaspAnchorError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines_in_file = [frame.lineno for frame in frames if frame.filename == path]
        place = f"{path}:{lines_in_file[-1]}" if lines_in_file else path
        remedy = "Fix the file" if program_file(path) else "Check its parameters"
        raise RaspAnchorError(f"{place} raised {type(error).__name__}: {error}. {remedy}.") from error


def _from_file(path: Path, member: str) -> Any:
    """Run a user's file, and return its `member`, or without one its only program."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
        raise RaspAnchorError(f"There is no file {path}. Check the path.")
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # so that the file can import its neighbours
    names = _call(lambda: runpy.run_path(str(path), run_name=path.stem), str(path))
    programs = {key: value for key, value in names.items() if isinstance(value, Program)}
    programs |= names.get("CATALOGUE", {})
    if member:
        if member not in programs | names:
            raise unknown(f"name in {path}:", member, programs)
        return (names | programs)[member]
    if not programs:
        raise RaspAnchorError(
            f"{path} defines no program. Add: program = ra.Program(expr=..., vocab=..., max_len=...)"
        )
    if len(programs) > 1:
        raise RaspAnchorError(
            f"{path} defines {', '.join(programs)}. Choose one: {path}:{next(iter(programs))}"
        )
    return next(iter(programs.values()))
