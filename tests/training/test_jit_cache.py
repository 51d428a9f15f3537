"""A second command loads what the first compiled. A new `KeptJit` stands for a new command."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from rasp_anchor.training import jit_cache
from rasp_anchor.training.jit_cache import KeptJit

THREE = np.arange(3, dtype=np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RASP_ANCHOR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def traces(argument=THREE, name="double"):
    """How often a new command has to trace the function."""
    calls = []

    def double(array):
        calls.append(array)
        return 2 * array

    assert np.array_equal(KeptJit(double, name, {})(argument), 2 * argument)
    return len(calls)


def test_a_program_is_compiled_once_for_each_name_and_shape(folder):
    assert [traces(), traces(THREE + 1)] == [1, 0]
    assert [traces(THREE[:2]), traces(THREE.astype(np.int32)), traces(name="other")] == [1, 1, 1]
    with jax.default_matmul_precision("highest"):
        assert traces() == 1


def test_other_code_or_another_machine_compiles_again(folder, monkeypatch):
    traces()
    monkeypatch.setattr(jit_cache, "_machine", lambda: "another")
    assert traces() == 1


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes(9) + b[108:]])
def test_a_damaged_file_is_replaced(folder, damage):
    traces()
    [file] = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [traces(), traces()] == [1, 0]


def test_it_can_be_turned_off_and_needs_no_disk(folder, monkeypatch):
    folder.write_text("a file is in the way")
    assert [traces(), traces()] == [1, 1]
    monkeypatch.setenv("RASP_ANCHOR_CACHE", "off")
    monkeypatch.chdir(folder.parent)
    assert [traces(), traces()] == [1, 1] and list(folder.parent.iterdir()) == [folder]


def test_the_programs_used_longest_ago_go_first(folder, monkeypatch):
    traces(name="old")
    [old] = folder.iterdir()
    os.utime(old, (0, 0))
    (folder / "notes.txt").write_bytes(bytes(10**5))
    monkeypatch.setattr(jit_cache, "_LARGEST", 1.5 * old.stat().st_size)
    traces(name="new")
    assert not old.exists() and (folder / "notes.txt").exists() and traces(name="new") == 0


@pytest.mark.integration
def test_a_second_command_compiles_nothing_and_trains_the_same_weights(folder, tmp_path, tiny_settings):
    def train(out):
        settings = [word for name, value in tiny_settings.items() for word in ("--set", f"{name}={value}")]
        command = [sys.executable, "-c", "from rasp_anchor.cli import main; main()", "train", "identity"]
        environment = os.environ | {"JAX_LOG_COMPILES": "1"}
        done = subprocess.run(
            [*command, *settings, "--out", out], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return "XLA compilation" in done.stderr, (tmp_path / out / "model.safetensors").read_bytes()

    (first_compiles, first), (second_compiles, second) = train("first"), train("second")
    assert first_compiles and not second_compiles and first == second
