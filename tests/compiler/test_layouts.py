"""What the weights and their labels promise."""

import numpy as np
import pytest
from cases import CASES, back
from random_programs import reference, same
from tracr.compiler import lib
from tracr.rasp import rasp
from tracr.rasp.rasp import indices, tokens

import rasp_anchor as ra
from rasp_anchor.model import sites

pytestmark = pytest.mark.filterwarnings("ignore::rasp_anchor.errors.RaspAnchorWarning")


def plain_transformer(model, sequence):
    """The documented forward pass, with nothing of the package in it."""
    w, ids = model.weights, model.encode(sequence)
    h = w["W_E"][ids] + w["W_pos"][: len(ids)]
    for block in range(model.network.blocks):
        a, m = f"blocks.{block}.attn.", f"blocks.{block}.mlp."
        if a + "W_Q" in w:
            q, k, v = (h @ w[f"{a}W_{x}"] + w.get(f"{a}b_{x}", np.zeros((1, 1), "f"))[:, None] for x in "QKV")
            scores = q @ k.swapaxes(1, 2) / np.float32(np.sqrt(q.shape[2]))
            scores = np.where(np.tri(len(ids), dtype=bool) | (not model.causal), scores, -np.inf)
            pattern = np.exp(scores - scores.max(axis=2, keepdims=True))
            for head in pattern / pattern.sum(axis=2, keepdims=True) @ v @ w[a + "W_O"]:
                h = h + head
            h = h + w.get(a + "b_O", 0)
        if m + "W_in" in w:
            h = (
                h
                + np.maximum(h @ w[m + "W_in"] + w.get(m + "b_in", 0), 0) @ w[m + "W_out"]
                + w.get(m + "b_out", 0)
            )
    assert h.dtype == np.float32
    return model.decode(h @ w["W_U"] + w.get("b_U", 0))


@pytest.mark.parametrize("layout", ["readable", "compact"])
def test_a_model_is_an_ordinary_transformer(layout):
    for case in CASES:
        expr = case.build()
        model = ra.compile(expr, case.vocab, case.max_len, causal=case.causal, layout=layout)
        pairs = zip(
            plain_transformer(model, case.witness), reference(expr, case.witness, case.causal), strict=True
        )
        assert all(same(*pair, 1e-4) for pair in pairs), case.name


def test_readable_keeps_each_named_variable_in_its_own_columns():
    program, sequence = lib.make_shuffle_dyck2(), list("({)}")
    model = ra.compile(program, "(){}", 6)
    variables, stages = (
        {variable.name: variable for variable in model.circuit.variables},
        model.stages(sequence),
    )
    columns = [column for variable in variables.values() for column in variable.columns]
    assert len(columns) == len(set(columns))
    assert {"opens", "closes_2", "any_negative", "has_neg", "length", "last_zero"} <= set(variables)

    def read(name):
        return variables[name].read(stages[sites.residual(variables[name].written).name][1:])

    assert read("bools_open") == ["True", "False", "False", "False"]
    assert read("balance_()") == pytest.approx([1, 1 / 2, 0, 0], abs=1e-4)
    assert read("length") == ["4"] * 4


def test_readers_of_a_named_variable_go_through_it():
    flag = (tokens == "a").named("flag")
    model = ra.compile(ra.shift(flag), "ab", 3)
    [variable] = [variable for variable in model.circuit.variables if variable.name == "flag"]
    assert variable.reads == ("tokens",)
    swapped = model.weights["W_E"].copy()
    swapped[:, variable.columns] = swapped[:, variable.columns[::-1]]
    assert model.with_weights(model.weights | {"W_E": swapped}).run(list("abb")) == [None, False, True]


def test_heads_say_what_they_do():
    key = ra.broadcast(tokens, ra.shift(tokens == 3, 2).named("marked")).named("key")
    for layout in ("readable", "compact"):
        shift, broadcast = ra.compile(key, range(9), 5, causal=True, layout=layout).circuit.heads
        assert (shift.layer, shift.role, shift.offset, shift.writes) == (0, "shift", 2, ("marked",))
        assert (broadcast.role, broadcast.keys, broadcast.values) == ("broadcast", ("marked",), ("tokens",))


def test_compact_shares_heads_and_holds_values_in_few_columns():
    expr = rasp.SequenceMap(
        lambda t, i: t % 7 == i, rasp.Aggregate(back(1), tokens), rasp.Aggregate(back(1), indices)
    )
    readable, compact = (ra.compile(expr, range(100), 8, layout=layout) for layout in ("readable", "compact"))
    assert (len(readable.circuit.heads), len(compact.circuit.heads)) == (2, 1)
    assert compact.parameters * 20 < readable.parameters
    widths = [
        ra.compile(ra.shift(tokens), range(n), 8, layout="compact").weights["W_E"].shape[1]
        for n in (200, 1600, 25600)
    ]
    assert widths[0] < 8 and widths[2] == widths[1] + 2 * 4


def test_functions_of_two_variables_are_one_table():
    expr = rasp.SequenceMap(max, tokens * indices - 5, tokens + indices > 3) + tokens
    assert ra.compile(expr, range(6), 5).network.blocks == 1


def test_a_sum_needs_a_neuron_for_each_total_not_each_cell():
    model = ra.compile(tokens + ra.shift(tokens), range(100), 3, layout="compact")
    assert len(model.weights["blocks.0.mlp.b_in"]) < 220
    assert model.run([99, 98, 0]) == [None, 197, 98]
