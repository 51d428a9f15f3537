"""A program's running states on uniform inputs, in a model's numbering, and how often the model is right."""

from collections.abc import Callable
from numbers import Integral

import numpy as np

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.evaluate import evaluate
from rasp_anchor.language.values import Floats, Ints, Value, Vocabulary, as_objects
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import Recording
from rasp_anchor.tasks.examples import Examples
from rasp_anchor.tasks.program import Program
from rasp_anchor.tasks.recordings import record_examples

Parity = Callable[[Value], bool]


class States:
    """Everywhere here, `tokens` is [inputs, length] and indexes the program's vocabulary."""

    def __init__(self, model: Model, program: Program, parity: Parity) -> None:
        if not isinstance(model, Model) or not isinstance(program, Program) or not callable(parity):
            raise RaspAnchorError(
                "Give a Model (program.compile(), or a run's .model), then the Program that it should "
                "compute, and as `parity` a function from a state to True or False."
            )
        if model.readout.numerical or model.architecture.position_ids or program.position_ids:
            raise RaspAnchorError(
                "Tracking a state takes categorical outputs and ordinary positions. Use a model with both."
            )
        model.require_top_token("Tracking a state")
        self.model = model
        self.program = program
        self.odd = np.array([value is not None and bool(parity(value)) for value in model.readout.values])

    def draw(self, rng: np.random.Generator, count: int, length: int) -> Ints:
        longest = min(self.model.max_len, self.program.max_len)
        if not isinstance(length, Integral) or not 1 <= length <= longest:
            raise RaspAnchorError(
                f"length is {length!r}, but the model and the program take up to {longest} tokens. "
                "Give a whole number within that."
            )
        return rng.integers(len(self.program.vocabulary), size=(count, length))

    def record(self, tokens: Ints) -> Recording:
        examples = Examples(self.program.vocabulary, self.model.readout.values, tokens, self.after(tokens))
        return record_examples(self.model, examples)

    def after(self, tokens: Ints) -> Ints:
        """The logit that is right at each position."""
        program = self.program
        result = evaluate(program.expr, program.vocabulary.tokens, tokens, causal=program.causal)
        if result.failed.any():
            raise RaspAnchorError("The program raises on some inputs. Use one that takes any tokens.")
        try:
            return Vocabulary(self.model.readout.values).indices(as_objects(result.values)[result.codes])
        except RaspAnchorError as error:
            raise RaspAnchorError(
                "The program has states that are not among the model's outputs. "
                "Give the program that the model was compiled from or trained on."
            ) from error

    def accuracy(self, tokens: Ints) -> tuple[Floats, Floats]:
        """At each position, how often the model's answer is the state, and how often it has its parity."""
        answers = self.record(tokens).logits.argmax(axis=2)
        labels = self.after(tokens)
        return (answers == labels).mean(axis=0), (self.odd[answers] == self.odd[labels]).mean(axis=0)
