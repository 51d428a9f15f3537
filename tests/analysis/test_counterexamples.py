"""`counterexamples`: inputs that the task can draw, on which a model and its program differ."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp
from trained_models import INDEX, T, bracket_depth, frozen, uniform

import rasp_anchor as ra
from rasp_anchor.tasks.tapes import drawn_with_tape

PREVIOUS = ra.shift(T, default=0)


def task_of(tokens, length):
    return ra.Task(
        expr=PREVIOUS, vocab=range(tokens), max_len=length, causal=True, sampler=uniform(tokens, length)
    )


def wrong_after(task, token):
    return replace(task, expr=rasp.SequenceMap(lambda x, y: 1 if y == token else x, PREVIOUS, T)).compile()


def test_few_inputs_are_all_tried_and_the_failures_are_described():
    task = task_of(6, 3)
    found = ra.counterexamples(wrong_after(task, 5), task, budget=2000)
    assert found.search.exhaustive and (found.search.sampled.count, found.search.sampled.total) == (30, 216)
    assert (found[0].tokens, found[0].expected, found[0].found) == ([0, 0, 5], 0, 1)
    assert found.search.traits[0].condition == "position 2 has 5"


def test_a_right_model_has_none():
    task = ra.load_program("identity", keys=(20, 39))
    found = ra.counterexamples(task.compile(), task, budget=1000)
    assert found == [] and found.search.sampled.total > 400 and found.search.climbed > 400


def test_a_failure_is_shrunk():
    task = task_of(30, 8)
    [first, *_] = ra.counterexamples(wrong_after(task, 17), task, budget=1000)
    assert first.tokens[-1] == 17 and sum(first.tokens[:-1]) < 25


def test_climbing_finds_what_sampling_misses():
    """The answer's lead falls with each 9 in view, and only six or more of the eight lose it."""
    eye = np.eye(11, dtype=np.float32)
    nines = np.zeros((1, 11, 1), np.float32)
    nines[0, 9] = 1
    weights = {"W_E": eye[:10], "blocks.0.attn.W_V": nines, "blocks.0.attn.W_O": eye[None, 10:]}
    weights |= {"blocks.0.attn.W_Q": 0 * nines, "blocks.0.attn.W_K": 0 * nines}
    weights |= {"W_U": np.c_[np.zeros(11), eye[10]], "b_U": np.array([0.8, 0])}
    model = ra.from_weights(weights, vocab=range(10), outputs=[0, 1], max_len=8)
    task = replace(task_of(10, 8), expr=T * 0)
    found = ra.counterexamples(model, task, budget=8000)
    assert found.search.sampled.count == 0 and found[0].tokens.count(9) == 7


def test_the_first_length_at_which_it_fails_is_told():
    task = replace(task_of(6, 4), max_len=10, scored=INDEX >= 0)
    short_sighted = rasp.SequenceMap(lambda before, index: before if index < 6 else 0, PREVIOUS, INDEX)
    found = ra.counterexamples(replace(task, expr=short_sighted).compile(), task, budget=500)
    assert not found and (found.beyond.longest, found.beyond.fails_from) == (4, 7)


def test_a_second_anchor_is_tried():
    task = ra.load_program("identity", keys=(20, 39))
    takes_the_first = replace(task, expr=task.rivals["prefix"]).compile()
    trials = ra.counterexamples(takes_the_first, task, budget=200).beyond.trials
    shares = {trial.inputs: trial.agreement.value for trial in trials if "second 3" in trial.inputs}
    assert [value for name, value in shares.items() if "first" in name] == [1]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_a_neighbour_is_near_and_is_one_that_the_sampler_can_draw(seed):
    def different_tokens(rng):
        return [*rng.permutation(9)[:5].tolist(), *rng.integers(4, size=5).tolist()]

    rng = np.random.default_rng(seed)
    first, tape = drawn_with_tape(different_tokens, rng)
    second, _ = drawn_with_tape(different_tokens, rng, tape)
    assert len(set(second[:5])) == 5 and sum(a != b for a, b in zip(first, second, strict=True)) <= 2


@pytest.mark.parametrize(("budget", "seed"), [(5, 0), (500, -1), (1.5, 0)])
def test_bad_settings_are_refused(budget, seed):
    with pytest.raises(ra.RaspAnchorError, match="whole number"):
        ra.counterexamples(frozen("bracket-depth"), bracket_depth(), budget=budget, seed=seed)


def test_verify_searches_the_task_s_inputs_for_a_trained_model(cli, tmp_path):
    frozen("composite").save(tmp_path / "model.safetensors")
    on_task = cli("verify", "composite", "--model", "model.safetensors", "--samples", "400", "--json").json[
        "on_task"
    ]
    assert on_task["search"]["sampled"]["total"] == 200
