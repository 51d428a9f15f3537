"""From a task's examples to a model's recording of them: where every analysis starts."""

import numpy as np

from rasp_anchor.model.batches import Encoded
from rasp_anchor.model.model import Model
from rasp_anchor.model.recording import Recording
from rasp_anchor.tasks.encoding import model_inputs
from rasp_anchor.tasks.examples import Examples, by_length


def record_examples(model: Model, examples: Examples) -> Recording:
    """Its arrays are padded as `examples` is. A compiled model's assumptions are left to `refusals_on`."""
    count, longest = examples.tokens.shape
    width = model.architecture.bos + longest
    tables = len(model.architecture.position_ids)
    ids = np.zeros((count, width), np.intp)
    positions = np.zeros((count, tables, width), np.intp)
    for _, rows in by_length(examples.tokens):
        alike_ids, alike_positions = model_inputs(model, examples[rows])
        end = alike_ids.shape[1]
        ids[rows, :end] = alike_ids
        if alike_positions is not None:
            positions[rows, :, :end] = alike_positions
    return Recording(model, Encoded(ids, examples.lengths, positions if tables else None))


def refusals_on(model: Model, examples: Examples) -> dict[int, str]:
    """By row, why a compiled model's `run` would refuse that example."""
    if not model.circuit or not model.circuit.guards:
        return {}
    positions = examples.position_ids() if model.architecture.position_ids else None
    return model.attempt(examples.inputs(), positions)[1]
