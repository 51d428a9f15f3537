"""The one way in which commands write their results.

A command claims its folder, and the names that it will write there, before it starts work:

    with result_folder(out, ["report.html", "result.json"], force=force) as folder:
        result = the_long_work()
        folder.write({"report.html": page(result), "result.json": record(result)})

The rule for `--force` is the same everywhere. A file is replaced unasked only if the same command made it
from the same data, and it has not been changed since; otherwise it takes `--force`. Files under other names
are never touched, and a folder is never replaced.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rasp_anchor.atomic import cannot_write, draft_of, write_together
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.ledger import LEDGER, Ledger, Source

# Given the folder or file, says whether it holds this command's own earlier output. It may instead raise a
# RaspAnchorError that says how the two differ.
IsRepeat = Callable[[Path], bool]

LOCK = ".rasp-anchor.lock"  # exists only while a command works in the folder, or after that was killed
_NO_SYSTEM_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)  # what some network file systems answer
_STALE_LOCK_SECONDS = 0.3  # the first try only clears the file of a process that has died


@dataclass(frozen=True)
class ResultFolder:
    """A locked folder in which `names` may be written. `result_folder` makes one."""

    path: Path
    names: frozenset[str]
    keeps_content: bool  # whether a file that exists may only be written again with the same bytes
    force: bool = False
    source: Source | None = None  # with one, the folder keeps a ledger

    def write(self, files: Mapping[str, str | bytes], exhibits: Mapping[str, bytes] | None = None) -> None:
        """Write files by name: all or none. They appear in order, so put the record of the result last.

        `exhibits` are figures and tables, by path. They take the place of those of the earlier result.
        """
        contents = dict(exhibits or {})
        for name, content in files.items():
            path = self._claimed(name)
            contents[name] = content.encode() if isinstance(content, str) else content
            if self.keeps_content and path.is_file() and path.read_bytes() != contents[name]:
                raise _taken(path, "exists and holds other data")
        if self.source is None:
            write_together({self.path / name: content for name, content in contents.items()})
            return

        earlier = Ledger.read(self.path, self.names)
        if not self.force:  # again, since the user may have edited a file while the command worked
            _check_unchanged(self.path, contents, earlier)
        stale = [name for name in earlier.digests if name not in contents]
        contents = {LEDGER: Ledger.of(self.source, contents).as_json()} | contents
        write_together({self.path / name: content for name, content in contents.items()})
        for name in stale:
            if earlier.is_unchanged(self.path, name):
                (self.path / name).unlink()

    def remove(self, name: str) -> None:
        """Delete a claimed file, if it is there: a finished run's saved state, for example."""
        self._claimed(name).unlink(missing_ok=True)

    def _claimed(self, name: str) -> Path:
        if name not in self.names:
            raise ValueError(f"{name} was not claimed when {self.path} was entered")
        return self.path / name


@contextmanager
def result_folder(
    path: str | os.PathLike[str],
    names: Collection[str],
    *,
    force: bool = False,
    source: Source | None = None,
    is_repeat: IsRepeat | None = None,
    reproducible: bool = False,
) -> Iterator[ResultFolder]:
    """Make, check and lock a folder for as long as the command works. If it stays empty, it is removed again.

    Args:
        path: the folder.
        names: the files that the command may write or remove there.
        force: replace those files, whoever wrote them.
        source: what the result is made from. An earlier one from the same source is replaced, if unchanged.
        is_repeat: asked, with the lock held, if some of those files exist and `force` is not set. A command
            that resumes says here that the files are its own.
        reproducible: a repeat writes the same bytes. `write` then refuses to lose an edit to a file.
    """
    folder = Path(path)
    with _existing(folder), _locked(folder):
        check_folder(folder, names, force=force, source=source, is_repeat=is_repeat)
        yield ResultFolder(folder, frozenset(names), reproducible and not force, force, source)


def check_folder(
    folder: Path,
    names: Collection[str],
    *,
    force: bool = False,
    source: Source | None = None,
    is_repeat: IsRepeat | None = None,
) -> None:
    """Raise unless `result_folder` may take the folder with these arguments."""
    taken = [name for name in names if _holds_file(folder / name)]
    if force:
        return
    if source is not None:
        earlier = Ledger.read(folder, names)
        if taken and not source.repeats(earlier.source):
            is_same_command = source.command is not None and source.command == earlier.source.command
            cause = "was made from other inputs or another model" if is_same_command else "already exists"
            raise _taken(folder / taken[0], cause)
        _check_unchanged(folder, [*names, *earlier.digests], earlier)
    has_passed = is_repeat is None and source is not None
    if taken and not has_passed and not (is_repeat and is_repeat(folder)):
        raise _taken(folder / taken[0], "already exists")


def _check_unchanged(folder: Path, names: Collection[str], earlier: Ledger) -> None:
    for name in names:
        if _holds_file(folder / name) and not earlier.is_unchanged(folder, name):
            raise _taken(folder / name, "has been edited" if name in earlier.digests else "already exists")


def check_file(
    path: str | os.PathLike[str], *, force: bool = False, is_repeat: IsRepeat | None = None, kind: str = ""
) -> None:
    """Raise now if a command could not, or may not, write the single file `path` when its work is done.

    `force` and `is_repeat` are those of `result_folder`. `kind` names what `is_repeat` accepts, such as
    "an explain page", for the message.
    """
    file = Path(path)
    with _existing(file.parent):
        if _holds_file(file) and not force and not (is_repeat and is_repeat(file)):
            raise _taken(file, f"exists and is not {kind}" if kind else "already exists")


def _taken(path: Path, cause: str) -> RaspAnchorError:
    return RaspAnchorError(f"{path} {cause}. Choose another --out, or add --force to replace it.")


def _holds_file(path: Path) -> bool:
    """Whether a file has that name. Raises if no file can have it."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return path.is_symlink()  # a link to nothing is still somebody's
    except OSError as error:
        raise cannot_write(path, error) from error
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "a device or a pipe"
        raise RaspAnchorError(f"Cannot write {path}: it is {kind}, not a file. Choose another path.")
    return True


@contextmanager
def _existing(folder: Path) -> Iterator[None]:
    """Make the folder and check that it takes files. Afterwards, remove the levels made here if empty."""
    made = []
    try:
        try:
            for level in [*reversed(folder.parents), folder]:
                if not level.is_dir() and _make(level):
                    made.append(level)
            probe = draft_of(folder / LOCK)
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise cannot_write(folder, error) from error
        yield
    finally:
        for level in reversed(made):
            with suppress(OSError):
                level.rmdir()


def _make(level: Path) -> bool:
    """Make one folder. False if another process has just made it."""
    try:
        level.mkdir()
    except FileExistsError as error:
        if level.is_dir():
            return False
        kind = "a file" if level.exists() else "a broken link"
        raise RaspAnchorError(
            f"Cannot write in {level}: it is {kind}, not a folder. Choose another path."
        ) from error
    return True


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system holds the lock for the process, so a killed command never blocks the next.

    Where the system has no locks, a file that names the process stands in for one.
    """
    import filelock  # late, because it loads asyncio, which `run` and `compile` need not wait for

    lock: filelock.BaseFileLock = filelock.FileLock(folder / LOCK)
    try:
        try:
            lock.acquire(blocking=False)
        except OSError as error:
            if error.errno not in _NO_SYSTEM_LOCKS:
                raise
            (folder / LOCK).unlink(missing_ok=True)
            lock = filelock.SoftFileLock(folder / f"{LOCK}.soft")
            lock.acquire(timeout=_STALE_LOCK_SECONDS)
    except filelock.Timeout as error:
        raise RaspAnchorError(
            f"Another command is writing to {folder}. Wait until it ends, or choose another --out."
        ) from error
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        yield
    finally:
        # Removed while still held, so that it is never the next command's lock that goes. Windows refuses
        # this, and there the library removes the file on release.
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
