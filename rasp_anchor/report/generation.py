"""What the step-through page needs to answer prompts: it cannot run a task's Python `read` and `write`.

Both are simple in practice, so they are described as data, found by calling them on random prompts. The page
takes only prompts of a form whose description held on every call, and it shows the tokens that it ran.
"""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Value, identity, show
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.prompts import END, SEPARATOR, Prompt, PromptTask, Reply

_LARGEST_TYPED = 10  # the size of the largest prompt that can be typed into the page
_DRAWS = 1000
_MOST_FORMS = 120
_PROBES = 32


def as_prompt(task: PromptTask, tokens: Sequence[Value]) -> tuple[str, list[Value]] | None:
    """The text of the prompt that `tokens` start with, and the tokens after it. None if there is none."""
    listed = list(tokens)
    if SEPARATOR not in listed:
        return None
    end = listed.index(SEPARATOR)
    words = [show(token) for token in listed[:end]]
    for text in "".join(words), " ".join(words):
        try:
            if list(task.prompt(text).tokens) == listed[: end + 1]:
                return text, listed[end + 1 :]
        except RaspAnchorError:
            continue
    return None


def generation_data(task: PromptTask, model: Model, text: str, reply: Reply) -> dict[str, Any]:
    """The reply to `text`, and how the page may read another prompt and write its answer."""
    rng = np.random.default_rng(0)
    largest = min(_LARGEST_TYPED, task.max_size)
    drawn = [text.strip().removesuffix(SEPARATOR), *(task.sampler(rng, 1, largest) for _ in range(_DRAWS))]
    digits = sorted(set(re.findall("[0-9]", "".join(drawn))))
    writing = _writing(task, drawn[0], digits, rng)
    shapes = dict.fromkeys(re.sub("[0-9]", "#", "".join(each.split())) for each in drawn)
    shapes |= dict.fromkeys(shape[::-1] for shape in shapes)  # a sampler may draw only one order of operands
    forms = {}
    for shape in list(shapes)[:_MOST_FORMS] if writing else []:
        if "#" in shape and (form := _form(task, model, shape, digits, rng)):
            forms[shape] = form
    prompt = task.prompt(text)
    indices = [model.vocabulary.index(token) for token in prompt.tokens]
    positions = [list(map(int, table)) for table in prompt.positions]
    return {
        "prompt": {"tokens": indices, "positions": positions} if writing else None,
        "text": text,
        "end": END,
        "digits": "".join(digits),
        "largest": largest,
        "forms": forms,
        "writing": writing,
        "reply": {"answer": reply.answer, "start": len(reply.prompt), "ended": reply.ended},
    }


def _form(
    task: PromptTask, model: Model, shape: str, digits: list[str], rng: np.random.Generator
) -> dict[str, Any] | None:
    """The layout of prompts such as `##+#`. Each token is a constant, or a copy of one typed character."""
    drawn = rng.choice(digits, (_PROBES, shape.count("#"))).tolist()
    texts = [shape.replace("%", "%%").replace("#", "%s") % tuple(row) for row in drawn]
    try:
        prompts = [task.prompt(text) for text in texts]
        task.check_fits(model, prompts[0])
    except RaspAnchorError:
        return None

    def layout(prompt: Prompt) -> tuple[int, list[list[int]]]:
        return len(prompt.tokens), [list(map(int, table)) for table in prompt.positions]

    if any(layout(prompt) != layout(prompts[0]) for prompt in prompts):
        return None
    typed = list(zip(*texts, strict=True))  # for each character, what the probes have there
    slots = []
    for tokens in zip(*(prompt.tokens for prompt in prompts), strict=True):
        words = tuple(map(show, tokens))
        if len(set(map(identity, tokens))) == 1:
            slots.append({"token": model.vocabulary.index(tokens[0])})
        elif words in typed:
            slots.append({"character": typed.index(words)})
        else:
            return None
    return {"slots": slots, "positions": layout(prompts[0])[1]}


def _writing(
    task: PromptTask, text: str, digits: list[str], rng: np.random.Generator
) -> dict[str, Any] | None:
    """How `write` turns a response into the answer: in which order, and which part of it."""
    tokens = [token for token in task.vocabulary.tokens if show(token) in digits]
    if not tokens or len(tokens) != len(digits):  # a typed digit must name one token
        return None
    responses = [[token] * 2 for token in tokens]
    for _ in range(4 * _PROBES):
        responses.append([tokens[place] for place in rng.integers(len(tokens), size=rng.integers(1, 6))])
    try:
        answers = [task.write(text, response) for response in responses]
    except Exception:  # the author's function need not take a response that does not fit the prompt
        return None
    for backwards, part in product((False, True), ("all", "number", "last")):
        if answers == [_written(response, backwards, part) for response in responses]:
            return {"backwards": backwards, "part": part}
    return None


def _written(response: list[Value], backwards: bool, part: str) -> str:
    """`writeAnswer` of prompts.js."""
    digits = "".join(map(show, response[::-1] if backwards else response))
    return {"all": digits, "number": digits.lstrip("0") or digits[:1], "last": digits[-1:]}[part]
