// The page's state (one input's record, a step and a chosen variable) and its controls.

const find = (selector, root = document) => root.querySelector(selector);
const findAll = (selector, root = document) => [...root.querySelectorAll(selector)];

const data = JSON.parse(find("#data").textContent);
const network = data.weights && new Network(data);
const tabs = findAll("[role=tab]");
const state = {
  input: data.input, changes: [], // what is run
  whole: data.trace, reply: data.generation?.reply, turn: 0, // its record; for a prompt, the reply and which token of it is shown
  trace: null, unchanged: null, problem: null, step: 0, chosen: null, view: "values",
  wanted: 0, // the stage of the step that the reader went to. A refusal, or another program, may show a different one
};
const variableNamed = (name) => data.variables.find((variable) => variable.name === name);
const stepAt = (stage) => data.steps.findLastIndex((step) => step.stage <= stage);
const crowding = () => state.trace.steps.at(-1).crowded;
const resultText = () => state.reply ? state.reply.answer : state.whole.outputs.map(textOf).join(" ");

/** Table rows for those of `names` that the residual stream holds after step `index`. */
function variableRows(names, index) {
  const held = state.trace.steps[index]?.variables ?? {};
  return [...new Set(names)].filter((name) => Object.hasOwn(held, name))
    .map((name) => ({ label: variableButton(name), cells: held[name], makes: [name] }));
}

/** The row with cells that can be changed, if its variable can. */
function changeable(row) {
  const variable = variableNamed(row.makes[0]);
  if (!network || !state.input || state.problem || state.whole.refusal || !variable.settable) return row;
  const cell = (held, position) => {
    const isHere = (change) => change.variable === variable && change.position === position;
    const set = (value) => rerun(state.input, [...state.changes.filter((change) => !isHere(change)), { variable, position, value }]);
    return changeableCell(variable, held, position, state.changes.some(isHere), set);
  };
  return { ...row, cell };
}

function refusalText() {
  const { refusal } = state.trace;
  if (!crowding()) return `The model refuses this input: ${refusal}`;
  return crowdingText(data.guards.find(({ message }) => message === refusal), crowding().selected);
}

function showResult() {
  const { whole, reply } = state, turns = reply && !whole.refusal ? whole.outputs.slice(reply.start - 1) : [];
  state.turn = Math.max(0, Math.min(state.turn, turns.length - 1));
  state.trace = turns.length ? shortened(whole, reply.start + state.turn, reply.start) : whole;
  const message = state.problem ?? (whole.refusal && refusalText());
  find("#output").textContent = message ? "" : resultText() + (reply && !reply.ended ? " (not ended)" : "");
  find("#message").textContent = message;
  find("#message").hidden = !message;
  find("#input").setAttribute("aria-invalid", Boolean(message));
  find("#walk").classList.toggle("stale", Boolean(state.problem));
  find("#run .none").hidden = Boolean(message || reply) || !whole.outputs.includes("None");
  find("#changes").hidden = !state.changes.length;
  find("#changes span").textContent = state.changes.length
    ? `You set ${state.changes.map(describeChange).join("; ")}. Before that, the ${reply ? "answer" : "output"} was ${state.unchanged}. ${whole.warning ?? ""}` : "";
  find("#turns")?.replaceChildren(...turns.map((token, turn) =>
    element("button", { type: "button", "data-turn": turn, "aria-pressed": String(turn === state.turn), "aria-label": `Token ${turn + 1}: ${token}` }, textOf(token))));
  tabs.forEach((tab, index) => { tab.disabled = index > lastStep(); });
}

const lastStep = () => state.trace.steps.length - (state.trace.refusal ? 1 : 0);

function showHead(figure, index, { attention, crowded }) {
  const head = data.steps[state.step].heads[index];
  const before = (names) => variableRows(names, state.step - 1);
  const input = (label) => ({ label, cells: state.trace.tokens });
  const isInput = ({ cells }) => cells.every((held, position) => held === state.trace.tokens[position]);
  const beside = (label, rows) => rows.some(isInput) ? rows : [input(label), ...rows];
  const margins = {
    above: beside("reads from", before([...head?.keys ?? [], ...head?.values ?? []])),
    left: beside("reader", before(head?.queries ?? [])),
    right: variableRows(head?.writes ?? [], state.step),
  };
  find(".scroll", figure).replaceChildren(attentionTable(attention[index], margins, crowded?.head === index ? crowded : null, data));
}

function showNeurons(figure, { name, reads }, neurons) {
  const firing = Object.hasOwn(neurons, name) ? [{ label: "neurons", cells: neurons[name], kind: "firing" }] : [];
  const rows = [...variableRows(reads, state.step - 1), ...firing, ...variableRows([name], state.step)];
  showPositions(find(".scroll", figure), state.trace.tokens.length, rows);
}

/** Draws variables after step `index`, below the input and perhaps above the output. */
function showVariables(box, variables, index, withOutput) {
  const { tokens, outputs } = state.trace, stage = withOutput ? null : data.steps[index].stage;
  const rows = variableRows(variables.map(({ name }) => name), index)
    .map((row) => changeable({ ...row, kind: variableNamed(row.makes[0]).written === stage && "new" }));
  const showsInput = rows.some(({ cells }) => cells.every((held, position) => held === tokens[position]));
  const crowded = crowding()?.selected.filter((row) => row.length > crowding().most).flat();
  showPositions(box, tokens.length, [
    ...showsInput ? [] : [{ label: "input", cells: tokens }], ...rows,
    ...withOutput && outputs ? [{ label: "output", cells: outputs, kind: "new" }] : [],
  ], crowded ?? (state.reply ? [tokens.length - 1] : []));
  return rows;
}

function showResidual() {
  const last = state.trace.steps.length - 1;
  const rows = showVariables(find("#residual .scroll"), data.variables, Math.min(state.step, last), state.step > last);
  find("#residual .none").hidden = !find("#run .none").hidden || !rows.some(({ cells }) => cells.includes("None"));
  find("#residual .can-change").hidden = !rows.some(({ cell }) => cell);
  const overview = find("#overview");
  if (overview) showVariables(overview, data.variables.filter(({ named, name }) => named || name === "tokens"), last, true);
}

/** The weights of a step in groups: [title, names of the variables made, [name, head, what it does]...]. */
function weightGroups(step) {
  if (!step) return [["", [], [["W_U", 0, "a column for each output"], ["b_U"]]]];
  if (step.kind === "embedding") {
    const columns = `a column for each ${data.architecture.position_ids.length ? "ID" : "position"}`;
    return [["", [], [["W_E", 0, "a column for each token"], ["W_pos", 0, columns], ["W_pos2", 0, columns]]]];
  }
  const prefix = `blocks.${step.layer}.`;
  if (step.kind === "mlp") {
    const parts = { W_gate: "", b_gate: "", W_in: "what makes each neuron fire", b_in: "thresholds", W_out: "what each neuron writes", b_out: "" };
    return [["", [], Object.entries(parts).map(([name, job]) => [`${prefix}mlp.${name}`, 0, job])]];
  }
  const parts = { W_Q: "queries", b_Q: "", W_K: "keys", b_K: "", W_V: "what is read", b_V: "", W_O: "where it is written" };
  return [
    ...step.heads.map((head, index) =>
      [`Head ${index}`, head?.writes ?? [], Object.entries(parts).map(([name, job]) => [`${prefix}attn.${name}`, index, job])]),
    ["", [], [[`${prefix}attn.b_O`, 0, "added at every position"]]],
  ];
}

function axisLabels(name) {
  const afterBos = (label) => (index) => index < network.first ? "BOS" : label(index - network.first);
  if (name === "W_E") return afterBos((index) => textOf(data.vocab[index]));
  if (name.startsWith("W_pos")) return afterBos(String);
  if (name.endsWith("_U")) return (index) => textOf([...data.readout.kind === "number" ? ["number"] : [], ...data.readout.values][index]);
  return name.includes(".mlp.") ? (index) => `#${index}` : String;
}

/** The variable that a column will hold after `stage`, if it serves no other. */
function laterOwner(column, stage) {
  const owners = data.variables.filter(({ columns }) => columns.includes(column));
  return owners.length === 1 && owners[0].written > stage ? owners[0] : null;
}

/** A column of the residual stream that holds no variable at `stage`. */
function columnName(column, stage) {
  const setters = column ? [] : entriesOf(network.weights.W_E).filter((entry) => entry[1] === 0);
  if (setters.length === 1 && setters[0][0] < network.first) return "is BOS";
  const owner = laterOwner(column, stage);
  return owner ? `for ${owner.name}` : `[${column}]`;
}

/** Every weight is turned so that the residual stream runs down its side. */
function weightView(name, head, job, writes, stage) {
  const weight = network.weights[name], part = name.split(".").at(-1);
  const isWriter = /_(E|pos2?|O|out)$/.test(part), isBias = part.startsWith("b_");
  let entries = weight ? entriesOf(weight, isBias ? 0 : head) : [];
  if (isBias) entries = entries.filter(([row]) => row === head).map(([, column, value]) => [0, column, value]);
  if (!entries.length) return [];
  if (isWriter) entries = entries.map(([row, column, value]) => [column, row, value]);
  const makers = (neurons) => [...writes, ...data.variables.filter((variable) =>
    variable.written === stage && variable.neurons && neurons.some((n) => n >= variable.neurons[0] && n < variable.neurons[1]),
  ).map((variable) => variable.name)];
  const held = isBias && !isWriter ? [] : data.variables.filter((variable) => isHeld(variable, isWriter ? stage : stage - 1));
  const unlabelled = () => "";
  const blocks = weightBlocks(entries, held, isBias && !isWriter ? unlabelled : (column) => columnName(column, stage),
    isBias && isWriter ? unlabelled : axisLabels(name), isWriter && !writes.length ? () => [] : makers);
  return element("div", { class: "weight" },
    element("h4", { title: name }, element("code", {}, part), job ? element("small", {}, job) : []), element("div", { class: "blocks" }, blocks));
}

function showWeights() {
  const step = data.steps[state.step], stage = step ? step.stage : data.steps.at(-1).stage + 1;
  find("#matrices").replaceChildren(...weightGroups(step).flatMap(([title, writes, parts]) => [
    ...title && step.heads.length > 1 ? [element("h3", {}, title)] : [],
    element("div", { class: "row" }, parts.flatMap(([name, head = 0, job]) => weightView(name, head, job, writes, stage))),
  ]));
  find("#constants").hidden = stage > 0 || !entriesOf(network.weights.W_E).some(([row, column]) => !row && laterOwner(column, 0));
}

function showChoice() {
  const stage = data.steps[state.step]?.stage;
  const made = data.variables.filter(({ written }) => written === stage).map(({ name }) => name);
  for (const node of findAll("[data-variable]")) {
    node.setAttribute("aria-pressed", node.dataset.variable === state.chosen);
  }
  for (const node of findAll("[data-makes]")) {
    const makes = JSON.parse(node.dataset.makes);
    node.classList.toggle("chosen", makes.includes(state.chosen));
    node.classList.toggle("current", makes.some((name) => made.includes(name)));
  }
  for (const edge of findAll("[data-from]")) edge.classList.toggle("chosen", edge.dataset.from === state.chosen);
  for (const band of findAll(".band")) band.classList.toggle("current", Number(band.dataset.stage) === stage);
  const wanted = made.includes(state.chosen) ? [state.chosen] : made;
  revealStatements(wanted);
  reveal(findAll(".node").find((node) => wanted.includes(node.dataset.variable)), find("#diagram"));
}

/** Scrolls the source to the statements that define `names`, and to the comment above them. */
function revealStatements(names) {
  const defines = (line) => JSON.parse(line.dataset.defines).some((name) => names.includes(name));
  const lines = findAll("#source > .listing [data-defines]").filter(defines);
  const isComment = (line) => line?.querySelector("code")?.textContent.startsWith("#");
  let first = lines[0];
  while (isComment(first?.previousElementSibling)) first = first.previousElementSibling;
  for (const line of [lines.at(-1), first]) reveal(line, find("#source")); // if not all fit, the first does
}

/** Scrolls `box` alone, where scrollIntoView would move the page too. */
function reveal(node, box) {
  if (!node || !box) return;
  const inner = node.getBoundingClientRect(), outer = box.getBoundingClientRect();
  const margin = outer.height / 12;
  if (inner.top < outer.top) box.scrollTop += inner.top - outer.top - margin;
  else if (inner.bottom > outer.bottom) box.scrollTop += inner.bottom - outer.bottom + margin;
  if (inner.left < outer.left || inner.right > outer.right) box.scrollLeft += inner.left - outer.left - outer.width / 3;
}

function showStep(index, { weights = true } = {}) {
  const [focused, earlier] = [document.activeElement, state.step];
  state.step = Math.max(0, Math.min(index, lastStep()));
  tabs.forEach((tab, each) => {
    tab.setAttribute("aria-selected", each === state.step);
    tab.tabIndex = each === state.step ? 0 : -1;
    find(`#panel-${each}`).hidden = each !== state.step;
  });
  find("#previous").setAttribute("aria-disabled", state.step === 0);
  find("#next").setAttribute("aria-disabled", state.step === lastStep());
  const panel = find(`#panel-${state.step}`), seen = state.trace.steps[state.step];
  findAll("[data-head]", panel).forEach((figure, head) => showHead(figure, head, seen));
  for (const figure of findAll("[data-neurons]", panel)) showNeurons(figure, variableNamed(figure.dataset.neurons), seen.neurons);
  showResidual();
  if (network && (weights || state.step !== earlier)) showWeights();
  showChoice();
  const tab = tabs[state.step];
  reveal(tab, tab.parentElement);
  if (tabs.includes(focused)) tab.focus({ preventScroll: true });
  else if (!focused.isConnected || focused.closest("[hidden]")) { // redrawing must not lose the keyboard's place
    (findAll("#residual .variable").find((button) => button.dataset.variable === focused.dataset.variable) ?? tab).focus({ preventScroll: true });
  }
}

const OUTPUT_STAGE = Infinity;

/** A move of the reader's own. */
function goTo(index, options) {
  showStep(index, options);
  state.wanted = data.steps[state.step]?.stage ?? OUTPUT_STAGE;
}

/** The step at which the input is refused, or else the nearest to the one that the reader went to. */
function stepToShow() {
  if (state.trace.refusal) return lastStep();
  return state.wanted === OUTPUT_STAGE ? data.steps.length : stepAt(state.wanted);
}

function choose(name) {
  state.chosen = state.chosen === name ? null : name;
  if (state.chosen === null) showChoice();
  else goTo(stepAt(variableNamed(name).written), { weights: false });
}

/** Runs the weights on `input`, with `changes` to its variables. */
function rerun(input, changes) {
  const focusedCell = changes.length && `${changes.at(-1).position} ${changes.at(-1).variable.name}`;
  const box = document.activeElement.closest(".scroll");
  if (changes.length && !state.changes.length) state.unchanged = resultText();
  attempt(() => {
    const { trace, reply } = data.generation ? generate(network, input, changes) : { trace: network.trace(input.tokens, input.positions, changes) };
    Object.assign(state, { input, changes, whole: trace, reply, problem: null });
  });
  if (box) findAll("[data-cell]", box).find((button) => button.dataset.cell === focusedCell)?.focus({ preventScroll: true });
}

function attempt(work) {
  try {
    work();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    state.problem = error.message;
  }
  showResult();
  showStep(stepToShow(), { weights: false });
}

function typedInput() {
  if (data.generation) return readPrompt(find("#input").value, data);
  const tokens = parseTokens(find("#input").value, data), sizes = data.architecture.position_ids;
  return { tokens, positions: findAll(".positions").map((field, table) => parsePositions(field.value, tokens.length, sizes[table])) };
}

const run = () => attempt(() => rerun(typedInput(), []));

function showView(view) {
  state.view = network ? view : "values";
  find("#walk").dataset.view = state.view;
  for (const button of findAll("#views button")) button.setAttribute("aria-pressed", button.value === state.view);
  showStep(state.step, { weights: false });
}

/** Where the reader is. The playground hands it from one page to the next. */
function place() {
  return { wanted: state.wanted, chosen: state.chosen, view: state.view };
}

function resume({ wanted, chosen, view }) {
  Object.assign(state, { wanted, chosen: variableNamed(chosen) ? chosen : null });
  showStep(stepToShow());
  showView(view);
}

/** The output, or why there is none, for the playground to keep in view. */
function verdict() {
  return state.whole.refusal ? { text: refusalText(), isRefused: true } : { text: resultText(), isRefused: false };
}

find("#undo").onclick = () => rerun(state.input, []);
for (const button of findAll("#views button")) button.onclick = () => showView(button.value);
let drawnWidth = innerWidth;
window.onresize = () => {
  if (drawnWidth !== innerWidth) showStep(state.step, { weights: false });
  drawnWidth = innerWidth;
};
find("#form").onsubmit = (event) => { event.preventDefault(); run(); };
find("#previous").onclick = () => goTo(state.step - 1);
find("#next").onclick = () => goTo(state.step + 1);
tabs.forEach((tab, index) => { tab.onclick = () => goTo(index); });

document.addEventListener("click", ({ target }) => {
  const variable = target.closest("[data-variable]"), line = target.closest(".line[data-makes]");
  if (target.dataset.turn) {
    state.turn = Number(target.dataset.turn);
    attempt(() => {});
    find("#turns [aria-pressed=true]").focus();
  } else if (variable) choose(variable.dataset.variable);
  else if (line && getSelection().isCollapsed) choose(JSON.parse(line.dataset.defines)[0] ?? JSON.parse(line.dataset.makes)[0]);
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event, scrolls = target.scrollWidth > target.clientWidth && target.matches(".scroll");
  if (event.altKey || event.ctrlKey || event.metaKey || target.matches("input, select, .picture") || scrolls) return;
  const ends = tabs.includes(target) ? { Home: 0, End: lastStep() } : {};
  const step = { ArrowLeft: state.step - 1, ArrowRight: state.step + 1, ...ends }[key];
  if (step !== undefined) goTo(step);
  else if (key === "Escape" && state.chosen !== null) choose(state.chosen);
  else if ((key === "Enter" || key === " ") && target.matches(".node")) choose(target.dataset.variable);
  else return;
  event.preventDefault();
});

showResult();
// The playground's overview has the embedding's variables already, so it opens at the first head.
if (find("#overview")) state.wanted = data.steps.find(({ kind }) => kind === "attention")?.stage ?? 0;
showStep(stepToShow());
