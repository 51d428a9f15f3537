"""The sizes and options of a network. Networks with equal configs share a JIT."""

from dataclasses import dataclass

from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Architecture
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class BlockConfig:
    heads: int  # 0 leaves out the attention
    key_width: int
    value_width: int
    mlp_width: int  # 0 leaves out the MLP
    gated: bool  # the MLP multiplies its activations by a second projection
    biases: bool
    head_norms: tuple[str, ...] = ()  # which of "q_norm" and "k_norm" it has


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    architecture: Architecture
    tokens: int  # not counting BOS
    outputs: int
    width: int
    blocks: tuple[BlockConfig, ...]
    learned_positions: bool
    final_norm: bool
    shortformer: bool = False  # a table of positions is added to what queries and keys read
    rotary_stretch: tuple[float, ...] = (1.0,)  # divides each pair of dimensions' rate of rotation


def config_of_recipe(recipe: Recipe, architecture: Architecture, tokens: int, outputs: int) -> NetworkConfig:
    block = BlockConfig(
        heads=recipe.heads,
        key_width=recipe.d_head,
        value_width=recipe.d_head,
        mlp_width=recipe.mlp_width,
        gated=recipe.activation == "geglu",
        biases=recipe.biases,
    )
    return NetworkConfig(
        architecture=architecture,
        tokens=tokens,
        outputs=outputs,
        width=recipe.width,
        blocks=(block,) * recipe.layers,
        learned_positions=recipe.learned_positions,
        final_norm=recipe.norm_first,
    )


def config_of_model(model: Model) -> NetworkConfig:
    """The config of a transformer with room for the weights of any model, compiled ones too."""
    network = model.network
    blocks = []
    for layer in range(network.blocks):
        heads = network.head_count(layer)
        block = BlockConfig(
            heads=heads,
            key_width=network.weight(layer, "attn.W_K").shape[-1] if heads else 0,
            value_width=network.weight(layer, "attn.W_V").shape[-1] if heads else 0,
            mlp_width=network.neuron_count(layer),
            gated=sites.block(layer) + "mlp.W_gate" in network.weights,
            biases=True,  # those that the model lacks are 0
            head_norms=tuple(
                name
                for name in ("q_norm", "k_norm")
                if f"{sites.block(layer)}attn.{name}.w" in network.weights
            ),
        )
        blocks.append(block)
    stretch = network.weights.get("rotary_stretch")
    return NetworkConfig(
        architecture=model.architecture,
        tokens=len(model.vocab),
        outputs=model.readout.width,
        width=network.width,
        blocks=tuple(blocks),
        learned_positions="W_pos" in network.weights,
        final_norm="ln_final.w" in network.weights,
        shortformer="W_pos_qk" in network.weights,
        rotary_stretch=(1.0,) if stretch is None else tuple(stretch.tolist()),
    )
