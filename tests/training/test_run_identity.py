"""A stored run is reused only for the very program that it was trained on."""

import json
import sys
from pathlib import Path

import pytest

import rasp_anchor as ra
from rasp_anchor.files.catalogue import catalogue
from rasp_anchor.language.fingerprint import is_certain
from rasp_anchor.tasks.labelling import fingerprint_of
from rasp_anchor.training.trainer import Training

HELPER = "def spoil(token):\n    return 0 if token == 1001 else token\n"
TASK = """
import json, functools
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from tracr.rasp import rasp
import rasp_anchor as ra
import identity_helper

RARE = {1002, 2002}
TABLE = np.array([1003])

@dataclass
class Rule:
    token: int
    def holds(self, token):
        return token in (self.token, 1004)

@functools.cache
def listed():
    return json.loads(Path("rare.json").read_text())

def label_of(rule, other=1005):
    def label(token):  # a comment
        is_rare = token in RARE or token in TABLE or rule.holds(token) or token in (other, *listed())
        return 0 if is_rare else identity_helper.spoil(token)
    return label

def sample(rng, count):
    drawn = rng.integers(8, size=(count, 3))
    return np.where(drawn == 1006, 0, drawn)

label = rasp.Map(label_of(Rule(1007)), rasp.tokens).named("label")
task = ra.Task(expr=label, vocab=range(8), max_len=3, causal=True, sampler=sample,
               scored=rasp.indices != 1008,
               splits={"own": (rasp.tokens == 0) | (rasp.tokens == 1009)}, description="A task")
"""
FILES = {"task.py": TASK, "identity_helper.py": HELPER, "rare.json": "[1010]"}


@pytest.fixture
def key_after(tmp_path, monkeypatch):
    """The key of a run, with one replacement made in the task's files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def key(old="", new=""):
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            Path(name).write_text(text.replace(old, new))
        monkeypatch.delitem(sys.modules, "identity_helper", raising=False)
        training = Training(ra.load_program("task.py"))
        assert is_certain(training.settings["program"])
        return training.key

    return key


def test_an_edit_that_no_sample_shows_makes_another_run(key_after):
    keys = [key_after(), *(key_after(str(number), "999") for number in range(1001, 1011))]
    assert len(set(keys)) == len(keys)


def test_comments_names_and_descriptions_do_not(key_after):
    edits = [
        ("# a comment", "\n\n"),
        ('"label"', '"answer"'),
        ("A task", "Mine"),
        ("{1002, 2002}", "{2002, 1002}"),
    ]
    assert {key_after(*edit) for edit in edits} == {key_after()}


def test_every_program_of_the_catalogue_can_be_told_for_certain():
    for name in catalogue():
        program = ra.load_program(name)
        assert is_certain(fingerprint_of(program)), name
        assert fingerprint_of(program) == fingerprint_of(ra.load_program(name)), name


SMALL = """
import sys
from tracr.rasp import rasp
import rasp_anchor as ra
log = {}
label = rasp.Map(lambda token: (log and None) or (0 if token == {} else token), rasp.tokens)
task = ra.Task(expr=label, vocab=range(8), max_len=3, sampler=lambda rng, n: rng.integers(8, size=(n, 3)))
"""


@pytest.mark.filterwarnings("default::rasp_anchor.errors.RaspAnchorWarning")
def test_train_reuses_stops_or_trains_again(cli, tiny_settings):
    command = [
        "train",
        "task.py",
        *(f"--set={name}={value}" for name, value in tiny_settings.items()),
        "--json",
    ]
    Path("task.py").write_text(SMALL.format(None, 50))
    assert [cli(*command, "--out", "run").json["reused"] for _ in range(2)] == [False, True]

    record = json.loads(Path("run/result.json").read_text())
    del record["settings"]["program"]
    Path("run/result.json").write_text(json.dumps(record))
    again = cli(*command, "--out", "run")
    assert not again.json["reused"] and "trained again" in again.err

    Path("task.py").write_text(SMALL.format(None, 51))
    assert "its program has changed" in cli(*command, "--out", "run").err

    Path("task.py").write_text(SMALL.format("(line for line in ())", 50))  # which cannot be read
    assert [cli(*command).json["reused"] for _ in range(2)] == [False, False]
