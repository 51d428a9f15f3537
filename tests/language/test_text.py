"""`.rasp` text. The outputs in text_cases.json are those of the original interpreter, tech-srl/RASP."""

import itertools
import json
import operator
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rasp_anchor as ra
from rasp_anchor.language.text.example import on_example
from rasp_anchor.language.text.session import Session
from rasp_anchor.language.text.source import Source, TextError
from rasp_anchor.language.values import agree

CASES = json.loads(Path(__file__).with_name("text_cases.json").read_text())


def value_of(text):
    session = Session()
    session.run(Source.of(text, "test.rasp"))
    return session.scope["out"]


def compiled(text, vocab, max_len, **options):
    return ra.compile(ra.from_rasp(text)["v"], vocab, max_len, **options)


@pytest.mark.parametrize("layout", ["readable", "compact"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_the_weights_give_the_original_interpreters_outputs(case, layout):
    expr = ra.from_rasp(case["text"])[case["name"]]
    model = ra.compile(expr, case["vocab"], case["max_len"], layout=layout)
    for tokens, expected in case["outputs"].items():
        assert agree(model.run(list(tokens)), expected, 1e-4)
        assert agree(expr(list(tokens)), expected)
    assert ra.prove(model, expr).holds


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-3^2;", 9),
        ("2^3^2;", 64),
        ("9%5*2;", 9),
        ("not 2==1;", False),
        ("3>2>1;", False),
        ("1 or 0 and 0;", 0),
        ("1 if True else 2 if False else 3;", 3),
        ("1 if True else missing;", 1),
        ('"a" + "b" in ["ab"];', True),
        ("round(2.5), round(3.5), 7/2;", [2, 4, 3.5]),
        ('{k: v*2 for k, v in zip(["a", "b"], range(1, 5, 2))};', {"a": 2, "b": 6}),
        ('n = 0; for k in {"x": 1, "y": 2} { n = n + 1; last = k; } [n, last, out];', [2, "y", "y"]),
        ("def f() { return late; } late = 4; f();", 4),
        ("x = 1; def f(length) { x = 2; return length; } f(3) + x;", 4),
        ("def add(a) { def to(b) { return a + b; } return to; } add(1)(2);", 3),
        ('tokens_bool("0"), tokens_float("1"), tokens_asis([4]), tokens([4]);', [[True], [1.0], [4], ["4"]]),
        ('tokens = tokens_int; (tokens + 1)("12");', [2, 3]),
        ('(indices and 2)("ab"), tokens[5]("ab"), tokens[-2]("ab");', [[False, True], [0, 0], ["a", "a"]]),
        ('select(indices, indices, <)("ab");', [[False, False], [True, False]]),
        ('mark_first_instance(tokens, "a")("baa");', [False, True, False]),
        ('aggregate(select_from_last(tokens, "a"), indices)("aab");', [1, 1, 1]),
        ('min(indices, 1)("abc"), max(2, 3), contains(tokens, "z")("a");', [[0, 1, 1], 3, [False]]),
        ('\ufeffset selector example "§#"\r\n1;\t# why\r\ns-op examples off\r\nexit\r\nmissing;', 1),
        ('load_it = 1; set = 2; show s-op example draw(tokens, "a"); load_it + set;', 3),
    ],
)
def test_meanings(text, expected):
    assert value_of(text) == expected


@pytest.mark.parametrize(
    ("text", "line", "underlined", "advice"),
    [
        ("a = 1;\nb = tokns;", 2, "tokns", "Did you mean tokens?"),
        ("a = 1 # one\nb = 2;", 1, "", "Add ;"),
        ("a = (1 +\n2", 2, "", "Close it with )"),
        ("a = \u201cx\u201d;", 1, "\u201c", "curly quote"),
        ("a = 1\u200b;", 1, "\u200b", "zero width space"),
        ("a = 'x';", 1, "'", "double quotes"),
        ("a = 4 // 2;", 1, "//", "no //"),
        ("a = tokens != 1;", 1, "!=", "not (a == b)"),
        ("if a { b = 1; }", 1, "if", "no if statement"),
        ("def f(a) {\n b = a;\n}", 3, "}", "no return"),
        ("length = 3;", 1, "length", "reserved"),
        ("a = tokens + 1;", 1, "tokens + 1", "tokens_int"),
        ("a = full_s and tokens;", 1, "full_s and tokens", "only to a selector"),
        ("a = indicator(1);", 1, "indicator(1)", "takes an s-op"),
        ("\na = shift(tokens, 1);", 2, "shift(tokens, 1)", "shift(seq, n, filler)"),
        ("\na = sort(full_s, tokens);", 2, "sort(full_s, tokens)", "not a selector"),
        ("a, b = 1, 2, 3;", 1, "a, b = 1, 2, 3;", "cannot unpack"),
        ("a = [1][1];", 1, "[1][1]", "only 1 items"),
        ("a = 1 / 0;", 1, "1 / 0", "division by zero"),
        ("def f(n) { return f(n); }\nf(1);", 1, "f(n)", "200 deep"),
        ("for i in range(10^9) { }", 1, "range(10^9)", "100,000"),
        ("a = 9^(9^9);", 1, "9^(9^9)", "4,096 bits"),
        ('s = "x"; for i in range(99) { s = s + s; }', 1, "s + s", "100,000"),
    ],
)
def test_an_error_points_at_its_cause(text, line, underlined, advice):
    with pytest.raises(TextError) as caught:
        ra.from_rasp(text)
    assert (caught.value.span.lines[0], caught.value.span.text) == (line, underlined)
    assert advice in str(caught.value)
    *_, shown, carets = str(caught.value).split("\n")
    assert len(shown) >= carets.index("^") == 3 + caught.value.span.column


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ("MOST_STEPS", "for i in range(99) { for j in range(99) { } }"),
        ("MOST_STEPS", "long = [1] * 400; for i in range(20) { long == long; }"),
        ("MOST_EXPRESSIONS", "v = indices; for i in range(2000) { v = v + 1; }"),
        ("MOST_NESTING", "v = 1" + " + 1" * 2000 + ";"),
    ],
)
def test_unrolling_has_limits(monkeypatch, limit, text):
    monkeypatch.setattr(f"rasp_anchor.language.text.session.{limit}", 1000)
    with pytest.raises(TextError, match="1,000"):
        ra.from_rasp(text)


def test_load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tools.rasp").write_text("_step = 2; def up(x) { return x + _step; }", encoding="utf-16")
    Path("nosy.rasp").write_text("y = secret;")
    Path("a.rasp").write_text('load "b";')
    Path("b.rasp").write_text('load "a";')
    assert value_of('load "tools"; load "tools"; up(1);') == 3
    for text, message in [
        ('load "tools"; _step;', "Unknown name _step"),
        ('secret = 1; load "nosy";', "nosy.rasp:1:5: Unknown name"),
        ('load "a";', "b.rasp:1:1: .* circle"),
        ('load "missing";', "no file missing.rasp"),
    ]:
        with pytest.raises(TextError, match=message):
            value_of(text)


def test_variables_have_the_names_and_lines_of_the_text():
    text = """def back(seq) {
        moved = shift(seq, 1, 0);
        return moved + 1;
    }
    n = 3; same = select(tokens, tokens, ==);
    size = selector_width(same);
    v = back(size);
    for i in range(n) { v = v * 2; }"""
    assert list(ra.from_rasp(text)) == ["size", "v"]
    variables = compiled(text, "ab", 4).circuit.variables
    places = {each.name: (each.origin.expression, each.origin.line) for each in variables if each.named}
    assert places == {
        "size": ("selector_width(same)", 6),
        "moved": ("shift(seq, 1, 0)", 2),
        "v": ("v * 2", 8),
    }


@pytest.mark.parametrize("values", ["tokens", 'tokens == "a"'])
def test_strings_and_bools_have_no_mean(values):
    text = f'\nv = aggregate(select(tokens, "a", ==), {values});'
    model = compiled(text, "ab", 3)
    assert model.run(list("ba")) == on_example(ra.from_rasp(text)["v"], "ba")
    for run in model.run, lambda tokens: on_example(ra.from_rasp(text)["v"], tokens):
        with pytest.raises(ra.RaspAnchorError, match=r"text\.rasp:2 selects .* indicator"):
            run(list("aba"))


def test_numbers_are_averaged_under_any_selector():
    model = compiled('v = 2 * aggregate(select(tokens, "a", ==), indices, -1);', "ab", 200)
    assert [model.run(list(text))[0] for text in ("b", "ba", "aba")] == pytest.approx([-2, 2, 2])


PREFIX = "select(indices, indices, <=)"
COUNTING = {
    "round(1 / aggregate(select(tokens, tokens, ==) or select(indices, 0, ==), indicator(indices == 0)))": (
        lambda text: [text[1:].count(letter) + 1 for letter in text]
    ),
    f'round((indices + 1) * aggregate({PREFIX}, indicator(tokens == "(")))': (
        lambda text: list(itertools.accumulate(int(letter == "(") for letter in text))
    ),
    'round(length * average({"(": 1, ")": -1, "x": 0}[tokens]))': (
        lambda text: [text.count("(") - text.count(")")] * len(text)
    ),
}


@pytest.mark.parametrize("idiom", COUNTING, ids=["reciprocal", "prefix", "signed"])
def test_counting_by_a_mean_stays_small(idiom):
    model = compiled(f"v = {idiom};", "()x", 64)
    text = ("(()x" * 16)[:63]
    assert model.run(list(text)) == COUNTING[idiom](text)
    assert model.parameters < 20_000_000


def test_a_mean_taken_as_counts_rounds_as_python_does():
    model = compiled(f'v = (indices + 1) * aggregate({PREFIX}, indicator(tokens == "a")) == 15;', "ab", 23)
    assert 15 / 22 * 22 != 15
    assert model.run(list("a" * 15 + "b" * 8))[-3:] == [True, False, True]


def test_a_task_can_use_it():
    key = ra.from_rasp('v = aggregate(select(shift(tokens, 1, ""), "3", ==), tokens);')["v"]
    sampler = ra.planted([3, range(4, 9)], fillers=range(4, 9), length=4)
    assert ra.Task(expr=key, vocab=range(3, 9), max_len=4, sampler=sampler).compile().run([3, 7]) == [
        "7",
        "7",
    ]


SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "<": operator.lt, "==": operator.eq}


def _binary(sign, a, b):
    return f"({a[0]} {sign} {b[0]})", lambda xs: list(map(SIGNS[sign], a[1](xs), b[1](xs)))


def _ternary(test, yes, no):
    def meaning(xs):
        return [a if holds else b for holds, a, b in zip(test[1](xs), yes[1](xs), no[1](xs), strict=True)]

    return f"({yes[0]} if {test[0]} else {no[0]})", meaning


def _mean(sign, keys, queries, values):
    def meaning(xs):
        pairs = list(zip(keys[1](xs), values[1](xs), strict=True))
        rows = [[value for key, value in pairs if SIGNS[sign](key, query)] for query in queries[1](xs)]
        return [sum(row) / len(row) if row else 0 for row in rows]

    return f"aggregate(select({keys[0]}, {queries[0]}, {sign}), {values[0]} + 0)", meaning


LEAVES = [
    ("tokens_int", list),
    ("indices", lambda xs: list(range(len(xs)))),
    ("length", lambda xs: [len(xs)] * len(xs)),
    ("2", lambda xs: [2] * len(xs)),
    ("indicator(tokens_int)", lambda xs: [int(bool(x)) for x in xs]),
]
EXPRESSIONS = st.recursive(  # each is its text, and its meaning in plain Python
    st.sampled_from(LEAVES),
    lambda inner: (
        st.builds(_binary, st.sampled_from(list(SIGNS)), inner, inner)
        | st.builds(_ternary, inner, inner, inner)
        | st.builds(_mean, st.sampled_from(["<", "=="]), inner, inner, inner)
    ),
    max_leaves=7,
)


@settings(max_examples=60)
@given(EXPRESSIONS)
def test_random_programs_are_right_or_refused(expression):
    text, meaning = expression
    expr = ra.from_rasp(f"v = {text} + 0 * indices;")["v"]
    inputs = [list(xs) for length in (1, 2, 3) for xs in itertools.product(range(3), repeat=length)]
    assert agree([on_example(expr, xs) for xs in inputs], list(map(meaning, inputs)))
    try:
        model = ra.compile(expr, range(3), 3)
    except ra.RaspAnchorError as error:
        assert "float32" in str(error)
    else:
        assert agree(model.run_batch(inputs), list(map(meaning, inputs)), 1e-4)


PIECES = 'x f tokens indices full_s 0 1.5 "a" True ( ) [ ] { } , : ; = + - * / % ^ == != < # \n " . \u201c '
KEYWORDS = "and not in if else for def return select aggregate range zip len round sort load set example exit"
WORDS = (PIECES + KEYWORDS).split(" ")


@settings(max_examples=200)
@given(
    st.sampled_from(CASES), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from(WORDS)))
)
def test_damaged_text_is_read_or_refused_at_a_place(case, edits):
    text = case["text"]
    for where, cut, word in edits[:3]:
        place = int(where * len(text))
        text = f"{text[:place]} {word} {text[place + cut :]}"
    session = Session(may_load=False)
    try:
        session.run(Source.of(text, "test.rasp"))
    except TextError as error:
        assert 0 <= error.span.start <= error.span.stop <= len(text)
        assert str(error).endswith("^")


def run_text(text, *inputs):
    vocab = sorted(set("".join(inputs)))
    model = ra.compile(ra.from_rasp(text)["y"], vocab=vocab, max_len=max(map(len, inputs)))
    return model.run_batch(list(map(list, inputs)))


@settings(max_examples=8)
@given(st.text("012", min_size=1, max_size=5))
def test_the_library_takes_an_s_op_as_its_second_argument(word):
    mirrored = "back = aggregate(select(indices, length - 1 - indices, ==), tokens);"
    same = sum(a == b for a, b in zip(word, word[::-1], strict=True))
    assert run_text(mirrored + "y = count(tokens, back);", word) == [[same] * len(word)]
    assert run_text(mirrored + "y = contains(tokens, back);", word) == [[same > 0] * len(word)]
    arriving = [[k for k, n in enumerate(word) if k + int(n) == q] for q in range(len(word))]
    means = [sum(sources) / len(sources) if sources else -1 for sources in arriving]
    assert run_text("y = shift(indices, tokens_int, -1);", word)[0] == pytest.approx(means, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        ('y = length if "x" in tokens else "-";', [[2, 2], ["-", "-"]]),
        ('y = [0, "none"][indicator(not ("x" in tokens))];', [[0, 0], ["none", "none"]]),
        ('z = average(indices) if "x" in tokens else "-"; y = shift(z, 1, "?");', [["?", 0.5], ["?", "-"]]),
        ('z = length if "x" in tokens else tokens; y = z == 2;', [[True, True], [False, False]]),
        ("y = load_from_location(tokens, indices + 1) == 0;", [[False, True], [False, True]]),
    ],
)
def test_an_s_op_may_be_numbers_on_some_inputs_and_text_on_others(text, outputs):
    assert run_text(text, "ax", "aa") == outputs


@pytest.mark.parametrize(
    "test",
    [
        *("tokens == 3", "count(tokens, 3)", "contains(tokens, 3)", "3 in tokens", "tokens == indices"),
        *("tokens in [3, 4]", 'tokens in ["a", 4]', "tokens in {3: 1}", 'tokens_int == "3"'),
        *("select(tokens, 3, !=)", "mark_first_instance(tokens, 3)", "load_from_location(tokens, 1) == 3"),
    ],
)
def test_text_is_never_silently_unequal_to_a_number(test):
    with pytest.raises(
        ra.RaspAnchorError, match=r"text.rasp:1:.*cannot compare strings with numbers.*tokens_int"
    ):
        ra.from_rasp(f"y = {test};")
