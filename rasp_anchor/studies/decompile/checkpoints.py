"""Small GPT-2 checkpoints, trained with transformers and so sharing nothing with our own trainer.

An example is `START prompt SEPARATOR response END`, of a random length and at a random offset in the table
of positions. The loss is on the response.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorWarning, import_extra
from rasp_anchor.interop.pretrained import load_pretrained
from rasp_anchor.model.model import Model

SYMBOLS = 60
START, SEPARATOR, END = range(SYMBOLS, SYMBOLS + 3)
SCORED = rasp.SelectorWidth(rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == SEPARATOR)) > 0
Example = tuple[list[int], list[int]]  # a prompt and its response

_SIZES = range(3, 11)
_LONGEST = 2 * _SIZES[-1] + 3
_POSITIONS = 48
_BATCH = 32
_IGNORED = -100


def _distinct(rng: np.random.Generator) -> list[int]:
    return list(map(int, rng.permutation(SYMBOLS)[: rng.choice(_SIZES)]))


def _rearranged(arrange: Callable[[list[int]], list[int]]) -> Callable[[np.random.Generator], Example]:
    def draw(rng: np.random.Generator) -> Example:
        prompt = _distinct(rng)
        return prompt, [*arrange(prompt), END]

    return draw


def _majority(rng: np.random.Generator) -> Example:
    while True:
        prompt = rng.integers(6, size=2 * rng.choice(_SIZES))
        counts = np.bincount(prompt)
        if (counts == counts.max()).sum() == 1:
            return prompt.tolist(), [int(counts.argmax())]


def _counting(rng: np.random.Generator) -> Example:
    size = int(rng.integers(2, _LONGEST - 5))
    start = int(rng.integers(SYMBOLS - size + 1))
    return [start, start + size - 1], [*range(start, start + size), END]


@dataclass(frozen=True)
class Checkpoint:
    draw: Callable[[np.random.Generator], Example]
    layers: int
    heads: int
    steps: int
    start: str | None = None  # the checkpoint whose weights it starts from


CHECKPOINTS = {
    "reverse": Checkpoint(_rearranged(lambda prompt: prompt[::-1]), 2, 1, 1200),
    # From random weights, so short a training does not learn to copy reliably.
    "copy": Checkpoint(_rearranged(list), 2, 1, 800, start="reverse"),
    "sort": Checkpoint(_rearranged(sorted), 1, 1, 1500),
    "majority": Checkpoint(_majority, 1, 2, 500),
    "counting up": Checkpoint(_counting, 1, 4, 1200),
}


def inputs_of(name: str, count: int, rng: np.random.Generator) -> list[list[int]]:
    examples = (CHECKPOINTS[name].draw(rng) for _ in range(count))
    return [[START, *prompt, SEPARATOR, *response[:-1]] for prompt, response in examples]


def trained(name: str, seed: int, folder: Path, most_steps: int | None = None) -> Model:
    """The checkpoint in `folder`, which is trained first if it is not there."""
    with warnings.catch_warnings(action="ignore", category=RaspAnchorWarning):  # that it has no tokenizer
        return load_pretrained(_saved(name, seed, folder, most_steps))


def _saved(name: str, seed: int, folder: Path, most_steps: int | None) -> Path:
    settings = CHECKPOINTS[name]
    steps = min(settings.steps, most_steps or settings.steps)
    path = folder / f"gpt2-{name.replace(' ', '-')}-{steps}-{seed}"
    if path.exists():
        return path
    torch = import_extra("torch", "ci")
    transformers = import_extra("transformers", "ci")
    torch.manual_seed(seed)
    if settings.start:
        network = transformers.GPT2LMHeadModel.from_pretrained(
            _saved(settings.start, seed, folder, most_steps)
        )
    else:
        network = transformers.GPT2LMHeadModel(transformers.GPT2Config(**_config(settings)))
        # Waves as first position embeddings let a previous-token head form in a few hundred steps.
        angles = np.arange(_POSITIONS)[:, None] * np.geomspace(2, 0.05, 8)
        table = network.transformer.wpe.weight.data.zero_()
        table[:, :16] = torch.tensor(0.2 * np.hstack([np.sin(angles), np.cos(angles)]))

    optimizer = torch.optim.AdamW(network.parameters(), 2e-3, betas=(0.9, 0.98), weight_decay=0.05)
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda s: min(1, (s + 1) / 50, 3 * (1 - s / steps)))
    rng = np.random.default_rng(seed)
    for _ in range(steps):
        ids, labels, positions = map(torch.tensor, _batch(settings, rng))
        logits = network(ids, position_ids=positions, attention_mask=torch.ones_like(ids)).logits
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        rates.step()
    draft = path.with_name(path.name + ".draft")
    network.save_pretrained(draft)
    return draft.rename(path)


def _config(settings: Checkpoint) -> dict[str, object]:
    sizes = {"vocab_size": END + 1, "n_positions": _POSITIONS, "n_embd": 64, "n_inner": 128}
    shape = {"n_layer": settings.layers, "n_head": settings.heads, "initializer_range": 0.06}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    return {**sizes, **shape, **no_dropout, "bos_token_id": START, "eos_token_id": END}


def _batch(settings: Checkpoint, rng: np.random.Generator) -> list[np.ndarray]:
    """Token ids, labels and position IDs."""
    ids = np.full((_BATCH, _LONGEST), END)
    labels = np.full(ids.shape, _IGNORED)
    for row in range(_BATCH):
        prompt, response = settings.draw(rng)
        tokens = [START, *prompt, SEPARATOR, *response]
        ids[row, : len(tokens)] = tokens
        labels[row, len(prompt) + 2 : len(tokens)] = response
    offsets = rng.integers(_POSITIONS - _LONGEST + 1, size=(_BATCH, 1))
    return [ids, labels, offsets + np.arange(_LONGEST)]
