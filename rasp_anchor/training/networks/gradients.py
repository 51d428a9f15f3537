"""Softmax and normalisation with their gradients in closed form, which need fewer sums than JAX's own."""

from functools import partial

import jax
import jax.numpy as jnp


@jax.custom_vjp
def softmax(scores: jax.Array) -> jax.Array:
    return jax.nn.softmax(scores)


def _softmax_forward(scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    pattern = jax.nn.softmax(scores)
    return pattern, pattern  # the result, and what the backward pass needs


def _softmax_backward(pattern: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
    weighted_mean = (pattern * gradient).sum(axis=-1, keepdims=True)
    return (pattern * (gradient - weighted_mean),)


softmax.defvjp(_softmax_forward, _softmax_backward)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def standardise(x: jax.Array, centre: bool, epsilon: float) -> jax.Array:
    """LayerNorm without its gain and bias or, if not `centre`, RMSNorm."""
    return _standardise_forward(x, centre, epsilon)[0]


def _standardise_forward(
    x: jax.Array, centre: bool, epsilon: float
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    x = x - _mean(x) if centre else x
    scale = jax.lax.rsqrt(_mean(x * x) + epsilon)
    y = x * scale
    return y, (y, scale)


def _standardise_backward(
    centre: bool, _: float, saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array]:
    y, scale = saved
    centred = gradient - _mean(gradient) if centre else gradient
    return (scale * (centred - y * _mean(gradient * y)),)


standardise.defvjp(_standardise_forward, _standardise_backward)


def _mean(x: jax.Array) -> jax.Array:
    return jnp.mean(x, axis=-1, keepdims=True)
