"""A run part of the way through, and the file that lets it go on after a kill."""

import os
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.fingerprint import is_certain
from rasp_anchor.model import storage
from rasp_anchor.model.architecture import Array
from rasp_anchor.tasks.recipe import with_defaults
from rasp_anchor.training.feed import CHUNK

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Snapshot:
    weights: dict[str, Array]
    moments: list[Any]  # the optimiser's arrays
    history: Array = field(default_factory=lambda: np.empty((0, 2), np.float32))  # loss and accuracy by step
    curve: tuple[dict[str, float], ...] = ()
    checkpoints: dict[int, dict[str, Array]] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def step(self) -> int:
        return len(self.history)

    @property
    def losses(self) -> Array:
        return self.history[:, 0]

    @property
    def is_finite(self) -> bool:
        """Whether the weights and the latest losses are. A run stops soon after they are not."""
        return all(np.isfinite(array).all() for array in (self.history[-CHUNK:], *self.weights.values()))


def save_snapshot(path: FilePath, snapshot: Snapshot, settings: dict[str, Any]) -> None:
    arrays = {"history": snapshot.history}
    for group, weights in [("weights", snapshot.weights), *snapshot.checkpoints.items()]:
        for name, array in weights.items():
            arrays[f"{group}/{name}"] = array
    for number, array in enumerate(snapshot.moments):
        arrays[f"moments/{number}"] = np.ravel(array)
    description = {
        "settings": settings,
        "curve": [list(point.items()) for point in snapshot.curve],  # the file sorts the keys of objects
        "checkpoints": list(snapshot.checkpoints),
        "moments": [np.shape(array) for array in snapshot.moments],
        "seconds": snapshot.seconds,
    }
    storage.write(path, arrays, description)


def load_snapshot(
    path: FilePath, settings: dict[str, Any], remedy: str = "Delete it to start again"
) -> Snapshot | None:
    """None if it may be another program's. Raises if it is damaged, or is surely another run's."""
    try:
        arrays, description = storage.read(path)
        saved = description["settings"]
    except (RaspAnchorError, KeyError) as error:
        raise RaspAnchorError(f"{path} is damaged or is not a saved training run. {remedy}.") from error
    if changed := differences(saved, settings):
        raise RaspAnchorError(f"{path} holds a run with other settings ({changed}). {remedy}.")
    if not is_certain(saved.get("program")):
        return None

    def group(name: str | int) -> dict[str, Array]:
        prefix = f"{name}/"
        return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}

    shapes = description["moments"]
    return Snapshot(
        weights=group("weights"),
        moments=[arrays[f"moments/{number}"].reshape(shape) for number, shape in enumerate(shapes)],
        history=arrays["history"],
        curve=tuple(dict(point) for point in description["curve"]),
        checkpoints={step: group(step) for step in description["checkpoints"]},
        seconds=description["seconds"],
    )


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """What has changed between two sets of settings, in words. It is empty if nothing has."""
    old = {"program": new.get("program")} | with_defaults(old)  # a run need not have recorded its program
    new = with_defaults(new)
    changes = []
    for name in old | new:
        if old.get(name) == new.get(name):
            continue
        is_digest = name in ("program", "data")
        changes.append(
            f"its {name} has changed"
            if is_digest
            else f"{name} was {old.get(name)} and is now {new.get(name)}"
        )
    return "; ".join(changes)


def warn_of_doubt(path: FilePath) -> None:
    """Say why a stored run with the same settings is of no use."""
    warnings.warn(
        f"The run in {path} cannot be shown to be of this very program, so it is trained again.",
        RaspAnchorWarning,
        stacklevel=1,
    )
