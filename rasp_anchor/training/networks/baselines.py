"""The networks that a transformer is compared with. Each is called as `Transformer` is, without hooks."""

from dataclasses import replace

import haiku as hk
import jax
import jax.numpy as jnp

from rasp_anchor.tasks.examples import PAD
from rasp_anchor.training.networks.config import NetworkConfig
from rasp_anchor.training.networks.layers import Attention, Wanted, at_wanted, linear, matrix
from rasp_anchor.training.networks.transformer import Block, add_positions, block_name, embed_tokens, unembed

_LstmState = tuple[jax.Array, jax.Array]  # the output and the cell


class BareAttention(hk.Module):
    """Attention layers alone: no residual stream, normalisation or MLP between them."""

    def __init__(self, config: NetworkConfig, name: str = "bare") -> None:
        super().__init__(name=name)
        self.config = config

    def __call__(self, ids: jax.Array, positions: jax.Array | None, wanted: Wanted) -> jax.Array:
        x = add_positions(self.config, embed_tokens(self.config, ids), positions)
        last = len(self.config.blocks) - 1
        for layer in range(last + 1):
            with hk.name_scope(block_name(layer)):
                x = Attention(self.config, layer)(x, ids != PAD, wanted if layer == last else None, hooks={})
        return unembed(self.config, x)


class Perceptron(hk.Module):
    """A residual MLP on the embeddings of all positions, side by side. It gives one answer an input."""

    def __init__(self, config: NetworkConfig, name: str = "perceptron") -> None:
        super().__init__(name=name)
        self.config = replace(config, blocks=tuple(replace(block, heads=0) for block in config.blocks))

    def __call__(self, ids: jax.Array, positions: jax.Array | None, wanted: Wanted) -> jax.Array:
        architecture = self.config.architecture
        embedded = jnp.where(ids[..., None] == PAD, 0, embed_tokens(self.config, ids))
        missing = architecture.bos + architecture.max_len - ids.shape[1]
        side_by_side = jnp.pad(embedded, ((0, 0), (0, missing), (0, 0))).reshape(len(ids), 1, -1)
        with hk.name_scope("join"):
            stream = linear("in", side_by_side, self.config.width)
        for layer in range(len(self.config.blocks)):
            stream = Block(self.config, layer)(stream, ids != PAD, wanted=None, hooks={})
        return unembed(self.config, stream)


class LSTM(hk.Module):
    """Unlike `hk.LSTM`, it projects the inputs of all positions in one product, before the loop."""

    def __init__(self, width: int, name: str = "lstm") -> None:
        super().__init__(name=name)
        self.width = width

    def __call__(self, x: jax.Array) -> jax.Array:
        W_state = matrix("W_state", (self.width, 4 * self.width), fan_in=self.width)

        def step(state: _LstmState, projected: jax.Array) -> tuple[_LstmState, jax.Array]:
            output, cell = state
            admit, forget, emit, new = jnp.split(projected + output @ W_state, 4, axis=-1)
            # The forget gate starts out open, by a bias of 1.
            cell = jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(admit) * jnp.tanh(new)
            output = jax.nn.sigmoid(emit) * jnp.tanh(cell)
            return (output, cell), output

        empty = jnp.zeros((len(x), self.width))
        by_position = linear("in", x.swapaxes(0, 1), 4 * self.width)
        _, outputs = jax.lax.scan(step, (empty, empty), by_position)
        return outputs.swapaxes(0, 1)


class StackedLSTM(hk.Module):
    def __init__(self, config: NetworkConfig, name: str = "stacked_lstm") -> None:
        super().__init__(name=name)
        self.config = config

    def __call__(self, ids: jax.Array, positions: jax.Array | None, wanted: Wanted) -> jax.Array:
        x = embed_tokens(self.config, ids)
        for layer in range(len(self.config.blocks)):
            with hk.name_scope(block_name(layer)):
                x = LSTM(self.config.width)(x)
        return unembed(self.config, at_wanted(x, wanted))
