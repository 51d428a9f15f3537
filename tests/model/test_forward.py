import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from interop.models import inputs_for, random_model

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
