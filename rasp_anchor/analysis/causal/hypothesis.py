"""`Hypothesis`: a compiled program, seen as steps of attention that a trained model may share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from rasp_anchor.analysis.causal.patching import NO_LABEL, Patch, Place, Subject, Terms, Trace
from rasp_anchor.language.values import NUMERICAL_TOLERANCE, Bools, Ints, agree, as_objects
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.circuit import Circuit, Guard, Head
from rasp_anchor.model.forward import Hooks
from rasp_anchor.model.model import Model, stage_site
from rasp_anchor.model.sparse.guards import broken, too_wide
from rasp_anchor.tasks.examples import Labels

SELECTED = 1e-3  # a compiled head gives a position that it does not select no weight at all


@dataclass(frozen=True)
class Step:
    """The heads that have equally many heads before them. One trained head may do the work of all."""

    heads: tuple[Head, ...]
    depth: int  # how many rounds of attention come before
    final: bool

    @property
    def places(self) -> list[Place]:
        return [place_of(head) for head in self.heads]

    @property
    def name(self) -> str:
        return " + ".join(map(variable_of, self.heads))


def place_of(head: Head) -> Place:
    return head.layer, head.index


def variable_of(head: Head) -> str:
    """What the head writes, as the author named it. A count passes through a column of the compiler's."""
    return ", ".join(name.removesuffix(".share") for name in head.writes)


def steps_of(circuit: Circuit) -> list[Step]:
    """In order. A head whose variable's name starts with an underscore makes no claim, and is left out."""
    writers = {name: head for head in circuit.heads for name in head.writes}
    rounds: dict[str, int] = {}
    for variable in sorted(circuit.variables, key=lambda variable: variable.written):
        before = max((rounds.get(name, 0) for name in variable.reads), default=0)
        rounds[variable.name] = before + (variable.name in writers)
    by_depth = defaultdict(list)
    for head in circuit.heads:
        if not all(name.startswith("_") for name in head.writes):
            by_depth[max(rounds[name] for name in head.writes) - 1].append(head)
    return [Step(tuple(by_depth[depth]), depth, depth == max(by_depth)) for depth in sorted(by_depth)]


class _Guards:
    """Sees which inputs of a hooked run keep the assumptions, as `Model.run` does for a plain one."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self.guards = guards
        self.kept: list[Bools] = []  # one array a batch
        self._seen: dict[str, Array] = {}
        sites = {site for guard in guards for site in (stage_site(guard.stage), _scores_site(guard))}
        self.hooks: Hooks = {
            **{site: partial(self._seen.__setitem__, site) for site in sites},
            "final": self._check,
        }

    def _check(self, final: Array) -> None:
        kept = np.ones(len(final), bool)
        for guard in self.guards:
            readings = [probe.read(self._seen[stage_site(guard.stage)]).T for probe in guard.probes]
            if guard.kind == "width":
                scores = self._seen[_scores_site(guard)][:, guard.head, 1:]
                kept &= ~too_wide(guard, readings, scores.transpose(1, 2, 0))
            else:
                kept &= ~broken(guard, readings)
        self.kept.append(kept)


def _scores_site(guard: Guard) -> str:
    return f"blocks.{guard.stage // 2}.attn.scores"


class Hypothesis(Subject):
    def __init__(self, name: str, model: Model, terms: Terms) -> None:
        super().__init__(model, terms)
        assert model.circuit is not None
        self.name, self.circuit, self.steps = name, model.circuit, steps_of(model.circuit)

    def answers(self, tokens: Ints) -> Ints:
        """The model's answers, or NO_LABEL for an input that the program refuses."""
        inputs = as_objects(self.terms.vocabulary.tokens)[tokens].tolist()
        positions = None if self.terms.positions is None else [self.terms.positions.tolist()] * len(inputs)
        outputs, refusals = self.model.attempt(inputs, positions)
        found = Labels()
        codes = found.codes(output[-1] for output in outputs)
        answers = np.array([self._label_of(value) for value in found.values])[codes]
        answers[list(refusals)] = NO_LABEL
        return answers

    def live_rows(self, trace: Trace, contenders: bool = False) -> dict[Place, Bools]:
        """For each head, the positions [inputs, length] whose output the answer depends on.

        A key matters by losing, too. With `contenders`, it does so only where some input lets it win.
        """
        count, length = len(trace.scores), next(iter(trace.patterns.values())).shape[1]
        live: dict[str, Bools] = defaultdict(lambda: np.zeros((count, length), bool))
        for name in self.circuit.output:
            live[name][:, -1] = True
        writers = {name: head for head in self.circuit.heads for name in head.writes}
        for variable in sorted(self.circuit.variables, key=lambda variable: variable.written)[::-1]:
            rows, head = live[variable.name], writers.get(variable.name)
            needs: list[tuple[Sequence[str], Bools]] = [(variable.reads, rows)]
            if head is not None:
                selected = (trace.patterns[place_of(head)] > SELECTED) & rows[:, :, None]
                later = np.logical_or.accumulate(rows[:, ::-1], axis=1)[:, ::-1]
                keys = later if self.model.causal else later[:, :1]
                keys = keys & selected.any(axis=(0, 1)) if contenders else keys
                needs = [(head.queries, rows), (head.keys, keys), (head.values, selected.max(axis=1))]
            for names, needed in needs:
                for name in names:
                    live[name] |= needed
        return {
            place_of(head): np.logical_or.reduce([live[name] for name in head.writes])
            for head in self.circuit.heads
        }

    def predict(self, tokens: Ints, patch: Patch, usual: Mapping[Place, Bools] | None = None) -> Ints:
        """The answers under a patch, or NO_LABEL where it breaks an assumption or leaves a tie.

        `usual` holds the positions that some heads ever look at from the last one. A patch that sends them
        elsewhere gives NO_LABEL too: training has not taught any model what to do there.
        """
        guards = _Guards(self.circuit.guards)
        trace = self.run(tokens, patch, watch=usual is not None, also=guards.hooks)
        second, first = np.sort(trace.scores, axis=1)[:, -2:].T
        clear = ((first - second > 0.75) | self.model.readout.numerical) & np.concatenate(guards.kept)
        for head, positions in (usual or {}).items():
            clear &= (trace.patterns[head][:, -1, ~positions] <= SELECTED).all(axis=1)
        return np.where(clear, trace.answers, NO_LABEL)

    def _label_of(self, value: object) -> int:
        tolerance = NUMERICAL_TOLERANCE if self.model.readout.numerical else 1e-9
        equal = (code for code, label in enumerate(self.terms.labels) if agree(value, label, tolerance))
        return next(equal, NO_LABEL)
