import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.errors import RaspAnchorWarning

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def comparison():
    fillers = ["</td>", "&amp;", ("a", 1), "[bold]", 2.5]
    key = ra.broadcast(rasp.tokens, ra.shift(rasp.tokens == MARKUP).named(MARKUP)).annotated(idea=MARKUP)
    sampler = ra.planted([MARKUP, fillers], fillers=fillers, length=5)
    task = ra.Task(expr=key, vocab=[MARKUP, *fillers], max_len=5, causal=True, sampler=sampler, name=MARKUP)
    model = task.compile()
    broken = model.with_weights({name: 0 * array for name, array in model.weights.items()})
    return ra.compare(task, {MARKUP: model, "broken": broken})


def test_the_users_text_stays_text(comparison, tmp_path):
    comparison.save(tmp_path)
    for html in ((tmp_path / "report.html").read_text(), comparison._repr_html_()):
        assert "<img src=x" not in html and "&lt;img" in html
    runs = json.loads((tmp_path / "result.json").read_text())["runs"]
    assert [(run["model"], run["verdict"]) for run in runs] == [(MARKUP, "match"), ("broken", "not-learned")]


def test_a_saved_comparison_is_not_replaced_unasked(comparison, tmp_path):
    comparison.save(tmp_path)
    with pytest.raises(ra.RaspAnchorError, match="already exists"):
        comparison.save(tmp_path)


@pytest.mark.integration
@pytest.mark.parametrize("width", [380, 1280])
def test_the_page_works_offline_and_fits_the_window(comparison, tmp_path, open_page, width):
    comparison.save(tmp_path)
    page = open_page(tmp_path / "report.html", width=width)
    assert page.locator(".outcomes .badge").all_inner_texts() == ["match", "not-learned"]
    assert page.locator(".panels .heat-map").count() == 5  # the broken model's one head is drawn once
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    comparison = ra.compare("identity", seeds=1)
    comparison.save(folder)
    return comparison, folder / "report.html"


def answers(run):
    return run.locator(".answer code").all_inner_texts()


@pytest.mark.integration
@pytest.mark.parametrize("width", [380, 1280])
def test_any_run_opens_on_any_input(trained, open_page, width):
    comparison, path = trained
    page = open_page(path, width=width)
    page.get_by_text("seed 0: rival (prefix)").click()
    run = page.locator("#run-2")
    run.locator(".heads figure").first.wait_for()
    assert run.locator(".heads figure").count() == run.locator(".heads .scale").count() == 4
    assert answers(run) == [str(comparison.answer)] * 2
    effects = [step.effect for step in comparison.runs[1].followed.steps]
    assert run.locator(".patched-answer").all_inner_texts() == [str(e.shown_answer) for e in effects]

    def shading():
        return run.locator(".heads rect[fill-opacity]").evaluate_all(
            "all => all.map(r => r.getAttribute('fill-opacity'))"
        )

    run.locator("select").select_option(index=2)
    tokens = run.locator("select").input_value()
    key = tokens.split()[tokens.split().index("3") + 1]
    assert answers(run) == [key, key]
    stored = sum(map(float, shading()))
    for typed, expected in (
        (tokens, [key, key]),
        ("50 3 77 21 22 23 24 25 26", ["77", "77"]),
        ("3 oops", []),
    ):
        run.locator("input").fill(typed)
        run.get_by_role("button", name="Run").click()
        assert answers(run) == expected
        if typed == tokens:  # the page's own forward pass gives the stored attention
            assert sum(map(float, shading())) == pytest.approx(stored, abs=0.5)
    assert "Unknown token" in run.locator("[role=status]").first.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def run_typed(run, text):
    run.locator("input").fill(text)
    run.get_by_role("button", name="Run").click()


@pytest.mark.integration
def test_a_badge_opens_its_run_again(trained, open_page):
    page = open_page(trained[1])
    for _ in range(2):
        page.get_by_text("seed 0: match").click()
        assert page.locator("#run-1[open]").count() == 1
        page.locator("#run-1 > summary").click()
        assert page.locator("#run-1[open]").count() == 0


@pytest.mark.integration
def test_the_menu_and_the_printed_page_name_the_input_that_is_drawn(trained, open_page):
    page = open_page(trained[1])
    page.get_by_text("seed 0: match").click()
    run = page.locator("#run-1")
    for typed in ("50 3 77", "3 60 21 22"):
        run_typed(run, typed)
        assert run.locator("select").input_value() == typed
    assert run.locator(".answer").first.inner_text() == "At position 3 it answers 60."
    page.emulate_media(media="print")
    assert "On the input 3 60 21 22." in run.inner_text()

    page.emulate_media(media="screen")
    run.locator("select").select_option(index=1)
    listed = run.locator("select").input_value()
    assert run.locator(".shown-input code").inner_text() == listed and not run.locator("input").input_value()
    assert run.locator(".heat-map").last.locator(".row-label").all_text_contents() == listed.split()


@pytest.mark.integration
def test_a_second_anchor_is_refused_in_words_about_the_input(trained, open_page):
    page = open_page(trained[1])
    page.get_by_text("seed 0: match").click()
    run_typed(page.locator("#run-1"), "3 20 3 21 22")
    refusal = page.locator("#run-1 [role=status]").inner_text()
    assert "after_anchor: 1 and 3" in refusal and "Aggregate" not in refusal


@pytest.mark.integration
def test_a_listed_input_that_the_compiled_model_refuses_gets_no_answer(open_page, tmp_path):
    def with_two_anchors_at_times(rng, count):
        rows = rng.integers(4, 9, size=(count, 5))
        rows[np.arange(count), rng.integers(4, size=count)] = 3
        rows[rng.random(count) < 0.4, 0] = 3
        return rows

    key = ra.broadcast(rasp.tokens, ra.shift(rasp.tokens == 3).named("marked")).named("key")
    task = ra.Task(expr=key, vocab=range(3, 9), max_len=5, causal=True, sampler=with_two_anchors_at_times)
    compiled = task.compile()
    outputs = compiled.readout.values
    unguarded = ra.from_weights(
        compiled.weights, vocab=compiled.vocab, causal=True, bos=True, outputs=outputs
    )
    with pytest.warns(RaspAnchorWarning, match="refuses"):
        ra.compare(task, {"unguarded": unguarded}, samples=30).save(tmp_path)
    page = open_page(tmp_path / "report.html")
    assert "unless key selects at most one position" in page.locator("main > .note").last.inner_text()

    side = page.locator("#run-1 .compiled .heads")
    refused = []
    for index, text in enumerate(page.locator("option").all_inner_texts()):
        page.locator("select").select_option(index=index)
        refused.append(bool(compiled.attempt([list(map(int, text.split()))])[1]))
        assert side.locator(".answer").count() == (not refused[-1])
    assert set(refused) == {True, False} and "Aggregate" not in page.locator("main").inner_text()


def bits(rng, count):
    return rng.integers(2, size=(count, 6))


EARLIER = ra.shift(rasp.tokens, default=0).named("earlier")
SUMS = rasp.SequenceMap(lambda a, b: a + 2 * b, EARLIER, rasp.tokens)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("settings", "scored", "when_new"),
    [
        ({"expr": SUMS, "every_position": True}, range(6), range(3)),
        ({"expr": SUMS, "scored": rasp.Map(lambda index: index % 2 == 0, rasp.indices)}, [0, 2, 4], range(3)),
        ({"expr": ra.mean(rasp.tokens), "every_position": True}, range(6), range(3)),
    ],
)
def test_an_input_has_one_answer_whether_listed_or_typed(open_page, tmp_path, settings, scored, when_new):
    task = ra.Task(vocab=[0, 1], max_len=6, causal=True, sampler=bits, **settings)
    model = task.compile()
    ra.compare(task, {"compiled": model}, samples=20).save(tmp_path)
    run = open_page(tmp_path / "report.html").locator("#run-1")

    def check(text, positions):
        outputs = model.run(list(map(int, text.split())))
        for position in positions:
            shown = run.locator(f".answer [data-position='{position}']").all_inner_texts()
            assert list(map(float, shown)) == pytest.approx([outputs[position]] * 2, abs=1e-4)
        assert len(answers(run)) == 2 * len(positions)

    for index in (0, 1):  # the first is the example, which comes from a patch
        run.locator("select").select_option(index=index)
        text, listed = run.locator("select").input_value(), answers(run)
        check(text, scored)
        run_typed(run, text)
        assert answers(run) == listed
    run_typed(run, "1 1 0")
    check("1 1 0", when_new)


@pytest.mark.integration
def test_printing_opens_every_section_and_cuts_no_table(trained, open_page):
    page = open_page(trained[1], width=700)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0 and page.locator(".heads figure").count() == 8
    assert page.locator("table").evaluate_all("all => all.every(t => t.getBoundingClientRect().right <= 700)")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("details[open]").count() == 0


@pytest.mark.integration
@pytest.mark.parametrize(("count", "megabytes"), [(10, 5), (100, 10)])
def test_the_page_stays_small_for_many_models(trained, open_page, tmp_path, count, megabytes):
    comparison = trained[0]
    runs = [replace(comparison.runs[seed % 2], seed=seed) for seed in range(count)]
    models = {run.name: comparison.models[f"{run.recipe}, seed 0"] for run in runs}
    replace(comparison, runs=runs, attachments=replace(comparison.attached, models=models)).save(tmp_path)
    assert (tmp_path / "report.html").stat().st_size < megabytes * 1e6
    last = open_page(tmp_path / "report.html").locator(f"#run-{count}")
    last.locator("summary").first.click()
    last.locator(".heads figure").first.wait_for()
    assert answers(last) == [str(comparison.answer)] * 2


@pytest.mark.integration
def test_any_cell_of_a_scan_shows_its_head_and_the_downloads_follow(cli, open_page):
    cli("scan", "composite", "--out", "my scan.html")
    page = open_page(Path("my scan.html"), width=380)

    def downloaded(link):
        with page.expect_download() as started:
            link.click()
        return started.value.suggested_filename, Path(started.value.path()).read_bytes()

    page.locator("[data-cell='2.0']").first.click()
    assert re.match(r"head L2H0: .*compiled as broadcast", page.locator(".chosen figcaption").inner_text())
    assert "L0H0" not in page.locator(".downloads").inner_text()
    name, svg = downloaded(page.locator(".downloads li", has_text="Head L2H0").get_by_role("link"))
    assert "l2h0" in name and ElementTree.fromstring(svg).get("aria-label").startswith("head L2H0")
    assert downloaded(page.get_by_role("link", name="CSV"))[1].startswith(b"layer,head,shift")

    assert cli(*shlex.split(page.locator("pre.command").inner_text())[1:]).status == 0
    page = open_page(Path("my scan.html"))
    name, pdf = downloaded(page.locator(".downloads li", has_text="Head L2H0").get_by_text("PDF"))
    assert "l2h0" in name and pdf.startswith(b"%PDF")
