"""Lowering a tracr expression to a `Graph`."""

from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.compiler.front.aggregates import aggregate, count
from rasp_anchor.compiler.front.builder import Builder, Setting
from rasp_anchor.compiler.front.curves import approximate
from rasp_anchor.compiler.front.merging import Merger, alike
from rasp_anchor.compiler.front.numbers import (
    Number,
    as_number,
    as_view,
    holds_numbers,
    keep_number,
    linear_map,
)
from rasp_anchor.compiler.front.selections import COMPARISONS_PER_CALL, Selections, grouped
from rasp_anchor.compiler.graph import Graph, Linear, Selection, View
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.blocks import declared
from rasp_anchor.language.limits import Problem, report
from rasp_anchor.language.origin import Expr, Origin, given_name, origins, walk
from rasp_anchor.language.tables import deep_calls
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Interner


def lower(root: Expr, setting: Setting) -> Graph:
    """Real numbers are small and shallow, so they go first. If float32 is too coarse, tables take over."""
    names = origins(root)
    with deep_calls():
        first = _Lowering(setting, names, cautious=False)
        try:
            return first.run(root)
        except RaspAnchorError as error:
            if not first.used_reals:
                raise
            try:
                return _Lowering(setting, names, cautious=True).run(root)
            except RaspAnchorError:
                raise error from None


class _Lowering:
    def __init__(self, setting: Setting, names: dict[int, Origin], *, cautious: bool) -> None:
        self.setting, self.names, self.cautious = setting, names, cautious
        self.builder = Builder(setting)
        self.selections = Selections(self.builder)
        self.used_reals = False
        self.coarse: Problem | None = None  # why a numerical output must be listed value by value

    def run(self, root: Expr) -> Graph:
        results: dict[int, Any] = {}
        problems: list[Problem] = []
        for expr in walk(root):
            if all(id(child) in results for child in expr.children):  # else its problem is already known
                try:
                    results[id(expr)] = self._lower(expr, [results[id(child)] for child in expr.children])
                except Problem as problem:
                    problems.append(problem)
        report(problems)
        try:
            output, number, error_bound = self._output(root, results[id(root)])
        except Problem as problem:
            report([self.coarse or problem])
        merger = Merger(self.builder)
        nodes = merger.run(output, number)
        report([self.coarse] if self.coarse and merger.problems else merger.problems[::-1])
        return Graph(
            nodes=nodes,
            output=output,
            number=number,
            checks=merger.checks,
            error_bound=error_bound,
            warnings=list(dict.fromkeys(self.builder.warnings)),
        )

    def _lower(self, expr: Expr, operands: list[Any]) -> View | Number | Selection:
        origin = self.names[id(expr)]
        if isinstance(expr, rasp.Selector):
            selection = self._selector(expr, operands, origin)
            most = declared(expr, "at_most")
            return self.selections.promised(selection, most, origin) if most else selection
        result = self._sop(expr, operands, origin)
        self.used_reals |= isinstance(result, Number)
        if not self.setting.readable or not given_name(expr) or origin.name.startswith("position_ids_"):
            return result
        if isinstance(result, Number):
            return keep_number(self.builder, result, origin)
        return self.builder.keep(result, origin)

    def _selector(self, expr: Expr, operands: list[Any], origin: Origin) -> Selection:
        pairs = self.setting.max_len**2 // COMPARISONS_PER_CALL
        self.setting.limits.check("cells", pairs, origin, "Use a smaller max_len")
        match expr:
            case rasp.Select():
                keys, queries = (as_view(self.builder, operand, origin) for operand in operands)
                return self.selections.select(expr.predicate, keys, queries, origin)
            case rasp.SelectorAnd():
                return self.selections.both(operands[0], operands[1], origin)
            case rasp.SelectorOr():
                return self.selections.either(operands[0], operands[1], origin)
            case rasp.SelectorNot():
                return self.selections.negated(operands[0], origin)
            case rasp.ConstantSelector():
                places = self._places_in_constant(expr, origin)
                return self.selections.of([grouped(places, places, np.array(expr.value, bool))])
        raise _not_rasp(origin)

    def _sop(self, expr: Expr, operands: list[Any], origin: Origin) -> View | Number:
        builder = self.builder
        if self.setting.causal and isinstance(expr, rasp.Aggregate | rasp.SelectorWidth):
            self.selections.warn_if_hidden(operands[0], origin)
        match expr:
            case rasp.TokensType():
                return builder.tokens
            case rasp.IndicesType():
                return self._indices(declared(expr, "position_table"), origin)
            case rasp.LengthType():
                return self._length(origin)
            case rasp.Full():
                return builder.constant(expr.fill)
            case rasp.ConstantSOp():
                places, values = self._places_in_constant(expr, origin), Interner()
                return View(places.node, values.codes(list(expr.value))[places.codes], values.values)
            case rasp.Map() | rasp.SequenceMap():
                return self._map(expr, operands, origin)
            case rasp.SelectorWidth():
                return count(builder, operands[0], origin)
            case rasp.Aggregate():
                manner = {"numerical": rasp.is_numerical(expr), "cautious": self.cautious}
                return aggregate(builder, operands[0], operands[1], expr.default, origin, **manner)
        raise _not_rasp(origin)

    def _map(self, expr: Expr, operands: list[Any], origin: Origin) -> View | Number:
        if declaration := declared(expr, "approximate"):
            return approximate(self.builder, declaration, expr.f, operands, origin)
        reals = [operand for operand in operands if isinstance(operand, Number)]
        if self.cautious:
            as_sum = any(real.list_values is None for real in reals)
        else:
            is_linear = isinstance(expr, rasp.LinearSequenceMap)
            as_sum = bool(reals) or (is_linear and operands[0].node is not operands[1].node)
        if as_sum and (number := linear_map(self.builder, expr.f, operands, origin)):
            return number
        views = [as_view(self.builder, operand, origin) for operand in operands]
        if len(views) == 1:
            return self.builder.apply(expr.f, views[0], origin)
        return self.builder.combine(expr.f, views[0], views[1], origin)

    def _indices(self, table: int | None, origin: Origin) -> View:
        sizes = self.setting.position_ids
        if not sizes:
            return self.builder.indices()
        if table is None or table not in range(len(sizes)):
            raise Problem(
                origin,
                f"is not one of the {len(sizes)} table(s) of position IDs that this model has",
                "Read those with ra.position_ids(table), counting from 0",
            )
        return self.builder.input("position_ids", f"position_ids_{table}", range(sizes[table]), table)

    def _length(self, origin: Origin) -> View:
        if self.setting.causal and self.setting.max_len > 1:
            raise Problem(
                origin,
                "needs the length of the whole input, which a causal model cannot see",
                "Compile with causal=False, or use rasp.indices + 1 for the length so far",
            )
        return count(self.builder, self.selections.of([]), origin)

    def _places_in_constant(self, expr: Expr, origin: Origin) -> View:
        """A constant sequence or selector is a function of the index, for inputs of its own length only."""
        size = len(expr.value)
        if not 0 < size <= self.setting.max_len:
            raise Problem(origin, f"has length {size}, which no input has", "Change it or max_len")
        length, indices = self._length(origin), self._indices(None, origin)
        message = f"{origin} has length {size}. Give an input of that length."
        self.builder.forbid(length, np.array(length.values) != size, f"the input has {size} tokens", message)
        return View(indices.node, np.minimum(indices.codes, size - 1), range(size))

    def _output(self, root: Expr, result: View | Number) -> tuple[View, Linear | None, float | None]:
        origin = self.names[id(root)]
        if rasp.is_numerical(root) and (isinstance(result, Number) or holds_numbers(result)):
            number = as_number(result, origin)
            bounds = number.linear.bounds()
            if number.list_values is None:
                return number.kind, number.linear, bounds.worst
            smallest = max(1, bounds.low, -bounds.high)
            if bounds.error(smallest) <= NUMERICAL_TOLERANCE * smallest:
                return number.kind, number.linear, None
            self.coarse = Problem(
                origin,
                f"has terms as large as {max(number.linear.sizes()):g} that may cancel, and float32 "
                f"may then be off by {bounds.error(smallest):.1g}, more than {NUMERICAL_TOLERANCE:g}",
                "Scale them down, or give them all one sign",
            )
        view = as_view(self.builder, result, origin)
        return view.coarsened(*alike(view.values, view.node.loose)), None, None


def _not_rasp(origin: Origin) -> Problem:
    return Problem(origin, "is not a RASP operation", "Use those of tracr.rasp")
