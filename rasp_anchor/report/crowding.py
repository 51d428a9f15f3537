"""Saying that a head selects too many positions, to a reader who did not write the program."""

from typing import Any

from rasp_anchor.model import sites
from rasp_anchor.model.circuit import Guard
from rasp_anchor.model.model import Model


def crowding_template(model: Model, guard: Guard) -> str | None:
    """The sentence for a guard on a head's width, with `{count}` and `{positions}` still to fill in."""
    if guard.kind != "width" or model.circuit is None:
        return None
    layer = sites.residual(guard.stage + 1).layer
    head = next(head for head in model.circuit.heads if (head.layer, head.index) == (layer, guard.head))
    reader = f"head {head.index}"
    for variable in model.circuit.variables:
        if variable.name in head.writes[:1]:
            reader = f"{variable.name} ({variable.origin.file}:{variable.origin.line})"

    is_marked = head.role == "broadcast" and bool(head.keys)
    found = f"are marked by {' and '.join(head.keys)}" if is_marked else "are selected at once"
    most = "one" if guard.most == 1 else guard.most
    advice = " To average bools, write indicator(...)." if _moves_bools(model, head.writes) else ""
    return (
        f"{{count}} positions {found}: {{positions}}. But {reader} can read from only {most}, "
        f"so it has no right value.{advice}"
    )


def _moves_bools(model: Model, names: tuple[str, ...]) -> bool:
    assert model.circuit
    written = (variable for variable in model.circuit.variables if variable.name in names)
    return any(variable.origin.is_text and "True" in variable.values for variable in written)


def crowding_text(template: str, selected: list[list[int]]) -> str:
    """The sentence, filled in from the row that selects most."""
    *others, last = max(selected, key=len)
    positions = f"{', '.join(map(str, others))} and {last}"
    return template.replace("{count}", str(len(others) + 1), 1).replace("{positions}", positions, 1)


def plain_refusal(model: Model, record: dict[str, Any]) -> str | None:
    """Why the model refuses the input of a `trace`, if it does."""
    refusal: str | None = record["refusal"]
    crowded = record["steps"][-1].get("crowded")
    for guard in model.circuit.guards if model.circuit and crowded else ():
        if guard.message == refusal and (template := crowding_template(model, guard)):
            return crowding_text(template, crowded["selected"])
    return refusal
