"""The comparison cannot be fooled: models whose algorithm is known get the verdict that they should."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.analysis.causal.comparison import prepare
from rasp_anchor.analysis.causal.hypothesis import KEEP, NO_ANSWER

KEYS = (20, 35)
TASK = ra.load_program("identity", keys=KEYS)
COMPILED = TASK.compile()


def judge(model):
    return ra.compare(TASK, model).runs[0]


@pytest.fixture(scope="module")
def experiment():
    return prepare(TASK, None, 300, 0, (), ())


def rival(name):
    return replace(TASK, expr=TASK.rivals[name]).compile()


def outcome(run):
    return run.verdict, run.hypothesis


def with_heads(model, layer, *heads):
    """The model with these heads in that layer. Each is a dict of weights; what it lacks is zero."""
    weights = model.weights
    for part in heads[0]:
        stacked = [head.get(part, 0 * heads[0][part]) for head in heads]
        weights[f"blocks.{layer}.attn.{part}"] = np.stack(stacked)
    return model.with_weights(weights)


def head_of(model, layer, **scales):
    prefix = f"blocks.{layer}.attn."
    parts = {k.removeprefix(prefix): w[0] for k, w in model.weights.items() if k.startswith(prefix)}
    return {part: array * scales.get(part, 1) for part, array in parts.items() if part != "b_O"}


def rotated(model, seed):
    width = model.weights["W_E"].shape[1]
    turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(width, width)))[0]
    weights = model.weights
    for name, array in weights.items():
        part = name.rpartition(".")[2]
        if part in ("W_E", "W_pos", "W_O", "b_O", "W_out", "b_out"):
            weights[name] = array @ turn
        elif part in ("W_Q", "W_K", "W_V", "W_in", "W_U"):
            weights[name] = turn.T @ array
    return model.with_weights(weights)


def shift_head(model, on_itself=1e-30):
    """Queries and keys that look one position back in this model, with some weight on the reader itself."""
    tokens, places = model.weights["W_E"], model.weights["W_pos"]
    rows = [tokens[0] + places[0], *places[1:]]
    reads = np.linalg.pinv(np.vstack([rows, tokens[1:]]))[:, : len(rows)]
    scores = 100 * np.eye(len(rows), k=-1) + (100 + np.log(on_itself / (1 - on_itself))) * np.eye(len(rows))
    return {"W_Q": reads @ scores * len(rows) ** 0.5, "W_K": reads}


def as_wide_as(other, head):
    """`head` with its queries and keys as wide as those of `other`, and the same pattern."""
    old, new = head["W_K"].shape[1], other["W_K"].shape[1]
    wider = {
        part: np.pad(head[part], [(0, 0)] * (head[part].ndim - 1) + [(0, new - old)])
        for part in {"W_Q", "W_K", "b_Q", "b_K"} & set(head)
    }
    return head | wider | {"W_K": wider["W_K"] * (new / old) ** 0.5}


@pytest.mark.parametrize("layout", ["readable", "compact"])
def test_the_compiled_model_matches(layout):
    assert outcome(judge(TASK.compile(layout=layout))) == ("match", "identity")


@settings(max_examples=3)
@given(st.permutations(range(3)), st.integers(0, 99))
def test_permuted_heads_in_a_rotated_basis_match(order, seed):
    model = COMPILED
    for layer in (0, 1):
        heads = [head_of(model, layer), head_of(model, layer, W_O=0), head_of(model, layer, W_O=0, W_Q=0)]
        model = with_heads(model, layer, *(heads[place] for place in order))
    run = judge(rotated(model, seed))
    assert outcome(run) == ("match", "identity")
    assert [step.effect.group for step in run.evidence[0].steps] == [
        [f"L{n}H{order.index(0)}"] for n in (0, 1)
    ]


def test_a_step_shared_by_two_heads_is_found_as_a_group():
    half = head_of(COMPILED, 0, W_O=0.5)
    run = judge(with_heads(COMPILED, 0, half, head_of(COMPILED, 0, W_O=0), half))
    assert (run.verdict, run.evidence[0].steps[0].effect.group) == ("match", ["L0H0", "L0H2"])


@pytest.mark.parametrize("name", ["prefix", "pointer"])
def test_a_compiled_rival_is_named(name):
    run = judge(rival(name))
    assert outcome(run) == ("rival", name) and not run.evidence[0].holds


@pytest.mark.parametrize("name", ["prefix", "pointer"])
def test_a_rival_that_is_not_listed_is_unexplained(name):
    run = ra.compare(replace(TASK, rivals={}), rival(name)).runs[0]
    assert outcome(run) == ("unexplained", None) and "after_anchor" in run.reason


def test_an_untrained_model_is_not_learned():
    rng = np.random.default_rng(0)
    noise = {name: rng.normal(0, 0.1, array.shape) for name, array in COMPILED.weights.items()}
    run = judge(COMPILED.with_weights(noise))
    assert outcome(run) == ("not-learned", None)
    assert not any(step.effect for evidence in run.evidence for step in evidence.steps)


def test_a_disconnected_shift_head_gets_no_credit():
    model = rival("prefix")
    decoy = shift_head(model)  # it has no values and no output
    run = judge(with_heads(model, 0, as_wide_as(decoy, head_of(model, 0)), decoy))
    [like] = run.evidence[0].steps[0].likeness
    assert (like.closest, like.similarity, like.credited) == ("L0H1", 1, None)
    assert outcome(run) == ("rival", "prefix")


def test_a_disconnected_sharp_head_does_not_make_a_blurred_one_a_match():
    blurred = shift_head(COMPILED, on_itself=0.35)
    sharp = as_wide_as(blurred, head_of(COMPILED, 0, W_O=0))
    blurred |= {part: array for part, array in head_of(COMPILED, 0, W_O=2).items() if part[-1] in "VO"}
    run = judge(with_heads(COMPILED, 0, sharp, blurred))
    [like] = run.evidence[0].steps[0].likeness
    assert (run.verdict, like.closest, like.credited) == ("diffuse", "L0H0", "L0H1")


def test_groups_are_chosen_and_scored_on_different_pairs(experiment):
    for hypothesis in experiment.hypotheses:
        for step in hypothesis.steps:
            test = experiment.test(hypothesis, step)
            choosing, scoring = (
                {row.tobytes() for row in np.hstack([p.pairs.base.tokens, p.pairs.source_tokens])}
                for p in (test.choosing, test.scoring)
            )
            assert len(choosing) > 60 and len(scoring) > 250 and not choosing & scoring


def shift_patches(experiment):
    program = experiment.hypotheses[0]
    return experiment.test(program, program.steps[0]).scoring


def test_the_shift_is_tested_by_moving_the_anchor_and_keeping_the_fillers(experiment):
    patches = shift_patches(experiment)
    base, source = patches.pairs.base.tokens, patches.pairs.source_tokens
    assert ((base != source) == ((base == 3) | (source == 3))).all()
    assert (patches.at == np.roll(base != source, 1, axis=1)).all()
    new_key = base[np.roll(source == 3, 1, axis=1)].tolist()
    assert [experiment.labels.values[answer] for answer in patches.predicted] == new_key


def test_a_patch_that_marks_two_keys_predicts_nothing(experiment):
    patches = shift_patches(experiment)
    [(variable, new)] = patches.new.items()
    only_the_new_key = np.roll(patches.pairs.source_tokens == 3, 1, axis=1)
    run = experiment.hypotheses[0].run(patches.pairs.base, {variable: np.where(only_the_new_key, new, KEEP)})
    are_different = np.ptp(patches.pairs.base.tokens[patches.at].reshape(-1, 2), axis=1) > 0
    assert (run.answers[are_different, -1] == NO_ANSWER).all()


def test_a_model_that_answers_like_a_rival_is_named_although_it_fails_the_task():
    task = ra.load_program("composite", exception=(3, 4, -6), keys=(20, 29), length=6)
    models = {"task": task.compile(), "other": replace(task, expr=task.rivals["symmetric"]).compile()}
    runs = ra.compare(task, models).runs
    assert [(*outcome(run), run.test_accuracy) for run in runs] == [
        ("match", "composite", 1),
        ("rival", "symmetric", 0),
    ]


def words(rng, count):
    return [list(rng.choice(list("abcd"), length)) for length in rng.integers(3, 7, count)]


def own(expr, causal=True):
    return ra.Task(expr=expr, vocab="abcd", max_len=6, causal=causal, sampler=words)


def share_of_a():
    everything = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.TRUE)
    return rasp.numerical(rasp.Aggregate(everything, rasp.numerical(rasp.tokens == "a"), default=0))


OTHER_TASKS = {
    "a mean": lambda: own(share_of_a()),
    "a count": lambda: own(rasp.SelectorWidth(rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ))),
    "two shifts": lambda: own(ra.shift(rasp.SequenceMap(max, ra.shift(rasp.tokens), rasp.tokens), 1, "a")),
    "looking ahead": lambda: own(ra.broadcast(ra.shift(rasp.tokens, -2), rasp.indices == 0), causal=False),
    **{
        name: lambda name=name: ra.load_program(name, keys=KEYS)
        for name in ("reading-comprehension", "working-memory", "classification", "recitation", "middle-word")
    },
}


@pytest.mark.parametrize("name", OTHER_TASKS)
def test_any_program_matches_itself(name):
    task = OTHER_TASKS[name]()
    assert ra.compare(task, task.compile()).runs[0].verdict == "match"


def test_one_step_that_looks_different_is_not_enough():
    two_back = own(ra.shift(rasp.tokens, 2))
    by_two_hops = replace(two_back, expr=ra.shift(ra.shift(rasp.tokens).named("halfway"))).compile()
    assert ra.compare(two_back, by_two_hops).runs[0].verdict == "unexplained"


def test_a_program_without_attention_has_nothing_to_compare():
    task = own(rasp.tokens == "a")
    assert "no attention step" in ra.compare(task, task.compile()).runs[0].reason


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"models": ra.load_program("identity", keys=(20, 25)).compile()}, "Unknown token"),
        ({"models": ra.load_program("identity", keys=KEYS, length=5).compile()}, "at most 5"),
        (
            {"models": COMPILED.with_weights({k: w * np.nan for k, w in COMPILED.weights.items()})},
            "not finite",
        ),
        ({"models": COMPILED, "seeds": 2}, "already trained"),
        ({"models": "model.safetensors"}, "ra.load"),
        ({"recipes": "lstm"}, "no heads"),
        ({"recipes": "standrad"}, "Did you mean 'standard'"),
        ({"seeds": 0}, "1 or more"),
    ],
)
def test_bad_arguments_are_explained(arguments, words):
    with pytest.raises(ra.RaspAnchorError, match=words):
        ra.compare(TASK, **arguments)
