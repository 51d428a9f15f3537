"""The files of a checkpoint, from a folder or the Hugging Face hub, and the tensors in them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors

from rasp_anchor.errors import RaspAnchorError, import_extra
from rasp_anchor.interop.configs import Config
from rasp_anchor.interop.torch_files import read_torch_file, state_dict_in
from rasp_anchor.model.architecture import Array

# In the order in which transformers looks. An index lists the shards of a model that is in several files.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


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

    def tensors(self, config: Config) -> Mapping[str, Array]:
        """The weights: in the file that the config names, or else in one of the usual places."""
        named = config.get("transformers_weights")
        file, path = self._first_of([named] if named else list(WEIGHT_FILES))
        shards = [path]
        if file.endswith(".index.json"):
            names = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
            shards = [self._first_of([name])[1] for name in names]
        if ".safetensors" in file:
            return StoredTensors(shards)
        parts = [state_dict_in(read_torch_file(shard), str(shard)) for shard in shards]
        return {name: tensor for part in parts for name, tensor in part.items()}

    def _first_of(self, files: list[str]) -> tuple[str, Path]:
        # Offline, nothing says that a sharded model has no single file, so the index must get its turn.
        not_cached = []
        for file in files:
            try:
                if path := self.find(file):
                    return file, path
            except NotCachedError as error:
                not_cached.append(error)
        if not_cached:
            raise not_cached[0]
        raise RaspAnchorError(f"{self.name} has no {files[0]}. Download or save it again.")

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


class StoredTensors(Mapping[str, Array]):
    """Those of some safetensors files. Each is read when it is asked for, as float32."""

    def __init__(self, paths: Iterable[Path]) -> None:
        import_extra("ml_dtypes", "hub")  # teaches NumPy bfloat16
        self._paths: dict[str, Path] = {}
        for path in paths:
            with safetensors.safe_open(path, "numpy") as file:
                self._paths |= dict.fromkeys(file.keys(), path)

    @classmethod
    def of_file(cls, path: Path) -> dict[str, Array]:
        try:
            return dict(cls([path]))
        except (safetensors.SafetensorError, OSError) as error:
            raise RaspAnchorError(
                f"Cannot read {path} ({error}). Check the path, or save it again."
            ) from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, name: str) -> Array:
        with safetensors.safe_open(self._paths[name], "numpy") as file:
            return np.asarray(file.get_tensor(name), np.float32)
