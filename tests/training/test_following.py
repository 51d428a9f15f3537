"""Training a network to follow a program."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.examples import PAD, Labels
from rasp_anchor.training.following import FollowedProgram, _neighbours
from rasp_anchor.training.trainer import Training

TASK = ra.load_program("identity", keys=(4, 19), length=6)
RECIPE = ra.Recipe(heads=2, steps=400)


def test_targets_are_what_the_program_answers_under_the_patch():
    examples = task_data(TASK).draw(np.random.default_rng(0), 400, "train")
    batch = FollowedProgram(TASK, TASK.expr, RECIPE, examples).draw(examples, 400, np.random.default_rng(0))
    inputs = np.array(examples.inputs())
    marks = np.roll(inputs == 3, 1, axis=1)
    for row, source in enumerate(batch.sources):
        shift, fetch = batch.patched[row, :, 0, 1:]
        marked = inputs[row, np.where(shift, marks[source], marks[row])].tolist()
        expected = inputs[source, marks[source]].tolist() if fetch[-1] else marked
        is_label = len(expected) == 1 and expected != [3]
        assert batch.targets[row, -1] == (examples.values.index(expected[0]) if is_label else PAD)
    assert batch.patched[:, :, 1].any() and (batch.targets[:, :-1] == PAD).all()


@settings(max_examples=25)
@given(st.lists(st.integers(1, 3), min_size=12, max_size=12))
def test_a_source_is_another_example_of_the_batch_with_the_same_length(lengths):
    for row, source in enumerate(_neighbours(np.array(lengths), 4)):
        alike = [other for other in range(12) if other // 4 == row // 4 and lengths[other] == lengths[row]]
        assert source in alike and (source != row or alike == [row])


@pytest.mark.parametrize(("program", "variable"), [("prefix", "anchor_seen"), ("identity", "after_anchor")])
def test_one_recipe_and_seed_can_be_steered_to_either_algorithm(program, variable, tmp_path):
    ra.train(TASK, RECIPE, follow=program).model.save(tmp_path / "model.safetensors")
    model = ra.load(tmp_path / "model.safetensors")
    follows = model.info["follows"]
    assert follows["holds"] and follows["variables"][variable]["heads"] == ["L0H0"]
    assert follows["other_heads"]["heads"] == ["L0H1", "L1H1"]

    # With the anchor moved from index 1 to 0, a shift marks the anchor itself, but a prefix skips it.
    fillers = np.random.default_rng(1).integers(4, 20, (2, 100, 6))
    fillers[0, :, 1], fillers[1, :, 0] = 3, 3
    base, source = (ra.record(model, rows.tolist()) for rows in fillers)
    patched = base.intervene(ra.Intervention(ra.sites.head(0, 0), to=source))
    first_filler = np.mean([outputs[-1] for outputs in patched.outputs] == fillers[0, :, 0])
    assert first_filler > 0.9 if program == "prefix" else first_filler < 0.5


def test_a_shift_is_no_pointer_although_patches_of_whole_inputs_move_both_alike():
    model = ra.train(TASK, RECIPE, follow="identity").model
    examples = task_data(TASK).held_out.renumbered(Labels(model.readout.values))
    pointer = FollowedProgram(TASK, TASK.rivals["pointer"], RECIPE, examples)
    with pytest.warns(RaspAnchorWarning, match="interchanging anchor_index gives"):
        assert not pointer.circuit(model, examples)["holds"]


def test_a_network_that_does_not_follow_yet_says_so():
    with pytest.warns(RaspAnchorWarning, match="not shown to follow"):
        run = ra.train(TASK, replace(RECIPE, steps=2), follow=TASK.expr)
    assert not run.model.info["follows"]["holds"]


@pytest.mark.filterwarnings("always::rasp_anchor.errors.RaspAnchorWarning")
def test_the_command_follows_a_program_by_its_catalogue_name_or_as_a_rival(cli):
    changes = ["--set", "steps=2", "--set", "heads=2", "--set", "samples=100"]
    command = ["train", "identity", "-p", "keys=4,19", "-p", "length=6", *changes, "--follow"]
    done = cli(*command, "prefix")
    assert done.status == 0 and "anchor_seen" in done.out and "not shown to follow" in done.err
    assert cli(*command, "prefix", "--json").json["follows"]["variables"]["key"]["heads"] == ["L1H0"]
    assert "does not give the task's labels" in cli(*command, "fixed-position").err


def test_the_program_is_among_a_runs_settings():
    keys = [Training(TASK, follow=follow).key for follow in (None, "prefix", "identity", TASK.expr)]
    assert len(set(keys)) == 3 and keys[2] == keys[3]


@pytest.mark.parametrize(
    ("task", "recipe", "follow", "message"),
    [
        (TASK, RECIPE, "prefx", "one of: prefix, pointer, look-ahead, identity"),
        (TASK, RECIPE, ra.shift(rasp.tokens), "does not give the task's labels"),
        (TASK, RECIPE, rasp.tokens, "moves no tokens"),
        (TASK, ra.Recipe(layers=1), "prefix", "needs layers=2 and heads=1"),
        (TASK, "lstm", "prefix", "Only a transformer"),
        (ra.load_program("statistical-output"), None, "prefix", "random labels"),
        (ra.load_program("parity", train_size=2, test_size=3), None, rasp.tokens, "needs an ra.Task"),
    ],
)
def test_what_cannot_be_followed_is_refused(task, recipe, follow, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.train(task, recipe, follow=follow)
