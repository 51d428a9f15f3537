"""The time of a head-by-position patching map, against TransformerLens's function for the same map.

Run `python tests/benchmarks/patching.py [small] [gpt2]`; it prints JSON. Both sides use one thread, start
from tokens, and must give the same map.
"""

import json
import os
import sys
import tempfile
import time
import warnings

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

import rasp_anchor as ra


def two_layers():
    """Two layers of four heads on the identity task: 64 pairs of 9 tokens."""
    task = ra.load_program("identity")
    model = ra.train(task, ra.Recipe(heads=4, width=64, norm_first=True, steps=100)).model
    with tempfile.TemporaryDirectory() as folder:
        ra.export(model, folder, to="huggingface")
        bridge = TransformerBridge.boot_transformers(folder, device="cpu")
        model = ra.load_pretrained(folder)
    rng = np.random.default_rng(0)
    return model, bridge, rng.integers(len(model.vocab), size=(2, 64, 9))


def gpt2():
    """2 pairs of 8 tokens, which already takes TransformerLens 1152 passes."""
    name = "openai-community/gpt2"
    bridge = TransformerBridge.boot_transformers(name, device="cpu")
    return ra.load_pretrained(name), bridge, np.random.default_rng(0).integers(1000, 20_000, size=(2, 2, 8))


def logit_difference(logits):
    return (logits[:, 5] - logits[:, 6]).mean()


def ours(model, ids):
    base, source = ([[model.vocab[place] for place in row] for row in side] for side in ids.tolist())
    layers = range(model.network.blocks)
    source = ra.record(model, source, map(ra.sites.head, layers))
    heads, length = model.network.heads, ids.shape[2]
    cells = [[ra.Intervention(head, source, at=position)] for head in heads for position in range(length)]
    effects = ra.record(model, base).try_each(cells, metric=logit_difference)
    return effects.reshape(len(layers), -1, length).swapaxes(1, 2)


def theirs(bridge, ids):
    base, source = torch.tensor(ids)
    with torch.no_grad():
        _, cache = bridge.run_with_cache(source)
        return patching.get_act_patch_attn_head_out_by_pos(
            bridge, base, cache, lambda logits: logit_difference(logits[:, -1])
        ).numpy()


def measure(make, rounds):
    model, bridge, ids = make()
    bridge.eval()
    seconds, maps = {"ours": [], "theirs": []}, {}
    for _ in range(rounds):
        for side, run in (("ours", lambda: ours(model, ids)), ("theirs", lambda: theirs(bridge, ids))):
            start = time.process_time()
            maps[side] = run()
            seconds[side].append(time.process_time() - start)
    np.testing.assert_allclose(maps["ours"], maps["theirs"], atol=1e-3)
    medians = {side: float(np.median(times)) for side, times in seconds.items()}
    return {**medians, "ratio": medians["theirs"] / medians["ours"]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cases = {"small": (two_layers, 5), "gpt2": (gpt2, 1)}
    print(json.dumps({name: measure(*cases[name]) for name in sys.argv[1:] or cases}))
