"""The second stage: in layer order, the variables that each head and each MLP of the circuit writes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rasp_anchor.analysis.decompile import costs, head_forms
from rasp_anchor.analysis.decompile.columns import Cells, Column, Selection, can_be_default, some_of
from rasp_anchor.analysis.decompile.encoding import Encoding, Groups, crossed, partition
from rasp_anchor.analysis.decompile.features import Features
from rasp_anchor.analysis.decompile.selectors import Fit, fitting
from rasp_anchor.analysis.decompile.terms import Term
from rasp_anchor.analysis.decompile.variables import Variables
from rasp_anchor.language.values import Floats, Ints
from rasp_anchor.model import sites
from rasp_anchor.model.sites import Site

_MOST_BY_HEADS = 8  # variables that the heads of one layer add. The last layer's may add twice as many
_MOST_BY_AN_MLP = 3
_MOST_SUMS = 6
_MLP_CELLS = 2000
_SELECTIONS_A_HEAD = 4
_LEAST_GAIN = 0.04  # of a site's variance, for a variable to be a candidate
_AS_GOOD = 0.95  # of the best gain. Among such variables, the plainest wins
_SHARP = 0.98  # overlap with a selector, from which that says all about where a head looks
_ALIKE = 0.02  # of the largest distance between two values' activations
_SHARES = 12  # bins for a count as a share of the positions
_FEW_TOKENS = 8


def name_variables(variables: Variables) -> None:
    model = variables.model
    last_layer = model.heads[-1].layer if model.heads else -1
    for layer in range(last_layer + 1):
        if heads := [head for head in model.heads if head.layer == layer]:
            _name_heads(variables, heads, is_last=layer == last_layer)
        if layer < last_layer and f"M{layer}" in model.circuit.nodes:
            _name_mlp(variables, layer)


def _name_heads(variables: Variables, heads: Sequence[Site], *, is_last: bool) -> None:
    variables.before_last_heads = known = list(variables.columns)
    views = [variables.scored]
    if not is_last:
        # A key matters by losing as well as by winning, so all positions are one view.
        views = [variables.anywhere, variables.draw(variables.model.reaching(heads[0].layer))]
    # Heads may share a job, and then only their attention together fits a selector.
    groups = [[head] for head in heads] + ([list(heads)] if len(heads) > 1 else [])
    found: list[Column] = []
    is_all_sharp = True
    for group in groups:
        for cells in views if len(group) == 1 or not is_all_sharp else []:
            fits = _selections(variables, group, known, cells)
            found += _written_by(variables, group, fits, known, cells)
            if is_sharp := fits[0].overlap > _SHARP:
                break
        is_all_sharp &= is_sharp
    by_price = sorted(
        dict.fromkeys(found), key=lambda column: variables.price([column]) - 0.9 * column.length
    )
    variables.add(by_price, _MOST_BY_HEADS * (2 if is_last else 1))


def _selections(
    variables: Variables, heads: Sequence[Site], known: Sequence[Column], cells: Cells
) -> list[Fit]:
    """Those that attend as the heads do. At the scored positions, they may end a program."""
    readable = variables.read_by([f"{head}.{letter}" for head in heads for letter in "qk"], known)
    attention = variables.model.attention(heads, cells)
    fits = fitting(variables.sheet, readable, cells, attention, variables.price)[:_SELECTIONS_A_HEAD]
    for fit in fits if cells is variables.scored else []:
        shortfall = max(0, fits[0].overlap - fit.overlap)
        variables.note(fit.selection, heads, 0.5 * (1 - fits[0].overlap) + 5 * shortfall)
        variables.last_selections[fit.selection] = None
    return fits


def _written_by(
    variables: Variables, heads: Sequence[Site], fits: Sequence[Fit], known: Sequence[Column], cells: Cells
) -> list[Column]:
    """The variables that the heads' output encodes best. Each is noted with its surcharge."""
    sheet = variables.sheet
    outputs = np.hstack([variables.model.run[head][cells] for head in heads])
    encoding = Encoding(outputs, [column.codes[cells] for column in (sheet.tokens, *sheet.places)])
    if encoding.is_settled:
        return []

    moved = variables.read_by([f"{head}.v" for head in heads], known)
    counted = variables.read_by([f"{head}.{letter}" for head in heads for letter in "kv"], known)
    options = [column for fit in fits for column in head_forms.under(sheet, fit.selection, moved)]
    wide = [fit.selection.conditions for fit in fits[:2] if _is_wide(variables, fit.selection)]
    if fits[0].overlap <= _SHARP:
        wide.append(())
        if sheet.tokens in moved:
            options += head_forms.ends(sheet)
            options += (sheet.copy(shift, sheet.tokens) for shift in head_forms.shifts(sheet))
    for within in dict.fromkeys(wide):
        options += head_forms.counts(sheet, within, counted)
        options += head_forms.means(sheet, within, moved, cells, outputs)

    options = (
        [_as_a_shift(variables, each, cells) for each in options] if fits[0].overlap <= _SHARP else options
    )
    # Of those that are one another relabelled in these cells, the cheapest stands for all.
    cheapest_last = sorted(dict.fromkeys(options), key=lambda column: variables.price([column]))[::-1]
    distinct = {partition(column.codes[cells]): column for column in cheapest_last}
    factors = {column: _as_encoded(variables, column, encoding, cells) for column in distinct.values()}
    best = _best_encoded(encoding, factors)
    surcharges = {_with_its_default(variables, each, outputs, cells): best[each] for each in best}
    for column, surcharge in surcharges.items():
        variables.note(column, heads, surcharge)
    return list(surcharges)


def _as_a_shift(variables: Variables, column: Column, cells: Cells) -> Column:
    """A soft head has to look somewhere at the edge of the input, so longer selectors fit it by a little."""
    sheet, head = variables.sheet, column.head
    if head is None or head.role != "copy" or head.source is None:
        return column
    for shift in head_forms.shifts(sheet):
        shifted = sheet.chosen(shift)[cells]
        if (shifted >= 0).mean() > 0.5 and (sheet.chosen(head.selection)[cells] == shifted)[
            shifted >= 0
        ].mean() > _AS_GOOD:
            return sheet.copy(shift, head.source)
    return column


def _with_its_default(variables: Variables, column: Column, outputs: Floats, cells: Cells) -> Column:
    """Where a copying head selects nothing, it may write just what it writes for some value."""
    head = column.head
    if head is None or head.role != "copy" or head.default not in column.values:
        return column
    groups = Groups(column.codes[cells])
    values = [column.values[code] for code in np.unique(column.codes[cells])]
    default = head.default
    if column.is_numeric and 0 not in column.values:
        default = 0  # it says "nothing" as well, and a formula that reads it is likelier to fit
    if head.default in values and len(values) > 2:
        means = groups.means(outputs)
        distances = np.linalg.norm(means - means[values.index(head.default)], axis=1)
        nearest = int(np.argsort(distances)[1])
        if distances[nearest] < _ALIKE * distances.max() and can_be_default(values[nearest]):
            default = values[nearest]
    return variables.sheet.made(replace(head, default=default))


def _is_wide(variables: Variables, selection: Selection) -> bool:
    return selection.pick == "all" and not variables.sheet.is_narrow(selection)


def _as_encoded(variables: Variables, column: Column, encoding: Encoding, cells: Cells) -> Ints:
    """The column's values in the cells, in whichever form the site encodes best."""
    sheet = variables.sheet
    forms = [column.codes[cells]]
    if column.head and column.head.role != "copy" and len(column.values) > 2:
        numbers = np.array(column.values, float)[forms[0]]
        # Attention averages, so a head holds a count as a share of the positions that it sees.
        shares = numbers / sheet.visible(cells).sum(axis=1) if column.head.role == "count" else numbers
        edges = np.quantile(shares, np.linspace(0, 1, _SHARES, endpoint=False))
        forms.append(np.searchsorted(np.unique(edges), shares))
        if len(sheet.tokens.values) <= _FEW_TOKENS:  # the query's token may weigh the keys
            forms.append(crossed(forms[-1], sheet.tokens.codes[cells]))
    return max(forms, key=encoding.gain) if len(forms) > 1 else forms[0]


def _best_encoded(encoding: Encoding, options: dict[Column, Ints]) -> dict[Column, float]:
    """With surcharges: those that explain most, those with few values, and what the best leaves."""
    gains = {column: encoding.gain(codes) for column, codes in options.items()}
    by_gain = sorted(gains, key=lambda column: -gains[column])
    ranked = [column for column in by_gain if gains[column] > _LEAST_GAIN]
    if not ranked:
        return {}
    best = gains[ranked[0]]
    thrifty = sorted(ranked, key=lambda column: -gains[column] / np.log(1 + len(column.values)))
    plain = sorted((each for each in ranked if gains[each] > _AS_GOOD * best), key=lambda each: each.length)
    kept = [*plain[:1], *ranked[:3], *thrifty[:2]]
    surcharges = {column: costs.UNSUPPORTED * (1 - gains[column] / best) for column in kept}

    together = plain[:1]
    explained = gains[plain[0]]
    for _ in range(2):  # one head may merge several variables
        joint = {each: encoding.gain(*map(options.__getitem__, (*together, each))) for each in ranked[:20]}
        further = max(joint, key=joint.__getitem__)
        if joint[further] < explained + _LEAST_GAIN:
            break
        together.append(further)
        explained = joint[further]
        surcharges[further] = min(0.3, surcharges.get(further, 0.3))
    return surcharges


def _name_mlp(variables: Variables, layer: int) -> None:
    """Add the functions of several variables that the MLP's output encodes beyond what each does alone."""
    sheet, cells = variables.sheet, some_of(variables.anywhere, slice(_MLP_CELLS))
    known = variables.read_by([f"M{layer}"], variables.columns)
    outputs = variables.model.run[sites.mlp(layer)][cells]
    features = Features(sheet, known, cells)
    given = [column.codes[cells] for column in known]
    # A sum needs no MLP, so an MLP may read one that no layer has made.
    of_sums = features.nested(features.sums()[:_MOST_SUMS], features.plain[:_MOST_SUMS])
    functions = [*features.pairs, *of_sums, *features.tuples()]
    for _ in range(_MOST_BY_AN_MLP if functions else 0):
        encoding = Encoding(outputs, given)
        if encoding.is_settled:
            return

        def gain(term: Term, encoding: Encoding = encoding) -> float:
            return encoding.gain_alone(term.codes)

        options = sorted(functions, key=gain, reverse=True)[:8]
        if (best := gain(options[0])) < 4 * _LEAST_GAIN:
            return
        options += [coarser for term in options for coarser in features.coarser(term)]
        chosen = min(
            (term for term in options if gain(term) > _AS_GOOD * best),
            key=lambda term: np.log(term.codes.max() + 1) + 0.3 * (term.cost + variables.price(term.columns)),
        )
        variables.add([sheet.mapped(chosen.write())], 1)
        given.append(chosen.codes)
