// Changing a variable at one position: the page's counterpart of ra.Intervention(name, to=..., at=...).

/** A cell that offers the variable's other values. `set` gets the one that is chosen. */
function changeableCell(variable, held, position, isChanged, set) {
  const cell = valueCell(held), label = `Change ${variable.name} at position ${position}`;
  const button = element("button", { class: "change", title: label, "data-cell": `${position} ${variable.name}` }, cell.textContent);
  cell.classList.toggle("changed", isChanged);
  cell.replaceChildren(button);
  button.onclick = () => {
    if (variable.values.length === 2) return set(variable.values[0] === held ? 1 : 0);
    const field = variable.values.length
      ? element("select", { "aria-label": label }, variable.values.map((value, index) => element("option", { value: index, selected: value === held }, textOf(value))))
      : element("input", { type: "number", step: "any", value: textOf(held), "aria-label": label });
    field.onchange = () => {
      field.onblur = null;
      if (field.value !== "" && Math.abs(field.value) < 1e9) set(Number(field.value));
      else cell.replaceChildren(button);
    };
    field.onblur = () => cell.replaceChildren(button);
    cell.replaceChildren(field);
    field.focus();
    try { field.showPicker(); } catch { /* some browsers open it only on a second click */ }
  };
  return cell;
}

function describeChange({ variable, position, value }) {
  return `${variable.name} at position ${position} to ${textOf(variable.values[value] ?? value)}`;
}
