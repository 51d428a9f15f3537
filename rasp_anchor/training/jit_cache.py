"""Turning on JAX's cache of compiled programs, so that a later command does not compile its steps again."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from platformdirs import user_cache_path

_LARGEST = 500 * 2**20  # bytes; past that, the programs that were used longest ago go
_QUICKEST = 0.05  # seconds that a program must take to compile. JAX's default of 1 would miss small steps


@cache
def keep_compiled_steps() -> None:
    """The setting holds for the whole process, so a cache that the caller has chosen is left as it is."""
    config: Any = jax.config  # its options have no types
    chosen = os.environ.get("RASP_ANCHOR_CACHE")
    if chosen == "off" or config.jax_compilation_cache_dir:
        return
    folder = Path(chosen) if chosen else user_cache_path("rasp_anchor", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # its files are programs that will be run
    except OSError:  # which only costs the next run some time
        return
    config.update("jax_compilation_cache_dir", str(folder))
    config.update("jax_compilation_cache_max_size", _LARGEST)
    config.update("jax_persistent_cache_min_compile_time_secs", _QUICKEST)
    compilation_cache.reset_cache()  # JAX decides at its first compilation whether it has a cache
