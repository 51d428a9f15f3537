"""The recipe's settings for what is trained when: growth, starts, tied weights and the rate."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rasp_anchor as ra
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.encoding import with_even_starts, with_random_starts
from rasp_anchor.tasks.examples import PAD
from rasp_anchor.training.feed import Feed
from rasp_anchor.training.initial import learning_rates
from rasp_anchor.training.trainer import Training

COPY = ra.load_program("coupled-copy", max_size=8, train_size=8, test_size=20)


def chunks(task, recipe, count):
    feed = Feed(Training(task, recipe).data, recipe, seed=0)
    return [feed.chunk(number) for number in range(count)]


@pytest.mark.parametrize("samples", [None, 300])
def test_growth_doubles_the_size_of_prompts(samples):
    recipe = ra.Recipe(steps=400, batch=2, growth=0.5, samples=samples)
    digits = [(chunk.ids.shape[-1] - 2) // 2 for chunk in chunks(COPY, recipe, 4)]  # without BOS and =
    assert digits == [2, 4, 8, 8]


def test_growth_cuts_inputs_that_are_scored_everywhere():
    task = ra.load_program("s3-associative", max_len=8)
    recipe = ra.Recipe(steps=300, batch=2, bos=False)
    grown = chunks(task, replace(recipe, growth=0.6), 3)
    for short, whole, length in zip(grown, chunks(task, recipe, 3), (2, 4, 8), strict=True):
        assert np.array_equal(short.ids, whole.ids[..., :length])
        assert np.array_equal(short.targets, whole.targets[..., :length])


def test_growth_keeps_two_tokens():
    task = ra.load_program("s3-associative", max_len=4)
    [chunk] = chunks(task, ra.Recipe(steps=300, batch=2, bos=False, growth=0.9), 1)
    assert chunk.ids.shape[-1] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"growth": 0.5}, "cannot be answered alone. Set growth=0"),
        ({"growth": 1}, "must be below 1"),
        ({"tied_layers": True, "network": "lstm"}, "is for a transformer"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(identity, settings, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        Training(identity, ra.Recipe(**settings))


@given(st.integers(9, 40), st.integers(0, 100))
def test_even_starts_move_an_example_whole_and_keep_it_in_the_table(table, seed):
    examples = task_data(COPY).of_size(8, 20)
    moved = with_even_starts(examples, (table,), np.random.default_rng(seed)).positions
    assert moved.min() >= 0 and moved.max() < table
    assert np.array_equal(moved - moved.min(axis=2, keepdims=True), examples.positions)


def test_even_starts_train_the_ends_of_the_table():
    examples = task_data(COPY).of_size(8, 1000)

    def rarest_against_median(move):
        uses = np.bincount(move(examples, (40,), np.random.default_rng(0)).positions.ravel())
        return uses.min() / np.median(uses)

    assert rarest_against_median(with_random_starts) < 0.15 and rarest_against_median(with_even_starts) > 0.25


def test_even_starts_are_drawn_anew_for_a_fixed_example():
    recipe = ra.Recipe(steps=100, batch=2, samples=1, even_starts=True)
    [chunk] = chunks(COPY, recipe, 1)
    assert (chunk.ids == chunk.ids[0, 0]).all() and len(np.unique(chunk.positions[..., 0, 1])) > 5
    unplaced = (chunk.ids == PAD) | (np.arange(chunk.ids.shape[-1]) == 0)
    assert np.array_equal(chunk.positions[:, :, 0] == 0, unplaced)  # row 0 is for BOS and padding


def test_tied_weights_are_trained_and_stay_equal(tiny):
    task = ra.load_program("minesweeper", max_size=2, train_size=1, test_size=2)
    recipe = replace(tiny, layers=3, steps=3, samples=20, tied_layers=True, shared_positions=True)
    run = ra.train(task, recipe, checkpoints=[0])
    first, last = run.checkpoints[0].weights, run.model.weights
    for weights in (first, last):
        assert np.array_equal(weights["W_pos"], weights["W_pos2"])
        assert np.array_equal(weights["blocks.0.attn.W_Q"], weights["blocks.2.attn.W_Q"])
    assert not np.array_equal(first["blocks.2.attn.W_Q"], last["blocks.2.attn.W_Q"])

    untied = run.model.with_weights(last | {"W_pos2": 2 * last["W_pos2"]})
    with pytest.raises(ra.RaspAnchorError, match="ties W_pos2 to W_pos, but they differ"):
        ra.train(task, recipe, start=untied)


@given(st.booleans(), st.floats(0, 1), st.integers(0, 50))
def test_the_rate_stays_between_its_ends(cosine, cooldown, warmup):
    ends = {"first_rate": 0.2, "rate": 1.0, "final_rate": 0.1}
    recipe = ra.Recipe(steps=100, warmup=warmup, cooldown=cooldown, cosine=cosine, **ends)
    rates = learning_rates(recipe, np.arange(101.0))
    assert rates.min() >= 0.1 - 1e-6 and rates.max() <= 1 + 1e-6 and rates[-1] == pytest.approx(0.1)
    assert (np.diff(rates[warmup:]) <= 1e-6).all()
