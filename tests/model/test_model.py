"""Running, saving and loading."""

import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.language.values import identity
from rasp_anchor.model import storage

EXAMPLE = [43, 33, 13, 3, 20, 89, 44, 24, 56]


@pytest.fixture(scope="module")
def model():
    return ra.load_program("identity").compile()


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.safetensors"
    model.save(path)
    return path


def test_a_batch_of_mixed_lengths_keeps_its_order(model):
    inputs = [EXAMPLE, [3, 21], [50], [3, 22], EXAMPLE[:5]]
    assert model.run_batch(iter(inputs)) == [model.run(tokens) for tokens in inputs]
    assert [row[-1] for row in model.run_batch(inputs)] == [20, 21, None, 22, 20]
    assert model.run_batch([]) == []


def test_arrays_run_like_lists(model):
    assert model.run_batch(np.array([EXAMPLE] * 2)) == [model.run(np.array(EXAMPLE))] * 2
    assert model.run(np.array(EXAMPLE)) == model.run(EXAMPLE)


def test_a_refusal_far_into_a_batch_names_its_input(model):
    inputs = [[3, 20, 21, 22]] * 40_000 + [[3, 20, 3, 21]]
    with pytest.raises(ra.RaspAnchorError, match=r"Input 40001 of 40001 \(3 20 3 21\)"):
        model.run_batch(inputs)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([], "empty"),
        ([20] * 10, "at most 9"),
        ([3, 1000], "Unknown token 1000"),
        ([3, "20"], "Unknown token '20'"),
        ([3, 20.0], "Unknown token 20.0"),
        ([3, [20]], r"Unknown token \[20\]"),
        (20, "list of tokens"),
    ],
)
def test_a_bad_input_gets_a_message(model, tokens, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        model.run(tokens)


def test_outputs_follow_the_weights(model):
    rolled = {name: np.roll(array, 1, axis=-1) for name, array in model.weights.items() if name[1:] == "_U"}
    changed = model.with_weights(model.weights | rolled)
    values = model.readout.values
    assert changed.run(EXAMPLE)[-1] == values[(values.index(20) + 1) % len(values)]
    assert model.run(EXAMPLE)[-1] == 20


def test_a_rotated_model_gives_the_same_outputs_and_refusals(model):
    width = model.weights["W_E"].shape[1]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
    readers, writers = ("W_Q", "W_K", "W_V", "W_in", "W_U"), ("W_E", "W_pos", "W_O", "b_O", "W_out", "b_out")
    rotated = model.with_weights(
        {
            name: turn.T @ array
            if name.endswith(readers)
            else array @ turn
            if name.endswith(writers)
            else array
            for name, array in model.weights.items()
        }
    )
    assert rotated.run(EXAMPLE) == model.run(EXAMPLE)
    with pytest.raises(ra.RaspAnchorError, match="cannot be run"):
        rotated.run([3, 20, 3, 21])


def test_bad_weights_get_a_message(model):
    for weights, message in [
        (model.weights | {"W_U": np.zeros((2, 2))}, r"W_U has shape \(2, 2\)"),
        (model.weights | {"W_X": np.zeros(2)}, "Unknown weight 'W_X'"),
        ({}, "Missing weights: W_E, W_U"),
        ([1, 2], "dict of arrays"),
    ]:
        with pytest.raises(ra.RaspAnchorError, match=message):
            model.with_weights(weights)


def test_a_loaded_model_is_the_saved_one(model, saved, tmp_path):
    loaded = ra.load(saved)
    assert (loaded.circuit, loaded.vocab, loaded.architecture) == (
        model.circuit,
        model.vocab,
        model.architecture,
    )
    assert loaded.run(EXAMPLE) == model.run(EXAMPLE)
    loaded.with_weights(loaded.weights).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()
    assert safetensors.numpy.load_file(saved).keys() == model.weights.keys()


def test_files_are_the_same_in_every_process(tmp_path):
    script = """if True:
        import sys
        from tracr.rasp import rasp
        import rasp_anchor as ra
        for _ in range(int(sys.argv[1])):
            (rasp.tokens + 1).label  # moves tracr's counter of labels
        pair = rasp.SequenceMap(lambda a, b: frozenset({a, b}), ra.shift(rasp.tokens), rasp.tokens)
        for layout in "readable", "compact":
            ra.compile(pair, vocab={"x", "y", "z", "w"}, max_len=4, layout=layout).save(layout + sys.argv[1])
    """
    for seed in "1", "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, seed], cwd=tmp_path, env=environment, check=True)
    for layout in "readable", "compact":
        assert (tmp_path / f"{layout}1").read_bytes() == (tmp_path / f"{layout}12").read_bytes()


_ATOMS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just(Fraction(1, 3))
)


@given(
    st.recursive(_ATOMS, lambda inner: st.tuples(inner, inner) | st.lists(inner, max_size=2), max_leaves=4)
)
def test_values_keep_their_type_in_a_file(value):
    assert identity(storage.from_json(storage.to_json(value))) == identity(value)


@given(st.floats(0, 1, exclude_max=True), st.booleans(), st.booleans())
def test_a_cut_or_changed_file_gets_one_message(saved, place, in_header, cut):
    content = bytearray(saved.read_bytes())
    header = len(content[: 8 + int.from_bytes(content[:8], "little")].rstrip())
    at = int(place * (header if in_header else len(content)))
    content[at] ^= 0x01
    saved.with_name("damaged").write_bytes(content[:at] if cut else content)
    with pytest.raises(ra.RaspAnchorError, match=r"damaged|format version"):
        ra.load(saved.with_name("damaged"))


def test_other_files_get_a_message(tmp_path, model):
    safetensors.numpy.save_file({"x": np.zeros(2)}, tmp_path / "foreign")
    storage.write(tmp_path / "newer", model.weights, {}, storage.FORMAT_VERSION + 1)
    for name, message in ("foreign", "not a model file"), ("newer", "Upgrade"), ("absent", "no model file"):
        with pytest.raises(ra.RaspAnchorError, match=message):
            ra.load(tmp_path / name)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "old").write_text("kept")
    model = ra.compile(rasp.Map(complex, rasp.tokens), vocab=[1, 2], max_len=2)
    with pytest.raises(ra.RaspAnchorError, match="cannot hold the complex"):
        model.save(tmp_path / "old")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_a_trained_models_folder_opens_as_its_file_does(tmp_path):
    model = ra.load_program("identity", keys=(20, 27)).compile()
    model.save(tmp_path / "model.safetensors")
    assert ra.load(tmp_path).run([21, 3, 25]) == model.run([21, 3, 25])
