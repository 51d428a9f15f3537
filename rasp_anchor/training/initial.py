"""A run's first weights and its learning rates, in NumPy: JAX would spend seconds compiling the draws."""

import math
import zlib
from collections.abc import Mapping

import numpy as np

from rasp_anchor.language.values import Floats
from rasp_anchor.model.architecture import Array
from rasp_anchor.tasks.recipe import Recipe

_TABLES = ("W_E", "W_pos", "W_pos2")


def initial_weights(shapes: Mapping[str, tuple[int, ...]], recipe: Recipe, seed: int) -> dict[str, Array]:
    weights = {}
    for name, shape in shapes.items():
        # Each weight has a random stream of its own, so that adding a layer changes none of the others.
        rng = np.random.default_rng([seed, 0, zlib.crc32(name.encode())])
        weights[name] = _draw(name, shape, recipe, rng)
    if recipe.orthogonal_embeddings:
        tables = [name for name in _TABLES if name in weights]
        rows = _orthogonal(np.concatenate([weights[name] for name in tables])) * _table_scale(recipe)
        for name in tables:
            weights[name], rows = np.split(rows, [len(weights[name])])
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _draw(name: str, shape: tuple[int, ...], recipe: Recipe, rng: np.random.Generator) -> Floats:
    kind = name.rpartition(".")[2]
    if kind == "w":  # a norm's gain
        return np.ones(shape)
    if not kind.startswith("W_"):  # a bias
        return np.zeros(shape)
    if name in _TABLES:
        return rng.normal(size=shape) * _table_scale(recipe)

    # W_O reads all the heads together.
    fan_in = math.prod(shape[:2]) if kind == "W_O" else shape[-2]
    scale = recipe.weight_scale if recipe.gamma is None else fan_in**-recipe.gamma
    if scale is None:
        return rng.uniform(-1, 1, shape) / math.sqrt(fan_in)
    return rng.normal(size=shape) * scale


def _table_scale(recipe: Recipe) -> float:
    return recipe.embedding_scale if recipe.gamma is None else recipe.width**-recipe.gamma


def _orthogonal(rows: Floats) -> Floats:
    """Rows with entries of unit size, mutually orthogonal if the width allows, and else evenly spread."""
    left, _, right = np.linalg.svd(rows, full_matrices=False)
    nearest = left @ right
    scaled: Floats = nearest / np.sqrt((nearest**2).mean(axis=1, keepdims=True))
    return scaled


def learning_rates(recipe: Recipe, steps: Floats) -> Array:
    """A linear climb over `warmup` steps, and a fall over the last share `cooldown` of them."""
    climbed = np.minimum((steps + 1) / max(recipe.warmup, 1), 1)
    cooldown_steps = max(recipe.cooldown * recipe.steps, 1)
    still_to_fall = np.clip((recipe.steps - steps) / cooldown_steps, 0, 1)
    if recipe.cosine:
        still_to_fall = (1 - np.cos(np.pi * still_to_fall)) / 2
    after_warmup = recipe.final_rate + still_to_fall * (recipe.rate - recipe.final_rate)
    rates = climbed * after_warmup + (1 - climbed) * recipe.first_rate
    return np.asarray(rates, np.float32)
