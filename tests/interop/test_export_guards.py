"""An export gives the program's answer or `<refused>`, in float32. Here our own forward pass runs it."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from interop.guarded import GUARDED, REFUSED, assert_right_or_refused, drawn_model
from interop.models import logits_of
from random_programs import some_inputs
from safetensors.numpy import load_file
from tracr.rasp import rasp

import rasp_anchor as ra


def truth_of(folder):
    return json.loads(Path(folder, "ground_truth.json").read_text())


def check_export(model, expr, folder):
    ra.export(model, folder, to="huggingface", force=True)
    truth = truth_of(folder)
    (folder / "ground_truth.json").unlink()  # so that it is read as any other library would
    exported = ra.load_pretrained(folder, bos=False)
    inputs = some_inputs(list(model.vocab), model.max_len, 30)
    return assert_right_or_refused(model, expr, inputs, truth, lambda ids: logits_of(exported, ids))


@pytest.mark.parametrize(("causal", "layout"), [(False, "readable"), (True, "compact")])
@pytest.mark.parametrize("name", GUARDED)
def test_each_kind_of_guard_refuses_what_run_refuses(name, causal, layout, tmp_path):
    kind, expr = GUARDED[name]
    model = ra.compile(expr, [0, 1, 2, 3], 4, causal=causal, layout=layout)
    assert kind in {guard.kind for guard in model.circuit.guards}
    assert 0 < check_export(model, expr, tmp_path) < 1


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), layout=st.sampled_from(["readable", "compact"]))
def test_random_programs_are_right_or_refused(seed, layout, tmp_path):
    drawn = drawn_model(seed, layout)
    assume(drawn)
    check_export(*drawn, tmp_path)


def test_our_own_run_of_an_export_refuses_from_the_fault_on(cli):
    assert REFUSED in cli("export", "identity", "--to", "huggingface", "--out", "guarded").out
    assert cli("run", "guarded", 3, 20, 3, 89, 5).out.split() == ["None", "20", "20", REFUSED, REFUSED]

    unguarded = cli("export", "identity", "--to", "huggingface", "--out", "bare", "--no-guards")
    assert "Nothing checks" in unguarded.out
    assert cli("run", "bare", 3, 20, 3, 89).out.split()[-1] == "20"
    assert (truth_of("bare")["guards"], truth_of("bare")["refusal"]) == ([], None)
    assert truth_of("bare")["assumptions"] == truth_of("guarded")["assumptions"] != []


def test_a_number_is_refused_too(tmp_path):
    model = ra.compile(rasp.numerical(rasp.Map(lambda x: 6 / x, rasp.tokens)), [0, 2, 4], 3, causal=True)
    ra.export(model, tmp_path, to="huggingface")
    assert ra.load_pretrained(tmp_path).run(["4", "0", "2"]) == [pytest.approx(1.5), REFUSED, REFUSED]


def test_the_programs_own_parts_keep_their_numbers_and_the_rest_is_listed(tmp_path):
    model = ra.load_program("mean-of-keys").compile()
    ra.export(model, tmp_path, to="transformer-lens")
    truth, tensors = truth_of(tmp_path), load_file(tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    added = [*truth["guards"], truth["refusal"]]
    assert [guard["assumption"] for guard in truth["guards"]] == list(model.circuit.assumptions)
    assert truth["outputs"][-1] == {"logit": truth["refusal"]["logit"], "value": REFUSED}
    columns = [column for parts in added for column in parts["columns"]]
    assert columns == list(range(model.network.width, config["d_model"]))

    for layer in range(config["n_layers"]):
        by_head = tensors[f"blocks.{layer}.attn.o.weight"].T.reshape(config["n_heads"], -1)
        by_neuron = tensors[f"blocks.{layer}.mlp.out.weight"].T
        for kind, written, own in (
            ("heads", by_head, model.network.head_count(layer)),
            ("neurons", by_neuron, model.network.neuron_count(layer)),
        ):
            listed = [part["index"] for parts in added for part in parts[kind] if part["layer"] == layer]
            assert listed == (own + np.flatnonzero(written[own:].any(axis=1))).tolist()
        if neurons := model.network.neuron_count(layer):
            own_weights = model.network.weight(layer, "mlp.W_out")
            assert np.array_equal(by_neuron[:neurons, : model.network.width], own_weights)


def test_the_ground_truth_says_how_a_large_number_is_stored(tmp_path):
    so_far = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LEQ)
    model = ra.compile(rasp.numerical(rasp.Aggregate(so_far, rasp.tokens, default=0)), [1, 5000], 2)
    ra.export(model, tmp_path, to="huggingface")
    [scaled] = truth_of(tmp_path)["scaled_columns"]
    exported = ra.load_pretrained(tmp_path)
    held = exported.stages(["5000", "1"])["final"][1:, scaled["column"]]
    assert held / scaled["factor"] == pytest.approx([5000, 2500.5], rel=1e-4)
    assert exported.run(["1", "5000"]) == pytest.approx([1, 2500.5], rel=1e-4)


def test_what_cannot_be_made_right_is_not_exported(tmp_path):
    model = ra.load_program("identity").compile()
    edited = model.with_weights(model.weights | {"W_E": model.weights["W_E"] * 2})
    with pytest.raises(ra.RaspAnchorError, match=r"edited.*--no-guards"):
        ra.export(edited, tmp_path, to="huggingface")
    ra.export(edited, tmp_path, to="huggingface", guards=False)

    with warnings.catch_warnings(action="ignore"):
        clashing = ra.compile(rasp.Map(lambda x: REFUSED * (1 // x), rasp.tokens), [0, 1], 2)
    with pytest.raises(ra.RaspAnchorError, match="Rename that value"):
        ra.export(clashing, tmp_path / "clashing", to="huggingface")

    far_apart = ra.compile(rasp.numerical(rasp.tokens + 0.1), [1, 10**13], 2)
    with pytest.raises(ra.RaspAnchorError, match=r"so large.*--to transformer-lens"):
        ra.export(far_apart, tmp_path / "far", to="huggingface")
