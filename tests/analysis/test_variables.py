"""The judge on planted models that fool a judge of heads alone, and on every kind of task."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.analysis.causal.comparison import prepare
from rasp_anchor.analysis.shares import Share
from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.studies import calibration
from rasp_anchor.studies.calibration import disguises
from rasp_anchor.studies.calibration.families import FAMILIES
from rasp_anchor.studies.lab import Lab
from rasp_anchor.studies.plan import Scale

T, INDEX = rasp.tokens, rasp.indices
FAMILY = {family.name: family for family in FAMILIES}


def judge(task, model, **settings):
    return ra.compare(task, model, **{"samples": 150, **settings}).runs[0]


def found(run):
    return {variable.name: variable.site for variable in run.variables if variable.found}


def uniform(expr, tokens=4, length=6, **fields):
    def sampler(rng, count):
        return rng.integers(tokens, size=(count, length))

    fields = {"vocab": range(tokens), "max_len": length, "causal": True, "sampler": sampler, **fields}
    return ra.Task(expr=expr, **fields)


@given(st.integers(0, 500), st.integers(0, 500))
def test_an_interval_holds_its_share_and_narrows_with_more_trials(hits, misses):
    outcomes = np.arange(hits + misses) < hits
    share, larger = Share.of(outcomes), Share.of(np.tile(outcomes, 4))
    assert share.low <= larger.low <= share.value <= larger.high <= share.high or not share.total
    assert share.total or share.against(0.8) == "undecided"


def test_a_sharp_head_is_no_match_if_another_head_is_needed():
    repeat = FAMILY["repeat"]
    run = judge(repeat.task("by-place"), repeat.task("induction").compile())
    assert run.evidence[0].steps[0].effect.sharp  # the last head alone looks right
    assert (run.verdict, run.evidence[0].completeness.unexplained) == ("unexplained", ["L0H0"])
    assert "L0H0" in run.next_step and max(run.patching_map.effects[1]) == 1


def test_an_idle_head_that_looks_right_is_no_match():
    repeat = FAMILY["repeat"]
    model = disguises.with_decoys(repeat.task("by-place").compile(), repeat.task("induction").compile())
    run = judge(repeat.task("induction"), model)
    assert run.evidence[0].steps[0].likeness[0].similarity == 1
    assert run.verdict == "unexplained" and "previous" not in found(run) and "previous" in run.reason


@pytest.mark.parametrize("named", [True, False])
def test_programs_with_the_same_heads_are_told_apart_by_their_mlps(named):
    a, b, c = ra.shift(T, 2).named("a"), ra.shift(T, 1).named("b"), T

    def plus(first, second, name):
        total = rasp.SequenceMap(lambda x, y: (x + y) % 4, first, second)
        return total.named(name) if named else total

    left, right = plus(plus(a, b, "ab"), c, "sum"), plus(a, plus(b, c, "bc"), "sum")
    task = uniform(left, rivals={"right": right})
    own, other = task.compile(), replace(task, expr=right).compile()
    assert [run.label for run in ra.compare(task, {"own": own, "other": other}).runs] == [
        "match",
        "rival (right)",
    ]
    the_other_way = replace(task, expr=right, rivals={"left": left})
    assert [judge(the_other_way, model).label for model in (own, other)] == ["rival (left)", "match"]
    if named:
        assert found(judge(task, own))["ab"] == "blocks.0.mlp_out"
        alone = judge(replace(task, rivals={}), other)
        assert alone.verdict == "diffuse" and set(found(alone)) == {"a", "b", "sum"}


def test_counting_one_bracket_is_counting_the_other():
    depth = FAMILY["bracket depth"]
    run = judge(depth.task("count"), depth.task("count", relabelled=True).compile())
    assert (run.verdict, found(run)) == ("diffuse", {"opens": "L0H0"})


def test_one_head_may_stand_for_two_counts_that_settle_each_other():
    opens, closes = (rasp.SelectorWidth(rasp.Select(T, T, lambda key, _, t=t: key == t)) for t in (1, 0))
    task = uniform(opens.named("opens") - closes.named("closes"), tokens=2, length=8, every_position=True)
    run = judge(task, FAMILY["bracket depth"].task("count").compile())
    assert (run.verdict, found(run)) == ("diffuse", {"opens": "L0H0", "closes": "L0H0"})


def test_a_written_code_is_not_enough_without_reading():
    """The model obeys a mark that is written into it, but it never makes one."""
    task = ra.load_program("identity")
    run = judge(
        replace(task, rivals={}),
        ra.load(Path(__file__).parents[1] / "released/fixtures/1d60209/models/trained-rival.safetensors"),
    )
    assert run.verdict == "unexplained" and "after_anchor" not in found(run) and not run.mixed


def test_a_model_that_is_right_only_at_the_last_position_is_not_learned():
    previous = ra.shift(T, 1, default=0).named("previous")
    task = uniform(previous, length=32, every_position=True)
    for is_right_at in (lambda i: i == 31, lambda i: i != 20):
        spoilt = rasp.SequenceMap(
            lambda x, i, right=is_right_at: x if right(i) else (x + 1) % 4, previous, INDEX
        )
        run = judge(task, replace(task, expr=spoilt).compile())
        assert run.verdict == "not-learned"
    assert run.test_accuracy == 31 / 32 and "position 20" in run.reason


def test_patches_cover_every_scored_position():
    task = uniform(ra.shift(T).named("previous"), scored=INDEX >= 3)
    experiment = prepare(task, None, 150, 0, (), ())
    [program] = experiment.hypotheses
    targets = experiment.test(program, program.steps[0]).scoring.targets
    assert targets.any(axis=0).tolist() == [False] * 3 + [True] * 3


def test_programs_that_agree_on_the_sampler_are_parted_outside_it():
    by_offset, by_index = ra.shift(T, 3).named("key"), ra.broadcast(T, INDEX == 2).named("key")
    task = uniform(by_offset, rivals={"by-index": by_index})
    run = judge(task, replace(task, expr=by_index).compile())
    assert run.label == "rival (by-index)" and "does not draw" in run.reason

    # This one is at home with neither, on inputs of another length.
    silent = rasp.SequenceMap(lambda key, i: key if i == 5 else "?", by_index, INDEX)
    tie = judge(task, replace(task, expr=silent).compile())
    assert tie.verdict == "inconclusive"
    assert tie.deciding_inputs and all(len(tokens) < 6 for tokens in tie.deciding_inputs)


def test_a_step_that_the_sampler_never_varies_is_tested_outside_it():
    everything = rasp.Select(T, T, rasp.Comparison.TRUE)
    length = rasp.SelectorWidth(everything).named("length")

    def reversed_within(last):
        opposite = rasp.SequenceMap(lambda n, i: n - 1 - i, last, INDEX)
        return rasp.Aggregate(rasp.Select(INDEX, opposite, rasp.Comparison.EQ), T).named("opposite")

    task = uniform(reversed_within(length), causal=False, every_position=True)
    run = judge(task, task.compile())
    assert run.verdict == "match" and "length" in found(run) and "does not draw" in run.reason
    fixed = judge(task, replace(task, expr=reversed_within(INDEX * 0 + 6)).compile())
    assert fixed.verdict == "inconclusive" and "length has no causal test" in fixed.reason
    assert fixed.deciding_inputs and all(len(tokens) < 6 for tokens in fixed.deciding_inputs)


def test_too_few_patches_are_added_to_once():
    task = FAMILY["repeat"].task("induction")
    run = judge(task, task.compile(), samples=10)
    assert (run.verdict, run.samples) == ("match", 40)
    run = judge(task, task.compile(), samples=10, thresholds={"agreement": 0.95})
    assert (run.verdict, run.samples) == ("inconclusive", 40) and "samples=160" in run.next_step


def test_given_pairs_are_a_family_of_their_own():
    task = FAMILY["two after a marker"].task("mark")
    pairs = [([0, 1, 2, 3, x, 5, 6, 7], [8, 1, 0, 3, x, 5, 6, 7]) for x in range(3, 13)] * 2
    shift = judge(task, task.compile(), pairs=pairs).evidence[0].steps[0].effect
    assert (shift.families["given"].count, shift.families["given"].total) == (20, 20)
    with pytest.raises(ra.RaspAnchorError, match="equally long"):
        judge(task, task.compile(), pairs=[([0, 1, 2], [0, 1])])


def test_thresholds_and_the_sample_can_be_set():
    task = FAMILY["repeat"].task("induction")
    comparison = ra.compare(task, task.compile(), samples=60, sample_seed=3, thresholds={"agreement": 0.99})
    assert (comparison.runs[0].verdict, comparison.thresholds.agreement) == ("inconclusive", 0.99)
    assert comparison.runs[0].evidence[0].steps[0].effect.worst.total == 4 * 60
    assert json.loads(json.dumps(asdict(comparison)))["seed"] == 3
    assert list(comparison.models) == ["the model"]


def test_refused_inputs_are_reported():
    task = uniform(ra.broadcast(T * 2, ra.shift(T == 0)).named("key"), tokens=8)
    with pytest.warns(RaspAnchorWarning, match="refuses"):
        comparison = ra.compare(task, task.compile(), samples=100)
    assert 0.02 < comparison.hypotheses[0].refused.value < 0.3


def test_the_adder_s_heads_are_found_wherever_they_sit():
    task = ra.load_program("addition", max_size=4)
    compiled = task.compile(layout="readable")
    order, gains = [1, 0, 1], np.array([0.5, 1, 0.5])[:, None, None]
    weights = {n: w[order] if "attn" in n and "b_O" not in n else w for n, w in compiled.weights.items()}
    weights["blocks.0.attn.W_O"] = weights["blocks.0.attn.W_O"] * gains
    run = judge(task, compiled.with_weights(weights))
    assert (run.verdict, found(run)["next_column"], found(run)["this_column"]) == (
        "match",
        "L0H1",
        "L0H0 + L0H2",
    )


def test_the_algorithms_of_state_tracking_are_each_other_s_rivals():
    names = ["s3-associative", "s3-sequential", "s3-parallel", "s3-parity-associative"]
    models = {name: ra.load_program(name, max_len=4).compile() for name in names}
    runs = ra.compare(ra.load_program(names[0], max_len=8, length=4), models, samples=100).runs
    assert [run.hypothesis for run in runs] == names and runs[0].verdict == "match"


@pytest.mark.integration
@pytest.mark.parametrize("name", ["in-context", "minesweeper", "parity"])
def test_other_kinds_of_task_match_themselves(name):
    task = ra.load_program(name, **({} if name == "in-context" else {"max_size": 3}))
    assert judge(task, task.compile(layout="readable")).verdict == "match"


@pytest.mark.integration
def test_a_trained_adder_need_not_fetch_the_digit_that_its_own_position_has():
    """A patch with another token there would change more than the head's variable."""
    task = ra.load_program("addition", train_size=5, test_size=10)
    run = judge(replace(task, test_size=6), ra.train(task, seed=1).model)
    assert run.hypothesis == "addition", run.reason


def test_a_step_that_a_random_change_also_passes_decides_nothing():
    """With two answers, noise gives the other one about as often as this threshold asks."""
    task = uniform(ra.shift(T == 0, default=False).named("after_zero"), tokens=2)
    run = judge(task, task.compile(), thresholds={"agreement": 0.1})
    assert run.verdict == "inconclusive" and "A random change passes" in run.reason
    assert not any(variable.finding == "fails" for variable in run.variables)


@pytest.mark.integration
def test_a_model_with_two_programs_variables_is_mixed():
    """This decay lies between those that lead to the shift and to the prefix."""
    runs = ra.compare("identity", recipes=ra.Recipe(decay=0.3), seeds=3).runs
    assert sum(set(run.mixed) == {"identity", "prefix"} for run in runs) >= 2
    assert not any(run.verdict == "match" for run in runs if run.mixed)


@pytest.mark.integration
@pytest.mark.parametrize("family", FAMILIES[:6], ids=lambda family: family.name)
def test_a_quick_calibration(family, tmp_path):
    lab = Lab(tmp_path, [7], Scale(small=True))
    for algorithm in family.algorithms:
        models, _ = calibration.known_models(lab, family, algorithm)
        for meeting in calibration.meetings(family, algorithm, models, lab.seeds):
            if meeting.against in (calibration.TRUE, calibration.EQUIVALENT, calibration.LISTED):
                assert meeting.is_recognised, meeting
            else:
                assert meeting.verdict != "match", meeting
