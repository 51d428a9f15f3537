"""Compiled weights against tracr's interpreter."""

import pytest
from cases import CASES
from hypothesis import example, given, settings
from hypothesis import strategies as st
from random_programs import check_program, count_refusals, some_inputs
from tracr.compiler import test_cases

import rasp_anchor as ra

pytestmark = pytest.mark.filterwarnings("ignore::rasp_anchor.errors.RaspAnchorWarning")
layouts = pytest.mark.parametrize("layout", ["readable", "compact"])
TRACRS = [(case, False) for case in test_cases.TEST_CASES + test_cases.UNSUPPORTED_TEST_CASES]
TRACRS += [(case, True) for case in test_cases.CAUSAL_TEST_CASES]


@layouts
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_programs_that_trouble_tracr(case, layout):
    expr = case.build()
    model = ra.compile(expr, case.vocab, case.max_len, causal=case.causal, layout=layout)
    refusals = count_refusals(model, expr, [case.witness, *some_inputs(case.vocab, case.max_len, 130)])
    assert refusals == 0 or case.name == "token_after_anchor"  # which is loud about a second anchor


@layouts
@pytest.mark.parametrize(("case", "causal"), TRACRS, ids=[case["testcase_name"] for case, _ in TRACRS])
def test_tracrs_own_cases(case, causal, layout):
    expr, vocab, max_len = case["program"], sorted(case["vocab"]), case["max_seq_len"]
    model = ra.compile(expr, vocab, max_len, causal=causal, layout=layout)
    refusals = count_refusals(model, expr, some_inputs(vocab, max_len, 20))
    if "test_input" in case:
        assert count_refusals(model, expr, [list(case["test_input"])]) == 0
    else:
        assert refusals == 0


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from(["readable", "compact"]))
@example(1165, "compact")  # a guard reads a variable that its head does not
@example(2666, "readable")  # a copy that nothing reads still makes an assumption
def test_random_programs_are_right_or_loud(seed, layout):
    check_program(seed, layout)


@layouts
def test_few_random_programs_are_loud(layout):
    """A compiler that refused every program, or every input, would be "right or loud" too."""
    assert [check_program(seed, layout) for seed in range(100)].count("right") >= 88
