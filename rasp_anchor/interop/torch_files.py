"""Reading PyTorch's files. They are pickles, so they are only ever opened with `weights_only=True`."""

import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, import_extra
from rasp_anchor.model.architecture import Array


def read_torch_file(path: Path) -> Any:
    """What the file holds, which is tensors and plain containers."""
    torch = import_extra("torch", "torch")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise RaspAnchorError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # a file that is cut short makes the unpickler raise almost anything
        needed = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if needed:
            raise RaspAnchorError(
                f"{path} holds a Python object ({needed[1]}), and opening that could run any code. If you "
                "trust the file, load it yourself, and give the module to ra.from_torch or save its "
                "state_dict()."
            ) from error
        raise RaspAnchorError(
            f"{path} is damaged, or is not what torch.save makes of a state dict. Download or save it again."
        ) from error


def state_dict_in(saved: Any, name: str) -> dict[str, Array]:
    """The tensors of a state dict, or of the only one in a training checkpoint, as float32."""
    found = dict(_state_dicts(saved, ""))
    if len(found) > 1:
        raise RaspAnchorError(
            f"{name} holds several state dicts: {', '.join(list(found)[:10])}. Load it with "
            "torch.load(path, weights_only=True), and give one of them to ra.from_torch."
        )
    if not found:
        raise RaspAnchorError(f"{name} holds no state dict. Give what a module's state_dict() returns.")
    [tensors] = found.values()
    return {key: _as_float32(tensor) for key, tensor in tensors.items()}


def _state_dicts(saved: Any, path: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each dict of tensors whose names have dots. An optimiser's state has none."""
    if not isinstance(saved, Mapping):
        return
    tensors = {str(key): value for key, value in saved.items() if hasattr(value, "shape")}
    if any("." in key for key in tensors) or (not path and tensors and len(tensors) == len(saved)):
        yield path, tensors
        return
    for key, value in saved.items():
        yield from _state_dicts(value, f"{path}[{key!r}]")


def _as_float32(tensor: Any) -> Array:
    """A copy, since a module's own tensors change as it trains."""
    return np.array(
        tensor.detach().float().cpu().numpy() if hasattr(tensor, "detach") else tensor, np.float32
    )
