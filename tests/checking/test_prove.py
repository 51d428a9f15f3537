"""What `prove` accepts, and what it says when it does not."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cases import CASES
from random_programs import draw_program
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.files.catalogue import catalogue
from rasp_anchor.model.readout import NumberReadout, Readout

pytestmark = pytest.mark.filterwarnings("ignore::rasp_anchor.errors.RaspAnchorWarning")
layouts = pytest.mark.parametrize("layout", ["readable", "compact"])
LARGE = ("s5-", "multiplication")
TOKENS, INDICES = rasp.tokens, rasp.indices


def rebuilt(model, **changes):
    parts = ("weights", "architecture", "vocabulary", "readout", "circuit")
    return ra.Model(**{part: getattr(model, part) for part in parts} | changes)


def relabelled(model, **changes):
    return rebuilt(model, circuit=replace(model.circuit, **changes))


def edited(model, name, change):
    array = model.weights[name].copy()
    change(array)
    return model.weights | {name: array}


def failure(model, expr):
    proof = ra.prove(model, expr)
    assert not proof and not proof.holds and not proof.assumptions
    assert str(proof) == f"Not proved: {proof.failure}."
    return proof.failure


@pytest.fixture(scope="module")
def identity():
    program = ra.load_program("identity")
    return program.compile(), program.expr


@layouts
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_conformance_case_is_proved(case, layout):
    expr = case.build()
    model = ra.compile(expr, case.vocab, case.max_len, causal=case.causal, layout=layout)
    assert ra.prove(model, expr).failure is None


@layouts
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.integration] * name.startswith(LARGE)) for name in catalogue()],
)
def test_every_exact_catalogue_program_is_proved(name, layout):
    program = ra.load_program(name)
    model = program.compile(layout=layout)
    if model.error_bound is None:
        proof = ra.prove(model, program.expr)
        assert proof.failure is None
        assert set(proof.assumptions) == set(model.circuit.assumptions)
    else:
        assert "approximate" in failure(model, program.expr)


@layouts
def test_random_programs_are_proved(layout):
    failures = {}
    for seed in range(40):
        expr, vocab, max_len, causal = draw_program(seed)
        try:
            model = ra.compile(expr, vocab, max_len, causal=causal, layout=layout)
        except ra.RaspAnchorError:
            continue
        failures[seed] = ra.prove(model, expr).failure
    assert len(failures) > 30 and set(failures.values()) == {None}, failures


@layouts
def test_counts_are_proved_to_length_512(layout):
    expr = rasp.SelectorWidth(rasp.Select(TOKENS, TOKENS, rasp.Comparison.EQ))
    assert ra.prove(ra.compile(expr, "ab", 512, layout=layout), expr)


def test_clauses_may_share_their_keys():
    twin = rasp.Map(lambda index: index, INDICES).named("twin")
    early, small = (rasp.Select(twin, queries, rasp.Comparison.LEQ) for queries in (INDICES, TOKENS))
    expr = rasp.Aggregate(early & small & rasp.Select(INDICES, twin, rasp.Comparison.NEQ), TOKENS * 0 + 1)
    assert ra.prove(ra.compile(expr, range(4), 6), expr).failure is None


def test_a_long_chain_needs_no_deep_stack():
    expr = rasp.numerical(rasp.Map(float, TOKENS))
    for step in range(300):
        expr = rasp.numerical(rasp.LinearSequenceMap(expr, INDICES, -1, 0)).named(f"step_{step}")
    assert ra.prove(ra.compile(expr, [1, 2], 2), expr).failure is None


def test_a_proof_runs_no_input_and_lists_its_assumptions(identity, monkeypatch, tmp_path):
    model, expr = identity
    model.save(tmp_path / "identity.safetensors")
    monkeypatch.delattr(ra.Model, "attempt")
    monkeypatch.delattr(type(model.network), "forward")
    proof = ra.prove(ra.load(tmp_path / "identity.safetensors"), expr)
    [assumption] = proof.assumptions
    assert proof.holds and "selects at most one position" in assumption and f"- {assumption}" in str(proof)


def test_a_fault_that_samples_miss_is_not_proved():
    """Only an input of 40 a's shows it."""
    expr = rasp.SelectorWidth(rasp.Select(TOKENS, TOKENS, lambda key, _: key == "a"))
    model = ra.compile(expr, "ab", 40)
    swapped = model.with_weights(edited(model, "W_U", lambda w: w.__setitem__((..., 40), 0)))
    samples = np.random.default_rng(0).choice(["a", "b"], (200, 40)).tolist()
    assert ra.verify(swapped, expr, samples).holds and swapped.run(["a"] * 40) != [40] * 40
    assert failure(swapped, expr).startswith("the output: where the program gives 40,")


@pytest.mark.parametrize(
    ("name", "factor", "expected"),
    [
        ("blocks.0.attn.W_Q", 1 / 8, "head 0.0"),
        ("blocks.1.attn.W_K", -1, "head 1.0"),
        ("blocks.1.attn.W_V", 0, "the output"),
        ("W_pos", 0.3, "BOS may take attention"),
        ("W_E", np.nan, "W_E is not all finite"),
        ("W_U", np.inf, "W_U is not all finite"),
        ("blocks.0.attn.W_Q", 2.0**117, "overflow"),
    ],
)
def test_the_first_step_that_fails_is_named(identity, name, factor, expected):
    model, expr = identity
    weights = edited(model, name, lambda w: np.multiply(w, factor, out=w, where=w != 0))
    assert expected in failure(model.with_weights(weights), expr)


def test_a_count_at_the_limit_of_its_grid_is_proved():
    """Each step is one unit of the grid wide, and a count can lie at its very end."""
    count = rasp.SelectorWidth(rasp.Select(TOKENS, TOKENS, lambda key, _: key == "a"))
    expr = rasp.Map(lambda n: n % 2, count)
    assert ra.prove(ra.compile(expr, "ab", 700, layout="compact"), expr)


def test_harmless_edits_are_proved(identity):
    model, expr = identity
    weights = model.weights
    changes = {"W_U": weights["W_U"] * 0.3, "blocks.0.attn.W_K": weights["blocks.0.attn.W_K"] * 2}
    assert ra.prove(model.with_weights(weights | changes), expr)


def test_a_number_must_stay_within_the_tolerance():
    expr = rasp.numerical(rasp.Aggregate(rasp.Select(INDICES, INDICES, rasp.Comparison.LEQ), TOKENS))
    model = ra.compile(expr, [0, 1, 10**6], 5)
    assert ra.prove(model.with_weights(model.weights | {"W_U": model.weights["W_U"] * 1.00005}), expr)
    for change in ({"W_U": model.weights["W_U"] * 1.00011}, {"b_U": np.array([1.1e-4])}):
        assert "the number may be off" in failure(model.with_weights(model.weights | change), expr)


def test_no_model_is_proved_for_another_program():
    cases = [case for case in CASES if (case.vocab, case.max_len, case.causal) == (["a", "b"], 4, False)]
    exprs = [case.build() for case in cases]
    for compiled in exprs:
        model = ra.compile(compiled, "ab", 4, layout="compact")
        for expr in exprs:
            assert not ra.prove(model, expr) or ra.verify(model, expr)
    assert len(exprs) > 8


@layouts
def test_one_wrong_cell_of_a_table_is_found(layout):
    product = rasp.SequenceMap(lambda a, b: a * b % 7, TOKENS, INDICES)
    other = rasp.SequenceMap(lambda a, b: 1 if (a, b) == (6, 5) else a * b % 7, TOKENS, INDICES)
    assert failure(ra.compile(product, range(7), 6, layout=layout), other).startswith("MLP 0: ")


def test_other_kinds_of_model_are_not_proved(identity):
    model, expr = identity
    assert "native back end" in failure(rebuilt(model, circuit=None), expr)
    assert "native back end" in failure(relabelled(model, layout="tracr"), expr)
    for change in ({"norm": "rms"}, {"activation": "gelu"}, {"rotary_base": 100.0}):
        changed = rebuilt(model, architecture=replace(model.architecture, **change))
        assert "not a plain ReLU transformer" in failure(changed, expr)
    assert "head 0.0" in failure(
        rebuilt(model, weights=model.weights | {"W_pos": model.weights["W_pos"][::-1]}), expr
    )


def test_a_changed_readout_is_not_proved(identity):
    model, expr = identity
    for readout in (Readout(model.readout.values[::-1]), NumberReadout(model.readout.values[1:])):
        assert "values that the model can give" in failure(rebuilt(model, readout=readout), expr)


def test_a_value_that_the_program_never_gives_must_never_win(identity):
    model, expr = identity
    readout, unembed = Readout((*model.readout.values, "extra")), model.weights["W_U"]
    for share, holds in ((0.5, True), (2, False)):
        weights = model.weights | {"W_U": np.column_stack([unembed, share * unembed[:, 7]])}
        assert ra.prove(rebuilt(model, weights=weights, readout=readout), expr).holds == holds


def test_guards_must_fire_on_just_the_inputs_that_break_an_assumption():
    smaller = rasp.Select(ra.shift(TOKENS), TOKENS, lambda key, query: key < query)  # raises on None
    expr = rasp.Map(lambda token: 1 / token, rasp.Aggregate(smaller, TOKENS))
    model = ra.compile(expr, range(4), 4)
    guards = {guard.kind: guard for guard in model.circuit.guards}
    assert ra.prove(model, expr) and len(guards) == len(model.circuit.guards) == 3
    for kind, guard in guards.items():
        others = [other for other in guards.values() if other is not guard]
        assert "no guard checks it" in failure(relabelled(model, guards=tuple(others)), expr)
        probe, *rest = guard.probes
        probes = [
            replace(probe, bias=probe.bias + 1),
            replace(probe, bias=np.nan),
            replace(probe, columns=(999,)),
        ]
        changes = [{"stage": 0}, {"stage": 99}, *({"probes": (p, *rest)} for p in probes)]
        changes += {"width": [{"most": 2}, {"head": 1}, {"probes": ()}], "pair": [{"pairs": ()}]}.get(
            kind, []
        )
        for change in changes:
            assert "guard" in failure(relabelled(model, guards=(*others, replace(guard, **change))), expr)


def test_the_weights_behind_the_guards_are_proved_too(identity):
    model, expr = identity
    blind = rebuilt(model, weights=edited(model, "blocks.1.attn.W_K", lambda w: w.fill(0)))
    assert failure(blind.with_weights(model.weights), expr).startswith("the weights that guard")


def test_false_labels_fail_a_step():
    program = ra.load_program("dyck")
    model, expr = program.compile(), program.expr
    heads, variables = model.circuit.heads, model.circuit.variables
    for nodes in ((), (0,), (-1,), (99,), heads[1].nodes, heads[0].nodes * 2):
        assert "head 0.0" in failure(
            relabelled(model, heads=(replace(heads[0], nodes=nodes), *heads[1:])), expr
        )
    for place in (place for place, variable in enumerate(variables) if variable.neurons):
        for change in (
            {"neurons": None},
            {"neurons": (0, 0)},
            {"neurons": (1, 999)},
            {"node": 0},
            {"written": 1},
        ):
            lying = (*variables[:place], replace(variables[place], **change), *variables[place + 1 :])
            assert failure(relabelled(model, variables=lying), expr)


def test_a_head_without_dimensions_is_not_proved():
    """Its scores are 0 / 0."""
    model = ra.compile(rasp.length, "ab", 3)
    empty = {name: array[..., :0] for name, array in model.weights.items() if name[-1] in "QK"}
    assert "no dimensions" in failure(model.with_weights(model.weights | empty), rasp.length)


def test_the_checker_uses_neither_the_back_end_nor_the_compilers_error_bounds():
    for name in ("prove", "induction", "heads", "scores", "neurons", "meaning", "arithmetic", "terms"):
        source = (Path(ra.__file__).parent / "checking" / f"{name}.py").read_text()
        assert not any(word in source for word in ("compiler.back", "compiler.rounding", ".bounds"))


def test_limits_are_those_of_compiling():
    expr = TOKENS * INDICES
    model = ra.compile(expr, range(9), 9)
    assert "raise the limit" in ra.prove(model, expr, limits=ra.Limits(cells=80)).failure
    assert ra.prove(model, expr, limits=ra.Limits(cells=81))


def test_bad_arguments(identity):
    model, expr = identity
    assert failure(model, "identity").startswith("the program: ")
    with pytest.raises(ra.RaspAnchorError, match="needs a model"):
        ra.prove(expr, model)
