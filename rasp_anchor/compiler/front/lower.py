"""Lowering a tracr expression to a `Graph`."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.compiler.certificate import Certificate, Digits
from rasp_anchor.compiler.front.aggregates import aggregate, count
from rasp_anchor.compiler.front.builder import Builder, Setting
from rasp_anchor.compiler.front.certifying import Lowered, certificate
from rasp_anchor.compiler.front.curves import approximate
from rasp_anchor.compiler.front.decisions import Decisions, Undecided
from rasp_anchor.compiler.front.digits import width
from rasp_anchor.compiler.front.merging import Merger, alike
from rasp_anchor.compiler.front.numbers import (
    Number,
    as_number,
    as_view,
    holds_numbers,
    keep_number,
    linear_map,
)
from rasp_anchor.compiler.front.picks import as_selection, copy_preferred, prefer
from rasp_anchor.compiler.front.precision import precision_problem
from rasp_anchor.compiler.front.selections import COMPARISONS_PER_CALL, Selections, grouped
from rasp_anchor.compiler.graph import Graph, Linear, Preference, Selection, View
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.blocks import check_constant_selector, declared, is_plain_position_ids
from rasp_anchor.language.limits import CompileProblem, Misuse, Remedy, TooLarge, report
from rasp_anchor.language.origin import Expr, Origin, given_name, origins, pick_of, walk
from rasp_anchor.language.origin import operands as operands_of
from rasp_anchor.language.sameness import identity
from rasp_anchor.language.tables import deep_calls
from rasp_anchor.language.values import Interner


def lower(root: Expr, setting: Setting) -> Graph:
    """The program as a graph."""
    graph, _ = _attempts(root, setting, certify=False)
    return graph


def lower_with_certificate(root: Expr, setting: Setting) -> tuple[Graph, Certificate]:
    """The same graph, with the claims that show it to be right."""
    graph, claims = _attempts(root, setting, certify=True)
    assert claims
    return graph, claims


def _attempts(root: Expr, setting: Setting, *, certify: bool) -> tuple[Graph, Certificate | None]:
    """Real numbers make a small and shallow model, so they are tried first.

    If float32 is too coarse for them, a second, cautious attempt uses tables wherever it can. If those are
    too large or too fine, a third compares scores without knowing their exact values.
    """
    names = origins(root)
    with deep_calls():
        first = _Lowering(setting, names)
        try:
            return first.run(root, certify)
        except RaspAnchorError as first_error:
            if not first.used_reals:
                raise
            with suppress(RaspAnchorError):
                graph, claims = _Lowering(setting, names, cautious=True).run(root, certify)
                return replace(graph, lost_precision=first.lost_precision or graph.lost_precision), claims
            last = _Lowering(setting, names)
            last.decisions = Decisions(last.builder, signs=first.too_large)
            with suppress(RaspAnchorError):
                return last.run(root, certify)
            raise first_error from None


class _Lowering:
    """One attempt at lowering. An S-op becomes a `View` or a `Number`, and a selector a `Selection`."""

    def __init__(self, setting: Setting, names: dict[int, Origin], *, cautious: bool = False) -> None:
        self.setting = setting
        self.names = names
        self.cautious = cautious
        self.builder = Builder(setting)
        self.selections = Selections(self.builder)
        self.decisions: Decisions | None = None
        self.lowered: dict[int, Lowered] = {}
        self.digits: dict[int, Digits | None] = {}
        self.used_reals = False
        self.too_large = False
        self.coarse: CompileProblem | None = None  # why a numerical output must be listed value by value
        self.lost_precision: str | None = None  # that, or why a staircase is too fine

    def run(self, root: Expr, certify: bool) -> tuple[Graph, Certificate | None]:
        result = self._lower_all(root)
        try:
            output, number, error_bound = self._output(root, result)
        except CompileProblem as problem:
            report([self.coarse or problem])
        merger = Merger(self.builder)
        claims = certificate(self.builder, self.lowered, output, number, merger.merged) if certify else None
        nodes = merger.run(output, number)
        if too_coarse := self.coarse or next(iter(merger.problems), None):
            self.lost_precision = str(too_coarse)
        if merger.problems:
            report([self.coarse] if self.coarse else merger.problems[::-1])
        graph = Graph(
            nodes=nodes,
            output=output,
            number=number,
            checks=merger.checks,
            error_bound=error_bound,
            warnings=list(dict.fromkeys(self.builder.warnings)),
            lost_precision=self.lost_precision,
            compares_scores=bool(self.decisions and self.decisions.used),
        )
        return graph, claims

    def _lower_all(self, root: Expr) -> Any:
        """Go on past a problem, so that the author hears of all that are independent at once."""
        lowered = self.lowered
        problems: list[CompileProblem] = []
        for expr in walk(root):
            children = operands_of(expr)
            if not all(id(child) in lowered for child in children):
                continue  # an operand's problem is already known
            operands = [lowered[id(child)].kept for child in children]
            earlier_checks = len(self.builder.checks)
            try:
                made = self._lower(expr, operands)
                kept = self._kept(expr, made)
                lowered[id(expr)] = Lowered(
                    made, kept, self.builder.checks[earlier_checks:], self.digits.get(id(expr))
                )
            except CompileProblem as problem:
                self.too_large |= isinstance(problem, TooLarge)
                problems.append(problem)
            except Misuse as misuse:
                problems.append(misuse.at(self.names[id(expr)]))
        report(problems)
        return lowered[id(root)].kept

    def _lower(self, expr: Expr, operands: list[Any]) -> View | Number | Undecided | Selection | Preference:
        origin = self.names[id(expr)]
        if not isinstance(expr, rasp.Map | rasp.SequenceMap):
            _refuse_undecided(operands, origin)
        if operands and isinstance(operands[0], Preference) and isinstance(expr, rasp.Aggregate):
            operands = self._for_one_head(operands[0], operands[1], origin)
        else:
            operands = [self._plain(operand, origin) for operand in operands]
        if pick := pick_of(expr):
            return prefer(
                self.selections, pick, operands[0], as_view(self.builder, operands[1], origin), origin
            )
        if isinstance(expr, rasp.Selector):
            selection = self._selector(expr, operands, origin)
            most = declared(expr, "at_most")
            return self.selections.promised(selection, most, origin) if most else selection
        result = self._sop(expr, operands, origin)
        self.used_reals |= isinstance(result, Number)
        return result

    def _kept(self, expr: Expr, result: Any) -> Any:
        """The readable layout gives each named S-op a node of its own."""
        if not self.setting.readable or not isinstance(result, View | Number):
            return result
        if not given_name(expr) or is_plain_position_ids(expr):
            return result
        origin = self.names[id(expr)]
        if isinstance(result, Number):
            return keep_number(self.builder, result, origin)
        return self.builder.keep(result, origin)

    def _plain(self, operand: Any, origin: Origin) -> Any:
        """A pick is one head only if an Aggregate reads it. Other readers need it as an ordinary selector."""
        return as_selection(self.selections, operand, origin) if isinstance(operand, Preference) else operand

    def _for_one_head(self, preference: Preference, source: View | Number, origin: Origin) -> list[Any]:
        """The operands of an Aggregate under a pick. Only a discrete value can be copied."""
        if isinstance(source, View):
            return [preference, source]
        if source.list_values:
            with suppress(TooLarge):
                return [preference, as_view(self.builder, source, origin)]
        return [self._plain(preference, origin), source]

    def _selector(self, expr: Expr, operands: list[Any], origin: Origin) -> Selection:
        pairs = self.setting.max_len**2 // COMPARISONS_PER_CALL
        self.setting.limits.check(
            "cells", pairs, origin, Remedy("Use a smaller max_len", "Use a shorter length")
        )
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
                check_constant_selector(expr)
                places = self._places_in_constant(expr, origin)
                return self.selections.of([grouped(places, places, np.array(expr.value, bool))])
        raise _not_rasp(origin)

    def _sop(self, expr: Expr, operands: list[Any], origin: Origin) -> View | Number | Undecided:
        builder = self.builder
        if self.setting.causal and isinstance(expr, rasp.Aggregate | rasp.SelectorWidth):
            selection = operands[0].among if isinstance(operands[0], Preference) else operands[0]
            self.selections.warn_if_hidden(selection, origin)
        match expr:
            case rasp.TokensType():
                return builder.tokens
            case rasp.IndicesType():
                return self._indices(declared(expr, "position_table"), origin)
            case rasp.LengthType():
                return self._length(origin)
            case rasp.Full():
                identity(expr.fill)  # refuses an S-op in the place of a value
                return builder.constant(expr.fill)
            case rasp.ConstantSOp():
                places = self._places_in_constant(expr, origin)
                distinct = Interner()
                code_by_place = distinct.codes(list(expr.value))
                return View(places.node, code_by_place[places.codes], distinct.values)
            case rasp.Map() | rasp.SequenceMap():
                return self._map(expr, operands, origin)
            case rasp.SelectorWidth():
                view, self.digits[id(expr)] = width(self.selections, operands[0], origin)
                return view
            case rasp.Aggregate() if isinstance(operands[0], Preference):
                return copy_preferred(self.selections, operands[0], operands[1], expr.default, origin)
            case rasp.Aggregate():
                selection, source = operands
                self.selections.check_head(selection, origin)
                numerical = rasp.is_numerical(expr)
                return aggregate(
                    builder,
                    selection,
                    source,
                    expr.default,
                    origin,
                    numerical=numerical,
                    cautious=self.cautious,
                )
        raise _not_rasp(origin)

    def _map(self, expr: Expr, operands: list[Any], origin: Origin) -> View | Number | Undecided:
        declaration = declared(expr, "approximate")
        has_cases = not declaration and any(isinstance(operand, Undecided) for operand in operands)
        if has_cases and self.decisions and (decided := self.decisions.decide(expr.f, operands, origin)):
            return decided
        _refuse_undecided(operands, origin)
        if declaration:
            return approximate(self.builder, declaration, expr.f, operands, origin)
        reals = [operand for operand in operands if isinstance(operand, Number)]
        if self.cautious:  # only an approximate operand rules out a table
            try_a_sum = any(real.list_values is None for real in reals)
        elif reals:
            try_a_sum = True
        else:  # a function of one discrete node is free, so a sum pays only for two
            try_a_sum = isinstance(expr, rasp.LinearSequenceMap) and operands[0].node is not operands[1].node
        if try_a_sum and (number := linear_map(self.builder, expr.f, operands, origin)):
            return number
        if reals and self.decisions and (decided := self.decisions.decide(expr.f, operands, origin)):
            return decided
        views = [as_view(self.builder, operand, origin) for operand in operands]
        if len(views) == 1:
            return self.builder.apply(expr.f, views[0], origin)
        return self.builder.combine(expr.f, views[0], views[1], origin)

    def _indices(self, table: int | None, origin: Origin) -> View:
        sizes = self.setting.position_ids
        if not sizes:
            return self.builder.indices()
        if table is None or table not in range(len(sizes)):
            raise CompileProblem(
                origin,
                f"is not one of the {len(sizes)} table(s) of position IDs that this model has",
                "Read those with ra.position_ids(table), counting from 0",
            )
        return self.builder.input("position_ids", f"position_ids_{table}", range(sizes[table]), table)

    def _length(self, origin: Origin) -> View:
        if self.setting.causal and self.setting.max_len > 1:
            raise CompileProblem(
                origin,
                "needs the length of the whole input, which a causal model cannot see",
                "Compile with causal=False, or use rasp.indices + 1 for the length so far",
            )
        return count(self.builder, self.selections.of([]), origin)

    def _places_in_constant(self, expr: Expr, origin: Origin) -> View:
        """A constant sequence or selector is a function of the index, for inputs of its own length only."""
        size = len(expr.value)
        if not 0 < size <= self.setting.max_len:
            raise CompileProblem(origin, f"has length {size}, which no input has", "Change it or max_len")
        length = self._length(origin)
        indices = self._indices(None, origin)
        message = f"{origin} has length {size}. Give an input of that length."
        self.builder.forbid(length, np.array(length.values) != size, f"the input has {size} tokens", message)
        return View(indices.node, np.minimum(indices.codes, size - 1), range(size))

    def _output(self, root: Expr, result: View | Number) -> tuple[View, Linear | None, float | None]:
        """The graph's `output`, `number` and `error_bound`."""
        origin = self.names[id(root)]
        _refuse_undecided([result], origin)
        if rasp.is_numerical(root) and (isinstance(result, Number) or holds_numbers(result)):
            number = as_number(result, origin)
            is_approximate = number.list_values is None
            if is_approximate:
                return number.kind, number.linear, number.linear.bounds().worst
            self.coarse = precision_problem(number.linear, origin)
            if not self.coarse:
                return number.kind, number.linear, None
        view = as_view(self.builder, result, origin)
        groups, firsts = alike(view.values, view.node.loose)
        return view.coarsened(groups, firsts), None, None


def _refuse_undecided(operands: list[Any], origin: Origin) -> None:
    if any(isinstance(operand, Undecided) for operand in operands):
        raise CompileProblem(origin, "needs the value of a score that was chosen", "Use only which one it is")


def _not_rasp(origin: Origin) -> CompileProblem:
    return CompileProblem(origin, "is not a RASP operation", "Use those of tracr.rasp")
