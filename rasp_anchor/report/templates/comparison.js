"use strict";
// Draws all the heads of a run when it is opened, beside the compiled ones, on a listed or a typed input.

const explorer = JSON.parse(document.getElementById("explorer").textContent);

/** The tokens, the scored positions, every output, and each head's attention with BOS first.
 * `input` is a listed one's number, or text. */
function runModel(model, input) {
  if (typeof input === "number") {
    const { tokens, scored } = explorer.inputs[input], stored = model.stored[input];
    if (!stored) throw new Refusal("This input is too long for it.");
    if (stored.refusal) throw new Refusal(stored.refusal);
    return { tokens, scored, outputs: stored.outputs, patterns: unpacked(stored.patterns, tokens.length, tokens.length + 1) };
  }
  if (!model.live) throw new Refusal("Its weights are not in this page, so it runs only the listed inputs.");
  model.network ??= new Network(model.live);
  const trace = model.network.trace(parseTokens(input, model.live), []);
  if (trace.refusal) throw new Refusal(plainRefusal(trace, model.live.guards));
  const patterns = trace.steps.flatMap((step) => step.attention ?? []);
  const withBos = model.network.first ? patterns : patterns.map((pattern) => pattern.map((row) => [0, ...row]));
  return { tokens: trace.tokens, scored: scoredPositions(trace.tokens), outputs: trace.outputs, patterns: withBos };
}

/** A guard's own message tells the program's author what to edit. This says what is wrong with the input. */
function plainRefusal({ refusal, steps }, guards) {
  const guard = guards.find(({ message }) => message === refusal), { crowded } = steps.at(-1);
  return crowded ? crowdingText(guard, crowded.selected) : `It has no answer unless ${guard.assumption}.`;
}

/** The page cannot run the task's code, so it goes by the listed inputs. If they follow no plain rule, it names none. */
function scoredPositions(tokens) {
  const same = explorer.inputs.find((listed) => JSON.stringify(listed.tokens) === JSON.stringify(tokens));
  if (same) return same.scored;
  const rules = [(length) => [length - 1], (length) => [...Array(length).keys()]];
  const rule = rules.find((each) => explorer.inputs.every((listed) => String(listed.scored) === String(each(listed.tokens.length))));
  return rule ? rule(tokens.length) : [];
}

const outputText = (output) => String(typeof output === "number" ? Number(output.toFixed(4)) : output);

/** What the model answers, and at which positions. */
function answerView({ tokens, scored, outputs }) {
  const code = (position) => element("code", { "data-position": position }, outputText(outputs[position]));
  if (scored.length === 1) return element("p", { class: "answer" }, `At position ${scored[0]} it answers `, code(scored[0]), ".");

  const positions = scored.length ? scored : [...tokens.keys()];
  const names = element("span", { class: "names" }, ...["position", "token", "answer"].map((name) => element("b", {}, name)));
  const columns = positions.map((position) =>
    element("span", {}, element("small", { class: "muted" }, position), element("span", {}, tokens[position]), code(position)));
  const lead = scored.length ? "Its answer at each scored position:" : "Its output at each position. The task may not score them all:";
  return element("div", { class: "answer" }, element("p", {}, lead), element("div", { class: "pair" }, names, ...columns));
}

function drawModel(place, input) {
  const model = explorer.models[place.dataset.model], notes = JSON.parse(place.dataset.notes);
  try {
    const result = runModel(model, input), { tokens, scored, patterns } = result;
    const figures = model.heads.map((head, number) => {
      const title = notes[head] ?? head;
      const markedRows = scored.length < tokens.length ? scored : [];
      return captioned(heatMap({ title, values: patterns[number], rows: tokens, columns: ["BOS", ...tokens], markedRows }), title);
    });
    place.style.setProperty("--tokens", tokens.length);
    place.replaceChildren(answerView(result), ...figures);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    place.replaceChildren(element("p", { class: "note", role: "status" }, error.message));
  }
}

for (const run of document.querySelectorAll("details.run")) {
  const menu = run.querySelector("select"), form = run.querySelector("form");
  if (!menu) continue;
  const box = form.elements.typed, listedCount = explorer.inputs.length;

  // Whatever is drawn is the menu's choice, so the menu and the printed page cannot name another input.
  const drawChoice = () => {
    const input = menu.selectedIndex < listedCount ? menu.selectedIndex : menu.value;
    run.querySelector(".shown-input code").textContent = menu.value;
    run.querySelectorAll("[data-model]").forEach((place) => drawModel(place, input));
  };
  const drawOnce = () => {
    if (!run.open || menu.length) return;
    menu.append(...explorer.inputs.map(({ tokens }) => new Option(tokens.join(" "), tokens.join(" "))));
    drawChoice();
  };
  run.addEventListener("toggle", drawOnce);
  drawOnce();
  menu.addEventListener("change", () => {
    if (box) box.value = "";
    drawChoice();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const typed = box?.value.trim();
    if (!typed) return;
    menu.length = listedCount; // a typed input takes the place of the one typed before
    menu.append(new Option(typed, typed, false, true));
    drawChoice();
  });
}
