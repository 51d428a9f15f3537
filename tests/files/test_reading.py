import csv
import io
import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.reading import parse_tokens, read_json, read_labelled, read_pairs, read_sequences
from rasp_anchor.files.rows import csv_text
from rasp_anchor.language.values import Vocabulary

NUMBERS = Vocabulary(range(-5, 100))
LETTERS = Vocabulary("abc")
BRACKETS = Vocabulary("()[]{}")
INPUTS = [[43, 3, 20], [-1, 3, 56]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="inputs.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "43 3 20\n-1 3 56",
        "  43   3 20 \n\n \n\N{MINUS SIGN}1\N{NO-BREAK SPACE}3 56\n",
        "43,3,20\r\n,,\r\n-1,3,56\r\n",
        "43, 3, 20,\r-1, 3, 56,\r",
        "sep=;\n43;3;20\n-1;3;56\n",
        "43\t3\t20\t\n-1\t3\t56\t\n",
        ",43,3,20\n,-1,3,56\n",
        '"43","3","20"\n"-1","3","56"\n',
        '"43 3 20"\n"-1 3 56"\n',
        "(43, 3, 20)\n(-1, 3, 56)\n",
        "[43 3 20]\n[-1 3 56]\n",
        "[[43  3 20]\n [-1  3 56]]\n",
        "array([[43,  3, 20],\n       [-1,  3, 56]])\n",
        "4.3e+01 3.0e+00 2.0e+01\n-1.0e+00 3.0e+00 5.6e+01\n",
        "# saved on Monday\n43 3 20\n# next\n-1 3 56\n",
        "tokens\n43 3 20\n-1 3 56\n",
        'Tokens\n"[43, 3, 20]"\n"[-1, 3, 56]"\n',
        "t0,t1,t2\n43,3,20\nt0,t1,t2\n-1,3,56\n",
        "t2,t1,t0\n20,3,43\n56,3,-1\n",
        ",0,1,2\n0,43,3,20\n1,-1,3,56\n",
        "id,input\n7,43 3 20\n8,-1 3 56\n",
        "[43, 3, 20]\n[-1, 3, 56]\n",
        "[[43, 3, 20], [-1.0, 3, 56]]",
        '["43 3 20", "-1 3 56"]',
        '{"inputs": [[43, 3, 20], [-1, 3, 56]]}',
        '{"tokens": [43, 3, 20], "label": 20}\n{"Tokens": ["-1", "3", "56"]}\n',
        '```json\n[{"tokens": [43, 3, 20]}, {"tokens": "-1 3 56"}]\n```\n',
    ],
)
def test_every_spelling_gives_the_same_inputs(saved, text):
    assert read_sequences(saved(text), NUMBERS) == INPUTS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings(saved, encoding):
    assert read_sequences(saved("43 3 20\r\n-1 3 56\r\n".encode(encoding)), NUMBERS) == INPUTS


def test_numpy_files(tmp_path):
    np.savetxt(tmp_path / "a.txt", INPUTS, header="my inputs")
    np.save(tmp_path / "a.npy", INPUTS)
    np.savez(tmp_path / "a.npz", x=INPUTS, y=[20, 56])
    for name in ("a.txt", "a.npy", "a.npz"):
        assert read_sequences(tmp_path / name, NUMBERS) == INPUTS
    assert read_labelled(tmp_path / "a.npz", NUMBERS, NUMBERS) == (INPUTS, [20, 56])


@pytest.mark.parametrize("title", ["My inputs for Monday", "Run 3 of the inputs,,", "first,second,third"])
def test_a_title_is_skipped_aloud(saved, title):
    with pytest.warns(RaspAnchorWarning, match="line 1"):
        assert read_sequences(saved(f"{title}\n43,3,20\n-1,3,56\n"), NUMBERS) == INPUTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("43 3 2O\n1 3 56\n", "line 1: Unknown token '2O'"),
        ("430 300 200\n1 3 56\n", "line 1: Unknown token '430'"),
        ("43 3 20\n\nTotal 6 76\n", "line 3: Unknown token 'Total'"),
        ("(1),3,20\n", r"line 1: Unknown token '\(1\)'"),
        ("43,,20\n", "line 1: A value is missing"),
        ("Test,inputs,Monday\n1,2,3\n", "'test' may or may not"),
        ("43,5;3;20\n", "line 1: Unknown token '43,5'"),
        ("43 3 20.5\n", "line 1: Unknown token '20.5'"),
        ("43,3,20\n#N/A,3,56\n", "line 2: Unknown token '#N/A'"),
        ("1 2 3\n1 2 3 4 5\n", "line 2: The input has 5 tokens"),
        ("t0,t1,weight\n1,2,3\n", "'weight' may or may not"),
        ("[\n[1, 2],\n[true]]", "line 3, item 2: Unknown token 'True'"),
        ('{"tokens": [1]}\n{"tokens": [1,\n', "not valid JSON"),
        ('{"tokens": [1]}\n{"label": 1}\n', 'line 2: The record has no "tokens"'),
        ("[1]\n[]\n", "line 2: The input is empty"),
        ("", "holds no inputs"),
        ("[]", "holds no inputs"),
        ("tokens\n", "holds no inputs"),
        (b"1 2\n\xe9\n", "line 2: the text is not UTF-8"),
        (b"PK\3\4 workbook", "Save it as CSV"),
    ],
)
def test_what_is_unclear_names_its_line_and_cause(saved, content, message):
    with pytest.raises(RaspAnchorError, match=message):
        read_sequences(saved(content), NUMBERS, max_len=4)


def test_a_missing_file(tmp_path):
    with pytest.raises(RaspAnchorError, match="Cannot read"):
        read_sequences(tmp_path / "nothing.txt", NUMBERS)


def test_a_mistyped_first_input_is_not_a_title(saved):
    with pytest.raises(RaspAnchorError, match="line 1: Unknown token 'x'"):
        read_sequences(saved("x y z\na b c\n"), LETTERS)
    with pytest.raises(RaspAnchorError, match=r"line 1: .* Put spaces between tokens: a b c"):
        read_sequences(saved("abc\na b c\n"), LETTERS)


@pytest.mark.parametrize(
    "text", ["[ ]\n{ }\n", "[,]\n{,}\n", '["[", "]"]\n["{", "}"]\n', "tokens\n[ ]\n{ }\n", "[\t]\n{\t}"]
)
def test_brackets_may_be_tokens(saved, text):
    assert read_sequences(saved(text), BRACKETS) == [["[", "]"], ["{", "}"]]


def test_separators_and_comment_marks_may_be_tokens(saved):
    assert read_sequences(saved("# a , ;\na , a\n"), Vocabulary("a#,;")) == [list("#a,;"), list("a,a")]


def test_json_tells_types_apart(saved):
    vocabulary = Vocabulary([1, "1", (1, 2), None])
    assert read_sequences(saved('[1, "1", [1, 2], null]'), vocabulary) == [[1, "1", (1, 2), None]]
    assert read_sequences(saved("[[1, 2], [1, 2]]"), Vocabulary([(1, 2)])) == [[(1, 2), (1, 2)]]
    with pytest.raises(RaspAnchorError, match="could be any"):
        read_sequences(saved("1\n"), vocabulary)
    with pytest.raises(RaspAnchorError, match="could be any"):
        parse_tokens(["1"], vocabulary)


@pytest.mark.parametrize(
    "text",
    [
        "43 3 20 20\n-1 3 56 56\n",
        "43 3 20,20\n-1 3 56,56\n",
        "[43, 3, 20], 20\n[-1, 3, 56], 56\n",
        "label;tokens\n20;43,3,20\n56;-1,3,56\n",
        "tokens label\n43 3 20 20\n-1 3 56 56\n",
        "x0,x1,x2,label\n43,3,20,20\n-1,3,56,56\n",
        '{"tokens": [43, 3, 20], "label": 20}\n{"label": "56", "tokens": [-1, 3, 56]}\n',
        '{"inputs": [[43, 3, 20], [-1, 3, 56]], "labels": [20, 56]}',
        '{"data": [{"x": [43, 3, 20], "y": 20}, {"x": [-1, 3, 56], "y": 56}]}',
        "[[[43, 3, 20], 20], [[-1, 3, 56], 56]]",
    ],
)
def test_labelled_rows(saved, text):
    assert read_labelled(saved(text), NUMBERS, NUMBERS) == (INPUTS, [20, 56])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"tokens": [1, 2]}', "no label"),
        ("t0,t1\n1,2\n", "no column holds labels"),
        ("tokens,label\n1 2,\n", "line 2: The input has no label"),
        ("1 2 3\n1 2 300\n", "line 2: Unknown label '300'"),
        ('{"inputs": [[1], [2]], "labels": [1]}', "as many labels"),
    ],
)
def test_bad_labels(saved, text, message):
    with pytest.raises(RaspAnchorError, match=message):
        read_labelled(saved(text), NUMBERS, NUMBERS)


@pytest.mark.parametrize(
    "text",
    [
        "Peru,Lima\nSri Lanka,Colombo\n",
        "Peru,Lima\nSri\N{NO-BREAK SPACE}Lanka,Colombo\n",
        "Peru\tLima\r\nSri Lanka\tColombo\r\n",
        'Peru Lima\n"Sri Lanka" Colombo\n',
        "id;Output;Input\n1;Lima;Peru\n2;Colombo;Sri Lanka\n",
        '[{"input": "Peru", "output": "Lima"}, {"input": "Sri Lanka", "output": "Colombo"}]',
        '["Peru", "Lima"]\n["Sri Lanka", "Colombo"]\n',
        '{"Peru": "Lima", "Sri Lanka": "Colombo"}',
        '{"pairs": [["Peru", "Lima"], ["Sri Lanka", "Colombo"]]}',
    ],
)
def test_pairs(saved, text):
    assert read_pairs(saved(text)) == [("Peru", "Lima"), ("Sri Lanka", "Colombo")]


def test_a_pair_that_looks_like_a_header_is_kept(saved):
    assert read_pairs(saved("hot,cold\nquestion,answer\n")) == [("hot", "cold"), ("question", "answer")]


def test_a_pair_with_three_parts(saved):
    with pytest.raises(RaspAnchorError, match="line 2: Expected an input and an output"):
        read_pairs(saved("Peru Lima\nSri Lanka Colombo\n"))


def test_read_json_wants_one_value(saved):
    assert read_json(saved('{"a": 1}'.encode("utf-16"))) == {"a": 1}
    with pytest.raises(RaspAnchorError, match="holds 2 JSON values"):
        read_json(saved("{}\n{}"))


@pytest.mark.parametrize("words", [["43", "-1"], ["43 -1"], ["43,", "-1"], ["[43,", "-1]"], ["(43;-1)"]])
def test_command_line_words(words):
    assert parse_tokens(words, NUMBERS) == [43, -1]


def test_csv_text_is_never_a_formula_and_reads_back(tmp_path):
    tokens = ["=1+1", "+a", "-b", "@c", " =d", "\t=e", 'a,"b', "x;=1", -3]
    (tmp_path / "out.csv").write_text(csv_text([f"t{i}" for i in range(len(tokens))], [tokens]))
    cells = list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text())))[1]
    assert cells == [*("'" + token for token in tokens[:6]), 'a,"b', "x;=1", "-3"]
    assert read_sequences(tmp_path / "out.csv", Vocabulary(tokens)) == [tokens]


@given(st.text())
def test_no_text_starts_a_formula(text):
    cell = csv_text(["a"], [[text]]).partition("\n")[2].lstrip('"').lstrip()
    assert not cell.startswith(("=", "+", "-", "@"))


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(-5, 99), min_size=1, max_size=5), min_size=1, max_size=4),
    st.sampled_from([" ", ",", ", ", ";", "\t"]),
    st.sampled_from(["{}", "[{}]", "({})"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_any_separator_and_brackets(tmp_path_factory, rows, mark, brackets, end):
    path = tmp_path_factory.getbasetemp() / "rows.txt"
    path.write_bytes(end.join(brackets.format(mark.join(map(str, row))) for row in rows).encode())
    with warnings.catch_warnings(action="ignore"):  # 0,1,2 might number the columns
        assert read_sequences(path, NUMBERS) == rows


_JSON = st.recursive(
    st.none() | st.integers(0, 3) | st.sampled_from(["", "1 2", "a"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["tokens", "label", "float"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=200)
@given(st.text('12a ,;\t\n\r"[](){}:#', max_size=14) | _JSON.map(json.dumps))
def test_any_file_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "noise.txt"
    path.write_bytes(text.encode())
    for read in (
        lambda: read_sequences(path, NUMBERS),
        lambda: read_labelled(path, NUMBERS, NUMBERS)[0],
        lambda: read_pairs(path),
    ):
        try:
            with warnings.catch_warnings(action="ignore"):
                rows = read()
        except RaspAnchorError as error:
            assert "noise.txt" in str(error)
        else:
            assert rows and all(rows)


@pytest.mark.parametrize(
    "text",
    [
        "#,first,second,third\n0,3,7,5\n1,4,4,2\n",
        "#\tfirst\tsecond\tthird\n1\t3\t7\t5\n2\t4\t4\t2\n",
        "#;t0;t1;t2\n1;3;7;5\n2;4;4;2\n",
        "id t0 t1 t2\n0 3 7 5\n1 4 4 2\n",
        "\t0\t1\t2\n0\t3\t7\t5\n1\t4\t4\t2\n",
    ],
)
def test_a_named_row_number_is_no_token(saved, text):
    assert read_sequences(saved(text), NUMBERS) == [[3, 7, 5], [4, 4, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "t0 t1 t2\n0 3 7 5\n",
        "t0,t1,t2\n17,3,7,5\n",
        "t0,t1,t2\n3,7,5\n9,3,7,5\n",
        "# t0 t1 t2\n8 3 7 5\n",
        '"V1" "V2" "V3"\n"1" 3 7 5\n',
        "first second third\n0 3 7 5\n1 4 4 2\n",
        "    first  second  third\n17      3       7      5\n4       4       4      2\n",
        "   0  1  2\n0  3  7  5\n1  4  4  2\n",
        "   tokens\n0   3 7 5\n1   4 4 2\n",
    ],
)
def test_a_row_number_without_a_name_is_refused(saved, text):
    with pytest.raises(RaspAnchorError, match=r"line \d: .*row number"):
        read_sequences(saved(text), NUMBERS)


@pytest.mark.parametrize("heading", ["No.,first,second", "# first second"])
def test_a_column_that_counts_the_rows_is_read_aloud(saved, heading):
    with pytest.warns(RaspAnchorWarning) as caught:
        assert read_sequences(saved(f"{heading}\n1,7,5\n2,4,2\n"), NUMBERS) == [[1, 7, 5], [2, 4, 2]]
    assert "counts the rows" in str(caught[0].message)


@pytest.mark.parametrize("mark", ",;\t ")
@pytest.mark.parametrize("above", ["", "# saved on Monday morning\n"])
def test_a_first_row_that_may_number_the_columns_is_read_aloud(saved, above, mark):
    with pytest.warns(RaspAnchorWarning, match="numbers the columns"):
        assert read_sequences(saved(above + "0 1 2\n3 7 5\n".replace(" ", mark)), NUMBERS)[0] == [0, 1, 2]


@pytest.mark.parametrize(
    "text", ["a,b,\n", 'a,b,""\n', "[a, b, ]\n", ",a\n,b\n", "t0,t1,id\na,,1\n", '"a,b,"\n']
)
def test_a_blank_token_is_never_taken_for_padding(saved, text):
    vocabulary = Vocabulary(["a", "b", ""])
    with pytest.raises(RaspAnchorError, match=r"line \d: The empty cell .* JSON"):
        read_sequences(saved(text), vocabulary)
    assert read_sequences(saved('["a", ""]'), vocabulary) == [["a", ""]]
    assert read_sequences(saved("a,,b"), vocabulary) == [["a", "", "b"]]


def test_a_mapping_may_hold_words_that_name_fields(saved):
    mapping = {"cat": "cats", "question": "questions", "answer": "answers", "x": "xs", "X": "Xs"}
    assert read_pairs(saved(json.dumps(mapping))) == list(mapping.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#cat,cat\ndog,dogs\n", "line 1: '#cat,cat' may be a pair or a comment"),
        ("dog\tdogs\n#\thash\n", "line 2: .* may be a pair or a comment"),
        ("dog dogs\n//a b\n", "line 2: .* may be a pair or a comment"),
        ('cat,"cats\ndog,dogs\n', "line 1: A quote is never closed"),
        ('cat,"cats\ndog,dogs\nox,"oxen"\n', "line 1: A quote is never closed"),
        ('dog,dogs\ncat,"cats', "line 2: A quote is never closed"),
        ('{"hot": "cold", "hot": "cool"}', "'hot' is there twice"),
    ],
)
def test_no_pair_is_lost_in_silence(saved, text, message):
    with pytest.raises(RaspAnchorError, match=message):
        read_pairs(saved(text))


@pytest.mark.parametrize("row", ["# of cats,count", "question,answer", 'a,"b\nc,d"'])
def test_a_row_that_may_have_been_a_pair_is_named(saved, row):
    with pytest.warns(RaspAnchorWarning, match="line 1"):
        assert read_pairs(saved(f"{row}\ndog,dogs\n"))[-1] == ("dog", "dogs")


def test_pairs_with_comments_row_numbers_and_hash_signs(saved):
    text = "# my list\n#,input,output\n1,#love,love\n2,dog,dogs\n"
    assert read_pairs(saved(text)) == read_pairs(saved('"#love",love\ndog,dogs')) != []


def test_a_quote_in_an_unread_column_swallows_no_inputs(saved):
    with pytest.raises(RaspAnchorError, match="line 2: A quote is never closed"):
        read_sequences(saved('tokens,note\n1 2,"first\n3 4,second\n'), NUMBERS)
