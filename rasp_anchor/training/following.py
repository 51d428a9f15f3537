"""Training a network to run a given program, by strict interchange intervention training.

The method is that of InterpBench (arXiv:2407.14494). Each of the program's attention steps is assigned to a
head. Beside its usual loss, the network is run again with a head's output taken from another input, and is
trained on what the program answers when that step's variable is taken from that input. Where the patched
heads have no step, the answer must stay as it was, which keeps them out of the circuit.
"""

import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from tracr.rasp import rasp

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.evaluate import Evaluation, evaluate_all
from rasp_anchor.language.fingerprint import fingerprint
from rasp_anchor.language.origin import Expr, operands, origins, walk
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.interventions import Intervention
from rasp_anchor.model.model import Model
from rasp_anchor.model.sites import Site
from rasp_anchor.tasks.examples import PAD, Examples, Labels, by_length
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.recipe import Recipe
from rasp_anchor.tasks.recordings import record_examples
from rasp_anchor.tasks.task import Task

_PAIRS_AT_ONCE = 1 << 22  # query-key pairs that the evaluator holds for one selector
_CHECKED = 2000  # examples on which the program is checked, and which its fingerprint covers
_MEASURED = 1000  # held-out examples on which the trained network is patched
_HOLDS = 0.95  # the least interchange intervention accuracy of a circuit that is ground truth


class InterchangeBatch(NamedTuple):
    """One interchange intervention for each example of a batch. The positions include BOS."""

    sources: Any  # [examples]: the example of the same batch whose activations are put in
    patched: Any  # [examples, layers, heads, length]: where they are put in
    targets: Any  # [examples, length]: what the program then answers, or PAD


@dataclass(frozen=True)
class _Assignment:
    variable: str
    expr: Expr
    head: Site


class FollowedProgram:
    """A program with the task's labels, and the head of the network that is to take each of its steps."""

    def __init__(self, task: Task, expr: Expr, recipe: Recipe, sample: Examples) -> None:
        """`sample` is some training examples, whose `values` start with the network's outputs."""
        if recipe.network != "transformer":
            raise RaspAnchorError("Only a transformer has heads to steer. Use a transformer recipe.")
        if task.outcomes:
            raise RaspAnchorError(
                "A task with random labels has no one program to follow. Leave out `follow`."
            )
        self._task = task
        self._expr = expr
        self.program = fingerprint(expr)
        self._recipe = recipe
        self._steps = _assign_heads(expr, recipe)
        every_head = [
            sites.head(layer, index) for layer in range(recipe.layers) for index in range(recipe.heads)
        ]
        self._idle_heads = [head for head in every_head if head not in self.heads.values()]
        self._sample = sample[:_CHECKED]
        self._check_labels()

    @property
    def heads(self) -> dict[str, Site]:
        return {step.variable: step.head for step in self._steps}

    @property
    def fingerprint(self) -> str:
        """Changes with the program, as far as its answers under a sample of interventions show."""
        batch = self.draw(self._sample, len(self._sample), np.random.default_rng(0))
        digest = hashlib.sha256(repr({name: str(head) for name, head in self.heads.items()}).encode())
        digest.update(batch.targets.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def draw(self, examples: Examples, batch: int, rng: np.random.Generator) -> InterchangeBatch:
        """An intervention for each of `examples`, which hold one batch of size `batch` after another."""
        count, length = examples.tokens.shape
        sources = _neighbours(examples.lengths, batch)
        # Each example patches one step or, as if they were one more, some of the idle heads.
        choice = rng.integers(len(self._steps) + bool(self._idle_heads), size=count)
        # A third of the patches cover all positions, a third any, and a third just those where the variable
        # differs. The last two make the head hold the variable where the program does, and nowhere else.
        extent = rng.integers(3, size=(count, 1))
        at = (extent == 0) | (rng.random((count, length)) < 0.5)
        step_masks = []
        for number, differs in enumerate(self._differences(examples, sources)):
            step_masks.append(np.where(extent == 2, differs, at) & (choice == number)[:, None])

        bos = int(self._recipe.bos)
        patched = np.zeros((count, self._recipe.layers, self._recipe.heads, bos + length), bool)
        for step, mask in zip(self._steps, step_masks, strict=True):
            patched[:, step.head.layer, step.head.index, bos:] = mask
        for head in self._idle_heads:
            is_chosen = (choice == len(self._steps)) & (rng.random(count) < 0.75)
            patched[:, head.layer, head.index, bos:] = at & is_chosen[:, None]

        targets = np.full((count, bos + length), PAD, np.int32)
        targets[:, bos:] = self._answers(examples, examples[sources], step_masks)
        return InterchangeBatch((sources % batch).astype(np.int32), patched, targets)

    def circuit(self, model: Model, examples: Examples) -> dict[str, Any]:
        """Each variable's head, and how well `model` keeps to that on held-out `examples`, for its `info`.

        A variable's accuracy counts the scored positions whose label its interchange changes. It is the
        lowest of three: with the head patched everywhere, where the variable differs, and at a random half of
        the positions. That of the other heads is the task's accuracy when they are all patched.
        """
        base = examples[:_MEASURED]
        sources = _neighbours(base.lengths, len(base))
        source = base[sources]
        everywhere = base.tokens != PAD
        # Only this shows that the variable is read at the program's position, and not another that it moves.
        scattered = everywhere & (np.random.default_rng(0).random(everywhere.shape) < 0.5)
        base_run = record_examples(model, base)
        source_run = record_examples(model, source)

        def measure(heads: list[Site], at: Bools, expected: Ints, counted: Bools) -> dict[str, Any]:
            accuracy = None
            if counted.any():
                patched = base_run.intervene(*(Intervention(head, to=source_run, at=at) for head in heads))
                accuracy = float((patched.logits_at(counted).argmax(axis=1) == expected[counted]).mean())
            return {"heads": list(map(str, heads)), "accuracy": accuracy, "patches": int(counted.sum())}

        variables = {}
        for step, differs in zip(self._steps, self._differences(base, sources), strict=True):
            results = []
            for at in (everywhere, differs, scattered):
                expected = self._answers(base, source, [at & (other is step) for other in self._steps])
                changed = (expected != PAD) & (expected != base.labels)
                results.append(measure([step.head], at, expected, changed))
            variables[step.variable] = min(results, key=lambda found: found["accuracy"] or 0)
        others = measure(self._idle_heads, everywhere, base.labels, base.scored) if self._idle_heads else None
        measures = variables | ({"the other heads": others} if others else {})
        doubtful = [name for name, found in measures.items() if (found["accuracy"] or 0) < _HOLDS]
        if doubtful:
            warnings.warn(
                f"The network is not shown to follow the program: interchanging {', '.join(doubtful)} gives "
                f"the program's answer under {_HOLDS:.0%} of the time, or never changes it. Train for more "
                "steps, or use a larger network.",
                RaspAnchorWarning,
                stacklevel=1,
            )
        return {"holds": not doubtful, "variables": variables, "other_heads": others}

    def _differences(self, examples: Examples, sources: Ints) -> list[Bools]:
        """For each step, the positions at which its variable differs between an example and its source."""
        known = Labels()
        codes = np.full((len(self._steps), *examples.tokens.shape), PAD)
        for length, rows in _pieces(examples):
            variables = self._evaluate(examples[rows], length, {})
            for number, step in enumerate(self._steps):
                variable = variables[id(step.expr)]
                codes[number, rows, :length] = known.codes(variable.values)[variable.codes]
        return list(codes != codes[:, sources])

    def _answers(self, base: Examples, source: Examples, masks: list[Bools]) -> Ints:
        """The program's labels for `base`, with each step's variable taken from `source` where its mask says.

        PAD stands where the program fails, or gives something that training never has as a label.
        """
        answers = np.full(base.tokens.shape, PAD)
        for length, rows in _pieces(base):
            given = self._evaluate(source[rows], length, {})
            overrides = {}
            for step, mask in zip(self._steps, masks, strict=True):
                variable = given[id(step.expr)]
                codes = np.where(mask[rows, :length], variable.codes, -1)  # -1 keeps the base's own
                overrides[id(step.expr)] = replace(variable, codes=codes)
            output = self._evaluate(base[rows], length, overrides)[id(self._expr)]
            labels = Labels(self._sample.values).codes(output.values)[output.codes]
            failed = output.failed | given[id(self._expr)].failed
            is_usable = (labels < len(self._sample.values)) & ~failed[:, None]
            answers[rows, :length] = np.where(is_usable, labels, PAD)
        return np.where(base.scored, answers, PAD)

    def _evaluate(
        self, examples: Examples, length: int, overrides: dict[int, Evaluation]
    ) -> dict[int, Evaluation]:
        return evaluate_all(
            self._expr,
            self._task.vocabulary.tokens,
            examples.tokens[:, :length],
            causal=self._task.causal,
            positions=None if examples.positions is None else examples.positions[:, :, :length],
            overrides=overrides,
        ).sops

    def _check_labels(self) -> None:
        nowhere = np.zeros(self._sample.tokens.shape, bool)
        answers = self._answers(self._sample, self._sample, [nowhere] * len(self._steps))
        differs = np.flatnonzero((answers != self._sample.labels).any(axis=1))
        if len(differs):
            raise RaspAnchorError(
                f"The program to follow does not give the task's labels on {len(differs):,} of "
                f"{len(self._sample):,} inputs, such as {self._sample[differs[:1]].inputs()[0]}. "
                "Give another algorithm for the same task."
            )


def expression_to_follow(task: Task, follow: Any) -> Expr:
    """`follow` is an S-op, a program, or the name of the task or of one of its rivals."""
    if isinstance(follow, Program):
        return follow.expr
    if isinstance(follow, rasp.SOp):
        return follow
    named = {**task.rivals, task.name: task.expr}
    if isinstance(follow, str) and follow in named:
        return named[follow]
    raise RaspAnchorError(
        f"Cannot follow {follow!r}. Give a RASP expression, a program, or one of: {', '.join(named)}."
    )


def _assign_heads(root: Expr, recipe: Recipe) -> list[_Assignment]:
    """Each attention step gets the first free head of the earliest layer that has its inputs.

    A step needs no head if it reads only positions, or if its name starts with an underscore, by which an
    author says that a trained head does it as part of the next step.
    """
    names = origins(root)
    ready: dict[int, int] = {}  # by expression, the first layer that can read it
    reads_tokens: dict[int, bool] = {}
    steps: list[_Assignment] = []
    for expr in walk(root):
        layer = max((ready[id(child)] for child in operands(expr)), default=0)
        is_tokens = isinstance(expr, rasp.TokensType)
        reads_tokens[id(expr)] = is_tokens or any(reads_tokens[id(child)] for child in operands(expr))
        name = names[id(expr)].name
        attends = isinstance(expr, rasp.Aggregate | rasp.SelectorWidth)
        if attends and reads_tokens[id(expr)] and not name.startswith("_"):
            taken = sum(step.head.layer == layer for step in steps)
            steps.append(_Assignment(name, expr, sites.head(layer, taken)))
            layer += 1
        ready[id(expr)] = layer

    if not steps:
        raise RaspAnchorError(
            "The program to follow moves no tokens, so no head has a part. Leave out `follow`."
        )
    layers = max(step.head.layer for step in steps) + 1
    heads = max(step.head.index or 0 for step in steps) + 1
    if layers > recipe.layers or heads > recipe.heads:
        raise RaspAnchorError(
            f"The program to follow needs layers={layers} and heads={heads}, but the recipe has "
            f"layers={recipe.layers} and heads={recipe.heads}. Raise them."
        )
    return steps


def _pieces(examples: Examples) -> Iterator[tuple[int, Ints]]:
    """A length and some rows that have it, few enough for the evaluator to hold at once."""
    for length, rows in by_length(examples.tokens):
        size = max(1, _PAIRS_AT_ONCE // length**2)
        for start in range(0, len(rows), size):
            yield length, rows[start : start + size]


def _neighbours(lengths: Ints, batch: int) -> Ints:
    """For each example, another of the same batch and length, or itself if there is none."""
    groups = np.arange(len(lengths)) // batch * (lengths.max() + 1) + lengths
    order = np.argsort(groups, kind="stable")
    first = np.searchsorted(groups[order], groups[order], "left")
    stop = np.searchsorted(groups[order], groups[order], "right")
    following = np.arange(len(order)) + 1
    neighbours = np.empty_like(order)
    neighbours[order] = order[np.where(following < stop, following, first)]  # round each group in a ring
    return neighbours
