"""Interventions give the logits that TransformerLens's hooks give."""

import numpy as np
import pytest

import rasp_anchor as ra

pytestmark = pytest.mark.integration
S = ra.sites


@pytest.fixture(scope="module", params=["trained", "gpt2"])
def both(request, tmp_path_factory):
    from transformer_lens.model_bridge import TransformerBridge

    name = "openai-community/gpt2"
    if request.param == "trained":
        name = str(tmp_path_factory.mktemp("export"))
        recipe = ra.Recipe(heads=2, norm_first=True, steps=200)
        ra.export(ra.train(ra.load_program("identity"), recipe).model, name, to="huggingface")
    return ra.load_pretrained(name, bos=False), TransformerBridge.boot_transformers(name, device="cpu").eval()


@pytest.mark.parametrize(
    ("site", "hook", "head"),
    [
        (S.head(0, 1), "blocks.0.attn.hook_z", (slice(None), 3, 1)),
        (S.pattern(1, 0), "blocks.1.attn.hook_pattern", (slice(None), 0, 3)),
        (S.mlp(0), "blocks.0.hook_mlp_out", (slice(None), 3)),
        (S.resid_pre(1), "blocks.1.hook_resid_pre", (slice(None), 3)),
    ],
)
def test_a_patch_at_one_position(both, site, hook, head):
    import torch

    model, bridge = both
    ids = np.random.default_rng(0).integers(1, 100, size=(2, 3, 7))
    base, source = (
        ra.record(model, [[model.vocab[i] for i in row] for row in side]) for side in ids.tolist()
    )
    ours = base.intervene(ra.Intervention(site, source, at=3)).logits

    def patch(activations, hook):
        activations[head] = cache[hook.name][head]
        return activations

    with torch.no_grad():
        _, cache = bridge.run_with_cache(torch.tensor(ids[1]))
        theirs = bridge.run_with_hooks(torch.tensor(ids[0]), fwd_hooks=[(hook, patch)]).numpy()
    assert abs(ours - base.logits).max() > 1e-2
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
