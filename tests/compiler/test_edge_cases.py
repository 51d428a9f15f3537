"""Values that look alike, functions that only seem linear, and slips that must be loud."""

import datetime
import enum
import itertools
import math
import tracemalloc
from collections import namedtuple
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.sameness import identity

tokens, indices, Comparison = rasp.tokens, rasp.indices, rasp.Comparison
layouts = pytest.mark.parametrize("layout", ["readable", "compact"])
Point = namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


@dataclass(frozen=True)
class Box:
    content: object
    note: str = field(default="", compare=False, repr=False)


class Tagged(str):
    def __new__(cls, text, tag=None):
        self = super().__new__(cls, text)
        self.tag = tag
        return self


class Backwards(int):
    def __lt__(self, other):
        return int(self) > int(other)

    def __radd__(self, other):
        return other - int(self)


def so_far():
    return rasp.Select(indices, indices, Comparison.LEQ)


def mean(sop):
    return rasp.numerical(rasp.Aggregate(so_far(), sop, default=0))


def assert_right(expr, vocab, max_len, layout="readable"):
    """The weights and the batched evaluator give the interpreter's outputs on every input."""
    model = ra.compile(expr, vocab, max_len, layout=layout)
    for length in range(1, max_len + 1):
        places = np.array(list(itertools.product(range(len(vocab)), repeat=length)))
        inputs = [[vocab[place] for place in row] for row in places]
        expected = [rasp.evaluate(expr, row) for row in inputs]
        assert evaluate(expr, vocab, places, causal=False).tolist() == expected
        for found, wanted in zip(model.run_batch(inputs), expected, strict=True):
            if rasp.is_numerical(expr):
                wanted = pytest.approx(list(map(float, wanted)), abs=1e-4)
            assert found == wanted
    assert ra.prove(model, expr)
    return model


noon = datetime.datetime(2000, 1, 1, 12, tzinfo=datetime.UTC)
LOOKALIKES = {
    "decimal": (Decimal("1.0"), Decimal("1.00"), str),
    "zero": (0.0, -0.0, repr),
    "nan": (math.nan, -math.nan, lambda value: math.copysign(1, value)),
    "complex zero": (complex(0.0, 0), complex(-0.0, 0), repr),
    "numpy zero": (np.float32(0.0), np.float32(-0.0), repr),
    "numpy width": (np.float32(0.5), np.float64(0.5), repr),
    "long array": (np.eye(1200)[10], np.eye(1200)[700], lambda array: int(array.argmax())),
    "array shape": (np.zeros((1, 2)), np.zeros((2, 1)), np.shape),
    "dataclass field": (Box(1), Box(True), repr),
    "hidden field": (Box(1, "a"), Box(1, "b"), lambda box: box.note),
    "attribute": (Tagged("a", 1), Tagged("a", 2), lambda text: text.tag),
    "time zone": (noon, noon.astimezone(datetime.timezone(datetime.timedelta(hours=1))), str),
    "range": (range(0), range(2, 2), repr),
    "set order": (frozenset([0, 8]), frozenset([8, 0]), tuple),
    "dict order": ({"a": 1, "b": 1}, {"b": 1, "a": 1}, tuple),
    "namedtuple": (Point(1, 2), (1, 2), repr),
    "enum": (Colour.RED, 1, repr),
    "nested": ([(Decimal("1.0"),)], [(Decimal("1.00"),)], repr),
}


@layouts
@pytest.mark.parametrize(("first", "second", "tell"), LOOKALIKES.values(), ids=LOOKALIKES)
def test_values_that_a_function_tells_apart_stay_apart(first, second, tell, layout):
    moved = ra.shift(rasp.Map(lambda token: (first, second)[token], tokens))
    model = assert_right(rasp.Map(tell, moved), [0, 1], 3, layout)
    assert model.run([0, 1, 0]) == [None, tell(first), tell(second)] and tell(first) != tell(second)


@pytest.mark.parametrize("name", ["decimal", "zero", "hidden field", "time zone", "namedtuple", "enum"])
def test_tokens_that_a_function_tells_apart_stay_apart(name):
    first, second, tell = LOOKALIKES[name]
    assert_right(rasp.Map(tell, tokens), [first, second], 2)


def test_an_equal_object_built_anew_is_the_same_token():
    def build():
        return [Box((1, "a")), Fraction(1, 3), datetime.date(2000, 1, 1), Decimal("1.5"), Point(1, 2)]

    model = ra.compile(tokens, [*build(), frozenset([0, 8])], 6)
    assert model.run([*build(), frozenset([8, 0])]) == [*build(), frozenset([0, 8])]
    with pytest.raises(ra.RaspAnchorError, match="Unknown token"):
        model.run([Decimal("1.50")])


def test_other_objects_are_only_themselves_and_cycles_end():
    first, second, cycle = object(), object(), []
    cycle.append(cycle)
    assert identity(first) == identity(first) != identity(second)
    assert identity(cycle) == identity(cycle)


def test_arrays_can_be_outputs():
    expr = ra.shift(rasp.Map(lambda token: np.eye(1200)[token], tokens))
    model = ra.compile(expr, [10, 700], 3)
    assert [array.argmax() for array in model.run([700, 10, 10])[1:]] == [700, 10]
    assert ra.verify(model, expr) and ra.prove(model, expr)


@layouts
def test_a_mean_of_numpy_floats_is_one_too(layout):
    expr = rasp.Map(lambda x: round(x, 1), mean(rasp.Map(np.abs, tokens)))
    assert assert_right(expr, [0.1, 0.6], 3, layout).run([0.1, 0.6]) == [0.1, 0.4]  # Python's gives 0.3


@pytest.mark.parametrize("value", [-0.0, np.float64(0.5)])
def test_a_mean_of_equal_values_is_what_python_makes_of_it(value):
    source = rasp.Map(lambda token: value if token else 3.0, tokens)
    expr = rasp.Map(repr, rasp.Aggregate(rasp.Select(tokens, tokens, Comparison.EQ), source))
    model = ra.compile(expr, [0, 1], 2)
    outputs, refusals = model.attempt([[1], [1, 1]])
    assert outputs[0] == [repr(value)]
    assert 1 in refusals or outputs[1] == rasp.evaluate(expr, [1, 1])


def test_numbers_with_their_own_arithmetic_are_asked():
    odd = rasp.Map(Backwards, tokens)
    assert_right(rasp.SelectorWidth(rasp.Select(odd, odd, Comparison.LT)), [1, 2], 3)
    assert evaluate(mean(odd), [1, 2], np.array([[0, 1]]), causal=False).tolist() == [[1, -1.5]]
    with pytest.raises(ra.RaspAnchorError, match="plain ints and floats"):
        ra.compile(mean(odd), [1, 2], 3)


@pytest.mark.parametrize(
    ("expr", "vocab"),
    [
        (tokens == 0.1, np.float32([0.1, 0.2])),
        (tokens * 100, np.int8([1, 2])),
        (rasp.Map(lambda x: round(x, 1), tokens), np.array([0.35])),
        (tokens + ra.shift(tokens), np.array([True, False])),
    ],
)
def test_numpy_tokens_that_act_unlike_python_values_are_refused(expr, vocab):
    with pytest.raises(ra.RaspAnchorError, match=r"NumPy scalars.*tolist"):
        ra.compile(expr, vocab, 2)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int64])
def test_integer_arrays_are_vocabularies_and_inputs(dtype):
    model = ra.compile(ra.shift(tokens), np.array([-100, 100], dtype), 2)
    assert model.run_batch(np.array([[-100, 100], [100, 100]], dtype)) == [[None, -100], [None, 100]]


@layouts
def test_a_function_that_tests_identity_is_not_taken_as_linear(layout):
    def marked(x):
        return 5 if x is True else x

    for function in (marked, lambda x: 2 * marked(x) / 2):
        model = assert_right(rasp.numerical(rasp.Map(function, mean(tokens == 1))), [0, 1], 3, layout)
        assert model.run([1, 1]) == pytest.approx([5, 1])


def test_a_function_that_underflows_on_the_way_is_not_taken_as_linear():
    assert_right(rasp.numerical(rasp.Map(lambda x: x * 1e-322 * 1e300 * 1e22, mean(tokens))), [0, 1], 3)


def test_stop_iteration_is_an_error_like_any_other():
    expr = rasp.Map(lambda x: next(i for i in range(3) if i > x), tokens)
    model = ra.compile(expr, [2, 0, 1], 2)
    assert model.run([0, 1]) == [1, 2]
    with pytest.raises(ra.RaspAnchorError, match="StopIteration"):
        model.run([2])


@pytest.mark.parametrize(
    ("expr", "remedy"),
    [
        (tokens > indices, r"SequenceMap\(lambda x, y: x > y, tokens, indices\)"),
        (~(tokens <= indices), r"x <= y, tokens, indices"),
        (rasp.Map(lambda same: "yes" if same else "no", tokens == indices), r"x == y, tokens, indices"),
        (rasp.SelectorWidth(rasp.Select(tokens, tokens, lambda key, _: key != indices)), "x != y"),
        (rasp.Map(lambda token: (token + indices,), tokens), "inside a value"),
        (rasp.Full(indices), "inside a value"),
        (rasp.SequenceMap(lambda a, _: tuple(a), rasp.Full(iter("ab")), tokens), "iterator"),
        (rasp.SequenceMap(lambda a, b: a.append(b) or len(a), rasp.Full([]), tokens), "in place"),
        (rasp.SelectorWidth(rasp.ConstantSelector([[True] * 3] * 2)), "not square"),
        (rasp.SelectorWidth(rasp.ConstantSelector([[True, True], [True]])), "not square"),
        (rasp.SelectorWidth(rasp.ConstantSelector([[2, 0], [0, 1]])), "True and False"),
    ],
)
def test_slips_are_refused_with_their_line(expr, remedy):
    with pytest.raises(ra.RaspAnchorError, match=rf"test_edge_cases.py:\d+ .*{remedy}"):
        ra.compile(expr, [0, 1, 2], 3)
    with pytest.raises(ra.RaspAnchorError, match=remedy):
        evaluate(expr, [0, 1, 2], np.array([[1, 0]]), causal=False)


@pytest.mark.parametrize(
    ("expr", "cause"),
    [
        (rasp.SelectorWidth(rasp.Select(ra.shift(tokens), tokens, Comparison.EQ)), "key is None"),
        (rasp.Map(lambda index: 1 / index, indices), "ZeroDivisionError"),
    ],
)
def test_a_model_that_refuses_every_input_earns_a_warning(expr, cause):
    with pytest.warns(RaspAnchorWarning, match=f"refuses all .*{cause}"):
        ra.compile(expr, "ab", 4)


def test_a_model_that_takes_only_some_inputs_earns_none():
    assert ra.compile(rasp.ConstantSOp(range(15)), "ab", 20).run("a" * 15) == list(range(15))
    assert ra.compile(1 / (rasp.length - 1), "ab", 3).run("ab") == [1, 1]


same_token = rasp.Select(tokens, tokens, Comparison.EQ)
other_token = rasp.Select(tokens, tokens, Comparison.NEQ)
first = rasp.Select(indices, indices, lambda key, _: key == 0)
earlier = rasp.Select(indices, indices, Comparison.LT)


@layouts
@pytest.mark.parametrize(
    "selector",
    [
        same_token | first,
        other_token | earlier,
        rasp.Select(tokens, tokens, Comparison.LT) | first,
        (first | same_token) & so_far(),
        ~(other_token & ~first),
    ],
)
def test_a_selector_that_is_wide_by_way_of_or_gives_a_mean(selector, layout):
    assert_right(rasp.Aggregate(selector, rasp.Map(lambda index: int(index == 0), indices)), "ab", 4, layout)


@pytest.mark.parametrize("comparison", [Comparison.EQ, Comparison.LT, Comparison.NEQ])
def test_the_rasp_papers_way_to_count(comparison):
    selector = rasp.Select(tokens, tokens, comparison)
    at_first = rasp.Map(lambda index: int(index == 0), indices)
    with_first = rasp.Map(lambda share: round(1 / share), rasp.Aggregate(selector | first, at_first))
    count = with_first - 1 + rasp.Aggregate(selector & first, at_first, default=0)
    assert assert_right(count, "abc", 4).run("abca") == rasp.SelectorWidth(selector)("abca")


def signed_sum(count):
    moved = [ra.shift(tokens, steps, default=3) for steps in range(count)]
    terms = [rasp.numerical(rasp.Map(lambda token: 5 * (token - 3) / 3.1, sop)) for sop in moved]
    total = terms[0]
    for term in terms[1:]:
        total = rasp.numerical(rasp.LinearSequenceMap(total, term, 1, 1))
    return total


@layouts
def test_twenty_signed_terms_fit_float32(layout):
    expr = signed_sum(20).named("total")
    model = ra.compile(expr, range(7), 20, layout=layout)
    assert model.run([6] * 20) == pytest.approx([15 / 3.1 * count for count in range(1, 21)], rel=1e-4)
    assert ra.verify(model, expr, samples=100) and ra.prove(model, expr)


def test_a_long_share_fits_float32():
    expr = mean(tokens == 1)
    model = ra.compile(expr, [0, 1], 1700, layout="compact")
    assert model.run([1, 1, 0] * 566)[-1] == pytest.approx(2 / 3, abs=1e-4)
    assert ra.prove(model, expr)


@pytest.mark.parametrize("limits", [ra.Limits(values=2000), ra.Limits(parameters=100_000)])
def test_where_precision_runs_out_the_message_says_so(limits):
    with pytest.raises(ra.RaspAnchorError, match=r"averages up to 40 .* precision of float32 runs out"):
        ra.compile(mean(rasp.Map(lambda token: 300 * token, tokens)), range(-3, 4), 40, limits=limits)


@pytest.mark.parametrize("name", ["position_ids_late", "position_ids_0"])
def test_a_variable_may_have_any_name(name):
    model = ra.compile(ra.shift((indices > 1).named(name)), "ab", 4)
    assert name in [variable.name for variable in model.circuit.variables if variable.named]


@pytest.mark.parametrize(
    "build", [lambda token: [token], lambda token: ({"a": [token]},), lambda token: {token}]
)
def test_changing_an_output_changes_no_other(build):
    model = ra.compile(rasp.Map(build, tokens), [1, 2], 2)
    [[changed, neighbour], other] = model.run_batch([[1, 1], [1, 1]])
    (changed[0]["a"] if isinstance(changed, tuple) else changed).clear()
    assert [neighbour] * 2 == other == model.run([1, 1]) == [build(1)] * 2


def test_namedtuple_and_enum_tokens_are_known_after_a_save(tmp_path):
    vocab = [Point(1, Colour.BLUE), Colour.RED, (np.int64(3),)]
    ra.compile(rasp.Map(repr, tokens), vocab, 3).save(tmp_path / "model.safetensors")
    assert ra.load(tmp_path / "model.safetensors").run(vocab) == list(map(repr, vocab))


def test_tokens_that_a_file_would_confuse_are_not_saved(tmp_path):
    model = ra.compile(rasp.Map(repr, tokens), [Colour.RED, 1], 2)
    with pytest.raises(ra.RaspAnchorError, match="two different tokens as 1"):
        model.save(tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


def test_limits_must_be_limits():
    with pytest.raises(ra.RaspAnchorError, match=r"Give an ra\.Limits"):
        ra.compile(tokens, "ab", 2, limits={"cells": 1})
    with pytest.raises(ra.RaspAnchorError, match=r"Give an ra\.Limits"):
        ra.prove(ra.compile(tokens, "ab", 2, limits=ra.Limits(cells=math.inf)), tokens, limits=5)
    with pytest.raises(ra.RaspAnchorError, match="Give a number"):
        ra.Limits(cells="many")


@pytest.mark.parametrize("vocab", [range(30_000_000), range(10**30), itertools.count()])
def test_a_vast_vocabulary_is_refused_before_it_is_read(vocab):
    tracemalloc.start()
    try:
        with pytest.raises(ra.RaspAnchorError, match="smaller vocab"):
            ra.compile(tokens, vocab, 2, limits=ra.Limits(values=1000))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_comparing_an_empty_shift_suggests_a_default():
    same = rasp.SelectorWidth(rasp.Select(ra.shift(rasp.tokens), rasp.tokens, rasp.Comparison.EQ))
    with pytest.warns(match="default="), pytest.raises(ra.RaspAnchorError, match="default="):
        ra.compile(same, vocab="ab", max_len=2).run("ab")
    task = ra.Task(expr=same, vocab=range(9), max_len=2, sampler=lambda rng, n: rng.integers(9, size=(n, 2)))
    with pytest.raises(ra.RaspAnchorError, match="default="):
        ra.train(task)
