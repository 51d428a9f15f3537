"""A second command loads the steps that the first compiled, on whichever device it runs."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration

SCRIPT = """
import sys, jax, rasp_anchor as ra
jax.numpy.ones(3).sum()  # the caller has used JAX already
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
with jax.default_device(jax.devices()[int(sys.argv[1])]):
    run = ra.train(ra.load_program("identity"), ra.Recipe(layers=1, width=8, steps=20, warmup=5))
print(any(hits), run.model.weights["W_E"].sum())
"""


def train(folder, cache, device=0):
    """Whether a kept step was used, and a digest of the weights."""
    settings = {"RASP_ANCHOR_CACHE": str(cache), "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    command = [sys.executable, "-c", SCRIPT, str(device)]
    done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    was_kept, weights = done.stdout.split()
    return was_kept == "True", weights


def test_a_second_command_uses_the_kept_steps_and_trains_the_same_weights(tmp_path):
    was_kept, weights = train(tmp_path, tmp_path / "cache", device=1)
    assert not was_kept
    assert train(tmp_path, tmp_path / "cache", device=1) == (True, weights)


@pytest.mark.parametrize("cache", ["off", "taken/cache"])
def test_it_can_be_turned_off_and_needs_no_disk(tmp_path, cache):
    (tmp_path / "taken").write_text("a file is in the way")
    train(tmp_path, cache)
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
