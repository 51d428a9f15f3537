"""tracr scripts with `from rasp_anchor import compiling` as their only change."""

import numpy as np
import pytest
from tracr.compiler import lib
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor import compiling
from rasp_anchor.language.values import agree


def reverse():
    return lib.make_reverse(rasp.tokens)


@pytest.fixture(scope="module")
def reverser():
    program = reverse()
    return program, compiling.compile_rasp_to_model(program, {3, 1, 2}, max_seq_len=4, compiler_bos="BOS")


def test_what_scripts_read(reverser):
    from tracr.compiler import assemble

    program, model = reverser
    output = model.apply(["BOS", 1, 2, 3])
    assert isinstance(model, assemble.AssembledTransformerModel)
    assert output.decoded == ["BOS", 3, 2, 1]
    assert len(output.residuals) == len(output.layer_outputs) == 2 * model.model_config.num_layers
    assert np.array_equal(output.input_embeddings + sum(output.layer_outputs), output.transformer_output)
    last = dict(zip(model.residual_labels, output.residuals[-1][0, 1].tolist(), strict=True))
    assert [last[f"{program.label}:{token}"] for token in (1, 2, 3)] == [0, 0, 1]
    assert last["tokens:1"] == last["indices:0"] == last["one"] == 1
    assert model.input_encoder.encode(["BOS", 1, 3]) == [3, 0, 2]
    assert model.output_encoder.decode(output.unembedded[0, 1:].tolist()) == [3, 2, 1]
    assert ra.from_tracr(model).run([1, 1, 3]) == [3, 1, 1]


def test_padding_changes_no_answer(reverser):
    _, model = reverser
    assert model.apply(["BOS", 1, 2, "compiler_pad"]).decoded == ["BOS", 2, 1, "compiler_pad"]
    for tokens in [1, 2], ["BOS", 7], ["BOS", 1, "compiler_pad", 2]:
        with pytest.raises(ValueError):
            model.apply(tokens)


def test_apply_runs_the_params(reverser, monkeypatch):
    _, model = reverser
    table = model.params["token_embed"]["embeddings"]
    monkeypatch.setitem(model.params["token_embed"], "embeddings", table[np.array([1, 0, 2, 3, 4])])
    assert model.apply(["BOS", 1, 2, 3]).decoded == ["BOS", 3, 1, 2]


def test_tracrs_arguments_and_bos_get_a_pointer():
    with pytest.raises(ra.RaspAnchorError, match="import compiling"):
        ra.compile(rasp.tokens, vocab="ab", max_seq_len=3)
    with pytest.raises(ra.RaspAnchorError, match="import compiling"):
        ra.compile(rasp.tokens, vocab="ab", max_len=3).run(["BOS", "a"])
    with pytest.raises(ValueError, match="BOS token"):
        compiling.compile_rasp_to_model(rasp.tokens, {"BOS"}, 3, compiler_bos="BOS")


@pytest.mark.integration
def test_assumptions_are_checked():
    key = ra.broadcast(rasp.tokens, where=ra.shift(rasp.tokens == 3))
    model = compiling.compile_rasp_to_model(key, set(range(6)), 4, causal=True)
    assert model.apply(["compiler_bos", 1, 3, 5, 2]).decoded[1:] == [None, None, 5, 5]
    with pytest.raises(ra.RaspAnchorError, match="several positions"):
        model.apply(["compiler_bos", 3, 4, 3, 5])


@pytest.mark.integration
def test_a_numerical_output_may_be_none():
    earlier = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LT)
    mean = rasp.numerical(rasp.Aggregate(earlier, rasp.numerical(rasp.tokens + 0)))
    decoded = compiling.compile_rasp_to_model(mean, {1, 2}, 3).apply(["compiler_bos", 1, 2, 2]).decoded
    assert decoded[1:] == [None, pytest.approx(1), pytest.approx(1.5)]


@pytest.mark.integration
def test_the_parameters_and_encoders_are_named_as_tracrs(reverser):
    from tracr.compiler import compiling as theirs

    program, model = reverser
    original = theirs.compile_rasp_to_model(program, {1, 2, 3}, max_seq_len=4, compiler_bos="BOS")
    for name, layer in model.params.items():
        assert layer.keys() == original.params[name].keys()
    assert model.input_encoder.encoding_map == original.input_encoder.encoding_map
    assert original.output_encoder.encoding_map.items() <= model.output_encoder.encoding_map.items()
    wanted = [label for label in original.residual_labels if label.startswith(("tokens", program.label))]
    assert [label for label in model.residual_labels if label in wanted] == wanted


@pytest.mark.integration
def test_tracrs_own_cases_are_right():
    from tracr.compiler import test_cases

    for case in test_cases.TEST_CASES:
        model = compiling.compile_rasp_to_model(case["program"], case["vocab"], case["max_seq_len"])
        decoded = model.apply(["compiler_bos", *case["test_input"]]).decoded[1:]
        for ours, theirs in zip(decoded, case["program"](case["test_input"]), strict=True):
            assert agree(ours, theirs, 1e-4), case["testcase_name"]
