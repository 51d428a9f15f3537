"""`TaskModel`: any model, with its logits read as a task's labels."""

import numpy as np

from rasp_anchor.analysis.deadline import check_deadline
from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Bools, Floats, Ints, Value, identity
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import Recording
from rasp_anchor.tasks.answers import AnswerKey
from rasp_anchor.tasks.examples import Examples, Labels
from rasp_anchor.tasks.recordings import record_examples

_LOGITS_AT_ONCE = 1 << 25


class TaskModel(AnswerKey):
    def __init__(self, model: Model, labels: Labels) -> None:
        super().__init__(model.readout, labels, max(NUMERICAL_TOLERANCE, model.error_bound or 0))
        self.model = model
        self.heads = model.network.heads

    def record(self, examples: Examples) -> Recording:
        try:
            return record_examples(self.model, examples)
        except RaspAnchorError as error:
            raise RaspAnchorError(f"The model does not take the task's inputs. {error}") from error

    def record_for_patching(self, examples: Examples, predicted: Ints) -> Recording:
        """The answers that the patches call for, one for each scored position, are candidates too."""
        run = self.record(examples)
        return (
            run.admitting(examples.scored, self.targets(predicted).places) if self.model.candidates else run
        )

    def gives(self, logits: Floats, labels: Ints) -> Bools:
        check_deadline()  # every pass of an analysis ends here
        return super().gives(logits, labels)

    def takes(self, examples: Examples) -> Bools:
        """Which inputs are short enough for the model, and made of tokens that it has."""
        known = set(map(identity, self.model.vocab))
        is_known = np.array([*(identity(token) in known for token in examples.vocabulary.tokens), True])
        fits = is_known[examples.tokens].all(axis=1) & (examples.lengths <= self.model.max_len)  # PAD is last
        if examples.positions is not None and self.model.architecture.position_ids:
            fits &= (examples.positions.max(axis=2) < self.model.architecture.position_ids).all(axis=1)
        return np.asarray(fits)

    def decode(self, logits: Array) -> Value:
        """The answer in the first row."""
        return self.model.readout.decode(logits[:1])[0]

    def is_right(self, examples: Examples) -> Bools:
        """[inputs, length]: the scored positions where the answer is a likeliest label."""
        right = np.zeros(examples.scored.shape, bool)
        size = max(1, _LOGITS_AT_ONCE // (self.readout.width * examples.scored.sum(axis=1).max()))
        for start in range(0, len(examples), size):
            some = examples[start : start + size]
            logits = self.record(some).logits_at(some.scored)
            right[start : start + size][some.scored] = self.gives_a_likeliest(logits, some)
        return right
