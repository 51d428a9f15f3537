"use strict";
// Draws all the heads of a run when it is opened, beside the compiled ones, on a listed or a typed input.

const explorer = JSON.parse(document.getElementById("explorer").textContent);

/** The tokens, the answer and each head's attention, BOS first. `input` is a listed one's number, or text. */
function runModel(model, input) {
  if (typeof input === "number") {
    const tokens = explorer.inputs[input], stored = model.stored[input];
    if (!stored) throw new Refusal("This input is too long for it.");
    return { tokens, answer: stored.answer, patterns: unpacked(stored.patterns, tokens.length, tokens.length + 1) };
  }
  if (!model.live) throw new Refusal("Its weights are not in this page, so it runs only the listed inputs.");
  model.network ??= new Network(model.live);
  const trace = model.network.trace(parseTokens(input, model.live), []);
  if (trace.refusal) throw new Refusal(trace.refusal);
  const patterns = trace.steps.flatMap((step) => step.attention ?? []);
  const withBos = model.network.first ? patterns : patterns.map((pattern) => pattern.map((row) => [0, ...row]));
  return { tokens: trace.tokens, answer: String(trace.outputs.at(-1)), patterns: withBos };
}

function drawModel(place, input) {
  const model = explorer.models[place.dataset.model], notes = JSON.parse(place.dataset.notes);
  try {
    const { tokens, answer, patterns } = runModel(model, input);
    const figures = model.heads.map((head, number) =>
      attentionFigure(notes[head] ? `${head}: ${notes[head]}` : head, patterns[number], tokens, ["BOS", ...tokens]));
    place.replaceChildren(element("p", { class: "answer" }, "It answers ", element("code", {}, answer), "."), ...figures);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    place.replaceChildren(element("p", { class: "note", role: "status" }, error.message));
  }
}

for (const run of document.querySelectorAll("details.run")) {
  const menu = run.querySelector("select"), form = run.querySelector("form");
  if (!menu) continue;
  const draw = (input) => run.querySelectorAll("[data-model]").forEach((place) => drawModel(place, input));
  const drawOnce = () => {
    if (!run.open || menu.length) return;
    menu.append(...explorer.inputs.map((tokens) => element("option", {}, tokens.join(" "))));
    draw(0);
  };
  run.addEventListener("toggle", drawOnce);
  drawOnce();
  menu.addEventListener("change", () => draw(menu.selectedIndex));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    draw(form.elements.typed?.value.trim() || menu.selectedIndex);
  });
}
