"""The networks as pure functions of a flat dict of weights, named as a `Model`'s are."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.model import sites
from rasp_anchor.model.model import Model
from rasp_anchor.training.networks.baselines import BareAttention, Perceptron, StackedLSTM
from rasp_anchor.training.networks.config import NetworkConfig, config_of_model
from rasp_anchor.training.networks.layers import JaxHooks
from rasp_anchor.training.networks.transformer import Transformer, block_name

_MODULES: Mapping[str, Callable[[NetworkConfig], Any]] = {
    "transformer": Transformer,
    "bare": BareAttention,
    "mlp": Perceptron,
    "lstm": StackedLSTM,
}


class HaikuNetwork:
    """A transformed module, and where each weight sits in its tree of parameters."""

    def __init__(self, kind: str, config: NetworkConfig) -> None:
        def forward(*arguments: Any) -> Any:
            return _MODULES[kind](config)(*arguments)

        self.transformed: Any = hk.without_apply_rng(hk.transform(forward))

        def initialise() -> Any:
            ids = jnp.zeros((1, 1), int)
            positions = jnp.zeros((1, len(config.architecture.position_ids), 1), int)
            return self.transformed.init(jax.random.key(0), ids, positions, None)

        prefixes = {block_name(layer): sites.block(layer) for layer in range(len(config.blocks))}
        self._places: dict[str, tuple[str, str]] = {}
        shapes = {}
        for module, parameter, outline in hk.data_structures.traverse(jax.eval_shape(initialise)):
            _, *inner_modules = module.split("/")
            name = "".join(prefixes.get(inner, f"{inner}.") for inner in inner_modules) + parameter
            self._places[name] = module, parameter
            shapes[name] = outline.shape
        self.shapes: dict[str, tuple[int, ...]] = dict(sorted(shapes.items()))

    def params(self, weights: Mapping[str, Any]) -> hk.Params:
        tree: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, (module, parameter) in self._places.items():
            tree[module][parameter] = jnp.asarray(weights[name])
        return dict(tree)

    def __call__(self, weights: Mapping[str, Any], *arguments: Any) -> jax.Array:
        """The module's logits. `arguments` are those of its `__call__`."""
        logits: jax.Array = self.transformed.apply(self.params(weights), *arguments)
        return logits


def as_haiku(model: Model) -> tuple[Callable[..., jax.Array], hk.Params]:
    """Any model as a JAX function, `forward(params, ids, positions=None, hooks=None)`, and its `params`.

    `forward` gives the logits at every position, BOS included. It can be jitted, and differentiated with
    respect to the parameters or to whatever a hook puts in.
    """
    network = HaikuNetwork("transformer", config_of_model(model))
    # A model may leave out a bias or a norm's gain.
    neutral = {name: jnp.full(shape, float(name.endswith(".w"))) for name, shape in network.shapes.items()}
    weights = neutral | model.weights

    def forward(
        params: hk.Params, ids: Any, positions: Any = None, hooks: JaxHooks | None = None
    ) -> jax.Array:
        for site in hooks or {}:
            if not isinstance(site, sites.Site) or not model.network.has(site):
                raise RaspAnchorError(f"The model has no site {site}. Give one of its sites, from ra.sites.")
        if (positions is None) == bool(model.architecture.position_ids):
            raise RaspAnchorError("Pass `positions` just if the model's task assigns position IDs.")
        rows = None if positions is None else jnp.asarray(positions)
        logits: jax.Array = network.transformed.apply(params, jnp.asarray(ids), rows, None, hooks)
        return logits

    return forward, network.params(weights)
