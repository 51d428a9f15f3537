"""The API reference lists every public name, and the example in each one's docstring is true."""

import doctest
import importlib
import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest
from tracr.rasp import rasp

import rasp_anchor as ra

ROOT = Path(__file__).parent.parent
# What docs/api/README.md says that the examples take for granted.
IMPORTED = {"math": math, "np": np, "ra": ra, "rasp": rasp}
# These train, run an analysis or import a heavy library, so only .ci/run runs their examples.
SLOW = {
    "Comparison",
    "Counterexamples",
    "Decompilation",
    "FoundCircuit",
    "FunctionVectors",
    "Run",
    "Signature",
    "ra.compare",
    "ra.compiling",
    "ra.compiling.compile_rasp_to_model",
    "ra.counterexamples",
    "ra.decompile",
    "ra.find_circuit",
    "ra.from_torch",
    "ra.from_tracr",
    "ra.from_transformer_lens",
    "ra.function_vectors",
    "ra.load_pretrained",
    "ra.signature",
    "ra.train",
}

_ROW = re.compile(r"^\| \[`([\w.]+)`\]\(\.\./\.\./([\w/]+)\.py\) \| .*?(?:Members: (.*))? ?\|$", re.MULTILINE)


def listed():
    """Each row of the API pages: its name, what the linked file defines under that name, and its members."""
    for page in sorted(ROOT.glob("docs/api/*.md")):
        for name, path, members in _ROW.findall(page.read_text(encoding="utf-8")):
            module = importlib.import_module(
                "rasp_anchor." + path.removeprefix("rasp_anchor/").replace("/", ".")
            )
            last = name.rpartition(".")[2]
            is_module = not hasattr(module, last) and path.endswith(f"/{last}")
            yield name, module if is_module else getattr(module, last), re.findall(r"\w+", members)


ROWS = list(listed())


def examples_of(name, subject):
    return doctest.DocTestParser().get_doctest(subject.__doc__ or "", dict(IMPORTED), name, None, None)


def test_the_reference_lists_every_public_name():
    public = {f"ra.{name}": getattr(ra, name) for name in ra.__all__}
    for module in "approx", "sites":
        names = getattr(ra, module).__all__
        public |= {f"ra.{module}.{name}": getattr(getattr(ra, module), name) for name in names}
    public["ra.compiling.compile_rasp_to_model"] = ra.compiling.compile_rasp_to_model
    assert {name: subject for name, subject, _ in ROWS if name.startswith("ra.")} == public


def test_the_reference_lists_every_record_that_a_public_function_returns():
    subjects = [subject for _, subject, _ in ROWS]
    returned = [f.__annotations__["return"] for f in subjects if inspect.isfunction(f)]
    records = {
        kind for kind in returned if inspect.isclass(kind) and kind.__module__.startswith("rasp_anchor")
    }
    assert ra.Model in records and records <= set(subjects)
    assert not [kind for kind in records if not examples_of(kind.__name__, kind).examples]


def test_every_public_name_has_an_example_and_every_member_a_docstring():
    assert not [name for name, subject, _ in ROWS if "." in name and not examples_of(name, subject).examples]
    assert not [
        f"{name}.{member}"
        for name, subject, members in ROWS
        for member in members
        if not inspect.getdoc(getattr(subject, member))
    ]


@pytest.mark.parametrize(
    ("name", "subject"),
    [
        pytest.param(name, subject, id=name, marks=[pytest.mark.integration] if name in SLOW else [])
        for name, subject, _ in ROWS
        if examples_of(name, subject).examples
    ],
)
def test_example(name, subject, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(examples_of(name, subject), out=report.append).failed, "".join(report)
