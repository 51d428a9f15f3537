"""What a report adds to a verdict: the model's circuit beside the compiled one, and where it breaks."""

from collections.abc import Collection, Mapping
from functools import cache
from itertools import permutations

from rasp_anchor.analysis.breaking.counterexamples import search_for_counterexamples
from rasp_anchor.analysis.causal.experiment import Experiment
from rasp_anchor.analysis.causal.hypothesis import Hypothesis
from rasp_anchor.analysis.causal.records import Judgement, Route, Survey
from rasp_anchor.analysis.causal.samples import LARGE_MODEL
from rasp_anchor.analysis.circuit.records import FoundCircuit
from rasp_anchor.analysis.circuit.search import circuit_on, inputs_to_prune_on
from rasp_anchor.model import sites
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
        compiled = self._compiled_circuit(hypothesis) if circuit else None
        found = search_for_counterexamples(model, experiment.data, _TRIED, experiment.seed)
        return Survey(
            circuit=circuit,
            compiled_circuit=compiled,
            routes=_routes(circuit, compiled, hypothesis, run) if circuit and compiled else [],
            counterexamples=found[:5],
            search=found.search,
            beyond=found.beyond if is_accurate else None,
        )

    def _circuit(self, model: Model) -> FoundCircuit | None:
        """None unless every edge can be tried quickly."""
        samples = self._experiment.samples
        search, test = samples.fitting[:_SEARCHED], samples.testing
        if not inputs_to_prune_on(model, search, quickly=True) or search.lengths.max() > model.max_len:
            return None
        return circuit_on(model, search, test)


def _routes(
    circuit: FoundCircuit, compiled: FoundCircuit, hypothesis: Hypothesis, run: Judgement
) -> list[Route]:
    """For each compiled head that reads another, how the model's heads for the same variables do."""
    assert run.followed
    found = {variable.name for variable in run.followed.variables if variable.found}
    compiled_heads, heads = {}, {}
    for step, evidence in zip(hypothesis.steps, run.followed.steps, strict=True):
        for variable in step:
            if variable.head and variable.name in found and evidence.effect and evidence.effect.holds:
                compiled_heads[variable.name] = [str(sites.head(variable.head.layer, variable.head.index))]
                heads[variable.name] = evidence.effect.group
    routes = []
    for writer, reader in permutations(heads, 2):
        if in_compiled := _parts_reached(compiled, compiled_heads[writer], compiled_heads[reader]):
            routes.append(
                Route(writer, reader, in_compiled, _parts_reached(circuit, heads[writer], heads[reader]))
            )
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
