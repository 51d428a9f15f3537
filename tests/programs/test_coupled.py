"""The position-coupled programs, against plain Python, through their compiled weights."""

from functools import cache
from itertools import accumulate, product
from operator import xor

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rasp_anchor as ra
from rasp_anchor.language.interpreter import interpret
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.scoring import score_model

NAMES = ("addition", "multiplication", "parity", "coupled-copy", "coupled-reverse", "minesweeper")


@cache
def compiled(name, layout="compact"):
    task = ra.load_program(name)
    return task, task.compile(layout=layout)


def answer(name, text):
    task, model = compiled(name)
    reply = task.generate(text, model)
    assert reply.ended
    return reply.answer


# The paper numbers IDs from 1, as 0 is its BOS. Its addition example starts at 5, and its parity one at 2.
@pytest.mark.parametrize(
    ("name", "text", "tokens", "start", "ids"),
    [
        ("addition", "653+49", "653+049=2070", 5, ["678967898765"]),
        ("multiplication", "7595*79", "7595*79=500006", 1, ["34567567654321"]),
        ("parity", "010011", "010011=011101", 2, ["3456782345678"]),
        ("coupled-copy", "477", "477=477", 1, ["2341234"]),
        ("coupled-reverse", "479", "479=974", 1, ["1234321"]),
        ("minesweeper", "MEE/EEM", "MEEEEM=M2112M", 1, ["2342341234234", "2223331222333"]),
    ],
)
def test_tokens_and_ids_are_those_of_the_paper(name, text, tokens, start, ids):
    task = ra.load_program(name)
    examples = task_data(task).respond([task.prompt(text)])
    assert "".join(map(str, examples.inputs()[0])) == tokens
    assert ["".join(str(place + start) for place in table) for table in examples.position_ids()[0]] == ids


@pytest.mark.parametrize("layout", ["compact", "readable"])
@pytest.mark.parametrize("name", NAMES)
def test_weights_agree_with_the_interpreter_at_every_position(name, layout):
    task, model = compiled(name, layout)
    examples = task_data(task).draw_sizes(np.random.default_rng(0), 6, 1, 4)
    inputs, positions = examples.inputs(), examples.position_ids()
    inputs.append(task.example)
    positions.append(task.assign_positions(task.example))
    expected = [
        interpret(task.expr, tokens, causal=True, positions=ids)[id(task.expr)]
        for tokens, ids in zip(inputs, positions, strict=True)
    ]
    assert model.run_batch(inputs, positions=positions) == expected


@settings(max_examples=10)
@given(st.integers(0, 10**200 - 1), st.integers(0, 10**200 - 1))
@example(10**200 - 1, 1)
@example(10**200 - 1, 10**200 - 1)
@example(0, 0)
def test_addition(first, second):
    assert answer("addition", f"{first}+{second}") == str(first + second)


def test_addition_of_every_pair_of_columns_with_and_without_a_carry():
    task, model = compiled("addition")
    pairs = [(10 * a + low, 10 * b + low) for a, b in product(range(100), repeat=2) for low in (0, 5)]
    transcripts = task_data(task).respond([task.prompt(f"{a:03}+{b:03}") for a, b in pairs])
    assert [int(task.write("", row[:-1])) for row in transcripts.answers()] == [a + b for a, b in pairs]
    assert score_model(model, transcripts, "exact match").accuracy == 1


def test_the_adder_has_one_block_two_heads_and_logarithmic_width():
    widths = []
    for size in (14, 62, 254):
        model = ra.load_program("addition", max_size=size).compile(layout="compact")
        assert model.network.blocks == 1
        assert len(model.weights["blocks.0.attn.W_Q"]) == 2
        widths.append(model.weights["W_E"].shape[1])
    assert widths[2] <= 4 + 2 * 8  # at most two columns for each doubling


@settings(max_examples=15)
@given(st.integers(0, 10**100 - 1), st.integers(0, 99))
@example(10**100 - 1, 99)
@example(0, 0)
def test_multiplication(first, second):
    assert answer("multiplication", f"{first}*{second}") == str(first * second)


def test_multiplication_by_every_factor():
    task, model = compiled("multiplication")
    numbers = [99999999, 10101011, *np.random.default_rng(0).integers(10**7, 10**8, 8).tolist()]
    pairs = list(product(numbers, range(100)))
    transcripts = task_data(task).respond([task.prompt(f"{a}*{b}") for a, b in pairs])
    assert [int(task.write("", row[:-1])) for row in transcripts.answers()] == [a * b for a, b in pairs]
    assert score_model(model, transcripts, "exact match").accuracy == 1


@settings(max_examples=15)
@given(st.text("01", min_size=1, max_size=200))
@example("1" * 200)
def test_parity(bits):
    task, model = compiled("parity")
    reply = task.generate(bits, model)
    assert reply.response == list(accumulate(map(int, bits), xor))
    assert reply.answer == str(bits.count("1") % 2)


@settings(max_examples=10)
@given(st.text("0123456789", min_size=1, max_size=300))
@example("0123456789" * 30)
def test_copy_and_reverse(digits):
    assert answer("coupled-copy", digits) == digits
    assert answer("coupled-reverse", digits) == digits[::-1]


@settings(max_examples=15)
@given(st.integers(1, 14), st.integers(1, 14), st.floats(0, 1), st.integers(0, 99))
@example(14, 14, 0.85, 0)
@example(5, 1, 0.5, 0)
def test_minesweeper(rows, columns, density, seed):
    mines = np.random.default_rng(seed).random((rows, columns)) < density
    counts = np.lib.stride_tricks.sliding_window_view(np.pad(mines, 1), (3, 3)).sum(axis=(2, 3))
    board = "".join("".join(row) + "/" for row in np.where(mines, "M", "E"))
    assert answer("minesweeper", board).split("/") == [
        "".join(r) for r in np.where(mines, "M", counts.astype(str))
    ]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("addition", " 653 + 49 = ", "702"),
        ("addition", "007+001", "8"),
        ("multiplication", "79 x 7595", "600005"),
        ("minesweeper", "m e e e", "M1/11"),
        ("minesweeper", "MEEEEEEE EEEEEEEE", "M1000000/11000000"),
        ("minesweeper", "M\r\nE\r\nE\r\nE\r\n", "M/1/0/0"),
    ],
)
def test_prompts_are_read_as_people_type_them(name, text, expected):
    assert answer(name, text) == expected


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("addition", "", "such as 653.49"),
        ("addition", "-3+4", "whole numbers"),
        ("addition", "1.5+2", "whole numbers"),
        ("addition", "1+2+3", "two whole numbers"),
        ("addition", "\N{ARABIC-INDIC DIGIT ONE}+2", "whole numbers"),
        ("addition", "1" * 201 + "+1", "max_size"),
        ("multiplication", "123*456", "99 or less"),
        ("parity", "012", "bits"),
        ("minesweeper", "MEE/EE", "equally long"),
        ("minesweeper", "MEE", "square"),
        ("minesweeper", "E" * 15 + "/", "16 position IDs"),
    ],
)
def test_bad_prompts_are_refused_with_advice(name, text, advice):
    with pytest.raises(ra.RaspAnchorError, match=advice):
        answer(name, text)


def test_minesweeper_starts_on_smaller_boards_only_when_it_trains_for_large_ones():
    small = ra.load_program("minesweeper", train_size=4, test_size=6)
    large = ra.load_program("minesweeper", train_size=9, test_size=11)
    assert small.recipes["coupled"].growth == 0 < large.recipes["coupled"].growth
    with pytest.raises(ra.RaspAnchorError, match="Give a whole number"):
        ra.load_program("minesweeper", train_size="nine")
