"""The jitted training loop. It is the only module that callers need JAX for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rasp_anchor.model.architecture import Architecture, Array
from rasp_anchor.tasks.examples import PAD
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.bundles import REST, Bundles
from rasp_anchor.training.feed import CHUNK, PackedBatch
from rasp_anchor.training.networks import SCOPE, Blueprint, transformed

State = tuple[dict[str, Any], list[Any]]  # the weights, and the optimiser's arrays

# Settings that reach the loop as arguments or not at all, so that changing them needs no new JIT.
_UNTRACED = (
    *("embedding_scale", "orthogonal_embeddings", "weight_scale", "gamma", "coupled_positions"),
    *("steps", "batch", "samples", "rate", "warmup", "cooldown", "final_rate", "decay", "beta2", "clip"),
)
_MUON_RMS = 0.2  # about that of AdamW's updates, so that one rate suits both
_STACK = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)


class Engine:
    def __init__(self, blueprint: Blueprint) -> None:
        self._network, self._recipe = transformed(blueprint), blueprint.recipe
        token, tables = np.zeros((1, 1), np.int32), len(blueprint.architecture.position_ids)
        one = PackedBatch(token, np.zeros((1, tables, 1), np.int32), None, token)
        outline = jax.eval_shape(lambda: self._network.init(None, one))[SCOPE]
        self.shapes = {name: array.shape for name, array in sorted(outline.items())}
        self._bundles = Bundles(self.shapes, stack_matrices=self._recipe.optimizer == "muon")
        gains = {name: np.full(shape, name.endswith(".w"), np.float32) for name, shape in self.shapes.items()}
        self._is_gain = self._bundles.gather(gains)[REST]
        start = self._optimiser(rate=1.0, decay=0.0, beta2=0.5, clip=1.0).init
        self._structure: Any = jax.tree.structure(
            jax.eval_shape(lambda w: start(self._bundles.gather(w)), outline)
        )
        self._start = jax.jit(lambda bundles: jax.tree.leaves(start(bundles)))
        # LLVM's higher levels take longer over these small kernels and gain nothing.
        options = {"xla_backend_optimization_level": 1} if jax.default_backend() == "cpu" else {}
        self._advance, self._predict = jax.jit(self._steps, compiler_options=options), jax.jit(self._logits)

    def start(self, weights: Mapping[str, Array]) -> State:
        return dict(weights), jax.device_get(self._start(self._bundles.gather(weights)))

    def advance(
        self, state: State, chunk: PackedBatch, rates: Array, recipe: Recipe, first: int, stop: int
    ) -> tuple[State, Array]:
        """The state after a chunk's steps `first` to `stop`, and each of those steps' loss and accuracy."""
        settings = {name: np.float32(getattr(recipe, name)) for name in ("decay", "beta2", "clip")}
        after = self._advance((self._bundles.gather(state[0]), state[1]), chunk, rates, settings, first, stop)
        (bundles, moments), history = jax.device_get(after)
        weights = {name: array.copy() for name, array in self._bundles.scatter(bundles).items()}
        return (weights, moments), history[first:stop]

    def predict(self, weights: Mapping[str, Array], inputs: PackedBatch) -> Array:
        return np.asarray(self._predict(dict(weights), inputs))

    def _logits(self, weights: dict[str, Any], inputs: PackedBatch) -> Any:
        return self._network.apply({SCOPE: weights}, None, inputs)

    def _loss(self, weights: dict[str, Any], inputs: PackedBatch) -> tuple[Any, Any]:
        logits, scored = self._logits(weights, inputs), inputs.targets != PAD
        is_target = inputs.targets[..., None] == jnp.arange(logits.shape[-1])
        top = jax.lax.stop_gradient(logits).max(axis=-1)
        chosen = jnp.where(is_target, logits, 0).sum(axis=-1)
        losses = jnp.log(jnp.exp(logits - top[..., None]).sum(axis=-1)) + top - chosen
        wrong = scored & (chosen < top)
        taught = scored & (wrong.cumsum(axis=-1) == wrong) if self._recipe.curriculum else scored
        accuracy = 1 - wrong.sum() / jnp.maximum(scored.sum(), 1)
        return (losses * taught).sum() / jnp.maximum(taught.sum(), 1), accuracy

    def _steps(
        self, state: State, chunk: PackedBatch, rates: Any, settings: dict[str, Any], first: Any, stop: Any
    ) -> tuple[State, Any]:
        def step(number: Any, carried: tuple[State, Any]) -> tuple[State, Any]:
            (bundles, moments), history = carried
            weights = self._bundles.scatter(bundles)
            inputs = jax.tree.map(lambda array: array[number], chunk)
            measures, gradients = jax.value_and_grad(self._loss, has_aux=True)(weights, inputs)
            optimiser = self._optimiser(rates[number], **settings)
            updates, moments = optimiser.update(
                self._bundles.gather(gradients), self._structure.unflatten(moments), bundles
            )
            if not self._recipe.decay_norms:  # optax can spare only whole arrays, so undo the decay here
                updates[REST] += rates[number] * settings["decay"] * self._is_gain * bundles[REST]
            state = optax.apply_updates(bundles, updates), jax.tree.leaves(moments)
            return state, history.at[number].set(jnp.stack(measures))

        # The bounds are arguments, so stopping for a checkpoint needs no new JIT and changes no result.
        result: tuple[State, Any] = jax.lax.fori_loop(first, stop, step, (state, jnp.zeros((CHUNK, 2))))
        return result

    def _optimiser(self, rate: Any, decay: Any, beta2: Any, clip: Any) -> Any:
        if self._recipe.optimizer == "adamw":
            rule = optax.adamw(rate, b2=beta2, weight_decay=decay)
        else:
            rule = optax.contrib.muon(
                rate,
                weight_decay=decay,
                adam_b2=beta2,
                adam_weight_decay=decay,
                consistent_rms=_MUON_RMS,
                muon_weight_dimension_numbers=lambda bundles: {
                    name: None if name == REST else _STACK for name in bundles
                },
            )
        return optax.chain(optax.clip_by_global_norm(clip), rule)


_engine = lru_cache(maxsize=16)(Engine)


def engine_for(recipe: Recipe, architecture: Architecture, tokens: int, outputs: int) -> Engine:
    traced = replace(recipe, **{name: getattr(Recipe(), name) for name in _UNTRACED})
    return _engine(Blueprint(traced, architecture, tokens, outputs))
