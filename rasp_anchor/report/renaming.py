"""Calling a model's variables what the Python source calls them, where the author gave no `.named()`."""

import ast
import copy
import linecache
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from rasp_anchor.language.origin import Expr, given_name, origins, walk, written_at
from rasp_anchor.model.model import Model


def with_source_names(model: Model, root: Expr) -> Model:
    """The same weights, with `mean` in place of `aggregate_2` if the source says `mean = ...`."""
    circuit = model.circuit
    if circuit is None:
        return model
    stems = _source_names(root)
    taken = {variable.name.partition(".")[0] for variable in circuit.variables}
    unique: dict[str, str] = {}
    for old in dict.fromkeys(variable.origin.name for variable in circuit.variables):
        if old in stems:
            candidates = (stems[old] + f"_{count}" * (count > 1) for count in range(1, len(taken) + 2))
            unique[old] = next(name for name in candidates if name not in taken)
            taken.add(unique[old])

    new = {}
    for variable in circuit.variables:
        old = variable.origin.name
        is_renamed = old in unique and variable.name.startswith(old)
        new[variable.name] = unique[old] + variable.name.removeprefix(old) if is_renamed else variable.name

    def names(group: Iterable[str]) -> tuple[str, ...]:
        return tuple(new[name] for name in group)

    variables = [replace(each, name=new[each.name], reads=names(each.reads)) for each in circuit.variables]
    heads = [
        replace(
            head,
            keys=names(head.keys),
            queries=names(head.queries),
            values=names(head.values),
            writes=names(head.writes),
        )
        for head in circuit.heads
    ]
    renamed = copy.copy(model)
    renamed.circuit = replace(
        circuit, variables=tuple(variables), heads=tuple(heads), output=names(circuit.output)
    )
    return renamed


def _source_names(root: Expr) -> dict[str, str]:
    """By origin's name: the variable that an expression is assigned to, or the function that returns it."""
    statements_of = cache(_naming_statements)

    def statement(expr: Expr) -> tuple[str, int, str] | None:
        place = written_at(expr)
        return statements_of(place[0]).get(place[1]) if place and not hasattr(expr, "excerpt") else None

    exprs = [expr for expr in walk(root) if expr.children]
    inner = {id(child) for expr in exprs for child in expr.children if statement(child) == statement(expr)}
    origin_of = origins(root)
    found = {}
    for expr in exprs:
        if not given_name(expr) and id(expr) not in inner and (around := statement(expr)):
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
