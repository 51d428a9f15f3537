"""The page that walks through a model on one input, and runs its weights again in the browser."""

import base64
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rasp_anchor.atomic import write_atomically
from rasp_anchor.display import Drawable
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Value, show
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model
from rasp_anchor.report.diagram import diagram
from rasp_anchor.report.page import render
from rasp_anchor.report.source import listings, recorded_listing
from rasp_anchor.report.trace import NOTICEABLE, TraceStep, steps_of, trace, variables_of
from rasp_anchor.tasks.program import Program

MOST_WEIGHTS = 400_000  # that are not zero; each takes 11 bytes of the page
_MOST_TOKENS_LISTED = 40


@dataclass(frozen=True, repr=False)
class Explanation(Drawable):
    """A page that `explain` made. In Jupyter it draws itself."""

    html: str
    live: bool  # whether the page holds the weights, and so can run other inputs
    refusal: str | None  # the assumption that the input breaks, if any

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to `path`, as one HTML file that needs no network."""
        write_atomically(path, self.html)


def explain(
    subject: Program | Model, tokens: Sequence[Value] | None = None, *, positions: PositionIds | None = None
) -> Explanation:
    """A page that steps through a model on one input, from the program's source down to the weights.

    Args:
        subject: a program, which is compiled here, or a model.
        tokens: the input. By default, the program's example.
        positions: its position IDs, if the model reads them. By default, those that the program assigns.
    """
    if isinstance(subject, Model):
        return explain_model(subject, None, () if tokens is None else tokens, positions)
    if not isinstance(subject, Program):
        raise RaspAnchorError(
            f"explain takes a program or a model, not a {type(subject).__name__}. "
            "Wrap an expression: ra.Program(expr=..., vocab=..., max_len=...)."
        )
    tokens = subject.example if tokens is None else tokens
    if positions is None and subject.assign_positions and len(tokens):
        positions = subject.assign_positions(tokens)
    return explain_model(subject.compile(), subject, tokens, positions)


def explain_model(
    model: Model,
    program: Program | None,
    tokens: Sequence[Value],
    positions: PositionIds | None,
    name: str = "",
) -> Explanation:
    """The page for a model, with the source of its `program` if known. `name` serves if that has none."""
    record = trace(model, tokens, positions)
    nonzero_weights = sum(int(np.count_nonzero(array)) for array in model.weights.values())
    is_live = nonzero_weights <= MOST_WEIGHTS
    spellings = _spellings(model.vocab)
    variables = variables_of(model)
    source = listings(program.expr, variables) if program else []
    html = render(
        "explain.html",
        name=(program and program.name) or name or "Model",
        description=program.description if program else "",
        model=model,
        steps=steps_of(model),
        source=source or recorded_listing(variables),
        diagram=model.circuit and diagram(model.circuit, interactive=True),
        typed=" ".join(spellings[model.vocabulary.index(token)] for token in tokens),
        positions=[] if positions is None else [" ".join(map(str, table)) for table in positions],
        live=is_live,
        nonzero=nonzero_weights,
        most=MOST_WEIGHTS,
        data=_script_data(model, spellings, is_live) | {"trace": record},
    )
    return Explanation(str(html), is_live, record["refusal"])


def is_explain_page(path: Path) -> bool:
    """Whether `explain` wrote the file, so that writing another there loses nothing."""
    try:
        return b'<meta name="generator" content="rasp-anchor explain">' in path.read_bytes()
    except OSError:
        return False


def _script_data(model: Model, spellings: list[str], is_live: bool) -> dict[str, Any]:
    """What the page's scripts know of the model. Only a live page gets what it takes to run it."""
    has_numbers = any(type(token) is int for token in model.vocab)  # which the summary shortens to 20..99
    lists_every_token = len(spellings) <= _MOST_TOKENS_LISTED and not has_numbers
    circuit = model.circuit
    return {
        "architecture": asdict(model.architecture),
        "vocab": list(map(show, model.vocab)) if is_live else [],
        "spellings": spellings if is_live else [],
        "vocabSummary": " ".join(spellings) if lists_every_token else model.vocabulary.summary(),
        "readout": {"values": list(map(show, model.readout.values)), "numerical": model.readout.numerical},
        "variables": [vars(variable) | {"origin": None} for variable in variables_of(model)],
        "guards": [asdict(guard) for guard in circuit.guards] if circuit else [],
        "output": circuit.output if circuit else [],
        "steps": [_step_data(step) for step in steps_of(model)],
        "weights": _stored(model) if is_live else None,
        "compiledWeights": _stored(model.guardian) if is_live and model.guardian else None,
        "noticeable": NOTICEABLE,
    }


def _step_data(step: TraceStep) -> dict[str, Any]:
    heads = [asdict(head) if head else None for head in step.heads]
    return {"kind": step.kind, "stage": step.stage, "layer": step.layer, "title": step.title, "heads": heads}


def _spellings(tokens: Sequence[Value]) -> list[str]:
    """What to type for each token. Quotes tell "1" from 1, and show blanks."""
    counts = Counter(map(show, tokens))

    def spelling(token: Value) -> str:
        text = show(token)
        is_plain_word = counts[text] == 1 and text.isprintable() and text.split() == [text]
        return repr(token) if isinstance(token, str) and not is_plain_word else text

    return [spelling(token) for token in tokens]


def _stored(model: Model) -> dict[str, Any]:
    return {name: _sparse(array) for name, array in model.weights.items()}


def _sparse(array: Array) -> dict[str, Any]:
    """The entries that are not zero, as base64 of the little-endian arrays that the browser reads."""
    places = np.flatnonzero(array)
    values = array.reshape(-1)[places]
    return {
        "shape": array.shape,
        "places": base64.b64encode(places.astype("<u4").data).decode(),
        "values": base64.b64encode(values.astype("<f4").data).decode(),
    }
