"""The running products of permutations: the convention, every algorithm's exactness, and their data."""

import itertools
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rasp_anchor as ra
from rasp_anchor.programs.permutations import CATALOGUE, compose, group, is_odd
from rasp_anchor.tasks.data import task_data


@cache
def compiled(name, layout=None, **parameters):
    return ra.load_program(name, **parameters).compile(layout=layout)


def products(tokens):
    """Moves objects between places, with none of the programs' own code."""
    places, states = np.arange(len(tokens[0])), []
    for token in tokens:
        places = (np.array(list(token), int) - 1)[places]
        states.append("".join(map(str, places + 1)))
    return states


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_papers_convention(name):
    if name.startswith("s5"):
        assert compiled(name).run(["42315", "12534"]) == ["42315", "32514"]
    else:
        assert compiled(name).run(["213", "231", "132", "312"]) == ["213", "321", "231", "123"]


@pytest.mark.parametrize("name", CATALOGUE)
def test_exact_on_the_longest_inputs(name):
    model = compiled(name)
    inputs = np.random.default_rng(0).choice(model.vocab, (40, model.max_len)).tolist()
    inputs += [[token] * model.max_len for token in model.vocab[:6]]  # the largest and smallest counts
    assert model.run_batch(inputs) == list(map(products, inputs))
    assert not model.circuit.assumptions


@pytest.mark.parametrize("name", ["s5-associative", "s5-parity-associative"])
def test_every_pair_of_s5(name):
    pairs = [list(pair) for pair in itertools.product(group(5), repeat=2)]
    assert compiled(name, max_len=2).run_batch(pairs) == list(map(products, pairs))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    name=st.sampled_from([name for name in CATALOGUE if name.startswith("s3")]),
    layout=st.sampled_from(["readable", "compact"]),
    tokens=st.lists(st.sampled_from(group(3)), min_size=1, max_size=12),
    spare=st.integers(0, 2),
)
def test_exact_at_any_max_len(name, layout, tokens, spare):
    assert compiled(name, layout, max_len=len(tokens) + spare).run(tokens) == products(tokens)


def test_depth_is_linear_logarithmic_or_constant():
    def depths(name):
        return [compiled(name, max_len=length).network.blocks for length in (4, 8, 16)]

    assert depths("s3-sequential") == [3, 7, 15]
    assert depths("s3-associative") == [2, 3, 4]
    assert np.diff(depths("s3-parity-associative")).tolist() == [1, 1]
    assert len(set(depths("s3-parallel"))) == 1
    assert (compiled("s5-associative").max_len, compiled("s5-associative").network.blocks) == (32, 5)


@settings(max_examples=50, derandomize=True)
@given(st.sampled_from(group(5)), st.sampled_from(group(5)))
def test_parities_add(first, then):
    assert is_odd(compose(first, then)) == (is_odd(first) != is_odd(then))
    assert is_odd("21345")


@pytest.mark.parametrize(("name", "length"), [("s3-parallel", 16), ("s5-sequential", 4)])
def test_data_is_labelled_at_every_position(name, length):
    examples = task_data(ra.load_program(name)).draw(np.random.default_rng(0), 20, "train")
    assert examples.tokens.shape == (20, length)
    assert examples.answers() == list(map(products, examples.inputs()))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_len": 0}, "max_len is 0"),
        ({"max_len": "8"}, "max_len is '8'"),
        ({"length": 0}, "length is 0"),
        ({"length": 40}, "Raise max_len"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.load_program("s3-associative", **parameters)
