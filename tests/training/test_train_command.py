import json
from pathlib import Path

import pytest

import rasp_anchor as ra
from rasp_anchor.training.trainer import Training

pytestmark = pytest.mark.filterwarnings("always::rasp_anchor.errors.RaspAnchorWarning")


@pytest.fixture
def train(cli, tiny_settings):
    changes = [word for name, value in tiny_settings.items() for word in ("--set", f"{name}={value}")]
    return lambda *arguments: cli("train", "identity", *changes, *arguments, "--json")


def test_a_run_is_saved_and_then_reused(train):
    done = train("-p", "anchor=3").json
    assert ra.load(done["model"]).info["parameters"] == {"anchor": 3} and not done["reused"]
    assert {path.name for path in Path(done["model"]).parent.iterdir()} == {
        "model.safetensors",
        "result.json",
    }
    assert json.loads(Path(done["result"]).read_text())["test_accuracy"] == done["test_accuracy"]
    assert train().json == done | {"reused": True}
    assert train("--set", "rate=0.02").json["model"] != done["model"]


def test_another_run_is_replaced_only_when_asked(train):
    model = Path(train("--out", "run").json["model"])
    before = model.read_bytes()
    refused = train("--out", "run", "--seed", 1)
    assert refused.status == 2 and "seed was 0 and is now 1" in refused.err and model.read_bytes() == before
    assert train("--out", "run", "--seed", 1, "--force").status == 0 and model.read_bytes() != before


def test_a_second_command_in_the_same_folder_is_refused_while_the_first_trains(train, monkeypatch):
    run, seconds = Training.run, []

    def run_beside_another(*arguments):
        seconds.append(train("--out", "run", "--seed", 1, "--force"))
        return run(*arguments)

    monkeypatch.setattr(Training, "run", run_beside_another)
    assert ra.load(train("--out", "run").json["model"]).info["seed"] == 0
    assert [second.status for second in seconds] == [2] and "Another command" in seconds[0].err


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:100], lambda _: b"", lambda whole: whole[:-4] + b"1234"]
)
@pytest.mark.parametrize("options", [[], ["--force"]])
def test_a_damaged_model_is_trained_again(train, damage, options):
    model = Path(train().json["model"])
    whole = model.read_bytes()
    model.write_bytes(damage(whole))
    again = train(*options)
    assert not again.json["reused"] and "is damaged" in again.err and model.read_bytes() == whole


@pytest.mark.parametrize("name", ["model.safetensors", "result.json", "state"])
def test_a_file_that_is_not_the_runs_is_replaced_only_when_asked(train, name):
    other = Path(train("--seed", 1).json["model"]).read_bytes()
    model = Path(train("--out", "run").json["model"])
    whole = model.read_bytes()
    Path("run", name).write_bytes(other)
    assert train("--out", "run").status == 2 and Path("run", name).read_bytes() == other
    assert train("--out", "run", "--force").status == 0 and model.read_bytes() == whole


def test_a_diverged_run_exits_with_1(train):
    done = train("--set", "rate=1e12")
    assert (done.status, done.json["status"], done.json["model"]) == (1, "diverged", None)


def test_a_data_set_trains_alike_in_any_form(cli, train):
    cli("data", "identity", "--size", 60, "--out", "d")
    clean = train("--data", "d").json
    rows = [json.loads(line) for line in Path("d/train.jsonl").read_text().splitlines()]
    lines = [";".join(f"{value:.1e}" for value in [*row["tokens"], row["label"]]) for row in rows]
    Path("saved.csv").write_bytes("\r\n".join(["", *lines, "", ""]).encode("utf-16"))
    saved = train("--data", "saved.csv", "--test", "d/test.jsonl").json
    assert saved["result"] == clean["result"] and saved["reused"]


def test_doubtful_data_gets_a_warning(cli, train):
    cli("data", "identity", "--size", 20, "--out", "d")
    with Path("d/train.jsonl").open("a") as file:
        file.write(json.dumps(json.loads(Path("d/test.jsonl").read_text().splitlines()[0]) | {"label": 20}))
    done = train("--data", "d")
    assert done.status == 0 and "1 of 21 labels are not the program's, first in example 21" in done.err
    assert "1 of 20 test inputs are also in" in done.err
    assert "Every test input" in train("--data", "d", "--test", "d/train.jsonl").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--recipe", "papre"], "Did you mean 'paper'"),
        (["--set", "widht=3"], "Did you mean 'width'"),
        (["--data", "."], "no file called train"),
        (["--data", "missing.csv"], "missing.csv"),
        (["--test", "a.csv"], "--test goes with --data"),
        (["--out", "a.safetensors"], "is a folder"),
        (["--split", "composite-anchor"], "leaves no test inputs"),
    ],
)
def test_bad_input(train, arguments, message):
    done = train(*arguments)
    assert done.status == 2 and message in done.err and not done.out and not list(Path().iterdir())
