"""Small models that our trainer made, frozen so that a change of verdict is a change in the judge.

`python tests/trained_models.py [NAME...]` trains them again, with seed 0.
"""

import sys
from pathlib import Path

import numpy as np
from tracr.rasp import rasp

import rasp_anchor as ra

FOLDER = Path(__file__).parent / "analysis" / "trained"
T, INDEX, EQ = rasp.tokens, rasp.indices, rasp.Comparison.EQ
WIDE = {
    "norm_first": True,
    "embedding_scale": 0.3,
    "optimizer": "muon",
    "rate": 5e-3,
    "decay": 0.1,
    "steps": 2000,
}


def uniform(size, length):
    return lambda rng, count: rng.integers(size, size=(count, length))


def induction(pick=ra.first):
    def sampler(rng, count):
        different = np.argsort(rng.random((count, 12)), axis=1)[:, :6]
        return np.c_[different, different[np.arange(count), rng.integers(5, size=count)]]

    after_me = rasp.Select(ra.shift(T, default=-1).named("previous"), T, EQ)
    return ra.Task(
        expr=pick(after_me, T).named("next"), vocab=range(12), max_len=7, causal=True, sampler=sampler
    )


def modular_sum():
    first, second = ra.shift(T, 2, default=0).named("first"), ra.shift(T, 1, default=0).named("second")
    total = rasp.SequenceMap(lambda a, b: None if "=" in (a, b) else (a + b) % 23, first, second)
    sampler = ra.planted([range(23), range(23), "="], fillers=range(23), length=3)
    return ra.Task(
        expr=total.named("total"), vocab=[*range(23), "="], max_len=3, causal=True, sampler=sampler
    )


def bracket_depth():
    def sampler(rng, count):
        depth, steps = np.zeros(count, int), []
        for _ in range(16):
            opens = (depth == 0) | ((depth < 3) & (rng.random(count) < 0.5))
            depth += np.where(opens, 1, -1)
            steps.append(np.where(opens, "(", ")"))
        return np.column_stack(steps)

    opened = rasp.SelectorWidth(rasp.Select(T, T, lambda key, _: key == "(")).named("opened")
    depth = rasp.SequenceMap(lambda count, index: min(max(2 * count - index - 1, 0), 3), opened, INDEX)
    return ra.Task(expr=depth, vocab="()", max_len=16, causal=True, sampler=sampler, every_position=True)


SETUPS = {
    "induction": (induction, ra.Recipe(heads=1, width=32, mlp_width=0, **WIDE)),
    "modular-sum": (modular_sum, ra.Recipe(layers=1, heads=2, width=64, mlp_width=128, **WIDE)),
    "bracket-depth": (bracket_depth, ra.Recipe(layers=1, heads=1, width=16, mlp_width=32, **WIDE)),
    "composite": (lambda: ra.load_program("composite"), "standard"),
}


def frozen(name):
    return ra.load(FOLDER / f"{name}.safetensors")


if __name__ == "__main__":
    for name in sys.argv[1:] or SETUPS:
        make_task, recipe = SETUPS[name]
        run = ra.train(make_task(), recipe, 0)
        run.model.save(FOLDER / f"{name}.safetensors")
        print(name, run.test_accuracy, ra.compare(make_task(), run.model).runs[0].reason)
