"""What a name on the command line stands for: a program, or a model that already has its weights.

    identity, mine.py, mine.rasp:lagged   a program, from the catalogue or a file
    model.safetensors                     a model file
    mine.pt:causal=true,activation=relu   a PyTorch file, and after a colon the arguments of `from_torch`
    runs/identity-standard-0              a folder that `train` wrote
    checkpoints/tiny                      a folder in Hugging Face's format, such as an export
    openai-community/gpt2, gpt2           a model on the Hugging Face hub

This module is not in `files/` because it reads checkpoints through `interop/`, which writes through `files/`.
"""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.catalogue import catalogue, load_program, program_file
from rasp_anchor.files.series import checkpoint_paths
from rasp_anchor.files.text_settings import literal_or_text, parse_vocab
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model, load
from rasp_anchor.model.storage import TORCH_SUFFIXES, writer_of
from rasp_anchor.tasks.program import Program

_HUB_ALIASES = {"gpt2": "openai-community/gpt2"}
_MODEL_SUFFIXES = (".safetensors", *TORCH_SUFFIXES)
_WITH_SETTINGS = re.compile(r"(.+?):([a-z_-]+=.*)", re.DOTALL)
_NEXT_SETTING = re.compile(r",\s*(?=[a-z_-]+=)")


def resolve(
    name: str | os.PathLike[str], parameters: Mapping[str, Any] | None = None, *, bos: Value = None
) -> Program | Model:
    """The program or the model that `name` stands for.

    Args:
        name: any of the forms that this module lists.
        parameters: keyword arguments for a program.
        bos: for a checkpoint, a token to put before every input, as in `load_pretrained`, or "none".
    """
    name = os.fspath(name)
    if names_model(name):
        if parameters:
            raise RaspAnchorError(f"{name} is already compiled or trained. Leave out --param.")
        return resolve_model(name, bos=bos)
    _refuse_bos(name, bos)
    return load_program(name, **(parameters or {}))


def resolve_model(name: str | os.PathLike[str], *, bos: Value = None) -> Model:
    """`resolve` for a name that can only be a model's, such as the one after `--model`."""
    path, settings = split_settings(os.fspath(name))
    return _open(path, settings, bos)


def resolve_series(pattern: str, *, bos: Value = None) -> dict[int, Model]:
    """By step, the checkpoints in a folder or under a pattern. Settings may follow, as for one model."""
    pattern, settings = split_settings(pattern)
    return {step: _open(path, settings, bos) for step, path in checkpoint_paths(pattern).items()}


def split_settings(name: str) -> tuple[str, dict[str, Any]]:
    """A model's path, and the settings that follow it, as in `mine.pt:causal=true,vocab=0..9`."""
    found = _WITH_SETTINGS.fullmatch(name)
    if found is None or os.path.exists(name):  # noqa: PTH110 (see `_is_file`)
        return name, {}
    settings = {}
    for pair in _NEXT_SETTING.split(found[2]):
        key, _, text = pair.partition("=")
        settings[key.replace("-", "_")] = (
            _values(text) if key in ("vocab", "outputs") else literal_or_text(text)
        )
    return found[1], settings


def _values(text: str) -> list[Value]:
    """As after --vocab. But a model's tokens are numbers if they look so, unless JSON says otherwise."""
    words = parse_vocab(text)
    if text.lstrip().startswith("["):
        return words
    return [
        literal_or_text(word) if re.fullmatch(r"0|-?[1-9][0-9]*|True|False", word) else word for word in words
    ]


def _open(path: str, settings: dict[str, Any], bos: Value) -> Model:
    # Late, since a command that names a program reads no checkpoint.
    from rasp_anchor.interop.checkpoint_files import WEIGHT_FILES
    from rasp_anchor.interop.from_torch import from_torch
    from rasp_anchor.interop.pretrained import load_pretrained

    bos = settings.get("bos") if bos is None else bos
    settings = {name: value for name, value in settings.items() if name != "bos"}
    if bos is not None:
        settings["bos"] = False if bos == "none" else bos

    file = Path(path)
    if _is_folder(path) and not _is_file(file / "config.json"):
        path = _model_file_in(path)
    elif _is_folder(path) or _may_be_on_the_hub(path):
        return _called(load_pretrained, path if _is_folder(path) else _HUB_ALIASES.get(path, path), settings)
    is_torch_file = path.lower().endswith(TORCH_SUFFIXES) and writer_of(path) != "us"
    if is_torch_file or writer_of(path) == "others":
        if file.name in WEIGHT_FILES and _is_file(file.with_name("config.json")):
            return _called(load_pretrained, str(file.parent), settings)
        return _called(from_torch, path, settings)
    _refuse_bos(path, bos)
    return _called(_load_as, path, settings)


def _load_as(path: str, *, readout: str | None = None) -> Model:
    return load(path).with_readout(readout) if readout else load(path)


def _called(opener: Callable[..., Model], path: str, settings: Mapping[str, Any]) -> Model:
    known = list(inspect.signature(opener).parameters)[1:]
    for name in settings.keys() - known:
        raise unknown(f"setting for {path}:", name, known)
    return opener(path, **settings)


def names_model(name: str) -> bool:
    """Whether `resolve` takes `name` for a model. It reads no file and asks no server."""
    if program_file(name):
        return False
    name, _ = split_settings(name)
    if name.lower().endswith(_MODEL_SUFFIXES) or _is_file(name):
        return True
    if name in catalogue():  # write ./identity for a folder of that name
        return False
    return _is_folder(name) or _may_be_on_the_hub(name)


def _may_be_on_the_hub(name: str) -> bool:
    """A name reaches the hub only if it has an owner, so that a misspelt program never does."""
    if name.lower().endswith(_MODEL_SUFFIXES) or _is_file(name):
        return False
    return "/" in name or name in _HUB_ALIASES


def _model_file_in(folder: str) -> str:
    file = Path(folder, "model.safetensors")
    if not _is_file(file):
        raise RaspAnchorError(
            f"The folder {folder} has no config.json and no model.safetensors. Give a folder that `train`, "
            "`export` or transformers' `save_pretrained` wrote."
        )
    return str(file)


def _refuse_bos(name: str, bos: Value) -> None:
    if bos is not None:
        raise RaspAnchorError(
            f"Only a checkpoint or a PyTorch file takes --bos, and {name} is neither. Leave it out."
        )


# Unlike Path's methods, these two answer False for a name that is too long or may not be read.
_is_file = os.path.isfile
_is_folder = os.path.isdir
