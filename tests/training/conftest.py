import pytest

import rasp_anchor as ra


@pytest.fixture(scope="session")
def identity():
    return ra.load_program("identity")


@pytest.fixture(scope="session")
def tiny(tiny_settings):
    return ra.Recipe(**tiny_settings)


@pytest.fixture(scope="session")
def tiny_settings():
    """Nearly every test trains this one shape, so that they share a JIT."""
    return {"layers": 1, "width": 8, "mlp_width": 0, "norm": "none", "batch": 16, "steps": 130, "warmup": 10}
