"""Writing both sides of a task's split to files."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from rasp_anchor.atomic import write_atomically
from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.formats import csv_text
from rasp_anchor.language.values import Value, as_objects, identity
from rasp_anchor.model.storage import to_json
from rasp_anchor.tasks import transcripts
from rasp_anchor.tasks.data import Side, task_data
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Task

FORMATS = ("jsonl", "csv", "npz")
SIDES: tuple[Side, ...] = ("train", "test")
Records = list[dict[str, Any]]


def write_dataset(
    task: Task | PromptTask,
    folder: Path,
    sizes: tuple[int, int],
    *,
    split: str | None = None,
    seed: int = 0,
    file_format: str = "jsonl",
    force: bool = False,
) -> dict[str, Any]:
    """Write train.*, test.* and summary.json, and return the summary. `sizes` are those of the two sides."""
    if file_format not in FORMATS:
        raise unknown("format", file_format, FORMATS)
    if isinstance(task, PromptTask):
        if split not in (None, "length"):
            raise unknown("split", split, ["length"])
        if file_format != "jsonl":
            raise RaspAnchorError(f"{task.name} has responses and position IDs. Use --format jsonl.")
    sides = {
        side: _draw(task, split, side, np.random.default_rng([seed, 5, number]), size)
        for number, (side, size) in enumerate(zip(SIDES, sizes, strict=True))
    }
    inputs = {side: {identity(row["tokens"]) for row in rows} for side, rows in sides.items()}
    labels = {side: {identity(row["label"]) for row in rows} for side, rows in sides.items()}
    summary: dict[str, Any] = {
        "version": 1,
        "task": task.name,
        "split": "length" if isinstance(task, PromptTask) else task_data(task, split).split,
        "seed": seed,
        **{
            str(side): {"examples": len(rows), "distinct": len(inputs[side]), "labels": len(labels[side])}
            for side, rows in sides.items()
        },
        "overlap": len(inputs["train"] & inputs["test"]),
        "unseen_labels": len(labels["test"] - labels["train"]),
    }
    encode = {"jsonl": _jsonl, "csv": _csv, "npz": _npz}[file_format]
    files = {folder / f"{side}.{file_format}": encode(rows) for side, rows in sides.items()}
    files[folder / "summary.json"] = json.dumps(summary, indent=2).encode() + b"\n"
    for path, content in files.items():
        if not force and path.is_file() and path.read_bytes() != content:
            raise RaspAnchorError(
                f"{path} exists and holds other data. Choose another --out, or add --force."
            )
    for path, content in files.items():
        write_atomically(path, content)
    return summary | {"files": list(map(str, files))}


def _draw(
    task: Task | PromptTask, split: str | None, side: Side, rng: np.random.Generator, size: int
) -> Records:
    if isinstance(task, PromptTask):
        bounds = (1, task.train_size) if side == "train" else (task.train_size + 1, task.test_size)
        if bounds[0] > bounds[1]:
            raise RaspAnchorError("The split 'length' leaves no test inputs. Set test_size above train_size.")
        return transcripts.draw(task, rng, size, *bounds).records()
    examples = task_data(task, split).draw(rng, size, side)
    rows = [{"tokens": x, "label": y} for x, y in zip(examples.inputs(), examples.answers(), strict=True)]
    if examples.running is not None:
        for row, outputs in zip(rows, as_objects(examples.values)[examples.running].tolist(), strict=True):
            row["running"] = outputs[: len(row["tokens"])]
    return rows


def _jsonl(rows: Records) -> bytes:
    encoder = json.JSONEncoder(default=to_json, ensure_ascii=False)
    return "".join(encoder.encode(row) + "\n" for row in rows).encode()


def _csv(rows: Records) -> bytes:
    longest = max(len(row["tokens"]) for row in rows)
    header = [*(f"token_{place}" for place in range(longest)), "label"]
    cells = ([*row["tokens"], *[""] * (longest - len(row["tokens"])), row["label"]] for row in rows)
    return csv_text(header, cells).encode()


def _npz(rows: Records) -> bytes:
    if len({len(row["tokens"]) for row in rows}) > 1:
        raise RaspAnchorError(
            "The inputs differ in length, so they fill no array. Use --format jsonl or csv."
        )
    tokens = _array([token for row in rows for token in row["tokens"]]).reshape(len(rows), -1)
    buffer = io.BytesIO()
    np.savez(buffer, tokens=tokens, label=_array([row["label"] for row in rows]))
    return buffer.getvalue()


def _array(values: list[Value]) -> Any:
    kinds = set(map(type, values))
    if len(kinds) > 1 or not kinds <= {bool, int, float, str} or (array := np.array(values)).dtype == object:
        named = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise RaspAnchorError(
            f"A NumPy array cannot keep these {named} values as they are. Use --format jsonl."
        )
    return array
