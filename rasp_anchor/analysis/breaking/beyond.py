"""How a model fares on inputs that its task never draws. None of this bears on a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rasp_anchor.analysis.answers import TaskModel
from rasp_anchor.analysis.causal.pairs import token_kinds
from rasp_anchor.analysis.causal.patches import one_each
from rasp_anchor.analysis.shares import Share
from rasp_anchor.language.values import Bools, Ints, identity, show
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, Labels
from rasp_anchor.tasks.labelling import TaskData
from rasp_anchor.tasks.prompt_data import PromptData

_SURVEYED = 4000  # inputs that show which tokens the task draws
_TRIED = 200
_MOST_LENGTHS = 24
_FAILS_BELOW = 0.95


@dataclass(frozen=True)
class Beyond:
    inputs: str  # how they differ from the task's
    agreement: Share  # those on which every answer is the program's


@dataclass(frozen=True, kw_only=True)
class Generalisation:
    trials: list[Beyond]
    longest: int  # tokens in the task's inputs
    longest_tried: int  # that the model and the program both take
    fails_from: int | None  # the first length at which it is clearly under 95%

    @property
    def on_length(self) -> str:
        longest = f"The task's inputs have up to {self.longest} tokens"
        if self.fails_from:
            return f"{longest}, and the first length at which it fails is {self.fails_from}."
        if self.longest_tried > self.longest:
            return f"{longest}, and it fails at no length that was tried, up to {self.longest_tried}."
        return f"{longest}, and the model or the program takes no more."

    def __str__(self) -> str:
        return "\n".join([self.on_length, *(f"  {trial.inputs}: {trial.agreement}" for trial in self.trials)])


def generalisation(model: Model, data: TaskData, seed: int) -> Generalisation:
    """For a model that is in the task's tokens already."""
    return _Trials(model, data, seed).all()


class _Trials:
    def __init__(self, model: Model, data: TaskData, seed: int) -> None:
        self._data = data
        self._labels = Labels(data.outputs)
        self._model = TaskModel(model, self._labels)
        self._rng = np.random.default_rng([seed, 26])
        survey = data.draw_any(self._rng, _SURVEYED)
        self._kinds = token_kinds(survey.tokens)
        self._drawn = np.unique(survey.tokens)
        # Fillers are the kind of token that has most places. Any one of them can stand in for another.
        is_filler = self._kinds == np.bincount(self._kinds[self._kinds != PAD]).argmax()
        self._fillers = survey.tokens[is_filler]
        self._sample, self._is_filler = survey[:_TRIED], is_filler[:_TRIED]

    def all(self) -> Generalisation:
        by_length = dict(self._longer())
        failing = [length for length, share in by_length.items() if share.against(_FAILS_BELOW) == "fails"]
        told = dict.fromkeys([*list(by_length)[:1], *failing[:1], *list(by_length)[-1:]])
        trials = [Beyond(f"{length} tokens long", by_length[length]) for length in told]
        if not isinstance(self._data, PromptData):  # an edited prompt is no prompt
            trials += [*self._with_a_second_anchor(), *self._with_an_unseen_token()]
        return Generalisation(
            trials=trials,
            longest=self._data.longest,
            longest_tried=max(by_length, default=self._data.longest),
            fails_from=min(failing, default=None),
        )

    def _longer(self) -> Iterator[tuple[int, Share]]:
        for examples in self._longer_inputs():
            share = self._agreement(examples)
            if not share.total:
                return
            yield int(examples.lengths.max()), share
            if share.against(_FAILS_BELOW) == "fails":
                return

    def _longer_inputs(self) -> Iterator[Examples]:
        data = self._data
        if isinstance(data, PromptData):
            for size in _ladder(data.task.train_size, data.task.test_size):
                yield data.of_size(size, _TRIED // 4)
            return
        for length in _ladder(data.longest, min(self._model.model.max_len, 8 * data.longest)):
            rows = []
            for tokens in self._sample.spellings():
                # The last token often asks the question, so it stays last.
                places = self._rng.integers(len(tokens), size=length - len(tokens))
                rows.append(np.insert(tokens, places, self._rng.choice(self._fillers, len(places))))
            yield data.try_label(np.array(rows))[0]

    def _with_a_second_anchor(self) -> Iterator[Beyond]:
        """An anchor is a kind of token that every input has once, at no one place."""
        tokens = self._sample.tokens
        for kind in np.unique(self._kinds[self._kinds != PAD]).tolist():
            is_anchor = self._kinds[:_TRIED] == kind
            if (is_anchor.sum(axis=1) != 1).any() or is_anchor.all(axis=0).any():
                continue
            # Two anchors are outside what most programs assume. So compare with each anchor's own answer.
            is_second = one_each(
                self._is_filler & (abs(_places(is_anchor)[:, None] - np.arange(tokens.shape[1])) > 1),
                self._rng,
            )
            both = np.where(is_second, tokens[is_anchor][:, None], tokens)
            without_own = np.where(is_anchor, self._rng.choice(self._fillers, tokens.shape), both)
            is_own_first = (_places(is_anchor) < _places(is_second))[:, None]
            first, last = (
                self._data.try_label(np.where(keeps_own, tokens, without_own))[0].renumbered(self._labels)
                for keeps_own in (is_own_first, ~is_own_first)
            )
            labels = np.array([*(label is not None for label in self._labels.values), False])
            is_told = (
                (first.labels != last.labels)
                & labels[first.labels]
                & labels[last.labels]
                & is_second.any(axis=1, keepdims=True)
            )
            name = (
                show(self._sample.vocabulary.tokens[tokens[is_anchor][0]])
                if np.ptp(tokens[is_anchor]) == 0
                else "anchor"
            )
            for which, alone in ("first", first), ("last", last):
                examples = Examples(
                    alone.vocabulary, alone.values, both, alone.labels, alone.positions
                ).scored_at(is_told)
                if (share := self._agreement(examples)).total:
                    yield Beyond(f"a second {name}, answered as if the {which} stood alone", share)
            return

    def _with_an_unseen_token(self) -> Iterator[Beyond]:
        known = set(map(identity, self._model.model.vocab))
        vocabulary = self._sample.vocabulary.tokens
        unseen = [
            index
            for index, token in enumerate(vocabulary)
            if index not in self._drawn and identity(token) in known
        ]
        if unseen:
            is_replaced = one_each(self._is_filler, self._rng)
            tokens = np.where(is_replaced, self._rng.choice(unseen, is_replaced.shape), self._sample.tokens)
            if (share := self._agreement(self._data.try_label(tokens)[0])).total:
                yield Beyond("one token that the task never draws", share)

    def _agreement(self, examples: Examples) -> Share:
        examples = examples.renumbered(self._labels)
        examples = examples[self._model.takes(examples) & examples.scored.any(axis=1)]
        if not len(examples):
            return Share.of(np.zeros(0, bool))
        return Share.of((self._model.is_right(examples) == examples.scored).all(axis=1))


def _ladder(start: int, stop: int) -> list[int]:
    """Sizes after `start`: each at first, and then further apart."""
    if stop <= start:
        return []
    steps = np.geomspace(1, stop - start, _MOST_LENGTHS).round().astype(int)
    return [start + step for step in dict.fromkeys(steps.tolist())]


def _places(marks: Bools) -> Ints:
    return np.asarray(marks.argmax(axis=1))
