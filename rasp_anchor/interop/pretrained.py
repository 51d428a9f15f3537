"""Loading a language model from the Hugging Face hub or a folder, without torch."""

import json
import os
import warnings
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning, import_extra
from rasp_anchor.interop.families import FAMILIES, Config
from rasp_anchor.interop.memory import require_room
from rasp_anchor.interop.start_token import configured_start, with_start_token
from rasp_anchor.language.values import Value, Vocabulary
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model
from rasp_anchor.model.readout import Readout

_TOKENIZER = "tokenizer"  # its JSON is kept in `model.info`, and so survives `with_weights` and `save`
_DAMAGE = (
    safetensors.SafetensorError,
    OSError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    ArithmeticError,
)


def load_pretrained(name: str | os.PathLike[str], *, bos: Value = None) -> Model:
    """A GPT-2 or Llama-family checkpoint.

    Its tokens and outputs are the tokenizer's pieces, or their ids if it has no `tokenizer.json`.

    Args:
        name: a folder that `save_pretrained` wrote, or a hub name such as "openai-community/gpt2".
        bos: a token, or its id, to put before every input. As with a compiled model's BOS, you then neither
            give it nor get an output for it, and `max_len` is one less. By default nothing is put there.
    """
    source = _Source(str(name))
    try:
        config = _config(source)
        family = FAMILIES[config["model_type"]](config)
        require_room(source.name, family.parameters, "Choose a smaller model")
        weights = family.weights(_Tensors(_weight_files(source)))
        info: dict[str, Any] = {"pretrained": source.name}
        if tokenizer_file := source.find("tokenizer.json"):
            info[_TOKENIZER] = tokenizer_file.read_text("utf-8")
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise RaspAnchorError(
            f"The checkpoint {source.name} is damaged or incomplete ({cause}). Download or save it again."
        ) from error
    if _TOKENIZER not in info:
        message = f"{source.name} has no tokenizer.json, so it takes token ids in place of text."
        warnings.warn(message, RaspAnchorWarning, stacklevel=2)
    tokens = _tokens(info.get(_TOKENIZER), len(weights["W_E"]))
    info |= configured_start(config, len(tokens))
    model = Model(weights, family.architecture, Vocabulary(tokens), Readout(tokens), info=info)
    return model if bos is None else with_start_token(model, bos)


def tokenizer_of(model: Model) -> Any:
    """The `tokenizers.Tokenizer` of a model that reads text, or None."""
    return _parse_tokenizer(model.info[_TOKENIZER]) if _TOKENIZER in model.info else None


def encode_text(model: Model, text: str) -> Any:
    """The `tokenizers.Encoding` of a text. Its ids are places in `model.vocab`; see also `text_ids`."""
    # A model loaded with `bos=` has its start token already, so the tokenizer must not add a second.
    encoding = tokenizer_of(model).encode(text, add_special_tokens=not model.architecture.bos)
    for token, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True):
        if token >= len(model.vocabulary):
            raise RaspAnchorError(
                f"The model has no token for {text[start:stop]!r}. Give text that it can read."
            )
    return encoding


def text_ids(model: Model, text: str) -> list[int]:
    """The ids that the network takes for a text: BOS first, if the model has one."""
    places: list[int] = encode_text(model, text).ids
    if not model.architecture.bos:
        return places
    return [0, *(place + 1 for place in places)]


@lru_cache(maxsize=2)
def _parse_tokenizer(description: str) -> Any:
    tokenizers = import_extra("tokenizers", "hub")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(description)
    except Exception as error:  # the library raises nothing narrower
        raise RaspAnchorError(f"tokenizer.json is damaged ({error}). Download or save it again.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _tokens(tokenizer: str | None, count: int) -> tuple[Value, ...]:
    """A different token for each id. An id stands for itself if it has no piece of its own."""
    ids = _parse_tokenizer(tokenizer).get_vocab() if tokenizer else {}
    pieces = {index: piece for piece, index in ids.items()}
    return tuple(pieces.get(index, index) for index in range(count))


class _Source:
    """A folder, or a repository whose files are downloaded when they are asked for."""

    def __init__(self, name: str) -> None:
        self.name, self._folder = name, Path(name).expanduser()
        if not self._folder.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
            raise RaspAnchorError(
                f"There is no folder {name}. Give a folder, or a hub name like owner/model."
            )

    def find(self, file: str) -> Path | None:
        if self._folder.is_dir():
            return self._folder / file if (self._folder / file).is_file() else None
        hub, errors = import_extra("huggingface_hub", "hub"), import_extra("huggingface_hub.errors", "hub")
        try:
            return Path(hub.hf_hub_download(self.name, file))
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise RaspAnchorError(
                f"{self.name} is neither a folder nor a model that the hub lets you read. Check the name; "
                "for a private or gated model, accept its terms and run: hf auth login"
            ) from error
        except Exception as error:  # which one depends on the HTTP client of the hub's release
            unreachable = isinstance(error, errors.LocalEntryNotFoundError)
            if isinstance(error, errors.EntryNotFoundError) and not unreachable:
                return None
            remembered = hub.try_to_load_from_cache(self.name, file)
            if remembered is not None and not isinstance(remembered, str):  # known not to exist
                return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise RaspAnchorError(
                f"Cannot download {file} of {self.name}, and it is not in the cache ({cause}). Check the "
                "name, the network and HF_HUB_OFFLINE, or give a folder that holds the model."
            ) from error


def _config(source: _Source) -> Config:
    path = source.find("config.json")
    if path is None:
        raise RaspAnchorError(f"{source.name} has no config.json. Give a model saved by `save_pretrained`.")
    config: Config = json.loads(path.read_bytes())
    kind = str(config.get("model_type"))
    if kind not in FAMILIES:
        raise RaspAnchorError(
            f"{source.name} has the architecture {kind!r}, which is not supported. "
            f"Choose a model of one of these types: {', '.join(FAMILIES)}."
        )
    if config.get("quantization_config"):
        raise RaspAnchorError(f"{source.name} is quantised. Use the checkpoint that it was made from.")
    return config


def _weight_files(source: _Source) -> list[Path]:
    if whole := source.find("model.safetensors"):
        return [whole]
    index = source.find("model.safetensors.index.json")
    if index is None:
        raise RaspAnchorError(
            f"{source.name} has no model.safetensors. Pickled weights are never read: load them with "
            "transformers and call `save_pretrained`."
        )
    shards = {
        name: source.find(name) for name in sorted({*json.loads(index.read_bytes())["weight_map"].values()})
    }
    if missing := [name for name, path in shards.items() if path is None]:
        raise KeyError(missing[0])
    return [path for path in shards.values() if path]


class _Tensors:
    """Reads one tensor at a time, as float32, under its name without the wrapper's prefix."""

    def __init__(self, paths: Iterable[Path]) -> None:
        import_extra("ml_dtypes", "hub")  # teaches NumPy bfloat16
        self._places = {}
        for path in paths:
            with safetensors.safe_open(path, "numpy") as file:
                for name in file.keys():  # noqa: SIM118 (not a dict)
                    self._places[name.removeprefix("transformer.").removeprefix("model.")] = path, name

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> Array:
        path, stored_name = self._places[name]
        with safetensors.safe_open(path, "numpy") as file:
            return np.asarray(file.get_tensor(stored_name), np.float32)
