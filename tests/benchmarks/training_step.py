"""The time of a training step of the recipe `standard`, against an eager PyTorch loop of the same shape.

Run `python tests/benchmarks/training_step.py`; it prints JSON.
Both sides get the same ready batches, and take turns, so that a busy machine slows both alike.
"""

import json
import os
import statistics
import time

if __name__ == "__main__" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # one core for JAX, as PyTorch has one thread

import numpy as np
import torch

import rasp_anchor as ra
from rasp_anchor.training.feed import CHUNK, Feed
from rasp_anchor.training.initial import initial_weights, learning_rates
from rasp_anchor.training.loop import loop_for
from rasp_anchor.training.trainer import Training

ROUNDS = 10


class Block(torch.nn.Module):
    def __init__(self, recipe):
        super().__init__()
        self.q, self.k, self.v, self.o = (torch.nn.Linear(recipe.width, recipe.width, False) for _ in "qkvo")
        self.up = torch.nn.Linear(recipe.width, recipe.mlp_width, False)
        self.down = torch.nn.Linear(recipe.mlp_width, recipe.width, False)
        self.ln1, self.ln2 = torch.nn.LayerNorm(recipe.width), torch.nn.LayerNorm(recipe.width)

    def forward(self, h):
        q, k, v = (project(h)[:, None] for project in (self.q, self.k, self.v))
        z = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        h = self.ln1(h + self.o(z[:, 0]))
        return self.ln2(h + self.down(self.up(h).relu()))


class Eager(torch.nn.Module):
    def __init__(self, recipe, shapes):
        super().__init__()
        self.embed = torch.nn.Embedding(*shapes["W_E"])
        self.positions = torch.nn.Parameter(torch.randn(shapes["W_pos"]))
        self.blocks = torch.nn.Sequential(*(Block(recipe) for _ in range(recipe.layers)))
        self.unembed = torch.nn.Linear(*shapes["W_U"])

    def forward(self, ids):
        return self.unembed(self.blocks(self.embed(ids) + self.positions)[:, -1])


def measure():
    training = Training(ra.load_program("identity"), "standard")
    recipe, problem = training.recipe, training.data
    feed = Feed(problem, recipe, seed=0)
    chunks = [feed.chunk(number) for number in range(ROUNDS)]
    rates = learning_rates(recipe, np.arange(ROUNDS * CHUNK, dtype=float)).reshape(ROUNDS, CHUNK)

    began = time.process_time()
    loop = loop_for(recipe, training.architecture, len(problem.vocabulary), len(problem.outputs))
    state = loop.start(initial_weights(loop.shapes, recipe, seed=0))
    loop.advance([state], chunks[:1], rates[0], recipe, 0, 1)
    jit = time.process_time() - began

    torch.manual_seed(0)
    torch.set_num_threads(1)
    eager = Eager(recipe, loop.shapes)
    assert sum(p.numel() for p in eager.parameters()) == sum(array.size for array in state[0].values())
    optimiser = torch.optim.AdamW(eager.parameters(), betas=(0.9, recipe.beta2), weight_decay=recipe.decay)

    ours, theirs = [], []
    for chunk, chunk_rates in zip(chunks, rates, strict=True):
        batches = torch.tensor(chunk.ids).long(), torch.tensor(chunk.targets[..., 0]).long()
        began = time.process_time()
        [(state, history)] = loop.advance([state], [chunk], chunk_rates, recipe, 0, CHUNK)
        halfway = time.process_time()
        for ids, targets, rate in zip(*batches, chunk_rates.tolist(), strict=True):
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(eager(ids), targets)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(eager.parameters(), recipe.clip)
            optimiser.step()
        ours.append((halfway - began) * 1000 / CHUNK)
        theirs.append((time.process_time() - halfway) * 1000 / CHUNK)
    assert max(history[-1, 0], loss.item()) < 0.5, "both must have learned the task"
    return {
        "ours_ms": statistics.median(ours),
        "torch_ms": statistics.median(theirs),
        "ratio": statistics.median(b / a for a, b in zip(ours, theirs, strict=True)),
        "jit_s": jit,
    }


if __name__ == "__main__":
    os.environ["RASP_ANCHOR_CACHE"] = "off"  # so that the JIT is timed
    print(json.dumps(measure()))
