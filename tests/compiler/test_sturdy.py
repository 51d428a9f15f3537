"""Compiled weights survive noise, another basis and float16."""

import contextlib
import warnings

import numpy as np
import pytest
from benchmarks.noise import logits, tolerance
from benchmarks.workloads import WORKLOADS
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import draw_program, same, some_inputs
from tracr.compiler import lib
from tracr.rasp import rasp

import rasp_anchor as ra

COUNTING = ["hist_64", "reverse_64", "shuffle_dyck2_16", "sort_unique_16"]
READERS = ("W_Q", "W_K", "W_V", "W_in", "W_U")
WRITERS = ("W_E", "W_pos", "W_O", "b_O", "W_out", "b_out")


def compiled(name, layout, count=20):
    workload = WORKLOADS[name]
    model = workload.compile(workload.build(), layout)
    inputs = workload.sample(np.random.default_rng(0), count).tolist()
    return model, inputs, model.run_batch(inputs)


def rotated(weights):
    width = weights["W_E"].shape[1]
    basis, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))
    turned = dict(weights)
    for name, array in weights.items():
        if name.endswith(READERS):
            turned[name] = basis.T @ array
        elif name.endswith(WRITERS):
            turned[name] = array @ basis
    return turned


@pytest.mark.parametrize("layout", ["readable", "compact"])
@pytest.mark.parametrize("name", COUNTING)
def test_a_model_that_counts_survives_a_rotation(name, layout):
    model, inputs, outputs = compiled(name, layout)
    shorter = [tokens[:length] for length, tokens in enumerate(inputs, 1)]
    turned = model.with_weights(rotated(model.weights))
    assert turned.run_batch(inputs + shorter) == outputs + model.run_batch(shorter)


@pytest.mark.parametrize("layout", ["readable", "compact"])
@pytest.mark.parametrize("name", [*COUNTING, "anchor_composite", "reading", "s4_prefix_8"])
def test_weights_may_be_stored_in_float16(name, layout):
    model, inputs, outputs = compiled(name, layout)
    halved = {name: array.astype(np.float16) for name, array in model.weights.items()}
    assert model.with_weights(halved).run_batch(inputs) == outputs


@pytest.mark.parametrize(
    ("name", "noise"),
    [("hist_16", 3e-3), ("reverse_16", 1e-3), ("sort_unique_16", 3e-4), ("s4_prefix_8", 0.03)],
)
def test_the_readable_layout_tolerates_noise(name, noise):
    """Each figure is at least twice what tracr's model tolerates, as `make bench` measures it."""
    model, inputs, outputs = compiled(name, "readable", count=40)
    assert tolerance(model, inputs, outputs, "heads") > noise


def test_variables_are_still_exactly_0_and_1():
    model = ra.compile(lib.make_reverse(rasp.tokens), "abc", 9)
    final = model.network.forward(model.encode_batch([list("abcab"), list("ccbaa")]))[:, 1:]
    for variable in model.circuit.variables:
        if variable.values:
            assert set(final[..., variable.columns].ravel()) == {0, 1}, variable.name


def test_a_mean_that_is_on_show_shows_no_leak():
    share = lib.make_frac_prevs(rasp.numerical(rasp.tokens == "x")).named("share")
    model = ra.compile(share > 0.5, "xy", 8)
    [variable] = [variable for variable in model.circuit.variables if variable.name == "share"]
    final = model.network.forward(model.encode_batch([list("yyxxxxxx")]))[0, 1:]
    assert variable.read(final) == pytest.approx([max(0, n - 2) / n for n in range(1, 9)], abs=2e-6)


def test_the_proof_states_the_noise_that_it_covers():
    expr = lib.make_hist()
    model = ra.compile(expr, "abc", 6)
    proof = ra.prove(model, expr)
    assert 1e-4 < proof.noise < 0.1 and f"noise of {proof.noise:g}" in str(proof)
    assert ra.prove(ra.compile(expr, "abc", 60), expr).noise < proof.noise / 10
    assert ra.prove(model, expr + 1).noise == 0


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**16), st.sampled_from(["readable", "compact"]))
def test_noise_of_the_proved_size_changes_no_output(seed, layout):
    expr, vocab, max_len, causal = draw_program(seed)
    model = None
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ra.RaspAnchorError):
        model = ra.compile(expr, vocab, max_len, causal=causal, layout=layout)
    if model is None or not (noise := ra.prove(model, expr).noise):
        return
    inputs = some_inputs(vocab, max_len, 10)
    outputs, refusals = model.attempt(inputs)
    for row in set(range(len(inputs))) - set(refusals):
        ids = np.repeat(model.encode_batch([inputs[row]]), 4, axis=0)
        for noisy in logits(model.weights, ids, causal, noise, "stream", at_the_limit=True):
            assert all(same(*pair, 2e-4) for pair in zip(model.decode(noisy), outputs[row], strict=True))
