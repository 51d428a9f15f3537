"""`record`: a model's activations on some inputs, and what they become under interventions."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Ints, Value
from rasp_anchor.model import sites, variables
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.batches import Encoded
from rasp_anchor.model.circuit import Guard
from rasp_anchor.model.interventions import UNSET, Edit, Intervention, fitted, orthonormal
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
    """
    if not isinstance(model, Model):
        raise RaspAnchorError(f"Cannot record a {type(model).__name__}. Give a model, such as ra.load(path).")
    encoded = Encoded.of(model, inputs, positions)
    if model.circuit and model.circuit.guards:
        model.run_batch(inputs, positions=positions)
    return Recording(model, encoded).keep(*sites)


class Recording:
    """A model's run on some inputs. Index it with a site, or with the name of a compiled variable.

    Arrays are read-only, leave out BOS, and hold zeros after the end of a shorter input.
    """

    def __init__(self, model: Model, inputs: Encoded, *, passes: Passes | None = None) -> None:
        self.model = model
        self._inputs = inputs
        self._passes = passes or Passes(model.network, inputs)
        self._edits: list[Edit] = []
        self._kept: dict[Site, Array] = {}
        self._bos = int(model.architecture.bos)
        self._longest = inputs.ids.shape[1] - self._bos

    def __len__(self) -> int:
        return len(self._inputs)

    def __repr__(self) -> str:
        return f"<Recording of {len(self)} input(s) under {len(self._edits)} intervention(s)>"

    @property
    def lengths(self) -> Ints:
        """How many tokens each input has."""
        return self._inputs.lengths

    def keep(self, *wanted: Site | str) -> "Recording":
        """Record these sites in one pass, which is quicker than reading them one by one."""
        located = {self._locate(site)[0] for site in wanted}
        missing = [site for site in located if not {site, site.whole} & self._kept.keys()]
        if missing:
            self._kept |= self._passes.record(missing, self._edits)
            for site in missing:
                self._kept[site].flags.writeable = False
        return self

    def __getitem__(self, site: Site | str) -> Array:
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

    def mean(self, site: Site | str) -> Array:
        """The site at each position, averaged over the inputs that are long enough: for mean ablation."""
        inputs_there = self._inputs.mask(None, self._longest).sum(axis=0, dtype=np.float32)
        mean: Array = self[site].sum(axis=0) / inputs_there[:, None]
        return mean

    def resampled(self, site: Site | str, seed: int = 0) -> Array:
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
        changed = Recording(self.model, self._inputs, passes=self._passes)
        changed._edits = [*self._edits, *map(self._edit, interventions)]
        return changed

    def logits_at(self, at: ArrayLike = -1) -> Array:
        """The logits at the positions `at` alone, a row each, input by input. This saves much of the work."""
        logits: Array = self.try_each([[]], at)[0]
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
        edits = [[*self._edits, *map(self._edit, interventions)] for interventions in alternatives]
        read = self._inputs.mask(at, self._longest)
        logits_each = max(1, int(read.sum()) * self.model.readout.width)
        at_once = max(1, _LOGITS_AT_ONCE // logits_each)
        results: list[ArrayLike] = []
        for start in range(0, len(edits), at_once):
            finals = self._passes.finals(edits[start : start + at_once], read)
            with np.errstate(over="ignore", invalid="ignore"):
                logits = self.model.network.unembed(finals)
            if not np.isfinite(logits).all():
                raise RaspAnchorError(
                    "The model's output is not finite. Check its weights for NaN or overflow."
                )
            results += map(metric, logits)
        return np.array(results)

    @cached_property
    def logits(self) -> Array:
        """[inputs, positions, outputs]. `model.readout.values` says what each column stands for."""
        present = self._inputs.mask(None, self._longest)
        logits = np.zeros((*present.shape, self.model.readout.width), np.float32)
        logits[present] = self.logits_at(present)
        logits.flags.writeable = False
        return logits

    @property
    def outputs(self) -> list[list[Value]]:
        """As `run_batch` gives them. It warns if an intervention breaks a compiled model's assumption."""
        guards = self.model.circuit.guards if self.model.circuit and not self.model.guardian else ()
        for guard in guards if self._edits else ():
            if self._breaks(guard):
                warnings.warn(
                    f"The intervention breaks an assumption of the compiled model: {guard.assumption}. "
                    "The outputs are what the weights give, and may not be the program's.",
                    RaspAnchorWarning,
                    stacklevel=2,
                )
        decoded = self.model.readout.decode(self.logits).tolist()
        return [row[:length] for row, length in zip(decoded, self.lengths.tolist(), strict=True)]

    def _breaks(self, guard: Guard) -> bool:
        stream = self.with_bos(sites.residual(guard.stage))
        for rows, length in self._inputs.batches(stream.shape[0] * stream.shape[1]):
            end = self._bos + length
            readings = [probe.read(stream[rows, :end]).T for probe in guard.probes]
            if guard.kind == "width":
                scores = self.with_bos(sites.scores(guard.stage // 2, guard.head))[rows, 1:end, :end]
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
        network = self.model.network
        if not network.has(site):
            heads = [network.head_count(layer) for layer in range(network.blocks)]
            neurons = [network.neuron_count(layer) for layer in range(network.blocks)]
            raise RaspAnchorError(
                f"The model has no {site}. By layer, its heads number {heads} and its neurons {neurons}."
            )
        return site, None

    def _edit(self, intervention: Intervention) -> Edit:
        if not isinstance(intervention, Intervention):
            raise RaspAnchorError(
                f"A {type(intervention).__name__} is not an intervention. "
                "Pass each ra.Intervention(site, to=...) as an argument of its own."
            )
        site, columns = self._locate(intervention.site)
        *axes, width = self.model.network.shape_at(site, self._longest)
        width = len(columns) if columns else width
        at = self._inputs.mask(intervention.at, self._longest)

        values = self._values(intervention, at)
        if not callable(values):
            values = fitted(values, (len(self), *axes, width), intervention.site)
        basis = None if intervention.subspace is None else orthonormal(intervention.subspace, width)
        return Edit(site, values, at, intervention.to is UNSET, basis, columns)

    def _values(self, intervention: Intervention, at: Any) -> Any:
        """What the intervention puts or adds, as numbers or a function."""
        site, values = intervention.site, intervention.to
        variable = None
        if isinstance(site, str) and self.model.circuit:
            variable = variables.find_variable(self.model.circuit, site)
            variables.check_settable(self.model.circuit, variable)
        if values is UNSET:
            return intervention.add
        if isinstance(values, Recording):
            _check_source(values, self, at)
            return values[site]
        if variable and not callable(values) and not isinstance(values, np.ndarray):
            return variables.written(variable, values)
        return values


def _check_source(source: Recording, base: Recording, at: Any) -> None:
    """A patch goes from a position to the same position, which must exist."""
    paired = len(source) in (1, len(base)) and source.lengths.max() == base.lengths.max()
    if not paired or (at & (np.arange(at.shape[1]) >= source.lengths[:, None])).any():
        raise RaspAnchorError(
            "The recording to patch from differs from the run in the number or the lengths of its inputs. "
            "Give one source for each input, as long as it, or pass an array."
        )
