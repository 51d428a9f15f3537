"""The playground's drafts, its server on a free loopback port, and its page in Chromium."""

import http.client
import json
import re
import threading
from dataclasses import asdict, replace
from pathlib import Path

import pytest

import rasp_anchor as ra
from rasp_anchor.playground.draft import Draft, answer
from rasp_anchor.playground.examples import EXAMPLES
from rasp_anchor.playground.server import Playground

OUTPUTS = {
    "Shift and broadcast": "- - - 7 7 7",
    "Its rival": "- - - 7 7 7",
    "Histogram": "1 1 2 2 1",
    "Reverse": "d e s s e r t s",
    "Sort": "1 1 2 3 4 5",
    "Brackets": "False False False False False True",
}
FIRST = EXAMPLES["Shift and broadcast"]


@pytest.fixture(scope="module")
def server():
    with Playground(0) as playground:
        threading.Thread(target=playground.serve_forever, args=[0.05], daemon=True).start()
        yield playground
        playground.shutdown()


def request(server, path="/view", body=None, method="POST", **headers):
    connection = http.client.HTTPConnection(*server.server_address, timeout=60)
    body = json.dumps(asdict(FIRST) if body is None else body) if method == "POST" else None
    connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
    response = connection.getresponse()
    text = response.read()
    connection.close()
    return response.status, text


@pytest.mark.parametrize("title", EXAMPLES)
def test_each_example_gives_its_answer(title):
    result = answer(EXAMPLES[title], "view")
    assert f'"outputs": {json.dumps(OUTPUTS[title].split())}' in result["html"]
    assert not result["warnings"]


@pytest.mark.parametrize(
    ("change", "field", "line", "message"),
    [
        ({"text": "\nv = tokns;"}, "text", 2, "Did you mean tokens?"),
        ({"text": 'load "anything";'}, "text", 1, "cannot read files"),
        ({"text": '__import__("os");'}, "text", 1, "Unknown name"),
        ({"text": "\n\nv = indices / 0;"}, "text", 3, "raises on every value"),
        ({"vocab": "0..99999"}, "vocab", None, "20,000 at most"),
        ({"input": "1 x"}, "input", None, "Unknown token"),
        ({"input": "10 9 2"}, "input", None, "Unknown token '10'"),
        ({"text": "v = tokens == 3;"}, "text", 1, "tokens_int"),
        ({"text": "v = tokens_asis == 3;"}, "text", 1, "tokens_int"),
        ({"input": "1" * 13}, "input", None, "13 tokens"),
        ({"max_len": 10**6}, "max_len", None, "1 to 64"),
    ],
)
def test_an_error_says_where_it_belongs(change, field, line, message):
    error = answer(replace(FIRST, **change), "view")["error"]
    assert (error["field"], error["line"]) == (field, line)
    assert message in error["message"]


PYTHON = re.compile(
    r"\b(ra|rasp)\.\w|[A-Z]\w+Error|\w=(True|False|\")|max_len|vocab\b|--\w|function|predicate|Map"
)
PRODUCT = "v = tokens_int * shift(tokens_int, 1, 0);"


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"text": "v = indices / 0;"}, "a division by zero"),
        ({"text": "v = [1, 2][tokens_int];"}, "no such entry"),
        ({"text": "v = tokens_int;", "vocab": "a b", "input": "a"}, "not a whole number"),
        ({"text": 'm = "a" if indices > 1 else 1; v = selector_width(select(m, m, <));'}, "wrong sort"),
        ({"text": 'v = shift(tokens, -1, "-");'}, "Turn the causal setting off"),
        ({"text": PRODUCT, "vocab": "0..3000"}, "fewer tokens"),
        ({"text": PRODUCT, "vocab": "0..80"}, "download the text"),
        ({"text": "v = round(average(tokens_int ^ 3 / 7));", "vocab": "0..99"}, "with at_most"),
        ({"text": "v = average(tokens_int * 1000000) - average(tokens_int * 999999);"}, "shorter length"),
    ],
)
def test_advice_is_in_the_language_of_the_text(change, advice):
    result = answer(replace(FIRST, **change), "view")
    refusals = re.findall(r'"refusal": "(.*?)", "steps"', result.get("html", ""))
    said = " ".join([result.get("error", {}).get("message", ""), *result.get("warnings", ()), *refusals])
    assert advice in said and not PYTHON.search(said)


def test_a_constant_that_is_no_token_is_pointed_out():
    text = (
        'before = shift(tokens, 1, "-");\nv = (before == "-" or before == "x") or (tokens_int in [3, 1200]);'
    )
    assert [warning.split(" is")[0] for warning in answer(replace(FIRST, text=text), "view")["warnings"]] == [
        'Line 2: "x"',
        "Line 2: 1200",
    ]


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1", "[::1]:80"])
def test_a_forwarded_port_is_served(server, host):
    assert request(server, Host=host, Origin=f"http://{host}")[0] == 200
    assert request(server, Host=host, Origin="http://localhost:1")[0] == 403
    assert request(server, Host=host.replace(":", ".other.test:") + "x")[0] == 403


def test_the_server_answers_only_its_own_page(server):
    assert server.server_address[0] == "127.0.0.1"
    assert request(server, Origin=server.url.rstrip("/"))[0] == 200
    assert request(server, "/", method="GET")[0] == 200
    assert request(server, "/", method="GET", Host="other.test")[0] == 403
    assert request(server, Origin="http://other.test")[0] == 403
    assert request(server, Origin="null")[0] == 403
    assert request(server, **{"Content-Type": "text/plain"})[0] == 415
    assert request(server, "/server.py", method="GET")[0] == 404
    assert request(server, body={"text": 1, "input": "a"})[0] == 400
    assert request(server, **{"Content-Length": "9999999"})[0] == 413


def test_a_slow_draft_is_ended_and_the_next_one_works(server, monkeypatch):
    slow = Draft(text="for i in range(999) { for j in range(999) { } }", input="a")
    with monkeypatch.context() as patch:
        patch.setattr(server.worker, "seconds", 0.02)
        assert b"took over 0.02 seconds" in request(server, body=asdict(slow))[1]
    assert json.loads(request(server)[1])["name"] == "key"


DESKTOP = {"viewport": {"width": 1280, "height": 720}}
# The height is what a phone's keyboard leaves.
PHONE = {"viewport": {"width": 375, "height": 380}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def page(browser, server, request):
    faults = []
    page = browser.new_context(**getattr(request, "param", DESKTOP)).new_page()
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
    page.goto(server.url)
    yield page
    page.context.close()
    assert not faults


def model_view(page):
    return page.frame_locator("iframe:not(.loading)")


def expect_output(page, text):
    from playwright.sync_api import expect

    expect(model_view(page).locator("#overview tr:last-child td")).to_have_text(text.split(), timeout=30_000)


@pytest.mark.integration
def test_typing_errors_and_reloading(page):
    expect_output(page, OUTPUTS["Shift and broadcast"])
    model_view(page).get_by_role("tab", name="Attention 1").click()
    page.fill("[name=text]", FIRST.text.replace(", 1, ", ", 2, "))
    expect_output(page, "- - - - 2 2")
    assert model_view(page).locator("[aria-selected=true]").inner_text() == "Attention 1"

    broken = 'v = "<img src=x>";\nw = tokns;'
    page.fill("[name=text]", broken)
    assert "Line 2: Unknown name tokns" in page.wait_for_selector("#editor #error").inner_text()
    assert page.text_content("#lines .faulty mark") == "tokns" and page.locator("img").count() == 0
    expect_output(page, "- - - - 2 2")
    page.reload()
    assert page.input_value("[name=text]") == broken
    for title, output in OUTPUTS.items():
        page.select_option("#examples", label=title)
        expect_output(page, output)
    page.click("#restore")
    assert page.input_value("[name=text]") == broken


@pytest.mark.integration
def test_changing_a_variable_moves_the_answer_as_in_python(page):
    view = model_view(page)
    view.locator('#overview [data-cell="1 after_anchor"]').click()
    assert "2 positions are marked" in view.locator("#changes").inner_text()
    view.locator('#overview [data-cell="3 after_anchor"]').click()
    model = ra.compile(ra.from_rasp(FIRST.text)["key"], "0123456789", 12, causal=True)
    moved = ra.Intervention("after_anchor", to=[position == 1 for position in range(6)])
    [expected] = ra.record(model, [FIRST.input.split()]).intervene(moved).outputs
    expect_output(page, " ".join(expected))
    view.locator('#overview [data-cell="1 tokens"]').click()
    view.locator("#overview select").select_option(label="9")
    expect_output(page, "- 9 9 9 9 9")
    view.locator("#undo").click()
    expect_output(page, OUTPUTS["Shift and broadcast"])


@pytest.mark.integration
def test_downloads(page, open_page, tmp_path):
    expect_output(page, OUTPUTS["Shift and broadcast"])
    for wanted in "model", "page":
        with page.expect_download() as download:
            page.click(f"#downloads [value={wanted}]")
        download.value.save_as(tmp_path / download.value.suggested_filename)
    assert ra.load(tmp_path / "key.safetensors").run(["3", "4"]) == ["-", "4"]
    assert open_page(tmp_path / "key.html").inner_text("#output") == OUTPUTS["Shift and broadcast"]


@pytest.mark.integration
def test_examples_and_other_tabs_never_replace_a_student_s_text(page, server):
    mine, theirs = "mine = indices + 1;", "theirs = indices + 2;"
    page.fill("[name=text]", mine)
    page.select_option("#examples", label="Sort")
    page.press("[name=text]", "x")
    changed = page.input_value("[name=text]")
    page.select_option("#examples", label="Reverse")
    other_tab = page.context.new_page()
    other_tab.goto(server.url)
    other_tab.fill("[name=text]", theirs)

    page.click("#restore")
    assert page.input_value("[name=text]") == mine
    for tab, text in (page, mine), (other_tab, theirs):
        tab.reload()
        assert tab.input_value("[name=text]") == text
    assert page.locator("#texts option").count() == 3
    page.select_option("#texts", index=2)
    assert page.input_value("[name=text]") == changed


@pytest.mark.integration
def test_a_file_is_shown_whatever_the_browser_has_kept(browser):
    with (
        Playground(0, replace(FIRST, text="in_file = indices;")) as playground,
        browser.new_context() as context,
    ):
        threading.Thread(target=playground.serve_forever, args=[0.05], daemon=True).start()
        for _ in range(2):
            page = context.new_page()
            page.goto(playground.url)
            assert page.input_value("[name=text]") == "in_file = indices;"
            page.fill("[name=text]", "edited = indices;")
            page.reload()
            assert page.input_value("[name=text]") == "edited = indices;"
        playground.shutdown()


@pytest.mark.integration
def test_the_downloaded_text_gives_the_page_s_answer(page, cli):
    page.fill("[name=text]", "size = length;\nlast = indices;")
    page.check("[name=causal]")
    page.select_option("[name=output]", "size")
    expect_output(page, "1 2 3 4 5 6")
    with page.expect_download() as download:
        page.click("#downloads [value=text]")
    download.value.save_as("program.rasp")
    assert cli("run", "program.rasp", 9, 9, 0).out.split() == ["1", "2", "3"]

    page.select_option("#examples", label="Sort")
    page.fill("[name=text]", Path("program.rasp").read_text())
    page.wait_for_selector("[name=causal]:checked")
    expect_output(page, "1 2 3 4 5 6")
    page.fill("[name=text]", "size = ;")
    page.wait_for_selector("#downloads [value=model]:disabled")


def expect_in_view(locator):
    from playwright.sync_api import expect

    expect(locator).to_be_in_viewport(ratio=0.99, timeout=30_000)


@pytest.mark.integration
def test_the_reader_s_step_outlasts_drafts_that_lack_it(page):
    expect_output(page, OUTPUTS["Shift and broadcast"])
    step = model_view(page).locator("[aria-selected=true]")
    for wanted in "Attention 0", "Attention 1":
        model_view(page).get_by_role("tab", name=wanted).click()
        for anchor, output in ("", "- - - - - -"), ("7", "- - - - 2 2"):  # with no anchor there is no head
            page.fill("[name=text]", FIRST.text.replace('"3"', f'"{anchor}"'))
            expect_output(page, output)
            assert step.inner_text() != "Output"
        assert step.inner_text() == wanted

    model_view(page).get_by_role("tab", name="Embedding").click()
    page.fill("[name=input]", "7 1 7 2")
    model_view(page).locator("#message:visible").wait_for()
    assert step.inner_text() == "Attention 1"
    page.fill("[name=input]", "7 1")
    expect_output(page, "- 1")
    assert step.inner_text() == "Embedding"


@pytest.mark.integration
@pytest.mark.parametrize("page", [DESKTOP, PHONE], indirect=True, ids=["desktop", "phone"])
def test_an_error_is_in_view_wherever_it_belongs(page):
    error = page.locator("#error")
    page.fill("[name=text]", "v = tokens;" + "\n" * 60 + "w = tokns;" + "\n" * 60)
    page.locator("h1").scroll_into_view_if_needed()
    expect_in_view(error)
    assert "Line 61" in error.inner_text()
    error.click()
    expect_in_view(page.locator("#lines .faulty"))
    expect_in_view(page.locator("#editor #error"))
    page.locator("#downloads").scroll_into_view_if_needed()
    expect_in_view(page.locator("#bar #error"))

    page.fill("[name=text]", "v = tokens;" + "\n" * 60)
    page.fill("[name=input]", "x")
    page.wait_for_selector("#error:has-text('Unknown token')")
    expect_in_view(error)
    page.locator("h1").scroll_into_view_if_needed()
    expect_in_view(error)


@pytest.mark.integration
def test_an_example_s_mask_goes_with_its_text_and_the_student_s_own_stays(page):
    causal = page.locator("[name=causal]")
    page.fill("[name=text]", FIRST.text + "size = length;")
    expect_output(page, "1 2 3 4 5 6")
    page.fill("[name=text]", "size = length;")
    expect_output(page, "6 6 6 6 6 6")
    assert not causal.is_checked()
    page.fill("[name=text]", FIRST.text)  # as undoing does
    assert causal.is_checked()

    page.select_option("#examples", label="Reverse")
    assert not causal.is_checked()
    causal.check()
    page.fill("[name=text]", "size = length;")
    page.reload()
    page.fill("[name=text]", "total = length;")
    assert causal.is_checked()


@pytest.mark.integration
@pytest.mark.parametrize("page", [PHONE], indirect=True, ids=["phone"])
def test_a_phone_keeps_the_answer_in_view_and_reads_a_weight_by_a_tap(page):
    page.tap("[name=input]")
    for tokens, answer_text in ("3 4 5", "- 4 4"), ("3 4 3 5", "2 positions are marked"):
        page.fill("[name=input]", tokens)
        expect_in_view(page.locator("#answer", has_text=answer_text))
        expect_in_view(page.locator("[name=input]"))

    page.select_option("#examples", label="Histogram")
    expect_output(page, OUTPUTS["Histogram"])
    view = model_view(page)
    assert "How often does each token occur?" in view.locator(".unit:visible .remark").inner_text()
    view.get_by_role("tab", name="Embedding").tap()
    view.locator("#views [value=weights]").tap()
    block = view.locator(".block:has(canvas)").first
    cell = block.locator("canvas").bounding_box()["width"] / 26
    for row, column, reading in (1, 1, "row b, column b: 1"), (0, 2, "row a, column c: 0"):
        block.locator("canvas").tap(position={"x": (column + 0.5) * cell, "y": (row + 0.5) * cell})
        assert block.locator(".reading").inner_text() == reading
