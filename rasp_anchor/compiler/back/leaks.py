"""How much attention a head that averages may leave on positions that it does not select.

Such a head needs its selected positions to tie, and noise in its queries and keys breaks the tie in
proportion to the scale of its scores. So the sturdiest head is the softest one whose readers still get exact
results. This goes from those readers back, and shares out the error that each can bear.
"""

from collections import defaultdict
from math import inf

from rasp_anchor.compiler.back.staircases import StaircaseNeurons
from rasp_anchor.compiler.graph import Approximation, Curve, Graph, Linear, Mean, Node, Real, Steps, is_count
from rasp_anchor.compiler.rounding import ROUNDING, Bounds
from rasp_anchor.language.values import NUMERICAL_TOLERANCE

_ROOM = 1 / 4  # of the free part of a gap. A ramp leaves more than that on each side


class LeakBudget:
    """The error that each real node may have beyond its `bounds`. Readers come before what they read."""

    def __init__(self, graph: Graph, length: int, *, readable: bool) -> None:
        self._length = length
        self._readable = readable
        self._allowed: dict[Node, float] = defaultdict(lambda: inf)
        self._in_output: set[Node] = set()
        if graph.number:
            is_exact = graph.error_bound is None
            self._share(graph.number, _within_tolerance(graph.number.bounds()) if is_exact else 0)
            self._in_output.update(graph.number.operands())
        for check in graph.checks:
            for probe in check.probes:
                self._share(probe, 0)

    def read_by_stairs(self, steps: Steps, neurons: StaircaseNeurons) -> None:
        """Note how far the source may stray before it meets a ramp."""
        room = _ROOM * neurons.free
        if any(is_count(real) for real, _ in steps.source.reals):
            room = room / neurons.points**2  # a leak moves 1 / (n + 1) by that much less
        self._share(steps.source, room.min(initial=inf))

    def read_by_curves(self, node: Curve | Approximation) -> None:
        """A lone curve only gives a sum a column of its own. An approximation has no error to spare."""
        if isinstance(node, Approximation):
            for curve in node.curves:
                self._share(curve.source, 0)
            return
        self._share(node.source, self._allowance(node))
        if node in self._in_output:
            self._in_output.update(node.operands())

    def leak(self, node: Mean) -> float:
        """The weight that all wrong positions together may have, if each right one has 1."""
        allowed = self._allowance(node)
        if node.source.reals:
            allowed /= 2
            self._share(node.source, allowed)
        source = node.source.bounds()
        low = min(source.low - source.worst, node.default)
        high = max(source.high + source.worst, node.default)

        # With a leak, every position is a term of softmax's sum and of the mean, and each of them rounds.
        size = 1 / node.bounds.low if node.counting else max(-low, high)
        rounding = (2 * self._length + 16) * ROUNDING * size
        leak = allowed / 2 / (high - low) if high > low else inf
        if node in self._in_output:
            self._in_output.update(node.source.operands())
        if node in self._in_output or (self._readable and not node.counting):
            leak = min(leak, ROUNDING / 4)  # whoever looks at the number should not see the leak at all
        has_ties = node.counting or node.selection.most > 1  # without any, sharp attention is the sturdiest
        return leak if has_ties and rounding <= allowed / 2 else 0

    def _allowance(self, node: Real) -> float:
        """The readable layout shows every number of the program, so there each must be right in itself."""
        if self._readable and not is_count(node):
            return min(self._allowed[node], _within_tolerance(node.bounds))
        return self._allowed[node]

    def _share(self, total: Linear, error: float) -> None:
        """Give each of a sum's terms an equal part of this error."""
        for real, factor in total.reals:
            if factor:
                part = error / len(total.reals) / abs(factor)
                self._allowed[real] = min(self._allowed[real], part)


def _within_tolerance(bounds: Bounds) -> float:
    """Half of what rounding leaves of the tolerance, where that is tightest."""
    smallest = max(1, bounds.low, -bounds.high)
    return max(0.0, NUMERICAL_TOLERANCE * smallest - float(bounds.error(smallest))) / 2
