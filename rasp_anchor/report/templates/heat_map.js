"use strict";
// Every heat map of a page. Those in files are drawn by heat_maps.py, in the same colours.

const MAP_COLOURS = { positive: "#0b4f8a", negative: "#b85c00", ink: "#1b2430", muted: "#566170", frame: "#aab3bf" };
const LONGEST_LABEL = 12;
const CHARACTER = 7.3; // pixels, in the font of the labels
const FAINTEST = 0.005; // a cell that is paler than this is not drawn

/** An SVG element. Its children may be text, which is never read as markup. */
function shape(name, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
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

/** Cut in the middle, as `labels.shorten` does. */
function briefLabel(label) {
  const letters = [...label];
  return letters.length <= LONGEST_LABEL ? label : [...letters.slice(0, 6), "…", ...letters.slice(-5)].join("");
}

const axisNote = (attributes, text) => shape("text",
  { "font-family": "system-ui, sans-serif", fill: MAP_COLOURS.muted, "text-anchor": "middle", ...attributes }, text);

/** `level` is from -1 to 1. */
function shaded(level, place) {
  const fill = level < 0 ? MAP_COLOURS.negative : MAP_COLOURS.positive;
  return shape("rect", { ...place, fill, "fill-opacity": Math.min(Math.abs(level), 1).toFixed(2) });
}

/** A bar of 100 pixels, with the values at its ends. */
function colourScale(title, low, high, isSigned) {
  const steps = Array.from({ length: 10 }, (_, step) =>
    shaded(isSigned ? (step - 4.5) / 4.5 : step / 9, { x: 10 * step, width: 10, height: 11 }));
  return shape("g", { class: "scale" },
    shape("rect", { width: 100, height: 11, fill: "#fff" }), ...steps,
    shape("rect", { width: 100, height: 11, fill: "none", stroke: MAP_COLOURS.frame }),
    axisNote({ x: -4, y: 10, "text-anchor": "end" }, low),
    axisNote({ x: 104, y: 10, "text-anchor": "start" }, high),
    axisNote({ x: 50, y: 27 }, title));
}

/** A map that `page.heat_map_data` describes, as SVG. With `onChoose(row, column)`, its cells are buttons. */
function heatMap(
  { title, values, rows, columns, rowTitle = "reader", columnTitle = "attends to", scaleTitle = "attention", top = 1, markedRows = [] },
  onChoose = null,
) {
  const smallest = onChoose ? 20 : 16; // a button needs more room
  const size = columns.length <= 11 ? 26 : smallest;
  const room = (labels) => CHARACTER * Math.max(...labels.map((label) => briefLabel(label).length));
  const isUpright = room(columns) <= size - 2;
  const left = room(rows) + 28, above = isUpright ? 40 : room(columns) + 28;
  const width = columns.length * size, height = rows.length * size;

  const isSigned = values.some((row) => row.some((value) => value < -FAINTEST * top));
  const high = String(Number(top.toPrecision(2))), low = isSigned ? `-${high}` : "0";
  const scaleEnd = 108 + CHARACTER * high.length;
  const whole = Math.max(left + width + 2, scaleEnd + CHARACTER * low.length + 24);
  const scale = colourScale(scaleTitle, low, high, isSigned);
  scale.setAttribute("transform", `translate(${whole - left - scaleEnd} ${height + 10})`);

  const gridLines = [...rows.map((_, row) => `M0 ${row * size}h${width}`), ...columns.map((_, column) => `M${column * size} 0v${height}`)];
  const drawing = shape("svg", {
    class: "heat-map", role: onChoose ? "group" : "img", "aria-label": title,
    width: whole, height: above + height + 44, viewBox: `${-left} ${-above} ${whole} ${above + height + 44}`,
    style: `--natural-width: ${whole}px`, "font-family": "ui-monospace, Menlo, Consolas, monospace", "font-size": 12, fill: MAP_COLOURS.ink,
  },
    axisNote({ x: width / 2, y: 13 - above }, columnTitle),
    axisNote({ transform: `translate(${13 - left} ${height / 2}) rotate(-90)` }, rowTitle),
    shape("rect", { width, height, fill: "#fff" }),
    shape("path", { d: gridLines.join(""), stroke: "#e6eaef" }),
    shape("rect", { width, height, fill: "none", stroke: MAP_COLOURS.frame }), scale);

  rows.forEach((label, row) => {
    const place = { x: -6, y: (row + 0.5) * size + 4, "text-anchor": "end" };
    drawing.append(shape("text", { class: "row-label", ...place, "font-weight": markedRows.includes(row) ? 700 : 400 }, briefLabel(label)));
  });
  columns.forEach((label, column) => {
    const x = (column + 0.5) * size;
    const place = isUpright ? { x, y: -7, "text-anchor": "middle" } : { transform: `translate(${x + 4} -6) rotate(-90)` };
    drawing.append(shape("text", place, briefLabel(label)));
  });
  values.forEach((line, row) => line.forEach((value, column) => {
    if (value === null || (!onChoose && Math.abs(value) < FAINTEST * top)) return;
    const cell = shaded(value / top, { x: column * size, y: row * size, width: size, height: size });
    cell.append(shape("title", {}, `${rowTitle} ${rows[row]}, ${columnTitle} ${columns[column]}: ${Number(value.toPrecision(2))}`));
    if (onChoose) makeButton(cell, `${row}.${column}`, () => onChoose(row, column));
    drawing.append(cell);
  }));
  for (const row of markedRows) {
    drawing.append(shape("rect", { class: "marked", y: row * size, width, height: size, fill: "none", stroke: MAP_COLOURS.negative, "stroke-width": 2 }));
  }
  return drawing;
}

function makeButton(cell, name, press) {
  for (const [key, value] of Object.entries({ role: "button", tabindex: 0, "data-cell": name })) cell.setAttribute(key, value);
  cell.addEventListener("click", press);
  cell.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    press();
  });
}

for (const place of document.querySelectorAll("[data-heat-map]")) place.replaceChildren(heatMap(JSON.parse(place.dataset.heatMap)));
