import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interop.models import inputs_for, random_model

import rasp_anchor as ra
from rasp_anchor.model import sites
from rasp_anchor.model.generation import _Reader

MODELS = [
    random_model(),
    random_model(norm_first=False, rotary_base=20.0),
    random_model(norm="rms", mlp="gated"),
]


@given(st.sampled_from(MODELS), st.lists(st.integers(1, 6), unique=True).map(sorted))
def test_running_in_pieces_equals_running_whole(model, cuts):
    ids, reader = model.encode_batch(inputs_for(model, 3)), _Reader(model.network, None)
    pieces = np.stack([reader.read(piece) for piece in np.split(ids, cuts, axis=1)], axis=1)
    whole = model.network.unembed(model.network.forward(ids))
    np.testing.assert_allclose(pieces, whole[:, np.array([*cuts, 7]) - 1], atol=1e-4)


def test_a_hook_may_edit_in_place_or_replace():
    model = MODELS[0]
    ids, weights = model.encode_batch(inputs_for(model, 3)), model.weights
    silenced = model.with_weights(weights | {"blocks.0.attn.W_O": 0 * weights["blocks.0.attn.W_O"]})
    for hook in (lambda z: z.fill(0), np.zeros_like):
        hooked = model.network.forward(ids, hooks={sites.head(0): hook})
        np.testing.assert_array_equal(hooked, silenced.network.forward(ids))


@pytest.mark.parametrize("length", [5, 70])
@pytest.mark.parametrize("width", [3, 70])
def test_short_and_long_rows_follow_the_definition(length, width):
    rng = np.random.default_rng(0)
    shapes = {"W_O": (2, width, width)} | {f"W_{letter}": (2, width, width) for letter in "QKV"}
    shapes |= {"b_O": (width,)} | {f"b_{letter}": (2, width) for letter in "QKV"}
    attn = {name: rng.normal(size=shape) / width**0.5 for name, shape in shapes.items()}
    weights = {"W_E": rng.normal(size=(4, width)), "W_U": np.eye(width, 4)}
    weights |= {f"blocks.0.attn.{name}": array for name, array in attn.items()}
    model = ra.from_weights(weights, vocab=range(4), causal=False, max_len=length)
    ids = rng.integers(4, size=(2, length))

    x = weights["W_E"][ids]
    expected = x + attn["b_O"]
    for head in range(2):
        q, k, v = (x @ attn[f"W_{letter}"][head] + attn[f"b_{letter}"][head] for letter in "QKV")
        shares = np.exp(q @ k.swapaxes(1, 2) / width**0.5)
        expected += shares / shares.sum(axis=2, keepdims=True) @ v @ attn["W_O"][head]
    np.testing.assert_allclose(model.network.forward(ids), expected, atol=1e-4)
