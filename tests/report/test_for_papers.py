"""Names, numbers, tables and figures fit a paper, and lose nothing without saying so."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rasp_anchor.report.drawings import Box, Diagram, HeatMap, HeatMaps
from rasp_anchor.report.exhibits import Exhibits
from rasp_anchor.report.findings import Plot, Series, Table
from rasp_anchor.report.labels import abridged, number
from rasp_anchor.report.latex import tabular
from rasp_anchor.report.tex_text import escaped

PATHS = [f"experiments/a-sweep-over-initial-scales/rate-0.001/seed-{seed}/last/model.pt" for seed in range(5)]


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.004, "0.004"), (-0.003, "-0.003"), (-0.0, "0.00"), (4e-7, "4e-07"), (0.04, "0.04"), (0.256, "0.26")],
)
def test_a_small_number_shows_its_size(value, text):
    assert Table("T", ["effect"], [[np.float32(value)]]).cells() == [[text]]


@settings(max_examples=50)
@given(st.floats(-10, 10))
def test_only_zero_prints_as_zero(value):
    assert float(number(value)) == pytest.approx(value, rel=0.5, abs=0)


def test_long_names_keep_the_part_that_differs():
    assert list(abridged(PATHS, 24).values()) == [f"…seed-{seed}/last/model.pt" for seed in range(5)]
    assert abridged(["short", PATHS[0]], 14) == {"short": "short", PATHS[0]: "…last/model.pt"}


@settings(max_examples=50)
@given(st.lists(st.lists(st.sampled_from(["aaaa/", "b-", "1", "…", " (2)"]), max_size=9).map("".join)))
def test_different_names_get_different_short_labels(names):
    labels = abridged(names, 12)
    assert len(set(labels.values())) == len(set(names))
    assert all(len(label) <= 12 and (label == name or len(name) > 12) for name, label in labels.items())


def test_file_names_keep_the_part_that_differs():
    names = Exhibits(
        Table(f"{path}: at the end", ["x"], [[1]]) for path in ["a" * 60 + p for p in PATHS]
    ).by_name
    assert [re.findall(r"\d+", name)[-1] for name in names] == list("01234")


@settings(max_examples=50)
@given(st.text(st.sampled_from("a\\{}$&#%_^~[*-")))
def test_no_special_character_reaches_latex(text):
    plain = re.sub(r"\\[#$%&_{}]|\\text[a-z]+\{\}|\{[\[*]?\}", "x", escaped(text))
    assert set(plain) <= set("ax-") and "--" not in plain


def test_a_table_says_what_did_not_fit():
    source = tabular(Table("T", ["n"] * 40, [[row] * 40 for row in range(1000, 1290)]), "t.csv")
    rows = re.findall(r"^\d.*", source, flags=re.MULTILINE)
    assert f"first {len(rows)} of 290 rows and {rows[0].count('&') + 1} of 40 columns" in source
    assert "t.csv" in source and "t.csv" not in tabular(Table("T", ["n"], [[1]]), "t.csv")


@pytest.mark.integration
def test_any_text_is_set_and_can_be_read(typeset):
    names = ["λ ≤ ▁the", "Ġcafé 中 😀", r"50% $x_1^2$ \a{b} #~&", '[*] -- "q"', "\x00\t\u200b"]
    pdf = typeset([tabular(Table("λ\n", ["name", "effect"], [[name, -0.003] for name in names]), "t.csv")])
    text = subprocess.run(
        ["pdftotext", "-layout", pdf, "-"], capture_output=True, text=True, check=True
    ).stdout
    for expected in ("λ ≤", "U+4E2D", "U+1F600", "50%", r"\a{b}", "[*] --", "\N{MINUS SIGN}0.003", "U+200B"):
        assert expected in text


@pytest.mark.integration
@pytest.mark.parametrize("points", [10, 11, 12])
def test_any_table_fits_the_page(typeset, points):
    texts = st.text(max_size=12) | st.text("Wm il_/-\n", max_size=150)
    cells = texts | st.floats() | st.integers() | st.none() | st.lists(st.floats(0, 1), max_size=30)
    tables = []

    @settings(max_examples=25)
    @given(
        st.lists(texts, min_size=1, max_size=14), st.lists(cells, min_size=1, max_size=20), st.integers(0, 70)
    )
    def collect(columns, pool, count):
        places = np.arange(count * len(columns)).reshape(count, len(columns)) % len(pool)
        tables.append(Table("T", columns, [[pool[place] for place in row] for row in places]))

    collect()
    # Each character fills whole lines, so that one which is wider than we think overflows.
    codes = [
        *range(0x21, 0x180),
        *range(0x391, 0x3CA),
        *range(0x2010, 0x2027),
        *range(0x2190, 0x22C6),
        0x2581,
    ]
    for start in range(0, len(codes), 3):
        tables.append(Table("T", ["x"], [[chr(code) * 150] for code in codes[start : start + 3]]))
    typeset([tabular(table, "t.csv") for table in tables], points)


def texts_of(figure):
    """Each text that is drawn, with its box in pixels."""
    figure.draw_without_rendering()
    texts = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    for axes in figure.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label] if axes.axison else []
        for axis in (axes.xaxis, axes.yaxis) if axes.axison else ():
            low, high = sorted(axis.get_view_interval())
            texts += [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
    return [(text.get_text(), text.get_window_extent()) for text in texts if text.get_text()]


def attention(length, models, heads):
    tokens = ["312"] * length
    maps = [
        HeatMap(f"L{head}H0", np.eye(length), tokens, tokens, group=PATHS[model])
        for model in range(models)
        for head in range(heads)
    ]
    return HeatMaps("Attention", maps)


def scores(xs, labels):
    return Plot(
        "Agreement", "x", "agreement", [Series(label, xs, [[0.2, 0.9]] * len(xs)) for label in labels]
    )


FIGURES = {
    "five paths": scores(PATHS, ["identity", "prefix", "pointer"]),
    "paths in the legend": scores([1 / 6, 2 / 6, 3 / 6, 0.51, 1], PATHS),
    "a hundred models": scores([f"model {n}" for n in range(100)], [f"program {n}" for n in range(40)]),
    "many heads": attention(16, models=3, heads=5),
    "a long input": attention(100, models=1, heads=1),
    "a deep model": Diagram("Deep", 200, 3000, [], [], [Box(0, 0, 50, 50, "#fff")], []),
}


@pytest.mark.integration
@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_fits_a_column_and_no_labels_run_together(name):
    figures = Exhibits([FIGURES[name]]).figures().values()
    for figure in figures:
        assert figure.get_figwidth() == 3.3 and figure.get_figheight() <= 7.5
        texts = texts_of(figure)
        for place, (text, box) in enumerate(texts):
            assert figure.bbox.padded(1).contains(box.x0, box.y0), text
            assert figure.bbox.padded(1).contains(box.x1, box.y1), text
            # A box has some blank room above and below its letters.
            assert not [other for other, beside in texts[:place] if box.padded(-1).overlaps(beside)], text
    if isinstance(FIGURES[name], HeatMaps):
        assert sum(len(axes.images) for each in figures for axes in each.axes) == len(FIGURES[name].panels)
