"""Writing files so that a reader never sees half of one.

The bytes go to a hidden draft beside the target, which is then renamed. On Linux the draft has no name until
it is whole, so a killed process leaves nothing. Elsewhere the next write of that target removes the draft.
"""

import os
import uuid
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from rasp_anchor.errors import RaspAnchorError


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Create or replace the file `path`, and its folders. On failure the old file is untouched."""
    write_together({Path(path): content})


def write_together(files: Mapping[Path, str | bytes]) -> None:
    """Create or replace several files, in the order given. None changes until all are on the disk."""
    drafts: dict[Path, Path] = {}
    try:
        for target, content in files.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = draft_of(target)
            _write_draft(drafts[target], content.encode() if isinstance(content, str) else content)
        for target, draft in drafts.items():
            _publish(draft, target)
    except OSError as error:
        raise cannot_write(target, error) from error
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def cannot_write(path: Path, error: OSError) -> RaspAnchorError:
    """The error to show when the system refuses to write `path`."""
    shown = str(path)
    if len(shown) > 200:
        shown = f"{shown[:100]}...{shown[-40:]}"
    return RaspAnchorError(f"Cannot write {shown}: {error.strerror or error}. Choose another path.")


def draft_of(target: Path) -> Path:
    """An unused hidden name beside `target`. It is short, however long the target's name is."""
    return target.parent / f"{_draft_prefix(target)}{uuid.uuid4().hex[:12]}.part"


def _draft_prefix(target: Path) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}."


def _write_draft(draft: Path, content: bytes) -> None:
    # Not every system can make a file without a name. A real fault, such as a full disk, recurs below.
    with suppress(AttributeError, OSError):
        descriptor = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        with os.fdopen(descriptor, "wb") as unnamed:
            _write_to_disk(unnamed, content)
            # Given `src_dir_fd`, Python calls linkat, which follows the link in /proc to the file.
            os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
        return
    with draft.open("wb") as file:
        _write_to_disk(file, content)


def _write_to_disk(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def _publish(draft: Path, target: Path) -> None:
    """Rename the draft, and remove the drafts of the same target that killed processes left."""
    earlier_drafts = list(target.parent.glob(f"{_draft_prefix(target)}*.part"))
    try:
        draft.replace(target)
    except FileNotFoundError:
        # A simultaneous write of this target removed our draft. That write counts as the later one.
        if not target.exists():
            raise
        return
    for earlier in earlier_drafts:
        with suppress(OSError):
            earlier.unlink()
