import json
import pickle
from dataclasses import asdict

import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from interop.models import IMPORTED, inputs_for, random_model

import rasp_anchor as ra

SMALL = random_model(bos=False, norm="none", outputs="abcde")


def copy_of(model):
    return ra.from_weights(
        model.weights, model.vocab, outputs=model.readout.values, **asdict(model.architecture)
    )


@pytest.mark.parametrize(
    "settings", [{}, {"norm_first": False, "causal": False}, *IMPORTED.values()], ids=str
)
def test_a_model_s_own_weights_make_it_again_and_survive_saving(settings, tmp_path):
    model = random_model(**settings)
    copy_of(model).save(tmp_path / "copy.safetensors")
    inputs = inputs_for(model)
    logits = ra.record(ra.load(tmp_path / "copy.safetensors"), inputs).logits
    np.testing.assert_array_equal(logits, ra.record(model, inputs).logits)
    assert pickle.loads(pickle.dumps(model)).run_batch(inputs) == model.run_batch(inputs)


def test_the_defaults_are_the_plain_transformer_of_the_compiler():
    weights = {name: array.astype(np.float64) for name, array in SMALL.weights.items()}
    model = ra.from_weights(weights, vocab="abcde")
    weights["W_U"] *= -1  # the model has a copy
    assert model.architecture == SMALL.architecture
    assert model.run_batch(inputs_for(SMALL)) == SMALL.run_batch(inputs_for(SMALL))
    assert ra.from_weights(weights).vocab == (0, 1, 2, 3, 4)


@given(
    bos=st.integers(0, 4), lists_it=st.booleans(), tokens=st.lists(st.integers(0, 3), min_size=1, max_size=5)
)
def test_any_row_may_be_the_start_token(bos, lists_it, tokens):
    others = [letter for row, letter in enumerate("abcde") if row != bos]
    model = ra.from_weights(SMALL.weights, "abcde" if lists_it else others, bos=bos)
    typed = [others[token] for token in tokens]
    expected = SMALL.stages(["abcde"[bos], *typed])["logits"]
    columns = ["abcde".index(output) for output in model.readout.values]
    np.testing.assert_allclose(model.stages(typed)["logits"], expected[:, columns], atol=1e-5)
    assert (model.max_len, len(columns)) == (5, 4 + lists_it)


def test_a_window_hides_all_but_the_last_positions():
    model = ra.from_weights(SMALL.weights, windows=[2, 0])
    patterns = ra.record(model, [[0, 1, 2, 3]])
    assert (patterns[ra.sites.pattern(0, 0)][0] > 0).sum(axis=1).tolist() == [1, 2, 2, 2]
    assert (patterns[ra.sites.pattern(1, 0)][0] > 0).sum(axis=1).tolist() == [1, 2, 3, 4]


def without(*names):
    return {name: array for name, array in SMALL.weights.items() if name not in names}


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        (SMALL.weights | {"blocks.0.attn.Wq": np.zeros(3)}, {}, "Did you mean 'blocks.0.attn.W_"),
        (
            SMALL.weights | {"W_U": np.zeros((5, 12))},
            {},
            r"W_U has shape \(5, 12\).*\[d_model = 12, outputs\]",
        ),
        (
            SMALL.weights | {"blocks.1.attn.W_Q": np.zeros((12, 8))},
            {},
            r"\[heads = 2, d_model = 12, d_key = 4\]",
        ),
        (without("W_U", "blocks.1.attn.W_V"), {}, "Missing weights: W_U, blocks.1.attn.W_V"),
        (SMALL.weights | {"b_U": np.full(5, np.nan)}, {}, "b_U holds NaN"),
        (SMALL.weights | {"b_U": "zeros"}, {}, "b_U is not an array"),
        (SMALL.weights | {"blocks.0.ln1.w": np.ones(12)}, {}, 'never be used. Give norm="layer"'),
        (SMALL.weights | {"ln_final.b": np.ones(12)}, {"norm": "layer"}, "Give ln_final.w"),
        (without("W_pos"), {}, "Give `max_len`"),
        (list(SMALL.weights), {}, "Give a dict"),
        (SMALL.weights, {"max_len": 7}, "from 1 to 6"),
        (SMALL.weights, {"vocab": "abcd"}, "4 different tokens.*5 ids"),
        (SMALL.weights, {"vocab": "abcda"}, "4 different tokens"),
        (SMALL.weights, {"vocab": set("abcde")}, "order"),
        (SMALL.weights, {"outputs": "ab"}, "5 logits"),
        (without("b_U") | {"W_U": np.zeros((12, 2))}, {}, "2 logits for 5 tokens"),
        (SMALL.weights, {"bos": 5}, "from 0 to 4"),
        (SMALL.weights, {"causal": "false"}, "True or False"),
        (SMALL.weights, {"activation": "gelu_new"}, "Did you mean 'gelu"),
        (SMALL.weights, {"windows": [2]}, "for each layer"),
        (
            random_model(d_head=3, norm="none", bos=False, outputs="abcde").weights,
            {"rotary_base": 10},
            "even",
        ),
    ],
)
def test_a_mistake_is_told_with_what_was_expected(weights, options, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.from_weights(weights, **options)


def test_a_file_has_the_earliest_version_that_describes_it(tmp_path):
    def version(model):
        model.save(tmp_path / "model")
        with safetensors.safe_open(tmp_path / "model", "numpy") as file:
            return json.loads(file.metadata()["rasp_anchor"])["version"]

    assert version(SMALL) == 1
    assert version(SMALL.with_readout("set")) == version(random_model(parallel=True)) == 2


@pytest.mark.parametrize("kind", IMPORTED)
def test_an_export_names_what_it_cannot_hold(kind, tmp_path):
    with pytest.raises(ra.RaspAnchorError, match=r"cannot hold (parallel|attention windows|SoLU)"):
        ra.export(random_model(**IMPORTED[kind]), tmp_path, to="transformer-lens")
