"""The pre-training data of the state-tracking study, and its pictures."""

import io
from functools import cache

import numpy as np
from matplotlib.image import imread

import rasp_anchor as ra
from rasp_anchor.programs.permutations import is_odd
from rasp_anchor.report.figures import saved
from rasp_anchor.report.signatures import fragment, traits_figure
from rasp_anchor.studies.pretraining import parity_problem, topic_problem
from rasp_anchor.studies.state_tracking import cutoff
from rasp_anchor.tasks.examples import PAD
from rasp_anchor.training.data import training_data


@cache
def products():
    return training_data(ra.load_program("s3-associative", max_len=8))


def test_the_cutoff_ends_at_the_first_failure():
    assert [cutoff(np.array(row)) for row in ([1, 0.98, 0.97, 1], [0.5, 1], [1, 1])] == [2, 0, 2]


def test_parity_labels_count_the_odd_tokens():
    problem = parity_problem(products(), 0)
    batch = problem.draw(np.random.default_rng(0), 50, 0)
    odd = np.array(list(map(is_odd, problem.vocabulary.tokens)))[batch.tokens].cumsum(axis=1) % 2
    assert np.array_equal(np.array(problem.outputs)[batch.labels], np.where(odd, "132", "123"))


def test_topic_text_is_predictable_and_labelled_with_its_next_token():
    batch = topic_problem(products(), 0).draw(np.random.default_rng(0), 4000, 0)
    assert np.array_equal(batch.labels[:, :-1], batch.tokens[:, 1:])
    assert (batch.labels[:, -1] == PAD).all()
    first, second = batch.tokens[:, :2].T
    assert (first == second).mean() > (first == np.roll(second, 1)).mean() + 0.04  # within a document


def test_names_in_pictures_stay_text():
    program = ra.load_program("s3-associative", max_len=4)
    found = ra.signature(program.compile(), program, parity=is_odd, length=4)
    picture = saved(traits_figure({r"$\oops$": found}, {r"$\oops$": [found], "none": []}), "png")
    assert imread(io.BytesIO(picture)).shape[:2] == (480, 760)
    assert fragment(found).startswith('<img alt="stages 0.58\nparity lead 0.00"')
