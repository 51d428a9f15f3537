"""PyTorch modules, state dicts and files, against the modules themselves."""

import random
import subprocess
import sys
from os import environ, pathsep
from pathlib import Path

import numpy as np
import pytest

import rasp_anchor as ra

pytestmark = pytest.mark.integration
IDS = np.random.default_rng(1).integers(11, size=(5, 8))
PLAIN = {"positions": "learned", "scaled": False, "batch_first": True, "ending": "all", "final_norm": False}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def made():
    from interop import torch_models

    return torch_models


def assert_same_logits(model, expected):
    np.testing.assert_allclose(ra.record(model, IDS).logits, expected.detach(), atol=2e-5)


def logits_of_gpt(module, torch):
    return module.eval()(torch.tensor(IDS), IDS)[0]


@pytest.mark.parametrize("seed", range(8))
def test_a_nanogpt_is_settled_by_running_it(made, torch, seed):
    rng = random.Random(seed)
    choices = {
        "heads": [1, 3, 4],
        "bias": [True, False],
        "approximate": ["none", "tanh"],
        "causal": [True, False],
    }
    settings = {name: rng.choice(values) for name, values in choices.items()}
    module = made.randomised(made.GPT(**settings), seed)
    model = ra.from_torch(module)
    assert module.training and module.drop.training
    assert (model.causal, model.network.head_count(0)) == (settings["causal"], settings["heads"])
    assert_same_logits(model, logits_of_gpt(module, torch))


def test_an_untrained_nanogpt_gets_its_own_settings(made):
    module = made.GPT(heads=3, approximate="tanh")
    for parameter in module.parameters():
        parameter.data *= 0.1 if parameter.ndim > 1 else 1
    model = ra.from_torch(module)
    assert (model.network.head_count(0), model.architecture.activation) == (3, "gelu_tanh")


@pytest.mark.parametrize("seed", range(16))
def test_an_encoder_drawn_at_random(made, torch, seed):
    rng = random.Random(seed)
    choices = {
        **{
            name: [True, False]
            for name in ("causal", "scaled", "batch_first", "final_norm", "norm_first", "bias")
        },
        "positions": ["learned", "stored", "unstored"],
        "ending": ["all", "log", "last", "first"],
        "heads": [1, 2, 6],
        "activation": ["relu", "gelu"],
        "layer_norm_eps": [1e-5, 1e-2],
        "classes": [11, 3],
    }
    settings = {name: rng.choice(values) for name, values in choices.items()}
    settings["causal"] &= settings["ending"] != "first"
    module = made.randomised(made.Encoder(**settings), seed).eval()
    settled = ra.from_torch(module)
    stated = {name: settings[name] for name in ("causal", "heads", "activation", "norm_first")}
    stated |= {"scale_embeddings": settings["scaled"], "norm_epsilon": settings["layer_norm_eps"]}
    stated |= {"positions": "sinusoidal", "max_len": 8} if settings["positions"] == "unstored" else {}

    module.ending = "all"
    ids = torch.tensor(IDS)
    expected = module(ids) if settings["batch_first"] else module(ids.T).transpose(0, 1)
    for model in settled, ra.from_torch(module.state_dict(), **stated):
        assert_same_logits(model, expected)
        assert model.readout.values == tuple(range(settings["classes"]))


def test_the_first_mingpt(made, torch):
    module = made.randomised(made.EarlyGPT())
    for model in (
        ra.from_torch(module),
        ra.from_torch(module.state_dict(), causal=True, heads=3, activation="gelu"),
    ):
        assert_same_logits(model, module(torch.tensor(IDS)))


@pytest.mark.parametrize("suffix", [".pt", ".PTH", ".bin", ".ckpt"])
@pytest.mark.parametrize(
    ("key", "prefix"), [(None, "module."), ("model", "_orig_mod."), ("state_dict", "net.")]
)
def test_files_as_training_scripts_save_them(made, torch, cli, suffix, key, prefix):
    module = made.randomised(made.GPT())
    optimiser = torch.optim.Adam(module.parameters())
    logits_of_gpt(module, torch).sum().backward()
    optimiser.step()
    tensors = {prefix + name: tensor for name, tensor in module.state_dict().items()}
    checkpoint = {
        key: tensors,
        "optimizer": optimiser.state_dict(),
        "best_loss": torch.tensor(1.5),
        "step": 3,
    }
    torch.save(checkpoint if key else tensors, f"mine{suffix}")
    answers = cli("run", f"mine{suffix}:causal=true,heads=2,activation=gelu", *IDS[0]).out.split()
    assert answers == [str(index) for index in logits_of_gpt(module, torch)[0].argmax(-1).tolist()]


def test_what_weights_cannot_say_is_asked_for(made, torch, cli):
    module = made.randomised(made.GPT())
    torch.save(module.state_dict(), "mine.pt")
    assert "leaves open: causal (True or False); activation (" in (message := cli("run", "mine.pt", 1).err)
    assert "heads (1, 2, 3, 4, 6 or 12)" in message and "mine.pt:causal=true," in message
    assert "Did you mean 'heads'" in cli("run", "mine.pt:head=2", 1).err
    assert "mine.pt:causal=true" in cli("run", "mine.pt", "--causal", 1).err
    with pytest.raises(ra.RaspAnchorError, match=r"Open it with ra\.from_torch"):
        ra.load("mine.pt")
    with pytest.raises(ra.RaspAnchorError, match="heads is 5"):
        ra.from_torch("mine.pt", causal=True, activation="gelu", heads=5)

    torch.save({"model": module.state_dict(), "model_args": {"n_head": 2}}, "ckpt.pt")
    assert_same_logits(ra.from_torch("ckpt.pt", causal=True, activation="gelu"), logits_of_gpt(module, torch))
    with pytest.raises(ra.RaspAnchorError, match=r"norm_first .*scale_embeddings"):
        ra.from_torch(made.Encoder(causal=True, heads=2, **PLAIN).state_dict(), causal=True)


def test_tokens_outputs_and_a_start_token_after_the_file_s_name(made, torch, cli):
    module = made.randomised(made.Encoder(causal=False, heads=2, classes=2, **PLAIN)).eval()
    torch.save(module.state_dict(), "mine.pt")
    network = "causal=false,heads=2,activation=relu,norm_first=false,scale_embeddings=false"
    answers = cli("run", f"mine.pt:{network},bos=10,vocab=0..5,-4..-1,outputs=no,yes", 5, -4, -1).out.split()
    expected = module(torch.tensor([[10, 5, 6, 9]]))[0, 1:].argmax(-1)
    assert answers == [["no", "yes"][index] for index in expected]


def test_a_module_that_does_more_than_its_weights_say_is_refused(made):
    with pytest.raises(ra.RaspAnchorError, match="pooling positions"):
        ra.from_torch(made.randomised(made.Encoder(causal=False, heads=2, **PLAIN | {"ending": "mean"})))
    with pytest.raises(ra.RaspAnchorError, match="runs with causal=True"):
        ra.from_torch(made.randomised(made.GPT()), causal=False)
    one_layer = made.randomised(made.Encoder(causal=True, heads=2, layers=1, **PLAIN | {"ending": "last"}))
    with pytest.raises(ra.RaspAnchorError, match="either mask"):
        ra.from_torch(one_layer)
    assert ra.from_torch(one_layer, causal=True).causal


def test_no_tensor_is_ignored(made, torch):
    tensors = made.GPT().state_dict() | {"transformer.h.0.attn.sink": torch.zeros(2)}
    with pytest.raises(ra.RaspAnchorError, match=r"like nanoGPT.*no place for transformer.h.0.attn.sink"):
        ra.from_torch(tensors, causal=True)
    with pytest.raises(ra.RaspAnchorError, match=r"from_weights.*weight_ih_l0 \[8, 3\]"):
        ra.from_torch(torch.nn.LSTM(3, 2))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_file_never_runs_code(made, torch):
    torch.save({"model": made.GPT().state_dict(), "extra": Trap()}, "mine.pt")
    with pytest.raises(ra.RaspAnchorError, match="could run any code"):
        ra.from_torch("mine.pt")
    assert not Path("sprung").exists()


def test_files_that_hold_no_single_model(made, torch):
    tensors = made.GPT().state_dict()
    torch.save({"model": tensors, "ema": tensors}, "two.pt")
    torch.save([1, 2], "none.pt")
    Path("cut.pt").write_bytes(Path("two.pt").read_bytes()[:-50])
    Path("text.pt").write_text("version https://git-lfs")
    messages = {"two": "several state dicts", "none": "no state dict", "cut": "damaged", "text": "damaged"}
    for name, message in (messages | {"absent": "Cannot read"}).items():
        with pytest.raises(ra.RaspAnchorError, match=message):
            ra.from_torch(f"{name}.pt", causal=True)


def test_a_model_of_transformers_as_a_module_a_state_dict_or_a_pickled_folder(made, torch, cli):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=11, n_embd=12, n_layer=1, n_head=3, n_positions=8, bos_token_id=None)
    module = made.randomised(GPT2LMHeadModel(config)).eval()
    config.save_pretrained("folder")
    torch.save(module.state_dict(), "folder/pytorch_model.bin")
    expected = module(torch.tensor(IDS)).logits
    assert_same_logits(ra.from_torch(module), expected)
    assert_same_logits(
        ra.from_torch(module.state_dict(), causal=True, heads=3, activation="gelu_tanh"), expected
    )
    assert_same_logits(ra.load_pretrained("folder", vocab=range(11)), expected)
    answers = cli("run", "folder/pytorch_model.bin:vocab=0..10", *IDS[0]).out.split()
    assert answers == [str(index) for index in expected[0].argmax(-1).tolist()]


def test_hooked_transformers(tmp_path):
    """TransformerLens 4 has none, so their cases run beside release 3, in a process of their own."""
    install = [
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        tmp_path / "lens",
        "transformer-lens==3.9.0",
        "better-abc",
    ]
    subprocess.run([sys.executable, "-m", *install], check=True)
    path = pathsep.join(filter(None, [str(tmp_path / "lens"), environ.get("PYTHONPATH")]))
    cases = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("hooked.py"),
    ]
    done = subprocess.run(
        cases, env=environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-5000:]
