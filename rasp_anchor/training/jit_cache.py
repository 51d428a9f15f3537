"""Keeping XLA's compiled programs on the disk, so that a later command neither traces nor compiles them.

JAX's own cache is not used: it finds a program by tracing it again, which takes half a second even for the
smallest network, and turning it on would change the caller's JAX settings too.
"""

import hashlib
import os
import pickle
import platform
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from platformdirs import user_cache_path

from rasp_anchor.atomic import write_atomically
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.release import source_fingerprint

_LARGEST = 500 * 2**20  # bytes; past that, the programs that were used longest ago go
_SUFFIX = ".xla"
_LIBRARIES = ("jax", "jaxlib", "dm-haiku", "optax", "numpy")
_JAX_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_default_device")
_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")


class KeptJit:
    """`jax.jit(function)`. `name` must say all that decides the function, apart from the package's code."""

    def __init__(self, function: Callable[..., Any], name: str, options: Mapping[str, Any]) -> None:
        self._jitted = jax.jit(function, compiler_options=dict(options))
        self._name = f"{name} {options}"
        self._programs: dict[str, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        if any(getattr(jax.config, name) for name in _DEBUGGING):  # these work through `jit` alone
            return self._jitted(*arguments)
        arrays, structure = jax.tree.flatten(arguments)
        shapes = [(np.shape(array), np.result_type(array).name) for array in arrays]
        settings = [getattr(jax.config, name) for name in _JAX_SETTINGS]
        signature = f"{structure} {shapes} {settings}"
        if signature not in self._programs:
            self._programs[signature] = self._program(signature, arguments)
        return self._programs[signature](*arguments)

    def _program(self, signature: str, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        folder = cache_folder()
        if folder is None:
            return self._jitted
        key = hashlib.sha256(f"{self._name} {signature} {_machine()}".encode()).hexdigest()[:32]
        file = folder / (key + _SUFFIX)
        program = _load(file)
        if program is None:
            program = self._jitted.lower(*arguments).compile()
            _keep(program, file)
        return program


def cache_folder() -> Path | None:
    """None if the user has turned the cache off."""
    chosen = os.environ.get("RASP_ANCHOR_CACHE")
    if chosen == "off":
        return None
    return Path(chosen) if chosen else user_cache_path("rasp_anchor", appauthor=False)


@cache
def _machine() -> str:
    """All else that a compiled program depends on. Machines that share a home folder may differ in it."""
    device = jax.devices()[0]
    facts = [source_fingerprint("training", "model"), *map(version, _LIBRARIES), platform.python_version()]
    facts += [device.device_kind, device.client.platform_version, os.environ.get("XLA_FLAGS", "")]
    return repr([*facts, _processor()])


def _processor() -> str:
    """The instructions that the CPU has, or where the system does not list them, the machine's name."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(("flags", "Features")):
                return line
    return f"{platform.node()} {platform.machine()} {platform.processor()}"


def _load(file: Path) -> Callable[..., Any] | None:
    """None if the file is missing or damaged. The program is then compiled, and the file replaced."""
    try:
        content = zlib.decompress(file.read_bytes())  # which checks a checksum
        payload, inputs, outputs = pickle.loads(content)
        program: Callable[..., Any] = serialize_executable.deserialize_and_load(
            payload, inputs, outputs, execution_devices=jax.devices()[:1]
        )
    except (OSError, zlib.error, jax.errors.JaxRuntimeError):
        return None
    with suppress(OSError):
        file.touch()
    return program


def _keep(program: Any, file: Path) -> None:
    """A full or read-only disk, or a backend that cannot write its programs out, only costs the next run."""
    with suppress(OSError, RaspAnchorError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, zlib.compress(pickle.dumps(serialize_executable.serialize(program)), 1))
        newest_first = sorted(file.parent.glob(f"*{_SUFFIX}"), key=lambda kept: -kept.stat().st_mtime)
        total = 0
        for kept in newest_first:
            total += kept.stat().st_size
            if total > _LARGEST:
                kept.unlink()
