"""Random RASP programs over every kind of node, and comparing a model with tracr's interpreter.

`python tests/random_programs.py 1000` checks that many programs in both layouts.
"""

import itertools
import logging
import random
import sys
import warnings
from collections import Counter
from typing import NamedTuple

from tracr.rasp import causal_eval, rasp

import rasp_anchor as ra
from rasp_anchor.language.origin import walk

VOCABS = [
    "ab",
    "abc",
    [0, 1],
    [1, 2, 3],
    [0, 1, 2, 3],
    [-2, 0, 5],
    [False, True],
    [True, 1, 1.0, 0],
    [0.1, 0.2, 0.7],
    [0.001, 0.002, -0.003],
    [0.25, -1.5, 2],
    [10**6, 10**6 + 1, 3],
    [1e12, 1.0, -4.5],
    [1, 2, "+"],
    [2, 10, "1st", None],
    [(0, 1), (1, 0), 2],
]
ANY_MAPS = [
    lambda x: x,
    lambda x: x == 1,
    lambda x: int(x in ("a", 2, 0)),
    lambda x: not x,
    lambda x: None if x in ("b", 1) else x,
    lambda x: len(str(x)),
    lambda x: type(x).__name__,
    lambda x: (x, 1),
    lambda x: 7,
]
NUMBER_MAPS = [
    lambda x: x + 1,
    lambda x: -x,
    lambda x: 2 * x - 0.5,
    lambda x: x / 3,
    lambda x: x * x,
    lambda x: x % 2,
    lambda x: x > 0.5,
    lambda x: x <= 1,
    lambda x: 1 / x,
    lambda x: x * 1000,
    lambda x: "abcd"[x],
    lambda x: max(x, 1),
    round,
    abs,
    float,
]
ANY_ZIPS = [
    lambda x, y: x == y,
    lambda x, y: x and y,
    lambda x, y: x or y,
    lambda x, y: (x, y),
    lambda x, y: y,
    lambda x, y: x if x != y else None,
]
NUMBER_ZIPS = [
    lambda x, y: x + y,
    lambda x, y: x - y,
    lambda x, y: x * y,
    lambda x, y: x / y,
    lambda x, y: (x + y) % 3,
    lambda x, y: x < y,
    lambda x, y: round(x * (y + 1)),
    max,
]
ANY_PREDICATES = [
    rasp.Comparison.EQ,
    rasp.Comparison.NEQ,
    rasp.Comparison.TRUE,
    lambda k, q: k == q,
    lambda k, q: bool(k),
    lambda k, q: bool(q),
    lambda k, q: k is None,
    lambda k, q: k in (0, "a"),
]
NUMBER_PREDICATES = [
    *rasp.Comparison,
    lambda k, q: k == q - 1,
    lambda k, q: k == q + 1,
    lambda k, q: k == max(q - 2, 0),
    lambda k, q: abs(k - q) <= 1,
    lambda k, q: (k + q) % 2,
]


class Drawn(NamedTuple):
    expr: rasp.SOp
    vocab: list
    max_len: int
    causal: bool


def reference(expr, tokens, causal):
    """The interpreter's output, or None if it raises."""
    try:
        return (causal_eval if causal else rasp).evaluate(expr, list(tokens))
    except Exception:
        return None


def draw_program(seed):
    rng = random.Random(seed)
    vocab, max_len, causal = list(rng.choice(VOCABS)), rng.randint(1, 6), rng.random() < 0.35
    trials = [rng.choices(vocab, k=rng.randint(1, max_len)) for _ in range(3)]
    sops = [rasp.indices, rasp.tokens]
    picking = random.Random(f"picks {seed}")

    def sop():
        return rng.choice(sops[-2:] if rng.random() < 0.5 else sops)

    def selector(depth=0):
        kind, simplify = rng.random(), rng.random() < 0.5
        if depth < 2 and kind < 0.25:
            join = rasp.selector_and if kind < 0.16 else rasp.selector_or
            return join(selector(depth + 1), selector(depth + 1), simplify=simplify)
        if depth < 2 and kind < 0.32:
            return rasp.selector_not(selector(depth + 1), simplify=simplify)
        if kind < 0.62:
            return rasp.Select(rasp.indices, rasp.indices, rng.choice(NUMBER_PREDICATES))
        if kind < 0.625:
            return rasp.ConstantSelector(
                [[rng.random() < 0.4 for _ in range(max_len)] for _ in range(max_len)]
            )
        keys = sop()
        plain = rasp.Select(keys, rng.choice([keys, sop()]), rng.choice(ANY_PREDICATES + NUMBER_PREDICATES))
        return ra.at_most(rng.randint(1, 3), plain) if kind > 0.98 else plain

    factors = [1, -1, 2, 0.5, 0, -0.3]
    makers = [
        (6, lambda: rasp.Map(rng.choice(ANY_MAPS + NUMBER_MAPS), sop(), simplify=rng.random() < 0.5)),
        (5, lambda: rasp.SequenceMap(rng.choice(ANY_ZIPS + NUMBER_ZIPS), sop(), sop())),
        (2, lambda: rasp.LinearSequenceMap(sop(), sop(), rng.choice(factors), rng.choice(factors))),
        (
            8,
            lambda: rasp.Aggregate(
                selector(), sop(), default=rng.choice([None, None, 0, 0, 1.5, -2, "x", True])
            ),
        ),
        (3, lambda: rasp.SelectorWidth(selector())),
        (0.4, lambda: rasp.Full(rng.choice([0, 7, "a", None, 0.5]))),
        (0.4 * (not causal), lambda: rasp.length),
        (0.1, lambda: rasp.ConstantSOp(rng.choices([1, 2, "c"], k=max_len))),
    ]
    wanted = 2 + rng.randint(1, 7)
    logging.disable(logging.WARNING)  # tracr frowns on one S-op as both operands
    while len(sops) < wanted:
        [expr] = [make() for _, make in rng.choices(makers, [weight for weight, _ in makers])]
        if isinstance(expr, rasp.Aggregate) and picking.random() < 0.2:
            pick = picking.choice([ra.first, ra.last, ra.least, ra.greatest])
            by = {"by": picking.choice(sops)} if pick in (ra.least, ra.greatest) else {}
            expr = pick(expr.selector, expr.sop, default=expr.default, **by)
        expr = rasp.numerical(expr) if rng.random() < 0.35 else expr
        expr = expr.named(f"v{len(sops)}") if rng.random() < 0.3 else expr
        if any(reference(expr, tokens, causal) is not None for tokens in trials):
            sops.append(expr)
    logging.disable(logging.NOTSET)
    return Drawn(max(sops[::-1], key=lambda expr: len(list(walk(expr)))), vocab, max_len, causal)


def some_inputs(vocab, max_len, count, seed=0):
    """Every input if there are few, and otherwise a sample with the constant ones."""
    if len(vocab) ** max_len <= count:
        return [list(x) for n in range(1, max_len + 1) for x in itertools.product(vocab, repeat=n)]
    rng = random.Random(seed)
    constant = [[token] * max_len for token in vocab[:8]]
    return constant + [rng.choices(vocab, k=rng.randint(1, max_len)) for _ in range(count)]


def same(ours, theirs, tolerance):
    if isinstance(ours, tuple) and isinstance(theirs, tuple):
        return len(ours) == len(theirs) and all(
            same(a, b, tolerance) for a, b in zip(ours, theirs, strict=True)
        )
    if isinstance(ours, float) and isinstance(theirs, int | float):
        return ours == theirs or abs(ours - theirs) <= tolerance * max(1, abs(theirs))
    return ours == theirs or (
        isinstance(theirs, float) and isinstance(ours, int) and same(theirs, ours, tolerance)
    )


def count_refusals(model, expr, inputs):
    """How many inputs the model refuses although the interpreter runs them. It may be wrong on none."""
    outputs, refusals = model.attempt(inputs)
    tolerance, needless = 1e-4 if rasp.is_numerical(expr) else 1e-9, 0
    for row, tokens in enumerate(inputs):
        expected = reference(expr, tokens, model.causal)
        if row in refusals:
            needless += expected is not None
            continue
        assert expected is not None, f"the interpreter raises on {tokens}, and the model gives {outputs[row]}"
        pairs = zip(outputs[row], expected, strict=True)
        assert all(same(*pair, tolerance) for pair in pairs), f"{tokens}: {outputs[row]} is not {expected}"
    return needless


def check_program(seed, layout):
    """One of "right", "loud on some inputs" and "loud at compile time". Fails if the model is wrong."""
    expr, vocab, max_len, causal = draw_program(seed)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ra.errors.RaspAnchorWarning)
            model = ra.compile(expr, vocab, max_len, causal=causal, layout=layout)
    except ra.RaspAnchorError:
        return "loud at compile time"
    return "loud on some inputs" if count_refusals(model, expr, some_inputs(vocab, max_len, 40)) else "right"


if __name__ == "__main__":
    tally = Counter()
    for seed, layout in itertools.product(range(*map(int, sys.argv[1:])), ("readable", "compact")):
        try:
            tally[layout, check_program(seed, layout)] += 1
        except Exception as error:
            tally[layout, "WRONG"] += 1
            print(f"seed {seed}, {layout}: {error!r}")
    for (layout, outcome), count in sorted(tally.items()):
        print(f"{layout:9} {outcome:21} {count}")
