"""Questions that the release answered once, and that the tests ask again. They use public names only.

Each probe runs in a copy of the files that one release stored, and returns JSON. A later version may add keys
to an object, and nothing else; so a set of names is written as an object too. A key that starts with a dot is
a path of names. It is pinned only if the probe's pages of the user docs show all those names.
"""

import dataclasses
import inspect
import io
import json
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import typer
from tracr.rasp import rasp

import rasp_anchor as ra
from rasp_anchor.cli import build_app, main
from rasp_anchor.programs import matrices, permutations

TINY = {"layers": 1, "width": 8, "mlp_width": 8, "batch": 16, "steps": 60, "warmup": 10}
SET_TINY = [word for name, value in TINY.items() for word in ("--set", f"{name}={value}")]
TRAIN = ["train", "identity", "-p", "keys=4,19", *SET_TINY]
SWEEP = 'tasks = [{ name = "identity", parameters = { keys = [4, 19] } }]\nseeds = 2\n\n[set]\n' + "".join(
    f"{name} = {value}\n" for name, value in TINY.items()
)
COMPARE = ["compare", "identity", "--model", "models/trained.safetensors"]
COMPARE += ["--model", "models/trained-rival.safetensors"]
MATRIX_BLOCKS = ["from_tokens", "transpose", "product", "softmax", "normalise_rows"]
MATRIX_BLOCKS += ["relu", "max_min", "inverse", "match2"]
COMPARE_TRAINED = ["compare", "identity", "-p", "keys=4,19", "--recipe", "standard", "--seeds", 1, *SET_TINY]
DECOMPILE = ["decompile", "models/picks.safetensors", "--inputs", "inputs.txt", "--scored", "all"]
# The docs name these, and do not say what is inside them. Some are keyed by findings, such as heads.
OPAQUE = {"patterns", "effect", "likeness", "completeness", "patching_map", "formation", "hypotheses"}
OPAQUE |= {"effects", "refusals", "change", "reading", "control", "prompter"}

PROBES = {}


def probe(*pages, files="1d60209"):
    """`pages` are those of the docs that show what it asks. `files` is the release whose files it reads."""

    def register(function):
        function.pages, function.files = pages, files
        PROBES[function.__name__] = function
        return function

    return register


def copy_of_fixtures(probe, scratch):
    """The copies get one time, as in a fresh clone."""
    stored = Path(__file__).parent / "fixtures" / probe.files
    return shutil.copytree(stored, scratch / "fixtures", copy_function=shutil.copy)


def as_json(value):
    return json.loads(json.dumps(value, default=lambda other: other.tolist()))


def command(*arguments):
    """Runs `rasp-anchor ... --json` in this process, and gives its output with the exit status added."""
    output, errors = io.StringIO(), io.StringIO()
    status = 0
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            main([*map(str, arguments), "--json"])
        except SystemExit as stop:
            status = stop.code or 0
    return {"exit": status, **json.loads(output.getvalue() or "{}")}


def names(listed):
    return dict.fromkeys(sorted(listed), True)


def key_paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path + "[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in OPAQUE:
                yield from key_paths(item, f"{path}.{key}")


def pinned(record, *keys):
    """All the keys of a command's output, at any depth, and the values of some."""
    return {"keys": names(set(key_paths(record))), **{key: record[key] for key in ("exit", *keys)}}


def attributes(value, path=""):
    """The public attributes of a result, and those of the records inside it."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from attributes(item, path + "[]")
    elif dataclasses.is_dataclass(value):
        yield from (f"{path}.{name}" for name in dir(value) if not name.startswith("_"))
        for field in dataclasses.fields(value):
            if field.name not in OPAQUE:
                yield from attributes(getattr(value, field.name), f"{path}.{field.name}")


def parameters(function):
    """How each argument may be passed, and its default. `required` must not grow."""
    found = {"required": []}
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        kind = parameter.kind
        entry = {}
        if kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            entry["place"] = place
        if kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            entry["by name"] = True
        if parameter.default is not parameter.empty:
            entry["default"] = "a function" if callable(parameter.default) else repr(parameter.default)
        elif kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found["required"].append(name)
        found[f"argument {name}"] = entry
    return found


def share_of_ones():
    ones = rasp.numerical(rasp.Map(lambda token: token, rasp.tokens))
    everywhere = rasp.Select(rasp.tokens, rasp.tokens, rasp.Comparison.TRUE)
    return rasp.numerical(rasp.Aggregate(everywhere, ones, default=0))


@probe("interventions.md", "own-task.md", "training.md", "language.md", "position-coupling.md")
def signatures():
    public = {f"ra.{name}": getattr(ra, name) for name in ra.__all__ if name != "RaspAnchorError"}
    public |= {f"matrices.{name}": getattr(matrices, name) for name in MATRIX_BLOCKS}
    public["permutations.is_odd"] = permutations.is_odd
    for name, function in inspect.getmembers(ra.approx, inspect.isfunction):
        if function.__module__ == ra.approx.__name__ and not name.startswith("_"):
            public[f"ra.approx.{name}"] = function
    found = {}
    for name, value in public.items():
        if callable(value) and value not in (ra.Model, ra.Recording):  # the docs never make these
            found[name] = parameters(value)
        if not inspect.isclass(value):
            continue
        members = [member for member in dir(value) if not member.startswith("_")]
        fields = (
            [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        found[f"members of {name}"] = names(f".{member}" for member in members + fields)
        for member in members:
            if inspect.isfunction(getattr(value, member)) and member not in fields:
                found[f"members of {name}"][f".{member}(...)"] = parameters(getattr(value, member))
    return found


@probe()
def flags():
    found = {}
    for name, described in typer.main.get_command(build_app()).commands.items():
        arguments = [given for given in described.params if given.param_type_name == "argument"]
        found[name] = {f"argument {place}": {"count": given.nargs} for place, given in enumerate(arguments)}
        for option in described.params:
            for flag in option.opts if option not in arguments else ():
                default = None if option.default is None else str(option.default)
                found[name][flag] = {"is flag": option.is_flag, "default": default}
                found[name][flag] |= {"repeats": True} if option.multiple else {}
                found[name][flag] |= {} if option.required else {"optional": True}
    return found


@probe("tasks.md", "studies.md")
def catalogue():
    listing = command("list")
    programs = {}
    for row in listing["programs"]:
        kept = {key: row[key] for key in ("kind", "max_len", "causal", "example", "parameters")}
        programs[row["name"]] = kept | {key: names(row[key]) for key in ("splits", "rivals", "recipes")}
    studies = command("reproduce")
    listed = names(study["name"] for study in studies["studies"])
    return {"list": pinned(listing), "reproduce": pinned(studies), "studies": listed, **programs}


@probe("compiler.md", "lesson-2-shift-and-broadcast.ipynb")
def model_files():
    inputs = dict.fromkeys(["readable", "compact", "edited"], ([7, 3, 9, 4, 5], None))
    inputs |= dict.fromkeys(["trained", "trained-rival"], ([43, 33, 13, 3, 20, 89, 44, 24, 56], None))
    inputs["numerical"] = ([1, 0, 0, 1], None)
    copied = [4, 2, "=", 4, 2]
    inputs["position-ids"] = (copied, ra.load_program("coupled-copy").assign_positions(copied))
    found = {}
    for name, (tokens, positions) in inputs.items():
        model = ra.load(f"models/{name}.safetensors")
        model.save("again.safetensors")
        stages = model.stages(tokens, positions=positions)
        found[name] = {
            "outputs": model.run(tokens, positions=positions),
            "outputs once saved again": ra.load("again.safetensors").run(tokens, positions=positions),
            "stages": {site: list(array.shape) for site, array in stages.items()},
            "size": [model.parameters, model.max_len, len(model.vocab)],
            "info": {key: model.info.get(key) for key in ("program", "recipe")},
            "attributes": names(f".{name}" for name in dir(model) if not name.startswith("_")),
            "circuit": names(set(attributes(model.circuit))),
        }
    two_anchors = [3, 7, 3, 9]
    found["refused"] = {
        name: list(ra.load(f"models/{name}.safetensors").attempt([two_anchors])[1])
        for name in ("readable", "compact", "edited")
    }
    return found


@probe("inputs.md", "explain.md", "position-coupling.md", "simulator.md")
def running():
    Path("layer.json").write_text(
        '{"X": [[0.8, 0.2], [0.1, 0.9]], "A": [[0.1, 0.2], [0.4, 0.5]], "V": [[1, 0], [0.3, 0.9]]}'
    )
    export = ["export", "models/readable.safetensors", "--to", "huggingface", "--out", "exported"]
    return {
        "run": pinned(command("run", "identity", 43, 3, 20, 89, "--trace"), "inputs", "outputs"),
        "run sort": pinned(command("run", "sort", *ra.load_program("sort").example), "outputs"),
        "run refused": command("run", "identity", 3, 20, 3, 21),
        "explain": pinned(command("explain", "identity"), "page", "live", "refusal"),
        "generate": command("generate", "addition", "653+49", "-p", "max_size=3"),
        "generate from a file": command(
            "generate", "coupled-copy", "421", "--model", "models/position-ids.safetensors"
        ),
        "simulate": pinned(command("simulate", "layer.json"), "form", "output", "direct"),
        "export": pinned(command(*export)),
    }


@probe("compiler.md", "verify.md", "proof.md")
def compiling():
    found = {}
    for name in ("identity", "reverse", "dyck"):
        for layout in ("readable", "compact"):
            record = command("compile", name, "--layout", layout)
            found[f"compile {name} {layout}"] = pinned(record, "parameters") | {
                "layers": len(record["layers"])
            }
    small = ["identity", "-p", "keys=4,9", "-p", "length=5"]
    for name in ("readable", "edited"):
        model = ["--model", f"models/{name}.safetensors"]
        found[f"verify {name}"] = pinned(
            command("verify", *small, *model, "--samples", 200), "holds", "method"
        )
        found[f"prove {name}"] = pinned(command("verify", *small, *model, "--prove"), "holds", "method")
    model, expr = ra.load("models/numerical.safetensors"), share_of_ones()
    verification = ra.verify(model, expr)
    found["ra.verify"] = {"attributes": names(set(attributes(verification))), "inputs": verification.inputs}
    found["ra.prove"] = names(
        set(attributes(ra.prove(ra.compile(expr, [0, 1], max_len=5, causal=True), expr)))
    )
    return found


@probe("training.md")
def data():
    tasks = {
        "identity": ["--split", "random+anchor-based:anchors=(3,)"],
        "statistical-output": [],
        "s3-parallel": [],
        "addition": ["-p", "train_size=2", "-p", "test_size=3", "-p", "max_size=3"],
    }
    found = {}
    for name, options in tasks.items():
        found[name] = command("data", name, *options, "--size", 3, "--test-size", 2)
        found[name]["lines"] = [Path(file).read_text() for file in found[name]["files"][:2]]
        found[name]["files"] = [Path(file).as_posix() for file in found[name]["files"]]
    return found


def weights_in(folder):
    """Enough of a trained model to tell it from that of any other run."""
    weights = ra.load(f"{folder}/model.safetensors").weights
    return {name: array.ravel()[:4] for name, array in weights.items()}


@probe("training.md", "sweeps.md")
def training():
    facts = ("test_accuracy", "scores")
    found = {}
    for folder in ("finished", "stopped", "fresh"):
        found[folder] = pinned(command(*TRAIN, "--out", folder), *facts) | {"weights": weights_in(folder)}
    found["another seed"] = command(*TRAIN, "--out", "finished", "--seed", 1)

    sweep = command("sweep", "sweep.toml", "--workers", 1, "--out", "sweep")
    found["sweep"] = pinned(sweep) | {"accuracies": [run["test_accuracy"] for run in sweep["runs"]]}
    found["sweep --dry-run"] = pinned(command("sweep", "sweep.toml", "--dry-run"))

    run = ra.train(ra.load_program("identity", keys=(4, 19)), ra.Recipe(**TINY))
    found["ra.train"] = names(set(attributes(run)))
    return found


@probe("comparison.md", "reports.md", "lesson-3-same-accuracy.ipynb")
def comparing():
    record = command(*COMPARE, "--out", "comparison")  # the release's own result.json is there
    found = pinned(record, "task", "split", "report")
    for run in record["runs"]:
        found[run["model"]] = {key: run[key] for key in ("verdict", "hypothesis", "test_accuracy")}
        found[run["model"]]["sites"] = {variable["name"]: variable["site"] for variable in run["variables"]}
    comparison = ra.compare("identity", ra.load("models/trained.safetensors"))
    return found | {"ra.compare": names(set(attributes(comparison)))}


@probe("function-vectors.md")
def heads():
    from rasp_anchor.programs.in_context import PAIRS

    tasks = {name: PAIRS[name][:30] for name in ("last-copy", "first-upper")}
    options = []
    for name, pairs in tasks.items():
        Path(f"{name}.json").write_text(json.dumps([{"input": x, "output": y} for x, y in pairs]))
        options += ["--pairs", f"{name}.json"]
    vectors = command("vectors", "in-context", *options)
    found = ra.function_vectors(ra.load_program("in-context").compile(), tasks)
    return {
        "scan compiled": pinned(command("scan", "identity"), "shift", "broadcast"),
        "scan trained": pinned(
            command("scan", "models/trained.safetensors", "--task", "identity"), "shift", "broadcast"
        ),
        "vectors": pinned(vectors, "heads", "layer", "zero_shot", "few_shot", "with_vector"),
        "ra.function_vectors": names(set(attributes(found))),
    }


@probe("state-tracking.md")
def state_tracking():
    found = {}
    for name in ("s3-associative", "s3-parity-associative"):
        program = ra.load_program(name, max_len=8)
        signature = ra.signature(program.compile(), program, parity=permutations.is_odd, length=8)
        grids = ("same_parity", "opposite_parity", "state_probe", "parity_probe")
        found[name] = {
            "attributes": names(set(attributes(signature))),
            "accuracy": signature.accuracy,
            "agreements": {grid: np.round(getattr(signature, grid), 2) for grid in grids},
        }
    return found


@probe(files="83440fa")
def later_model_files():
    inputs = {
        "picks": [5, 2, 7, 3, 1],
        "digits": [150, 7, 199, 7, 42],
        "steered": [9, 5, 3, 17, 4, 8, 6, 11, 12],
    }
    found = {}
    for name, tokens in inputs.items():
        model = ra.load(f"models/{name}.safetensors")
        model.save("again.safetensors")
        found[name] = {
            "outputs": model.run(tokens),
            "saved again, it is the same": ra.load("again.safetensors").run(tokens) == model.run(tokens),
            "heads": [head.describe() for head in model.circuit.heads] if model.circuit else None,
            "follows": model.info.get("follows"),
        }
    return found | {"export": command("run", "export", "'2'", "'4'", "3")["outputs"][0][-2:]}


@probe("comparison.md", files="83440fa")
def comparison_folder():
    [run] = Path("comparison/models").iterdir()
    tokens = [9, 5, 3, 17, 4, 8, 6, 11, 12]
    stored = [run / "model.safetensors", *sorted(run.glob("checkpoints/*"))]
    found = {
        "logits": {path.name: ra.record(ra.load(path), [tokens]).logits_at(-1)[0, :3] for path in stored}
    }
    again = command(*COMPARE_TRAINED, "--out", "comparison")
    # The changelog's upgrade step: a recipe's name now lists what --set changed.
    [recipe] = again["recipes"]
    assert recipe.startswith("standard (")
    again["recipes"] = {"standard": again["recipes"][recipe]}
    verdicts = [{key: run[key] for key in ("verdict", "test_accuracy")} for run in again["runs"]]
    return found | {"again": pinned(again), "runs": verdicts, "kept": all(map(Path.exists, stored))}


@probe("decompile.md", "lesson-4-decompile.ipynb", files="83440fa")
def decompile_folder():
    task = ra.load_program("decompiled/program.py")
    inputs = task.sampler(np.random.default_rng(0), 50)
    found = ra.decompile(ra.load("models/picks.safetensors"), task)
    return {
        "run": pinned(command("run", "decompiled/program.py", 5, 2, 7, 3, 1), "outputs"),
        "its sampler": inputs[:3],
        "again": pinned(command(*DECOMPILE, "--out", "decompiled"), "explained", "agreement"),
        "ra.decompile": names(set(attributes(found))),
    }
