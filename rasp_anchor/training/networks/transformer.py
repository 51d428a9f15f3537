"""The transformer, with the same sites as the NumPy forward pass."""

import haiku as hk
import jax
import jax.numpy as jnp

from rasp_anchor.model import sites
from rasp_anchor.tasks.examples import PAD
from rasp_anchor.training.networks.config import NetworkConfig
from rasp_anchor.training.networks.layers import (
    MLP,
    Attention,
    JaxHooks,
    Norm,
    Wanted,
    at_wanted,
    linear,
    table,
    visit,
)


class Block(hk.Module):
    """Attention and an MLP, each added to the residual stream, with a norm before it or after the sum."""

    def __init__(self, config: NetworkConfig, layer: int) -> None:
        super().__init__(name=block_name(layer))
        self.config = config
        self.layer = layer

    def __call__(
        self,
        stream: jax.Array,
        is_token: jax.Array,
        wanted: Wanted,
        hooks: JaxHooks,
        W_pos_qk: jax.Array | None = None,
    ) -> jax.Array:
        architecture = self.config.architecture
        block = self.config.blocks[self.layer]
        block_input = stream
        if block.heads:
            norm = Norm(architecture, name="ln1")
            attention = Attention(self.config, self.layer)
            if architecture.norm_first:
                written = attention(norm(stream), is_token, wanted, hooks, W_pos_qk)
                stream = at_wanted(stream, wanted) + written
            else:
                written = attention(stream, is_token, wanted, hooks, W_pos_qk)
                stream = norm(at_wanted(stream, wanted) + written)
        else:
            stream = at_wanted(stream, wanted)
        stream = visit(hooks, sites.resid_mid(self.layer), stream)

        if block.mlp_width:
            norm = Norm(architecture, name="ln2")
            mlp = MLP(self.config, self.layer)
            if architecture.norm_first:
                read = at_wanted(block_input, wanted) if architecture.parallel else stream
                stream = stream + mlp(norm(read), hooks)
            else:
                stream = norm(stream + mlp(stream, hooks))
        return visit(hooks, sites.resid_post(self.layer), stream)


class Transformer(hk.Module):
    def __init__(self, config: NetworkConfig, name: str = "transformer") -> None:
        super().__init__(name=name)
        self.config = config

    def __call__(
        self,
        ids: jax.Array,
        positions: jax.Array | None = None,
        wanted: Wanted = None,
        hooks: JaxHooks | None = None,
    ) -> jax.Array:
        """The logits, as [batch, wanted positions, outputs].

        Args:
            ids: [batch, length], as `Model.encode` gives them. A shorter input ends in PAD.
            positions: [batch, tables, length], rows of the position tables, if the task assigns them.
            wanted: the positions whose logits are needed. The last block computes no others.
            hooks: by site, a function that may read or replace the activations there.
        """
        hooks = hooks or {}
        stream = add_positions(self.config, embed_tokens(self.config, ids), positions)
        stream = visit(hooks, sites.resid_pre(0), stream)
        rows = self.config.architecture.bos + self.config.architecture.max_len
        W_pos_qk = table("W_pos_qk", rows, self.config.width) if self.config.shortformer else None
        last = len(self.config.blocks) - 1
        for layer in range(last + 1):
            computed = wanted if layer == last else None
            stream = Block(self.config, layer)(stream, ids != PAD, computed, hooks, W_pos_qk)
        return unembed(self.config, stream if self.config.blocks else at_wanted(stream, wanted))


def block_name(layer: int) -> str:
    return f"block_{layer}"


def embed_tokens(config: NetworkConfig, ids: jax.Array) -> jax.Array:
    W_E = table("W_E", config.architecture.bos + config.tokens, config.width)
    return W_E[jnp.maximum(ids, 0)]  # any row will do for padding


def add_positions(config: NetworkConfig, stream: jax.Array, positions: jax.Array | None) -> jax.Array:
    architecture = config.architecture
    if not config.learned_positions:
        return stream
    if not architecture.position_ids:
        W_pos = table("W_pos", architecture.bos + architecture.max_len, config.width)
        return stream + W_pos[: stream.shape[1]]
    assert positions is not None
    for number, (name, size) in enumerate(zip(("W_pos", "W_pos2"), architecture.position_ids, strict=False)):
        stream += table(name, architecture.bos + size, config.width)[positions[:, number]]
    return stream


def unembed(config: NetworkConfig, stream: jax.Array) -> jax.Array:
    if config.final_norm:
        stream = Norm(config.architecture, name="ln_final")(stream)
    return linear("U", stream, config.outputs)
