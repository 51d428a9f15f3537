"""The model file: safetensors, with one versioned JSON description and a checksum."""

import json
import math
import os
import zipfile
import zlib
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors
import safetensors.numpy

from rasp_anchor.atomic import write_atomically
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Value
from rasp_anchor.model.architecture import Array, Weights

FORMAT_VERSION = 2  # the latest. A file has the earliest version that can describe it
TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")
_KEY = "rasp_anchor"  # the only metadata key: safetensors writes several in no fixed order
_CONTAINERS = {"list": list, "set": set, "frozenset": frozenset}


def to_json(value: Value) -> Any:
    """A value as JSON that keeps its type. A JSON array is a tuple; other types are tagged."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, tuple):
        return [to_json(item) for item in value]
    if isinstance(value, Fraction):
        return {"fraction": str(value)}
    if type(value) in _CONTAINERS.values():
        items = [to_json(item) for item in value]
        if not isinstance(value, list):
            items.sort(key=repr)  # a set's own order varies by process
        return {type(value).__name__: items}
    raise RaspAnchorError(
        f"A model file cannot hold the {type(value).__name__} {value!r}. "
        "Use numbers, text, None or tuples of these as tokens and outputs."
    )


def from_json(record: Any) -> Value:
    """The inverse of `to_json`."""
    if isinstance(record, list):
        return tuple(map(from_json, record))
    if isinstance(record, dict):
        [(tag, content)] = record.items()
        constructors = {"float": float, "fraction": Fraction, **_CONTAINERS}
        return constructors[tag](from_json(content))
    return record


def _check_tokens_stay_apart(stored_tokens: list[Any]) -> None:
    """A file keeps an IntEnum as its number, for one, which may be another token of the vocabulary."""
    seen = set()
    for token in map(json.dumps, stored_tokens):
        if token in seen:
            raise RaspAnchorError(
                f"A model file would hold two different tokens as {token}. "
                "Use numbers, text, None or tuples of these as tokens."
            )
        seen.add(token)


def _checksum(weights: Weights, description: dict[str, Any]) -> int:
    total = zlib.crc32(json.dumps(description, sort_keys=True).encode())
    for name in sorted(weights):
        total = zlib.crc32(f"{name}{weights[name].shape}{weights[name].dtype}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(weights[name]).reshape(-1).data, total)
    return total


def write(
    path: str | os.PathLike[str], weights: Weights, description: dict[str, Any], version: int = 1
) -> None:
    """Save the weights with their JSON description. The same arguments always give the same bytes."""
    description = json.loads(json.dumps(description))  # as `read` will see it
    _check_tokens_stay_apart(description.get("vocab", []))
    record = {"version": version, "checksum": _checksum(weights, description), "model": description}
    text = json.dumps(record, sort_keys=True, separators=(",", ":"))
    arrays = {name: np.ascontiguousarray(array) for name, array in weights.items()}
    write_atomically(path, safetensors.numpy.save(arrays, {_KEY: text}))


def damaged(path: str | os.PathLike[str], cause: str) -> RaspAnchorError:
    return RaspAnchorError(
        f"{path} is damaged or is not a model file ({cause}). Compile or train the model again."
    )


def writer_of(path: str | os.PathLike[str]) -> Literal["us", "others"] | None:
    """Who wrote a safetensors file, whatever its name. None if it is not one, or not whole."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return "us" if _KEY in (file.metadata() or {}) else "others"
    except (safetensors.SafetensorError, OSError):
        return None


def model_file(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """A folder stands for the model file that training wrote in it."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 (unlike Path.is_dir, it does not raise on a long name)
    return Path(path, "model.safetensors") if is_folder else path


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Array], dict[str, Any]]:
    """The weights and the description that `write` saved. Raises unless the file is whole."""
    if not os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it does not raise on a long name)
        raise RaspAnchorError(f"There is no model file {path}. Check the path.")
    if os.fspath(path).lower().endswith(TORCH_SUFFIXES) and zipfile.is_zipfile(path):
        raise RaspAnchorError(f"{path} is a PyTorch file, and not a model file. Open it with ra.from_torch.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if _KEY not in (file.metadata() or {}):
                raise ValueError("it has no rasp_anchor description")
            record = json.loads(file.metadata()[_KEY])
            if record["version"] > FORMAT_VERSION:
                raise RaspAnchorError(
                    f"{path} has format version {record['version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade rasp_anchor."
                )
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if record["checksum"] != _checksum(weights, record["model"]):
            raise ValueError("its checksum does not match")
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(path, str(error)) from error
    return weights, record["model"]
