"""What an export writes and refuses. The GPT-2 form is run by reading it back as a checkpoint."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interop.models import inputs_for, logits_of, random_model
from scipy.special import softmax
from tokenizers import Tokenizer
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.interop import memory
from rasp_anchor.interop.lexicon import Lexicon
from rasp_anchor.interop.tokenizer import encode_text, text_inputs
from rasp_anchor.language.values import show


def truth_of(folder):
    return json.loads(Path(folder, "ground_truth.json").read_text())


@pytest.mark.parametrize("layout", ["readable", "compact"])
@pytest.mark.parametrize("name", ["identity", "reverse", "histogram"])
def test_the_top_logit_spells_the_answer(name, layout, cli):
    notes = cli("export", name, "--layout", layout, "--to", "huggingface", "--out", "out", "--json").json[
        "notes"
    ]
    assert "LayerNorm is neutralised" in notes[0] and notes[0] in Path("out/README.md").read_text()
    program, exported = ra.load_program(name), ra.load_pretrained("out")
    [tokens] = text_inputs(exported, [" ".join(map(show, program.example))])
    words = exported.run(tokens)
    assert words == list(map(show, program.compile().run(program.example)))
    with pytest.raises(ra.RaspAnchorError, match="no token for 'nonsense'"):
        encode_text(exported, "nonsense")


def test_a_number_is_the_logit_of_its_own_token(tmp_path):
    so_far = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LEQ)
    mean = rasp.numerical(rasp.Aggregate(so_far, rasp.numerical(rasp.tokens + 0), default=0))
    model = ra.compile(mean, vocab=range(5), max_len=4)
    assert "<number>" in ra.export(model, tmp_path, to="huggingface")["notes"][1]
    number = truth_of(tmp_path)["number_logit"]
    (tmp_path / "ground_truth.json").unlink()  # so that it is read as any other library would
    logits = logits_of(ra.load_pretrained(tmp_path, bos=False), [model.encode([4, 1, 1])])
    assert logits[0, 1:, number] == pytest.approx([4, 2.5, 2], abs=1e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"norm": "none", "d_head": 9, "bos": False}, {"mlp": None}], ids=str
)
def test_soft_attention_and_real_norms_keep_their_logits(settings, tmp_path):
    model = random_model(**settings)
    ra.export(model, tmp_path, to="huggingface")
    ids, columns = (
        model.encode_batch(inputs_for(model)),
        [row["logit"] for row in truth_of(tmp_path)["outputs"]],
    )
    logits = logits_of(ra.load_pretrained(tmp_path, bos=False), ids)
    np.testing.assert_allclose(logits[..., columns], logits_of(model, ids), atol=1e-4)
    assert set(logits.argmax(axis=-1).flat) <= set(columns)


@pytest.mark.parametrize("to", ["huggingface", "transformer-lens"])
def test_the_ground_truth_is_the_circuit(to, tmp_path):
    model = ra.load_program("identity").compile()
    ra.export(model, tmp_path, to=to)
    truth = truth_of(tmp_path)
    assert {v["name"]: tuple(v["columns"]) for v in truth["variables"]} == {
        variable.name: variable.columns for variable in model.circuit.variables
    }
    assert [head["role"] for head in truth["heads"]] == ["shift", "broadcast"]
    assert ["after_anchor", "key"] in truth["edges"]
    assert [row["id"] for row in truth["tokens"][:3]] == model.encode(model.vocab[:3])[1:]


values = st.one_of(
    st.sampled_from(
        [1, "1", "'1'", 1.0, True, "True", None, "None", "", "a b", "a␣b", "<bos>", "x<bos>", (1, 2)]
    ),
    st.sampled_from(["<unk>", "<pad>", 0.1 + 0.2, 0.3]),
    st.text(max_size=2),
)


@given(
    st.lists(values, min_size=1, max_size=6, unique_by=repr),
    st.lists(values, min_size=1, unique_by=repr),
    st.booleans(),
)
def test_every_token_can_be_typed_and_every_output_has_its_own_word(vocab, outputs, bos):
    model = random_model(vocab=vocab, outputs=outputs, bos=bos, mlp=None)
    lexicon = Lexicon(model)
    tokenizer = Tokenizer.from_str(lexicon.tokenizer_files(7)["tokenizer.json"])
    ids = model.encode(vocab)
    assert tokenizer.encode(" ".join(lexicon.words[index] for index in ids[bos:])).ids == ids
    assert len({tokenizer.id_to_token(index) for index in lexicon.output_ids}) == len(outputs)


@pytest.mark.parametrize(
    ("settings", "to", "message"),
    [
        ({"norm": "rms"}, "huggingface", "RMSNorm. Use --to transformer-lens"),
        ({"mlp": "gated", "rotary_base": 9.0}, "huggingface", "rotary positions and a gated MLP"),
        ({"d_head": 10, "norm_first": False}, "transformer-lens", "do not fit evenly.*norm_first=true"),
        ({"rotary_base": 9.0}, "transformer-lens", "both rotary and learned"),
        ({}, "hugging-face", "Did you mean 'huggingface'"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(settings, to, message, tmp_path):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.export(random_model(**settings), tmp_path / "out", to=to)
    assert not list(tmp_path.iterdir())


def test_padding_that_would_not_fit_in_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 1000)
    with pytest.raises(ra.RaspAnchorError, match=r"memory.*--layout compact"):
        ra.export(random_model(), tmp_path, to="huggingface")


def test_nothing_is_replaced_unasked_and_other_files_stay(cli):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    Path("out/README.md").write_text("mine")
    command = "export", "reverse", "--to", "huggingface", "--out", "out"
    refused = cli(*command)
    assert refused.status == 2 and "--force" in refused.err
    assert {path.read_text() for path in Path("out").iterdir()} == {"mine"}
    files = cli(*command, "--force", "--json").json["files"]
    assert {path.name for path in Path("out").iterdir()} == {*files, "notes.txt"}
    assert "is a file" in cli(*command[:-1], "out/notes.txt/deeper", "--force").err


@pytest.mark.parametrize("settings", [{}, {"norm": "none"}], ids=str)
def test_centring_the_unembedding_keeps_the_probabilities(settings, tmp_path):
    model = random_model(**settings)
    ra.export(model, tmp_path, to="huggingface")
    exported, ids = ra.load_pretrained(tmp_path, bos=False), model.encode_batch(inputs_for(model))
    matrix = exported.weights["W_U"]
    centred = exported.with_weights(exported.weights | {"W_U": matrix - matrix.mean(axis=1, keepdims=True)})
    columns = [row["logit"] for row in truth_of(tmp_path)["outputs"]]
    probabilities = softmax(logits_of(centred, ids), axis=-1)[..., columns]
    np.testing.assert_allclose(probabilities, softmax(logits_of(model, ids), axis=-1), atol=1e-4)


def test_a_bad_folder_is_found_before_the_program_is_read(cli):
    assert "too long" in cli("export", "absent.py", "--to", "huggingface", "--out", "x" * 300).err


def test_writing_and_reading_import_no_torch(tmp_path):
    script = """if True:
        import sys, rasp_anchor as ra
        for to in ("huggingface", "transformer-lens"):
            ra.export(ra.load_program("reverse").compile(), to, to=to)
        ra.load_pretrained("huggingface")
        assert not {"torch", "transformers", "jax"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_only_a_bridge_is_imported():
    with pytest.raises(ra.RaspAnchorError, match="Got a dict"):
        ra.from_transformer_lens({})
