"""Path patching, and the gradients at each reader."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interop.models import IMPORTED, inputs_for, random_model

import rasp_anchor as ra
from rasp_anchor.model.gradients import ReaderGradients

S = ra.sites
MODELS = [
    random_model(activation="gelu_tanh"),
    random_model(bos=False, norm_first=False, rotary_base=20.0, activation="silu"),
    random_model(causal=False, norm="none", mlp=None, heads=3),
    random_model(norm="rms", mlp="gated", activation="solu"),
    *(random_model(**each) for each in IMPORTED.values()),
]


def pair(model):
    inputs = [tokens[: 4 + number % 2] for number, tokens in enumerate(inputs_for(model, 6))]
    return ra.record(model, inputs[:4]), ra.record(model, inputs[2:])


def edges_of(model, writer=None, reader=None):
    graph = model.network.graph
    edges = graph.edges_in(graph.exists)
    return [edge for edge in edges if writer in (None, edge.writer) and reader in (None, edge.reader)]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("at", [None, 2, -1])
def test_all_edges_of_a_writer_or_of_a_reader_are_its_site(model, at):
    base, source = pair(model)
    cases = [(edges_of(model, writer="L0H1"), S.head(0, 1)), (edges_of(model, writer="L1H0"), S.head(1, 0))]
    cases += [
        (edges_of(model, reader="L1H1.q"), S.queries(1, 1)),
        (edges_of(model, reader="L1H0.k"), S.keys(1, 0)),
    ]
    cases += [(edges_of(model, reader="L0H0.v"), S.values(0, 0))]
    if model.network.neuron_count(0):
        cases += [(edges_of(model, writer="M0"), S.mlp(0)), (edges_of(model, reader="M1"), S.mlp(1))]
    for edges, site in cases:
        by_edges = base.intervene(ra.Intervention(edges, source, at=at))
        by_site = base.intervene(ra.Intervention(site, source, at=at))
        np.testing.assert_allclose(by_edges.logits, by_site.logits, atol=2e-4, err_msg=str(site))
        np.testing.assert_allclose(by_edges.logits_at(-1), by_site.logits_at(-1), atol=2e-4)


def test_one_edge_reaches_one_reader():
    model = MODELS[0]
    base, source = pair(model)
    patched = base.intervene(ra.Intervention(ra.Edge("L0H1", "L1H0.k"), source))
    for site in S.queries(1), S.values(1), S.keys(1, 1), S.resid_post(0):
        np.testing.assert_array_equal(patched[site], base[site])
    edge = ra.Edge("L0H1", "output")
    expected = base.intervene(ra.Intervention(S.resid_post(0), add=source[edge] - base[edge]))[S.keys(1, 0)]
    np.testing.assert_allclose(patched[S.keys(1, 0)], expected, atol=1e-5)


@settings(max_examples=40)
@given(model=st.sampled_from(MODELS), data=st.data())
def test_edges_may_be_patched_together_or_apart(model, data):
    edges = data.draw(st.lists(st.sampled_from(edges_of(model)), min_size=2, max_size=6, unique=True))
    base, source = pair(model)
    together = [ra.Intervention(edges, source), ra.Intervention(S.head(0, 0), 0, at=1)]
    apart = [*(ra.Intervention(edge, source[edge]) for edge in edges), together[1]]
    first, second, plain = base.try_each([together, apart, []])
    np.testing.assert_allclose(first, second, atol=1e-4)
    np.testing.assert_allclose(plain, base.logits_at(-1), atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_reader_s_gradient_predicts_a_small_change_of_each_of_its_edges(model):
    run = ra.record(model, inputs_for(model, 2))
    rng, bos = np.random.default_rng(0), int(model.architecture.bos)
    scored = np.array([[0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 1, 0]], bool)
    slopes, direction = rng.normal(size=(3, 3)), rng.normal(size=(2, 6, 12))
    stream = run.with_bos(S.resid_pre(0)).copy()
    gradients = ReaderGradients(model.network, stream)
    gradients.add(stream, scored, lambda _: slopes)

    graph, predicted = model.network.graph, {}
    for readers, writers, by_reader in gradients.as_writers_see_them():
        for reader, gradient in zip(readers, by_reader, strict=True):
            edges = [ra.Edge(graph.writers[writer].name, graph.readers[reader].name) for writer in writers]
            predicted |= dict.fromkeys(edges, (gradient[:, bos:] * direction).sum())
    assert set(predicted) == set(edges_of(model))
    nudges = [
        [ra.Intervention(edge, run[edge] + size * direction)] for edge in predicted for size in (1e-3, -1e-3)
    ]
    up, down = run.try_each(nudges, scored, lambda logits: (logits * slopes).sum()).reshape(-1, 2).T
    np.testing.assert_allclose(list(predicted.values()), (up - down) / 2e-3, rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("interventions", "message"),
    [
        ([ra.Intervention(ra.Edge("L1H0", "L0H0.q"), 0)], "Give a later reader"),
        ([ra.Intervention(ra.Edge("L0H0", "L1H0"), 0)], "Did you mean 'L1H0"),
        ([ra.Intervention(ra.Edge("tokens", "output"), add=1)], "only `to` and `at`"),
        ([ra.Intervention(ra.Edge("tokens", "output"), 0)] * 2, "patched twice"),
        (
            [ra.Intervention(ra.Edge("tokens", "M1"), 0), ra.Intervention(S.resid_mid(0), 0)],
            "no longer a sum",
        ),
    ],
)
def test_what_has_no_clear_meaning_is_refused(interventions, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        pair(MODELS[0])[0].intervene(*interventions)
