"""Following a model's weights from the embeddings to the logits, one sublayer at a time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from rasp_anchor.checking.arithmetic import (
    LARGEST,
    ROUNDING,
    SLOPES,
    SMALLEST,
    Numbers,
    SymbolicStream,
    Write,
    deviation,
    shared_codes,
    written,
)
from rasp_anchor.checking.cases import MlpWeights
from rasp_anchor.checking.heads import attend
from rasp_anchor.checking.meaning import Meaning
from rasp_anchor.checking.neurons import mlp_writes, plain_write
from rasp_anchor.checking.scores import Projection
from rasp_anchor.checking.terms import TableSum, Unknown, Unproved, require, step
from rasp_anchor.compiler.graph import NUMBER, Check, Copy, Graph, Input, Linear, Mean, Node, PairTable, Steps
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Floats, agree, identity
from rasp_anchor.model.circuit import Circuit, Guard, Probe
from rasp_anchor.model.model import Model

_EMBEDDINGS = ("W_E", "W_pos", "W_pos2")
_LOGITS_AT_ONCE = 1 << 21
_OTHER_PROGRAM = "the labels are not those of this program"


class Induction:
    """After each sublayer, the streams say what every column holds on every input that passes the checks.

    Labels only say what to try: which nodes a head moves, and which neurons write a node.
    """

    def __init__(self, model: Model, circuit: Circuit, graph: Graph, noise: float = 0) -> None:
        """`noise` is the most that may be added to each column, after the embeddings and each sublayer."""
        self.model = model
        self.noise = noise
        self.weights = model.weights
        self.graph = graph
        self.meaning = Meaning()
        self.width = self.weights["W_E"].shape[1]
        self.usual = SymbolicStream(self.width)  # at any position but BOS
        self.bos = SymbolicStream(self.width)

        self.watched: set[tuple[int, int]] = set()  # the heads whose scores a guard reads

        # The hints from the labels. They name a node by its place in the graph.
        self.moved = {(head.layer, head.index): head.nodes for head in circuit.heads}
        self.widths: dict[int, int] = {}
        self.groups: dict[int, dict[int, slice]] = defaultdict(dict)  # neurons, by stage and node
        for variable in circuit.variables:
            if variable.values:
                self.widths[variable.node] = len(variable.columns)
            if variable.values and variable.neurons:
                self.groups[variable.written][variable.node] = slice(*variable.neurons)

    def follow(self, guards: Sequence[Guard] | None) -> None:
        """With `guards`, also show that they fire on exactly the inputs that break the program's checks."""
        unseen = list(self.graph.checks)  # those for which no guard has been found yet
        waiting = defaultdict(list)
        for guard in guards or ():
            waiting[guard.stage].append(guard)
        with step("the embeddings"):
            self._embed()
        for stage in range(2 * self.model.network.blocks + 1):
            for guard in waiting.pop(stage, ()):
                with step(f"the guard that {guard.assumption}"):
                    unseen.remove(self._check_behind(guard, unseen))
            if stage % 2:
                self._mlp(stage // 2)
            else:
                self._attention(stage // 2)
        require(not waiting, "a guard looks at a stage that the model does not have")
        if guards is not None and unseen:
            raise Unproved(f"the program needs that {unseen[0].assumption}, and no guard checks it")

    def check_output(self) -> None:
        """Show that the readout turns the final stream into the program's output."""
        readout = self.model.readout
        output = self.graph.output
        shown = [code for code, value in enumerate(output.values) if value is not NUMBER]
        pairs = zip(readout.values, (output.values[code] for code in shown), strict=False)
        require(
            readout.numerical == (self.graph.number is not None)
            and len(readout.values) >= len(shown)
            and all(identity(ours) == identity(wanted) or agree(ours, wanted, 0) for ours, wanted in pairs),
            "the values that the model can give are not the program's",
        )
        final, weights = self.usual.operands(self.weights["W_U"])
        bias = self._bias("b_U", readout.width)
        if self.graph.number:
            self._check_number(final.affine(weights[:, :1], bias[:1]), self.graph.number)
        first_class = int(readout.numerical)
        if not self._logits_match_codes(final, weights, bias, shown):
            self._check_logits(final, weights[:, first_class:], bias[first_class:], shown)

    def _logits_match_codes(self, final: Numbers, weights: Floats, bias: Floats, shown: list[int]) -> bool:
        """Whether each logit is an exact dot product with its value's own code. It takes linear time."""
        choices = self.meaning.choices(self.graph.output)
        is_plain = not self.model.readout.numerical and not bias.any() and shown == list(range(len(bias)))
        if not (is_plain and final.exact and choices.decide(final.value).all()):
            return False
        found = shared_codes(choices.table(final.value), weights.T.astype(np.float64))
        if found is None:
            return False
        held, expected, top, drop = found
        is_exact = drop * ROUNDING >= SMALLEST and top < LARGEST  # their digits are few enough
        are_distinct = len(np.unique(expected)) == len(expected)
        return bool(is_exact and are_distinct and np.array_equal(held, expected[choices.codes]))

    def _check_logits(self, final: Numbers, weights: Floats, bias: Floats, shown: list[int]) -> None:
        """Each value of the output must have a logit above all others. `shown` has each logit's value."""
        output = self.graph.output
        choices = self.meaning.choices(output)
        # A number stands unless a logit is above a half: as if it had a logit of a half itself.
        is_number = ~np.isin(choices.codes, shown)
        lowest_own = np.where(is_number, 0.5, -np.inf)
        highest_rival = np.where(~is_number & self.model.readout.numerical, 0.5, -np.inf)

        owners = shown + [-1] * (len(bias) - len(shown))  # further values must never win
        at_once = max(1, _LOGITS_AT_ONCE // choices.unknown.rows)
        for start in range(0, len(owners), at_once):
            part = slice(start, start + at_once)
            logits = final.affine(weights[:, part], bias[part])
            require(choices.decide(logits.value), "the logits depend on more than the program's output")
            table = choices.table(logits.value)
            error = logits.error.high
            is_own = choices.codes[:, None] == owners[part]
            lowest_own = np.maximum(lowest_own, np.where(is_own, table - error, -np.inf).max(axis=1))
            highest_rival = np.maximum(highest_rival, np.where(is_own, -np.inf, table + error).max(axis=1))
        wins = lowest_own > highest_rival
        first_loser = output.values[choices.codes[wins.argmin()]]
        require(wins, f"where the program gives {first_loser!r}, another value's logit may be as high")

    def _check_number(self, held: Numbers, linear: Linear) -> None:
        wanted = self.meaning.number(linear)
        held = held.widened(wanted.error)
        # The tolerance is a share of max(1, |value|), so it is tightest where that is least.
        least = max(1, wanted.value.low.item(), -wanted.value.high.item())
        below, above = deviation(held, wanted.value)
        intercepts = np.maximum(below, above).clip(0)
        error = (intercepts / least + SLOPES).min()
        require(error <= NUMERICAL_TOLERANCE, f"the number may be off by more than {NUMERICAL_TOLERANCE:g}")

    def _bias(self, name: str, *shape: int) -> Floats:
        return self.weights.get(name, np.zeros(shape, np.float32))

    def _node(self, place: int, kinds: Any) -> Any:
        """The node that a label points to, which must be of one of these kinds."""
        nodes = self.graph.nodes
        require(place in range(len(nodes)) and isinstance(nodes[place], kinds), _OTHER_PROGRAM)
        return nodes[place]

    def _embed(self) -> None:
        """Each embedding table gets an unknown that picks its row: the token, or a position."""
        position_tables = len(self.model.architecture.position_ids) or 1
        names = _EMBEDDINGS[: 1 + position_tables]
        require(set(names) == self.weights.keys() & set(_EMBEDDINGS), "a position table is missing or spare")
        unknowns = []
        usual = []
        bos = []
        for name in names:
            columns = np.flatnonzero(self.weights[name].any(axis=0))
            rows = self.weights[name][:, columns]  # row 0 is for BOS
            unknown = Unknown(name, len(rows) - 1)
            unknowns.append(unknown)
            usual.append((columns, Numbers.exactly(TableSum.of(unknown, rows[1:])).term()))
            bos.append((columns, Numbers.exactly(TableSum.constant(rows[0])).term()))
        self._add(usual, bos, np.zeros(self.width))

        token, *positions = unknowns
        for node in self.graph.nodes:
            if isinstance(node, Input):
                unknown = token if node.source == "tokens" else positions[node.table]
                self.meaning.define(node, unknown, node.codes)

    def _attention(self, block: int) -> None:
        prefix = f"blocks.{block}.attn."
        if prefix + "W_O" not in self.weights:
            return
        usual = []
        bos = []
        for index, out in enumerate(self.weights[prefix + "W_O"]):
            with step(f"head {block}.{index}"):
                head = {letter: self._projection(prefix, letter, index) for letter in "QKV"}
                nodes, widths = self._moved_by(block, index)
                used = sum(widths)
                require(used <= len(out), _OTHER_PROGRAM)
                require(not out[used:].any(), "it writes from a dimension that holds no variable")
                mixture = attend(self.meaning, nodes, widths, head, self.model.architecture)
                is_guarded_well = mixture.can_be_guarded or (block, index) not in self.watched
                require(is_guarded_well, "its guard cannot tell which positions it selects")
                usual.append(written(mixture.usual, out[:used]))
                bos.append(written(mixture.bos, out[:used]))
        with step(f"attention {block}"):
            self._add(usual, bos, self._bias(prefix + "b_O", self.width))

    def _projection(self, prefix: str, letter: str, index: int) -> Projection:
        """One head's queries, keys or values."""
        weights = self.weights[f"{prefix}W_{letter}"]
        heads, _, head_width = weights.shape
        bias = self._bias(f"{prefix}b_{letter}", heads, head_width)[index]
        return Projection(self.usual.project(weights[index], bias), self.bos.project(weights[index], bias))

    def _moved_by(self, block: int, index: int) -> tuple[list[Copy | Mean], list[int]]:
        """The nodes that a head is labelled as moving, and how many of its value dimensions each takes."""
        places = self.moved.get((block, index), ())
        require(places, "no label says what it computes")
        nodes = []
        widths = []
        for place in places:
            node = self._node(place, Copy | Mean)
            nodes.append(node)
            widths.append(1 if isinstance(node, Mean) else self.widths.get(place, 0))
        return nodes, widths

    def _mlp(self, block: int) -> None:
        prefix = f"blocks.{block}.mlp."
        if prefix + "W_in" not in self.weights:
            return
        out = self.weights[prefix + "W_out"]
        neurons = MlpWeights(self.weights[prefix + "W_in"], self._bias(prefix + "b_in", len(out)), out)
        with step(f"MLP {block}"):
            labelled = self.groups[2 * block + 2]
            groups = {self._node(place, PairTable | Steps): span for place, span in labelled.items()}
            usual = mlp_writes(self.meaning, self.usual, neurons, groups)
            self._add(usual, [plain_write(self.bos, neurons)], self._bias(prefix + "b_out", self.width))

    def _add(self, usual: Sequence[Write], bos: Sequence[Write], bias: Floats) -> None:
        self.usual.add(usual, bias)
        self.bos.add(bos, bias)
        if self.noise:
            self.usual.blur(self.noise)
            self.bos.blur(self.noise)

    def _check_behind(self, guard: Guard, checks: Sequence[Check]) -> Check:
        """The check that a guard makes. A width is checked in its own head, before anything relies on it."""
        heads: list[Node | None] = [None]
        if guard.kind == "width":
            block, is_before_mlp = divmod(guard.stage, 2)
            head_count = len(self.weights.get(f"blocks.{block}.attn.W_O", ()))
            exists = not is_before_mlp and guard.head in range(head_count)
            require(exists, "it watches a head that the model does not have")
            self.watched.add((block, guard.head))
            heads = [self._node(place, Node) for place in self.moved.get((block, guard.head), ())]
        readings = [self._read(probe) for probe in guard.probes]
        for check in checks:
            same_test = check.kind == guard.kind and check.most == guard.most and check.pairs == guard.pairs
            if not same_test or check.head not in heads or len(check.probes) != len(readings):
                continue
            if all(map(self._reads_as, readings, check.probes)):
                return check
        raise Unproved("it does not check anything that the program assumes")

    def _read(self, probe: Probe) -> Numbers:
        columns = np.array(probe.columns, np.intp)
        distinct_and_present = set(probe.columns) & set(range(self.width))
        fits = len(distinct_and_present) == len(columns) == len(probe.weights)
        require(fits, "it reads columns that the model does not have")
        weights = np.array([*probe.weights, probe.bias], np.float32)
        require(np.isfinite(weights), "its weights are not finite")
        return self.usual.read(columns).affine(weights[:-1, None], weights[-1:])

    def _reads_as(self, reading: Numbers, probe: Linear) -> bool:
        """Whether a guard's reading, once it is rounded, is always the whole number that the check wants."""
        try:
            wanted = self.meaning.number(probe).value
        except Unproved:  # it belongs to a later stage
            return False
        is_whole = not any(unknown.real or (table % 1).any() for unknown, table in wanted.tables.items())
        distance = abs((reading.value - wanted).tidied()) + reading.error
        return is_whole and bool(distance.high < 0.5)
