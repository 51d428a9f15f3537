"""Checkpoints that cannot be loaded get one clear message. The hub is always a mock here."""

import json
from contextlib import nullcontext
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import errors
from interop.models import random_model
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, processors
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.analysis.function_vectors.prompts import Prompter
from rasp_anchor.interop.configs import complete, sliding_windows


@pytest.fixture
def folder(tmp_path):
    ra.export(random_model(), tmp_path / "checkpoint", to="huggingface")
    return tmp_path / "checkpoint"


@pytest.fixture(autouse=True)
def download(monkeypatch):
    mock = Mock(side_effect=AssertionError("the hub was asked"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    return mock


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "bert"}, "architecture 'bert'.*gpt2, gpt_neo"),
        ({"activation_function": "mish"}, "'mish' is not supported"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"transformers_weights": "best.safetensors"}, "has no best.safetensors"),
        ({"transformers_weights": "../best.safetensors"}, "lies outside"),
        ({"n_layer": 3}, "incomplete.*h.2"),
        ({"n_head": 0}, "damaged"),
        ({"n_embd": 10**7}, "GB of memory.*smaller model"),
    ],
)
def test_an_unsuitable_configuration(folder, changes, message):
    configure(folder, **changes)
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.load_pretrained(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_file_that_was_cut_short(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(ra.RaspAnchorError, match="damaged"):
        ra.load_pretrained(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_file(folder, name):
    (folder / name).unlink()
    with pytest.raises(ra.RaspAnchorError, match=f"has no {name}"):
        ra.load_pretrained(folder)


def logits(model, tokens):
    return ra.record(model, [tokens]).logits[0]


def test_the_tokenizer_s_start_token_is_there_exactly_once(folder):
    expected = logits(random_model(), ["b", "a", "e"])
    for bos in (None, "<bos>", 0):
        model = ra.load_pretrained(folder, bos=bos)
        outputs = [model.readout.values.index(word) for word in ("a", "c", "7")]
        np.testing.assert_allclose(logits(model, ["b", "a", "e"])[:, outputs], expected, atol=1e-4)
        np.testing.assert_allclose(logits(model, ["<bos>", "b", "a", "e"])[1:, outputs], expected, atol=1e-4)
        assert model.run(["<bos>", "b", "a"])[1:] == model.run(["b", "a"])
        assert model.encode(["<bos>", "b"]) == [0, 2]
    with pytest.raises(ra.RaspAnchorError, match="Some inputs begin with the start token"):
        model.run_batch([["<bos>", "a"], ["a"]])
    assert ra.load_pretrained(folder, bos=False).encode(["b"]) == [2]


@pytest.mark.filterwarnings("ignore:.*no tokenizer.json")
def test_without_a_tokenizer_the_user_settles_the_start_token(folder, cli):
    expected = ra.load_pretrained(folder).run(["b", "a"])
    expected = [ra.load_pretrained(folder).readout.values.index(word) for word in expected]
    (folder / "tokenizer.json").unlink()
    assert cli("run", folder, 0, 2, 1, "--json").json["outputs"][0][1:] == expected
    assert cli("run", folder, 2, 1, "--bos", 0, "--json").json["outputs"] == [expected]
    assert cli("run", folder, 2, 1, "--bos", "none").status == 0
    for command in (["run", folder, 2, 1], ["explain", folder, 2, 1], ["scan", folder, "--text", "2 1 3"]):
        refused = cli(*command)
        assert refused.status == 2 and "--bos 0" in refused.err and "--bos none" in refused.err
    with pytest.raises(ra.RaspAnchorError, match="bos=False"):
        ra.record(ra.load_pretrained(folder), [[0, 2], [2, 1]])


def test_the_tokenizer_survives_saving(folder, cli):
    ra.load_pretrained(folder).save(folder / "ours.safetensors")
    assert cli("run", folder / "ours.safetensors", "b a", "--json").json["inputs"] == [["b", "a"]]


def test_an_end_token_never_follows_a_prompt(tmp_path, cli):
    words = [f"w{number}" for number in range(12)]
    ra.export(random_model(vocab=["Q:", "A:", "<end>", *words], max_len=40), tmp_path, to="huggingface")
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    special = [("<bos>", 0), ("<end>", 3)]
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A <end>", special_tokens=special)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    pairs = list(zip(words, words[1:] + words[:1], strict=True))
    prompter = Prompter(ra.load_pretrained(tmp_path), {"next": pairs}, shots=1, seed=0)
    assert prompter.zero_shot(pairs[:1]).inputs() == [["Q:", "w0", "A:"]]
    assert cli("run", tmp_path, "w0 w1", "--json").json["inputs"] == [["w0", "w1"]]


@pytest.mark.parametrize("name", ["score.weight", "transformer.h.2.ln_1.weight", "lm_head.bias"])
def test_no_weight_is_ignored(folder, name):
    tensors = load_file(folder / "model.safetensors") | {"transformer.h.0.attn.bias": np.tri(7)}
    save_file(tensors, folder / "model.safetensors")
    ra.load_pretrained(folder)  # a saved causal mask is no weight
    save_file(tensors | {name: np.ones(3)}, folder / "model.safetensors")
    with pytest.raises(ra.RaspAnchorError, match=f"no place for: {name}"):
        ra.load_pretrained(folder)


def test_what_is_typed_means_the_input_token(tmp_path, cli):
    doubled = rasp.Map(lambda digit: 2 * int(digit), rasp.tokens)
    ra.export(ra.compile(doubled, vocab="01234", max_len=3, causal=True), tmp_path / "hf", to="huggingface")
    assert cli("run", tmp_path / "hf", 2, 4, 1).out.split() == ["4", "8", "2"]
    assert cli("run", tmp_path / "hf", 2, 8).status == 2  # 8 is only an output
    tokenizer = Tokenizer.from_file(str(tmp_path / "hf/tokenizer.json"))
    assert tokenizer.encode("2 8").tokens == ["<bos>", "2", "<unk>"]
    with pytest.raises(ra.RaspAnchorError, match="Unknown token"):
        ra.load_pretrained(tmp_path / "hf").run(["2", "8"])


def test_an_exported_number_is_read_as_one(tmp_path):
    everywhere = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.TRUE)
    share = rasp.numerical(rasp.Aggregate(everywhere, rasp.numerical(rasp.tokens == "a"), default=0))
    ra.export(ra.compile(share, vocab="ab", max_len=4, causal=True), tmp_path, to="huggingface")
    assert ra.load_pretrained(tmp_path).run(list("abba")) == pytest.approx([1, 1 / 2, 1 / 3, 1 / 2], abs=1e-4)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.LocalEntryNotFoundError("offline"), "not in the cache"),
        (ConnectionError("no route"), "the network"),
        (errors.HFValidationError("bad name"), "Check the name"),
    ],
)
def test_an_unreachable_hub(cli, download, error, message):
    download.side_effect = error
    done = cli("scan", "someone/model")
    assert done.status == 2 and message in done.err and done.err.count("\n") == 1


def test_a_model_too_large_is_refused_before_its_weights_are_downloaded(folder, download):
    configure(folder, n_layer=10**12)
    download.side_effect = lambda _, file: folder / file
    with pytest.raises(ra.RaspAnchorError, match="GB of memory"):
        ra.load_pretrained("someone/model")
    assert [call.args[1] for call in download.call_args_list] == ["config.json"]


@pytest.mark.parametrize(("name", "message"), [("identiy", "Did you mean"), ("./missing/model", "no folder")])
def test_a_misspelt_program_or_path_never_reaches_the_hub(cli, download, name, message):
    assert message in cli("scan", name).err
    download.assert_not_called()


def test_tied_weights_may_be_stored_under_either_name(folder):
    configure(folder, tie_word_embeddings=True)
    tensors = load_file(folder / "model.safetensors")
    del tensors["transformer.wte.weight"]
    save_file(tensors, folder / "model.safetensors")
    np.testing.assert_array_equal(
        ra.load_pretrained(folder).weights["W_E"][1:], tensors["lm_head.weight"][:6]
    )


def test_aliases_nulls_and_a_named_weights_file(folder):
    expected = ra.load_pretrained(folder).stages(["a", "b"])["logits"]
    (folder / "model.safetensors").rename(folder / "best.safetensors")
    (folder / "model.safetensors").write_text("stale")
    configure(
        folder, transformers_weights="best.safetensors", is_causal=None, n_head=1, num_attention_heads=2
    )
    np.testing.assert_array_equal(ra.load_pretrained(folder).stages(["a", "b"])["logits"], expected)


@pytest.mark.parametrize(
    ("stored", "window"),
    [
        ({"model_type": "mistral"}, 4096),
        ({"model_type": "mistral", "sliding_window": 8, "use_sliding_window": False}, 8),
        ({"model_type": "mistral", "sliding_window": None}, None),
        ({"model_type": "llama", "sliding_window": 8}, None),
        ({"model_type": "qwen2", "sliding_window": 8}, None),
        ({"model_type": "qwen2", "use_sliding_window": True}, 4096),
        ({"model_type": "qwen2", "use_sliding_window": True, "num_hidden_layers": 2}, None),
    ],
)
def test_each_class_has_its_own_rule_for_the_window(stored, window):
    assert (max(sliding_windows(complete(stored, "model")), default=0) or None) == window


@pytest.mark.parametrize("has_tokenizer", [True, False])
def test_a_sharded_model_loads_from_the_cache_alone(folder, download, has_tokenizer):
    expected = ra.load_pretrained(folder).weights["W_U"]
    shards = dict.fromkeys(load_file(folder / "model.safetensors"), "shard.safetensors")
    (folder / "model.safetensors").rename(folder / "shard.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    if not has_tokenizer:
        (folder / "tokenizer.json").unlink()

    def offline(_, file):
        if not (folder / file).exists():
            raise errors.LocalEntryNotFoundError("offline")
        return folder / file

    download.side_effect = offline
    with nullcontext() if has_tokenizer else pytest.warns(match="no tokenizer.json in the cache"):
        np.testing.assert_array_equal(ra.load_pretrained("someone/model").weights["W_U"], expected)


def test_an_export_that_needs_position_ids_is_refused(tmp_path):
    ra.export(random_model(position_ids=(4,)), tmp_path, to="huggingface")
    with pytest.raises(ra.RaspAnchorError, match="assigns position IDs"):
        ra.load_pretrained(tmp_path)
