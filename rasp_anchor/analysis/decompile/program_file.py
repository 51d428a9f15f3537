"""The whole of `program.py`: the statements, and what makes them a program that the commands take."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from rasp_anchor.analysis.decompile.source import ANSWER, wrapped
from rasp_anchor.analysis.inputs import Inputs
from rasp_anchor.language.origin import Expr
from rasp_anchor.language.values import Bools, Value
from rasp_anchor.tasks.examples import PAD, Examples, last_positions

INPUTS_FILE = "inputs.json"
_SAMPLER = f'''
def sample(rng, count):
    """Draws from the inputs that the program was found and tested on."""
    inputs = json.loads(Path(__file__).with_name("{INPUTS_FILE}").read_text())
    return [inputs[row] for row in rng.integers(len(inputs), size=count)]
'''
_TUPLE_SAMPLER = f'''
def as_tuple(value):
    """JSON has only lists."""
    return tuple(map(as_tuple, value)) if isinstance(value, list) else value

{_SAMPLER.replace("[inputs[row] for", "[list(as_tuple(inputs[row])) for")}'''
_IMPORTS = "from tracr.rasp import rasp\n\nimport rasp_anchor as ra"


def program_file(summary: str, statements: str, inputs: Inputs) -> str:
    """It defines `program`: an `ra.Task` if its scored positions can be written down, or an `ra.Program`."""
    frame = inputs.frame
    arguments = [f"expr={ANSWER},", _vocabulary(frame.vocabulary.tokens), f"max_len={frame.max_len},"]
    arguments.append(f"causal={frame.causal},")
    scored = None if frame.position_ids else _scored(inputs.search, frame.causal)
    if scored is None:
        arguments += [f"position_ids={frame.position_ids},"] * bool(frame.position_ids)
        parts = [_IMPORTS, statements]
    else:
        arguments += ["sampler=sample,", *scored]
        has_tuples = any(isinstance(token, tuple) for token in frame.vocabulary.tokens)
        parts = [
            "import json\nfrom pathlib import Path",
            _IMPORTS,
            statements,
            _TUPLE_SAMPLER if has_tuples else _SAMPLER,
        ]
    kind = "Program" if scored is None else "Task"
    definition = f"program = ra.{kind}(\n" + textwrap.indent("\n".join(arguments), "    ") + "\n)"
    docstring = textwrap.fill(f'"""{summary}"""', 100)
    return "\n\n".join([docstring, *parts, definition]) + "\n"


def built(source: str) -> Expr:
    """The S-op that the text of a `program.py` builds."""
    names: dict[str, Expr] = {"__name__": "program"}
    exec(compile(source, "program.py", "exec"), names)
    return names[ANSWER]


def _vocabulary(tokens: Sequence[Value]) -> str:
    """With each run of whole numbers as a range."""
    runs: list[list[Value]] = []
    for token in tokens:
        follows = runs and type(token) is int and type(runs[-1][-1]) is int and token == runs[-1][-1] + 1
        if follows:
            runs[-1].append(token)
        else:
            runs.append([token])
    if len(runs) == 1 and len(tokens) > 1:
        return f"vocab=range({tokens[0]}, {tokens[-1] + 1}),"
    items = []
    for run in runs:
        items += [f"*range({run[0]}, {run[-1] + 1}),"] if len(run) > 3 else [f"{token!r}," for token in run]
    return wrapped("vocab=[", items, "],")


def _scored(examples: Examples, causal: bool) -> list[str] | None:
    """The arguments of `ra.Task` that score the same positions, if a common rule does."""
    if (examples.scored == last_positions(examples.tokens)).all():
        return []
    is_token = examples.tokens != PAD
    for text, mask in _rules(examples, causal):
        if ((mask & is_token) == examples.scored).all():
            return [f"scored={text},"]
    return None


def _rules(examples: Examples, causal: bool) -> Iterator[tuple[str, Bools]]:
    tokens = examples.tokens
    first = int(examples.scored.any(axis=0).argmax())
    yield f"rasp.indices >= {first}", np.arange(tokens.shape[1]) >= first

    start = int(examples.scored[0].argmax())
    at_start = tokens[0, start]
    yield f"rasp.tokens == {examples.vocabulary.tokens[at_start]!r}", tokens == at_start
    for separator in tokens[0, max(start - 1, 0) : start + 1]:
        spelt = repr(examples.vocabulary.tokens[separator])
        select = f"rasp.Select(rasp.tokens, rasp.tokens, lambda key, _: key == {spelt})"
        is_separator = tokens == separator
        earlier = "" if causal else " & rasp.Select(rasp.indices, rasp.indices, rasp.Comparison.LEQ)"
        seen = f"rasp.SelectorWidth({select}{earlier}) > 0"
        has_seen = is_separator.cumsum(axis=1) > 0
        yield seen, has_seen
        for unscored in (separator, tokens[0, examples.lengths[0] - 1]):  # an end token, perhaps
            but = f"rasp.tokens != {examples.vocabulary.tokens[unscored]!r}"
            yield f"({seen}) & ({but})", has_seen & (tokens != unscored)
