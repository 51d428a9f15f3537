"""`TaskModel`: any model, with its logits read as a task's labels."""

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Bools, Floats, Ints, Value, identity, is_number
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import Recording
from rasp_anchor.tasks.examples import Examples, Labels
from rasp_anchor.tasks.recordings import record_examples

_LOGITS_AT_ONCE = 1 << 25


class TaskModel:
    """Everywhere here, `logits` has a row for each answer, and `labels` has a label's code for each row."""

    def __init__(self, model: Model, labels: Labels) -> None:
        self.model = model
        self.heads = model.network.heads
        self._labels = labels
        self._is_numerical = model.readout.numerical
        self._outputs = Labels(model.readout.values)
        self._output_of_column = self._outputs.codes(model.readout.values)
        self._column_of_output = np.unique(self._output_of_column, return_index=True)[1]
        self._label_outputs = np.empty(0, int)  # for each label, the model's output for it, or -1
        self._label_numbers = np.empty(0)

    def record(self, examples: Examples) -> Recording:
        try:
            return record_examples(self.model, examples)
        except RaspAnchorError as error:
            raise RaspAnchorError(f"The model does not take the task's inputs. {error}") from error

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

    def gives(self, logits: Array, labels: Ints) -> Bools:
        """Whether each answer is its label. A negative code is never given."""
        self._learn_labels()
        if not self._is_numerical:
            right = self._output_of_column[logits.argmax(axis=1)] == self._label_outputs[labels]
            return np.asarray(right & (labels >= 0))
        numbers = self._label_numbers[labels]
        tolerance = max(NUMERICAL_TOLERANCE, self.model.error_bound or 0)
        right = abs(logits[:, 0] - numbers) <= tolerance * np.maximum(1, abs(numbers))
        flags = logits[:, 1:]  # for None, and other outputs that are not numbers
        if flags.size:
            flag_is_right = self._output_of_column[flags.argmax(axis=1)] == self._label_outputs[labels]
            right = np.where(flags.max(axis=1) > 0.5, flag_is_right, right)
        return np.asarray(right & (labels >= 0))

    def preference(self, logits: Array, favoured: Ints, over: Ints) -> Floats:
        """The logit difference between two labels. It shows an effect too small to change the answer."""
        difference: Floats = self._support(logits, favoured) - self._support(logits, over)
        return difference

    def margin(self, logits: Array, labels: Ints) -> Floats:
        """By how much each label leads the best other answer."""
        support = self._support(logits, labels)
        if self._is_numerical:
            return support
        is_other = self._output_of_column != self._label_outputs[labels, None]
        lead: Floats = support - logits.max(axis=1, where=is_other, initial=logits.min())
        return lead

    def is_right(self, examples: Examples) -> Bools:
        """[inputs, length]: the scored positions where the answer is a likeliest label."""
        scored = examples.scored
        labels = examples.labels[scored]
        outcomes = labels[:, None] if examples.outcomes is None else examples.outcomes[scored]
        is_given = np.empty(outcomes.shape, bool)
        size = max(1, _LOGITS_AT_ONCE // (self.model.readout.width * scored.sum(axis=1).max()))
        done = 0
        for start in range(0, len(examples), size):
            some = examples[start : start + size]
            logits = self.record(some).logits_at(some.scored)
            rows = slice(done, done + len(logits))
            is_given[rows] = np.stack([self.gives(logits, outcome) for outcome in outcomes[rows].T], axis=1)
            done = rows.stop

        chance_of_each = (outcomes[:, :, None] == outcomes[:, None]) @ np.array(examples.chances)
        is_likeliest = np.isclose(chance_of_each, chance_of_each.max(axis=1, keepdims=True))
        right = np.zeros(scored.shape, bool)
        right[scored] = (is_given & is_likeliest).any(axis=1)
        return right

    def _support(self, logits: Array, labels: Ints) -> Floats:
        self._learn_labels()
        if self._is_numerical:
            distance: Floats = np.nan_to_num(abs(logits[:, 0] - self._label_numbers[labels]))
            return -distance
        outputs = self._label_outputs[labels]
        own = logits[np.arange(len(logits)), self._column_of_output[outputs]]
        return np.where(outputs < 0, logits.min(axis=1), own)

    def _learn_labels(self) -> None:
        """Patched programs give new labels as they go."""
        if new := self._labels.values[len(self._label_outputs) :]:
            outputs = self._outputs.codes(new)
            outputs[outputs >= len(self._column_of_output)] = -1
            numbers = [float(label) if is_number(label) else np.nan for label in new]
            self._label_outputs = np.concatenate([self._label_outputs, outputs])
            self._label_numbers = np.concatenate([self._label_numbers, numbers])
