"""What the step-through page says of each step: its author's comments, and where its heads look."""

import html
import re
import runpy

import pytest
from tracr.rasp import rasp

import rasp_anchor as ra


def text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup)).split())


def comments(page):
    """By the variable that a head or some neurons write: the comments beside them."""
    units = re.findall(
        r"""<figure class="unit"[^>]*data-makes='\["(.*?)"(.*?)</figure>""", page.html, re.DOTALL
    )
    return {name: list(map(text, re.findall("<blockquote.*?</blockquote>", unit))) for name, unit in units}


PYTHON = '''
from tracr.rasp import rasp
import rasp_anchor as ra

def back(sop):
    # A helper's own note.
    return ra.shift(sop, default="#")

def build():
    """The whole story.

    Examples:
        Not for the page.
    """
    # <b>One</b> back,
    # and no further.
    one = back(rasp.tokens).named("one")
    # Only about the next line.
    two = back(one).named("two")
    three = back(two).named("three")  # noqa: E501
    four = ra.shift(three, default="# no comment").named("four")  # at its end

    def join(a, b):
        """Both, as a pair."""
        return a + b  # a detail

    return rasp.SequenceMap(join, four, ra.shift(four, default="-").named("five")).named("pair")
'''

TEXT = """# rasp-anchor {"vocab": "a b", "input": "a b", "max_len": 4}

def tally(flag) { return selector_width(select(flag, True, ==)); }

# How many there are of each.
firsts = tally(tokens == "a");
seconds = tally(tokens == "b");

# The place before.
before = select(indices, indices - 1, ==);

# last = aggregate(before, tokens, "-");
last = aggregate(before, firsts, 0);
more = last > seconds;  # "a" wins
"""


def test_python_comments_stand_beside_the_steps_that_they_are_about(tmp_path):
    (tmp_path / "mine.py").write_text(PYTHON)
    expr = runpy.run_path(str(tmp_path / "mine.py"))["build"]()
    page = ra.explain(ra.Program(expr=expr, vocab="ab", max_len=6), ["a"])
    assert comments(page) == {
        "one": ["<b>One</b> back, and no further."],
        "two": ["Only about the next line."],
        "three": [],
        "four": ["at its end"],
        "five": [],
        "pair": ["Both, as a pair."],
    }
    story, helpers = map(text, page.html.split("Data flow")[0].split("The helpers that it calls"))
    assert "The whole story." in story and "# Only about" in story and "Not for the page" not in story
    assert "def back" not in story and "A helper's own note." in helpers


def test_comments_of_text_stand_beside_the_steps_that_they_are_about(tmp_path):
    (tmp_path / "mine.rasp").write_text(TEXT)
    found = comments(ra.explain(ra.load_program(str(tmp_path / "mine.rasp"))))
    assert {name: remarks for name, remarks in found.items() if remarks} == {
        "firsts.share": ["How many there are of each."],  # once for a step, which has both heads
        "firsts": ["How many there are of each."],
        "last": ["The place before."],
        "more": ['"a" wins'],
    }


@pytest.mark.parametrize("layout", ["readable", "compact"])
@pytest.mark.parametrize(
    ("predicate", "words"),
    [
        (lambda key, query: key == query + 1, "one ID on"),
        (lambda key, query: key == query - 2, "2 IDs back"),
        (rasp.Comparison.EQ, "at its own ID"),
        (rasp.Comparison.LT, "at IDs up to its own minus 1"),
        (rasp.Comparison.GEQ, "at IDs from its own up"),
        (lambda key, query: abs(key - query) <= 1, "within one ID of its own"),
        (lambda key, query: 0 <= key - query <= 2, "at IDs from its own to its own plus 2"),
        (lambda key, query: (key - query) % 2 == 0, None),
    ],
)
def test_a_head_says_where_it_looks_by_id(predicate, words, layout):
    ids = ra.position_ids()
    count = rasp.SelectorWidth(rasp.Select(ids, ids, predicate))
    [head] = ra.compile(count, "a", 3, position_ids=[6], layout=layout).circuit.heads
    assert head.describe().startswith(f"count {words}:" if words else "count:")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("parity", "looks one ID on"),
        ("minesweeper", "looks within one ID of its next_column (by columns)"),
    ],
)
def test_no_page_shows_the_compiler_s_name_for_ids(name, words, tmp_path):
    task = ra.load_program(name, max_size=6, train_size=3, test_size=4)
    page = ra.explain(task)
    assert words in text(page.html) and "position_ids_" not in page.html

    task.compile().save(tmp_path / "model.safetensors")
    positions = task.assign_positions(task.example)
    page = ra.explain(ra.load(tmp_path / "model.safetensors"), task.example, positions=positions)
    assert "Each position looks" in text(page.html) and "position_ids_" not in page.html


def test_the_table_of_a_trace_has_the_same_words(cli):
    table = cli("run", "parity", 0, 1, "=", "--trace").out
    assert "head 0 (lookup one ID on) reads" in table and "position_ids_" not in table


def test_a_notebook_s_cells_are_listed_in_their_order(tmp_path):
    names = {"rasp": rasp}
    cells = [
        "same = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ)",
        "size = rasp.SelectorWidth(same)",
    ]
    for number, cell in enumerate(cells):
        (tmp_path / f"{number}.py").write_text(cell)
        names = runpy.run_path(str(tmp_path / f"{number}.py"), names)
    assert re.search(
        "same = .*size = ", text(ra.Program(expr=names["size"], vocab="a", max_len=2)._repr_html_())
    )


def test_the_lines_that_call_a_function_of_several_steps_are_listed_too():
    story = text(ra.load_program("attention")._repr_html_()).split("The helpers")[0]
    assert "pattern = matrices.softmax(scores)" in story and "def softmax(" in story
