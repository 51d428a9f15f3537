"""A digest of what a program does, so that a stored result is reused only for the program that made it.

Samples of its labels would miss an edit to a rare one. So this follows everything that the program can reach:
its S-ops, the bytecode of its functions, and their constants, closures and globals. Comments, line numbers
and the names of S-ops are left out. Installed libraries are taken as fixed, and are not followed.
"""

import dataclasses
import dis
import hashlib
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
from tracr.rasp import rasp

_UNCERTAIN = "uncertain-"
_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, type(...))
# These say what an S-op is called and where it was written, and not what it does.
_ONLY_DESCRIBE = {"name", "idea", "written_at", "calls", "excerpt", "unique_id", "label", "_annotations"}
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_CATALOGUE = "rasp_anchor.programs"


def fingerprint(*roots: Any) -> str:
    """Equal in every process for the same code and data. See `is_certain` for what it cannot read."""
    digest = hashlib.sha256()
    certain = True
    # An object that is met again stands for itself by its number. Holding it keeps its id from being reused.
    met: dict[int, tuple[int, Any]] = {}
    pending: list[Any] = [roots]
    while pending:
        thing = pending.pop()
        if type(thing) in _ATOMS:
            digest.update(_spelling(thing))
        elif id(thing) in met:
            digest.update(f"again {met[id(thing)][0]};".encode())
        else:
            if not isinstance(thing, tuple | frozenset | CodeType):  # Python shares these as it sees fit
                met[id(thing)] = len(met), thing
            try:
                parts = list(_parts(thing))
            except Exception:  # an open file, say. A user's class may raise anything
                certain, parts = False, []
            digest.update(f"{type(thing).__qualname__} of {len(parts)};".encode())
            pending += parts
    return ("" if certain else _UNCERTAIN) + digest.hexdigest()[:16]


def is_certain(digest: str | None) -> bool:
    """Whether two programs with this digest are the same. If not, something in them could not be read."""
    return digest is not None and _UNCERTAIN not in digest


def _spelling(atom: Any) -> bytes:
    content = atom if isinstance(atom, bytes) else ascii(atom).encode()
    return b"%d:%b" % (len(content), hashlib.sha256(content).digest() if isinstance(atom, bytes) else content)


def _parts(thing: Any) -> Iterator[Any]:
    """What decides how `thing` behaves, in an order that is the same in every process."""
    if type(thing) in (tuple, list):
        yield from thing
    elif type(thing) in (dict, MappingProxyType):
        yield from thing.items()
    elif type(thing) in (set, frozenset):
        yield from sorted(thing, key=fingerprint)
    elif isinstance(thing, np.ndarray) and thing.dtype != object:
        yield from (thing.dtype.str, thing.shape, thing.tobytes())
    elif isinstance(thing, rasp.RASPExpr):
        settings = {**vars(thing), **thing.annotations}
        if isinstance(thing, rasp.SOp):  # its default encoding is noted down only once someone asks
            settings["encoding"] = rasp.get_encoding(thing)
        yield type(thing)
        yield from ((name, settings[name]) for name in sorted(settings.keys() - _ONLY_DESCRIBE))
    elif isinstance(thing, FunctionType):
        yield from _parts_of_function(thing)
    elif isinstance(thing, CodeType):
        yield from (thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames[: thing.co_argcount])
    elif isinstance(thing, ModuleType):
        yield thing.__name__
        if not _is_library(vars(thing)):
            yield {name: value for name, value in vars(thing).items() if not name.startswith("__")}
    elif isinstance(thing, type):
        yield from _parts_of_class(thing)
    elif isinstance(thing, property):
        yield thing.fget
    elif hasattr(thing, "__wrapped__"):  # a cached function or a static method. A cache changes no answer
        yield thing.__wrapped__
    elif dataclasses.is_dataclass(thing):
        yield type(thing)
        yield from (getattr(thing, field.name) for field in dataclasses.fields(thing))
    else:
        yield from _as_pickled(thing)


def _parts_of_function(function: FunctionType) -> Iterator[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    yield from (cells, function.__defaults__, function.__kwdefaults__, vars(function))
    namespace = function.__globals__
    if _is_library(namespace):
        # One function of a library may make several lambdas, which only their code tells apart.
        yield from (function.__qualname__, function.__code__ if "<" in function.__qualname__ else None)
        return
    yield function.__code__
    mentioned = [*cells, *(function.__defaults__ or ())]
    for instruction in _instructions(function.__code__):
        argument = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and not argument.startswith("__"):
            mentioned.append(namespace.get(argument))
            yield namespace.get(argument)
        elif instruction.opname == "IMPORT_NAME":
            yield importlib.import_module(argument)
        elif instruction.opname == "LOAD_CONST":
            mentioned.append(argument)
    yield from _files_named(mentioned, Path(namespace.get("__file__") or "").parent)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of nested functions and comprehensions too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _files_named(values: list[Any], own_folder: Path) -> Iterator[bytes]:
    """A function that mentions a file, such as "inputs.json", is likely to read it when it is called."""
    for name in values:
        if isinstance(name, str | PurePath) and PurePath(name).suffix:
            paths = [Path(name), own_folder / name]
            found = filter(os.path.isfile, paths)
            with suppress(OSError):
                yield from sorted({path.read_bytes() for path in found})


def _parts_of_class(kind: type) -> Iterator[Any]:
    yield kind.__qualname__
    module = sys.modules.get(kind.__module__)
    if module is None or not _is_library(vars(module)):
        yield kind.__bases__
        members = vars(kind)
        yield {name: members[name] for name in members if _is_behaviour(name, members[name])}


def _is_behaviour(name: str, member: Any) -> bool:
    """Of a class's special members, only methods are: the rest is what Python and dataclasses note down."""
    is_special = name.startswith("__") and name.endswith("__")
    return name not in _BOOKKEEPING and (not is_special or isinstance(member, FunctionType))


def _as_pickled(thing: Any) -> Iterator[Any]:
    """Any other object says what it is made of, as it does to `pickle`."""
    reduced = getattr(thing, "__name__", None) if isinstance(thing, np.ufunc) else thing.__reduce_ex__(4)
    if isinstance(reduced, str):  # a library's own constant or function
        yield reduced
        return
    assert reduced
    yield from reduced[:3]
    yield from (list(items or ()) for items in reduced[3:5])


def _is_library(namespace: dict[str, Any]) -> bool:
    """Whether a module is Python's, ours or an installed package's. The catalogue counts as a user's."""
    name = namespace.get("__name__") or ""
    if name.startswith(_CATALOGUE):
        return False
    package = name.partition(".")[0]
    file = namespace.get("__file__")
    if not file:
        return package in sys.stdlib_module_names
    is_installed = bool({"site-packages", "dist-packages"} & set(Path(file).parts))
    return package == "rasp_anchor" or is_installed or Path(file).is_relative_to(Path(os.__file__).parent)
