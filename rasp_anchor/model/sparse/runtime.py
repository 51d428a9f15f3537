"""Running batches for their outputs alone, in bounded memory."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model.architecture import is_plain
from rasp_anchor.model.candidates import Candidates, restricted_to
from rasp_anchor.model.circuit import Guard
from rasp_anchor.model.forward import Network
from rasp_anchor.model.readout import Readout
from rasp_anchor.model.sparse.attention import CodedAttention
from rasp_anchor.model.sparse.guards import broken
from rasp_anchor.model.sparse.lookup import CodedVectors, VectorTable
from rasp_anchor.model.sparse.plan import LookupPlan

Answers = tuple[NDArray[np.object_], dict[int, str]]  # [batch, length] values, and why some rows are refused

_TABLE_BYTES = 1 << 28  # beyond this and four times the weights, the tables are forgotten
_CACHED_FLOATS = 1 << 17  # an array this large stays in the processor's cache
_FEWEST_DENSE_POSITIONS = 512  # in a batch, so that matrix products are efficient
_MOST_SPARSE_POSITIONS = 1 << 16
_MOST_NEW_FLOATS = 1 << 26  # that a batch adds to the tables, if every position is new


class DenseRuntime:
    """The ordinary forward pass."""

    def __init__(self, network: Network, readout: Readout, candidates: Candidates | None = None) -> None:
        self.network = network
        self.readout = readout
        self._candidates = candidates
        weights = network.weights
        self._width = max(w.shape[-1] for w in weights.values())
        self._heads = max((len(w) for name, w in weights.items() if name.endswith("W_Q")), default=1)

    def batch_size(self, length: int) -> int:
        floats_a_position = max(self._width, self._heads * length)  # in the largest array
        positions = max(_FEWEST_DENSE_POSITIONS, _CACHED_FLOATS // floats_a_position)
        return max(1, positions // length)

    def run(self, ids: Ints, positions: Ints | None) -> Answers:
        bos = int(self.network.architecture.bos)
        with np.errstate(over="ignore", invalid="ignore"):  # the readout refuses what is not finite
            logits = self.network.unembed(self.network.forward(ids, positions)[:, bos:])
        if self._candidates:
            places = map(self._candidates.places, ids[:, bos:] - bos)
            logits = np.stack(list(map(restricted_to, places, logits)))
        return self.readout.decode(logits), {}


class SparseRuntime:
    """The same sums, done once for each distinct input of a head or a group of neurons, and remembered."""

    def __init__(self, network: Network, readout: Readout, guards: Sequence[Guard] = ()) -> None:
        self.network = network
        self.readout = readout
        self.guards = guards
        self._budget = _TABLE_BYTES + 4 * sum(array.nbytes for array in network.weights.values())
        self._plan: LookupPlan | None = None
        self._lock = threading.Lock()

    def batch_size(self, length: int) -> int:
        width = self.network.weights["W_E"].shape[1]
        positions = min(_MOST_SPARSE_POSITIONS, _MOST_NEW_FLOATS // width)
        return max(1, positions // length)

    def run(self, ids: Ints, positions: Ints | None) -> Answers:
        with self._lock, np.errstate(over="ignore", invalid="ignore"):
            # Taken out while in use, so that an interrupt cannot leave half-filled tables behind.
            plan = self._plan or LookupPlan(self.network, self.guards)
            self._plan = None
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
        """Run the plan's steps. Gives the codes of the logits, and why some rows are refused."""
        batch, length = ids.shape
        counting_up = np.arange(length)[:, None]
        position_codes = [counting_up] * 2 if positions is None else list(positions.transpose(1, 2, 0))
        codes: dict[CodedVectors, Ints] = {plan.constant: np.zeros_like(counting_up)}
        for embedding, rows in zip(plan.inputs, [ids.T, *position_codes], strict=False):
            codes[embedding] = np.ascontiguousarray(rows)
        failed = np.zeros((len(self.guards), batch), bool)

        def readings(place: int) -> list[Floats]:
            """What the probes of one guard read, as whole numbers."""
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
            if guard.kind != "width":  # those were checked inside their heads
                failed[place] = broken(guard, readings(place))
            for row in np.flatnonzero(failed[place]).tolist():
                refusals.setdefault(row, guard.message)  # the earliest fault is the cause of later ones
        return codes[plan.logits], refusals


def runtime(network: Network, readout: Readout, guards: Sequence[Guard]) -> DenseRuntime | SparseRuntime:
    """The faster way to run these weights. Only compiled weights have guards, and they are sparse."""
    if guards or _suits_lookups(network):
        return SparseRuntime(network, readout, guards)
    return DenseRuntime(network, readout)


def _suits_lookups(network: Network) -> bool:
    """Whether this is a plain ReLU network with sparse weights, as an edited compiled model is."""
    weights = network.weights
    if not is_plain(weights, network.architecture):
        return False
    if weights["W_E"][1:].any(axis=0).all():  # training or a rotation leaves no column for BOS alone
        return False
    # Skipping a zero is wrong beside an infinity.
    return all(np.isfinite(array).all() for array in weights.values())
