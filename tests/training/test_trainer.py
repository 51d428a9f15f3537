from dataclasses import replace

import numpy as np
import pytest
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.training.data import TrainingData, training_data
from rasp_anchor.training.loop import TrainingLoop


@pytest.fixture(scope="module")
def first(identity, tiny):
    return ra.train(identity, tiny, seed=1)


def test_the_standard_recipe_learns_the_identity_task(identity, tmp_path):
    run = ra.train(identity)
    assert run.test_accuracy >= 0.95 and run.curve[0]["loss"] > 100 * run.curve[-1]["loss"]
    run.model.save(tmp_path / "model.safetensors")
    examples = task_data(identity).held_out
    outputs = ra.load(tmp_path / "model.safetensors").run_batch(examples.inputs())
    assert np.mean(np.array(outputs)[:, -1:] == examples.answers()) == run.test_accuracy


def test_the_seed_decides_the_run_and_checkpoints_do_not(identity, tiny, first):
    again = ra.train(identity, tiny, seed=1, checkpoints=[0, 37, 130])
    np.testing.assert_equal(again.model.weights, first.model.weights)
    np.testing.assert_equal(again.checkpoints[130].weights, first.model.weights)
    assert again.curve == first.curve and again.checkpoints[37].info["step"] == 37
    assert not again.checkpoints[0].weights["b_U"].any()
    assert ra.train(identity, tiny, seed=2).curve != first.curve


def test_an_interrupted_run_goes_on_bit_for_bit(identity, tiny, first, tmp_path, monkeypatch):
    advance, steps = TrainingLoop.advance, []

    def counting(self, state, chunk, rates, recipe, start, stop):
        if len(steps) == 7:
            steps.append(0)
            raise KeyboardInterrupt
        steps.append(stop - start)
        return advance(self, state, chunk, rates, recipe, start, stop)

    monkeypatch.setattr(TrainingLoop, "advance", counting)
    options = {"seed": 1, "checkpoints": [5], "resume": tmp_path / "state"}
    with pytest.raises(KeyboardInterrupt):
        ra.train(identity, tiny, **options)
    for _ in range(2):
        resumed = ra.train(identity, tiny, **options)
        np.testing.assert_equal(resumed.model.weights, first.model.weights)
        assert (resumed.curve, resumed.scores, list(resumed.checkpoints)) == (first.curve, first.scores, [5])
    assert sum(steps) == tiny.steps


def test_a_state_file_serves_only_its_own_settings(identity, tiny, tmp_path):
    state = tmp_path / "state"
    ra.train(identity, tiny, resume=state)
    before = state.read_bytes()
    with pytest.raises(ra.RaspAnchorError, match=r"rate was 0\.01 and is now 0\.02"):
        ra.train(identity, replace(tiny, rate=0.02), resume=state)
    with pytest.raises(ra.RaspAnchorError, match="data has changed"):
        ra.train(identity, tiny, split="random", resume=state)
    assert state.read_bytes() == before
    state.write_bytes(before[:-9])
    with pytest.raises(ra.RaspAnchorError, match="damaged"):
        ra.train(identity, tiny, resume=state)


@pytest.mark.parametrize("settings", [{"rate": 1e12}, {"rate": 5, "decay": 0}], ids=["overflow", "finite"])
def test_divergence_is_reported(identity, tiny, settings):
    run = ra.train(identity, replace(tiny, **settings))
    assert 1 <= run.diverged <= tiny.steps and run.model is None and run.test_accuracy is None
    assert run.record()["status"] == "diverged"


def test_training_goes_on_from_a_given_model(identity, tiny, first):
    run = ra.train(identity, tiny, start=first.model, checkpoints=[0])
    np.testing.assert_equal(run.checkpoints[0].weights, first.model.weights)
    with pytest.raises(ra.RaspAnchorError, match=r"W_E \(102, 8\), but this run needs \(102, 16\)"):
        ra.train(identity, replace(tiny, width=16), start=first.model)


def test_own_batches_with_position_ids_a_curriculum_and_muon():
    def draw(rng, count, done):
        positions = rng.integers(4, size=(count, 1, 3))
        return Examples(
            Vocabulary("ab"), (0, 1, 2, 3), rng.integers(2, size=(count, 3)), positions[:, 0], positions
        )

    problem = TrainingData(
        name="say the position ID",
        vocabulary=Vocabulary("ab"),
        outputs=(0, 1, 2, 3),
        max_len=3,
        position_ids=(4,),
        source=draw,
    )
    recipe = ra.Recipe(
        layers=1, width=8, mlp_width=0, norm="none", steps=200, optimizer="muon", curriculum=True
    )
    assert ra.train(problem, recipe).model.run(["a", "b", "a"], positions=[[3, 0, 2]]) == [3, 0, 2]


def test_the_decay_can_spare_the_gains(identity, tiny):
    # One step, from a gradient too small to count, leaves only the decay.
    recipe = replace(tiny, norm="rms", steps=1, warmup=0, rate=0.1, decay=1, clip=1e-15, decay_norms=False)
    run = ra.train(identity, recipe, checkpoints=[0])
    np.testing.assert_allclose(run.weights["blocks.0.ln1.w"], 1, atol=1e-5)
    np.testing.assert_allclose(run.weights["W_E"], 0.9 * run.checkpoints[0].weights["W_E"], atol=1e-5)


def test_a_label_too_rare_to_be_an_output_gets_a_warning():
    def sampler(rng, count):
        return rng.integers(5, size=(count, 4)) + (rng.random((count, 1)) < 1e-5) * 5

    problem = training_data(ra.Task(expr=rasp.tokens, vocab=range(10), max_len=4, sampler=sampler))
    with pytest.warns(RaspAnchorWarning, match="too rare"):
        targets = problem.draw(np.random.default_rng(0), 400_000, 0).last_labels
    assert targets.min() == -1 and targets.max() == len(problem.outputs) - 1


@pytest.mark.parametrize("network", ["lstm", "mlp"])
def test_the_baselines_learn(network):
    task = ra.load_program("fixed-position", position=1, keys=(0, 7), length=4)
    run = ra.train(task, ra.Recipe(network=network, layers=1, width=16, norm="none", steps=200))
    assert run.model is None and run.test_accuracy > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"recipe": "standrad"}, "Did you mean 'standard'"),
        ({"recipe": {"steps": 1}}, "ra.Recipe"),
        ({"seed": -1}, "whole number"),
        ({"checkpoints": [2000]}, "no step 2000"),
        ({"recipe": "lstm", "checkpoints": [1]}, "not a Model"),
        ({"task": "identity"}, "Cannot train on a str"),
    ],
)
def test_bad_arguments(identity, arguments, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.train(**{"task": identity} | arguments)
