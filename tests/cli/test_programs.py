"""The commands `list`, `compile` and `verify`."""

from pathlib import Path

import pytest

import rasp_anchor as ra

SOURCE = """
from tracr.rasp import rasp
import rasp_anchor as ra

print("a stray line")

def lagged(steps=1):
    total = (ra.shift(rasp.tokens, steps, default=0) + rasp.tokens).named("[bold]total")
    return ra.Program(expr=total, vocab=range(6), max_len=4)

program = lagged()
bare = rasp.tokens
"""


@pytest.fixture(autouse=True)
def _source(cli):
    Path("mine.py").write_text(SOURCE)


def test_list(cli):
    programs = {row["name"]: row for row in cli("list", "--json").json["programs"]}
    assert programs["identity"]["kind"] == "task" and "modular-residue" in programs["identity"]["splits"]
    assert all(row["description"] for row in programs.values())
    assert "identity" in cli("list").out
    assert "anchor=3" in cli("list", "identity").out and "0..5" in cli("list", "mine.py").out


def test_compile_shows_layers_and_costs(cli):
    shown = cli("compile", "mine.py").out
    assert "shift by 1" in shown and "layer 0 MLP" in shown and "[bold]total" in shown
    record = cli("compile", "mine.py", "-o", "new/m.safetensors", "--json").json
    assert record["costs"][0]["expression"].startswith("[bold]total = ")
    assert record["parameters"] == ra.load("new/m.safetensors").parameters


def test_compile_replaces_only_a_compiled_model_unasked(cli):
    assert cli("compile", "mine.py", "-o", "m").status == 0
    assert cli("compile", "mine.py", "-o", "m", "--layout", "compact").status == 0
    assert ra.load("m").circuit.layout == "compact"
    assert "--force" in cli("compile", "mine.py", "-o", "mine.py").err
    assert Path("mine.py").read_text() == SOURCE
    assert cli("compile", "mine.py", "-o", "mine.py", "--force").status == 0


def test_a_model_file_is_verified_against_a_program(cli):
    cli("compile", "mine.py:lagged", "-p", "steps=2", "-o", "m.safetensors")
    assert cli("verify", "mine.py:lagged", "-p", "steps=2", "--model", "m.safetensors", "--json").json[
        "holds"
    ]
    failed = cli("verify", "mine.py", "--model", "m.safetensors", "--json")
    assert failed.status == 1 and len(failed.json["counterexample"]["tokens"]) == 2
    assert "--model m.safetensors" in cli("verify", "m.safetensors").err


def test_a_catalogue_model_file_finds_its_program(cli):
    cli("compile", "identity", "-o", "m.safetensors")
    record = cli("verify", "m.safetensors", "--samples", 300, "--json").json
    assert record["holds"] and record["refusals"] and not record["exhaustive"]


def test_prove(cli):
    assert cli("verify", "mine.py", "--prove", "--json").json["holds"]
    cli("compile", "mine.py:lagged", "-p", "steps=2", "-o", "m.safetensors")
    failed = cli("verify", "mine.py", "--model", "m.safetensors", "--prove", "--json")
    assert failed.status == 1 and failed.json["failure"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile identiy", "Did you mean 'identity'?"),
        ("compile absent.py", "no file absent.py"),
        ("compile mine.py:bare", "not a program"),
        ("compile mine.py:lagged -p step=2", "Did you mean 'steps'?"),
        ("compile mine.py --layout small", "compact"),
        ("compile mine.py --backend other", "native"),
        ("compile mine.py --limit parameters=10", "--limit parameters="),
        ("compile mine.py --limit cell=10", "Did you mean 'cells'?"),
        ("compile mine.py --limit cells=many", "positive number"),
        ("compile mine.py -o mine.py/m", "Cannot write"),
        ("compile m.safetensors", "already a model file"),
        ("verify m.safetensors", "no model file"),
        ("verify identity --model mine.py", "not a model file"),
        ("verify identity --model m --layout compact", "already compiled"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, arguments, message):
    finished = cli(*arguments.split(), "--json")
    assert (finished.status, finished.out) == (2, "")
    assert message in finished.err and finished.err.count("Error:") == 1


def test_compile_and_verify_state_the_proved_noise(cli):
    small = ("histogram", "-p", "length=3")
    noise = cli("compile", *small, "--json").json["noise"]
    assert 0 < noise == cli("verify", *small, "--prove", "--json").json["noise"]
    assert f"tolerate noise of {noise:g}" in cli("verify", *small).out
