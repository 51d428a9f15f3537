"""The attention simulator's size and error against the size of the matrices."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from rasp_anchor.files.catalogue import load_program
from rasp_anchor.studies.simulation import FORMS, Form, run_simulator
from rasp_anchor.studies.study import Findings, Lab, Plot, Series, Study, Table

_PER_SHAPE = 16  # instances; with 64 shapes, just over a thousand


@dataclass(frozen=True)
class _Measured:
    sizes: dict[str, int]
    row: list[object]
    errors: list[float]  # the largest of each seed
    bound: float


def _measure(form: Form, lab: Lab, count: int, **sizes: int) -> _Measured:
    model, errors = load_program(form.program, **sizes).compile(), []
    assert model.circuit and model.error_bound
    for seed in lab.seeds:
        rng, instances = np.random.default_rng([seed, *sizes.values()]), []
        for instance in range(count):
            # One in four has only entries of ±1, which give the largest scores.
            entries = np.arange(-100, 101) / 100 if instance % 4 else np.array([-1.0, 1.0])
            shapes = {name: [sizes[axis] for axis in axes] for name, axes in form.axes.items()}
            for name in "AV" if "heads" in sizes else ():
                shapes[name].insert(0, sizes["heads"])
            instances.append({name: rng.choice(entries, shape) for name, shape in shapes.items()})
        errors.append(max(result.error for result in run_simulator(form, model, instances)))
    label = f"{sizes['heads']} heads" if "heads" in sizes else form.program.removesuffix("-attention")
    width, heads = model.weights["W_E"].shape[1], len(model.circuit.heads)
    row = [label, sizes["n"], model.max_len, model.network.blocks, heads, width]
    return _Measured(
        sizes, [*row, f"{max(errors):.1e}", f"{model.error_bound:.1e}"], errors, model.error_bound
    )


def run(lab: Lab) -> Findings:
    softmax, linear, linformer = FORMS
    top, count = (2, 4) if lab.small else (4, _PER_SHAPE)
    shapes = product(range(1, top + 1), repeat=3)
    grid = [_measure(softmax, lab, count, n=n, d=d, d_v=d_v) for n, d, d_v in shapes]
    larger = [_measure(softmax, lab, count, n=n, d=n, d_v=n) for n in (() if lab.small else (6, 8))]
    square = [result for result in grid + larger if len(set(result.sizes.values())) == 1]
    largest = {"n": top, "d": top, "d_v": top}
    others = [
        _measure(softmax, lab, count, **largest, heads=2),
        _measure(linear, lab, count, **largest),
        _measure(linformer, lab, count, **largest, k=2),
    ]
    error, bound = max(max(result.errors) for result in grid), max(result.bound for result in grid)
    over = sum(max(result.errors) > result.bound for result in grid + larger + others)
    sides = [result.sizes["n"] for result in square]
    columns = ["Form", "Size", "Tokens", "Layers", "Heads", "Width", "Error", "Bound"]
    return Findings(
        summary=[
            f"On {len(grid) * count * len(lab.seeds):,} random instances of all {len(grid)} shapes up to "
            f"{top} x {top}, the largest error is {error:.1e} and the largest bound is {bound:.2g}.",
            f"{over or 'No'} model{'' if over < 2 else 's'} exceeded the bound that the compiler states.",
        ],
        sections=[
            Table("Square matrices", columns=columns, rows=[result.row for result in square + others]),
            Plot(
                "Error against matrix size",
                x="n = d = d_v",
                y="log10 of the error",
                series=[
                    Series("stated bound", sides, [[float(np.log10(result.bound))] for result in square]),
                    Series(
                        "largest measured", sides, [np.log10(result.errors).tolist() for result in square]
                    ),
                ],
            ),
        ],
        data={"largest_error": error, "largest_bound": bound, "models_over_bound": over},
    )


STUDY = Study(
    title="The universal attention simulator: size and error", source="arXiv:2506.18739", run=run, seeds=1
)
