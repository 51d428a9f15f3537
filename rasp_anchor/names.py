"""What a name on the command line stands for: a program, or a model that already has its weights.

    identity, mine.py, mine.rasp:lagged   a program, from the catalogue or a file
    model.safetensors                     a model file
    runs/identity-standard-0              a folder that `train` wrote
    checkpoints/tiny                      a folder in Hugging Face's format, such as an export
    openai-community/gpt2, gpt2           a model on the Hugging Face hub

This module is not in `files/` because it reads checkpoints through `interop/`, which writes through `files/`.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import catalogue, load_program, program_file
from rasp_anchor.interop.pretrained import load_pretrained
from rasp_anchor.language.values import Value
from rasp_anchor.model.model import Model, load
from rasp_anchor.tasks.program import Program

_HUB_ALIASES = {"gpt2": "openai-community/gpt2"}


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
    name = os.fspath(name)
    if _is_folder(name):
        is_checkpoint = _is_file(Path(name, "config.json"))
        if not is_checkpoint:
            name = _model_file_in(name)
    else:
        is_checkpoint = _may_be_on_the_hub(name)
        name = _HUB_ALIASES.get(name, name) if is_checkpoint else name
    if is_checkpoint:
        return load_pretrained(name, bos=False if bos == "none" else bos)
    _refuse_bos(name, bos)
    return load(name)


def names_model(name: str) -> bool:
    """Whether `resolve` takes `name` for a model. It reads no file and asks no server."""
    if program_file(name):
        return False
    if name.lower().endswith(".safetensors") or _is_file(name):
        return True
    if name in catalogue():  # write ./identity for a folder of that name
        return False
    return _is_folder(name) or _may_be_on_the_hub(name)


def _may_be_on_the_hub(name: str) -> bool:
    """A name reaches the hub only if it has an owner, so that a misspelt program never does."""
    if name.lower().endswith(".safetensors") or _is_file(name):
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
            f"Only a Hugging Face checkpoint takes --bos, and {name} is none. Leave it out."
        )


# Unlike Path's methods, these two answer False for a name that is too long or may not be read.
_is_file = os.path.isfile
_is_folder = os.path.isdir
