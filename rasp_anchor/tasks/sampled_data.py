"""The data of a `Task`: inputs from its sampler, sorted into the two sides of a split."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cached_property

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Bools, Ints, Value, in_order, is_set, show
from rasp_anchor.model.candidates import candidates_of
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.answers import read_as
from rasp_anchor.tasks.examples import PAD, Examples, Labels, count_tokens, last_positions, pad, stack
from rasp_anchor.tasks.labelling import Side, TaskData, fingerprint_of
from rasp_anchor.tasks.outputs import failure, outputs_of
from rasp_anchor.tasks.splits import RANDOM, SplitFinder, SplitRules
from rasp_anchor.tasks.task import Task

HELD_OUT = 2000
_SURVEY = 20_000  # inputs drawn once, to learn the labels, the lengths and the size of each side
_CHECKED = 200  # of those, on which the label must be among the candidates
_MOST_AT_ONCE = 200_000
_PATIENCE = 50 * _SURVEY  # inputs in a row from the wrong side, before the sampler is given up on


class SampledData(TaskData):
    task: Task

    def __init__(self, task: Task, split: str, find: SplitFinder | None = None) -> None:
        self.task = task
        self.split = split
        self.accuracy_rule = "last position" if task.every_position else "scored positions"
        self._outcomes = list(task.outcomes) or [(1.0, task.expr)]
        self._sides = SplitRules(task, split, find)
        self.fingerprint = fingerprint_of(task, list(self._sides.rules.values()))

        survey = self._sample(np.random.default_rng(0), _SURVEY)
        self.longest = survey.shape[1]
        self.test_share = float(self._is_test(survey).mean())
        self._check_both_sides_occur()
        self.outputs = ()
        surveyed, _ = self._label(survey, None, strict=True)
        if not surveyed.scored.any():
            raise RaspAnchorError(
                f"`scored` is false at every position of {_SURVEY:,} inputs drawn from {self._name}, so "
                "there are no labels. Make it true where the output is a label."
            )
        self.outputs = in_order(surveyed.values)
        self._check_answers(surveyed[:_CHECKED])

    def read(self, model: Model) -> Model:
        return read_as(model, self.task.readout, self.task.candidates, self.outputs)

    def draw(self, rng: np.random.Generator, count: int, side: Side) -> Examples:
        examples, _ = self._label(self._draw_inputs(rng, count, side), None, strict=True)
        if examples.outcomes is None:
            return examples
        chances = np.array(examples.chances)
        drawn = rng.choice(len(chances), count, p=chances / chances.sum())
        return replace(examples, labels=examples.outcomes[np.arange(count), :, drawn])

    def draw_any(self, rng: np.random.Generator, count: int) -> Examples:
        return self._label(self._sample(rng, count), None, strict=True)[0]

    def draw_one(self, rng: np.random.Generator) -> Sequence[Value]:
        with redirect_stdout(sys.stderr):
            return list(self.task.sampler(rng, 1)[0])

    def examples_of(self, drawn: Sequence[Sequence[Value]]) -> Examples:
        return self.label(drawn)

    @cached_property
    def held_out(self) -> Examples:
        return self.draw(np.random.default_rng([0, 4, 0]), HELD_OUT, "test")

    @property
    def _name(self) -> str:
        return self.task.name or "the task"

    def _scored(self, tokens: Ints, positions: Ints | None, *, strict: bool) -> tuple[Bools, Bools]:
        marker = self.task.scored
        if marker is None:
            scored = tokens != PAD if self.task.every_position else last_positions(tokens)
            return scored, np.zeros(len(tokens), bool)
        outputs = outputs_of(self.task, marker, tokens, positions, tokens != PAD)
        if strict and outputs.failed.any():
            raise failure("`scored`", self.task, marker, tokens, positions, outputs.failed)
        scored = outputs.as_mask("`scored`", "Make it true where the output is a label, and false elsewhere")
        return scored, outputs.failed

    def _draw_inputs(self, rng: np.random.Generator, count: int, side: Side) -> Ints:
        """Rejection sampling: draw a little more than should be enough, and keep the wanted side."""
        share = self.test_share if side == "test" else 1 - self.test_share
        parts = []
        missing = count
        in_vain = 0
        while missing > 0:
            size = min(int(missing / share * 1.05) + 32, _MOST_AT_ONCE)
            tokens = self._sample(rng, size)
            on_side = self._is_test(tokens) == (side == "test")
            kept = tokens[on_side][:missing]
            parts.append(kept)
            missing -= len(kept)
            in_vain = 0 if len(kept) else in_vain + size
            if in_vain > _PATIENCE:
                raise RaspAnchorError(
                    f"The sampler has stopped giving {side} inputs. Make it draw from `rng` alone."
                )
        return stack(parts)

    def _is_test(self, tokens: Ints) -> Bools:
        positions, _ = self._assign_positions(tokens, strict=True)
        return self._sides.is_test(tokens, positions)

    def _check_answers(self, examples: Examples) -> None:
        """Raise unless a network could give the labels, with the task's readout and among its candidates."""
        readout = self.task.readout
        for label in self.outputs if readout != "top" else ():
            if not is_set(label) or (readout == "any" and not label):
                wanted = "a frozenset of outputs" if readout == "set" else "a frozenset that is not empty"
                raise RaspAnchorError(
                    f'{self._name} has readout="{readout}", and gives the label {show(label)}. '
                    f"Make every label {wanted}."
                )
        if self.task.candidates is None:
            return
        for tokens, labels in zip(examples.inputs(), examples.labels, strict=True):
            candidates = candidates_of(self.task.candidates, tokens, self.task.causal)
            for position in np.flatnonzero(labels != PAD):
                label = examples.values[labels[position]]
                known = Labels(candidates[position])
                count = len(known.values)
                is_candidate = known.codes([label] if readout == "top" else label) < count
                if not (is_candidate.any() if readout == "any" else is_candidate.all()):
                    raise RaspAnchorError(
                        f"On the input {' '.join(map(show, tokens))}, the label {show(label)} is not among "
                        f"the candidates {list(candidates[position])}. Make them include the right answer."
                    )

    def _check_both_sides_occur(self) -> None:
        if 0 < self.test_share < 1:
            return
        side = "training" if self.test_share else "test"
        remedy = "Sample more varied inputs" if self.split == RANDOM else "Change the split or the sampler"
        raise RaspAnchorError(
            f"The split {self.split!r} leaves no {side} inputs among {_SURVEY:,} drawn from {self._name}. "
            f"{remedy}."
        )

    def _sample(self, rng: np.random.Generator, count: int) -> Ints:
        """The sampler's inputs as padded indices, checked."""
        sampler = f"The sampler of {self._name}"
        wrong_form = RaspAnchorError(
            f"{sampler} must return n lists of tokens when called as sampler(rng, n)."
        )
        try:
            with redirect_stdout(sys.stderr):  # standard output may be JSON
                inputs = self.task.sampler(rng, count)
        except Exception as error:
            raise RaspAnchorError(
                f"{sampler} raised {type(error).__name__}: {error}. Fix sampler(rng, n)."
            ) from error
        try:
            tokens = pad(self.task.vocabulary, inputs)
        except RaspAnchorError as error:
            raise RaspAnchorError(f"{sampler} drew a token outside the vocabulary. {error}") from error
        except (TypeError, ValueError) as error:
            raise wrong_form from error
        if len(tokens) != count:
            raise wrong_form
        for length in (tokens.shape[1], count_tokens(tokens).min()):
            if not 1 <= length <= self.task.max_len:
                raise RaspAnchorError(
                    f"{sampler} drew an input of {length} tokens. "
                    f"Keep to 1..{self.task.max_len}, the max_len."
                )
        return tokens
