"""`ra.first`, `ra.last`, `ra.least` and `ra.greatest`, against their definition in plain Python."""

import numpy as np
import pytest
from random_programs import count_refusals, reference, some_inputs
from tracr.rasp import rasp
from tracr.rasp.rasp import indices, tokens

import rasp_anchor as ra
from rasp_anchor.language.evaluate import evaluate

VOCAB = [2, 0, 5, 3.5]
layouts = pytest.mark.parametrize("layout", ["readable", "compact"])
above = rasp.Select(tokens, tokens, rasp.Comparison.GEQ)
not_itself = rasp.Select(indices, indices, rasp.Comparison.NEQ)


def score(token):
    return None if token == 5 else token > 0


def by_definition(name, row, causal):
    outputs = []
    for query, token in enumerate(row):
        seen = range(query + 1 if causal else len(row))
        selected = [key for key in seen if row[key] >= token and key != query]
        scored = [key for key in selected if score(row[key]) is not None]
        outputs.append(
            {
                "first": min(selected, default="none"),
                "last": max(selected, default="none"),
                "least": min(scored, key=lambda key: score(row[key]), default="none"),
                "greatest": max(scored, key=lambda key: score(row[key]), default="none"),
            }[name]
        )
    return outputs


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("name", ["first", "last", "least", "greatest"])
def test_interpreter_evaluator_and_one_head_follow_the_definition(name, causal):
    by = {"by": rasp.Map(score, tokens)} if name in ("least", "greatest") else {}
    expr = getattr(ra, name)(above & not_itself, indices, default="none", **by)
    places = np.random.default_rng(0).integers(len(VOCAB), size=(60, 5))
    rows = [[VOCAB[place] for place in row] for row in places]
    expected = [by_definition(name, row, causal) for row in rows]
    assert [reference(expr, row, causal) for row in rows] == expected
    assert evaluate(expr, VOCAB, places, causal=causal).tolist() == expected
    for layout in "readable", "compact":
        with pytest.warns(ra.errors.RaspAnchorWarning) if causal else np.errstate():
            model = ra.compile(expr, VOCAB, 5, causal=causal, layout=layout)
        assert model.run_batch(rows) == expected
        assert len(model.circuit.heads) == 1 and not model.circuit.assumptions
        assert ra.prove(model, expr)


@layouts
def test_the_winner_is_a_selector_like_any_other(layout):
    winner = ra.greatest(not_itself, tokens).selector
    mean = rasp.numerical(rasp.Aggregate(above, tokens))
    for expr in (
        rasp.SelectorWidth(~winner & above),
        ra.last(winner | above, mean),
        ra.least(above, indices, mean),
    ):
        model = ra.compile(expr, [1, 2, 4], 3, layout=layout)
        assert count_refusals(model, expr, some_inputs([1, 2, 4], 3, 27)) == 0
        assert ra.prove(model, expr)


def test_a_model_of_a_pick_matches_its_program():
    task = ra.load_program("working-memory")
    [run] = ra.compare(task, task.compile()).runs
    assert run.verdict == "match"
    assert [variable.name for variable in run.variables] == ["slot", "key"]


def test_bad_operands_are_refused():
    with pytest.raises(ra.RaspAnchorError, match="takes a selector"):
        ra.first(tokens, tokens)
    with pytest.raises(ra.RaspAnchorError, match=r"least\(select, tokens\) .* no order"):
        ra.compile(ra.least(not_itself, tokens), [1, "a"], 3)
    with pytest.raises(ra.RaspAnchorError, match="native back end"):
        ra.compile(ra.first(not_itself, tokens), "ab", 3, backend="tracr")
    with pytest.raises(ra.RaspAnchorError, match="too fine"):
        ra.compile(ra.least(not_itself, tokens), range(5000), 100)
