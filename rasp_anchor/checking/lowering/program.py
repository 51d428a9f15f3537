"""Checking each expression's claim, given that those of its operands are true.

A claim about an S-op says that, on every input that passes the graph's checks, the interpreter does not raise
and its value at each position is the claimed one. A claim about a selector says the same of each pair.
"""

from collections.abc import Sequence
from typing import Any

from tracr.rasp import rasp

from rasp_anchor.checking.lowering.cases import picked
from rasp_anchor.checking.lowering.discrete_claims import is_value
from rasp_anchor.checking.lowering.established import OTHER_VALUE, Established
from rasp_anchor.checking.lowering.merging import Merging
from rasp_anchor.checking.lowering.number_claims import check_quantity
from rasp_anchor.checking.lowering.numbers import TooMany, same_sum
from rasp_anchor.checking.lowering.selector_claims import check_selector
from rasp_anchor.checking.terms import Unproved, require, step
from rasp_anchor.compiler.certificate import Certificate, Claim, Quantity
from rasp_anchor.compiler.graph import Copy, Graph, Mean
from rasp_anchor.language.origin import Expr, origins, walk
from rasp_anchor.language.sameness import identity
from rasp_anchor.language.values import Value, agree
from rasp_anchor.model.architecture import Architecture


def validate(
    root: Expr,
    graph: Graph,
    certificate: Certificate,
    vocab: Sequence[Value],
    architecture: Architecture,
    work: int,
) -> None:
    """Show that the graph computes the program, or raise `Unproved`. `work` bounds the cases of one step."""
    try:
        known = Established(certificate, vocab, architecture, work)
        names = origins(root)
        for expr in walk(root):
            with step(names[id(expr)].name):
                _check_claim(known, expr, certificate.claims[id(expr)])
        with step("the output"):
            _check_output(known, root)
        _check_widths(known)
        Merging(graph, certificate, known.selectors).check(known.crowded)
    except TooMany:
        raise Unproved("a number has too many values to list") from None
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise Unproved(f"its certificate is malformed ({error!r})") from None


def _check_claim(known: Established, expr: Expr, claim: Claim) -> None:
    made: Any = claim.made
    kept: Any = claim.kept
    require(set(claim.checks) <= set(known.certificate.checks), "its checks are not the graph's")
    if isinstance(expr, rasp.Selector):
        check_selector(known, expr, made, claim.checks)
    elif isinstance(made, Quantity):
        known.values[made] = check_quantity(known, expr, made)
    else:
        require(is_value(known, expr, made, claim), OTHER_VALUE)

    if kept is not made and isinstance(kept, Quantity):
        same_sum(kept.linear, [(made.linear, 1)])
        require(known.cases.same(kept.kind, made.kind), OTHER_VALUE)
        known.values[kept] = known.values[made]
    elif kept is not made:
        require(known.cases.same(kept, known.as_view(made)), "its named variable is not its value")
    known.results[id(expr)] = kept


def _check_output(known: Established, root: Expr) -> None:
    output, number = known.certificate.output, known.certificate.number
    if number is not None:
        linear, kind, _ = known.real(root)
        same_sum(number, [(linear, 1)])
        require(rasp.is_numerical(root) and known.cases.same(output, kind), OTHER_VALUE)
        return
    view = known.view(root)
    wanted, held = next(known.cases.of([view], [output]), [])
    pairs = zip(picked(output.values, held), picked(view.values, wanted), strict=True)
    require(all(identity(a) == identity(b) or agree(a, b) for a, b in pairs), OTHER_VALUE)


def _check_widths(known: Established) -> None:
    """What each head's selection says of its width must follow from its clauses, or be checked."""
    promises = {
        (check.head, check.most)
        for check in known.certificate.checks
        if check.kind == "width" and not check.probes
    }
    for node in known.certificate.nodes:
        if isinstance(node, Copy | Mean):
            selection = node.selection
            fewest, most = known.selectors.widths(selection)
            holds_most = most <= selection.most or (node, selection.most) in promises
            require(
                selection.fewest <= fewest and holds_most,
                f"{node.name}: it may select more or fewer positions",
            )
