"""The ledger of a result folder: what the result was made from, and a digest of each file as it was written.

A file counts as ours only while it still has that digest.
"""

import hashlib
import json
import re
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

LEDGER = ".rasp-anchor.json"
SWEEP = (
    "rasp-anchor sweep"  # the command in every sweep's ledger: it is the table that says which runs it holds
)

_RESULT_PATH = re.compile(r"((figures|tables)/)?[\w-]+\.\w+")
_EXHIBIT_LIST = ".rasp-anchor.exhibits"  # all that a folder without a ledger lists
_STUDY_PICTURES = ("map.png", "traits.png", "signatures.png")  # which that list leaves out
_WRITING_SECONDS = 5  # within which one result's files are written, or copied


@dataclass(frozen=True)
class Source:
    """What a result is made from."""

    command: str | None
    data: str | None = ""  # a digest of the models and inputs that the command read. None if it is not known

    def repeats(self, earlier: "Source") -> bool:
        if self.command is None or self.command != earlier.command:
            return False
        if earlier.data is None:  # the names of files are then all there is to go by, and a pipe has none
            return not any(word == "-" or word.startswith("/dev/") for word in shlex.split(self.command))
        return self.data == earlier.data


@dataclass(frozen=True)
class Ledger:
    source: Source = Source(None)
    digests: Mapping[str, str] = field(default_factory=dict)  # by path within the folder

    @classmethod
    def of(cls, source: Source, contents: Mapping[str, bytes]) -> "Ledger":
        return cls(source, {name: _digest(content) for name, content in contents.items()})

    @classmethod
    def read(cls, folder: Path, names: Collection[str]) -> "Ledger":
        """It is empty if none can be read. `names` are the files that this kind of result has."""
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            if not (folder / LEDGER).exists():
                return _inferred(folder, names)
            stored = json.loads((folder / LEDGER).read_bytes())
            digests = {name: each for name, each in stored["digests"].items() if _RESULT_PATH.fullmatch(name)}
            return cls(Source(**stored["source"]), digests)
        return cls()

    def as_json(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()

    def is_unchanged(self, folder: Path, name: str) -> bool:
        """Whether the file is there, and as it was written."""
        try:
            return self.digests.get(name) == _digest((folder / name).read_bytes())
        except OSError:
            return False


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _inferred(folder: Path, names: Collection[str]) -> Ledger:
    """The ledger of a folder that was stored without one.

    Its record was written last, so a file that is newer has been edited. A decompilation's record also holds
    the text of its program.
    """
    is_sweep = "results.csv" in names
    record_file = folder / ("results.csv" if is_sweep else "result.json")
    record = {"command": SWEEP} if is_sweep else json.loads(record_file.read_bytes())
    latest = record_file.stat().st_mtime + _WRITING_SECONDS

    listed = [*names, *_STUDY_PICTURES] if "study" in record else list(names)
    with suppress(FileNotFoundError):
        listed += filter(_RESULT_PATH.fullmatch, (folder / _EXHIBIT_LIST).read_text("utf-8").splitlines())
    digests = {}
    for name in listed:
        with suppress(FileNotFoundError):
            is_edited = (folder / name).stat().st_mtime > latest
            digests[name] = "" if is_edited else _digest((folder / name).read_bytes())
    if "program.py" in digests:
        digests["program.py"] = _digest(record["source"].encode())
    return Ledger(Source(record["command"], None), digests)
