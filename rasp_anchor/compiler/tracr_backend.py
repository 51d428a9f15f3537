"""Models compiled by tracr itself, as a reference. They keep tracr's weights, and so its faults."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.origin import Expr, Origin, given_name, origins, walk
from rasp_anchor.language.values import Vocabulary
from rasp_anchor.model.architecture import Array, Weights, count_blocks
from rasp_anchor.model.circuit import Circuit, Head, Variable
from rasp_anchor.model.from_weights import from_weights
from rasp_anchor.model.model import Model

_SHARE = "_selector_width_attn_output"  # ends the label of a count before its MLP
_LABEL = re.compile(rf"(tokens|indices|.*?_\d+(?:{_SHARE})?)(?::(.*))?", re.DOTALL)


def compile_with_tracr(expr: Expr, vocabulary: Vocabulary, max_len: int, causal: bool) -> Model:
    """`compile` with `backend="tracr"`."""
    from tracr.compiler import compiling

    # The evaluator refuses slips such as `tokens > indices`, which tracr takes for always true.
    evaluate(expr, vocabulary.tokens, np.arange(len(vocabulary))[:, None], causal=causal)
    places = origins(expr)
    exactness = 100 if max_len < 10 else 10_000  # tracr's default, 100, miscounts from 10 upward
    try:
        assembled = compiling.compile_rasp_to_model(
            expr, set(vocabulary.tokens), max_len, causal=causal, mlp_exactness=exactness
        )
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise RaspAnchorError(
            f"tracr cannot compile {places[id(expr)]} ({type(error).__name__}: {cause}). "
            "Use the native back end."
        ) from error
    by_label = {node.label: (node, places[id(node)]) for node in walk(expr)}
    return _convert(assembled, vocabulary, by_label)


def from_tracr(tracr_model: Any) -> Model:
    """A model that tracr compiled, as a `Model` that can be run, verified, explained and exported.

    Args:
        tracr_model: the result of tracr's `compile_rasp_to_model`.

    Returns:
        A `Model` with tracr's weights, and a `circuit` with tracr's names for the variables.

    Examples:
        >>> from tracr.compiler import compiling
        >>> theirs = compiling.compile_rasp_to_model(rasp.tokens + 1, {1, 2}, 3, compiler_bos="BOS")
        >>> ra.from_tracr(theirs).run([1, 2])
        [2, 3]

    Note:
        It keeps tracr's wrong answers too. The model checks no assumption, cannot output None, and cannot be
        proved.
    """
    encoder = getattr(tracr_model, "input_encoder", None)
    if not hasattr(encoder, "encoding_map") or getattr(tracr_model, "output_encoder", None) is None:
        raise RaspAnchorError(
            f"from_tracr takes the result of compile_rasp_to_model, not a {type(tracr_model).__name__}."
        )
    special = tracr_model.input_encoder.bos_token, tracr_model.input_encoder.pad_token
    tokens = [token for token in tracr_model.input_encoder.encoding_map if token not in special]
    return _convert(tracr_model, Vocabulary(tokens), {})


def _convert(assembled: Any, vocabulary: Vocabulary, nodes: Mapping[str, tuple[Expr, Origin]]) -> Model:
    weights = _weights(assembled, vocabulary)
    outputs = getattr(assembled.output_encoder, "encoding_map", None)
    readout = "number" if outputs is None else "top"
    causal = assembled.model_config.causal
    model = from_weights(weights, vocabulary.given, causal=causal, bos=True, outputs=outputs, readout=readout)
    circuit = _circuit(weights, _variables(assembled, nodes))
    return Model(model.weights, model.architecture, vocabulary, model.readout, circuit)


def _weights(assembled: Any, vocabulary: Vocabulary) -> dict[str, Array]:
    """tracr's Haiku parameters under this package's names."""
    import haiku as hk
    import jax

    config = assembled.model_config
    params = assembled.params
    encoder = assembled.input_encoder
    if config.layer_norm or config.activation_function is not jax.nn.relu or encoder.bos_token is None:
        raise RaspAnchorError(
            "This tracr model has LayerNorm, another activation or no BOS. Compile it again."
        )
    width = len(assembled.residual_labels)
    # tracr keeps the unembedding in a closure and not among its parameters.
    unembed = hk.transform(lambda x: assembled.get_compiled_model().unembed(x, use_unembed_argmax=False))
    rows = [encoder.encoding_map[token] for token in (encoder.bos_token, *vocabulary.tokens)]
    weights = {
        "W_E": np.asarray(params["token_embed"]["embeddings"])[rows],
        "W_pos": params["pos_embed"]["embeddings"],
        "W_U": np.reshape(unembed.apply(params, None, np.eye(width, dtype=np.float32)), (width, -1)),
    }
    heads = config.num_heads, config.key_size
    for block in range(config.num_layers):
        theirs = f"transformer/layer_{block}/"
        ours = f"blocks.{block}."
        for letter, name in zip("QKV", ("query", "key", "value"), strict=True):
            linear = params[f"{theirs}attn/{name}"]
            by_head = np.asarray(linear["w"]).reshape(width, *heads)  # tracr lays its heads side by side
            weights[f"{ours}attn.W_{letter}"] = by_head.swapaxes(0, 1)
            weights[f"{ours}attn.b_{letter}"] = np.asarray(linear["b"]).reshape(heads)
        linear = params[f"{theirs}attn/linear"]
        weights[f"{ours}attn.W_O"] = np.asarray(linear["w"]).reshape(*heads, width)
        weights[f"{ours}attn.b_O"] = linear["b"]
        for number, side in (1, "in"), (2, "out"):
            linear = params[f"{theirs}mlp/linear_{number}"]
            weights[f"{ours}mlp.W_{side}"] = linear["w"]
            weights[f"{ours}mlp.b_{side}"] = linear["b"]
    return {name: np.array(array, np.float32, order="C") for name, array in weights.items()}


def _variables(assembled: Any, nodes: Mapping[str, tuple[Expr, Origin]]) -> list[Variable]:
    """The columns under each of tracr's labels. A None is all zeros there, so it reads as unreadable."""
    special = {f"tokens:{assembled.input_encoder.bos_token}", f"tokens:{assembled.input_encoder.pad_token}"}
    columns: dict[str, dict[int, str | None]] = defaultdict(dict)
    for column, text in enumerate(assembled.residual_labels):
        if text not in special and (parsed := _LABEL.fullmatch(text)):
            label, value = parsed.groups()  # a numerical variable has no value in its label
            columns[label][column] = value
    variables = []
    for label, values in columns.items():
        stem = label.removesuffix(_SHARE)
        node, origin = nodes.get(stem, (None, Origin(stem, stem, "", 0)))
        named = node is not None and given_name(node) is not None and label == stem
        shown = tuple(value for value in values.values() if value is not None)
        name = origin.name if label == stem else origin.name + _SHARE
        variables.append(Variable(name, origin, named, (), tuple(values), written=0, values=shown))
    return variables


def _circuit(weights: Weights, variables: list[Variable]) -> Circuit:
    """Which head or MLP writes each variable, and from what, going by the zeros of the weights."""

    def using(columns: Any) -> list[Variable]:
        """The variables that have one of the flagged columns."""
        return [variable for variable in variables if columns[list(variable.columns)].any()]

    def names(group: list[Variable]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(variable.name for variable in group))

    heads = []
    placed = {variable.name: variable for variable in variables}
    for block in range(count_blocks(weights)):
        attention = (weights[f"blocks.{block}.attn.W_{letter}"] for letter in "QKVO")
        for index, (w_q, w_k, w_v, w_o) in enumerate(zip(*attention, strict=True)):
            writes = using(w_o.any(axis=0))
            if not writes:  # tracr pads its layers with empty heads
                continue
            queries = using(w_q.any(axis=1))
            keys = using(w_k.any(axis=1))
            values = using(w_v.any(axis=1))
            role, offset = _role(w_q, w_k, queries, keys, writes[0])
            head = Head(
                layer=block,
                index=index,
                role=role,
                keys=names(keys),
                queries=names(queries),
                values=names(values),
                writes=names(writes),
                offset=offset,
            )
            heads.append(head)
            for variable in writes:
                reads = names(keys + queries + values)
                placed[variable.name] = replace(variable, written=2 * block + 1, reads=reads)
        into, out = weights[f"blocks.{block}.mlp.W_in"], weights[f"blocks.{block}.mlp.W_out"]
        for variable in using(out.any(axis=0)):
            if not placed[variable.name].written:  # later MLPs may only clean it up
                neurons = np.flatnonzero(out[:, variable.columns].any(axis=1))
                span = int(neurons[0]), int(neurons[-1]) + 1
                reads = names(using(into[:, neurons].any(axis=1)))
                placed[variable.name] = replace(variable, written=2 * block + 2, reads=reads, neurons=span)
    in_order = tuple(sorted(placed.values(), key=lambda variable: variable.written))
    output = names(using(weights["W_U"].any(axis=1)))
    return Circuit("tracr", in_order, tuple(heads), guards=(), output=output)


def _role(
    w_q: Array, w_k: Array, queries: list[Variable], keys: list[Variable], written: Variable
) -> tuple[Literal["shift", "broadcast", "lookup", "mean", "count"], int | None]:
    """What kind of head this is, and for a shift its offset."""
    if not written.values:
        return "count" if written.name.endswith(_SHARE) else "mean", None
    if len(queries) != 1 or len(keys) != 1:
        return "lookup", None
    scores = w_q[list(queries[0].columns)] @ w_k[list(keys[0].columns)].T
    selected = scores > 0
    if (selected == selected[0]).all():
        return "broadcast", None
    if queries[0].name == keys[0].name == "indices":
        query, key = np.argwhere(selected)[0].tolist()
        if np.array_equal(selected, np.eye(len(selected), k=key - query)):
            return "shift", query - key
    return "lookup", None
