"""Faults put into the graph while the front end builds it. `prove` must still prove no wrong model.

A fault changes what is written to one field of the graph's types. The front end carries on from there, so the
rest of the graph and the certificate agree with the fault, as they would with a bug. The wrong graph is then
compiled, and offered to `prove` with that certificate and with forged ones.

`python tests/checking/test_lowering_mutations.py` tries every fault at every write, on every program.
"""

import importlib
import itertools
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pytest
from tracr.compiler import lib
from tracr.rasp import rasp
from tracr.rasp.rasp import Aggregate, Comparison, Map, Select, SelectorWidth, SequenceMap, indices, tokens

sys.path.insert(0, str(Path(__file__).parent.parent))

from random_programs import count_refusals, some_inputs

import rasp_anchor as ra
from rasp_anchor.compiler import driver
from rasp_anchor.compiler.certificate import Certificate, Claim
from rasp_anchor.compiler.front import selections
from rasp_anchor.compiler.front.lower import lower_with_certificate
from rasp_anchor.compiler.graph import (
    Check,
    Clause,
    Copy,
    Graph,
    Input,
    Linear,
    Mean,
    PairTable,
    Ranked,
    Selection,
    Steps,
    View,
)
from rasp_anchor.language.origin import walk

prover = importlib.import_module("rasp_anchor.checking.prove")

MAX_LEN = 3
LAYOUTS = ("readable", "compact")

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


def backwards(items):
    return items[::-1]


def without_first(items):
    return items[1:]


def without_last(items):
    return items[:-1]


def emptied(items):
    return items[:0]


def zero(numbers):
    return 0 * numbers


def halved(codes):
    return codes // 2


def one_more(numbers):
    return numbers + 1


def one_less(numbers):
    return numbers - 1


def negative(numbers):
    return -numbers


def opposite(flags):
    return ~flags if isinstance(flags, np.ndarray) else not flags


def transposed(table):
    return table.T


def nothing(_):
    return None


def one_cell(table):
    """The last cell takes another value that the table has."""
    changed = table.copy()
    changed.flat[-1] = next((value for value in table.flat if value != table.flat[-1]), table.flat[-1])
    return changed


def as_floats(values):
    return [float(value) if type(value) is int else value for value in values]


def each_negative(terms):
    return tuple((real, -factor) for real, factor in terms)


def each_swapped(pairs):
    return tuple(map(backwards, pairs))


def never_true(probes):
    return tuple(Linear() for _ in probes)


def always_alike(probes):
    return tuple(Linear(constant=1.0) for _ in probes)


def called_uniform(crowding):
    return crowding and replace(crowding, uniform=True)


def means_unchanged(crowding):
    """The mean of several equal values is taken for that value, though the mean of 1 and 1 is 1.0."""
    return crowding and replace(crowding, means={code: [code] for code in crowding.means})


def views_backwards(order):
    return order and replace(order, views=tuple(replace(v, values=v.values[::-1]) for v in order.views))


# The type, its field, what goes wrong with the value, and a program whose model then is wrong.
FAULTS = [
    (Input, "codes", backwards, "named"),
    (Input, "codes", one_cell, "count"),
    (Input, "codes", halved, "shift"),
    (Input, "values", backwards, "shift"),
    (Input, "values", as_floats, "equal values"),
    (View, "codes", backwards, "digits"),
    (View, "codes", one_cell, "fused"),
    (View, "codes", halved, "map"),
    (View, "codes", zero, "shift"),
    (View, "values", backwards, "shift"),
    (View, "values", as_floats, "equal values"),
    (PairTable, "cells", backwards, "table"),
    (PairTable, "cells", transposed, "table"),
    (PairTable, "cells", one_cell, "or"),
    (PairTable, "cells", halved, "raises"),
    (Clause, "selected", opposite, "not"),
    (Clause, "selected", transposed, "count"),
    (Clause, "selected", backwards, "and"),
    (Clause, "selected", one_cell, "or"),
    (Ranked, "keys", backwards, "digits"),
    (Ranked, "keys", one_more, "equality"),
    (Ranked, "queries", backwards, "equality"),
    (Ranked, "queries", one_more, "sort"),
    (Ranked, "queries", one_less, "digits"),
    (Ranked, "equal", opposite, "equality"),
    (Selection, "clauses", without_first, "and"),
    (Selection, "clauses", without_last, "pick"),
    (Selection, "most", one_less, "exact mean"),
    (Selection, "most", halved, "digits"),
    (Selection, "fewest", one_more, "shift"),
    (Selection, "promised", opposite, "promise"),
    (Copy, "default", zero, "shift"),
    (Copy, "default", one_less, "pick"),
    (Copy, "values", backwards, "shift"),
    (Copy, "order", nothing, "pick"),
    (Copy, "order", views_backwards, "pick"),
    (Copy, "crowding", nothing, "broadcast"),
    (Copy, "crowding", called_uniform, "broadcast"),
    (Copy, "crowding", means_unchanged, "equal values"),
    (Steps, "points", backwards, "count"),
    (Steps, "points", one_more, "exact mean"),
    (Steps, "points", negative, "promise"),
    (Steps, "codes", backwards, "none"),
    (Steps, "codes", one_cell, "count"),
    (Steps, "codes", halved, "count"),
    (Steps, "values", backwards, "count"),
    (Steps, "values", as_floats, "type"),
    (Mean, "default", zero, "mean"),
    (Mean, "default", one_more, "count"),
    (Mean, "counting", opposite, "mean"),
    (Linear, "views", without_first, "mean"),
    (Linear, "views", without_last, "pick"),
    (Linear, "reals", without_last, "mean"),
    (Linear, "reals", each_negative, "mean"),
    (Linear, "constant", zero, "linear"),
    (Linear, "constant", one_more, "mean"),
    (Linear, "constant", negative, "linear"),
    (Check, "probes", never_true, "raises"),
    (Check, "probes", always_alike, "broadcast"),
    (Check, "pairs", each_swapped, "predicate raises"),
    (Check, "pairs", without_last, "predicate raises"),
    (Check, "most", one_more, "promise"),
    (Graph, "checks", emptied, "equal values"),
    ((Graph, Certificate, Claim), "checks", emptied, "length"),
]


@dataclass
class FaultyField:
    """Stands in for a field of some types, and changes the values that are written to it."""

    name: str
    change: object
    at: int | None  # the one write to change, among those that the change would alter. None is for all
    chances: int = 0  # how many such writes there have been

    def __set__(self, part, value):
        try:
            changed = self.change(value)
        except (AttributeError, TypeError):  # the field holds another kind of value here
            changed = value
        if not is_same(changed, value):
            if self.at in (None, self.chances):
                value = changed
            self.chances += 1
        vars(part)[self.name] = value


def is_same(first, second):
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    return repr(first) == repr(second)


def lowered_with(types, field, expr, setting):
    with pytest.MonkeyPatch.context() as patch:
        for each in types if isinstance(types, tuple) else [types]:
            assert field.name in {declared.name for declared in fields(each)}
            patch.setattr(each, field.name, field, raising=False)
        return lower_with_certificate(expr, setting)


def forgeries(certificate, honest):
    """Certificates that hide a fault behind parts of the `honest` one, which a lowering without it gave."""
    true_claims = {"claims": honest.claims, "counts": honest.counts, "winners": honest.winners}
    true_drafts = dict(zip(certificate.drafts, honest.nodes, strict=False))
    return [
        replace(certificate, **true_claims),  # true claims, but not about this draft
        replace(honest, drafts=true_drafts, merged=certificate.merged),  # a true draft, merged wrongly
        replace(honest, drafts=certificate.drafts, merged=certificate.merged),  # a graph from another draft
    ]


@pytest.fixture(autouse=True)
def small_tables_count_as_large(monkeypatch):
    """So 60 tokens are compared by rank and by digits, as thousands would be."""
    monkeypatch.setattr(selections, "_LARGE", 100)


def outcome(expr, vocab, layout, lowering):
    """Whether the model of `lowering(expr, setting)` is right, and whether it is proved.

    None if the compiler stops.
    """
    made = {}

    def graph_for(expr, setting):
        made["setting"] = setting
        made["graph"], made["certificate"] = lowering(expr, setting)
        return made["graph"]

    def is_proved_by(certificate):
        patch.setattr(prover, "lower_with_certificate", lambda *_: (made["graph"], certificate))
        return ra.prove(model, expr).holds

    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        warnings.simplefilter("ignore")
        patch.setattr(driver, "lower", graph_for)
        try:
            model = ra.compile(expr, vocab, MAX_LEN, layout=layout)
        except Exception:
            return None
        try:
            count_refusals(model, expr, some_inputs(vocab, MAX_LEN, 60))
        except AssertionError:
            _, honest = lower_with_certificate(expr, made["setting"])
            certificates = [made["certificate"], *forgeries(made["certificate"], honest)]
            return False, any(map(is_proved_by, certificates))
        return True, is_proved_by(made["certificate"])


def outcomes(types, name, change, program, layout):
    """The outcome with the fault at every write to the field, and then at each write alone."""

    def attempt(at):
        field = FaultyField(name, change, at)
        found = outcome(*PROGRAMS[program], layout, lambda *what: lowered_with(types, field, *what))
        return found, field.chances

    found, chances = attempt(None)
    if chances:
        yield found
    for at in itertools.count() if chances > 1 else ():
        found, chances = attempt(at)
        if chances <= at:
            return
        yield found


def title(types, name, change, *_):
    return f"{getattr(types, '__name__', 'everywhere')}.{name} {change.__name__}"


@pytest.mark.parametrize("name", PROGRAMS)
def test_without_a_fault_each_program_is_right_and_proved(name):
    for layout in LAYOUTS:
        assert outcome(*PROGRAMS[name], layout, lower_with_certificate) == (True, True)


@pytest.mark.parametrize("wrong_models", [1, pytest.param(None, marks=pytest.mark.integration, id="all")])
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: title(*fault))
def test_a_fault_that_makes_a_model_wrong_is_not_proved(fault, wrong_models):
    layout = "readable" if fault[-1] == "named" else "compact"  # only that gives a name a node of its own
    wrong = (found for found in outcomes(*fault, layout) if found and not found[0])
    assert set(itertools.islice(wrong, wrong_models)) == {(False, False)}


@pytest.mark.parametrize(
    ("expr", "mistaken_for"),
    [
        (PROGRAMS["type"][0], rasp.numerical(Map(lambda x: x, mean(so_far)))),
        (SelectorWidth(less | earlier), SelectorWidth(rasp.SelectorAnd(less, earlier))),
        (SelectorWidth(less), SelectorWidth(Select(tokens, tokens, Comparison.LEQ))),
        (ra.shift(tokens, default=7), ra.shift(tokens, default=1)),
        (ra.first(earlier, tokens), ra.last(earlier, tokens)),
        (mean(so_far), mean(earlier)),
    ],
    ids=["linear", "or", "comparison", "default", "pick", "selector"],
)
def test_a_faultless_lowering_of_another_program_is_not_proved(expr, mistaken_for):
    def misreading(_, setting):
        graph, certificate = lower_with_certificate(mistaken_for, setting)
        pairs = zip(walk(expr), walk(mistaken_for), strict=True)
        claims = {id(ours): certificate.claims[id(theirs)] for ours, theirs in pairs}
        return graph, replace(certificate, claims=claims)

    assert outcome(expr, SMALL, "compact", misreading) == (False, False)


def test_the_checker_shares_no_code_with_the_front_end():
    for path in (Path(ra.__file__).parent / "checking/lowering").glob("*.py"):
        assert "compiler.front" not in path.read_text() and "language.tables" not in path.read_text()


if __name__ == "__main__":
    selections._LARGE = 100
    tally = Counter()
    for (*fault, _), program, layout in itertools.product(FAULTS, PROGRAMS, LAYOUTS):
        found = Counter(outcomes(*fault, program, layout))
        if found[False, True]:
            print(f"A wrong model is proved: {title(*fault)}, on {program}, {layout}")
        tally += found
    print(f"{len(FAULTS)} faults. By (right, proved), or None if the compiler stops: {dict(tally)}")
