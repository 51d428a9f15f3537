"""Exports, loaded and run in the real libraries, and imports from TransformerLens."""

import json
import warnings

import hypothesis
import numpy as np
import pytest
from cases import CASES
from hypothesis import assume, given
from hypothesis import strategies as st
from interop.guarded import GUARDED, REFUSED, assert_right_or_refused, drawn_model, readout_of
from interop.models import inputs_for, logits_of, random_model
from random_programs import some_inputs
from scipy.special import softmax
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.errors import RaspAnchorWarning
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, agree, show
from rasp_anchor.tasks.prompt_data import sample_inputs

pytestmark = pytest.mark.integration

TARGETS = ["huggingface", "transformer-lens"]
TRAINED = {
    "norm first": {"activation": "gelu"},
    "norm after": {"norm_first": False},
    "norm after, bidirectional, no BOS": {"norm_first": False, "causal": False, "bos": False},
    "norm after, attention only": {"norm_first": False, "mlp": None},
    "norm first, attention only, no positions": {"mlp": None, "learned": False},
    "no norm, wide heads": {"norm": "none", "d_head": 10, "causal": False},
}
ONLY_NATIVE = {
    "wide heads": {"d_head": 10},
    "like Llama": {
        "norm": "rms",
        "mlp": "gated",
        "activation": "gelu_tanh",
        "rotary_base": 50.0,
        "learned": False,
    },
}


class Loaded:
    """An export, loaded by the very code that its README gives."""

    def __init__(self, model, folder, to):
        self.names = {}
        exec(ra.export(model, folder, to=to)["load"], self.names)
        self.network = self.names["model" if to == "huggingface" else "bridge"]
        self.truth = json.loads((folder / "ground_truth.json").read_text())
        self.columns = [self.truth["number_logit"]] * model.readout.numerical
        self.columns += [output["logit"] for output in self.truth["outputs"]]
        self.readout = readout_of(model, self.truth)

    def all_logits(self, ids, **options):
        import torch

        with torch.no_grad():
            result = self.network(torch.as_tensor(ids), **{k: torch.as_tensor(v) for k, v in options.items()})
        logits = getattr(result, "logits", result).numpy()
        assert logits.dtype == np.float32
        return logits

    def logits(self, ids, **options):
        return self.all_logits(ids, **options)[..., self.columns]

    def answers(self, ids, **options):
        return self.readout.decode(self.logits(ids, **options)[:, 1:]).tolist()


def assert_same_outputs(model, loaded, inputs):
    expected, refused = model.attempt(inputs)
    tolerance = NUMERICAL_TOLERANCE if model.readout.numerical else 0
    for row, outputs in enumerate(loaded.answers(model.encode_batch(inputs))):
        if row in refused:
            assert outputs[-1] == REFUSED, inputs[row]
        else:
            assert agree(outputs, expected[row], tolerance), inputs[row]


@pytest.mark.parametrize("layout", ["readable", "compact"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_conformance_programs_give_the_same_outputs(case, layout, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        model = ra.compile(
            case.build(), vocab=case.vocab, max_len=case.max_len, causal=case.causal, layout=layout
        )
    for to in TARGETS:
        loaded = Loaded(model, tmp_path / to, to)
        for inputs in ([case.witness], inputs_for(model, length=1), inputs_for(model)):
            assert_same_outputs(model, loaded, inputs)


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize("name", ["addition", "multiplication"])
def test_arithmetic_that_needs_every_bit_survives(name, to, tmp_path):
    task = ra.load_program(name)
    model = task.compile()
    loaded = Loaded(model, tmp_path, to)

    def answers(tokens, assigned):
        rows = model.encode_positions([assigned], len(tokens))[:, 0]
        return loaded.answers([model.encode(tokens)], position_ids=rows, attention_mask=np.ones_like(rows))[0]

    for tokens, assigned in zip(*sample_inputs(task, np.random.default_rng(0), 4), strict=True):
        assert answers(tokens, assigned) == model.run(tokens, positions=assigned)
    all_alike = [[1] * len(tokens)]
    assert model.attempt([tokens], [all_alike])[1] and answers(tokens, all_alike)[-1] == REFUSED


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize(("causal", "layout"), [(True, "readable"), (False, "compact")])
@pytest.mark.parametrize("name", GUARDED)
def test_each_kind_of_guard_refuses_what_run_refuses(name, causal, layout, to, tmp_path):
    _, expr = GUARDED[name]
    model = ra.compile(expr, [0, 1, 2, 3], 4, causal=causal, layout=layout)
    loaded = Loaded(model, tmp_path, to)
    inputs = some_inputs([0, 1, 2, 3], 4, 256)
    assert 0 < assert_right_or_refused(model, expr, inputs, loaded.truth, loaded.all_logits) < 1


@hypothesis.settings(max_examples=50)
@given(
    seed=st.integers(0, 10**6), layout=st.sampled_from(["readable", "compact"]), to=st.sampled_from(TARGETS)
)
def test_random_programs_are_right_or_refused(seed, layout, to, tmp_path_factory):
    drawn = drawn_model(seed, layout)
    assume(drawn)
    model, expr = drawn
    loaded = Loaded(model, tmp_path_factory.mktemp("export"), to)
    inputs = some_inputs(list(model.vocab), model.max_len, 40)
    assert_right_or_refused(model, expr, inputs, loaded.truth, loaded.all_logits)


def test_a_fine_staircase_survives_the_centring(tmp_path):
    so_far = rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LEQ)
    mean = rasp.numerical(rasp.Aggregate(so_far, rasp.tokens, default=0))
    rounded = rasp.numerical(rasp.Map(lambda x: round(23 * x), mean))
    model = ra.compile(rounded, [-1, 0, 1], 24)
    inputs = inputs_for(model)
    answers = Loaded(model, tmp_path, "huggingface").answers(model.encode_batch(inputs))
    assert answers == [rounded(tokens) for tokens in inputs]


def test_a_refusal_stays_in_its_own_row_of_a_padded_batch(tmp_path):
    _, expr = GUARDED["a copy of text"]
    names = Loaded(ra.compile(expr, [0, 1, 2, 3], 4), tmp_path, "huggingface").names
    batch = names["tokenizer"](["3 1 3 2", "3 1"], padding=True, return_tensors="pt")
    broken, kept = names["model"](**batch).logits.argmax(-1)
    assert names["tokenizer"].decode(broken[1:], skip_special_tokens=True).split() == [REFUSED] * 4
    assert names["tokenizer"].decode(kept[1:3]) == "1 1"


@pytest.mark.parametrize("name", ["identity", "reverse", "histogram"])
def test_the_top_logit_decodes_to_the_answer_in_a_padded_batch(name, tmp_path):
    program = ra.load_program(name)
    model = program.compile()
    names = Loaded(model, tmp_path, "huggingface").names
    inputs = [list(program.example), list(program.example)[:-2]]
    batch = names["tokenizer"](
        [" ".join(map(show, row)) for row in inputs], padding=True, return_tensors="pt"
    )
    assert batch.input_ids[0].tolist() == model.encode(inputs[0])
    for row, top in zip(inputs, names["model"](**batch).logits.argmax(-1), strict=True):
        assert names["tokenizer"].decode(top[1 : len(row) + 1]) == " ".join(map(show, model.run(row)))
    with pytest.raises(IndexError):
        names["model"](**names["tokenizer"]("nonsense", return_tensors="pt"))


@pytest.mark.parametrize("layout", ["readable", "compact"])
def test_the_ground_truth_locates_variables_and_heads_in_the_cache(layout, tmp_path):
    import torch

    model = ra.load_program("identity").compile(layout=layout)
    loaded, tokens = Loaded(model, tmp_path, "transformer-lens"), [43, 3, 20, 89]
    _, cache = loaded.network.run_with_cache(torch.tensor([model.encode(tokens)]))
    shift = next(head for head in loaded.truth["heads"] if head["role"] == "shift")
    pattern = cache[f"blocks.{shift['layer']}.attn.hook_pattern"][0, shift["index"]]
    assert pattern.diagonal(-1).tolist() == [1, 1, 1, 1]
    key = next(variable for variable in loaded.truth["variables"] if variable["name"] == "key")
    held = cache[f"blocks.{(key['written'] - 1) // 2}.hook_resid_mid"][0, -1, key["columns"]]
    assert held.tolist() == list((key["code"] or np.eye(len(held)))[key["values"].index("20")])


@pytest.mark.parametrize(
    ("kind", "to"),
    [*((kind, to) for kind in TRAINED for to in TARGETS), *((kind, TARGETS[1]) for kind in ONLY_NATIVE)],
)
def test_trained_shapes_give_the_same_logits(kind, to, tmp_path):
    model = random_model(**(TRAINED | ONLY_NATIVE)[kind])
    loaded, ids = Loaded(model, tmp_path, to), model.encode_batch(inputs_for(model))
    np.testing.assert_allclose(loaded.logits(ids), logits_of(model, ids), atol=1e-4)
    if to == "transformer-lens":
        import torch

        _, cache = loaded.network.run_with_cache(torch.as_tensor(ids[:1]))
        ours = model.stages(inputs_for(model)[0])
        np.testing.assert_allclose(
            cache["blocks.1.attn.hook_pattern"][0], ours["blocks.1.attn.pattern"], atol=1e-5
        )


@pytest.mark.parametrize("to", TARGETS)
@pytest.mark.parametrize(("tables", "norm_first"), [((4,), True), ((3, 4), False)])
def test_assigned_positions(tables, norm_first, to, tmp_path):
    model = random_model(position_ids=tables, norm_first=norm_first)
    ids = model.encode_batch(inputs_for(model, 5))
    positions = model.encode_positions(np.random.default_rng(0).integers(3, size=(5, len(tables), 6)), 6)
    rows = positions[:, 0] if len(tables) == 1 else positions[:, 0] * (tables[1] + 1) + positions[:, 1]
    logits = Loaded(model, tmp_path, to).logits(ids, position_ids=rows, attention_mask=np.ones_like(ids))
    np.testing.assert_allclose(logits, logits_of(model, ids, positions), atol=1e-4)


def native(**settings):
    from transformer_lens.model_bridge import TransformerBridge

    sizes = {"d_model": 16, "d_head": 6, "n_heads": 4, "n_layers": 2, "n_ctx": 9, "d_vocab": 101, "d_mlp": 20}
    return TransformerBridge.boot_native(sizes | {"seed": 0, "initializer_range": 0.4} | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"normalization_type": None, "attention_dir": "bidirectional", "attn_scale": 7.0},
        {"normalization_type": "LNPre", "attn_only": True},
        {"normalization_type": "RMS", "gated_mlp": True, "act_fn": "silu", "n_key_value_heads": 2},
        {"positional_embedding_type": "rotary", "rotary_base": 30, "act_fn": "gelu_new"},
        {"positional_embedding_type": "rotary", "rotary_dim": 2, "act_fn": "solu"},
        {"positional_embedding_type": "shortformer", "act_fn": "solu_ln"},
    ],
    ids=str,
)
def test_an_import_is_saved_and_gives_the_bridges_answers(settings, tmp_path):
    import torch

    bridge, tokens = native(**settings), [43, 3, 20, 89, 100, 0]
    ra.from_transformer_lens(bridge).save(tmp_path / "model.safetensors")
    assert (
        ra.load(tmp_path / "model.safetensors").run(tokens)
        == bridge(torch.tensor([tokens]))[0].argmax(-1).tolist()
    )


def test_an_import_may_have_bos_at_any_id():
    import torch

    bridge = native(d_vocab=4)
    model = ra.from_transformer_lens(bridge, vocab="abc", bos=3)
    expected = bridge(torch.tensor([[3, 2, 0, 1]]))[0, :, :3].detach()
    np.testing.assert_allclose(model.stages(list("cab"))["logits"], expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["norm first", "norm after", "like Llama"])
def test_an_export_comes_back(kind, tmp_path):
    model = random_model(**(TRAINED | ONLY_NATIVE)[kind], vocab=range(5), outputs=range(5))
    bridge = Loaded(model, tmp_path, "transformer-lens").network
    back = ra.from_transformer_lens(
        bridge, vocab=range(5), bos=0, outputs=range(5) if kind != "norm after" else None
    )
    assert back.run_batch(inputs_for(model)) == model.run_batch(inputs_for(model))


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"attn_scores_soft_cap": 0.5}, {}, "soft cap on its scores"),
        ({"final_rms": True}, {}, "final_rms"),
        ({"d_vocab_out": 3}, {"outputs": "ab"}, "3 logits"),
        ({}, {"vocab": range(100)}, "100 different tokens.*101 ids"),
        ({}, {"bos": 101}, "from 0 to 100"),
    ],
)
def test_an_import_is_right_or_loud(settings, options, message):
    with pytest.raises(ra.RaspAnchorError, match=message):
        ra.from_transformer_lens(native(**settings), **options)


def test_compare_judges_an_imported_model(cli, tmp_path):
    compiled = ra.load_program("identity").compile()
    loaded = Loaded(compiled, tmp_path / "lens", "transformer-lens")
    ra.from_transformer_lens(loaded.network, vocab=compiled.vocab, outputs=loaded.readout.values, bos=0).save(
        "m.safetensors"
    )
    [run] = cli("compare", "identity", "--model", "m.safetensors", "--json").json["runs"]
    assert run["verdict"] == "match"


def boot(folder):
    from transformer_lens.model_bridge import TransformerBridge

    return TransformerBridge.boot_transformers(str(folder), device="cpu")


@pytest.mark.parametrize(
    ("kind", "to"),
    [
        (kind, to)
        for kind in TRAINED
        for to in TARGETS
        if to != TARGETS[0] or TRAINED[kind].get("causal", True)
    ],
)
def test_compatibility_mode_keeps_the_probabilities(kind, to, tmp_path):
    model = random_model(**TRAINED[kind])
    loaded, ids = Loaded(model, tmp_path, to), model.encode_batch(inputs_for(model))
    if to == "huggingface":
        loaded.network = boot(tmp_path)
    loaded.network.enable_compatibility_mode()
    np.testing.assert_allclose(
        softmax(loaded.logits(ids), axis=-1), softmax(logits_of(model, ids), axis=-1), atol=1e-4
    )


def test_a_bidirectional_export_is_right_under_transformer_lens_and_loud_in_old_releases(
    tmp_path, monkeypatch
):
    from transformers import AutoModelForCausalLM, configuration_utils

    model = ra.load_program("reverse").compile()
    loaded = Loaded(model, tmp_path, "huggingface")
    loaded.network = boot(tmp_path)
    assert_same_outputs(model, loaded, inputs_for(model))
    for version in ("4.57.6", "5.3.0"):
        monkeypatch.setattr(configuration_utils, "__version__", version)
        with pytest.raises(ValueError, match=r"needs transformers 5\.4 or later"):
            AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("never", [0, -1e9])
def test_an_ablated_bridge_is_refused_however_large_some_logits_are(never):
    bridge = native()
    bridge.b_U.data[:60] = never
    with warnings.catch_warnings(action="error", category=RaspAnchorWarning):
        ra.from_transformer_lens(bridge)
    bridge.add_hook("blocks.0.attn.hook_z", lambda z, hook: z)
    with pytest.warns(match="has hooks"):
        ra.from_transformer_lens(bridge)
    bridge.add_hook("blocks.0.attn.hook_z", lambda z, hook: z * 0)
    with pytest.raises(ra.RaspAnchorError, match="logits differ"):
        ra.from_transformer_lens(bridge)


def test_a_difference_late_in_the_input_is_found():
    def ablate_late(z, hook):
        z[:, 256:] = 0
        return z

    bridge = native(n_ctx=600)
    bridge.add_hook("blocks.0.attn.hook_z", ablate_late)
    with pytest.raises(ra.RaspAnchorError, match="from position 256 on"):
        ra.from_transformer_lens(bridge)


def test_an_import_takes_only_inputs_that_fit_its_sliding_window(tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    ra.export(random_model(), tmp_path, to="huggingface")  # for its tokenizer
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = AutoConfig.for_model("mistral", vocab_size=9, num_hidden_layers=1, sliding_window=256, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    assert ra.from_transformer_lens(boot(tmp_path)).max_len == 256


@pytest.mark.parametrize("kind", ["gpt_neox", "qwen3"])
def test_a_bridge_around_a_model_of_transformers(kind, tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    ra.export(random_model(), tmp_path, to="huggingface")  # for its tokenizer
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"num_hidden_layers": 2, "max_position_embeddings": 12, "initializer_range": 0.3}
    AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, vocab_size=9, **sizes)).save_pretrained(
        tmp_path
    )
    (tmp_path / "ground_truth.json").unlink()
    ids = [[1, 2, 3, 4, 5]]
    expected = logits_of(ra.load_pretrained(tmp_path, bos=False), ids)
    np.testing.assert_allclose(logits_of(ra.from_transformer_lens(boot(tmp_path)), ids), expected, atol=1e-4)


@pytest.mark.parametrize("causal", [True, False])
def test_an_export_with_the_norm_after_each_sum_loads_as_a_checkpoint(causal, tmp_path):
    model = random_model(norm_first=False, causal=causal, outputs="abcde")
    ra.export(model, tmp_path, to="huggingface")
    assert ra.load_pretrained(tmp_path).run_batch(inputs_for(model)) == model.run_batch(inputs_for(model))


def test_the_state_dict_of_a_native_model(tmp_path):
    bridge = native(act_fn="gelu")
    ids = [[1, 2, 3, 4, 5]]
    model = ra.from_torch(bridge.state_dict(), causal=True, heads=4, activation="gelu")
    np.testing.assert_allclose(logits_of(model, ids), logits_of(ra.from_torch(bridge), ids), atol=1e-5)
