"""A run's folder: `state` while it trains, then `model.safetensors` and, last of all, `result.json`."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.results import ResultFolder, result_folder
from rasp_anchor.language.fingerprint import is_certain
from rasp_anchor.model.model import Model, load
from rasp_anchor.model.storage import to_json
from rasp_anchor.training.resume import differences, load_snapshot, warn_of_doubt
from rasp_anchor.training.run import Run

RunRecord = dict[str, Any]  # what `result.json` holds

STATE = "state"
MODEL = "model.safetensors"
RESULT = "result.json"

_VERSION = 1
_NEEDED = {"has_model", "status", "diverged_at", "test_accuracy", "scores", "curve", "parameters", "seconds"}
_REMEDY = "Choose another --out, or add --force"


@contextmanager
def run_folder(path: Path, settings: dict[str, Any], force: bool = False) -> Iterator["RunFolder"]:
    """Lock the folder of the run with these settings. Files of anything else raise, unless `force` is set."""

    def is_this_run(_: Path) -> bool:
        if (path / STATE).exists():
            load_snapshot(path / STATE, settings, _REMEDY)
            return True
        return _read_record(path, settings) is not None

    with result_folder(path, [STATE, MODEL, RESULT], force=force, is_repeat=is_this_run) as claimed:
        yield RunFolder(claimed, settings, force)


def check_run_folder(path: Path, candidates: Sequence[dict[str, Any]], force: bool) -> None:
    """Raise now unless the folder is free for one of the runs with these settings."""
    for settings in candidates[1:]:
        with suppress(RaspAnchorError), run_folder(path, settings, force):
            return
    with run_folder(path, candidates[0], force):
        return


class RunFolder:
    """A locked folder that holds this run, or nothing, or what `force` allows to be replaced."""

    def __init__(self, claimed: ResultFolder, settings: dict[str, Any], force: bool) -> None:
        self._claimed = claimed
        self._settings = settings
        self._force = force
        self.state = claimed.path / STATE

    def finished(self) -> RunRecord | None:
        """The run's result, if it is there and whole. Otherwise the run is to be trained, or resumed."""
        if self.state.exists():
            try:
                load_snapshot(self.state, self._settings)
                return None
            except RaspAnchorError:
                if not self._force:
                    raise
                self._claimed.remove(STATE)
        record = _stored_record(self._claimed.path, self._settings)
        if record is None or (record["has_model"] and not self._model_is_whole()):
            return None
        if not is_certain(record["settings"].get("program")):
            warn_of_doubt(self._claimed.path)
            return None
        return record

    def store(self, run: Run, source: str, parameters: Mapping[str, Any]) -> RunRecord:
        """`source` and `parameters` name the task in the model file, as they do in a compiled one."""
        record = {"version": _VERSION, **run.record()}
        record["has_model"] = run.model is not None
        record["settings"] = self._settings
        if run.model:
            run.model.info["program"] = Path(source).name
            run.model.info["parameters"] = {key: to_json(value) for key, value in parameters.items()}
        self.hold(run.model, record)
        return record

    def hold(self, model: Model | None, record: RunRecord) -> None:
        """Write a finished run, which may have been trained in another folder."""
        if model:
            model.save(self._claimed.path / MODEL)
        else:
            self._claimed.remove(MODEL)  # that of a run which `force` replaces
        self._claimed.write({RESULT: json.dumps(record, indent=1) + "\n"})
        self._claimed.remove(STATE)

    def _model_is_whole(self) -> bool:
        path = self._claimed.path / MODEL
        if not path.exists():
            return False
        try:
            info = load(path).info  # which checks the file's checksum
        except RaspAnchorError:
            warnings.warn(f"{path} is damaged, so the run is trained again.", RaspAnchorWarning, stacklevel=1)
            return False
        trained_with = {"task": info.get("task"), "seed": info.get("seed"), **info.get("recipe", {})}
        is_this_run = trained_with.items() <= self._settings.items()
        if not is_this_run and not self._force:
            raise RaspAnchorError(f"{path} is not the model of the run in {RESULT}. {_REMEDY}.")
        return is_this_run


def _stored_record(path: Path, settings: dict[str, Any]) -> RunRecord | None:
    """The record in the folder `path`, if it is that of this run, whatever the state of the other files."""
    try:
        return _read_record(path, settings)
    except RaspAnchorError:
        return None


def _read_record(path: Path, settings: dict[str, Any]) -> RunRecord | None:
    file = path / RESULT
    if not file.exists():
        return None
    damaged = RaspAnchorError(f"{file} is damaged or is not a run's result. {_REMEDY}.")
    try:
        record: RunRecord = json.loads(file.read_bytes())
        changed = differences(record["settings"], settings)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged from error
    if changed:
        raise RaspAnchorError(f"{path} holds a run with other settings ({changed}). {_REMEDY}.")
    if not record.keys() >= _NEEDED:
        raise damaged
    return record
