"""The time to find a circuit, against auto-circuit, and how much of GPT-2's logit difference ours keeps.

Run `python tests/benchmarks/circuits.py [small] [gpt2]`; it prints JSON. auto-circuit needs TransformerLens
2, so give it an environment of its own:

    pip install . auto-circuit attrs "transformer-lens<3" "transformers<5" "datasets<5"

Both sides use one thread, the same weights, and as many inputs to search on and to measure on.
"""

import json
import os
import sys
import warnings

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import torch
from auto_circuit.data import PromptDataLoader, PromptDataset
from auto_circuit.prune import run_circuits
from auto_circuit.prune_algos.ACDC import acdc_prune_scores
from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores
from auto_circuit.types import PatchType
from auto_circuit.utils.graph_utils import patchable_model
from transformer_lens import HookedTransformer, HookedTransformerConfig

import rasp_anchor as ra

NAMES = (
    "Mary John Tom James Anna Paul Alice Bob Kate Mark Sarah David Laura Peter Emily Daniel Lisa Kevin Amy"
)
NAMES = ["Ġ" + name for name in NAMES.split()]
TOP_LEVEL = {"W_E": "embed.W_E", "W_pos": "pos_embed.W_pos", "W_U": "unembed.W_U", "b_U": "unembed.b_U"}
BATCH = 18  # prompts, which is about the 256 tokens that we take at once


def their_model(model, activation):
    weights = model.weights
    heads, width, head_width = weights["blocks.0.attn.W_Q"].shape
    config = HookedTransformerConfig(
        n_layers=model.network.blocks,
        n_heads=heads,
        d_model=width,
        d_head=head_width,
        d_mlp=weights["blocks.0.mlp.W_in"].shape[1],
        n_ctx=len(weights["W_pos"]),
        d_vocab=len(weights["W_E"]),
        d_vocab_out=weights["W_U"].shape[1],
        act_fn=activation,
        device="cpu",
        use_attn_result=True,
        use_split_qkv_input=True,
        use_hook_mlp_in=True,
    )
    hooked = HookedTransformer(config).eval().requires_grad_(False)
    hooked.load_state_dict({TOP_LEVEL.get(n, n): torch.tensor(w) for n, w in weights.items()}, strict=False)
    return patchable_model(hooked, factorized=True, slice_output="last_seq", separate_qkv=True)


def their_inputs(model, hooked, inputs, batch):
    """Each input is paired with the next, whose answer is its wrong one."""
    ids = torch.tensor(np.array(model.vocabulary.indices(inputs)))
    answers = torch.tensor(ra.record(model, inputs).logits_at().argmax(axis=1))[:, None]
    with torch.no_grad():
        assert (hooked(ids[:4])[:, -1].argmax(dim=1) == answers[:4, 0]).all()
    pairs = PromptDataset(ids, ids.roll(1, 0), list(answers), list(answers.roll(1, 0)))
    return PromptDataLoader(pairs, seq_len=ids.shape[1], diverge_idx=0, batch_size=batch)


def timed(work):
    """In user mode alone. On some machines the peer's page faults cost more than its arithmetic."""
    start = os.times().user
    result = work()
    return result, os.times().user - start


def small():
    """Two layers of four heads on the identity task. Theirs is ACDC at one threshold."""
    task = ra.load_program("identity")
    model = ra.train(task, ra.Recipe(heads=4, width=64, norm_first=True, bos=False)).model
    inputs = np.asarray(task.sampler(np.random.default_rng(0), 1000)).tolist()
    hooked = their_model(model, "relu")
    search, test = (their_inputs(model, hooked, part, 400) for part in (inputs[:400], inputs[400:800]))

    def theirs():
        scores = acdc_prune_scores(hooked, search, None, tao_exps=[-2], tao_bases=[1])
        kept = sum(int(each.isinf().sum()) for each in scores.values())
        run_circuits(hooked, test, [kept], scores, PatchType.TREE_PATCH)
        return kept

    rounds = [(timed(lambda: ra.find_circuit(model, inputs)), timed(theirs)) for _ in range(3)]
    (circuit, _), (kept, _) = rounds[0]
    ours, peer = np.median([[seconds for _, seconds in sides] for sides in rounds], axis=0)
    return {
        "ours": ours,
        "theirs": peer,
        "ratio": peer / ours,
        "edges": len(circuit.edges),
        "their edges": kept,
    }


def indirect_objects(rng, count):
    prompts = []
    for _ in range(count):
        first, second = map(str, rng.choice(NAMES, 2, replace=False))
        subject, place, thing = (
            str(rng.choice(among))
            for among in ([first, second], ["Ġstore", "Ġpark", "Ġschool"], ["Ġdrink", "Ġbook", "Ġring"])
        )
        prompts.append(["When", first, "Ġand", second, "Ġwent", "Ġto", "Ġthe", place, ","])
        prompts[-1] += [subject, "Ġgave", "Ġa", thing, "Ġto"]
    return prompts


def gpt2():
    """Theirs is EAP-IG at five points, and then one circuit of our size, patched on both sets of inputs."""
    model = ra.load_pretrained("openai-community/gpt2")
    inputs = indirect_objects(np.random.default_rng(0), 300)
    among_names = model.with_readout(candidates=lambda tokens: [each for each in tokens if each in NAMES])
    circuit, ours = timed(lambda: ra.find_circuit(among_names, inputs))

    hooked = their_model(model, "gelu_new")
    searched = circuit.searched
    search = their_inputs(model, hooked, inputs[:searched], BATCH)
    test = their_inputs(model, hooked, inputs[searched : searched + circuit.whole_inputs.total], BATCH)

    def theirs():
        scores = mask_gradient_prune_scores(
            hooked, search, None, "logit", "avg_diff", integrated_grad_samples=4
        )
        for prompts in (search, test):
            run_circuits(hooked, prompts, [len(circuit.edges)], scores, PatchType.TREE_PATCH)

    _, peer = timed(theirs)
    found = {"edges": len(circuit.edges), "of": circuit.total_edges, "logit difference": circuit.recovered}
    return {"ours": ours, "theirs": peer, "ratio": peer / ours, **found}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cases = {"small": small, "gpt2": gpt2}
    print(json.dumps({name: cases[name]() for name in sys.argv[1:] or cases}))
