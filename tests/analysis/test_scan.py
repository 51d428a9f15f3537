from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interop.models import random_model
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.analysis.scan.heads import scan
from rasp_anchor.analysis.scan.inputs import token_samples


def place(head):
    return head["layer"], head["head"]


@pytest.mark.parametrize("layout", ["readable", "compact"])
def test_the_compiled_heads_are_found_and_not_confused(cli, layout):
    found = cli("scan", "identity", "--layout", layout, "--json").json
    shifts, broadcasts = found["shift"], found["broadcast"]
    assert (place(shifts[0]), shifts[0]["score"], shifts[0]["offset"]) == ((0, 0), 1, 1)
    assert (place(broadcasts[0]), broadcasts[0]["score"]) == ((1, 0), 1)
    assert shifts[1]["score"] == broadcasts[1]["score"] == 0
    assert shifts[0]["role"].startswith("shift") and broadcasts[0]["role"].startswith("broadcast")


@settings(max_examples=20)
@given(st.integers(-6, 6).filter(bool))
def test_any_fixed_offset_is_a_shift(offset):
    model = ra.compile(ra.shift(rasp.tokens, offset), vocab="ab", max_len=8, causal=offset > 0)
    [head] = scan(model, token_samples(model, [list("abbabaab"), list("ab")], None)).heads
    assert (head.shift, head.offset, head.broadcast) == (1, offset, 0)


def test_a_head_that_rests_on_position_0_is_a_sink_and_no_broadcast():
    model = ra.compile(ra.broadcast(rasp.tokens, where=rasp.tokens == "b"), vocab="ab", max_len=8)
    [head] = scan(model, token_samples(model, [list("aaaaaa")], None)).heads
    assert (head.sink, head.broadcast, head.shift) == (1, 0, 0)


def test_given_inputs_and_model_files(cli):
    cli("compile", "identity", "-o", "model.safetensors")
    Path("inputs.csv").write_text("43,3,20,89,44\n3,50,60,70\n")
    assert cli("scan", ".", "--json").json["on"] == "inputs of identity"
    found = cli("scan", "model.safetensors", "--inputs", "inputs.csv", "--text", "3 20 21 22", "--json").json
    assert (found["inputs"], found["broadcast"][0]["score"]) == (3, 1)
    assert "long enough" in cli("scan", "model.safetensors", "--text", "3").err


def test_a_model_file_never_makes_scan_run_a_script(cli):
    Path("script.py").write_text("open('ran', 'w')")
    model = random_model()
    model.info["program"] = "script.py"
    model.save("model.safetensors")
    assert cli("scan", "model.safetensors", "--json").json["on"] == "random tokens"
    assert not Path("ran").exists()


def test_a_task_with_position_ids(cli):
    assert cli("scan", "minesweeper", "--json").json["on"] == "inputs of minesweeper"
    random_model(position_ids=(4,)).save("model.safetensors")
    assert "--task" in cli("scan", "model.safetensors").err


def test_the_page_keeps_tokens_as_text_and_replaces_nothing_unasked(cli):
    ra.compile(ra.shift(rasp.tokens), vocab=["<iframe>", "a"], max_len=5).save("model.safetensors")
    assert "L0H0    1.00  offset 1" in cli("scan", "model.safetensors", "--out", "scan.html").out
    page = Path("scan.html").read_text()
    assert "&lt;iframe&gt;" in page and "<iframe>" not in page
    assert cli("scan", "identity", "--out", "scan.html").status == 2
    assert Path("scan.html").read_text() == page


def test_models_that_cannot_be_scanned():
    flat = ra.compile(rasp.tokens + 1, vocab=range(3), max_len=4)
    broken = random_model()
    broken = broken.with_weights(broken.weights | {"W_E": broken.weights["W_E"] * np.nan})
    for model, message in ((flat, "no attention heads"), (broken, "not finite")):
        with pytest.raises(ra.RaspAnchorError, match=message):
            scan(model, token_samples(model, [model.vocab[:3]], None))


@pytest.mark.integration
def test_gpt2s_previous_token_head(cli):
    found = cli("scan", "openai-community/gpt2", "--json").json
    for scores in (found, found["anchor"]):
        assert place(scores["shift"][0]) == (4, 11) and scores["shift"][0]["score"] > 0.95
    assert len(found["broadcast"]) == 144 and found["broadcast"][0]["score"] < 0.5 < found["sink"][0]["score"]
