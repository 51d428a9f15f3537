"""The benchmark's programs are right in both layouts, and its own measuring works."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from benchmarks.workloads import WORKLOADS

import rasp_anchor as ra

LARGE = ("s5_", "sort_32")  # only the compact layout of these is quick


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        (name, layout)
        for name in WORKLOADS
        for layout in ("readable", "compact")
        if layout == "compact" or not name.startswith(LARGE)
    ],
)
def test_workload_is_right(name, layout):
    workload = WORKLOADS[name]
    expr = workload.build()
    inputs = workload.sample(np.random.default_rng(0), 20).tolist()
    result = ra.verify(workload.compile(expr, layout), expr, inputs)
    assert result.holds, result
    assert not result.refusals


@pytest.mark.integration
def test_the_benchmark_runs_and_reports_a_time_limit(tmp_path):
    script = Path(__file__).with_name("run.py")
    arguments = ["--parts", "tracr", "--only", "hist_16", "s5_prefix_8", "--limit", "15"]
    done = subprocess.run([sys.executable, script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "out/bench.json").read_text())["workloads"]
    assert results["hist_16"]["tracr"]["right"] == results["hist_16"]["compact"]["right"] == 1
    assert results["s5_prefix_8"]["tracr"] == {"failure": "over 15 s"}
    assert 0 < results["hist_16"]["tracr"]["haiku_init"] < results["hist_16"]["tracr"]["compile"]
    assert results["hist_16"]["readable"]["noise_heads"] > 2 * results["hist_16"]["tracr"]["noise_heads"] > 0
    assert "Compiles faster, readable" in done.stdout
