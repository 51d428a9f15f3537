"""What was released keeps working: its files open, its names and flags stay, and its results are the same."""

import json
import math
from pathlib import Path

import pytest
from released.probes import PROBES, as_json, copy_of_fixtures

EXPECTED = Path(__file__).parent / "expected"
ROUNDING = 1e-3  # a short run or a forward pass, on another processor
SAMPLING = 0.05  # for figures under "agreements", which are estimates from sampled patches and probes


def differences(released, now, path=""):
    """All in which `now` departs from `released`, other than by having more keys."""
    if isinstance(released, dict) and isinstance(now, dict):
        for key, value in released.items():
            if key in now:
                yield from differences(value, now[key], f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        for place, pair in enumerate(zip(released, now, strict=True)):
            yield from differences(*pair, f"{path}/{place}")
    elif path.startswith("/compile ") and path.endswith("/parameters"):
        # A compact model may get smaller. A readable one may also spend parameters on being sturdy.
        if not 0 < now <= (math.inf if " readable/" in path else released):
            yield f"{path} was {released!r} and is now {now!r}"
    elif not agree(released, now, SAMPLING if "/agreements/" in path else ROUNDING):
        yield f"{path} was {released!r} and is now {now!r}"


def agree(released, now, tolerance):
    if type(released) is float and type(now) in (int, float):
        return abs(released - now) <= tolerance
    return type(released) is type(now) and released == now


@pytest.mark.filterwarnings("ignore:.*so it is trained again")  # a run that records no digest of its program
@pytest.mark.parametrize("name", PROBES)
def test_the_release_s_answer_still_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(copy_of_fixtures(PROBES[name], tmp_path))
    released = json.loads((EXPECTED / f"{name}.json").read_text())
    assert not list(differences(released, as_json(PROBES[name]())))


def test_additions_pass_and_removals_and_changes_do_not():
    released = {"a": {"b": 1, "agreements": {"c": 0.9}}, "d": [0.5]}
    assert not list(differences(released, {"a": {"b": 1, "agreements": {"c": 0.93}, "new": 2}, "d": [0.5]}))
    assert list(differences(released, {"a": {"b": True, "agreements": {}}, "d": [0.53]})) == [
        "/a/b was 1 and is now True",
        "/a/agreements/c is gone",
        "/d/0 was 0.5 and is now 0.53",
    ]
