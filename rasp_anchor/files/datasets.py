"""A task's data under a split that a user named, and writing both its sides to files."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.catalogue import catalogue, load_beside, program_file
from rasp_anchor.files.results import result_folder
from rasp_anchor.files.rows import csv_text
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Value, identity
from rasp_anchor.model.storage import to_json
from rasp_anchor.tasks.data import TaskData, task_data
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.labelling import Side
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.task import Expressions, Task

FORMATS = ("jsonl", "csv", "npz")
SIDES: tuple[Side, ...] = ("train", "test")
Records = list[dict[str, Any]]
_SUMMARY = "summary.json"


def load_data(task: Task | PromptTask, split: str | None = None) -> TaskData:
    """`task_data`, where a split may also be a program of the catalogue or of a file."""
    return task_data(task, split, lambda name: _find_split(task, name))


def _find_split(task: Task | PromptTask, name: str) -> Expr | None:
    if program_file(name):
        return load_beside(task, name).expr
    program = name.partition(":")[0]
    if program not in catalogue():
        return None
    return Expressions("split", {program: catalogue()[program]})[name]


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
    data = load_data(task, split)
    if file_format != "jsonl" and isinstance(task, PromptTask):
        raise RaspAnchorError(f"{task.name} has responses and position IDs. Use --format jsonl.")
    if file_format != "jsonl" and isinstance(task, Task) and task.scored is not None:
        raise RaspAnchorError(f"{task.name} has a label at each scored position. Use --format jsonl.")
    encode = {"jsonl": _jsonl, "csv": _csv, "npz": _npz}[file_format]
    names = [*(f"{side}.{file_format}" for side in SIDES), _SUMMARY]

    # The same command writes the same bytes, so those tell its own files from any others.
    with result_folder(folder, names, force=force, is_repeat=lambda _: True, reproducible=True) as claimed:
        sides = {}
        for number, (side, size) in enumerate(zip(SIDES, sizes, strict=True)):
            rng = np.random.default_rng([seed, 5, number])
            sides[side] = _records(task, data.draw(rng, size, side))
        summary = {"version": 1, "task": task.name, "split": data.split, "seed": seed, **_counts(sides)}
        contents = [*map(encode, sides.values()), json.dumps(summary, indent=2).encode() + b"\n"]
        claimed.write(dict(zip(names, contents, strict=True)))
    return summary | {"files": [str(folder / name) for name in names]}


def _counts(sides: Mapping[Side, Records]) -> dict[str, Any]:
    """How varied each side is, and how far the two have inputs and labels in common."""
    inputs = {}
    labels = {}
    counts: dict[str, Any] = {}
    for side, records in sides.items():
        inputs[side] = {identity(record["tokens"]) for record in records}
        labels[side] = {identity(record["label"]) for record in records}
        counts[side] = {"examples": len(records), "distinct": len(inputs[side]), "labels": len(labels[side])}
    counts["overlap"] = len(inputs["train"] & inputs["test"])
    counts["unseen_labels"] = len(labels["test"] - labels["train"])
    return counts


def _records(task: Task | PromptTask, examples: Examples) -> Records:
    """One record an example, in the form that suits the task."""
    position_ids = examples.position_ids() or []
    records: Records = []
    for row, (tokens, labels) in enumerate(zip(examples.inputs(), examples.answers(), strict=True)):
        if isinstance(task, PromptTask):
            response = labels[:-1]  # without the end token
            prompt = tokens[: len(tokens) - len(response)]
            records.append({"tokens": prompt, "label": response, "positions": position_ids[row]})
        elif task.scored is not None:
            scored = np.flatnonzero(examples[row : row + 1].scored[0]).tolist()
            records.append({"tokens": tokens, "label": labels, "scored": scored})
        elif task.every_position:
            records.append({"tokens": tokens, "label": labels[-1], "running": labels})
        else:
            records.append({"tokens": tokens, "label": labels[-1]})
    return records


def _jsonl(rows: Records) -> bytes:
    encoder = json.JSONEncoder(default=to_json, ensure_ascii=False)
    return "".join(encoder.encode(row) + "\n" for row in rows).encode()


def _csv(rows: Records) -> bytes:
    longest = max(len(row["tokens"]) for row in rows)
    header = [*(f"token_{place}" for place in range(longest)), "label"]
    cells = []
    for row in rows:
        blanks = [""] * (longest - len(row["tokens"]))
        cells.append([*row["tokens"], *blanks, row["label"]])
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
    is_plain = len(kinds) == 1 and kinds <= {bool, int, float, str}
    array = np.array(values) if is_plain else None
    if array is None or array.dtype == object:  # the latter for huge whole numbers
        named = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise RaspAnchorError(
            f"A NumPy array cannot keep these {named} values as they are. Use --format jsonl."
        )
    return array
