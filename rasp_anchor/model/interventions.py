"""`Intervention`: a change to one site of a forward pass, as data. `Recording.intervene` applies it."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rasp_anchor.errors import RaspAnchorError
from rasp_anchor.language.values import Bools, Ints
from rasp_anchor.model.architecture import Array
from rasp_anchor.model.batches import Places, Rows
from rasp_anchor.model.edges import Edge
from rasp_anchor.model.sites import Site


class _Unset(Enum):
    """Not None, which is a value that a RASP variable can take."""

    UNSET = "unset"


UNSET = _Unset.UNSET


@dataclass(frozen=True, eq=False)
class Intervention:
    """Set a site to something, or add something to it.

    Args:
        site: A site from `ra.sites`, or the name of a variable of a compiled model. Or an `ra.Edge`, or
            a list of them, for path patching: each reader then gets `to` in place of its writer's term.
        to: What the site becomes. A `Recording` of other inputs patches their activations in. A number or an
            array is broadcast to the site's shape. A function gets a batch of the site's activations, and
            returns new ones. A variable takes one of its values, or a list or array with a value for each
            position, or such a list for each input.
        add: A number or an array to add, in place of `to`.
        at: Where: a position, a list of positions, or booleans of shape [inputs, positions]. Positions count
            from 0 without BOS, and -1 is each input's last. The default is everywhere but BOS.
        subspace: Directions, as the rows of an array. Only the part of the site in their span changes.

    Examples:
        Give the first head its output from an input where the 3 stands elsewhere:

        >>> model = ra.load_program("identity").compile()  # answers with the token after the 3
        >>> base = ra.record(model, [[43, 3, 20, 89, 44]])
        >>> source = ra.record(model, [[43, 50, 20, 3, 99]])
        >>> patched = base.intervene(ra.Intervention(ra.sites.head(0, 0), to=source))
        >>> base.outputs[0][-1], patched.outputs[0][-1]
        (20, 44)

    Note:
        Arrays and lists are copied, so a later change to them has no effect. Setting a variable by its name
        needs a model in the readable layout.
    """

    site: Site | str | Edge | Sequence[Edge]
    to: Any = UNSET
    _: KW_ONLY
    add: ArrayLike | None = None
    at: ArrayLike | None = None
    subspace: ArrayLike | None = None

    def __post_init__(self) -> None:
        if (self.to is UNSET) == (self.add is None):
            raise RaspAnchorError("An intervention takes either `to` or `add`: ra.Intervention(site, to=0).")
        for name in ("site", "to", "add", "at", "subspace"):
            object.__setattr__(self, name, _snapshot(getattr(self, name)))


def _snapshot(given: Any) -> Any:
    """What `given` holds now, whatever its owner does with it later."""
    if isinstance(given, list):
        return list(map(_snapshot, given))
    if not isinstance(given, np.ndarray):
        is_tensor = hasattr(given, "__array__") and not isinstance(given, np.generic)
        return np.asarray(given).copy() if is_tensor else given
    owner = given if given.base is None else given.base
    is_recorded = isinstance(owner, np.ndarray) and not owner.flags.writeable
    return given if is_recorded else given.copy()


@dataclass(frozen=True, eq=False)
class Edit:
    """An intervention that has been checked against a model and its inputs. Arrays leave out BOS."""

    site: Site
    values: Array | Callable[[Array], ArrayLike | None]  # an array has the site's whole shape
    at: Bools  # [inputs, positions]
    adds: bool = False
    basis: Array | None = None  # orthonormal rows
    columns: tuple[int, ...] | None = None  # those of a compiled variable

    def first_position(self, rows: Rows) -> int:
        """The earliest that it reads or changes in these inputs."""
        changed = np.flatnonzero(self.at[rows].any(axis=0))
        if callable(self.values):
            return 0
        return int(changed[0]) if len(changed) else self.at.shape[1]

    def apply(self, activations: Array, rows: Rows, length: int) -> None:
        """Change a batch of the layer's activations in place. It may hold only the inputs' last positions."""
        if self.site.index is not None:
            activations = activations[:, self.site.index]
        count = min(activations.shape[-2], length)
        positions = slice(length - count, length)
        activations = activations[..., -count:, :]

        is_pattern = self.site.kind == "attn.pattern"
        features: Any = slice(-length, None) if is_pattern else self.columns or slice(None)
        old = activations[..., features]
        new = self._changed(old, rows, positions)
        at = self.at[rows, positions]
        for_heads = (None,) * (old.ndim - 3)
        activations[..., features] = np.where(at[:, *for_heads, :, None], new, old)

        has_bos_column = is_pattern and activations.shape[-1] > length
        if has_bos_column:
            left_over = 1 - activations[..., 1:].sum(axis=-1)
            np.copyto(activations[..., 0], left_over, where=at[:, *for_heads])

    def _changed(self, old: Array, rows: Rows, positions: slice) -> Array:
        if callable(self.values):
            new = self._called(self.values, old)
        else:
            new = self.values[rows, ..., positions, : old.shape[-1]]
        if self.adds:
            new = old + new
        if self.basis is not None:
            along_basis = (new - old) @ self.basis.T
            new = (old + along_basis @ self.basis).astype(np.float32)
        return new

    def _called(self, function: Callable[[Array], ArrayLike | None], old: Array) -> Array:
        own_copy = old.copy()
        returned = function(own_copy)
        return fitted(own_copy if returned is None else returned, old.shape, self.site)


def fitted(values: Any, shape: tuple[int, ...], site: Site | str) -> Array:
    """`values` as float32, broadcast to the shape of a site."""
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise RaspAnchorError(
            f"Cannot put a {type(values).__name__} at {site}. Give numbers, a recording or a function."
        ) from error
    if not np.isfinite(array).all():
        raise RaspAnchorError(f"The values for {site} are not all finite numbers. Check for None or NaN.")
    try:
        return np.broadcast_to(array, shape)
    except ValueError as error:
        raise RaspAnchorError(
            f"The values for {site} have shape {array.shape}, but on these inputs it has shape {shape}. "
            "Give an array that broadcasts to that."
        ) from error


def patch_from(source: Array, source_lengths: Ints, lengths: Ints, places: Places, is_pattern: bool) -> Array:
    """A source's activations, each moved to the position of the base that it replaces.

    A position goes to the same position. One that is counted from the end is so counted in both inputs.
    """
    if len(source_lengths) not in (1, len(lengths)):
        raise RaspAnchorError(
            f"The recording to patch from has {len(source_lengths)} inputs, and the run has {len(lengths)}. "
            "Give one source for each input, or one for all."
        )
    if (source_lengths == lengths).all():
        return source
    rows, targets, from_end = places
    surplus = (source_lengths - lengths)[rows]
    origins = np.where(from_end, targets + surplus, targets)
    is_outside = (origins < 0) | (origins >= lengths[rows] + surplus)
    # In at=[2, -1], both may be the base's last position, and yet two positions of a longer source.
    origin_of = np.zeros((len(lengths), lengths.max()), np.intp)
    origin_of[rows, targets] = origins
    is_ambiguous = origin_of[rows, targets] != origins
    has_other_columns = is_pattern & (surplus != 0)
    unpaired = np.flatnonzero(is_outside | is_ambiguous | has_other_columns)
    if len(unpaired):
        row = rows[unpaired[0]]
        raise RaspAnchorError(
            f"Input {row + 1} and its source differ in their lengths, {lengths[row]} and "
            f"{lengths[row] + surplus[unpaired[0]]}, so position {targets[unpaired[0]]} has no single "
            "counterpart. Give a source as long as the input, choose another `at`, or pass an array."
        )
    width = lengths.max() if is_pattern else source.shape[-1]
    moved = np.zeros((len(lengths), *source.shape[1:-2], lengths.max(), width), np.float32)
    columns = slice(min(width, source.shape[-1]))
    moved[rows, ..., targets, columns] = source[rows % len(source), ..., origins, columns]
    return moved


def orthonormal(directions: ArrayLike, width: int) -> Array:
    """A basis, as rows, of the span of `directions`."""
    rows = np.atleast_2d(np.asarray(directions, np.float64))
    if rows.ndim != 2 or rows.shape[1] != width or not rows.any() or not np.isfinite(rows).all():
        raise RaspAnchorError(
            f"`subspace` has shape {rows.shape}. Give its directions as rows of {width} finite numbers, "
            "not all zero."
        )
    _, sizes, basis = np.linalg.svd(rows, full_matrices=False)
    independent: Array = basis[sizes > 1e-6 * sizes[0]].astype(np.float32)
    return independent
