"""The engine takes short cuts. Each is checked against whole passes with plain hooks."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interop.models import IMPORTED, inputs_for, random_model
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.model import passes

S = ra.sites
MODELS = [
    random_model(),
    random_model(bos=False, norm_first=False, rotary_base=20.0),
    random_model(causal=False, norm="rms", mlp="gated"),
    *(random_model(**settings) for settings in IMPORTED.values()),
]
SITES = [
    *(kind(layer) for layer in (0, 1) for kind in (S.resid_pre, S.resid_mid, S.mlp, S.neurons, S.resid_post)),
    *(kind(layer, i) for layer in (0, 1) for i in (None, 1) for kind in (S.head, S.keys, S.values)),
]
IDENTITY = ra.load_program("identity").compile()
TOKENS = [43, 33, 13, 3, 20, 89, 44, 24, 56]


def ragged(model, seed, lengths=(4, 6, 4, 3, 6)):
    rng = np.random.default_rng(seed)
    return [list(rng.choice(model.vocab, length)) for length in lengths]


def by_hand(model, tokens, changes):
    """Logits from one plain pass. A change is a site, and a function that changes its array in place."""
    bos = int(model.architecture.bos)

    def hook(whole):
        def change_in_turn(array):
            for site, change in changes:
                if site.whole == whole:
                    heads = () if site.index is None else (site.index,)
                    change(array[0, *heads, ..., bos:, :])

        return change_in_turn

    hooks = {site.whole: hook(site.whole) for site, _ in changes}
    return model.network.unembed(model.network.forward(model.encode_batch([tokens]), None, hooks))[0, bos:]


def put(position, values):
    def change(array):
        array[..., position, :] = values

    return change


def carry_forward(array):
    """Reads one position, which an earlier change may have patched, and writes another."""
    array[..., -1, :] = array[..., 1, :]


def from_the_end(site):
    """The same site of a model with two layers of two heads, by negative numbers."""
    return replace(site, layer=site.layer - 2, index=site.index and site.index - 2)


changes = st.tuples(
    st.sampled_from(SITES),
    st.sampled_from([0, 1, 2, -1, -2]),
    st.sampled_from(["recording", "array", "function"]),
    st.sampled_from([lambda site: site, from_the_end]),
)


@settings(max_examples=200)
@given(
    model=st.sampled_from(MODELS),
    alternatives=st.lists(st.lists(changes, max_size=3), min_size=1, max_size=3),
    read=st.lists(st.sampled_from([0, 1, 2, -1]), min_size=1, max_size=3),
    source_lengths=st.lists(st.integers(3, 6), min_size=5, max_size=5),
)
def test_interventions_equal_whole_passes(model, alternatives, read, source_lengths):
    inputs = ragged(model, 0)
    base, source = ra.record(model, inputs), ra.record(model, ragged(model, 1, source_lengths))

    def both_ways(site, at, kind, spelt):
        """The intervention, and for each input the same change by hand."""
        if kind == "function":
            return ra.Intervention(spelt(site), carry_forward), [(site, carry_forward)] * len(inputs)
        if kind == "recording":
            values = [source[site][row][..., at % length, :] for row, length in enumerate(source_lengths)]
            return ra.Intervention(spelt(site), source, at=at), [(site, put(at, each)) for each in values]
        buffer = np.ones(base[site].shape[-1], np.float32)
        intervention = ra.Intervention(spelt(site), buffer, at=at)
        buffer[:] = 7
        return intervention, [(site, put(at, 1))] * len(inputs)

    made = [[both_ways(*change) for change in chosen] for chosen in alternatives]
    interventions = [[intervention for intervention, _ in chosen] for chosen in made]
    together = base.try_each(interventions, read).reshape(len(made), len(inputs), len(read), -1)
    for number, chosen in enumerate(made):
        changed = base.intervene(*interventions[number])
        alone = changed.logits_at(read).reshape(together[number].shape)
        for row, tokens in enumerate(inputs):
            expected = by_hand(model, tokens, [by_row[row] for _, by_row in chosen])
            np.testing.assert_allclose(changed.logits[row, : len(tokens)], expected, atol=1e-4)
            np.testing.assert_allclose(alone[row], expected[read], atol=1e-4)
            np.testing.assert_allclose(together[number, row], expected[read], atol=1e-4)


PREVIOUS = ra.compile(ra.shift(rasp.tokens, default=0).named("previous"), range(4), max_len=5, causal=True)


@given(st.lists(st.lists(st.integers(0, 3), min_size=3, max_size=3), min_size=2, max_size=2))
def test_a_variable_takes_its_values_in_any_container(values):
    run = ra.record(PREVIOUS, [[1, 2, 3], [3, 2, 1]])
    for container in (list, np.array, partial(np.array, dtype=float)):
        assert run.intervene(ra.Intervention("previous", container(values))).outputs == values
        assert run.intervene(ra.Intervention("previous", container(values[0]))).outputs == [values[0]] * 2
    assert run.intervene(ra.Intervention("previous", np.int64(2))).outputs == [[2] * 3] * 2


def test_a_variable_takes_its_recorded_columns():
    run = ra.record(PREVIOUS, [[1, 2, 3], [3, 2, 1]])
    assert run.intervene(ra.Intervention("previous", run.resampled("previous"))).outputs == run.outputs[::-1]
    assert run.intervene(ra.Intervention("previous", run["previous"][0])).outputs == [[0, 1, 2]] * 2
    with pytest.raises(ra.RaspAnchorError, match="values of previous, or its columns"):
        ra.record(PREVIOUS, [[1, 2, 3, 0]]).intervene(ra.Intervention("previous", np.eye(4)[1]))
    with pytest.raises(ra.RaspAnchorError, match="a list of 3"):
        run.intervene(ra.Intervention("previous", np.array([1, 2])))


def test_a_pair_of_unequal_lengths_is_the_same_alone_and_in_a_batch():
    for others in ([], [[0] * 5]):
        base, source = (
            ra.record(PREVIOUS, [[1, 1, 1], *others]),
            ra.record(PREVIOUS, [[0, 1, 2, 3, 0], *others]),
        )
        assert base.intervene(ra.Intervention(S.head(0, 0), source, at=-1)).outputs[0] == [0, 1, 3]
        for site, at in ((S.head(0, 0), [2, -1]), (S.pattern(0, 0), -1)):
            with pytest.raises(ra.RaspAnchorError, match="no single counterpart"):
                base.intervene(ra.Intervention(site, source, at=at))


@pytest.mark.parametrize(
    "read",
    [
        lambda run, change: run.intervene(change).outputs,
        lambda run, change: run.intervene(change).logits,
        lambda run, change: run.intervene(change).logits_at(-1),
        lambda run, change: run.try_each([[], [change]]),
    ],
)
def test_every_way_to_the_logits_tells_of_a_broken_assumption(read):
    run = ra.record(IDENTITY, [TOKENS])
    with pytest.warns(RaspAnchorWarning, match="assumption"):
        read(run, ra.Intervention("after_anchor", True, at=6))
    with warnings.catch_warnings(action="error"):
        read(run, ra.Intervention("after_anchor", False))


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
        (lambda: ra.Intervention(S.head(-3, 0), 0), "has no"),
        (lambda: ra.Intervention(S.resid_post(-3), 0), "has no"),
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
