"""Setting some training inputs aside, so that a recipe can be chosen without a look at the test set."""

from dataclasses import replace

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Bools
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.sampled_data import HELD_OUT
from rasp_anchor.tasks.splits import input_hashes
from rasp_anchor.training.data import Draw, TrainingData

_SPARE = (1.1, 3, 10, 30)  # how many times more examples are drawn than should be enough, try by try


def with_validation(data: TrainingData, share: float) -> TrainingData:
    """The data with a test set `validation`, whose inputs are never trained on."""

    def is_set_aside(examples: Examples) -> Bools:
        # The split `random` goes by the lowest bits of the hash, and this by the highest.
        mask: Bools = input_hashes(examples.tokens) / 2.0**64 < share
        return mask

    def without_them(source: Draw) -> Draw:
        def draw(rng: np.random.Generator, count: int, done: float) -> Examples:
            for spare in _SPARE:
                examples = source(rng, int(spare * count / (1 - share)) + 32, done)
                kept = examples[~is_set_aside(examples)]
                if len(kept) >= count:
                    return kept[:count]
            raise RaspAnchorError(
                f"Nearly all training examples of {data.name} fall in the validation set. "
                "Sample more varied inputs, or name a recipe that has validation=0."
            )

        return draw

    sample = data.draw(np.random.default_rng([0, 9, 0]), int(HELD_OUT / share), 1.0)
    in_validation = is_set_aside(sample)
    if in_validation.all() or not sample.scored[in_validation].any():  # too few inputs to divide
        return data
    tests = {"validation": sample[in_validation][:HELD_OUT], **data.tests}
    if isinstance(data.source, Examples):
        return replace(data, source=sample[~in_validation], tests=tests)
    smaller = data.smaller
    return replace(
        data,
        source=without_them(data.source),
        smaller=smaller and (lambda size_share: without_them(smaller(size_share))),
        tests=tests,
    )
