"""Every kind of name gives its program or model, and a checkpoint can be given a start token."""

from pathlib import Path

import numpy as np
import pytest
from interop.models import inputs_for, random_model

import rasp_anchor as ra
from rasp_anchor.names import resolve, resolve_model


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = random_model()
    model.save("runs/one/model.safetensors")
    ra.export(model, "identity", to="huggingface")
    return model


def test_each_kind_of_name(saved):
    assert isinstance(resolve("identity"), ra.Task)
    assert "pretrained" in resolve("./identity").info and "pretrained" in resolve_model("identity").info
    for name in ("runs/one", "runs/one/", Path("runs/one/model.safetensors")):
        assert resolve(name).run("abc") == saved.run("abc")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("identiy", {}, "Did you mean"),
        ("x" * 5000, {}, "Unknown program"),
        ("runs", {}, "no config.json and no model.safetensors"),
        ("runs/absent.safetensors", {}, "no model file"),
        ("runs/one", {"parameters": {"n": 1}}, "Leave out --param"),
        ("runs/one", {"bos": 0}, "takes --bos"),
        ("reverse", {"bos": 0}, "takes --bos"),
        ("./identity", {"bos": "z"}, "no token 'z'.*config names '<bos>'"),
        ("./identity", {"bos": -1}, "no token -1"),
    ],
    ids=range(9),
)
def test_a_name_that_does_not_fit(name, options, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        resolve(name, **options)


@pytest.mark.parametrize("bos", ["<bos>", 0, "0"])
def test_a_start_token_is_put_first_and_hidden(saved, bos):
    plain, started = ra.load_pretrained("identity", bos=False), ra.load_pretrained("identity", bos=bos)
    assert started.max_len == plain.max_len - 1 == saved.max_len
    for tokens in inputs_for(saved, 5):
        assert started.run(tokens) == list(map(str, saved.run(tokens)))
        expected = plain.stages(["<bos>", *tokens])["logits"]
        np.testing.assert_array_equal(started.stages(tokens)["logits"], expected)
    started.save("started.safetensors")
    assert ra.load("started.safetensors").run("ab") == started.run("ab")
