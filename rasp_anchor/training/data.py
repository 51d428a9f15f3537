"""`TrainingData`: what a network is trained and tested on, be it a task, a file or a caller's function."""

import hashlib
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.datasets import load_data
from rasp_anchor.language.values import Bools, Ints, Value, Vocabulary, in_order
from rasp_anchor.model.readout import CandidateRule
from rasp_anchor.tasks.answers import members_of, membership
from rasp_anchor.tasks.data import task_data
from rasp_anchor.tasks.encoding import counted, with_random_starts
from rasp_anchor.tasks.examples import PAD, Examples, last_positions
from rasp_anchor.tasks.prompts import PromptTask
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.scoring import AccuracyRule
from rasp_anchor.tasks.task import Task

# Called with a generator, a count, and the share of the steps that are done.
Draw = Callable[[np.random.Generator, int, float], Examples]

_SHORTEST = 2  # tokens that growth keeps; one alone gives attention nothing to learn
_FINGERPRINTED = 2000  # examples in each sample that the fingerprint covers


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingData:
    name: str
    program: str = ""  # a fingerprint of the code that draws and labels the examples
    vocabulary: Vocabulary
    outputs: tuple[Value, ...]  # the training labels are indices into these, or sets of them
    max_len: int
    source: Draw | Examples  # `Examples` are a fixed set, gone through in shuffled epochs
    causal: bool = True
    position_ids: tuple[int, ...] = ()  # the size of each position table
    counted: bool = False  # the IDs only count tokens from a random start, so the model needs none
    tests: Mapping[str, Examples] = field(default_factory=dict)
    accuracy_rule: AccuracyRule = "scored positions"  # for the tests
    readout: str = "top"  # as in `Task`
    candidates: Collection[Value] | CandidateRule | None = None  # for the tests
    smaller: Callable[[float], Draw] | None = None  # given a share of the training size; None cuts inputs
    even_starts: bool = False  # the IDs start at 0, and are to be moved each time that an example is used

    def draw(self, rng: np.random.Generator, count: int, done: float) -> Examples:
        """Fresh examples, or the whole fixed set."""
        if isinstance(self.source, Examples):
            examples = self.source
            count = len(examples)
        else:
            examples = self.source(rng, count, done)
        if fault := self._fault(examples, count):
            raise RaspAnchorError(f"In the training data of {self.name}, {fault}.")
        return examples

    def shrunk(self, share: float) -> "TrainingData":
        """The same task at this share of its training size."""
        if share == 1:
            return self
        if self.smaller:
            return replace(self, source=self.smaller(share))

        def cut(examples: Examples) -> Examples:
            length = math.ceil(share * examples.tokens.shape[1])
            prefixes = examples.cut(max(length, _SHORTEST))
            if not self.causal or not prefixes.scored.any():
                raise RaspAnchorError(
                    f"The recipe's growth starts with the first {share:.0%} of each input, which in "
                    f"{self.name} cannot be answered alone. Set growth=0, or use a causal task that is "
                    "scored at early positions."
                )
            return prefixes

        source = self.source
        if isinstance(source, Examples):
            return replace(self, source=cut(source))
        return replace(self, source=lambda rng, count, done: cut(source(rng, count, done)))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the data, as far as samples from the start and the end of training show.

        That catches what `program` cannot see, such as a change in a library. Stored runs are recognised by
        both, so the same data must always give the same bytes here.
        """
        values = [list(map(repr, values)) for values in (self.vocabulary.tokens, self.outputs)]
        facts = values, self.max_len, self.causal, self.position_ids, list(self.tests)
        digest = hashlib.sha256(repr(facts).encode())
        samples = [self.draw(np.random.default_rng(0), _FINGERPRINTED, done) for done in (0.0, 0.5, 1.0)]
        for examples in [*samples, *self.tests.values()]:
            for array in self._fingerprinted(examples):
                digest.update(array.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def _fingerprinted(self, examples: Examples) -> Iterator[Ints]:
        yield examples.tokens
        before_last = examples.scored & ~last_positions(examples.tokens)
        one_label_each = self.accuracy_rule != "exact match" and not before_last.any()
        yield examples.last_labels if one_label_each else examples.labels
        if examples.positions is not None:
            yield examples.positions

    def _fault(self, examples: Examples, count: int) -> str | None:
        """JAX clamps an index that is out of range, so training would go on with the wrong data."""
        tokens = examples.tokens
        has_rows = tokens.ndim == 2 and len(tokens) == count and count > 0
        if not has_rows or not 0 < tokens.shape[1] <= self.max_len:
            return f"tokens has shape {tokens.shape}. Give [{count or 'some'}, 1..{self.max_len}]"
        if examples.labels.shape != tokens.shape:
            return f"labels has shape {examples.labels.shape}. Give {tokens.shape}"

        labels = self.outputs if self.readout == "top" else examples.values
        ranges = [("token", tokens, len(self.vocabulary)), ("label", examples.labels, len(labels))]
        if examples.positions is not None or self.position_ids:
            shape = (count, len(self.position_ids), tokens.shape[1])
            if examples.positions is None or examples.positions.shape != shape:
                return f"the positions do not fit position_ids={self.position_ids}. Give shape {shape}"
            for table, size in enumerate(self.position_ids):
                ranges.append(("position ID", examples.positions[:, table][tokens != PAD], size))
        for kind, indices, size in ranges:
            if indices.dtype.kind not in "iu" or indices.min() < PAD or indices.max() >= size:
                return f"a {kind} is not one of 0..{size - 1}. Give indices, not values"
        return None


@lru_cache(maxsize=16)
def training_data(task: Task | PromptTask, split: str | None = None) -> TrainingData:
    """A task's training side, with its own position IDs. Its held-out side is the test set `test`."""
    data = load_data(task, split)
    readout, candidates = (task.readout, task.candidates) if isinstance(task, Task) else ("top", None)
    outputs = data.outputs if readout == "top" else in_order(members_of(data.outputs))

    def can_be_given(labels: tuple[Value, ...]) -> Bools:
        if readout == "top":
            return np.arange(len(labels)) < len(outputs)
        return np.asarray(membership(labels, outputs).sum(axis=1) == list(map(len, labels)))

    def draw(rng: np.random.Generator, count: int, _done: float) -> Examples:
        examples = data.draw(rng, count, "train").widened(data.longest)
        is_learnable = can_be_given(examples.values)
        if is_learnable.all():
            return examples
        warnings.warn(
            f"{task.name or 'The task'} has labels too rare to be among the network's outputs. They are not "
            "trained on, and count as wrong in the test. Make the sampler draw them more often.",
            RaspAnchorWarning,
            stacklevel=1,
        )
        return examples.scored_at(is_learnable[examples.labels])

    return TrainingData(
        name=task.name or "the task",
        program=data.fingerprint,
        vocabulary=task.vocabulary,
        outputs=outputs,
        readout=readout,
        candidates=candidates,
        max_len=task.max_len,
        causal=task.causal,
        position_ids=task.position_ids,
        source=draw,
        tests=data.tests,
        accuracy_rule=data.accuracy_rule,
    )


def with_room_to_generalise(data: TrainingData, task: PromptTask, recipe: Recipe) -> TrainingData:
    """A prompt task's data in the recipe's position tables, which have room for `test_size`.

    Each training example's IDs start at a random place, so that the rows which only a longer prompt would
    reach are trained too. The test sets' IDs start at 0.
    """
    if recipe.network != "transformer":
        raise RaspAnchorError(
            f"The baselines cannot answer {data.name} token by token. Use a transformer recipe."
        )
    largest = task.prompt_of_size(task.test_size)
    is_counted = recipe.learned_positions and not recipe.coupled_positions
    tables: tuple[int, ...] = ()
    if recipe.learned_positions:
        tables = (largest.length,) if is_counted else largest.tables
    if recipe.shared_positions:
        tables = tuple(max(tables) for _ in tables)
    prompts = task_data(task)

    def up_to(share: float) -> Draw:
        size = math.ceil(share * task.train_size)
        longest = task.prompt_of_size(size).length

        def draw(rng: np.random.Generator, count: int, _done: float) -> Examples:
            examples = prompts.draw_sizes(rng, count, 1, size).widened(longest)
            if not tables:
                return replace(examples, positions=None)
            if is_counted:
                examples = counted(examples)
            return examples if recipe.even_starts else with_random_starts(examples, tables, rng)

        return draw

    return replace(
        data,
        max_len=largest.length,
        position_ids=tables,
        counted=is_counted,
        source=up_to(1),
        smaller=up_to,
        even_starts=recipe.even_starts and bool(tables),
    )
