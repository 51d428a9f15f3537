"""A compiled model as tracr's own Haiku model, with columns, tokens and outputs in tracr's order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from tracr.compiler import assemble
from tracr.craft import bases
from tracr.rasp import rasp
from tracr.transformer import encoder
from tracr.transformer import model as transformer

from rasp_anchor.interop.number_columns import with_number_column
from rasp_anchor.interop.uniform import UniformSizes, linear_layers, padded, sizes_of, uniform_blocks
from rasp_anchor.language.origin import Expr, origins, walk
from rasp_anchor.language.values import Value, is_number, show
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import BOS_COLUMN, MERGED
from rasp_anchor.model.model import Model

_LAYERS = {
    "q": "attn/query",
    "k": "attn/key",
    "v": "attn/value",
    "o": "attn/linear",
    "in": "mlp/linear_1",
    "out": "mlp/linear_2",
}

Direction = tuple[str, str | None]  # a column's variable, and its value unless the variable is a number


@dataclass(kw_only=True)
class CheckedModel(assemble.AssembledTransformerModel):  # type: ignore[misc]
    """tracr's model, whose `apply` also checks the assumptions that the compiler recorded."""

    compiled: Model  # of the caller's program
    source: Model = field(repr=False)  # of `params`. It may have more variables, for tracr's labels
    unembedding: Array = field(repr=False)  # tracr keeps it out of `params` too

    def apply(self, tokens: list[Value]) -> Any:
        """Run `params` on one input, which starts with BOS and may end with padding."""
        tokens = list(tokens)
        output = super().apply(tokens)
        pad = self.input_encoder.pad_token
        words = tokens[1:]
        while words and words[-1] == pad:
            words.pop()
        if pad in words or self.input_encoder.bos_token in words:
            raise ValueError(f"BOS may only start an input, and padding only end it: {tokens}")
        if words and self.source.circuit and self.source.circuit.guards:
            known = {token: token for token in self.source.vocab}  # tracr takes 1.0 for the token 1
            self.source.run([known[word] for word in words])

        decoded = output.decoded
        readout = self.source.readout
        if readout.numerical and readout.values:  # some outputs are no number, such as None
            logits = np.asarray(output.transformer_output[0, 1:]) @ self.unembedding
            decoded[1:] = readout.decode(logits).tolist()
        decoded[1 + len(words) :] = tokens[1 + len(words) :]
        return output


class _OutputEncoder(encoder.CategoricalEncoder):  # type: ignore[misc]
    """tracr decodes through a dict, which would take the outputs 1, 1.0 and True for one."""

    def __init__(self, values: Sequence[Value]) -> None:
        keys = [value if isinstance(value, Hashable) else show(value) for value in values]
        super().__init__([bases.BasisDirection("output", key) for key in keys])
        self._values = values

    def decode(self, encodings: list[int]) -> list[Value]:
        if not all(0 <= place < len(self._values) for place in encodings):
            raise ValueError(f"The outputs are numbered 0 to {len(self._values) - 1}, but got {encodings}.")
        return [self._values[place] for place in encodings]


def as_tracr(source: Model, program: Expr, bos: str, pad: str, *, compiled: Model) -> CheckedModel:
    """`source`, compiled from `program` in the readable layout, with the tokens `bos` and `pad` added.

    `compiled` is the model to show the caller.
    """
    model = source
    for name in _numbers_held_one_hot(source, program):
        model = with_number_column(model, name)
    # Two columns are new: tracr's constant `one`, which here carries the output's bias, and the pad token's.
    one, is_pad = model.network.width, model.network.width + 1
    width = model.network.width + 2
    directions = _directions(model, program, bos) | {one: ("one", None), is_pad: ("tokens", pad)}
    columns = sorted(directions, key=lambda column: _column_order(directions[column]))

    tokens = [bos, *model.vocab, pad]
    embedding = padded(model.weights["W_E"], len(tokens), width)
    embedding[:, one] = 1
    embedding[-1, is_pad] = 1
    rows = _in_order(tokens)
    embedding = embedding[rows][:, columns]
    positions = padded(model.weights.get("W_pos"), model.max_len + 1, width)[:, columns]
    input_encoder = encoder.CategoricalEncoder(
        [bases.BasisDirection("tokens", tokens[row]) for row in rows],
        enforce_bos=True,
        bos_token=bos,
        pad_token=pad,
        max_seq_len=model.max_len + 1,
    )

    readout = model.readout
    unembedding = padded(model.weights["W_U"], width, readout.width)
    unembedding[one] = model.weights.get("b_U", 0)
    unembedding = unembedding[columns]
    if readout.numerical:
        output_encoder = encoder.NumericalEncoder()
    else:
        outputs = _in_order(readout.values)
        unembedding = unembedding[:, outputs]
        output_encoder = _OutputEncoder([readout.values[place] for place in outputs])

    own = sizes_of(model)
    sizes = UniformSizes(width, own.layers, own.heads, own.d_head, own.hidden)
    config = transformer.TransformerConfig(
        num_heads=sizes.heads,
        num_layers=sizes.layers,
        key_size=sizes.d_head,
        mlp_hidden_size=sizes.hidden,
        dropout_rate=0.0,
        activation_function=jax.nn.relu,
        layer_norm=False,
        causal=model.causal,
    )

    def unembed(x: jax.Array, use_unembed_argmax: bool) -> jax.Array:
        logits = x @ unembedding
        if use_unembed_argmax:
            return jnp.argmax(logits, axis=-1)
        return logits[..., 0] if readout.numerical else logits

    def get_compiled_model() -> Any:
        return transformer.CompiledTransformerModel(
            transformer=transformer.Transformer(config),
            token_embed=hk.Embed(embedding_matrix=embedding, name="token_embed"),
            position_embed=hk.Embed(embedding_matrix=positions, name="pos_embed"),
            unembed=hk.to_module(unembed)(),
            use_unembed_argmax=not readout.numerical,
            pad_token=input_encoder.pad_encoding,
        )

    def forward(ids: jax.Array) -> Any:
        with jax.default_matmul_precision("highest"):  # a GPU's default has fewer digits than float32
            return get_compiled_model()(ids, use_dropout=False)

    transformed: Any = hk.without_apply_rng(hk.transform(forward))
    params = {"token_embed": {"embeddings": embedding}, "pos_embed": {"embeddings": positions}}
    params |= _block_params(model, sizes, columns)
    return CheckedModel(
        compiled=compiled,
        source=source,
        unembedding=unembedding,
        forward=transformed.apply,
        get_compiled_model=get_compiled_model,
        params=jax.tree_util.tree_map(jnp.asarray, params),
        model_config=config,
        residual_labels=[_label(directions[column]) for column in columns],
        input_encoder=input_encoder,
        output_encoder=output_encoder,
    )


def _block_params(model: Model, sizes: UniformSizes, columns: list[int]) -> dict[str, dict[str, Array]]:
    """Every block's linear layers under Haiku's names, with the residual stream in the order of `columns`."""
    params = {}
    for index, block in enumerate(uniform_blocks(model, sizes, keep_soft=True)):
        for name, (weight, bias) in linear_layers(block).items():
            if name in ("o", "out"):
                layer = {"w": weight.T[:, columns], "b": bias[columns]}
            else:
                layer = {"w": weight.T[columns], "b": bias}
            params[f"transformer/layer_{index}/{_LAYERS[name]}"] = layer
    return params


def has_number_column(expr: Expr) -> bool:
    """Whether tracr would give the expression one column that holds a number."""
    return isinstance(expr, rasp.SOp) and bool(expr.children) and rasp.is_numerical(expr)


def _numbers_held_one_hot(model: Model, program: Expr) -> list[str]:
    """The names of the numerical S-ops that the compiler holds as categories."""
    assert model.circuit
    places = origins(program)
    numerical = {places[id(expr)].name for expr in walk(program) if has_number_column(expr)}
    categorical = [variable.name for variable in model.circuit.variables if variable.values]
    return [name for name in categorical if name in numerical]


def _directions(model: Model, program: Expr, bos: str) -> dict[int, Direction]:
    """What each column in use holds, under tracr's label for its expression, such as `reverse_1`."""
    assert model.circuit
    places = origins(program)
    labels = {places[id(expr)].name: expr.tracr_label for expr in walk(program) if expr.children}
    directions: dict[int, Direction] = {BOS_COLUMN: ("tokens", bos)}
    for variable in model.circuit.variables:
        name = variable.origin.name
        label = labels.get(name, name) + variable.name.removeprefix(name).replace(".", "_")
        for place, column in enumerate(variable.columns):
            is_one_hot = bool(variable.values) and variable.code is None
            value = variable.values[place] if is_one_hot else f"digit {place}" if variable.values else None
            directions[column] = label, value
    return directions


def _label(direction: Direction) -> str:
    name, value = direction
    return name if value is None else f"{name}:{value}"


def _value_order(value: Value) -> tuple[int, Value]:
    """Numbers first, then text, then None, which tracr has no column for."""
    if value is None:
        return 2, ""
    return (0, value) if is_number(value) else (1, show(value))


def _in_order(values: Sequence[Value]) -> list[int]:
    return sorted(range(len(values)), key=lambda place: _value_order(values[place]))


def _column_order(direction: Direction) -> tuple[str, tuple[int, Value]]:
    name, shown = direction
    value: Value = None if shown in (None, "None") else str(shown).removesuffix(MERGED)
    try:
        return name, _value_order(float(value))
    except (TypeError, ValueError):
        return name, _value_order(value)
