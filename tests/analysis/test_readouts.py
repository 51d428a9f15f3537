"""Answers other than the top token: sets, candidates, and any of several."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from interop.models import inputs_for, random_model
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.analysis.causal.patching_map import map_of_task
from rasp_anchor.model.readout import Readout, SetReadout
from rasp_anchor.tasks.answers import AnswerKey
from rasp_anchor.tasks.examples import Labels

MODEL = random_model(outputs="abcde")
INPUTS = inputs_for(MODEL, 10)
KEYS = range(4, 14)
COPY = replace(ra.load_program("identity", keys=(4, 13), length=9), name="copy", splits={})
NEIGHBOURS = {key: frozenset({key, KEYS[(key + 3) % 10]}) for key in KEYS}


def with_sets(readout):
    """The answer is the key or its neighbour, or both."""

    def as_set(expr):
        return rasp.Map(lambda key: NEIGHBOURS.get(key, frozenset()), expr).named("answer")

    return replace(
        COPY, expr=as_set(COPY.expr), rivals={"prefix": as_set(COPY.rivals["prefix"])}, readout=readout
    )


@cache
def with_a_logit_for_each_member(algorithm):
    """A compiled copy that gives +2 to the key, +1 to its neighbour and -1 to the rest."""
    model = replace(COPY, expr=COPY.rivals.get(algorithm, COPY.expr)).compile()
    table = [
        [3 * (key == out) or 2 * (out in NEIGHBOURS.get(key, ())) for out in KEYS]
        for key in model.readout.values
    ]
    weights = model.weights
    weights |= {"W_U": weights["W_U"] @ table, "b_U": weights.get("b_U", np.zeros(len(table))) @ table - 1}
    return ra.from_weights(weights, model.vocab, bos=True, outputs=KEYS)


@given(
    logits=arrays(np.float32, (4, 3), elements=st.integers(-9, 9), unique=True),
    labels=st.lists(st.frozensets(st.sampled_from("abcz")) | st.sampled_from("abz"), min_size=4, max_size=4),
    kind=st.sampled_from([Readout, SetReadout]),
)
def test_marking_agrees_with_decoding(logits, labels, kind):
    readout, known = kind(tuple("abc")), Labels()
    key, codes = AnswerKey(readout, known), known.codes(labels)
    answers = readout.decode(logits + 0.5)
    right = [
        answer == label or (kind is Readout and answer in label)
        for answer, label in zip(answers, labels, strict=True)
    ]
    assert key.gives(logits + 0.5, codes).tolist() == right
    assert (key.margin(logits + 0.5, codes)[right] >= 0).all()
    assert (key.chance(logits + 0.5, codes)[right] > 1 / 8).all()
    assert not key.gives(logits, np.full(4, -1)).any()


def test_a_set_is_the_outputs_above_0(tmp_path, cli):
    logits = ra.record(MODEL, INPUTS).logits
    expected = [[frozenset(np.array([*"abcde"])[row > 0].tolist()) for row in rows] for rows in logits]
    MODEL.with_readout("set").save(tmp_path / "sets.safetensors")
    model = ra.load(tmp_path / "sets.safetensors")
    assert model.run_batch(INPUTS) == ra.record(model, INPUTS).outputs == expected
    assert model.with_readout("top").run_batch(INPUTS) == MODEL.run_batch(INPUTS)

    MODEL.save(tmp_path / "top.safetensors")
    done = cli("run", f"{tmp_path}/top.safetensors:readout=set", *INPUTS[0], "--json")
    assert done.json["outputs"] == [[sorted(answer) for answer in expected[0]]]


@pytest.mark.parametrize(
    ("candidates", "allowed"),
    [
        (["d", "b"], lambda tokens, position: "bd"),
        (lambda tokens: tokens[:2], lambda tokens, position: tokens[:2]),
        (rasp.Map(lambda token: (token, "e"), rasp.tokens), lambda tokens, position: [tokens[position], "e"]),
        (lambda tokens: [], lambda tokens, position: []),
    ],
)
def test_the_best_among_candidates(candidates, allowed):
    logits = ra.record(MODEL, INPUTS).logits
    expected = [
        [
            max(allowed(tokens, at), key=lambda out: rows[at, "abcde".index(out)], default=None)
            for at in range(6)
        ]
        for tokens, rows in zip(INPUTS, logits, strict=True)
    ]
    model = MODEL.with_readout(candidates=candidates)
    assert model.run_batch(INPUTS) == ra.record(model, INPUTS).outputs == expected


def test_a_compiled_model_among_candidates_still_refuses():
    for candidates in ([4, 5], lambda tokens: tokens[-2:]):
        with pytest.raises(ra.RaspAnchorError, match="cannot be run"):
            COPY.compile().with_readout(candidates=candidates).run([3, 4, 3, 5])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: MODEL.with_readout(candidates=["q"]), "'q' is none of the model's outputs"),
        (lambda: MODEL.with_readout(candidates="ab"), "Give a list"),
        (lambda: MODEL.with_readout(candidates=lambda tokens: tokens[9]).run("ab"), "fails on the input a b"),
        (lambda: MODEL.with_readout(candidates=list).save("never"), "depend on the input"),
        (lambda: MODEL.with_readout("sets"), "Did you mean 'set'"),
        (lambda: ra.export(MODEL.with_readout("set"), "never", to="huggingface"), "answers with a set"),
        (lambda: ra.train(replace(COPY, readout="set")), "Make every label a frozenset"),
        (lambda: ra.train(replace(COPY, candidates=[4, 5])), "is not among the candidates"),
        (lambda: ra.compare(with_sets("top"), with_a_logit_for_each_member("copy")), 'readout="any"'),
    ],
)
def test_misuse_is_explained(use, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ra.RaspAnchorError, match=message):
        use()


@pytest.mark.parametrize("readout", ["set", "any"])
def test_the_judge_tells_algorithms_apart_under_either_reading_of_sets(readout):
    models = {algorithm: with_a_logit_for_each_member(algorithm) for algorithm in ("copy", "prefix")}
    runs = ra.compare(with_sets(readout), models, samples=100).runs
    assert [(run.test_accuracy, run.hypothesis) for run in runs] == [(1, "copy"), (1, "prefix")]


def test_an_answer_that_was_already_right_is_no_evidence():
    """Every label holds 4, so a model that always says 4 is accurate, and follows no patch."""
    task = replace(COPY, expr=rasp.Map(lambda key: frozenset({key, 4}), COPY.expr), rivals={}, readout="any")
    model = with_a_logit_for_each_member("copy")
    constant = model.with_weights(model.weights | {"b_U": 99 * np.eye(10)[0]})
    [run] = ra.compare(task, constant, samples=100).runs
    assert (run.test_accuracy, run.verdict) == (1, "unexplained")


def test_a_model_of_sets_is_decompiled_to_a_program_that_compiles_back():
    model = with_a_logit_for_each_member("copy").with_readout("set")
    found = ra.decompile(model, COPY)
    assert found.explained
    assert found.program.compile().run([5, 3, 9, 4])[-1] == NEIGHBOURS[9]


def test_candidates_open_the_accuracy_gate_and_every_analysis():
    """The model's top token is always 4. Among the tokens that an input has, less 4, it prefers the key."""
    model = with_a_logit_for_each_member("copy")
    biased = model.with_weights(model.weights | {"b_U": 99 * np.eye(10)[0]})
    task = replace(COPY, sampler=ra.planted([3, KEYS[1:]], fillers=KEYS[1:], length=9), rivals={})
    among = replace(task, candidates=lambda tokens: [token for token in tokens if token != 3])
    assert [ra.compare(each, biased, samples=100).runs[0].verdict for each in (task, among)] == [
        "not-learned",
        "match",
    ]
    assert max(map_of_task(biased, among, 16).effects[-1]) == pytest.approx(1, abs=0.01)
    assert ra.decompile(biased, among).explained


@pytest.mark.parametrize("readout", ["set", "any"])
def test_a_network_learns_labels_that_are_sets(readout):
    neighbours = rasp.Map(NEIGHBOURS.get, rasp.tokens)
    sampler = ra.planted(fillers=KEYS, length=3)
    task = ra.Task(
        expr=neighbours, vocab=KEYS, max_len=3, sampler=sampler, every_position=True, readout=readout
    )
    run = ra.train(task, ra.Recipe(layers=1, width=16, mlp_width=0, steps=200, rate=0.03))
    assert run.scores["test"].accuracy == 1 and run.scores["test"].loss < 0.2
    assert run.model.readout.values == tuple(KEYS)
    answer = run.model.run([4, 5, 6])[-1]
    assert answer == NEIGHBOURS[6] if readout == "set" else answer in NEIGHBOURS[6]
