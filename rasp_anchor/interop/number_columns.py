"""Giving a numerical S-op one column, as tracr does, where the compiler holds its few values one-hot.

The number is a linear function of the one-hot columns, so whatever writes those can write it too. A reader
moves over to it if its weights lie on a line through the values, as those of a mean or a sum do. The one-hot
columns stay only for other readers, such as a test of the number, for which tracr would need more neurons.
"""

from dataclasses import replace

import numpy as np

from rasp_anchor.interop.conventions import block_weight
from rasp_anchor.interop.extension import Extension, Sum
from rasp_anchor.interop.ranges import StreamRanges, stream_at_bos
from rasp_anchor.language.values import Floats
from rasp_anchor.model.architecture import Array, count_blocks
from rasp_anchor.model.circuit import BOS_COLUMN, Variable
from rasp_anchor.model.model import Model

_WORDS = {"True": 1.0, "False": 0.0, "None": 0.0}  # tracr's column holds 0 where there is no value
_ON_THE_LINE = 2.0**-22  # of each weight: a few roundings of float32
_MOST_CANCELLING = 16  # terms may be this many times their sum. With larger ones, it would lose digits
_LARGEST_WHOLE = 2**16
_LARGEST_ACTIVATION = 4  # a table's neurons stay below this, and those of a long staircase do not


def with_number_column(model: Model, name: str) -> Model:
    """A readable model in which the variable `name` is one new column, if its values are numbers.

    If its one-hot columns are still read, they become the variable `name.level`. Otherwise they are left
    without a variable.
    """
    assert model.circuit
    [variable] = [variable for variable in model.circuit.variables if variable.name == name]
    try:
        numbers = np.array([_WORDS[label] if label in _WORDS else float(label) for label in variable.values])
    except ValueError:
        return model
    if not abs(numbers).max() < np.finfo(np.float32).max:
        return model

    one_hot = list(variable.columns)
    extension = Extension(model.network)
    column = extension.add_column()
    is_written_with_it = _can_write_the_number(model, variable, numbers)
    written = variable.written
    if not is_written_with_it:  # the next MLP makes the number, as relu(x) - relu(-x)
        written += 2
        for sign in (1, -1):
            extension.add_neuron(variable.written // 2, Sum(np.array(one_hot), numbers) * sign, column, sign)
    weights = extension.weights()
    if is_written_with_it:
        for writer in _writers(weights):
            writer[..., column] = writer[..., one_hot] @ numbers

    hot_at_bos = stream_at_bos(model)[variable.written][one_hot].sum()
    for reader, bias in _readers(weights, written):
        _read_the_number(reader, bias, one_hot, column, numbers, hot_at_bos)

    variables = [other for other in model.circuit.variables if other is not variable]
    variables.append(replace(variable, columns=(column,), values=(), written=written, neurons=None))
    if any(reader[..., one_hot, :].any() for reader, _ in _readers(weights, 0)):
        variables.append(replace(variable, name=f"{name}.level"))
    circuit = replace(model.circuit, variables=tuple(variables))
    return Model(weights, model.architecture, model.vocabulary, model.readout, circuit)


def _can_write_the_number(model: Model, variable: Variable, numbers: Floats) -> bool:
    """Neurons add some values and take others away. That must not round off the digits of the one left."""
    if variable.neurons is None:
        return True
    sizes = abs(numbers)
    add_exactly = not (numbers % 1).any() and sizes.max() <= _LARGEST_WHOLE
    if not add_exactly and sizes.max() > _MOST_CANCELLING * max(1, sizes.min()):
        return False
    layer = variable.written // 2 - 1
    bias = model.weights.get(block_weight(layer, "mlp.b_in"), 0.0)
    inputs = StreamRanges(model).of(variable.written - 1, model.network.weight(layer, "mlp.W_in"), bias)
    return bool(inputs.high[slice(*variable.neurons)].max(initial=0) <= _LARGEST_ACTIVATION)


def _writers(weights: dict[str, Array]) -> list[Array]:
    """The arrays whose last axis is the residual stream."""
    endings = ("W_E", "W_pos", "W_O", "b_O", "W_out", "b_out")
    return [array for name, array in weights.items() if name.endswith(endings)]


def _readers(weights: dict[str, Array], first_stage: int) -> list[tuple[Array, Array]]:
    """The weights and the bias of each linear layer that reads the stream at this stage or later."""
    readers = [(weights["W_U"], weights["b_U"])]
    for stage in range(first_stage, 2 * count_blocks(weights)):
        layer, is_mlp = divmod(stage, 2)
        for name in ["mlp.{}_in"] if is_mlp else ["attn.{}_Q", "attn.{}_K", "attn.{}_V"]:
            matrix, bias = (block_weight(layer, name.format(kind)) for kind in "Wb")
            if matrix in weights:
                readers.append((weights[matrix], weights[bias]))
    return readers


def _read_the_number(
    reader: Array, bias: Array, one_hot: list[int], column: int, numbers: Floats, hot_at_bos: float
) -> None:
    """Move each output that is a linear function of the number from the one-hot columns to its column."""
    by_value = np.moveaxis(reader, -2, 0)[one_hot].astype(np.float64)
    least, greatest, nearest_zero = numbers.argmin(), numbers.argmax(), abs(numbers).argmin()
    slope = (by_value[greatest] - by_value[least]) / (np.ptp(numbers) or 1)
    intercept = by_value[nearest_zero] - slope * numbers[nearest_zero]
    on_the_line = intercept + np.multiply.outer(numbers, slope)
    has_small_intercept = abs(intercept) <= _MOST_CANCELLING * np.maximum(abs(by_value).max(axis=0), 1)
    fits = (abs(by_value - on_the_line) <= _ON_THE_LINE * abs(by_value)).all(axis=0) & has_small_intercept

    reader[..., one_hot, :] *= ~fits[..., None, :]
    reader[..., column, :] = slope * fits
    bias += intercept * fits
    reader[..., BOS_COLUMN, :] += intercept * fits * (hot_at_bos - 1)  # there, no value need be hot
