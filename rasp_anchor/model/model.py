"""`Model`: a compiled, trained or pretrained transformer."""

import copy
import os
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rasp_anchor.display import Drawable
from rasp_anchor.errors import RaspAnchorError, RaspAnchorWarning, unknown
from rasp_anchor.language.interpreter import PositionIds
from rasp_anchor.language.values import Ints, Value, Vocabulary, identity, show
from rasp_anchor.model import sites, storage
from rasp_anchor.model.architecture import Architecture, Array, Weights, check_weights, rare_features
from rasp_anchor.model.candidates import Candidates, OutputPlaces, checked_collection
from rasp_anchor.model.circuit import Circuit
from rasp_anchor.model.forward import Network
from rasp_anchor.model.readout import READOUTS, CandidateRule, Readout
from rasp_anchor.model.sites import Site
from rasp_anchor.model.sparse.runtime import DenseRuntime, SparseRuntime, runtime

_GUARDED = "guarded."  # in a file, the prefix of the compiled weights behind an edited model's guards
_SINCE_VERSION_2 = ("parallel", "windows")  # fields of `Architecture`, stored only where they are set
EDITED = "edited"  # in `info`, if the weights are no longer those that were compiled
# Keys of `info`, for a checkpoint whose start token is also one of its ordinary tokens.
START = "bos"  # the token that it puts before every input, or None if it has been settled that there is none
NEEDED_START = "needs_bos"  # the token that inputs must begin with, until the user says otherwise


class Model(Drawable):
    """A transformer, with the tokens that go in and the values that come out.

    Compiled, trained and pretrained networks are all of this type. Get one from `ra.compile`, `ra.train`,
    `ra.load` or an importer such as `ra.from_weights`. A model never changes, and threads may share it.

    Attributes:
        circuit: A compiled model's record of its `variables`, `heads` and `assumptions`. Otherwise None.
        info: Where it came from, as a dict with keys such as `program` or `recipe`.
        readout: How the logits are read. `readout.values` has the output that each logit stands for.

    Examples:
        >>> model = ra.load_program("identity").compile()  # answers with the token after the 3
        >>> model.run([43, 3, 20, 89])
        [None, None, 20, 20]
        >>> model.run_batch([[3, 77], [50, 3, 21]])
        [[None, 77], [None, None, 21]]
        >>> outputs, refused = model.attempt([[3, 77], [3, 20, 3, 21]])  # the second has two anchors
        >>> outputs[0], list(refused)
        ([None, 77], [1])

    Note:
        The model adds its start token (BOS) itself, and gives no output for it. One call has a fixed cost, so
        give many inputs to `run_batch`. If the program assigns position IDs, pass them as `positions=`: for
        each input, one list of IDs for each table.
    """

    def __init__(
        self,
        weights: Weights,
        architecture: Architecture,
        vocabulary: Vocabulary,
        readout: Readout,
        circuit: Circuit | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Takes over the float32 arrays of `weights`. `info` is JSON that says where the model came from."""
        sizes = {"ids": len(vocabulary) + architecture.bos, "outputs": readout.width}
        rows = architecture.position_ids or (architecture.max_len,)
        for axis, count in zip(("positions", "positions2"), rows, strict=False):
            sizes[axis] = count + architecture.bos
        check_weights(weights, sizes)
        for array in weights.values():
            array.flags.writeable = False  # the runtime would not notice an edit
        self.network = Network(dict(weights), architecture)
        self.architecture = architecture
        self.vocabulary = vocabulary
        self.readout = readout
        self.circuit = circuit
        self.info = dict(info or {})
        self.guardian: Model | None = None  # the compiled model, if this one has other weights

    @property
    def weights(self) -> dict[str, Array]:
        """Read-only arrays. To change one, copy it and call `with_weights`."""
        return dict(self.network.weights)

    @property
    def causal(self) -> bool:
        """Whether each position sees only itself and earlier ones."""
        return self.architecture.causal

    @property
    def max_len(self) -> int:
        """The most tokens in an input, without BOS."""
        return self.architecture.max_len

    @property
    def vocab(self) -> tuple[Value, ...]:
        """The tokens that an input may hold."""
        return self.vocabulary.tokens

    @property
    def parameters(self) -> int:
        """How many weights it has, zeros included."""
        return sum(array.size for array in self.network.weights.values())

    @property
    def error_bound(self) -> float | None:
        """How far an output may be from the program's, if the program declares approximate operations."""
        return self.circuit.error_bound if self.circuit else None

    def with_weights(self, weights: Mapping[str, ArrayLike]) -> "Model":
        """The same model with a copy of other weights.

        It refuses the same inputs: assumptions are still checked with the weights they were compiled for.
        """
        try:
            copies = {name: np.array(array, np.float32, order="C") for name, array in weights.items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise RaspAnchorError(
                "Weights are a dict of arrays of numbers. Start from `model.weights`."
            ) from error
        model = Model(copies, self.architecture, self.vocabulary, self.readout, self.circuit, self.info)
        compiled = self.guardian or self
        if self.circuit and not _same(copies, compiled.network.weights):
            model.info[EDITED] = True
            model.guardian = compiled if self.circuit.guards else None
        return model

    def with_readout(
        self, readout: str | None = None, *, candidates: Collection[Value] | CandidateRule | None = None
    ) -> "Model":
        """The same model, with its logits read in another way. What is not given stays as it is.

        Args:
            readout: "top" answers with the output of the top logit, and "set" with the frozenset of those
                whose logit is above 0.
            candidates: The only outputs that count: a list, a function from an input's tokens to a list, or
                an S-op that gives one at each position. A list keeps just those logits. Otherwise, the
                others are lowered to -1e9, and the top answer is None where there is no candidate.
        """
        if readout not in (None, "top", "set"):
            raise unknown("readout", str(readout), ("top", "set"))
        if self.readout.numerical:
            raise RaspAnchorError("This model answers with a number, so it has no outputs to choose among.")
        weights, values, rule = self.weights, self.readout.values, self.readout.candidates
        if callable(candidates):
            rule = candidates
        elif candidates is not None:
            kept = OutputPlaces(values, self.vocabulary).of(checked_collection(candidates))
            if not kept:
                raise RaspAnchorError("The model has a logit for none of the candidates. List its outputs.")
            weights |= {name: weights[name][..., kept] for name in ("W_U", "b_U") if name in weights}
            values = tuple(values[place] for place in kept)
        reading = READOUTS[readout or self.readout.kind](values, rule)
        model = Model(weights, self.architecture, self.vocabulary, reading, self.circuit, self.info)
        if self.circuit:
            model.info[EDITED] = True
        if self.circuit and self.circuit.guards and rule is not None:  # its dense pass checks no guards
            model.guardian = self.guardian or self
        elif self.guardian:
            model.guardian = self.guardian.with_readout(readout, candidates=candidates)
        return model

    @cached_property
    def candidates(self) -> Candidates | None:
        """Finds the logits that count on each input, if that depends on the input."""
        rule = self.readout.candidates
        return None if rule is None else Candidates(rule, self.readout.values, self.vocabulary, self.causal)

    def require_top_token(self, purpose: str) -> None:
        """Raise unless the answer is the top logit's output, on every input."""
        if self.readout.numerical:
            raise RaspAnchorError(
                f"{purpose} needs a model that answers with tokens. This one gives numbers."
            )
        self.require_fixed_outputs(purpose)
        if self.readout.kind == "set":
            raise RaspAnchorError(
                f'{purpose} needs the top token, and this model answers with a set. Use with_readout("top").'
            )

    def require_fixed_outputs(self, purpose: str) -> None:
        """Raise if the model needs code of the user's to answer."""
        if self.candidates:
            raise RaspAnchorError(
                f"{purpose} cannot take candidates that depend on the input. Use the model without them."
            )

    def with_info(self, changes: Mapping[str, Any]) -> "Model":
        """The same model, with these entries in its `info`."""
        changed = copy.copy(self)
        changed.info = self.info | dict(changes)
        return changed

    def for_inputs(self, inputs: Sequence[Sequence[Value]]) -> "Model":
        """The form of this model under which these inputs have their start token exactly once.

        That is the model itself, unless it is a checkpoint whose start token the inputs may already hold.
        """
        is_needed = self.info.get(START) is None
        start = self.info.get(NEEDED_START if is_needed else START)
        if start is None:
            return self
        try:
            has_it = [identity(tokens[0]) == identity(start) for tokens in inputs]
        except (TypeError, LookupError):  # `rows_by_length` says what is wrong with such inputs
            return self
        if all(has_it):
            return self._without_bos
        if is_needed:
            raise RaspAnchorError(
                f"The config of {self.info['pretrained']} names the start token {start}, which an input "
                f"lacks. If the model was trained with it, add --bos {start} (in Python, bos={start}). "
                "If it was not, add --bos none (bos=False)."
            )
        if any(has_it):
            raise RaspAnchorError(
                f"Some inputs begin with the start token {start!r}, and some do not. Leave it out of all."
            )
        return self

    @cached_property
    def _without_bos(self) -> "Model":
        """The checkpoint as it was saved, for inputs that bring their own start token."""
        bos = self.architecture.bos
        weights = self.weights | {"W_E": self.weights["W_E"][bos:]}
        architecture = replace(self.architecture, bos=False, max_len=self.max_len + bos)
        info = self.info | {START: None, NEEDED_START: None}
        return Model(weights, architecture, self.vocabulary, self.readout, info=info)

    def encode(self, tokens: Sequence[Value]) -> list[int]:
        """Token ids, BOS first."""
        ids: list[int] = self.for_inputs([tokens]).encode_batch([tokens])[0].tolist()
        return ids

    def encode_batch(self, sequences: Sequence[Sequence[Value]] | Ints) -> Ints:
        """The ids of equally long sequences, as [sequences, BOS + length]."""
        self._check_length(len(sequences[0]))
        return self._after_bos(self.vocabulary.indices(sequences))

    def encode_positions(self, positions: Sequence[PositionIds] | Ints | None, length: int) -> Ints | None:
        """Assigned position IDs as rows of the position tables: [sequences, tables, BOS + length]."""
        sizes = self.architecture.position_ids
        if positions is None and not sizes:
            return None
        if not sizes:
            raise RaspAnchorError("This model numbers positions itself. Leave `positions` out.")
        expected = f"`positions`: for each input, {len(sizes)} list(s) of IDs as long as the input"
        if positions is None or any(len(p) != len(sizes) or {*map(len, p)} != {length} for p in positions):
            raise RaspAnchorError(f"This model's task assigns position IDs. Pass {expected}.")
        ids = np.asarray(positions)
        if ids.dtype.kind not in "iu" or ids.min() < 0 or (ids.max(axis=(0, 2)) >= sizes).any():
            limits = " and ".join(f"0..{size - 1}" for size in sizes)
            raise RaspAnchorError(
                f"A position ID is outside {limits}. Use a shorter input or a larger table."
            )
        return self._after_bos(ids)

    def decode(self, logits: ArrayLike) -> list[Value]:
        """The values of a [1 + length, d_out] array of logits, without BOS."""
        self.require_fixed_outputs("`decode`")
        rows = np.asarray(logits)
        if rows.ndim != 2 or rows.shape[1] != self.readout.width:
            raise RaspAnchorError(
                f"Logits must have shape [1 + length, {self.readout.width}], not {rows.shape}."
            )
        return list(self.readout.decode(rows[int(self.architecture.bos) :]).tolist())

    def run(self, tokens: Sequence[Value], *, positions: PositionIds | None = None) -> list[Value]:
        """One output for each position. It raises if the input breaks an assumption of a compiled model."""
        return self.run_batch([tokens], positions=None if positions is None else [positions])[0]

    def run_batch(
        self, sequences: Iterable[Sequence[Value]], *, positions: Sequence[PositionIds] | None = None
    ) -> list[list[Value]]:
        """`run` on each sequence. Their lengths may differ."""
        inputs: Any = sequences if isinstance(sequences, list | np.ndarray) else list(sequences)
        outputs, refusals = self.attempt(inputs, positions)
        if refusals:
            row = min(refusals)
            number = f"Input {row + 1} of {len(inputs)}" if len(inputs) > 1 else "The input"
            shown = " ".join(map(show, inputs[row][:40])) + " …" * (len(inputs[row]) > 40)
            raise RaspAnchorError(f"{number} ({shown}) cannot be run: {refusals[row]}")
        return outputs

    def attempt(
        self, sequences: Sequence[Sequence[Value]], positions: Sequence[PositionIds] | None = None
    ) -> tuple[list[list[Value]], dict[int, str]]:
        """Outputs, and by row the reason why some mean nothing: their input breaks an assumption."""
        if (model := self.for_inputs(sequences)) is not self:
            return model.attempt(sequences, positions)
        groups = self.rows_by_length(sequences, positions)
        if len(groups) == 1:
            return self._attempt_alike(sequences, positions)
        outputs: list[list[Value]] = [[]] * len(sequences)
        refusals: dict[int, str] = {}
        for rows in groups.values():
            assigned = None if positions is None else [positions[row] for row in rows]
            answers, reasons = self._attempt_alike([sequences[row] for row in rows], assigned)
            for row, answer in zip(rows, answers, strict=True):
                outputs[row] = answer
            refusals |= {rows[place]: reason for place, reason in reasons.items()}
        return outputs, refusals

    def rows_by_length(
        self, sequences: Sequence[Sequence[Value]], positions: Sequence[PositionIds] | None = None
    ) -> Mapping[int, Sequence[int]]:
        """Where the inputs of each length are. Raises unless the model takes all those lengths."""
        if positions is not None and len(positions) != len(sequences):
            raise RaspAnchorError(f"Got {len(positions)} sets of positions for {len(sequences)} inputs.")
        try:
            lengths = list(map(len, sequences[:1] if _is_grid(sequences) else sequences))
        except TypeError as error:
            raise RaspAnchorError(
                "An input must be a list of tokens, and a batch a list of such lists."
            ) from error
        distinct = set(lengths)
        for length in distinct:
            self._check_length(length)
        if len(distinct) == 1:
            return {lengths[0]: range(len(sequences))}
        rows = defaultdict(list)
        for row, length in enumerate(lengths):
            rows[length].append(row)
        return rows

    def _attempt_alike(
        self, sequences: Sequence[Sequence[Value]], positions: Sequence[PositionIds] | None
    ) -> tuple[list[list[Value]], dict[int, str]]:
        length = len(sequences[0])
        size = self._runtime.batch_size(length)
        outputs: list[list[Value]] = []
        refusals: dict[int, str] = {}
        for start in range(0, len(sequences), size):
            ids = self.encode_batch(sequences[start : start + size])
            rows = self.encode_positions(
                None if positions is None else positions[start : start + size], length
            )
            values, reasons = self._runtime.run(ids, rows)
            if self.guardian:
                reasons = self.guardian._runtime.run(ids, rows)[1]
            outputs += values.tolist()
            refusals |= {start + place: reason for place, reason in reasons.items()}
        return outputs, refusals

    def stages(self, tokens: Sequence[Value], *, positions: PositionIds | None = None) -> dict[str, Array]:
        """The residual streams, attention and neurons on one input, BOS included, and `logits`.

        `ra.record` does the same for many inputs, and can change them too. It warns if the input breaks an
        assumption of a compiled model.
        """
        if self.circuit and self.circuit.guards:
            _, refusals = self.attempt([tokens], None if positions is None else [positions])
            for reason in refusals.values():
                warnings.warn(
                    f"These logits are not the program's: {reason}", RaspAnchorWarning, stacklevel=2
                )
        return self.for_inputs([tokens]).unchecked_stages(tokens, positions)

    def unchecked_stages(self, tokens: Sequence[Value], positions: PositionIds | None) -> dict[str, Array]:
        """`stages`, for a caller that sees to the assumptions and the start token itself."""
        network = self.network
        names = {"embed": sites.resid_pre(0)}
        for layer in range(network.blocks):
            names[sites.block(layer) + "resid_pre"] = sites.resid_pre(layer)
            kinds = (
                sites.scores,
                sites.pattern,
                sites.head,
                sites.resid_mid,
                sites.neurons,
                sites.resid_post,
            )
            names |= {kind(layer).name: kind(layer) for kind in kinds if network.has(kind(layer))}
        seen: dict[Site, Array] = {}
        hooks = {site: partial(seen.__setitem__, site) for site in names.values()}
        ids = self.encode_batch([tokens])
        rows = self.encode_positions(None if positions is None else [positions], len(tokens))
        final = network.forward(ids, rows, hooks)[0]
        stages = {name: seen[site][0].copy() for name, site in names.items()}
        return stages | {"final": final, "logits": network.unembed(final)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .safetensors file, atomically. The same model always gives the same bytes."""
        self.require_fixed_outputs("A model file")
        settings = asdict(self.architecture).items()
        architecture = {name: value for name, value in settings if value or name not in _SINCE_VERSION_2}
        description = {
            "architecture": architecture,
            "vocab": storage.to_json(self.vocab),
            "outputs": storage.to_json(self.readout.values),
            "numerical": self.readout.numerical,
            "circuit": self.circuit and asdict(self.circuit),
            "info": self.info,
        }
        if self.readout.kind == "set":
            description["readout"] = "set"
        is_version_2 = "readout" in description or rare_features(self.weights, self.architecture)
        guarded = self.guardian.weights if self.guardian else {}
        arrays = self.weights | {_GUARDED + name: guarded[name] for name in guarded}
        storage.write(path, arrays, description, 2 if is_version_2 else 1)

    def __getstate__(self) -> dict[str, Any]:
        caches = ("_runtime", "_without_bos", "candidates")
        return {name: value for name, value in vars(self).items() if name not in caches}

    def __repr__(self) -> str:
        kind = "Model" if self.circuit is None else f"{self.circuit.layout} Model"
        accuracy = "" if self.error_bound is None else f", approximate to {self.error_bound:.2g}"
        width = self.network.weights["W_E"].shape[1]
        layers = f"{self.network.blocks} layer{'s' * (self.network.blocks != 1)}"
        return f"<{kind}: {layers}, width {width}, {self.parameters:,} parameters{accuracy}>"

    @cached_property
    def _runtime(self) -> DenseRuntime | SparseRuntime:
        if self.candidates:
            return DenseRuntime(self.network, self.readout, self.candidates)
        guards = self.circuit.guards if self.circuit and not self.guardian else ()
        return runtime(self.network, self.readout, guards)

    def _check_length(self, length: int) -> None:
        if length == 0:
            raise RaspAnchorError(f"The input is empty. Give 1 to {self.max_len} tokens.")
        if length > self.max_len:
            raise RaspAnchorError(
                f"The input has {length} tokens, but the model takes at most {self.max_len}. "
                "Shorten it, or build the model with a larger max_len."
            )

    def _after_bos(self, indices: Ints) -> Ints:
        if not self.architecture.bos:
            return indices
        ids = np.zeros((*indices.shape[:-1], indices.shape[-1] + 1), np.intp)
        np.add(indices, 1, out=ids[..., 1:])
        return ids


def _is_grid(sequences: object) -> bool:
    return isinstance(sequences, np.ndarray) and sequences.ndim > 1


def _same(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def load(path: str | os.PathLike[str]) -> Model:
    """Open a file written by `Model.save`, or the folder of a trained model.

    Examples:
        >>> ra.load_program("identity").compile().save("identity.safetensors")
        >>> ra.load("identity.safetensors").run([3, 20])
        [None, 20]

    Note:
        A model file holds no code, so opening one runs none. A damaged file, or one of a later format, is
        refused. For other libraries' files, use `ra.from_torch` or `ra.load_pretrained`.
    """
    path = storage.model_file(path)
    arrays, description = storage.read(path)
    weights = {name: array for name, array in arrays.items() if not name.startswith(_GUARDED)}
    guarded = {name.removeprefix(_GUARDED): array for name, array in arrays.items() if name not in weights}
    try:
        settings: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in description["architecture"].items()
        }
        kind = description.get("readout", "number" if description["numerical"] else "top")
        model = Model(
            guarded or weights,
            Architecture(**settings),
            Vocabulary(storage.from_json(description["vocab"]), stored=True),
            READOUTS[kind](storage.from_json(description["outputs"])),
            description["circuit"] and Circuit.from_json(description["circuit"]),
            description["info"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise storage.damaged(path, f"its description is not understood: {error}") from error
    return model.with_weights(weights) if guarded else model
