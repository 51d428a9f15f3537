import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp
from trained_models import bracket_depth, frozen, modular_sum, uniform

import rasp_anchor as ra
from rasp_anchor.analysis.decompile import decompilation
from rasp_anchor.analysis.decompile.membership import membership
from rasp_anchor.analysis.decompile.prune import PrunedModel
from rasp_anchor.analysis.inputs import gather
from rasp_anchor.studies.calibration.disguises import rotated, roughened, untrained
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
    monkeypatch.setattr(decompilation, "PrunedModel", lambda _, examples: PrunedModel(shifting, examples))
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
        "ra.mean(",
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


def test_a_model_that_needs_no_attention_is_explained():
    found = ra.decompile(disguised(TOKENS + 1), INPUTS)
    assert found.agreement == 1 and found.explained and found.needed_heads == []


def test_a_model_with_a_handful_of_inputs_is_explained_on_all_of_them():
    every_input = [list(bits) for bits in product((0, 1), repeat=4)]
    found = ra.decompile(disguised(PREVIOUS, range(2), 4), every_input, scored=EVERYWHERE)
    assert found.explained and found.is_whole and "ra.shift(" in found.statements


def test_the_scale_of_the_logits_and_a_little_noise_change_nothing():
    model = disguised(PROGRAMS["an MLP between heads"][0])
    plain, rough = (
        ra.decompile(each, INPUTS, scored=EVERYWHERE)
        for each in (model, roughened(model, np.random.default_rng(3)))
    )
    assert rough.explained and rough.statements == plain.statements


def test_pruning_keeps_the_index_out_of_a_table():
    """A table over the index and the count would give the same answers, but no edge reads positions."""
    found = ra.decompile(frozen("bracket-depth"), bracket_depth())
    assert found.explained and "ra.count(" in found.statements and "2 * count" in found.statements


def test_a_program_reads_only_what_the_circuit_does():
    """The token tells the parity of the index here, and the model reads the index."""
    inputs = [
        [2 * token + place % 2 for place, token in enumerate(row)]
        for row in uniform(3, 6)(np.random.default_rng(0), 600).tolist()
    ]
    found = ra.decompile(disguised(rasp.Map(lambda index: index % 2, INDICES)), inputs, scored=EVERYWHERE)
    assert found.explained and "rasp.indices" in found.statements and "rasp.tokens" not in found.statements


def test_heads_that_share_a_job_give_one_formula():
    found = ra.decompile(frozen("modular-sum"), modular_sum())
    assert found.explained and "% 23" in found.statements and "TABLE" not in found.statements


def test_a_rare_answer_gets_its_own_head():
    either = rasp.SequenceMap(
        lambda a, b: a or b, ra.shift(TOKENS == 3, 1, False), ra.shift(TOKENS == 7, 3, False)
    )
    inputs = uniform(40, 6)(np.random.default_rng(1), 3000).tolist()
    found = ra.decompile(ra.compile(either, vocab=range(40), max_len=6, causal=True), inputs, seed=4)
    assert found.explained and found.agreement == 1 and len(found.lines) == 2


@pytest.mark.integration
def test_long_bracket_words_of_depth_two_are_explained():
    """The model gives the set of tokens that may come next, and at every other position that is settled."""
    depth = rasp.SequenceMap(lambda opened, index: 2 * opened - index - 1, ra.count(TOKENS == "("), INDICES)
    following = rasp.Map(lambda depth: frozenset({0: "(.", 1: "()"}.get(depth, ")")), depth)
    rng = np.random.default_rng(0)
    inputs = [["(", *"".join(rng.choice(["()", ")("], rng.integers(75))), ")"] for _ in range(600)]
    model = ra.compile(following, vocab="()", max_len=150, causal=True)
    found = ra.decompile(model, inputs, scored=EVERYWHERE)
    assert found.explained and found.agreement == 1


@pytest.mark.integration
def test_refining_learns_what_only_long_inputs_show():
    """Programs are fitted on the shorter inputs, none of which reaches the last rule."""
    late = rasp.SequenceMap(lambda before, index: 0 if index >= 110 else before, PREVIOUS, INDICES)
    rng = np.random.default_rng(0)
    inputs = [rng.integers(4, size=rng.integers(20, 140)).tolist() for _ in range(1200)]
    found = ra.decompile(
        ra.compile(late, vocab=range(4), max_len=140, causal=True), inputs, scored=EVERYWHERE
    )
    assert found.agreement == 1 and "index > 109" in found.statements


@pytest.mark.integration
def test_a_program_that_misses_whole_inputs_is_not_explained():
    """No formula gives the last position's answer, and that is only 1 answer in 30."""
    table = np.random.default_rng(0).integers(30, size=(30, 30)).tolist()
    scrambled = rasp.SequenceMap(lambda a, b: table[a][b], TOKENS, PREVIOUS)
    model = ra.compile(ra.where(INDICES == 29, scrambled, PREVIOUS), vocab=range(30), max_len=30, causal=True)
    found = ra.decompile(
        model, uniform(30, 30)(np.random.default_rng(0), 300).tolist(), scored=EVERYWHERE, budget=8
    )
    assert found.agreement > 0.95 > 0.5 > found.whole_inputs.value and not found.explained
    assert found.counterexamples[0].position == 29 and "whole inputs" in found.reason


def test_a_program_never_goes_by_the_spelling_of_tokens():
    names = [f"N{number}" for number in range(8)]
    model = disguised(ra.shift(rasp.Map(lambda name: name in names[:4], TOKENS), default=False), names)
    found = ra.decompile(
        model, [[names[place] for place in row] for row in uniform(8, 5)(np.random.default_rng(0), 600)]
    )
    assert found.agreement == 1 and "<" not in found.statements and ">" not in found.statements


@pytest.mark.parametrize(
    "vocab", [[1e-7, 2e-13, 0.5, 3.0, 1e20], [("a", 1), ("a", 2), ("b", (1, 2)), ("c", 0)]]
)
def test_unusual_tokens_give_a_program_that_serves_as_a_task(vocab, tmp_path):
    model = ra.compile(ra.shift(TOKENS), vocab=vocab, max_len=5, causal=True)
    inputs = [
        [vocab[place] for place in row] for row in uniform(len(vocab), 5)(np.random.default_rng(0), 600)
    ]
    found = ra.decompile(model, inputs)
    found.save(tmp_path / "found")
    task = ra.load_program(str(tmp_path / "found" / "program.py"))
    assert found.explained and ra.compare(task, model, samples=60).runs[0].verdict == "match"


def test_the_search_and_the_tests_share_no_input(shifting):
    inputs = gather(shifting, TASK.sampler(np.random.default_rng(0), 500).tolist() * 3, None, 0, 40)
    assert not set(inputs.search.spellings()) & set(inputs.test.spellings())
    assert len(inputs.search) > 100 and len(inputs.test) > 100


def test_a_spent_budget_is_reported(shifting):
    found = ra.decompile(shifting, TASK, budget=1e-6)
    assert found.out_of_time and not found.explained and found.remainder.heads == ["L0H0", "L1H0"]
    assert "time ran out" in found.reason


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
