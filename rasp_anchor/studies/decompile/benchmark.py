"""Scoring `decompile` on the checkpoints of the published decompiler, by its authors' criterion.

A checkpoint counts if it is called explained, and its program is short enough to read and gives every answer
of 90% of fresh inputs. The model sees those at a random offset in its table of positions, as in training.
"""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.analysis.decompile.decompilation import decompile
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.interop.pretrained import load_pretrained
from rasp_anchor.language.summaries import count
from rasp_anchor.model.model import Model
from rasp_anchor.studies.decompile.benchmark_inputs import LANGUAGES, PROMPTS, draw
from rasp_anchor.studies.study import Findings, Table
from rasp_anchor.tasks.examples import pad
from rasp_anchor.tasks.outputs import outputs_of
from rasp_anchor.tasks.program import Program

_GIVEN = 1500  # inputs
_FRESH = 100
_READABLE = 2000  # characters of statements
_COUNTS = 0.9
_OVERCLAIMED = 0.8


@dataclass(frozen=True)
class Score:
    checkpoint: str
    counts: bool
    explained: bool
    whole_inputs: float
    seconds: float
    statements: str
    reason: str


def score_folder(folder: Path) -> Findings:
    """`folder` has a folder for each checkpoint, under the name that its authors gave it."""
    named = sorted(folder.iterdir()) if folder.is_dir() else []
    checkpoints = [path for path in named if path.is_dir() and _task_of(path) in {*PROMPTS, *LANGUAGES}]
    if not checkpoints:
        raise RaspAnchorError(
            f"{folder} has no checkpoint of the benchmark. Give the folder share/saved_models of a clone of "
            "lacoco-lab/decompiling_transformers."
        )
    scores = list(map(_score, checkpoints))
    overclaimed = sum(score.explained and score.whole_inputs < _OVERCLAIMED for score in scores)
    summary = (
        f"{sum(score.counts for score in scores)} of {len(scores)} checkpoints count. {overclaimed} are "
        f"called explained although the program gives under {_OVERCLAIMED:.0%} of whole inputs."
    )
    rows = [[s.checkpoint, s.counts, s.explained, s.whole_inputs, s.seconds] for s in scores]
    table = Table("Checkpoints", ["checkpoint", "counts", "explained", "whole inputs", "CPU seconds"], rows)
    return Findings([summary], [table], {"scores": list(map(asdict, scores))})


def _task_of(checkpoint: Path) -> str:
    return checkpoint.name.partition("-")[0]


def _score(checkpoint: Path) -> Score:
    task = _task_of(checkpoint)
    rng = np.random.default_rng(0)
    separator = PROMPTS[task][0] + 1 if task in PROMPTS else None
    model = load_pretrained(checkpoint, bos=False, readout="set" if separator is None else "top")
    scored = rasp.indices >= 0 if separator is None else count(rasp.tokens == separator) > 0
    found = decompile(model, [draw(task, rng) for _ in range(_GIVEN)], scored=scored)
    fresh = [draw(task, rng) for _ in range(_FRESH)]
    firsts = [0 if separator is None else tokens.index(separator) for tokens in fresh]
    is_same = [_agrees(model, found.program, *each, rng) for each in zip(fresh, firsts, strict=True)]
    share = float(np.mean(is_same))
    counts = found.explained and share >= _COUNTS and len(found.statements) <= _READABLE
    print(f"{checkpoint.name}: {found!r}, whole inputs {share:.2f}, {found.seconds} s", file=sys.stderr)
    return Score(
        checkpoint.name, counts, found.explained, share, found.seconds, found.statements, found.reason
    )


def _agrees(model: Model, program: Program, tokens: list[int], first: int, rng: np.random.Generator) -> bool:
    offset = rng.integers(max(1, model.max_len - len(tokens)))
    shifted = model.with_weights(model.weights | {"W_pos": np.roll(model.weights["W_pos"], -offset, axis=0)})
    ids = pad(program.vocabulary, [tokens])
    outputs = outputs_of(program, program.expr, ids, None, np.arange(len(tokens))[None] >= first)
    if outputs.failed.any():
        return False
    return [outputs.values[code] for code in outputs.codes[0, first:]] == shifted.run(tokens)[first:]
