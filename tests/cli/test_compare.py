import json
import re
from pathlib import Path

import pytest

import rasp_anchor as ra

SMALL = ("-p", "keys=20,27", "-p", "length=5")


def test_the_recipe_decides_the_algorithm(cli):
    result = cli("compare", "identity", "--seeds", 1, "--json").json
    standard, small = result["runs"]
    assert [(run["recipe"], run["seed"], run["verdict"], run["hypothesis"]) for run in result["runs"]] == [
        ("standard", 0, "match", "identity"),
        ("small-embedding", 0, "rival", "prefix"),
    ]
    assert min(standard["test_accuracy"], small["test_accuracy"]) >= 0.99
    assert all(0 < step["formed_at"] < 1000 and step["agreement"][0] < 0.2 for step in standard["formation"])
    report = Path(result.pop("report"))
    assert json.loads(report.with_name("result.json").read_text()) == result
    page = report.read_text()
    assert "The recipe decides the outcome" in page and "rasp-anchor compare identity --seeds 1" in page


def test_a_diverged_run_is_reported(cli):
    done = cli("compare", "identity", "--recipe", "standard", "--seeds", 1, "--set", "rate=1e9")
    assert done.status == 0 and "diverged at step" in done.out


@pytest.fixture
def model(tmp_path):
    ra.load_program("multi-anchor", keys=(20, 27), length=5).compile().save(tmp_path / "m.safetensors")
    return "m.safetensors"


@pytest.mark.integration
def test_an_exported_folder_is_judged_like_its_model(cli, model):
    assert cli("export", model, "--to", "huggingface", "--out", "hf").status == 0
    runs = cli("compare", "multi-anchor", *SMALL, "--model", model, "--model", "hf", "--json").json["runs"]
    assert [(run["model"], run["verdict"]) for run in runs] == [(model, "match"), ("hf", "match")]


@pytest.mark.integration
def test_only_the_same_command_replaces_a_report_unasked(cli, model):
    command = ("compare", "multi-anchor", *SMALL, "--model", model)
    other = (*command, "--split", "random")
    assert "match" in cli(*command).out and "reports/multi-anchor/report.html" in cli(*command).out
    assert "reports/multi-anchor-2/report.html" in cli(*other).out
    refused = cli(*other, "--out", "reports/multi-anchor")
    assert refused.status == 2 and "--force" in refused.err
    assert cli(*other, "--out", "reports/multi-anchor", "--force").status == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("identiy",), "Did you mean 'identity'"),
        (("modular-residue",), "no sampler"),
        (("identity", "--threshold", "agreemnt=0.9"), "Did you mean 'agreement'"),
        (("identity", "--samples", "3"), "from 10"),
        (("identity", "--model", "missing.safetensors"), "missing.safetensors"),
        (("identity", "--set", "layer=3"), "Did you mean 'layers'"),
        (("identity", "--split", "odd"), "Unknown split"),
        (("identity", "--seeds", "-1"), "1 or more"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, arguments, words):
    done = cli("compare", *arguments)
    assert (done.status, done.out, list(Path().iterdir())) == (2, "", []) and words in done.err


@pytest.mark.integration
def test_an_unseen_task_gets_a_verdict_once_its_rival_is_written(cli):
    tutorial = (Path(__file__).parents[2] / "docs" / "own-task.md").read_text()
    for name, source in re.findall(r'```python title="(.+?)"\n(.*?)```', tutorial, re.DOTALL):
        Path(name).write_text(source)
    [run] = cli("compare", "with_rival.py", "--seeds", 1, "--json").json["runs"]
    assert (run["verdict"], run["hypothesis"]) == ("rival", "mark-both")
    assert not run["evidence"][0]["holds"]  # nothing in it counts the anchors
    assert cli("compile", "second.py", "-o", "second.safetensors").status == 0
    [compiled] = cli("compare", "with_rival.py", "--model", "second.safetensors", "--json").json["runs"]
    assert compiled["verdict"] == "match"
    assert {variable["name"] for variable in compiled["variables"] if variable["found"]} >= {"anchors_so_far"}


@pytest.mark.integration
def test_trained_models_are_kept_and_not_trained_again(cli, monkeypatch):
    command = ("compare", "identity", *SMALL, "--recipe", "standard", "--seeds", 1, "--set", "steps=100")
    first = cli(*command, "--samples", 40, "--json").json
    [folder] = Path("reports/identity/models").iterdir()
    assert ra.load(folder / "model.safetensors").info["seed"] == 0
    assert len(list((folder / "checkpoints").iterdir())) == 13
    Path("reports/identity/result.json").unlink()  # as if it had been interrupted
    Path("reports/identity/report.html").unlink()
    monkeypatch.setattr("rasp_anchor.training.trainer.Training.run", None)
    assert cli(*command, "--samples", 40, "--json").json == first


def test_the_patching_map_of_the_compiled_model(cli):
    found = cli("patch", "identity", *SMALL, "--json", "--out", "map.html").json
    shift, broadcast = found["effects"]
    assert found["heads"] == ["L0H0", "L1H0"] and broadcast == [0, 0, 0, 0, 1]
    assert shift[0] == 0 < min(shift[1:]) and f"{max(shift)}, " in Path("map.html").read_text()


def test_the_patching_map_of_given_pairs(cli, model):
    Path("pairs.txt").write_text("20 3 21 22 23\n20 3 25 22 23\n")
    assert "L1H0 at position 4: 1.00" in cli("patch", model, "--pairs", "pairs.txt").out
    Path("pairs.txt").write_text("20 3 21 22 23\n24 3 21 22 23\n")
    assert "same answer" in cli("patch", model, "--pairs", "pairs.txt").err
    Path("pairs.txt").write_text("20 3 21 22 23\n")
    assert "odd number" in cli("patch", model, "--pairs", "pairs.txt").err
    assert "--task or --pairs" in cli("patch", model).err
