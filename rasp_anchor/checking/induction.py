"""Following a model's weights from the embeddings to the logits, one sublayer at a time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from rasp_anchor.checking.arithmetic import SLOPES, Numbers, SymbolicStream, Write, deviation, written
from rasp_anchor.checking.heads import Projection, attend
from rasp_anchor.checking.meaning import Meaning
from rasp_anchor.checking.neurons import MlpWeights, mlp_writes, plain_write
from rasp_anchor.checking.terms import TableSum, Unknown, Unproved, require, step
from rasp_anchor.compiler.graph import NUMBER, Check, Copy, Graph, Input, Linear, Mean, Node, PairTable, Steps
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Floats, agree, identity
from rasp_anchor.model.circuit import Circuit, Guard, Probe
from rasp_anchor.model.model import Model

_LOGITS_AT_ONCE = 1 << 21
_OTHER_PROGRAM = "the labels are not those of this program"


class Induction:
    """After each sublayer, the streams say what every column holds on every input that passes the checks.

    Labels only say what to try: which nodes a head moves, and which neurons write a node.
    """

    def __init__(self, model: Model, circuit: Circuit, graph: Graph) -> None:
        self.model, self.weights, self.graph, self.meaning = model, model.weights, graph, Meaning()
        self.width = self.weights["W_E"].shape[1]
        self.usual, self.bos = SymbolicStream(self.width), SymbolicStream(self.width)
        self.moved = {(head.layer, head.index): head.nodes for head in circuit.heads}
        self.widths = {v.node: len(v.columns) for v in circuit.variables if v.values}
        self.groups: dict[int, dict[int, slice]] = defaultdict(dict)  # by stage and node
        for variable in circuit.variables:
            if variable.values and variable.neurons:
                self.groups[variable.written][variable.node] = slice(*variable.neurons)

    def follow(self, guards: Sequence[Guard] | None) -> None:
        """With `guards`, also show that they fire on exactly the inputs that break the program's checks."""
        unseen, waiting = list(self.graph.checks), defaultdict(list)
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
        readout, output = self.model.readout, self.graph.output
        shown = [code for code, value in enumerate(output.values) if value is not NUMBER]
        pairs = zip(readout.values, (output.values[code] for code in shown), strict=False)
        require(
            readout.numerical == (self.graph.number is not None)
            and len(readout.values) >= len(shown)
            and all(identity(a) == identity(b) or agree(a, b, 0) for a, b in pairs),
            "the values that the model can give are not the program's",
        )
        numbers, weights = self.usual.operands(self.weights["W_U"])
        bias, first = self._bias("b_U", readout.width), int(readout.numerical)
        if self.graph.number:
            self._check_number(numbers.affine(weights[:, :1], bias[:1]), self.graph.number)
        choices = self.meaning.choices(output)
        # A number stands unless a logit is above a half: as if it had a logit of a half itself.
        is_number = ~np.isin(choices.codes, shown)
        own = np.where(is_number, 0.5, -np.inf)
        rival = np.where(~is_number & readout.numerical, 0.5, -np.inf)
        at_once = max(1, _LOGITS_AT_ONCE // choices.unknown.rows)
        owners = shown + [-1] * (len(readout.values) - len(shown))  # further values must never win
        for start in range(0, len(owners), at_once):
            part = slice(first + start, first + start + at_once)
            logits = numbers.affine(weights[:, part], bias[part])
            require(choices.decide(logits.value), "the logits depend on more than the program's output")
            table, error = choices.table(logits.value), logits.error.high
            is_own = choices.codes[:, None] == owners[start : start + at_once]
            own = np.maximum(own, np.where(is_own, table - error, -np.inf).max(axis=1))
            rival = np.maximum(rival, np.where(is_own, -np.inf, table + error).max(axis=1))
        wrong = output.values[choices.codes[(own > rival).argmin()]]
        require(own > rival, f"where the program gives {wrong!r}, another value's logit may be as high")

    def _check_number(self, held: Numbers, linear: Linear) -> None:
        wanted = self.meaning.number(linear)
        held = held.widened(wanted.error)
        least = max(1, wanted.value.low.item(), -wanted.value.high.item())
        error = (np.maximum(*deviation(held, wanted.value)).clip(0) / least + SLOPES).min()
        require(error <= NUMERICAL_TOLERANCE, f"the number may be off by more than {NUMERICAL_TOLERANCE:g}")

    def _bias(self, name: str, *shape: int) -> Floats:
        return self.weights.get(name, np.zeros(shape, np.float32))

    def _node(self, place: int, kinds: Any) -> Any:
        nodes = self.graph.nodes
        require(place in range(len(nodes)) and isinstance(nodes[place], kinds), _OTHER_PROGRAM)
        return nodes[place]

    def _embed(self) -> None:
        tables = len(self.model.architecture.position_ids) or 1
        names = ["W_E", "W_pos", "W_pos2"][: 1 + tables]
        require(
            {*names} == self.weights.keys() & {"W_E", "W_pos", "W_pos2"},
            "a position table is missing or spare",
        )
        unknowns, usual, bos = [], [], []
        for name in names:
            columns = np.flatnonzero(self.weights[name].any(axis=0))
            rows = self.weights[name][:, columns]
            unknowns.append(Unknown(name, len(rows) - 1))
            usual.append((columns, Numbers.exactly(TableSum.of(unknowns[-1], rows[1:])).term()))
            bos.append((columns, Numbers.exactly(TableSum.constant(rows[0])).term()))
        self._add(usual, bos, np.zeros(self.width))
        for node in self.graph.nodes:
            if isinstance(node, Input):
                self.meaning.define(
                    node, unknowns[0 if node.source == "tokens" else 1 + node.table], node.codes
                )

    def _attention(self, block: int) -> None:
        prefix, usual, bos = f"blocks.{block}.attn.", [], []
        if prefix + "W_O" not in self.weights:
            return
        for index, out in enumerate(self.weights[prefix + "W_O"]):
            with step(f"head {block}.{index}"):
                head = {}
                for letter in "QKV":
                    weights = self.weights[f"{prefix}W_{letter}"]
                    bias = self._bias(f"{prefix}b_{letter}", *weights.shape[::2])[index]
                    head[letter] = Projection(
                        *(s.project(weights[index], bias) for s in (self.usual, self.bos))
                    )
                places = self.moved.get((block, index), ())
                require(places, "no label says what it computes")
                nodes = [self._node(place, Copy | Mean) for place in places]
                widths = [
                    1 if isinstance(n, Mean) else self.widths.get(p, 0)
                    for n, p in zip(nodes, places, strict=True)
                ]
                require(sum(widths) <= len(out), _OTHER_PROGRAM)
                require(not out[sum(widths) :].any(), "it writes from a dimension that holds no variable")
                usual.append(written(attend(self.meaning, nodes, widths, head), out[: sum(widths)]))
                bos.append(written(head["V"].bos, out))
        with step(f"attention {block}"):
            self._add(usual, bos, self._bias(prefix + "b_O", self.width))

    def _mlp(self, block: int) -> None:
        prefix = f"blocks.{block}.mlp."
        if prefix + "W_in" not in self.weights:
            return
        out = self.weights[prefix + "W_out"]
        neurons = MlpWeights(self.weights[prefix + "W_in"], self._bias(prefix + "b_in", len(out)), out)
        with step(f"MLP {block}"):
            groups = {
                self._node(place, PairTable | Steps): at for place, at in self.groups[2 * block + 2].items()
            }
            usual = mlp_writes(self.meaning, self.usual, neurons, groups)
            self._add(usual, [plain_write(self.bos, neurons)], self._bias(prefix + "b_out", self.width))

    def _add(self, usual: Sequence[Write], bos: Sequence[Write], bias: Floats) -> None:
        self.usual.add(usual, bias)
        self.bos.add(bos, bias)

    def _check_behind(self, guard: Guard, checks: Sequence[Check]) -> Check:
        """The check that a guard makes. A width is checked in its own head, before anything relies on it."""
        heads: list[Node | None] = [None]
        if guard.kind == "width":
            block, odd = divmod(guard.stage, 2)
            exists = not odd and guard.head in range(len(self.weights.get(f"blocks.{block}.attn.W_O", ())))
            require(exists, "it watches a head that the model does not have")
            heads = [self._node(place, Node) for place in self.moved.get((block, guard.head), ())]
        readings = [self._read(probe) for probe in guard.probes]
        for check in checks:
            alike = (check.kind, check.most, len(check.probes)) == (guard.kind, guard.most, len(readings))
            alike = alike and check.head in heads and check.pairs == guard.pairs
            if alike and all(map(self._reads_as, readings, check.probes)):
                return check
        raise Unproved("it does not check anything that the program assumes")

    def _read(self, probe: Probe) -> Numbers:
        columns = np.array(probe.columns, np.intp)
        fits = len(set(probe.columns) & set(range(self.width))) == len(columns) == len(probe.weights)
        require(fits, "it reads columns that the model does not have")
        weights = np.array([*probe.weights, probe.bias], np.float32)
        require(np.isfinite(weights), "its weights are not finite")
        return self.usual.read(columns).affine(weights[:-1, None], weights[-1:])

    def _reads_as(self, reading: Numbers, probe: Linear) -> bool:
        try:
            wanted = self.meaning.number(probe).value
        except Unproved:  # it belongs to a later stage
            return False
        is_whole = not any(unknown.real or (table % 1).any() for unknown, table in wanted.tables.items())
        return is_whole and bool((abs((reading.value - wanted).tidied()) + reading.error).high < 0.5)
