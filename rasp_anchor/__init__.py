"""Compile RASP programs to exact transformers, and test whether training finds the same algorithm.

These names, and the few in `programs` that docs/api/ lists, are the public API. The rest may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rasp_anchor import compiling
from rasp_anchor.compiler.driver import compile
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language import approx
from rasp_anchor.language.blocks import at_most, broadcast, position_ids, shift
from rasp_anchor.language.limits import Limits
from rasp_anchor.language.picks import first, greatest, last, least
from rasp_anchor.language.summaries import commonest, count, histogram, mean, periodic, where, window
from rasp_anchor.model import sites
from rasp_anchor.model.edges import Edge
from rasp_anchor.model.from_weights import from_weights
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model, load
from rasp_anchor.model.recording import Recording, record
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.samplers import planted
from rasp_anchor.tasks.task import Task

# What writes, compiles and runs a program is imported above. The rest would double the time of that import,
# so each of these names is imported from its module when it is first looked up (PEP 562).
_LATE = {
    "counterexamples": "analysis.breaking.counterexamples",
    "compare": "analysis.causal.comparison",
    "find_circuit": "analysis.circuit.search",
    "decompile": "analysis.decompile.decompilation",
    "function_vectors": "analysis.function_vectors.extraction",
    "signature": "analysis.state_tracking.signatures",
    "prove": "checking.prove",
    "verify": "checking.verify",
    "from_tracr": "compiler.tracr_backend",
    "load_program": "files.catalogue",
    "export": "interop.export",
    "from_torch": "interop.from_torch",
    "load_pretrained": "interop.pretrained",
    "from_transformer_lens": "interop.transformer_lens",
    "from_rasp": "language.text.session",
    "explain": "report.explain",
    "train": "training.train",
}

if TYPE_CHECKING:  # the same names, for type checkers, editors and documentation tools
    from rasp_anchor.analysis.breaking.counterexamples import counterexamples
    from rasp_anchor.analysis.causal.comparison import compare
    from rasp_anchor.analysis.circuit.search import find_circuit
    from rasp_anchor.analysis.decompile.decompilation import decompile
    from rasp_anchor.analysis.function_vectors.extraction import function_vectors
    from rasp_anchor.analysis.state_tracking.signatures import signature
    from rasp_anchor.checking.prove import prove
    from rasp_anchor.checking.verify import verify
    from rasp_anchor.compiler.tracr_backend import from_tracr
    from rasp_anchor.files.catalogue import load_program
    from rasp_anchor.interop.export import export
    from rasp_anchor.interop.from_torch import from_torch
    from rasp_anchor.interop.pretrained import load_pretrained
    from rasp_anchor.interop.transformer_lens import from_transformer_lens
    from rasp_anchor.language.text.session import from_rasp
    from rasp_anchor.report.explain import explain
    from rasp_anchor.training.train import train
else:  # hidden from type checkers, which would take any misspelt name for one of these

    def __getattr__(name):
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_LATE[name]}")
        return getattr(module, name)

    def __dir__():
        return sorted({*globals(), *_LATE})


__all__ = [
    "Edge",
    "Intervention",
    "Limits",
    "Model",
    "Program",
    "PromptTask",
    "RaspAnchorError",
    "Recipe",
    "Recording",
    "Task",
    "approx",
    "at_most",
    "broadcast",
    "commonest",
    "compare",
    "compile",
    "compiling",
    "count",
    "counterexamples",
    "decompile",
    "explain",
    "export",
    "find_circuit",
    "first",
    "from_rasp",
    "from_torch",
    "from_tracr",
    "from_transformer_lens",
    "from_weights",
    "function_vectors",
    "greatest",
    "histogram",
    "last",
    "least",
    "load",
    "load_pretrained",
    "load_program",
    "mean",
    "periodic",
    "planted",
    "position_ids",
    "prove",
    "record",
    "shift",
    "signature",
    "sites",
    "train",
    "verify",
    "where",
    "window",
]
