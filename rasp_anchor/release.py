"""A fingerprint of the installed source, for results that are kept only while the code stays the same."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def source_fingerprint(*folders: str) -> str:
    """Changes with any module in these folders of the package. A version number misses a checkout's edits."""
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted((Path(__file__).parent / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
