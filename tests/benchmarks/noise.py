"""How much Gaussian noise a model's weights tolerate, in a forward pass of its own.

There are two kinds of noise. `heads` is added to what each attention layer reads, and is then gone. `stream`
is added to the residual stream after the embeddings and after every sublayer, and stays there.
"""

import math

import numpy as np

KINDS = ("heads", "stream")
MOST_INPUTS = 1000
_FEWEST_INPUTS = 40
_WORK = 1e10  # multiplications in one pass, which decides how many inputs it takes
LEAST = 1e-7
STILL_RIGHT = 0.9  # of whole inputs
_HALVINGS = 8  # of the range of log10(noise), which leaves a step of 6.5%


def logits(weights, ids, causal, noise=0.0, kind="stream", at_the_limit=False):
    """The forward pass of docs/compiler.md. `ids` is [inputs, positions], and starts with BOS.

    `at_the_limit` adds ±noise to every entry, in place of a Gaussian.
    """
    rng = np.random.default_rng(0)

    def noisy(stream, wanted_kind):
        if kind != wanted_kind or not noise:
            return stream
        draws = rng.standard_normal(stream.shape, np.float32)
        return stream + np.float32(noise) * (np.sign(draws) if at_the_limit else draws)

    def linear(stream, prefix, suffix, head=...):
        matrix = weights[f"{prefix}W_{suffix}"][head]
        bias = weights.get(f"{prefix}b_{suffix}")
        product = (stream.reshape(-1, len(matrix)) @ matrix).reshape(*stream.shape[:-1], -1)
        return product if bias is None else product + bias[head]

    length = ids.shape[1]
    visible = np.tri(length, dtype=bool) | (not causal)
    stream = noisy(weights["W_E"][ids] + weights["W_pos"][:length], "stream")
    blocks = sorted({int(name.split(".")[1]) for name in weights if name.startswith("blocks.")})
    for block in blocks:
        attention, mlp = f"blocks.{block}.attn.", f"blocks.{block}.mlp."
        if attention + "W_O" in weights:
            read = noisy(stream, "heads")
            written = weights.get(attention + "b_O", 0)
            for head, out in enumerate(weights[attention + "W_O"]):
                if not out.any():  # tracr pads every layer to the same number of heads
                    continue
                queries, keys, values = (linear(read, attention, letter, head) for letter in "QKV")
                scores = queries @ keys.swapaxes(1, 2) / np.float32(math.sqrt(queries.shape[-1]))
                scores = np.where(visible, scores, -np.inf)
                pattern = np.exp(scores - scores.max(axis=-1, keepdims=True))
                written = written + pattern / pattern.sum(axis=-1, keepdims=True) @ values @ out
            if np.any(written):
                stream = noisy(stream + written, "stream")
        if mlp + "W_in" in weights and weights[mlp + "W_out"].any():
            hidden = np.maximum(linear(stream, mlp, "in"), 0)
            stream = noisy(stream + linear(hidden, mlp, "out"), "stream")
    return linear(stream, "", "U")


def tolerance(model, inputs, expected, kind):
    """The largest standard deviation at which 90% of inputs keep every output. 0 if they never do.

    Positions where the program gives None do not count, since tracr cannot express it.
    """
    count = int(np.clip(_WORK / (model.parameters * model.max_len), _FEWEST_INPUTS, MOST_INPUTS))
    inputs, expected = inputs[:count], expected[:count]
    ids = np.pad(model.vocabulary.indices(inputs) + 1, ((0, 0), (1, 0)))
    weights = model.network.weights
    wanted = np.array(expected, object)
    is_open = np.equal(wanted, None)

    def holds(noise):
        answers = model.readout.decode(logits(weights, ids, model.causal, noise, kind)[:, 1:])
        return ((answers == wanted) | is_open).all(axis=1).mean() >= STILL_RIGHT

    low, high = math.log10(LEAST), 0.0
    if not holds(LEAST):
        return 0.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(10**middle) else (low, middle)
    return 10**low
