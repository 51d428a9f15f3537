"""The explain page in headless Chromium."""

import json
import random
import warnings
from contextlib import suppress

import numpy as np
import pytest
from interop.models import IMPORTED, random_model
from random_programs import draw_program
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.readout import Readout
from rasp_anchor.report.trace import trace

pytestmark = pytest.mark.integration

MARKUP = ["</script>", "<img src=x onerror=alert(1)>", "<!--", "&amp;", '"', "a b"]
EARLIER = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LT)
SAME = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.EQ)


def small(expr, **settings):
    return ra.Program(expr=expr, vocab=range(4), max_len=5, **settings)


def running_mean():
    return small(rasp.numerical(rasp.Aggregate(EARLIER, rasp.numerical(rasp.tokens + 0.5), default=0)))


def raising_map():
    return small(
        rasp.Map(lambda n: 6 // n, rasp.SequenceMap(lambda t, i: t - i + 3, rasp.tokens, rasp.indices))
    )


def raising_predicate():
    return small(rasp.SelectorWidth(rasp.Select(rasp.tokens, rasp.indices, lambda k, q: 1 / (k + q - 6) > 0)))


def promise():
    return small(rasp.SelectorWidth(ra.at_most(2, SAME)))


@pytest.fixture
def show(open_page, tmp_path):
    def show(subject, tokens=None, **size):
        ra.explain(subject, tokens).save(tmp_path / "page.html")
        return open_page(tmp_path / "page.html", **size)

    return show


def type_in(page, text):
    page.fill("#input", text)
    page.press("#input", "Enter")
    return page.inner_text("#output")


def assert_close(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    else:
        assert ours == (pytest.approx(theirs, abs=1.1e-3) if isinstance(theirs, float) else theirs)


def compare_with_python(page, model, tokens, count=40):
    """Every variable, head, output and refusal on random inputs. Returns how many were refused."""
    rng = random.Random(0)
    inputs = [rng.choices(tokens, k=rng.randint(1, model.max_len)) for _ in range(count)]
    indices = [[model.vocabulary.index(token) for token in row] for row in inputs]
    records = page.evaluate("rows => JSON.stringify(rows.map(row => network.trace(row, [])))", indices)
    expected = [trace(model, row) for row in inputs]
    assert_close(json.loads(records), expected)
    return sum(record["refusal"] is not None for record in expected)


@pytest.mark.parametrize("layout", ["readable", "compact"])
@pytest.mark.parametrize("name", ["identity", "reverse", "sort", "dyck", "induction"])
def test_the_page_computes_what_python_does(show, name, layout):
    program = ra.load_program(name)
    model = program.compile(layout=layout)
    refused = compare_with_python(show(model, program.example), model, program.example)
    assert (0 < refused < 40) == (name in ("identity", "induction"))


@pytest.mark.parametrize("layout", ["readable", "compact"])
def test_the_page_computes_what_python_does_on_random_programs(show, layout):
    """These have soft heads under guards, staircases on means and short codes, in all combinations."""
    compared = 0
    for seed in range(8):
        expr, vocab, max_len, causal = draw_program(seed)
        with suppress(ra.RaspAnchorError), warnings.catch_warnings(action="ignore"):
            model = ra.compile(expr, vocab, max_len, causal=causal, layout=layout)
            compare_with_python(show(model, model.vocab[:1]), model, model.vocab, count=10)
            compared += 1
    assert compared >= 6


@pytest.mark.parametrize(
    ("build", "guard"),
    [(running_mean, None), (raising_map, "value"), (raising_predicate, "pair"), (promise, "width")],
)
def test_each_kind_of_guard_makes_the_page_refuse(show, build, guard):
    model = build().compile()
    assert {each.kind for each in model.circuit.guards} == {guard} - {None}
    refused = compare_with_python(show(model, [1]), model, model.vocab)
    assert (0 < refused < 40) == (guard is not None)


@pytest.mark.parametrize(
    "settings",
    [
        {"norm": "layer", "norm_first": False, "activation": "gelu", "causal": True},
        {"norm": "layer", "activation": "gelu_tanh", "bos": False, "causal": False},
        {"norm": "rms", "activation": "silu", "rotary_base": 100.0, "causal": True},
    ],
)
def test_a_model_that_was_not_compiled(show, settings):
    architecture = Architecture(max_len=5, **settings)
    shapes = {
        "W_E": (4 + architecture.bos, 8),
        "W_pos": (5 + architecture.bos, 8),
        "W_U": (8, 3),
        "b_U": (3,),
    }
    block = {
        "attn.W_O": (2, 4, 8),
        "attn.b_O": (8,),
        "mlp.W_in": (8, 6),
        "mlp.b_in": (6,),
        "mlp.W_out": (6, 8),
    }
    block |= {f"attn.W_{x}": (2, 8, 4) for x in "QKV"} | {f"attn.b_{x}": (2, 4) for x in "QKV"}
    block |= {f"ln{n}.{part}": (8,) for n in "12" for part in "wb"}
    if settings["activation"] == "silu":
        block["mlp.W_gate"], shapes["ln_final.w"] = (8, 6), (8,)
    shapes |= {f"blocks.{layer}.{name}": shape for layer in range(2) for name, shape in block.items()}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}
    model = ra.Model(weights, architecture, Vocabulary("abcd"), Readout((0, 1, 2)))
    page = show(model, ["a", "b"])
    compare_with_python(page, model, model.vocab, count=10)
    for _ in range(5):
        page.keyboard.press("ArrowRight")
    assert page.inner_text("#residual .new").split() == ["output", *map(str, model.run(["a", "b"]))]


@pytest.mark.parametrize(("kind", "readout"), list(zip(IMPORTED, ["top", "set", "top"], strict=True)))
def test_an_imported_model(show, kind, readout):
    model = random_model(**IMPORTED[kind]).with_readout(readout)
    compare_with_python(show(model, ["a", "b"]), model, model.vocab, count=10)


def test_typing_runs_the_weights_and_not_the_program(show):
    model = ra.load_program("sort").compile()
    page = show(model.with_weights(model.weights | {"W_U": np.roll(model.weights["W_U"], 1, axis=1)}), [1])
    assert type_in(page, "[5, 2, 4]") == "3 5 6"


def test_edited_weights_refuse_what_python_refuses(show):
    model = ra.load_program("induction").compile()
    edited = model.with_weights(model.weights | {"blocks.0.attn.W_O": 0 * model.weights["blocks.0.attn.W_O"]})
    assert compare_with_python(show(edited, [1]), edited, [1, 2, 3], count=10) > 0


def test_bad_inputs_get_a_message_and_no_output(show):
    page = show(ra.load_program("identity"))
    for text, message in [("3 500", "Unknown token '500'"), ("", "1 to 9"), ("20 " * 10, "1 to 9")]:
        assert type_in(page, text) == ""
        assert message in page.inner_text("#message")
    assert type_in(page, "3 20 3 21") == ""
    assert "2 positions are marked by after_anchor: 1 and 3" in page.inner_text("#message")
    assert page.locator("#residual .marked").all_inner_texts() == ["1", "3"]
    assert "identity.py:" in page.inner_text("#message")
    assert page.inner_text("[aria-selected=true]") == "Attention 1"
    assert page.get_by_role("tab", name="Output").is_disabled()
    assert type_in(page, "21 3 77") == "None None 77"
    assert page.inner_text("[aria-selected=true]") == "Embedding"  # where the reader was
    assert page.is_hidden("#message")


def test_markup_stays_text(show):
    expr = ra.shift(rasp.tokens, default=MARKUP[1]).named(MARKUP[0] + "'\"")
    program = ra.Program(expr=expr, vocab=MARKUP, max_len=6, name=MARKUP[1], description=MARKUP[0])
    page = show(program, MARKUP)
    assert page.inner_text("h1") == MARKUP[1]
    page.press("#input", "Enter")
    assert page.inner_text("#output") == " ".join([MARKUP[1], *MARKUP[:-1]])
    page.locator(".node").last.click()
    assert page.locator("#residual .chosen td").all_inner_texts() == [MARKUP[1], *MARKUP[:-1]]
    assert page.locator("img").count() == 0


def test_choosing_a_variable_marks_its_source_head_and_weights(show):
    page = show(ra.load_program("identity"))
    page.click(".node[data-variable=after_anchor]")
    [line] = page.locator(".line.chosen").all_inner_texts()
    assert "after_anchor = ra.shift" in line
    assert "shift" in page.inner_text(".unit.chosen:visible")
    assert page.locator(".weight:has(.chosen) h4 code").all_inner_texts()[-1] == "W_O"
    page = show(ra.load_program("reverse"))
    page.click(".line:has-text('mirror =')")
    assert "Neurons" in page.inner_text(".unit.chosen:visible")
    assert {"W_in", "W_out"} <= {*page.locator(".weight:has(.chosen) h4 code").all_inner_texts()}


def test_the_keyboard_reaches_everything(show):
    page = show(ra.load_program("identity"))
    for key, step in [("ArrowRight", "Attention 0"), ("ArrowLeft", "Embedding"), ("ArrowLeft", "Embedding")]:
        page.keyboard.press(key)
        assert page.inner_text("[aria-selected=true]") == step
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator(".node[data-variable=key]:focus").count():
            break
    page.keyboard.press("Enter")
    assert page.inner_text("[aria-selected=true]") == "Attention 1"
    page.locator("#residual [data-variable=after_anchor]").press("Space")
    assert page.get_attribute(":focus", "data-variable") == "after_anchor"
    page.keyboard.press("Escape")
    assert page.locator(".chosen").count() == 0


@pytest.mark.parametrize(("width", "height"), [(360, 740), (1920, 1080)])
def test_nothing_spills_sideways_or_is_tiny(show, width, height):
    page = show(ra.load_program("dyck"), width=width, height=height)
    for _ in range(page.get_by_role("tab").count()):
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.click("#next", force=True)
    size = page.evaluate("parseFloat(getComputedStyle(document.querySelector('#residual td')).fontSize)")
    assert size >= max(13, width / 110)


def test_position_ids_can_be_typed(show):
    countdown = small(
        ra.position_ids() * 10, position_ids=(5,), assign_positions=lambda tokens: [range(len(tokens))[::-1]]
    )
    page = show(countdown, [0, 0])
    assert page.inner_text("#output") == "10 0"
    assert type_in(page, "0 0 0") == ""
    assert "3 position IDs" in page.inner_text("#message")
    page.fill(".positions", "4 0 2")
    assert type_in(page, "0 0 0") == "40 0 20"


def test_a_large_model_says_that_it_cannot_run_again(show, monkeypatch):
    monkeypatch.setattr("rasp_anchor.report.explain.MOST_WEIGHTS", 10)
    page = show(ra.load_program("reverse"))
    assert page.is_disabled("#input")
    assert "too large" in page.inner_text("#hint")
    page.click(".node[data-variable=flipped]")
    assert "".join(page.locator("#residual .chosen td").all_inner_texts()) == "desserts"


@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        ("addition", ["58+67", "0+0", "9999999999 + 1 ="]),
        ("multiplication", ["12*34", "7*805"]),
        ("parity", ["0111", "110"]),
        ("coupled-reverse", ["120", "007"]),
    ],
)
def test_a_typed_prompt_is_answered_as_generate_does(show, name, prompts):
    task = ra.load_program(name, max_size=10)
    model = task.compile()
    page = show(task, prompts[0])
    assert page.inner_text("#output") == task.generate(prompts[0], model).answer
    for prompt in prompts:
        reply = task.generate(prompt, model)
        assert type_in(page, prompt) == reply.answer
        assert page.locator("#turns button").all_inner_texts() == [*map(str, reply.response), "$"]
    page.click("[data-turn='1']")
    page.get_by_role("tab", name="Output").click()
    written = page.locator("#residual tr:last-child td").all_inner_texts()
    assert written == ["-"] * (len(reply.prompt) - 1) + list(map(str, reply.response[:2]))
    assert type_in(page, "1+2+3") == "" and "prompts like" in page.inner_text("#message")


def test_variables_take_the_names_of_the_source(show):
    earlier_token = ra.shift(rasp.tokens)
    page = show(small(ra.shift(earlier_token).named("last")), [1])
    assert page.locator(".node[data-variable=earlier_token]").count() == 1


def test_a_number_may_be_typed_in_any_spelling(show):
    page = show(ra.Program(expr=rasp.tokens, vocab=[0.0, 0.5, -1.0], max_len=3), [0.5])
    assert type_in(page, "0 0.50 -1") == "0.0 0.5 -1.0"


def test_a_phone_shows_every_tab_and_column_and_the_weights_keep_their_labels(show):
    page = show(ra.load_program("identity"), width=360, height=740)
    assert page.is_visible("#run .none")
    page.get_by_role("tab", name="Output").click()
    assert "turns key into" in page.inner_text("[role=tabpanel]:visible")
    assert not page.evaluate(
        "findAll('[role=tab], #residual .scroll').some(e => e.scrollWidth > e.clientWidth)"
    )
    page.click("#views [value=weights]")
    assert "100" in page.locator(".picture .down span").all_inner_texts()


@pytest.mark.parametrize(("width", "height"), [(360, 740), (1280, 720)])
def test_each_of_the_adder_s_steps_shows_its_own_statement_and_comment(show, width, height):
    page = show(ra.load_program("addition", max_size=10), "58+67", width=width, height=height)
    for step, statement, comment in [
        ("Attention 0", "next_column = ", "gives the carry away"),
        ("MLP 0", "tenths = ", "9 or 10 if this column carried"),
        ("MLP 1", "rasp.Map(next_digit", "makes the carry exactly 0 or 1"),
    ]:
        page.get_by_role("tab", name=step).click()
        assert comment in page.inner_text("[role=tabpanel]:visible")
        line = page.locator(".line.current:visible", has_text=statement).bounding_box()
        box = page.locator("#source").bounding_box()
        assert box["y"] <= line["y"] <= box["y"] + box["height"] - line["height"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert "def add(" in page.inner_text("#source") and "def at_offset(" not in page.inner_text("#source")
    page.click("#source summary")
    assert "def at_offset(" in page.inner_text("#source")


def test_a_soft_head_and_the_constant_of_its_column_are_explained(show):
    page = show(ra.load_program("dyck"))
    page.click("#views [value=weights]")
    assert "for opened.share" in page.inner_text("#matrices") and page.is_visible("#constants")
    page.click("#views [value=values]")
    page.get_by_role("tab", name="Attention 0").click()
    assert "about 1/(n + 1)" in page.inner_text(".unit:visible") and "soft" in page.inner_text(
        ".unit:visible"
    )
    assert set(page.locator(".unit:visible td.cell").all_inner_texts()) == {"", "1/2", "1/3", "1/4", "1/5"}
