"""Function vectors (Todd et al. 2024, arXiv:2310.15213), for any model and any tasks given as pairs.

The heads are ranked on training pairs. How many to keep, and where to insert their sum, is chosen on
validation pairs. Every reported accuracy is on test pairs.
"""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rasp_anchor.analysis.function_vectors.last_token import (
    Insertion,
    MeanOutputs,
    answer,
    indirect_effects,
    mean_outputs,
)
from rasp_anchor.analysis.function_vectors.prompts import Pair, Prompter
from rasp_anchor.display import Exhibited
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning, unknown
from rasp_anchor.model import sites
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model

HeadId = tuple[int, int]  # layer and index, as results name a head
_CLEAN_PROMPTS = 50  # for each task
_CORRUPTED_PROMPTS = 25
_PROMPTS_A_STEP = 5  # of the progress bar
_RANDOM_DRAWS = 5
_DECODED = 8


@dataclass(frozen=True)
class Accuracies:
    """Accuracies on a task's test pairs.

    Attributes:
        few_shot: With demonstrations.
        zero_shot: Without them.
        with_vector: Zero-shot, with the function vector added.
        layer_mean: Zero-shot, with a block's mean output added.
        random_heads: Zero-shot, with the means of other heads. It is None if every head is in the vector.
        wrong_task: Zero-shot, with another task's vector. It is None if there is no other task.
        shuffled: With demonstrations whose labels are shuffled.
        shuffled_with_vector: The same, with the function vector added.
        shuffled_layer_mean: The same, with the block's mean output added.
    """

    few_shot: float
    zero_shot: float
    with_vector: float
    layer_mean: float
    random_heads: float | None
    wrong_task: float | None
    shuffled: float
    shuffled_with_vector: float
    shuffled_layer_mean: float


@dataclass(frozen=True)
class TaskResult:
    pairs: dict[str, int]  # how many are in train, validation and test
    accuracies: Accuracies
    by_layer: list[float]  # zero-shot accuracy with the vector added after each block
    decoded: list[str]  # the outputs that the vector alone makes likeliest


@dataclass(frozen=True)
class FunctionVectors(Exhibited):
    """The result of `function_vectors`.

    Attributes:
        heads: The layer and index of each head in the vectors, strongest first.
        layer: The block to whose output the vectors are added.
        baseline_layer: The same for the baseline, which adds a block's mean output.
        effects: Every head's average indirect effect.
        vectors: Each task's vector.
        tasks: For each task, its `accuracies`, the accuracy `by_layer`, and the outputs `decoded` from its
            vector alone.

    Examples:
        >>> model = ra.load_program("in-context").compile()
        >>> twos = [(x, y) for x in "abcdef" for y in "abcdef" if x != y]
        >>> tasks = {
        ...     "last": [(f"{x} {y}", f"_{y}") for x, y in twos],
        ...     "shout": [(f"{x} {y}", f"{x.upper()}_") for x, y in twos],
        ... }
        >>> found = ra.function_vectors(model, tasks)
        >>> found.accuracy("last", found.vectors["last"]), found.accuracy("last", found.vectors["shout"])
        (1.0, 0.0)
    """

    model: Model
    heads: list[HeadId]
    layer: int
    baseline_layer: int
    effects: dict[HeadId, float]
    vectors: dict[str, Array]
    tasks: dict[str, TaskResult]
    prompter: Prompter = field(repr=False)

    def accuracy(self, task: str, vector: ArrayLike) -> float:
        """Zero-shot, on the task's test pairs, with any vector: say, a sum of other tasks' vectors."""
        if task not in self.tasks:
            raise unknown("task", task, self.tasks)
        added = np.asarray(vector, np.float32)
        if added.shape != self.vectors[task].shape:
            raise RaspAnchorError(
                f"The vector must have shape {self.vectors[task].shape}, not {added.shape}."
            )
        prompts = self.prompter.zero_shot(self.prompter.splits[task].test)
        return float(answer(self.model, prompts, [(self.layer, added)]).right.mean())

    @property
    def mean(self) -> Accuracies:
        """Over the tasks."""
        columns = zip(*(asdict(task.accuracies).values() for task in self.tasks.values()), strict=True)
        means: list[Any] = [None if None in column else float(np.mean(column)) for column in columns]
        return Accuracies(*means)

    def record(self) -> dict[str, Any]:
        def listed(heads: Sequence[HeadId]) -> list[dict[str, Any]]:
            return [{"layer": head[0], "head": head[1], "effect": self.effects[head]} for head in heads]

        return {
            **asdict(self.mean),
            "heads": listed(self.heads),
            "layer": self.layer,
            "baseline_layer": self.baseline_layer,
            "shots": self.prompter.shots,
            "tasks": {name: asdict(task) for name, task in self.tasks.items()},
            "effects": listed(list(self.effects)),
        }


def function_vectors(
    model: Model,
    tasks: Mapping[str, Sequence[Pair]],
    *,
    controls: Mapping[str, Sequence[Pair]] | None = None,
    shots: int | None = None,
    heads: int | None = None,
    layer: int | None = None,
    seed: int = 0,
    progress: Callable[[int, str], None] = lambda percent, step: None,
) -> FunctionVectors:
    """Find the heads that carry a task which a prompt demonstrates, and sum their outputs into a vector.

    Added to the residual stream, such a function vector makes the model do the task with no demonstration
    (arXiv:2310.15213). There is one for each task, all from the same heads, with baselines and controls.

    Args:
        model: A model with attention heads whose outputs are tokens.
        tasks: By name, each task's pairs of an input and an output.
        controls: Further tasks, whose vectors serve only as wrong ones.
        shots: Demonstrations in a prompt. The default is as many as fit, up to 10.
        heads: How many heads to sum. By default it is chosen on validation pairs.
        layer: The block whose output the vector is added to. Likewise.
        seed: Draws the split of the pairs, and the prompts.
        progress: Called with the percentage done and the name of the step.

    Examples:
        >>> model = ra.load_program("in-context").compile()
        >>> twos = [(x, y) for x in "abcdef" for y in "abcdef" if x != y]
        >>> tasks = {
        ...     "last": [(f"{x} {y}", f"_{y}") for x, y in twos],
        ...     "shout": [(f"{x} {y}", f"{x.upper()}_") for x, y in twos],
        ... }
        >>> ra.function_vectors(model, tasks).mean.with_vector
        1.0

    Note:
        A task needs 10 pairs, and 100 or more is best. Heads are patched one at a time, so those that help
        only together are missed. A model that reads text is scored on the first token of each answer.
    """
    _check(model, {"shots": shots, "heads": heads, "layer": layer, "seed": seed})
    tasks = _as_text(tasks)
    controls = _as_text(controls) if controls else {}
    prompter = Prompter(model, {**controls, **tasks}, shots, seed)
    search = _Search(model, prompter, list(tasks), seed, progress)
    effects = search.effects()
    ranked = sorted(effects, key=lambda head: -effects[head])
    counts = [heads] if heads else _head_counts(len(ranked))
    layers = range(model.network.blocks) if layer is None else [layer]
    count, layer, baseline_layer = search.choose(ranked, counts, layers)
    chosen = ranked[:count]
    results = {task: search.evaluate(task, chosen, layer, baseline_layer) for task in tasks}
    vectors = {task: search.vector(task, chosen) for task in tasks}
    progress(100, "")
    return FunctionVectors(model, chosen, layer, baseline_layer, effects, vectors, results, prompter)


def parse_composition(formula: str, tasks: Collection[str]) -> tuple[str, list[tuple[int, str]]]:
    """`d = a + b - c` as the task to try, and the signed tasks to sum."""
    target, equals, total = formula.partition("=")
    if not equals:
        raise RaspAnchorError(f"Cannot read {formula!r}. Write it with spaces, like 'd = a + b - c'.")
    parts = ["+", *re.split(r"\s([+-])\s", total)]  # names may hold hyphens
    terms = [
        (1 if sign == "+" else -1, name.strip()) for sign, name in zip(parts[::2], parts[1::2], strict=True)
    ]
    for name in (target.strip(), *(name for _, name in terms)):
        if name not in tasks:
            raise unknown(f"task in {formula!r}:", name, tasks)
    return target.strip(), terms


class _Search:
    def __init__(
        self,
        model: Model,
        prompter: Prompter,
        tasks: list[str],
        seed: int,
        progress: Callable[[int, str], None],
    ) -> None:
        self.model = model
        self.prompter = prompter
        self.tasks = tasks
        self._rng = np.random.default_rng([seed, 1])
        self._progress = progress
        # Work is counted in few-shot prompts; the other steps take about as long as so many of those.
        self._work = _CLEAN_PROMPTS * len(prompter.splits) + len(tasks) * (3 * _CORRUPTED_PROMPTS + 150)
        self._done = 0
        self.means = {task: self._mean_outputs(task) for task in prompter.splits}

    def vector(self, task: str, heads: Sequence[HeadId]) -> Array:
        """The sum of what these heads write, on average, on the task's prompts."""
        written = []
        for layer, index in heads:
            mean = self.means[task].heads[sites.head(layer, index)]
            written.append(mean @ self.model.network.weight(layer, "attn.W_O")[index])
        total: Array = np.sum(written, axis=0)
        return total

    def effects(self) -> dict[HeadId, float]:
        found = []
        for task in self.tasks:
            queries = self._training_queries(task, _CORRUPTED_PROMPTS)
            prompts = self.prompter.few_shot(task, queries, self._rng, shuffled=True)
            for start in range(0, len(prompts), _PROMPTS_A_STEP):
                self._begin(f"{task}: indirect effects", 3 * _PROMPTS_A_STEP)
                some = prompts[start : start + _PROMPTS_A_STEP]
                found.append(indirect_effects(self.model, some, self.means[task]))
        averages = np.concatenate(found).mean(axis=0)
        return dict(zip(_head_ids(self.model), averages.tolist(), strict=True))

    def choose(
        self, ranked: list[HeadId], counts: Sequence[int], layers: Sequence[int]
    ) -> tuple[int, int, int]:
        """The count of heads, their layer, and the baseline's. Of equally accurate counts, the lowest."""
        grid = list(product(counts, layers))
        right, chance = np.zeros((2, len(grid) + len(layers)))
        for task in self.tasks:
            self._begin(f"{task}: choosing heads and layer", 50)
            insertions = [(layer, self.vector(task, ranked[:count])) for count, layer in grid]
            insertions += [(layer, self.means[task].blocks[layer]) for layer in layers]
            prompts = self.prompter.zero_shot(self.prompter.splits[task].validation)
            answers = answer(self.model, prompts, insertions)
            right += answers.right.mean(axis=1)
            chance += answers.chance.mean(axis=1)
        right = right.round(9)
        best = max(range(len(grid)), key=lambda i: (right[i], -grid[i][0], chance[i]))
        baseline = max(range(len(grid), len(right)), key=lambda i: (right[i], chance[i]))
        return *grid[best], layers[baseline - len(grid)]

    def evaluate(self, task: str, heads: list[HeadId], layer: int, baseline_layer: int) -> TaskResult:
        split, vector = self.prompter.splits[task], self.vector(task, heads)
        baseline = baseline_layer, self.means[task].blocks[baseline_layer]
        bare = self.prompter.zero_shot(split.test)

        def zero_shot(insertions: Sequence[Insertion | None]) -> list[float]:
            return list(answer(self.model, bare, insertions).right.mean(axis=1).tolist())

        def control(vectors: Sequence[Array]) -> float | None:
            return float(np.mean(zero_shot([(layer, other) for other in vectors]))) if vectors else None

        self._begin(f"{task}: few-shot test", 45)
        few_shot = answer(self.model, self.prompter.few_shot(task, split.test, self._rng), [None])
        self._begin(f"{task}: shuffled-label test", 45)
        corrupted = self.prompter.few_shot(task, split.test, self._rng, shuffled=True)
        shuffled = (
            answer(self.model, corrupted, [None, (layer, vector), baseline]).right.mean(axis=1).tolist()
        )
        self._begin(f"{task}: zero-shot test", 10)
        by_layer = zero_shot([(block, vector) for block in range(self.model.network.blocks)])
        unedited, layer_mean = zero_shot([None, baseline])
        accuracies = Accuracies(
            few_shot=float(few_shot.right.mean()),
            zero_shot=unedited,
            with_vector=by_layer[layer],
            layer_mean=layer_mean,
            random_heads=control([self.vector(task, drawn) for drawn in self._other_heads(heads)]),
            wrong_task=control([self.vector(other, heads) for other in self.means if other != task]),
            shuffled=shuffled[0],
            shuffled_with_vector=shuffled[1],
            shuffled_layer_mean=shuffled[2],
        )
        sizes = {part: len(pairs) for part, pairs in asdict(split).items()}
        return TaskResult(sizes, accuracies, by_layer, self._decode(vector))

    def _mean_outputs(self, task: str) -> MeanOutputs:
        self._begin(f"{task}: mean head outputs", _CLEAN_PROMPTS)
        prompts = self.prompter.few_shot(task, self._training_queries(task, _CLEAN_PROMPTS), self._rng)
        means = mean_outputs(self.model, prompts)
        if means.solved < len(prompts) / 10 and task in self.tasks:
            warnings.warn(
                f"{task}: the model answers {means.solved} of {len(prompts)} few-shot prompts correctly, "
                "so its vector is unlikely to carry the task.",
                RaspAnchorWarning,
                stacklevel=2,
            )
        return means

    def _training_queries(self, task: str, count: int) -> list[Pair]:
        train = self.prompter.splits[task].train
        return [train[index] for index in np.resize(self._rng.permutation(len(train)), count)]

    def _other_heads(self, chosen: Sequence[HeadId]) -> list[list[HeadId]]:
        """Random sets of as many heads, or of all the rest if there are fewer."""
        rest = [head for head in _head_ids(self.model) if head not in chosen]
        if not rest:
            return []
        draws = [self._rng.permutation(len(rest))[: len(chosen)] for _ in range(_RANDOM_DRAWS)]
        return [[rest[index] for index in draw] for draw in draws]

    def _decode(self, vector: Array) -> list[str]:
        logits, unmoved = self.model.network.unembed(np.stack([vector, 0 * vector]))
        if np.allclose(logits, unmoved, atol=1e-5):  # the unembedding does not read this vector
            return []
        return [self.prompter.spell(output) for output in np.argsort(-logits)[:_DECODED].tolist()]

    def _begin(self, step: str, work: int) -> None:
        self._progress(100 * self._done // self._work, step)
        self._done += work


def _head_ids(model: Model) -> list[HeadId]:
    return [(head.layer, head.index or 0) for head in model.network.heads]


def _head_counts(total: int) -> list[int]:
    """Every count in a small model. In a large one, a few up to a third of the heads."""
    if total <= 32:
        return list(range(1, total + 1))
    return [count for count in (2, 5, 10, 20, 40, 80, 160) if count <= total / 3]


def _as_text(tasks: Any) -> dict[str, list[Pair]]:
    def pair(item: Any) -> Pair:
        if isinstance(item, str | Mapping):  # either could be unpacked, into nonsense
            raise TypeError(item)
        word, label = item
        return str(word), str(label)

    usage = 'Give one or more tasks by name: {"plural": [("cat", "cats"), ("dog", "dogs"), ...]}.'
    try:
        texts = {str(name): list(map(pair, pairs)) for name, pairs in tasks.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise RaspAnchorError(f"These are not lists of pairs. {usage}") from error
    if not texts:
        raise RaspAnchorError(f"There are no tasks. {usage}")
    return texts


def _check(model: Model, settings: Mapping[str, int | None]) -> None:
    for unfit, why in (
        (model.readout.numerical, "gives numbers, not tokens"),
        (model.readout.kind == "set" or model.candidates, "does not answer with its top token"),
        (model.architecture.position_ids, "needs its task's position IDs"),
        (not _head_ids(model), "has no attention heads"),
    ):
        if unfit:
            raise RaspAnchorError(f"This model {why}, so it has no function vectors. Try `in-context`.")
    ranges = {"shots": (1, model.max_len), "heads": (1, len(_head_ids(model))), "seed": (0, 2**63)}
    for name, (low, high) in (ranges | {"layer": (0, model.network.blocks - 1)}).items():
        value = settings[name]
        if value is not None and not (isinstance(value, Integral) and low <= value <= high):
            raise RaspAnchorError(f"{name} is {value!r}. Give a whole number from {low} to {high}.")
