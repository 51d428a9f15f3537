"""The Haiku networks against the NumPy forward pass, and the pieces of the training step."""

from functools import partial
from typing import get_args

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interop.models import IMPORTED, random_model

import rasp_anchor as ra
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.model import sites
from rasp_anchor.model.forward import Network
from rasp_anchor.tasks.encoding import model_inputs
from rasp_anchor.tasks.examples import PAD, Examples
from rasp_anchor.training.bundles import REST, Bundles
from rasp_anchor.training.data import TrainingData
from rasp_anchor.training.feed import CHUNK, Feed, pack
from rasp_anchor.training.initial import initial_weights, learning_rates
from rasp_anchor.training.loop import COMPILER_OPTIONS, loop_for
from rasp_anchor.training.networks import gradients
from rasp_anchor.training.networks.functional import as_haiku
from rasp_anchor.training.trainer import Training

LENGTHS = np.array([7, 3, 5, 1])


def examples(tokens, labels, positions=None):
    return Examples(Vocabulary(range(5)), (0, 1, 2), np.array(tokens), np.array(labels), positions)


def ragged(scored, tables=()):
    rng = np.random.default_rng(0)
    present = np.arange(7) < LENGTHS[:, None]
    targets = {
        "last": np.where(np.arange(7) == LENGTHS[:, None] - 1, 0, PAD),
        "all": np.where(present, 0, PAD),
        "some": np.where(present & (np.arange(7) >= LENGTHS[:, None] - 2), 0, PAD),
    }[scored]
    positions = np.stack([rng.integers(size, size=(4, 7)) for size in tables], axis=1) if tables else None
    return examples(np.where(present, rng.integers(5, size=(4, 7)), PAD), targets, positions)


def problem(data, **options):
    return TrainingData(
        name="test", vocabulary=Vocabulary(range(5)), outputs=(0, 1, 2), max_len=7, source=data, **options
    )


def loop_and_weights(training):
    loop, rng = loop_for(training.recipe, training.architecture, 5, 3), np.random.default_rng(1)
    return loop, {name: rng.normal(0, 0.4, shape).astype("f") for name, shape in loop.shapes.items()}


@pytest.mark.parametrize(
    ("settings", "scored", "options"),
    [
        ({}, "last", {}),
        ({"heads": 2, "biases": True, "activation": "gelu", "bos": False}, "all", {"causal": False}),
        ({"norm": "rms", "norm_first": True, "activation": "geglu"}, "some", {"position_ids": (4, 6)}),
        (
            {"rotary": True, "learned_positions": False, "heads": 3, "head_width": 4, "mlp_width": 0},
            "some",
            {},
        ),
    ],
)
def test_haiku_on_a_padded_batch_agrees_with_numpy_on_each_input(settings, scored, options):
    batch = ragged(scored, options.get("position_ids"))
    training = Training(problem(batch, **options), ra.Recipe(width=8, **settings))
    loop, weights = loop_and_weights(training)
    inputs, bos = pack(batch, training.recipe.bos), training.recipe.bos
    logits, network = loop.predict(weights, inputs), Network(weights, training.architecture)
    for row, end in enumerate(LENGTHS + bos):
        positions = None if batch.positions is None else inputs.positions[[row], :, :end]
        expected = network.unembed(network.forward(inputs.ids[[row], :end], positions))[0, int(bos) :]
        wanted = batch.scored[row, : LENGTHS[row]]
        np.testing.assert_allclose(logits[row, inputs.targets[row] != PAD], expected[wanted], atol=2e-5)


def drawn_for(model):
    rng = np.random.default_rng(0)
    tables = model.architecture.position_ids
    positions = np.stack([rng.integers(size, size=(3, 5)) for size in tables], axis=1) if tables else None
    tokens = rng.integers(len(model.vocab), size=(3, 5))
    return model_inputs(model, Examples(model.vocabulary, (), tokens, np.full_like(tokens, PAD), positions))


MODELS = {
    "post-norm": lambda: random_model(norm_first=False, position_ids=(4, 6), activation="gelu"),
    "gated, rotary": lambda: random_model(
        norm="rms", mlp="gated", activation="silu", learned=False, rotary_base=100.0, bos=False, causal=False
    ),
    "compiled": lambda: ra.load_program("identity", keys=(4, 9), length=5).compile(),
    **{kind: partial(random_model, **settings) for kind, settings in IMPORTED.items()},
}


@pytest.mark.parametrize("kind", MODELS)
def test_haiku_and_numpy_agree_at_every_site(kind):
    model = MODELS[kind]()
    kinds = [kind for kind in get_args(sites.Kind) if kind != "resid_pre"]
    every = [sites.Site(kind, layer) for layer in range(model.network.blocks) for kind in kinds]
    every = [site for site in [sites.resid_pre(0), *every] if model.network.has(site)]
    ids, positions = drawn_for(model)
    forward, params = as_haiku(model)

    def recorder(seen):
        return {site: lambda array, site=site: seen.update({site.name: array + 0}) for site in every}

    def in_haiku():
        seen = {}
        return forward(params, ids, positions, recorder(seen)), seen

    expected = {}
    expected_logits = model.network.unembed(model.network.forward(ids, positions, recorder(expected)))
    logits, seen = jax.jit(in_haiku)()
    assert len(seen) == len(expected) == len(every) > 10
    for name, array in expected.items():
        masked = np.isinf(array)
        assert (np.asarray(seen[name])[masked] < -1e29).all()
        np.testing.assert_allclose(np.asarray(seen[name])[~masked], array[~masked], 1e-4, 1e-4, err_msg=name)
    np.testing.assert_allclose(logits, expected_logits, atol=1e-4)


def test_the_gradient_through_an_intervention_is_the_slope_that_numpy_measures():
    model = random_model(activation="gelu_tanh")
    ids, _ = drawn_for(model)
    forward, params = as_haiku(model)
    direction = np.random.default_rng(1).normal(size=4).astype("f")

    def in_haiku(strength):
        return forward(params, ids, hooks={sites.head(0, 1): lambda z: z + strength * direction})[
            :, -1, 0
        ].sum()

    def in_numpy(strength):
        def steer(z):
            z[:, 1] += strength * direction

        return model.network.unembed(model.network.forward(ids, hooks={sites.head(0): steer}))[:, -1, 0].sum()

    slope = (in_numpy(0.31) - in_numpy(0.29)) / 0.02
    assert abs(slope) > 0.05 and jax.jit(jax.grad(in_haiku))(0.3) == pytest.approx(slope, rel=0.01)
    with pytest.raises(ra.RaspAnchorError, match="no site L5H0"):
        forward(params, ids, hooks={sites.head(5, 0): print})


def test_xla_knows_the_options_that_make_a_gpu_deterministic():
    assert jax.jit(lambda x: x + 1, compiler_options=COMPILER_OPTIONS["gpu"])(1) == 2
    with pytest.raises(Exception, match="xla_gpu_no_such_option"):
        jax.jit(lambda x: x + 2, compiler_options={"xla_gpu_no_such_option": True})(1)


@pytest.mark.parametrize("network", ["mlp", "lstm"])
def test_a_baseline_reads_every_token_and_no_padding(network):
    batch = ragged("last")
    loop, weights = loop_and_weights(Training(problem(batch), ra.Recipe(network=network, layers=1, width=8)))

    def logits(tokens):
        return loop.predict(weights, pack(examples(tokens, batch.labels[:, : tokens.shape[1]]), True))

    other = batch.tokens.copy()
    other[:, 0] = (other[:, 0] + 1) % 5
    assert (np.abs(logits(other) - logits(batch.tokens)).max(axis=(1, 2)) > 1e-5).all()
    shorter = batch.tokens[:, :5]
    np.testing.assert_allclose(logits(shorter)[1:], logits(batch.tokens)[1:], atol=1e-5)


def test_closed_form_gradients_equal_automatic_ones():
    def rms(x):
        return x / jax.numpy.sqrt((x * x).mean(axis=-1, keepdims=True) + 0.1)

    pairs = [
        (gradients.softmax, jax.nn.softmax),
        (lambda x: gradients.standardise(x, False, 0.1), rms),
        (lambda x: gradients.standardise(x, True, 0.1), lambda x: rms(x - x.mean(axis=-1, keepdims=True))),
    ]
    x, direction = np.random.default_rng(0).normal(size=(2, 3, 5)).astype("f")
    both = jax.jit(lambda x: [[jax.vjp(f, x)[1](direction)[0] for f in pair] for pair in pairs])(x)
    for ours, automatic in both:
        np.testing.assert_allclose(ours, automatic, atol=1e-5)


SHAPES = {
    "W_E": (5, 16),
    "W_pos": (7, 16),
    "W_U": (16, 300),
    "blocks.0.attn.W_Q": (2, 16, 8),
    "blocks.0.attn.W_O": (2, 8, 16),
    "blocks.0.mlp.W_in": (16, 40),
    "blocks.0.mlp.b_in": (40,),
    "blocks.0.ln1.w": (16,),
}


@pytest.mark.parametrize(("muon", "stacks"), [(False, []), (True, [(2, 16, 16), (1, 16, 40)])])
def test_bundles_lose_nothing_and_give_muon_the_block_matrices(muon, stacks):
    weights, bundles = initial_weights(SHAPES, ra.Recipe(), 0), Bundles(SHAPES, muon)
    gathered = bundles.gather(weights)
    assert [array.shape for name, array in gathered.items() if name != REST] == stacks
    np.testing.assert_equal(bundles.scatter(gathered), weights)


def test_initial_scales():
    def drawn(**settings):
        return initial_weights(SHAPES, ra.Recipe(width=16, **settings), 0)

    assert 0.24 < np.abs(drawn()["blocks.0.attn.W_O"]).max() <= 0.25
    assert drawn(weight_scale=0.02)["W_U"].std() == pytest.approx(0.02, rel=0.05)
    assert drawn(gamma=1)["W_U"].std() == pytest.approx(1 / 16, rel=0.05)
    assert (drawn()["blocks.0.ln1.w"] == 1).all() and not drawn()["blocks.0.mlp.b_in"].any()
    weights = drawn(orthogonal_embeddings=True, embedding_scale=0.5)
    rows = np.concatenate([weights["W_E"], weights["W_pos"]])
    np.testing.assert_allclose(rows @ rows.T, 0.25 * 16 * np.eye(12), atol=1e-5)


def test_the_rate_climbs_holds_and_falls():
    recipe = ra.Recipe(steps=100, warmup=10, cooldown=0.5, rate=1, final_rate=0.2)
    np.testing.assert_allclose(learning_rates(recipe, np.array([0, 9, 50, 75, 100.0])), [0.1, 1, 1, 0.6, 0.2])


@given(size=st.integers(1, 5), batch=st.integers(1, 7), seed=st.integers(0, 9))
def test_a_fixed_set_is_gone_through_in_whole_epochs(size, batch, seed):
    fixed = examples(np.arange(size)[:, None], np.zeros((size, 1), int))
    feed = Feed(problem(fixed), ra.Recipe(batch=batch, bos=False), seed)
    seen = np.concatenate([feed.chunk(number).ids.ravel() for number in range(2)])
    assert len(seen) == 2 * CHUNK * batch
    assert (np.sort(seen[: len(seen) // size * size].reshape(-1, size)) == np.arange(size)).all()


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (examples([[5]], [[0]]), "a token is not one of 0..4"),
        (examples([[0]], [[3]]), "a label is not one of 0..2"),
        (examples(np.zeros((1, 8), int), np.array([0])), "tokens has shape"),
        (examples([[0]], [0]), "labels has shape"),
        (examples([[0]], [[0]], np.array([[[0]]])), "positions do not fit"),
    ],
)
def test_a_wrong_batch_is_refused(batch, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        Feed(problem(batch), ra.Recipe(), 0).chunk(0)
