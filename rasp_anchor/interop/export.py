"""A folder that another library loads: weights, the ground truth and a README."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.numpy

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.files.results import result_folder
from rasp_anchor.interop.conventions import GROUND_TRUTH
from rasp_anchor.interop.guarding import GuardedModel, with_guards
from rasp_anchor.interop.huggingface import norm_comes_after, to_huggingface
from rasp_anchor.interop.instructions import BIDIRECTIONAL_SINCE, LoadingInstructions
from rasp_anchor.interop.lens_export import to_native
from rasp_anchor.interop.lexicon import Lexicon
from rasp_anchor.interop.uniform import ConvertedModel
from rasp_anchor.model.architecture import rare_features
from rasp_anchor.model.model import Model
from rasp_anchor.model.storage import to_json

FORMAT_VERSION = 1  # of ground_truth.json
TARGETS = ("huggingface", "transformer-lens")

_CONFIG_FOR_OLD = "config.0.0.0.json"
_CONFIG_FOR_NEW = f"config.{BIDIRECTIONAL_SINCE}.0.json"
_FILES = (
    "config.json",
    _CONFIG_FOR_OLD,
    _CONFIG_FOR_NEW,
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    GROUND_TRUTH,
    "README.md",
)


def export(
    model: Model, folder: str | os.PathLike[str], *, to: str, guards: bool = True, force: bool = False
) -> dict[str, Any]:
    """Write a model, with its ground truth, as a folder that another library loads.

    Args:
        model: a compiled or trained model.
        folder: where to write. It is made if need be, and its other files stay.
        to: "huggingface" or "transformer-lens".
        guards: add heads and neurons that answer `<refused>` where an input breaks one of a compiled model's
            assumptions. Without them, such an input gets an answer that means nothing.
        force: replace the files of an earlier export.

    Returns:
        The names of the `files`, `notes` on how the export differs from the model, and code to `load` it.

    Examples:
        >>> model = ra.compile(ra.shift(rasp.tokens), vocab="abc", max_len=4, causal=True)
        >>> written = ra.export(model, "previous", to="huggingface")
        >>> "ground_truth.json" in written["files"]
        True
        >>> ra.load_pretrained("previous").run(["a", "b"])[-1]
        'a'

    Note:
        It needs the extra `hub`, and no torch. An export is right in float32, and not in half precision. A
        model that the format cannot hold is refused. One with edited weights needs `guards=False`.
    """
    return export_when_ready(lambda: model, folder, to=to, guards=guards, force=force)


def export_when_ready(
    make_model: Callable[[], Model], folder: str | os.PathLike[str], *, to: str, guards: bool, force: bool
) -> dict[str, Any]:
    """`export` for a model that takes time to compile, which starts only once the folder is claimed."""
    if to not in TARGETS:
        raise unknown("export format", to, TARGETS)
    with result_folder(folder, _FILES, force=force) as out:
        files, instructions = _files_of(make_model(), to, guards)
        out.write(files)
    return {
        "to": to,
        "out": str(folder),
        "files": sorted(files),
        "notes": instructions.notes(),
        "load": instructions.code(str(folder)),
    }


def _files_of(model: Model, to: str, guards: bool) -> tuple[dict[str, str | bytes], LoadingInstructions]:
    if "pretrained" in model.info:
        raise RaspAnchorError(
            f"Both libraries load {model.info['pretrained']} as it is. Give them that name."
        )
    if not model.readout.numerical:
        model.require_top_token("An export")
    if features := rare_features(model.weights, model.architecture):
        raise RaspAnchorError(
            f"An export cannot hold {' or '.join(features)}. Use the library that the model came from."
        )
    has_assumptions = model.circuit and model.circuit.assumptions
    guarded = with_guards(model) if guards and has_assumptions else None
    if guarded:
        model = guarded.model
    lexicon = Lexicon(model)
    files: dict[str, str | bytes] = {}
    is_native = to == "transformer-lens" and not norm_comes_after(model)
    if is_native:
        converted = to_native(model)
        output_ids = list(range(model.readout.width))
    else:
        converted = to_huggingface(model, lexicon)
        output_ids = lexicon.output_ids
        files |= lexicon.tokenizer_files(model.max_len + lexicon.has_bos)

    needs_new_transformers = not is_native and not model.causal
    configs = _versioned(converted.config) if needs_new_transformers else {"config.json": converted.config}
    files |= {name: json.dumps(config, indent=2) for name, config in configs.items()}
    files["model.safetensors"] = _weights_file(converted)
    truth = _ground_truth(model, lexicon, output_ids) | _guard_record(guarded, output_ids)
    truth["scaled_columns"] = [
        {"column": column, "factor": factor} for column, factor in converted.scaled_columns.items()
    ]
    files[GROUND_TRUTH] = json.dumps(truth)
    instructions = LoadingInstructions(model, lexicon, converted, to, is_native, has_guards=bool(guarded))
    files["README.md"] = instructions.readme()
    return files, instructions


def _versioned(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Configs by file name, which make a `transformers` that would ignore `is_causal` refuse the model.

    Of the files under `configuration_files`, transformers reads the newest that is not newer than itself.
    Old releases so meet a model type that they do not know, and show it in their error.
    """
    refusal = f"this bidirectional model needs transformers {BIDIRECTIONAL_SINCE} or later"
    return {
        "config.json": config | {"configuration_files": [_CONFIG_FOR_OLD, _CONFIG_FOR_NEW]},
        _CONFIG_FOR_OLD: {"model_type": refusal},
        _CONFIG_FOR_NEW: config,
    }


def _weights_file(converted: ConvertedModel) -> bytes:
    tensors = {name: np.ascontiguousarray(array, np.float32) for name, array in converted.tensors.items()}
    return safetensors.numpy.save(tensors, {"format": "pt"})


def _ground_truth(model: Model, lexicon: Lexicon, output_ids: list[int]) -> dict[str, Any]:
    """What each id and logit means. `output_ids` gives the export's logit for each of the model's."""
    tokens = [
        {"id": index, "text": lexicon.words[index], "value": to_json(token)}
        for index, token in enumerate(model.vocab, start=int(lexicon.has_bos))
    ]
    is_numerical = model.readout.numerical
    value_logits = output_ids[1:] if is_numerical else output_ids
    outputs = [
        {"logit": logit, "value": to_json(value)}
        for logit, value in zip(value_logits, model.readout.values, strict=True)
    ]
    return {
        "version": FORMAT_VERSION,
        "causal": model.causal,
        "max_len": model.max_len,
        "bos_id": 0 if lexicon.has_bos else None,
        "tokens": tokens,
        "outputs": outputs,
        "number_logit": output_ids[0] if is_numerical else None,
        **_circuit_record(model),
        "error_bound": model.error_bound,
    }


def _guard_record(guarded: GuardedModel | None, output_ids: list[int]) -> dict[str, Any]:
    if guarded is None:
        return {"guards": [], "refusal": None}
    guards = [
        {"kind": guard.kind, "assumption": guard.assumption, **asdict(parts)}
        for guard, parts in guarded.guards
    ]
    return {"guards": guards, "refusal": {"logit": output_ids[-1], **asdict(guarded.refusal)}}


def _circuit_record(model: Model) -> dict[str, Any]:
    circuit = model.circuit
    if circuit is None:
        lists = ("variables", "heads", "edges", "output_variables", "assumptions")
        return {"layout": None} | {key: [] for key in lists}
    variables = [asdict(variable) for variable in circuit.variables]
    for variable in variables:
        del variable["node"]  # means something only to the compiler
    return {
        "layout": circuit.layout,
        "variables": variables,
        "heads": [asdict(head) for head in circuit.heads],
        "edges": circuit.edges(),
        "output_variables": circuit.output,
        "assumptions": circuit.assumptions,
    }
