"""The grammar of `.rasp` text, and what to say when text does not fit it."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

from rasp_anchor.language.text.source import Source, Span, TextError

# Operators are listed loosest first. Unlike Python's, all group leftwards, and `not` and `-` bind tightest.
_GRAMMAR = r"""
program: (_statement | set_example | display | exit)*
_statement: assignment | evaluation | definition | loop | load

assignment: values "=" values ";"  // `a, b` may start an expression too, so `_checked` looks for names
evaluation: values ";"
definition: "def" NAME "(" parameters ")" "{" block "return" values ";" "}"
loop: "for" names "in" expr "{" block "}"
load: _LOAD STRING ";"
set_example: SET_EXAMPLE expr ";"?
display: DISPLAY ";"?
!exit: ("exit" | "quit") ("(" ")")? ";"?

block: _statement*
names: name ("," name)*
parameters: (name ("," name)*)?
values: expr ("," expr)*
items: (expr ("," expr)*)?

?expr: choice | expr "in" choice -> membership
?choice: logic | choice "if" expr "else" logic -> ternary
?logic: comparison | logic logic_sign comparison -> binary
?comparison: sum | comparison comparison_sign sum -> binary
?sum: remainder | sum sum_sign remainder -> binary
?remainder: product | remainder remainder_sign product -> binary
?product: power | product product_sign power -> binary
?power: signed | power power_sign signed -> binary
?signed: primary | unary_sign signed -> unary
?primary: name
    | NUMBER -> number
    | STRING -> string
    | (TRUE | FALSE) -> boolean
    | "(" expr ")"
    | primary "[" expr "]" -> index
    | primary "(" items ")" -> call
    | "select" "(" expr "," expr "," comparison_sign ")" -> select
    | "[" items "]" -> list
    | "[" expr "for" names "in" expr "]" -> list_comprehension
    | "{" (expr ":" expr ("," expr ":" expr)*)? "}" -> dict
    | "{" expr ":" expr "for" names "in" expr "}" -> dict_comprehension

name: NAME
!logic_sign: "and" | "or"
!comparison_sign: "==" | "!=" | "<=" | ">=" | "<" | ">"
!sum_sign: "+" | "-"
!remainder_sign: "%"
!product_sign: "*" | "/"
!power_sign: "^"
!unary_sign: "not" | "-" | "+"

TRUE: "True"
FALSE: "False"
NAME: /[A-Za-z_][A-Za-z0-9_]*/
NUMBER: /[0-9]+(\.[0-9]+)?/
STRING: /"[^"\n]*"/
_LOAD.2: /load(?=\s*")/
SET_EXAMPLE.2: /set\s+((s-op|selector)\s+)?example\b/
DISPLAY.2: /(show\s+((s-op|selector)\s+)?example|((s-op|selector)\s+)?examples\s+o(n|ff))\b/
    | /full\s+seq\s+display\s+o(n|ff)\b/
%ignore /\s+/
%ignore /#[^\n]*/
"""

_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e"
_HABITS = {  # what people write who know another language, and the remedy
    "//": "There is no //. Write (a - a % b) / b to divide, or # for a comment.",
    "**": "There is no **. Write a power as a ^ b.",
    "+=": "There is no +=. Write x = x + ...",
    "-=": "There is no -=. Write x = x - ...",
    "&": "Write `and` in place of &.",
    "|": "Write `or` in place of |.",
    "~": "Write `not` in place of ~.",
    "!": "Write `not` in place of !.",
    "'": 'Strings take double quotes: "text".',
    '"': 'This string does not end on its line. Close it with ".',
    ".": "A number needs digits on both sides of its point, as in 0.5, and values have no attributes.",
}
_CLOSERS = {"RPAR": ")", "RSQB": "]", "RBRACE": "}"}


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A piece of parsed text. `kind` names its rule in the grammar, and a leaf's text is in `span`."""

    kind: str
    children: tuple["Node", ...]
    span: Span

    @property
    def text(self) -> str:
        return self.span.text


@cache
def _parser() -> Any:
    import lark  # late, so that only those who read .rasp text wait for it

    return lark.Lark(_GRAMMAR, start="program", parser="lalr", lexer="basic", propagate_positions=True)


def parse(source: Source, start: int = 0) -> tuple[Node, ...]:
    """The statements from character `start` on. Raises a `TextError` at the first thing out of place."""
    import lark

    try:
        tree = _parser().parse(" " * start + source.text[start:])
    except lark.UnexpectedCharacters as error:
        raise _stray_character(source, error.pos_in_stream or 0) from None
    except lark.UnexpectedToken as error:
        raise _stray_token(source, error) from None

    nodes: dict[int, Node] = {}
    for branch in tree.iter_subtrees():  # children first, and without recursion
        children = []
        for child in branch.children:
            if isinstance(child, lark.Token):
                children.append(Node("token", (), Span(source, child.start_pos or 0, child.end_pos or 0)))
            else:
                children.append(nodes[id(child)])
        span = Span(source, getattr(branch.meta, "start_pos", 0), getattr(branch.meta, "end_pos", 0))
        nodes[id(branch)] = _checked(Node(str(branch.data), tuple(children), span))
    return nodes[id(tree)].children


def _checked(node: Node) -> Node:
    """Refuse what the grammar lets through for the sake of a better message."""
    if node.kind == "binary" and node.children[1].text == "!=":
        raise TextError(node.children[1].span, "!= exists only inside select. Write not (a == b).")
    if node.kind == "assignment":
        for target in node.children[0].children:
            if target.kind != "name":
                raise TextError(target.span, "Only a name can be assigned. To compare, write ==.")
    return node


def _stray_character(source: Source, place: int) -> TextError:
    letter = source.text[place]
    if letter in _CURLY_QUOTES:
        problem = f'{letter} is a curly quote, as word processors make. Replace it with a straight one: ".'
    elif letter in _HABITS:
        problem = _HABITS[letter]
    else:
        name = unicodedata.name(letter, "a control character").lower()
        problem = f"U+{ord(letter):04X} ({name}) may stand only in a string or a comment. Remove it."
    return TextError(Span(source, place, place + 1), problem)


def _stray_token(source: Source, error: Any) -> TextError:
    token = error.token
    accepted = error.accepts or error.expected
    closer = next((sign for name, sign in _CLOSERS.items() if name in accepted), None)
    if token.type == "$END":  # it has the place of the last token
        if "SEMICOLON" in accepted:
            remedy = "End it with ;"
        elif "RETURN" in accepted:
            remedy = "End the function with: return ...; }"
        else:
            remedy = f"Close it with {closer}" if closer else "Write the rest of it."
        end = Span(source, token.end_pos, token.end_pos)
        return TextError(end, f"The text ends inside a statement. {remedy}", is_unfinished=True)

    span = Span(source, token.start_pos, token.end_pos)
    pair = Span(source, max(0, span.start - 1), span.stop)
    if len(pair.text) == 2 and pair.text in _HABITS:
        return TextError(pair, _HABITS[pair.text])
    end_of_previous = _end_of_token_before(source, span.start)
    starts_a_line = "\n" in source.text[end_of_previous : span.start]
    if "SEMICOLON" in accepted and (starts_a_line or token.type == "RBRACE"):
        return TextError(Span(source, end_of_previous, end_of_previous), "This statement has no end. Add ;")
    return TextError(span, _out_of_place(str(token), accepted, closer))


def _end_of_token_before(source: Source, place: int) -> int:
    ends = [token.end_pos for token in _parser().lex(source.text[:place])]
    return int(ends[-1]) if ends else 0


def _out_of_place(word: str, accepted: set[str], closer: str | None) -> str:
    is_between_statements = "DEF" in accepted
    if word == "if" and is_between_statements:
        return "There is no if statement. Write x = a if condition else b;"
    if word == "return":
        return "A function has one return, as its last statement. Move it there."
    if word == "}" and "RETURN" in accepted:
        return "This function has no return. End it with: return ...;"
    if word == "=" and closer:
        return "Arguments have no names, and = only assigns. To compare, write ==."
    if is_between_statements:
        wanted = "a statement, such as x = tokens;"
    elif "NUMBER" in accepted:
        wanted = "a value"
    elif "NAME" in accepted:
        wanted = "a name that is not a keyword"
    elif "LESSTHAN" in accepted and "PLUS" not in accepted:
        wanted = "one of == != < <= > >=, as in select(keys, queries, ==)"
    else:
        signs = {"ELSE": "else", "COMMA": "a comma", "COLON": ":", "LBRACE": "{", "SEMICOLON": ";"} | _CLOSERS
        choices = [sign for name, sign in signs.items() if name in accepted]
        if "PLUS" in accepted:
            choices.insert(0, "an operator")
        wanted = " or ".join(choices) or "the rest of the statement"
    return f"Did not expect {word[:40]} here. Write {wanted}"
