"""Calling a model's variables what the Python source calls them, where the author gave no `.named()`."""

import ast
import copy
import linecache
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from rasp_anchor.language.blocks import is_plain_position_ids
from rasp_anchor.language.origin import Expr, given_name, origins, walk, written_at
from rasp_anchor.model.circuit import Head
from rasp_anchor.model.model import Model

_ID_TABLE = re.compile(r"\bposition_ids_([01])(_\d+)?\b")  # each further `ra.position_ids()` is numbered


def new_names(model: Model, root: Expr | None) -> dict[str, str]:
    """A name for each variable: `mean` in place of `aggregate_2` if the source says `mean = ...`.

    Assigned position IDs are called `ID`. Two tables of them take the source's names, if it has any.
    """
    variables = model.circuit.variables if model.circuit else ()
    stems = {} if root is None else _source_names(root)
    if len(model.architecture.position_ids) == 1:
        stems["position_ids_0"] = "ID"
    elif model.architecture.position_ids:
        stems = {"position_ids_0": "first_ID", "position_ids_1": "second_ID"} | stems

    taken = {variable.name.partition(".")[0] for variable in variables}
    unique: dict[str, str] = {}
    for old in dict.fromkeys(variable.origin.name for variable in variables):
        if old in stems:
            candidates = (stems[old] + f"_{count}" * (count > 1) for count in range(1, len(taken) + 2))
            unique[old] = next(name for name in candidates if name not in taken)
            taken.add(unique[old])

    new = {}
    for variable in variables:
        old = variable.origin.name
        is_renamed = old in unique and variable.name.startswith(old)
        new[variable.name] = unique[old] + variable.name.removeprefix(old) if is_renamed else variable.name
    return new


def with_ids_named(text: str, new: dict[str, str]) -> str:
    """A message or an expression that the compiler wrote, with the `new` names of position IDs."""
    return _ID_TABLE.sub(lambda table: new.get(f"position_ids_{table[1]}", "ID"), text)


def renamed(model: Model, new: dict[str, str]) -> Model:
    """The same weights, with the `new` names in their circuit."""
    circuit = model.circuit
    if circuit is None:
        return model

    def names(group: Iterable[str]) -> tuple[str, ...]:
        return tuple(new[name] for name in group)

    def renamed_head(head: Head) -> Head:
        return replace(
            head,
            keys=names(head.keys),
            queries=names(head.queries),
            values=names(head.values),
            writes=names(head.writes),
            reaches=tuple(replace(each, ids=new[each.ids], query=new[each.query]) for each in head.reaches),
        )

    variables = [replace(each, name=new[each.name], reads=names(each.reads)) for each in circuit.variables]
    heads = tuple(map(renamed_head, circuit.heads))
    duplicate = copy.copy(model)
    duplicate.circuit = replace(
        circuit, variables=tuple(variables), heads=heads, output=names(circuit.output)
    )
    return duplicate


def _source_names(root: Expr) -> dict[str, str]:
    """By origin's name: the variable that an expression is assigned to, or the function that returns it."""
    statements_of = cache(_naming_statements)

    def statement(expr: Expr) -> tuple[str, int, str] | None:
        place = written_at(expr)
        return statements_of(place[0]).get(place[1]) if place and not hasattr(expr, "excerpt") else None

    exprs = [expr for expr in walk(root) if expr.children or is_plain_position_ids(expr)]
    inner = {id(child) for expr in exprs for child in expr.children if statement(child) == statement(expr)}
    origin_of = origins(root)
    found = {}
    for expr in exprs:
        is_unnamed = not given_name(expr) or is_plain_position_ids(expr)
        if is_unnamed and id(expr) not in inner and (around := statement(expr)):
            found[origin_of[id(expr)].name] = around[2]
    return found


def _naming_statements(path: str) -> dict[int, tuple[str, int, str]]:
    """For each line of an assignment or a return: the file, the statement's first line, and the name."""
    try:
        module = ast.parse("".join(linecache.getlines(path)))
    except SyntaxError:
        return {}
    named: list[tuple[ast.stmt, str]] = []
    for node in ast.walk(module):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            named.append((node, node.targets[0].id))
        elif isinstance(node, ast.FunctionDef) and isinstance(node.body[-1], ast.Return):
            named.append((node.body[-1], node.name))
    by_line = {}
    for node, name in named:
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
            by_line[line] = path, node.lineno, name
    return by_line
