"""A file counts as a command's own only while it is unchanged, and only for the same inputs."""

import errno
import io
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from released.probes import DECOMPILE

import rasp_anchor as ra
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import result_folder

RELEASED = Path(__file__).parents[1] / "released/fixtures/83440fa"
FILES = {"program.py": "x = 1", "result.json": "{}"}
SOURCE = Source("a command", "some data")


def write(folder, source=SOURCE, exhibits=("tables/a.csv",), during=lambda: None, **options):
    with result_folder(folder, FILES, source=source, **options) as claimed:
        during()
        claimed.write(FILES, dict.fromkeys(exhibits, b"1"))


@pytest.mark.parametrize("name", [*FILES, "tables/a.csv"])
def test_an_edited_file_takes_force(tmp_path, name):
    write(tmp_path)
    write(tmp_path)
    with pytest.raises(ra.RaspAnchorError, match="has been edited"):
        write(tmp_path, during=lambda: (tmp_path / name).write_text("mine"))
    with pytest.raises(ra.RaspAnchorError, match="has been edited"):
        write(tmp_path, during=lambda: pytest.fail("the work began"))
    assert (tmp_path / name).read_text() == "mine"
    write(tmp_path, force=True)
    assert (tmp_path / name).read_text() != "mine"


def test_only_unchanged_figures_of_an_earlier_result_are_cleared_away(tmp_path):
    write(tmp_path, exhibits=["tables/a.csv", "tables/b.csv"])
    (tmp_path / "tables/b.csv").write_text("mine")
    write(tmp_path, exhibits=[], force=True)
    assert [path.name for path in (tmp_path / "tables").iterdir()] == ["b.csv"]


def test_the_same_command_on_other_data_is_another_result(cli, monkeypatch):
    shutil.copy(RELEASED / "models/picks.safetensors", "picks.safetensors")

    def decompile(seed, *options):
        text = "\n".join(
            " ".join(map(str, row)) for row in np.random.default_rng(seed).integers(8, size=(99, 3))
        )
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return cli("decompile", "picks.safetensors", "--inputs", "-", "--json", *options)

    first = Path(decompile(0).json["program"])
    assert "other inputs" in decompile(1, "--out", first.parent).err
    first.write_text("# mine")
    assert "has been edited" in decompile(0, "--out", first.parent).err
    assert decompile(0).json["program"] != str(first) and first.read_text() == "# mine"


@pytest.mark.parametrize(("name", "is_later"), [("program.py", False), ("tables/tests.tex", True)])
def test_edits_in_a_folder_without_a_ledger_are_kept(cli, name, is_later):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True, copy_function=shutil.copy)
    file = Path("decompiled", name)
    file.write_text("mine")
    if is_later:
        os.utime(file, (time.time() + 60,) * 2)
    assert "has been edited" in cli(*DECOMPILE, "--out", "decompiled").err


def test_discover_stops_before_it_would_replace_an_edited_program(cli):
    shutil.copy(RELEASED / "models/steered.safetensors", "model.safetensors")
    command = ["compare", "identity", "-p", "keys=4,19", "--model", "model.safetensors", "--samples", 40]
    assert cli(*command, "--discover", "--out", "out").status == 0
    Path("out/discovered/1/program.py").write_text("# mine")
    assert "program.py has been edited" in cli(*command, "--discover", "--out", "out").err
    assert Path("out/discovered/1/program.py").read_text() == "# mine"


def test_an_edited_page_or_model_is_not_replaced(cli):
    for _ in range(2):
        assert (
            cli("explain", "reverse").status == cli("compile", "reverse", "-o", "m.safetensors").status == 0
        )
    Path("explain.html").write_bytes(Path("explain.html").read_bytes() + b"<p>My notes")
    model = ra.load("m.safetensors")
    model.with_weights(model.weights | {"W_U": 2 * model.weights["W_U"]}).save("m.safetensors")
    assert cli("explain", "reverse").status == cli("compile", "reverse", "-o", "m.safetensors").status == 2


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.raises(ra.RaspAnchorError, match="Another command is writing"):
        write(tmp_path, during=lambda: write(tmp_path))
    write(tmp_path)
    assert not list(tmp_path.glob("*lock*"))
