"""Finding a compiled model's variable by name, and writing its values as the model does."""

from numbers import Real
from typing import Any

import numpy as np

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.language.values import Ints, Value, show
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import MERGED, Circuit, Variable


def find_variable(circuit: Circuit | None, name: str) -> Variable:
    if circuit is None:
        raise RaspAnchorError(
            f"Only a compiled model knows where it holds {name!r}. Give a site, such as ra.sites.head(0, 0)."
        )
    by_name = {variable.name: variable for variable in circuit.variables}
    if name not in by_name:
        raise unknown("variable", name, by_name)
    return by_name[name]


def check_settable(circuit: Circuit, variable: Variable) -> None:
    """Raise unless all that the program computes from `variable` reads it from its columns."""
    if circuit.layout != "readable":
        raise RaspAnchorError(
            f"The {circuit.layout} layout may compute around {variable.name}, so setting it could mislead. "
            'Compile with layout="readable".'
        )
    for other in circuit.variables:
        if variable.name in other.reads and other.written <= variable.written:
            raise RaspAnchorError(
                f"{other.name} is computed from {variable.name} in the same step, so it would not follow. "
                f"Set {other.name}, or change the input."
            )


def written(variable: Variable, given: Any, lengths: Ints) -> Array:
    """What the variable's columns hold for a value, a value a position, or such a list for each input.

    An array of floats may instead hold the columns themselves, as a recording gives them.
    """
    if isinstance(given, np.ndarray):
        if _holds_columns(variable, given, lengths):
            return given
        given = given.tolist()
    if not isinstance(given, list):
        return _written(variable, given)

    is_by_input = bool(given) and all(isinstance(row, list) for row in given)
    rows = given if is_by_input else [given] * len(lengths)
    longest = int(lengths.max())
    has_all_positions = (len(row) in (length, longest) for row, length in zip(rows, lengths, strict=True))
    if len(rows) != len(lengths) or not all(has_all_positions):
        raise RaspAnchorError(
            f"These values do not fit {variable.name}. Give one value, a list of {longest} with one for each "
            f"position, or such a list for each of the {len(lengths)} inputs."
        )
    if not is_by_input:
        return np.array([_written(variable, value) for value in given])
    columns = np.zeros((len(lengths), longest, len(variable.columns)), np.float32)
    for row, (values, length) in enumerate(zip(rows, lengths, strict=True)):
        columns[row, :length] = [_written(variable, value) for value in values[:length]]
    return columns


def _holds_columns(variable: Variable, array: Any, lengths: Ints) -> bool:
    """Whether an array holds activations, and not values. Raises if its shape and type allow both."""
    if array.dtype.kind != "f" or array.shape[-1:] != (len(variable.columns),):
        return False
    fits_as_values = array.shape in ((lengths.max(),), (len(lengths), lengths.max()))
    if fits_as_values:
        raise RaspAnchorError(
            f"An array of floats with shape {array.shape} may hold values of {variable.name}, or its "
            "columns. For values, pass array.tolist(). For columns, give it three axes: inputs, positions "
            "and columns."
        )
    return True


def _written(variable: Variable, value: Value) -> Array:
    if isinstance(value, np.generic):
        value = value.item()
    if not variable.values:
        if not isinstance(value, Real):
            raise RaspAnchorError(f"{variable.name} is a number, so it cannot be set to {value!r}.")
        return np.array([float(value) + variable.offset], np.float32)
    labels = [label.removesuffix(MERGED) for label in variable.values]
    is_whole_float = isinstance(value, float) and value.is_integer()
    if is_whole_float and show(value) not in labels:  # from an array of floats
        value = int(value)
    if labels.count(show(value)) != 1:
        raise RaspAnchorError(
            f"{variable.name} has no column of its own for {value!r}. "
            f"Its columns stand for: {', '.join(variable.values)}."
        )
    codes = np.eye(len(labels)) if variable.code is None else np.array(variable.code)
    code: Array = codes[labels.index(show(value))].astype(np.float32)
    return code
