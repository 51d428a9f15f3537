"""Prompt tasks: reading, generating, their data, and training on them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.examples import PAD
from rasp_anchor.tasks.scoring import score_model
from rasp_anchor.training.trainer import Training

COPY = ra.load_program("coupled-copy", max_size=6, train_size=3, test_size=6)
MODEL = COPY.compile(layout="readable")


def noisy(model, seed, scale):
    rng = np.random.default_rng(seed)
    changed = model.with_weights({k: w + rng.normal(0, scale, w.shape) for k, w in model.weights.items()})
    changed.circuit = None
    return changed


@settings(max_examples=20)
@given(st.integers(0, 1000), st.text("0123456789", min_size=1, max_size=6))
def test_cached_generation_equals_running_the_whole_prefix(seed, text):
    model = noisy(MODEL, seed, 0.1)
    reply = COPY.generate(text, model)
    written = reply.response + ["$"] * reply.ended
    tokens = (reply.prompt + written)[:-1]
    assert model.run(tokens, positions=COPY.assign_positions(tokens))[len(text) :] == written


def test_generation_passes_each_token_through_the_network_once(monkeypatch):
    model, lengths = noisy(MODEL, 0, 0), []
    propagate = model.network.propagate

    def counting(stream, *rest, **named):
        lengths.append(stream.shape[1])
        return propagate(stream, *rest, **named)

    monkeypatch.setattr(model.network, "propagate", counting)
    assert COPY.generate("123", model).answer == "123"
    assert lengths == [5, 1, 1, 1]


@pytest.mark.filterwarnings("error")
def test_generation_that_overflows_gives_one_error_and_no_warning():
    with pytest.raises(ra.RaspAnchorError, match="not finite"):
        COPY.generate("123", noisy(MODEL, 0, 1e20))


def test_exact_match_in_one_pass_equals_that_of_generation():
    model, transcripts = noisy(MODEL, 3, 0.1), task_data(COPY).of_size(3, 60)
    texts = ["".join(map(str, labels[:-1])) for labels in transcripts.answers()]
    replies = [COPY.generate(text, model) for text in texts]
    share = np.mean(
        [reply.ended and reply.answer == text for reply, text in zip(replies, texts, strict=True)]
    )
    assert 0 < share < 1
    assert score_model(model, transcripts, "exact match").accuracy == share


def test_an_assumption_that_breaks_only_within_the_response_is_loud():
    # The first response token gets the ID that the second looks for, so that it finds two tokens there.
    clash = replace(COPY, read=lambda _: ([1, 2, 3, "="], [[1, 2, 3, 0, 2, 1, 3]]))
    with pytest.raises(ra.RaspAnchorError, match="next_item"):
        clash.generate("123", MODEL)


def test_a_response_that_never_ends_is_marked_and_is_no_label():
    endless = replace(COPY, expr=rasp.Map(lambda token: "$" if token == 9 else 1, rasp.tokens))
    reply = endless.generate("12")
    assert (reply.ended, reply.response) == (False, [1, 1, 1])
    with pytest.raises(ra.RaspAnchorError, match="has not ended"):
        task_data(endless).respond([endless.prompt("12")])


def test_an_output_that_is_no_token_is_loud():
    stray = replace(COPY, expr=rasp.Map(lambda token: "$" if token == 9 else "?", rasp.tokens))
    with pytest.raises(ra.RaspAnchorError, match="neither one of its tokens"):
        stray.generate("12")
    with pytest.raises(ra.RaspAnchorError, match="neither in vocab"):
        task_data(stray).respond([stray.prompt("12")])


def test_a_response_may_end_before_its_ids_run_out():
    early = replace(COPY, expr=rasp.Map(lambda item: "$" if item == 0 else item, COPY.expr))
    answers = (
        task_data(early).respond([early.prompt("1203"), early.prompt("1234"), early.prompt("0")]).answers()
    )
    assert answers == [[1, 2, "$"], [1, 2, 3, 4, "$"], ["$"]]
    assert early.generate("1203").answer == "12"


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"max_size": 0}, "from 1 to"),
        ({"max_size": 10**9}, "from 1 to"),
        ({"train_size": "3"}, "whole number"),
        ({"test_size": 3}, "above train_size"),
        ({"read": lambda text: list(text)}, "`read` must return"),
        ({"read": lambda _: ([1, 2], [[0, 1, 2]])}, "ending in '='"),
        ({"read": lambda _: ([1, "="], [0, 1, 2])}, "lists of position IDs"),
        ({"read": lambda _: ([1, "="], [[0.5, 1, 2]])}, "lists of position IDs"),
        ({"sampler": lambda rng, count: "1"}, "`sampler` raised TypeError"),
    ],
)
def test_faults_of_a_definition_are_named(changes, advice):
    with pytest.raises(ra.RaspAnchorError, match=advice):
        replace(COPY, **changes)


@pytest.mark.parametrize(
    ("tokens", "advice"),
    [
        ([1, "+", 2], "no '='"),
        ([1, 2, "+", 3, "="], r"1 2 \+ 0 3 ="),
        ([1, "+", 2, "=", 3, 0, 0], "at most 2"),
    ],
)
def test_tokens_out_of_format_get_no_ids(tokens, advice):
    with pytest.raises(ra.RaspAnchorError, match=advice):
        ra.load_program("addition").assign_positions(tokens)


def test_a_model_of_another_task_is_refused():
    with pytest.raises(ra.RaspAnchorError, match="compiled or trained from it"):
        ra.load_program("parity").generate("01", MODEL)


def test_the_loss_covers_the_response_and_its_end_only():
    transcripts = task_data(COPY).respond([COPY.prompt("47"), COPY.prompt("5")])
    end = transcripts.values.index("$")
    assert transcripts.labels.tolist() == [[PAD, PAD, 4, 7, end], [PAD, 5, end, PAD, PAD]]


@pytest.mark.parametrize("name", ["addition", "minesweeper"])
@pytest.mark.parametrize("scheme", ["coupled", "random-start"])
def test_random_starts_reach_every_row_and_keep_the_spacing(name, scheme):
    task = ra.load_program(name, train_size=2, test_size=4)
    problem = Training(task, task.recipes[scheme].changed({"even_starts": False})).data
    batch = problem.draw(np.random.default_rng(0), 400, 0.0)
    plain = task_data(task).draw(np.random.default_rng(0), 400, "train")
    used = batch.tokens != PAD
    for table, size in enumerate(problem.position_ids):
        ids = batch.positions[:, table]
        assert set(ids[used].tolist()) == set(range(size))
        starts = ids - (plain.positions[:, table] if scheme == "coupled" else np.arange(ids.shape[1]))
        assert (starts == starts[:, :1])[used].all()


def test_a_trained_model_generates_beyond_its_training_sizes(cli):
    recipe = replace(COPY.recipes["coupled"], width=32, mlp_width=0, heads=1, optimizer="adamw")
    task = replace(COPY, train_size=5)
    run = ra.train(task, replace(recipe, rate=1e-2, steps=300, batch=32, samples=2000))
    assert run.scores["test"].accuracy > 0.9
    run.model.save("copy.safetensors")
    assert cli("generate", "coupled-copy", "314159", "--model", "copy.safetensors").out == "314159\n"
    assert "test_size" in cli("generate", "coupled-copy", "3141592", "--model", "copy.safetensors").err


@pytest.mark.integration
@pytest.mark.parametrize("scheme", ["random-start", "no-positions"])
def test_baselines_need_no_ids_once_trained(scheme):
    run = ra.train(COPY, replace(COPY.recipes[scheme], layers=1, optimizer="adamw", steps=2, samples=100))
    assert len(run.model.run([1, 2, "="])) == 3
    assert ("W_pos" in run.model.weights) == (scheme == "random-start")
    assert COPY.generate("12", run.model).prompt == [1, 2, "="]
