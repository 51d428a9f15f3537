"""What each layer of a compiled model holds, and which expressions make it large."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from rasp_anchor.model import sites
from rasp_anchor.model.circuit import Circuit, Head, Variable
from rasp_anchor.model.model import Model

_COSTS_SHOWN = 3


def describe_layers(model: Model, circuit: Circuit) -> dict[str, Any]:
    """A plain record of the model's sizes, layers, costs and assumptions."""
    network = model.network

    def written_at(site: sites.Site) -> list[dict[str, Any]]:
        return [_describe(variable) for variable in circuit.variables if variable.written == site.stage]

    layers = []
    for layer in range(network.blocks):
        heads = [head for head in circuit.heads if head.layer == layer]
        layers.append(
            {
                "heads": [asdict(head) | {"does": head.describe()} for head in heads],
                "attention": written_at(sites.resid_mid(layer)),
                "neurons": network.neuron_count(layer),
                "mlp": written_at(sites.resid_post(layer)),
            }
        )
    return {
        "layout": circuit.layout,
        "parameters": model.parameters,
        "width": network.width,
        "embedding": written_at(sites.resid_pre(0)),
        "layers": layers,
        "costs": _costs(model, circuit),
        "assumptions": list(circuit.assumptions),
        "error_bound": circuit.error_bound,
    }


def _describe(variable: Variable) -> dict[str, Any]:
    return {"name": variable.name, "columns": len(variable.columns), "reads": list(variable.reads)}


def _costs(model: Model, circuit: Circuit) -> list[dict[str, Any]]:
    """Each expression's share of the parameters, largest first.

    Nearly every matrix is residual columns times units (neurons, head dimensions, embedding rows), so the
    share is the mean of the expression's shares of the columns and of the units.
    """
    expression_of = {variable.name: str(variable.origin) for variable in circuit.variables}
    columns = Counter[str]()
    units = Counter[str]()
    # A neuron or a head's dimension counts twice, since it has a vector in each of two matrices.
    for variable in circuit.variables:
        start, stop = variable.neurons or (0, 0)
        columns[str(variable.origin)] += len(variable.columns)
        units[str(variable.origin)] += 2 * (stop - start)
    for head in circuit.heads:
        for name in expression_of.keys() & head.writes:
            units[expression_of[name]] += 2 * _dimensions_used(model, head) // len(head.writes)

    weights = model.weights
    embedding_rows = len(weights["W_E"]) + len(weights.get("W_pos", ())) + model.readout.width
    all_units = units.total() + embedding_rows
    all_columns = max(1, columns.total())
    shares = {text: (columns[text] / all_columns + units[text] / all_units) / 2 for text in columns}
    ranked = sorted(shares, key=lambda text: -shares[text])
    return [{"expression": text, "share": round(shares[text], 4)} for text in ranked]


def _dimensions_used(model: Model, head: Head) -> int:
    """How many key and value dimensions of a head are not padding."""
    used = 0
    for name in ("attn.W_K", "attn.W_V"):
        matrix = model.network.weight(head.layer, name)[head.index]
        used += int(matrix.any(axis=0).sum())
    return used


def show_layers(record: dict[str, Any], console: Console) -> None:
    """Print a record of `describe_layers`, to which the `program`'s name has been added."""
    count = len(record["layers"])
    layers = "1 layer" if count == 1 else f"{count} layers"
    console.print(
        f"{record['program']}, {record['layout']} layout: {layers}, "
        f"width {record['width']:,}, {record['parameters']:,} parameters"
    )
    console.print(_layer_table(record), soft_wrap=False)
    console.print("Costs most:")
    for cost in record["costs"][:_COSTS_SHOWN]:
        console.print(f"{cost['share']:5.0%}  {cost['expression']}")
    for assumption in record["assumptions"]:
        console.print(f"Assumes: {assumption}")
    if record["error_bound"] is not None:
        console.print(f"Approximate: outputs are within {record['error_bound']:.3g} of the program's.")


def _layer_table(record: dict[str, Any]) -> Table:
    def listed(variables: list[dict[str, Any]]) -> str:
        return ", ".join(f"{variable['name']} ({variable['columns']})" for variable in variables)

    table = Table("Where", "Does", "Writes (columns)", box=box.SIMPLE_HEAD, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    table.add_row("embedding", "", listed(record["embedding"]))
    for number, layer in enumerate(record["layers"]):
        for head in layer["heads"]:
            does = head["does"].partition(" →")[0]  # what it writes has a column of its own
            writes = [variable for variable in layer["attention"] if variable["name"] in head["writes"]]
            table.add_row(f"layer {number} head {head['index']}", does, listed(writes))
        if layer["mlp"] or layer["neurons"]:
            table.add_row(f"layer {number} MLP", f"{layer['neurons']:,} neurons", listed(layer["mlp"]))
    return table
