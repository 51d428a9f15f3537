"""The attention simulator's size and error against the size of the matrices."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from rasp_anchor.files.catalogue import load_program
from rasp_anchor.studies.simulation import FORMS, Form, Matrices, run_simulator
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table

_PER_SHAPE = 16  # instances; with 64 shapes, just over a thousand


@dataclass(frozen=True)
class _Measured:
    sizes: dict[str, int]
    row: list[object]  # of the table
    errors: list[float]  # the largest of each seed
    bound: float


def _instance(form: Form, sizes: dict[str, int], rng: np.random.Generator, extreme: bool) -> Matrices:
    """Random matrices. `extreme` ones have only entries of ±1, which give the largest scores."""
    entries = np.array([-1.0, 1.0]) if extreme else np.arange(-100, 101) / 100
    matrices = {}
    for name, axes in form.axes.items():
        is_per_head = "heads" in sizes and name != "X"
        named_axes = ("heads", *axes) if is_per_head else axes
        matrices[name] = rng.choice(entries, [sizes[axis] for axis in named_axes])
    return matrices


def _measure(form: Form, lab: Lab, count: int, **sizes: int) -> _Measured:
    model = load_program(form.program, **sizes).compile()
    assert model.circuit and model.error_bound
    errors = []
    for seed in lab.seeds:
        rng = np.random.default_rng([seed, *sizes.values()])
        instances = [_instance(form, sizes, rng, extreme=number % 4 == 0) for number in range(count)]
        errors.append(max(result.error for result in run_simulator(form, model, instances)))

    label = f"{sizes['heads']} heads" if "heads" in sizes else form.program.removesuffix("-attention")
    shape = [model.max_len, model.network.blocks, len(model.circuit.heads), model.network.width]
    row = [label, sizes["n"], *shape, f"{max(errors):.1e}", f"{model.error_bound:.1e}"]
    return _Measured(sizes, row, errors, model.error_bound)


def _over_bound(results: Sequence[_Measured]) -> int:
    return sum(max(result.errors) > result.bound for result in results)


def bound_claim(results: Sequence[_Measured]) -> str:
    over = _over_bound(results)
    noun = "models" if over > 1 else "model"
    return f"{over or 'No'} {noun} exceeded the bound that the compiler states."


def run(lab: Lab) -> Findings:
    softmax, linear, linformer = FORMS
    top = 2 if lab.small else 4
    count = 4 if lab.small else _PER_SHAPE
    larger_sides = () if lab.small else (6, 8)

    shapes = product(range(1, top + 1), repeat=3)
    grid = [_measure(softmax, lab, count, n=n, d=d, d_v=d_v) for n, d, d_v in shapes]
    larger = [_measure(softmax, lab, count, n=n, d=n, d_v=n) for n in larger_sides]
    largest = {"n": top, "d": top, "d_v": top}
    others = [
        _measure(softmax, lab, count, **largest, heads=2),
        _measure(linear, lab, count, **largest),
        _measure(linformer, lab, count, **largest, k=2),
    ]

    error = max(max(result.errors) for result in grid)
    bound = max(result.bound for result in grid)
    every = grid + larger + others
    square = [result for result in grid + larger if len(set(result.sizes.values())) == 1]
    sides = [result.sizes["n"] for result in square]
    series = [
        Series("stated bound", sides, [[float(np.log10(result.bound))] for result in square]),
        Series("largest measured", sides, [np.log10(result.errors).tolist() for result in square]),
    ]
    columns = ["Form", "Size", "Tokens", "Layers", "Heads", "Width", "Error", "Bound"]
    return Findings(
        summary=[
            f"On {len(grid) * count * len(lab.seeds):,} random instances of all {len(grid)} shapes up to "
            f"{top} x {top}, the largest error is {error:.1e} and the largest bound is {bound:.2g}.",
            bound_claim(every),
        ],
        sections=[
            Table("Square matrices", columns=columns, rows=[result.row for result in square + others]),
            Plot("Error against matrix size", x="n = d = d_v", y="log10 of the error", series=series),
        ],
        data={"largest_error": error, "largest_bound": bound, "models_over_bound": _over_bound(every)},
    )


STUDY = Study(
    title="The universal attention simulator: size and error", source="arXiv:2506.18739", run=run, seeds=1
)
