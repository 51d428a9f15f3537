"""The compact layout's constructions for large domains: small, right and proved."""

import random
from collections import Counter

import pytest
from benchmarks.large import LARGE, measure
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import count_refusals, some_inputs
from tracr.rasp import rasp
from tracr.rasp.rasp import Comparison, indices, tokens

import rasp_anchor as ra
from rasp_anchor.compiler.front import selections

pytestmark = pytest.mark.filterwarnings("ignore::rasp_anchor.errors.RaspAnchorWarning")
WORDS = [f"w{number}" for number in range(150)]
PAIR_FUNCTIONS = {
    "min": min,
    "distance": lambda x, y: abs(x - y),
    "the greater or 0": lambda x, y: x if x > y else 0,
    "clipped": lambda x, y: min(x, y + 10),
    "either": lambda x, y: x or y,
    "a sum but for one row": lambda x, y: y % 7 if x == 0 else x + y,
    "max but for one column": lambda x, y: -1 if y == 0 else max(x, y),
    "sign": lambda x, y: (x > y) - (x < y),
}


def checked(expr, vocab, max_len, causal=False, inputs=20):
    model = ra.compile(expr, vocab, max_len, causal=causal, layout="compact")
    count_refusals(model, expr, some_inputs(list(vocab), max_len, inputs))
    proof = ra.prove(model, expr)
    assert proof, proof
    return model


@pytest.mark.parametrize("name", PAIR_FUNCTIONS)
def test_a_regular_table_costs_neurons_by_the_line_not_the_cell(name):
    model = checked(rasp.SequenceMap(PAIR_FUNCTIONS[name], tokens, ra.shift(tokens)), range(150), 4)
    assert model.parameters < 60_000  # a neuron for each cell would take over 700,000


@pytest.mark.parametrize("vocab", [WORDS, [number / 7 for number in range(150)]], ids=["text", "floats"])
def test_any_ordered_values_compare_cheaply(vocab):
    assert checked(rasp.SequenceMap(max, tokens, ra.shift(tokens)), vocab, 4).parameters < 30_000
    above = rasp.SelectorWidth(rasp.Select(tokens, tokens, Comparison.GT))
    assert checked(above, vocab, 6).parameters < 15_000


def test_the_last_cells_of_a_large_table_are_told_apart_and_guarded():
    def function(x, y):
        if x == y == 199:
            raise ValueError("the last pair")
        return True if x == 199 and y == 198 else int(x < y)

    expr = rasp.SequenceMap(function, tokens, ra.shift(tokens))
    model = checked(expr, range(200), 3)
    assert list(map(repr, model.run([198, 199, 0]))) == ["None", "True", "1"]
    with pytest.raises(ra.RaspAnchorError, match="the last pair"):
        model.run([199, 199])


def test_the_proof_calls_the_function_on_the_last_pair_too():
    def function(x, y):
        calls[x, y] += 1
        return x < y or calls[199, 199] > 2  # compiling calls it once, and so does the proof's lowering

    calls = Counter()
    expr = rasp.SequenceMap(function, tokens, ra.shift(tokens, default=0))
    model = ra.compile(expr, range(200), 3, layout="compact")
    assert "the lowering" in ra.prove(model, expr).failure


def draw_large(seed):
    """A random table or count, over enough values that the constructions for large domains apply."""
    rng = random.Random(seed)
    vocab = rng.choice([range(40), range(-30, 60, 2), [*range(37), "pad", None], WORDS[:45]])
    is_clean = vocab[-1] is not None
    other = rng.choice([tokens, ra.shift(tokens, default=vocab[3]), ra.shift(tokens), indices])
    if rng.random() < 0.5:
        function = rng.choice([max, lambda x, y: x + y, lambda x, y: x <= y, *PAIR_FUNCTIONS.values()])
        odd = {(rng.choice(vocab), rng.choice(vocab)): rng.choice([0, "odd"]) for _ in range(3)}
        return rasp.SequenceMap(
            lambda x, y: odd[x, y] if (x, y) in odd else function(x, y), tokens, other
        ), vocab
    keys = tokens + indices / 4 if is_clean and vocab[0] != "w0" and rng.random() < 0.3 else tokens
    predicate = rng.choice([*Comparison, lambda k, q: str(k) < str(q), lambda k, q: k is None or k >= 2 * q])
    selector = rasp.Select(keys, rng.choice([keys, other]), predicate)
    if rng.random() < 0.4:
        second = rasp.Select(*rng.choice([(indices, indices), (other, tokens)]), rng.choice(list(Comparison)))
        selector = rng.choice([selector & second, selector & second, selector | second, ~selector])
    return rng.choice(
        [rasp.SelectorWidth(selector)] * 2 + [ra.last(selector, tokens), rasp.Aggregate(selector, keys)]
    ), vocab


def check_large(seed):
    expr, vocab = draw_large(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selections, "_LARGE", 100)  # so that these comparisons keep no table
        try:
            checked(expr, vocab, 4, causal=seed % 3 == 0)
        except ra.RaspAnchorError as error:
            assert "Cannot compile" in str(error)


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_random_tables_and_counts_are_right_and_proved(seed):
    check_large(seed)


def test_equality_needs_no_table_of_pairs():
    expr = rasp.Aggregate(rasp.Select(ra.shift(tokens, default="start"), tokens, Comparison.EQ), indices)
    model = ra.compile(expr, range(20_000), 5, layout="compact", limits=ra.Limits(cells=1000))
    assert model.run([19_999, 7, 19_999]) == [1, 2, 1]
    with pytest.raises(ra.RaspAnchorError, match="cells"):
        ra.compile(
            ra.first(rasp.Select(tokens, tokens, Comparison.LT), tokens), range(20_000), 5, layout="compact"
        )


@pytest.mark.integration
@pytest.mark.parametrize("name", LARGE)
def test_a_language_models_scale(name):
    result = measure(name)
    assert result["right"], result
    assert result["parameters"] <= LARGE[name].most_parameters
