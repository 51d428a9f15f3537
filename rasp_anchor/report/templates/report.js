"use strict";
// What every page of results does: open the section that a link points to, print whole, and draw a head.

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}
addEventListener("hashchange", reveal);
addEventListener("DOMContentLoaded", reveal);

let openedToPrint = [];
addEventListener("beforeprint", () => {
  openedToPrint = [...document.querySelectorAll("details:not([open])")];
  for (const section of openedToPrint) {
    section.open = true;
    section.dispatchEvent(new Event("toggle")); // the browser's own event would come after the printing
  }
});
addEventListener("afterprint", () => openedToPrint.forEach((section) => { section.open = false; }));

const SVG = "http://www.w3.org/2000/svg";

/** An element. Its children may be text, which is never read as markup. */
function element(name, attributes = {}, ...children) {
  const isShape = ["svg", "g", "rect", "text", "title"].includes(name);
  const made = isShape ? document.createElementNS(SVG, name) : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

/** The matrices that `explorer.packed` wrote one after another. */
function unpacked(text, rows, columns) {
  const weights = Array.from(atob(text), (letter) => letter.charCodeAt(0) / 255);
  const inPieces = (list, size) => Array.from({ length: list.length / size }, (_, i) => list.slice(i * size, (i + 1) * size));
  return inPieces(inPieces(weights, columns), rows);
}

/** One head's attention, drawn as heat_map.svg draws it. */
function attentionFigure(caption, weights, readers, keys) {
  const size = 26, brief = (label) => label.length > 12 ? `${label.slice(0, 11)}…` : label;
  const room = (labels) => 7.9 * Math.max(...labels.map((label) => brief(label).length));
  const isUpright = room(keys) < size;
  const left = room(readers) + 28, top = isUpright ? 40 : room(keys) + 28;
  const width = keys.length * size, height = readers.length * size, whole = Math.max(left + width + 2, 190);
  const note = (attributes, text) =>
    element("text", { "font-family": "system-ui, sans-serif", "font-size": 12, fill: "#566170", "text-anchor": "middle", ...attributes }, text);
  const cell = (x, y, wide, high, weight, ...title) =>
    element("rect", { x, y, width: wide, height: high, fill: "#0b4f8a", "fill-opacity": weight.toFixed(2) }, ...title);

  const scale = element("g", { class: "scale", transform: `translate(${whole - left - 136} ${height + 10})` },
    ...Array.from({ length: 10 }, (_, step) => cell(10 * step, 0, 10, 11, step / 9)),
    element("rect", { width: 100, height: 11, fill: "none", stroke: "#aab3bf" }),
    note({ x: -8, y: 10 }, "0"), note({ x: 108, y: 10 }, "1"), note({ x: 50, y: 27 }, "attention"));
  const drawing = element("svg", {
    class: "heat-map", role: "img", "aria-label": caption, width: whole, viewBox: `${-left} ${-top} ${whole} ${top + height + 44}`,
    "font-family": "ui-monospace, Menlo, Consolas, monospace", "font-size": 13,
  },
    note({ x: width / 2, y: 13 - top }, "attends to"),
    note({ transform: `translate(${13 - left} ${height / 2}) rotate(-90)` }, "reader"),
    element("rect", { width, height, fill: "#fff", stroke: "#aab3bf" }), scale);
  readers.forEach((label, row) => drawing.append(element("text", { x: -6, y: (row + 0.5) * size + 4, "text-anchor": "end" }, brief(label))));
  keys.forEach((label, column) => {
    const x = (column + 0.5) * size;
    const place = isUpright ? { x, y: -7, "text-anchor": "middle" } : { transform: `translate(${x + 4} -6) rotate(-90)` };
    drawing.append(element("text", place, brief(label)));
  });
  weights.forEach((line, row) => line.forEach((weight, column) => {
    const title = `${readers[row]} → ${keys[column]}: ${weight.toFixed(2)}`;
    if (weight >= 0.005) drawing.append(cell(column * size, row * size, size, size, weight, element("title", {}, title)));
  }));
  return element("figure", {}, drawing, element("figcaption", {}, caption));
}
