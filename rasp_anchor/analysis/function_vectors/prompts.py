"""Few-shot prompts made of input-output pairs, for models that read text and for those that read tokens."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.files.reading import parse_tokens
from rasp_anchor.interop.tokenizer import encode_text, tokenizer_of
from rasp_anchor.language.values import Vocabulary, identity, show
from rasp_anchor.model.model import Model
from rasp_anchor.tasks.examples import PAD, Examples, last_positions, stack

Pair = tuple[str, str]
FEWEST_PAIRS = 10
_MOST_SHOTS = 10
_MOST_TEST, _MOST_VALIDATION = 100, 60  # each test pair costs two whole prompts


@dataclass(frozen=True)
class _Query:
    """One prompt, before it joins others in `Examples`."""

    tokens: tuple[int, ...]  # indices into the model's vocabulary
    answer: int  # the logit that should be the highest at the last position


@dataclass(frozen=True)
class Split:
    train: list[Pair]  # the demonstrations, and the queries for mean outputs and indirect effects
    validation: list[Pair]  # the queries that choose the heads and the layer
    test: list[Pair]  # the queries that are reported


class Prompter:
    """Builds the prompts of some tasks for one model."""

    def __init__(
        self, model: Model, tasks: Mapping[str, Sequence[Pair]], shots: int | None, seed: int
    ) -> None:
        tokenizer = tokenizer_of(model)
        self._format = _Text(model) if tokenizer else _Tokens(model, list(chain(*tasks.values())))
        self._model = model
        self.splits = {name: self._split(name, pairs, seed) for name, pairs in tasks.items()}
        most = min(self._most_shots(split, shots or _MOST_SHOTS) for split in self.splits.values())
        if most < (shots or 1):
            raise RaspAnchorError(
                f"Prompts can hold {most} demonstrations, not {shots or 1}: the model takes {model.max_len} "
                "tokens, and each demonstration needs its own training pair. Use fewer shots, or more or "
                "shorter pairs."
            )
        self.shots = most
        # A prompt begins with a pair, so this raises if the checkpoint's start token is still in doubt.
        model.for_inputs(self.zero_shot([split.test[0] for split in self.splits.values()]).inputs())

    def zero_shot(self, queries: Sequence[Pair]) -> Examples:
        return self._examples([self._format.prompt([], query) for query in queries])

    def few_shot(
        self, task: str, queries: Sequence[Pair], rng: np.random.Generator, *, shuffled: bool = False
    ) -> Examples:
        """Each query after its own demonstrations, whose labels do not show the task if `shuffled`."""
        prompts = []
        for query in queries:
            others = [pair for pair in self.splits[task].train if pair != query]
            shown = [others[index] for index in rng.choice(len(others), self.shots, replace=False)]
            if shuffled:
                shown = self._format.corrupt(shown, rng)
            prompts.append(self._format.prompt(shown, query))
        return self._examples(prompts)

    def spell(self, output: int) -> str:
        return self._format.spell(output)

    def _examples(self, prompts: Sequence[_Query]) -> Examples:
        """The view that every task has. A prompt's one label is at its last token."""
        tokens = stack([np.array([prompt.tokens]) for prompt in prompts])
        labels = np.full_like(tokens, PAD)
        labels[last_positions(tokens)] = [prompt.answer for prompt in prompts]
        return Examples(self._model.vocabulary, self._model.readout.values, tokens, labels)

    def _split(self, name: str, pairs: Sequence[Pair], seed: int) -> Split:
        """By input, so that no query is ever a demonstration, and whatever the order of the pairs."""
        first_outputs = dict(reversed(pairs))
        distinct = sorted(first_outputs.items())
        try:
            usable = [pair for pair in distinct if self._format.can_score(pair)]
        except RaspAnchorError as error:
            raise RaspAnchorError(f"The pairs of {name} do not suit this model. {error}") from error
        for count, why in (
            (len(set(pairs)) - len(distinct), "their input already has another output"),
            (len(distinct) - len(usable), "the output starts with the input's token, so a copy would score"),
        ):
            if count:
                warnings.warn(f"{name}: left out {count} pair(s): {why}.", RaspAnchorWarning, stacklevel=2)
        if len(usable) < FEWEST_PAIRS:
            raise RaspAnchorError(
                f"{name} has {len(usable)} usable pairs. Give at least {FEWEST_PAIRS}; 100 or more is best."
            )
        mixed = [usable[index] for index in np.random.default_rng(seed).permutation(len(usable))]
        test = min(round(0.35 * len(mixed)), _MOST_TEST)
        held = test + min(round(0.3 * len(mixed)), _MOST_VALIDATION)
        return Split(train=mixed[held:], validation=mixed[test:held], test=mixed[:test])

    def _most_shots(self, split: Split, wanted: int) -> int:
        longest = sorted(split.train, key=lambda pair: -len(self._format.prompt([pair], pair).tokens))
        queries = split.train + split.validation + split.test
        query = max(queries, key=lambda pair: len(self._format.prompt([], pair).tokens))
        shots = min(wanted, len(longest) - 1)
        while shots and len(self._format.prompt([longest[0]] * shots, query).tokens) > self._model.max_len:
            shots -= 1
        return shots


class _Text:
    """`Q: input`, `A: output` and an empty line for each pair. The answer's first token is scored."""

    def __init__(self, model: Model) -> None:
        self._model, self._tokenizer = model, tokenizer_of(model)

    def prompt(self, shown: Sequence[Pair], query: Pair) -> _Query:
        text = "".join(f"Q: {word}\nA: {label}\n\n" for word, label in shown) + f"Q: {query[0]}\nA:"
        *spaces, answer = self._opening(query[1])
        return _Query((*encode_text(self._model, text), *spaces), answer)

    def can_score(self, pair: Pair) -> bool:
        self.prompt([pair], pair)  # raises unless the model can read the pair
        word, label = pair
        is_extraction = label in word.replace(",", " ").split()  # there, copying is the task
        return is_extraction or self._opening(word) != self._opening(label)

    def corrupt(self, shown: Sequence[Pair], rng: np.random.Generator) -> list[Pair]:
        order = rng.permutation(len(shown))
        return [(word, shown[other][1]) for (word, _), other in zip(shown, order, strict=True)]

    def spell(self, output: int) -> str:
        return str(self._tokenizer.decode([output], skip_special_tokens=False))

    def _opening(self, answer: str) -> list[int]:
        """The tokens of an answer up to the first that is not blank: some tokenizers split off the space."""
        before = self._tokenizer.encode("A:", add_special_tokens=False).ids
        whole = self._tokenizer.encode(f"A: {answer}", add_special_tokens=False).ids
        ids: list[int] = whole[len(before) :]
        if not ids:
            raise RaspAnchorError(f"The tokenizer gives no token for {answer!r}. Remove that pair.")
        not_blank = (place for place, token in enumerate(ids) if self.spell(token).strip())
        return ids[: next(not_blank, 0) + 1]


class _Tokens:
    """The tokens of each input, and then its output, with nothing between."""

    def __init__(self, model: Model, known: Sequence[Pair]) -> None:
        self._model, self._known = model, set(known)
        self._outputs = Vocabulary(model.readout.values)
        self._logits = {identity(value): index for index, value in enumerate(model.readout.values)}
        self._labels = [show(token) for token in model.vocab if identity(token) in self._logits]
        self._parsed: dict[str, list[int]] = {}

    def prompt(self, shown: Sequence[Pair], query: Pair) -> _Query:
        words = chain(*shown, query[:1])
        indices = chain(*map(self._indices, words))
        answer = self._logits[identity(self._outputs.parse(query[1]))]
        return _Query(tuple(indices), answer)

    def can_score(self, pair: Pair) -> bool:
        self.prompt([pair], pair)  # raises unless the model can read the pair and give its output
        return True

    def corrupt(self, shown: Sequence[Pair], rng: np.random.Generator) -> list[Pair]:
        """Any outputs that fit no task. Shuffled labels would still show the task by their kind of token."""
        wrong = [[label for label in self._labels if (word, label) not in self._known] for word, _ in shown]
        if not all(wrong):
            raise RaspAnchorError(
                "Every output is right for some task, so none can corrupt a prompt. Drop a task."
            )
        return [
            (word, labels[rng.integers(len(labels))]) for (word, _), labels in zip(shown, wrong, strict=True)
        ]

    def spell(self, output: int) -> str:
        return show(self._model.readout.values[output])

    def _indices(self, text: str) -> list[int]:
        if text not in self._parsed:
            vocabulary = self._model.vocabulary
            self._parsed[text] = list(map(vocabulary.index, parse_tokens([text], vocabulary)))
        return self._parsed[text]
