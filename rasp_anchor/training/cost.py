"""What training will cost, counted from the recipe, and how fast a machine is. Both are rough."""

import time
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rasp_anchor.training.feed import GROWTH_STAGES
from rasp_anchor.training.trainer import Training

_SAMPLE = 32  # examples, to see how long they are
_PASSES = 3  # the backward pass takes twice the operations of the forward one
_COPIES_OF_WEIGHTS = 4  # the weights, their gradient and Adam's two moments
_STREAMS_A_LAYER = 10  # arrays as wide as the residual stream that a block keeps for the backward pass
_SIDES = {"cpu": 512}  # of the matrices that are timed
_ACCELERATOR_SIDE = 4096
_TIMED_SECONDS = 0.3
_EFFICIENCY = 0.5  # a training step's speed, as a share of that of one large product


@dataclass(frozen=True)
class Cost:
    operations: float  # floating-point operations, over the whole run
    floats: int  # held at once


@dataclass(frozen=True)
class Device:
    name: str
    is_accelerator: bool
    operations_a_second: float  # in training


def cost_of(training: Training) -> Cost:
    """A baseline is counted as a transformer of its width and depth."""
    recipe = training.recipe
    sample = training.data.draw(np.random.default_rng(0), _SAMPLE, 1.0)
    length = sample.tokens.shape[1] + recipe.bos
    heads_width = recipe.heads * recipe.d_head
    mlp_matrices = 3 if recipe.activation == "geglu" else 2
    block_weights = recipe.width * (4 * heads_width + mlp_matrices * recipe.mlp_width)
    tokens = recipe.batch * length
    # The last block computes only the scored positions, which may be just one an input.
    scored = recipe.batch * int(sample.scored.sum(axis=1).max())
    keys_and_values = 2 * recipe.width * heads_width

    products = tokens * (recipe.layers - 1) * (block_weights + 2 * length * heads_width)
    products += tokens * keys_and_values + scored * (block_weights - keys_and_values)
    products += scored * (2 * length * heads_width + recipe.width * len(training.data.outputs))
    mean_size = recipe.growth * fmean(GROWTH_STAGES) + 1 - recipe.growth
    operations = 2 * _PASSES * products * recipe.steps * mean_size

    activations = _STREAMS_A_LAYER * recipe.width + mlp_matrices * recipe.mlp_width + recipe.heads * length
    floats = recipe.layers * (_COPIES_OF_WEIGHTS * block_weights + tokens * activations)
    return Cost(operations, floats)


def has_accelerator() -> bool:
    import jax

    return jax.default_backend() != "cpu"


def timed_device() -> Device:
    """The device that JAX trains on in this process, timed on a matrix product."""
    import jax
    import jax.numpy as jnp

    side = _SIDES.get(jax.default_backend(), _ACCELERATOR_SIDE)
    matrix = jnp.ones((side, side))
    (matrix @ matrix).block_until_ready()  # which compiles it
    began = time.perf_counter()
    count = 0
    while time.perf_counter() - began < _TIMED_SECONDS:
        (matrix @ matrix).block_until_ready()
        count += 1
    rate = count * 2 * side**3 / (time.perf_counter() - began)
    return Device(jax.devices()[0].device_kind, has_accelerator(), _EFFICIENCY * rate)
