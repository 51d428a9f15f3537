import io
import sys
from pathlib import Path

import pytest

import rasp_anchor as ra

EXAMPLE = [43, 33, 13, 3, 20, 89, 44, 24, 56]
TWO_ANCHORS = [3, 20, 3, 21]

PROGRAMS = """
from tracr.rasp import rasp
import rasp_anchor as ra

negate = ra.Program(expr=0 - rasp.tokens, vocab=[*range(-12, 4), -0.5], max_len=4)
echo = ra.Program(expr=rasp.tokens, vocab=["[bold]", "\\x1b[2J", "a b", "--flag"], max_len=4)
every = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LEQ)
share = ra.Program(
    expr=rasp.numerical(rasp.Aggregate(every, rasp.numerical(rasp.tokens == "x"), default=0)),
    vocab="xy",
    max_len=4,
)
countdown = ra.Program(
    expr=ra.position_ids() * 10,
    vocab="xy",
    max_len=4,
    position_ids=(4,),
    assign_positions=lambda tokens: [list(range(len(tokens)))[::-1]],
)
"""


@pytest.fixture
def mine(cli):
    Path("mine.py").write_text(PROGRAMS)


def test_run(cli):
    assert cli("run", "identity", *EXAMPLE, "--json").json["outputs"] == [[None] * 4 + [20] * 5]
    assert cli("run", "sort", "3 1 2").out == "1 2 3\n"


def test_negative_tokens_are_not_options(cli, mine):
    assert cli("run", "mine.py:negate", -12, "--json", 3, -0.5).json["outputs"] == [[12, -3, 0.5]]


def test_tokens_stay_text_in_the_terminal(cli, mine):
    tokens = ["[bold]", "\x1b[2J", "a b", "--flag"]
    assert cli("run", "mine.py:echo", *tokens).out == "[bold] '\\x1b[2J' a b --flag\n"
    assert "\x1b" not in cli("run", "mine.py:echo", *tokens, "--trace").out


def test_numbers_are_printed_without_float_noise(cli, mine):
    assert cli("run", "mine.py:share", "x y y x").out == "1 0.5 0.33333 0.5\n"


def test_a_program_assigns_its_position_ids(cli, mine):
    assert cli("run", "mine.py:countdown", "x y x").out == "20 10 0\n"
    ra.load_program("mine.py:countdown").compile().save("model.safetensors")
    refused = cli("run", "model.safetensors", "x")
    assert refused.status == 2 and "assign_positions" in refused.err


def test_inputs_from_a_file_and_a_model_from_a_file(cli):
    ra.load_program("sort").compile().save("sort.safetensors")
    Path("inputs.csv").write_text("t0;t1;t2\r\n3;1;2\r\n9;0;\r\n", encoding="utf-16")
    result = cli("run", "sort.safetensors", "--inputs", "inputs.csv", "--json").json
    assert result == {"inputs": [[3, 1, 2], [9, 0]], "outputs": [[1, 2, 3], [0, 9]]}


def test_a_refused_input_of_a_file_is_named(cli):
    Path("inputs.txt").write_text("tokens\n3 20\n\n3 20 3 21\n")
    refused = cli("run", "identity", "--inputs", "inputs.txt")
    assert (refused.status, refused.out) == (2, "")
    assert "Input 2 of 2 (3 20 3 21)" in refused.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["identity"], "input is empty"),
        (["identity", 3, 500], "Unknown token '500'"),
        (["identity", *[20] * 10], "at most 9"),
        (["identity", *TWO_ANCHORS], "identity.py:"),
        (["identity", 3, "--tarce"], "No such option: --tarce"),
        (["identity", 3, "--inputs", "x.txt"], "one or the other"),
        (["identity", "--inputs", "x.txt"], "Cannot read x.txt"),
        (["identty", 3], "Did you mean 'identity'"),
    ],
)
def test_bad_input(cli, arguments, message):
    refused = cli("run", *arguments, "--json")
    assert (refused.status, refused.out) == (2, "")
    assert message in refused.err


def test_trace_table(cli):
    rows = [
        " ".join(line.split()) for line in cli("run", "identity", "43 3 20 89", "--trace").out.splitlines()
    ]
    assert "Attention 0 head 0 (shift) reads BOS 0 1 2" in rows
    assert "after_anchor None False True False" in rows
    assert "Attention 1 head 0 (broadcast) reads BOS BOS 2 2" in rows
    assert rows[-1] == "Output None None 20 20"


def test_trace_stops_where_an_assumption_breaks(cli):
    refused = cli("run", "identity", *TWO_ANCHORS, "--trace")
    assert refused.status == 2
    assert refused.out.split()[-5:] == ["selects", "-", "1", "1", "1,3"]


def test_trace_comes_from_the_weights(cli):
    model = ra.load_program("identity").compile()
    cut = model.weights | {"blocks.0.attn.W_O": 0 * model.weights["blocks.0.attn.W_O"]}
    model.with_weights(cut).save("cut.safetensors")
    [trace] = cli("run", "cut.safetensors", 3, 20, "--trace", "--json").json["traces"]
    assert trace["steps"][1]["variables"]["after_anchor"][1] != "True"


def test_explain_replaces_only_its_own_pages(cli):
    assert cli("explain", "histogram", "--out", "page.html", "--json").json["live"]
    assert 'value="b a n a n a"' in Path("page.html").read_text(encoding="utf-8")
    assert cli("explain", "histogram", "a", "--out", "page.html").status == 0
    Path("page.html").write_text("notes")
    assert cli("explain", "histogram", "a", "--out", "page.html").status == 2
    assert Path("page.html").read_text() == "notes"
    assert cli("explain", "histogram", "a", "--out", "page.html", "--force").status == 0


def test_explain_shows_a_refusal_but_writes_nothing_for_bad_input(cli):
    assert cli("explain", "identity", 500).status == 2
    assert not Path("explain.html").exists()
    refused = cli("explain", "identity", *TWO_ANCHORS, "--json")
    assert refused.status == 1 and "key" in refused.json["refusal"]
    assert Path("explain.html").exists()


def test_run_and_explain_take_an_exported_folder(cli):
    cli("export", "reverse", "--to", "huggingface", "--out", "hf")
    assert cli("run", "hf", "s t o p").out == cli("run", "hf", *"stop", "--bos", "0").out == "p o t s\n"
    Path("words.txt").write_text("a b\n\nc d e\n")
    assert cli("run", "hf", "--inputs", "words.txt").out == "b a\ne d c\n"
    assert "no token for 'stop'" in cli("run", "hf", "stop").err
    assert "reads and writes text" in cli("verify", "reverse", "--model", "hf").err
    assert cli("explain", "hf", "s t o p", "--json").json["live"]


@pytest.mark.filterwarnings("always::rasp_anchor.errors.RaspAnchorWarning")
def test_a_checkpoint_without_a_tokenizer_takes_ids_and_may_need_its_start_token(cli):
    cli("export", "reverse", "--to", "huggingface", "--out", "hf")
    Path("hf/tokenizer.json").unlink()
    assert "--bos 0" in cli("run", "hf", 1, 2, 3).err
    done = cli("run", "hf", 1, 2, 3, "--bos", 0)
    assert done.out == "3 2 1\n" and "--bos" not in done.err


@pytest.mark.parametrize("command", ["explain", "compile"])
@pytest.mark.parametrize(
    ("out", "cause"), [("x" * 300, "too long"), (".", "a folder")], ids=["long", "folder"]
)
def test_a_bad_out_is_found_before_the_program_is_read(cli, command, out, cause):
    done = cli(command, "absent.py", "--out", out, "--force")
    assert done.status == 2 and cause in done.err and not list(Path().iterdir())


@pytest.mark.parametrize("arguments", ["list", "compile sort", "run --help"])
def test_output_that_is_not_utf8_as_on_windows(cli, monkeypatch, arguments):
    redirected = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", redirected)
    assert cli(*arguments.split()).status == 0
    redirected.flush()
    assert len(redirected.buffer.getvalue()) > 200
