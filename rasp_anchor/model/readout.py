"""From logits to values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.sameness import detached, is_mutable
from rasp_anchor.language.values import Floats, Ints, Value, as_objects


@dataclass(frozen=True)
class Readout:
    """Categorical: the top logit picks one of `values`.

    Numerical: logit 0 is the number, unless logit 1 + i is above a half, which means `values[i]` (say, None).
    """

    values: tuple[Value, ...]
    numerical: bool = False

    @property
    def width(self) -> int:
        return len(self.values) + self.numerical

    @cached_property
    def objects(self) -> NDArray[np.object_]:
        return as_objects(self.values)

    @cached_property
    def has_mutable_values(self) -> bool:
        return is_mutable(self.values)

    def _values_at(self, places: Ints) -> NDArray[np.object_]:
        chosen: NDArray[np.object_] = self.objects[places]
        if not self.has_mutable_values:
            return chosen
        # The caller may change a list that it is given, and that must not change other answers.
        copies = [detached(self.values[place]) for place in places.ravel().tolist()]
        return as_objects(copies).reshape(places.shape)

    def decode(self, logits: Floats) -> NDArray[np.object_]:
        """One value for each row of logits, whatever the leading axes."""
        if not np.isfinite(logits).all():
            raise RaspAnchorError("The model's output is not finite. Check its weights for NaN or overflow.")
        if not self.numerical:
            return self._values_at(logits.argmax(axis=-1))
        outputs = logits[..., 0].astype(np.float64).astype(object)
        if self.values:
            flags = logits[..., 1:]
            is_no_number = flags.max(axis=-1) > 0.5
            outputs[is_no_number] = self._values_at(flags.argmax(axis=-1)[is_no_number])
        return outputs
