"""Each study's claim follows its figures: made-up results that go either way must give either claim."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rasp_anchor.analysis.run_verdicts import RunVerdict
from rasp_anchor.studies import (
    attention_simulator,
    calibration,
    decompile,
    depth,
    frequency,
    function_vectors,
    induction,
    initialisation,
    key_ranges,
    phases,
    position_coupling,
    sample_size,
    solutions_inside,
    state_tracking,
    statistical_output,
    synonyms,
    two_layer,
)
from rasp_anchor.studies.phases import Cell

APPEARS, DOES_NOT = "That appears at this scale", "That does not appear at this scale"


def networks(transformer, lstm):
    return {"transformer": {500: [transformer], 800: [1.0]}, "LSTM": {500: [lstm], 800: [1.0]}}


def ranges(own, other):
    return {"disjoint": own, "ten": [1.0] * 3}, {"disjoint": other, "ten": [0.9] * 3}


def bare(accuracy):
    return dict.fromkeys(two_layer.VARIANTS, (accuracy,)), [two_layer.PAPERS_FORM]


def by_gamma(*shares):
    """Each share is the agreement with the inferential solution; the rest is with the symmetric one."""
    gammas = initialisation.GAMMAS[: len(shares)]
    return [
        {
            gamma: initialisation.Agreement([share], [1 - share], [1.0])
            for gamma, share in zip(gammas, shares, strict=True)
        }
    ]


@pytest.mark.parametrize(
    ("summary", "figures", "expected"),
    [
        (sample_size.summary, [networks(0.97, 0.7)], APPEARS),
        (sample_size.summary, [networks(0.97, 0.99)], DOES_NOT),
        (sample_size.summary, [networks(0.7, 0.99)], DOES_NOT),
        (frequency.summary, ([200, 200, 300], [400, None, 300]), APPEARS),
        (frequency.summary, ([200, 400, None], [400, 200, None]), DOES_NOT),
        (key_ranges.summary, ranges([1, 1, 0.3], [0, 0, 0]), APPEARS),
        (key_ranges.summary, ranges([1, 1, 1], [0.9, 0.9, 0]), DOES_NOT),
        (key_ranges.summary, ranges([0.3, 0.3, 1], [0, 0, 0]), DOES_NOT),  # nothing was learned
        (statistical_output.summary, (0.8, 0.2, 1.0, 0.8), APPEARS),
        (statistical_output.summary, (0.5, 0.5, 0.6, 0.55), DOES_NOT),
        (two_layer.summary, bare(1.0), APPEARS),
        (two_layer.summary, bare(0.5), DOES_NOT),
        (synonyms.summary, (6000, 1.0, 0.1, 1.0), APPEARS),
        (synonyms.summary, (6000, 1.0, 0.7, 1.0), DOES_NOT),
        (synonyms.summary, (6000, 0.4, 0.1, 1.0), DOES_NOT),
        (synonyms.summary, (6000, 1.0, 0.1, 0.2), DOES_NOT),  # the control learned nothing
        (depth.summary, [{"a split": {2: [0.7, 0.8, 0.6], 4: [0.9, 1, 1], 6: [0.99, 1, 1]}}], APPEARS),
        (depth.summary, [{"one bad seed": {2: [0, 0.8, 0.7], 4: [0.7, 0.8, 0.75]}}], DOES_NOT),
        (depth.summary, [{"a split": {2: [1.0, 1.0], 6: [1.0, 1.0]}}], DOES_NOT),
        (depth.summary, [{"a split": {2: [1.0, 0.9], 6: [0.6, 0.7]}}], DOES_NOT),
        (initialisation.summary, by_gamma(0.1, 0.9), APPEARS),
        (initialisation.summary, by_gamma(0.9, 0.1), DOES_NOT),
        (initialisation.summary, by_gamma(0.1, 0.2), DOES_NOT),
        (initialisation.summary, by_gamma(0.9, 0.9), DOES_NOT),
    ],
)
def test_an_anchor_study_claims_what_its_figures_show(summary, figures, expected):
    assert expected in summary(*figures)[0]


@pytest.mark.parametrize(
    ("coupled", "baseline", "expected"),
    [
        ([1, 1, 1], [1, 0, 0], APPEARS),
        ([1, 0, 0], [1, 0, 0], DOES_NOT),
        ([1, 0, 1], [1, 1, 0], DOES_NOT),
        ([1, 1, 1], [0, 0, 0], "not tested"),
    ],
)
def test_coupling_wins_only_against_a_baseline_that_fits(coupled, baseline, expected):
    experiment = position_coupling.Experiment("addition", "digits", 5, (5, 7, 10))
    assert expected in position_coupling.claim({experiment: {"coupled": [coupled], "none": [baseline]}})


@pytest.mark.parametrize(
    ("steered", "from_scratch", "expected"),
    [(8, 1, "That appears"), (1, 8, "do not show"), (5, 4, "do not show")],
)
def test_steering_is_claimed_only_beyond_chance(steered, from_scratch, expected):
    def models(count):
        return ["associative"] * count + ["parallel"] * (8 - count)

    assert expected in state_tracking.steering_claim("after topics", models(steered), models(from_scratch))


def test_three_seeds_a_side_never_show_steering():
    claim = state_tracking.steering_claim("after topics", ["associative"] * 3, ["parallel"] * 3)
    assert "do not show" in claim and "3 of 3" in claim and "0 of 3" in claim
    assert "do not show" in state_tracking.steering_claim("after topics", [], [])


@pytest.mark.parametrize(
    ("programs", "expected"),
    [
        ({"symmetric": ["merged", "merged", "key"], "inferential": ["key"]}, "That tells most of them apart"),
        ({"symmetric": ["key"], "inferential": ["key"]}, "That does not tell"),
        ({"symmetric": ["key"], "neither": [None]}, "cannot be compared"),
    ],
)
def test_the_solutions_are_said_to_differ_only_if_they_do(programs, expected):
    names = {"merged": "merged-anchors", "key": "key-to-anchors", None: None}
    models = [
        solutions_inside.Inside(solution, "", names[one], None, (0, 1, 1) if one == "key" else (0, 0, 1))
        for solution in programs
        for one in programs[solution]
    ]
    assert all(expected in sentence for sentence in solutions_inside.differences(models)[-3:])


def a_map(outcome_of):
    cells = [Cell(scale, decay) for scale in phases.EMBEDDING_SCALES for decay in phases.DECAYS]
    return {cell: [outcome_of(cell, seed) for seed in range(10)] for cell in cells}


def test_the_map_names_the_setting_that_decides():
    text = " ".join(phases.summary(a_map(lambda cell, _: "prefix" if cell.decay > 0.05 else "shift")))
    assert "The recipe decides the algorithm: shift and prefix" in text
    assert "depends on the weight decay" in text and "not shown to depend on the embedding scale" in text
    assert "250 models are 100 shift, 150 prefix" in text


@pytest.mark.parametrize(
    "outcome_of",
    [
        lambda cell, seed: "shift",
        lambda cell, seed: ("shift", "prefix")[seed % 2],  # the seed decides
        lambda cell, seed: "shift" if cell.decay < 1 else "not learned",  # failing is not an algorithm
        lambda cell, seed: "not learned",
    ],
)
def test_the_map_claims_nothing_when_the_recipe_does_not_decide(outcome_of):
    text = " ".join(phases.summary(a_map(outcome_of)))
    assert "does not show that the recipe decides" in text and "outcome depends" not in text


@given(st.permutations(phases.OUTCOMES[:-1]), st.randoms(use_true_random=False))
def test_a_setting_that_changes_no_seed_s_outcome_is_never_significant(names, random):
    by_seed = [random.choice(names) for _ in range(4)]
    outcomes = {Cell(decay=decay): by_seed for decay in phases.DECAYS}
    assert phases.p_value(outcomes, "decay") == 1


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ({"verdict": "match"}, "shift"),
        ({"verdict": "diffuse"}, "shift"),
        ({"verdict": "diffuse", "mixed": True}, "mixed"),
        ({"verdict": "rival", "hypothesis": "prefix"}, "prefix"),
        ({"verdict": "rival", "hypothesis": "prefix", "mixed": True}, "mixed"),
        ({"verdict": "unexplained"}, "unexplained"),
        ({"verdict": "inconclusive"}, "inconclusive"),
        ({"verdict": "not-learned"}, "not learned"),
    ],
)
def test_a_verdict_has_one_place_on_the_map(found, expected):
    assert phases.outcome(RunVerdict(reason="", **found)) == expected


@pytest.mark.parametrize(
    ("errors", "expected"), [([0.1], "No model exceeded"), ([0.1, 0.3], "1 model exceeded")]
)
def test_the_simulator_counts_the_models_over_their_bound(errors, expected):
    results = [SimpleNamespace(errors=[error], bound=0.2) for error in errors]
    assert expected in attention_simulator.bound_claim(results)


@pytest.mark.parametrize(
    ("verdict", "expected"), [("match", "1 of 1 verdicts were match"), ("unexplained", "0 of 1")]
)
def test_calibration_counts_false_matches(verdict, expected):
    meetings = [
        calibration.Meeting("task", "a", "model", calibration.TRUE, "match", "a"),
        calibration.Meeting("task", "a", "model", calibration.UNLISTED, verdict, None),
    ]
    assert expected in calibration.summary(meetings, 0)[-1]


@pytest.mark.parametrize("success", [True, False])
def test_decompiling_counts_its_successes(success):
    attempts = [SimpleNamespace(group="catalogue", success=each, seconds=1.0) for each in (success, False)]
    assert f"{int(success)} of 2 accurate models are explained" in decompile.summary(attempts)[0]


@pytest.mark.parametrize(
    ("picked", "expected"), [([(0, 1)], "exactly those"), ([(1, 0)], "[(1, 0)] instead")]
)
def test_function_vectors_are_held_to_the_known_heads(picked, expected):
    heads = [
        SimpleNamespace(layer=0, index=1, writes=["upper"]),
        SimpleNamespace(layer=1, index=0, writes=[]),
    ]
    model = SimpleNamespace(circuit=SimpleNamespace(heads=heads))
    found = SimpleNamespace(model=model, heads=picked, effects=heads)
    assert expected in function_vectors.recovery(found, 1.0)


@pytest.mark.parametrize("label", ["match", "unexplained"])
def test_induction_reports_the_judge_s_verdict(label):
    judged = SimpleNamespace(accuracy="0.9", label=label, reason="Because.", kept=None)
    assert f"The verdict is {label}." in induction.summary("GPT-2", judged)[0]


def test_early_heads_are_said_to_carry_a_longer_context_only_if_it_redirects_more_answers():
    task = induction.repeated_tokens(range(20))
    model = task.compile()
    one, three = (induction.redirected(model, range(20), model.network.heads[:1], n) for n in (1, 3))
    assert one.value == three.value == 1
    assert "no more than the previous token" in induction.context_summary([one, three])
    seldom = induction.redirected(model, range(20), [], 1)
    assert "carry more than the previous token" in induction.context_summary([seldom, three])
