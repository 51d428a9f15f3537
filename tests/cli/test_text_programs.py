"""`.rasp` files on the command line, and the REPL."""

import io
from pathlib import Path

import pytest

import rasp_anchor as ra
from rasp_anchor.files.catalogue import load_beside
from rasp_anchor.files.text_settings import parse_vocab

TEXT = """same = select(tokens, tokens, ==);
size = selector_width(same);
lone = size == 1;
"""


@pytest.fixture
def file(cli):
    Path("hist.rasp").write_text(TEXT)
    return "hist.rasp"


def test_commands_take_a_rasp_file(cli, file):
    settings = "--vocab", "a..z", "--max-len", 5
    assert cli("run", f"{file}:size", "hello", *settings).out == "1 1 2 2 1\n"
    assert cli("run", f"{file}:size", "hello", *settings, "--causal").out == "1 1 1 2 1\n"
    assert cli("run", file, "a", "a", "b", *settings).out == "False False True\n"
    assert cli("list", file, *settings, "--json").json["programs"][0]["max_len"] == 5
    assert cli("verify", file, "--prove", *settings, "--json").json["holds"]
    assert cli("compile", file, "-o", "m.safetensors", *settings).status == 0
    assert ra.load("m.safetensors").max_len == 5
    assert cli("export", file, "--to", "transformer-lens", "-o", "lens", *settings).status == 0
    assert cli("scan", file, *settings).status == 0
    assert cli("explain", file, "hello", *settings).status == 0
    assert (
        'data-makes=\'["lone"]\'><span class="line-number" aria-hidden="true">3<'
        in Path("explain.html").read_text()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run hist.rasp a", "--vocab abc"),
        ("run hist.rasp:same a --vocab a", "same is a selector. Name an s-op: size, lone"),
        ("run none.rasp a --vocab a", "no file none.rasp"),
        ("run hist.rasp a --vocab 0..99999999999", "500,000"),
        ("explain hist.rasp --vocab a", "no example"),
        ("train hist.rasp", "ra.from_rasp"),
        ("run identity 3 --max-len 4", "Unknown parameter of identity"),
        ("run addition 58+67", "rasp-anchor generate addition 58+67"),
    ],
)
def test_bad_arguments_name_the_remedy(cli, file, arguments, message):
    done = cli(*arguments.split())
    assert done.status == 2 and message in done.err


def test_the_example_gives_the_default_tokens(cli):
    Path("mirror.rasp").write_text(
        'set example "stop"\nv = load_from_location(tokens, length - 1 - indices);'
    )
    assert cli("run", "mirror.rasp", "pots").out == "s t o p\n"


def test_a_rival_gets_its_tasks_tokens(file):
    task = ra.load_program("identity")
    assert load_beside(task, f"{file}:size").compile().run([3, 20, 3]) == [1, 1, 2]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("abca", "a b c"),
        ("[]()", "[ ] ( )"),
        ("cat,dog", "cat dog"),
        ("cat, dog", "cat dog"),
        ("a , :", "a , :"),
        ("-1..1 x..z +", "-1 0 1 x y z +"),
    ],
)
def test_vocabularies(text, tokens):
    assert parse_vocab(text) == tokens.split()


def test_explain_takes_words_and_prompts_as_the_page_does(cli):
    assert cli("explain", "reverse", "hello").status == 0
    for prompt in ["58+67"], list("58+67="), list("58+67=52"):
        assert cli("explain", "addition", *prompt, "-p", "max_size=2").status == 0
        assert '"answer": "125"' in Path("explain.html").read_text()
    done = cli("explain", "identity", 3, 20, 3, 21)
    assert done.status == 1 and "2 positions are marked by after_anchor: 1 and 3" in done.err


@pytest.fixture
def repl(cli, monkeypatch):
    def run(typed, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        done = cli("repl", *arguments)
        done.rows = [" ".join(line.split()) for line in done.out.splitlines()]
        return done

    return run


def test_the_repl_shows_definitions_and_compiles_them(repl):
    done = repl(f'set example "aab"\n{TEXT}:compile size\n:save kept.rasp\n:save m.safetensors\n')
    assert done.status == 0
    assert done.rows[1:7] == ["same a a b", "a 1 1 .", "a 1 1 .", "b . . 1", "input a a b", "size 2 2 1"]
    assert "Output 2 2 1" in done.rows
    assert ra.load("m.safetensors").run(list("abb")) == [True, False, False]
    assert ra.load_program("kept.rasp:size").compile().run(list("bb")) == [2, 2]


def test_the_repl_goes_on_after_an_error_and_keeps_nothing_of_it(repl):
    done = repl("n = 1;\nfor i in [2, 0] {\n n = 4 / i;\n}\nn\n+ 1;\n:history\n:what\nexit\nn;")
    assert done.status == 2
    assert "typed.rasp:3:6" in done.err and "Unknown command 'what'" in done.err
    assert done.rows == ["n = 1", "out = 2", "n = 1;", "n", "+ 1;"]


def test_the_repl_replaces_no_file(repl, file):
    done = repl(f":save {file}\n", file)
    assert "exists already" in done.err and Path(file).read_text() == TEXT


def test_typed_spaces_are_the_separators(cli):
    Path("h.RASP").write_text("same = tokens;")
    assert cli("run", "h.RASP", "1092", "--vocab", "0..9").out.split() == ["1", "0", "9", "2"]
    for words in (["10", "9", "2"], ["10 9 2"]):
        assert "Unknown token '10'" in cli("run", "h.RASP", *words, "--vocab", "0..9").err


def test_a_file_keeps_its_settings_in_a_comment(cli):
    settings = '# rasp-anchor {"input": "10 9 2", "max_len": 4, "causal": true, "output": "size"}\n'
    Path("p.rasp").write_text(settings + "size = length; other = indices;")
    assert ra.load_program("p.rasp").example == ["10", "9", "2"]
    assert cli("run", "p.rasp", 9, 10).out.split() == ["1", "2"]
    assert cli("run", "p.rasp", "ab", "--vocab", "ab", "-p", "causal=False").out.split() == ["2", "2"]
    Path("p.rasp").write_text(settings.replace("true", '"yes"') + "size = length;")
    assert "p.rasp:1: Cannot read these settings" in cli("run", "p.rasp", 9).err
