import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from interop.models import logits_of, random_model
from tokenizers import Tokenizer, models, pre_tokenizers

import rasp_anchor as ra
from rasp_anchor.analysis.function_vectors.last_token import indirect_effects, mean_outputs
from rasp_anchor.analysis.function_vectors.prompts import Prompter
from rasp_anchor.model.forward import softmax
from rasp_anchor.programs.in_context import PAIRS
from rasp_anchor.programs.pair_lists import word_lists
from rasp_anchor.tasks.examples import Examples


@cache
def compiled(layout="readable"):
    return ra.load_program("in-context").compile(layout=layout)


def test_the_program_follows_one_demonstration_and_ignores_wrong_ones():
    for pairs in PAIRS.values():
        (shown, label), (query, expected) = pairs[3], pairs[50]
        assert compiled().run([*shown.split(), label, *query.split()])[-1] == expected
    assert compiled().run(["a", "b", "_CC", "e", "f"])[-1] == "e_"


@pytest.mark.parametrize(("layout", "seed"), [("readable", 0), ("compact", 1)])
def test_the_known_heads_are_recovered_and_their_vectors_compose(layout, seed):
    model = compiled(layout)
    found = ra.function_vectors(model, PAIRS, seed=seed)
    known = {(h.layer, h.index) for h in model.circuit.heads if {"last", "upper", "double"} & {*h.writes}}
    assert set(found.heads) == known and len(known) == 3 < len(found.effects)
    mean, vectors = found.mean, found.vectors
    assert (mean.few_shot, mean.with_vector, mean.shuffled_with_vector) == (1, 1, 1)
    assert (mean.zero_shot, mean.shuffled, mean.wrong_task) == (1 / 8, 1 / 8, 0)
    assert max(mean.random_heads, mean.layer_mean) < 0.25
    for style in ("upper", "double", "upper-double"):
        composed = vectors[f"first-{style}"] + vectors["last-copy"] - vectors["first-copy"]
        np.testing.assert_allclose(composed, vectors[f"last-{style}"], atol=1e-5)
        assert found.accuracy(f"last-{style}", composed) == 1
        assert found.accuracy(f"first-{style}", composed) == 0


@pytest.mark.parametrize("causal", [True, False])
def test_indirect_effects_equal_patching_one_head_at_a_time(causal):
    model = random_model(causal=causal)

    def prompts(tokens, labels):
        return Examples(model.vocabulary, model.readout.values, np.array(tokens), np.array(labels))

    means = mean_outputs(model, prompts([[2, 1, -1], [4, 4, 0]], [[-1, 0, -1], [-1, -1, 0]]))
    ids = np.array([[0, 1, 4, 2]])

    def chance(head):
        def patch(z):
            z[0, head.index, -1] = means.heads[head]

        return softmax(model.network.unembed(model.network.forward(ids, hooks={head.whole: patch})))[0, -1, 1]

    expected = [chance(head) - softmax(logits_of(model, ids))[0, -1, 1] for head in means.heads]
    assert np.abs(expected).max() > 0.01
    effects = indirect_effects(model, prompts([[0, 3, 1]], [[-1, -1, 1]]), means)
    np.testing.assert_allclose(effects, [expected], atol=1e-5)


@settings(max_examples=15)
@given(st.permutations(PAIRS["last-upper"][:20]), st.integers(0, 9))
def test_the_split_is_disjoint_and_ignores_order_and_repeats(pairs, seed):
    split = Prompter(compiled(), {"t": pairs + pairs[:5]}, None, seed).splits["t"]
    assert sorted(split.train + split.validation + split.test) == sorted(pairs)
    assert split == Prompter(compiled(), {"t": sorted(pairs)}, None, seed).splits["t"]


def test_test_pairs_have_no_say_in_the_heads_or_the_layer():
    tasks = {name: PAIRS[name] for name in ("last-copy", "first-upper")}
    honest = ra.function_vectors(compiled(), tasks)
    held = honest.prompter.splits["last-copy"].test
    tasks["last-copy"] = [(x, "JJ_" if (x, y) in held else y) for x, y in tasks["last-copy"]]
    spoilt = ra.function_vectors(compiled(), tasks)
    assert (spoilt.heads, spoilt.layer, spoilt.effects) == (honest.heads, honest.layer, honest.effects)
    assert [found.tasks["last-copy"].accuracies.with_vector for found in (honest, spoilt)] == [1, 0]


def test_text_prompts_score_the_first_token_that_is_not_blank():
    letters = list("QA: \nabcdefghijkXYZ")
    tokenizer = Tokenizer(models.WordLevel({letter: index for index, letter in enumerate(letters)}, "Z"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("", "isolated")
    model = random_model(vocab=letters, outputs=letters, bos=False, max_len=40)
    model.info["tokenizer"] = tokenizer.to_str()
    pairs = [(letter, "XY") for letter in "abcdefghij"]
    with pytest.warns(match="1 pair.*a copy would score"):
        prompter = Prompter(model, {"t": [*pairs, ("k", "kY")]}, None, 0)
    prompt = prompter.zero_shot([("a", "XY")])
    assert (prompt.inputs(), prompt.answers()) == ([list("Q: a\nA: ")], [["X"]])
    assert prompter.shots == 2  # all that fit


def test_the_command_reads_files_composes_and_writes_a_report(cli):
    Path("<b>.csv").write_text(
        "input;output\r\n" + "".join(f"{x};{y}\r\n" for x, y in PAIRS["last-upper"]), "utf-16"
    )
    Path("shout.json").write_text(json.dumps([{"input": x, "output": y} for x, y in PAIRS["first-upper"]]))
    pairs = [
        word for name in ("<b>.csv", "shout.json", "last-copy", "first-copy") for word in ("--pairs", name)
    ]
    command = (
        "vectors",
        "in-context",
        *pairs,
        "--compose",
        "<b> = shout + last-copy - first-copy",
        "--out",
        "out",
    )
    record = cli(*command, "--json").json
    assert (record["zero_shot"], record["with_vector"], [*record["compositions"].values()]) == (0.25, 1, [1])
    assert record == json.loads(Path("out/result.json").read_text())
    assert set(safetensors.numpy.load_file("out/vectors.safetensors")) == set(record["tasks"])
    assert "<b>" not in Path("out/report.html").read_text()
    assert "--force" in cli(*command).err
    assert "from 25% to 100%" in cli(*command, "--force").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in-context --pairs missing.csv", "There is no file missing.csv"),
        ("in-context --pairs present-past", "do not suit this model"),
        ("in-context --pairs last-copy --pairs last-copy", "Two sets of pairs"),
        ("in-context --pairs last-copy --shots 4", "hold 3 demonstrations"),
        ("in-context --pairs last-copy --heads 0", "from 1 to 5"),
        ("in-context --pairs last-copy --layer -1", "layer is -1"),
        ("in-context --pairs last-copy --compose last-copy", "like 'd = a + b - c'"),
        ("in-context --pairs last-copy --compose last-copy=other", "'other'"),
        ("parity --pairs last-copy", "position IDs"),
    ],
)
def test_bad_input_gets_one_message(cli, arguments, message):
    done = cli("vectors", *arguments.split())
    assert done.status == 2 and message in done.err


@pytest.mark.parametrize(
    ("tasks", "message"),
    [({}, "no tasks"), (PAIRS["last-copy"], "by name"), ({"t": PAIRS["last-copy"][:9]}, "9 usable pairs")],
)
def test_bad_tasks(tasks, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.function_vectors(compiled(), tasks)


def test_a_task_that_the_model_cannot_do_is_flagged():
    pairs = [(two, "JJ_") for two, _ in PAIRS["last-copy"][:40]]
    with pytest.warns(match="answers 0 of 50"):
        assert ra.function_vectors(compiled(), {"constant": pairs}).mean.with_vector == 0


def test_each_word_list_has_one_output_for_each_input():
    assert len(word_lists()) == 4
    for pairs in word_lists().values():
        assert len(dict(pairs)) == len(pairs) >= 100


@pytest.mark.integration
def test_a_trained_model_gains_from_chance_to_90_percent():
    found = ra.function_vectors(ra.train(ra.load_program("in-context"), seed=0).model, PAIRS).mean
    assert found.zero_shot < 0.2 and found.with_vector >= 0.9 and found.wrong_task < 0.1


@pytest.mark.integration
def test_gpt2_gains_25_points_on_the_past_tense():
    model, pairs = ra.load_pretrained("openai-community/gpt2"), word_lists()["present-past"][::2]
    with warnings.catch_warnings(action="error"):
        found = ra.function_vectors(model, {"past": pairs}, shots=4, heads=10).mean
    assert found.with_vector - found.zero_shot >= 0.25 > found.random_heads - found.zero_shot
