"""Figures and tables leave the page, and the sentences are true of the records beside them."""

import csv
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.analysis.causal.records import Formation
from rasp_anchor.files.ledger import Source
from rasp_anchor.files.results import result_folder
from rasp_anchor.report import comparison_tables
from rasp_anchor.report.cohorts import cohorts, formation_sentence, recipe_decides
from rasp_anchor.report.comparison_exhibits import claims, panels
from rasp_anchor.report.comparison_tables import similarity_table
from rasp_anchor.report.drawings import HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.findings import Table
from rasp_anchor.studies import two_layer
from rasp_anchor.studies.calibration.families import FAMILIES

HOSTILE = r"=1+1 $\x$ & <b>50%</b>"


@pytest.fixture(scope="module")
def comparison():
    family = FAMILIES[0]
    models = {HOSTILE: family.task("mark").compile(), "other": family.task("pointer").compile()}
    return ra.compare(family.task("mark", rivals=("pointer",)), models, samples=100)


@pytest.fixture(scope="module")
def folder(comparison, tmp_path_factory):
    path = tmp_path_factory.mktemp("report")
    comparison.save(path)
    return path


def test_the_page_links_to_every_figure_and_table(folder):
    links = set(re.findall(r'href="((?:figures|tables)/[^"]+)"', (folder / "report.html").read_text()))
    assert links == {path.relative_to(folder).as_posix() for path in folder.glob("*/*")}
    assert {Path(link).suffix for link in links} == {".svg", ".pdf", ".csv", ".tex"}


def test_a_figure_opens_alone_at_column_width_with_its_text_as_text(folder):
    for path in folder.glob("figures/*.svg"):
        drawing = ElementTree.parse(path).getroot()
        assert drawing.get("width") == "237.6pt" and drawing.findall(".//{*}text")
        assert b"/FontFile2" in path.with_suffix(".pdf").read_bytes()
    texts = ElementTree.parse(folder / "figures/attention.svg").getroot().itertext()
    assert "attention" in texts and r"$\x$" in (folder / "figures/attention.svg").read_text()


def test_a_users_text_stays_text_in_tables(folder):
    [first, _] = csv.DictReader((folder / "tables/verdicts.csv").read_text().splitlines())
    assert (first["run"], first["verdict"]) == ("'" + HOSTILE, "match")
    latex = (folder / "tables/verdicts.tex").read_text()
    assert r"=1+1 \$\textbackslash{}x\$ \& \textless{}b\textgreater{}50\%" in latex


def test_python_gets_figures_and_plain_rows(comparison):
    assert comparison.figures()["agreement-with-each-program"].get_figwidth() == 3.3
    rows = comparison.tables()["tests"]
    assert all(row["low"] <= row["count"] / row["total"] <= row["high"] for row in rows) and len(rows) > 10


def test_exhibits_with_one_title_get_different_files():
    same = [Table("A/b", ["x"], [[1]]), Table("a b", ["x"], [[2]]), Table("…", ["x"], [[3]])]
    assert len(Exhibits([*same, HeatMaps("a-b", [HeatMap("a-b", [[0.5]], ["r"], ["c"])])]).files) == 8


def test_only_the_earlier_results_own_figures_are_replaced(tmp_path):
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/mine.svg").write_text("mine")
    for name in ("old", "new"):
        with result_folder(tmp_path, [], source=Source("draw")) as claimed:
            claimed.write({}, {f"figures/{name}.svg": b"drawn"})
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {"mine.svg", "new.svg"}
    with (
        pytest.raises(ra.RaspAnchorError, match="already exists"),
        result_folder(tmp_path, [], source=Source("draw")) as claimed,
    ):
        claimed.write({}, {"figures/mine.svg": b"drawn"})
    assert (tmp_path / "figures/mine.svg").read_text() == "mine"


def with_runs(comparison, **by_recipe):
    kinds = {"m": comparison.runs[0], "r": comparison.runs[1]}
    kinds["u"] = replace(kinds["m"], verdict="unexplained", hypothesis=None)
    runs = [
        replace(kinds[kind], model=None, recipe=recipe, seed=seed)
        for recipe, letters in by_recipe.items()
        for seed, kind in enumerate(letters)
    ]
    return replace(comparison, runs=runs, recipes={name: {"rate": 1} for name in by_recipe})


@pytest.mark.parametrize(
    ("outcomes", "decides"),
    [
        ({"a": "mmr", "b": "rrm"}, True),
        ({"a": "mmrr"}, False),
        ({"a": "mm", "b": "mm"}, False),
        ({"a": "mr", "b": "rm"}, False),
        ({"a": "mm", "b": "uu"}, False),
    ],
)
def test_the_recipe_is_said_to_decide_only_if_it_does(comparison, outcomes, decides):
    assert recipe_decides(with_runs(comparison, **outcomes)) == decides
    assert not recipe_decides(comparison)  # given models have no recipes


def test_a_cohort_s_sentence_counts_each_outcome(comparison):
    [cohort] = cohorts(with_runs(comparison, a="rmru"))
    assert re.findall(r"(\d) of 4", cohort.sentence) == ["2", "1", "1"]
    assert cohort.sentence.startswith("2 of 4 seeds found another algorithm, pointer.")


def test_a_group_s_agreement_is_not_credited_to_one_head(comparison):
    evidence = comparison.runs[0].followed
    step = evidence.steps[-1]
    assert claims(evidence)["L1H0"].startswith(f"L1H0 carries {step.name}")
    by_two = replace(step, effect=replace(step.effect, group=["L1H0", "L1H1"]))
    shared = claims(replace(evidence, steps=[by_two]))["L1H1"]
    assert shared.startswith(f"L1H1. L1H0 + L1H1 together carry {step.name}") and "carries" not in shared


@pytest.mark.parametrize("finding", ["undecided", "fails"])
def test_no_head_carries_a_variable_that_its_table_does_not_find(comparison, finding):
    evidence = comparison.runs[0].followed
    doubted = [replace(each, found=False, site=None, finding=finding) for each in evidence.variables]
    run = replace(comparison.runs[0], evidence=[replace(evidence, variables=doubted)])
    captions = claims(run.followed).values()
    assert len(captions) == 2 and all("does not confirm" in text and "carr" not in text for text in captions)
    assert {row[3] for row in similarity_table(replace(comparison, runs=[run])).rows} == {"no"}


def test_a_head_that_stands_for_two_compiled_ones_is_drawn_once(comparison):
    evidence = comparison.runs[0].followed
    first, second = evidence.steps
    [look] = second.likeness
    by_the_first = replace(second, likeness=[replace(look, closest="L0H0", credited="L0H0")])
    run = replace(comparison.runs[0], evidence=[replace(evidence, steps=[first, by_the_first])])
    _, learned = panels(replace(comparison, runs=[run]))
    [drawn] = learned.maps.panels
    assert f"for {first.name}" in drawn.caption and f"for {second.name}" in drawn.caption


def test_the_paper_s_table_merges_seeds_and_the_csv_keeps_them(comparison):
    table = comparison_tables.tests_table(with_runs(comparison, a="mmmr"))
    assert {row[0] for row in table.rows} == {f"a, seed {seed}" for seed in range(4)}
    brief = [dict(zip(table.brief.columns, row, strict=True)) for row in table.brief.rows]
    passing = {(row["program"], row["seeds"]) for row in brief if row["variable"] == "nothing else"}
    assert passing == {(comparison.runs[0].hypothesis, 3), ("pointer", 1)}


@pytest.mark.parametrize(
    ("agreement", "formed_at", "words"),
    [
        ([0, 0.9, 0.9, 1], 10, "stays at 0.8 or more from step 10"),
        ([0, 0.9, 0.3, 1], 30, "at step 10, dips, and stays up from step 30"),
        ([0, 0.9, 0.9, 0.5], None, "at step 10, but does not hold at the end"),
        ([0, 0, 0.1, 0.5], None, "at no checkpoint"),
    ],
)
def test_a_dip_is_told(agreement, formed_at, words):
    curve = {"steps": [0, 10, 20, 30], "similarity": agreement, "agreement": agreement}
    assert words in formation_sentence(Formation(name="x", group=["L0H0"], formed_at=formed_at, **curve), 0.8)


def test_the_two_layer_study_compares_like_with_like():
    scores = dict(zip(two_layer.VARIANTS, ([1], [0.4], [0.9], [0.1]), strict=True))
    sentence = two_layer.summary(scores, [])[1]
    assert "With 1000, they average 40%, two full layers 90%, and one full layer 10%" in sentence


def test_a_task_from_a_file_is_named_after_the_file(cli):
    Path("mine.py").write_text(
        "from rasp_anchor.studies.calibration.families import FAMILIES\nfrom dataclasses import replace\n"
        "task = replace(FAMILIES[0].task('mark'), name='')"
    )
    cli("compile", "mine.py:task", "-o", "m.safetensors")
    result = cli("compare", "mine.py:task", "--model", "m.safetensors", "--samples", 40, "--json").json
    assert Path(result["report"]) == Path("reports/mine/report.html")


@pytest.mark.parametrize("spelling", ["L0H0", "0.0"])
def test_scan_shows_one_head(cli, spelling):
    head = cli("scan", "identity", "--head", spelling, "--json").json["head"]
    assert head["shift"] == 1 and head["pattern"][3][2] == 1
    assert "from L0H0 to L1H0" in cli("scan", "identity", "--head", "L2H0").err


@pytest.mark.parametrize(
    ("length", "positions", "words"),
    [(42, range(43), "all its 43 positions"), (119, [0, *range(21, 120)], "Positions 1 to 20 of")],
)
def test_a_scan_keeps_the_last_row_and_says_what_it_leaves_out(cli, length, positions, words):
    ra.compile(ra.shift(rasp.tokens), vocab="ab", max_len=length).save("model.safetensors")
    command = ["scan", "model.safetensors", "--text", "a" * (length - 1) + "b", "--head", "L0H0"]
    head = cli(*command, "--json").json["head"]
    assert head["positions"] == list(positions) and head["tokens"][-1] == "b"
    assert head["pattern"][-1][-2] == pytest.approx(1) and words in cli(*command).out
