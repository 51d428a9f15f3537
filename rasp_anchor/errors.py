"""The errors and warnings that the package raises on purpose."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class RaspAnchorError(Exception):
    """Base class of every deliberate error. The message names the cause and the remedy.

    Examples:
        >>> try:
        ...     ra.load_program("identty")
        ... except ra.RaspAnchorError as error:
        ...     print(error)
        Unknown program 'identty'. Did you mean 'identity'? ...

    Note:
        The messages are for people, and may change between releases.
    """


class RaspAnchorWarning(UserWarning):
    """The result is right, but probably not what the author meant."""


def unknown(kind: str, name: str, known: Iterable[str]) -> RaspAnchorError:
    """The error for a misspelt `name` of some `kind`, such as "program", with the nearest `known` one."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return RaspAnchorError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices) or '(none)'}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RaspAnchorError(
            f"This needs the package {module!r}. In the rasp_anchor checkout, run: pip install '.[{extra}]'"
        ) from error
