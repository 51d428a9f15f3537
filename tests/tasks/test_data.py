"""Recipes, a task's data, scoring, and the command `data`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.files.datasets import load_data
from rasp_anchor.files.reading import read_labelled
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.model.readout import Readout
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.scoring import score, score_model

IDENTITY = ra.load_program("identity")
COUNT = ra.Task(
    expr=rasp.SelectorWidth(rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ)),
    vocab="abc",
    max_len=6,
    causal=True,
    sampler=lambda rng, n: [
        ["abc"[i] for i in row[: row[0] + 3]] for row in rng.integers(3, size=(n, 5)).tolist()
    ],
)
WORDS = """
import rasp_anchor as ra
from tracr.rasp import rasp
words = ["=SUM(A1)", "two, words", "é", "+1"]
sampler = ra.planted(fillers=words, length=4)
task = ra.Task(expr=ra.shift(rasp.tokens), vocab=words, max_len=4, sampler=sampler)
"""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stpes": 5}, "Did you mean 'steps'"),
        ({"steps": 0}, "whole number, above 0"),
        ({"steps": 1.5}, "whole number"),
        ({"rate": float("nan")}, "must be a number"),
        ({"rate": "fast"}, "must be a number"),
        ({"rotary": 1}, "true or false"),
        ({"optimizer": "adam"}, "Did you mean 'adamw'"),
        ({"heads": 3}, "do not divide"),
    ],
)
def test_a_bad_recipe_is_refused(changes, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.Recipe().changed(changes)


@settings(max_examples=20)
@given(seed=st.integers(0, 1000), side=st.sampled_from(["train", "test"]))
def test_labels_and_sides_follow_the_definitions(seed, side):
    examples = task_data(IDENTITY).draw(np.random.default_rng(seed), 40, side)
    assert len(examples) == 40
    for tokens, (label,) in zip(examples.inputs(), examples.answers(), strict=True):
        place = tokens.index(3) + 1
        assert label == tokens[place] and (label % 8 == place % 8) == (side == "test")


def test_inputs_of_several_lengths_with_a_label_at_every_position():
    data = task_data(replace(COUNT, every_position=True))
    train, test = (data.draw(np.random.default_rng(0), 500, side) for side in ("train", "test"))
    assert set(train.lengths) == {3, 4, 5} and not set(train.spellings()) & set(test.spellings())
    for tokens, labels in zip(train.inputs(), train.answers(), strict=True):
        counts = [tokens[: place + 1].count(token) for place, token in enumerate(tokens)]
        assert labels == counts


def test_splits_combine_and_any_program_can_be_one():
    own = replace(IDENTITY, splits={"high": rasp.tokens > 90})
    examples = load_data(own, "high+modular-residue:modulus=5").draw(np.random.default_rng(0), 300, "train")
    for tokens, (label,) in zip(examples.inputs(), examples.answers(), strict=True):
        assert tokens[-1] <= 90 and label % 5 != (tokens.index(3) + 1) % 5


@pytest.mark.parametrize(
    ("fields", "split", "message"),
    [
        ({"splits": {"none": rasp.tokens > 999}}, None, "leaves no test inputs"),
        ({"splits": {"all": rasp.tokens < 999}}, None, "leaves no training inputs"),
        ({"splits": {"numbers": rasp.tokens + 5}}, None, "A split is true for test inputs"),
        ({}, "modular-residu", "Did you mean 'modular-residue'"),
        ({"sampler": lambda rng, n: 1 / 0}, None, "raised ZeroDivisionError"),
        ({"sampler": lambda rng, n: [[500]] * n}, None, "outside the vocabulary"),
        ({"sampler": lambda rng, n: [3, 20]}, None, "must return n lists"),
        ({"sampler": lambda rng, n: np.full((n, 10), 20)}, None, "10 tokens"),
    ],
)
def test_a_task_without_usable_data_is_refused(fields, split, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        task_data(replace(IDENTITY, **fields), split)


def test_random_labels_are_drawn_but_scored_against_their_distribution():
    task = ra.load_program("statistical-output")
    examples = task_data(task).held_out
    keys = np.array([tokens[tokens.index(3) + 1] for tokens in examples.inputs()])
    offsets = np.ravel(examples.answers()) - keys
    assert set(offsets) == {0, 1} and offsets.mean() == pytest.approx(0.2, abs=0.03)
    perfect = score(lambda some: np.log(some.distribution() + 1e-12), Readout(examples.values), examples)
    entropy = -0.8 * np.log(0.8) - 0.2 * np.log(0.2)
    assert (perfect.accuracy, perfect.loss, perfect.distance) == pytest.approx((1, entropy, 0), abs=1e-6)
    sure = score(
        lambda some: np.where(some.distribution() > 0.5, 0, -np.inf), Readout(examples.values), examples
    )
    assert (sure.accuracy, sure.distance) == pytest.approx((1, 0.2))


def test_a_compiled_model_scores_fully_and_a_wrong_one_does_not():
    examples = task_data(IDENTITY).held_out[:200]
    assert score_model(IDENTITY.compile(), examples).accuracy == 1
    assert score_model(ra.load_program("identity", distance=2).compile(), examples).accuracy < 0.1


def test_data_writes_both_sides(cli):
    summary = cli("data", "identity", "--split", "modular-residue", "--size", 50, "--out", "d", "--json").json
    assert (summary["train"]["examples"], summary["test"]["examples"], summary["overlap"]) == (50, 50, 0)
    for side in ("train", "test"):
        for row in map(json.loads, Path(f"d/{side}.jsonl").read_text().splitlines()):
            place = row["tokens"].index(3) + 1
            assert row == {"tokens": row["tokens"], "label": row["tokens"][place]}
            assert (row["label"] % 8 == place % 8) == (side == "test")


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_every_format_reads_back_alike(cli, suffix):
    Path("words.py").write_text(WORDS, encoding="utf-8")
    vocabulary = Vocabulary(["=SUM(A1)", "two, words", "é", "+1"])
    for name in ("jsonl", suffix):
        assert cli("data", "words.py", "--size", 30, "--format", name, "--out", "d").status == 0
    read = [read_labelled(f"d/train.{name}", vocabulary, vocabulary) for name in ("jsonl", suffix)]
    assert read[0] == read[1] and len(read[0][0]) == 30
    assert suffix != "csv" or "\n=" not in Path("d/train.csv").read_text("utf-8").replace(",", "\n")


@pytest.mark.parametrize("suffix", ["jsonl", "npz"])
def test_data_never_replaces_other_data_unasked(cli, suffix):
    command = ["data", "identity", "--size", 5, "--out", "d", "--format", suffix]
    assert cli(*command).status == cli(*command).status == 0
    before = Path(f"d/train.{suffix}").read_bytes()
    refused = cli(*command, "--seed", 1)
    assert (
        refused.status == 2 and "--force" in refused.err and Path(f"d/train.{suffix}").read_bytes() == before
    )
    assert (
        cli(*command, "--seed", 1, "--force").status == 0 and Path(f"d/train.{suffix}").read_bytes() != before
    )


def test_scored_positions_get_labels_and_all_of_them_count():
    task = replace(COUNT, scored=rasp.tokens == "a")
    examples = task_data(task).held_out
    for tokens, labels in zip(examples.inputs(), examples.answers(), strict=True):
        assert labels == list(range(1, tokens.count("a") + 1))
    assert score_model(task.compile(), examples).accuracy == 1
    always_one = replace(task, expr=rasp.Map(lambda _: 1, rasp.tokens)).compile()
    labels = [label for row in examples.answers() for label in row]
    assert score_model(always_one, examples).accuracy == labels.count(1) / len(labels)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scored": [1, 2]}, "`scored` is a list"),
        ({"scored": rasp.indices + 2}, "`scored` gives 2"),
        ({"scored": rasp.indices > 99}, "no labels"),
        ({"scored": rasp.indices > 0, "every_position": True}, "Keep one"),
    ],
)
def test_a_bad_scored_is_refused(fields, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        task_data(replace(COUNT, **fields))


def test_a_failing_input_is_masked_or_explained():
    ratio = rasp.Map(lambda token: 6 // token, rasp.tokens).named("ratio")
    task = ra.Task(
        expr=ra.shift(ratio), vocab=range(4), max_len=4, sampler=ra.planted(fillers=[1, 2, 3], length=4)
    )
    examples, failed = task_data(task).try_label(np.array([[1, 2, 3], [2, 0, 1], [3, 1, -1]]))
    assert failed.tolist() == [False, True, False] and examples.answers() == [[3], [], [2]]
    with pytest.raises(
        ra.RaspAnchorError, match=r"2 0 1: ratio = .* at test_data.py:\d+ raises ZeroDivisionError"
    ):
        task_data(task).label([[2, 0, 1]])


def test_labelling_a_prompt_and_its_response_gives_what_was_drawn():
    data = task_data(ra.load_program("addition", max_size=4, train_size=3, test_size=4))
    drawn = data.draw(np.random.default_rng(0), 20, "train")
    assert data.label(drawn.inputs()).answers() == drawn.answers()
    assert data.label(drawn.inputs(), drawn.position_ids()).answers() == drawn.answers()
    tokens = drawn.tokens.copy()
    tokens[0, :] = 0  # no prompt
    assert data.try_label(tokens)[1].tolist() == [True] + [False] * 19
