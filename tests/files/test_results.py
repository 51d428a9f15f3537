import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rasp_anchor import RaspAnchorError, atomic
from rasp_anchor.files.ledger import LEDGER, Source
from rasp_anchor.files.results import check_file, result_folder


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def everything():
    return {str(path): path.read_text() if path.is_file() else None for path in Path().rglob("*")}


def write(files, **options):
    with result_folder("out", files, **options) as folder:
        folder.write(files)


def test_only_the_same_command_or_force_replaces_a_file_and_other_files_stay():
    write({"result.json": "1", "page.html": "1"}, source=Source("a"))
    Path("out/notes").write_text("mine")
    with pytest.raises(RaspAnchorError, match=r"page.html already exists.*--force"):
        write({"page.html": "2"}, source=Source("b"))
    write({"result.json": "2", "page.html": "3"}, source=Source("a"))
    write({"result.json": "4"}, force=True)
    Path("out", LEDGER).unlink()
    assert everything() == {"out": None, "out/result.json": "4", "out/page.html": "3", "out/notes": "mine"}


def test_a_reproducible_result_never_loses_an_edit():
    options = {"is_repeat": lambda _: True, "reproducible": True}
    write({"a": "1", "b": "2"}, **options)
    write({"a": "1", "b": "2"}, **options)
    Path("out/b").write_text("edited")
    with pytest.raises(RaspAnchorError, match="holds other data"):
        write({"a": "1", "b": "2"}, **options)
    assert Path("out/b").read_text() == "edited"


@pytest.mark.parametrize(
    ("folder", "name", "cause"),
    [
        ("file", "a", "is a file"),
        ("file/deeper", "a", "is a file"),
        ("new/" + "x" * 300, "a", "too long"),
        ("new", "x" * 300, "too long"),
        ("new/" * 1200, "a", "too long"),
        ("broken", "a", "broken link"),
        ("loop", "a", "broken link"),
        (".", "folder", "is a folder"),
        (".", "pipe", "a device or a pipe"),
    ],
    ids=range(9),
)
def test_a_bad_path_fails_on_entry_even_with_force_and_leaves_nothing(folder, name, cause):
    Path("file").write_text("mine")
    Path("folder").mkdir()
    Path("broken").symlink_to("absent")
    Path("loop").symlink_to("loop")
    os.mkfifo("pipe")
    before = everything()
    with pytest.raises(RaspAnchorError, match=cause), result_folder(folder, [name], force=True):
        pytest.fail("the work began")
    with pytest.raises(RaspAnchorError, match=cause):
        check_file(Path(folder, name), force=True)
    assert everything() == before


def test_failed_work_leaves_no_folder():
    with pytest.raises(KeyboardInterrupt), result_folder("a/b", ["x"]):
        raise KeyboardInterrupt
    check_file("c/d/e")
    assert not everything()


def test_a_second_command_is_refused_while_the_first_works():
    with result_folder("out", ["a"]) as first:
        with pytest.raises(RaspAnchorError, match="Another command"):
            write({"a": "second"}, force=True)
        first.write({"a": "first"})
    assert everything() == {"out": None, "out/a": "first"}


def test_a_full_disk_changes_no_file(monkeypatch):
    write({"a": "old", "b": "old"})
    write_to_disk = atomic._write_to_disk

    def fail_late(file, content):
        if content == b"last":
            raise OSError(28, "No space left on device")
        write_to_disk(file, content)

    monkeypatch.setattr(atomic, "_write_to_disk", fail_late)
    with pytest.raises(RaspAnchorError, match="No space left"):
        write({"a": "new", "b": "last"}, force=True)
    assert everything() == {"out": None, "out/a": "old", "out/b": "old"}


@pytest.mark.parametrize("setup", ["", "vars(os).pop('O_TMPFILE', None)"])
def test_what_a_killed_command_left_neither_blocks_nor_outlives_the_next(setup):
    script = f"""if True:
        import os
        from rasp_anchor.files.results import result_folder
        {setup}
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        with result_folder("out", ["a"]) as folder:
            folder.write(dict(a="lost"))
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert not Path("out/a").exists()
    write({"a": "whole"})
    assert everything() == {"out": None, "out/a": "whole"}
