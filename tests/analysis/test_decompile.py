import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.analysis.decompile import decompilation
from rasp_anchor.analysis.decompile.membership import membership
from rasp_anchor.analysis.decompile.pool import Pool
from rasp_anchor.analysis.inputs import gather
from rasp_anchor.studies.calibration.disguises import rotated, untrained
from rasp_anchor.studies.decompile.random_programs import random_inputs

TOKENS, INDICES = rasp.tokens, rasp.indices
EVERYWHERE = INDICES >= 0
SHIFT = (
    'after_3 = ra.shift(rasp.tokens == 3).named("after_3")\n'
    'answer = ra.broadcast(rasp.tokens, where=after_3).named("answer")'
)
TASK = ra.load_program("identity", keys=(20, 29), length=6)
INPUTS = random_inputs(np.random.default_rng(0), 1200)


def disguised(expr, vocab=range(6), max_len=8, causal=True):
    return rotated(ra.compile(expr, vocab=vocab, max_len=max_len, causal=causal), np.random.default_rng(0))


@pytest.fixture(scope="module")
def shifting():
    return rotated(TASK.compile(), np.random.default_rng(0))


def test_the_shift_comes_back_as_two_lines_whatever_the_tasks_own_program(shifting):
    raises = rasp.Map(lambda token: 1 / 0, TOKENS)
    found = ra.decompile(shifting, replace(TASK, expr=raises, rivals={"raises": raises}))
    assert found.explained and found.agreement == 1 and found.remainder is None
    assert found.statements == SHIFT
    assert "# Carried by L0H0\nafter_3" in found.source
    assert found.program.compile().run([21, 3, 25, 22])[-1] == found.expr([21, 3, 25, 22])[-1] == 25


def test_a_model_with_the_same_answers_and_other_heads_gets_another_program():
    found = ra.decompile(
        rotated(replace(TASK, expr=TASK.rivals["pointer"]).compile(), np.random.default_rng(0)), TASK
    )
    assert found.explained and "ra.shift" not in found.statements
    assert "ra.broadcast(rasp.indices, where=rasp.tokens == 3" in found.statements


def test_the_right_answers_alone_explain_nothing(shifting, monkeypatch):
    """The search is shown the shift, and the judge a model that gives the same answers by a pointer."""
    observe = decompilation.Observation
    monkeypatch.setattr(
        decompilation, "Pool", lambda seen, *rest: Pool(observe(shifting, seen.examples), *rest)
    )
    found = ra.decompile(replace(TASK, expr=TASK.rivals["pointer"]).compile(), TASK)
    assert found.statements == SHIFT and found.agreement == 1
    assert not found.explained and found.remainder.heads and found.remainder.share > 0.5
    assert "does NOT explain" in found.source


PREVIOUS = ra.shift(TOKENS, default=0)
PROGRAMS = {
    "x + 5": (ra.shift(TOKENS, 2, default=0) + 5, " + 5"),
    "a > b": (rasp.SequenceMap(lambda a, b: a > b, TOKENS, PREVIOUS), " > "),
    "count": (rasp.SelectorWidth(rasp.Select(TOKENS, TOKENS, rasp.Comparison.LT)), "key < query"),
    "least above": (ra.least(rasp.Select(TOKENS, TOKENS, rasp.Comparison.GT), TOKENS), "ra.least("),
    "an MLP between heads": (
        ra.shift(rasp.SequenceMap(lambda a, b: (a + b) % 6, TOKENS, PREVIOUS), 2, 0),
        "% 6",
    ),
    "mean": (
        rasp.numerical(
            rasp.Aggregate(
                rasp.Select(INDICES, INDICES, rasp.Comparison.TRUE), rasp.numerical(TOKENS > 3), default=0
            )
        ),
        "rasp.numerical(rasp.Aggregate(",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_rotated_program_comes_back(name):
    expr, expected = PROGRAMS[name]
    found = ra.decompile(disguised(expr), INPUTS, scored=EVERYWHERE)
    assert found.explained and found.agreement == 1 and expected in found.statements
    fresh = random_inputs(np.random.default_rng(1), 50)
    ours, theirs = (model.run_batch(fresh) for model in (found.program.compile(), disguised(expr)))
    assert ours == [pytest.approx(row, abs=1e-4) for row in theirs]


def test_an_untrained_model_is_not_explained():
    model = untrained(ra.compile(PREVIOUS, vocab=range(6), max_len=8, causal=True), np.random.default_rng(0))
    assert not ra.decompile(model, INPUTS[:400], budget=1).explained


def test_a_model_that_needs_no_attention_is_not_explained():
    found = ra.decompile(disguised(TOKENS + 1), INPUTS)
    assert found.agreement == 1 and not found.explained and found.needed_heads == []


def test_the_search_and_the_tests_share_no_input(shifting):
    inputs = gather(shifting, TASK.sampler(np.random.default_rng(0), 500).tolist() * 3, None, 0, 40)
    assert not set(inputs.search.spellings()) & set(inputs.test.spellings())
    assert len(inputs.search) > 100 and len(inputs.test) > 100


def test_a_spent_budget_is_reported(shifting):
    found = ra.decompile(shifting, TASK, budget=1e-6)
    assert found.out_of_time and not found.explained and found.remainder.heads == ["L0H0", "L1H0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": []}, "list of inputs"),
        ({"inputs": [3, 20]}, "list of inputs"),
        ({"inputs": [[3, 20]] * 100}, "only 1 different"),
        ({"inputs": [[3, 700]]}, "700"),
        ({"inputs": [[20] * 7]}, "at most 6"),
        ({"inputs": ra.load_program("sort")}, "no sampler"),
        ({"scored": 3}, "RASP expression"),
        ({"scored": INDICES > 9}, "false at every position"),
        ({"budget": 0}, "seconds above 0"),
        ({"model": "identity"}, "Give a model"),
    ],
)
def test_bad_arguments_are_named(shifting, arguments, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.decompile(**{"model": shifting, "inputs": TASK} | arguments)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["in", "out", "either"]), min_size=2, max_size=9), st.booleans())
def test_a_membership_test_does_what_its_text_says(sides, as_text):
    is_in, is_out = np.array([*sides, "in", "out"]) == "in", np.array([*sides, "in", "out"]) == "out"
    values = [f"{{'{place:02}" if as_text else place - 2 for place in range(len(is_in))]
    text, holds, _ = membership(values, is_in, is_out)
    assert [eval(text("x"), {"x": value}) for value in values] == holds.tolist()
    assert holds[is_in].all() and not holds[is_out].any()


def test_the_command_writes_a_program_that_the_other_commands_take(cli):
    """Words for tokens, inputs of mixed lengths, and answers from a separator on."""
    words = ["<s>", "<b>", "{x}", "it's", "dog", "elk", "fox", "|"]
    same = rasp.Select(TOKENS, TOKENS, rasp.Comparison.EQ)
    disguised(ra.first(same, ra.shift(TOKENS, default="|")), words, 12).save("reverse.safetensors")
    rng = np.random.default_rng(0)
    prompts = [rng.permutation(words[1:-1])[: rng.integers(3, 6)].tolist() for _ in range(1500)]
    Path("inputs.json").write_text(json.dumps([["<s>", *prompt, "|", *prompt[::-1]] for prompt in prompts]))

    command = (
        "decompile",
        "reverse.safetensors",
        "--inputs",
        "inputs.json",
        "--scored",
        "from:|",
        "--out",
        "out",
    )
    result = cli(*command, "--json").json
    assert result["explained"] and result["source"] == Path("out/program.py").read_text()
    assert json.loads(Path("out/result.json").read_text())["agreement"] == 1
    assert cli("run", "out/program.py", "<s>", "dog", "<b>", "|", "<b>").out.split()[-2:] == ["<b>", "dog"]
    judged = cli("compare", "out/program.py", "--model", "reverse.safetensors", "--samples", 100, "--json")
    assert judged.json["runs"][0]["verdict"] == "match"
    assert cli(*command, "--seed", 1).status == 2


@pytest.mark.integration
def test_compare_groups_models_by_the_program_found(cli, shifting):
    shifting.save("one.safetensors")
    rotated(shifting, np.random.default_rng(1)).save("two.safetensors")
    models = ("--model", "one.safetensors", "--model", "two.safetensors")
    command = ("compare", "identity", "-p", "keys=20,29", "-p", "length=6", *models)
    [group] = cli(*command, "--samples", 60, "--discover", "--out", "out", "--json").json["discovered"]
    assert group["statements"] == SHIFT and group["explained"] and len(group["runs"]) == 2
    assert ra.load_program(f"out/{group['folder']}/program.py").expr([21, 3, 25])[-1] == 25


def test_compare_offers_decompiling_for_an_unexplained_model(shifting):
    [run] = ra.compare(replace(TASK, expr=TASK.rivals["pointer"], rivals={}), shifting, samples=60).runs
    assert run.verdict == "unexplained" and "ra.decompile(" in run.next_step


def test_the_command_refuses_unclear_requests(cli, shifting):
    shifting.save("model.safetensors")
    assert "--task or --inputs" in cli("decompile", "model.safetensors").err
    assert "not both" in cli("decompile", "model.safetensors", "--task", "identity", "--inputs", "x").err
    assert "from:TOKEN" in cli("decompile", "identity", "--scored", "3").err


@pytest.mark.integration
@pytest.mark.parametrize(("recipe", "line"), [("standard", SHIFT), ("small-embedding", "ra.first(")])
def test_each_recipe_gives_its_own_algorithm(recipe, line):
    task = ra.load_program("identity")
    found = ra.decompile(ra.train(task, recipe, 0).model, task)
    assert found.explained and line in found.statements


def test_inputs_that_a_compiled_model_refuses_are_never_explained():
    model = ra.load_program("identity", keys=(4, 9), length=5).compile()
    inputs = np.random.default_rng(0).integers(3, 10, size=(300, 5)).tolist()  # some have two anchors
    with pytest.raises(ra.RaspAnchorError, match=r"refuses \d+ of the \d+ inputs"):
        ra.decompile(model, inputs)
