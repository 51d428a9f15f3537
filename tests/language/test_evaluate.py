"""The batched evaluator against tracr's interpreter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import causal_eval, rasp

import rasp_anchor as ra
from rasp_anchor.language import evaluate as evaluator
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.values import identity

UNARY = [lambda x: x + 1, lambda x: x > 1, lambda x: 1 / x, repr, lambda x: None if x == 2 else x, float]
BINARY = [lambda x, y: x + y, lambda x, y: x == y, lambda x, y: (x, y), lambda x, y: x // y, max]
PREDICATES = [*rasp.Comparison, lambda k, q: q - k == 1, lambda k, q: bool(k), lambda k, q: k is None]
VOCABS = [[0, 1, 2, 3], [True, 1, 1.0, 0], [0.1, 0.2, -0.7], ["a", "b", 2], [None, 1, 2], list(range(300))]


@st.composite
def programs(draw):
    sops = [rasp.tokens, rasp.indices, rasp.length, rasp.Full(2), rasp.tokens]

    def pick(options):
        return options[-1 - draw(st.integers(0, len(options) - 1))]

    def selector():
        simple = rasp.Select(pick(sops), pick(sops), pick(PREDICATES))
        other = rasp.Select(rasp.indices, rasp.indices, pick(PREDICATES))
        both, either = rasp.SelectorAnd(simple, other), rasp.SelectorOr(simple, other)
        return pick([both, either, rasp.SelectorNot(simple), simple, other])

    makers = [
        lambda: rasp.Map(pick(UNARY), pick(sops), simplify=False),
        lambda: rasp.SequenceMap(pick(BINARY), sops[-1], pick(sops[:-1])),
        lambda: rasp.SelectorWidth(selector()),
        lambda: rasp.Aggregate(selector(), pick(sops), default=pick([0, None])),
    ]
    for _ in range(draw(st.integers(1, 4))):
        sops.append(pick(makers)())
    return sops[-1]


def interpreted(expr, tokens, causal):
    try:
        return list((causal_eval.evaluate if causal else rasp.evaluate)(expr, tokens))
    except Exception:
        return None


def assert_same_as_interpreter(expr, vocab, rows, causal):
    outputs = evaluate(expr, vocab, rows, causal=causal).tolist()
    for row, output in zip(rows.tolist(), outputs, strict=True):
        expected = interpreted(expr, [vocab[index] for index in row], causal)
        assert identity(output) == identity(
            expected and [getattr(v, "item", lambda v=v: v)() for v in expected]
        )


@settings(max_examples=250)
@given(programs(), st.sampled_from(VOCABS), st.integers(1, 4), st.booleans())
def test_values_types_and_failures_are_the_interpreters(expr, vocab, length, causal):
    rows = np.random.default_rng(length).integers(len(vocab), size=(12, length))
    assert_same_as_interpreter(expr, vocab, rows, causal)


def test_a_batch_in_many_pieces(monkeypatch):
    monkeypatch.setattr(evaluator, "_PAIRS_AT_ONCE", 9 * 20)
    mean = rasp.Aggregate(rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.LEQ), rasp.tokens)
    expr = rasp.SequenceMap(lambda a, b: a / b, mean, rasp.tokens - 1)
    assert_same_as_interpreter(expr, [0, 1, 2, 5], np.random.default_rng(0).integers(4, size=(130, 3)), False)


@pytest.mark.parametrize("length", [255, 256])
def test_counts_at_the_edge_of_a_byte(length):
    count = rasp.SelectorWidth(rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ))
    assert evaluate(count, "ab", np.zeros((2, length), int), causal=False).tolist() == [[length] * length] * 2


def test_assigned_position_ids():
    ids = np.array([[[4, 5], [0, 1]], [[7, 7], [1, 1]]])
    expr = ra.position_ids(0) * 10 + ra.position_ids(1)
    result = evaluate(expr, "a", np.zeros((2, 2), int), causal=True, positions=ids)
    assert result.tolist() == [[40, 51], [71, 71]]


def test_every_expression_is_kept_and_one_can_be_overridden():
    previous = ra.shift(rasp.tokens, default="-")
    root = rasp.SequenceMap(lambda a, b: a + b, previous, rasp.tokens)
    inputs = np.array([[0, 1, 1], [1, 0, 0]])
    plain = evaluator.evaluate_all(root, "ab", inputs, causal=True)
    assert plain.sops[id(previous)].tolist() == [list("-ab"), list("-ba")]
    assert plain.selectors[id(previous.selector)].tolist() == [np.eye(3, k=-1).tolist()] * 2

    override = evaluator.Evaluation(("z",), np.array([[-1, 0, -1], [-1, -1, -1]]), plain.failed)
    changed = evaluator.evaluate_all(root, "ab", inputs, causal=True, overrides={id(previous): override})
    assert changed.sops[id(root)].tolist() == [["-a", "zb", "bb"], ["-b", "ba", "aa"]]
