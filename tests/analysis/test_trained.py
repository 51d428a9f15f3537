"""The judge on models that training made, and on causes and answers that are rare."""

from dataclasses import replace

import numpy as np
import pytest
from tracr.rasp import rasp
from trained_models import INDEX, T, bracket_depth, frozen, induction, modular_sum, uniform

import rasp_anchor as ra
from rasp_anchor.report.cohorts import cohorts

HOLDS = ("match", "diffuse")


def judge(task, model, **settings):
    return ra.compare(task, model, **settings).runs[0]


@pytest.mark.parametrize(
    "pick", [ra.first, ra.last, rasp.Aggregate, lambda *selection: ra.first(*selection, default=0)]
)
def test_the_verdict_does_not_depend_on_how_a_program_is_spelt(pick):
    run = judge(induction(pick), frozen("induction"))
    assert run.verdict == "match" and run.evidence[0].steps[0].effect.worst.value > 0.95


def test_patches_that_need_a_default_are_reported_apart():
    task = induction(lambda *selection: ra.first(*selection, default=0))
    effect = judge(task, frozen("induction")).evidence[0].steps[0].effect
    assert effect.holds and effect.apart.total > 10 and effect.apart.value < 0.5


def test_a_count_whose_code_depends_on_the_token_is_found():
    run = judge(bracket_depth(), frozen("bracket-depth"))
    assert run.verdict in HOLDS and run.variables[0].site == "L0H0"
    assert run.evidence[0].completeness.mlps == ["M0"]


@pytest.mark.integration
def test_two_variables_that_one_head_merges_are_found():
    run = judge(ra.load_program("composite"), frozen("composite"))
    assert run.verdict == "diffuse" and "merged variables" in run.differences
    assert run.grade.whole_inputs.value == 1 and run.grade.logits > 0.95


def test_more_samples_do_not_move_an_estimate_and_repeats_are_no_trials():
    runs = [judge(modular_sum(), frozen("modular-sum"), samples=samples) for samples in (100, 2000)]
    assert all(run.verdict in HOLDS for run in runs)
    few, many = (run.variables[0].reading for run in runs)
    assert few.low <= many.value <= few.high and few.total < many.total <= 23 * 23


def test_routing_alone_is_not_called_the_algorithm():
    comparison = ra.compare(modular_sum(), frozen("modular-sum"), samples=100)
    assert comparison.runs[0].evidence[0].routing_only
    assert "algorithm" not in cohorts(comparison)[0].sentence
    assert not judge(induction(), frozen("induction"), samples=100).evidence[0].routing_only


@pytest.mark.parametrize("tokens", [30, pytest.param(100, marks=pytest.mark.integration)])
def test_a_second_head_that_decides_a_few_answers_is_named(tokens):
    previous = ra.shift(T, default=0).named("previous")
    first = ra.first(rasp.Select(INDEX, INDEX, rasp.Comparison.TRUE), T).named("first")
    both = rasp.SequenceMap(lambda before, start: 0 if start == 29 else before, previous, first)
    task = ra.Task(expr=previous, vocab=range(tokens), max_len=6, causal=True, sampler=uniform(tokens, 6))
    model = replace(task, expr=both).compile()
    run = judge(task, model)
    assert (run.verdict, run.differences) == ("diffuse", ["another cause"])
    [extra] = run.evidence[0].completeness.unexplained
    assert extra in run.reason and extra != run.variables[0].site
    assert "counterexamples" in run.next_step


def after_the_three(keys):
    marked = ra.shift(T == 3).named("marked")
    sampler = ra.planted([3, keys, range(4, 10)], fillers=range(4, 10), length=7)
    key = ra.broadcast(T, where=marked).named("key")
    return ra.Task(expr=key, vocab=range(3, 16), max_len=7, causal=True, sampler=sampler), marked


def test_a_head_may_serve_a_later_step_where_the_earlier_does_not_need_it():
    """The key is never last, so the shift head is free there to fetch the first token."""
    task, marked = after_the_three(range(4, 10))
    is_marked = rasp.Select(marked, T, lambda key, _: key)
    earlier = rasp.Select(INDEX, INDEX, rasp.Comparison.LT)
    key = ra.first(is_marked & earlier, T).named("key")
    start = ra.first((is_marked | ~is_marked) & earlier, T).named("start")  # in the same step as the key
    task = replace(task, expr=rasp.SequenceMap(lambda key, start: 10 * key + start, key, start))

    looked = rasp.Select(INDEX, INDEX, lambda key, query: key == (0 if query == 6 else query - 1))
    seen = ra.first(looked, T, default=0)
    fetched = ra.first(rasp.Select(seen, T, lambda before, _: before == 3) & earlier, T)
    both = rasp.SequenceMap(lambda key, start: 10 * key + start, fetched, seen)
    run = judge(task, replace(task, expr=both).compile())
    assert run.verdict == "diffuse"
    assert [step.effect.group for step in run.evidence[0].steps] == [["L0H0"], ["L0H0", "L1H0"]]


def test_a_head_that_only_passes_a_variable_on_is_a_helper():
    task, marked = after_the_three(range(4, 10))
    relayed = rasp.Aggregate(rasp.Select(INDEX, INDEX, rasp.Comparison.EQ), marked)
    run = judge(task, replace(task, expr=ra.broadcast(T, where=relayed)).compile())
    assert (run.verdict, run.differences) == ("diffuse", ["more heads"])
    assert not run.evidence[0].completeness.unexplained


def test_a_head_that_passes_on_what_an_mlp_made_is_a_helper():
    task, marked = after_the_three(range(4, 10))
    earlier = ra.shift(T, 2, default=0).named("earlier")
    product = rasp.SequenceMap(lambda a, b: a * b % 11, earlier, T).named("product")
    task = replace(task, expr=ra.broadcast(product, where=marked).named("answer"))
    relayed = rasp.Aggregate(rasp.Select(INDEX, INDEX, rasp.Comparison.EQ), product)
    run = judge(task, replace(task, expr=ra.broadcast(relayed, where=marked)).compile())
    assert (run.verdict, run.differences) == ("diffuse", ["more heads"])
    assert list(run.evidence[0].completeness.helpers) == ["product"]


def test_a_task_with_a_handful_of_inputs_is_judged_on_all_of_them():
    task = ra.load_program("parity", max_size=3)
    run = judge(task, task.compile(layout="readable"))
    kept = run.evidence[0].completeness.kept
    assert run.verdict == "match" and kept.total < 20 and kept.low == 1


def test_a_no_says_what_the_failing_patches_share():
    """A model that marks all after the anchor follows the shift's patches only if the anchor moves left."""
    task = ra.load_program("identity", keys=(20, 39))
    run = judge(replace(task, rivals={}), replace(task, expr=task.rivals["prefix"]).compile())
    failures = run.evidence[0].steps[0].effect.failures
    assert run.verdict == "unexplained"
    assert failures.traits[0].within.value > 0.8 > 0.2 > failures.traits[0].elsewhere.value
    assert failures.traits[0].condition in run.reason
    assert all(patch.predicted != patch.answer for patch in failures.shown)


def test_a_variable_that_is_read_as_a_histogram():
    """The model's head takes the share of each token, and only its MLP finds the commonest."""
    seen = rasp.Select(T, T, rasp.Comparison.EQ)
    counts = rasp.SelectorWidth(seen).named("_count")
    commonest = ra.greatest(rasp.Select(T, T, rasp.Comparison.TRUE), T, by=counts).named("commonest")

    def sampler(rng, count):
        tokens = rng.integers(6, size=(8 * count + 50, 15))
        tallies = np.sort((tokens[..., None] == np.arange(6)).sum(axis=1))
        return tokens[tallies[:, -1] > tallies[:, -2]][:count]

    eye = np.eye(12, dtype=np.float32)
    weights = {"W_E": eye[:6], "W_U": 100 * eye[:, 6:], "blocks.0.attn.W_O": eye[None, 6:]}
    weights |= {"blocks.0.attn.W_V": eye[None, :, :6]}
    weights |= {f"blocks.0.attn.W_{letter}": 0 * eye[None, :, :6] for letter in "QK"}
    model = ra.from_weights(weights, vocab=range(6), max_len=15)
    task = ra.Task(expr=commonest, vocab=range(6), max_len=15, causal=True, sampler=sampler)
    run = judge(task, model)
    assert run.verdict in HOLDS and run.variables[0].reading.value > 0.95


def test_the_survey_says_through_which_part_one_head_reads_another():
    comparison = ra.compare(induction(), frozen("induction"), samples=100)
    [route] = comparison.survey(comparison.runs[0]).routes
    assert (route.writer, route.reader, route.in_compiled) == ("previous", "next", ["key"])
    assert "key" in route.in_model
