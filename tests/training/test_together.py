"""Seeds of one recipe as one vectorised program."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rasp_anchor as ra
from rasp_anchor.training import dispatch
from rasp_anchor.training.cost import Cost, cost_of
from rasp_anchor.training.dispatch import Order, seed_groups
from rasp_anchor.training.stepping import ActiveRun, _advance, finish
from rasp_anchor.training.trainer import Training


def test_seeds_trained_together_match_those_trained_alone(identity, tiny, tmp_path):
    recipe = replace(tiny, rate=1e-3)
    trainings = [Training(identity, recipe, seed, checkpoints=[7]) for seed in range(3)]
    ahead = ActiveRun(trainings[0], tmp_path / "state")
    _advance([ahead], 7)
    ahead.save()

    together = [ActiveRun(trainings[0], tmp_path / "state"), *(ActiveRun(t, None) for t in trainings[1:])]
    finish(together, None)
    for training, active in zip(trainings, together, strict=True):
        alone, run = training.run(), active.result()
        assert [point["step"] for point in run.curve] == [point["step"] for point in alone.curve]
        for name, array in alone.weights.items():
            np.testing.assert_allclose(run.weights[name], array, atol=1e-4)
            np.testing.assert_allclose(
                run.checkpoints[7].weights[name], alone.checkpoints[7].weights[name], atol=1e-5
            )
    assert not np.allclose(together[0].now.weights["W_E"], together[1].now.weights["W_E"])


def test_a_seed_that_diverges_leaves_the_others_alone(identity, tiny):
    runs = [ActiveRun(Training(identity, tiny, seed), None) for seed in range(3)]
    runs[1].now = replace(runs[1].now, weights={name: a * 1e30 for name, a in runs[1].now.weights.items()})
    finish(runs, None)
    assert [run.result().diverged for run in runs] == [None, 1, None]


def orders():
    settings = [{"rate": rate, "seed": seed, "start": [seed]} for seed in range(3) for rate in (1, 2)]
    return [Order(lambda: None, each, Path()) for each in settings]


@pytest.mark.parametrize(
    ("together", "on_accelerator", "floats", "groups"),
    [
        (None, False, 10, [[0], [2], [4], [1], [3], [5]]),
        (None, True, 10, [[0, 2, 4], [1, 3, 5]]),
        (None, True, 2**28, [[0, 2], [4], [1, 3], [5]]),
        (None, True, 2**40, [[0], [2], [4], [1], [3], [5]]),
        (2, False, 10, [[0, 2], [4], [1, 3], [5]]),
    ],
)
def test_only_seeds_of_one_recipe_share_a_program(together, on_accelerator, floats, groups, monkeypatch):
    monkeypatch.setattr(dispatch, "cost_of", lambda _: Cost(0, floats))
    assert seed_groups(orders(), together, on_accelerator) == groups


def test_the_cost_is_six_operations_a_weight_and_a_token():
    task = ra.load_program("s3-associative", max_len=4)
    recipe = ra.Recipe(layers=3, width=512, mlp_width=2048, bos=False)
    weights = 3 * 12 * 512**2
    tokens = recipe.steps * recipe.batch * 4
    assert cost_of(Training(task, recipe)).operations == pytest.approx(6 * weights * tokens, rel=0.01)
