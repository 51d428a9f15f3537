"""Store what a release does, for test_released.py to hold every later version to.

    python tests/released/make_fixtures.py PATH/TO/THE/RELEASE/bin/python

The argument is an interpreter in which the release is installed. The present fixtures are those of commit
1d60209. Do not make them again to get a test to pass: that would hide the break that they are there to show.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

HERE = Path(__file__).resolve().parent
INSIDE = "--inside-the-release"


def store_models(probes):
    import rasp_anchor as ra

    Path("models").mkdir()
    small = ra.load_program("identity", keys=(4, 9), length=5)
    readable = small.compile(layout="readable")
    models = {
        "readable": readable,
        "compact": small.compile(layout="compact"),
        "edited": readable.with_weights(readable.weights | {"W_U": readable.weights["W_U"][:, ::-1]}),
        "numerical": ra.compile(probes.share_of_ones(), vocab=[0, 1], max_len=5, causal=True),
        "position-ids": ra.load_program("coupled-copy", max_size=3).compile(),
        "trained": ra.train(ra.load_program("identity"), "standard").model,
        "trained-rival": ra.train(ra.load_program("identity"), "small-embedding").model,
    }
    for name, model in models.items():
        model.save(f"models/{name}.safetensors")


def store_runs(probes):
    """A finished run, the same run stopped part of the way through, a sweep and a comparison."""

    @contextmanager
    def stop_at_step_50(label, total):
        def show(step, note):
            if step >= 50:
                raise KeyboardInterrupt

        yield show

    probes.command(*probes.TRAIN, "--out", "finished")
    with patch("rasp_anchor.training.trainer.progress_bar", stop_at_step_50):
        probes.command(*probes.TRAIN, "--out", "stopped")
    assert [path.name for path in Path("stopped").iterdir()] == ["state"]
    Path("sweep.toml").write_text(probes.SWEEP)
    probes.command("sweep", "sweep.toml", "--workers", 1, "--out", "sweep")
    Path("sweep/plots.png").write_bytes(b"")  # only its name matters
    probes.command(*probes.COMPARE, "--out", "comparison")
    Path("comparison/report.html").write_text("")


def inside():
    import os

    import probes

    fixtures = HERE / "fixtures"
    shutil.rmtree(fixtures, ignore_errors=True)
    fixtures.mkdir()
    os.chdir(fixtures)
    store_models(probes)
    store_runs(probes)
    (fixtures / "expected").mkdir()
    for name, probe in probes.PROBES.items():
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(shutil.copytree(fixtures, Path(scratch, "fixtures")))
            found = probes.as_json(probe())
            os.chdir(fixtures)
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in found.items()]
        (fixtures / "expected" / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1] == INSIDE:
        inside()
    else:
        sys.exit(subprocess.run([sys.argv[1], __file__, INSIDE]).returncode)
