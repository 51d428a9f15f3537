"""Names and numbers, made short enough for a figure or a table without losing what tells them apart."""

import re
from collections.abc import Iterable

_GAP = "…"
# Where a name is taken apart: into folders and, if that is not enough, into words.
_SEAMS = (r"(?<=[/\\])", r"(?<=[/\\ _…-])|(?=…)")


def number(value: float) -> str:
    """Two decimals, and more for a small number, so that only 0 prints as 0.00."""
    if value == 0:
        return "0.00"  # and never -0.00
    if abs(value) < 0.001:
        return f"{value:.1g}"
    return f"{value:.3f}".removesuffix("0") if abs(value) < 0.1 else f"{value:.2f}"


def percent(share: float) -> str:
    """Only the whole is 100%."""
    return "100%" if share >= 1 else f"{min(share, 0.999):.1%}"


def shorten(text: str, longest: int) -> str:
    """Cut in the middle, since related names differ at their ends."""
    tail = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[: longest - 1 - tail]}{_GAP}{text[len(text) - tail :]}"


def abridged(names: Iterable[str], longest: int) -> dict[str, str]:
    """A label of at most `longest` characters for each name. Different names get different labels.

    Long names lose what they have in common, so `runs/tuesday/seed-3/model.pt` may become `…seed-3/model.pt`.
    """
    labels = {name: name for name in names}
    too_long = [name for name in labels if len(name) > longest]
    drafts = too_long
    for seam in _SEAMS:
        drafts = _without_shared_pieces(drafts, seam, longest)

    taken = set(labels)
    for name, draft in zip(too_long, drafts, strict=True):
        label = shorten(draft, longest)
        repeats = 1
        while label in taken:
            repeats += 1
            suffix = f" ({repeats})"
            label = shorten(draft, longest - len(suffix)) + suffix
        labels[name] = label
        taken.add(label)
    return labels


def _without_shared_pieces(names: list[str], seam: str, longest: int) -> list[str]:
    """Leave out pieces that every name has, from the left, until the names are short enough."""
    pieces = [re.split(seam, name) for name in names]
    first = pieces[0] if pieces else []
    shared = [piece for piece in first if piece and all(piece in each for each in pieces)]
    for dropped in shared:
        if max(map(len, names)) <= longest:
            break
        fewer = [[_GAP if piece == dropped else piece for piece in each] for each in pieces]
        shorter = [re.sub(f"{_GAP}+", _GAP, "".join(each)) for each in fewer]
        if _GAP not in shorter and len(set(shorter)) == len(set(names)):
            pieces, names = fewer, shorter
    return names
