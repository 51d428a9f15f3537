"""`PromptTask`: a program that answers a prompt token by token, with position IDs of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Value, identity, show
from rasp_anchor.model.generation import generate
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.recipe import Recipe

END = "$"  # the output that ends a response
SEPARATOR = "="  # the last token of every prompt
_LARGEST = 2048  # a prompt of each size is drawn at once, before the compiler's limits can refuse it


@dataclass(frozen=True)
class Prompt:
    """What a task's `read` makes of typed text."""

    tokens: Sequence[Value]
    positions: PositionIds  # of the prompt, and then of the longest response that may follow it

    @property
    def length(self) -> int:
        """The tokens in the prompt and its response together."""
        return len(self.positions[0])

    @property
    def tables(self) -> tuple[int, ...]:
        """How many IDs each table needs."""
        return tuple(max(table) + 1 for table in self.positions)


@dataclass(frozen=True)
class Reply:
    """What `PromptTask.generate` returns.

    Attributes:
        answer: The response as text.
        prompt: The prompt's tokens.
        response: The tokens that the model wrote, without the end token.
        ended: False if the model was still writing when the position IDs ran out.

    Examples:
        >>> reply = ra.load_program("addition", max_size=5).generate("653+49")
        >>> reply.answer, reply.response, reply.ended
        ('702', [2, 0, 7, 0], True)
    """

    answer: str
    prompt: list[Value]
    response: list[Value]
    ended: bool


def _spell(_: str, response: Sequence[Value]) -> str:
    return "".join(map(show, response))


@dataclass(frozen=True, eq=False, kw_only=True)
class PromptTask(Program):
    """A causal program that answers a prompt token by token.

    From the `=` that ends a prompt, the program's output is the next token, and at last `$`. A size is the
    task's own measure of a prompt, such as its number of digits. The task takes the arguments of
    `ra.Program`, apart from the length and the positions, which it works out; and these.

    Args:
        read: Turns typed text into the prompt's tokens and one or two lists of position IDs. The IDs cover
            the prompt and the longest response that may follow it.
        write: Turns that text and a response into the answer. By default, it joins the response's tokens.
        sampler: `sampler(rng, smallest, largest)` draws the text of one prompt, of a size in that range.
        max_size: The largest size that the compiled model has room for.
        train_size: Training draws sizes up to this.
        test_size: The size that a trained model is tested on, and has room for.
        recipes: `ra.Recipe`s that suit the task, by name. The first is the default.

    Examples:
        A task that copies digits, by giving each digit of the copy the ID of its original:

        >>> def read(text):
        ...     digits = [int(character) for character in text.replace(" ", "")]
        ...     places = list(range(1, len(digits) + 1))
        ...     return [*digits, "="], [[*places, 0, *places]]
        >>> def sample(rng, smallest, largest):
        ...     return "".join(map(str, rng.integers(10, size=rng.integers(smallest, largest + 1))))
        >>> ids = ra.position_ids()
        >>> ahead = rasp.Select(ids, ids, lambda key, query: key == query + 1)
        >>> copy = rasp.Aggregate(ahead, rasp.tokens, default="$")
        >>> task = ra.PromptTask(expr=copy, vocab=[*range(10), "="], read=read, sampler=sample, max_size=20)
        >>> task.generate("2024").answer
        '2024'

    Note:
        Prompts of one size must take equally many tokens and IDs. `read` should also accept its own tokens
        with spaces between, which is how the command `run` gets the IDs.
    """

    read: Callable[[str], tuple[Sequence[Value], PositionIds]]
    write: Callable[[str, Sequence[Value]], str] = _spell
    sampler: Callable[[np.random.Generator, int, int], str]
    max_size: int
    train_size: int = 10
    test_size: int = 20
    recipes: Mapping[str, Recipe] = field(default_factory=dict)
    causal: bool = field(default=True, init=False)
    max_len: int = field(init=False)
    position_ids: tuple[int, ...] = field(init=False)
    assign_positions: Callable[[Sequence[Value]], PositionIds] = field(init=False)

    def __post_init__(self) -> None:
        for name in ("max_size", "train_size", "test_size"):
            size = getattr(self, name)
            if type(size) is not int or not 1 <= size <= _LARGEST:
                raise RaspAnchorError(f"{name} is {size!r}. Give a whole number from 1 to {_LARGEST}.")
        if self.test_size <= self.train_size:
            raise RaspAnchorError(
                f"test_size is {self.test_size}, but tests must be longer than training prompts. "
                f"Raise it above train_size, {self.train_size}."
            )
        largest = self.prompt_of_size(self.max_size)
        object.__setattr__(self, "max_len", largest.length)
        object.__setattr__(self, "position_ids", largest.tables)
        object.__setattr__(self, "assign_positions", self._positions_of)

    def prompt(self, text: str) -> Prompt:
        """The tokens and position IDs of typed text, which may end in `=`."""
        result = _call("read", self.read, _bare(text))
        try:
            prompt = Prompt(*result)
            valid = _is_well_formed(prompt)
        except (TypeError, IndexError, ValueError):
            valid = False
        if not valid:
            raise RaspAnchorError(
                f"`read` must return the prompt's tokens, ending in {SEPARATOR!r}, and a list of one or two "
                "equally long lists of position IDs, from 0, for the prompt and the response together."
            )
        return prompt

    def sample(self, rng: np.random.Generator, smallest: int, largest: int) -> Prompt:
        """A random prompt with a size between the bounds, inclusive."""
        return self.prompt(_call("sampler", self.sampler, rng, smallest, largest))

    def prompt_of_size(self, size: int) -> Prompt:
        """One prompt that stands for all of its size: they take equally many tokens and IDs."""
        return self.sample(np.random.default_rng(0), size, size)

    def generate(self, text: str, model: Model | None = None) -> Reply:
        """Answer typed text with `model`, or else with the compiled program."""
        prompt = self.prompt(text)
        model = model or self.compile()
        self.check_fits(model, prompt)
        positions = prompt.positions if model.architecture.position_ids else None
        outputs = generate(model, prompt.tokens, end=END, length=prompt.length, positions=positions)
        ended = outputs[-1] == END
        response = outputs[:-1] if ended else outputs
        answer = _call("write", self.write, _bare(text), response)
        return Reply(answer, list(prompt.tokens), response, ended)

    def check_fits(self, model: Model, prompt: Prompt) -> None:
        """Raise unless `model` is one of this task, with room for `prompt` and its response."""
        tables = model.architecture.position_ids
        same_tokens = set(map(identity, model.vocab)) == set(map(identity, self.vocabulary.tokens))
        same_tables = len(tables) in (0, len(prompt.tables))  # a baseline has none
        if not same_tokens or not same_tables or END not in model.readout.values:
            raise RaspAnchorError(
                f"The model does not have the tokens, the position tables and the output {END!r} of "
                f"{self.name or 'this task'}. Use a model that was compiled or trained from it."
            )
        needs = [("tokens", prompt.length, model.max_len)]
        for needed, room in zip(prompt.tables, tables, strict=False):
            needs.append(("position IDs", needed, room))
        verb, size = ("compile", "max_size") if model.circuit else ("train", "test_size")
        for what, needed, room in needs:
            if needed > room:
                raise RaspAnchorError(
                    f"The prompt and its response take {needed} {what}, but the model has room for {room}. "
                    f"Shorten the prompt, or {verb} with a larger {size} (--param {size}=...)."
                )

    def _positions_of(self, tokens: Sequence[Value]) -> PositionIds:
        """The IDs of a prompt's tokens, followed by any part of a response."""
        listed = list(tokens)
        if SEPARATOR not in listed:
            raise RaspAnchorError(
                f"The input has no {SEPARATOR!r}, so its position IDs are unknown. End the prompt with one."
            )
        given = listed[: listed.index(SEPARATOR) + 1]
        prompt = self.prompt(" ".join(map(show, given)))
        if list(prompt.tokens) != given:
            raise RaspAnchorError(
                f"The prompt is not in the model's format. Write it as {' '.join(map(show, prompt.tokens))}"
                ", or use `generate`, which does so itself."
            )
        if len(listed) > prompt.length:
            raise RaspAnchorError(
                f"The response to this prompt has at most {prompt.length - len(given)} tokens, "
                f"not {len(listed) - len(given)}. Shorten it."
            )
        return [list(table[: len(listed)]) for table in prompt.positions]


def _is_well_formed(prompt: Prompt) -> bool:
    if prompt.tokens[-1] != SEPARATOR or len(prompt.positions) > 2 or prompt.length < len(prompt.tokens):
        return False
    if any(len(table) != prompt.length for table in prompt.positions):
        return False
    ids = np.array(prompt.positions)
    return ids.ndim == 2 and ids.dtype.kind in "iu" and bool(ids.min() >= 0)


def _bare(text: str) -> str:
    if not isinstance(text, str):
        raise RaspAnchorError(f"A prompt is text, such as '653+49', not {text!r}.")
    return text.strip().removesuffix(SEPARATOR).rstrip()


def _call(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run one of the task's own functions. What it raises becomes one message."""
    try:
        return function(*arguments)
    except RaspAnchorError:
        raise
    except Exception as error:
        raise RaspAnchorError(
            f"The task's `{name}` raised {type(error).__name__}: {error}. Check the prompt, or fix `{name}`."
        ) from error
