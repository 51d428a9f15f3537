"""The checkpoints of one training run, and the step of each, from their names."""

import glob
import re
from pathlib import Path

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.model.storage import TORCH_SUFFIXES

_NUMBER = re.compile(r"\d+")
_LABELLED = [re.compile(rf"{label}\D?(\d+)", re.IGNORECASE) for label in ("steps?", "iters?", "epochs?")]


def checkpoint_paths(pattern: str) -> dict[int, str]:
    """By step and in order, the models in a folder, or those that a pattern like `run/*.pt` matches."""
    folder = Path(pattern).expanduser()
    matches = folder.iterdir() if folder.is_dir() else map(Path, glob.glob(str(folder)))  # noqa: PTH207
    paths = sorted(str(path) for path in matches if _is_model(path))
    if len(paths) < 2:
        raise RaspAnchorError(
            f"{pattern} has {len(paths)} checkpoint(s). Give a folder of two or more, or a pattern in "
            "quotes, such as 'run/step-*.pt'."
        )
    steps = _steps(paths)
    if steps is None:
        listed = ", ".join(Path(path).name for path in paths[:3] + paths[3:][-2:])
        raise RaspAnchorError(
            f"Cannot tell the step of each checkpoint from its name ({listed}). Give a pattern that matches "
            "only names such as step-100.pt."
        )
    return dict(sorted(zip(steps, paths, strict=True)))


def _is_model(path: Path) -> bool:
    if path.is_dir():
        return (path / "config.json").is_file() or (path / "model.safetensors").is_file()
    return path.suffix.lower() in (*TORCH_SUFFIXES, ".safetensors")


def _steps(paths: list[str]) -> list[int] | None:
    """The one number that differs between the paths. If several do, that of the step or the epoch."""
    numbers = [list(map(int, _NUMBER.findall(path))) for path in paths]
    options = []
    if len(set(map(len, numbers))) == 1:
        varying = [list(column) for column in zip(*numbers, strict=True) if len(set(column)) > 1]
        options += varying if len(varying) == 1 else []
    for label in _LABELLED:
        found = [label.findall(path) for path in paths]
        if all(found):
            options.append([int(each[-1]) for each in found])
    return next((steps for steps in options if len(set(steps)) == len(paths)), None)
