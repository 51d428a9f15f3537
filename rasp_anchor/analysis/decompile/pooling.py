"""Two shifts whose values are only ever added up may be one head that averages over both positions."""

from collections.abc import Iterator

import numpy as np

from rasp_anchor.analysis.decompile.columns import Attention, Cells, Column, Formula, Selection, Sheet
from rasp_anchor.analysis.decompile.conditions import among, within
from rasp_anchor.language.values import is_number

_MOST_SUMMANDS = 16  # values


def pooled(sheet: Sheet, total: Column, cells: Cells) -> Iterator[list[Column]]:
    """Columns that could stand in for `total` in `cells`: a count of what is added, and the sum by a mean."""
    heads = [operand.head for operand in total.operands]
    if not isinstance(total.made_by, Formula) or len(heads) != 2:
        return
    if not all(head and head.role == "copy" and head.source is sheet.tokens for head in heads):
        return
    chosen = np.array([sheet.chosen(head.selection)[cells] for head in heads if head])
    is_sum = np.array(list(map(is_number, total.values)))[total.codes[cells]] & (chosen >= 0).all(axis=0)
    summands, which = np.unique(sheet.tokens.codes[cells[0], chosen][:, is_sum], return_inverse=True)
    if not 1 < len(summands) <= _MOST_SUMMANDS:
        return
    sums = np.array([total.values[code] for code in total.codes[cells][is_sum]], float)
    counts = np.eye(len(summands))[which].sum(axis=0)
    terms = np.linalg.lstsq(counts, sums)[0].round().astype(int)
    if (counts @ terms == sums).mean() < 0.9:
        return

    table = {sheet.tokens.values[code]: int(term) for code, term in zip(summands, terms, strict=True)}
    term = sheet.mapped(
        Formula(f"TERMS.get({sheet.tokens.symbol}, 0)", (sheet.tokens,), 1.5, {"TERMS": table})
    )
    is_summand = among(sheet, sheet.tokens, summands)
    distances = (cells[1] - chosen)[:, is_sum]
    for conditions in (
        (is_summand,),
        (is_summand, within(sheet, int(distances.min()), int(distances.max()))),
    ):
        mean = sheet.made(Attention("mean", Selection(conditions), term))
        yield [sheet.count(*conditions), sheet.mapped(Formula(f"round(2 * {mean.symbol})", (mean,), 0.5))]
