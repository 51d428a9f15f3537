import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import rasp_anchor as ra
from rasp_anchor.studies import study, two_layer
from rasp_anchor.studies.study import Findings, Plot, Series, Study, Table, studies
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.scoring import score_model


def test_the_studies_are_listed_and_a_misspelt_one_is_named(cli):
    assert {"sample-size", "initialisation"} <= {
        row["name"] for row in cli("reproduce", "--json").json["studies"]
    }
    refused = cli("reproduce", "synonym")
    assert refused.status == 2 and "Did you mean 'synonyms'" in refused.err


def test_a_study_writes_its_files_and_keeps_another_commands(cli, monkeypatch):
    def run(lab):
        plot = Plot("$x^{$", "x", "y", [Series("_a", ["one", "two"], [[0.1, 0.3], []])])
        return Findings(["<b>bold</b>"], [plot, Table("T", ["[red]"], [[[np.float64(0.256), None]]])])

    monkeypatch.setattr(study, "studies", lambda: {"toy": Study(title="Toy", source="nobody", run=run)})
    done = cli("reproduce", "toy", "--out", "here")
    assert done.status == 0 and "0.26 -" in done.out and "[red]" in done.out
    assert "&lt;b&gt;bold" in Path("here/report.html").read_text() and Path("here/plot.png").exists()
    assert cli("reproduce", "toy", "--out", "here", "--seeds", 3, "--json").json["seeds"] == [0, 1, 2]
    assert cli("reproduce", "toy", "--out", "here", "--seeds", 1).status == 2
    assert cli("reproduce", "toy", "--out", "here", "--seeds", 1, "--force", "--json").json["seeds"] == [0]


@pytest.mark.integration
def test_a_bare_network_and_its_model_agree():
    task = replace(ra.load_program("identity"), causal=False)
    run = ra.train(task, replace(two_layer.BARE, width=8, steps=100, samples=None))
    score = score_model(two_layer.as_model(run, task), task_data(task).held_out)
    assert score.loss == pytest.approx(run.scores["test"].loss, rel=1e-4)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:.*few-shot prompts correctly")  # true of a model trained for 20 steps
@pytest.mark.parametrize("name", studies())
def test_every_study_runs_in_the_small_mode(cli, typeset, name):
    result = cli("reproduce", name, "--small", "--out", "here", "--json").json
    assert result["small"] and result["summary"] and result["plots"]
    assert json.loads(Path("here/result.json").read_text())["plots"] == result["plots"]
    assert "data:image/svg" in Path(result["report"]).read_text()
    typeset([path.read_text() for path in Path("here").glob("tables/*.tex")])
    for path in Path("here").glob("figures/*.svg"):
        width, height = (
            float(ElementTree.parse(path).getroot().get(side)[:-2]) for side in ("width", "height")
        )
        assert height / width <= 7.51 / 3.3, path.name
