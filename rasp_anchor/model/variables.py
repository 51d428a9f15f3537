"""Finding a compiled model's variable by name, and writing its values as the model does."""

from numbers import Real

import numpy as np

from rasp_anchor.errors import RaspAnchorError, unknown
from rasp_anchor.language.values import Value, show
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


def written(variable: Variable, values: Value) -> Array:
    """What the variable's columns hold for a value, or [positions, columns] for a list of values."""
    if isinstance(values, list):
        return np.array([_written(variable, value) for value in values])
    return _written(variable, values)


def _written(variable: Variable, value: Value) -> Array:
    if not variable.values:
        if not isinstance(value, Real):
            raise RaspAnchorError(f"{variable.name} is a number, so it cannot be set to {value!r}.")
        return np.array([float(value) + variable.offset], np.float32)
    labels = [label.removesuffix(MERGED) for label in variable.values]
    if labels.count(show(value)) != 1:
        raise RaspAnchorError(
            f"{variable.name} has no column of its own for {value!r}. "
            f"Its columns stand for: {', '.join(variable.values)}."
        )
    codes = np.eye(len(labels)) if variable.code is None else np.array(variable.code)
    code: Array = codes[labels.index(show(value))].astype(np.float32)
    return code
