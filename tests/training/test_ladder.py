"""Choosing a recipe for a task that names none, and saying why a run has not learned."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.tasks.data import task_data
from rasp_anchor.training.cost import cost_of
from rasp_anchor.training.ladder import BUDGET, climb, rungs_for
from rasp_anchor.training.trainer import Training
from rasp_anchor.training.trend import trend_of

SOURCE = """
from tracr.rasp import rasp
import rasp_anchor as ra
task = ra.Task(
    expr=ra.shift(rasp.tokens), vocab=range(6), max_len=5, causal=True,
    sampler=ra.planted(fillers=range(6), length=5),
)
"""


def task_of(expr, length=5, tokens=6):
    sampler = ra.planted(fillers=range(tokens), length=length)
    return ra.Task(expr=expr, vocab=range(tokens), max_len=length, causal=True, sampler=sampler)


PREVIOUS = task_of(ra.shift(rasp.tokens))


def finished(validation, test=0.0):
    scores = {"validation": {"accuracy": validation}, "test": {"accuracy": test}}
    return {"diverged_at": None, "scores": scores, "curve": [{"accuracy": 1.0}]}


def test_the_network_is_as_deep_and_as_wide_as_the_compiled_program():
    back = [ra.shift(rasp.tokens, steps, default=0) for steps in (1, 2, 3)]
    total = back[0] + back[1] + back[2]
    pointed = ra.last(rasp.Select(rasp.tokens, total, rasp.Comparison.LT), rasp.tokens, default=0)
    shapes = [(rung.recipe.layers, rung.recipe.heads) for rung in rungs_for(task_of(pointed), None)]
    assert shapes == [(2, 4), (2, 4), (3, 4)]
    smallest = rungs_for(PREVIOUS, None)[0].recipe
    assert (smallest.layers, smallest.heads) == (1, 1)


@pytest.mark.parametrize("length", [5, 40, 400])
def test_the_ladder_keeps_to_its_budget(length):
    task = task_of(ra.shift(rasp.tokens), length)
    costs = [cost_of(Training(task, rung.recipe)).operations for rung in rungs_for(task, None)]
    assert costs and sum(costs) <= 1.05 * BUDGET


@pytest.mark.parametrize(
    ("accuracies", "chosen", "tried"), [([1, 0, 0], 0, 1), ([0.9, 0.995, 1], 1, 2), ([0.2, 0.9, 0.5], 1, 3)]
)
def test_the_first_rung_that_learns_is_chosen_whatever_the_test_set_says(accuracies, chosen, tried):
    rungs = rungs_for(PREVIOUS, None)
    best, attempts = climb(rungs, lambda rung: finished(accuracies[rungs.index(rung)], rungs.index(rung) / 2))
    assert best is rungs[chosen]
    assert [attempt.chosen for attempt in attempts] == [place == chosen for place in range(tried)]


@settings(max_examples=5, deadline=None, derandomize=True)
@given(share=st.floats(0.05, 0.5), seed=st.integers(0, 100))
def test_validation_inputs_are_neither_trained_on_nor_tested(share, seed):
    data = Training(PREVIOUS, ra.Recipe(validation=share)).data
    validation = set(data.tests["validation"].spellings())
    trained = data.draw(np.random.default_rng(seed), 3000, 0.5)
    assert len(trained) == 3000 and validation
    assert not validation & {*trained.spellings(), *data.tests["test"].spellings()}


def test_a_prompt_task_can_set_inputs_aside():
    data = Training(ra.load_program("coupled-copy"), ra.Recipe(validation=0.2, growth=0.5)).data
    shorter = data.shrunk(0.5).draw(np.random.default_rng(0), 500, 0.0)
    assert not set(data.tests["validation"].spellings()) & set(shorter.spellings())


@pytest.mark.parametrize(
    ("halfway", "last", "held_out", "trend"),
    [
        (0.4, 0.6, 0.6, "rising"),
        (0.9, 0.94, 0.93, "rising"),
        (0.17, 0.17, 0.16, "at chance"),
        (0.16, 0.23, 0.17, "at chance"),  # a lucky batch
        (0.5, 0.51, 0.5, "on a plateau"),
        (1.0, 1.0, 0.9, "overfitting"),
        (0.6, 0.8, 0.2, "overfitting"),
    ],
)
def test_a_curve_says_where_the_run_was_heading(halfway, last, held_out, trend):
    points = [(0.1, 0.1), (halfway, halfway), (last, held_out)]
    curve = [{"accuracy": training, "test_accuracy": test} for training, test in points]
    assert trend_of(curve, task_data(PREVIOUS).held_out, "scored positions") == trend


@pytest.mark.integration
def test_train_shows_what_it_chose_and_a_named_recipe_is_left_alone(cli, tmp_path):
    (tmp_path / "previous.py").write_text(SOURCE)
    first = cli("train", "previous.py", "--out", "run")
    assert "standard (layers=1, validation=0.1)" in first.out and "chosen" in first.out
    record = json.loads((tmp_path / "run/result.json").read_text())
    assert record["test_accuracy"] > 0.99 and [each["base"] for each in record["tried"]] == ["standard"]
    assert ra.load(tmp_path / "run/model.safetensors").run([1, 2, 3, 4, 5])[-1] == 4
    assert json.loads(cli("train", "previous.py", "--out", "run", "--json").out)["reused"]
    assert "other settings" in cli("train", "previous.py", "--out", "run", "--seed", "1").err

    named = Training(replace(PREVIOUS, recipes={"mine": ra.Recipe(steps=1)})).recipe
    assert named == ra.Recipe(steps=1)


@pytest.mark.integration
def test_a_run_that_has_not_learned_gives_settings_to_try(cli, tmp_path):
    (tmp_path / "previous.py").write_text(SOURCE)
    changes = ["--set", "layers=1", "--set", "steps=20", "--set", "rate=1e-9"]
    assert "stayed at chance" in cli("train", "previous.py", *changes).out
    [run] = json.loads(cli("compare", "previous.py", "--seeds", "1", *changes, "--json").out)["runs"]
    assert run["recipe"] == "standard (layers=1, steps=20, rate=1e-09)"
    assert run["trend"] == "at chance" and "--set layers=1 --set steps=80" in run["next_step"]


@pytest.mark.integration
def test_a_run_that_fails_only_on_longer_prompts_is_not_said_to_overfit(cli):
    sizes = ["--param", "train_size=2", "--param", "test_size=12"]
    said = cli("train", "parity", *sizes, "--recipe", "random-start", "--set", "steps=300").out
    assert "has learned the training sizes" in said and "overfits" not in said


@pytest.mark.integration
def test_compare_climbs_once_and_trains_the_other_seeds_with_its_choice():
    pair = rasp.SequenceMap(lambda a, b: (a + b) % 23, rasp.tokens, ra.shift(rasp.tokens))
    comparison = ra.compare(task_of(pair, length=2, tokens=23), seeds=2)
    [chosen] = [attempt for attempt in comparison.tried if attempt.chosen]
    assert len(comparison.tried) > 1 and chosen.validation_accuracy >= 0.99
    assert [run.recipe for run in comparison.runs] == [chosen.recipe] * 2
