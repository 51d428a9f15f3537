"""Store what a release does, for test_released.py to hold every later version to.

    PATH/TO/THE/RELEASE/bin/python tests/released/make_fixtures.py PATH/TO/ITS/CHECKOUT

Run it once for each release, with an interpreter in which that release is installed. It adds the release's
files under fixtures/COMMIT, beside those of earlier releases, and replaces expected/ with its answers. Do not
run it again to get a test to pass: that would hide the break that the test is there to show.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import probes
from tracr.rasp import rasp

import rasp_anchor as ra

HERE = Path(__file__).resolve().parent
_CODE = re.compile(r"```.*?```|`[^`\n]+`", re.DOTALL)
_API_ROW = re.compile(r"\[`[\w.]*?(\w+)`\]\(\.\./\.\./(\S+\.py)\)")
# Pages that every probe may rely on. Earlier releases have only the first.
_REFERENCE = ("reference.md", "formats.md", "recipes.md", "data.md", "judge.md", "api/*.md")


def store_models():
    Path("models").mkdir()
    above = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.GT)
    below = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.LT)
    models = {
        "picks": ra.compile(ra.least(above, rasp.tokens), vocab=range(8), max_len=5, causal=True),
        "digits": ra.compile(rasp.SelectorWidth(below), vocab=range(200), max_len=5, layout="compact"),
        "steered": ra.train(ra.load_program("identity", keys=(4, 19)), follow="identity").model,
    }
    assert len(models["digits"].circuit.heads) > 1  # one for each digit
    for name, model in models.items():
        model.save(f"models/{name}.safetensors")


def store_folders():
    probes.command(*probes.COMPARE_TRAINED, "--out", "comparison")
    np.savetxt("inputs.txt", np.random.default_rng(0).integers(8, size=(300, 5)), fmt="%d")
    probes.command(*probes.DECOMPILE, "--out", "decompiled")
    digits = ra.compile(rasp.Map(lambda digit: 2 * int(digit), rasp.tokens), "01234", max_len=3, causal=True)
    ra.export(digits, "export", to="huggingface")
    # Only the names of pages and pictures matter, and they would be most of the bytes.
    for pattern in ("*/report.html", "*/figures/*"):
        for path in Path().glob(pattern):
            path.write_bytes(b"")


def documented_words(checkout, pages):
    """Every name that stands in code on these pages of the release's docs, or in its reference."""
    words = set()
    docs = checkout / "docs"
    reference = [page for pattern in _REFERENCE for page in docs.glob(pattern)]
    for page in [*reference, *(docs / name for name in pages)]:
        text = page.read_text()
        code = _CODE.findall(text) if page.suffix == ".md" else [text]
        words.update(re.findall(r"\w+", " ".join(code)))
        for name, source in _API_ROW.findall(text):
            words.update(described_in_docstring(checkout / source, name))
    return words


def described_in_docstring(source, name):
    """The arguments and attributes that the API reference shows for one function or class."""
    for node in ast.parse(source.read_text()).body:
        if getattr(node, "name", None) == name:
            return re.findall(r"^    (\w+):", ast.get_docstring(node), re.MULTILINE)
    return []


def only_documented(found, words):
    """Without the paths of names, such as `.runs[].verdict`, that the docs do not show."""
    if not isinstance(found, dict):
        return found
    kept = {}
    for key, value in found.items():
        if not key.startswith(".") or set(re.findall(r"\w+", key.partition("(")[0])) <= words:
            kept[key] = only_documented(value, words)
    return kept


def main(checkout):
    head = ["git", "-C", checkout, "rev-parse", "--short=7", "HEAD"]
    own = HERE / "fixtures" / subprocess.check_output(head, text=True).strip()
    own.mkdir()
    os.chdir(own)
    store_models()
    store_folders()
    shutil.rmtree(HERE / "expected")
    (HERE / "expected").mkdir()
    for name, probe in probes.PROBES.items():
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(probes.copy_of_fixtures(probe, Path(scratch)))
            found = only_documented(probes.as_json(probe()), documented_words(checkout, probe.pages))
            os.chdir(HERE)
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in found.items()]
        (HERE / "expected" / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
