"""Inputs of a task on which a model and the program differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.breaking.beyond import Generalisation, generalisation
from rasp_anchor.analysis.foreign import in_tokens_of
from rasp_anchor.analysis.shares import Share
from rasp_anchor.analysis.traits import Trait, by_value, telling_traits
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.files.datasets import load_data
from rasp_anchor.language.values import Bools, Floats, Ints, Value, show
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, Labels, distinct, is_every_input, joined
from rasp_anchor.tasks.labelling import TaskData
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recordings import refusals_on
from rasp_anchor.tasks.tapes import Tape, drawn_with_tape
from rasp_anchor.tasks.task import Task
from rasp_anchor.training.plan import load_trainable

_BUDGET = 40_000  # inputs, for a small model
_MULTIPLICATIONS = 2e12  # which bounds that for a large one
_FEWEST = 100
_FEW_INPUTS = 0.5  # if a smaller share of the draws than this is new, try to draw every input
_MOST_DRAWS = 25  # times the first batch
_CLIMBERS = 32
_TRIES_A_ROUND = 8  # of each climber
_SHRINKING_ROUNDS = 40
_LISTED = 20
_SHRUNK = 5
_LOGITS_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Counterexample:
    """An input on which a model and a program differ.

    Attributes:
        tokens: The input.
        position: The first scored position at which they differ.
        expected: The program's answer there.
        found: The model's answer there.
    """

    tokens: list[Value]
    position: int
    expected: Value
    found: Value

    def __str__(self) -> str:
        shown = " ".join(map(show, self.tokens))
        return (
            f"{shown}: at position {self.position} it answers {show(self.found)}, not {show(self.expected)}"
        )


@dataclass(frozen=True, kw_only=True)
class Search:
    """How much was searched, and what the inputs that fail have in common.

    Attributes:
        sampled: The share of the different inputs from the sampler that fail.
        exhaustive: Whether each of those was drawn at least twice, so that the sampler has hardly any others.
        climbed: How many further inputs were tried while climbing towards a smaller margin.
        traits: What the failures share. Each has a `condition` in words, and the shares that fail `within` it
            and `elsewhere`.
    """

    sampled: Share
    exhaustive: bool
    climbed: int
    traits: list[Trait]

    def __str__(self) -> str:
        counts = f"It differs on {self.sampled.count:,} of {self.sampled.total:,} different inputs"
        if self.exhaustive:
            sentences = [f"{counts}, which are all that the sampler gave, each at least twice."]
        else:
            sentences = [
                f"{counts} from the sampler.",
                f"Climbing on the margin tried {self.climbed:,} more.",
            ]
        sentences += [f"{str(trait)[0].upper()}{str(trait)[1:]}." for trait in self.traits]
        return " ".join(sentences)


class Counterexamples(list[Counterexample]):
    """The result of `counterexamples`: a list, with the simplest first.

    Attributes:
        search: How much was tried, and what the failing inputs share.
        beyond: How the model fares on inputs that the task never draws, which are no counterexamples. Its
            `fails_from` is the first length at which the model is clearly under 95%, or None.

    Examples:
        >>> task = ra.load_program("identity", keys=(20, 29))
        >>> found = ra.counterexamples(task.compile(), task, budget=400)
        >>> len(found), found.search.exhaustive
        (0, False)
    """

    search: Search
    beyond: Generalisation

    def __str__(self) -> str:
        shown = (f"  {each}" for each in self[:_SHRUNK])
        return "\n".join([str(self.search), *shown, f"Beyond the task: {self.beyond}"])


def counterexamples(
    model: Model, task: Task | PromptTask | str, *, budget: int | None = None, seed: int = 0
) -> Counterexamples:
    """Inputs that the task can draw, and on which the model's answer is not the program's.

    If the sampler has few inputs, all are tried. Otherwise half of the budget goes on sampling, and half on
    changing inputs a little towards a smaller margin. The result is a list, which is empty if none is found.
    Each item has `tokens`, `position`, `expected` and `found`, and printing the list says how much was
    searched.

    Args:
        model: A trained, pretrained or compiled model. An input that a compiled one refuses is no difference.
        task: A task, or its name in the catalogue. Both sides of its split count.
        budget: About how many inputs to run. The default is 40,000, or fewer for a large model.
        seed: Draws them.

    Examples:
        A compiled model stands in for one that has learned a wrong rule for the key 27:

        >>> task = ra.load_program("identity", keys=(20, 29))
        >>> flawed = rasp.Map(lambda key: 28 if key == 27 else key, task.expr)
        >>> model = ra.compile(flawed, task.vocab, task.max_len, causal=True)
        >>> found = ra.counterexamples(model, task, budget=400)
        >>> found[0].expected, found[0].found
        (27, 28)

    Note:
        An empty list does not show that the model is right, unless `search.exhaustive` is true.
    """
    task = load_trainable(task, {}) if isinstance(task, str) else task
    if not isinstance(model, Model) or not isinstance(task, Task | PromptTask):
        raise RaspAnchorError("Give a model, and then an ra.Task, whose sampler says which inputs count.")
    for name, value, least in ("budget", _FEWEST if budget is None else budget, _FEWEST), ("seed", seed, 0):
        if not isinstance(value, Integral) or value < least:
            raise RaspAnchorError(f"The {name} is {value!r}. Give a whole number, {least} or more.")
    data = load_data(task)
    model = data.read(in_tokens_of(model, task.vocabulary.tokens, data.outputs))
    model = model.for_inputs(data.draw_any(np.random.default_rng(seed), _FEWEST).inputs())
    return search_for_counterexamples(model, data, budget, seed)


def search_for_counterexamples(
    model: Model, data: TaskData, budget: int | None, seed: int
) -> Counterexamples:
    """For a model that is in the task's tokens already."""
    affordable = max(_FEWEST, int(_MULTIPLICATIONS / (model.parameters * data.longest)))
    budget = budget or min(_BUDGET, affordable)
    rng = np.random.default_rng([seed, 25])
    marker = _Marker(model, data)
    sample, is_exhaustive = _sample(data, rng, budget // 2)
    fails = marker.margins(sample) == -np.inf

    failing = sample[fails]
    climbed = 0
    if not is_exhaustive:
        climb = _Climb(marker, data, rng)
        shrunk = climb.shrunk(climb.failures(budget // 2))
        climbed = climb.tried
        failing = distinct(joined(marker.numbered(shrunk), marker.numbered(failing))) if shrunk else failing

    found = Counterexamples(marker.described(failing[_simplest_first(failing)[:_LISTED]]))
    traits = telling_traits(_conditions(sample, fails), fails) if fails.any() else []
    found.search = Search(sampled=Share.of(fails), exhaustive=is_exhaustive, climbed=climbed, traits=traits)
    found.beyond = generalisation(model, data, seed)
    return found


def _sample(data: TaskData, rng: np.random.Generator, count: int) -> tuple[Examples, bool]:
    """Different inputs, and whether they are all that there are."""
    labels = Labels(data.outputs)
    drawn = data.draw_any(rng, count).renumbered(labels)
    while not is_every_input(drawn):
        different = distinct(drawn)
        if len(different) > _FEW_INPUTS * len(drawn) or len(drawn) >= _MOST_DRAWS * count:
            return different, False
        drawn = joined(drawn, data.draw_any(rng, len(drawn)).renumbered(labels))
    return distinct(drawn), True


class _Marker:
    def __init__(self, model: Model, data: TaskData) -> None:
        self._labels = Labels(data.outputs)
        self._model = TaskModel(model, self._labels)

    def numbered(self, examples: Examples) -> Examples:
        return examples.renumbered(self._labels)

    def margins(self, examples: Examples) -> Floats:
        """For each input, the least by which a right answer leads. It is -inf just if an answer is wrong."""
        examples = self.numbered(examples)
        margins = np.full(examples.tokens.shape, np.inf)
        size = max(1, _LOGITS_AT_ONCE // (self._model.readout.width * examples.tokens.shape[1]))
        for start in range(0, len(examples), size):
            some = examples[start : start + size]
            logits = self._model.record(some).logits_at(some.scored)
            is_right = self._model.gives_a_likeliest(logits, some)
            leads = self._model.margin(logits, some.labels[some.scored])
            margins[start : start + size][some.scored] = np.where(is_right, leads, -np.inf)
        least: Floats = margins.min(axis=1)
        wrong = np.flatnonzero(least == -np.inf)
        if len(wrong):
            least[wrong[list(refusals_on(self._model.model, examples[wrong]))]] = np.inf
        return least

    def described(self, failing: Examples) -> Iterable[Counterexample]:
        failing = self.numbered(failing)
        for row in range(len(failing)):
            one = failing[row : row + 1]
            logits = self._model.record(one).logits_at(one.scored)
            first = int(self._model.gives_a_likeliest(logits, one).argmin())
            position = int(np.flatnonzero(one.scored[0])[first])
            answer = self._model.decode(logits[first:])
            yield Counterexample(one.inputs()[0], position, one.values[one.labels[0, position]], answer)


@dataclass(frozen=True, eq=False)
class _Point:
    """An input on the way."""

    drawn: Any
    tape: Tape
    margin: float
    tokens: tuple[int, ...]

    @property
    def complexity(self) -> tuple[int, int]:
        return len(self.tokens), sum(self.tokens)


class _Climb:
    """Changes inputs through the sampler's random numbers, so that they stay the task's own."""

    def __init__(self, marker: _Marker, data: TaskData, rng: np.random.Generator) -> None:
        self._marker = marker
        self._data = data
        self._rng = rng
        self.tried = 0

    def failures(self, budget: int) -> list[_Point]:
        """Each of the inputs with the least margins moves to any neighbour that has a smaller one."""
        starts = self._near([()] * max(_CLIMBERS, budget // 5))
        by_margin = sorted({point.tokens: point for point in starts}.values(), key=lambda point: point.margin)
        climbers = by_margin[:_CLIMBERS]
        while self.tried < budget and sum(point.margin == -np.inf for point in climbers) < min(
            _SHRUNK, len(climbers)
        ):
            for place, neighbours in enumerate(self._neighbours(climbers)):
                # A tie moves on, which crosses a plateau.
                climbers[place] = min([*neighbours, climbers[place]], key=lambda point: point.margin)
        return [point for point in climbers if point.margin == -np.inf][:_SHRUNK]

    def shrunk(self, failures: list[_Point]) -> Examples | None:
        """The same failures, as short and with tokens as early in the vocabulary as they can be."""
        if not failures:
            return None
        for _ in range(_SHRINKING_ROUNDS):
            for place, neighbours in enumerate(self._neighbours(failures, lower=True)):
                still_failing = [point for point in neighbours if point.margin == -np.inf]
                failures[place] = min([failures[place], *still_failing], key=lambda point: point.complexity)
        return self._data.examples_of([point.drawn for point in failures])

    def _neighbours(self, points: Sequence[_Point], *, lower: bool = False) -> list[list[_Point]]:
        near = self._near([point.tape for point in points for _ in range(_TRIES_A_ROUND)], lower=lower)
        return [near[start : start + _TRIES_A_ROUND] for start in range(0, len(near), _TRIES_A_ROUND)]

    def _near(self, tapes: Sequence[Tape], *, lower: bool = False) -> list[_Point]:
        draws = [drawn_with_tape(self._data.draw_one, self._rng, tape, lower=lower) for tape in tapes]
        examples = self._data.examples_of([drawn for drawn, _ in draws])
        self.tried += len(draws)
        marks = zip(draws, self._marker.margins(examples).tolist(), examples.spellings(), strict=True)
        return [_Point(drawn, tape, margin, tokens) for (drawn, tape), margin, tokens in marks]


def _simplest_first(examples: Examples) -> Ints:
    return np.lexsort((examples.tokens.clip(0).sum(axis=1), examples.lengths))


def _conditions(sample: Examples, fails: Bools) -> dict[str, Bools]:
    """What can be said of an input."""

    def spelt(token: int) -> str:
        return show(sample.vocabulary.tokens[token])

    conditions = {
        f"the input has {length} tokens or more": sample.lengths >= length
        for length in np.unique(sample.lengths[fails])
    }
    is_labelled = sample.last_labels != PAD
    answers = by_value(
        sample.last_labels, fails & is_labelled, lambda label: f"the answer is {show(sample.values[label])}"
    )
    conditions |= answers
    for token in np.unique(sample.tokens[fails])[-200:].tolist():
        if token != PAD:
            conditions[f"the input has {spelt(token)}"] = (sample.tokens == token).any(axis=1)
    for position, tokens in enumerate(sample.tokens.T[:32]):
        at_position = by_value(tokens, fails & (tokens != PAD), spelt)
        conditions |= {f"position {position} has {name}": holds for name, holds in at_position.items()}
    return conditions
