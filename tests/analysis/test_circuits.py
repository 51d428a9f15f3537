"""`find_circuit`, on models whose edges are known."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp
from trained_models import INDEX, T, frozen, induction, uniform

import rasp_anchor as ra
from rasp_anchor.studies.calibration import circuits, disguises
from rasp_anchor.studies.calibration.families import FAMILIES

IDENTITY = ra.load_program("identity", keys=(20, 39))
SHIFT_AND_BROADCAST = {
    ("positions", "L0H0.q"),
    ("positions", "L0H0.k"),
    ("tokens", "L0H0.v"),
    ("L0H0", "L1H0.k"),
    ("tokens", "L1H0.v"),
    ("L1H0", "output"),
}


@settings(max_examples=3, deadline=None, derandomize=True)
@given(st.integers(0, 100))
def test_a_compiled_circuit_is_found_in_any_basis(seed):
    model = disguises.rotated(IDENTITY.compile(), np.random.default_rng(seed))
    circuit = ra.find_circuit(model, IDENTITY, seed=seed)
    assert {(edge.writer, edge.reader) for edge in circuit.edges} == SHIFT_AND_BROADCAST
    assert circuit.whole_inputs.value == 1


@pytest.mark.parametrize("family", FAMILIES[3:6], ids=lambda family: family.name)
def test_found_edges_are_wired_in_the_weights(family):
    task = family.task(next(iter(family.algorithms)))
    recovery = circuits.of_compiled(task.compile(layout="readable"), task)
    assert recovery.both == recovery.found >= recovery.true - 1  # one may only break ties


@pytest.mark.parametrize("method", ["pruning", "attribution"])
def test_a_trained_induction_head_reads_the_previous_token_through_its_keys(method):
    circuit = ra.find_circuit(frozen("induction"), induction(), method=method)
    assert {("L0H0", "L1H0.k"), ("tokens", "L1H0.q"), ("L1H0", "output")} <= set(circuit.edges)
    assert circuit.recovered > 0.7 and circuit.method == method


def test_a_head_that_decides_one_input_in_forty_is_kept():
    start = ra.first(rasp.Select(INDEX, INDEX, rasp.Comparison.TRUE), T)
    both = rasp.SequenceMap(lambda before, first: 0 if first == 7 else before, ra.shift(T, default=0), start)
    model = ra.compile(both, vocab=range(40), max_len=6, causal=True)
    circuit = ra.find_circuit(model, uniform(40, 6)(np.random.default_rng(0), 1000).tolist())
    assert {"L0H0", "L0H1"} <= set(circuit.nodes)


def test_a_model_that_needs_no_attention_has_one_edge():
    model = ra.compile(T + 1, vocab=range(9), max_len=4, causal=True)
    circuit = ra.find_circuit(model, uniform(9, 4)(np.random.default_rng(0), 300).tolist(), scored=INDEX >= 0)
    assert circuit.nodes[0] == "tokens" and not any("H" in node for node in circuit.nodes)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "prune"}, "pruning"), ({"baseline": "zero"}, "mean"), ({"seed": -1}, "seed")],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.find_circuit(IDENTITY.compile(), IDENTITY, **options)


def test_the_command_writes_a_picture_and_a_record(cli, tmp_path):
    result = cli("circuit", "identity", "--param", "keys=20,39")
    assert "L1H0.k reads L0H0" in result.out
    folder = tmp_path / "reports" / "identity-circuit"
    edges = json.loads((folder / "result.json").read_text())["edges"]
    assert {(edge["writer"], edge["reader"]) for edge in edges} == SHIFT_AND_BROADCAST
    assert "<svg" in (folder / "report.html").read_text() and (folder / "figures" / "circuit.pdf").exists()
