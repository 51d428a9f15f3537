"""The files of a checkpoint, from a folder or the Hugging Face hub, and the tensors in them."""

import json
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors

from rasp_anchor.errors import RaspAnchorError, import_extra
from rasp_anchor.interop.configs import Config
from rasp_anchor.model.architecture import Array

_WHOLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"  # lists the shards of a model that is saved in several files
# Older releases of transformers saved these, though the config fixes them: causal masks and rotary rates.
_BUFFERS = re.compile(r".*\.(attn\.bias|masked_bias|rotary_emb\.inv_freq)")


class NotCachedError(RaspAnchorError):
    """The hub cannot be reached, and the cache says neither what a file holds nor that it does not exist."""


class CheckpointFiles:
    """A folder, or a repository whose files are downloaded when they are asked for."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = Path(name).expanduser()
        looks_like_a_path = name.startswith((".", "/", "~")) or name.count("/") > 1
        try:
            self._is_local = self._folder.is_dir()
        except OSError as error:
            raise RaspAnchorError(f"Cannot read {name[:200]}: {error.strerror}. Check the path.") from error
        if looks_like_a_path and not self._is_local:
            raise RaspAnchorError(
                f"There is no folder {name}. Give a folder, or a hub name like owner/model."
            )

    def find(self, file: str) -> Path | None:
        """Where `file` is on this machine, or None if the checkpoint has no such file."""
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise RaspAnchorError(f"{self.name} names the file {file}, which lies outside it. Save it again.")
        if not self._is_local:
            return self._download(file)
        path = self._folder / file
        return path if path.is_file() else None

    def tensors(self, config: Config) -> "StoredTensors":
        """The weights: in the file that the config names, or else in one of the two usual places."""
        named = config.get("transformers_weights")
        file, path = self._first_of([named] if named else [_WHOLE, _INDEX])
        if not file.endswith(".index.json"):
            return StoredTensors([path])
        shard_of_tensor = json.loads(path.read_bytes())["weight_map"]
        shards = []
        for name in sorted(set(shard_of_tensor.values())):
            shard = self.find(name)
            if shard is None:
                raise KeyError(name)
            shards.append(shard)
        return StoredTensors(shards)

    def _first_of(self, files: list[str]) -> tuple[str, Path]:
        # Offline, nothing says that a sharded model has no single file, so the index must get its turn.
        not_cached = []
        for file in files:
            try:
                if file.endswith((".safetensors", ".safetensors.index.json")) and (path := self.find(file)):
                    return file, path
            except NotCachedError as error:
                not_cached.append(error)
        if not_cached:
            raise not_cached[0]
        wanted = files[0] if ".safetensors" in files[0] else _WHOLE
        raise RaspAnchorError(
            f"{self.name} has no {wanted}. Pickled weights are never read: load them with "
            "transformers and call `save_pretrained`."
        )

    def _download(self, file: str) -> Path | None:
        hub = import_extra("huggingface_hub", "hub")
        errors = import_extra("huggingface_hub.errors", "hub")
        try:
            return Path(hub.hf_hub_download(self.name, file))
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise RaspAnchorError(
                f"{self.name} is neither a folder nor a model that the hub lets you read. Check the name; "
                "for a private or gated model, accept its terms and run: hf auth login"
            ) from error
        except Exception as error:  # which one depends on the HTTP client of the hub's release
            is_unreachable = isinstance(error, errors.LocalEntryNotFoundError)
            if isinstance(error, errors.EntryNotFoundError) and not is_unreachable:
                return None
            remembered = hub.try_to_load_from_cache(self.name, file)
            if remembered is not None and not isinstance(remembered, str):  # known not to exist
                return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise NotCachedError(
                f"Cannot download {file} of {self.name}, and it is not in the cache ({cause[:200]}). Check "
                "the name, the network and HF_HUB_OFFLINE, or give a folder that holds the model."
            ) from error


class StoredTensors:
    """Reads one tensor at a time, as float32, under its name without the wrapper's prefix."""

    def __init__(self, paths: Iterable[Path]) -> None:
        import_extra("ml_dtypes", "hub")  # teaches NumPy bfloat16
        self._places = {}
        self._read: set[str] = set()
        for path in paths:
            with safetensors.safe_open(path, "numpy") as file:
                for stored_name in file.keys():  # noqa: SIM118 (not a dict)
                    name = stored_name.removeprefix("transformer.").removeprefix("model.")
                    self._places[name] = (path, stored_name)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> Array:
        path, stored_name = self._places[name]
        self._read.add(name)
        with safetensors.safe_open(path, "numpy") as file:
            return np.asarray(file.get_tensor(stored_name), np.float32)

    def check_all_read(self, checkpoint: str, config: Config) -> None:
        """Raise if a weight was left over: the model that we built would not be the one that was saved."""
        unread = [name for name in self._places if name not in self._read and not _BUFFERS.fullmatch(name)]
        if not unread:
            return
        listed = textwrap.shorten(", ".join(unread), 200)
        saved_as = " or ".join(config.get("architectures") or [config["model_type"]])
        raise RaspAnchorError(
            f"{checkpoint} ({saved_as}) has weights that we know no place for: {listed}. Without them it "
            "would give other answers. If it does not use them, save it again without them."
        )
