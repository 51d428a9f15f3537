// Tables and pictures. Text only ever enters the page as text nodes, so no token can become markup.

const MOST_NUMBERED = 18; // a matrix with more rows or columns is drawn as pixels
const MOST_PIXELS = 256;

function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== false) node.setAttribute(name, value);
  node.append(...children.flat());
  return node;
}

function textOf(held) {
  if (typeof held === "number") return String(Number(Number(held.toFixed(5)).toPrecision(6)));
  return held.trim() ? held : JSON.stringify(held);
}

const variableButton = (name) => element("button", { class: "variable", "data-variable": name },
  name.split(/(?<=[_.])/).flatMap((part) => [part, element("wbr")]));

function valueCell(held, tag = "td", attributes = {}) {
  const text = typeof held === "number" ? textOf(Number(held.toFixed(3)) || held) : textOf(held);
  return element(tag, { title: textOf(held), class: ["None", "False", "-"].includes(held) && "faint", ...attributes }, text);
}

/** Rows of { label, cells, makes, kind, cell }, with a column for each of `positions`. */
function positionTable(positions, rows, marked) {
  const headings = positions.map((position) => element("th", { scope: "col", class: marked.includes(position) && "marked" }, String(position)));
  return element("table", { class: "by-position" },
    element("thead", {}, element("tr", {}, element("th", { scope: "col" }, "position"), headings)),
    element("tbody", {}, rows.map(({ label, cells, makes = [], kind = false, cell = (held) => valueCell(held) }) =>
      element("tr", { class: kind, "data-makes": JSON.stringify(makes) },
        element("th", { scope: "row" }, label), positions.map((position) => cell(cells[position], position))))));
}

/** Draws rows into `box`. Where they are too wide, they go on in further tables below, so that no column is cut. */
function showPositions(box, length, rows, marked = []) {
  const positions = [...Array(length).keys()];
  for (let count = 1; ; count = Math.max(count + 1, Math.floor(count * box.scrollWidth / box.clientWidth))) {
    const size = Math.ceil(length / count), starts = positions.filter((position) => position % size === 0);
    const copied = () => rows.map((row) => ({ ...row, label: row.label.cloneNode?.(true) ?? row.label }));
    box.replaceChildren(...starts.map((start) => positionTable(positions.slice(start, start + size), copied(), marked)));
    if (size <= 2 || box.scrollWidth <= box.clientWidth) return;
  }
}

function shade(strength, colour) {
  return `background: rgb(${colour} / ${strength.toFixed(2)}); color: ${strength > 0.62 ? "#fff" : "#000"}`;
}

const BLUE = "11 79 138", ORANGE = "168 82 0";

const isUnitFraction = (share) => share > 0.105 && Math.abs(share - 1 / Math.round(1 / share)) < 0.005;

/** How to write the shares of one pattern: all as fractions, if that is as near as two decimals would be. */
function shareWriter(shares) {
  if (shares.every(isUnitFraction)) return (share) => share > 0.75 ? "1" : `1/${Math.round(1 / share)}`;
  return (share) => String(Number(share.toFixed(2))).replace(/^0\./, ".");
}

/** Keys and values along the top, queries down the left, and on the right what each reader gets. */
function attentionTable(pattern, { above, left, right }, crowded, { architecture: { bos, causal }, noticeable }) {
  const isSurplus = (query, key) => crowded?.selected[query].length > crowded?.most && crowded.selected[query].includes(key);
  const first = Number(bos), blank = (count) => count ? element("td", { colspan: count }) : [];
  const shareText = shareWriter(pattern.flat().filter((share) => share >= noticeable));
  const columnTitle = ({ label }) => element("th", { scope: "col", class: "title" }, label);
  const headings = above.map(({ label, cells }, row) => element("tr", {},
    element("th", { scope: "row", colspan: left.length, class: "title" }, label),
    bos ? element("th", { scope: "col", class: "faint" }, row ? "" : "BOS") : [],
    cells.map((held) => valueCell(held, "th", { scope: "col", "data-long": cells.some((each) => textOf(each).length > 2) })), blank(right.length)));
  const titles = element("tr", {}, left.map(columnTitle), blank(pattern[0].length), right.map(columnTitle));
  const rows = pattern.map((shares, query) => element("tr", {},
    left.map(({ cells }) => valueCell(cells[query], "th", { scope: "row" })),
    shares.map((share, key) => isSurplus(query, key - first)
      ? element("td", { class: "cell surplus", title: "one of too many selected positions" }, "!")
      : share < noticeable ? element("td", { class: causal && key - first > query ? "cell masked" : "cell" })
      : element("td", { class: "cell", style: shade(Math.sqrt(share), BLUE) }, shareText(share))),
    right.map(({ cells }) => valueCell(cells[query]))));
  return element("table", { class: right.length ? "attention with-result" : "attention" }, element("thead", {}, headings, titles), element("tbody", {}, rows));
}

const brief = (number) => String(Math.abs(number) < 100 ? Number(number.toPrecision(3)) : Math.round(number)).replace("-", "−");

/** Equal rows as one, if that leaves few enough to print: 100 tokens often differ only in being the anchor. */
function mergeEqualRows(entries, rows) {
  const contents = rows.map(() => []), groups = new Map();
  for (const [row, ...cell] of entries) contents[row].push(cell);
  contents.forEach((cells, row) => groups.set(String(cells), [...groups.get(String(cells)) ?? [], row]));
  if (groups.size > MOST_NUMBERED) return [entries, rows];
  const label = (group) => group.slice(0, 3).map((row) => rows[row]).join(" ") + (group.length > 3 ? ` +${group.length - 3} more` : "");
  const merged = [...groups.values()];
  return [merged.flatMap(([first], row) => contents[first].map((cell) => [row, ...cell])), merged.map(label)];
}

/** `entries` are [row, column, value]; `rows` and `columns` are labels. */
function matrixView(entries, rows, columns) {
  if (rows.length > MOST_NUMBERED && columns.length <= MOST_NUMBERED) [entries, rows] = mergeEqualRows(entries, rows);
  const peak = largest(entries.map(([, , value]) => Math.abs(value)));
  const strength = (value) => 0.15 + 0.85 * Math.abs(value) / peak, colour = (value) => value > 0 ? BLUE : ORANGE;
  if (rows.length <= MOST_NUMBERED && columns.length <= MOST_NUMBERED) {
    const cells = rows.map(() => columns.map(() => element("td", { class: "cell" })));
    for (const [row, column, value] of entries) {
      cells[row][column] = element("td", { class: "cell", title: value, style: shade(strength(value), colour(value)) }, brief(value));
    }
    return element("table", { class: "matrix" },
      element("thead", {}, element("tr", {}, element("td"), columns.map((label) => element("th", { scope: "col" }, label)))),
      element("tbody", {}, rows.map((label, row) => element("tr", {}, element("th", { scope: "row" }, label), cells[row]))));
  }
  const [height, width] = [rows.length, columns.length].map((count) => Math.min(count, MOST_PIXELS));
  const sampled = (labels, count) => Array.from({ length: count }, (_, pixel) =>
    element("span", {}, labels[Math.ceil(pixel * labels.length / count)]));
  const summary = `${rows.length} × ${columns.length}, ${entries.length} not zero, largest ${brief(peak)}`;
  const canvas = element("canvas", { width, height, role: "img", "aria-label": summary, style: `width: ${width * 1.1}em; height: ${height * 1.1}em` });
  const reading = (row, column, value) => `row ${rows[row]}, column ${columns[column]}: ${brief(value)}`;
  const pixels = new Map(), context = canvas.getContext("2d");
  for (const [row, column, value] of entries) {
    const x = Math.floor(column * width / columns.length), y = Math.floor(row * height / rows.length);
    context.fillStyle = `rgb(${colour(value)} / ${strength(value)})`;
    context.fillRect(x, y, 1, 1);
    pixels.set(`${x} ${y}`, reading(row, column, value));
  }
  const caption = element("div", { class: "muted reading" }, summary);
  canvas.onpointermove = canvas.onclick = ({ offsetX, offsetY }) => { // a tap moves no pointer
    const x = Math.floor(offsetX / canvas.clientWidth * width), y = Math.floor(offsetY / canvas.clientHeight * height);
    const zero = reading(Math.ceil(y * rows.length / height), Math.ceil(x * columns.length / width), 0);
    if (x >= 0 && x < width && y >= 0 && y < height) caption.textContent = pixels.get(`${x} ${y}`) ?? zero;
  };
  canvas.onpointerleave = ({ pointerType }) => { if (pointerType === "mouse") caption.textContent = summary; };
  const picture = element("div", { class: "picture", tabindex: 0 }, element("div", { class: "corner" }),
    element("div", { class: "across" }, sampled(columns, width)), element("div", { class: "down" }, sampled(rows, height)), canvas);
  return element("div", {}, caption, picture); // above, where no finger covers it
}

/** A weight cut into one block for each variable that it reads or writes, and one for all other columns. */
function weightBlocks(entries, variables, rowLabel, columnLabel, makers) {
  const owners = new Map(variables.flatMap((variable) => variable.columns.map((column) => [column, variable])));
  const groups = new Map([...variables, undefined].map((variable) => [variable, []]));
  for (const entry of entries) groups.get(owners.get(entry[0])).push(entry);
  return [...groups].filter(([, own]) => own.length).map(([variable, own]) => {
    const [rows, columns] = [0, 1].map((axis) => [...new Set(own.map((entry) => entry[axis]))].sort((a, b) => a - b));
    const [rowPlaces, columnPlaces] = [rows, columns].map((used) => new Map(used.map((index, place) => [index, place])));
    const isOneHot = variable?.values.length && !variable.code;
    const rowLabels = rows.map((row) => isOneHot ? textOf(variable.values[variable.columns.indexOf(row)]) : rowLabel(row));
    const makes = [...(variable ? [variable.name] : []), ...makers(columns)];
    return element("figure", { class: "block", "data-makes": JSON.stringify(makes) },
      element("figcaption", {}, variable ? variableButton(variable.name) : variables.length ? "other" : "",
        variable?.code ? element("small", {}, "in a short code") : []),
      element("div", { class: "scroll" }, matrixView(
        own.map(([row, column, value]) => [rowPlaces.get(row), columnPlaces.get(column), value]), rowLabels, columns.map(columnLabel))));
  });
}
