"""The two tasks that the state-tracking study trains on first, to steer which algorithm is learned."""

from dataclasses import replace

import numpy as np

from rasp_anchor.programs.permutations import is_odd
from rasp_anchor.tasks.examples import PAD, Examples
from rasp_anchor.training.data import TrainingData

_TOPICS = 4
_CONCENTRATION = 0.3


def parity_problem(products: TrainingData, _seed: int) -> TrainingData:
    """The same inputs, labelled with the parity of each running product: 123 if even, and 132 if odd."""
    spelled = np.array(
        [products.outputs.index("132" if is_odd(state) else "123") for state in products.outputs]
    )

    def draw(rng: np.random.Generator, count: int, done: float) -> Examples:
        batch = products.draw(rng, count, done)
        return replace(batch, labels=spelled[batch.labels])

    return replace(products, name="running parity", source=draw, tests={})


def topic_problem(products: TrainingData, seed: int) -> TrainingData:
    """The next token of documents that mix a few topics. Each seed has topics of its own."""
    words, length = products.vocabulary.tokens, products.tests["test"].tokens.shape[1]
    topics = np.random.default_rng(seed).dirichlet([_CONCENTRATION] * len(words), _TOPICS)

    def draw(rng: np.random.Generator, count: int, _done: float) -> Examples:
        chances = rng.dirichlet([_CONCENTRATION] * _TOPICS, count) @ topics
        tokens = rng.multinomial(1, chances[:, None], (count, length)).argmax(axis=2)
        next_tokens = np.pad(tokens[:, 1:], ((0, 0), (0, 1)), constant_values=PAD)
        return Examples(products.vocabulary, words, tokens, next_tokens)

    return replace(products, name="topic-model text", outputs=words, source=draw, tests={})
