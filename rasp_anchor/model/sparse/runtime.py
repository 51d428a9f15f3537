"""Running batches for their outputs alone, in bounded memory."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.circuit import Guard
from rasp_anchor.model.forward import Network
from rasp_anchor.model.readout import Readout
from rasp_anchor.model.sparse.attention import CodedAttention
from rasp_anchor.model.sparse.guards import broken
from rasp_anchor.model.sparse.lookup import CodedVectors, VectorTable
from rasp_anchor.model.sparse.plan import LookupPlan

Answers = tuple[NDArray[np.object_], dict[int, str]]  # [batch, length] values, and why some rows are refused

_TABLE_BYTES = 1 << 28  # beyond this and four times the weights, the tables are forgotten


class DenseRuntime:
    """The ordinary forward pass."""

    def __init__(self, network: Network, readout: Readout) -> None:
        self.network, self.readout = network, readout
        weights = network.weights
        self._width = max(w.shape[-1] for w in weights.values())
        self._heads = max((len(w) for name, w in weights.items() if name.endswith("W_Q")), default=1)

    def batch_size(self, length: int) -> int:
        floats = max(self._width, self._heads * length)  # a position, in the largest array
        return max(1, max(512, (1 << 17) // floats) // length)

    def run(self, ids: Ints, positions: Ints | None) -> Answers:
        with np.errstate(over="ignore", invalid="ignore"):  # the readout refuses what is not finite
            final = self.network.forward(ids, positions)[:, int(self.network.architecture.bos) :]
            return self.readout.decode(self.network.unembed(final)), {}


class SparseRuntime:
    """The same sums, done once for each distinct input of a head or a group of neurons, and remembered."""

    def __init__(self, network: Network, readout: Readout, guards: Sequence[Guard] = ()) -> None:
        self.network, self.readout, self.guards = network, readout, guards
        self._budget = _TABLE_BYTES + 4 * sum(array.nbytes for array in network.weights.values())
        self._plan: LookupPlan | None = None
        self._lock = threading.Lock()

    def batch_size(self, length: int) -> int:
        return max(1, min(1 << 16, (1 << 26) // self.network.weights["W_E"].shape[1]) // length)

    def run(self, ids: Ints, positions: Ints | None) -> Answers:
        with self._lock, np.errstate(over="ignore", invalid="ignore"):
            # Taken out while in use, so that an interrupt cannot leave half-filled tables behind.
            plan, self._plan = self._plan or LookupPlan(self.network, self.guards), None
            codes, refusals = self._follow(plan, ids, positions)
            if sum(step.nbytes for step in plan.steps) <= self._budget:
                self._plan = plan
            first_token = int(self.network.architecture.bos)
            values = self._decode(codes[first_token:].T, plan.logits.table, len(ids))
        return values, refusals

    def _decode(self, codes: Ints, logits: VectorTable, batch: int) -> NDArray[np.object_]:
        """The outputs, as [batch, length], from their codes in the table of logits."""
        shape = batch, codes.shape[1]
        if self.readout.has_mutable_values:  # each position must get an object of its own
            return self.readout.decode(logits.rows[np.broadcast_to(codes, shape)])
        if codes.size <= logits.size:
            return np.broadcast_to(self.readout.decode(logits.rows[codes]), shape)
        # Codes repeat, so decode each once.
        used = np.zeros(logits.size, bool)
        used[codes] = True
        value_by_code = np.empty(logits.size, object)
        value_by_code[used] = self.readout.decode(logits.rows[: logits.size][used])
        return np.broadcast_to(value_by_code.take(codes), shape)

    def _follow(self, plan: LookupPlan, ids: Ints, positions: Ints | None) -> tuple[Ints, dict[int, str]]:
        batch, length = ids.shape
        numbered = np.arange(length)[:, None]
        given = [ids.T, *([numbered] * 2 if positions is None else positions.transpose(1, 2, 0))]
        codes: dict[CodedVectors, Ints] = dict(
            zip(plan.inputs, map(np.ascontiguousarray, given), strict=False)
        )
        codes[plan.constant] = numbered * 0
        failed = np.zeros((len(self.guards), batch), bool)

        def readings(place: int) -> list[Floats]:
            return [np.rint(probe.table.rows[:, 0].take(codes[probe])) for probe in plan.probes[place]]

        for step in plan.steps:
            if isinstance(step, CodedAttention):
                watches = [
                    (self.guards[place], readings(place), failed[place]) for place in plan.watched[step]
                ]
                codes[step] = step.run(codes, watches)
            else:
                codes[step] = step.run(codes)
        refusals: dict[int, str] = {}
        for place, guard in enumerate(self.guards):
            if guard.kind != "width":
                failed[place] = broken(guard, readings(place))
            refusals = dict.fromkeys(np.flatnonzero(failed[place]).tolist(), guard.message) | refusals
        return codes[plan.logits], refusals


def runtime(network: Network, readout: Readout, guards: Sequence[Guard]) -> DenseRuntime | SparseRuntime:
    """The faster way to run these weights. Only compiled weights have guards, and they are sparse."""
    weights, architecture = network.weights, network.architecture
    plain = (
        (architecture.norm, architecture.activation, architecture.rotary_base) == ("none", "relu", None)
        and not any(name.endswith("W_gate") for name in weights)
        and not weights["W_E"].any(axis=0).all()  # training or a rotation leaves no column unused
    )
    # Skipping a zero is wrong beside an infinity.
    if guards or (plain and all(np.isfinite(array).all() for array in weights.values())):
        return SparseRuntime(network, readout, guards)
    return DenseRuntime(network, readout)
