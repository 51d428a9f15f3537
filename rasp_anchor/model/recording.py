"""`record`: a model's activations on some inputs, and what they become under interventions."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Bools, Ints, Value
from rasp_anchor.model import sites, variables
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.batches import Encoded, Places
from rasp_anchor.model.candidates import restricted_to
from rasp_anchor.model.circuit import Guard
from rasp_anchor.model.edges import Cut, Edge, Node
from rasp_anchor.model.interventions import UNSET, Edit, Intervention, fitted, orthonormal, patch_from
from rasp_anchor.model.model import Model
from rasp_anchor.model.passes import Passes
from rasp_anchor.model.sites import Site
from rasp_anchor.model.sparse.guards import broken, too_wide

_LOGITS_AT_ONCE = 1 << 25


def record(
    model: Model,
    inputs: Sequence[Sequence[Value]],
    sites: Iterable[Site | str] = (),
    *,
    positions: Sequence[PositionIds] | None = None,
) -> "Recording":
    """Run a compiled, trained or pretrained model so that its activations can be read and changed.

    Args:
        model: Any `ra.Model`.
        inputs: Lists of tokens, of any lengths. A compiled model refuses those that `run` refuses.
        sites: Sites to record now, all in one pass. Any other is computed when it is first read.
        positions: For each input, one list of position IDs a table, if the model's task assigns them.

    Examples:
        >>> model = ra.load_program("identity").compile()
        >>> run = ra.record(model, [[43, 3, 20, 89]], [ra.sites.pattern(1, 0)])
        >>> run[ra.sites.pattern(1, 0)][0, -1].tolist()  # where the last position looks
        [0.0, 0.0, 1.0, 0.0]

    Note:
        The arrays leave out BOS, so position 0 is the first token. They are NumPy arrays, and carry no
        gradients.
    """
    if not isinstance(model, Model):
        raise RaspAnchorError(f"Cannot record a {type(model).__name__}. Give a model, such as ra.load(path).")
    model = model.for_inputs(inputs)
    encoded = Encoded.of(model, inputs, positions)
    guards = model.circuit.guards if model.circuit else ()
    if guards:
        model.run_batch(inputs, positions=positions)
    # A guard reads the compiled columns, which mean nothing under other weights.
    return Recording(model, encoded, guards=() if model.guardian else guards).keep(*sites)


class Recording:
    """A model's run on some inputs, as `ra.record` returns it.

    Index it with a site, an edge, or the name of a compiled variable.

    Examples:
        >>> model = ra.load_program("identity").compile()
        >>> run = ra.record(model, [[43, 3, 20, 89], [3, 77]])
        >>> run.outputs
        [[None, None, 20, 20], [None, 77]]
        >>> run[ra.sites.pattern(0, 0)].shape, run.lengths.tolist()
        ((2, 4, 4), [4, 2])

    Note:
        Arrays are read-only, leave out BOS, and hold zeros after the end of a shorter input. Outputs and
        logits warn if an intervention breaks an assumption of a compiled model.
    """

    def __init__(
        self, model: Model, inputs: Encoded, *, guards: Sequence[Guard] = (), passes: Passes | None = None
    ) -> None:
        self.model = model
        self._guards = guards
        self.inputs = inputs
        self._passes = passes or Passes(model.network, inputs)
        self._edits: list[Edit | Cut] = []
        self._kept: dict[Site, Array] = {}
        self._further_candidates: Mapping[tuple[int, int], Sequence[int]] = {}  # by input and position
        self._bos = int(model.architecture.bos)
        self._longest = inputs.ids.shape[1] - self._bos

    def __len__(self) -> int:
        return len(self.inputs)

    def __repr__(self) -> str:
        return f"<Recording of {len(self)} input(s) under {len(self._edits)} intervention(s)>"

    @property
    def lengths(self) -> Ints:
        """How many tokens each input has."""
        return self.inputs.lengths.copy()

    def keep(self, *wanted: Site | str) -> "Recording":
        """Record these sites in one pass, which is quicker than reading them one by one."""
        located = {self._locate(site)[0] for site in wanted}
        missing = [site for site in located if not {site, site.whole} & self._kept.keys()]
        if missing:
            self._kept |= self._passes.record(missing, self._edits)
            for site in missing:
                self._kept[site].flags.writeable = False
        return self

    def __getitem__(self, site: Site | str | Edge) -> Array:
        if isinstance(site, Edge):
            graph = self.model.network.graph
            return self.term_of(graph.writers[graph.mask_of([site]).any(axis=0).argmax()])
        place, columns = self._locate(site)
        activations = self.with_bos(place)[..., self._bos :, :]
        if place.kind == "attn.pattern":
            return activations[..., self._bos :]
        return activations if columns is None else activations[..., columns]

    def with_bos(self, site: Site) -> Array:
        """The site as the network holds it, with BOS at position 0 if the model has one."""
        self.keep(site)
        if site in self._kept:
            return self._kept[site]
        return self._kept[site.whole][:, site.index]

    def term_of(self, writer: Node, *, summed: bool = False) -> Array:
        """What a writer adds to the residual stream. With `summed`, over all inputs, which is quicker."""
        if writer.site is None:
            terms = self._passes.embeddings(slice(None), self._bos + self._longest)
            own = terms[self.model.network.graph.writer_numbers[writer.name]][:, self._bos :]
            output: Array = own * self.inputs.mask(None, self._longest)[..., None]
        else:
            output = self[writer.site]
        if summed:
            output = output.sum(axis=0)
        return (
            self.model.network.term_of(writer.site, output)
            if writer.site and writer.site.in_attention
            else output
        )

    def mean(self, site: Site | str | Edge) -> Array:
        """The site at each position, averaged over the inputs that are long enough: for mean ablation."""
        inputs_there = self.inputs.mask(None, self._longest).sum(axis=0, dtype=np.float32)
        mean: Array = self[site].sum(axis=0) / inputs_there[:, None]
        return mean

    def resampled(self, site: Site | str | Edge, seed: int = 0) -> Array:
        """The site on another of the inputs, of equal length and drawn with `seed`: for resample ablation."""
        rng = np.random.default_rng(seed)
        donors = np.empty(len(self), np.intp)
        for length in np.unique(self.lengths):
            rows = rng.permutation(np.flatnonzero(self.lengths == length))
            if len(rows) == 1:
                raise RaspAnchorError(
                    f"Only one input has {length} tokens, so it has no other to draw from. Add inputs."
                )
            donors[rows] = np.roll(rows, 1)
        return self[site][donors]

    def intervene(self, *interventions: Intervention) -> "Recording":
        """The run with these `interventions` too. This recording is unchanged."""
        return self._with([self._edit(intervention) for intervention in interventions])

    def rewired(self, cut: Cut) -> "Recording":
        """`intervene`, for an analysis that has its edges as a mask."""
        return self._with([cut])

    def _with(self, edits: Sequence[Edit | Cut]) -> "Recording":
        changed = Recording(self.model, self.inputs, guards=self._guards, passes=self._passes)
        changed._edits = [*self._edits, *edits]
        changed._further_candidates = self._further_candidates
        _check_cuts(changed._edits)
        return changed

    def admitting(self, at: ArrayLike, outputs: Ints) -> "Recording":
        """The run with more candidates: for each row of `logits_at(at)`, the logits that `outputs` lists.

        A patch can call for an answer that is a candidate only in its source. Negative entries are skipped.
        """
        places = self.inputs.places(at, self._longest)
        cells = zip(places.rows.tolist(), places.positions.tolist(), strict=True)
        admitted = self.intervene()
        admitted._further_candidates = {
            cell: own[own >= 0].tolist() for cell, own in zip(cells, outputs, strict=True)
        }
        return admitted

    def logits_at(self, at: ArrayLike = -1) -> Array:
        """The logits at the positions `at` alone, which saves much of the work.

        There is a row for each position: input by input, and for each input in the order of `at`.
        """
        self._warn_of_broken_assumptions([self])
        logits: Array = self._measure([self._edits], at, np.asarray)[0]
        return logits

    def try_each(
        self,
        alternatives: Iterable[Iterable[Intervention]],
        at: ArrayLike = -1,
        metric: Callable[[Array], ArrayLike] = np.asarray,
    ) -> Array:
        """Try many lists of interventions, each alone. They share batches, so this is quicker than a loop.

        Args:
            alternatives: The lists of interventions.
            at: The positions to read, as in `logits_at`.
            metric: A function of those logits. The result stacks what it gives for each alternative.
        """
        changed = [self.intervene(*interventions) for interventions in alternatives]
        self._warn_of_broken_assumptions(changed)
        return self._measure([run._edits for run in changed], at, metric)

    def _measure(
        self,
        edits: Sequence[Sequence[Edit | Cut]],
        at: ArrayLike | None,
        metric: Callable[[Array], ArrayLike],
    ) -> Array:
        """`metric` of the logits at the positions `at`, under each list of edits."""
        places = self.inputs.places(at, self._longest)
        read: Bools = np.zeros((len(self), self._longest), bool)
        read[places.rows, places.positions] = True
        # A pass gives each position once, in order, where `at` may repeat them or name them in any order.
        as_named = (read.cumsum().reshape(read.shape) - 1)[places.rows, places.positions]
        logits_each = max(1, len(as_named) * self.model.readout.width)
        at_once = max(1, _LOGITS_AT_ONCE // logits_each)
        results: list[ArrayLike] = []
        for start in range(0, len(edits), at_once):
            finals = self._passes.finals(edits[start : start + at_once], read)[:, as_named]
            with np.errstate(over="ignore", invalid="ignore"):
                logits = self.model.network.unembed(finals)
            if not np.isfinite(logits).all():
                raise RaspAnchorError(
                    "The model's output is not finite. Check its weights for NaN or overflow."
                )
            results += map(metric, self._among_candidates(logits, places))
        return np.array(results)

    def among_candidates(self, logits: Array, at: ArrayLike) -> Array:
        """Logits that were computed elsewhere for the positions `at`, as `logits_at` would give them."""
        return self._among_candidates(logits, self.inputs.places(at, self._longest))

    def _among_candidates(self, logits: Array, places: Places) -> Array:
        if self.model.candidates is None:
            return logits
        counted = []
        for row, position in zip(places.rows.tolist(), places.positions.tolist(), strict=True):
            indices = self.inputs.ids[row, self._bos : self._bos + self.inputs.lengths[row]] - self._bos
            own = self.model.candidates.places(indices)[position]
            counted.append([*own, *self._further_candidates.get((row, position), ())])
        return restricted_to(counted, logits)

    @property
    def logits(self) -> Array:
        """[inputs, positions, outputs]. `model.readout.values` says what each column stands for."""
        self._warn_of_broken_assumptions([self])
        return self._logits

    @property
    def outputs(self) -> list[list[Value]]:
        """As `run_batch` gives them."""
        self._warn_of_broken_assumptions([self])
        decoded = self.model.readout.decode(self._logits).tolist()
        return [row[:length] for row, length in zip(decoded, self.lengths.tolist(), strict=True)]

    @cached_property
    def _logits(self) -> Array:
        present = self.inputs.mask(None, self._longest)
        logits = np.zeros((*present.shape, self.model.readout.width), np.float32)
        logits[present] = self._measure([self._edits], None, np.asarray)[0]
        logits.flags.writeable = False
        return logits

    @staticmethod
    def _warn_of_broken_assumptions(runs: Sequence["Recording"]) -> None:
        """One warning, at the caller of a public member, however many of its alternatives break one."""
        breaking = [number for number, run in enumerate(runs) if run._broken_guard]
        if not breaking:
            return
        guard = runs[breaking[0]]._broken_guard
        assert guard
        subject = "The intervention breaks"
        if len(runs) > 1:
            subject = f"{len(breaking)} of {len(runs)} alternatives, the first at index {breaking[0]}, break"
        warnings.warn(
            f"{subject} an assumption of the compiled model: {guard.assumption}. "
            "The logits and outputs are what the weights give, and may not be the program's.",
            RaspAnchorWarning,
            stacklevel=3,
        )

    @cached_property
    def _broken_guard(self) -> Guard | None:
        if not self._edits or not self._guards:
            return None
        wanted = {sites.residual(guard.stage) for guard in self._guards}
        wanted |= {_scores_of(guard) for guard in self._guards if guard.kind == "width"}
        activations = self._passes.record(wanted, self._edits)
        return next((guard for guard in self._guards if self._breaks(guard, activations)), None)

    def _breaks(self, guard: Guard, activations: Mapping[Site, Array]) -> bool:
        stream = activations[sites.residual(guard.stage)]
        for rows, length in self.inputs.batches(stream.shape[0] * stream.shape[1]):
            end = self._bos + length
            readings = [probe.read(stream[rows, :end]).T for probe in guard.probes]
            if guard.kind == "width":
                scores = activations[_scores_of(guard)][rows, 1:end, :end]
                breaking = too_wide(guard, readings, scores.transpose(1, 2, 0))
            else:
                breaking = broken(guard, readings)
            if breaking.any():
                return True
        return False

    def _locate(self, site: Site | str) -> tuple[Site, tuple[int, ...] | None]:
        """The site, or the site and the columns that hold a variable."""
        if isinstance(site, str):
            variable = variables.find_variable(self.model.circuit, site)
            return sites.residual(variable.written), variable.columns
        if not isinstance(site, Site):
            raise RaspAnchorError(
                f"{site!r} is not a site. Make one with ra.sites, as in ra.sites.head(0, 1)."
            )
        return self.model.network.find(site), None

    def _edit(self, intervention: Intervention) -> Edit | Cut:
        if not isinstance(intervention, Intervention):
            raise RaspAnchorError(
                f"A {type(intervention).__name__} is not an intervention. "
                "Pass each ra.Intervention(site, to=...) as an argument of its own."
            )
        if not isinstance(intervention.site, Site | str):
            return self._cut(intervention)
        site, columns = self._locate(intervention.site)
        *axes, width = self.model.network.shape_at(site, self._longest)
        width = len(columns) if columns else width
        at = self.inputs.mask(intervention.at, self._longest)

        values = self._values(intervention, intervention.site, site)
        if not callable(values):
            values = fitted(values, (len(self), *axes, width), intervention.site)
        basis = None if intervention.subspace is None else orthonormal(intervention.subspace, width)
        return Edit(site, values, at, intervention.to is UNSET, basis, columns)

    def _cut(self, intervention: Intervention) -> Cut:
        given: Any = intervention.site
        edges = [given] if isinstance(given, Edge) else given
        if not isinstance(edges, list | tuple) or not all(isinstance(edge, Edge) for edge in edges):
            raise RaspAnchorError(
                f"{given!r} is not a site. Give one such as ra.sites.head(0, 1), or an ra.Edge."
            )
        source = intervention.to
        if source is UNSET or callable(source) or intervention.subspace is not None:
            raise RaspAnchorError("An edge takes only `to` and `at`. Give `to` as a recording or as numbers.")
        network = self.model.network
        mask = network.graph.mask_of(edges)
        writers = {
            number: network.graph.writers[number] for number in np.flatnonzero(mask.any(axis=0)).tolist()
        }
        places = self.inputs.places(intervention.at, self._longest)
        if isinstance(source, Recording):
            source.keep(*{writer.site.whole for writer in writers.values() if writer.site})
        terms = {}
        for number, writer in writers.items():
            term = source
            if isinstance(source, Recording):
                term = patch_from(source.term_of(writer), source.lengths, self.lengths, places, False)
            terms[number] = fitted(term, (len(self), self._longest, network.width), writer.name)
        return Cut(mask, terms, self.inputs.mask(intervention.at, self._longest))

    def _values(self, intervention: Intervention, site: Site | str, place: Site) -> Any:
        """What the intervention puts or adds, as numbers or a function."""
        values = intervention.to
        variable = None
        if isinstance(site, str) and self.model.circuit:
            variable = variables.find_variable(self.model.circuit, site)
            variables.check_settable(self.model.circuit, variable)
        if values is UNSET:
            return intervention.add
        if isinstance(values, Recording):
            places = self.inputs.places(intervention.at, self._longest)
            is_pattern = place.kind == "attn.pattern"
            return patch_from(values[site], values.lengths, self.lengths, places, is_pattern)
        if variable and not callable(values):
            return variables.written(variable, values, self.lengths)
        return values


def _check_cuts(edits: Sequence[Edit | Cut]) -> None:
    """Raise where it is unclear what a reader should get."""
    cuts = [edit for edit in edits if isinstance(edit, Cut)]
    for first, second in combinations(cuts, 2):
        if (first.edges & second.edges).any() and (first.at & second.at).any():
            raise RaspAnchorError("One edge is patched twice at the same position. Leave one of the two out.")
    if cuts and any(isinstance(edit, Edit) and edit.site.kind.startswith("resid") for edit in edits):
        raise RaspAnchorError(
            "A changed residual stream is no longer a sum of writers' terms, so its edges cannot be patched. "
            "Change heads, MLPs or edges instead."
        )


def _scores_of(guard: Guard) -> Site:
    """Those of the head that a `width` guard watches."""
    return sites.scores(guard.stage // 2, guard.head)
