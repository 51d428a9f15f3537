"""Running an attention layer's matrices through a compiled simulator, beside computing the layer directly."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.catalogue import load_program
from rasp_anchor.language.values import Floats
from rasp_anchor.model.model import Model

Matrices = Mapping[str, Floats]


def _normalised(weights: Floats) -> Floats:
    rows: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return rows


def _softmax(scores: Floats) -> Floats:
    return _normalised(np.exp(scores - scores.max(axis=-1, keepdims=True)))


def _attention(X: Floats, A: Floats, V: Floats) -> Floats:
    heads = _softmax(X @ A @ X.T) @ X @ V
    return np.hstack(list(heads)) if heads.ndim == 3 else heads


def _linear(Q: Floats, K: Floats, V: Floats) -> Floats:
    def elu_plus_one(x: Floats) -> Floats:
        return np.where(x > 0, x + 1, np.exp(x))

    return _normalised(elu_plus_one(Q) @ elu_plus_one(K).T) @ V


def _linformer(Q: Floats, K: Floats, V: Floats, E: Floats, F: Floats) -> Floats:
    return _softmax(Q @ (E @ K).T) @ (F @ V)


@dataclass(frozen=True)
class Form:
    """One kind of attention layer: its simulator in the catalogue, and the layer computed directly."""

    program: str
    axes: Mapping[str, tuple[str, ...]]  # of each matrix, in the order of the input
    compute: Callable[..., Floats]


_QKV = {"Q": ("n", "d"), "K": ("n", "d"), "V": ("n", "d_v")}
FORMS = (
    Form("attention", {"X": ("n", "d"), "A": ("d", "d"), "V": ("d", "d_v")}, _attention),
    Form("linear-attention", _QKV, _linear),
    Form("linformer", _QKV | {"E": ("k", "n"), "F": ("k", "n")}, _linformer),
)


@dataclass(frozen=True)
class Simulation:
    form: str
    output: list[list[float]]
    direct: list[list[float]]
    error: float
    error_bound: float


def simulate(record: Any, decimals: int = 2) -> tuple[Simulation, Model]:
    """`record` maps the names of one form's matrices to their rows."""
    form = _form_of(record)
    matrices = {name: _matrix(name, record[name]) for name in form.axes}
    model = load_program(form.program, **_sizes(form, matrices), decimals=decimals).compile()
    for name, matrix in matrices.items():
        _check_entries(name, matrix, decimals)
    return run_simulator(form, model, [matrices], decimals)[0], model


def run_simulator(
    form: Form, model: Model, instances: Sequence[Matrices], decimals: int = 2
) -> list[Simulation]:
    """One forward pass an instance. The output matrix is the start of the model's output, row by row."""
    inputs = []
    for matrices in instances:
        entries = np.concatenate([matrices[name].ravel() for name in form.axes])
        # Dividing whole numbers gives exactly the floats that the vocabulary holds, and never -0.0.
        steps = np.rint(entries * 10**decimals).astype(int).tolist()
        tokens = [step / 10**decimals for step in steps]
        inputs.append(tokens + [0.0] * (model.max_len - len(tokens)))
    results = []
    for matrices, outputs in zip(instances, model.run_batch(inputs), strict=True):
        direct = form.compute(**matrices)
        output = np.reshape(outputs[: direct.size], direct.shape)
        error = float(abs(output - direct).max())
        results.append(
            Simulation(form.program, output.tolist(), direct.tolist(), error, model.error_bound or 0)
        )
    return results


def _form_of(record: Any) -> Form:
    keys = set(record) if isinstance(record, Mapping) else set()
    nearest = min(FORMS, key=lambda form: len(keys ^ set(form.axes)))
    if keys == set(nearest.axes):
        return nearest
    faults = [f"lacks {key}" for key in nearest.axes if key not in keys]
    faults += [f"has the unknown key {key!r}" for key in sorted(keys - set(nearest.axes))]
    choices = "; ".join(f"{', '.join(form.axes)} for {form.program}" for form in FORMS)
    raise RaspAnchorError(f"The file {' and '.join(faults)}. Give a JSON object with these keys: {choices}.")


def _matrix(name: str, rows: Any) -> Floats:
    cells = np.array(rows if isinstance(rows, list) else [], object)
    if cells.ndim not in (2, 3) or not cells.size or any(isinstance(cell, list) for cell in cells.flat):
        raise RaspAnchorError(
            f"{name} is not a matrix. Give a list of equally long rows: [[0.1, 0.2], [0.3, 0.4]]."
        )
    for place, cell in np.ndenumerate(cells):
        if type(cell) not in (int, float) or not -1 <= cell <= 1:
            raise RaspAnchorError(f"{_entry(name, place)} is {cell!r}. Give a number from -1 to 1.")
    return cells.astype(np.float64)


def _sizes(form: Form, matrices: Matrices) -> dict[str, int]:
    """A and V may each be a list of matrices, one for each head."""
    sizes: dict[str, tuple[int, str]] = {}  # by axis: its size, and the matrix that first showed it
    several_heads = "A" in matrices and matrices["A"].ndim == 3
    for name, axes in form.axes.items():
        if several_heads and name != "X":
            axes = ("heads", *axes)
        shape = matrices[name].shape
        fault = f"{name} is {' x '.join(map(str, shape))}, and must be {' x '.join(axes)}"
        if len(shape) != len(axes):
            raise RaspAnchorError(f"{fault}. For several heads, give both A and V as lists of matrices.")
        for axis, size in zip(axes, shape, strict=True):
            known, source = sizes.setdefault(axis, (size, name))
            if size != known:
                raise RaspAnchorError(f"{fault}, where {source} makes {axis} = {known}. Correct its shape.")
    return {axis: size for axis, (size, _) in sizes.items()}


def _check_entries(name: str, matrix: Floats, decimals: int) -> None:
    too_precise = np.argwhere(abs(matrix - matrix.round(decimals)) > 1e-12)
    if len(too_precise):
        place = too_precise[0].tolist()
        raise RaspAnchorError(
            f"{_entry(name, place)} is {matrix[tuple(place)]}, which is not a multiple of "
            f"{10.0**-decimals:g}. Round it, or allow up to 4 decimals with --decimals."
        )


def _entry(name: str, place: Sequence[int]) -> str:
    return name + "".join(f"[{index}]" for index in place)
