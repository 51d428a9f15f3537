"""`from_weights`: a model made from arrays. Every importer ends here."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.language.values import Value, Vocabulary, identity, plain_token
from rasp_anchor.model.architecture import (
    Activation,
    Architecture,
    Array,
    Norm,
    check_all_used,
    check_weights,
)
from rasp_anchor.model.forward import Network
from rasp_anchor.model.model import START, Model
from rasp_anchor.model.readout import READOUTS

_POSITION_TABLES = ("W_pos", "W_pos_qk")


def from_weights(
    weights: Mapping[str, Any],
    vocab: Iterable[Value] | None = None,
    *,
    causal: bool = True,
    norm: str = "none",
    norm_first: bool = True,
    norm_epsilon: float = 1e-5,
    activation: str = "relu",
    rotary_base: float | None = None,
    parallel: bool = False,
    windows: Sequence[int] = (),
    max_len: int | None = None,
    position_ids: Sequence[int] = (),
    bos: Value = None,
    outputs: Iterable[Value] | None = None,
    readout: str = "top",
) -> Model:
    """A model with a copy of these weights.

    Args:
        weights: Arrays or tensors, named and shaped as in `model.weights`. A missing bias is 0, and a
            block may lack its attention or its MLP. There is a final norm if there is a gain `ln_final.w`.
        vocab: The token of each row of `W_E`. The default is the row's number.
        causal: Whether a position sees only itself and earlier ones.
        norm: "none", "layer" or "rms".
        norm_first: Whether the norm is on each sublayer's input. Otherwise it follows each residual sum.
        norm_epsilon: What a norm adds to the variance.
        activation: "relu", "gelu", "gelu_tanh", "silu", "solu" or "solu_ln".
        rotary_base: Turns on rotary positions, in which dimension j turns with dimension j + d_head / 2.
        parallel: Whether a block's MLP reads the block's input, as its attention does.
        windows: For each layer of a causal model, how many positions its heads see, or 0 for all.
        max_len: The most tokens in an input. The default is what the table of positions allows.
        position_ids: How many IDs `W_pos` and `W_pos2` have, if a task assigns the positions.
        bos: The row of `W_E` that goes before every input: its number, or True for row 0. `vocab` may leave
            that row out. If it lists that row too, `bos` may be the token.
        outputs: The value of each logit. The default is the token of the row with the same number.
        readout: "top" answers with the output of the top logit, "set" with the frozenset of those whose
            logit is above 0, and "number" with logit 0 itself.

    Examples:
        A model with no layers, which answers with the next letter:

        >>> weights = {"W_E": np.eye(3), "W_U": np.roll(np.eye(3), 1, axis=1)}
        >>> ra.from_weights(weights, vocab="abc", max_len=4).run(list("abc"))
        ['b', 'c', 'a']

    Note:
        Every matrix is [inputs, outputs], which is the transpose of PyTorch's `Linear.weight`. Only names and
        shapes can be checked, so compare the logits with your own model's.
    """
    arrays = as_arrays(weights)
    for kind, name, known in (
        ("norm", norm, get_args(Norm)),
        ("activation", activation, get_args(Activation)),
        ("readout", readout, READOUTS),
    ):
        if name not in known:
            raise unknown(kind, str(name), known)
    check_weights(arrays)
    id_count = len(arrays["W_E"])

    has_bos = bos is not None and bos is not False
    tokens = _tokens(vocab, id_count, has_bos)
    bos_id = _bos_id(bos, tokens, id_count) if has_bos else None
    token_ids = [row for row in range(id_count) if row != bos_id or len(tokens or ()) == id_count]
    vocabulary = Vocabulary(tokens or token_ids)
    info: dict[str, Value] = {}
    if bos_id is not None:
        arrays["W_E"] = arrays["W_E"][[bos_id, *token_ids]]  # a model's BOS is its row 0
    if bos_id in token_ids:
        info[START] = vocabulary.tokens[bos_id]

    if outputs is None and readout != "number":
        _keep_logits_of_tokens(arrays, token_ids, id_count)
        outputs = vocabulary.tokens
    values = () if outputs is None else tuple(map(plain_token, outputs))
    reading = READOUTS[readout](values)
    if reading.width != arrays["W_U"].shape[1]:
        raise RaspAnchorError(
            f"The model has {arrays['W_U'].shape[1]} logits, and `outputs` accounts for {reading.width}. "
            "List the value of each logit, in order."
        )

    settings: dict[str, Any] = {
        "max_len": _fit_positions(arrays, max_len, has_bos, bool(position_ids)),
        "causal": _flag("causal", causal),
        "bos": has_bos,
        "norm": norm,
        "norm_first": _flag("norm_first", norm_first),
        "norm_epsilon": _number("norm_epsilon", norm_epsilon),
        "activation": activation,
        "rotary_base": None if rotary_base is None else _number("rotary_base", rotary_base),
        "position_ids": tuple(position_ids),
        "parallel": _flag("parallel", parallel),
        "windows": tuple(map(int, windows)) if any(windows) else (),
    }
    architecture = Architecture(**settings)
    check_all_used(arrays, architecture)
    return Model(arrays, architecture, vocabulary, reading, info=info)


def network_of(weights: Mapping[str, Array], options: Mapping[str, Any]) -> Network:
    """For an importer: the network on the other library's own ids and logits, to check it against that."""
    check_weights(weights)
    classes = {"outputs": range(weights["W_U"].shape[1]), "readout": "top"}
    return from_weights(weights, **{**options, **classes}).network


def labelled(
    weights: Mapping[str, Array],
    options: Mapping[str, Any],
    *,
    vocab: Iterable[Value] | None,
    outputs: Iterable[Value] | None,
    bos: Value,
    readout: str | None,
) -> Model:
    """For an importer: `from_weights` with the user's choices before the checkpoint's own `options`.

    Their `max_len` counts BOS. Logits that are not one for each id are a classifier's, and get its numbers.
    """
    check_weights(weights)
    settings = dict(options)
    has_bos = bos is not None and bos is not False
    if has_bos and isinstance(settings.get("max_len"), int):
        settings["max_len"] -= 1
    if readout not in (None, settings.get("readout", "top")):
        if "number" in (readout, settings.get("readout")):
            settings.pop("outputs", None)
        settings["readout"] = readout
    logit_count = weights["W_U"].shape[1]
    if outputs is not None:
        settings["outputs"] = outputs
    elif logit_count != len(weights["W_E"]) and settings.get("readout") != "number":
        settings.setdefault("outputs", range(logit_count))
    return from_weights(weights, vocab, bos=bos, **settings)


def as_arrays(weights: Mapping[str, Any]) -> dict[str, Array]:
    """In float32. A read-only array is shared, since a copy of a large checkpoint would double its memory."""
    if not isinstance(weights, Mapping):
        raise RaspAnchorError(
            f"The weights are a {type(weights).__name__}. Give a dict of arrays, as in `model.weights`."
        )
    arrays = {}
    for name, given in weights.items():
        if hasattr(given, "detach"):  # a PyTorch tensor
            given = given.detach().float().cpu().numpy()
        is_frozen = isinstance(given, np.ndarray) and given.dtype == np.float32 and not given.flags.writeable
        try:
            array = given if is_frozen else np.array(given, np.float32, order="C")
        except (TypeError, ValueError) as error:
            raise RaspAnchorError(f"Weight {name} is not an array of numbers. Give it as one.") from error
        if not np.isfinite(array).all():
            raise RaspAnchorError(f"Weight {name} holds NaN or infinity. Give a checkpoint from before that.")
        arrays[str(name)] = array
    return arrays


def _tokens(vocab: Iterable[Value] | None, id_count: int, has_bos: bool) -> tuple[Value, ...] | None:
    if vocab is None:
        return None
    if isinstance(vocab, set | frozenset | Mapping):
        raise RaspAnchorError("The order of `vocab` must be that of the ids. Give it as a list.")
    listed = list(vocab) if isinstance(vocab, Iterable) else vocab
    vocabulary = Vocabulary(listed)
    if len(vocabulary) != len(listed) or len(listed) not in (id_count, id_count - has_bos):
        raise RaspAnchorError(
            f"vocab has {len(vocabulary)} different tokens, but the model has {id_count} ids. "
            "List one token for each id, in order. You may leave out the id given as `bos`."
        )
    return vocabulary.given


def _bos_id(bos: Value, tokens: Sequence[Value] | None, id_count: int) -> int:
    """A number, or digits that are not themselves a token, is an id already."""
    if bos is True:
        return 0
    is_number = isinstance(bos, Integral)
    if not is_number and tokens and len(tokens) == id_count:
        spellings = list(map(identity, tokens))
        if identity(bos) in spellings:
            return spellings.index(identity(bos))
    if (is_number or (isinstance(bos, str) and bos.isdecimal())) and 0 <= int(bos) < id_count:
        return int(bos)
    raise RaspAnchorError(
        f"The model has no token {bos!r} to start with. "
        f"Give one of its tokens, or an id from 0 to {id_count - 1}."
    )


def _keep_logits_of_tokens(arrays: dict[str, Array], token_ids: list[int], id_count: int) -> None:
    """Drop the logit of a BOS that is not among the tokens. Raises unless each token has a logit."""
    logit_count = arrays["W_U"].shape[1]
    if logit_count == len(token_ids):
        return
    if logit_count != id_count:
        raise RaspAnchorError(
            f"The model has {logit_count} logits for {len(token_ids)} tokens. "
            "List the value of each logit as `outputs`."
        )
    for name in arrays.keys() & {"W_U", "b_U"}:
        arrays[name] = arrays[name][..., token_ids]


def _fit_positions(arrays: dict[str, Array], max_len: int | None, has_bos: bool, are_assigned: bool) -> int:
    """The longest input. Rows of a position table that it never reaches are dropped."""
    tables = [] if are_assigned else [name for name in _POSITION_TABLES if name in arrays]
    room = min((len(arrays[name]) - has_bos for name in tables), default=None)
    longest = room if max_len is None else max_len
    if longest is None:
        raise RaspAnchorError("These weights do not say how long an input may be. Give `max_len`.")
    if not isinstance(longest, Integral) or not 0 < longest <= (longest if room is None else room):
        limit = "or more" if room is None else f"to {room}, which is what the table of positions holds"
        raise RaspAnchorError(f"max_len is {longest!r}. Give a whole number, from 1 {limit}.")
    for name in tables:
        arrays[name] = arrays[name][: longest + has_bos]
    return int(longest)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise RaspAnchorError(f"{name} is {value!r}. Give True or False.")
    return bool(value)


def _number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise RaspAnchorError(f"{name} is {value!r}. Give a number that is not negative.")
    return float(value)
