"""The page that walks through a model on one input, and runs its weights again in the browser."""

import base64
import os
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rasp_anchor.atomic import write_atomically
from rasp_anchor.display import Drawable
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.reading import has_only_letters
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Value, show
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import SELECTED_WITHIN, Head, Variable
from rasp_anchor.model.model import Model
from rasp_anchor.model.variables import check_settable
from rasp_anchor.report.crowding import crowding_template, plain_refusal
from rasp_anchor.report.diagram import diagram
from rasp_anchor.report.generation import as_prompt, generation_data
from rasp_anchor.report.page import render
from rasp_anchor.report.renaming import new_names, renamed, with_ids_named
from rasp_anchor.report.source import ProgramSource, recorded_listing
from rasp_anchor.report.trace import NOTICEABLE, TraceStep, steps_of, trace, variables_of
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.prompts import PromptTask

MOST_WEIGHTS = 400_000  # that are not zero; each takes 11 bytes of the page
_MOST_TOKENS_LISTED = 40
_GENERATOR = '<meta name="generator" content="rasp-anchor explain{}">'


@dataclass(frozen=True, repr=False)
class Explanation(Drawable):
    """A page that `explain` made. In Jupyter it draws itself.

    Attributes:
        html: The whole page.
        live: Whether the page holds the weights, and so can run other inputs.
        refusal: Why the model refuses the input, or None.

    Examples:
        >>> page = ra.explain(ra.load_program("identity"), [3, 20, 3, 21])  # two anchors
        >>> page.live, page.refusal is not None
        (True, True)
    """

    html: str
    live: bool
    refusal: str | None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to `path`, as one HTML file that needs no network."""
        write_atomically(path, self.html)


def explain(
    subject: Program | Model, tokens: Sequence[Value] | None = None, *, positions: PositionIds | None = None
) -> Explanation:
    """A page that steps through a model on one input, from the program's source down to the weights.

    Args:
        subject: a program, which is compiled here, or a model.
        tokens: the input, or for a prompt task its text, such as "58+67". By default, the program's example.
        positions: its position IDs, if the model reads them. By default, those that the program assigns.

    Examples:
        >>> page = ra.explain(ra.load_program("histogram"), list("hello"))
        >>> page.save("histogram.html")

    Note:
        For a trained model, the page has attention, weights and outputs, but no variables. An input that the
        model refuses raises no error here: the page stops at the cause.
    """
    if isinstance(subject, Model):
        tokens = () if tokens is None else tokens
        return explain_model(subject.for_inputs([tokens]), None, tokens, positions)
    if not isinstance(subject, Program):
        raise RaspAnchorError(
            f"explain takes a program or a model, not a {type(subject).__name__}. "
            "Wrap an expression: ra.Program(expr=..., vocab=..., max_len=...)."
        )
    return explain_model(subject.compile(layout=layout_for(subject)), subject, tokens, positions)


def layout_for(program: Program) -> str:
    """Prompt tasks are compact to be quick at generating, but a reader needs their named variables."""
    return "readable" if isinstance(program, PromptTask) else program.layout


def explain_model(
    model: Model,
    program: Program | None,
    tokens: Sequence[Value] | None,
    positions: PositionIds | None = None,
    name: str = "",
    *,
    embedded: bool = False,
) -> Explanation:
    """The page for a model, with the source of its `program` if known. `name` serves if that has none.

    An `embedded` page is for the playground, which has the source and the input beside it.
    """
    if tokens is None:
        tokens = program.example if program else ()
    generation = None
    if isinstance(program, PromptTask) and positions is None:
        tokens, generation = _generated(program, model, tokens)
        if generation and model.architecture.position_ids:
            # The text may say more than its tokens do, such as where a board's rows end.
            positions = [list(table[: len(tokens)]) for table in program.prompt(generation["text"]).positions]
    if positions is None and model.architecture.position_ids and len(tokens):
        positions = program.assign_positions(tokens) if program and program.assign_positions else None
    names = new_names(model, program.expr if program else None)
    model = renamed(model, names)

    record = trace(model, tokens, positions)
    nonzero_weights = sum(int(np.count_nonzero(array)) for array in model.weights.values())
    is_live = nonzero_weights <= MOST_WEIGHTS and not model.candidates  # a page cannot call the user's code
    spellings = _spellings(model.vocab)
    indices = [model.vocabulary.index(token) for token in tokens]
    tables = [] if positions is None else [list(map(int, table)) for table in positions]
    data = _script_data(model, spellings, is_live)
    refusal = plain_refusal(model, record)
    record["refusal"] = record["refusal"] and with_ids_named(record["refusal"], names)
    for guard in data["guards"]:
        guard["message"] = with_ids_named(guard["message"], names)
    data |= {"trace": record, "input": {"tokens": indices, "positions": tables}, "generation": generation}
    typed = " ".join(spellings[index] for index in indices)
    if generation:
        typed = generation["text"]
        data["input"] = generation.pop("prompt")
        tables = []  # the page works them out

    variables = variables_of(model)
    source = program and ProgramSource(program.expr, variables)
    listings = []
    if not embedded:
        listings = (source and source.listings()) or recorded_listing(variables, names)
    html = render(
        "explain.html",
        name=(program and program.name) or name or "Model",
        description=program.description if program else "",
        model=model,
        steps=steps_of(model),
        source=listings,
        remarks=source.remarks() if source else {},
        diagram=model.circuit and diagram(model.circuit, interactive=True),
        moves_plainly=partial(_moves_plainly, variables),
        typed=typed,
        positions=[" ".join(map(str, table)) for table in tables],
        live=is_live,
        can_type=is_live and (not generation or bool(generation["forms"])),
        embedded=embedded,
        nonzero=nonzero_weights,
        most=MOST_WEIGHTS,
        data=data,
    )
    return Explanation(_sealed(str(html)), is_live, refusal)


def _generated(
    task: PromptTask, model: Model, given: Sequence[Value]
) -> tuple[Sequence[Value], dict[str, Any] | None]:
    """The prompt with the model's response, and the page's data for it. `given` is text or tokens.

    Tokens that go on with another response than the model's are shown as they are, like any other input.
    """
    found = (given, []) if isinstance(given, str) else as_prompt(task, given)
    if found is None:
        return given, None
    text, given_response = found
    reply = task.generate(text, model)
    if given_response != reply.response[: len(given_response)]:
        return given, None
    tokens = [*reply.prompt, *reply.response][: task.prompt(text).length]
    return tokens, generation_data(task, model, text, reply)


def _moves_plainly(variables: Sequence[Variable], head: Head) -> bool:
    """Whether the head moves a variable as it is: whether that is an argument of what the head computes."""
    own_names = {variable.name: variable.origin.name for variable in variables}
    calls = " ".join(variable.origin.expression for variable in variables if variable.name in head.writes)
    moved = re.escape("".join(own_names[name] for name in head.values))
    before = r", ?|(shift|sort|average|load_from_location)\("  # these take what they move first
    return re.search(f"({before}){moved}[,)]", calls) is not None


def script_data(model: Model) -> dict[str, Any]:
    """What `forward.js` needs to run the model, in any page."""
    return _script_data(model, _spellings(model.vocab), is_live=True)


def is_explain_page(path: Path) -> bool:
    """Whether `explain` wrote the file and nobody has changed it, so that writing another loses nothing."""
    try:
        page = path.read_bytes().decode()
    except (OSError, UnicodeDecodeError):
        return False
    found = re.search(_GENERATOR.format("( [0-9a-f]+)?"), page)
    if found is None:
        return False
    has_no_checksum = found[1] is None  # as in a release's pages
    return has_no_checksum or page == _sealed(page.replace(found[0], _GENERATOR.format(""), 1))


def _sealed(page: str) -> str:
    """The page with a checksum of itself."""
    return page.replace(_GENERATOR.format(""), _GENERATOR.format(f" {zlib.crc32(page.encode()):x}"), 1)


def _script_data(model: Model, spellings: list[str], is_live: bool) -> dict[str, Any]:
    """What the page's scripts know of the model. Only a live page gets what it takes to run it."""
    has_numbers = any(type(token) is int for token in model.vocab)  # which the summary shortens to 20..99
    lists_every_token = len(spellings) <= _MOST_TOKENS_LISTED and not has_numbers
    circuit = model.circuit
    guards = circuit.guards if circuit else ()
    numbers = [token if type(token) in (int, float) and abs(token) < 2**53 else None for token in model.vocab]
    return {
        "architecture": asdict(model.architecture),
        "vocab": list(map(show, model.vocab)) if is_live else [],
        "spellings": spellings if is_live else [],
        "numbers": numbers if is_live else [],
        "hasOnlyLetters": has_only_letters(model.vocabulary),
        "vocabSummary": " ".join(spellings) if lists_every_token else model.vocabulary.summary(),
        "readout": {"values": list(map(show, model.readout.values)), "kind": model.readout.kind},
        "variables": [_variable_data(model, variable) for variable in variables_of(model)],
        "guards": [asdict(guard) | {"plain": crowding_template(model, guard)} for guard in guards],
        "output": circuit.output if circuit else [],
        "steps": [_step_data(step) for step in steps_of(model)],
        "weights": _stored(model) if is_live else None,
        "compiledWeights": _stored(model.guardian) if is_live and model.guardian else None,
        "noticeable": NOTICEABLE,
        "selectedWithin": SELECTED_WITHIN,
    }


def _variable_data(model: Model, variable: Variable) -> dict[str, Any]:
    """A number that the author did not name is the compiler's own, on a scale that means nothing."""
    assert model.circuit
    is_settable = variable.named or bool(variable.values)
    try:
        check_settable(model.circuit, variable)
    except RaspAnchorError:
        is_settable = False
    return vars(variable) | {"origin": None, "settable": is_settable}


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
