"""Judging models that were made elsewhere: their checkpoints, their features, and heads that look ahead."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from interop.models import IMPORTED, random_model

import rasp_anchor as ra
from rasp_anchor.files.series import checkpoint_paths

TASK = ra.load_program("identity", keys=(4, 19))
SETTINGS = ["-p", "keys=(4, 19)", "--samples", 100]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plain(compiled, **options):
    outputs = compiled.readout.values
    return ra.from_weights(compiled.weights, compiled.vocab, bos=True, outputs=outputs, **options)


def series():
    """The broadcast head is there from the start, and the shift head from step 20."""
    model = plain(TASK.compile())
    silent = model.with_weights(model.weights | {"blocks.0.attn.W_O": 0 * model.weights["blocks.0.attn.W_O"]})
    return {0: silent, 3: silent, 20: model, 100: model}


def test_a_series_shows_when_each_variable_formed():
    [run] = ra.compare(TASK, checkpoints=series(), samples=100).runs
    assert run.verdict == "match"
    assert (run.formation[0].name, run.formation[0].formed_at) == ("after_anchor", 20)
    assert [point["test_accuracy"] == 1 for point in run.curve] == [False, False, True, True]


def test_a_folder_of_checkpoints_is_drawn(cli):
    for step, model in series().items():
        model.save(f"run7/model-v2-{step}.safetensors")
    Path("run7/log.txt").write_text("loss 0.1")
    [run] = cli("compare", "identity", *SETTINGS, "--checkpoints", "run7", "--out", "out", "--json").json[
        "runs"
    ]
    assert (run["model"], run["formation"][0]["steps"]) == ("run7", [0, 3, 20, 100])
    assert "stays at 0.8 or more from step 20" in Path("out/report.html").read_text()
    assert Path("out/figures/when-the-heads-form.svg").exists()


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["ckpt_900.pt", "ckpt_1000.pt"], [900, 1000]),
        (["epoch=1-step=50.ckpt", "epoch=2-step=100.ckpt"], [50, 100]),
        (["iter5_loss2.31.pth", "iter10_loss0.4.pth"], [5, 10]),
        (["checkpoint-500/config.json", "checkpoint-1000/config.json"], [500, 1000]),
        (["step-1.pt", "step-2.pt", "best.pt"], None),
        (["seed0-step1.pt", "seed1-step1.pt", "seed1-step2.pt"], None),
    ],
)
def test_steps_are_read_from_names(names, steps):
    for name in names:
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).touch()
    if steps:
        assert list(checkpoint_paths("run")) == list(checkpoint_paths("run/*")) == steps
    else:
        with pytest.raises(ra.RaspAnchorError, match="Cannot tell the step"):
            checkpoint_paths("run")


@pytest.mark.parametrize(
    ("checkpoints", "message"),
    [
        (lambda: list(series().values()), "models by step"),
        (lambda: {"early": series()[0]}, "models by step"),
        (lambda: series() | {5: random_model()}, "step 5 has other sizes"),
    ],
)
def test_a_series_that_is_not_one(checkpoints, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.compare(TASK, checkpoints=checkpoints())


def test_a_rival_that_looks_ahead_is_tested_on_bidirectional_models_only(cli):
    looking_ahead = plain(replace(TASK, expr=TASK.rivals["look-ahead"], causal=False).compile(), causal=False)
    shifting = plain(replace(TASK, causal=False).compile(), causal=False)
    runs = ra.compare(TASK, {"ahead": looking_ahead, "back": shifting}, samples=100).runs
    assert [(run.verdict, run.hypothesis) for run in runs] == [("rival", "look-ahead"), ("match", "identity")]
    assert {variable.name: variable.site for variable in runs[0].variables} == {
        "next_token": "L0H0",
        "key": "L1H0",
    }

    causal = ra.compare(TASK, TASK.compile(), samples=100)
    assert [hypothesis.name for hypothesis in causal.hypotheses] == ["identity", "prefix", "pointer"]


@pytest.mark.parametrize("kind", IMPORTED)
def test_every_analysis_takes_what_only_imported_models_have(kind):
    model = random_model(**IMPORTED[kind], vocab=TASK.vocab, outputs=range(4, 20), max_len=9)
    assert ra.compare(TASK, model, samples=30).runs[0].verdict == "not-learned"
    inputs = np.random.default_rng(0).integers(4, 8, size=(100, 5)).tolist()
    assert not ra.decompile(model, inputs, budget=1).explained


def test_a_parallel_model_is_judged_by_its_heads():
    [run] = ra.compare(TASK, plain(TASK.compile(), parallel=True, windows=[2, 0]), samples=100).runs
    assert run.verdict == "match"
