import json
from pathlib import Path

import numpy as np
import pytest

import rasp_anchor as ra


def test_the_answer_alone_is_printed(cli):
    assert cli("generate", "addition", "653+49").out == "702\n"
    assert cli("generate", "addition", "653", "+", "49", "--layout", "readable").out == "702\n"


def test_explain_keeps_the_ids_that_only_a_prompt_s_text_tells(cli, tmp_path):
    page = tmp_path / "board.html"
    assert cli("explain", "minesweeper", "MEE/EEM", "--out", str(page), "--json").json["refusal"] is None
    assert "M21/12M" in page.read_text()


def test_json_holds_the_tokens_and_their_ids(cli):
    assert cli("generate", "addition", "99+1", "--json").json == {
        "program": "addition",
        "answer": "100",
        "prompt": [9, 9, "+", 0, 1, "="],
        "response": [0, 0, 1],
        "ended": True,
        "positions": [[1, 2, 3, 1, 2, 3, 2, 1, 0]],
    }


def test_a_model_file_finds_its_task(cli):
    assert cli("compile", "addition", "-p", "max_size=3", "-o", "adder.safetensors").status == 0
    assert cli("generate", "adder.safetensors", "999+1").out == "1000\n"
    refused = cli("generate", "adder.safetensors", "1000+1")
    assert refused.status == 2
    assert "max_size" in refused.err


def test_the_answer_comes_from_the_weights(cli):
    model = ra.load_program("addition").compile()
    sevens = np.array([1e6 * (value == 7) for value in model.readout.values])
    model.with_weights(model.weights | {"b_U": sevens}).save("stuck.safetensors")
    result = cli("generate", "addition", "1+1", "--model", "stuck.safetensors", "--json")
    assert (result.status, result.json["answer"], result.json["ended"]) == (1, "777", False)
    assert "cut off" in result.err


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["addition", "-3+4"], "whole numbers"),
        (["identity", "3"], "does not answer prompts"),
        (["addition", "1+1", "--model", "missing.safetensors"], "missing.safetensors"),
        (["addition", "1+1", "--model", "a.safetensors", "--layout", "compact"], "Leave out --layout"),
        (["addition", "1+1", "-p", "max_size=-1"], "from 1 to"),
    ],
)
def test_bad_input_gets_one_message(cli, arguments, advice):
    result = cli("generate", *arguments)
    assert (result.status, result.out) == (2, "")
    assert advice in result.err


def test_data_holds_short_sums_for_training_and_longer_ones_for_testing(cli):
    sizes = ["-p", "train_size=3", "-p", "test_size=5"]
    assert cli("data", "addition", *sizes, "--size", 40, "--out", "sums").status == 0
    for side, digits in (("train", range(1, 4)), ("test", range(4, 6))):
        for row in map(json.loads, Path(f"sums/{side}.jsonl").read_text().splitlines()):
            first, second = "".join(map(str, row["tokens"][:-1])).split("+")
            assert len(first) in digits
            assert int("".join(map(str, row["label"][::-1]))) == int(first) + int(second)
