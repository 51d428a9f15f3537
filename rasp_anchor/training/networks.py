"""The Haiku networks: the transformer, with the weights' names and shapes of `Model`, and the baselines."""

import math
from dataclasses import dataclass

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from rasp_anchor.model.architecture import Architecture
from rasp_anchor.tasks.examples import PAD
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.feed import PackedBatch
from rasp_anchor.training.gradients import softmax, standardise

SCOPE = "network"


@dataclass(frozen=True)
class Blueprint:
    """All that decides the traced computation. Runs with equal blueprints share a JIT."""

    recipe: Recipe
    architecture: Architecture
    tokens: int
    outputs: int


class Network(hk.Module):
    """Gives logits [examples, scored, outputs]. Initial values come from `initial.py`, by name."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(name=SCOPE)
        self.blueprint, self.recipe, self.architecture = blueprint, blueprint.recipe, blueprint.architecture

    def __call__(self, inputs: PackedBatch) -> jax.Array:
        ids = self.blueprint.tokens + self.architecture.bos
        h = self.body(self.weight("W_E", ids, self.recipe.width)[jnp.maximum(inputs.ids, 0)], inputs)
        if self.recipe.norm_first:
            h = self.normalise("ln_final", h)
        return self.linear("", "U", h, self.blueprint.outputs, bias=True)

    def body(self, h: jax.Array, inputs: PackedBatch) -> jax.Array:
        raise NotImplementedError

    def weight(self, name: str, *shape: int) -> jax.Array:
        return hk.get_parameter(name, shape, jnp.float32, jnp.zeros)

    def linear(self, prefix: str, name: str, x: jax.Array, width: int, *, bias: bool) -> jax.Array:
        y = _times(x, self.weight(f"{prefix}W_{name}", x.shape[-1], width))
        return y + self.weight(f"{prefix}b_{name}", width) if bias else y

    def normalise(self, name: str, h: jax.Array) -> jax.Array:
        if self.recipe.norm == "none":
            return h
        h = standardise(h, self.recipe.norm == "layer", self.architecture.norm_epsilon)
        h *= self.weight(name + ".w", h.shape[-1])
        return h + self.weight(name + ".b", h.shape[-1]) if self.recipe.norm == "layer" else h

    def before(self, name: str, h: jax.Array) -> jax.Array:
        return self.normalise(name, h) if self.recipe.norm_first else h

    def after(self, name: str, h: jax.Array) -> jax.Array:
        return h if self.recipe.norm_first else self.normalise(name, h)

    def add_mlp(self, block: str, h: jax.Array) -> jax.Array:
        def layer(name: str, x: jax.Array, width: int) -> jax.Array:
            return self.linear(block + "mlp.", name, x, width, bias=self.recipe.biases)

        x = self.before(block + "ln2", h)
        hidden = layer("in", x, self.recipe.mlp_width)
        if self.recipe.activation == "geglu":
            hidden *= jax.nn.gelu(layer("gate", x, self.recipe.mlp_width))
        else:
            hidden = jax.nn.relu(hidden) if self.recipe.activation == "relu" else jax.nn.gelu(hidden)
        return self.after(block + "ln2", h + layer("out", hidden, self.recipe.width))


class Transformer(Network):
    def body(self, h: jax.Array, inputs: PackedBatch) -> jax.Array:
        if self.recipe.learned_positions:
            h = self.add_positions(h, inputs)
        for layer in range(self.recipe.layers):
            h = self.block(f"blocks.{layer}.", h, inputs, last=layer == self.recipe.layers - 1)
        return h

    def block(self, prefix: str, h: jax.Array, inputs: PackedBatch, last: bool) -> jax.Array:
        written = self.attend(prefix + "attn.", self.before(prefix + "ln1", h), inputs, last)
        h = self.after(prefix + "ln1", (_scored(h, inputs) if last else h) + written)
        return self.add_mlp(prefix, h) if self.recipe.mlp_width else h

    def add_positions(self, h: jax.Array, inputs: PackedBatch) -> jax.Array:
        bos, width = self.architecture.bos, self.recipe.width
        if not self.architecture.position_ids:
            return h + self.weight("W_pos", bos + self.architecture.max_len, width)[: h.shape[1]]
        for table, size in enumerate(self.architecture.position_ids):
            h += self.weight(("W_pos", "W_pos2")[table], bos + size, width)[inputs.positions[:, table]]
        return h

    def attend(self, prefix: str, x: jax.Array, inputs: PackedBatch, last: bool) -> jax.Array:
        """What attention writes; in the `last` layer, only at the positions that are scored."""
        heads, width, d_head = self.recipe.heads, self.recipe.width, self.recipe.d_head
        into = {letter: self.weight(f"{prefix}W_{letter}", heads, width, d_head) for letter in "QKV"}
        out = self.weight(prefix + "W_O", heads, d_head, width).reshape(-1, width)
        everywhere = jnp.arange(x.shape[1])[None]
        readers, places = (_scored(x, inputs), _scored_places(inputs)) if last else (x, everywhere)
        # Padding comes last, so the causal mask hides it too.
        visible = places[..., None] >= everywhere if self.architecture.causal else inputs.ids[:, None] != PAD

        def project(letter: str, source: jax.Array) -> jax.Array:
            y = _times(source, into[letter].swapaxes(0, 1).reshape(width, -1))
            y = y.reshape(*source.shape[:2], heads, d_head)
            return y + self.weight(f"{prefix}b_{letter}", heads, d_head) if self.recipe.biases else y

        if heads == 1 and d_head >= width and not (self.recipe.biases or self.recipe.rotary):
            # Multiplying the weights together first leaves no keys or values to compute.
            q, out = _times(readers, into["Q"][0] @ into["K"][0].T)[:, :, None], into["V"][0] @ out
            k = v = x[:, :, None]
        else:
            q, k = self.rotate(project("Q", readers), places), self.rotate(project("K", x), everywhere)
            v = project("V", x)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(d_head)
        pattern = softmax(scores + jnp.where(visible[:, None], 0, -1e30))
        written = _times(jnp.einsum("bhqk,bkhd->bqhd", pattern, v).reshape(*readers.shape[:2], -1), out)
        return written + self.weight(prefix + "b_O", width) if self.recipe.biases else written

    def rotate(self, x: jax.Array, places: jax.Array) -> jax.Array:
        if self.architecture.rotary_base is None:
            return x
        half = x.shape[-1] // 2
        rates = self.architecture.rotary_base ** (-np.arange(half) / half)
        angles = np.arange(self.architecture.max_len + 1)[:, None, None] * rates
        cos, sin = (jnp.asarray(wave(angles), jnp.float32)[places] for wave in (np.cos, np.sin))
        first, second = x[..., :half], x[..., half:]
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Bare(Transformer):
    """Attention layers alone: no residual stream, normalisation or MLP between them."""

    def block(self, prefix: str, h: jax.Array, inputs: PackedBatch, last: bool) -> jax.Array:
        return self.attend(prefix + "attn.", h, inputs, last)


class Perceptron(Network):
    """A residual MLP on the embeddings of all positions, side by side."""

    def body(self, h: jax.Array, inputs: PackedBatch) -> jax.Array:
        missing = self.architecture.bos + self.architecture.max_len - h.shape[1]
        h = jnp.pad(jnp.where(inputs.ids[..., None] == PAD, 0, h), ((0, 0), (0, missing), (0, 0)))
        h = self.linear("join.", "in", h.reshape(len(h), 1, -1), self.recipe.width, bias=True)
        for layer in range(self.recipe.layers):
            h = self.add_mlp(f"blocks.{layer}.", h)
        return h


class Recurrent(Network):
    """Stacked LSTMs."""

    def body(self, h: jax.Array, inputs: PackedBatch) -> jax.Array:
        for layer in range(self.recipe.layers):
            h = self.unroll(f"blocks.{layer}.lstm.", h)
        return _scored(h, inputs)

    def unroll(self, prefix: str, x: jax.Array) -> jax.Array:
        width = self.recipe.width
        recurrence = self.weight(prefix + "W_state", width, 4 * width)

        def step(
            state: tuple[jax.Array, jax.Array], fed: jax.Array
        ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
            admit, forget, emit, new = jnp.split(fed + state[0] @ recurrence, 4, axis=-1)
            cell = jax.nn.sigmoid(forget + 1) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
            output = jax.nn.sigmoid(emit) * jnp.tanh(cell)
            return (output, cell), output

        empty = jnp.zeros((len(x), width))
        fed = self.linear(prefix, "in", x.swapaxes(0, 1), 4 * width, bias=True)
        return jax.lax.scan(step, (empty, empty), fed)[1].swapaxes(0, 1)


def transformed(blueprint: Blueprint) -> hk.Transformed:
    kind = {"transformer": Transformer, "bare": Bare, "mlp": Perceptron, "lstm": Recurrent}[
        blueprint.recipe.network
    ]
    return hk.transform(lambda inputs: kind(blueprint)(inputs))


def _times(x: jax.Array, matrix: jax.Array) -> jax.Array:
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _scored_places(inputs: PackedBatch) -> jax.Array:
    length, count = inputs.ids.shape[1], inputs.targets.shape[1]
    return jnp.arange(length - count, length)[None] if inputs.rows is None else jnp.asarray(inputs.rows)


def _scored(h: jax.Array, inputs: PackedBatch) -> jax.Array:
    if inputs.rows is None:
        return h[:, -inputs.targets.shape[1] :]
    return h[jnp.arange(len(h))[:, None], inputs.rows]
