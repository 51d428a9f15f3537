"""What a report adds to a verdict: the model's circuit beside the compiled one, and where it breaks."""

from collections.abc import Collection, Mapping
from functools import cache

from rasp_anchor.analysis.breaking.beyond import generalisation
from rasp_anchor.analysis.breaking.counterexamples import search_for_counterexamples
from rasp_anchor.analysis.causal.experiment import Experiment
from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.records import Judgement, Route, Survey
from rasp_anchor.analysis.causal.samples import LARGE_MODEL
from rasp_anchor.analysis.circuit.records import FoundCircuit
from rasp_anchor.analysis.circuit.search import circuit_on, inputs_to_prune_on
from rasp_anchor.model.model import Model

_SEARCHED = 200  # inputs for a circuit. A report should take seconds
_TRIED = 6000  # inputs for counterexamples
_PARTS = {"q": "query", "k": "key", "v": "value"}


class Surveyor:
    def __init__(self, experiment: Experiment, models: Mapping[str, Model]) -> None:
        self._experiment = experiment
        self._models = models
        self._surveys: dict[str, Survey] = {}
        self._compiled_circuit = cache(lambda hypothesis: self._circuit(hypothesis.compiled))

    def survey(self, run: Judgement) -> Survey | None:
        """None for a large model, for which each part of this is a command of its own."""
        model = self._models.get(run.name)
        if model is None or model.parameters >= LARGE_MODEL:
            return None
        if run.name not in self._surveys:
            self._surveys[run.name] = self._survey(model, run)
        return self._surveys[run.name]

    def _survey(self, model: Model, run: Judgement) -> Survey:
        assert run.followed
        experiment = self._experiment
        [hypothesis] = [each for each in experiment.hypotheses if each.name == run.followed.hypothesis]
        is_accurate = run.verdict != "not-learned"
        circuit = self._circuit(model) if is_accurate else None
        found = search_for_counterexamples(model, experiment.data, _TRIED, experiment.seed)
        return Survey(
            circuit=circuit,
            compiled_circuit=self._compiled_circuit(hypothesis) if circuit else None,
            routes=_routes(circuit, hypothesis, run) if circuit else [],
            counterexamples=found[:5],
            search=found.search,
            beyond=generalisation(model, experiment.data, experiment.seed) if is_accurate else None,
        )

    def _circuit(self, model: Model) -> FoundCircuit | None:
        """None unless every edge can be tried quickly."""
        samples = self._experiment.samples
        search, test = samples.fitting[:_SEARCHED], samples.testing
        if not inputs_to_prune_on(model, search, quickly=True) or search.lengths.max() > model.max_len:
            return None
        return circuit_on(model, search, test)


def _routes(circuit: FoundCircuit, hypothesis: Hypothesis, run: Judgement) -> list[Route]:
    """For each head of the program that reads another's variable, how the model's heads do."""
    assert run.followed
    effects = zip(hypothesis.steps, run.followed.steps, strict=True)
    heads = {
        v: each.effect.group for step, each in effects for v in step if each.effect and each.effect.holds
    }
    routes = []
    for reader in heads:
        by_part = {"query": reader.queries, "key": reader.keys, "value": reader.reads}
        for writer in heads:
            in_program = [
                part
                for part, operands in by_part.items()
                if any(writer in each.heads_behind for each in operands)
            ]
            if in_program:
                in_model = _parts_reached(circuit, heads[writer], heads[reader])
                routes.append(Route(writer.name, reader.name, in_program, in_model))
    return routes


def _parts_reached(circuit: FoundCircuit, writers: Collection[str], heads: Collection[str]) -> list[str]:
    """Which of the heads' queries, keys and values the writers reach, directly or through MLPs."""
    carriers = set(writers)
    reached = set()
    for edge in circuit.edges:
        owner = circuit.owners[edge.reader]
        if edge.writer in carriers and owner == edge.reader:
            carriers.add(owner)
        elif edge.writer in carriers and owner in heads:
            reached.add(edge.reader[-1])
    return [part for letter, part in _PARTS.items() if letter in reached]
