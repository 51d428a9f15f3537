"""tracr scripts with `from rasp_anchor import compiling` as their only change."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import draw_program, reference, same, some_inputs
from tracr.compiler import lib
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor import compiling
from rasp_anchor.language.origin import walk
from rasp_anchor.language.values import agree


def reverse():
    return lib.make_reverse(rasp.tokens)


def computed_labels(model):
    return [label for label in model.residual_labels if not label.startswith(("tokens", "indices", "one"))]


def jitted(model):
    """Without this, JAX compiles each operation by itself, which takes seconds."""
    import jax

    return dataclasses.replace(model, forward=jax.jit(model.forward))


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


def test_apply_runs_the_params(reverser):
    _, model = reverser
    table = model.params["token_embed"]["embeddings"]
    swapped = {"token_embed": {"embeddings": table[np.array([1, 0, 2, 3, 4])]}}
    edited = dataclasses.replace(model, params=model.params | swapped)
    assert edited.apply(["BOS", 1, 2, 3]).decoded == ["BOS", 3, 1, 2]
    assert model.apply(["BOS", 1, 2, 3]).decoded == ["BOS", 3, 2, 1]


def test_a_numerical_map_is_one_column_that_its_readers_read():
    program = lib.make_frac_prevs(rasp.tokens == "x")
    model = compiling.compile_rasp_to_model(program, {"x", "y"}, 4, compiler_bos="BOS")
    assert set(computed_labels(model)) == {program.label, program.sop.label}
    assert ra.prove(model.compiled, program).holds

    table = np.array(model.params["token_embed"]["embeddings"])
    column = model.residual_labels.index(program.sop.label)
    assert table[model.input_encoder.encode(["BOS", "x", "y"]), column].tolist() == [0, 1, 0]
    table[:, column] *= 3
    edited = dataclasses.replace(model, params=model.params | {"token_embed": {"embeddings": table}})
    assert jitted(edited).apply(["BOS", *"xyyx"]).decoded[1:] == pytest.approx([3, 1.5, 1, 1.5], rel=1e-5)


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
def test_the_labels_of_numbers_are_tracrs():
    from tracr.compiler import compiling as theirs

    program = numerical_programs()["a sum"]
    ours = compiling.compile_rasp_to_model(program, {1, 2, 3}, 4)
    original = theirs.compile_rasp_to_model(program, {1, 2, 3}, 4)
    assert computed_labels(ours) == computed_labels(original) != []


@pytest.mark.integration
def test_tracrs_own_cases_are_right():
    from tracr.compiler import test_cases

    for case in test_cases.TEST_CASES:
        model = compiling.compile_rasp_to_model(case["program"], case["vocab"], case["max_seq_len"])
        decoded = jitted(model).apply(["compiler_bos", *case["test_input"]]).decoded[1:]
        for ours, theirs in zip(decoded, case["program"](case["test_input"]), strict=True):
            assert agree(ours, theirs, 1e-4), case["testcase_name"]


def numerical_programs():
    half = rasp.numerical(rasp.tokens * 0.5).named("half")
    place = rasp.numerical(rasp.indices + 1)
    mean = lib.make_frac_prevs(rasp.tokens == 1)
    same_token = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ)
    previous = rasp.Select(rasp.indices, rasp.indices, lambda key, query: key == query - 1)
    return {
        "a map": half,
        "a sum": rasp.numerical(rasp.LinearSequenceMap(half, place, 2, -1)),
        "a curve": rasp.numerical(rasp.Map(lambda x: x * x, mean)),
        "a test": rasp.Map(lambda x: x > 0.6, half, simplify=False),
        "a count": rasp.numerical(rasp.SelectorWidth(same_token)),
        "a map of a copy": rasp.numerical(rasp.Map(lambda x: x / 3, reverse())),
        "a copy": rasp.numerical(rasp.Aggregate(previous, rasp.numerical(rasp.tokens == 1), default=0)),
    }


@pytest.mark.integration
@pytest.mark.parametrize("name", numerical_programs())
def test_each_numerical_sop_has_tracrs_label_and_holds_its_value(name):
    program, tokens = numerical_programs()[name], [1, 3, 2, 1]
    model = compiling.compile_rasp_to_model(program, {1, 2, 3}, 4)
    output = jitted(model).apply(["compiler_bos", *tokens])
    assert agree(output.decoded[1:], program(tokens), 1e-5)
    numerical = [expr for expr in walk(program) if isinstance(expr, rasp.SOp) and rasp.is_numerical(expr)]
    assert numerical
    for expr in numerical:
        assert [label for label in model.residual_labels if label.partition(":")[0] == expr.label] == [
            expr.label
        ]
        held = output.residuals[-1][0, 1:, model.residual_labels.index(expr.label)]
        assert held.tolist() == pytest.approx([float(value) for value in expr(tokens)], abs=1e-5)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::rasp_anchor.errors.RaspAnchorWarning")
@settings(max_examples=5)
@given(st.integers(0, 10**6).map(draw_program).filter(lambda drawn: rasp.is_numerical(drawn.expr)))
def test_random_numerical_programs_are_right_or_loud(drawn):
    expr, vocab, max_len, causal = drawn
    try:
        model = jitted(compiling.compile_rasp_to_model(expr, vocab, max_len, causal=causal))
    except ra.RaspAnchorError:
        return
    inputs = [tokens for tokens in some_inputs(vocab, max_len, 8) if len(tokens) == max_len]
    refused = model.compiled.attempt(inputs)[1]
    for tokens in (tokens for row, tokens in enumerate(inputs) if row not in refused):
        pairs = zip(
            model.apply(["compiler_bos", *tokens]).decoded[1:], reference(expr, tokens, causal), strict=True
        )
        assert all(same(*pair, 1e-4) for pair in pairs), tokens
