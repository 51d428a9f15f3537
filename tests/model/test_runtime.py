"""The fast runtime against the plain forward pass, on weights that no compiler wrote."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rasp_anchor as ra
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.circuit import Circuit, Guard, Probe
from rasp_anchor.model.readout import NumberReadout
from rasp_anchor.model.sparse import attention, lookup, runtime

TOKENS, LENGTH, WIDTH = 5, 6, 14


def sparse_model(seed, *, guards=(), sharp=True, tables=()):
    """Random sparse weights: whole numbers with hard attention, or fractions with soft attention."""
    rng = np.random.default_rng(seed)
    density = rng.choice([0.08, 0.2, 0.5])

    def drawn(*shape, gain=1):
        numbers = rng.integers(-2, 3, shape) if sharp else rng.normal(size=shape) / 2
        return (gain * numbers * (rng.random(shape) < density)).astype(np.float32)

    weights = {"W_E": drawn(TOKENS + 1, WIDTH), "W_U": drawn(WIDTH, 1) + drawn(WIDTH, 1), "b_U": drawn(1)}
    weights["W_E"][:, -3:] = 0
    for name, rows in zip(("W_pos", "W_pos2"), tables or (LENGTH,), strict=False):
        weights[name] = drawn(rows + 1, WIDTH)
    for block in range(2):
        heads, qk, v, hidden = rng.integers(1, 3), 4, rng.integers(1, 9), rng.integers(1, 12)
        # Only the first block's scores are exact, so only there are hard ties the same in any order of sums.
        gain = 256 if sharp and not block else 1 / 16
        parts = {
            "attn": {
                "W_Q": drawn(heads, WIDTH, qk, gain=gain),
                "b_Q": drawn(heads, qk, gain=gain),
                "W_K": drawn(heads, WIDTH, qk),
                "W_V": drawn(heads, WIDTH, v),
                "b_V": drawn(heads, v),
                "W_O": drawn(heads, v, WIDTH),
                "b_O": drawn(WIDTH),
            },
            "mlp": {"W_in": drawn(WIDTH, hidden), "b_in": drawn(hidden), "W_out": drawn(hidden, WIDTH)},
        }
        for sublayer, arrays in parts.items():
            if (block, sublayer) == (0, "attn") or rng.random() < 0.8:
                weights |= {f"blocks.{block}.{sublayer}.{name}": array for name, array in arrays.items()}
    architecture = Architecture(max_len=LENGTH, causal=bool(rng.integers(2)), position_ids=tables)
    circuit = Circuit("readable", (), (), tuple(guards), ())
    return ra.Model(weights, architecture, Vocabulary(range(TOKENS)), NumberReadout(()), circuit)


def draw_inputs(seed, count, length=LENGTH):
    return np.random.default_rng(seed).integers(TOKENS, size=(count, length)).tolist()


def assert_same_as_plain(model, inputs, positions=None):
    rows = model.encode_positions(positions, len(inputs[0]))
    plain = model.network.unembed(model.network.forward(model.encode_batch(inputs), rows))[:, 1:, 0]
    outputs = model.run_batch(inputs, positions=positions)
    np.testing.assert_allclose(outputs, plain, atol=2e-4 * max(1, np.abs(plain).max()))


@settings(max_examples=50)
@given(st.integers(0, 10**6), st.booleans())
def test_any_sparse_weights_give_the_plain_outputs(seed, sharp):
    model = sparse_model(seed, sharp=sharp)
    assert isinstance(model._runtime, runtime.SparseRuntime)
    for count, length in [(1, LENGTH), (3, 1), (40, 3), (90, LENGTH)]:  # the tables grow between calls
        assert_same_as_plain(model, draw_inputs(seed + count, count, length))


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (lookup, "_MOST_CELLS"),
        (lookup, "_FLOATS_AT_ONCE"),
        (attention, "_MOST_SCORES"),
        (attention, "_SCORES_AT_ONCE"),
        (attention, "_NARROW"),
    ],
)
def test_the_paths_for_large_models_give_the_same(module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 0)
    for seed in range(8):
        assert_same_as_plain(sparse_model(seed, sharp=seed % 2), draw_inputs(seed, 15))


def test_assigned_positions():
    positions = np.random.default_rng(0).integers(3, size=(30, 2, LENGTH)).tolist()
    for seed in range(5):
        assert_same_as_plain(sparse_model(seed, tables=(4, 3)), draw_inputs(seed, 30), positions)


def test_a_large_sparse_product():
    rng = np.random.default_rng(0)
    left = (rng.integers(-3, 4, (200, 600)) * (rng.random((200, 600)) < 0.003)).astype(np.float32)
    right = rng.integers(-9, 10, (600, 300)).astype(np.float32)
    np.testing.assert_array_equal(lookup.product(left, right), left @ right)


def test_tables_are_forgotten_beyond_their_budget():
    model = sparse_model(3, sharp=False)
    model._runtime._budget = 20_000
    model.run([1, 2])
    assert model._runtime._plan is not None
    assert_same_as_plain(model, draw_inputs(0, 300))
    assert model._runtime._plan is None


def refused_by_definition(model, guard, tokens):
    stages = model.unchecked_stages(tokens, None)
    readings = [probe.read(stages[sites.residual(guard.stage).name])[1:] for probe in guard.probes]
    if guard.kind == "value":
        return readings[0].any()
    if guard.kind == "pair":
        return any((a, b) in guard.pairs for a in readings[0] for b in readings[1])
    for row in stages["blocks.0.attn.scores"][guard.head, 1:]:
        selected = row[1:] >= row[0]
        held = set(readings[0][selected]) if readings else set()
        if selected.sum() > guard.most and (len(held) != 1 or 0 in held):
            return True
    return False


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([("value", 1), ("pair", 2), ("width", 0), ("width", 1)]))
def test_guards_refuse_the_inputs_that_they_describe(seed, shape):
    kind, count = shape
    probes = (Probe((0, 1, 2), (1.0, -1.0, 1.0)), Probe((3, 4), (1.0, 1.0), 1.0))[:count]
    guard = Guard(kind, "assumed", "broken", 0, probes, pairs=((1, 1), (-2, 0), (0, 3)), most=1 + seed % 2)
    model = sparse_model(seed, guards=[guard])
    inputs = [tokens for length in (1, 2, 3, 5) for tokens in draw_inputs(seed, 6, length)]
    expected = {
        row: "broken" for row, tokens in enumerate(inputs) if refused_by_definition(model, guard, tokens)
    }
    assert model.attempt(inputs)[1] == expected


def test_other_weights_refuse_the_same_inputs_even_after_saving(tmp_path):
    model = sparse_model(1, guards=[Guard("value", "assumed", "broken", 0, (Probe((0,), (1.0,)),))])
    weights = {name: array.copy() for name, array in model.weights.items()}
    weights["W_E"][:, 0], weights["W_pos"][:, 0] = np.arange(TOKENS + 1) == 3, 0
    model = ra.Model(weights, model.architecture, model.vocabulary, model.readout, model.circuit)
    edited = model.with_weights(weights | {"W_E": np.ones_like(weights["W_E"])})
    edited.save(tmp_path / "edited.safetensors")
    for candidate in model, edited, ra.load(tmp_path / "edited.safetensors"):
        assert candidate.attempt([[0, 1], [1, 2], [4]])[1] == {1: "broken"}
    assert_same_as_plain(ra.load(tmp_path / "edited.safetensors"), [[0, 1]])
    assert ra.load(tmp_path / "edited.safetensors").weights.keys() == weights.keys()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_loud(bad):
    model = sparse_model(0)
    broken = model.weights["W_U"].copy()
    broken[-1] = bad
    with pytest.raises(ra.RaspAnchorError, match="not finite"):
        model.with_weights(model.weights | {"W_U": broken}).run([1, 2])


def test_a_used_model_can_be_pickled_and_shared_by_threads():
    model = sparse_model(5)
    batches = [draw_inputs(seed, 20) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(model.run_batch, batches))
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(outputs, [copy.run_batch(batch) for batch in batches], rtol=1e-4, atol=1e-4)
