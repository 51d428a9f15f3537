"""The engine takes short cuts. Each is checked against whole passes with plain hooks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interop.models import inputs_for, random_model
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.model import passes

S = ra.sites
MODELS = [
    random_model(),
    random_model(bos=False, norm_first=False, rotary_base=20.0),
    random_model(causal=False, norm="rms", mlp="gated"),
]
SITES = [
    *(kind(layer) for layer in (0, 1) for kind in (S.resid_pre, S.resid_mid, S.mlp, S.neurons, S.resid_post)),
    *(kind(layer, i) for layer in (0, 1) for i in (None, 1) for kind in (S.head, S.keys, S.values)),
]
IDENTITY = ra.load_program("identity").compile()
TOKENS = [43, 33, 13, 3, 20, 89, 44, 24, 56]


def ragged(model, seed):
    rng = np.random.default_rng(seed)
    return [list(rng.choice(model.vocab, length)) for length in (4, 6, 4, 3, 6)]


def by_hand(model, tokens, changes):
    """Logits after `changes`: (site, position, values for that position)."""
    bos = int(model.architecture.bos)

    def hook(whole):
        def change(array):
            for site, position, values in changes:
                if site.whole == whole:
                    heads = () if site.index is None else (site.index,)
                    array[0, *heads, ..., bos + position % len(tokens), :] = values

        return change

    hooks = {site.whole: hook(site.whole) for site, _, _ in changes}
    return model.network.unembed(model.network.forward(model.encode_batch([tokens]), None, hooks))[0, bos:]


places = st.tuples(st.sampled_from(SITES), st.sampled_from([0, 1, 2, -1]))


@settings(max_examples=60)
@given(st.sampled_from(MODELS), st.lists(st.lists(places, max_size=2), min_size=1, max_size=3))
def test_patches_equal_whole_passes(model, alternatives):
    inputs = ragged(model, 0)
    base, source = ra.record(model, inputs), ra.record(model, ragged(model, 1))
    patches = [[ra.Intervention(site, source, at=at) for site, at in chosen] for chosen in alternatives]
    at_the_end = base.try_each(patches)
    for number, chosen in enumerate(alternatives):
        everywhere = base.intervene(*patches[number]).logits
        for row, tokens in enumerate(inputs):
            changes = [(site, at, source[site][row][..., at % len(tokens), :]) for site, at in chosen]
            expected = by_hand(model, tokens, changes)
            np.testing.assert_allclose(everywhere[row, : len(tokens)], expected, atol=1e-4)
            np.testing.assert_allclose(at_the_end[number, row], expected[-1], atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_a_recording_holds_what_stages_gives(model):
    inputs, bos = ragged(model, 0), int(model.architecture.bos)
    run = ra.record(model, inputs, [S.head(1), S.pattern(0, 1)])
    for row, tokens in enumerate(inputs):
        stages, length = model.stages(tokens), len(tokens)
        np.testing.assert_allclose(
            run[S.head(1, 0)][row, :length], stages["blocks.1.attn.z"][0, bos:], atol=1e-5
        )
        pattern = stages["blocks.0.attn.pattern"][1, bos:, bos:]
        np.testing.assert_allclose(run[S.pattern(0, 1)][row, :length, :length], pattern, atol=1e-5)
        assert not run[S.resid_post(1)][row, length:].any()
    assert run.outputs == model.run_batch(inputs)


def test_without_room_for_checkpoints_the_answer_is_the_same(monkeypatch):
    model = MODELS[0]
    change = ra.Intervention(S.mlp(0), 0, at=2)
    expected = ra.record(model, ragged(model, 0)).intervene(change).logits
    monkeypatch.setattr(passes, "_CHECKPOINT_BYTES", 0)
    np.testing.assert_allclose(
        ra.record(model, ragged(model, 0)).intervene(change).logits, expected, atol=1e-5
    )


def test_earlier_layers_are_not_run_again(monkeypatch):
    model = random_model()
    run = ra.record(model, inputs_for(model))
    run.intervene(ra.Intervention(S.head(0, 0), 0)).logits_at(-1)
    monkeypatch.setattr(model.network, "_attend", None)
    assert run.intervene(ra.Intervention(S.mlp(1), 0)).logits_at(-1).shape == (40, 3)


def test_ablations():
    model, head = MODELS[0], S.head(0, 1)
    inputs = ragged(model, 0)
    run = ra.record(model, [*inputs, inputs[3][::-1]])
    np.testing.assert_allclose(run.mean(head)[5], run[head][[1, 4], 5].mean(axis=0), atol=1e-6)
    np.testing.assert_array_equal(run.resampled(head)[[0, 2]], run[head][[2, 0]])
    ablated = run.intervene(ra.Intervention(head, run.mean(head)))
    np.testing.assert_allclose(ablated[head][1], run.mean(head))
    np.testing.assert_allclose(ablated[S.head(0, 0)], run[S.head(0, 0)], atol=1e-6)


def test_adding_a_function_and_a_subspace():
    model, site = MODELS[0], S.resid_mid(0)
    run = ra.record(model, inputs_for(model))
    added = run.intervene(ra.Intervention(site, add=np.arange(12), at=[1, 3]))
    hooked = run.intervene(ra.Intervention(site, lambda stream: stream + np.arange(12), at=[1, 3]))
    np.testing.assert_allclose(added.logits_at(-1), hooked.logits_at(-1), atol=1e-5)
    assert not np.allclose(added.logits_at(-1), run.logits_at(-1))
    plane = np.eye(12)[[0, 1, 0]] + np.eye(12)[[1, 1, 1]]
    zeroed = run.intervene(ra.Intervention(site, 0, subspace=plane))[site]
    np.testing.assert_allclose(zeroed, run[site] * (np.arange(12) > 1), atol=1e-5)


def test_a_function_in_the_last_layer_sees_every_position():
    model, seen = MODELS[0], []
    hook = ra.Intervention(S.head(1, 0), lambda z: seen.append(z.shape))
    ra.record(model, inputs_for(model, 5)).intervene(hook).logits_at(-1)
    assert seen == [(5, 6, 4)]


def test_a_pattern_can_be_replaced():
    run = ra.record(IDENTITY, [TOKENS])
    two_back = ra.Intervention(S.pattern(0, 0), np.eye(9, k=-2))
    assert run.intervene(two_back).outputs[0][-1] == 89
    assert run.intervene(two_back).with_bos(S.pattern(0, 0)).sum(axis=-1) == pytest.approx(1)


def test_a_variable_is_set_by_name():
    run = ra.record(IDENTITY, [TOKENS])
    moved = run.intervene(ra.Intervention("after_anchor", [place == 6 for place in range(9)]))
    assert moved.outputs == [[None] * 6 + [44] * 3]
    assert run.outputs == [IDENTITY.run(TOKENS)]
    with pytest.warns(RaspAnchorWarning, match="assumption"):
        _ = run.intervene(ra.Intervention("after_anchor", True, at=6)).outputs


def test_a_number_is_set_by_name():
    so_far = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LEQ)
    share = rasp.numerical(rasp.Aggregate(so_far, rasp.numerical(rasp.tokens == "a"), default=0)).named(
        "share"
    )
    model = ra.compile(share > 0.5, vocab="ab", max_len=3)
    assert ra.record(model, ["bbb"]).intervene(ra.Intervention("share", 1, at=1)).outputs == [
        [False, True, False]
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: ra.Intervention(S.head(0, 3), 0), "has no L0H3"),
        (lambda: ra.Intervention(S.head(-1, 0), 0), "has no"),
        (lambda: ra.Intervention(S.head(0, 0), 0, at=9), "count from 0"),
        (lambda: ra.Intervention(S.head(0, 0), 0, at=[[1], []]), "Cannot read"),
        (lambda: ra.Intervention(S.head(0, 0), np.zeros((4, 4))), "broadcasts"),
        (lambda: ra.Intervention(S.head(0, 0), None), "finite"),
        (lambda: ra.Intervention(S.head(0, 0)), "either"),
        (lambda: ra.Intervention(S.head(0, 0), ra.record(IDENTITY, [[3, 20]])), "lengths"),
        (lambda: ra.Intervention("after_ancor", True), "Did you mean"),
        (lambda: ra.Intervention("after_anchor", "yes"), "columns stand for"),
        (lambda: [ra.Intervention(S.head(0, 0), 0)], "argument of its own"),
    ],
)
def test_bad_interventions_are_explained(change, words):
    with pytest.raises(ra.RaspAnchorError, match=words):
        ra.record(IDENTITY, [TOKENS]).intervene(change())


def test_an_input_that_run_refuses_is_refused():
    with pytest.raises(ra.RaspAnchorError, match="cannot be run"):
        ra.record(IDENTITY, [[3, 20, 3, 21]])
