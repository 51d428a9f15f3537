"""`from_torch`: a model from a PyTorch module, a state dict or a file."""

import os
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop import layouts
from rasp_anchor.interop.checkpoint_files import StoredTensors
from rasp_anchor.interop.configs import complete
from rasp_anchor.interop.families import checkpoint_weights
from rasp_anchor.interop.original import Original, gaps_between
from rasp_anchor.interop.torch_files import read_torch_file, state_dict_in
from rasp_anchor.interop.transformer_lens import is_transformer_lens, lens_weights
from rasp_anchor.interop.unstated import OPEN, Question, StateDict
from rasp_anchor.language.values import Value
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.forward import Network
from rasp_anchor.model.from_weights import labelled, network_of
from rasp_anchor.model.model import Model

_TRIAL = (2, 16)  # inputs and positions on which each set of answers is tried
_HEAD_COUNTS = ("n_head", "n_heads", "nhead", "num_heads")  # what modules and checkpoints call it
_CAUSES = (
    "It does something that a Model cannot, such as pooling positions, masking padding or scaling its scores "
    "otherwise, or it runs in half precision. If you can fold that into its weights, give them to "
    "ra.from_weights."
)


def from_torch(
    source: Any,
    *,
    causal: bool | None = None,
    activation: str | None = None,
    heads: int | None = None,
    norm: str | None = None,
    norm_first: bool | None = None,
    norm_epsilon: float | None = None,
    positions: str | None = None,
    scale_embeddings: bool | None = None,
    max_len: int | None = None,
    vocab: Iterable[Value] | None = None,
    outputs: Iterable[Value] | None = None,
    bos: Value = None,
    readout: str | None = None,
) -> Model:
    """A copy of a HookedTransformer, a nanoGPT or minGPT, or a model around `torch.nn.TransformerEncoder`.

    Weights do not say everything about a network. For a module, the rest is found by running it, and the
    copy's logits are checked against its own. For a state dict or a file, an error lists what you must state.

    Args:
        source: A module, a state dict, or the path of a `.pt`, `.pth`, `.bin`, `.ckpt` or `.safetensors`
            file. A training checkpoint may hold the state dict. A file is read with `weights_only=True`.
        causal: Whether a position sees only itself and earlier ones.
        activation: "relu", "gelu", "gelu_tanh", "silu", "solu" or "solu_ln".
        heads: How many heads a layer has.
        norm: "none", "layer" or "rms".
        norm_first: Whether the norm is on each sublayer's input. Otherwise it follows each residual sum.
        norm_epsilon: What a norm adds to the variance. The default is 1e-5.
        positions: With a table of positions, "learned" (the default) or "shortformer". Without one, "none"
            or "sinusoidal".
        scale_embeddings: Whether token embeddings are multiplied by sqrt(d_model).
        max_len: The most tokens in an input, which is needed if there is no table of positions.
        vocab: The token of each id. The default is the id itself.
        outputs: The value of each logit. The default is the token with its id, or a class's number.
        bos: The id that starts every input, if one does. `vocab` may leave it out.
        readout: "top", "set" or "number", as in `from_weights`.

    Examples:
        >>> from transformers import GPT2Config, GPT2LMHeadModel
        >>> config = GPT2Config(n_layer=1, n_head=2, n_embd=16, n_positions=8, vocab_size=10)
        >>> module = GPT2LMHeadModel(config).eval()
        >>> model = ra.from_torch(module)
        >>> model.causal, model.max_len
        (True, 8)
        >>> stated = ra.from_torch(module.state_dict(), causal=True, activation="gelu_tanh", heads=2)
        >>> stated.run([1, 2, 3]) == model.run([1, 2, 3])
        True

    Note:
        It needs the extra `torch`. What you state for a state dict or a file cannot be checked, so give the
        module if you have it. For any other layout, use `ra.from_weights`.
    """
    given = {
        "causal": causal,
        "activation": activation,
        "heads": heads,
        "norm": norm,
        "norm_first": norm_first,
        "norm_epsilon": norm_epsilon,
        "positions": positions,
        "scale_embeddings": scale_embeddings,
    }
    stated = {name: value for name, value in given.items() if value is not None}
    # A start token takes a position of its own.
    length = max_len + (bos is not None and bos is not False) if isinstance(max_len, int) else max_len
    if hasattr(source, "state_dict"):
        weights, options = _of_module(source, stated, length)
    else:
        weights, options = _of_saved(source, stated, length)
    if max_len is not None:
        options["max_len"] = length
    model = labelled(weights, options, vocab=vocab, outputs=outputs, bos=bos, readout=readout)
    return model.with_info({"imported": "torch"})


def _of_saved(
    source: Any, stated: Mapping[str, Any], length: int | None
) -> tuple[dict[str, Array], dict[str, Any]]:
    is_file = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_file else f"This {type(source).__name__}"
    saved = _read(Path(name).expanduser()) if is_file else source
    state = _recognised(state_dict_in(saved, name), name)
    questions = _with_statements(state.questions(), _settings_in(saved) | dict(stated))
    if unanswered := {name: each.options for name, each in questions.items() if each.answer is OPEN}:
        raise _needs_statements(
            f"{name} has the layout of {state.layout.name}", unanswered, name if is_file else ""
        )
    return state.folded({name: question.answer for name, question in questions.items()}, length)


def _read(path: Path) -> Any:
    if path.is_dir():
        raise RaspAnchorError(f"{path} is a folder. Give a file, or use ra.load_pretrained for a checkpoint.")
    return StoredTensors.of_file(path) if path.suffix.lower() == ".safetensors" else read_torch_file(path)


def _settings_in(saved: Any) -> dict[str, Any]:
    """nanoGPT's checkpoints record the number of heads."""
    arguments = saved.get("model_args")
    return {"heads": arguments["n_head"]} if isinstance(arguments, Mapping) and "n_head" in arguments else {}


def _recognised(tensors: Mapping[str, Array], name: str) -> StateDict:
    """The tensors in the layout that has a place for each of them."""
    trials = {layout: layout.place(tensors) for layout in layouts.TORCH_LAYOUTS}
    for layout, (placed, left_over) in trials.items():
        if not left_over and {"W_E", "W_U"} <= placed.keys() and _is_in_order(layout, list(placed)):
            state = StateDict(layout, tensors)
            # nanoGPT and transformers give the same names to matrices that are each other's transposes.
            if len(state.weights.get("blocks.0.attn.W_QKV", state.weights["W_E"].T)) == state.width:
                return state

    nearest = min(trials, key=lambda layout: len(trials[layout][1]))
    placed, left_over = trials[nearest]
    likeness = ""
    if any(ours.startswith("blocks.") and "attn" in ours for ours in placed):
        lacking = [part for ours, part in (("W_E", "embedding"), ("W_U", "last layer")) if ours not in placed]
        faults = [f"no {part} is recognised" for part in lacking]
        if left_over:
            faults.append(f"there is no place for {textwrap.shorten(', '.join(left_over), 300)}")
        likeness = f" It is like {nearest.name}, but {' and '.join(faults) or 'its order or shapes differ'}."
    keys = textwrap.shorten(", ".join(f"{key} {list(tensor.shape)}" for key, tensor in tensors.items()), 1500)
    raise RaspAnchorError(
        f"{name} has a layout that is not known.{likeness} Rename its tensors, and give them to "
        "ra.from_weights (docs/own-model.md). For a model of transformers, give its folder. "
        f"Its keys are: {keys}"
    )


def _is_in_order(layout: layouts.Layout, ours: list[str]) -> bool:
    """Around an encoder, a module that is called `norm` is the final one only if it follows the blocks."""
    if layout is not layouts.ENCODER or "ln_final.w" not in ours:
        return True
    return not any(name.startswith("blocks.") for name in ours[ours.index("ln_final.w") :])


def _with_statements(questions: Mapping[str, Question], stated: Mapping[str, Any]) -> dict[str, Question]:
    answered = dict(questions)
    for name, value in stated.items():
        options = questions[name].options
        is_free = name == "norm_epsilon" or options == [None]
        if not is_free and not any(value == option and type(value) is type(option) for option in options):
            raise RaspAnchorError(f"{name} is {value!r}, but these weights allow only {_either(options)}.")
        answered[name] = Question([value], value)
    return answered


def _needs_statements(subject: str, unanswered: Mapping[str, Any], path: str) -> RaspAnchorError:
    listed = "; ".join(f"{name} ({_either(options)})" for name, options in unanswered.items())
    example = {name: options[0] for name, options in unanswered.items()}
    in_python = ", ".join(f"{name}={value!r}" for name, value in example.items())
    remedy = f"State each, in this form: ra.from_torch(source, {in_python})"
    if path:
        typed = ",".join(f"{name}={str(value).lower()}" for name, value in example.items())
        remedy += f", or on the command line {path}{',' if ':' in path[2:] else ':'}{typed}"
    return RaspAnchorError(f"{subject}, which leaves open: {listed}. {remedy}")


def _either(options: Iterable[Any]) -> str:
    *firsts, last = map(repr, options)
    return f"{', '.join(firsts)} or {last}" if firsts else last


def _of_module(
    module: Any, stated: Mapping[str, Any], length: int | None
) -> tuple[dict[str, Array], dict[str, Any]]:
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    name = f"This {type(module).__name__}"
    has_config = hasattr(getattr(module, "config", None), "model_type") and hasattr(module, "save_pretrained")
    if is_transformer_lens(module):
        weights, options = lens_weights(module)
    elif has_config:
        config = complete(module.config.to_dict() | {"architectures": [type(module).__name__]}, name)
        weights, options = checkpoint_weights(name, config, state_dict_in(module.state_dict(), name))
        _check(module, network_of(weights, options))
    else:
        return _by_running(module, name, stated, length)
    for setting in stated.keys() & options.keys():
        if stated[setting] != options[setting]:
            raise RaspAnchorError(f"{name} has {setting}={options[setting]!r} in its config. Leave that out.")
    return weights, options


def _check(module: Any, network: Network) -> None:
    length = min(network.architecture.max_len, _TRIAL[1])
    Original(module, len(network.weights["W_E"]), length).check(network, _CAUSES)


def _by_running(
    module: Any, name: str, stated: Mapping[str, Any], length: int | None
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Try the answers to what the weights leave open, and take those that give the module's logits."""
    # A table of sinusoids is often a buffer that the state dict leaves out. A mask there is no table.
    tables = {key: buffer for key, buffer in module.named_buffers() if layouts.ENCODER.place([key])[0]}
    state = _recognised(state_dict_in(module.state_dict() | tables, name), name)
    unstated = _with_hints(state.questions(), module)
    questions = _with_statements(state.questions(), stated)
    questions |= {setting: question for setting, question in unstated.items() if setting not in stated}

    def network_with(answers: Mapping[str, Any]) -> Network:
        return network_of(*state.folded(answers, length))

    longest = network_with(
        {setting: each.options[0] for setting, each in questions.items()}
    ).architecture.max_len
    trial_length = (
        longest if longest <= 8 * _TRIAL[1] else _TRIAL[1]
    )  # a small module may take only one length
    original = Original(module, len(state.weights["W_E"]), trial_length)
    ids = original.draw(_TRIAL[0], trial_length)
    theirs = original.logits(ids)

    def passing(options: Mapping[str, Any]) -> list[tuple[float, dict[str, Any]]]:
        """With its gap, each set of answers that gives the module's logits. The closest is first."""
        trials = [dict(zip(options, values, strict=True)) for values in product(*options.values())]
        gaps = [float(gaps_between(network_with(answers), ids, theirs).max()) for answers in trials]
        found = [(gap, answers) for gap, answers in zip(gaps, trials, strict=True) if gap <= 1]
        return sorted(found, key=itemgetter(0))

    usual = {key: each.options if each.answer is OPEN else [each.answer] for key, each in questions.items()}
    found = passing(usual) or passing({setting: question.options for setting, question in unstated.items()})
    if not found:
        raise RaspAnchorError(f"No settings make the copy's logits those of the module. {_CAUSES}")
    best_gap, best = found[0]
    if wrong := [f"{key}={best[key]!r}" for key in stated if best[key] not in (None, stated[key])]:
        raise RaspAnchorError(f"{name} runs with {' and '.join(wrong)}. State that, or leave it out.")
    # One layer that is read at its last position gives the same logits with either mask.
    if any(answers["causal"] != best["causal"] and gap <= 2 * best_gap for gap, answers in found):
        raise _needs_statements(
            f"{name} gives the same logits with either mask", {"causal": (True, False)}, ""
        )
    original.check(network_with(best), _CAUSES)
    return state.folded(best, length)


def _with_hints(questions: Mapping[str, Question], module: Any) -> dict[str, Question]:
    """Fewer head counts to try, and more epsilons, from the module's attributes."""
    parts = list(module.modules())
    counts = {getattr(part, name, None) for part in parts for name in _HEAD_COUNTS}
    epsilons = {part.eps for part in parts if isinstance(getattr(part, "eps", None), float)}
    heads = questions["heads"]
    hinted = [count for count in heads.options if count in counts]
    return {
        **questions,
        "heads": replace(heads, options=hinted or heads.options),
        "norm_epsilon": Question(sorted(epsilons | {1e-5})),
    }
