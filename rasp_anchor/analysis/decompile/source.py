"""A found program as the Python that a person would write."""

import ast
import keyword
import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

from rasp_anchor.analysis.decompile.columns import (
    Attention,
    Column,
    Condition,
    Formula,
    Lookups,
    Selection,
    Sheet,
)
from rasp_anchor.language.values import Value

ANSWER = "answer"
_WIDTH = 110
_CALL = re.compile(r'([\w.]+)\((.*?)\)(\.named\("\w+"\))?')
_SHIFT = re.compile(r"key == query ([-+]) (\d+)")
_COMPARISON = re.compile(r"[\w.]+ (==|!=|<=|>=|<|>) (-?[\d.]+|'[^']*')")
_SAFE_FOR_NONE = re.compile(r"key == (query|\d+|'[^']+')")
_RESERVED = ("ra", "rasp", "program", "key", "query", "json", "sample", "inputs", "scored", "as_tuple")
_NAMES_OF_OPERATIONS = {ast.Add: "total", ast.Sub: "difference", ast.Mult: "product", ast.Mod: "remainder"}
_NAMES_OF_COMPARISONS = {ast.Eq: "is_same", ast.Gt: "is_greater"}
_RELATIONS = {"key == query": "same", "key < query": "lower", "key > query": "higher"}
_NAMES_OF_CALLS = {"abs": "distance", "max": "larger", "min": "smaller", "round": "total"}


class _Negations(ast.NodeTransformer):
    """`not a == b` is `a != b`, and `not a > b` is `a <= b`."""

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        test = node.operand
        if isinstance(node.op, ast.Not) and isinstance(test, ast.Compare) and len(test.ops) == 1:
            opposite = {ast.Eq: ast.NotEq, ast.Gt: ast.LtE}.get(type(test.ops[0]))
            return ast.Compare(test.left, [opposite()], test.comparators) if opposite else node
        return node


class Listing:
    """The statements that build `output`, which they call `answer`."""

    def __init__(self, output: Column, sheet: Sheet) -> None:
        self._sheet = sheet
        self._output = output
        self._readers: dict[Column, list[Condition | Column]] = defaultdict(list)
        for column in output.program:
            self._note_reads(column)
        self._taken = set(_RESERVED)
        self._tables: list[str] = []
        self._references: dict[Column, str] = {}
        self._selectors: dict[tuple[Condition, ...], str] = {}
        self._nouns: dict[Column, str] = {}  # for those whose reference is no name
        self._flags: set[Column] = set()  # copies that are written as a copy of the one test on them
        self._statements: list[tuple[str, str]] = []
        self.heads: dict[str, Column] = {}  # by name
        for column in output.program:
            if not _is_a_histogram_to_pick_by(column):
                self._write(column)

    def statement_of(self, name: str) -> str:
        return dict(self._statements)[name]

    def text(self, comments: Mapping[str, str]) -> str:
        """`comments` go before the variables that they name."""
        lines = [*self._tables, ""] if self._tables else []
        for name, statement in self._statements:
            if name in comments:
                lines += textwrap.wrap(comments[name], _WIDTH, initial_indent="# ", subsequent_indent="# ")
            lines.append(statement)
        return "\n".join(lines)

    def _note_reads(self, column: Column) -> None:
        made_by = column.made_by
        operands = column.operands
        if isinstance(made_by, Attention):
            operands = tuple(each for each in (made_by.source, made_by.selection.by) if each)
            for condition in made_by.selection.conditions:
                for operand in set(condition.operands):
                    self._readers[operand].append(condition)
        for operand in operands:
            self._readers[operand].append(column)

    def _write(self, column: Column) -> None:
        made_by = column.made_by
        is_output = column is self._output
        if isinstance(made_by, Attention):
            self._write_head(column, made_by)
        elif isinstance(made_by, Formula):
            is_fetched = getattr(self._output.made_by, "source", None) is column
            hint = "result" if is_fetched else self._name_of_function(made_by)
            if hint == "entry" and any(getattr(reader, "head", None) for reader in self._readers[column]):
                hint = "term" if any(map(_is_a_mean, self._readers[column])) else "label"
            elif hint == "entry" and any(map(_is_a_sum, self._readers[column])):
                hint = "offset"
            name = ANSWER if is_output else self._fresh(hint)
            expression = self._function(made_by, name)
            if _COMPARISON.fullmatch(expression) and len(self._readers[column]) == 1:  # shorter in place
                self._references[column] = expression
                self._nouns[column] = name
            else:
                self._state(column, name, expression)
        elif is_output:
            self._state(column, ANSWER, made_by)
        else:
            self._references[column] = made_by

    def _state(self, column: Column | None, name: str, expression: str) -> None:
        statement = f"{name} = {expression}"
        if len(statement) > _WIDTH and ") & rasp." in expression:
            selects = expression.replace(") & rasp.", ")\n    & rasp.")
            statement = f"{name} = (\n    {selects}\n)"
        elif len(statement) > _WIDTH and (call := _CALL.fullmatch(expression)):
            arguments = call[2]
            if len(arguments) > _WIDTH - 4 and arguments.startswith(
                "lambda"
            ):  # the function on a line of its own
                parsed = ast.parse(f"f({arguments})", mode="eval").body
                assert isinstance(parsed, ast.Call)
                arguments = ",\n    ".join(map(ast.unparse, parsed.args))
            statement = f"{name} = {call[1]}(\n    {arguments}\n){call[3] or ''}"
        self._statements.append((name, statement))
        if column:
            self._references[column] = name

    # Functions

    def _function(self, formula: Formula, name: str) -> str:
        references = [self._references[operand] for operand in formula.operands]
        if len(references) == 3:
            return f"ra.where({', '.join(references)})"
        arguments = [self._noun(operand) for operand in formula.operands]
        arguments = [argument.strip("_") for argument in arguments]
        if len(set(arguments)) < len(arguments) or len("".join(arguments)) > 19:
            arguments = ["x", "y"][: len(arguments)]
        renaming = {operand.symbol: new for operand, new in zip(formula.operands, arguments, strict=True)}
        body = self._python(formula.text, renaming, formula.lookups, name)
        if len(references) == 1:
            return _tested(references[0], arguments[0], body)
        return f"rasp.SequenceMap(lambda {', '.join(arguments)}: {body}, {', '.join(references)})"

    def _python(self, text: str, renaming: Mapping[str, str], lookups: Lookups, owner: str) -> str:
        """The text with its final names and no spare brackets. Its tables are written out."""
        names = dict(renaming)
        for table, entries in lookups.items():
            names[table] = self._fresh(owner.strip("_").upper() + "_TABLE")
            items = [f"{argument!r}: {result!r}," for argument, result in entries.items()]
            self._tables.append(wrapped(f"{names[table]} = {{", items, "}"))
        tree = ast.parse(text, mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
        return ast.unparse(_Negations().visit(tree))

    def _name_of_function(self, formula: Formula) -> str:
        top = ast.parse(formula.text, mode="eval").body
        if isinstance(top, ast.BinOp):
            return _NAMES_OF_OPERATIONS.get(type(top.op), "quotient")
        if isinstance(top, ast.Compare) and len(formula.operands) == 2:
            return _NAMES_OF_COMPARISONS.get(type(top.ops[0]), "is_marked")
        if isinstance(top, ast.Compare):
            constant = top.comparators[0]
            is_equality = isinstance(top.ops[0], ast.Eq) and isinstance(constant, ast.Constant)
            return f"is_{_word(ast.literal_eval(constant))}" if is_equality else "is_marked"
        if isinstance(top, ast.Call) and isinstance(top.func, ast.Name):
            return _NAMES_OF_CALLS.get(top.func.id, "number")
        if isinstance(top, ast.BoolOp):
            return "either" if isinstance(top.op, ast.Or) else "both"
        if isinstance(top, ast.IfExp) and isinstance(top.test, ast.Call):
            return "number"
        return "entry" if isinstance(top, ast.Call) else "choice"

    # Heads

    def _write_head(self, column: Column, head: Attention) -> None:
        test = self._only_test_of(column, head)
        hint = "_" * column.optional + self._name_of_head(head, test)
        name = ANSWER if column is self._output else self._fresh(hint)
        self.heads[name] = column
        conditions = head.selection.conditions
        if head.source is None and conditions and conditions[-1].queries is None:
            expression = f"ra.count({self._flag(conditions[-1], name)}{self._among(conditions[:-1], name)})"
        elif head.source is None:
            expression = f"rasp.SelectorWidth({self._selector(head.selection, name)})"
        elif head.role == "mean":
            expression = f"ra.mean({self._references[head.source]}{self._among(conditions, name)})"
        elif head.selection.by and _is_a_histogram_to_pick_by(head.selection.by):
            expression = self._by_histogram(head, name)
        elif test:
            noun = self._noun(head.source)
            body = self._python(test.text.removesuffix(" == True"), {"key": noun}, {}, name)
            is_met_by_default = (
                head.default in column.values and test.holds[0, column.values.index(head.default)]
            )
            flags = _tested(self._references[head.source], noun, body)
            expression = self._copy(head.selection, flags, True if is_met_by_default else None, name)
            self._flags.add(column)
        else:
            default = head.default if self._needs_default(column, head) else None
            expression = self._copy(head.selection, self._references[head.source], default, name)
        self._state(column, name, f'{expression}.named("{name}")')

    def _flag(self, condition: Condition, owner: str) -> str:
        """An S-op that is true at the keys which pass a test."""
        reference = self._references[condition.keys]
        if condition.keys in self._flags:
            return reference
        noun = self._noun(condition.keys)
        return _tested(reference, noun, self._python(condition.text, {"key": noun}, {}, owner))

    def _among(self, conditions: tuple[Condition, ...], owner: str) -> str:
        return f", among={self._selector(Selection(conditions), owner)}" if conditions else ""

    def _by_histogram(self, head: Attention, name: str) -> str:
        assert head.source and head.selection.by
        conditions = head.selection.conditions
        if head.source is self._sheet.tokens and head.selection.pick == "greatest" and head.default is None:
            return f"ra.commonest(rasp.tokens{self._among(conditions, name)})"
        if head.selection.by not in self._references:
            self._state(head.selection.by, "_copies", 'ra.histogram(rasp.tokens).named("_copies")')
        return self._copy(head.selection, self._references[head.source], head.default, name)

    def _only_test_of(self, column: Column, head: Attention) -> Condition | None:
        """If one test is all that is asked of a copy, the head need only carry its result."""
        readers = set(self._readers[column])
        test = readers.pop() if len(readers) == 1 and head.role == "copy" else None
        return test if isinstance(test, Condition) and test.queries is None else None

    def _needs_default(self, column: Column, head: Attention) -> bool:
        """Whether None would not do."""
        readers = self._readers[column]
        if head.source and head.default != head.source.nothing:
            return True
        if all(isinstance(reader, Column) and isinstance(reader.made_by, Formula) for reader in readers):
            return column is self._output or head.default in column.values
        return not all(
            isinstance(each, Condition) and _SAFE_FOR_NONE.fullmatch(each.text) for each in readers
        )

    def _copy(self, selection: Selection, source: str, default: Value, name: str) -> str:
        ending = ")" if default is None else f", default={default!r})"
        if steps := self._steps(selection):
            return f"ra.shift({source}{f', {steps}' * (steps != 1)}{ending}"
        if selection.pick == "all" and len(selection.conditions) == 1 and not selection.conditions[0].queries:
            return f"ra.broadcast({source}, where={self._flag(selection.conditions[0], name)}{ending}"
        block = "rasp.Aggregate" if selection.pick == "all" else f"ra.{selection.pick}"
        by = self._references[selection.by] if selection.by else source
        return f"{block}({self._selector(selection, name)}, {source}{f', by={by}' * (by != source)}{ending}"

    def _steps(self, selection: Selection) -> int:
        """How far back it looks, if it is a shift."""
        if len(selection.conditions) != 1:
            return 0
        [condition] = selection.conditions
        shift = _SHIFT.fullmatch(condition.text)
        if not shift or not condition.keys is condition.queries is self._sheet.indices:
            return 0
        return -int(shift[1] + shift[2])

    def _selector(self, selection: Selection, owner: str) -> str:
        """It gets a statement of its own, and this is its name."""
        if selection.conditions in self._selectors:
            return self._selectors[selection.conditions]
        selects = [self._select(condition, owner) for condition in selection.conditions]
        everything = "rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.TRUE)"
        name = self._fresh(self._name_of_selector(selection.conditions, owner))
        self._selectors[selection.conditions] = name
        self._state(None, name, " & ".join(selects) or everything)
        return name

    def _select(self, condition: Condition, owner: str) -> str:
        keys = self._references[condition.keys]
        if condition.queries is None:
            body = "bool(key)" if condition.keys in self._flags else condition.text
            return f"rasp.Select({keys}, {keys}, lambda key, _: {body})"
        body = self._python(condition.text, {}, condition.lookups, owner)
        arguments = "key, query" if "key" in body else "_, query"
        return f"rasp.Select({keys}, {self._references[condition.queries]}, lambda {arguments}: {body})"

    # Names

    def _name_of_head(self, head: Attention, test: Condition | None) -> str:
        selection = head.selection
        marker = self._marker(selection.conditions)
        if head.source is None:
            if [(each.text, each.keys is each.queries) for each in selection.conditions] == [
                ("key == query", True)
            ]:
                return "copies"
            return f"count_of_{marker}" if marker else "count" if selection.conditions else "length"
        noun = self._noun(head.source)
        tested = _word(_constant_of(test)) if test else None
        if test and test.text in ("key", "key == True"):
            tested = noun.removeprefix("is_")
        if head.role == "mean":
            return f"mean_{noun}"
        if steps := self._steps(selection):
            distance = f"{abs(steps)}_{'back' if steps > 0 else 'on'}"
            if tested:
                return {1: f"after_{tested}", -1: f"before_{tested}"}.get(steps, f"has_{tested}_{distance}")
            return {1: f"previous_{noun}", -1: f"next_{noun}"}.get(steps, f"{noun}_{distance}")
        if tested:
            return f"found_{tested}"
        if selection.pick == "all":
            return f"{noun}_at_{marker}" if marker else f"matched_{noun}"
        if selection.by and selection.by.optional and selection.by.unit == "place":
            return f"{'commonest' if selection.pick == 'greatest' else 'rarest'}_{noun}"
        return f"{selection.pick}_{noun}" + f"_at_{marker}" * bool(marker)

    def _name_of_selector(self, conditions: Sequence[Condition], owner: str) -> str:
        if not conditions:
            return "all_in_view"
        if marker := self._marker(conditions):
            return f"at_{marker}"
        relation = _RELATIONS.get(conditions[0].text) if len(conditions) == 1 else None
        if relation and conditions[0].keys is conditions[0].queries:
            return f"{relation}_{self._noun(conditions[0].keys)}"
        return f"for_{owner.strip('_')}"

    def _marker(self, conditions: Sequence[Condition]) -> str:
        """A word for the positions, if one test of equality picks them out."""
        conditions = [condition for condition in conditions if "key" in condition.text]
        if len(conditions) != 1 or _constant_of(conditions[0]) is None:
            return ""
        constant = _word(_constant_of(conditions[0]))
        keys = conditions[0].keys
        if keys in self._flags:
            return self._references[keys]
        return constant if keys is self._sheet.tokens else f"{self._noun(keys)}_{constant}"

    def _noun(self, column: Column) -> str:
        if column is self._sheet.tokens:
            return "token"
        if column in self._sheet.places:
            return "index" if column is self._sheet.indices else "position"
        return self._nouns.get(column) or self._references[column]

    def _fresh(self, hint: str) -> str:
        names = (hint if number == 1 else f"{hint}_{number}" for number in count(1))
        name = next(name for name in names if name not in self._taken and not keyword.iskeyword(name))
        self._taken.add(name)
        return name


def _tested(reference: str, argument: str, body: str) -> str:
    """A function of one S-op. tracr writes a comparison with a constant as an operator."""
    if body == argument:
        return reference
    if _COMPARISON.fullmatch(body) and body.startswith(argument + " "):
        return (f"({reference})" if " " in reference else reference) + body.removeprefix(argument)
    return f"rasp.Map(lambda {argument}: {body}, {reference})"


def _is_a_histogram_to_pick_by(column: Column) -> bool:
    return column.optional and column.head is not None and column.head.role == "count"


def _is_a_mean(reader: Condition | Column) -> bool:
    return isinstance(reader, Column) and reader.head is not None and reader.head.role == "mean"


def _is_a_sum(reader: Condition | Column) -> bool:
    return isinstance(reader, Column) and " + " in getattr(reader.made_by, "text", "")


def _constant_of(condition: Condition) -> Value:
    """The c of `key == c`, or None."""
    is_equality = condition.queries is None and condition.text.startswith("key == ")
    return condition.keys.values[int(condition.holds.argmax())] if is_equality else None


def _word(value: Value) -> str:
    """A value as part of a name."""
    signs = {"(": "open", ")": "close", None: "mark"}
    spelt = signs.get(value, re.sub(r"^-(?=\d)", "minus_", str(value)))
    return re.sub(r"[^A-Za-z0-9]+", "_", spelt).strip("_")[:16] or "mark"


def wrapped(opening: str, items: Sequence[str], closing: str) -> str:
    """Items that end in commas, on one line if they fit."""
    one_line = opening + " ".join(items).removesuffix(",") + closing
    if len(one_line) <= _WIDTH:
        return one_line
    lines = [opening, "   "]
    for item in items:
        if len(lines[-1]) + len(item) >= _WIDTH:
            lines.append("   ")
        lines[-1] += " " + item
    return "\n".join([*lines, closing])
