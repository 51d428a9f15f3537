"""The jitted training loop. Callers need JAX only once they import this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Architecture, Array
from rasp_anchor.model.readout import RULED_OUT
from rasp_anchor.tasks.examples import PAD
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.training.bundles import REST, Bundles
from rasp_anchor.training.feed import CHUNK, PackedBatch
from rasp_anchor.training.jit_cache import keep_compiled_steps
from rasp_anchor.training.networks.config import NetworkConfig, config_of_recipe
from rasp_anchor.training.networks.functional import HaikuNetwork
from rasp_anchor.training.networks.layers import Wanted, at_wanted
from rasp_anchor.training.ties import tied_weights

State = tuple[dict[str, Any], list[Any]]  # the weights, and the optimiser's arrays

_MUON_RMS = 0.2  # about that of AdamW's updates, so that one rate suits both
_STACK = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)

COMPILER_OPTIONS: Mapping[str, dict[str, Any]] = {
    # LLVM's higher levels take longer over these small kernels and gain nothing.
    "cpu": {"xla_backend_optimization_level": 1},
    # Otherwise sums are made in the order in which threads finish, and kernels are chosen by timing them,
    # so that one seed gives other weights each time.
    "gpu": {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0},
}


@dataclass(frozen=True)
class _Traced:
    """All of a run that decides the traced computation. Runs that agree in it share a JIT."""

    network: str
    config: NetworkConfig
    optimizer: str
    curriculum: bool
    decay_norms: bool
    tied_layers: bool
    shared_positions: bool
    readout: str


class _Hyperparameters(NamedTuple):
    """These reach the loop as arguments, so that changing them needs no new JIT."""

    decay: Any
    beta2: Any
    clip: Any


class TrainingLoop:
    def __init__(self, traced: _Traced) -> None:
        self._traced = traced
        self._network = HaikuNetwork(traced.network, traced.config)
        self.shapes = self._network.shapes
        self.ties = tied_weights(self.shapes, traced.tied_layers, traced.shared_positions)
        trained = {name: shape for name, shape in self.shapes.items() if name not in self.ties}
        self._bundles = Bundles(trained, stack_matrices=traced.optimizer == "muon")
        gains = {name: np.full(shape, name.endswith(".w"), np.float32) for name, shape in self.shapes.items()}
        self._is_gain = self._bundles.gather(gains)[REST]

        # The optimiser's state is kept as a plain list of arrays, which can be saved. Its first value and
        # its structure do not depend on the hyperparameters.
        first_state = self._optimiser(1.0, _Hyperparameters(decay=0.0, beta2=0.5, clip=1.0)).init
        self._structure: Any = jax.tree.structure(jax.eval_shape(first_state, self._bundles.gather(gains)))

        options = COMPILER_OPTIONS.get(jax.default_backend(), {})
        for_each_seed = jax.vmap(self._steps, in_axes=(0, 0, None, None, None, None))
        keep_compiled_steps()
        self._start = jax.jit(lambda bundles: jax.tree.leaves(first_state(bundles)))
        self._advance = jax.jit(self._steps, compiler_options=options)
        self._advance_together = jax.jit(for_each_seed, compiler_options=options)
        self._predict = jax.jit(self._logits, compiler_options=options)

    def start(self, weights: Mapping[str, Array]) -> State:
        moments = self._start(self._bundles.gather(weights))
        return self._with_ties(weights), jax.device_get(moments)

    def advance(
        self,
        states: Sequence[State],
        chunks: Sequence[PackedBatch],
        rates: Array,
        recipe: Recipe,
        first: int,
        stop: int,
    ) -> list[tuple[State, Array]]:
        """For each seed, the state after its chunk's steps `first` to `stop`, and their loss and accuracy.

        Several seeds are one vectorised program, so their chunks must have one shape.
        """
        settings = _Hyperparameters(
            np.float32(recipe.decay), np.float32(recipe.beta2), np.float32(recipe.clip)
        )
        shared = (rates, settings, first, stop)
        seeds = [
            ((self._bundles.gather(weights), moments), chunk)
            for (weights, moments), chunk in zip(states, chunks, strict=True)
        ]
        if len(seeds) == 1:
            results = [jax.device_get(self._advance(*seeds[0], *shared))]
        else:
            stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *seeds)
            after = jax.device_get(self._advance_together(*stacked, *shared))
            results = [jax.tree.map(itemgetter(place), after) for place in range(len(seeds))]

        advanced = []
        for (bundles, moments), history in results:
            weights = self._with_ties(self._bundles.scatter(bundles))
            copies = {name: array.copy() for name, array in weights.items()}
            advanced.append(((copies, moments), history[first:stop]))
        return advanced

    def predict(self, weights: Mapping[str, Array], batch: PackedBatch) -> Array:
        """The logits at the batch's `rows`."""
        return np.asarray(self._predict(dict(weights), batch))

    def _with_ties(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        return {**weights, **{name: weights[original] for name, original in self.ties.items()}}

    def _logits(self, weights: dict[str, Any], batch: PackedBatch) -> jax.Array:
        return self._network(weights, batch.ids, batch.positions, _wanted(batch))

    def _loss(self, weights: dict[str, Any], batch: PackedBatch) -> tuple[jax.Array, jax.Array]:
        """The loss, and the accuracy at the scored positions."""
        weights = self._with_ties(weights)
        if batch.members is not None:
            return self._loss_on_sets(self._logits(weights, batch), batch)
        if batch.interchanges is None:
            return self._cross_entropy(self._logits(weights, batch), batch.targets)
        sources, is_patched, patched_targets = batch.interchanges
        heads = [sites.head(layer) for layer in range(len(self._traced.config.blocks))]
        outputs: dict[sites.Site, jax.Array] = {}

        def patch(site: sites.Site, z: jax.Array) -> jax.Array:
            return jnp.where(is_patched[:, site.layer, :, :, None], outputs[site][sources], z)

        recording = {site: partial(outputs.__setitem__, site) for site in heads}
        logits = self._network(weights, batch.ids, batch.positions, None, recording)
        loss, accuracy = self._cross_entropy(at_wanted(logits, _wanted(batch)), batch.targets)
        patching = {site: partial(patch, site) for site in heads}
        patched_logits = self._network(weights, batch.ids, batch.positions, None, patching)
        interchange_loss, _ = self._cross_entropy(patched_logits, patched_targets)
        return loss + interchange_loss, accuracy

    def _cross_entropy(self, logits: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Its mean over the positions that have a target, and the accuracy there."""
        scored = targets != PAD
        is_target = targets[..., None] == jnp.arange(logits.shape[-1])
        # Written out, so that the largest logit serves the accuracy too.
        top = jax.lax.stop_gradient(logits).max(axis=-1)
        chosen = jnp.where(is_target, logits, 0).sum(axis=-1)
        losses = jnp.log(jnp.exp(logits - top[..., None]).sum(axis=-1)) + top - chosen
        return self._averaged(losses, chosen < top, scored)

    def _loss_on_sets(self, logits: jax.Array, batch: PackedBatch) -> tuple[jax.Array, jax.Array]:
        """Binary cross-entropy for a whole set. Where any member is right, that of their total chance."""
        scored = batch.targets != PAD
        if self._traced.readout == "set":
            losses = optax.sigmoid_binary_cross_entropy(logits, batch.members).sum(axis=-1)
            return self._averaged(losses, ((logits > 0) != batch.members).any(axis=-1), scored)
        of_members = jnp.where(batch.members, logits, RULED_OUT)
        losses = jax.nn.logsumexp(logits, axis=-1) - jax.nn.logsumexp(of_members, axis=-1)
        return self._averaged(losses, of_members.max(axis=-1) < logits.max(axis=-1), scored)

    def _averaged(
        self, losses: jax.Array, is_wrong: jax.Array, scored: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        wrong = scored & is_wrong
        taught = scored
        if self._traced.curriculum:
            no_earlier_mistake = wrong.cumsum(axis=-1) == wrong
            taught = scored & no_earlier_mistake
        accuracy = 1 - wrong.sum() / jnp.maximum(scored.sum(), 1)
        return (losses * taught).sum() / jnp.maximum(taught.sum(), 1), accuracy

    def _steps(
        self, state: State, chunk: PackedBatch, rates: Any, settings: _Hyperparameters, first: Any, stop: Any
    ) -> tuple[State, Any]:
        def step(number: Any, carried: tuple[State, Any]) -> tuple[State, Any]:
            (bundles, moments), history = carried
            weights = self._bundles.scatter(bundles)
            batch = jax.tree.map(lambda array: array[number], chunk)
            measures, gradients = jax.value_and_grad(self._loss, has_aux=True)(weights, batch)

            optimiser = self._optimiser(rates[number], settings)
            gradients = self._bundles.gather(gradients)
            updates, moments = optimiser.update(gradients, self._structure.unflatten(moments), bundles)
            if not self._traced.decay_norms:  # optax can spare only whole arrays, so undo the decay here
                updates[REST] += rates[number] * settings.decay * self._is_gain * bundles[REST]
            bundles = optax.apply_updates(bundles, updates)
            return (bundles, jax.tree.leaves(moments)), history.at[number].set(jnp.stack(measures))

        # The bounds are arguments, so stopping for a checkpoint needs no new JIT and changes no result.
        result: tuple[State, Any] = jax.lax.fori_loop(first, stop, step, (state, jnp.zeros((CHUNK, 2))))
        return result

    def _optimiser(self, rate: Any, settings: _Hyperparameters) -> Any:
        if self._traced.optimizer == "adamw":
            rule = optax.adamw(rate, b2=settings.beta2, weight_decay=settings.decay)
        else:
            rule = optax.contrib.muon(
                rate,
                weight_decay=settings.decay,
                adam_b2=settings.beta2,
                adam_weight_decay=settings.decay,
                consistent_rms=_MUON_RMS,
                muon_weight_dimension_numbers=_matrix_axes,
            )
        return optax.chain(optax.clip_by_global_norm(settings.clip), rule)


def _wanted(batch: PackedBatch) -> Wanted:
    wanted: Wanted = batch.targets.shape[1] if batch.rows is None else batch.rows
    return wanted


def _matrix_axes(bundles: Mapping[str, Any]) -> dict[str, Any]:
    """Muon takes the stacks of matrices. None leaves the rest to AdamW."""
    return {name: None if name == REST else _STACK for name in bundles}


_shared_loop = lru_cache(maxsize=16)(TrainingLoop)


def loop_for(
    recipe: Recipe, architecture: Architecture, tokens: int, outputs: int, readout: str = "top"
) -> TrainingLoop:
    config = config_of_recipe(recipe, architecture, tokens, outputs)
    traced = _Traced(
        network=recipe.network,
        config=config,
        optimizer=recipe.optimizer,
        curriculum=recipe.curriculum,
        decay_norms=recipe.decay_norms,
        tied_layers=recipe.tied_layers,
        shared_positions=recipe.shared_positions,
        readout=readout,
    )
    return _shared_loop(traced)
