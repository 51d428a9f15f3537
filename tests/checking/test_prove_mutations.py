"""Whatever is done to the weights, a model that is proved gives the interpreter's outputs.

`python tests/checking/test_prove_mutations.py 100` tries that many changes to each small program.
"""

import itertools
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

sys.path.append(str(Path(__file__).parents[1]))  # pytest does this itself, but a script must

from cases import CASES
from random_programs import Drawn, draw_program, reference, same
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.checking.arithmetic import Numbers
from rasp_anchor.checking.terms import TableSum, Unknown

BIASES = {
    "W_Q": "b_Q",
    "W_K": "b_K",
    "W_V": "b_V",
    "W_O": "b_O",
    "W_in": "b_in",
    "W_out": "b_out",
    "W_U": "b_U",
}


def mutate(weights, rng):
    """Change one weight, a row or a whole array, by anything from the last bit to a great deal."""
    weights = dict(weights)
    for name, array in list(weights.items()):  # biases that are 0 are left out of a model
        prefix, dot, kind = name.rpartition(".")
        if kind in BIASES:
            shape = array.shape[::2] if kind in ("W_Q", "W_K", "W_V") else array.shape[-1:]
            weights.setdefault(prefix + dot + BIASES[kind], np.zeros(shape, np.float32))
    name = rng.choice([name for name, array in weights.items() if array.size])
    array = weights[name] = weights[name].copy()
    places = np.argwhere(array != 0 if array.any() and rng.random() < 0.6 else np.isfinite(array))
    place = tuple(rng.choice(places))[: array.ndim - rng.choice([0, 1, array.ndim], p=[0.8, 0.1, 0.1])]
    amount = rng.choice([-1, 1]) * rng.choice(
        [1, 0.5, 2.0 ** rng.integers(-24, 12), 10 ** rng.uniform(-7, 3)]
    )
    old = array[place]
    changes = [
        old + amount,
        old + amount,
        old * (1 + amount),
        old * amount,
        old * 0,
        np.nextafter(old, np.inf),
    ]
    array[place] = changes[rng.integers(len(changes))]
    return weights


def behaviour(model, inputs):
    """What `run` gives, and what the dense forward pass does. None where the model refuses."""
    try:
        outputs, refusals = model.attempt(inputs)
        dense = []
        for _, batch in itertools.groupby(inputs, len):
            final = model.network.forward(model.encode_batch(list(batch)))
            dense += map(model.decode, model.network.unembed(final))
    except ra.RaspAnchorError:  # not finite
        return [None] * len(inputs)
    return [None if row in refusals else outputs[row] + dense[row] for row in range(len(inputs))]


def small_programs(random_count):
    """Conformance programs and random ones with few enough inputs to run them all."""
    drawn = [Drawn(case.build(), case.vocab, case.max_len, case.causal) for case in CASES]
    drawn += map(draw_program, range(random_count))
    return [program for program in drawn if len(program.vocab) ** program.max_len <= 256]


def try_mutations(program, layout, count, rng):
    """How many changes alter an output or a refusal, and how many are proved."""
    (expr, vocab, max_len, causal), tally = program, Counter()
    try:
        with warnings.catch_warnings(action="ignore"):
            model = ra.compile(expr, vocab, max_len, causal=causal, layout=layout)
    except ra.RaspAnchorError:
        return tally
    inputs = [list(x) for n in range(1, max_len + 1) for x in itertools.product(vocab, repeat=n)]
    refusals, tolerance = model.attempt(inputs)[1], 1e-4 if rasp.is_numerical(expr) else 1e-9
    expected = [None if n in refusals else reference(expr, x, causal) * 2 for n, x in enumerate(inputs)]
    for _ in range(count):
        weights = mutate(model.weights, rng)
        # Guards go by the compiled weights after `with_weights`, and by the changed ones in a new model.
        new = ra.Model(weights, model.architecture, model.vocabulary, model.readout, model.circuit)
        mutant = new if rng.random() < 0.5 else model.with_weights(weights)
        with np.errstate(all="ignore"):
            found = behaviour(mutant, inputs)
        harmless = all(
            ours is theirs or (ours and theirs and all(map(same, ours, theirs, itertools.repeat(tolerance))))
            for ours, theirs in zip(found, expected, strict=True)
        )
        tally[
            "harmless" if harmless else "harmful", "proved" if ra.prove(mutant, expr) else "not proved"
        ] += 1
    return tally


def tally_of(programs, count):
    rng, pairs = np.random.default_rng(0), itertools.product(programs, ("readable", "compact"))
    return sum((try_mutations(program, layout, count, rng) for program, layout in pairs), Counter())


def test_no_harmful_change_is_proved():
    tally = tally_of(small_programs(0), 3)
    assert tally["harmful", "proved"] == 0
    assert tally["harmful", "not proved"] > 30 and tally["harmless", "proved"] > 30


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(0, 26), st.sampled_from([1, 2**-7, 0.1]))
def test_float32_keeps_within_the_derived_error_in_any_order(seed, width, bits, unit):
    rng = np.random.default_rng(seed)
    table = (rng.integers(-(2**bits), 2**bits, (3, width)) * (rng.random((3, width)) < 0.7)).astype(
        np.float32
    )
    weights = (rng.integers(-2, 4, (width, 4)) * unit).astype(np.float32)
    bias = (rng.choice([0, 1, 3 * 2**22], 4) * unit).astype(np.float32)
    unknown = Unknown("x", 3)
    result = Numbers.exactly(TableSum.of(unknown, table)).affine(weights, bias)
    value, error = (terms.at({unknown: np.arange(3)}) for terms in (result.value, result.error))
    products = np.concatenate([table[:, :, None] * weights, np.tile(bias, (3, 1, 1))], axis=1)
    for _ in range(10):
        total = products[:, rng.permutation(width + 1)].cumsum(axis=1, dtype=np.float32)[:, -1]
        assert (abs(total - value) <= error).all()
    assert (error <= 2**-20 * abs(products).sum(axis=1) + 1e-30).all()


if __name__ == "__main__":
    programs = small_programs(60)
    print(len(programs), "programs")
    for outcome, number in sorted(tally_of(programs, int(sys.argv[1])).items()):
        print(", ".join(outcome), number)
