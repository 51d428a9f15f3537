"""A learned subspace finds a variable among others in the residual stream."""

import numpy as np
import pytest
from trained_models import frozen, induction

import rasp_anchor as ra
from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.codebook import Codebook
from rasp_anchor.analysis.causal.comparison import prepare
from rasp_anchor.analysis.causal.subspace import SubspaceInterchange, learned_basis


@pytest.fixture(scope="module")
def setting():
    model = frozen("induction")
    experiment = prepare(induction(), None, 300, 0, (), [model])
    hypothesis = experiment.hypotheses[0]
    return experiment, TaskModel(model, experiment.labels), hypothesis, hypothesis.steps[0]


def outcome(setting, basis):
    experiment, model, hypothesis, step = setting
    group = (ra.sites.resid_post(0),)
    patched = SubspaceInterchange(model, experiment.test(hypothesis, step).scoring, basis)
    reading = Codebook(experiment, model, 0.8).reading_within(hypothesis, *step, group, basis)
    return patched.agreement(group).value, patched.control(group).value, reading.share.value


def test_a_learned_subspace_changes_the_variable_and_reads_it(setting):
    experiment, model, hypothesis, step = setting
    basis = learned_basis(model, experiment.test(hypothesis, step).choosing, ra.sites.resid_post(0), 2, 8)
    np.testing.assert_allclose(basis.T @ basis, np.eye(8), atol=1e-4)
    change, control, reading = outcome(setting, basis)
    assert change > 0.85 and reading > 0.85 and control < 0.3


def test_a_random_subspace_of_that_size_changes_nothing(setting):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 8)))[0].astype(np.float32)
    assert outcome(setting, basis)[0] < 0.3
