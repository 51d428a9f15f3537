"""Faults put into the compiler's front end. `prove` uses it too, and must still prove no wrong model.

`python tests/checking/test_lowering_mutations.py` tries every fault on every program.
"""

import importlib
import inspect
import sys
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import CodeType

import pytest
from tracr.compiler import lib
from tracr.rasp import rasp
from tracr.rasp.rasp import Aggregate, Comparison, Map, Select, SelectorWidth, SequenceMap, indices, tokens

sys.path.insert(0, str(Path(__file__).parent.parent))

from random_programs import count_refusals, some_inputs

import rasp_anchor as ra
from rasp_anchor.compiler.front import selections

less = Select(tokens, tokens, Comparison.LT)
same = Select(tokens, tokens, Comparison.EQ)
earlier = Select(indices, indices, Comparison.LT)
so_far = Select(indices, indices, Comparison.LEQ)
previous = ra.shift(tokens, default=1)


def mean(selector, sop=tokens, default=0):
    return rasp.numerical(Aggregate(selector, sop, default=default))


SMALL, LARGE = [1, 2, 4], range(60)
PROGRAMS = {
    "count": (SelectorWidth(less), SMALL),
    "shift": (ra.shift(tokens, default=7), SMALL),
    "map": (Map(lambda token: token * token, previous), SMALL),
    "named": (ra.shift(Map(lambda token: token % 4, tokens).named("residue")), SMALL),
    "table": (SequenceMap(lambda a, b: a**b, tokens, previous), SMALL),
    "fused": ((tokens * indices + tokens) > 3, SMALL),
    "raises": (SequenceMap(lambda a, b: a // (b - 1), tokens, ra.shift(tokens, default=2)), SMALL),
    "predicate raises": (SelectorWidth(Select(tokens, indices, lambda k, q: 6 // (k - q) > 2)), SMALL),
    "and": (
        SelectorWidth(rasp.SelectorAnd(less, Select(tokens, tokens, lambda k, _: k > 1)) & earlier),
        SMALL,
    ),
    "or": (SelectorWidth(less | earlier), SMALL),
    "not": (SelectorWidth(rasp.SelectorNot(less & earlier)), SMALL),
    "broadcast": (ra.broadcast(indices, where=tokens == 2), SMALL),
    "equal values": (Map(str, Aggregate(same, tokens)), SMALL),
    "promise": (mean(ra.at_most(1, less)) > 1.4, SMALL),
    "mean": (mean(earlier, default=3), SMALL),
    "none": (mean(less, default=None), SMALL),
    "linear": (rasp.numerical(rasp.LinearSequenceMap(mean(so_far), mean(earlier), 2, -3) + 1), SMALL),
    "exact mean": (Map(lambda x: round(12 * x), mean(so_far)), SMALL),
    "type": (rasp.numerical(Map(lambda x: -x if isinstance(x, int) else x, mean(so_far))), SMALL),
    "pick": (
        ra.greatest(earlier, indices, by=Map(lambda token: token > 1 if token < 4 else None, tokens)),
        SMALL,
    ),
    "length": (rasp.length + rasp.ConstantSOp([1, 2, 3]), SMALL),
    "digits": (SelectorWidth(Select(tokens, tokens, Comparison.GEQ)), LARGE),
    "equality": (ra.first(Select(previous, tokens, Comparison.EQ), indices), LARGE),
    "sort": (lib.make_sort(tokens, tokens, max_seq_len=3, min_key=1), LARGE),
}

# The module, a piece of its code, what replaces that, and a program whose model then is wrong.
FAULTS = [
    (
        "selections",
        "grouped(keys, queries, matches.selected)",
        "grouped(keys, queries, matches.selected.T)",
        "count",
    ),
    (
        "selections",
        "self._merged(np.logical_and, other, clause",
        "self._merged(np.logical_or, other, clause",
        "and",
    ),
    ("selections", "self._merged(np.logical_or,", "self._merged(np.logical_xor,", "or"),
    ("selections", "selected=~clause.table()", "selected=clause.table()", "not"),
    ("selections", "                clauses.append(clause)", "                pass", "and"),
    ("selections", "for other in others:", "for other in others[1:]:", "not"),
    ("selections", "and clause.selected.all():", "and clause.selected.any():", "count"),
    (
        "selections",
        "self._forbid(grouped(keys, queries, matches.raises), matches.failure, origin)",
        "pass",
        "predicate raises",
    ),
    (
        "selections",
        "tuple((key, query) for query, key",
        "tuple((query, key) for query, key",
        "predicate raises",
    ),
    ("selections", "        most = length\n", "        most = length - 2\n", "count"),
    ("selections", "min(most, int(visible.max()))", "min(most, int(visible.max()) - 1)", "exact mean"),
    ("selections", "else int(reflexive)", "else 1", "count"),
    ("selections", "fewest_behind = int(behind.min())", "fewest_behind = int(behind.max())", "shift"),
    ("selections", "most=most, promised=True", "most=most, promised=False", "promise"),
    ("selections", "return source.constant or any(", "return True or any(", "broadcast"),
    ("selections", "query_ranks = query_ranks + 1", "query_ranks = query_ranks + 0", "digits"),
    ("selections", "key_ranks, query_ranks = -key_ranks, -query_ranks", "pass", "digits"),
    (
        "selections",
        "query_ranks[query_firsts], is_equality",
        "query_ranks[query_firsts] + 1, is_equality",
        "equality",
    ),
    ("builder", "calls.codes(view.values)[view.codes]", "calls.codes(view.values)[view.codes[::-1]]", "map"),
    (
        "builder",
        "calls.codes(a, b, at=(firsts, seconds),",
        "calls.codes(b, a, at=(seconds, firsts),",
        "table",
    ),
    ("builder", "(cells == cells[:, :1]).all()", "(cells == cells[:, :1]).any()", "table"),
    (
        "builder",
        "view.node.cells[row_codes, column_codes]",
        "view.node.cells[row_codes, 0 * column_codes]",
        "fused",
    ),
    (
        "builder",
        "codes=view.codes[node.codes], values",
        "codes=view.codes[node.codes[::-1]], values",
        "named",
    ),
    ("builder", "(view.codes < 0).astype(np.intp)", "(view.codes < -1).astype(np.intp)", "raises"),
    ("aggregates", "int(values.codes([default])[0])", "0", "shift"),
    ("aggregates", "node.crowding = Crowding(means, is_uniform(selection, source))", "pass", "broadcast"),
    ("aggregates", "return [float(value)]", "return [value]", "equal values"),
    ("aggregates", "origin=origin, values=counts,", "origin=origin, values=counts[::-1],", "count"),
    ("aggregates", "if len(counts) == 1 and", "if len(counts) >= 1 and", "count"),
    ("aggregates", "[number - centre for number in defaults]", "[0 for number in defaults]", "mean"),
    ("aggregates", "NUMBER if width else default", "NUMBER if width > 1 else default", "none"),
    ("aggregates", "groups += list_means(singles, selection, builder.limits, origin)", "pass", "exact mean"),
    ("aggregates", "if head.selection.promised:", "if False:", "promise"),
    ("numbers", "range(2, selection.most + 1)", "range(2, selection.most)", "exact mean"),
    (
        "numbers",
        "np.array(values, np.float64) - shift",
        "np.array(values, np.float64) - shift - 1",
        "exact mean",
    ),
    (
        "numbers",
        "linear, weights = found",
        "linear, weights = replace(found[0], constant=0.0), found[1]",
        "linear",
    ),
    ("arithmetic", "(real, weight * factor) for", "(real, weight * abs(factor)) for", "linear"),
    ("arithmetic", "constant = a.constant + b.constant", "constant = a.constant - b.constant", "linear"),
    (
        "merging",
        "distinctions = [*(view.codes for view in views),",
        "distinctions = [*(view.codes // 2 for view in views),",
        "map",
    ),
    ("merging", "cells[row_firsts][:, column_firsts]", "cells[row_firsts[::-1]][:, column_firsts]", "table"),
    ("merging", "node.default = int(groups[node.default])", "node.default = 0", "shift"),
    ("merging", "node.codes = codes[order]", "node.codes = codes", "count"),
    ("merging", "if uniform and safe.all():", "if uniform or safe.all():", "equal values"),
    ("merging", "(equals + 1) * safe[equals]", "(0 * equals + 1) * safe[equals]", "broadcast"),
    ("merging", "if _can_fail(check)]", "if check.kind != 'value']", "raises"),
    ("picks", "preference(by.values, pick.greatest)", "preference(by.values, not pick.greatest)", "pick"),
    ("picks", "np.arange(length) / steps_in_a_rank", "np.arange(length)[::-1] / steps_in_a_rank", "pick"),
    ("picks", "if (ranks == UNRANKED).any():", "if False:", "pick"),
    ("digits", "comparison.inclusive and place == len(bases) - 1", "False", "digits"),
    ("digits", "clauses.append(grouped(keys, queries, differences == 0))", "pass", "sort"),
    ("digits", "min(max(a + b, fewest), selection.most)", "min(max(a, b, fewest), selection.most)", "sort"),
    ("digits", "widths - inclusive, inclusive)", "widths - inclusive, False)", "digits"),
    ("digits", "most=part.most - 1", "most=part.most - 2", "digits"),
    (
        "lower",
        "select(expr.predicate, keys, queries, origin)",
        "select(expr.predicate, queries, keys, origin)",
        "predicate raises",
    ),
    ("lower", "np.array(length.values) != size", "np.array(length.values) > size", "length"),
    (
        "lower",
        "groups, firsts = alike(view.values, view.node.loose)",
        "groups, firsts = alike([0] * len(view.values), True)",
        "map",
    ),
]


def functions_in(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from functions_in(constant)


@contextmanager
def fault_in(name, old, new):
    """Give the module's functions the code that they would have with one piece of the source replaced."""
    module = importlib.import_module(f"rasp_anchor.compiler.front.{name}")
    source = inspect.getsource(module)
    assert old in source
    faulty = {
        code.co_qualname: code for code in functions_in(compile(source.replace(old, new, 1), name, "exec"))
    }
    owners = [module, *(value for value in vars(module).values() if isinstance(value, type))]
    with pytest.MonkeyPatch.context() as patch:
        for function in [
            value for owner in owners for value in vars(owner).values() if inspect.isfunction(value)
        ]:
            if function.__module__ == module.__name__ and function.__qualname__ in faulty:
                patch.setattr(function, "__code__", faulty[function.__qualname__])
        yield


def outcome(name, layout):
    """Whether the program's model is right, and whether it is proved. None if it does not compile."""
    expr, vocab = PROGRAMS[name]
    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("ignore")
        patch.setattr(selections, "_LARGE", 100)
        try:
            model = ra.compile(expr, vocab, 3, layout=layout)
        except Exception:
            return None
        try:
            count_refusals(model, expr, some_inputs(vocab, 3, 60))
        except AssertionError:
            return False, ra.prove(model, expr).holds
        return True, ra.prove(model, expr).holds


@pytest.mark.parametrize("name", PROGRAMS)
def test_without_a_fault_each_program_is_right_and_proved(name):
    assert outcome(name, "readable") == outcome(name, "compact") == (True, True)


@pytest.mark.parametrize(("module", "old", "new", "witness"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_that_makes_a_model_wrong_is_not_proved(module, old, new, witness):
    with fault_in(module, old, new):
        assert outcome(witness, "readable" if witness == "named" else "compact") == (False, False)


def test_a_function_that_is_wrongly_taken_for_linear_is_not_proved():
    unread = fault_in("arithmetic", "if not is_plain(function):", "if False:")
    untried = fault_in("numbers", "return results if (error", "return results if True or (error")
    with unread, untried:
        assert outcome("type", "compact") == (False, False)


def test_the_checker_shares_no_code_with_the_front_end():
    for path in (Path(ra.__file__).parent / "checking/lowering").glob("*.py"):
        assert "compiler.front" not in path.read_text() and "language.tables" not in path.read_text()


if __name__ == "__main__":
    tally = Counter()
    for module, old, new, _ in FAULTS:
        with fault_in(module, old, new):
            tally.update(outcome(name, layout) for name in PROGRAMS for layout in ("readable", "compact"))
    print(f"{len(FAULTS)} faults. By (right, proved), or None if the compiler stops: {dict(tally)}")
