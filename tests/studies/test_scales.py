"""Running a study: at the paper's scale, on workers, and again after a stop."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import rasp_anchor as ra
from rasp_anchor.studies import initialisation, position_coupling, study
from rasp_anchor.studies.anchors import paper_recipe
from rasp_anchor.studies.estimate import duration
from rasp_anchor.studies.plan import Scale, Setup, catalogue_task
from rasp_anchor.studies.study import Findings, PaperScale, Study, studies
from rasp_anchor.training.initial import learning_rates

TINY = ra.Recipe(layers=1, width=8, mlp_width=0, norm="none", batch=16, steps=130, warmup=10)
IDENTITY = catalogue_task("identity")


@pytest.fixture
def toy(monkeypatch):
    def plan(scale):
        recipe = TINY.changed({"steps": 140}) if scale.paper else TINY
        wild = TINY.changed({"rate": 1e12})
        return {
            "plain": Setup(IDENTITY, recipe),
            "the same": Setup(IDENTITY, recipe),
            "second": Setup(
                IDENTITY, recipe, pretraining=lambda seed: Setup(IDENTITY, TINY.changed({"steps": 9}))
            ),
            "lost": Setup(IDENTITY, recipe, pretraining=lambda seed: Setup(IDENTITY, wild)),
        }

    def run(lab):
        losses = {
            key: [run.scores["test"].loss for run in runs if run.model] for key, runs in lab.runs.items()
        }
        return Findings(["Done."], [], losses)

    toy = Study(title="Toy", source="nobody", plan=plan, run=run, paper=PaperScale("All ours.", 2), seeds=1)
    monkeypatch.setattr(study, "studies", lambda: {"toy": toy})


def states(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).glob("runs/*.state")}


def test_the_paper_s_scale_says_its_cost_first_and_goes_on_where_it_stopped(cli, toy):
    command = ["reproduce", "toy", "--scale", "paper", "--workers", 1, "--json"]
    first = cli(*command)
    assert first.err.startswith("Estimated cost: 12 runs, 1,398 steps")
    result = first.json
    assert result["scale"] == "paper" and result["command"].endswith("--seeds 2 --scale paper")
    assert "All ours." in " ".join(result["summary"]) and "2 of 8 runs diverged." in result["summary"]
    losses = result["data"]
    assert losses["plain"] == losses["the same"] != losses["second"] and losses["lost"] == []

    kept = states("studies/toy-paper")
    lost = min(kept)
    Path("studies/toy-paper/runs", lost).unlink()
    assert cli(*command).json["data"] == losses
    assert {name for name, time in states("studies/toy-paper").items() if time != kept[name]} == {lost}


def test_a_damaged_state_stops_the_study_unless_forced(cli, toy):
    command = ["reproduce", "toy", "--workers", 1, "--json"]
    losses = cli(*command).json["data"]
    next(Path("studies/toy/runs").iterdir()).write_bytes(b"half")
    assert "Add --force" in cli(*command).err
    assert cli(*command, "--force").json["data"] == losses


def test_a_dry_run_trains_and_writes_nothing(cli, toy):
    one, five = (cli("reproduce", "toy", "--dry-run", "--seeds", n, "--json").json for n in (1, 5))
    assert five["operations"] == pytest.approx(5 * one["operations"]) and one["seconds"] > 0
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("depth --scale papr", "Did you mean 'paper'"),
        ("induction --scale paper", "choose from: depth, frequency"),
        ("induction --dry-run", "Leave out --dry-run"),
        ("induction --workers 2", "runs in this process"),
        ("depth --workers 2 --scheduler tcp://127.0.0.1:1", "Leave it out with --scheduler"),
    ],
)
def test_an_option_that_a_study_cannot_honour_is_refused(cli, arguments, message):
    done = cli("reproduce", *arguments.split())
    assert done.status == 2 and message in done.err and not Path("studies").exists()


@pytest.mark.parametrize("name", [name for name, each in studies().items() if each.plan])
def test_every_planned_run_can_be_sent_to_a_worker(name):
    each = studies()[name]
    for scale in (Scale(), Scale(paper=bool(each.paper))):
        for setup in each.plan(scale).values():
            first = [setup.pretraining(0)] if setup.pretraining else []
            for one in (setup, *first):
                assert pickle.loads(pickle.dumps(one.remaker(0))).args[1] == one.recipe


def test_the_published_sizes():
    anchors = paper_recipe(1000)
    assert (anchors.layers, anchors.heads, anchors.d_head, anchors.width) == (4, 4, 64, 400)
    rates = learning_rates(anchors, np.array([0.0, 8000, 44_000, 80_000]))  # 20 steps an epoch
    assert rates == pytest.approx([2e-5, 2e-4, 1.1e-4, 2e-5], rel=0.01)

    follow_up = initialisation.PAPER_RECIPE
    assert follow_up.steps * follow_up.batch == pytest.approx(210 * 900_000, rel=0.01)
    adder = position_coupling.PAPER_RECIPE
    assert (adder.d_head, adder.steps, adder.batch) == (128, 50_000, 1000)
    for experiment in position_coupling.PAPER_EXPERIMENTS:
        assert experiment.validation_size not in experiment.sizes


def test_a_checkpoint_is_chosen_by_its_validation_loss():
    task = ra.load_program("parity", max_size=4, train_size=2, test_size=4)
    right = task.compile()
    wrong = right.with_weights({name: array * 0 for name, array in right.weights.items()})
    assert position_coupling.best_on_validation([wrong, right, wrong], task, 4) is right


def test_durations_are_round():
    assert list(map(duration, (0.1, 119, 121, 7300, 10**7))) == [
        "2 seconds",
        "119 seconds",
        "2 minutes",
        "2 hours",
        "116 days",
    ]


@pytest.mark.integration
@pytest.mark.parametrize("name", ["initialisation", "position-coupling"])
def test_the_paper_s_path_runs_in_the_small_mode(cli, name):
    """With seeds trained together, as they are on a GPU."""
    result = cli(
        "reproduce", name, "--scale", "paper", "--small", "--seeds", 2, "--together", 2, "--json"
    ).json
    assert result["scale"] == "paper" and all(run["settings"]["cosine"] for run in result["runs"])
    assert json.loads(Path(result["report"]).with_name("result.json").read_text())["plots"]
