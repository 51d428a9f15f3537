import html
import re

import pytest
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.report.source import ProgramSource


def text(drawn):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", drawn, flags=re.DOTALL)).split())


def test_a_program_shows_its_source_and_its_example():
    drawn = text(ra.load_program("histogram")._repr_html_())
    assert "classics.py" in drawn and "same_letter" in drawn
    assert "count 1 3 2 3 2 3" in drawn


def test_a_program_that_raises_still_draws():
    program = ra.Program(expr=1 / rasp.tokens, vocab=[0], max_len=1, example=[0])
    assert "ZeroDivisionError" in program._repr_html_()


def test_a_model_shows_its_heads():
    drawn = text(ra.load_program("identity").compile()._repr_html_())
    assert "shift by 1" in drawn and "broadcast" in drawn


def test_markup_stays_text():
    name = "<script>alert(1)</script>"
    program = ra.Program(
        expr=ra.shift(rasp.tokens).named(name), vocab=[name], max_len=2, example=[name], name=name
    )
    for subject in (program, program.compile(), ra.explain(program)):
        assert "<script" not in subject._repr_html_()
    assert name not in ra.explain(program).html


def test_folded_expressions_count_as_their_variables_source():
    marked = rasp.tokens == 3
    moved = ra.shift(marked).named("moved")
    key = ra.broadcast(rasp.tokens, moved).named("key")
    [listing] = ProgramSource(key, ra.compile(key, vocab=range(5), max_len=3).circuit.variables).listings()
    assert [line.variables for line in listing.lines] == [[], ["moved"], ["moved"], ["key"]]


def test_explain_wants_a_program_and_an_input():
    with pytest.raises(ra.RaspAnchorError, match=r"ra\.Program"):
        ra.explain(rasp.tokens, [1])
    with pytest.raises(ra.RaspAnchorError, match="empty"):
        ra.explain(ra.Program(expr=rasp.tokens, vocab=[1], max_len=1))
