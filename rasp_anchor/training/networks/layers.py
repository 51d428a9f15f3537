"""Attention, the MLP and normalisation, with the parameter names and shapes of a `Model`'s weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.sites import Site
from rasp_anchor.training.networks.config import BlockConfig, NetworkConfig
from rasp_anchor.training.networks.gradients import softmax, standardise

# As in the NumPy pass, a hook gets the array at its site, BOS included, and may return another in its place.
JaxHooks = Mapping[Site, Callable[[jax.Array], jax.Array | None]]
# The positions whose logits are needed: [batch, count] indices, or that many from the end, or None for all.
Wanted = jax.Array | int | None

_INITIALISERS: Any = hk.initializers  # which have no type information
_MASKED = -1e30  # finite, so that no gradient is NaN
_ACTIVATIONS: Mapping[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "silu": jax.nn.silu,
    "solu": lambda x: x * softmax(x),
    "solu_ln": lambda x: x * softmax(x),
}


def visit(hooks: JaxHooks, site: Site, array: jax.Array) -> jax.Array:
    """`array` after the hooks on `site`, which may be on the whole of it or on single heads."""
    for hooked, hook in hooks.items():
        if hooked.whole != site:
            continue
        part = ... if hooked.index is None else (slice(None), hooked.index)
        replaced = hook(array[part])
        if replaced is not None:
            array = array.at[part].set(replaced)
    return array


def at_wanted(stream: jax.Array, wanted: Wanted) -> jax.Array:
    """The wanted positions of a [batch, positions, ...] array."""
    if wanted is None:
        return stream
    if isinstance(wanted, int):
        return stream[:, -wanted:]
    return stream[jnp.arange(len(stream))[:, None], wanted]


def matrix(name: str, shape: tuple[int, ...], fan_in: int) -> jax.Array:
    bound = 1 / math.sqrt(fan_in)
    return hk.get_parameter(name, shape, init=_INITIALISERS.RandomUniform(-bound, bound))


def table(name: str, rows: int, width: int) -> jax.Array:
    return hk.get_parameter(name, (rows, width), init=_INITIALISERS.RandomNormal())


def bias(name: str, *shape: int) -> jax.Array:
    return hk.get_parameter(name, shape, init=jnp.zeros)


def linear(name: str, x: jax.Array, width: int, *, with_bias: bool = True) -> jax.Array:
    """`x @ W_name + b_name`, with parameters that belong to the calling module."""
    y = times(x, matrix(f"W_{name}", (x.shape[-1], width), fan_in=x.shape[-1]))
    return y + bias(f"b_{name}", width) if with_bias else y


def times(x: jax.Array, weight: jax.Array) -> jax.Array:
    """`x @ weight` as one matrix product, which is faster on a CPU than a stack of small ones."""
    rows = x.reshape(-1, x.shape[-1])
    return (rows @ weight).reshape(*x.shape[:-1], -1)


class Norm(hk.Module):
    """LayerNorm, RMSNorm or nothing, as the architecture says."""

    def __init__(self, architecture: Architecture, name: str) -> None:
        super().__init__(name=name)
        self.architecture = architecture

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.architecture.norm == "none":
            return x
        centres = self.architecture.norm == "layer"
        x = standardise(x, centres, self.architecture.norm_epsilon)
        x *= hk.get_parameter("w", x.shape[-1:], init=jnp.ones)
        return x + bias("b", x.shape[-1]) if centres else x


class MLP(hk.Module):
    def __init__(self, config: NetworkConfig, layer: int, name: str = "mlp") -> None:
        super().__init__(name=name)
        self.architecture = config.architecture
        self.activation = _ACTIVATIONS[config.architecture.activation]
        self.block = config.blocks[layer]
        self.layer = layer

    def __call__(self, x: jax.Array, hooks: JaxHooks) -> jax.Array:
        project = partial(linear, with_bias=self.block.biases)
        hidden = project("in", x, self.block.mlp_width)
        if self.block.gated:
            hidden *= self.activation(project("gate", x, self.block.mlp_width))
        else:
            hidden = self.activation(hidden)
        if self.architecture.activation == "solu_ln":
            hidden = standardise(hidden, True, self.architecture.norm_epsilon)
        hidden = visit(hooks, sites.neurons(self.layer), hidden)
        return visit(hooks, sites.mlp(self.layer), project("out", hidden, x.shape[-1]))


class Attention(hk.Module):
    """Multi-head attention. Queries, keys and values are [batch, positions, heads, d_head] inside."""

    def __init__(self, config: NetworkConfig, layer: int, name: str = "attn") -> None:
        super().__init__(name=name)
        self.config = config
        self.block: BlockConfig = config.blocks[layer]
        self.layer = layer

    def __call__(
        self,
        x: jax.Array,
        is_token: jax.Array,
        wanted: Wanted,
        hooks: JaxHooks,
        W_pos_qk: jax.Array | None = None,
    ) -> jax.Array:
        """What the heads write at the `wanted` positions. `is_token` is false at padding."""
        block = self.block
        width = x.shape[-1]
        W_Q = matrix("W_Q", (block.heads, width, block.key_width), fan_in=width)
        W_K = matrix("W_K", (block.heads, width, block.key_width), fan_in=width)
        W_V = matrix("W_V", (block.heads, width, block.value_width), fan_in=width)
        W_O = matrix("W_O", (block.heads, block.value_width, width), fan_in=block.heads * block.value_width)
        output_matrix = W_O.reshape(-1, width)

        placed = x if W_pos_qk is None else x + W_pos_qk[: x.shape[1]]
        readers = at_wanted(placed, wanted)
        key_places = jnp.arange(x.shape[1])[None]
        query_places = wanted if isinstance(wanted, jax.Array) else at_wanted(key_places, wanted)
        if self._can_fuse(width) and not hooks:
            # Multiplying the weights together first leaves no keys or values to compute.
            queries = times(readers, W_Q[0] @ W_K[0].T)[:, :, None]
            output_matrix = W_V[0] @ output_matrix
            keys = values = x[:, :, None]
        else:
            queries = self._rotate(
                self._normalise(self._project(readers, W_Q, "b_Q"), "q_norm"), query_places
            )
            keys = self._rotate(self._normalise(self._project(placed, W_K, "b_K"), "k_norm"), key_places)
            values = self._project(x, W_V, "b_V")
        queries = _visit_heads(hooks, sites.queries(self.layer), queries)
        keys = _visit_heads(hooks, sites.keys(self.layer), keys)
        values = _visit_heads(hooks, sites.values(self.layer), values)

        # Padding comes last, so the causal mask hides it too.
        causal = self.config.architecture.causal
        visible = query_places[..., None] >= key_places if causal else is_token[:, None]
        if window := self.config.architecture.window(self.layer):
            visible &= query_places[..., None] - key_places < window
        scores = jnp.einsum("bqhd,bkhd->bhqk", queries, keys) / math.sqrt(block.key_width)
        scores = visit(hooks, sites.scores(self.layer), scores + jnp.where(visible[:, None], 0, _MASKED))
        pattern = visit(hooks, sites.pattern(self.layer), softmax(scores))

        z = _visit_heads(hooks, sites.head(self.layer), jnp.einsum("bhqk,bkhd->bqhd", pattern, values))
        written = times(z.reshape(*readers.shape[:2], -1), output_matrix)
        return written + bias("b_O", width) if block.biases else written

    def _can_fuse(self, width: int) -> bool:
        is_one_wide_head = self.block.heads == 1 and self.block.key_width >= width
        return is_one_wide_head and not self.block.biases and self.config.architecture.rotary_base is None

    @hk.transparent
    def _project(self, x: jax.Array, weight: jax.Array, bias_name: str) -> jax.Array:
        heads, width, d_head = weight.shape
        side_by_side = weight.swapaxes(0, 1).reshape(width, -1)
        y = times(x, side_by_side).reshape(*x.shape[:2], heads, d_head)
        return y + bias(bias_name, heads, d_head) if self.block.biases else y

    @hk.transparent
    def _normalise(self, x: jax.Array, name: str) -> jax.Array:
        if name not in self.block.head_norms:
            return x
        return Norm(replace(self.config.architecture, norm="rms"), name=name)(x)

    def _rotate(self, x: jax.Array, places: jax.Array) -> jax.Array:
        """Rotary positions: dimension j turns with dimension j + d_head / 2."""
        architecture = self.config.architecture
        if architecture.rotary_base is None:
            return x
        half = x.shape[-1] // 2
        rates = architecture.rotary_base ** (-np.arange(half) / half) / self.config.rotary_stretch
        angles = np.arange(architecture.max_len + 1)[:, None, None] * rates
        cos = jnp.asarray(np.cos(angles), jnp.float32)[places]
        sin = jnp.asarray(np.sin(angles), jnp.float32)[places]
        first, second = x[..., :half], x[..., half:]
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _visit_heads(hooks: JaxHooks, site: Site, array: jax.Array) -> jax.Array:
    """Hooks see the heads before the positions."""
    if not hooks:
        return array
    return visit(hooks, site, array.swapaxes(1, 2)).swapaxes(1, 2)
